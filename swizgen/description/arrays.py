"""Read the `[[array]]` tables of a description: their names, their defaults and their aliases."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from swizgen.description import values
from swizgen.description.checking import KERNEL_KEYS, KEY_ALIASES, KEYS
from swizgen.errors import InputError, error_context, unknown_name_error

MAX_ARRAYS = 64

_ARRAY_KEYS = (*(key for key in KEYS if key not in ("constants", *KERNEL_KEYS)), "alias")
_TAKEN_NAMES = ("bytes", "alignment", "SharedStorage")  # in the emitted namespace

Tables = dict[str, dict[str, Any]]  # each array's keys, by its name


def read_arrays(given: object, outer: Mapping[str, Any]) -> Tables:
    """Return each array's keys over the `outer` ones, with its alias as a list of names."""
    entries = given if isinstance(given, list | tuple) else [given]
    if not 1 <= len(entries) <= MAX_ARRAYS:
        raise InputError(f"expected 1 to {MAX_ARRAYS} arrays, found {len(entries):,}.")
    tables: Tables = {}
    for number, entry in enumerate(entries, 1):
        with error_context(f"number {number}"):
            if late := [key for key in ("constants", *KERNEL_KEYS) if key in values.table(entry)]:
                raise InputError(f"{late[0]} is not an array's. Move it above the first [[array]].")
            table = values.normalize_keys(entry, _ARRAY_KEYS, KEY_ALIASES)
            tables[_read_name(table, tables)] = _with_defaults(table, outer)
    _read_aliases(tables)
    return tables


def _read_name(table: Mapping[str, Any], earlier: Tables) -> str:
    if "name" not in table:
        raise InputError('name is missing. Give it, such as name = "q".')
    with error_context("name"):
        name = values.check_name(values.text(table["name"]))
        if name in _TAKEN_NAMES or name.lower() in map(str.lower, earlier):  # it names a file
            raise InputError(f"{name!r} is taken. Choose another.")
    return name


def _with_defaults(table: Mapping[str, Any], outer: Mapping[str, Any]) -> dict[str, Any]:
    """Add the outer keys to an array's. Its layout replaces any swizzle size, and the reverse."""
    replaced = {"layout", "swizzle_size"} if table.keys() & {"layout", "swizzle_size"} else set()
    with error_context("let"):
        lets = {**values.table(outer.get("let", {})), **values.table(table.get("let", {}))}
    defaults = {key: value for key, value in outer.items() if key not in replaced}
    return {**defaults, **table, "let": lets}


def _read_aliases(tables: Tables) -> None:
    for name, table in tables.items():
        with error_context(f"{name}: alias"):
            table["alias"] = [*dict.fromkeys(map(values.text, values.as_list(table.get("alias"))))]
            for host in table["alias"]:
                if host not in tables:
                    raise unknown_name_error("array", host, tables)
                if tables[host].get("alias"):
                    raise InputError(f"{host} is an alias too. Name arrays with their own memory.")
    for (first, one), (second, other) in combinations(tables.items(), 2):
        ours, theirs = set(one["alias"]), set(other["alias"])
        if ours & theirs and ours - theirs and theirs - ours:
            raise InputError(
                f"{first} and {second} share only some of the arrays that they alias, which no "
                "union can express. Give one of them all of the other's."
            )
