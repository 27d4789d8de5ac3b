"""Tiles and their layouts, and conversion to and from CuTe, Gluon and TMA. Start at `layout.py`."""
