"""This module runs a kernel as it is or with a patch, and measures what it takes of an SM."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.arch import STATIC_SHARED_BYTES, count_resident_blocks, find_spec
from swizgen.arithmetic import round_up
from swizgen.fix.candidates import Candidate, Target, merge_arguments
from swizgen.fix.editing import find_project
from swizgen.fix.footprints import FootprintLog
from swizgen.fix.patches import Patch
from swizgen.source.files import SourceFile
from swizgen.trace.frontends.traceable import Traceable
from swizgen.trace.recordings import RecordedLaunch
from swizgen.trace.request import Request, run_bound
from swizgen.trace.tracing import Run


def run_logged(kernel: Traceable, symbol: str, request: Request) -> Run:
    return run_bound(kernel.bind(request.args, request.inputs), symbol, request, FootprintLog)


class Subject(ABC):
    """A subject is a traced kernel whose source can be edited, and compiled again from a copy.

    `name` is what picked the kernel, and `symbol` what a recording knows it by.
    """

    def __init__(self, before: Run, name: str | None, symbol: str, request: Request) -> None:
        self.before, self.name, self.symbol, self.request = before, name, symbol, request

    @property
    @abstractmethod
    def files(self) -> Mapping[str, SourceFile]:
        """These are the user's own source files, by path."""

    @abstractmethod
    def list_targets(self) -> list[Target]: ...

    @abstractmethod
    def open_copy(self, folder: Path) -> Traceable:
        """Open the kernel from copies of its files, each at its own path under `folder`."""

    def make_patch(self, candidates: Sequence[Candidate]) -> Patch:
        edits = [edit for each in candidates for edit in each.edits]
        main = next((each.path for each in self.files.values()), Path.cwd() / "kernel")
        return Patch.from_edits(self.files, edits, find_project(main))

    def run_patched(self, candidates: Sequence[Candidate]) -> Run:
        """Raise InputError if the edits overlap, or do not compile."""
        texts = self.make_patch(candidates).texts
        request = replace(self.request, args={**self.request.args, **merge_arguments(candidates)})
        if request.launches:  # as the patch rounds them up
            block = max(each.block for each in candidates)
            request = replace(request, launches=[_round_launch(x, block) for x in request.launches])
        with TemporaryDirectory(prefix="swizgen-") as name:
            folder = Path(name).resolve()
            for file in self.files.values():
                (copy := mirror(folder, file.path)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.encode(texts.get(file, file.text)))
            return run_logged(self.open_copy(folder), self.symbol, request)


def _round_launch(launch: RecordedLaunch, block: int) -> RecordedLaunch:
    return launch._replace(
        shared_bytes=launch.shared_bytes and round_up(launch.shared_bytes, block)
    )


def mirror(folder: Path, path: Path) -> Path:
    """Return where a file's copy goes, so that relative includes still find each other."""
    return folder / path.relative_to(path.anchor)


def find_dynamic_bytes(run: Run) -> int:
    """Return the launch's dynamic size if that is known, or else as much as the block reaches."""
    if (given := run.launch.geometry.shared_bytes) is not None:
        return given
    traced = filter(None, (each.requests for each in run.log.list_groups()))
    end = max((int(each.indices.max()) + each.bytes for each in traced), default=0)
    has_dynamic = any(each.dims is None for each in run.log.arrays)
    return max(end - run.kernel.entry.shared.stop, 0) if has_dynamic else 0


def count_shared_bytes(run: Run) -> int:
    return len(run.kernel.entry.shared) + find_dynamic_bytes(run)


def find_spare_bytes(run: Run) -> int:
    """Return how much static memory may be added, with no change to how the kernel is launched."""
    used, most = count_shared_bytes(run), find_spec(run.kernel.cubin.arch).shared_kib * 1024
    limit = STATIC_SHARED_BYTES if used <= STATIC_SHARED_BYTES else most
    return min(limit - used, STATIC_SHARED_BYTES - len(run.kernel.entry.shared))


def count_blocks_per_sm(run: Run) -> int | None:
    """Return the blocks that an SM holds, or None if its limits are not known."""
    kernel, threads = run.kernel, prod(run.trace.block)
    registers, size = kernel.entry.registers, count_shared_bytes(run)
    return count_resident_blocks(kernel.cubin.arch, threads, registers, size)
