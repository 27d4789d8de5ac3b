"""A description from a file or a mapping, with flags laid over it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from swizgen.description import values
from swizgen.description.accesses import read_accesses
from swizgen.description.model import Description
from swizgen.description.names import checked_name, name_from
from swizgen.description.toml_file import read_toml
from swizgen.errors import InputError, located, unknown
from swizgen.layout.layout import Layout

Source = str | os.PathLike[str] | Mapping[str, Any] | None
T = TypeVar("T")

_LAYOUT_KEYS = ("layout", "chunk", "swizzle_size")
_TILE_KEYS = ("dtype", "shape", "stages", "extra_memory", "name")
_KERNEL_KEYS = ("kernel", "design", "size", "axes")
_KEYS = (*_TILE_KEYS, *_LAYOUT_KEYS, "threads", "constants", "access", *_KERNEL_KEYS)
_ALIASES = {"tile": "shape", "block": "threads", "accesses": "access"}


class Flags(TypedDict, total=False):
    """What the command line's flags say. None is the same as leaving one out."""

    dtype: object
    tile: str | int | Sequence[int] | None
    chunk: str | int | None
    swizzle_size: str | int | None
    layout: str | Layout | None
    name: str | None
    stages: str | int | None
    extra_memory: str | int | None
    threads: str | int | Sequence[int] | None
    constants: Mapping[str, str | int] | None  # each overrides the description's
    access: str | Sequence[str | Mapping[str, Any]] | None
    kernel: str | None
    design: str | None
    size: str | int | Sequence[int] | None
    axes: str | Sequence[int] | None


def describe(source: Source = None, **flags: Unpack[Flags]) -> Description:
    """Check what `source` and `flags` say together. Flags win."""
    overrides = values.keyed(flags, _KEYS, _ALIASES)
    stored, path = _load(source)
    if any(key in overrides for key in _LAYOUT_KEYS):
        stored = {key: value for key, value in stored.items() if key not in _LAYOUT_KEYS}
    places = {key: f"{path}: {key}" for key in _KEYS if path and key not in overrides}
    defaults = {"name": name_from(path.stem)} if path else {}
    given = defaults | stored | overrides
    if "constants" in overrides:
        with located(f"{path}: constants" if path else "constants"):
            given["constants"] = _overridden(stored.get("constants", {}), given)
    return replace(_checked(given, places), path=str(path) if path else None)


def _overridden(stored: object, given: Mapping[str, Any]) -> dict[str, Any]:
    """New constants come first, so that the stored ones can use them. Each must be used."""
    old, new = values.table(stored), values.table(given["constants"])
    text = _texts({**given, "constants": old, "name": ""})
    words = set(re.findall(r"[A-Za-z_]\w*", f"{text} {text.replace('x', ' ')}"))  # as in MxN
    for name in new:
        if name not in old and name not in words:
            unused = InputError(f"nothing in the description uses {name!r:.60}.")
            raise unknown("constant", name, old) if old else unused
    return {**{name: value for name, value in new.items() if name not in old}, **old, **new}


def _texts(value: object) -> str:
    """Every string in the values of a description."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return " ".join(map(_texts, value))
    return value if isinstance(value, str) else ""


def _load(source: Source) -> tuple[dict[str, Any], Path | None]:
    if not isinstance(source, str | os.PathLike):
        return values.keyed({} if source is None else source, _KEYS, _ALIASES), None
    path = values.path(source, "description")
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
        layout=read("layout", values.layout),
        name=read("name", lambda name: checked_name(values.text(name))),
        stages=read("stages", values.positive, constants) or 1,
        extra_memory=read("extra_memory", values.allowance, constants) or 0,
        threads=read("threads", values.threads, constants) or Description.threads,
        constants=constants,
        kernel=read("kernel", values.text),
        design=read("design", values.text),
        size=read("size", values.array_size, constants),
        axes=read("axes", values.axes, constants),
        places=places,
    )
    with description.at("layout"):
        if description.layout and description.swizzle_size:
            raise InputError("give a layout or a swizzle size, not both.")
    if "access" not in given:
        return description
    accesses = read("access", read_accesses, replace(description, dtype=description.element))
    return replace(description, accesses=accesses or ())


def _constants(table: object) -> dict[str, int]:
    """Each constant may use those before it."""
    constants: dict[str, int] = {}
    for name, value in values.table(table).items():
        with located(values.variable(name, constants)):
            constants[name] = values.integer(value, constants)
    return constants
