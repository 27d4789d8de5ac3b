"""This module keeps builds and listings on disk, until a file that they were made from changes."""

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from swizgen.runtime.compiler import cache_folder, write_atomically

MAX_BYTES = 2**30  # past that, the entries that were used longest ago are removed

_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*[<"]([^<>"\n\0]+)')
_CLOCK_TICK_NS = 10**7  # a file's time may be this far behind the clock

# A producer returns its result, and the files that it read, or None if those are not known.
Producer = Callable[[], tuple[bytes, Collection[Path] | None]]


def get_or_make(identity: object, make: Producer, folders: Collection[Path] = ()) -> bytes:
    """Return what `make` gives for `identity`. `folders` are those that it looks for files in."""
    if (root := cache_folder()) is None:
        return make()[0]
    path = root / "trace" / _digest(ascii((identity, _describe_package())).encode())
    with suppress(OSError, ValueError):
        head, _, content = path.read_bytes().partition(b"\n")
        names, fingerprint = json.loads(head)
        if fingerprint == _fingerprint(content, [*map(Path, names)], folders):
            with suppress(OSError):
                path.touch()
            return content
    started = time.time_ns() - _CLOCK_TICK_NS
    content, files = make()
    with suppress(OSError):
        if files is not None and all(each.stat().st_mtime_ns < started for each in files):
            files = sorted(files)
            head = json.dumps([[*map(str, files)], _fingerprint(content, files, folders)]).encode()
            write_atomically(path, head + b"\n" + content)
            _evict(path.parent)
    return content


def describe_program(path: str | Path) -> tuple[str, int, int]:
    """Return what changes when a program or a library is replaced."""
    status = Path(path).stat()
    return str(path), status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)


@cache
def _describe_package() -> list[tuple[str, int, int]]:
    return [describe_program(each) for each in sorted(Path(__file__).parent.glob("*.py"))]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _fingerprint(content: bytes, files: Collection[Path], folders: Collection[Path]) -> str:
    """Return a digest of a result and of the files that it was made from.

    It also changes if a new header would hide one of them, or would satisfy a `__has_include`.
    """
    digests, wanted = [_digest(content)], defaultdict(set)  # relative paths, by their first parts
    for file in files:
        digests.append(_digest(text := file.read_bytes()))
        asked = (Path(os.fsdecode(each)).parts for each in _HAS_INCLUDE.findall(text))
        for parts in (*(file.parts[k:] for k in range(1, len(file.parts))), *filter(None, asked)):
            wanted[parts[0]].add(parts)
    own = {each.parent for each in files if not set(each.parents).isdisjoint(folders)}
    candidates = (
        folder.joinpath(*parts)
        for folder in {*folders, *own}
        for first in wanted.keys() & {"..", *(each.name for each in folder.iterdir())}
        for parts in wanted[first]
    )
    return _digest(ascii((digests, sorted(str(x) for x in candidates if x.exists()))).encode())


def _evict(folder: Path) -> None:
    entries = sorted(((x.stat(), x) for x in folder.iterdir()), key=lambda x: -x[0].st_mtime_ns)
    total = 0
    for status, path in entries:
        if (total := total + status.st_size) > MAX_BYTES:
            path.unlink()
