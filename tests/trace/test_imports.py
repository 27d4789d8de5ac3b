"""`swizgen.trace` is both a package and a function, and other commands load little of it."""

import subprocess
import sys

import pytest

from tests.support import ROOT


def run_python(source):
    subprocess.run([sys.executable, "-c", source], cwd=ROOT, check=True)


@pytest.mark.parametrize("first", ["swizgen", "swizgen.trace.tracing"])
def test_trace_is_the_function_after_any_order_of_imports(first):
    run_python(
        f"import {first}, swizgen.trace, swizgen.trace.solving; from swizgen import trace\n"
        "assert callable(trace) and swizgen.trace is trace"
    )


def test_the_command_line_imports_neither_the_emulator_nor_pyelftools():
    run_python(
        "import sys, swizgen.cli.commands\n"
        "assert not {'swizgen.sass', 'elftools'} & sys.modules.keys()"
    )
