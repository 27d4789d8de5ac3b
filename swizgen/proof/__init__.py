"""Proofs that a layout loses no data.

SymPy takes a third of a second to import, so only `prover` and what it imports use it, and callers
import `prover` when they first need it. The results, in `steps`, cost nothing to import.
"""
