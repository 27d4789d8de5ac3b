"""swizgen: a shared-memory layout compiler for NVIDIA GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING

from swizgen.errors import InputError, SwizgenError, UnavailableError

if TYPE_CHECKING:
    from swizgen import generated, ops
    from swizgen.api.analyze import Analysis, analyze
    from swizgen.api.bench import Benchmark, bench
    from swizgen.api.emit import Emission, emit
    from swizgen.api.fix import fix
    from swizgen.api.memory import SharedMemory
    from swizgen.api.prove import prove
    from swizgen.api.record import record
    from swizgen.api.show import Picture, show
    from swizgen.api.solve import Solution, solve
    from swizgen.api.trace import trace
    from swizgen.api.verify import Verification, verify
    from swizgen.banks.model import wavefronts
    from swizgen.emit.build import ProofError
    from swizgen.fix.report import Fix
    from swizgen.proof.result import Proof
    from swizgen.record.report import Recording
    from swizgen.trace.report import Trace, Traces

__version__ = "0.2.0"

__all__ = [
    "Analysis",
    "Benchmark",
    "Emission",
    "Fix",
    "InputError",
    "Picture",
    "Proof",
    "ProofError",
    "Recording",
    "SharedMemory",
    "Solution",
    "SwizgenError",
    "Trace",
    "Traces",
    "UnavailableError",
    "Verification",
    "analyze",
    "bench",
    "emit",
    "fix",
    "generated",
    "ops",
    "prove",
    "record",
    "show",
    "solve",
    "trace",
    "verify",
    "wavefronts",
]

# Each name is imported when it is first used, so that a command loads only what it needs.
_MODULES = {
    "api.analyze": ("Analysis", "analyze"),
    "api.bench": ("Benchmark", "bench"),
    "api.emit": ("Emission", "emit"),
    "api.fix": ("fix",),
    "api.memory": ("SharedMemory",),
    "api.prove": ("prove",),
    "api.record": ("record",),
    "api.show": ("Picture", "show"),
    "api.solve": ("Solution", "solve"),
    "api.trace": ("trace",),
    "api.verify": ("Verification", "verify"),
    "banks.model": ("wavefronts",),
    "emit.build": ("ProofError",),
    "fix.report": ("Fix",),
    "proof.result": ("Proof",),
    "record.report": ("Recording",),
    "trace.report": ("Trace", "Traces"),
}

# These packages are named after public functions. Python binds a package to its name here only on
# its first import, so that is done now and undone, and the name is left to the function.
for _package in ("emit", "fix", "record", "trace"):
    import_module(f"swizgen.{_package}")
    globals().pop(_package, None)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in ("generated", "ops"):
            return import_module(f"swizgen.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"swizgen.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'swizgen' has no attribute {name!r}")
