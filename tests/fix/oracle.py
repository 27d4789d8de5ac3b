"""This checks a patch by running both versions on the CPU, with arguments that were not traced.

    python -m tests.fix.oracle 1000

checks the patches of that many generated kernels.
"""

import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import swizgen
from tests.fix.generator import THREADS, generate

HARNESS = Path(__file__).with_suffix(".cpp")
SANITIZED = "-w -fno-strict-aliasing -fsanitize=address,alignment -fno-sanitize-recover -pthread"


def find_difference(before, after, launch, block=THREADS, dynamic_bytes=1):
    """Return what went wrong, or nothing. `launch` is a call with `result`, `in`, `a` and `b`."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for version, source in ("before", before), ("after", after):
            (folder / f"{version}.cu").write_text(source.replace("extern __shared__", "extern"))
        macros = re.findall(r"#define (\w+)", before)
        (folder / "undefine.h").write_text("".join(f"#undef {each}\n" for each in macros))
        width, height = block if isinstance(block, tuple) else (block, 1)
        sizes = {"WIDTH_X": width, "THREADS": width * height, "DYNAMIC_BYTES": dynamic_bytes}
        defines = [f"-D{name}={value}" for name, value in (sizes | {"LAUNCH": launch}).items()]
        command = ["g++", *SANITIZED.split(), "-DOTHER_BUILD", *defines, "-I.", HARNESS]
        subprocess.run(command, cwd=folder, check=True)
        done = subprocess.run(
            folder / "a.out", capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
        )
    return (done.stdout + done.stderr)[:500] if done.returncode else ""


def check_generated(seed):
    """Return the kind of the patch, and what went wrong."""
    source, kernel = generate(seed)
    with TemporaryDirectory() as name:
        (path := Path(name, "k.cu")).write_text(source)
        options = {"block": THREADS, "args": {"a": 0, "b": seed % 2}, "inputs": {"in": "random:99"}}
        fix = swizgen.fix(path, kernel=kernel, write=True, no_gpu=True, **options)
        patched = path.read_text()
    if not fix.patch:
        return "none", ""
    columns = int(re.search(r"C(?: =)? (\d+)", source)[1])
    launch = f"{kernel}(result, in, a, b)"
    changes = str([each.changes for each in fix.arrays])
    kind = next((each for each in ("padding", "addresses") if each in changes), "subscripts")
    return kind, find_difference(source, patched, launch, THREADS, 4 * 32 * columns)


def main(count):
    kinds, wrong = Counter(), 0
    with ProcessPoolExecutor() as pool:
        for seed, (kind, difference) in enumerate(pool.map(check_generated, range(count))):
            kinds[kind] += 1
            wrong += bool(difference)
            if difference:
                print(f"seed {seed}: {difference}", flush=True)
    print(f"{count} kernels, with patches {dict(kinds)}; {wrong} changed results")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
