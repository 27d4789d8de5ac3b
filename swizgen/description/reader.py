"""Read a description from a TOML file, Triton's IR or a mapping, with flags laid over it."""

import inspect
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from swizgen.description import values
from swizgen.description.access import MAX_REQUESTS, request_count
from swizgen.description.access_table import MAX_ACCESSES
from swizgen.description.arrays import read_arrays
from swizgen.description.checking import (
    KERNEL_KEYS,
    KEY_ALIASES,
    KEYS,
    LAYOUT_KEYS,
    check_tile,
    keep_extents,
    read_constants,
)
from swizgen.description.model import ArrayDescription, Description, MemoryDescription
from swizgen.description.ttgir import Module, read_ttgir
from swizgen.description.values import check_name, sanitize_name
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.text import decode_file, join_words

Source = str | os.PathLike[str] | Mapping[str, Any] | None
Function = TypeVar("Function", bound=Callable[..., Any])

MAX_FILE_BYTES = 2**18
MAX_IR_BYTES = 2**23

# tomllib takes memory as the square of a dotted key's length.
_KEY = r"""[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?<![\w\\-])(?:(?:{_KEY})[ \t]*+\.[ \t]*+){{32}}")


class Flags(TypedDict, total=False):
    """Keywords are the command line's flags, and win over the description. None leaves one out.

    dtype: the element type, such as "f16" or torch.float16.
    tile: the tile's sides, such as "64x96" or (64, 96); up to five.
    chunk: what must move whole, in bytes or as a type such as "float4".
    swizzle_size: use the chunk formula, on segments of so many bytes.
    layout: a layout's text; or a result's `layout`, or an object of Gluon's or CuTe's.
    name: of the emitted files and their namespace.
    stages: how many copies of the tile follow one another.
    extra_memory: the bytes of padding that the solver may add, or "any".
    threads: the block's size.
    constants: values for the description's constants.
    access: presets such as "fill,ldmatrix", or mappings with the keys of an [[access]].
    kernel, design: one of swizgen's own kernels, and its design.
    size, axes: the array that a kernel is planned or timed for, and the order of permute's axes.
    vector_axis: the axis that vectors and chunks run along. By default it is the last.
    alignment: the least alignment that an emitted tile asks for, up to 128 bytes.
    array: the name of one of a description's arrays, to take that alone.
    """

    dtype: object
    tile: str | int | Sequence[int] | None
    chunk: str | int | None
    swizzle_size: str | int | None
    layout: object
    name: str | None
    stages: str | int | None
    extra_memory: str | int | None
    threads: str | int | Sequence[int] | None
    constants: Mapping[str, str | int] | None
    access: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    kernel: str | None
    design: str | None
    size: str | int | Sequence[int] | None
    axes: str | Sequence[int] | None
    vector_axis: str | int | None
    alignment: str | int | None
    array: str | None


def takes_flags(function: Function) -> Function:
    """Spell out a function's `**flags` for `help()` and for a notebook's completion."""
    signature = inspect.signature(function)
    *own, _ = (each.replace(annotation=each.empty) for each in signature.parameters.values())
    flags = [
        inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=None)
        for x in Flags.__annotations__
    ]
    spelt = signature.replace(parameters=[*own, *flags], return_annotation=signature.empty)
    function.__signature__ = spelt  # type: ignore[attr-defined]
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{inspect.getdoc(Flags)}"
    return function


def read_description(source: Source = None, **flags: Unpack[Flags]) -> Description:
    """Read `source` and `flags` into a checked description of one tile. Flags win."""
    described = read_input(source, **flags)
    if isinstance(described, Description):
        return described
    first, *others = described.arrays
    if others:
        names = join_words(each.name for each in described.arrays)
        raise InputError(
            f"array is missing. This takes one of {names}, as in --array {first.name}."
        )
    return first.description


def read_input(source: Source = None, **flags: Unpack[Flags]) -> Description | MemoryDescription:
    """Read one tile; or several arrays, unless the flag `array` picks one."""
    overrides = values.normalize_keys(flags, (*KEYS, "array"), KEY_ALIASES)
    stored, path, module = _load(source)
    picked, prefix = overrides.pop("array", None), f"{path}: " if path else ""
    given = ({"name": sanitize_name(path.stem)} if path else {}) | stored
    if "constants" in overrides:
        with error_context(f"{prefix}constants"):
            everything = {**stored, **overrides}
            overrides["constants"] = _override_constants(stored.get("constants", {}), everything)
    if "array" in given:
        memory = _read_memory(given, overrides, picked, path, module)
        if picked is None:
            return memory
        tile = memory.arrays[0].description
        return replace(tile, notes=(*tile.notes, *memory.notes))
    if module and not overrides.keys() >= {"dtype", "shape"}:
        raise InputError(
            f"{prefix}defines layouts, and no buffer is stored to or loaded from. Give the "
            "tile and name its layouts, as in --dtype f16 --tile 64x64 --access 'st=#blocked'."
        )
    if picked is not None:
        raise InputError("array: this description is of one tile, and has no [[array]].")
    return _read_tile(given, overrides, prefix, path, module)


def _read_memory(
    given: dict[str, Any],
    overrides: dict[str, Any],
    picked: object,
    path: Path | None,
    module: Module | None,
) -> MemoryDescription:
    """Read every array, or only the one that is `picked`."""
    prefix = f"{path}: " if path else ""
    with error_context(f"{prefix}name"):
        name = check_name(values.text(overrides.pop("name", given.pop("name", "shared"))))
    with error_context(f"{prefix}constants"):
        given["constants"] = read_constants(overrides.pop("constants", given.get("constants", {})))
    with error_context(f"{prefix}array"):
        if stray := [key for key in KERNEL_KEYS if key in given | overrides]:
            raise InputError(f"swizgen's own kernels have their own arrays. Leave out {stray[0]}.")
        listed = given.pop("array")
        tables = {x["name"]: given | x for x in listed} if module else read_arrays(listed, given)
    if picked is not None:
        if (picked := str(picked).strip().removeprefix("%")) not in tables:
            with error_context("array"):
                raise unknown_name_error("array", picked, tables)
        tables = {picked: tables[picked]}
    arrays, accesses, requests = [], 0, 0
    for key, table in tables.items():
        alias, place = tuple(table.pop("alias", ())), f"{prefix}array {key}: "
        tile = _read_tile(table | {"name": f"{name}_{key}"}, overrides, place, path, module)
        arrays.append(ArrayDescription(key, tile, alias))
        accesses += len(tile.accesses)
        requests += sum(request_count(each.narrow(1), tile.threads) for each in tile.accesses)
        with error_context(f"{prefix}array {key}"):
            _check_totals(accesses, requests)
    if module is None:
        return MemoryDescription(name, tuple(arrays), path)
    return MemoryDescription(
        name,
        tuple(arrays),
        path,
        is_ir=True,
        arch=module.arch,
        is_partial=bool(module.left_out),
        notes=(*module.left_out, *module.notes),
    )


def _check_totals(accesses: int, requests: int) -> None:
    """Hold a block's arrays together to the limits of one. Accesses count at their narrowest."""
    if accesses > MAX_ACCESSES or requests > MAX_REQUESTS:
        raise InputError(
            f"the arrays so far pass the limit of {MAX_ACCESSES:,} accesses or {MAX_REQUESTS:,} "
            "requests for a block. Take one at a time, with --array."
        )


def _read_tile(
    stored: Mapping[str, Any],
    overrides: Mapping[str, Any],
    prefix: str,
    path: Path | None,
    module: Module | None,
) -> Description:
    places = {key: prefix + key for key in KEYS if prefix and key not in overrides}
    given = {**stored, **overrides}
    if overrides.keys() & LAYOUT_KEYS:  # any one of them replaces all that are stored
        kept = {key: value for key, value in stored.items() if key not in LAYOUT_KEYS}
        given = keep_extents({**kept, **overrides}, stored.get("layout"), places)
    described = check_tile(given, places, module.aliases if module else {})
    return replace(
        described, path=str(path) if path else None, is_ir=bool(module and module.arrays)
    )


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


def _load(source: Source) -> tuple[dict[str, Any], Path | None, Module | None]:
    if not isinstance(source, str | os.PathLike):
        return _read_keys({} if source is None else source), None, None
    path = values.input_path(source, "description", ".toml", ".ttgir")
    with error_context(str(path)):
        if path.suffix.lower() in (".cu", ".cuh", ".ptx", ".cubin"):
            raise InputError("is a kernel, and not a description. Give it to `swizgen trace`.")
        if path.suffix.lower() in (".ttgir", ".mlir"):
            module = read_ttgir(_read_text(path, MAX_IR_BYTES))
            return _module_keys(module), path, module
        return _read_keys(_read_toml(_read_text(path, MAX_FILE_BYTES))), path, None


def _read_keys(table: object) -> dict[str, Any]:
    keys = values.normalize_keys(table, (*KEYS, "array"), KEY_ALIASES)
    if "array" in keys and "access" in keys:
        raise InputError("each array has its own accesses. Write [[array.access]] for [[access]].")
    return keys


def _module_keys(module: Module) -> dict[str, Any]:
    """Return the IR's buffers. If it only defines layouts, its one shared layout is the tile's."""
    if module.arrays:
        return {"array": module.arrays}
    shared = [text for text in module.aliases.values() if re.match(r"#[\w.]*shared\w*<", text)]
    if len(shared) == 1 and not module.left_out:
        return {"layout": shared[0]}
    causes = [*module.left_out[:1], *module.notes[1:]]
    raise InputError(" ".join(["has no shared buffer that is stored to or loaded from.", *causes]))


def _read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if len(data) > most_bytes:
        raise InputError(f"is larger than the limit of {most_bytes // 1024:,} KiB.")
    return decode_file(data).replace("\N{NO-BREAK SPACE}", " ")


def _read_toml(text: str) -> dict[str, Any]:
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
