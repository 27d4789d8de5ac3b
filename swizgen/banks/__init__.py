"""Accesses, the wavefront model, and conflict counts."""
