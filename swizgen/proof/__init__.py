"""Proofs that a layout loses no data. Start at `prover.py`."""
