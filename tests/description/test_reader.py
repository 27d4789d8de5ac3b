import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description

CLEAN = 'dtype = "f16"\nshape = [64, 96]\nchunk = 16\nswizzle_size = 64\n'


def proof_of(tmp_path, content, **flags):
    path = tmp_path / "tile.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return swizgen.prove(path, **flags).to_dict()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# caf\xe9\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.upper(),
        'dtype = "torch.float16"\ntile = "64x96"\nchunk = "float4"\nswizzle-size = "64B"',
        'dtype = "__half"\nshape = "64 X 96"\nchunk = "0x10u"\nswizzle_size = 64.0',
        'dtype = "half"\nshape = ["D", "D + 32"]\nchunk = 16\nswizzle_size = "D"\nconstants.D = 64',
    ],
)
def test_a_file_as_people_save_it_equals_a_clean_one(tmp_path, content):
    assert proof_of(tmp_path, content) == proof_of(tmp_path, CLEAN)


def test_toml_flags_and_python_agree(tmp_path):
    keys = {"dtype": np.float16, "shape": (64, 96), "chunk": 16, "swizzle_size": 64}
    flags = swizgen.prove(dtype="f16", tile="64x96", chunk="16", swizzle_size="64")
    assert proof_of(tmp_path, CLEAN) == swizgen.prove(keys).to_dict() == flags.to_dict()


def test_one_layout_flag_replaces_all_three_keys(tmp_path):
    assert proof_of(tmp_path, CLEAN, layout="pad:1")["layout"]["offset"] == "row * 97 + col"


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("__nv_bfloat16", 2),
        ("cutlass::half_t", 2),
        ("torch.float8_e4m3fn", 1),
        ("__nv_fp8_e5m2", 1),
        ("uint8_t", 1),
        ("unsigned  long long", 8),
        ("cuDoubleComplex", 16),
        ("std::complex<float>", 8),
        (np.dtype("complex64"), 8),
        (np.bool_, 1),
    ],
)
def test_element_types_under_other_names(name, size):
    assert read_description(dtype=name).element.bytes == size


ACCESS = 'dtype = "f32"\nshape = [8, 32]\n[[access]]\nname = "a"\nop = "ld"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "swizle_size = 1", "tile.toml: unknown key 'swizle_size'. Did you mean"),
        (CLEAN + "DTYPE = 'f32'", "dtype is given twice"),
        (CLEAN + "layout = 'pad:8'", "not both"),
        (CLEAN + "name = 'a b*/'", "tile.toml: name: .* Try a_b"),
        (CLEAN + "name = 'class'", "Try class_tile"),
        (CLEAN + "threads = [64, 32]", "at most 1024"),
        (CLEAN + "constants = { row = 1 }", "already has a meaning"),
        (CLEAN.replace('"f16"', "f16"), "(?s)line 1.*straight quotes"),
        (CLEAN.replace("f16", "flaot32"), "unknown element type"),
        (CLEAN.replace("f16", "float4"), "vector type"),
        (CLEAN.replace("96", "0"), "shape: expected a positive"),
        (CLEAN.replace("96", "true"), "whole number"),
        (CLEAN.replace("96", "96, 2, 2, 2, 2"), "expected 1 to 5 sizes"),
        (CLEAN.replace("[64, 96]", '"0x32"'), "one size or two"),
        (CLEAN.replace("[64, 96]", '"064x96"'), "octal"),
        (CLEAN.replace("96", "100000000"), "1 GiB"),
        (CLEAN.replace("= 16", "= 12"), "chunk: a chunk is a power of two"),
        (CLEAN.replace("= 16", "= 1"), "less than one 2-byte element"),
        (CLEAN.replace("= 64", "= 16"), "out of range"),
        (
            CLEAN.replace("= 64", "= 96"),
            r"collide: \(4, 16\) gives x_swz = 0, and \(4, 32\) gives 0",
        ),
        ('dtype = "f16"', "shape is missing"),
        ("", "tile.toml: dtype is missing"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("#" * 300_000, "larger than the limit"),
        (ACCESS + 'row = "i"\ncol = "lane"\nloop = { i = 9 }', "lane = 0, i = 8.*leaves the 8x32"),
        (ACCESS + 'bytes = 8\nrow = 0\ncol = "lane % 4"', "lane = 1.*misaligned"),
        (ACCESS + 'index = "8 / (lane - 3)"', "'a': index: .* by zero at warp = 0, lane = 3"),
        (ACCESS + 'index = "lan"', "Did you mean 'lane'"),
        (ACCESS + 'row = "0"', "both row and col"),
        (ACCESS + 'index = "0"\nloop = { i = 100000, j = 100000 }', "past the limit"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(tmp_path, content, message):
    with pytest.raises(swizgen.InputError, match=message):
        proof_of(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(swizgen.InputError, match=r"absent\.toml: cannot be read"):
        swizgen.prove(tmp_path / "absent.toml")
