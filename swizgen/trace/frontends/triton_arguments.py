"""This module turns what a user gives for a Triton argument into what a launch would pass."""

import ast
import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import triton.language as tl
from triton._utils import type_canonicalisation_dict
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia import hopper
from triton.runtime.jit import JITCallable
from triton.tools.tensor_descriptor import TensorDescriptor

from swizgen.description import values
from swizgen.errors import InputError, unknown_name_error

DIVISIBILITY = 16  # Triton specializes on integers and addresses that are multiples of this

_TYPE = re.compile(r"(\*?)\s*([A-Za-z][\w.]*)\s*(\*?)\s*(?::\s*([1-9]\d{0,8}))?")
_DESCRIPTOR = re.compile(r"(?s)tensordesc<\s*([\w.]+)\s*\[([^]]*)\]\s*(?:,(.+))?>")
_ARITHMETIC = re.compile(r"[\d\s()]+([-+*/%<>]+[\d\s()]+)+")
# A launch gives a scalar the type that its value needs. Each type has such a value here.
_EXAMPLES = {"i32": 16, "i64": 2**32, "u64": 2**63, "fp32": 0.5, "u1": True}
_ALIASES = {"f16": "fp16", "f32": "fp32", "f64": "fp64"}


@dataclass(frozen=True, eq=False)
class Pointer:
    """A pointer stands in for a tensor, of which Triton reads only the type and the address."""

    dtype: Any
    tensor: Any = None
    address: int | None = None  # on the GPU
    alignment: int | None = None  # None if it is taken to be that of a new allocation

    def data_ptr(self) -> int:
        return self.address or self.alignment or 0

    def __getattr__(self, name: str) -> Any:
        """Let a heuristic read the tensor. A hook's in-place operations, as `zero_`, do nothing."""
        if name.endswith("_") and not name.startswith("_"):
            return lambda *_: self
        if name.startswith("_") or self.tensor is None:
            raise AttributeError(f"a pointer that is given by its type has no {name}")
        return getattr(self.tensor, name)


@dataclass(frozen=True)
class Unknown:
    """This is an argument whose type is given, and not its value."""

    example: Any  # a value for which Triton compiles the same code


def parse_constant(given: object, function: Any) -> Any:
    """Read a constexpr. Text is Python in the scope of the function if it can be, or a string."""
    if not isinstance(given, str):
        return given.item() if isinstance(given, np.generic) else given
    text = given.strip()
    if text in ("true", "false"):
        return text == "true"
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    if _ARITHMETIC.fullmatch(text):
        return values.integer(text, {})
    own = function.__globals__ if function else {}
    scope = vars(gl) | {"tl": tl, "gl": gl} | own
    start = re.match(r"(\w+)([.(])", text)
    is_expression = start and (start[2] == "(" or start[1] in scope)
    if not (is_expression or isinstance(own.get(text), JITCallable | tl.constexpr)):
        return given
    try:
        return eval(text, scope)
    except Exception as error:
        raise InputError(f"{text!r:.80} raised {type(error).__name__}: {error}") from None


def parse_argument(given: Any, function: Any) -> Any:
    """Read an argument that is not a constexpr."""
    if isinstance(given, str):
        return _parse_text(given.strip(), function)
    if isinstance(given, tuple):
        return map_tuple(lambda each: parse_argument(each, function), given)
    if isinstance(given, np.generic):
        return given.item()
    if given is None or isinstance(given, int | float | tl.constexpr | JITCallable):
        return given
    if is_descriptor(given):  # a config's hook may change its block
        descriptor = copy.copy(given)
        descriptor.base = parse_argument(given.base, function)
        return descriptor
    if is_tensor(given):
        parse_dtype(given.dtype)
        return Pointer(given.dtype, given, _find_device_address(given))
    if isinstance(given, tl.pointer_type):
        return Pointer(given.element_ty)
    if isinstance(given, type) or type(given).__name__.lower().endswith("dtype"):
        return Pointer(parse_dtype(given))
    raise InputError(
        f"expected a number, None, an array or a type such as *fp16, found {given!r:.60}."
    )


def parse_annotation(parameter: Any) -> Any:
    """Return the argument for a parameter that has only its annotation."""
    name = parameter.annotation_type
    if name.startswith("*"):
        return Pointer(parse_dtype(name[1:].removeprefix("k")))
    return Unknown(0.5 if is_float(name) else True if name == "u1" else 3)


def parse_dtype(given: object) -> Any:
    """Return Triton's type for its own name of one, or for that of NumPy or PyTorch."""
    return tl.str_to_ty(canonical_name(given), None)


def canonical_name(given: object) -> str:
    text = given.__name__ if isinstance(given, type) else str(given)
    name = text.rpartition(".")[2]
    found: str | None = type_canonicalisation_dict.get(_ALIASES.get(name, name))
    if found in (None, "void"):
        known = sorted(set(type_canonicalisation_dict.values()) - {"void"})
        raise unknown_name_error("Triton type", text, known)
    return str(found)


def is_float(name: str) -> bool:
    return name.startswith(("fp", "bf"))


def is_tensor(value: object) -> bool:
    """Return whether it is an array of NumPy, CuPy or PyTorch, or stands in for one."""
    marks = ("strides", "data_ptr")
    return not isinstance(value, type) and any(hasattr(value, each) for each in marks)


def is_descriptor(value: object) -> bool:
    return not isinstance(value, Pointer) and hasattr(value, "block_shape")


def map_tuple(function: Any, items: Any) -> Any:
    """Apply a function to each item. A named tuple keeps its type."""
    return getattr(items, "_make", tuple)(map(function, items))


def fill_unknowns(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with an example in the place of each value that is not known."""

    def fill(value: Any) -> Any:
        if isinstance(value, tuple):
            return map_tuple(fill, value)
        return value.example if isinstance(value, Unknown) else value

    return {name: fill(value) for name, value in arguments.items()}


def _find_device_address(tensor: Any) -> int | None:
    """Return the address of a tensor that is on a GPU, and otherwise None."""
    if getattr(tensor, "is_cuda", False):
        return int(tensor.data_ptr()) or None
    interface = getattr(tensor, "__cuda_array_interface__", None)
    return interface and (interface["data"][0] or None)


def _parse_text(text: str, function: Any) -> Any:
    if descriptor := _DESCRIPTOR.fullmatch(text):
        return _make_descriptor(function, *descriptor.groups())
    if re.fullmatch(r"(?i)[-+]?(inf|nan)", text):
        return float(text)
    typed = _TYPE.fullmatch(text)
    if typed and (typed[1] or typed[3]):
        return Pointer(parse_dtype(typed[2]), alignment=int(typed[4]) if typed[4] else None)
    if typed and _ALIASES.get(typed[2], typed[2]) in type_canonicalisation_dict:
        return _make_unknown(canonical_name(typed[2]), int(typed[4] or 1))
    if isinstance(value := parse_constant(text, function), str):
        raise InputError(f"expected a number, None or a type such as *fp16, found {text!r:.60}.")
    return parse_argument(value, function)


def _make_unknown(name: str, divisor: int) -> Unknown:
    if name not in _EXAMPLES:
        raise InputError(
            f"a launch passes a scalar as one of {', '.join(_EXAMPLES)}. "
            f"For a pointer, write *{name}."
        )
    is_plain_integer = name not in ("fp32", "u1") and divisor % DIVISIBILITY
    return Unknown(_EXAMPLES[name] + 3 if is_plain_integer else _EXAMPLES[name])


def _make_descriptor(function: Any, dtype: str, block: str, layout: str | None) -> Any:
    """Make a descriptor from Triton's text for its type. The tensor's shape stays unknown."""
    base, shape = Pointer(parse_dtype(dtype)), values.sizes(block, {}, most=5)
    strides = [DIVISIBILITY * prod(shape)] * (len(shape) - 1) + [1]
    if function and function.is_gluon() != bool(layout):
        raise InputError(
            "a descriptor has a layout in Gluon, and none in Triton, as in "
            "tensordesc<fp16[64,64],NVMMASharedLayout(128,16,2)>."
        )
    layouts = [parse_constant(layout, function)] if layout else []
    kind = hopper.TensorDescriptor if layout else TensorDescriptor
    try:
        descriptor = kind(base, shape, strides, list(shape), *layouts)
    except (AssertionError, ValueError, TypeError) as error:
        raise InputError(f"Triton refuses this descriptor: {error}") from None
    descriptor.shape = descriptor.strides = [Unknown(size) for size in shape]
    return descriptor
