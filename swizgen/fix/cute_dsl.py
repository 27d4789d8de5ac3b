"""This module proposes new parameters for each `make_swizzle` in a CuTe DSL kernel's file."""

import ast

from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate
from swizgen.fix.library_swizzles import rank_cute_swizzles, require_all_ran, require_plain_accesses
from swizgen.fix.python_source import PythonSource, read_integers
from swizgen.layout.gf2 import Swizzle
from swizgen.trace.tracing import Run

_PARAMETERS = "b m s"
_RAW = "toint", "llvm_ptr", "inline_asm"


def list_dsl_candidates(run: Run, source: PythonSource) -> list[list[Candidate]]:
    require_plain_accesses(run)
    require_all_ran(run)
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Attribute) and node.attr in _RAW:
            raise InputError(f"{source.locate(node)} takes a plain address, which has no layout.")
    found = []
    for given in source.list_calls("make_swizzle", _PARAMETERS):
        if numbers := read_integers([given.get(each) for each in _PARAMETERS.split()]):
            old, nodes = Swizzle(*numbers), [given[each] for each in _PARAMETERS.split()]
            found.append(
                [
                    Candidate(
                        "layout",
                        f"{new} in place of {old}",
                        saved,
                        source.replace_numbers(nodes, new),
                        None,
                    )
                    for new, saved in rank_cute_swizzles(run, old).items()
                ]
            )
    if not found:
        raise InputError("the file has no make_swizzle that is written in numbers.")
    return found
