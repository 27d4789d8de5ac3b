"""This joins the parts of the opcode table, and adds the instructions that are not emulated.

An opcode that is only `declare`d is not emulated, so the registers that it writes become unknown.
The same goes for one with no row, which needs none if its operands follow the usual pattern,
and none is an address.
"""

from collections.abc import Sequence

from swizgen.sass import alu, atomic_ops, barrier_ops, copy_ops, floats, memory_ops, warp_ops
from swizgen.sass.decoder import OpcodeTable

TABLE = OpcodeTable(
    row
    for part in (alu, floats, warp_ops, memory_ops, atomic_ops, copy_ops, barrier_ops)
    for row in part.TABLE
)
declare = TABLE.declare


# Tensor cores, and other arithmetic whose outputs do not follow the usual pattern.


def _size_of_mma(modifiers: Sequence[str]) -> int:
    return 8 if modifiers[0].startswith("88") or "F16" in modifiers[1:2] else 16


def _size_of_wgmma(modifiers: Sequence[str]) -> int:
    """Return the bytes of a thread's accumulators, from modifiers such as SP.64x256x16.F32."""
    shape, kind = modifiers[:2] if "x" in modifiers[0] else modifiers[1:3]
    return int(shape.split("x")[1]) * (1 if kind == "F16" else 2)


declare("HMMA IMMA BMMA QMMA OMMA", dst_size=_size_of_mma)
declare("DMMA", dst_size=lambda modifiers: 32 if modifiers[0].startswith("16") else 16)
declare("HGMMA IGMMA BGMMA QGMMA", dst_size=_size_of_wgmma, unit="wgmma", arch=range(90, 91))
declare("FADD2 FMUL2 FFMA2 LEPC", dst_size=lambda _: 8)
declare("PSETP UPSETP", dst="P? P?")
