"""TOML, flags and Python values to a checked description."""
