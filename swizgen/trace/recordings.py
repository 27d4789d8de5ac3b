"""This module reads the launches in a recording that `record -o` saved."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from swizgen.errors import InputError, error_context
from swizgen.trace.json_files import DIM3, HEX_STRINGS, OBJECTS, STRING, UINT32, read_json, read_key
from swizgen.trace.symbols import demangle

FORMAT = 1  # of a saved recording. Every later release must still read it


class RecordedLaunch(NamedTuple):
    """This is a kernel's first launch. None stands for what was not recorded."""

    symbol: str = ""
    block: Sequence[int] | None = None
    grid: Sequence[int] | None = None
    cluster: Sequence[int] | None = None
    shared_bytes: int | None = None  # dynamic
    arguments: Sequence[bytes] | None = None
    arch: str | None = None
    file: Path | None = None  # the recording


def read_launches(path: Path) -> list[RecordedLaunch]:
    saved, launches = read_json(path, "a recording"), []
    if not (isinstance(saved, dict) and "format" in saved):
        raise InputError("it is not a recording. Make one with `swizgen record -o`.")
    if (version := read_key(saved, "format", UINT32)) > FORMAT:
        raise InputError(f"its format is {version}, which needs a later swizgen.")
    for number, entry in enumerate(read_key(saved, "kernels", OBJECTS), 1):
        with error_context(f"kernel {number}"):
            launches.append(_read_launch(entry, path))
    # A kernel whose launch was lost has a block of zeros.
    return [each for each in launches if any(each.block or ())]


def _read_launch(entry: object, path: Path) -> RecordedLaunch:
    arguments = read_key(entry, "arguments", HEX_STRINGS.or_null())
    return RecordedLaunch(
        symbol=read_key(entry, "symbol", STRING),
        block=read_key(entry, "block", DIM3),
        grid=read_key(entry, "grid", DIM3),
        cluster=read_key(entry, "cluster", DIM3.or_null()) or (1, 1, 1),
        shared_bytes=read_key(entry, "shared_bytes", UINT32.or_null()),
        arguments=None if arguments is None else [*map(bytes.fromhex, arguments)],
        arch=read_key(entry, "arch", STRING),
        file=path,
    )


def find_launch(launches: Sequence[RecordedLaunch], symbol: str) -> RecordedLaunch | None:
    """Match by symbol, or else by name: an anonymous namespace mangles anew in each build."""
    found = [each for each in launches if each.symbol == symbol]
    found += [each for each in launches if demangle(each.symbol) == demangle(symbol)]
    return found[0] if found else None
