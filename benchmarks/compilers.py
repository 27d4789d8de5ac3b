"""Checks and times every family as other versions of NVRTC compile it, on an H100.

A process can load only one NVRTC, so there are two steps. The first needs no GPU.

    python -m benchmarks.compilers save FOLDER    # once under each NVRTC
    python -m benchmarks.compilers run FOLDER     # beside this machine's own NVRTC
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import Mock
from zlib import crc32

from benchmarks.markers import table, times
from swizgen.arch import DEFAULT_ARCH
from swizgen.description.reader import read_description
from swizgen.emit.build import Build, build
from swizgen.emit.sources import render_cuda_files
from swizgen.runtime.compiler import compile_cubin, compiler_version
from swizgen.runtime.device import Device, current_device, median_seconds
from swizgen.text import format_shape
from swizgen.validation.baselines import make_benchmark_case
from swizgen.validation.kernels import check_case
from swizgen.validation.launchers import import_launcher

# The kernel, its type and design, and the size to time.
CASES = [
    ("transpose", "f32", None, (8192, 8192)),
    ("transpose", "f16", None, (16383, 16385)),
    ("transpose", "u8", None, (2**26 + 1, 3)),
    ("permute", "f16", "tile", (16384, 16384)),
    ("permute", "u8", "gather", (16383, 16385)),
    ("copy", "f32", None, (2**26,)),
    ("matmul", "f32", "simt", (4096, 4096, 4096)),
    ("matmul", "f16", "mma", (4096, 4096, 4096)),
    ("matmul", "bf16", "wgmma", (4096, 4096, 4096)),
    ("convolve2d", "f32", "3x3", (1, 8192, 8192)),
    ("convolve2d", "f32", "15x15", (1, 8192, 8192)),
    ("sum", "f32", None, (2**28,)),
]


def plan_cases() -> Iterator[tuple[Build, tuple[int, ...]]]:
    for kernel, dtype, design, shape in CASES:
        size = shape if kernel == "permute" else None
        yield build(read_description(kernel=kernel, dtype=dtype, design=design, size=size)), shape


def cubin_name(built: Build) -> str:
    """The name has a checksum of the source, so that a stale cubin is not found."""
    return f"{built.name}-{crc32(repr(render_cuda_files(built)).encode()):08x}.cubin"


def save(folder: Path) -> None:
    folder /= "{}.{}".format(*compiler_version())
    folder.mkdir(parents=True, exist_ok=True)
    for built, _ in plan_cases():
        files, arch = render_cuda_files(built), built.compiled_for(DEFAULT_ARCH)
        compiled = compile_cubin(files[f"{built.name}.cu"], files, arch.name)
        if compiled.log:
            raise RuntimeError(compiled.log)
        (folder / cubin_name(built)).write_bytes(compiled.cubin)


def measure(device: Device, built: Build, shape: tuple[int, ...], saved: list[Path]) -> list[float]:
    """Return the throughput of each saved cubin, relative to that of this machine's NVRTC."""
    plan, launches = built.plan, []
    case = make_benchmark_case(device, plan, shape)
    with ExitStack() as stack:
        for folder in (None, *saved):
            kernel = stack.enter_context(import_launcher(built, "cuda", device.arch))
            if folder:  # each import of the launcher has globals of its own
                read_cubin = Mock(return_value=(folder / cubin_name(built)).read_bytes())
                kernel.__globals__["get_or_compile"] = read_cubin
                for each in plan.cases:
                    if fault := check_case(device, kernel, plan, each):
                        raise RuntimeError(f"{built.name} from {folder}, on {each}: {fault}")
                if not read_cubin.called:
                    raise RuntimeError(f"{built.name} did not load its cubin from {folder}")
            launches.append(partial(kernel, **case.arguments))
            if not case.is_correct(launches[-1]):
                raise RuntimeError(f"{built.name} from {folder} gave a wrong result")
        own, *others = median_seconds(device, launches)
    return [own / each for each in others]


def run(folder: Path) -> None:
    device, rows = current_device(), []
    saved = sorted({path.parent for path in folder.glob("*/*.cubin")})
    if not saved:
        raise SystemExit(f"{folder} has no cubins. Save some first.")
    print("{}, relative to NVRTC {}.{}".format(device.name, *compiler_version()))
    for built, shape in plan_cases():
        ratios = (f"{each:.3f}" for each in measure(device, built, shape, saved))
        rows.append([built.name, built.plan.design, times(format_shape(shape)), *ratios])
        print(*rows[-1], flush=True)
    print(table(["kernel", "design", "size", *(f"NVRTC {each.name}" for each in saved)], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", choices=["save", "run"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    (save if arguments.step == "save" else run)(arguments.folder)
