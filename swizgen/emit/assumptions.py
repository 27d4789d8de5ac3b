"""The notes on what a command's counts and verdicts assume."""

from collections.abc import Iterator, Sequence

from swizgen.arch import WITH_TCGEN05, WORD, Arch
from swizgen.banks.report import AccessCost
from swizgen.description.model import Description
from swizgen.kernels.plan import Plan
from swizgen.proof.result import Proof
from swizgen.text import join_words, pluralize


def assumption_notes(
    description: Description, plan: Plan | None, costs: Sequence[AccessCost], proof: Proof | None
) -> tuple[str, ...]:
    """Return what the counts assume, where that is not what the user described."""
    if plan or proof is None:
        return (*description.notes, *(plan.notes if plan else ()))
    notes = layout_notes(description, proof)
    if description.accesses or not description.requests:
        return (*notes, *_note_sources(costs, description), *_note_atomics(costs, description))
    size = description.requests[0].bytes
    return (
        *notes,
        "No access is given, so accesses along rows and down columns are assumed, "
        f"{pluralize(size, 'byte')} a lane. Give your kernel's, such as --access fill,ldmatrix.",
    )


def layout_notes(description: Description, proof: Proof) -> tuple[str, ...]:
    """Return the notes on a layout, which hold whether or not anything is counted."""
    return (
        *description.notes,
        *_note_direction(description, proof),
        *_note_transposes(description),
        *_note_boxes(description, proof),
        *_note_blackwell(description, proof),
    )


def note_missing_features(
    description: Description, proof: Proof, arch: Arch, uses_tma: bool
) -> Iterator[str]:
    """Say what the description uses that an architecture lacks."""
    features = ["no TMA and no wgmma"] if uses_tma and not arch.supports("tma") else []
    for feature in _list_blackwell_features(description, proof):
        in_range = arch.number in WITH_TCGEN05 or "tcgen05" not in feature
        if arch.number < WITH_TCGEN05.start or not in_range:
            features.append(f"no {feature.replace('this', 'such')}")
    return (f"{arch.name} has {each}. The offsets hold all the same." for each in features)


def _list_blackwell_features(description: Description, proof: Proof) -> list[str]:
    instructions = (access.instruction for access in description.accesses)
    features = [each.name for each in instructions if each.needs_blackwell]
    if "tma" in description.units and proof.tensor_map and proof.tensor_map.needs_blackwell:
        features.append("this tensor map")
    return [*dict.fromkeys(features)]


def _note_direction(description: Description, proof: Proof) -> Iterator[str]:
    axis = None if proof.aligned or description.swizzle_size else proof.layout.contiguous_axis
    if axis not in (None, description.vector_axis % len(proof.shape)):
        yield (
            f"This layout is contiguous along axis {axis}. If the vectors run that way too, "
            f"give --vector-axis {axis}."
        )


def _note_transposes(description: Description) -> Iterator[str]:
    dtype = description.element
    for access in description.accesses:
        if (bits := access.instruction.transposed_bits) not in (0, dtype.bits):
            yield (
                f"{access.instruction.name} transposes only {bits}-bit elements. Its count holds, "
                f"but {access.name!r} will not transpose a matrix of {dtype.name}."
            )


def _note_boxes(description: Description, proof: Proof) -> Iterator[str]:
    found = proof.tensor_map if "tma" in description.units else None
    if found and found.box_bytes == found.row_bytes and found.boxes > found.grid[found.axes[0]]:
        yield (
            f"TMA can write this only a line at a time, in {found.boxes:,} boxes. "
            "`swizgen solve` finds a layout that takes larger ones."
        )


def _note_blackwell(description: Description, proof: Proof) -> Iterator[str]:
    if bits := description.element.packed_bits:
        yield (
            f"Each 16 elements of {description.element.name} fill the first {2 * bits} of 16 "
            "bytes. Offsets count bytes, so only those of every 16th element are exact."
        )
    if features := _list_blackwell_features(description, proof):
        yield (
            f"Not run: only Blackwell has {join_words(features)}. The rules follow CUTLASS's "
            "headers, and the banks are taken to be as on an H100."
        )


def _note_sources(costs: Sequence[AccessCost], description: Description) -> Iterator[str]:
    if copies := [cost for cost in costs if cost.accuracy != "exact"]:
        is_bound = all(cost.accuracy == "lower bound" for cost in copies)
        fix = (
            f" Give {copies[0].name!r} the pitch of its matrix in elements, "
            f"as in source_pitch={description.view.cols}."
        )
        yield (
            f"With no source, cp.async is counted only on its shared side, which is "
            f"{'a lower bound' if is_bound else 'an estimate'}.{'' if description.is_ir else fix}"
        )


def _note_atomics(costs: Sequence[AccessCost], description: Description) -> Iterator[str]:
    for cost in (each for each in costs if each.op == "atom.add"):
        if cost.bytes > WORD or description.element.name.startswith(("f", "bf")):
            yield (
                f"On an H100, an atomic add of a float or of 8 bytes is a loop around a "
                f"compare-and-swap. For such a type, describe {cost.name!r} as atom.cas."
            )
