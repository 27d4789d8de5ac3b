"""The families that compute, with no GPU."""

import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import ChoiceLoader, DictLoader

import swizgen
from swizgen.description.reader import read_description
from swizgen.emit.render import _environment
from swizgen.expr.evaluate import evaluate
from swizgen.expr.printers import to_python
from swizgen.kernels import DESIGNS
from swizgen.kernels.call import Call, LaunchSpec, Operand
from swizgen.kernels.plan import Family, Plan, load_family
from swizgen.runtime.arrays import bind_sizes
from swizgen.runtime.batches import pitch_of
from tests.support import CALLS, ROOT, python, run, tool


def plan_of(kernel, design=None, dtype="f32"):
    return load_family(kernel).plan(read_description(dtype=dtype), design)


@pytest.mark.parametrize("flags", CALLS.values(), ids=CALLS)
def test_the_solver_leaves_no_conflict(flags):
    solution = swizgen.solve(**flags)
    assert solution.conflict_free and not solution.layout.extra_bytes


def test_only_the_transposing_store_of_a_matmul_needs_the_swizzle():
    row_major = swizgen.analyze(kernel="matmul", layout="row-major").accesses
    assert [cost.wavefronts // cost.ideal for cost in row_major] == [2, 1, 1, 1]


@pytest.mark.parametrize(
    ("image", "taps"), [((9, 12), (3, 5)), ((2, 3), (15, 7)), ((4, 1), (1, 1))]
)
def test_the_reference_of_convolve2d_is_scipys(image, taps):
    signal, rng = pytest.importorskip("scipy.signal"), np.random.default_rng(0)
    x, w = rng.standard_normal((2, *image)), rng.standard_normal(taps)
    expected = [signal.convolve2d(each, w, mode="same") for each in x]
    assert np.allclose(plan_of("convolve2d").reference(np, x, w), expected)


@pytest.mark.parametrize(
    "call",
    [plan_of(kernel, dtype="f16").call for kernel in ("matmul", "sum", "transpose", "copy")]
    + [plan_of("convolve2d").call],
)
@given(data=st.data())
def test_ops_and_a_launchers_python_compute_what_its_c_does(call, data):
    values = st.sampled_from([0, 1, 4, 127, 128, 129, 8192, 2**20 + 4])
    numbers = call.with_terms({name: data.draw(values) for name in call.free_variables})
    arrays = {name: np.int64([value]) for name, value in numbers.items()}
    launches = (text for x in call.launches for text in (*x.grid, *x.template_args.values()))
    for text in (*call.terms.values(), *launches):
        [in_c] = evaluate(call.parse(text), arrays)
        assert (
            eval(to_python(call.parse(text)), {}, numbers) == call.evaluate(text, numbers) == in_c
        )


def test_a_family_with_no_tile_and_any_expression_gets_working_launchers(tmp_path, monkeypatch):
    template_args = {"ragged": "n % 4", "plain": "!(n % 4) && x_skew == 0 || n < 2"}
    spec = LaunchSpec("work", ("max(min(n, 9), 1)",), 32, template_args)

    def plan(description, _):
        x, out = (Operand(name, description.element, ("n",)) for name in ("x", "out"))
        call = Call("out = x", (x,), out, (spec,), bench_sizes=(1,))
        return Plan(family, "only", description, {}, (), description.element, None, call=call)

    family = Family("toy", plan, dtypes=("f32",))
    monkeypatch.setitem(DESIGNS, "toy", ("only",))
    monkeypatch.setitem(sys.modules, "swizgen.kernels.toy", SimpleNamespace(FAMILY=family))
    kernel = "template <bool, bool> __device__ void work(const Arguments& p) { *p.out = *p.x; }\n"
    templates = [DictLoader({"cuda/toy.cu.j2": kernel}), _environment().loader]
    monkeypatch.setattr(_environment(), "loader", ChoiceLoader(templates))
    _, source, launcher = swizgen.emit(kernel="toy", out=tmp_path).files

    assert runpy.run_path(launcher)["launches"](n=23) == [("work_10", 9, 32, 0)]
    assert run(tool("nvcc"), "-arch=sm_90", "-c", source, cwd=tmp_path) == ""


def test_a_planner_is_imported_only_when_its_family_is_asked_for():
    code = """
import sys
from swizgen.kernels.plan import DESIGNS, load_family
load_family("sum")
print([name for name in DESIGNS if f"swizgen.kernels.{name}" in sys.modules])
"""
    assert python("-c", code, cwd=ROOT) == "['sum']\n"


def test_bench_needs_all_three_sizes_of_a_matmul():
    with pytest.raises(swizgen.InputError, match="has 3 sizes, not 1"):
        swizgen.bench(kernel="matmul", size=4096)


@given(st.data())
def test_a_pitch_finds_every_element_or_there_is_none(data):
    slices = st.builds(slice, st.integers(0, 5), st.integers(0, 6), st.sampled_from([1, 1, 2, -1]))
    memory = np.arange(36, dtype=np.float32)
    view = memory.reshape(6, 6)[data.draw(slices), data.draw(slices)]
    view = view.T if data.draw(st.booleans()) else view
    found = pitch_of(view.shape, view.strides, 4)
    if found and view.size:
        outer, inner = np.indices(view.shape)[:: -1 if found[1] else 1]
        assert np.array_equal(view[0, 0] + outer * found[0] + inner, view)
    assert found or not (view.flags.c_contiguous or view.flags.f_contiguous)


def test_sizes_are_learnt_from_the_first_array_that_has_them():
    bind_sizes("x", ([2], [3]), ("rows", "cols"), {})  # as symbolic sizes, these cannot be hashed
    sizes = {}
    bind_sizes("x", (2, 3, 4, 5), ("*batch", "rows", "cols"), sizes)
    assert sizes == {"*batch": (2, 3), "rows": (4,), "cols": (5,)}
    with pytest.raises(ValueError, match=r"y must have the shape \(5, 7\), not \(4, 7\)"):
        bind_sizes("y", (4, 7), ("cols", 7), sizes)
    with pytest.raises(ValueError, match="z has 1 axes, and must have 2 or more"):
        bind_sizes("z", (4,), ("*batch", "rows", "cols"), sizes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"kernel": "matmul", "dtype": "f64"}, "takes f32, f16, bf16, not f64"),
        ({"kernel": "matmul", "tile": "16x64"}, "chooses its own tile"),
        ({"kernel": "matmul", "size": "8x8x8"}, "takes any size"),
        ({"kernel": "matmul", "stages": 3}, "sets its own stages"),
        ({"kernel": "convolve2d", "design": "4x4"}, "odd and at most 15"),
        ({"kernel": "convolve2d", "design": "17"}, "odd and at most 15"),
        ({"kernel": "sum", "dtype": "c64"}, "not c64"),
        ({"kernel": "sum"}, "dtype is missing"),
    ],
)
def test_what_a_family_cannot_take_is_named(tmp_path, flags, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.emit(**flags, out=tmp_path)


def test_a_family_is_named_only_by_its_planner_its_registration_its_function_and_its_gradient():
    sources = [
        *(ROOT / "swizgen").rglob("*.py"),
        *(ROOT / "templates").rglob("*.j2"),
        ROOT / "Makefile",
    ]
    naming = {
        p.relative_to(ROOT).as_posix() for p in sources if re.search("convolve2d", p.read_text())
    }
    packages = {"kernels": ["__init__", "convolve2d"], "ops": ["__init__", "operators"]}
    assert naming == {f"swizgen/{p}/{name}.py" for p, each in packages.items() for name in each}
