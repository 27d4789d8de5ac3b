import sys
from types import SimpleNamespace

import numpy as np
import pytest

from swizgen import InputError, ops
from swizgen.kernels.strided.designs import fastest_design
from swizgen.kernels.strided.problem import dense_problem
from swizgen.ops.strided import Footprint, conversion_types, may_overlap
from tests.support import ROOT, python
from tests.views import random_view


@pytest.mark.parametrize("x", [np.zeros((2, 2)), [[1, 2]], None])
def test_a_host_array_gets_a_clear_error(x):
    for call in (ops.transpose, ops.copy, lambda x: ops.permute(x, (1, 0)), ops.sum):
        with pytest.raises(InputError, match="CuPy array or a CUDA tensor"):
            call(x)


def test_importing_it_loads_neither_library_nor_sympy():
    code = "import sys, swizgen.ops; print({'torch', 'cupy', 'sympy'} & set(sys.modules))"
    assert python("-c", code, cwd=ROOT) == "set()\n"


def test_planning_a_call_needs_neither_jinja_nor_the_solver():
    code = """
import sys, types
package = sys.modules["swizgen"] = types.ModuleType("swizgen")  # without what its __init__ imports
package.__path__ = ["swizgen"]
from swizgen.ops.calls import plan_for
plan_for("matmul", "float16", [])
print({"jinja2", "swizgen.solver", "sympy"} & set(sys.modules))
"""
    assert python("-c", code, cwd=ROOT) == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("complex64", "float32", None), "would lose x.imag"),
        (("int32", "int8", True), "scale needs"),
        (("float8_e4m3fnuz", "float32", None), "copied, but not converted"),
        ((np.dtype(">f4"), np.dtype("float16"), None), "copied, but not converted"),
    ],
)
def test_conversions_that_cannot_be_made_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        conversion_types(*arguments)


def test_e4m3_saturates_from_pytorch_2_13_and_that_is_in_the_key_of_the_cache(monkeypatch):
    keys = {}
    for version in ("2.6.0", "2.12.1+cu130", "2.13.0a0+git1", "2.16.0+cpu", "3.0.0"):
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=version))
        types = conversion_types("torch.float32", "torch.float8_e4m3fn", None)
        _, plan = fastest_design(dense_problem((512, 512), (1, 0), types))
        keys.setdefault(repr(plan.kernel), []).append((version[:4], types.saturates))
        assert not conversion_types("torch.float32", "torch.float8_e5m2", None).saturates
    assert list(keys.values()) == [
        [("2.6.", False), ("2.12", False)],
        [("2.13", True), ("2.16", True), ("3.0.", True)],
    ]


def test_arrays_overlap_just_when_they_share_a_byte():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        views = [random_view(rng, (3, 4), 2, guard=0, skew=1) for _ in range(2)]
        first, second = (
            {
                int(at) + k
                for at in (np.indices(v.shape).T @ v.strides + v.offset).flat
                for k in (0, 1)
            }
            for v in views
        )
        forms = [Footprint(view.shape, view.strides, 2) for view in views]
        found = may_overlap(forms, tuple(4096 + view.offset for view in views))
        assert found == bool(first & second)
        verdicts.add(found)
    assert verdicts == {True, False}
