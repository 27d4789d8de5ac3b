"""Warp-wide requests, the wavefront model, and conflict counts."""
