"""Read a description from a TOML file or a mapping, with flags laid over it."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from swizgen.description import values
from swizgen.description.access_table import read_accesses
from swizgen.description.model import Description
from swizgen.description.values import check_name, sanitize_name
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.layout.layout import Layout
from swizgen.text import decode_file

Source = str | os.PathLike[str] | Mapping[str, Any] | None
T = TypeVar("T")

_LAYOUT_KEYS = ("layout", "chunk", "swizzle_size")
_TILE_KEYS = ("dtype", "shape", "stages", "extra_memory", "name")
_KERNEL_KEYS = ("kernel", "design", "size", "axes")
_KEYS = (*_TILE_KEYS, *_LAYOUT_KEYS, "threads", "constants", "access", *_KERNEL_KEYS)
_ALIASES = {"tile": "shape", "block": "threads", "accesses": "access"}

MAX_FILE_BYTES = 2**18

# tomllib takes memory as the square of a dotted key's length.
_KEY = r"""[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?<![\w\\-])(?:(?:{_KEY})[ \t]*+\.[ \t]*+){{32}}")


class Flags(TypedDict, total=False):
    """The command line's flags, as keywords. None is the same as leaving one out."""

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


def read_description(source: Source = None, **flags: Unpack[Flags]) -> Description:
    """Read `source` and `flags` into a checked description. Flags win."""
    overrides = values.normalize_keys(flags, _KEYS, _ALIASES)
    stored, path = _load(source)
    if any(key in overrides for key in _LAYOUT_KEYS):
        stored = {key: value for key, value in stored.items() if key not in _LAYOUT_KEYS}
    places = {key: f"{path}: {key}" for key in _KEYS if path and key not in overrides}
    defaults = {"name": sanitize_name(path.stem)} if path else {}
    given = defaults | stored | overrides
    if "constants" in overrides:
        with error_context(f"{path}: constants" if path else "constants"):
            given["constants"] = _override_constants(stored.get("constants", {}), given)
    return replace(_check(given, places), path=str(path) if path else None)


def _override_constants(stored: object, given: Mapping[str, Any]) -> dict[str, Any]:
    """Put new constants first, so that the stored ones can use them. Each must be used."""
    old, new = values.table(stored), values.table(given["constants"])
    text = _all_strings({**given, "constants": old, "name": ""})
    words = set(re.findall(r"[A-Za-z_]\w*", f"{text} {text.replace('x', ' ')}"))  # as in MxN
    for name in new:
        if name not in old and name not in words:
            unused = InputError(f"nothing in the description uses {name!r:.60}.")
            raise unknown_name_error("constant", name, old) if old else unused
    return {**{name: value for name, value in new.items() if name not in old}, **old, **new}


def _all_strings(value: object) -> str:
    """Return every string in the values of a description, joined."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return " ".join(map(_all_strings, value))
    return value if isinstance(value, str) else ""


def _load(source: Source) -> tuple[dict[str, Any], Path | None]:
    if not isinstance(source, str | os.PathLike):
        return values.normalize_keys({} if source is None else source, _KEYS, _ALIASES), None
    path = values.input_path(source, "description", ".toml")
    with error_context(str(path)):
        return values.normalize_keys(_read_toml(path), _KEYS, _ALIASES), path


def _check(given: Mapping[str, Any], places: Mapping[str, str]) -> Description:
    def read(key: str, reader: Callable[..., T], *context: object) -> T | None:
        with error_context(places.get(key, key)):
            return reader(given[key], *context) if key in given else None

    constants = read("constants", _read_constants) or {}
    description = Description(
        dtype=read("dtype", values.dtype),
        shape=read("shape", values.shape, constants),
        chunk=read("chunk", values.chunk, constants),
        swizzle_size=read("swizzle_size", values.byte_count, constants),
        layout=read("layout", values.layout),
        name=read("name", lambda name: check_name(values.text(name))),
        stages=read("stages", values.positive, constants) or 1,
        extra_memory=read("extra_memory", values.extra_memory, constants) or 0,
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


def _read_constants(table: object) -> dict[str, int]:
    """Each constant may use those before it."""
    constants: dict[str, int] = {}
    for name, value in values.table(table).items():
        with error_context(values.variable(name, constants)):
            constants[name] = values.integer(value, constants)
    return constants


def _read_toml(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".cu", ".cuh", ".ptx", ".cubin"):
        raise InputError("is a kernel, and not a description. Give it to `swizgen trace`.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
    text = decode_file(data).replace("\N{NO-BREAK SPACE}", " ")
    if _LONG_KEY.search(text):
        raise InputError("nests too deeply to be a description.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("nests too deeply to be a description.") from None
    except ValueError as error:
        raise InputError(f"is not valid TOML: {error}.{_quote_error_line(text, error)}") from None


def _quote_error_line(text: str, error: ValueError) -> str:
    """Return the line that tomllib's message points at, and the usual fix."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip()
    fix = '\nText goes in straight quotes, as in dtype = "f16".'
    return f"\n    {line:.100}{fix if 'Invalid value' in str(error) else ''}"
