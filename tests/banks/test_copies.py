"""cp.async with its sources: in the model, in descriptions, and in the solver."""

import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner

import swizgen
from swizgen import InputError, wavefronts
from swizgen.banks.model import bound_by_sources, count_ideal, count_wavefronts, parse_op
from swizgen.cli.commands import app
from tests.support import DATA

ROW = list(range(0, 512, 16))


def recorded(name):
    with gzip.open(DATA / f"h100-{name}.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def fill(cols, layout, **source):
    access = {"preset": "fill", **source}
    return swizgen.analyze(dtype="f16", tile=(64, cols), layout=layout, access=access)


@pytest.mark.parametrize(("name", "count", "misses"), [("copies", 2000, 0), ("requests", 4276, 21)])
def test_requests_recorded_on_an_h100_are_reproduced_unless_cg_repeats_a_source(
    name, count, misses
):
    requests = recorded(name)
    wrong = [
        (r["op"], r["kind"])
        for r in requests
        if wavefronts(r["op"], r["bytes"], r["dst"], r.get("src")) != r["wavefronts"]
    ]
    assert (len(requests), wrong) == (count, [("cp.async.cg", "repeated sources")] * misses)


def test_no_recorded_copy_takes_fewer_than_its_ideal():
    for r in (each for each in recorded("requests")[::3] if "src" in each):
        lanes = (np.array([[-1 if x is None else x for x in r[key]]]) for key in ("dst", "src"))
        assert 0 < count_ideal(parse_op(r["op"]), r["bytes"], *lanes) <= r["wavefronts"]


def test_no_recorded_copy_takes_fewer_than_the_bound_of_its_sources():
    reached = 0
    for r in recorded("copies"):
        targets = np.array([[-1 if each is None else each for each in r["dst"]]])
        [bound] = bound_by_sources(parse_op(r["op"]), r["bytes"], targets, np.array([r["src"]]))
        assert bound <= r["wavefronts"]
        reached += bound == r["wavefronts"]
    assert reached > 400


@pytest.mark.parametrize("op", ["cp.async.cg", "cp.async.ca"])
def test_no_targets_at_all_beat_the_bound_of_the_sources(op):
    random, instruction = np.random.default_rng(0), parse_op(op)
    for _ in range(40):
        sources = np.full((1, 32), -1)
        sources[0, random.choice(32, 5, replace=False)] = 16 * random.choice(12, 5, replace=False)
        targets = 16 * random.permuted(np.tile(np.arange(32), (2000, 1)), axis=1)
        targets = np.where(sources < 0, -1, np.vstack([targets, sources]))
        counts = count_wavefronts(instruction, 16, targets, sources.clip(0).repeat(2001, axis=0))
        assert bound_by_sources(instruction, 16, sources, sources) <= counts.min()


def test_sources_may_be_real_pointers():
    far = [0x7F3A_0000_0000 + (lane // 4 << 32) + lane % 4 * 16 for lane in range(32)]
    assert wavefronts("cp.async", 16, ROW, sources=far) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ld", 16, ROW, ROW), "Only cp.async"),
        (("cp.async", 16, ROW, ROW[:5]), "lane 5 has an address, and the sources end"),
        (("cp.async", 16, [0], [8]), "lane 0: source 8 is not aligned"),
        (("cp.async", 16, [0], [-16]), "lane 0"),
        (("cp.async", 16, [0], [0] * 33), "33 sources"),
    ],
)
def test_impossible_sources_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        wavefronts(*arguments)


@pytest.mark.parametrize(
    ("cols", "layout", "counts"),
    [
        (96, "Swizzle<2,3,3>", (96, 96, 160)),
        (96, "pad:8", (128, 288, 304)),
        (96, "tma:64", (160, 192, 192)),
        (64, "pad:8", (64, 168, 168)),
    ],
)
def test_a_fill_takes_what_an_h100_counted_and_with_no_source_what_was_released(
    cols, layout, counts
):
    sources = {}, {"source_pitch": cols}, {"source_pitch": 3072}
    found = [fill(cols, layout, **each) for each in sources]
    assert tuple(each.wavefronts for each in found) == counts
    assert [x.accesses[0].accuracy for x in found] == ["lower bound", "exact", "exact"]
    assert ["lower bound" in " ".join(x.notes) for x in found] == [True, False, False]


@pytest.mark.parametrize(
    "source",
    ["row * 3072 + col", "index + (3072 - 96) * row", "(tid + 32 * turn) / 12 * 3072 + col"],
)
def test_a_source_may_use_the_lanes_place_or_its_loop(source):
    assert fill(96, "pad:8", source=source).wavefronts == 304


def test_a_pitch_is_the_same_in_the_shorthand_and_in_a_table():
    short = swizgen.analyze(dtype="f16", tile="64x96", access="fill:16:source_pitch=3072")
    access = {"op": "cp.async", "bytes": 16, "index": "8 * (tid + 32 * i)", "loop": {"i": 24}}
    long = swizgen.analyze(dtype="f16", tile="64x96", access=access | {"source_pitch": "3 << 10"})
    assert short.wavefronts == long.wavefronts == 160


def test_a_count_that_a_source_could_lower_is_not_called_a_lower_bound():
    access = {"op": "cp.async.cg", "bytes": 16, "row": "lane % 4", "col": "lane / 4 * 8"}
    alone, sourced = (
        swizgen.analyze(dtype="f16", tile="4x64", access=access | source).accesses[0]
        for source in ({}, {"source_pitch": 64})
    )
    assert (alone.wavefronts, alone.accuracy, sourced.wavefronts) == (16, "estimate", 4)


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ({"preset": "rows", "source_pitch": 64}, "st has no source"),
        ({"preset": "fill", "source_pitch": 64, "source": "index"}, "not both"),
        ({"preset": "fill", "source_pitch": 100}, "source_pitch: 100 .* multiple of 8"),
        ({"preset": "fill", "source": "index + 4 * row"}, "lane = 8.* element 68"),
        ({"preset": "fill", "source": "pitch * row"}, "source: unknown .*pitch"),
        ("fill:source_pich=64", "Did you mean 'source_pitch'"),
    ],
)
def test_a_wrong_source_is_refused_with_its_cause(access, message):
    with pytest.raises(InputError, match=message):
        swizgen.analyze(dtype="f16", tile="64x64", access=access)


def test_the_report_names_the_lanes_whose_line_is_split():
    flags = "analyze --dtype f16 --tile 64x64 --layout pad:8 --access fill:source_pitch=64 --check"
    result = CliRunner().invoke(app, flags.split())
    assert result.exit_code == 1
    assert "read one 128-byte line, and write it in" in result.output


def test_sources_change_the_solvers_choice_and_the_best_padding():
    def solve(fill):
        return swizgen.solve(dtype="f16", tile="64x96", access=[fill, "ldmatrix"])

    blind, pitched = solve("fill"), solve("fill:source_pitch=3072")
    assert (blind.padding.layout.notation, pitched.padding.layout.notation) == ("pad:8", "pad:16")
    assert (pitched.wavefronts, pitched.optimal) == (160 + 96, False)
    assert pitched.ideal < pitched.lower_bound < pitched.wavefronts
    assert "The sources of 'fill'" in pitched.clash.reason


@pytest.mark.parametrize("seed", range(12))
def test_the_solver_is_no_worse_than_any_cute_swizzle_and_its_bound_holds(seed):
    random = np.random.default_rng(seed)
    cols, size = int(random.choice([16, 32, 48, 64])), int(random.choice([8, 16, 16]))
    pitch = cols + 8 * int(random.choice([0, 1, 4, 56]))
    reader = random.choice(["ldmatrix", "columns:16", "columns:8"])
    tile = {
        "dtype": "f16",
        "tile": (16, cols),
        "access": [f"fill:{size}:source_pitch={pitch}", reader],
    }
    solved = swizgen.solve(**tile)
    names = [f"Swizzle<{b},{m},{s}>" for b in (1, 2, 3) for m in (3, 4, 5) for s in range(b, 5)]
    costs = [swizgen.analyze(**tile, layout=x).wavefronts for x in ["row-major", *names]]
    assert solved.lower_bound <= solved.wavefronts <= min(filter(None, costs))
    assert solved.optimal == (solved.wavefronts == solved.lower_bound)


def test_the_solver_weighs_a_compare_and_swap_as_the_model_counts_it():
    solved = swizgen.solve(dtype="u32", tile="32x32", access="columns:atom.cas")
    assert (solved.row_major.wavefronts, solved.wavefronts, solved.lower_bound) == (2048, 64, 64)


def test_an_atomic_on_a_float_is_pointed_to_compare_and_swap():
    assert "atom.cas" in swizgen.analyze(dtype="f32", tile="32x32", access="rows:atom.add").notes[0]
    with pytest.raises(InputError, match="one try of a loop"):
        swizgen.analyze(dtype="f32", tile="32x32", access="columns:atom.cast")


def test_a_row_that_is_copied_to_every_row_has_no_conflict():
    assert fill(64, "row-major", source_pitch=0).conflict_free


@pytest.mark.parametrize("target", ["cuda", "cute"])
def test_a_tile_with_a_source_asks_for_the_alignment_that_its_count_assumes(target, tmp_path):
    access = "fill:source_pitch=64,ldmatrix"
    emitted = swizgen.emit(dtype="f16", tile="64x64", access=access, target=target, out=tmp_path)
    assert "alignment = 128" in emitted.files[0].read_text()
