"""What users' programs and files may rest on. Add to `data/public.json`, and take nothing away."""

import inspect
import json
import re
import runpy
import shlex
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.description.reader import Flags
from swizgen.fix.report import GpuCheck
from swizgen.ops.calls import Choice
from swizgen.trace.report import Padding
from tests.support import DATA, EXAMPLES, ROOT, python

PUBLIC = json.loads((DATA / "public.json").read_text())
STORED = DATA / "stored"
TILE = {"dtype": "f16", "tile": "64x64", "access": "tma,ldmatrix"}


def stored_name(path):
    return f"{path.parent.name}/{path.name}"


def keywords_of(function):
    names = list(inspect.signature(function).parameters)
    return names[:-1] + list(Flags.__annotations__) if names[-1] == "flags" else names


def paths_in(value, path=""):
    """Each key of some JSON, after the one that holds it."""
    if isinstance(value, list):
        return set().union(*(paths_in(each, path) for each in value))
    pairs = value.items() if isinstance(value, dict) and path != "loop." else ()
    return {x for key, each in pairs for x in (path + key, *paths_in(each, f"{key}."))}


def lacking(result, report):
    """The keys that are attributes neither of what they are in, nor of its proof."""
    if isinstance(report, list):
        for pair in zip(result, report, strict=True):
            yield from lacking(*pair)
    elif isinstance(report, dict) and not isinstance(result, dict):
        for key in report.keys() - {"layout"}:
            holder = result if hasattr(result, key) else getattr(result, "proof", result)
            if hasattr(holder, key):
                yield from lacking(getattr(holder, key), report[key])
            elif holder is not None:
                yield key


def results(command, folder):
    """Between them they have every key."""
    if command == "trace":
        file = EXAMPLES / "transpose.cu"
        found = swizgen.trace(file, block="32,8", args={"n": 64}, solve=True)
        return [replace(found, arrays=(replace(*found.arrays, padding=Padding("", 1, 1, 1)),))]
    if command == "trace --all":
        options = {"block": "32,8", "args": {"n": 64}, "all_kernels": True}
        return [swizgen.trace(EXAMPLES / "transpose.cu", **options)]
    if command == "fix":
        found = swizgen.fix(EXAMPLES / "transpose.cu", block="32,8", args={"n": 64}, no_gpu=True)
        return [replace(found, gpu=GpuCheck())]
    if command == "solve arrays":
        return [swizgen.solve(EXAMPLES / "flash-attention-192.toml")]
    calls = {
        "prove": [{**TILE, "against": "pad:8"}],
        "analyze": [TILE],
        "solve": [{"dtype": "f32", "tile": "32x32", "access": "fill,columns", "layout": "pad:4"}],
        "show": [TILE],
        "emit": [{**TILE, "out": folder}, {"kernel": "copy", "dtype": "u8", "out": folder}],
        "verify": [TILE],
        "bench": [{"kernel": "sum", "dtype": "f32", "size": 1000}],
    }
    return [getattr(swizgen, command)(**flags) for flags in calls[command]]


def test_the_names_are_those_that_were_released():
    assert {"swizgen": swizgen.__all__, "ops": swizgen.ops.__all__} == PUBLIC["names"]
    modules = {path.stem: path for path in (ROOT / "generated").glob("*.py")}
    assert {k: runpy.run_path(v)["__all__"] for k, v in modules.items()} == PUBLIC["generated"]


def test_every_name_loads_from_several_threads_at_once_and_after_a_reload():
    code = """
import importlib, inspect, swizgen
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(8).map(lambda name: getattr(swizgen, name), swizgen.__all__))
import swizgen.emit.build, swizgen.trace.tracing
importlib.reload(swizgen)
print(inspect.isfunction(swizgen.emit), inspect.isfunction(swizgen.trace))
"""
    assert python("-c", code, cwd=ROOT) == "True True\n"


def test_the_parameters_are_those_that_were_released():
    named = {x: getattr(package, x) for package in (swizgen, swizgen.ops) for x in package.__all__}
    found = {name: keywords_of(each) for name, each in named.items() if inspect.isfunction(each)}
    assert found == PUBLIC["parameters"]


@pytest.mark.parametrize("command", PUBLIC["flags"])
def test_the_flags_are_those_that_were_released_and_each_is_a_keyword(command):
    parameters = app.commands[command].params
    flags = sorted(flag for each in parameters for flag in each.opts if flag.startswith("-"))
    assert flags == PUBLIC["flags"][command]
    names = {each.name for each in parameters} - {"json", "check", "max_excess"}
    assert names == set(keywords_of(getattr(swizgen, command))) - {"progress"}


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(each, marks=[pytest.mark.gpu] * (each in ("verify", "bench")))
        for each in PUBLIC["keys"]
    ],
)
def test_the_keys_are_those_that_were_released_and_each_is_an_attribute(command, tmp_path):
    try:
        found = results(command, tmp_path)
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))
    reports = [result.to_dict() for result in found]
    assert sorted(paths_in(reports)) == PUBLIC["keys"][command]
    for result, report in zip(found, reports, strict=True):
        assert report == json.loads(json.dumps(report)) and list(report) == list(reports[0])
        assert [*lacking(result, report)] == [] and len(repr(result)) < 1000


@pytest.mark.parametrize("file", sorted(STORED.glob("*/tile*")), ids=stored_name)
def test_code_that_was_stored_is_regenerated_in_place_with_its_layout(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(file, tmp_path)
    command = shlex.split(file.read_text().split("\n")[1])[2:]
    result = CliRunner().invoke(app, [*command, "--json"])
    assert result.exit_code == 0, result.output  # so it was not taken for an edited file
    assert json.loads(result.stdout)["layout"]["offset"] == "row * 64 + (col ^ ((row & 0x7) << 3))"


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.toml")), ids=stored_name)
def test_a_description_that_was_stored_gives_the_counts_that_it_gave(file):
    expected = json.loads(file.with_suffix(".json").read_text())
    found = swizgen.analyze(file)
    accesses = [access for array in getattr(found, "arrays", [found]) for access in array.accesses]
    assert [[x.name, x.wavefronts, x.ideal] for x in accesses] == expected


def test_what_explain_matmul_returns_has_the_attributes_that_were_released():
    assert {*PUBLIC["attributes"]["explain_matmul"]} <= {*dir(Choice), *Choice.__annotations__}


@pytest.mark.parametrize("header", PUBLIC["arguments"])
def test_a_header_has_the_arguments_that_were_released_in_their_order(header):
    text = (ROOT / "generated" / header).read_text()
    struct = re.sub("//.*", "", re.search(r"(?s)struct Arguments \{(.*?)\n\};", text)[1])
    assert re.findall(r"(\w+)(?: = \w+)?[,;]", struct) == PUBLIC["arguments"][header]
