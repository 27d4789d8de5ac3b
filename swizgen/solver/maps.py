"""The cheapest bank map of one class: the identity, a CuTe swizzle, a few XOR terms, or any at all.

The last two are found by branch and bound, choosing the image of one bit at a time, from the
lowest. Two lanes conflict when the map sends the XOR of their granules to 0, and that is settled
once the highest bit of the XOR has its image. So a partial map already has a cost that no
completion can undercut. By Poisson summation, what each choice adds is the Walsh transform of the
bit's spectrum on the span of the map's rows: 32 numbers for 32 choices, however many requests.

All partial maps within the limit advance together. If there are ever too many, the cheapest go on,
and the search is a beam that can no longer prove anything.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from swizgen.arithmetic import Array, ceil_log2, is_power_of_two
from swizgen.layout.gf2 import all_xors, independent_bits
from swizgen.solver.cost import SCALE, CostModel, walsh_hadamard
from swizgen.solver.space import BankMap, SearchSpace

# Choices that a beam tries for each bit: to get a first answer, to improve on it, and to prove it.
_NARROW, _WIDE, _EXACT = 2**13, 2**17, 2**21
_COSTED_LANES = 2**21  # to cost exactly, in choosing among a search's survivors
_CLIMBED_LANES = 2**23

_CHOICES_AT_ONCE = 2**15


@dataclass(frozen=True)
class Candidate:
    cost: int
    bases: BankMap


@dataclass(frozen=True)
class Survivors:
    maps: Array
    bounds: Array  # in weighted wavefronts
    tie_breaks: Array
    complete: bool  # these are all of the class's maps whose bound is within the limit


def identity_map(model: CostModel) -> Candidate:
    identity = model.space.identity
    return Candidate(int(model.costs(np.array([identity]))[0]), identity)


def best_cute_swizzle(model: CostModel, lower_bound: int, limit: int) -> Candidate | None:
    """Return the cheapest `Swizzle<B,M,S>`. Ties go to a TMA mode, and then to the fewest bits."""
    if not len(maps := _cute_swizzles(model.space)):
        return None
    bounds = model.bounds(maps)
    return _first_cheapest(model, maps, bounds, lower_bound, limit, 4 * _COSTED_LANES)[0]


def tied_cute_swizzles(model: CostModel, best: Candidate) -> list[BankMap]:
    """Return `best`, and unless it is a TMA mode, the swizzles that cost the same."""
    shapes, tma = _cute_shapes(model.space), _tma_shape(model.space)
    if tma in shapes and best.bases == _swizzle_map(model.space, *tma):
        return [best.bases]
    maps = _cute_swizzles(model.space)
    maps = maps[model.bounds(maps) <= best.cost][: max(_COSTED_LANES // max(model.lanes, 1), 1)]
    tied = maps[model.costs(maps) == best.cost] if len(maps) else maps
    return list(dict.fromkeys([best.bases, *map(tuple, tied.tolist())]))


def best_with_terms(model: CostModel, terms: int, lower_bound: int, limit: int) -> Candidate | None:
    """Return the cheapest map that XORs in at most `terms` shifted copies of the offset."""
    survivors = _branch_and_bound(model, FewTerms(model, terms), limit, _WIDE // 2)
    return _best_survivor(model, survivors, lower_bound, limit)[0]


def best_linear_map(
    model: CostModel, lower_bound: int, limit: int, start: Candidate | None
) -> tuple[Candidate | None, bool]:
    """Return the cheapest map found, and whether none within `limit` can be cheaper."""
    best = None
    for size, exact_width in ((_NARROW, 0), (_WIDE, _EXACT)):
        survivors = _branch_and_bound(model, AnyMap(model), limit, size, exact_width)
        found, complete = _best_survivor(model, survivors, lower_bound, limit)
        complete &= survivors.complete
        starts = [each for each in (found, start) if each]
        if not complete:
            starts = [_hill_climb(model, each, lower_bound) for each in starts]
        for each in starts:
            if each.cost <= limit:
                best, limit = each, each.cost - 1
        if complete or limit < lower_bound:
            return best, True
        if model.budget.is_exhausted:
            break
        start = None
    return best, False


def _cute_shapes(space: SearchSpace) -> list[tuple[int, int, int]]:
    """Return the B, M and S of the swizzles that change only bank bits, from the fewest bits up."""
    return [
        (bits, base, shift)
        for bits in range(1, space.bank_bits + 1)
        for base in range(space.bank_bits - bits + 1)
        for shift in range(bits, space.bits - base - bits + 1)
        if base + shift >= space.bank_bits or base + bits <= space.block_bits
    ]


def _cute_swizzles(space: SearchSpace) -> Array:
    shapes, tma = _cute_shapes(space), _tma_shape(space)
    listed = [_swizzle_map(space, *shape) for shape in sorted(shapes, key=lambda x: x != tma)]
    maps = np.array(listed, np.int32).reshape(-1, space.bits)
    return np.asarray(maps[space.xor_constants(maps) == 0])


def _tma_shape(space: SearchSpace) -> tuple[int, int, int]:
    """Return the B, M and S of the TMA mode that is as wide as the tile. With none, B is zero."""
    tile = space.placement.tile
    bits = ceil_log2(tile.dtype.bytes_in(tile.cols) // 16) if is_power_of_two(tile.cols) else 0
    return bits, 2 - space.word_bits, 3


def _swizzle_map(space: SearchSpace, bits: int, base: int, shift: int) -> BankMap:
    bases = list(space.identity)
    for target in range(base, base + bits):
        bases[target + shift] ^= 1 << target
    return tuple(bases)


def _best_survivor(
    model: CostModel, survivors: Survivors, lower_bound: int, limit: int
) -> tuple[Candidate | None, bool]:
    """Return the cheapest. Ties go to the fewest terms, no constant, and the fewest set bits."""
    maps = survivors.maps
    ones = np.bitwise_count(maps).sum(axis=1)
    order = np.lexsort((ones, model.space.xor_constants(maps) != 0, survivors.tie_breaks))
    return _first_cheapest(
        model, maps[order], survivors.bounds[order], lower_bound, limit, _COSTED_LANES
    )


def _first_cheapest(
    model: CostModel, maps: Array, bounds: Array, lower_bound: int, limit: int, lanes: int
) -> tuple[Candidate | None, bool]:
    """Return the first cheapest map, and whether all that might be within `limit` were costed.

    Maps are costed in the order of their bounds, so the rest can be dropped once one is reached.
    """
    bounds = np.maximum(bounds, lower_bound)
    waiting = np.argsort(bounds, kind="stable")
    best, step = None, 1
    maps_left = max(lanes // max(model.lanes, 1), 4)
    while len(waiting := waiting[bounds[waiting] <= limit]) and maps_left > 0:
        batch, waiting = waiting[:step], waiting[step:]
        cheapest = min(zip(model.costs(maps[batch]).tolist(), batch.tolist(), strict=True))
        cost, position = best = min(best or cheapest, cheapest)
        waiting = waiting[bounds[waiting] + (waiting > position) <= cost]
        maps_left -= step
        step = min(8 * step, maps_left)
    return best and Candidate(best[0], tuple(maps[best[1]].tolist())), not len(waiting)


def _hill_climb(model: CostModel, found: Candidate, lower_bound: int) -> Candidate:
    """Change one bit's image at a time, while that lowers the exact cost.

    This is for irregular patterns, on which the bounds that guide a beam are loose.
    """
    choices, pivots = 1 << model.space.bank_bits, independent_bits(found.bases)
    free = [bit for bit in range(model.space.bits) if model.used_bits >> bit & 1]
    free = [bit for bit in free if bit not in pivots]
    settled = 0
    for step in range(_CLIMBED_LANES // (choices * model.lanes)):
        if settled == len(free) or found.cost == lower_bound:
            break
        maps = np.tile(found.bases, (choices, 1))
        maps[:, free[step % len(free)]] = range(choices)
        costs = model.costs(maps)
        settled += 1
        if costs.min() < found.cost:
            found, settled = Candidate(int(costs.min()), tuple(maps[costs.argmin()].tolist())), 1
    return found


class MapClass(Protocol):
    """A class of maps to search. Each partial map carries a tag, which starts as 0."""

    def extend(self, bit: int, bases: Array, tags: Array) -> tuple[Array, Array]:
        """For a column of `bases` and a row of `tags`, return the allowed pairs and new tags."""

    def tie_break(self, tags: Array) -> Array:
        """Return a key for each map. Among maps of equal cost, the least key goes first."""


@dataclass(frozen=True)
class AnyMap:
    """All maps, but only one way to number the banks for each. The tag is the rank."""

    model: CostModel

    def extend(self, bit: int, bases: Array, tags: Array) -> tuple[Array, Array]:
        space = self.model.space
        fresh = bases == 1 << tags
        # Where a bit leads no difference, the bases of higher bits can undo any choice here.
        matters = self.model.leading_bits >> bit & 1
        ranks = tags + fresh
        # To stay inside the tile, a map must reach every bank from within a block.
        bits_left = max(max(space.block_bits, space.bank_bits) - bit - 1, 0)
        allowed = fresh | (bases < 1 << tags if matters else bases == 0)
        return allowed & (ranks + bits_left >= space.bank_bits), ranks

    def tie_break(self, tags: Array) -> Array:
        return self.model.space.bank_bits - tags


@dataclass(frozen=True)
class FewTerms:
    """`i ^ (i >> a & m) ^ (i >> b & n)`, up to `terms` long. The tag has a bit for each shift."""

    model: CostModel
    terms: int

    def extend(self, bit: int, bases: Array, tags: Array) -> tuple[Array, Array]:
        space = self.model.space
        targets = bases ^ space.identity[bit]
        reach = space.bank_bits if bit >= space.bank_bits else min(bit, space.block_bits)
        reach *= self.model.used_bits >> bit & 1
        for target in range(reach):
            tags = tags | (targets >> target & 1) << bit - target
        allowed = (targets < 1 << reach) & (np.bitwise_count(tags) <= self.terms)
        return allowed, np.broadcast_to(tags, allowed.shape)

    def tie_break(self, tags: Array) -> Array:
        return np.bitwise_count(tags)


def _branch_and_bound(
    model: CostModel, map_class: MapClass, limit: int, beam: int, exact_width: int = 0
) -> Survivors:
    """Return maps that may cost at most `limit`.

    `beam` is how many choices to try for each bit; or `exact_width`, while none has been dropped.
    """
    space = model.space
    rows = np.zeros((space.bank_bits, 1), np.int32)  # of each map's matrix, as masks
    bounds, tags = model.differences[:1], np.zeros(1, np.int32)
    complete = True
    for bit in range(space.bits):
        model.budget.spend(len(tags) << space.bank_bits)
        parents, bases, bounds, tags = _extend_all(model, map_class, bit, rows, bounds, tags, limit)
        if len(tags) > max(beam, exact_width * complete) >> space.bank_bits:
            complete = False
            kept = _select_beam(bounds, map_class.tie_break(tags), beam >> space.bank_bits)
            parents, bases, bounds, tags = parents[kept], bases[kept], bounds[kept], tags[kept]
        rows = rows[:, parents] | _unpack_bits(bases, space.bank_bits) << bit
        if not len(tags):
            break
    places = np.arange(space.bank_bits, dtype=np.int32)[:, None]
    maps = (_unpack_bits(rows, space.bits) << places).sum(axis=1).T
    return Survivors(maps, -(-bounds // SCALE), map_class.tie_break(tags), complete)


def _extend_all(
    model: CostModel,
    map_class: MapClass,
    bit: int,
    rows: Array,
    bounds: Array,
    tags: Array,
    limit: int,
) -> list[Array]:
    """Return the parent, image of `bit`, bound and tag of each extension within `limit`."""
    bank_bits = len(rows)
    choices = np.arange(1 << bank_bits, dtype=np.int32)[:, None]
    step = _CHOICES_AT_ONCE >> bank_bits
    found = []
    for start in range(0, len(tags), step):
        part = slice(start, start + step)
        spectrum = model.spectra[bit].take(all_xors(rows[:, part]))
        totals = bounds[part] + (walsh_hadamard(spectrum) >> bank_bits)
        allowed, new_tags = map_class.extend(bit, choices, tags[part])
        bases, parents = at = np.nonzero(allowed & (totals <= limit * SCALE))
        found.append((parents + start, bases.astype(np.int32), totals[at], new_tags[at]))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _select_beam(bounds: Array, tie_breaks: Array, count: int) -> Array:
    """Return the positions of the `count` best. A hash breaks ties, to keep the beam varied."""
    threshold = np.partition(bounds, count)[count]
    below, tied = np.flatnonzero(bounds < threshold), np.flatnonzero(bounds == threshold)
    keys = tie_breaks[tied].astype(np.int64) << 32 | tied * 0x9E3779B1 & 0xFFFFFFFF
    needed = count - len(below)
    return np.append(below, tied[keys < np.partition(keys, needed)[needed]])


def _unpack_bits(values: Array, count: int) -> Array:
    """Return the `count` low bits of `values`, along a new first axis."""
    shifts = np.arange(count, dtype=np.int32).reshape(-1, *[1] * values.ndim)
    return np.asarray(values >> shifts & 1)
