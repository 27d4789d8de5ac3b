"""Time and peak memory of `swizgen solve`, as a whole command."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.markers import rewrite, table

ROOT = Path(__file__).parent.parent
TILE_BYTES = 228 * 1024  # the shared memory of an H100's SM
THREADS = 256
SIZES = {"u8": 1, "f16": 2, "f32": 4}


def regular(rng: random.Random, rows: int, cols: int) -> tuple[str, str]:
    """Warps step through the tile in blocks of one shape, with one stride down the rows."""
    wide = rng.choice([1, 2, 4, 8, 16, 32])
    high, stride = 32 // wide, rng.choice([1, 2, 4])
    across, block = cols // wide, "(N / 32)"
    band = f"{block} / {across}"
    row = f"{band} / {stride} * {high * stride} + {band} % {stride} + lane / {wide} * {stride}"
    return f"({row}) % {rows}", f"{block} % {across} * {wide} + lane % {wide}"


def scattered(rng: random.Random, rows: int, cols: int) -> tuple[str, str]:
    """Lanes land where a hash sends them, so no two requests are alike."""
    mixed = [f"((N * N + N) * {rng.getrandbits(31) | 1}u >> 9)" for _ in range(2)]
    return f"{mixed[0]} % {rows}", f"{mixed[1]} % {cols}"


def description(kind: str, dtype: str, cols: int, passes: float) -> str:
    """Sixteen patterns, each with as many lanes as `passes` over the tile."""
    rng, rows = random.Random(0), TILE_BYTES // SIZES[dtype] // cols
    iterations = round(passes * rows * cols / THREADS)
    text = f'dtype = "{dtype}"\nshape = [{rows}, {cols}]\nthreads = {THREADS}\n'
    for _ in range(16):
        position = {"regular": regular, "scattered": scattered}[kind](rng, rows, cols)
        row, col = (part.replace("N", f"(threadIdx.x + {THREADS} * i)") for part in position)
        text += (
            f'[[access]]\nop = "ld"\nrow = "{row}"\ncol = "{col}"\nloop = {{ i = {iterations} }}\n'
        )
    return text


def groups(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    yield "Each of `examples/`", sorted((ROOT / "examples").glob("*.toml"))
    every = [(dtype, cols) for dtype in SIZES for cols in (256, 96)]
    for kind in ("regular", "scattered"):
        for title, tiles, passes in [
            ("u8, fp16 and fp32, 96 and 256 wide", every, 1),
            ("fp32, 96 wide", [("f32", 96)], 1),
            ("The same, ten times over", [("f32", 96)], 10),
        ]:
            paths = [folder / f"{dtype}-{cols}.toml" for dtype, cols in tiles]
            for path, tile in zip(paths, tiles, strict=True):
                path.write_text(description(kind, *tile, passes))
            yield f"{title}; {kind}", paths


def measure(path: Path) -> tuple[float, ...]:
    """Requests, seconds, megabytes, and the wavefronts over those of row-major and the ideal."""
    command = [sys.executable, "-m", "swizgen", "solve", str(path), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        assert child.stdout
        result = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6
    arrays = result.get("arrays", [result])
    requests = sum(access["requests"] for each in arrays for access in each["accesses"])
    others = sum(each["row_major"]["wavefronts"] for each in arrays), result["ideal"]
    return requests, seconds, megabytes, *(result["wavefronts"] / each for each in others)


def span(values: tuple[float, ...], digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{end(values):,.{digits}f}" for end in (min, max)))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            [title, *map(span, zip(*map(measure, paths), strict=True), (0, 1, 0, 2, 2))]
            for title, paths in groups(Path(scratch))
        ]
    header = ["tiles", "requests", "seconds", "MB", "wavefronts, of row-major's", "of the ideal"]
    rewrite({"solver": table(header, rows)})


if __name__ == "__main__":
    main()
