"""`emit`: a proved layout, or a whole kernel, written as source files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from swizgen.api.analyze import Counts
from swizgen.api.memory import SharedMemory, choose_arch, collect_results
from swizgen.arch import Arch
from swizgen.banks.report import AccessCost
from swizgen.description import values
from swizgen.description.model import Description, MemoryDescription
from swizgen.description.reader import Flags, Source, read_input, takes_flags
from swizgen.emit.build import build
from swizgen.emit.files import write_files
from swizgen.emit.notes import emission_notes, sibling_notes
from swizgen.emit.storage import render_struct
from swizgen.emit.targets import parse_target, render_files
from swizgen.errors import InputError
from swizgen.kernels import DESIGNS
from swizgen.kernels.plan import load_family
from swizgen.layout.layout import Layout
from swizgen.proof.result import Proof


@dataclass(frozen=True, repr=False)
class Emission(Counts):
    """What `emit` wrote, and what it costs. `Emission(proof)` stands for nothing written."""

    _KEYS = f"{Counts._KEYS} optimal family files unchanged"
    _SHOWN = f"{Counts._SHOWN} files"
    _REPORT = "report:emission_lines"

    proof: Proof | None  # None for a kernel that has no shared tile
    files: tuple[Path, ...] = ()
    accesses: tuple[AccessCost, ...] = ()
    notes: tuple[str, ...] = ()
    optimal: bool | None = None  # these two are the solver's, and None for a layout that was given
    family: str | None = None
    unchanged: tuple[Path, ...] = ()  # the `files` that already had this text, and were not touched
    sources: Mapping[str, str] = field(default_factory=dict)  # each file's text, by its name

    @property
    def layout(self) -> Layout | None:
        return None if self.proof is None else self.proof.layout


@takes_flags
def emit(
    description: Source = None,
    *,
    out: str | os.PathLike[str] | None = None,
    target: str = "cuda",
    arch: str | None = None,
    force: bool = False,
    **flags: Unpack[Flags],
) -> Emission | Any:
    """Prove a layout, then write it into the folder `out`, with a kernel if one is named.

    `.sources` has each file's text, and without `out` nothing is written. `target` is "cuda",
    "ptx", "triton" or "cute". A description of several arrays gives a SharedMemory.
    `arch` is by default the target of a .ttgir file, or else "sm_90".
    Raises ProofError if the proof fails, and InputError if the target cannot express the layout.
    If it raises anything, no file has changed.

    >>> "constexpr int rows = 8;" in emit(dtype="f32", tile="8x32").sources["tile.cuh"]
    True
    """
    target = parse_target(target)
    folder = None if out is None else _folder(out)
    described = read_input(description, **flags)
    architecture = choose_arch(described, arch)
    result: Emission | SharedMemory
    if isinstance(described, MemoryDescription):
        result = _render_memory(described, target, architecture, folder, flags)
    else:
        result = _render_tile(described, target, architecture, folder)
    if folder is None:
        return result
    paths, unchanged = write_files(folder, result.sources, force=force)
    return replace(result, files=paths, unchanged=unchanged)


def _render_tile(described: Description, target: str, arch: Arch, folder: Path | None) -> Emission:
    built = build(described, arch)
    files = render_files(built, target, arch)
    notes = [*emission_notes(built, described, target, arch, files)]
    notes += sibling_notes(built, folder, replaced=files) if folder else []
    optimal, family = (built.solved.optimal, built.solved.family) if built.solved else (None, None)
    return Emission(built.tile_proof, (), built.costs, tuple(notes), optimal, family, (), files)


def _render_memory(
    memory: MemoryDescription, target: str, arch: Arch, folder: Path | None, flags: Flags
) -> SharedMemory:
    """Return each array's files; and a header with the struct, unless Triton places the arrays."""
    tiles = [_render_tile(array.description, target, arch, folder) for array in memory.arrays]
    result, storage = collect_results(memory, arch, tiles)
    if result.fits is False:
        raise InputError(
            f"the arrays take {result.bytes:,} bytes. {arch.describe_limit()}\n"
            "Use fewer stages or smaller tiles, give one an alias, or name another --arch."
        )
    sources = {name: text for tile in tiles for name, text in tile.sources.items()}
    if storage is None or target == "triton":
        note = "There is no struct: Triton places the arrays itself."
        return replace(result, sources=sources, notes=(*result.notes, note))
    suffix = "" if target == "cuda" else f"_{target}"
    here = folder or (memory.path and memory.path.parent)
    source = os.path.relpath(memory.path, here) if memory.path else "DESCRIPTION.toml"
    arguments = [source, *_spell_flags(flags), "--target", target, "--arch", arch.name]
    return replace(result, sources=render_struct(memory, storage, suffix, arguments) | sources)


def _spell_flags(flags: Flags) -> Iterator[str]:
    """Yield the keywords as the command line takes them. An access's table has no spelling."""
    yield from (f"-D{name}={value}" for name, value in (flags.get("constants") or {}).items())
    for key, value in flags.items():
        if value is None or key in ("constants", "name"):
            continue
        yield f"--{key.replace('_', '-')}"
        if key in ("dtype", "layout"):
            yield values.dtype(value).name if key == "dtype" else values.layout(value)
        else:
            parts = [value] if isinstance(value, Mapping) else values.as_list(value)
            yield ",".join("TABLE" if isinstance(x, Mapping) else str(x) for x in parts)


def emit_standard(out: str | os.PathLike[str]) -> None:
    """Write what `generated/` holds."""
    for family in map(load_family, DESIGNS):
        for dtype, design in family.standard:
            emit(kernel=family.name, design=design, dtype=dtype, out=out, force=True)


def _folder(out: str | os.PathLike[str]) -> Path:
    folder = values.path(out, "out")
    if folder.suffix.lower() in (".cuh", ".cu", ".h", ".py", ".ptx") and not os.path.isdir(folder):
        raise InputError(f"out: {folder} is a file's name. Give a folder, and use --name for that.")
    return folder
