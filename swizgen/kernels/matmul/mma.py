"""A product of halves by cp.async, ldmatrix and mma.sync, for sm_80 and later.

All that it keeps in shared memory is square tiles of one layout: slices of A and of B as they lie
in their matrices, and then the result. The counts are for one slice of row-major operands, and one
patch of the result. In the other three cases ldmatrix takes the same 8x8 matrices.
"""

from dataclasses import replace
from math import prod

from swizgen.arch import VECTOR_BYTES, WARP, Arch
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.kernels.launch import Call, LaunchSpec, ceil_div_text
from swizgen.kernels.matmul.problem import EMPTY, MAJOR_ORDERS, aligned, call_of, each_way
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import DType

DTYPES = ("f16", "bf16")
MIN_ARCH = 80

# On an H100, patches of 2x4 tiles and a fourth slot were no faster. These fit in sm_86's 99 KiB.
SIDE = 64  # of a tile. A warp makes one of the result
PATCH = (2, 2)  # tiles down and across a block's part of the result
SLOTS = 3  # slices in shared memory

THREADS = WARP * prod(PATCH)
STAGES = SLOTS * sum(PATCH)

_FUNCTION = f"mma_{PATCH[0] * SIDE}x{PATCH[1] * SIDE}"

PARAMETERS = {"parts": ("halves", "mma"), "portable": _FUNCTION, "patch": PATCH, "slots": SLOTS}


def obstacle(_: Description, arch: Arch) -> str | None:
    return f"needs sm_{MIN_ARCH} or later, not {arch.name}." if arch.number < MIN_ARCH else None


def call(dtype: DType) -> Call:
    blocks = f"{ceil_div_text('m', PATCH[0] * SIDE)} * {ceil_div_text('n', PATCH[1] * SIDE)}"
    template_args = MAJOR_ORDERS | {"aligned": aligned(dtype)}
    launch = LaunchSpec(
        _FUNCTION,
        (blocks,),
        THREADS,
        template_args,
        stages=STAGES,
        min_blocks_per_sm=2,
        min_arch=MIN_ARCH,
    )
    return replace(call_of(dtype, launch), inspectable=True)


def tiled(description: Description) -> Description:
    sixteens, eights = range(0, SIDE, 16), range(0, SIDE, 8)
    accesses = (
        access(
            "fill",
            "cp.async.cg",
            "down + tid / 8",
            "tid % 8 * 8",
            tile=range(sum(PATCH)),
            down=range(0, SIDE, THREADS // 8),
        ),
        access(
            "read A", "ldmatrix.x4", "m + lane % 16", "k + lane / 16 * 8", k=sixteens, m=sixteens
        ),
        access(
            "read B",
            "ldmatrix.x4.trans",
            "k + lane % 16",
            "n + lane / 16 * 8",
            k=sixteens,
            n=sixteens,
        ),
        access("write result", "st", "m + lane / 4", "n + lane % 4 * 2", 4, n=eights, m=eights),
        access("read result", "ld", "m + lane / 8", "lane % 8 * 8", m=range(0, SIDE, 4)),
    )
    return replace(
        description, shape=(SIDE, SIDE), stages=STAGES, threads=(THREADS, 1, 1), accesses=accesses
    )


def access(
    name: str, op: str, row: str, col: str, size: int = VECTOR_BYTES, **loop: range
) -> Access:
    return Access(name, parse_op(op), size, {"row": row, "col": col}, loop)


def cases() -> tuple[Case, ...]:
    """On each side of a vector, a tile and a patch, and round the ring of slots more than once."""
    shapes = [(1, 1, 1), (8, 8, 8), (128, 128, 64), (136, 120, 456), (127, 257, 63)]
    return *each_way([*shapes, (3, 136, 1001), (1096, 264, 40), (5, 8, 0)]), *EMPTY
