"""Whether the files of one name, for the different targets, hold the same map."""

from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from swizgen.codegen.stamp import command_in
from swizgen.description.reader import describe
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.pipeline.build import Build, build
from swizgen.pipeline.command import layout_flags_in

_ENDINGS = (".cuh", ".ptx", "_triton.py", "_cute.cuh")  # one for each target


def disagreements(built: Build, folder: Path, replaced: Container[str]) -> Iterator[str]:
    """A writer from one and a reader from another would give wrong results, and no error."""
    from swizgen.proof.equality import same_map  # it needs SymPy, which is slow to import

    for name in () if built.plan else (built.name + ending for ending in _ENDINGS):
        ours, theirs = built.layout, None if name in replaced else _layout_in(folder / name)
        if theirs and not (_extents(theirs) == _extents(ours) and same_map(ours, theirs)):
            yield (
                f"{folder / name} holds ANOTHER layout: {theirs.tile}, {theirs.notation}. "
                "If it is for the same tile, emit it again with this one."
            )


def _extents(layout: Layout) -> tuple[object, ...]:
    return layout.tile, layout.stages, layout.stages > 1 and layout.stage_bytes


def _layout_in(file: Path) -> Layout | None:
    """None unless swizgen wrote it, for a tile with no kernel."""
    with suppress(OSError, InputError):
        command = command_in(file.read_bytes()) if file.is_file() else None
        if flags := command and layout_flags_in(command):
            return build(describe(flags)).layout
    return None
