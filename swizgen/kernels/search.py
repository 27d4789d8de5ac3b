"""A search that a launcher makes among ways to run a call, for the one that costs least."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import itemgetter
from types import CodeType
from typing import Any

from swizgen.expr.parse import parse
from swizgen.expr.printers import to_python
from swizgen.expr.tree import Var

Table = Sequence[Mapping[str, int]]  # every row has the same columns

_FUNCTIONS = {"__builtins__": {"min": min, "max": max, "bool": bool}}


@dataclass(frozen=True)
class Search:
    """A candidate is one row of each table. The first with the least `cost` wins.

    Terms are C expressions in the call's variables, the tables' columns and earlier terms. The last
    is `cost`. The launches may use the winner's `results`, which are zero if there is no winner.
    """

    tables: Mapping[str, Table]  # each by the name of one row
    terms: Mapping[str, str]
    conditions: tuple[str, ...]  # a candidate is dropped as soon as one of these terms is zero
    results: tuple[str, ...]  # of the columns and terms

    @property
    def names(self) -> tuple[str, ...]:
        return (*(column for rows in self.tables.values() for column in rows[0]), *self.terms)

    @cached_property
    def _steps(self) -> list[tuple[str, CodeType, bool]]:
        """Compile the terms, which are a planner's own. Walking their trees is far slower."""
        steps = []
        for name, text in self.terms.items():
            term = parse(text, {word: Var(word) for word in re.findall(r"[a-z]\w*", text)})
            steps.append((name, compile(to_python(term), name, "eval"), name in self.conditions))
        return steps

    def candidates(self, variables: Mapping[str, int]) -> Iterator[dict[str, Any]]:
        """Yield the variables, columns and terms of each candidate that meets the conditions."""
        known: dict[str, Any] = dict(variables)
        for rows in product(*self.tables.values()):
            for row in rows:
                known |= row
            for name, code, is_condition in self._steps:
                known[name] = value = eval(code, _FUNCTIONS, known)
                if is_condition and not value:
                    break
            else:
                yield dict(known)

    def run(self, variables: Mapping[str, int]) -> dict[str, int]:
        """Return the results, as the emitted launchers find them."""
        best = min(self.candidates(variables), key=itemgetter("cost"), default={})
        return {name: int(best.get(name, 0)) for name in self.results}
