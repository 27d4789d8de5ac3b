"""The picture of one request on a tile: its cells, its captions and its SVG."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from swizgen.arch import BANKS, INACTIVE, LINE, WORD
from swizgen.arithmetic import Array, ceil_div
from swizgen.banks.model import lanes_per_phase
from swizgen.banks.report import RequestCost, byte_addresses, explain_request
from swizgen.banks.requests import Requests
from swizgen.emit.render import render_template
from swizgen.layout.layout import Layout
from swizgen.text import escape_controls, format_ranges, pluralize

_MIN_ROWS = 16
_MAX_COLUMNS = 32

LEGEND = "Colours are banks and numbers are lanes. The darkest lanes are served together."

_CHARACTER = 7.3  # pixels, of the 12-pixel monospace font
_MARGIN, _LABELS, _GAP = 16, 40, 28
_CELL_HEIGHT = 17
_MAX_WAVEFRONTS = 8  # drawn under a panel
_MAX_NAME = 56  # characters of a name


@dataclass(frozen=True)
class Cell:
    """One cell of a panel, which is what one lane of the access would move."""

    element: tuple[int, ...]  # its first
    bank: int  # its first
    lanes: tuple[int, ...]  # those of the request that do move it
    in_phase: bool  # one of them is in the request's busiest phase


@dataclass(frozen=True)
class Panel:
    """One layout in a picture: the banks of the cells around a request, and its lanes."""

    layout: Layout
    cost: RequestCost
    folded: bool  # the tile is drawn as its row-major index, a line at a time
    axis: str  # that runs across the picture
    rows: tuple[str, ...]  # of each row drawn: its coordinates, or if folded its first index
    columns: tuple[int, ...]  # of each column drawn: its first element
    cells: tuple[tuple[Cell | None, ...], ...]  # None is past the tile's end
    # For each bank that a cell can start in, the busiest phase's lanes: a group to a wavefront.
    queues: Mapping[int, tuple[tuple[int, ...], ...]]

    @property
    def depth(self) -> int:
        """Return the wavefronts of the busiest phase."""
        return max(map(len, self.queues.values()))


def make_panel(layout: Layout, requests: Requests, request: int) -> Panel:
    tile, vector = requests.tile, requests.vector
    cost, indices = explain_request(layout, requests, request), requests.indices[request]
    lanes = np.flatnonzero(indices != INACTIVE)
    phases = lanes // lanes_per_phase(requests.instruction, requests.bytes, indices[None])
    busy = lanes[phases == cost.phase].tolist()

    folded = tile.rows == 1 or requests.crosses_rows
    pitch = vector * min(LINE // requests.bytes, _MAX_COLUMNS) if folded else tile.cols
    pitch = min(pitch, tile.elements)
    rows = _window(indices[lanes] // pitch, ceil_div(tile.elements, pitch), _MIN_ROWS)
    columns = vector * _window(indices[lanes] % pitch // vector, pitch // vector, _MAX_COLUMNS)
    starts = rows[:, None] * pitch + columns
    banks = byte_addresses(layout, requests, np.minimum(starts, tile.elements - 1)) // WORD % BANKS

    def cell(index: int, bank: int) -> Cell | None:
        if index + vector > tile.elements:
            return None
        here = tuple(np.flatnonzero(indices == index).tolist())
        return Cell(tile.element(index), bank, here, any(lane in busy for lane in here))

    def label(row: int) -> str:
        return str(row * pitch) if folded else ",".join(map(str, tile.coordinate(row * pitch)[:-1]))

    return Panel(
        layout,
        cost,
        folded,
        "index" if folded else tile.reorder(tile.axes)[-1],
        tuple(map(label, rows.tolist())),
        tuple(columns.tolist()),
        tuple(tuple(map(cell, *row)) for row in zip(starts.tolist(), banks.tolist(), strict=True)),
        _queues(requests, byte_addresses(layout, requests, indices), busy),
    )


def _queues(
    requests: Requests, addresses: Array, lanes: list[int]
) -> dict[int, tuple[tuple[int, ...], ...]]:
    step = max(requests.bytes // WORD, 1)
    by_bank: dict[int, dict[int, list[int]]] = {bank: {} for bank in range(0, BANKS, step)}
    for lane in lanes:
        word = int(addresses[lane]) // WORD
        wavefront = word if requests.instruction.merges else lane
        by_bank[word % BANKS].setdefault(wavefront, []).append(lane)
    return {bank: tuple(map(tuple, groups.values())) for bank, groups in by_bank.items()}


def _window(marked: Array, extent: int, count: int) -> Array:
    """Return the `marked` numbers, and enough below `extent` around them to make `count`."""
    marked = np.unique(marked).astype(np.int64)
    start = marked[0] - marked[0] % count
    if marked[-1] < start + count:
        return np.arange(start, min(start + count, extent))
    near = np.unique(np.clip(marked[:, None] + np.arange(-count, count), 0, extent - 1))
    distances = np.abs(near[:, None] - marked).min(axis=1) * 2 + (near < marked[0])
    return np.sort(near[np.argsort(distances, kind="stable")[: max(count, len(marked))]])


def render_svg(headings: Sequence[str], panels: Mapping[str, Panel]) -> str:
    """Draw `panels` side by side, each under its key."""
    first = next(iter(panels.values()))
    cell = 22 if len(first.columns) > 16 else 30
    captions = [
        (f"{key}: {shorten(panel.layout.notation)}", cost_caption(panel), phase_caption(panel))
        for key, panel in panels.items()
    ]
    grid = cell * max(len(first.columns), len(first.queues))
    labels = max(_LABELS, 6 * max(map(len, first.rows)))
    widths = [labels + max(grid, _width(lines)) + _GAP for lines in captions]
    depth = min(max(panel.depth for panel in panels.values()), _MAX_WAVEFRONTS)
    return render_template(
        "svg/picture.svg",
        headings=headings,
        panels=list(
            zip(accumulate(widths, initial=_MARGIN), captions, panels.values(), strict=False)
        ),
        width=max(sum(widths) - _GAP, _width(headings)) + 2 * _MARGIN,
        margin=_MARGIN,
        labels=labels,
        cell=cell,
        cell_height=_CELL_HEIGHT,
        rows=len(first.rows),
        depth=depth,
        colour=colour,
        ranges=format_ranges,
    )


def colour(bank: int, strength: int) -> str:
    """Return a bank's colour: pale at strength 0, and at 2 dark enough for white text."""
    lightness = (0.9, 0.74, 0.34)[strength] - 0.045 * (bank % 2)
    channels = colorsys.hls_to_rgb(bank / BANKS, lightness, 0.75)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def cost_caption(panel: Panel) -> str:
    cost = panel.cost
    excess = "no conflict" if cost.wavefronts == cost.ideal else f"the ideal is {cost.ideal}"
    return f"{pluralize(cost.wavefronts, 'wavefront')}, {excess}"


def phase_caption(panel: Panel) -> str:
    if panel.cost.reason:  # its cost is not that of its phases
        return panel.cost.reason
    lanes = sorted(lane for queue in panel.queues.values() for group in queue for lane in group)
    span = f"lanes {lanes[0]}-{lanes[-1]}" if len(lanes) > 1 else f"lane {lanes[0]}"
    return f"phase {panel.cost.phase} ({span}): {pluralize(panel.depth, 'wavefront')}"


def shorten(name: str) -> str:
    """Make a name fit for a caption: on one line, with no control codes, and not too long."""
    text = escape_controls(name)
    return text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 3]}..."


def _width(lines: Iterable[str]) -> int:
    return round(_CHARACTER * max(map(len, lines)))
