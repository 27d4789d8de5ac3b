"""The standard kernels, ready to import: `swizgen.generated.transpose_f32` and its siblings.

Each is the output of `swizgen emit`. Importing one needs no GPU; calling it needs CuPy.
"""

from importlib import import_module
from types import ModuleType

from swizgen.resources import GENERATED

__path__ = [str(GENERATED)]


def __getattr__(name: str) -> ModuleType:
    if not (GENERATED / f"{name}.cu").is_file():
        raise AttributeError(f"swizgen.generated has no kernel {name!r}")
    return import_module(f"{__name__}.{name}")
