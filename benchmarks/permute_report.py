"""The permute benchmark's tables and chart, written into the docs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.markers import DOCS, rewrite, table
from benchmarks.shapes import Case

OURS = ("swizgen", "row-major", "padded")
BASELINES = ("PyTorch", "CuPy", "torch.compile", "XLA", "Triton")

Row = Mapping[str, Any]


def write(
    device: str,
    cases: Sequence[Row],
    others: Sequence[Row],
    fused: Mapping[tuple[Any, ...], float],
    overheads: Mapping[str, Sequence[float | None]],
) -> None:
    rates = [row["copy GB/s"] for row in cases]
    tables = {
        "device": f"One {device}. The copy moved {min(rates):,.0f} to {max(rates):,.0f} GB/s.",
        "cases": _cases(cases),
        "random": _random(others),
        "fused": _fused(fused),
        "overheads": _overheads(overheads),
    }
    rewrite(tables)
    _chart(cases, DOCS / "permute.svg")


def _cases(cases: Sequence[Row]) -> str:
    def cells(row: Row) -> list[str]:
        best = max(row.get(name, 0) for name in ("swizgen", *BASELINES))
        texts = {name: f"{row[name]:.3f}" if name in row else "" for name in OURS + BASELINES}
        winners = [name for name in ("swizgen", *BASELINES) if row.get(name) == best]
        return [f"**{text}**" if name in winners else text for name, text in texts.items()]

    complete = (name for name in OURS + BASELINES if all(name in row for row in cases))
    means = {name: geometric_mean(row[name] for row in cases) for name in complete}
    rows = [[row["case"], row["design"], *cells(row)] for row in cases]
    header = ["element, shape, axes", "design", *OURS, *BASELINES]
    return table(header, [*rows, ["geometric mean", "", *cells(means)]])


def _random(others: Sequence[Row]) -> str:
    groups = {"all": others} | {
        f"{size} B": [row for row in others if row["case"].size == size] for size in (1, 2, 4, 8)
    }
    rows = []
    for name, group in groups.items():
        speeds = [row["swizgen"] for row in group]
        figures = median(speeds), quantiles(speeds, n=10, method="inclusive")[0], min(speeds)
        worst = group[speeds.index(min(speeds))]["case"]
        rows.append([name, len(group), *(f"{figure:.3f}" for figure in figures), worst])
    return table(["elements", "shapes", "median", "tenth percentile", "worst", "worst case"], rows)


def _fused(fused: Mapping[tuple[Any, ...], float]) -> str:
    rows = (
        [source, target, "yes" if scale else "", Case(0, *problem).problem, f"{speed:.3f}"]
        for (source, target, scale, *problem), speed in fused.items()
    )
    return table(["from", "to", "scaled", "shape, axes", "swizgen"], rows)


def _overheads(overheads: Mapping[str, Sequence[float | None]]) -> str:
    header = ["", "the library's own", "new array", "`out=`", "cast and scale"]
    forms = ["{:.1f} µs"] * 4 + ["{:.2f} s"] * 2
    rows = (
        [
            name,
            *(form.format(time) if time else "" for form, time in zip(forms, times, strict=True)),
        ]
        for name, times in overheads.items()
    )
    return table([*header, "first call, empty cache", "first call"], rows)


def _chart(cases: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    plot, labels = figure.subplots(), [str(row["case"]) for row in cases]
    plot.barh(labels, [row["swizgen"] for row in cases], 0.65, color="#b9dcb0", label="swizgen")
    colours = ("#d55e00", "#cc79a7", "#0072b2", "#e69f00", "#222222")
    for name, marker, colour in zip(BASELINES, "osD^x", colours, strict=True):
        points = [(row[name], at) for at, row in enumerate(cases) if name in row]
        plot.scatter(*zip(*points, strict=True), 24, colour, marker, label=name, zorder=2)
    plot.axvline(1, color="#555555", linewidth=0.8)
    plot.set(xlim=(0, 1.05), ylim=(len(cases) - 0.4, -0.6), xlabel="Share of a device copy's speed")
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    with rc_context({"svg.hashsalt": "swizgen", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
