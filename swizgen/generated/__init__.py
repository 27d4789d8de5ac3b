"""The standard kernels, ready to import: `swizgen.generated.transpose_f32` and so on.

Each is the output of `swizgen emit`. Importing one needs no GPU; calling it needs CuPy or
PyTorch.
"""

from importlib import import_module
from types import ModuleType

from swizgen.resources import GENERATED

__path__ = [str(GENERATED)]


def __getattr__(name: str) -> ModuleType:
    if name not in (kernels := __dir__()):
        raise AttributeError(
            f"swizgen.generated has no kernel {name!r}. It has {', '.join(kernels)}."
        )
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted(path.stem for path in GENERATED.glob("*.cu"))
