"""A diff applies to any file, and what is shown of a file or a name stays text."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from swizgen.cli.fixes import print_patch
from swizgen.fix.candidates import Edit
from swizgen.fix.patches import Patch
from swizgen.fix.report import Fix, FixedArray, Resources
from swizgen.source.files import decode_source
from tests.support import tool

OLD, NEW = "// größe\nint a;\nx = OLD;\nint b;\n", "// größe\nint a;\nx = NEW;\n  y;\nint b;\n"
CODES = "\x1b]0;title\x07\x1b[2J\x9b\f\u2028 [red]<img src=x>"


def make_patch(name, content):
    (path := Path(name).resolve()).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    file = decode_source(path, content)
    edit = Edit(name, start := file.text.index("OLD"), start + 3, "NEW;\n  y")
    return Patch.from_edits({name: file}, [edit], Path.cwd())


def assert_applies(name, old, new):
    patch, path = make_patch(name, old), Path(name)
    patch.write()
    assert path.read_bytes() == new
    for command in [tool("git"), "apply"], [tool("patch"), "-p1", "--batch"]:
        path.write_bytes(old)
        subprocess.run(command, input=patch.encode(), check=True)
        assert path.read_bytes() == new, command


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse some of these names")
@pytest.mark.parametrize(
    "name",
    [
        *("a b/k 1.cu", "k.cu ", 'it\'s "k".cu', "a\\b.cu", "a\tb.cu", "a\nb.cu", "a\rb.cu"),
        *("größe/核.cu", "caf\udce9.cu", "\x1b[2J.cu", "a\u2028b.cu"),
    ],
    ids=ascii,
)
def test_git_and_patch_find_a_file_of_any_name(name):
    assert_applies(name, OLD.encode(), NEW.encode())
    assert make_patch(name, OLD.encode()).diff.split("\n")[0].rstrip("\t").isprintable()


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "control codes": lambda text: text.replace("int a", f"/* {CODES}\x1c\x85\v */").encode(),
    "lines like a diff's": lambda text: text.replace("int", "-- a/k.cu\n\\ @@").encode(),
    "UTF-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "cp1252": lambda text: text.encode("cp1252"),
    "Shift JIS": lambda text: text.replace("größe", "転置、行列").encode("shift_jis"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED)
def test_git_and_patch_give_the_bytes_that_write_does(form):
    assert_applies("k.cu", SAVED[form](OLD), SAVED[form](NEW))


@pytest.fixture
def fix():
    patch = make_patch("k.cu", OLD.replace("int a;", f"\t// {CODES}\r").encode())
    array, resources = FixedArray(CODES, 64, 40, 33, 0, (CODES,), (CODES,)), Resources(4096, 32, 8)
    found = Fix(CODES, "sm_90", (32, 1, 1), 64, 40, 33, (array,), resources, resources, (CODES,))
    return replace(found, patch=patch.diff, patch_bytes=patch.encode())


SHOWN = " \t// \\x1b]0;title\\x07\\x1b[2J\\x9b\\x0c\\u2028 [red]<img src=x>\n"


def test_a_result_shows_control_codes_markup_and_html_as_text(fix):
    shown, page = str(fix), fix._repr_html_()
    assert SHOWN in shown and "<img" not in page and page.count("[red]&lt;img src=x&gt;") == 7
    assert {each for each in shown + page if not each.isprintable()} == {"\t", "\n"}


def test_a_pipe_gets_the_exact_diff_and_a_terminal_gets_no_control_codes(fix, capsys, monkeypatch):
    print_patch(fix)
    assert f" \t// {CODES}\r\n" in capsys.readouterr().out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_patch(fix)
    printed = capsys.readouterr()
    assert SHOWN in printed.out and "redirect it to a file" in printed.err


def test_a_long_kernel_name_loses_its_innermost_arguments(fix):
    name = f"gemm<128, Layout<{'Shape<8, 8>, ' * 20}int>>[abi:v1]"
    assert "\ngemm<128, Layout<...>>, one block" in str(replace(fix, kernel=name))
