"""Proofs that a layout loses no data. Start at `prover.py`.

SymPy takes a third of a second to import, so only `prover` and what it imports use it, and callers
import `prover` when they first need it. What it returns, in `result`, costs nothing to import.
"""
