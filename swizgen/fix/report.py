"""These are the results of `fix`. Each count is from a trace of compiled code."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from swizgen.arch import Threads
from swizgen.results import Result
from swizgen.text import escape_controls


@dataclass(frozen=True)
class FixedArray:
    name: str
    before: int
    after: int
    ideal: int
    unavoidable: int  # wavefronts above the ideal that no layout removes
    changes: tuple[str, ...]  # what the patch does to its layout
    obstacles: tuple[str, ...]  # why conflicts remain


@dataclass(frozen=True)
class Resources:
    shared_bytes: int
    registers: int  # of a thread
    blocks_per_sm: int | None  # None for a GPU whose limits are not known


@dataclass(frozen=True)
class GpuCheck:
    """This is the result of launching both versions on the same inputs, or why that failed."""

    device: str | None = None
    identical: bool | None = None  # None if they could not be compared
    seconds_before: float | None = None
    seconds_after: float | None = None
    failure: str | None = None


@dataclass(frozen=True, repr=False)
class Fix(Result):
    """A fix is a patch, with the wavefronts of one block before and after it."""

    _KEYS = """kernel arch block before after ideal patch arguments arrays resources_before
        resources_after gpu files written passed notes"""
    _SHOWN = "kernel before after ideal"
    _REPORT = "fixes:lines"

    kernel: str
    arch: str
    block: Threads
    before: int | None  # these three are None if an access is unknown
    after: int | None
    ideal: int | None
    arrays: tuple[FixedArray, ...]
    resources_before: Resources
    resources_after: Resources
    notes: tuple[str, ...] = ()
    patch: str = ""  # a unified diff
    arguments: Mapping[str, str] = field(default_factory=dict)  # to pass in place of those given
    gpu: GpuCheck | None = None
    files: tuple[Path, ...] = ()  # that the patch changes
    written: bool = False
    patch_bytes: bytes = b""  # the diff, in the files' own encodings

    def __str__(self) -> str:
        return self.printable_patch + super().__str__()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.printable_patch)}</pre>{super()._repr_html_()}"

    @property
    def printable_patch(self) -> str:
        """This is the patch for display, with control codes other than tabs escaped."""
        lines = self.patch.replace("\r\n", "\n")
        return re.sub("[^\t\n]+", lambda found: escape_controls(found[0]), lines)

    @property
    def passed(self) -> bool:
        """This is true if there is a fix, or nothing to fix."""
        is_clean = self.before is not None and self.before == self.ideal
        return bool(self.patch or self.arguments or is_clean)
