"""The kernel families. A family's planner declares accesses; it never chooses a swizzle.

This module imports nothing, so that listing the families is free. `plan.load_family` imports the
planner of one, which is the module of the same name.
"""

# The designs of each family, as `--design` names them.
DESIGNS = {
    "transpose": ("vector", "classic"),
    "permute": ("tile", "gather", "rows", "copy", "elements", "channels", "small-tile"),
    "copy": ("vector", "4-wide", "2-wide", "scalar"),
    "matmul": ("simt", "wgmma", "mma"),
    "convolve2d": ("3x3", "7x7", "15x15"),
    "sum": ("shuffle",),
}
