"""Compiling emitted transposes for the CPU, against the stand-in for CUDA in this folder."""

import re
from pathlib import Path

from tests.support import run, tool

SANITIZED = ["-fsanitize=address,alignment", "-fno-sanitize-recover=all"]


def for_cpu(source):
    """Return `source` with plain C++ in place of inline PTX and of dynamic shared memory."""
    source = source.replace(
        "extern __shared__ uint4 storage[];", "uint4* storage = dynamic_shared;"
    )
    for function, body in [
        ("void store_shared", "*reinterpret_cast<uint4*>(to) = v;"),
        ("uint4 load_shared", "return *reinterpret_cast<const uint4*>(from);"),
    ]:
        source = re.sub(rf"(?s)({function}\(.*?\) {{).*?\n}}", rf"\1 {body} }}", source)
    return source


def build(folder, main, *flags):
    """Compile the program whose source is `main`. It may include the kernels in `folder`."""
    for path in folder.glob("*.cu"):
        path.write_text(for_cpu(path.read_text()))
    (folder / "main.cpp").write_text(main)
    options = [
        "-std=c++17",
        "-rdynamic",
        f"-I{Path(__file__).parent}",
        "-include",
        "cuda_runtime_api.h",
    ]
    run(tool("g++"), *options, *flags, "main.cpp", "-o", "main", cwd=folder)
    return folder / "main"
