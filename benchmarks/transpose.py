"""Times the emitted transposes on every kind of shape: from Python, from C++ and in Gluon.

It needs CuPy, PyTorch, Triton and nvcc.
"""

import ctypes
import math
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from rich.progress import track

import swizgen
from benchmarks.markers import rewrite, table, times
from benchmarks.measure import random_bits, speeds
from benchmarks.shapes import Case
from swizgen.resources import GENERATED
from swizgen.validation.launchers import import_triton

DTYPES = {1: "u8", 2: "f16", 4: "f32", 8: "f64"}
BYTES = 256 * 2**20

Shape = tuple[int, int]

WRAPPER = """
#include "{name}.cu"
extern "C" int launch(const void* in, void* out, long long m, long long n) {{
  return {name}::launch(in, out, m, n);
}}
"""


def shapes(size: int) -> dict[str, list[Shape]]:
    """Return matrices of about `BYTES`, by kind. The random ones have 200 to 1,000 MB."""
    elements, rng = BYTES // size, random.Random(size)
    side = math.isqrt(elements) // 256 * 256

    def beside(short: int) -> list[Shape]:
        return [(short, elements // short | 1), (short, elements // short // 256 * 256)]

    def at_random() -> Iterator[Shape]:
        for _ in range(40):
            count = 2e8 * 5 ** rng.random() / size
            m = round(17 * (count / 17**2) ** rng.random())
            yield m, math.ceil(count / m)

    few_rows = [shape for short in range(2, 17) for shape in beside(short)]
    return {
        "Aligned squares": [(side, side)],
        "Odd, nearly square": [(side + a, side + b) for a in (-1, 1, 3) for b in (-1, 1)],
        "2 to 16 rows": few_rows,
        "2 to 16 columns": [(n, m) for m, n in few_rows],
        "Random sides, from 17 up": list(at_random()),
    }


def compile_cpp(folder: str, dtype: str) -> Callable[..., int]:
    source = Path(folder, f"{dtype}.cu")
    source.write_text(WRAPPER.format(name=f"transpose_{dtype}"))
    library = source.with_suffix(".so")
    flags = ["-arch=native", "-O2", "-shared", "-Xcompiler=-fPIC", f"-I{GENERATED}"]
    subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    launch = ctypes.CDLL(str(library)).launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_longlong] * 2
    return launch


def from_cpp(launch: Callable[..., int], x: Any, out: Any) -> Any:
    if status := launch(x.data_ptr(), out.data_ptr(), *x.shape):
        raise RuntimeError(f"the launch failed with status {status}")
    return out


def measure(size: int, shape: Shape, **functions: Callable[..., Any]) -> dict[str, float]:
    x = random_bits(Case(size, shape, (1, 0)))
    expected = x.T.contiguous()
    out = torch.empty_like(expected)
    calls = {name: partial(function, x, out) for name, function in functions.items()}
    return speeds(calls, out, expected, 2 * x.nbytes, rounds=3)


def gluon_rows(folder: str) -> Iterator[list[str]]:
    for size, dtype in DTYPES.items():
        [path] = swizgen.emit(kernel="transpose", dtype=dtype, target="triton", out=folder).files
        with import_triton(path.stem, path.read_text()) as module:
            kinds = list(shapes(size).values())[:2]
            found = [[measure(size, x, ours=module.transpose)["ours"] for x in k] for k in kinds]
        yield [f"`{dtype}`", *(f"{min(each):.3f}" for each in found)]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        launches = list(pool.map(partial(compile_cpp, folder), DTYPES.values()))
        for (size, dtype), launch in zip(DTYPES.items(), launches, strict=True):
            python = getattr(swizgen.generated, f"transpose_{dtype}").transpose
            timed = partial(measure, size, python=python, cpp=partial(from_cpp, launch))
            for kind, group in track(shapes(size).items(), dtype):
                found = {shape: timed(shape) for shape in group}
                worst = min(found, key=lambda each, found=found: found[each]["python"])
                figures = (
                    f"{pick(each[name] for each in found.values()):.3f}"
                    for name in ("python", "cpp")
                    for pick in (median, min)
                )
                rows.append(
                    [f"`{dtype}`", kind, len(group), *figures, times("{}x{}".format(*worst))]
                )
        gluon = table(["", "aligned square", "odd, nearly square: the worst"], gluon_rows(folder))
    header = [
        "",
        "kind",
        "shapes",
        "Python, median",
        "worst",
        "C++, median",
        "worst",
        "worst shape",
    ]
    rewrite({"transposes": table(header, rows), "gluon": gluon})


if __name__ == "__main__":
    main()
