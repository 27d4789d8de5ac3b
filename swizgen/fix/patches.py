"""A patch is the new text of some files. It is printed as a unified diff, or written in place."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from swizgen.emit.files import replace_files
from swizgen.errors import InputError
from swizgen.fix.candidates import Edit
from swizgen.source.files import SourceFile
from swizgen.text import escape_controls


@dataclass(frozen=True)
class Patch:
    texts: Mapping[SourceFile, str]
    root: Path  # the diff's paths are relative to this

    @staticmethod
    def from_edits(files: Mapping[str, SourceFile], edits: Iterable[Edit], root: Path) -> "Patch":
        """Apply edits, with each file's own line ends. Raise InputError if two overlap."""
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
        """This is the diff as text, whatever the files' encodings."""
        parts = (self._head(x) + _format_hunks(x.text, new) for x, new in self.texts.items())
        return "".join(parts)

    def encode(self) -> bytes:
        """Return the diff of the files' bytes, which is what `git apply` and `patch` compare."""
        parts = list[bytes]()
        for file, text in self.texts.items():
            old, new = (file.encode(each).decode("latin-1") for each in (file.text, text))
            parts += os.fsencode(self._head(file)), _format_hunks(old, new).encode("latin-1")
        return b"".join(parts)

    def _head(self, file: SourceFile) -> str:
        name = file.path.relative_to(self.root).as_posix()
        return f"--- {_quote_path(f'a/{name}')}\n+++ {_quote_path(f'b/{name}')}\n"

    def write(self) -> None:
        """Change every file or none."""
        try:
            for file in self.texts:
                shown = escape_controls(str(file.path))
                if file.path.read_bytes() != file.encode(file.text):
                    raise InputError(
                        f"{shown} changed while the patch was checked, so nothing was written."
                    )
                if not os.access(file.path, os.W_OK):
                    raise InputError(f"{shown} is read-only, so nothing was written.")
            replace_files({file.path: file.encode(text) for file, text in self.texts.items()})
        except OSError as error:
            raise InputError(f"cannot write the patch: {error.strerror}.") from None


def _format_hunks(old: str, new: str) -> str:
    """Return a diff's hunks. Only a line feed ends a line: `splitlines` also takes a form feed."""
    before, after = (re.findall("[^\n]*\n|[^\n]+", each) for each in (old, new))
    lines = [*unified_diff(before, after)][2:]
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def _quote_path(path: str) -> str:
    r"""Return a path as Git writes it in a diff's header.

    >>> print(_quote_path('a/"k"\x1b.cu'))
    "a/\"k\"\033.cu"
    """
    escaped = "".join(
        each if each.isprintable() else "".join(f"\\{byte:03o}" for byte in os.fsencode(each))
        for each in re.sub(r'["\\]', r"\\\g<0>", path)
    )
    if escaped != path or path.endswith(" "):
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path
