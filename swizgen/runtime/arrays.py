"""CuPy's arrays and PyTorch's tensors, and matching them to a call's operands.

Emitted launchers carry a copy of these definitions, so they use only the standard library. They
must not call the builtin `sum`, which is the name of one launcher's function.
"""

import sys
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from swizgen.errors import missing_extra_error

Shape = tuple[int, ...]
Pattern = tuple[str | int, ...]


class CuPyArrays:
    """What a launch needs of CuPy."""

    noun, contiguous = "a CuPy array", "cupy.ascontiguousarray({})"
    captured: tuple[Any, ...] = ()

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]
        self.array_type = self.cupy.ndarray

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def byte_strides(self, array: Any) -> Shape:
        return tuple(array.strides)

    def device(self, array: Any) -> int:
        """An empty array is on none, and counts as being on the current one."""
        return int(array.data.device_id if array.size else self.cupy.cuda.runtime.getDevice())

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def dtype_named(self, name: str) -> Any:
        return self.cupy.dtype(name)

    def empty(self, shape: Shape, dtype: Any, like: Any) -> Any:
        if (device := self.device(like)) == self.cupy.cuda.runtime.getDevice():
            return self.cupy.ndarray(shape, dtype)
        with self.cupy.cuda.Device(device):
            return self.cupy.ndarray(shape, dtype)

    def keep(self, temporary: Any) -> Any:
        """CuPy has no pool for a graph, so memory that one will write must never go back to it."""
        current = self.cupy.cuda.get_current_stream(self.device(temporary))
        if current.ptr and current.is_capturing():
            CuPyArrays.captured += (temporary,)
        return temporary

    def check(self, name: str, array: Any) -> None:
        """Raise unless its memory holds its values, as that of every CuPy array does."""

    def mark_written(self, array: Any) -> None:
        """CuPy keeps no count of writes."""


class TorchArrays:
    """What a launch needs of PyTorch."""

    noun, contiguous = "a CUDA tensor", "{}.contiguous()"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.array_type = self.torch.Tensor

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def byte_strides(self, array: Any) -> Shape:
        size = array.itemsize
        return tuple([stride * size for stride in array.stride()])

    def device(self, array: Any) -> int:
        return int(array.get_device())

    def stream(self, device: int) -> int:
        return int(self.torch._C._cuda_getCurrentRawStream(device))  # the public way is slower

    def dtype_named(self, name: str) -> Any:
        """Where NumPy gives uint64, PyTorch gives the same bits as int64."""
        return getattr(self.torch, name.replace("uint64", "int64"))

    def empty(self, shape: Shape, dtype: Any, like: Any) -> Any:
        return like.new_empty(shape, dtype=dtype)

    def keep(self, temporary: Any) -> Any:
        """PyTorch gives a graph a pool of its own, so nothing more is needed."""
        return temporary

    def check(self, name: str, array: Any) -> None:
        """Raise unless its memory holds its values, and no gradient would be lost."""
        if not array.is_cuda:
            raise TypeError(
                f"{name} must be on a GPU, and is on {array.device}. Use {name}.cuda()."
            )
        if array.layout != self.torch.strided or array.is_nested or array.is_quantized:
            raise TypeError(f"{name} must be an ordinary strided tensor.")
        if array.is_conj() or array.is_neg():
            raise ValueError(f"{name} is a lazy view. Use {name}.resolve_conj().resolve_neg().")
        if array.numel() and not array.data_ptr():
            raise ValueError(f"{name} has no memory of its own.")
        if array.requires_grad and self.torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, and this launcher records none. "
                f"Use {name}.detach() or torch.no_grad(); or swizgen.ops, which has gradients."
            )
        if self.torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise ValueError(f"{name} has a forward-mode derivative, which would be lost.")

    def mark_written(self, array: Any) -> None:
        """Let autograd notice, if it has saved the old values."""
        self.torch.autograd.graph.increment_version(array)


class Operands:
    """The arrays of one call of a launcher, each checked as it is added. None is copied."""

    def __init__(self, name: str, first: Any) -> None:
        self.library: CuPyArrays | TorchArrays
        if isinstance(first, _type_in("torch", "Tensor")):
            self.library = TorchArrays()
        elif isinstance(first, _type_in("cupy", "ndarray")):
            self.library = CuPyArrays()
        elif not (sys.modules.get("cupy") or find_spec("cupy")):
            raise missing_extra_error(f"{name} is not a CUDA tensor, and CuPy")
        else:
            raise TypeError(
                f"{name} must be a CuPy array or a CUDA tensor, not {type_name(first)}. "
                f"Use cupy.asarray({name})."
            )
        self.first: Any = first
        self.sizes: dict[str | int, Shape] = {}
        self.addresses: list[int] = []  # in the order of the kernel's pointers
        self.spans: dict[str, range] = {}  # the bytes of each array, by its name
        self.held: list[Any] = []

    def add(self, name: str, array: Any, dtype: str | int, shape: Pattern, alignment: int) -> None:
        """Add a dense array. `dtype` is its type's name, or the size of any type that will do."""
        strides = self._check(name, array, dtype, shape, alignment)
        if not is_dense(tuple(array.shape), strides, array.itemsize):
            raise ValueError(
                f"{name} must be C-contiguous. Use {self.library.contiguous.format(name)}."
            )

    def add_matrix(
        self, name: str, array: Any, dtype: str, shape: Pattern, alignment: int
    ) -> tuple[int, bool]:
        """Add a matrix by rows or by columns, and return its pitch and whether it is by columns."""
        strides = self._check(name, array, dtype, shape, alignment)
        if found := pitch_of(tuple(array.shape), strides, array.itemsize):
            return found
        fix = self.library.contiguous.format(name)
        raise ValueError(f"{name} must be row-major or column-major. Use {fix}.")

    def add_result(self, out: Any, dtype: str | None, shape: Pattern, alignment: int) -> Any:
        """Add `out`, or a new array, and return it. With no `dtype` it has the first input's."""
        kind = self.library.dtype_named(dtype) if dtype else self.first.dtype
        if out is None:
            out = self.library.empty(shape_of(shape, self.sizes), kind, self.first)
        self.add("out", out, dtype_name(kind), shape, alignment)
        written = self.spans.pop("out")
        for name, span in self.spans.items():
            if max(span.start, written.start) < min(span.stop, written.stop):
                raise ValueError(f"out overlaps {name}, and this kernel cannot work in place.")
        self.library.mark_written(out)
        return out

    def add_scratch(self, dtype: str, shape: Shape) -> None:
        scratch = self.library.empty(shape, self.library.dtype_named(dtype), self.first)
        self.held.append(self.library.keep(scratch))
        self.addresses.append(self.library.address(scratch))

    def _check(
        self, name: str, array: Any, dtype: str | int, shape: Pattern, alignment: int
    ) -> Shape:
        """Do what is the same for any array, and return its strides in bytes."""
        library = self.library
        if not isinstance(array, library.array_type):
            raise TypeError(
                f"{name} must be {library.noun}, as the first input is, not {type_name(array)}."
            )
        library.check(name, array)
        if isinstance(dtype, int) and array.itemsize != dtype:
            raise TypeError(f"{name} is {array.dtype}, and this kernel moves {dtype}-byte types.")
        if isinstance(dtype, str) and dtype_name(array.dtype) != dtype:
            raise TypeError(f"{name} must be {dtype}, not {dtype_name(array.dtype)}.")
        sides = tuple(array.shape)
        self.sizes = _sizes_with(name, sides, shape, *self.sizes.items())
        address, strides = library.address(array), library.byte_strides(array)
        self.addresses.append(address)
        self.spans[name] = range(0)
        if 0 in sides:
            return strides
        if address % alignment:
            raise ValueError(f"{name} must start on a multiple of {alignment} bytes.")
        device, first = library.device(array), library.device(self.first)
        if device != first and 0 not in self.first.shape:
            raise ValueError(f"{name} is on device {device}, and the first input on {first}.")
        self.spans[name] = range(address, address + _reach(sides, strides) + array.itemsize)
        return strides


def _type_in(library: str, name: str) -> Any:
    """Return a library's type without importing it. Until then, nothing is of that type."""
    return getattr(sys.modules.get(library), name, ())


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


@cache
def dtype_name(dtype: object) -> str:
    """Return the name that NumPy and PyTorch share."""
    return str(dtype).removeprefix("torch.")


def bind_sizes(name: str, shape: Shape, pattern: Pattern, sizes: dict[str | int, Shape]) -> None:
    """Learn the sizes that `pattern` names, or hold `shape` to them. `*size` takes leading axes."""
    starred = bool(pattern) and str(pattern[0]).startswith("*")
    cut = len(shape) - len(pattern) + starred
    if cut < 0 or (cut and not starred):
        axes = f"{len(pattern) - 1} or more" if starred else len(pattern)
        raise ValueError(f"{name} has {len(shape)} axes, and must have {axes}.")
    parts = [shape[:cut]] * starred + [(extent,) for extent in shape[cut:]]
    for size, part in zip(pattern, parts, strict=True):
        sizes.setdefault(size, part)
    if shape != shape_of(pattern, sizes):
        raise ValueError(f"{name} must have the shape {shape_of(pattern, sizes)}, not {shape}.")


@lru_cache(1024)
def _sizes_with(
    name: str, shape: Shape, pattern: Pattern, *known: tuple[str | int, Shape]
) -> dict[str | int, Shape]:
    """Remember `bind_sizes`, which itself must also take torch.compile's unhashable sizes."""
    bind_sizes(name, shape, pattern, sizes := dict(known))
    return sizes


def shape_of(pattern: Pattern, sizes: dict[str | int, Shape]) -> Shape:
    shape: Shape = ()
    for size in pattern:
        shape += (size,) if isinstance(size, int) else sizes[size]
    return shape


@lru_cache(1024)
def _reach(shape: Shape, strides: Shape) -> int:
    """Return how far an array's last element is from its first."""
    reach = 0
    for extent, stride in zip(shape, strides, strict=True):
        reach += (extent - 1) * stride
    return reach


@lru_cache(1024)
def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Say whether an array with these strides, in bytes, is C-contiguous."""
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if extent > 1 and stride != itemsize:
            return 0 in shape
        itemsize *= extent
    return True


def pitch_of(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, bool] | None:
    """Return a matrix's elements from line to line, and whether those lines are columns."""
    for by_columns in (False, True):
        lines, length = shape[by_columns], shape[not by_columns]
        pitch, step = strides[by_columns], strides[not by_columns]
        if lines * length == 0 or (lines == 1 and (step == itemsize or length == 1)):
            return length, by_columns
        if (step == itemsize or length == 1) and pitch >= 0 and pitch % itemsize == 0:
            return pitch // itemsize, by_columns
    return None
