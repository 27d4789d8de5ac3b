"""Accesses, the wavefront model, and conflict counts. The rules are in `model.py`."""
