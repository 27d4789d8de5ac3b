"""Matching arrays to a call's operands.

These functions are also pasted into emitted launchers, so they use nothing else of swizgen's.
"""

Shape = tuple[int, ...]
Pattern = tuple[str | int, ...]


def bind_sizes(name: str, shape: Shape, pattern: Pattern, sizes: dict[str | int, Shape]) -> None:
    """Learn the sizes that `pattern` names, or hold `shape` to them. `*size` takes leading axes."""
    starred = bool(pattern) and str(pattern[0]).startswith("*")
    cut = len(shape) - len(pattern) + starred
    if cut < 0 or (cut and not starred):
        axes = f"{len(pattern) - starred}{' or more' * starred}"
        raise ValueError(f"{name} has {len(shape)} axes, and must have {axes}.")
    parts = [shape[:cut]] * starred + [(extent,) for extent in shape[cut:]]
    for size, part in zip(pattern, parts, strict=True):
        sizes.setdefault(size, (size,) if isinstance(size, int) else part)
    if shape != shape_of(pattern, sizes):
        raise ValueError(f"{name} must have the shape {shape_of(pattern, sizes)}, not {shape}.")


def shape_of(pattern: Pattern, sizes: dict[str | int, Shape]) -> Shape:
    return tuple(extent for size in pattern for extent in sizes[size])


def pitch_of(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, bool] | None:
    """A matrix's elements from line to line, and whether those are columns. Strides are bytes."""
    for by_columns in (False, True):
        lines, length = shape[by_columns], shape[not by_columns]
        pitch, step = strides[by_columns], strides[not by_columns]
        if lines * length == 0 or (lines == 1 and (step == itemsize or length == 1)):
            return length, by_columns
        if (step == itemsize or length == 1) and pitch >= 0 and pitch % itemsize == 0:
            return pitch // itemsize, by_columns
    return None
