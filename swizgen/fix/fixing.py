"""This module finds the best patch for a subject, and assembles the Fix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf

from swizgen.fix.candidates import Pattern, Target, merge_arguments
from swizgen.fix.gpu_jobs import compare_on_gpu
from swizgen.fix.report import Fix, FixedArray, Resources
from swizgen.fix.search import Progress, Search
from swizgen.fix.subjects import Subject, count_blocks_per_sm, count_shared_bytes
from swizgen.fix.trials import Trial, list_changed_kernels
from swizgen.text import format_first
from swizgen.trace.counting import MAX_KEPT_REQUESTS
from swizgen.trace.report import TracedArray
from swizgen.trace.tracing import Run

_SHOWN = 3  # of the other kernels that a patch changes, or the accesses that are unknown


def fix_subject(subject: Subject, write: bool, gpu: bool, progress: Progress) -> Fix:
    before = subject.before
    unchanged = Trial({}, before)
    if reasons := [*_explain_unchecked(before)]:
        return _report(before, unchanged, {}, reasons)
    if before.trace.conflict_free:
        return _report(before, unchanged, {})
    progress("Reading the source")
    targets = subject.list_targets()
    search = Search(subject, targets, progress)
    best = search.find_best()
    obstacles = {each: [*each.obstacles, *search.rejected[each]] for each in targets}
    if best is None:
        return _report(before, unchanged, obstacles)
    check = None
    if gpu:
        progress("Running both versions on the GPU")
        check = compare_on_gpu(before, best.run)
    if check and check.identical is False:
        note = f"The best patch is withheld, since on the GPU {check.failure}"
        return replace(_report(before, unchanged, obstacles, [note]), gpu=check)
    patch = subject.make_patch([*best.choice.values()])
    if write:
        patch.write()
    return replace(
        _report(before, best, obstacles, [*_note_scope(before, best)]),
        patch=patch.diff,
        patch_bytes=patch.encode(),
        arguments=merge_arguments(best.choice.values()),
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
        names = format_first(others, _SHOWN)
        yield f"Other kernels compile differently too, and were not traced: {names}"
    if "<" in before.trace.kernel:
        yield "It is checked only for the instances of the template that this file has."


def _note_shared_requests(run: Run) -> Iterator[str]:
    for each in run.trace.accesses:
        if not each.array and each.wavefronts != each.ideal:
            yield f"{each.name} conflicts between arrays, which no one array's layout decides."


def _report(
    before: Run,
    best: Trial,
    obstacles: Mapping[Target, Sequence[str]],
    notes: Sequence[str] = (),
) -> Fix:
    old, new = before.trace, best.run.trace
    arrays = tuple(_report_array(each, before, best, obstacles) for each in old.arrays)
    ideal = min(old.counted[1], new.counted[1]) if old.complete else None
    counts, was, now = (old.wavefronts, new.wavefronts, ideal), _measure(before), _measure(best.run)
    notes = *notes, *_note_shared_requests(best.run), *old.notes
    return Fix(old.kernel, old.arch, old.block, *counts, arrays, was, now, notes)


def _report_array(
    array: TracedArray, before: Run, best: Trial, obstacles: Mapping[Target, Sequence[str]]
) -> FixedArray:
    after = next((each for each in best.run.trace.arrays if each.name == array.name), array)
    own, ideal = [x for x in obstacles if array.name in x.arrays], min(array.ideal, after.ideal)
    is_moved = (array.wavefronts, array.ideal) != (after.wavefronts, after.ideal)
    applied = [x for x in own if x in best.choice and (is_moved or len(x.arrays) == 1)]
    groups = [x for x in before.log.list_groups() if [y.name for y in x.arrays] == [array.name]]
    pattern = Pattern(groups, 0, inf)
    unavoidable, sentences = pattern.least - pattern.ideal, list[str]()
    if after.wavefronts > ideal + unavoidable:
        sentences += (sentence for each in own for sentence in obstacles[each])
    if unavoidable:
        sentences.append(
            f"The sources of cp.async take {unavoidable} wavefronts more, in any layout."
        )
    counts = array.wavefronts, after.wavefronts, ideal, unavoidable
    changes = tuple(best.choice[each].layout for each in applied)
    return FixedArray(array.name, *counts, changes, tuple(dict.fromkeys(sentences)))


def _measure(run: Run) -> Resources:
    return Resources(count_shared_bytes(run), run.kernel.entry.registers, count_blocks_per_sm(run))
