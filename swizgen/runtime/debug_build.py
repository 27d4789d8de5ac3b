"""Compile with -G, in a process of its own.

After one build with -G, NVRTC 13.5 optimises every later build in that process differently: it
copies large parameters to local memory, for one.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from swizgen.errors import SwizgenError
from swizgen.runtime.compiler import compile_ptx


def compile_debug_ptx(
    source: str, headers: Mapping[str, str], arch: str, options: Sequence[str]
) -> str:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([source, headers, arch, ["-G", *options]]),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        encoding="ascii",
        errors="replace",
    )
    if done.returncode:
        raise SwizgenError(f"NVRTC could not compile with -G:\n{done.stderr}")
    return str(json.loads(done.stdout))


if __name__ == "__main__":
    json.dump(compile_ptx(*json.load(sys.stdin)), sys.stdout)
