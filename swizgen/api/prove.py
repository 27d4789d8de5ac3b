from typing import Unpack

from swizgen.api.build import build
from swizgen.description import Flags, Source, describe
from swizgen.proof.steps import Proof


def prove(
    description: Source = None,
    *,
    kernel: str | None = None,
    design: str | None = None,
    **flags: Unpack[Flags],
) -> Proof:
    """Prove a layout, or find a counterexample. Look at `.proved`: a failure does not raise.

    `description` is the path of a TOML file, or a mapping with the same keys.

    >>> proof = prove(dtype="f16", tile="64x64", chunk="float4", swizzle_size=128)
    >>> proof.proved, proof.layout.expression
    (True, 'row * 64 + (col ^ ((row & 0x7) << 3))')
    """
    return build(describe(description, **flags), kernel, design).proof
