"""Parsers for the values in a description, from the ways people write them to one checked form."""

import keyword
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any

from swizgen.arch import LINE, MAX_THREADS, Threads
from swizgen.arithmetic import is_power_of_two
from swizgen.errors import InputError, unknown_name_error
from swizgen.expr.evaluate import evaluate_constant
from swizgen.expr.parse import strip_comments
from swizgen.layout.cute_text import unwrap_printed
from swizgen.layout.dtypes import DType, parse_dtype, type_bytes
from swizgen.layout.layout import Layout
from swizgen.layout.tile import MAX_BYTES, MAX_RANK
from swizgen.text import join_words

MAX_AXES = 8
MAX_LETS = 64
_MAX_PATH, _MAX_PATH_PART = 4096, 255  # characters

_MAX_DEPTH, _MAX_ITEMS = 16, 2**21

Constants = Mapping[str, int]

# An x between two sizes; the x of a hex literal is not one.
_TIMES = re.compile(
    r"(?:(?<=\d)(?<!\b0)|(?<=\s))(?:[xX](?=[\s\d])|x(?=[A-Z]))|[,\N{MULTIPLICATION SIGN}]"
    r"|(?<=[A-Z])x(?=[A-Z\d])"
)

_MAX_NAME = 100

# C++'s keywords, then likely names that CUDA's own headers leave at global scope.
_CPP = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    decltype default delete do double dynamic_cast enum explicit export extern false float friend
    goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
    protected public register reinterpret_cast requires restrict short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t xor xor_eq

    NULL abort abs blockDim blockIdx clock cuda dim3 div exit free getc gridDim half half2 index
    labs linux main malloc max memcpy memset min printf putc puts qsort rand read remove rename
    scanf size_t std stderr stdin stdout system threadIdx uint ulong unix ushort warpSize write
    BUFSIZ EOF FILE INFINITY NAN atof atoi atol calloc getenv memcmp memmove realloc srand tm
"""
_RESERVED = {*_CPP.split(), *keyword.kwlist, "cupy", "numpy", "swizgen", "torch"}
_RESERVED |= {name for name in sys.stdlib_module_names if name.isalpha()}

# CUDA's vector types and its API; and C's limits, and its functions of strings and numbers.
_RESERVED_PATTERNS = re.compile(
    r"(make_)?(u?(char|short|int|long|longlong)|float|double)[1-4] | (cuda|atomic)[A-Z][^_]*"
    r"| (U?(CHAR|SHRT|INT|L?LONG)|FLT|DBL|RAND)_(MAX|MIN) | strn?(len|cpy|cat|cmp|dup|chr|str|tok)"
    r"| ( a?(sin|cos|tan)h? | (sin|cos|sincos)pi | sincos | atan2 | exp(2|10|m1)? | log(2|10|1p|b)?"
    r"  | ilogb | r?(sqrt|cbrt|hypot|norm([34]d)?) | erfc?(x|inv)? | normcdf(inv)? | [lt]?gamma"
    r"  | f(abs|dim|divide|ma|max|min|mod) | l{0,2}(round|rint) | ceil | floor | trunc | nearbyint"
    r"  | pow | [jy][01n] | copysign | frexp | ldexp | modf | nan | nextafter | remainder | remquo"
    r"  | scalbl?n | saturate | signbit | is(finite|inf|nan) )[fl]?",
    re.VERBOSE,
)


def table(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"expected a table, found {value!r:.60}.")
    return value


def _check_bounds(value: object, depth: int = _MAX_DEPTH, items_left: int = _MAX_ITEMS) -> int:
    """Refuse a value that is too large even to quote in an error. Return the items left."""
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError("a number has more than 64 bits.")
    if isinstance(value, Mapping | list | tuple):
        if not depth:
            raise InputError(f"tables and lists nest deeper than the limit of {_MAX_DEPTH}.")
        if (items_left := items_left - len(value)) < 0:
            raise InputError(f"tables and lists pass the limit of {_MAX_ITEMS:,} items.")
        for each in (*value, *value.values()) if isinstance(value, Mapping) else value:
            items_left = _check_bounds(each, depth - 1, items_left)
    return items_left


def normalize_keys(
    value: object, known: Collection[str], aliases: Mapping[str, str]
) -> dict[str, Any]:
    """Return a table under its canonical keys. Case is ignored, `-` is `_`, and None is absent."""
    _check_bounds(value)
    result = {}
    for written, item in table(value).items():
        key = re.sub(r"[-\s]", "_", str(written).strip().lower())
        key = aliases.get(key, key)
        if key not in known:
            raise unknown_name_error("key", written, known)
        if item is not None:
            if key in result:
                raise InputError(f"{key} is given twice.")
            result[key] = item
    return result


def as_list(given: Any) -> list[Any]:
    """Read one value, several, or None."""
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        return list(given)
    return [] if given is None else [given]


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected some text, found {value!r:.60}.")
    return value.strip()


def path(value: object, key: str) -> Path:
    """Read a path that the operating system can be asked about."""
    with suppress(TypeError, ValueError):
        if b"\0" not in (name := os.fsencode(value)):  # type: ignore[arg-type]
            found = Path(os.fsdecode(name))
            if len(str(found)) <= _MAX_PATH and all(len(x) <= _MAX_PATH_PART for x in found.parts):
                return found
    raise InputError(f"{key}: expected a path, found {value!r:.60}.")


def input_path(value: object, key: str, *suffixes: str) -> Path:
    """Read the path of a file to open, and refuse the file's contents in its place."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    is_lines = isinstance(text, str) and len(text.splitlines()) > 1 and not text.endswith(suffixes)
    if is_lines and not os.path.lexists(value):  # type: ignore[arg-type]
        kinds = join_words(suffixes, "or")
        raise InputError(f"{key}: expected a path, found contents. Save them as a {kinds} file.")
    return path(value, key)


def layout(value: object) -> str:
    """Read a layout's text, or a result's `layout`. The chunk formula's name cannot be parsed."""
    if isinstance(value, Layout):
        return value.expression if value.formula else value.notation
    return unwrap_printed(text(strip_comments(printed(value))).replace("\N{RING OPERATOR}", "o"))


def printed(value: Any) -> str:
    """Read text, or a layout of Gluon's, CuTe DSL's or pycute's as it prints."""
    if type(value).__module__.partition(".")[0] in ("triton", "cutlass", "pycute"):
        value = str(value.value if type(value).__name__ == "constexpr" else value)
    return text(value).replace("\N{NO-BREAK SPACE}", " ")


def integer(value: object, constants: Constants) -> int:
    """Read an `int`, or a constant expression for one."""
    if isinstance(value, str) and value.strip():
        value = evaluate_constant(value, constants)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"expected a whole number, found {value!r:.60}.")
    if abs(int(value)) >= 2**31:
        raise InputError("the number does not fit in an int.")
    return int(value)


def positive(value: object, constants: Constants) -> int:
    number = integer(value, constants)
    if number < 1:
        raise InputError(f"expected a positive number, found {number}.")
    return number


def sizes(value: object, constants: Constants, most: int) -> list[int]:
    """Read one to `most` sizes, from a list, a number, or text such as `64x96`."""
    if isinstance(value, str) and value not in constants:
        if re.search(r"\d,0\d\d\b", value):
            raise InputError(
                f"commas separate the sizes in {value!r:.60}. Leave them out of a number."
            )
        bracketed = re.fullmatch(r"\s*[\[(]([^()]*)[\])]\s*", value)
        value = _TIMES.split(bracketed[1] if bracketed else value)
    parts = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(parts) <= most:
        raise InputError(f"expected 1 to {most} sizes, found {len(parts)}.")
    return [positive(part, constants) for part in parts]


def shape(value: object, constants: Constants) -> tuple[int, ...]:
    """Read a tile's sides. A single size is one row.

    >>> shape("64x96", {}), shape(["N / 2", "0x10", 3], {"N": 8}), shape(1024, {})
    ((64, 96), (4, 16, 3), (1, 1024))
    """
    sides = array_size(value, constants, MAX_RANK)
    return sides if len(sides) > 1 else (1, *sides)


def array_size(value: object, constants: Constants, most: int = MAX_AXES) -> tuple[int, ...]:
    if isinstance(value, str) and re.fullmatch(r"\s*(0[xX]\d+|\d+\s*\*\s*\d+)\s*", value):
        raise InputError(f"{value!r} could be one size or two. Write ROWSxCOLS, both positive.")
    return tuple(sizes(value, constants, most))


def axes(value: object, constants: Constants) -> tuple[int, ...]:
    """Read a list, or text such as `0,2,1`."""
    if isinstance(value, str):
        value = re.findall(r"[^\s,()\[\]]+", value)
    parts = value if isinstance(value, list | tuple) else [value]
    return tuple(integer(part, constants) for part in parts)


def threads(value: object, constants: Constants) -> Threads:
    x, y, z = block = [*sizes(value, constants, most=3), 1, 1][:3]
    if prod(block) > MAX_THREADS:
        raise InputError(f"a block has at most {MAX_THREADS} threads, not {prod(block)}.")
    return x, y, z


def dtype(value: object) -> DType:
    """Read a type's name, or a NumPy, CuPy or PyTorch type."""
    return parse_dtype(value.__name__ if isinstance(value, type) else str(value))


def byte_count(value: object, constants: Constants) -> int:
    """Read a number of bytes, with or without its unit."""
    if isinstance(value, str):
        value = re.sub(r"(?i)^\s*(\d+)\s*(b|bytes?)\s*$", r"\1", value)
        value = re.sub(r"(?i)^\s*([1-9]\d*)\s*k(i?b)?\s*$", r"\1 * 1024", value)
    return positive(value, constants)


def lane_bytes(value: object, constants: Constants) -> int:
    """Read bytes, given as a number or as a type such as `float4`."""
    size = None
    if isinstance(value, str) and value not in constants:
        size = type_bytes(value)
        if size is None and value.isidentifier():
            raise InputError(f"unknown type {value!r:.60}. Give bytes, or a type such as float4.")
    return size or byte_count(value, constants)


def chunk(value: object, constants: Constants) -> int:
    size = lane_bytes(value, constants)
    if not is_power_of_two(size):
        raise InputError(f"a chunk is a power of two of bytes, and {size} is not.")
    return size


def alignment(value: object, constants: Constants) -> int:
    """Read the bytes to align a tile to. More than a line would change no bank."""
    size = byte_count(value, constants)
    if size > LINE or not is_power_of_two(size):
        raise InputError(
            f"expected a power of two up to {LINE}, found {size:,}. "
            "A tile with a tma access gets the alignment that TMA needs: leave this out."
        )
    return size


def extra_memory(value: object, constants: Constants) -> int:
    """Read bytes of extra memory: a number, or true or `any` for as many as help."""
    word = str(value).strip().lower()
    if word in ("true", "any"):
        return MAX_BYTES
    return 0 if re.fullmatch(r"false|0\s*(b|bytes?|ki?b?)?", word) else byte_count(value, constants)


def variable(name: str, taken: Collection[str]) -> str:
    """Read the name of a constant, a `let` or a loop variable."""
    if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
        raise InputError(f"{name!r:.60} is not a C name.")
    if name in taken or name in ("row", "col", "index", "tid", "lane", "warp"):
        raise InputError(f"{name!r} already has a meaning. Choose another name.")
    return name


def lets(value: object, taken: Collection[str]) -> dict[str, str]:
    """Read named sub-expressions. They are parsed with each access that uses them."""
    if len(table(value)) > MAX_LETS:
        raise InputError(f"{len(table(value)):,} names is past the limit of {MAX_LETS}.")
    return {variable(name, taken): str(each) for name, each in table(value).items()}


def check_name(name: str) -> str:
    """Refuse a name that cannot be at once a file name, a C++ namespace and a Python module."""
    if name != (usable := sanitize_name(name)):
        raise InputError(
            f"{name!r:.60} cannot name a C++ namespace and a Python module. Try {usable}."
        )
    return name


def sanitize_name(text: str) -> str:
    """Return the usable name that is nearest to `text`.

    >>> sanitize_name("attention-96"), sanitize_name("64x64"), sanitize_name("float")
    ('attention_96', 'tile_64x64', 'float_tile')
    """
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[:_MAX_NAME].rstrip("_") or "tile"
    if name[0].isdigit():
        return sanitize_name(f"tile_{name}")
    return f"{name}_tile" if name in _RESERVED or _RESERVED_PATTERNS.fullmatch(name) else name
