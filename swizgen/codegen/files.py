"""Writing a set of files so that nothing is lost and nothing is half-written."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from swizgen.codegen.stamp import why_keep
from swizgen.errors import InputError
from swizgen.words import printable


def write_files(folder: Path, files: Mapping[str, str], *, force: bool = False) -> tuple[Path, ...]:
    """Write `files` into `folder`, and return their paths.

    Every file is checked, then written beside its place, before any is renamed into it. One that
    would not change is left alone, so that build tools do not see it as new.
    """
    staged: dict[Path, Path] = {}
    try:
        changed = {
            Path(os.path.realpath(folder / name)): text.encode()  # a link keeps its target
            for name, text in files.items()
            if _needs_writing(folder / name, text.encode(), force)
        }
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{printable(str(folder))} is a file. Name a folder to write into.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in changed.items():
            staged[path] = path.with_name(f".swizgen-{secrets.token_hex(8)}.tmp")
            _stage(staged[path], content, like=path)
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot write to {printable(str(folder))}: {error.strerror}.") from None
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()
    return tuple(folder / name for name in files)


def _needs_writing(path: Path, content: bytes, force: bool) -> bool:
    if not os.path.lexists(path):
        return True
    shown = printable(str(path))
    if not path.is_file():
        raise InputError(
            f"{shown} is in the way, and is not a file. Move it, or choose another name."
        )
    old = path.read_bytes()
    if not force and (reason := why_keep(old)):
        raise InputError(
            f"{shown} {reason}, so nothing was written.\n"
            "Choose another name or folder, or give --force to replace it."
        )
    return old != content


def _stage(temporary: Path, content: bytes, like: Path) -> None:
    with temporary.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if like.exists():
        shutil.copymode(like, temporary)
