"""What several test files share: paths, tools, and references that do not use swizgen."""

import ctypes
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from swizgen.arch import ARCHITECTURES
from swizgen.runtime.compiler import compile_cubin, load_nvrtc
from swizgen.sass.tools import require_tool

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "examples"
# Those of one tile, of rank 2 at most.
MATRIX_EXAMPLES = [
    path
    for path in sorted(EXAMPLES.glob("*.toml"))
    if "array" not in (keys := tomllib.loads(path.read_text())) and len(keys.get("shape", ())) <= 2
]

DTYPE_OF_SIZE = {1: "u8", 2: "f16", 4: "f32", 8: "f64", 16: "c128"}

# Every element size in both designs and all three layouts, then tiles that stress the templates.
KERNELS = {
    f"{design}_{dtype}_{layout.replace('-', '_')}": {
        "dtype": dtype,
        "design": design,
        "layout": layout,
    }
    for dtype in DTYPE_OF_SIZE.values()
    for design in ("vector", "classic")
    for layout in ("row-major", "padded", "swizzled")
} | {
    "uneven": {"dtype": "f16", "tile": "24x96"},
    "tiny": {"dtype": "f32", "tile": "4x4"},
    "slabs": {"dtype": "f32", "tile": "48x80", "swizzle_size": 128},
    "dynamic": {"dtype": "f32", "tile": "128x256"},
    "classic_dynamic": {"dtype": "f64", "design": "classic", "tile": "96x96"},
    "classic_uneven": {"dtype": "u8", "design": "classic", "tile": "7x13"},
    "rotated": {"dtype": "f32", "design": "classic", "layout": "row * 32 + (col + row) % 32"},
}

# The emitted moves: each design of permute, then sizes that reach each form of gather.
MOVES = {
    **{
        f"{design}_{dtype}_move": {"kernel": "permute", "design": design, "dtype": dtype}
        for design, dtype in zip(
            ["tile", "gather", "rows", "copy", "elements"], DTYPE_OF_SIZE.values(), strict=True
        )
    },
    "channels_u8_move": {"kernel": "permute", "design": "channels", "dtype": "u8"},
    "small_tile_f16_move": {"kernel": "permute", "design": "small-tile", "dtype": "f16"},
    "planes": {"kernel": "permute", "dtype": "u8", "size": "5x97x61x3", "axes": "0,3,1,2"},
    "pixels": {"kernel": "permute", "dtype": "u8", "size": "5x3x97x61", "axes": "0,2,3,1"},
    "small": {"kernel": "permute", "dtype": "f16", "size": "999x17x19", "axes": "0,2,1"},
    "reverse": {"kernel": "permute", "dtype": "f32", "size": "19x23x29x31", "layout": "padded"},
    **{
        f"copy_{width[0]}": {"kernel": "copy", "design": width, "dtype": "f16"}
        for width in ("vector", "4-wide", "2-wide", "scalar")
    },
}

# The families that compute: each layout where there is a choice, and each kind of halo and of sum.
CALLS = {
    **{
        f"{name}_{layout.replace('-', '_')}": {**flags, "layout": layout}
        for name, flags in {
            "matmul": {"kernel": "matmul", "dtype": "f32"},
            "filter3": {"kernel": "convolve2d", "design": "3x3"},
        }.items()
        for layout in ("row-major", "padded", "swizzled")
    },
    **{f"filter{d}": {"kernel": "convolve2d", "design": d} for d in ("1x1", "7x9", "15x15")},
    **{f"sum_{dtype}": {"kernel": "sum", "dtype": dtype} for dtype in ("f32", "f64", "i8", "i32")},
}

# The instructions whose time is their wavefronts, with the bytes for each lane.
TIMED_FORMS = [(op, size) for op in ("ld", "st") for size in DTYPE_OF_SIZE] + [
    (f"{op}matrix.x{count}{trans}", 16)
    for op in ("ld", "st")
    for count in (1, 2, 4)
    for trans in ("", ".trans")
]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the path")


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def nvrtc_architectures():
    """Those that the installed NVRTC compiles for, from the oldest that swizgen takes."""
    nvrtc, count = load_nvrtc(), ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    nvrtc.nvrtcGetSupportedArchs(numbers := (ctypes.c_int * count.value)())
    return [number for number in numbers if number >= min(ARCHITECTURES)]


def only_entries(*entries):
    return "".join(f"#define SWIZGEN_ONLY{end}\n" for end in ("", *(f"_{x}" for x in entries)))


def disassemble(folder, source, headers, arch="sm_90"):
    compiled = compile_cubin(source, headers, arch)
    assert compiled.log == ""
    (folder / "k.cubin").write_bytes(compiled.cubin)
    return run(require_tool("nvdisasm"), "--print-code", folder / "k.cubin")


def profiled(metrics, *arguments, **options):
    """What Nsight Compute prints, as CSV."""
    command = [tool("ncu"), "--clock-control=none", "--csv", "--print-units=base"]
    command += [f"--metrics={','.join(metrics)}", *arguments]
    output = subprocess.run(command, capture_output=True, text=True, **options).stdout
    if "ERR_NVGPUCTRPERM" in output:
        pytest.skip("no permission to read the GPU's counters")
    return output


def numbers_of(plan, case):
    """What a matmul's launcher sees of a case of verify, or of a dense problem of that size."""
    sizes, extras = getattr(case, "shape", case), getattr(case, "extras", ())
    numbers, size = dict(zip("mnk", sizes, strict=True)), plan.dtype.bytes
    for name, sides in ("a", "mk"), ("b", "kn"):
        transposed, vector = f"{name}_by_columns" in extras, 16 // size
        length = numbers[sides[not transposed]]
        pitch = length // vector * vector + vector if f"{name}_pitch" in extras else length
        numbers |= {f"{name}_by_columns": transposed, f"{name}_pitch": pitch}
        if f"{name}_batch" in extras:
            numbers |= {"batch": 3, f"{name}_batch_stride": pitch * numbers[sides[transposed]]}
        numbers[f"{name}_skew"] = size * getattr(case, "input_skew", 0)
    return numbers | {"out_skew": size * getattr(case, "output_skew", 0)}


def load_cpp(folder, source, *flags):
    """`source`, compiled as plain C++ and loaded."""
    (folder / "test.cpp").write_text(source)
    run(tool("g++"), "-shared", "-fPIC", *flags, "test.cpp", "-o", "test.so", cwd=folder)
    return ctypes.CDLL(str(folder / "test.so"))


def formula_offsets(rows, cols, t, tc, swizzle_size):
    """The chunk formula as the manual states it, on slabs or on shared segments."""
    nx, v, c = swizzle_size // t, tc // t, swizzle_size // tc
    row, col = np.mgrid[:rows, :cols]
    flat = col // nx * rows * nx + row * nx + col % nx if cols > nx else row * cols + col
    y, x = np.divmod(flat, nx)
    i_chunk = (y * nx + x) // v
    y_chunk, x_chunk = i_chunk // c, i_chunk % c
    return y * nx + ((y_chunk ^ x_chunk) * v) % nx + x % v


def formula_parameters():
    """Every T, TC and swizzle size from 32 to 256 bytes."""
    sizes = [1, 2, 4, 8, 16, 32, 64, 128, 256]
    return [(t, tc, s) for s in sizes[5:] for t in sizes[:5] for tc in sizes if t <= tc <= s]
