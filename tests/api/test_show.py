from xml.etree import ElementTree

import pytest

import swizgen
from tests.support import EXAMPLES, ROOT

ATTENTION = EXAMPLES / "attention-96.toml"


def test_each_cell_has_its_bank_and_the_lanes_of_the_worst_request():
    picture = swizgen.show(dtype="f32", tile="32x32")
    before, after = picture.panels["before"], picture.panels["after"]
    for row in range(32):
        assert [cell.bank for cell in before.cells[row]] == list(range(32))
        assert [cell.bank for cell in after.cells[row]] == [col ^ row for col in range(32)]
        assert [cell.lanes for cell in after.cells[row]] == [(row,)] + [()] * 31
    assert (before.cost.wavefronts, after.cost.wavefronts) == (32, 1)


def test_another_access_and_request_can_be_marked():
    report = swizgen.show(ATTENTION, mark="FILL", request=5).to_dict()
    assert (report["access"], report["after"]["warp"], report["after"]["loop"]) == (
        "fill",
        1,
        {"i": 1},
    )
    with pytest.raises(swizgen.InputError, match="Did you mean 'fragments'"):
        swizgen.show(ATTENTION, mark="fragment")
    with pytest.raises(swizgen.InputError, match="requests 0 to 23"):
        swizgen.show(ATTENTION, request=24)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_example_is_a_small_standalone_svg(path):
    svg = swizgen.show(path)._repr_svg_()
    assert ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"
    assert len(svg) < 500_000 and "href" not in svg


def test_names_stay_text():
    name = "</text><script>&\"'--> \x1b"
    picture = swizgen.show(dtype="f32", tile="8x8", access={"preset": "rows", "name": name})
    root = ElementTree.fromstring(picture.svg)
    assert name[:-2] in "".join(root.itertext())
    assert not any(element.tag.endswith("script") for element in root.iter())


def test_a_picture_replaces_only_another_picture(tmp_path):
    path = tmp_path / "tile.svg"
    for tile in ("8x8", "16x16"):
        swizgen.show(dtype="f32", tile=tile, out=path)
    assert "16x16" in "".join(ElementTree.parse(path).getroot().itertext())
    path.write_text("mine")
    with pytest.raises(swizgen.InputError, match="--force"):
        swizgen.show(dtype="f32", tile="8x8", out=path)
    assert path.read_text() == "mine"


def test_the_readmes_picture_is_current(tmp_path):
    [drawn] = swizgen.show(ATTENTION, out=tmp_path / "new.svg").files
    assert drawn.read_text() == (ROOT / "docs" / "attention-96.svg").read_text()
