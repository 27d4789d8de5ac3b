"""Element types (T) and chunk types (TC), under the names that CUDA, NumPy and PyTorch use."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from swizgen.arithmetic import ceil_div
from swizgen.errors import InputError, unknown_name_error


@dataclass(frozen=True)
class DType:
    """An element type matters to a layout only through its width."""

    name: str
    bits: int  # that it takes in shared memory
    packed_bits: int | None = None  # if each 16 elements are packed into the start of 16 bytes

    @property
    def bytes(self) -> int:
        """Return the least that a lane can move: an element, or a pair of 4-bit ones."""
        return self.bytes_in(1)

    def bytes_in(self, elements: int) -> int:
        return ceil_div(elements * self.bits, 8)

    def elements_in(self, size: int) -> int:
        return size * 8 // self.bits


_ALIASES = {
    DType("c128", 128): "complex128, cdouble, cudoublecomplex, complex<double>",
    DType("c64", 64): "complex64, cfloat, cufloatcomplex, cucomplex, complex<float>",
    DType("f64", 64): "float64, fp64, double",
    DType("f32", 32): "float32, fp32, float, single, tf32, tfloat32",
    DType("f16", 16): "float16, fp16, half",
    DType("bf16", 16): "bfloat16",
    DType("f8e4m3", 8): "float8_e4m3, float8_e4m3fn, float_e4m3, fp8_e4m3, fp8e4m3, e4m3, "
    "f8e4m3fn, float8e4m3fn, float8e4nv, fp8e4nv, float_ue4m3, ue4m3",
    DType("f8e8m0", 8): "float8_e8m0fnu, float8_e8m0, float_ue8m0, fp8_e8m0, f8e8m0fnu, "
    "float8e8m0fnu, ue8m0, e8m0",
    DType("f6e2m3", 8, 6): "float6_e2m3fn, float6_e2m3, float_e2m3, fp6_e2m3, f6e2m3fn, "
    "float6e2m3fn, float_e2m3_unpacksmem, e2m3, fp6",
    DType("f6e3m2", 8, 6): "float6_e3m2fn, float6_e3m2, float_e3m2, fp6_e3m2, f6e3m2fn, "
    "float6e3m2fn, float_e3m2_unpacksmem, e3m2",
    DType("f4e2m1_padded", 8, 4): "float_e2m1_unpacksmem, fp4_padded",
    DType("f8e5m2", 8): "float8_e5m2, float_e5m2, fp8_e5m2, fp8e5m2, e5m2, float8e5m2, "
    "float8e5, fp8e5",
    DType("f4e2m1", 4): "float4_e2m1, float4_e2m1fn, float_e2m1, fp4_e2m1, fp4e2m1, e2m1, fp4, "
    "f4e2m1fn, float4e2m1fn",
    DType("i64", 64): "int64, s64, long, long long, longlong",
    DType("i32", 32): "int32, s32, int",
    DType("i16", 16): "int16, s16, short",
    DType("i8", 8): "int8, s8, char, signed char",
    DType("i4", 4): "int4b, s4",
    DType("u64", 64): "uint64, unsigned long, unsigned long long, ulong, ulonglong, size",
    DType("u32", 32): "uint32, unsigned, unsigned int, uint",
    DType("u16", 16): "uint16, unsigned short, ushort",
    DType("u8", 8): "uint8, unsigned char, uchar",
    DType("u4", 4): "uint4b",
    DType("bool", 8): "bool_",
}
_BY_NAME = {
    name: dtype
    for dtype, aliases in _ALIASES.items()
    for name in [dtype.name, *aliases.split(", ")]
}

# A type of each size in bytes, for where only the bits matter.
BITS = {_BY_NAME[name].bytes: _BY_NAME[name] for name in ("u8", "u16", "u32", "u64", "c128")}

C_NAMES = {"f32": "float", "f64": "double", "bool": "bool"}
C_NAMES |= {"i8": "signed char", "i16": "short", "i32": "int", "i64": "long long"}
C_NAMES |= {"u8": "unsigned char", "u16": "unsigned short", "u32": "unsigned"}
C_NAMES |= {"u64": "unsigned long long"}

# As NumPy and PyTorch name them.
ARRAY_NAMES = {
    dtype.name: aliases.split(", ")[0].rstrip("_") for dtype, aliases in _ALIASES.items()
}

# Namespaces and decoration: torch.float16, cutlass::half_t, __nv_bfloat16, uint8_t.
_DECORATION = re.compile(r"^(\w+(\.|::))*_*(nv_)?|_t$")

# CUDA's vector types: float4, __half2, __nv_bfloat162.
_VECTOR = re.compile(
    r"(?P<scalar>u?(char|short|int|longlong|long)|float|double|half|bfloat16)(?P<count>[1-4])"
)


def _strip_decoration(text: str) -> str:
    return _DECORATION.sub("", " ".join(text.lower().split()))


def parse_dtype(text: str) -> DType:
    """Return the element type that `text` names.

    >>> parse_dtype("torch.float16") == parse_dtype("__half") == DType("f16", 16)
    True
    """
    name = _strip_decoration(text)
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name in ("int4", "uint4"):
        if "." in text:  # in a Python library, such as torch.int4
            return _BY_NAME[f"{name[0]}4"]
        raise InputError(
            f"{text!r} is four 32-bit integers in CUDA, and four bits in Python libraries.\n"
            f"Write {name[0]}4, or {name[0]}32 with {name} as the chunk."
        )
    if _VECTOR.fullmatch(name):
        raise InputError(f"{text!r} is a vector type. Give its element here and it as the chunk.")
    if name == "float4_e2m1fn_x2":
        raise InputError(f"{text!r} is a pair. Write f4e2m1 to count 4-bit elements, or u8 pairs.")
    near = get_close_matches(name[:80], _BY_NAME, n=1, cutoff=0.75)
    raise unknown_name_error("element type", text, near or [dtype.name for dtype in _ALIASES])


def type_bytes(text: str) -> int | None:
    """Return the size of a scalar or CUDA vector type, or None if `text` names neither.

    >>> type_bytes("float4"), type_bytes("__half2"), type_bytes("16")
    (16, 4, None)
    """
    name = _strip_decoration(text)
    if vector := _VECTOR.fullmatch(name):
        return _BY_NAME[vector["scalar"]].bytes * int(vector["count"])
    return _BY_NAME[name].bytes if name in _BY_NAME else None
