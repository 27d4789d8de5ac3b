"""Call a function in a Python process of its own, where it may crash or change global state.

multiprocessing is no substitute: it forks this process's state, or imports the user's script again.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from swizgen.errors import SwizgenError

Arguments = TypeVarTuple("Arguments")
Returned = TypeVar("Returned")

_ROOT = str(Path(__file__).parents[2])
_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


class CrashError(SwizgenError):
    """The child ended with no result."""


def call_in_child(function: Callable[[*Arguments], Returned], *arguments: *Arguments) -> Returned:
    """Return `function(*arguments)`, or raise its SwizgenError. All of them must pickle."""
    # An empty entry, as a notebook has, is the working folder. This copy of swizgen must be found,
    # but site-packages must not come before the standard library.
    search = [each for each in sys.path if each and isinstance(each, str)]
    search = search if _ROOT in search else [_ROOT, *search]
    command, job = [sys.executable, "-P", "-c", _SCRIPT, *search], (function, arguments)
    child = subprocess.run(command, input=pickle.dumps(job), capture_output=True, check=False)
    if child.returncode:
        log = child.stderr.decode(errors="replace")
        raise CrashError(f"{function.__name__} ended with status {child.returncode}.\n{log}")
    result: Returned | SwizgenError = pickle.loads(child.stdout)
    if isinstance(result, SwizgenError):
        raise result
    return result


def _serve() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except SwizgenError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
