"""`show`: a picture of one request's banks, before and after solving."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from swizgen.api.analyze import Analysis, analyze_layout
from swizgen.banks.report import AccessCost, RequestCost, count_accesses
from swizgen.description import values
from swizgen.description.model import ArrayDescription, Description, MemoryDescription
from swizgen.description.reader import Flags, Source, read_input, takes_flags
from swizgen.emit.assumptions import assumption_notes
from swizgen.emit.build import build_solved, plan_with_tile
from swizgen.emit.files import stamp_picture, write_files
from swizgen.emit.picture import LEGEND, Panel, make_panel, render_svg, shorten
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.results import Result
from swizgen.solver.solution import is_left_to_solver, plain_layout


@dataclass(frozen=True)
class Drawn(RequestCost):
    """The request that is marked, under one layout."""

    notation: str


@dataclass(frozen=True, repr=False)
class Picture(Result):
    """One request on the tile, before and after solving. Jupyter displays it."""

    _KEYS = "access before after files unchanged notes"
    _SHOWN = "heading"
    _REPORT = "picture:lines"

    marked: AccessCost
    panels: Mapping[str, Panel]  # "before", unless no layout can stand for it, and "after"
    notes: tuple[str, ...]
    files: tuple[Path, ...] = ()
    unchanged: tuple[Path, ...] = ()  # the `files` that already had this text, and were not touched

    @property
    def access(self) -> str:
        return self.marked.name

    @property
    def before(self) -> Drawn | None:
        return _to_drawn(self.panels["before"]) if "before" in self.panels else None

    @property
    def after(self) -> Drawn:
        return _to_drawn(self.panels["after"])

    @property
    def heading(self) -> str:
        cost, access = self.after, self.marked
        when = "".join(f", {name} = {value}" for name, value in cost.loop.items())
        what = f"{shorten(access.name)} ({access.op}, {access.bytes} B a lane)"
        return f"{self.panels['after'].layout.tile}: {what}, warp {cost.warp}{when}"

    @property
    def svg(self) -> str:
        return render_svg([self.heading, LEGEND, *self.notes], self.panels)

    def _repr_svg_(self) -> str:
        return self.svg

    _repr_html_ = _repr_svg_


@takes_flags
def show(
    description: Source = None,
    *,
    out: str | os.PathLike[str] | None = None,
    mark: str | None = None,
    request: int | str | None = None,
    force: bool = False,
    **flags: Unpack[Flags],
) -> Picture:
    """Draw the tile by bank, in the given or row-major layout and in the solved one.

    The lanes marked are those of `request` of the access named `mark`: by default the worst request
    of the access with the most conflicts. Of several arrays it draws `array`, or else the one with
    the most. With `out`, the picture is also written there as an SVG.
    """
    file = None if out is None else values.path(out, "out")
    if file and file.suffix.lower() != ".svg":
        raise InputError(f"out: the picture is an SVG. Give a name that ends in .svg, not {file}.")
    described, plan = plan_with_tile(_choose_array(read_input(description, **flags)))
    described = replace(described, other_axes=())  # both panels have the same axis across
    before, notes = _analyze_before(described)
    built, _ = build_solved(described)
    # Both panels show one request, so they take the narrower of the two layouts' vectors.
    drawn = built.description.under(before.layout)
    before = analyze_layout(drawn, before.layout) if described.is_adaptive else before
    sides = {"before": before} if before.wavefronts is not None else {}
    sides["after"] = Analysis(built.proof, count_accesses(built.layout, drawn.requests))

    with error_context("mark"):
        chosen = _choose_access(
            [side.accesses for side in sides.values()], mark and values.text(mark)
        )
    costs = [side.accesses[chosen] for side in sides.values()]
    with error_context("request"):
        number = _choose_request(costs, request)
    panels = {
        key: make_panel(side.layout, drawn.requests[chosen], number) for key, side in sides.items()
    }
    assumed = assumption_notes(drawn, plan, costs, built.proof)
    picture = Picture(costs[-1], panels, (*assumed, *notes))
    if file is None:
        return picture
    written = write_files(file.parent, {file.name: stamp_picture(picture.svg)}, force=force)
    return replace(picture, files=written.files, unchanged=written.unchanged)


def _choose_array(described: Description | MemoryDescription) -> Description:
    if isinstance(described, Description):
        return described

    def excess(array: ArrayDescription) -> tuple[float, int]:
        before, _ = _analyze_before(array.description)
        return sum(map(_excess, before.accesses)), before.ideal or 0

    name, worst, _ = max(described.arrays, key=excess)
    note = f"This is the array {name}. --array picks another."
    return replace(worst, notes=(note, *worst.notes))


def _to_drawn(panel: Panel) -> Drawn:
    return Drawn(**vars(panel.cost), notation=panel.layout.notation)


def _analyze_before(description: Description) -> tuple[Analysis, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    if not is_left_to_solver(description):
        given = analyze_layout(description)
        if given.proof.proved:
            return given, notes
        notes = ("The given layout is not drawn: it fails its proof. `swizgen analyze` says why.",)
    return analyze_layout(description, plain_layout(description)), notes


def _choose_access(sides: list[tuple[AccessCost, ...]], name: str | None) -> int:
    """Return the position of the access that is named, or else of that with the most conflicts."""
    names = {cost.name: position for position, cost in enumerate(sides[0]) if cost.requests}
    if not names:
        raise InputError("no lane of any access is active, so there is no request to draw.")
    if name is None:
        return max(names.values(), key=lambda at: [_excess(side[at]) for side in sides])
    matches = [at for known, at in names.items() if known.lower() == name.lower()]
    if not matches:
        raise unknown_name_error("access", name, names)
    return names.get(name, matches[0])


def _excess(cost: AccessCost) -> float:
    return cost.weight * ((cost.wavefronts or 0) - cost.ideal)


def _choose_request(costs: list[AccessCost], request: int | str | None) -> int:
    if request is None:
        worst = [cost.worst for cost in costs if cost.worst]
        return max(worst, key=lambda each: each.wavefronts - each.ideal).request or 0
    number = values.integer(request, {})
    if not 0 <= number < costs[0].requests:
        raise InputError(
            f"{costs[0].name!r} makes requests 0 to {costs[0].requests - 1}, not {number}."
        )
    return number
