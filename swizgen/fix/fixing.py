"""This module finds the best patch for a subject, and assembles the Fix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from swizgen.fix.candidates import Target
from swizgen.fix.gpu_jobs import compare_on_gpu
from swizgen.fix.occupancy import count_blocks, count_shared_bytes
from swizgen.fix.report import Fix, FixedArray, Resources
from swizgen.fix.search import Progress, Search
from swizgen.fix.subjects import Subject
from swizgen.fix.trials import Trial, list_changed_kernels
from swizgen.text import format_first
from swizgen.trace.counting import MAX_KEPT_REQUESTS
from swizgen.trace.tracing import Run

_SHOWN = 3  # of the other kernels that a patch changes, or the accesses that are unknown
_WITHHELD = "The best patch is withheld, since on the GPU it changed the outputs."


def fix_subject(subject: Subject, write: bool, gpu: bool, progress: Progress) -> Fix:
    before = subject.before
    unchanged = Trial({}, before)
    if reasons := [*_explain_unchecked(before)]:
        return _report(before, unchanged, [], None, reasons)
    if before.trace.conflict_free:
        return _report(before, unchanged, [], None)
    progress("Reading the source")
    targets = subject.list_targets()
    search = Search(subject, targets, progress)
    if (best := search.find_best()) is None:
        return _report(before, unchanged, targets, search)
    check = None
    if gpu:
        progress("Running both versions on the GPU")
        check = compare_on_gpu(before, best.run)
    if check and check.identical is False:
        return replace(_report(before, unchanged, targets, search, [_WITHHELD]), gpu=check)
    patch = subject.make_patch([*best.choice.values()])
    if write:
        patch.write()
    return replace(
        _report(before, best, targets, search, [*_note_scope(before, best)]),
        patch=patch.diff,
        patch_bytes=patch.encode(),
        arguments={name: x for each in best.choice.values() for name, x in each.arguments.items()},
        gpu=check,
        files=tuple(each.path for each in patch.texts),
        written=write and bool(patch.texts),
    )


def _explain_unchecked(run: Run) -> Iterator[str]:
    """Yield why no patch could be checked, if that is so."""
    unknown = dict.fromkeys(f"{x.name}: {x.unknown}." for x in run.trace.accesses if x.unknown)
    yield from [*unknown][:_SHOWN]
    if run.trace.conflict_free:
        return
    if run.log.banks_only:
        yield "A patch can be checked only if every address is known. Give --input."
    if any(each.counted for each in run.log.list_groups()):
        yield f"It makes over {MAX_KEPT_REQUESTS:,} different requests. Give it a smaller problem."


def _note_scope(before: Run, best: Trial) -> Iterator[str]:
    yield from dict.fromkeys(note for each in best.choice.values() for note in each.notes)
    if others := list_changed_kernels(before, best.run):
        yield f"It was not traced for the other kernels that it changes: {format_first(others, _SHOWN)}"


def _report(
    before: Run,
    best: Trial,
    targets: Sequence[Target],
    search: Search | None,
    notes: Sequence[str] = (),
) -> Fix:
    old, new, arrays = before.trace, best.run.trace, []
    patched = {each.name: each for each in new.arrays}
    for array in old.arrays:
        own, after = [x for x in targets if array.name in x.arrays], patched.get(array.name, array)
        is_changed = (array.wavefronts, array.ideal) != (after.wavefronts, after.ideal)
        changes = (
            best.choice[x].layout
            for x in own
            if x in best.choice and (is_changed or len(x.arrays) == 1)
        )
        ideal = min(array.ideal, after.ideal)
        said = [y for x in own for y in (*x.obstacles, *(search.rejected[x] if search else ()))]
        obstacles = tuple(dict.fromkeys(said)) if after.wavefronts > ideal else ()
        arrays.append(
            FixedArray(
                array.name, array.wavefronts, after.wavefronts, ideal, tuple(changes), obstacles
            )
        )
    counts = (
        old.wavefronts,
        new.wavefronts,
        min(old.counted[1], new.counted[1]) if old.complete else None,
    )
    resources = _measure(before), _measure(best.run)
    return Fix(
        old.kernel, old.arch, old.block, *counts, tuple(arrays), *resources, (*notes, *old.notes)
    )


def _measure(run: Run) -> Resources:
    return Resources(count_shared_bytes(run), run.kernel.entry.registers, count_blocks(run))
