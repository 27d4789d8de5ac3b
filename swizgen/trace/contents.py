"""This module turns what `--input` gives into the bytes of memory."""

import os
import re
from contextlib import suppress
from functools import partial
from numbers import Number
from tokenize import TokenError
from typing import NamedTuple
from zlib import crc32

import numpy as np

from swizgen.arithmetic import Array
from swizgen.description import values
from swizgen.errors import InputError
from swizgen.layout.dtypes import ARRAY_NAMES
from swizgen.sass.memory import Contents
from swizgen.trace.arguments import list_scalars
from swizgen.trace.declarations import CType

_NUMBER = r"[-+]?(?:0x[0-9a-f]{1,32}|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?f?|inf|nan|true|false)"
_GENERATED = re.compile(
    rf"(?:(?P<type>[a-z_][\w .]*):)??"
    rf"(?:zeros|(?P<number>{_NUMBER})|(?P<random>random)(?:(?::(?P<low>{_NUMBER}))?:(?P<high>{_NUMBER}))?)"
)
_FORMS = "FILE.npy, zeros, random, random:LOW:HIGH or a number"
_NUMPY_TYPES = ["f64", "f32", "f16", "i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8", "bool"]


class Input(NamedTuple):
    contents: Contents
    size: int | None  # None if it has no end


def parse_input(given: object, element: CType | None, name: str, seed: int) -> Input:
    """Read an array, the path of a .npy file, or a rule for each element.

    >>> parse_input("u16:258", None, "p", 0).contents(np.arange(3))
    array([2, 1, 2], dtype=uint8)
    """
    kind = find_element_type(element) if element else None
    if isinstance(given, str | Number) and (
        rule := _GENERATED.fullmatch(str(given).strip().lower())
    ):
        kind = values.dtype(rule["type"]).name if rule["type"] else kind
        return Input(_generate(rule, kind, crc32(f"{seed} {name}".encode())), None)
    array = _load_array(given) if isinstance(given, str | os.PathLike) else _to_array(given, kind)
    if array.dtype.hasobject or array.dtype.kind in "SU" or not array.nbytes:
        raise InputError("expected an array of numbers, with at least one.")
    if kind in _NUMPY_TYPES and not _has_same_bits(array.dtype, own := np.dtype(ARRAY_NAMES[kind])):
        raise InputError(
            f"its elements are {array.dtype}, and the kernel's are {own}. "
            "Convert it with astype, or give its bytes with view('uint8')."
        )
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    return Input(np.asarray(flat).take, array.nbytes)


def _has_same_bits(given: np.dtype, own: np.dtype) -> bool:
    """Return whether an array may be meant for such a pointer. Bytes may stand for anything."""
    if given.kind == "c":
        return own.kind == "f" and given.itemsize == 2 * own.itemsize
    if given.itemsize == 1 or given.kind == "V":
        return True
    return given.itemsize == own.itemsize and (given.kind == "f") == (own.kind == "f")


def _load_array(path: str | os.PathLike[str]) -> Array:
    if not str(path).lower().endswith(".npy"):
        raise InputError(f"expected {_FORMS}, found {str(path)!r:.60}.")
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise InputError(f"{path} is not a .npy file of numbers: {error}.") from None


def _to_array(given: object, kind: str | None) -> Array:
    """Convert a value to an array. A list takes the kernel's type, and an array keeps its own."""
    is_untyped = isinstance(given, list | tuple | range) and kind in _NUMPY_TYPES
    try:
        if isinstance(given, bytes | bytearray):
            return np.frombuffer(given, np.uint8)
        if is_untyped and "f" not in str(kind) and np.asarray(given).dtype.kind == "f":
            raise ValueError(f"the kernel's elements are {kind}, and these are not whole numbers")
        return np.asarray(given, ARRAY_NAMES[str(kind)] if is_untyped else None)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"it cannot be read as an array on the CPU: {error}") from None


def find_element_type(ctype: CType) -> str | None:
    """Return the one type of all the numbers in it, as in f16 for an array of half2."""
    with suppress(InputError):
        return values.dtype(re.sub(r"(half|bfloat16)2$", r"\1", ctype.name)).name
    if ctype.kind == "integer":  # an enum, or a name that only C++ knows
        return f"{'u' if 'unsigned' in ctype.name else 'i'}{8 * ctype.size}"
    members = (each for *_, each in list_scalars(ctype._replace(dims=())) if ctype.members)
    kinds = {find_element_type(each) for each in members if each.kind != "other"}
    return kinds.pop() if len(kinds) == 1 and ctype.kind == "struct" else None


def _generate(rule: re.Match[str], kind: str | None, key: int) -> Contents:
    if not (rule["number"] or rule["random"]):
        return partial(np.zeros_like, dtype=np.uint8)
    if kind not in (*_NUMPY_TYPES, "bf16"):
        if rule["high"] or (rule["number"] and _parse_number(rule["number"], "f64")):
            example = "i32:" + rule[0].removeprefix(f"{rule['type']}:")
            raise InputError(f"give its type, as in {example}, or an array of its bytes.")
        kind = "u8"
    assert kind is not None
    if rule["number"]:
        pattern = _encode(np.array([_parse_number(rule["number"], kind)]), kind)[0]
        return lambda offsets: pattern[offsets % len(pattern)]
    low, high = _find_range(rule, kind)

    def read(offsets: Array) -> Array:
        index, byte = np.divmod(offsets, values.dtype(kind).bytes)
        bits = _hash(index, key)
        if "f" in kind:
            numbers = low + (high - low) * ((bits >> np.uint64(11)) / 2.0**53)
        else:
            numbers = bits if high - low == 2**64 else bits % np.uint64(high - low)
            numbers = numbers + np.uint64(int(low) % 2**64)
        return _encode(numbers, kind)[np.arange(len(offsets)), byte]

    return read


def _find_range(rule: re.Match[str], kind: str) -> tuple[float, float]:
    """Return a half-open range. By default floats are below 1, and integers have random bits."""
    if not rule["high"]:
        return 0, 1 if "f" in kind else 2 if kind == "bool" else 2 ** values.dtype(kind).bits
    low, high = _parse_number(rule["low"] or "0", kind), _parse_number(rule["high"], kind, 1)
    if "f" not in kind and high - low > 2 ** values.dtype(kind).bits:
        raise InputError(f"{kind} has fewer values than there are from {low} to {high}.")
    if not low < high or not np.isfinite(float(high - low)):
        raise InputError(f"there is no number from {low} up to, but not including, {high}.")
    return low, high


def _parse_number(text: str, kind: str, beyond: int = 0) -> float:
    """Read a number of this type, or one at most `beyond` more than its greatest."""
    text = {"true": "1", "false": "0"}.get(text, text)
    if "f" in kind:
        return float(int(text, 16) if "x" in text else re.sub(r"(?<!in)f$", "", text))
    if not re.fullmatch(r"[-+]?(0x\w+|\d{1,30})", text):
        raise InputError(f"its elements are {kind}, and {text} is not a whole number.")
    number, bits = int(text, 16 if "x" in text else 10), values.dtype(kind).bits
    if not -(2 ** (bits - 1)) <= number < 2**bits + beyond:
        raise InputError(f"{number} does not fit in {kind}.")
    return number


def _encode(numbers: Array, kind: str) -> Array:
    """Return a row of bytes for each number."""
    if kind == "bf16":
        return _encode(numbers, "f32")[:, 2:]
    size = values.dtype(kind).bytes
    with np.errstate(over="ignore"):
        typed = numbers.astype(f"<{'f' if 'f' in kind else 'u'}{size}")
    return typed.view(np.uint8).reshape(-1, size)


def _hash(index: Array, key: int) -> Array:
    """Return SplitMix64's output at each index, so that no element needs those before it."""
    state = (index.astype(np.uint64) + np.uint64(key << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(state)
