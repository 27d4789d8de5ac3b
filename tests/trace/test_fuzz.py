"""A damaged binary, recording or compilation database gives a result, or an error that names it."""

import json
import os
import re
import struct
from dataclasses import replace
from io import BytesIO

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from swizgen import InputError
from swizgen.cli.lines import table, to_text
from swizgen.runtime.compiler import run_nvrtc
from swizgen.sass.binary import read_cubin
from swizgen.sass.tools import run_tool
from swizgen.trace import program
from swizgen.trace.build import Options
from swizgen.trace.compile_commands import apply_compile_commands
from swizgen.trace.recordings import read_launches
from swizgen.trace.symbols import abbreviate, match_symbols
from tests.support import DATA
from tests.trace.damage import HOSTILE, assert_plain, damaged_json

# A column of this tile takes 4 wavefronts in each warp.
SOURCE = """#line 1 "/src/the_name_of_the_source_file.cu"
__device__ int counts[4], *counts_at = counts;
extern "C" __global__ void the_name_of_the_only_kernel(long long first, double second) {
  volatile __shared__ float tile[32][4];
  tile[threadIdx.x][0] = *counts_at;
}"""
FILE, KERNEL = "the_name_of_the_source_file", "the_name_of_the_only_kernel"
RECORDING = json.loads((DATA / "stored" / "recording-1" / "recording.json").read_text())
LAUNCH_KEYS = "symbol", "block", "grid", "cluster", "shared_bytes", "arguments", "arch"
LAUNCH = {key: RECORDING["kernels"][0][key] for key in LAUNCH_KEYS} | {"symbol": KERNEL}
SECTION_FIELDS = {"type": (4, 4), "flags": (8, 8), "offset": (24, 8), "size": (32, 8)}
SECTION_FIELDS |= {"name": (0, 4), "link": (40, 4), "info": (44, 4), "entsize": (56, 8)}
NUMBERS = st.sampled_from([0, 1, 2, 5, 8, 0x800, 2**16 - 1, 2**31, 2**40, 2**63 - 1, -1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def compile_cubin(*flags):
    [content], _ = run_nvrtc(SOURCE, {}, "sm_90", ["CUBIN"], ["-lineinfo", *flags])
    return content


@pytest.fixture(scope="module")
def cubin(tools):
    return compile_cubin()


def put(content, at, size, number):
    return content[:at] + (number % 256**size).to_bytes(size, "little") + content[at + size :]


def set_section(cubin, name, field, number):
    elf, (at, size) = ELFFile(BytesIO(cubin)), SECTION_FIELDS[field]
    return put(cubin, elf["e_shoff"] + 64 * elf.get_section_index(name) + at, size, number)


def wrap_in_fat_binary(cubin):
    """Return an uncompressed fat binary with one module, for sm_90."""
    cubin += bytes(-len(cubin) % 8)
    module = struct.pack("<HHIQ8xHHI8xQ16x", 2, 0x101, 64, len(cubin), 8, 1, 90, 0x11) + cubin
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(module)) + module


def count_or_refuse(path, content):
    """Return the wavefronts of a binary's kernel, or None if it is refused by name."""
    path.write_bytes(content)
    try:
        return swizgen.trace(path, block=32).wavefronts
    except InputError as error:
        assert str(error).startswith(f"{path}: ")
        return None


# Binaries.


def test_a_cubin_with_any_section_header_damaged_is_read_or_refused(cubin):
    names = [each.name for each in ELFFile(BytesIO(cubin)).iter_sections()]

    @settings(max_examples=100)
    @given(st.sampled_from(names), st.sampled_from(sorted(SECTION_FIELDS)), NUMBERS)
    def check(name, field, number):
        try:
            found = read_cubin(set_section(cubin, name, field, number))
        except InputError as error:
            assert str(error) == "this cubin is damaged or truncated."
        else:
            assert all(len(each.code) <= len(cubin) for each in found.functions.values())
            assert all(each.shared.stop <= 2**24 for each in found.entries)

    check()


def test_a_fat_binary_with_a_damaged_header_gives_the_same_count_or_is_refused(cubin, folder):
    whole = wrap_in_fat_binary(cubin)
    assert count_or_refuse(folder / "k.fatbin", whole) == 4

    @settings(max_examples=10)
    @given(st.sampled_from(range(4, 80, 4)), NUMBERS, st.sampled_from([None, None, 40, 3000]))
    def check(at, number, length):
        assert count_or_refuse(folder / "k.fatbin", put(whole, at, 4, number)[:length]) in (4, None)

    check()


@pytest.mark.parametrize(
    ("section", "field", "number"),
    [
        (".symtab", "type", 0),
        (".symtab", "link", 3),
        (".rela.nv.global.init", "type", 1),
        (f".nv.shared.{KERNEL}", "size", 2**63),
    ],
)
def test_an_impossible_section_is_damage(cubin, section, field, number):
    with pytest.raises(InputError, match="damaged or truncated"):
        read_cubin(set_section(cubin, section, field, number))


def test_a_module_that_is_not_a_cubin_is_damage(cubin, tmp_path):
    (path := tmp_path / "k.fatbin").write_bytes(wrap_in_fat_binary(put(cubin, 18, 1, 0)))
    with pytest.raises(InputError, match="the module that has this kernel is damaged"):
        swizgen.trace(path, block=32)


def test_a_variable_that_is_larger_than_memory_is_damage(cubin):
    symbols = ELFFile(BytesIO(cubin)).get_section_by_name(".symtab")
    index = [each.name for each in symbols.iter_symbols()].index("counts")
    with pytest.raises(InputError, match="damaged or truncated"):
        read_cubin(put(cubin, symbols["sh_offset"] + 24 * index + 16, 8, 2**63 - 1))


def test_a_section_that_claims_a_terabyte_of_zeros_takes_no_memory(cubin):
    name = f".text.{KERNEL}"
    damaged = set_section(set_section(cubin, name, "type", 8), name, "size", 2**40)
    assert read_cubin(damaged).functions[KERNEL].code == b""


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"(?s).*", "", "the kernel has no code"),
        (r"EXIT", "BRA 0x9990", "has no target"),
        (r"EXIT", "BRA `(.L_x_99)", "has no target"),
        (r"(EXIT|BRA)[^;]*", "NOP", "runs past the end of its code"),
    ],
)
def test_code_that_leads_nowhere_is_damage(cubin, monkeypatch, pattern, replacement, cause):
    listing = program.open_build(program.Build(cubin))._disassemble(KERNEL)
    damaged = re.sub(pattern, replacement, listing)
    monkeypatch.setattr(program.Program, "_disassemble", lambda *_: damaged)
    with pytest.raises(InputError, match=cause):
        swizgen.trace(cubin, block=32)


@pytest.mark.usefixtures("tools")
def test_a_relocatable_cubin_that_crashes_the_linker_is_refused():
    damaged = set_section(compile_cubin("-rdc=true"), ".debug_line", "info", -1)
    with pytest.raises(InputError, match=r"the linker crashed|does not link"):
        swizgen.trace(damaged, block=32)


@pytest.mark.skipif(os.name == "nt", reason="it has no signals")
def test_a_tool_that_crashes_says_so(tmp_path):
    with pytest.raises(InputError, match="sh died of signal 9"):
        run_tool("sh", "-c", "kill -9 $$", cwd=tmp_path)


# Names.


def test_any_name_in_a_binary_is_kept_whole_and_shown_as_plain_text(cubin, tmp_path):
    name = HOSTILE.ljust(len(KERNEL), "_")
    renamed = cubin.replace(KERNEL.encode(), name.encode()).replace(FILE.encode(), name.encode())
    (path := tmp_path / "k.fatbin").write_bytes(wrap_in_fat_binary(renamed))
    one, every = swizgen.trace(path, block=32), swizgen.trace(path, block=32, all_kernels=True)
    [access] = one.accesses
    assert (one.kernel, access.file, access.line) == (name, f"/src/{name}.cu", 4)
    assert access.name.isprintable()  # since an error's first line is used alone
    assert_plain(one, times=3)  # the kernel, the table's row, and the worst request
    assert_plain(every, times=3)


def test_an_error_lists_names_without_their_control_codes():
    with pytest.raises(InputError, match=re.escape(r"Choose from: a\x1b[2J\nb, c.")):
        match_symbols(["a\x1b[2J\nb", "c"], "other")


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z" + "9" * 5000, "9" * 17 + "..."),
        ("__nv_static_" + "9" * 5000 + "_", "__nv_static_99999..."),
        ("_Z\udcff", "_Z\\udcff"),
    ],
    ids=range(3),
)
def test_a_symbol_that_only_seems_to_be_mangled_still_has_a_name(symbol, name):
    assert abbreviate(symbol, 20) == name


def test_an_array_and_a_note_are_shown_as_plain_text(cubin):
    found = swizgen.trace(cubin, block=32)
    array = replace(found.arrays[0], name=HOSTILE, type=HOSTILE, obstacle=HOSTILE, notes=[HOSTILE])
    access = replace(found.accesses[0], array=HOSTILE)
    assert_plain(replace(found, accesses=[access], arrays=[array], notes=[HOSTILE]), times=9)


def test_a_heading_of_a_table_is_not_markup():
    assert to_text([table(["[red]a"], ["[/b]"], [])]).split() == ["[red]a", "[/b]"]


# Recordings.


def save(folder, saved):
    (path := folder / "saved.json").write_text(
        saved if isinstance(saved, str) else json.dumps(saved)
    )
    return path


@settings(max_examples=100)
@given(saved=damaged_json({"format": 1, "kernels": [LAUNCH]}))
def test_a_damaged_recording_is_refused_or_has_whole_launches(folder, saved):
    try:
        launches = read_launches(save(folder, saved))
    except InputError:
        return
    for launch in launches:
        sizes = [*launch.block, *launch.grid, *launch.cluster, launch.shared_bytes or 0]
        assert len(sizes) == 10 and all(type(each) is int and each >= 0 for each in sizes)
        assert (type(launch.symbol), type(launch.arch)) == (str, str)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"block": [32, 8]}, 'kernel 1: "block" must be three sizes, not [32, 8]'),
        ({"block": "32"}, '"block" must be three sizes'),
        ({"grid": [1, True, 1]}, '"grid" must be three sizes'),
        ({"shared_bytes": -1}, '"shared_bytes" must be an unsigned 32-bit integer or null'),
        ({"symbol": "_Z\ud800"}, '"symbol" must be a string'),
        ({"arguments": "0700"}, '"arguments" must be a list of bytes in hexadecimal'),
        ({"arguments": ["07"]}, "do not have the sizes of its parameters"),
        ({"block": [1024, 2, 1]}, "block: a block has at most 1024 threads"),
    ],
)
def test_a_bad_launch_names_the_recording_and_the_key(cubin, tmp_path, change, cause):
    path = save(tmp_path, {"format": 1, "kernels": [LAUNCH | change]})
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{re.escape(cause)}"):
        swizgen.trace(cubin, launch=path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1,\n"kern', "not a recording: its JSON is invalid at line 2, column 1"),
        ("[" * 10**5, "nests too deeply"),
        ("9" * 5000, "a number in it is too long"),
        ('{"kernels": []}', "Make one with `swizgen record -o`"),
        ('{"format": 2}', "needs a later swizgen"),
    ],
    ids=range(5),
)
def test_a_file_that_is_not_a_recording_says_why(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_launches(save(tmp_path, text))


def test_a_kernel_whose_launch_was_lost_does_not_hide_the_others(cubin, tmp_path):
    lost = LAUNCH | {"block": [0, 0, 0], "grid": [0, 0, 0], "shared_bytes": None, "arguments": None}
    path = save(tmp_path, {"format": 1, "kernels": [lost, LAUNCH]})
    assert swizgen.trace(cubin, launch=path).wavefronts == 8 * 4


# Compilation databases.

ENTRY = {"directory": ".", "file": "k.cu"}
WORDS = [
    "-D",
    "-DA=(1)",
    "-UA",
    "-I",
    "-include",
    "-arch",
    "-Xcompiler",
    "-std",
    "@",
    "A",
    "=",
    ",",
]
WORDS += ["sm_", "9" * 5000, "\\", "/*", '"', "(", "$(x)", " ", "\n", ";", "."]


def apply(folder, entries):
    options = Options(compile_commands=save(folder, entries))
    return apply_compile_commands(folder.resolve() / "k.cu", options)


@settings(max_examples=120)
@given(
    entries=damaged_json([ENTRY | {"command": "nvcc -DA"}, ENTRY | {"arguments": ["nvcc", "-DB"]}])
    | st.lists(st.lists(st.sampled_from(WORDS), max_size=3).map("".join), max_size=4).map(
        lambda words: [ENTRY | {"arguments": ["nvcc", *words]}]
    )
)
def test_a_damaged_database_is_refused_or_gives_only_plain_flags(folder, entries):
    try:
        options, _ = apply(folder, entries)
    except InputError as error:
        assert str(error).startswith(str(folder / "saved.json")) and len(str(error)) < 500
    else:
        assert all(re.fullmatch(r"-[\w=.+-]+", each) for each in options.flags)
        assert not any(re.search(r"\n|\\$", each) for each in options.defines.values())


@pytest.mark.parametrize(
    ("command", "defines", "flags"),
    [
        ("'-DA=(1)' -DA=2", {}, ["-DA=2"]),
        ("'-DA=(1)' -UA", {}, ["-UA"]),
        ("'-DA=f(g(1),2),B=3'", {"A": "f(g(1),2)"}, ["-DB=3"]),
        ("""'-DA="data/*.bin"'""", {"A": '"data/*.bin"'}, []),
        ("-std=gnu++20", {}, ["--std=c++20"]),
        ("-optf a.rsp,b.rsp", {}, ["-Da", "-Db"]),
    ],
)
def test_flags_mean_what_they_do_to_the_compiler(tmp_path, command, defines, flags):
    for name in "ab":
        (tmp_path / f"{name}.rsp").write_text(f"-D{name}")
    options, _ = apply(tmp_path, [ENTRY | {"command": f"nvcc {command}"}])
    assert (options.defines, options.flags) == (defines, flags)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (None, 'entry 1: "command" must be a string, not None'),
        ("", "its command is empty"),
        ("nvcc 'open", "ends inside quotes"),
        ("nvcc " + "a" * 10**6, "longer than the limit"),
        ("nvcc -I", "ends with -I, which needs a value"),
        ("nvcc '-DA=1\\'", "'A' must be defined in one whole line"),
        ("nvcc '-DA=/*'", "'A' must be defined in one whole line"),
        ("nvcc '-include=a\"b'", "has a quote in its name"),
        ("nvcc -include " + "a" * 5000, "cannot be read"),
        (f"nvcc @{os.devnull}", "not a regular file"),
    ],
    ids=range(10),
)
def test_a_bad_command_says_why(tmp_path, command, cause):
    with pytest.raises(InputError, match=cause):
        apply(tmp_path, [ENTRY | {"command": command}])


def test_a_loop_of_links_in_another_entry_does_no_harm(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    entries = [{"directory": "loop", "file": "a.cu"}, ENTRY | {"command": "nvcc -DA"}]
    assert apply(tmp_path, entries)[0].flags == ["-DA"]


def test_a_build_for_no_architecture_that_can_be_traced_gets_a_note(tmp_path):
    options, notes = apply(tmp_path, [ENTRY | {"command": "nvcc -arch=sm_70"}])
    assert (options.arch, notes) == (None, ["The build is for sm_70, and this is for sm_90a."])
