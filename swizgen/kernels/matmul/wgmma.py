"""A product of halves by TMA and wgmma, for sm_90a. The mma kernel takes what those cannot.

Both kernels have the same tile, in the same layout. Here it is one box of a tensor map, so that the
operands, the descriptors and the result all go by it. stmatrix is counted for one tile.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from swizgen.arch import HOPPER, Arch
from swizgen.description.access import unit_access
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.launch import Call, LaunchSpec, ceil_div_text
from swizgen.kernels.matmul import mma
from swizgen.kernels.matmul.mma import SIDE
from swizgen.kernels.matmul.problem import EXTRAS, LENGTHS, MAJOR_ORDERS, each_way
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import DType
from swizgen.layout.tma import tma_layout
from swizgen.solver.solution import choose_layout

DTYPES = mma.DTYPES

WIDEST = 4  # tiles across a patch, which is as wide as wgmma goes
STAGES = 28  # all that fit: four slices of the largest patch, and two tiles for each consumer
WARPGROUP = 128

_LONGEST = 2**30  # so that coordinates, a little past the edge too, fit in an int


class Variant(NamedTuple):
    when: str  # the term that chooses it
    tall: int  # tiles down a patch, each with a consumer warpgroup
    cluster: int = 1

    @property
    def name(self) -> str:
        return f"wgmma_{self.tall * SIDE}x{WIDEST * SIDE}{'_paired' * (self.cluster > 1)}"

    @property
    def launch(self) -> LaunchSpec:
        """A cluster for each column of tiles in each row of patches, or as many as fill the GPU."""
        most = f"{ceil_div_text('m', self.tall * self.cluster * SIDE)} * tiles_across"
        clusters = f"min({most}, sms)"
        if self.cluster > 1:
            clusters = f"min({most}, max(sms / {self.cluster}, 1)) * {self.cluster}"
        threads = WARPGROUP * (1 + self.tall)
        blocks = f"{self.when} ? {clusters} : 0"
        return LaunchSpec(
            self.name,
            (blocks,),
            threads,
            MAJOR_ORDERS,
            cluster=self.cluster,
            min_blocks_per_sm=1,
            pdl=True,
            sm_90a=True,
        )


VARIANTS = Variant("low", 1), Variant("single", 2), Variant("paired", 2, cluster=2)

PARAMETERS = {
    **mma.PARAMETERS,
    "parts": ("halves", "mma", "wgmma"),
    "widest": WIDEST,
    "variants": VARIANTS,
}

_TERMS = {
    **{
        f"{x}_suits_tma": f"{x}_skew == 0 && {x}_pitch % 8 == 0 && {x}_pitch >= {length}"
        for x, length in LENGTHS.items()
    },
    "out_suits_tma": "out_skew == 0 && n % 8 == 0",
    "longest": "max(max(m, n), max(k, max(a_pitch, b_pitch)))",
    "sizes_suit_tma": f"min(m, min(n, k)) > 0 && longest <= {_LONGEST}",
    "by_tma": "sm_90a && sizes_suit_tma && a_suits_tma && b_suits_tma && out_suits_tma",
    "tiles_across": ceil_div_text("n", SIDE),
    "tiles": f"{ceil_div_text('m', SIDE)} * tiles_across",
    "patches_down": ceil_div_text("m", 2 * SIDE),
    # A second consumer would have no rows, or would leave half of the SMs idle.
    "low": f"by_tma && (m <= {SIDE} || tiles <= sms)",
    # On an H100, sharing B gains up to 2% on a long product and loses as much on a short one. It
    # gains far more where rows start within a 32-byte sector. An odd last row idles a partner.
    "lasting": f"k >= 2048 && tiles > {2 * WIDEST} * sms",
    "pairs_up": "patches_down % 2 == 0 || patches_down > 32",
    "straddling": "(a_pitch | b_pitch) % 16 != 0 && patches_down > 1",
    "paired": "by_tma && !low && (lasting && pairs_up || straddling)",
    "single": "by_tma && !low && !paired",
}

_LINES = "must start on multiples of 16 bytes, and must not overlap"
_REASONS = {
    "sm_90a": "wgmma needs a GPU of compute capability 9.0.",
    "sizes_suit_tma": f"For TMA, m, n, k and the pitches must be from 1 to {_LONGEST:,}.",
    **{f"{x}_suits_tma": f"For TMA, the rows or columns of {x} {_LINES}." for x in LENGTHS},
    "out_suits_tma": "For TMA, the rows of out must start on multiples of 16 bytes.",
}


def obstacle(description: Description, arch: Arch) -> str | None:
    if arch.number != HOPPER.number:
        return f"is for {HOPPER.name} alone, not {arch.name}."
    if not (description.layout or description.chunk or description.swizzle_size):
        return None
    tile = tiled(description)
    with suppress(InputError):  # the mma design will say what is wrong with it
        layout, _ = choose_layout(tile, tile.vector)
        if np.array_equal(layout.offsets(), tma_layout(tile.tile, 128).offsets()):
            return None
    return "takes each tile as one box, so its layout must equal tma:128."


def call(dtype: DType) -> Call:
    portable = mma.call(dtype)
    [rest] = portable.launches
    rest = replace(rest, grid=(f"by_tma ? 0 : {rest.grid[0]}",))
    launches = *(each.launch for each in VARIANTS), rest
    return replace(
        portable, launches=launches, terms=_TERMS, reasons=_REASONS, mapped=("a", "b", "out")
    )


def tiled(description: Description) -> Description:
    portable = mma.tiled(description)
    own = (
        unit_access("load and store", "tma", description.element),
        unit_access("multiply", "wgmma", description.element),
        mma.access(
            "write result",
            "stmatrix.x4",
            "warp * 16 + lane % 16",
            "n + lane / 16 * 8",
            n=range(0, SIDE, 16),
        ),
    )
    others = (replace(each, name=f"mma: {each.name}") for each in portable.accesses)
    return replace(portable, stages=STAGES, accesses=(*own, *others))


def cases() -> tuple[Case, ...]:
    """On an H100 these reach each variant with patches of each width, in one round and in more."""
    shapes = [(40, 13000, 72), (56, 30000, 8), (1104, 528, 592), (1100, 1032, 457)]
    large = [(8, 34000, 8), (1168, 2064, 16), (1040, 6032, 80), (1160, 2056, 72), (1160, 6024, 136)]
    both = Case((), 0, 0, ("bias", "relu", "a_pitch", "b_pitch"))
    return *mma.cases(), *each_way(shapes, (EXTRAS[0], both)), *each_way(large, EXTRAS[:1])
