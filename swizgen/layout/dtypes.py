"""Element types (T) and chunk types (TC), under the names that CUDA, NumPy and PyTorch use."""

import re
from dataclasses import dataclass

from swizgen.errors import InputError, unknown


@dataclass(frozen=True)
class DType:
    """An element type. A layout only cares how wide it is."""

    name: str
    bytes: int


_ALIASES = {
    DType("c128", 16): "complex128, cdouble, cudoublecomplex, complex<double>",
    DType("c64", 8): "complex64, cfloat, cufloatcomplex, cucomplex, complex<float>",
    DType("f64", 8): "float64, fp64, double",
    DType("f32", 4): "float32, fp32, float, single",
    DType("f16", 2): "float16, fp16, half",
    DType("bf16", 2): "bfloat16",
    DType("f8e4m3", 1): "float8_e4m3, float8_e4m3fn, float_e4m3, fp8_e4m3, fp8e4m3, e4m3",
    DType("f8e5m2", 1): "float8_e5m2, float_e5m2, fp8_e5m2, fp8e5m2, e5m2",
    DType("i64", 8): "int64, long, long long, longlong",
    DType("i32", 4): "int32, int",
    DType("i16", 2): "int16, short",
    DType("i8", 1): "int8, char, signed char",
    DType("u64", 8): "uint64, unsigned long, unsigned long long, ulong, ulonglong, size",
    DType("u32", 4): "uint32, unsigned, unsigned int, uint",
    DType("u16", 2): "uint16, unsigned short, ushort",
    DType("u8", 1): "uint8, unsigned char, uchar",
    DType("bool", 1): "bool_",
}
_BY_NAME = {
    name: dtype
    for dtype, aliases in _ALIASES.items()
    for name in [dtype.name, *aliases.split(", ")]
}

# Namespaces and decoration: torch.float16, cutlass::half_t, __nv_bfloat16, uint8_t.
_DECORATION = re.compile(r"^(\w+(\.|::))*_*(nv_)?|_t$")

# CUDA's vector types: float4, __half2, __nv_bfloat162.
_VECTOR = re.compile(
    r"(?P<scalar>u?(char|short|int|longlong|long)|float|double|half|bfloat16)(?P<count>[1-4])"
)


def _bare(text: str) -> str:
    return _DECORATION.sub("", " ".join(text.lower().split()))


def parse_dtype(text: str) -> DType:
    """The element type that `text` names.

    >>> parse_dtype("torch.float16") == parse_dtype("__half") == DType("f16", 2)
    True
    """
    name = _bare(text)
    if name in _BY_NAME:
        return _BY_NAME[name]
    if _VECTOR.fullmatch(name):
        raise InputError(f"{text!r} is a vector type. Give its element here and it as the chunk.")
    if name in ("i4", "u4", "f4e2m1"):
        raise InputError(f"{name} is not supported. Describe pairs of 4-bit elements as u8.")
    raise unknown("element type", text, [dtype.name for dtype in _ALIASES])


def type_bytes(text: str) -> int | None:
    """The size of a scalar or CUDA vector type, or None if `text` names neither.

    >>> type_bytes("float4"), type_bytes("__half2"), type_bytes("16")
    (16, 4, None)
    """
    name = _bare(text)
    if vector := _VECTOR.fullmatch(name):
        return _BY_NAME[vector["scalar"]].bytes * int(vector["count"])
    return _BY_NAME[name].bytes if name in _BY_NAME else None
