"""Read TOML, flags and Python values into a checked description of a tile."""
