"""Branch and bound over bank maps, choosing the image of one bit at a time, from the lowest.

Two lanes meet when the map sends the XOR of their grains to 0, and that is settled once the highest
bit of the XOR has its image. So a partial map already has a cost that no completion can undercut.
By Poisson summation, what each choice adds is the Walsh transform of the bit's spectrum on the
span of the map's rows: 32 numbers for 32 choices, however many requests there are.

All partial maps within the limit advance together. If there are ever too many, the cheapest go on,
and the search is a beam that can no longer prove anything.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from swizgen.arithmetic import Array
from swizgen.solver.phases import SCALE
from swizgen.solver.problem import Problem, span, walsh

_CHOICES_AT_ONCE = 2**15


class Family(Protocol):
    """Which maps to search. Each partial map carries a tag, which starts as 0."""

    def extend(self, bit: int, images: Array, tags: Array) -> tuple[Array, Array]:
        """For a column of `images` and a row of `tags`: which pairs are allowed, and their tags."""

    def dislike(self, tags: Array) -> Array:
        """Among maps of equal cost, those with the least go first."""


@dataclass(frozen=True)
class AnyMap:
    """All maps, but only one way to number the banks for each. The tag is the rank."""

    problem: Problem

    def extend(self, bit: int, images: Array, tags: Array) -> tuple[Array, Array]:
        frame = self.problem.frame
        fresh = images == 1 << tags
        # Where a bit leads no difference, the images of higher bits can undo any choice here.
        matters = self.problem.leading_bits >> bit & 1
        ranks = tags + fresh
        # To stay inside the tile, a map must reach every bank from within a block.
        chances = max(max(frame.block_bits, frame.bank_bits) - bit - 1, 0)
        allowed = fresh | (images < 1 << tags if matters else images == 0)
        return allowed & (ranks + chances >= frame.bank_bits), ranks

    def dislike(self, tags: Array) -> Array:
        return self.problem.frame.bank_bits - tags


@dataclass(frozen=True)
class FewTerms:
    """`i ^ (i >> a & m) ^ (i >> b & n)`, up to `terms` long. The tag has a bit for each shift."""

    problem: Problem
    terms: int

    def extend(self, bit: int, images: Array, tags: Array) -> tuple[Array, Array]:
        frame = self.problem.frame
        targets = images ^ frame.identity[bit]
        reach = frame.bank_bits if bit >= frame.bank_bits else min(bit, frame.block_bits)
        reach *= self.problem.used_bits >> bit & 1
        for target in range(reach):
            tags = tags | (targets >> target & 1) << bit - target
        allowed = (targets < 1 << reach) & (np.bitwise_count(tags) <= self.terms)
        return allowed, np.broadcast_to(tags, allowed.shape)

    def dislike(self, tags: Array) -> Array:
        return np.bitwise_count(tags)


@dataclass(frozen=True)
class Survivors:
    maps: Array
    bounds: Array  # in weighted wavefronts
    dislikes: Array
    complete: bool  # these are all of the family's maps whose bound is within the limit


def search(problem: Problem, family: Family, limit: int, beam: int, patience: int = 0) -> Survivors:
    """Maps that may cost at most `limit`.

    `beam` is how many choices to weigh for each bit; or `patience`, while none has been dropped.
    """
    frame = problem.frame
    rows = np.zeros((frame.bank_bits, 1), np.int32)  # of each map's matrix, as masks
    bounds, tags = problem.differences[:1], np.zeros(1, np.int32)
    complete = True
    for bit in range(frame.bits):
        problem.budget.spend(len(tags) << frame.bank_bits)
        parents, images, bounds, tags = _children(problem, family, bit, rows, bounds, tags, limit)
        if len(tags) > max(beam, patience * complete) >> frame.bank_bits:
            complete = False
            kept = _least(bounds, family.dislike(tags), beam >> frame.bank_bits)
            parents, images, bounds, tags = parents[kept], images[kept], bounds[kept], tags[kept]
        rows = rows[:, parents] | _bits(images, frame.bank_bits) << bit
        if not len(tags):
            break
    places = np.arange(frame.bank_bits, dtype=np.int32)[:, None]
    maps = (_bits(rows, frame.bits) << places).sum(axis=1).T
    return Survivors(maps, -(-bounds // SCALE), family.dislike(tags), complete)


def _children(
    problem: Problem, family: Family, bit: int, rows: Array, bounds: Array, tags: Array, limit: int
) -> list[Array]:
    """The parent, the image of `bit`, the bound and the tag of each extension within `limit`."""
    bank_bits = len(rows)
    choices, step = (
        np.arange(1 << bank_bits, dtype=np.int32)[:, None],
        _CHOICES_AT_ONCE >> bank_bits,
    )
    found = []
    for start in range(0, len(tags), step):
        part = slice(start, start + step)
        totals = bounds[part] + (walsh(problem.spectra[bit].take(span(rows[:, part]))) >> bank_bits)
        allowed, new_tags = family.extend(bit, choices, tags[part])
        images, parents = at = np.nonzero(allowed & (totals <= limit * SCALE))
        found.append((parents + start, images.astype(np.int32), totals[at], new_tags[at]))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _least(bounds: Array, dislikes: Array, count: int) -> Array:
    """The positions of the `count` least. A hash breaks ties, so that the beam stays varied."""
    threshold = np.partition(bounds, count)[count]
    below, tied = np.flatnonzero(bounds < threshold), np.flatnonzero(bounds == threshold)
    keys = dislikes[tied].astype(np.int64) << 32 | tied * 0x9E3779B1 & 0xFFFFFFFF
    room = count - len(below)
    return np.append(below, tied[keys < np.partition(keys, room)[room]])


def _bits(values: Array, count: int) -> Array:
    """The `count` low bits of `values`, along a new first axis."""
    return np.asarray(
        values >> np.arange(count, dtype=np.int32).reshape(-1, *[1] * values.ndim) & 1
    )
