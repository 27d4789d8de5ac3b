"""This module reads the launches in a recording that `record -o` saved."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from swizgen.errors import InputError
from swizgen.text import decode_file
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


def read_launches(path: Path) -> list[RecordedLaunch]:
    try:
        saved = json.loads(decode_file(path.read_bytes()))
        if saved["format"] > FORMAT:
            raise InputError(f"its format is {saved['format']}, which needs a later swizgen.")
        return [_read_launch(each) for each in saved["kernels"] if any(each["block"])]
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise InputError("it is not a recording. Make one with `swizgen record -o`.") from None


def _read_launch(entry: Any) -> RecordedLaunch:
    size, arguments = entry["shared_bytes"], entry["arguments"]
    return RecordedLaunch(
        str(entry["symbol"]),
        entry["block"],
        entry["grid"],
        entry["cluster"] or (1, 1, 1),
        None if size is None else int(size) % 2**32,
        None if arguments is None else [*map(bytes.fromhex, arguments)],
        str(entry["arch"]),
    )


def find_launch(launches: Sequence[RecordedLaunch], symbol: str) -> RecordedLaunch | None:
    """An anonymous namespace mangles anew in each build, so the names are compared as well."""
    found = [each for each in launches if each.symbol == symbol]
    found += [each for each in launches if demangle(each.symbol) == demangle(symbol)]
    return found[0] if found else None
