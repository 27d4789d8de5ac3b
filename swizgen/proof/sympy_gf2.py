"""The proof's linear algebra, done by SymPy so that it shares no code with the solver's.

SymPy is slow to import, so this module is imported only when a proof needs it.
"""

from collections.abc import Sequence
from typing import Any

from sympy import GF
from sympy.polys.matrices import DomainMatrix

_GF2 = GF(2)


def nullspace(bases: Sequence[int]) -> list[int]:
    """Return a basis of the inputs that map to 0, from the smallest up."""
    matrix = _to_matrix(bases, max(bases, default=0).bit_length())
    return sorted(map(_to_integer, matrix.nullspace().to_list()))


def left_inverse(bases: Sequence[int], output_bits: int) -> list[int]:
    """Return the bases of a map that undoes a one-to-one map."""
    augmented = _to_matrix(bases, output_bits).hstack(DomainMatrix.eye(output_bits, _GF2))
    reduced, pivots = augmented.rref()
    rows = [(p, row) for p, row in zip(pivots, reduced.to_list(), strict=True) if p < len(bases)]
    return [sum(1 << p for p, row in rows if row[len(bases) + k]) for k in range(output_bits)]


def _to_matrix(bases: Sequence[int], output_bits: int) -> Any:
    rows = [[_GF2(image >> bit & 1) for image in bases] for bit in range(output_bits)]
    return DomainMatrix(rows, (output_bits, len(bases)), _GF2)


def _to_integer(vector: Sequence[Any]) -> int:
    return sum(1 << bit for bit, entry in enumerate(vector) if entry)
