"""Layouts and expressions that the tests of every target share, with and without a GPU."""

import random
from contextlib import suppress

import swizgen
from swizgen.expr.parse import parse
from swizgen.expr.tree import C_TYPES, PRECEDENCE, Var
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.layout import Layout
from swizgen.layout.tile import Tile


def tile(dtype, shape, layout, **more):
    return {"dtype": dtype, "tile": shape, "layout": layout, **more}


# Gluon and CuTe both have these.
COMMON = {
    **{
        f"tma_{mode}_{dtype}": tile(dtype, (32, 2 * mode // size), f"tma:{mode}")
        for mode in (32, 64, 128)
        for dtype, size in (("f8e4m3", 1), ("bf16", 2), ("f32", 4), ("c64", 8))
    },
    "tall": tile("f16", "512x128", "tma:128"),
    "slabs": tile("f16", "64x96", "tma:64", stages=3),
    "grid": tile("f16", "48x96", "tma:64"),
    "overhang": tile("f16", "16x160", "tma:128"),
    "plain": tile("i32", "16x32", "row-major"),
    "columns": tile("f32", "16x64", "column-major"),
    "phased": tile("f32", "64x64", "triton:4,4,8", stages=2),
    "phased_columns": tile("f16", "64x32", "SwizzledSharedLayout(8, 2, 4, [0, 1])"),
    "turned": tile("f16", "128x16", "NVMMASharedLayout(128, 16, transposed=True)"),
    "two_swizzles": tile("f16", "64x64", "index ^ (index >> 3 & 0x18) ^ (index >> 5 & 0x20)"),
    "upwards": tile("u8", "32x32", "Swizzle<2,1,-4>"),
    "reversed": tile("f64", "1024", "__brev(index) >> 22"),
    "padded": tile("f16", "64x64", "pad:8", stages=2),
    "padded_columns": tile("f32", "32x64", "(32,64):(1,36)"),
    "unswizzled": tile("f16", "64x72", "slabs:8", access="tma"),
    "padded_line": tile("f32", "1024", "index + index / 32"),
    "rounded": tile("f32", "7x32", "row * 32 + (col ^ row)"),
    "mirrored": tile("f32", "32x32", "row % 2 ? row * 32 + 31 - col : index"),
    "swapped": tile("f32", "3x64", "index & ~0x21 | index >> 5 & 1 | (index & 1) << 5"),
    "verbose": tile("f16", "64x64", "(size_t)row * 64 + (col / 8 ^ row % 8) * 8 + col % 8"),
}
CUTE_ONLY = {
    "wide": tile("f16", "64x96", "Swizzle<2,3,3>"),
    "pitched": tile("f16", "64x96", "row * 96 + (col ^ (row % 4 * 8))"),
    "odd_pad": tile("f32", "32x32", "pad:3"),
    "thirds": tile("f16", "64x96", "col / 24 * 1536 + row * 24 + col % 24"),
    "packed": tile("u4", "16x256", "tma:64"),
}
NEITHER = {
    "rotated": tile("f32", "32x32", "row * 32 + (col + row) % 32"),
    "folded": tile("f32", "32x24", "row % 2 ? row * 24 + 23 - col : index"),
    "flipped": tile("f32", "32x32", "index ^ 5"),
    "single": tile("c128", "1x1", "row * 0 + 3 - 3"),
}
EVERY = COMMON | CUTE_ONLY | NEITHER

ON_BYTES = "Sw<3,4,3> o smem_ptr[16b](unset) o "
ACROSS_FIRST = ON_BYTES + "((_64,_4),(_8,_8),(_1,_3)):((_1,_512),(_64,_2048),(_0,_16384))"
DOWN_FIRST = ON_BYTES + "((_64,_4),(_8,_8),(_1,_3)):((_1,_4096),(_64,_512),(_0,_16384))"

# Other ranks and stage modes, which CuTe has.
RANKED = {
    "staged_atoms": {"dtype": "f16", "layout": ACROSS_FIRST},
    "staged_padding": {"dtype": "f32", "layout": "(_128,_8,_3):(_1,_129,_1032)"},
    "staged_within_period": tile("f16", "4x64", "Swizzle<3,3,3>", stages=3),
    "staged_steps": tile("f16", "6x96", "row * 96 + (col ^ (row % 4 * 8))", stages=2),
    "staged_wide": tile("f16", "64x96", "Swizzle<2,3,3>", stages=2),
    "brick": tile("f32", "10x10x16", "Swizzle<1,3,2>"),
    "planes": tile("f32", "3x5x7", "i0 * 64 + row * 9 + col", stages=2),
    "rank_5": tile("f16", "2x3x2x8x128", "tma:128", stages=2),
}

# What TMA can write, with the shape of its box in each.
BOXES = {
    "across_first": ({"dtype": "f16", "layout": ACROSS_FIRST}, (64, 8)),
    "down_first": ({"dtype": "f16", "layout": DOWN_FIRST}, (64, 64)),
    "k_across": (tile("f16", "32x128", "Sw<3,3,3> o ((8,4),(64,2)):((64,1024),(1,512))"), (8, 64)),
    "mn_64": (tile("f32", "32x24", "Layout_MN_SW64_Atom"), (16, 8)),
    "mn_32": (tile("u8", "32x40", "Layout_MN_SW32_Atom", stages=2), (32, 40)),
    "columns": (tile("f64", "12x20", "column-major"), (12, 20)),
    "column_slabs": (tile("u4", "64x16", "((32,2),16):((1,512),32)"), (32, 16)),
    "overhanging_columns": (
        tile("f16", "100x16", "Sw<3,3,3> o ((64,2),16):((1,1024),64)"),
        (64, 16),
    ),
    "off_pattern": (tile("f16", "300x64", "tma:128"), (150, 64)),
    "off_pattern_slabs": (tile("f16", "6x96", "tma:64", stages=2), (6, 32)),
    "lines": (tile("f16", "8x128", "Swizzle<3,4,3> bytes"), (1, 64)),
    "gaps": (tile("f32", "16x24", "pad:8"), (1, 24)),
    "reversed": (tile("f32", "32x8", "(3 - row / 8) * 64 + row % 8 * 8 + col"), (8, 8)),
    "shuffled": (tile("f32", "32x8", "(row / 8 ^ row / 16) * 64 + row % 8 * 8 + col"), (8, 8)),
    "brick": (tile("f32", "10x10x16", "row-major", stages=2), (10, 10, 16)),
    "brick_slabs": (tile("f16", "3x8x128", "tma:128"), (3, 8, 64)),
    "middle_axis": (tile("f16", "4x32x6", "Sw<2,3,3> o (4,32,6):(192,1,32)"), (4, 32, 6)),
    "rank_4": (tile("f32", "8x2x3x2", "column-major"), (8, 2, 3, 2)),
    "rank_5": (tile("f16", "2x3x2x8x32", "tma:64", stages=2), (2, 3, 2, 8, 32)),
}

_LEAVES = ["row", "col"] * 8 + ["0", "1", "2", "3", "8", "31", "0x18", "7u", "0xffffffff", "5LL"]
_LEAVES += ["9ull", "3000000000", "65537"]


def random_layouts(count):
    """Any defined expression, one-to-one or not: a printer must not care."""
    rng, found = random.Random(0), []
    small = Tile(parse_dtype("f32"), (9, 40))
    while len(found) < count:
        with suppress(swizgen.InputError):
            tree = parse(f"(int)({_text(rng, 4)})", {"row": Var("row"), "col": Var("col")})
            layout = Layout(small, 1, "random", opaque=tree)
            if len(set(layout.offsets().flat)) > 3:
                found.append(layout)
    return found


def _text(rng, depth):
    if depth == 0:
        return rng.choice(_LEAVES)
    x, y, z = (f"({_text(rng, rng.randrange(max(depth - 2, 0), depth))})" for _ in range(3))
    return rng.choice(
        [
            *(f"{x} {op} {y}" for op in [*PRECEDENCE, *"+-*&|^" * 2]),
            *(f"{op}{x}" for op in "-~!"),
            f"{x} ? {y} : {z}",
            f"{y} ? {x} / {y} : {z}",
            f"({rng.choice(list(C_TYPES))}){x}",
            f"({rng.choice(list(C_TYPES))}){x}",
            f"{rng.choice(['min', 'max'])}({x}, {y})",
            f"{rng.choice(['__brev', '__popc'])}({x})",
            f"{x} / 6 * 5 + {x} % 6 * 3",
            f"{y} ^ ({x} & 5) * 8",
        ]
    )
