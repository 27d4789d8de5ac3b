"""What users name stays text: in emitted C and Python, in an SVG, in JSON and on the terminal."""

import ast
import json
import os
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.text import decode_file
from tests.support import ROOT, load_cpp, python

HOSTILE = {
    "quotes": "a\"b'c\"\"\"'''",
    "comment": "a */ #error /* b",
    "backslashes": "a\\n\\u1234??/ b\\",
    "newlines": "a\n#error\rb\u2028c",
    "markup": "[red]a[/] :smile: {{ 1 / 0 }}",
    "xml": "</text><script>&amp;]]>-->",
    "escapes": "a\x1b[2J\x07\u202eb",
}


@pytest.fixture(params=HOSTILE)
def text(request):
    return HOSTILE[request.param]


@pytest.fixture
def file(tmp_path, text):
    """It has the text in its own name, in an access's, and in a comment in its layout."""
    layout = f"row * 32 + (col ^ row) /* {text.replace('*/', '')} */"
    path = tmp_path / f"{text.replace('/', '')}.toml"
    access = f'name = {json.dumps(text)}\nop = "ld"\nrow = "lane"\ncol = 0'
    path.write_text(
        f'dtype = "f32"\nshape = [32, 32]\nlayout = {json.dumps(layout)}\n[[access]]\n{access}'
    )
    return path


def escaped(text):
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_emitted_code_means_the_same(file, tmp_path):
    [header] = swizgen.emit(file, out=tmp_path).files
    source = (
        f'#include "{header.name}"\nextern "C" int at() {{ return {header.stem}::offset(3, 1); }}'
    )
    assert load_cpp(tmp_path, source, "-trigraphs", "-Wall", "-Werror").at() == 3 * 32 + (1 ^ 3)

    [module] = swizgen.emit(file, target="triton", out=tmp_path).files
    plain = {"dtype": "f32", "tile": "32x32", "layout": "row * 32 + (col ^ row)"}
    [expected] = swizgen.emit(**plain, target="triton", out=tmp_path / "plain").files
    assert ast.dump(ast.parse(module.read_text())) == ast.dump(ast.parse(expected.read_text()))


def test_a_picture_is_xml_that_shows_the_name(file, text):
    root = ElementTree.fromstring(swizgen.show(file).svg)
    assert escaped(text) in root[0].text
    assert {node.tag.partition("}")[2] for node in root.iter()} == {
        *("svg", "title", "rect", "g", "text")
    }


def test_reports_and_errors_show_it_as_it_is_on_one_line(file, text, tmp_path):
    folder = tmp_path / text.replace("/", "")
    outputs = [printed(command, file) for command in ("analyze", "solve", "show")]
    assert all(escaped(text) in each for each in outputs)
    paths = [printed("emit", file, "-o", folder), printed("solve", folder / "missing.toml")]
    assert all(escaped(folder.name) in each for each in paths)
    assert all(line.isprintable() for each in outputs + paths for line in each.split("\n"))
    assert json.loads(printed("analyze", file, "--json"))["accesses"][0]["name"] == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("content", ["", "a\n", "64\xd796", "Gr\xf6\xdfe \u20ac\n"])
def test_a_file_is_decoded_to_the_text_that_was_saved_with_no_warning(encoding, content, caplog):
    assert decode_file(content.replace("\n", "\r\n").encode(encoding)) == content
    assert caplog.records == []


def test_a_terminal_that_lacks_a_letter_gets_its_escape(tmp_path):
    path = tmp_path / "tile.toml"
    path.write_text('dtype = "f32"\nshape = 32\naccess = [{preset = "rows", name = "\\u6f22"}]')
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "\\u6f22" in python("-m", "swizgen", "analyze", path, cwd=ROOT, env=environment)
