"""Panels as an SVG, and the colours and captions that it shares with the terminal."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from swizgen.arch import BANKS
from swizgen.banks.panel import Panel
from swizgen.codegen.render import fill
from swizgen.words import counted, printable, ranges

LEGEND = "Colours are banks and numbers are lanes. The darkest lanes are served together."

_CHARACTER = 7.3  # pixels, of the 12-pixel monospace font
_MARGIN, _LABELS, _GAP = 16, 40, 28
_CELL_HEIGHT = 17
_MOST_WAVEFRONTS = 8  # drawn under a panel
_LONGEST = 56  # characters of a name


def svg(headings: Sequence[str], panels: Mapping[str, Panel]) -> str:
    """`panels` side by side, each under its key."""
    first = next(iter(panels.values()))
    cell = 22 if len(first.columns) > 16 else 30
    captions = [
        (f"{key}: {shortened(panel.layout.notation)}", verdict(panel), busiest_phase(panel))
        for key, panel in panels.items()
    ]
    grid = cell * max(len(first.columns), len(first.queues))
    widths = [_LABELS + max(grid, _width(lines)) + _GAP for lines in captions]
    depth = min(max(panel.depth for panel in panels.values()), _MOST_WAVEFRONTS)
    return fill(
        "svg/picture.svg",
        headings=headings,
        panels=list(
            zip(accumulate(widths, initial=_MARGIN), captions, panels.values(), strict=False)
        ),
        width=max(sum(widths) - _GAP, _width(headings)) + 2 * _MARGIN,
        margin=_MARGIN,
        labels=_LABELS,
        cell=cell,
        cell_height=_CELL_HEIGHT,
        rows=len(first.rows),
        depth=depth,
        colour=colour,
        ranges=ranges,
    )


def colour(bank: int, strength: int) -> str:
    """A hue for each bank: pale at strength 0, and at 2 dark enough for white text."""
    lightness = (0.9, 0.74, 0.34)[strength] - 0.045 * (bank % 2)
    channels = colorsys.hls_to_rgb(bank / BANKS, lightness, 0.75)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def verdict(panel: Panel) -> str:
    cost = panel.cost
    excess = "no conflict" if cost.wavefronts == cost.ideal else f"the ideal is {cost.ideal}"
    return f"{counted(cost.wavefronts, 'wavefront')}, {excess}"


def busiest_phase(panel: Panel) -> str:
    lanes = sorted(lane for queue in panel.queues.values() for group in queue for lane in group)
    span = f"lanes {lanes[0]}-{lanes[-1]}" if len(lanes) > 1 else f"lane {lanes[0]}"
    return f"phase {panel.cost.phase} ({span}): {counted(panel.depth, 'wavefront')}"


def shortened(name: str) -> str:
    """Fit for a caption: on one line, with no control codes, and not too long."""
    text = printable(name)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def _width(lines: Iterable[str]) -> int:
    return round(_CHARACTER * max(map(len, lines)))
