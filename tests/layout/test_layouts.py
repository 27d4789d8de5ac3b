import numpy as np
import pytest

import swizgen
from swizgen.layout.formula import ChunkFormula
from tests.support import formula_offsets


def layout(text, dtype="f16", tile="64x64", **flags):
    return swizgen.prove(dtype=dtype, tile=tile, layout=text, **flags).layout


@pytest.mark.parametrize(("b", "m", "s"), [(3, 3, 3), (2, 0, 5), (1, 4, 7), (2, 1, -3), (0, 4, 3)])
@pytest.mark.parametrize(("rows", "cols"), [(64, 64), (64, 96), (1, 4096), (4096, 1)])
def test_swizzle_notation_follows_cutes_definition(b, m, s, rows, cols):
    index = np.arange(rows * cols).reshape(rows, cols)
    key = index & (2**b - 1 << m + max(s, 0))
    expected = index ^ (key >> s if s > 0 else key << -s)
    assert np.array_equal(layout(f"Swizzle<{b},{m},{s}>", tile=(rows, cols)).offsets(), expected)


@pytest.mark.parametrize("size", [32, 64, 128])
def test_chunk_formula_equals_tma_only_at_128_bytes(size):
    tma = layout(f"tma:{size}", tile=(64, size // 2)).offsets()
    address = 2 * np.arange(64 * size // 2).reshape(64, -1)
    assert np.array_equal(2 * tma, address ^ (address >> 7) % (size // 16) << 4)
    assert np.array_equal(tma, formula_offsets(64, size // 2, 2, 16, size)) == (size == 128)


def test_the_formula_collides_for_every_chunk_count_but_a_power_of_two():
    for c in (c for c in range(3, 300) if c & c - 1):
        y, (x1, x2) = ChunkFormula(4, c).find_collision()
        offsets = formula_offsets(y + 1, 4 * c, 4, 16, 16 * c)
        assert x1 != x2
        assert offsets[y, x1] == offsets[y, x2]


@pytest.mark.parametrize(
    ("text", "tile", "elements"),
    [
        ("row-major", "32x32", 1024),
        ("pad:1", "32x32", 1056),
        ("row * 33 + col", "32x32", 1056),
        ("row * 40 + (col ^ (row % 4 * 8))", "32x32", 1280),
        ("index + (index >> 5)", 1024, 1055),
        ("col * 32 + row", "32x32", 1024),
        ("row * 32 + (col ^ row)", "64x32", 2048),
        ("row * 33 + (col + row) % 32", "32x32", 1056),
        ("row * 33 + (31 - col)", "32x32", 1056),
        ("(31 - row) * 33 + col", "32x32", 1056),
        ("row * 72 + (col + 8 * row) % 64", "64x64", 64 * 72),
        ("(row * 40 + col) ^ ((row * 40 + col) >> 3 & 4)", "32x32", 1280),
        ("(row ^ col) * 32 + col", "8x32", 256),
        ("(col ^ row) * 32 + col", "8x32", 256),
        ("(col % 8 * 64) ^ index", "8x32", 256),
        ("index ^ (col % 8 * 64)", "8x32", 256),
        ("index + 1", "32x32", 1024),
        ("tma:128", "8x96", 1024),
    ],
)
def test_padding_adds_storage_and_xor_never_does(text, tile, elements):
    assert layout(text, tile=tile).size == elements


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        ("Swizzle< 3, 3, 3 >", "Swizzle<3,3,3>"),
        ("cute::Swizzle<3,3,3>{}", "Swizzle<3,3,3>"),
        (" ROW_MAJOR ", "row-major"),
        ("Pad: 0x8", "pad:8"),
        ("pad:0", "row-major"),
        ("TMA:128B", "tma:128"),
        ("row * cols + col", "row * 64 + col"),
    ],
)
def test_notations_as_people_write_them(written, clean):
    assert layout(written).notation == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Swizzle<3,3,2>", r"\|S\| >= B"),
        ("Swizzle<3,3>", "three numbers"),
        ("Swizzle<3,3,40>", "past the bits"),
        ("swizle<3,3,3>", "Did you mean 'Swizzle<B,M,S>'"),
        ("pad:-1", "negative"),
        ("pad:1", "misalign the 16-byte vectors.\nUse pad:8"),
        ("pad:2000000000", "1 GiB"),
        ("tma:256", "32, 64 or 128"),
        ("row * 64 + column", "unknown name 'column'"),
        ("index / row", "divides by zero at row = 0"),
    ],
)
def test_bad_layouts_name_the_cause(text, message):
    with pytest.raises(swizgen.InputError, match=f"(?s)^layout: .*{message}"):
        layout(text, chunk=16)


def test_offset_takes_only_elements_of_the_tile():
    assert layout("Swizzle<3,3,3>").offset(1, 0) == 72
    for outside in [(64, 0), (0, -1), (0.5, 0), (2**40, 0)]:
        with pytest.raises(swizgen.InputError, match="not an element"):
            layout("row-major").offset(*outside)
