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
    """This adapter gives a launch what it needs of CuPy's arrays."""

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
        """Return the array's device. An empty array has none, and gets the current one."""
        return int(array.data.device_id if array.size else self.cupy.cuda.runtime.getDevice())

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def dtype_from_name(self, name: str) -> Any:
        return self.cupy.dtype(name)

    def empty(self, shape: Shape, dtype: Any, like: Any) -> Any:
        if (device := self.device(like)) == self.cupy.cuda.runtime.getDevice():
            return self.cupy.ndarray(shape, dtype)
        with self.cupy.cuda.Device(device):
            return self.cupy.ndarray(shape, dtype)

    def keep_alive(self, temporary: Any) -> Any:
        """Never free a temporary that a CUDA graph captures, since CuPy has no pool for graphs."""
        current = self.cupy.cuda.get_current_stream(self.device(temporary))
        if current.ptr and current.is_capturing():
            CuPyArrays.captured += (temporary,)
        return temporary

    def check(self, name: str, array: Any) -> None:
        """Do nothing, since CuPy has no lazy views and no gradients."""

    def mark_written(self, array: Any) -> None:
        """Do nothing, since CuPy has no version counter."""


class TorchArrays:
    """This adapter gives a launch what it needs of PyTorch's tensors."""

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

    def dtype_from_name(self, name: str) -> Any:
        """Where NumPy gives uint64, PyTorch gives the same bits as int64."""
        return getattr(self.torch, name.replace("uint64", "int64"))

    def empty(self, shape: Shape, dtype: Any, like: Any) -> Any:
        return like.new_empty(shape, dtype=dtype)

    def keep_alive(self, temporary: Any) -> Any:
        """Do nothing, since PyTorch gives each CUDA graph a memory pool of its own."""
        return temporary

    def check(self, name: str, array: Any) -> None:
        """Raise unless the tensor is materialized on a GPU, and no gradient would be lost."""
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
        """Increment the version counter, in case autograd has saved the old values."""
        self.torch.autograd.graph.increment_version(array)


class Operands:
    """The arrays of one call of a launcher are checked as they are added. None is copied."""

    def __init__(self, name: str, first: Any) -> None:
        self.library: CuPyArrays | TorchArrays
        if isinstance(first, _loaded_type("torch", "Tensor")):
            self.library = TorchArrays()
        elif isinstance(first, _loaded_type("cupy", "ndarray")):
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
        self.temporaries: list[Any] = []

    def add(self, name: str, array: Any, dtype: str | int, shape: Pattern, alignment: int) -> None:
        """Add a dense array. `dtype` is its type's name, or the size of any type that will do."""
        strides = self.add_strided(name, array, dtype, shape, alignment)
        if not is_dense(tuple(array.shape), strides, array.itemsize):
            raise ValueError(
                f"{name} must be C-contiguous. Use {self.library.contiguous.format(name)}."
            )

    def add_result(self, out: Any, dtype: str | None, shape: Pattern, alignment: int) -> Any:
        """Add `out`, or a new array, and return it. With no `dtype` it has the first input's."""
        kind = self.library.dtype_from_name(dtype) if dtype else self.first.dtype
        if out is None:
            out = self.library.empty(shape_of(shape, self.sizes), kind, self.first)
        self.add("out", out, dtype_name(kind), shape, alignment)
        written = self.spans.pop("out")
        for name, span in self.spans.items():
            if max(span.start, written.start) < min(span.stop, written.stop):
                raise ValueError(f"out overlaps {name}, and this kernel cannot work in place.")
        self.library.mark_written(out)
        return out

    def allocate(self, dtype: str, shape: Shape) -> int:
        """Return the address of memory that is the call's own, in the order of its stream."""
        temporary = self.library.empty(shape, self.library.dtype_from_name(dtype), self.first)
        self.temporaries.append(self.library.keep_alive(temporary))
        return self.library.address(temporary)

    def add_strided(
        self, name: str, array: Any, dtype: str | int, shape: Pattern, alignment: int
    ) -> Shape:
        """Add an array of any strides, and return them, in bytes."""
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
        extents = tuple(array.shape)
        self.sizes = _bind_sizes_cached(name, extents, shape, *self.sizes.items())
        address, strides = library.address(array), library.byte_strides(array)
        self.addresses.append(address)
        self.spans[name] = range(0)
        if 0 in extents:
            return strides
        if address % alignment:
            raise ValueError(f"{name} must start on a multiple of {alignment} bytes.")
        device, first = library.device(array), library.device(self.first)
        if device != first and 0 not in self.first.shape:
            raise ValueError(f"{name} is on device {device}, and the first input on {first}.")
        self.spans[name] = range(address, address + _last_offset(extents, strides) + array.itemsize)
        return strides


def _loaded_type(library: str, name: str) -> Any:
    """Return a library's type without importing it. Until then, nothing is of that type."""
    return getattr(sys.modules.get(library), name, ())


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


@cache
def dtype_name(dtype: object) -> str:
    """Return the name that NumPy and PyTorch share."""
    return str(dtype).removeprefix("torch.")


def bind_sizes(name: str, shape: Shape, pattern: Pattern, sizes: dict[str | int, Shape]) -> None:
    """Record the sizes that `pattern` names, or check known ones. `*size` takes leading axes."""
    starred = bool(pattern) and str(pattern[0]).startswith("*")
    leading = len(shape) - len(pattern) + (1 if starred else 0)
    if leading < 0 or (leading and not starred):
        axes = f"{len(pattern) - 1} or more" if starred else len(pattern)
        raise ValueError(f"{name} has {len(shape)} axes, and must have {axes}.")
    parts: list[Shape] = [shape[:leading]] if starred else []
    parts += [(extent,) for extent in shape[leading:]]
    for size, part in zip(pattern, parts, strict=True):
        sizes.setdefault(size, part)
    if shape != shape_of(pattern, sizes):
        raise ValueError(f"{name} must have the shape {shape_of(pattern, sizes)}, not {shape}.")


@lru_cache(1024)
def _bind_sizes_cached(
    name: str, shape: Shape, pattern: Pattern, *known: tuple[str | int, Shape]
) -> dict[str | int, Shape]:
    """Cache `bind_sizes`, which itself must also take torch.compile's unhashable sizes."""
    bind_sizes(name, shape, pattern, sizes := dict(known))
    return sizes


def shape_of(pattern: Pattern, sizes: dict[str | int, Shape]) -> Shape:
    shape: Shape = ()
    for size in pattern:
        shape += (size,) if isinstance(size, int) else sizes[size]
    return shape


@lru_cache(1024)
def _last_offset(shape: Shape, strides: Shape) -> int:
    """Return how far an array's last element is from its first."""
    offset = 0
    for extent, stride in zip(shape, strides, strict=True):
        offset += (extent - 1) * stride
    return offset


@lru_cache(1024)
def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Say whether an array with these strides, in bytes, is C-contiguous."""
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if extent > 1 and stride != itemsize:
            return 0 in shape
        itemsize *= extent
    return True
