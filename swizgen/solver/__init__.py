"""The search for the best layout. Start at `solution.py`; docs/solver.md explains the method."""
