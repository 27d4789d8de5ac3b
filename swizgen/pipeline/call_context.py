"""What the templates of a call's launchers need: its expressions and types in their languages."""

import inspect
import json
import re

from swizgen.codegen.python_syntax import to_python
from swizgen.expression.c_syntax import to_c
from swizgen.kernels import binding
from swizgen.kernels.call import Call
from swizgen.layout.dtypes import ARRAY_NAMES, C_NAMES


def call_context(call: Call) -> dict[str, object]:
    def in_cpp(text: str) -> str:
        return re.sub(rf"\b({'|'.join(call.numbers)})\b", r"p.\1", to_c(call.parsed(text)))

    return {
        "c_types": C_NAMES,
        "array_types": ARRAY_NAMES,
        "in_cpp": in_cpp,
        "in_python": lambda text: to_python(call.parsed(text)),
        "python": lambda sides: f"({json.dumps(sides)[1:-1]}{',' * (len(sides) == 1)})",
        "source_of": lambda name: inspect.getsource(getattr(binding, name)),
    }
