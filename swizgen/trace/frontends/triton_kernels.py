"""This is the front end for Triton and Gluon: it names a compiled kernel's parameters."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Any, NamedTuple, Self

import numpy as np
from triton._utils import get_primitive_bitwidth
from triton.compiler import CompiledKernel
from triton.tools.tensor_descriptor import TensorDescriptor

from swizgen.arch import HOPPER, find_spec
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.sass.binary import read_cubin
from swizgen.trace.arguments import root_name
from swizgen.trace.build import Build
from swizgen.trace.declarations import CType, Declarations
from swizgen.trace.frontends.traceable import Kernels, PreparedKernel, Values
from swizgen.trace.frontends.triton_arguments import (
    DIVISIBILITY,
    Pointer,
    Unknown,
    canonical_name,
    is_float,
    is_tensor,
    parse_argument,
    parse_constant,
)
from swizgen.trace.frontends.triton_launch import compile_launch, list_names, unwrap
from swizgen.trace.program import open_build

_TENSOR_MAP = CType("CUtensorMap", 128, "other")
_SCRATCH = ("global_scratch", "profile_scratch")  # the launcher adds these after the arguments
_ADDRESSES_APART = 2**44  # of the pointers that are given only an alignment

_Named = dict[str, Any]


class _Parameter(NamedTuple):
    """This is one parameter of the cubin. A tuple or a descriptor makes several."""

    name: str
    type: str  # as Triton writes it
    value: Any  # None or Unknown if it is not known


class _TritonKernel(ABC):
    """A Triton object holds one kernel, so it is both `Kernels` and `Traceable`."""

    symbol: str
    names: list[str]  # of its arguments, in order

    def pick(self, name: str | None) -> Self:
        if name not in (None, self.symbol):
            raise unknown_name_error("kernel", name, [self.symbol])
        return self

    def select(self, name: str | None) -> list[Self]:
        return [self.pick(name)]

    def has_name(self, name: object) -> bool:
        return root_name(self._name_key(name)) in self.names

    def bind(self, args: Values, inputs: Values) -> PreparedKernel:
        named, contents = self._name_keys(args), self._name_keys(inputs)
        # A part of an argument, such as a descriptor's `a.shape[0]`, is not specialized on.
        part_names = [x for x in named if x not in self.names and root_name(x) in self.names]
        parts = {x: named.pop(x) for x in part_names}
        return _bind_compiled(*self._compile(named, contents), parts, contents)

    @abstractmethod
    def _compile(self, args: _Named, inputs: _Named) -> tuple[Any, _Named, list[str]]:
        """Return the compiled kernel, its parsed arguments, and notes on what was assumed."""

    def _name_key(self, key: object) -> str:
        text, names = str(key).strip(), self.names
        return names[int(text)] if text.isdecimal() and int(text) < len(names) else text

    def _name_keys(self, given: Values) -> _Named:
        """Replace each position by the name at that position in the function's signature."""
        named: _Named = {}
        for key, value in given.items():
            if (name := self._name_key(key)) in named:
                raise InputError(f"argument {key}: {name} is given twice.")
            named[name] = value
        return named


class _Function(_TritonKernel):
    """This is a JIT function, perhaps inside autotuners and heuristics."""

    def __init__(self, kernel: Any, arch: int) -> None:
        self.kernel, self.arch, function = kernel, arch, unwrap(kernel)[1]
        self.symbol, self.names = function.__name__, function.arg_names

    def has_name(self, name: object) -> bool:
        return super().has_name(name) or name in list_names(self.kernel)

    def _compile(self, args: _Named, inputs: _Named) -> tuple[Any, _Named, list[str]]:
        types = {x: _read_dtype(inputs[x]) for x in self.names if x in inputs and x not in args}
        typed = {name: dtype for name, dtype in types.items() if dtype is not None}
        return compile_launch(self.kernel, typed | args, self.arch)


class _Compiled(_TritonKernel):
    """This is what a launch, a warm-up or `triton.compile` returns."""

    def __init__(self, compiled: Any) -> None:
        if "cubin" not in compiled.asm:
            raise InputError("it was not compiled for an NVIDIA GPU.")
        self.compiled, self.symbol, self.names = compiled, compiled.name, _list_arguments(compiled)

    def _compile(self, args: _Named, inputs: _Named) -> tuple[Any, _Named, list[str]]:
        arguments = {}
        for name, given in args.items():
            if name not in self.names:
                raise unknown_name_error("argument", name, self.names)
            with error_context(f"argument {name}"):
                arguments[name] = self._parse(self.names.index(name), given)
        return self.compiled, arguments, []

    def _parse(self, position: int, given: object) -> Any:
        """Read an argument, and refuse one for which a launch would compile other code."""
        source = self.compiled.src
        function, constants = getattr(source, "fn", None), getattr(source, "constants", {})
        if (position,) in constants:
            if (value := parse_constant(given, function)) != constants[position,]:
                raise InputError(f"the kernel was compiled for {constants[position,]!r:.80}.")
            return value
        value = parse_argument(given, function)
        number = value.data_ptr() if isinstance(value, Pointer) else value
        is_divisible = getattr(source, "attrs", {}).get((position,))
        if is_divisible and isinstance(number, int) and number % DIVISIBILITY:
            raise InputError(f"the kernel was compiled for a multiple of {DIVISIBILITY}.")
        return value


def open_triton(kernel: Any, arch: int | None) -> Kernels:
    if not isinstance(kernel, CompiledKernel):
        return _Function(kernel, arch or HOPPER.number)
    if arch not in (None, own := kernel.metadata.target.arch):
        raise InputError(f"it is for sm_{own}, so leave out --arch.")
    return _Compiled(kernel)


def _list_arguments(compiled: Any) -> list[str]:
    """Return the arguments' names. A kernel that was compiled from IR has only positions."""
    source = compiled.src
    return list(source.fn.arg_names if hasattr(source, "fn") else map(str, source.signature))


def _read_dtype(contents: Any) -> Any:
    """Return the type of an input that has one, which spares giving it again as an argument."""
    if is_tensor(contents):
        return contents.dtype
    if str(contents).lower().endswith(".npy"):
        try:
            return np.load(contents, mmap_mode="r").dtype
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{contents} cannot be read as an array: {error}") from None
    return None


def _bind_compiled(
    compiled: Any, arguments: _Named, notes: list[str], parts: _Named, inputs: _Named
) -> PreparedKernel:
    metadata, signature = compiled.metadata, compiled.src.signature
    types = {str(name): each for name, each in signature.items()}
    has_tma = bool(getattr(metadata, "tensordesc_meta", None))
    parameters = [
        parameter
        for name in _list_arguments(compiled)
        for parameter in _flatten(name, types.get(name, "constexpr"), arguments.get(name), has_tma)
    ]
    kernel = open_build(_make_build(compiled, parameters)).load_kernel(None)
    known = ((x.name, _encode(x, position)) for position, x in enumerate(parameters))
    args = {name: value for name, value in known if value is not None}
    for each in parameters:  # before Hopper, a descriptor passes its shape and strides twice
        if (given := each.name.replace(".base_", ".")) in parts:
            args[each.name] = parts[given]
    if metadata.shared > (limit := find_spec(kernel.cubin.arch).shared_kib * 1024):
        notes.append(
            f"It cannot be launched: it needs {metadata.shared:,} bytes of shared memory, and a "
            f"block on sm_{kernel.cubin.arch} can have {limit:,}."
        )
    cluster = (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None
    return PreparedKernel(kernel, args | parts, inputs, cluster, metadata.shared, notes)


def _flatten(name: str, kind: Any, value: Any, has_tma: bool) -> Iterator[_Parameter]:
    """Yield the parameters that Triton's launcher makes of an argument."""
    if isinstance(kind, tuple | list):
        members = [f".{each}" for each in getattr(kind, "_fields", ())]
        items = value if isinstance(value, tuple) else [None] * len(kind)
        if len(items) != len(kind):
            raise InputError(f"argument {name}: the kernel was compiled for {len(kind)} items.")
        for k, (inner, item) in enumerate(zip(kind, items, strict=True)):
            yield from _flatten(name + (members[k] if members else f"[{k}]"), inner, item, has_tma)
    elif kind.startswith("tensordesc"):
        yield from _flatten_descriptor(name, kind, value, has_tma)
    elif kind != "constexpr":
        yield _Parameter(name, kind, value)


def _flatten_descriptor(name: str, kind: str, value: Any, has_tma: bool) -> Iterator[_Parameter]:
    element, block = re.split(r"[<\[\]]", kind)[1:3]
    input_rank = re.search(r"input_rank=(\d+)", kind)
    rank = int(input_rank[1]) if input_rank else block.count(",") + 1

    def list_axes(member: str, scalar: str, prefix: str = "") -> Iterator[_Parameter]:
        for axis, size in enumerate(getattr(value, member, [None] * rank)):
            yield _Parameter(f"{name}.{prefix}{member}[{axis}]", scalar, size)

    if has_tma:
        yield _Parameter(f"{name}.tensor_map", _TENSOR_MAP.name, None)
    else:  # its loads are compiled to plain ones, which need the tensor itself
        yield _Parameter(f"{name}.base", f"*{element}", getattr(value, "base", None))
        yield from chain(list_axes("shape", "i64", "base_"), list_axes("strides", "i64", "base_"))
        yield _Parameter(f"{name}.padding", "u1", value and value.padding == "nan")
        if hasattr(TensorDescriptor, flag := "round_f32_to_tf32"):
            yield _Parameter(f"{name}.{flag}", "u1", getattr(value, flag, None))
    yield from chain(list_axes("shape", "i32"), list_axes("strides", "i64"))


def _make_build(compiled: Any, parameters: list[_Parameter]) -> Build:
    cubin, ptx = compiled.asm["cubin"], compiled.asm.get("ptx", "")
    sizes = [each.size for each in read_cubin(cubin).entries[0].parameters]
    hidden = chain(_SCRATCH, (f"scratch{k}" for k in count(len(_SCRATCH))))
    declared = [(each.name, _convert_type(each.type)) for each in parameters]
    declared += islice(((x, _convert_type("*i8")) for x in hidden), len(sizes[len(declared) :]))
    if [ctype.bytes for _, ctype in declared] != sizes:
        raise InputError(
            "its parameters are not those of its signature, so they cannot be named. "
            'Trace its .asm["cubin"] with arguments by position.'
        )
    # Triton's cache ignores paths, so the code may have been compiled from a copy of the file.
    function, listed = getattr(compiled.src, "fn", None), re.search(r'\.file\s+1\s+"(.*?)"', ptx)
    aliases = {listed[1]: function.fn.__code__.co_filename} if function and listed else {}
    types, ttgir = Declarations({compiled.name: declared}), compiled.asm.get("ttgir", "")
    return Build(cubin, "Triton", ptx, types, aliases, ttgir=ttgir)


def _convert_type(kind: str) -> CType:
    if kind in (_TENSOR_MAP.name, "nvTmaDesc"):
        return _TENSOR_MAP
    if kind.startswith("*"):
        return CType("pointer", 8, "pointer", pointee=_convert_type(kind[1:].removeprefix("k")))
    name = canonical_name(kind)
    size = max(get_primitive_bitwidth(name) // 8, 1)
    return CType(name, size, "float" if is_float(name) else "integer")


def _encode(parameter: _Parameter, position: int) -> object:
    """Return a parameter's value for the emulator, or None to leave it unknown."""
    value = parameter.value
    if isinstance(value, Pointer) and value.alignment:
        return (position + 1) * _ADDRESSES_APART + value.alignment
    if isinstance(value, Pointer):
        return value.address
    return None if isinstance(value, Unknown) else value
