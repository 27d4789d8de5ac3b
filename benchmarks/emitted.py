"""Times the emitted copies, transposes and a permute by `swizgen.bench`, for the docs' tables."""

from collections.abc import Sequence

import swizgen
from benchmarks.compute import LAYOUTS
from benchmarks.markers import rewrite, table, times

ALIGNED = [("16384x16384", "u8"), ("16384x16384", "f16")]
ALIGNED += [("8192x8192", dtype) for dtype in ("f32", "f64", "c128")]
WIDTHS = ("scalar", "2-wide", "4-wide", "vector")
SHORT_AXES = {"dtype": "u8", "size": "110x127x86x4x4x18", "axes": "3,2,5,0,4,1"}

Speeds = dict[str, str]


def speeds(**flags: str) -> Speeds:
    return {each.name: f"{each.of_copy:.3f}" for each in swizgen.bench(**flags).timings}


def transposes(problems: Sequence[tuple[str, str]], **flags: str) -> dict[str, Speeds]:
    return {
        f"{times(size)} `{dtype}`": speeds(kernel="transpose", dtype=dtype, size=size, **flags)
        for size, dtype in problems
    }


def by_layout(found: dict[str, Speeds], design: str, baselines: Sequence[str] = ()) -> str:
    names = [*(f"{design} {layout}" for layout in LAYOUTS), *baselines]
    rows = ([title, *(each[name] for name in names)] for title, each in found.items())
    return table(["", *LAYOUTS, *baselines], rows)


def main() -> None:
    copies = {dtype: speeds(kernel="copy", dtype=dtype) for dtype in ("u8", "f16", "f32")}
    rows = ([f"`{dtype}`", *map(each.get, WIDTHS)] for dtype, each in copies.items())
    aligned, baselines = transposes(ALIGNED), ("CuPy", "PyTorch")
    targets = {
        f"{title}, {name}": each
        for name, target, problems in (
            ("PTX", "ptx", ALIGNED[2:3]),
            ("Gluon", "triton", ALIGNED[:3]),
        )
        for title, each in transposes(problems, design="vector", target=target).items()
    }
    title = "`{dtype}`, {size}, ({axes})".format(**SHORT_AXES)
    fewest_conflicts = swizgen.solve(kernel="permute", **SHORT_AXES).layout.expression
    short_axes = speeds(kernel="permute", layout=fewest_conflicts, **SHORT_AXES)
    rewrite(
        {
            "copies": table(["type", *WIDTHS], rows),
            "vector": by_layout(aligned, "vector", baselines),
            "classic": by_layout(aligned, "classic"),
            "targets": by_layout(targets, "vector"),
            "short axes": by_layout(
                {times(title): short_axes}, "gather", ["gather as given"]
            ).replace("gather as given", "`solve`'s"),
        }
    )


if __name__ == "__main__":
    main()
