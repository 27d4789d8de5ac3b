"""A patch is the new text of some files. It is printed as a unified diff, or written in place."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from swizgen.emit.files import replace_files
from swizgen.errors import InputError
from swizgen.fix.candidates import Edit
from swizgen.source.files import SourceFile

_QUOTED = {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n"}


@dataclass(frozen=True)
class Patch:
    texts: Mapping[SourceFile, str]
    root: Path  # the diff's paths are relative to this

    @staticmethod
    def from_edits(files: Mapping[str, SourceFile], edits: Iterable[Edit], root: Path) -> "Patch":
        """Raise InputError if two overlap. New lines get the ends that the file has."""
        ordered, texts = sorted(dict.fromkeys(edits), key=lambda each: each[:3]), {}
        for name in dict.fromkeys(each.file for each in ordered):
            text, pieces, done = files[name].text, list[str](), 0
            newline = found[0] if (found := re.search("\r\n?|\n", text)) else "\n"
            for edit in (each for each in ordered if each.file == name):
                if edit.start < done:
                    raise InputError("two edits overlap.")
                pieces += [text[done : edit.start], edit.text.replace("\n", newline)]
                done = edit.end
            texts[files[name]] = "".join([*pieces, text[done:]])
        here = Path.cwd().resolve()
        return Patch(texts, here if all(x.path.is_relative_to(here) for x in texts) else root)

    @property
    def diff(self) -> str:
        return "".join(
            line for file in self.texts for line in (*self._head(file), *self._hunks(file))
        )

    def encode(self) -> bytes:
        """Return the diff with each file's lines in its own encoding, as `patch` compares bytes."""
        parts = []
        for file in self.texts:
            is_wide = len(file.encode("a")) > 1  # no tool patches UTF-16, so this is only to read
            hunks = "".join(self._hunks(file))
            parts += [
                *map(os.fsencode, self._head(file)),
                hunks.encode() if is_wide else file.encode(hunks),
            ]
        return b"".join(parts)

    def _head(self, file: SourceFile) -> Iterator[str]:
        for mark, side in ("---", "a"), ("+++", "b"):
            name = f"{side}/{file.path.relative_to(self.root).as_posix()}"
            escaped = "".join(_QUOTED.get(each, each) for each in name)
            shown = f'"{escaped}"' if escaped != name else f"{name}\t" if " " in name else name
            yield f"{mark} {shown}\n"

    def _hunks(self, file: SourceFile) -> Iterator[str]:
        old, new = (re.findall("[^\n]*\n|[^\n]+", each) for each in (file.text, self.texts[file]))
        for line in [*unified_diff(old, new)][2:]:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def write(self) -> None:
        """Change every file or none."""
        try:
            for file in self.texts:
                if file.path.read_bytes() != file.encode(file.text):
                    raise InputError(
                        f"{file.path} changed while the patch was checked, so nothing was written."
                    )
                if not os.access(file.path, os.W_OK):
                    raise InputError(f"{file.path} is read-only, so nothing was written.")
            replace_files({file.path: file.encode(text) for file, text in self.texts.items()})
        except OSError as error:
            raise InputError(f"cannot write the patch: {error.strerror}.") from None
