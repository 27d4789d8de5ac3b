"""What a picture shows of one layout: the banks of the cells around a request, and its lanes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from swizgen.arch import BANKS, LINE, WORD
from swizgen.arithmetic import Array, ceil_div
from swizgen.banks.access import Requests
from swizgen.banks.model import INACTIVE, phase_lanes
from swizgen.banks.report import RequestCost, addresses, explain
from swizgen.layout.layout import Layout

_FEWEST_ROWS = 16
_MOST_COLUMNS = 32


@dataclass(frozen=True)
class Cell:
    """What one lane of the access would move."""

    element: tuple[int, int]  # its first
    bank: int  # its first
    lanes: tuple[int, ...]  # those of the request that do move it
    in_phase: bool  # one of them is in the request's busiest phase


@dataclass(frozen=True)
class Panel:
    layout: Layout
    cost: RequestCost
    folded: bool  # the tile is drawn as its row-major index, a line at a time
    rows: tuple[int, ...]  # of each row drawn: its number, or if folded its first index
    columns: tuple[int, ...]  # of each column drawn: its first element
    cells: tuple[tuple[Cell | None, ...], ...]  # None is past the tile's end
    # For each bank that a cell can start in, the busiest phase's lanes: a group to a wavefront.
    queues: Mapping[int, tuple[tuple[int, ...], ...]]

    @property
    def depth(self) -> int:
        """The wavefronts of the busiest phase."""
        return max(map(len, self.queues.values()))


def panel(layout: Layout, requests: Requests, request: int) -> Panel:
    tile, vector, access = layout.tile, requests.vector, requests.access
    cost, indices = explain(layout, requests, request), requests.indices[request]
    lanes = np.flatnonzero(indices != INACTIVE)
    phases = lanes // phase_lanes(access.instruction, access.bytes, indices[None])
    busy = lanes[phases == cost.phase].tolist()

    folded = tile.rows == 1 or requests.flat
    pitch = vector * min(LINE // access.bytes, _MOST_COLUMNS) if folded else tile.cols
    pitch = min(pitch, tile.elements)
    rows = _window(indices[lanes] // pitch, ceil_div(tile.elements, pitch), _FEWEST_ROWS)
    columns = vector * _window(indices[lanes] % pitch // vector, pitch // vector, _MOST_COLUMNS)
    starts = rows[:, None] * pitch + columns
    banks = _banks(addresses(layout, requests, np.minimum(starts, tile.elements - 1)))

    def cell(index: int, bank: int) -> Cell | None:
        here = tuple(np.flatnonzero(indices == index).tolist())
        element, in_phase = divmod(index, tile.cols), any(lane in busy for lane in here)
        return Cell(element, bank, here, in_phase) if index + vector <= tile.elements else None

    return Panel(
        layout,
        cost,
        folded,
        tuple((rows * (pitch if folded else 1)).tolist()),
        tuple(columns.tolist()),
        tuple(tuple(map(cell, *row)) for row in zip(starts.tolist(), banks.tolist(), strict=True)),
        _queues(requests, addresses(layout, requests, indices), busy),
    )


def _queues(
    requests: Requests, placed: Array, lanes: list[int]
) -> dict[int, tuple[tuple[int, ...], ...]]:
    step = max(requests.access.bytes // WORD, 1)
    turns: dict[int, dict[int, list[int]]] = {bank: {} for bank in range(0, BANKS, step)}
    for lane in lanes:
        word = int(placed[lane]) // WORD
        turn = word if requests.access.instruction.merges else lane
        turns[word % BANKS].setdefault(turn, []).append(lane)
    return {bank: tuple(map(tuple, groups.values())) for bank, groups in turns.items()}


def _window(marked: Array, extent: int, count: int) -> Array:
    """All the `marked`, and enough of the numbers below `extent` around them to make `count`."""
    marked = np.unique(marked).astype(np.int64)
    start = marked[0] - marked[0] % count
    if marked[-1] < start + count:
        return np.arange(start, min(start + count, extent))
    near = np.unique(np.clip(marked[:, None] + np.arange(-count, count), 0, extent - 1))
    distances = np.abs(near[:, None] - marked).min(axis=1) * 2 + (near < marked[0])
    return np.sort(near[np.argsort(distances, kind="stable")[: max(count, len(marked))]])


def _banks(placed: Array) -> Array:
    return np.asarray(placed // WORD % BANKS)
