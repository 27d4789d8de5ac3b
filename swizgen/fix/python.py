"""This module lists what may be changed in a kernel written in Python, and compiles the changes."""

import ast
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate, Target
from swizgen.fix.gluon import list_gluon_candidates
from swizgen.fix.library_swizzles import rank_cute_swizzles, require_all_ran, require_plain_accesses
from swizgen.fix.numba import list_numba_targets
from swizgen.fix.python_source import PythonSource, read_integers
from swizgen.fix.subjects import Subject, mirror
from swizgen.layout.gf2 import Swizzle
from swizgen.source.files import SourceFile
from swizgen.trace.build import Options
from swizgen.trace.frontends.opening import open_python
from swizgen.trace.frontends.traceable import Traceable
from swizgen.trace.request import Request
from swizgen.trace.tracing import Run

_RAW_ADDRESSES = "toint", "llvm_ptr", "inline_asm"  # in CuTe DSL
_KEEPS_ORDER = "A layout's `order` is kept. `swizgen solve` tries others, on the kernel's .ttgir."


class PythonSubject(Subject):
    """This is a kernel in Python. With no `path` it is an object, and only its arguments change."""

    def __init__(
        self,
        before: Run,
        name: str | None,
        symbol: str,
        request: Request,
        path: Path | None,
        kernel: Traceable,
        options: Options,
    ) -> None:
        super().__init__(before, name, symbol, request)
        self.source = PythonSource(path) if path else None
        self.kernel, self.options = kernel, options

    @property
    def files(self) -> Mapping[str, SourceFile]:
        return {str(self.source.file.path): self.source.file} if self.source else {}

    def open_copy(self, folder: Path) -> Traceable:
        if not self.source:
            return self.kernel
        path = self.source.file.path
        return open_python(path, self.options, mirror(folder, path)).pick(self.name)

    def list_targets(self) -> list[Target]:
        run, build = self.before, self.before.kernel.build
        names = tuple(each.name for each in run.trace.arrays)
        limits = list[str]()
        try:
            if build.compiler == "Triton" or not self.source:
                found = list_gluon_candidates(run, self.source, self.request.args)
                limits.append(_KEEPS_ORDER)
            elif "shared.array" in self.source.file.text:
                return list_numba_targets(run, self.source)
            else:
                found = _list_dsl_candidates(run, self.source)
            if not any(found):
                raise InputError("no other swizzle would save a wavefront.")
        except InputError as error:
            reason = f"Its layouts are left as they are, since {error}"
            return [Target(names, obstacles=[reason, *limits])]
        return [Target(names, each, limits) for each in found if each]


def _list_dsl_candidates(run: Run, source: PythonSource) -> list[list[Candidate]]:
    """Return new parameters for each `make_swizzle` of CuTe DSL."""
    require_plain_accesses(run)
    require_all_ran(run)
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Attribute) and node.attr in _RAW_ADDRESSES:
            raise InputError(f"{source.locate(node)} takes a plain address, which has no layout.")
    sites = defaultdict[Swizzle, list[list[ast.expr]]](list)  # equal ones change together
    for given in source.list_calls("make_swizzle", "b m s"):
        if not (numbers := read_integers([given.get(each) for each in "bms"])):
            raise InputError("it has a make_swizzle that is not written in numbers.")
        sites[Swizzle(*numbers)].append([given[each] for each in "bms"])
    found = list[list[Candidate]]()
    for old, calls in sites.items():
        found.append([])
        for new, saved in rank_cute_swizzles(run, old).items():
            edits = tuple(edit for nodes in calls for edit in source.replace_numbers(nodes, new))
            found[-1].append(Candidate("layout", f"{new} in place of {old}", saved, edits, None))
    if not found:
        raise InputError("the file has no make_swizzle.")
    return found
