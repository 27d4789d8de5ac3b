"""A picture in the terminal. Without colour, each cell has its bank's number instead."""

from collections.abc import Iterator
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from swizgen.api.show import Picture
from swizgen.cli.lines import BLANK, Line, notes, text, written
from swizgen.emit.picture import LEGEND, Cell, Panel, colour, cost_caption, phase_caption, shorten
from swizgen.text import format_ranges, pluralize

_GAP = 4
_QUEUES_SHOWN = 4


def lines(picture: Picture) -> Iterator[Line]:
    yield text(picture.heading, "bold")
    if picture.files:
        for key, panel in picture.panels.items():
            yield text(f"{key}: {panel.layout.notation}: {cost_caption(panel)}")
        yield from (*notes(picture.notes), *written(picture.files, picture.unchanged))
        return
    terminal = Console()
    coloured = terminal.color_system in ("256", "truecolor") and not terminal.no_color
    yield text(LEGEND if coloured else "Numbers are banks, and * marks the request's lanes.")
    if (axis := picture.panels["after"].axis) not in ("col", "index"):
        yield text(f"The tile is drawn with {axis} running across, as its vectors do.")
    yield from notes(picture.notes)
    blocks = [list(_panel(key, panel, coloured)) for key, panel in picture.panels.items()]
    widest = max(line.cell_len for block in blocks for line in block)
    if len(blocks) == 1 or 2 * widest + _GAP > terminal.width:
        for block in blocks:
            yield from (BLANK, *block)
        return
    yield BLANK
    for left, right in zip_longest(*blocks, fillvalue=BLANK):
        yield Text.assemble(left, " " * (widest + _GAP - left.cell_len), right) if right else left


def _panel(key: str, panel: Panel, coloured: bool) -> Iterator[Text]:
    ideal = panel.cost.wavefronts == panel.cost.ideal
    yield text(f"{key}: {shorten(panel.layout.notation)}", "bold")
    yield text(cost_caption(panel), "green" if ideal else "red")
    margin, size = max(map(len, panel.rows)), 2 + (len(panel.columns) <= 16) if coloured else 4
    every = len(str(panel.columns[-1])) // size + 1  # so that the labels stay apart
    labels = "".join(f"{column:>{size}}".ljust(every * size) for column in panel.columns[::every])
    yield text(f"{'':{margin}} {labels}".rstrip(), "dim")
    for label, row in zip(panel.rows, panel.cells, strict=True):
        cells = (_cell(cell, size, coloured) for cell in row if cell)
        yield Text.assemble((f"{label:>{margin}} ", "dim"), *cells)
    yield text(phase_caption(panel))
    conflicted = [(bank, queue) for bank, queue in panel.queues.items() if len(queue) > 1]
    conflicted.sort(key=lambda pair: -len(pair[1]))
    for bank, queue in conflicted[:_QUEUES_SHOWN]:
        yield text(f"  bank {bank}: lanes {format_ranges(sorted(sum(queue, ())))}")
    if conflicted[_QUEUES_SHOWN:]:
        yield text(f"  and {pluralize(len(conflicted) - _QUEUES_SHOWN, 'more bank')}")


def _cell(cell: Cell, size: int, coloured: bool) -> tuple[str, str]:
    if not coloured:
        return f"{'*' if cell.lanes else ''}{cell.bank}".rjust(size), ""
    ink = "bold #ffffff" if cell.in_phase else "#000000"
    shade = colour(cell.bank, bool(cell.lanes) + cell.in_phase)
    return f"{cell.lanes[0] if cell.lanes else '':>{size}}", f"{ink} on {shade}"
