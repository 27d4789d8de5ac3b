"""swizgen: a shared-memory layout compiler for NVIDIA GPUs."""

from swizgen import generated, ops
from swizgen.api.analyze import Analysis, analyze
from swizgen.api.bench import Benchmark, bench
from swizgen.api.emit import Emission, emit
from swizgen.api.prove import prove
from swizgen.api.show import Picture, show
from swizgen.api.solve import Solution, solve
from swizgen.api.trace import trace
from swizgen.api.verify import Verification, verify
from swizgen.banks.model import wavefronts
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.pipeline.build import ProofError
from swizgen.proof.result import Proof
from swizgen.trace.report import Trace

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Benchmark",
    "Emission",
    "InputError",
    "Picture",
    "Proof",
    "ProofError",
    "Solution",
    "SwizgenError",
    "Trace",
    "UnavailableError",
    "Verification",
    "analyze",
    "bench",
    "emit",
    "generated",
    "ops",
    "prove",
    "show",
    "solve",
    "trace",
    "verify",
    "wavefronts",
]
