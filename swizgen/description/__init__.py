"""TOML, flags and Python values to a checked description."""

from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, describe

__all__ = ["Description", "Flags", "Source", "describe"]
