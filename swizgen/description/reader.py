"""A description from a file or a mapping, with flags laid over it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from swizgen.description import values
from swizgen.description.accesses import read_accesses
from swizgen.description.model import Description
from swizgen.description.names import checked_name, name_from
from swizgen.description.toml_file import read_toml
from swizgen.errors import InputError, located

Source = str | os.PathLike[str] | Mapping[str, Any] | None
T = TypeVar("T")

_LAYOUT_KEYS = ("layout", "chunk", "swizzle_size")
_KEYS = ("dtype", "shape", *_LAYOUT_KEYS, "threads", "constants", "name", "access")
_ALIASES = {"tile": "shape", "accesses": "access"}


class Flags(TypedDict, total=False):
    """What the command line's flags say. None is the same as leaving one out."""

    dtype: object
    tile: str | int | Sequence[int] | None
    chunk: str | int | None
    swizzle_size: str | int | None
    layout: str | None
    name: str | None


def describe(source: Source = None, **flags: Unpack[Flags]) -> Description:
    """Check what `source` and `flags` say together. Flags win."""
    overrides = values.keyed(flags, _KEYS, _ALIASES)
    stored, path = _load(source)
    if any(key in overrides for key in _LAYOUT_KEYS):
        stored = {key: value for key, value in stored.items() if key not in _LAYOUT_KEYS}
    places = {key: f"{path}: {key}" for key in _KEYS if path and key not in overrides}
    defaults = {"name": name_from(path.stem)} if path else {}
    return _checked(defaults | stored | overrides, places)


def _load(source: Source) -> tuple[dict[str, Any], Path | None]:
    if not isinstance(source, str | os.PathLike):
        return values.keyed({} if source is None else source, _KEYS, _ALIASES), None
    path = Path(source)
    with located(str(path)):
        return values.keyed(read_toml(path), _KEYS, _ALIASES), path


def _checked(given: Mapping[str, Any], places: Mapping[str, str]) -> Description:
    def read(key: str, reader: Callable[..., T], *context: object) -> T | None:
        with located(places.get(key, key)):
            return reader(given[key], *context) if key in given else None

    constants = read("constants", _constants) or {}
    description = Description(
        dtype=read("dtype", values.dtype),
        shape=read("shape", values.shape, constants),
        chunk=read("chunk", values.chunk, constants),
        swizzle_size=read("swizzle_size", values.byte_count, constants),
        layout=read("layout", values.text),
        name=read("name", lambda name: checked_name(values.text(name))),
        threads=read("threads", values.threads, constants) or Description.threads,
        constants=constants,
        places=places,
    )
    with description.at("layout"):
        if description.layout and description.swizzle_size:
            raise InputError("give a layout or a swizzle size, not both.")
    if "access" not in given:
        return description
    accesses = read("access", read_accesses, description.element, constants)
    return replace(description, accesses=accesses or ())


def _constants(table: object) -> dict[str, int]:
    """Each constant may use those before it."""
    constants: dict[str, int] = {}
    for name, value in values.table(table).items():
        with located(values.variable(name, constants)):
            constants[name] = values.integer(value, constants)
    return constants
