"""`analyze`: the wavefronts of each access under the layout in use."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from swizgen.api.memory import choose_arch, for_each_array
from swizgen.arch import Arch
from swizgen.banks.report import AccessCost, count_accesses, total_wavefronts
from swizgen.description.model import Description, MemoryDescription
from swizgen.description.reader import Flags, Source, read_input, takes_flags
from swizgen.emit.assumptions import assumption_notes, note_missing_features
from swizgen.emit.build import plan_with_tile
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.proof.prover import prove_layout, with_access_step
from swizgen.proof.result import Proof
from swizgen.results import Result
from swizgen.solver.solution import choose_layout, plain_layout


class Counts(Result):
    """What each access costs under a layout: the part that `analyze`, `solve` and `emit` share."""

    _KEYS = "wavefronts ideal conflict_free accesses notes"
    _SHOWN = "layout wavefronts ideal"

    proof: Proof | None
    accesses: tuple[AccessCost, ...]

    @property
    def wavefronts(self) -> int | None:
        """Return the total; or None if the layout loses data or fails an access, or has none."""
        return total_wavefronts(self.accesses)[0] if self.accesses else None

    @property
    def ideal(self) -> int | None:
        return total_wavefronts(self.accesses)[1] if self.accesses else None

    @property
    def conflict_free(self) -> bool:
        """Say whether `--check` passes."""
        return self.proof is None or (self.proof.proved and self.wavefronts == self.ideal)

    def to_dict(self) -> dict[str, Any]:
        proof = {"layout": None, **Proof.blank()} if self.proof is None else self.proof.to_dict()
        return proof | super().to_dict()


@dataclass(frozen=True, repr=False)
class Analysis(Counts):
    """A layout, whether it is sound, and what each access costs under it."""

    _KEYS = f"{Counts._KEYS} extra_bytes"
    _REPORT = "report:analysis_lines"

    proof: Proof
    accesses: tuple[AccessCost, ...]
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def extra_bytes(self) -> int:
        return self.layout.extra_bytes


# For several arrays these functions return a SharedMemory. That depends on a file's contents, so
# it is typed as Any, and a caller with one tile need not narrow the type.
@takes_flags
def analyze(
    description: Source = None, *, arch: str | None = None, **flags: Unpack[Flags]
) -> Analysis | Any:
    """Check the layout in use against each access, and count the wavefronts.

    With no layout given, that is row-major, or for a kernel the one it would be emitted with.
    A layout that fails does not raise: look at `.proof.proved`. A description of several arrays,
    or a .ttgir file, gives a SharedMemory, whose total is checked against `arch`.

    >>> analysis = analyze(dtype="f32", tile="32x32", access=["rows", "columns"])
    >>> analysis.wavefronts, analysis.ideal, analysis.accesses[1].worst.bank
    (1056, 64, 0)
    """
    return run_on_arch(read_input(description, **flags), arch, _analyze_tile)


def run_on_arch(
    described: Description | MemoryDescription,
    arch: str | None,
    command: Callable[[Description, Arch], Analysis],
) -> Any:
    """Run a command on a tile or on each array. If `arch` is named, note what it lacks."""

    def run(tile: Description, architecture: Arch) -> Analysis:
        result = command(tile, architecture)
        if arch is None:
            return result
        notes = [*note_missing_features(tile, result.proof, architecture, bool(tile.units))]
        if result.layout.bytes > architecture.shared_bytes:
            notes.append(architecture.describe_limit())
        return replace(result, notes=(*result.notes, *notes))

    if isinstance(described, MemoryDescription):
        return for_each_array(described, arch, run)
    return run(described, choose_arch(described, arch))


def _analyze_tile(description: Description, arch: Arch) -> Analysis:
    described, plan = plan_with_tile(description, arch)
    is_given = plan or described.layout or described.swizzle_size
    analysis = analyze_layout(described, None if is_given else plain_layout(described))
    described = described.under(analysis.layout)
    notes = assumption_notes(described, plan, analysis.accesses, analysis.proof)
    return replace(analysis, notes=notes)


def analyze_layout(description: Description, layout: Layout | None = None) -> Analysis:
    """Analyse `layout`, or the description's own. Vectors are checked only where lanes go."""
    layout = layout or choose_layout(description, chunk=1)[0]
    description = description.under(layout)
    if not description.requests:
        is_narrow = layout.tile.cols < description.chunk_elements
        problem = (
            "has rows narrower than a chunk"
            if is_narrow
            else "is too large for the default accesses"
        )
        with description.at("access"):
            raise InputError(f"a {layout.tile} tile {problem}. Give its accesses.")
    chunk = description.chunk_elements
    with description.at("layout"):
        proof = prove_layout(
            layout, chunk, description.units, with_sympy=False, axis=description.vector_axis
        )
    costs = count_accesses(proof.layout, description.requests, one_to_one=proof.bijective)
    return Analysis(with_access_step(proof, costs), costs)
