"""The `[[access]]` tables of a description."""

from collections.abc import Sequence
from math import inf

from swizgen.banks.access import Access
from swizgen.banks.ops import parse_op
from swizgen.description import values
from swizgen.errors import InputError, located
from swizgen.layout.dtypes import DType

MAX_LOOPS = 16

_KEYS = ("name", "op", "bytes", "row", "col", "index", "loop", "when", "weight")


def read_accesses(tables: object, dtype: DType, constants: values.Constants) -> tuple[Access, ...]:
    accesses = []
    for number, table in enumerate(tables if isinstance(tables, list | tuple) else [tables], 1):
        with located(f"number {number}"):
            accesses.append(_read(table, f"access {number}", dtype, constants))
    return tuple(accesses)


def _read(table: object, name: str, dtype: DType, constants: values.Constants) -> Access:
    given = values.keyed(table, _KEYS, aliases={"column": "col"})
    if "op" not in given:
        raise InputError('op is missing. Give the instruction, such as op = "ld".')
    instruction = parse_op(given["op"])

    with located("bytes"):
        default = instruction.widths[0] if instruction.matrix else dtype.bytes
        size = values.byte_count(given.get("bytes", default), constants)
        instruction.check_width(size)
        if size < dtype.bytes:
            raise InputError(f"{size} is less than one {dtype.bytes}-byte element.")

    position: dict[str, str] = {
        key: str(given[key]) for key in ("row", "col", "index") if key in given
    }
    if list(position) not in (["row", "col"], ["index"]):
        raise InputError("give both row and col, or index alone.")

    with located("loop"):
        loop = {
            values.variable(variable, constants): _turns(turns, constants)
            for variable, turns in values.table(given.get("loop", {})).items()
        }
        if len(loop) > MAX_LOOPS:
            raise InputError(f"{len(loop)} loops is past the limit of {MAX_LOOPS}.")

    weight = given.get("weight", 1)
    if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < inf:
        raise InputError(f"weight: expected a number that is not negative, found {weight!r:.60}.")

    when = given.get("when", True)
    when = str(int(when) if isinstance(when, bool) else when)
    return Access(str(given.get("name", name)), instruction, size, position, loop, when, weight)


def _turns(turns: object, constants: values.Constants) -> Sequence[int]:
    """A count, or the values themselves."""
    if isinstance(turns, list | tuple) and turns:
        return tuple(values.integer(turn, constants) for turn in turns)
    return range(values.positive(turns, constants))
