"""Results as text and as HTML, `help()`, and emitted text."""

import pydoc

import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.description.reader import Flags
from tests.support import EXAMPLES


@pytest.mark.parametrize("command", ["analyze", "solve", "prove"])
@pytest.mark.parametrize("name", ["attention-96", "flash-attention-96"])
def test_a_result_prints_as_its_command_does_and_its_html_has_the_same_words(command, name):
    path = EXAMPLES / f"{name}.toml"
    result, printed = getattr(swizgen, command)(path), CliRunner().invoke(app, [command, str(path)])
    assert f"{result}\n" == printed.stdout
    page = BeautifulSoup(result._repr_html_(), "html.parser")
    assert page.get_text(" ").split() == printed.stdout.split()
    assert command == "prove" or page.find("table")


def test_names_stay_text_in_html():
    name = "<script>alert(1)</script> [bold]&amp;"
    analysis = swizgen.analyze(
        dtype="f32", tile="32x32", access={"preset": "columns", "name": name}
    )
    page = BeautifulSoup(analysis._repr_html_(), "html.parser")
    assert not page.find("script") and page.get_text().count(name) == str(analysis).count(name) == 2


@pytest.mark.parametrize(
    "command", ["analyze", "solve", "prove", "show", "emit", "verify", "bench"]
)
def test_help_lists_and_explains_every_keyword(command):
    signature, _, text = pydoc.plain(pydoc.render_doc(getattr(swizgen, command))).partition(")\n")
    for keyword in Flags.__annotations__:
        assert f"{keyword}=None" in signature
        assert any(
            keyword in line.partition(":")[0].replace(",", " ").split()
            for line in text.splitlines()
            if ":" in line
        )


def test_emit_returns_the_text_that_it_would_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"kernel": "transpose", "dtype": "f32"}
    emission = swizgen.emit(**flags)
    assert emission.files == () and not any(tmp_path.iterdir())
    assert {x.name: x.read_text() for x in swizgen.emit(**flags, out=".").files} == emission.sources
