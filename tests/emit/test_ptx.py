"""Emitted PTX assembles, and an interpreter that shares nothing with swizgen gets its offsets."""

import operator
import re

import numpy as np
import pytest

import swizgen
from swizgen.emit.ptx import shortest_program
from swizgen.runtime.compiler import assemble, compile_cubin, compile_ptx, load_nvrtc
from tests.support import MATRIX_EXAMPLES, MOVES, run, tool
from tests.targets import EVERY, random_layouts


@pytest.fixture(autouse=True)
def _needs_the_extra():
    try:
        load_nvrtc()
        assemble([".version 7.8\n.target sm_90\n.address_size 64\n"], "sm_90")
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def lop3(a, b, c, table):
    picked = (k for k in range(8) if table >> k & 1)
    return sum((a if k & 4 else ~a) & (b if k & 2 else ~b) & (c if k & 1 else ~c) for k in picked)


INSTRUCTIONS = {
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "xor"]},
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max, "lop3": lop3},
    **{"mov": int, "cvt": int, "div": truncated, "popc": int.bit_count},
    "rem": lambda a, b: a - truncated(a, b) * b,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, count: a << min(count % 2**32, 64),
    "shr": lambda a, count: a >> min(count % 2**32, 64),
    "selp": lambda a, b, holds: a if holds else b,
    "brev": lambda a: int(f"{a:032b}"[::-1], 2),
}


def interpreted(lines, row, col):
    registers = {"row": row, "col": col}
    for line in lines:
        opcode, *operands = re.split(r"[ ,;]+", line.strip(" ;"))
        name, *_, kind = opcode.removeprefix("setp.").split(".")
        if name in INSTRUCTIONS:
            size = 2 ** int(kind[1:])
            low = -size // 2 if kind[0] == "s" else 0
            values = [
                registers[each] if each in registers else int(each, 0) for each in operands[1:]
            ]
            result = INSTRUCTIONS[name](*((value - low) % size + low for value in values))
            registers[operands[0]] = int(result)
        else:
            assert opcode.startswith((".reg", "ld.param", "st.param")), line
    return (registers["offset"] + 2**31) % 2**32 - 2**31


def body(ptx):
    return re.findall(r"(?m)^\s+([\w.]+\s.*;)$", ptx[ptx.index("{") :])


def arithmetic(ptx):
    return [line for line in body(ptx) if not line.startswith((".reg", "ld.", "st."))]


@pytest.mark.parametrize("name", EVERY)
def test_both_forms_assemble_and_give_the_proved_offsets(tmp_path, name):
    emission = swizgen.emit(**EVERY[name], target="ptx", out=tmp_path)
    function, inline = (path.read_text() for path in emission.files)
    layout = emission.proof.layout
    for index in np.random.default_rng(0).integers(layout.tile.elements, size=150).tolist():
        element = divmod(index, layout.tile.cols)
        assert interpreted(body(function), *element) == layout.offset(*element)
    for line in arithmetic(function):
        for word, operand in {"offset": "%0", "row": "%1", "col": "%2"}.items():
            line = line.replace(word, operand)
        assert line in inline
    user = 'extern "C" __device__ int tile_offset(int, int);\n' + inline
    user += (
        "__global__ void k(int* p) { p[0] = tile_offset(p[0], p[1]) - tile_ptx::offset(p[2], 1); }"
    )
    assert assemble([function, compile_ptx(user, {}, "sm_90")], "sm_90")[:4] == b"\x7fELF"


def test_any_expression_keeps_the_meaning_that_c_gives_it():
    module = ".version 7.8\n.target sm_90\n.address_size 64\n"
    for number, layout in enumerate(random_layouts(250)):
        lines, offsets = shortest_program([layout]).lines(), layout.offsets()
        for index in range(number % 11, layout.tile.elements, 11):
            element = divmod(index, layout.tile.cols)
            assert interpreted(lines, *element) == offsets[element], layout.expression
        module += f".func f{number}() {{ .reg .b32 row, col, offset; {' '.join(lines)} }}\n"
    assemble([module], "sm_90")


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ({"tile": "64x96", "layout": "row-major"}, 1),
        ({"tile": "32x32", "layout": "Swizzle<5,0,5>"}, 2),
        ({"tile": "64x64", "layout": "triton:4,4,8"}, 2),
        ({"tile": "64x64", "layout": "tma:128"}, 3),
        ({"tile": "64x96", "layout": "Swizzle<2,3,3>"}, 3),
        ({"tile": "64x96", "layout": "slabs:32"}, 3),
        ({"tile": "64x96", "layout": "tma:64"}, 5),
        (EVERY["two_swizzles"], 5),
        (EVERY["verbose"], 3),
    ],
)
def test_usual_layouts_take_as_few_instructions_as_one_would_write(tmp_path, flags, count):
    function, _ = swizgen.emit(**{"dtype": "f16", **flags}, target="ptx", out=tmp_path).files
    assert len(arithmetic(function.read_text())) == count


@pytest.mark.parametrize("path", MATRIX_EXAMPLES, ids=lambda path: path.stem)
def test_no_example_takes_more_instructions_than_nvrtc_makes_of_its_header(tmp_path, path):
    flags = {"layout": "swizzled", "name": "tile", "out": tmp_path}
    [header] = swizgen.emit(path, **flags).files
    function, _ = swizgen.emit(path, target="ptx", **flags).files
    source = (
        header.read_text() + "__global__ void k(int r, int c) { __nanosleep(tile::offset(r, c)); }"
    )
    theirs = arithmetic(compile_ptx(source, {}, "sm_90"))
    assert len(arithmetic(function.read_text())) <= max(len(theirs) - 1, 1)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_a_kernel_gets_the_oldest_version_that_its_architecture_allows(tmp_path, arch):
    flags = {"kernel": "transpose", "dtype": "f32", "design": "classic", "arch": arch}
    emission = swizgen.emit(**flags, target="ptx", out=tmp_path)
    ptx = emission.files[0].read_text()
    assert f".target {arch}" in ptx and ".entry transpose_f32_elements" in ptx
    assert not any("PTX" in note for note in emission.notes)
    assert float(re.search(r"\.version (.*)", ptx)[1]) < 9


@pytest.mark.parametrize("name", ["planes", "tile_u8_move", "copy_v"])
def test_the_toolkits_assembler_takes_a_kernel(tmp_path, name):
    ptx, launcher = swizgen.emit(**MOVES[name], name=name, target="ptx", out=tmp_path).files
    assert (ptx.name, launcher.name) == (f"{name}.ptx", f"{name}_ptx.py")
    assert run(tool("ptxas"), "-arch=sm_90", ptx, "-o", tmp_path / "k.cubin") == ""


def test_the_cuda_and_ptx_headers_go_in_one_file(tmp_path):
    flags = {"dtype": "f16", "tile": "64x64", "access": "tma", "stages": 2, "out": tmp_path}
    headers = swizgen.emit(**flags).files[0], swizgen.emit(**flags, target="ptx").files[1]
    texts = {header.name: header.read_text() for header in headers}
    source = "".join(f'#include "{name}"\n' for name in texts)
    source += (
        "__global__ void k(int* p) { *p = tile::offset(1, *p, 2) - tile_ptx::offset(1, 2, *p); }"
    )
    assert compile_cubin(source, texts, "sm_80").log == ""
