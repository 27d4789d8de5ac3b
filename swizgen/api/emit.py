"""`emit`: a proved layout, or a whole kernel, written as source files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from swizgen.api.analyze import Counts
from swizgen.arch import parse_arch
from swizgen.banks.report import AccessCost
from swizgen.description import values
from swizgen.description.reader import Flags, Source, read_description
from swizgen.emit.build import build
from swizgen.emit.files import write_files
from swizgen.emit.notes import emission_notes, sibling_notes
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

    proof: Proof | None  # None for a kernel that has no shared tile
    files: tuple[Path, ...] = ()
    accesses: tuple[AccessCost, ...] = ()
    notes: tuple[str, ...] = ()
    optimal: bool | None = None  # these two are the solver's, and None for a layout that was given
    family: str | None = None
    unchanged: tuple[Path, ...] = ()  # the `files` that already had this text, and were not touched

    @property
    def layout(self) -> Layout | None:
        return None if self.proof is None else self.proof.layout


def emit(
    description: Source = None,
    *,
    out: str | os.PathLike[str],
    target: str = "cuda",
    arch: str = "sm_90",
    force: bool = False,
    **flags: Unpack[Flags],
) -> Emission:
    """Prove a layout, then write it into the folder `out`, with a kernel if one is named.

    `target` is "cuda", "ptx", "triton" or "cute". Raises ProofError if the proof fails, and
    InputError if the target cannot express the layout. If it raises anything, no file has changed.
    """
    target, architecture, folder = parse_target(target), parse_arch(arch), _folder(out)
    described = read_description(description, **flags)
    built = build(described, architecture)
    files = render_files(built, target, architecture)
    notes = [*emission_notes(built, described, target, architecture, files)]
    notes += sibling_notes(built, folder, replaced=files)
    paths, unchanged = write_files(folder, files, force=force)
    optimal, family = (built.solved.optimal, built.solved.family) if built.solved else (None, None)
    return Emission(built.tile_proof, paths, built.costs, tuple(notes), optimal, family, unchanged)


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
