"""A copy between two strided arrays, reduced to the fewest axes and the widest elements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from swizgen.arch import SECTOR, VECTOR_BYTES
from swizgen.description.values import MAX_AXES
from swizgen.errors import InputError
from swizgen.layout.dtypes import BITS, DType


class Axis(NamedTuple):
    """An axis has an extent, and a stride in each array."""

    extent: int
    source: int
    target: int


class Types(NamedTuple):
    source: DType
    target: DType
    scaled: DType | None = None  # the one of the two in which a scale is applied
    rounds_once: bool = False  # from fp64 straight to fp16, and not through fp32
    saturates: bool = False  # in e4m3, what is too large becomes 448, and not NaN

    @property
    def converts(self) -> bool:
        return self.source != self.target or self.scaled is not None

    @property
    def vectors(self) -> tuple[int, int]:
        """Sixteen bytes of the input and of the output hold this many elements."""
        return self.source.elements_in(VECTOR_BYTES), self.target.elements_in(VECTOR_BYTES)


@dataclass(frozen=True)
class Problem:
    """A problem's strides count elements, and the output's innermost axis comes first."""

    axes: tuple[Axis, ...]
    types: Types
    source_skew: int  # elements from the start of a sector to the array's first
    target_skew: int

    @property
    def elements(self) -> int:
        return volume(self.axes)

    @property
    def bytes(self) -> int:
        """The kernel reads and writes this many bytes in all."""
        return self.elements * (self.types.source.bytes + self.types.target.bytes)

    @property
    def fits_l2(self) -> bool:
        """If an H100's L2 holds both arrays, latency and instruction count set the speed."""
        return self.bytes <= 48 * 2**20

    def contiguous_axes(self) -> tuple[list[Axis], list[Axis]]:
        """Return the axes along which the input and the output are contiguous, innermost first."""

        def chain(by_stride: dict[int, Axis]) -> list[Axis]:
            axes: list[Axis] = []
            while axis := by_stride.pop(volume(axes), None):
                axes.append(axis)
            return axes

        return chain({a.source: a for a in self.axes}), chain({a.target: a for a in self.axes})

    def source_aligned(self, run: Sequence[Axis], elements: int) -> bool:
        """Return whether each input run along `run` starts at a multiple of `elements`."""
        return gcd(self.source_skew, *(a.source for a in self.other_axes(run))) % elements == 0

    def target_aligned(self, run: Sequence[Axis], elements: int) -> bool:
        return gcd(self.target_skew, *(a.target for a in self.other_axes(run))) % elements == 0

    def other_axes(self, axes: Sequence[Axis]) -> list[Axis]:
        return [axis for axis in self.axes if axis not in axes]


def volume(axes: Iterable[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def make_problem(axes: Iterable[Axis], addresses: tuple[int, int], types: Types | int) -> Problem:
    """Return the problem for strides and `addresses` in bytes.

    If nothing is converted, `types` is the element's size, and elements are widened as far as the
    strides and addresses allow. Here an element becomes a pair of floats:

    >>> found = make_problem([Axis(5, 8, 56), Axis(7, 40, 8), Axis(2, 4, 4)], (0, 0), 4)
    >>> found.types.source.bytes, found.axes
    (8, (Axis(extent=7, source=5, target=1), Axis(extent=5, source=1, target=7)))
    """
    if isinstance(types, int):
        inner, *others = _coalesce([Axis(types, 1, 1), *axes], keep=Axis(1, 1, 1))
        strides = (stride for axis in others for stride in axis[1:])
        unit = gcd(VECTOR_BYTES, inner.extent, *addresses, *strides)
        axes = [Axis(inner.extent // unit, unit, unit), *others]
        types = Types(BITS[unit], BITS[unit])
    source, target = types.source.bytes, types.target.bytes
    axes = _coalesce(axes)
    if gcd(addresses[0], *(a.source for a in axes)) % source or (
        gcd(addresses[1], *(a.target for a in axes)) % target
    ):
        raise InputError(
            "to be converted or scaled, elements must start on multiples of their size."
        )
    if len(axes) > MAX_AXES + 1:  # one may be the bytes of an element
        raise InputError(f"the axes that do not merge are past the limit of {MAX_AXES}.")
    axes = tuple(Axis(a.extent, a.source // source, a.target // target) for a in axes)
    skews = addresses[0] % SECTOR // source, addresses[1] % SECTOR // target
    return Problem(axes or (Axis(1, 1, 1),), types, *skews)


def dense_problem(shape: Sequence[int], axes: Sequence[int], types: Types | int) -> Problem:
    """Return the problem for two row-major arrays that are each aligned to a sector."""
    sizes = (types, types) if isinstance(types, int) else (types.source.bytes, types.target.bytes)
    permuted = [shape[axis] for axis in axes]
    sources, targets = dense_strides(shape, sizes[0]), dense_strides(permuted, sizes[1])
    return make_problem(
        map(Axis, permuted, (sources[axis] for axis in axes), targets), (0, 0), types
    )


def offset_range(shape: Iterable[int], strides: Iterable[int]) -> tuple[int, int]:
    """Return the lowest and the highest offset of an array's elements from its first."""
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _coalesce(axes: Iterable[Axis], keep: Axis | None = None) -> list[Axis]:
    """Sort axes in the output's order, and merge neighbours. `keep` is the innermost, if given."""
    merged = [keep] if keep else []
    for axis in sorted((a for a in axes if a.extent > 1), key=lambda a: abs(a.target)):
        if merged and axis[1:] == tuple(merged[-1].extent * stride for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return merged
