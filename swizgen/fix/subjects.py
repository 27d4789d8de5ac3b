"""A subject is a traced kernel whose source can be edited, and compiled again from a copy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.arithmetic import round_up
from swizgen.fix.candidates import Candidate, Target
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
    """`name` is what picked the kernel, and `symbol` what a recording knows it by."""

    def __init__(self, before: Run, name: str | None, symbol: str, request: Request) -> None:
        self.before, self.name, self.symbol, self.request = before, name, symbol, request

    @property
    @abstractmethod
    def files(self) -> Mapping[str, SourceFile]:
        """These are the user's own, by path."""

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
        arguments = {name: x for each in candidates for name, x in each.arguments.items()}
        request = replace(self.request, args={**self.request.args, **arguments})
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
    return folder / path.relative_to(path.anchor)
