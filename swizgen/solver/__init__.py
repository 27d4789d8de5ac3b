"""The search for the best layout. Start at `solution.py`, and see docs/reference/solver.md."""
