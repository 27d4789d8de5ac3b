"""Fits the matmul's cost model to the times of `benchmarks.calibrate`, and rewrites `timings`.

    python -m benchmarks.fit bfloat16 bfloat16.jsonl

It needs no GPU. Every fifth shape is left out of the fit, to show how well the model carries over.
"""

import argparse
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares, minimize

from swizgen.arithmetic import Array
from swizgen.expr.parse import parse
from swizgen.expr.tree import Const, Expr, Op, Var
from swizgen.kernels.matmul import timings
from swizgen.kernels.matmul.cost import cost_terms, operand_terms
from swizgen.kernels.plan import Plan
from swizgen.ops.calls import plan_for

SOFTNESS = 0.02  # estimates that are this close, as a ratio, count as nearly tied
ERROR_WEIGHT = 2  # of the estimates' squared error, beside the time that the choices lose


def divide(x: Array, y: Array) -> Array:
    """Divide as C does, unless a constant is involved: the fit needs those to vary smoothly."""
    return x / y if np.result_type(x, y).kind == "f" else x // y


OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": divide}
OPERATORS |= {"%": np.mod, "min": np.minimum, "max": np.maximum, "?:": np.where}
OPERATORS |= {">": np.greater, "!=": np.not_equal}


def evaluate(term: Expr, known: Mapping[str, Any]) -> Any:
    if isinstance(term, Op):
        return OPERATORS[term.op](*(evaluate(each, known) for each in term.operands))
    assert isinstance(term, Const | Var)
    return term.value if isinstance(term, Const) else known[term.name]


class Model:
    """The model estimates each timed candidate. A point has the logarithms of its constants."""

    def __init__(self, plan: Plan, records: list[dict[str, Any]]) -> None:
        call, search, size = plan.call, plan.call.search, plan.dtype.bytes
        assert search is not None
        rows = []
        for shape, record in enumerate(records):
            times = {tuple(key): time for key, time in record["times"]}
            for each in search.candidates(call.with_terms(record["variables"])):
                if time := times.pop(tuple(each[name] for name in search.results), None):
                    rows.append(each | {"shape": shape, "time": np.log(time * 1e6)})
        self.known = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.shapes, self.times = self.known["shape"], self.known["time"]
        self.starts = np.flatnonzero(np.diff(self.shapes, prepend=-1))
        self.losses = self.times - self.least(self.times)

        self.kernels = [spec.kernel for spec in call.launches[:-1]]
        self.shared = list(timings.SHARED_TIMES[size])
        own = [time for name in self.kernels for time in timings.KERNEL_TIMES[name]]
        self.initial = np.log(np.maximum([*timings.SHARED_TIMES[size].values(), *own], 1))
        symbols = {name: f"shared_{name}" for name in self.shared}
        self.terms = {
            name: parse(text, {word: Var(word) for word in re.findall(r"[a-z]\w*", text)})
            for name, text in (operand_terms(size, symbols) | cost_terms(symbols)).items()
        }

    def least(self, values: Array) -> Array:
        """Return, for each candidate, the least of its shape's values."""
        return np.minimum.reduceat(values, self.starts)[self.shapes]

    def constants(self, point: Array) -> tuple[dict[str, float], Array]:
        """Return the shared constants, and a row for each kernel."""
        shared, own = np.split(np.exp(point), [len(self.shared)])
        return dict(zip(self.shared, shared, strict=True)), own.reshape(len(self.kernels), -1)

    def estimates(self, point: Array) -> Array:
        shared, own = self.constants(point)
        known = self.known | {f"shared_{name}": value for name, value in shared.items()}
        known |= zip(timings.KernelTimes._fields, own.T[:, known["kernel"] - 1], strict=True)
        for name, term in self.terms.items():
            known[name] = evaluate(term, known)
        return np.log(known["cost"])

    def errors(self, point: Array, is_fitted: Array) -> Array:
        """Return the estimates' errors. What all of a shape's have in common counts for less."""
        errors = self.estimates(point) - self.times
        common = np.add.reduceat(errors, self.starts) / np.bincount(self.shapes)
        weighted = (errors - 0.7 * common[self.shapes]) * np.exp(-2 * self.losses)
        return np.concatenate([weighted[is_fitted[self.shapes]], 0.05 * (point - self.initial)])

    def objective(self, point: Array, is_fitted: Array) -> float:
        """Return the time that the choices lose, with large losses weighted more, and the error."""
        estimates = self.estimates(point)
        odds = np.exp((self.least(estimates) - estimates) / SOFTNESS)
        chances = odds / np.add.reduceat(odds, self.starts)[self.shapes]
        lost = np.add.reduceat(chances * self.losses * (1 + 10 * self.losses), self.starts)
        error = np.mean((estimates - self.times)[is_fitted[self.shapes]] ** 2)
        drift = 1e-5 * np.sum((point - self.initial) ** 2)  # for constants that the data leave free
        return float(lost[is_fitted].mean() + ERROR_WEIGHT * error + drift)

    def choices(self, point: Array) -> Array:
        """Return the index of each shape's chosen candidate."""
        return np.lexsort((self.estimates(point), self.shapes))[self.starts]


def rewrite_timings(size: int, shared: dict[str, float], own: dict[str, Array]) -> None:
    def rounded(value: float) -> int:
        return round(float(f"{value:.3g}"))

    path = Path(timings.__file__)
    text = path.read_text("utf-8")
    for name, row in own.items():
        text = re.sub(rf'("{name}": KernelTimes)\(.*\)', rf"\1{tuple(map(rounded, row))}", text)
    lines = "".join(f'        "{name}": {rounded(value)},\n' for name, value in shared.items())
    path.write_text(re.sub(rf"(    {size}: {{\n)[^}}]*", rf"\1{lines}    ", text), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype", choices=("bfloat16", "float32"))
    parser.add_argument("times", type=Path)
    given = parser.parse_args()
    records = [json.loads(line) for line in given.times.read_text("utf-8").splitlines()]
    plan = plan_for("matmul", given.dtype, [])
    model, is_fitted = Model(plan, records), np.arange(len(records)) % 5 > 0
    point = least_squares(model.errors, model.initial, args=(is_fitted,), max_nfev=15).x
    point = minimize(model.objective, point, (is_fitted,), options={"maxiter": 60}).x
    losses = model.losses[model.choices(point)]
    for title, lost in (("fitted", losses[is_fitted]), ("left out", losses[~is_fitted])):
        mean, worst = np.expm1([lost.mean(), lost.max()])
        print(f"{len(lost)} {title}: {mean:.1%} slower than the best, and at worst {worst:.0%}")
    shared, own = model.constants(point)
    rewrite_timings(plan.dtype.bytes, shared, dict(zip(model.kernels, own, strict=True)))


if __name__ == "__main__":
    main()
