"""This module lists what may be changed in a kernel written in Python, and compiles the changes."""

from collections.abc import Mapping
from pathlib import Path

from swizgen.errors import InputError
from swizgen.fix.candidates import Target
from swizgen.fix.cute_dsl import list_dsl_candidates
from swizgen.fix.gluon import list_gluon_candidates
from swizgen.fix.numba import list_numba_targets
from swizgen.fix.python_source import PythonSource
from swizgen.fix.subjects import Subject, mirror
from swizgen.source.files import SourceFile
from swizgen.trace.build import Options
from swizgen.trace.frontends.opening import open_python
from swizgen.trace.frontends.traceable import Traceable
from swizgen.trace.request import Request
from swizgen.trace.tracing import Run

_NUMBA_ARRAY = "_cudapy_smem"  # in the name of each of Numba's shared arrays


class PythonSubject(Subject):
    """With no `path`, `kernel` was given as an object, and only its arguments can change."""

    def __init__(
        self,
        before: Run,
        name: str | None,
        symbol: str,
        request: Request,
        path: Path | None,
        kernel: Traceable,
        options: Options,
    ) -> None:
        super().__init__(before, name, symbol, request)
        self.source = PythonSource(path) if path else None
        self.kernel, self.options = kernel, options

    @property
    def files(self) -> Mapping[str, SourceFile]:
        return {str(self.source.file.path): self.source.file} if self.source else {}

    def open_copy(self, folder: Path) -> Traceable:
        if not self.source:
            return self.kernel
        path = self.source.file.path
        return open_python(path, self.options, mirror(folder, path)).pick(self.name)

    def list_targets(self) -> list[Target]:
        run, build = self.before, self.before.kernel.build
        names = tuple(each.name for each in run.trace.arrays)
        try:
            if build.compiler == "Triton" or not self.source:
                found = list_gluon_candidates(run, self.source, self.request.args)
            elif _NUMBA_ARRAY in build.ptx:
                return list_numba_targets(run, self.source)
            else:
                found = list_dsl_candidates(run, self.source)
            if not any(found):
                raise InputError("no other swizzle would save a wavefront.")
        except InputError as error:
            return [Target(names, obstacles=[f"Its layouts are left as they are, since {error}"])]
        return [Target(names, each) for each in found if each]
