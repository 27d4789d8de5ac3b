"""A build is a cubin, with what its compiler said of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from swizgen.trace.declarations import Declarations


@dataclass(frozen=True)
class Build:
    cubin: bytes
    compiler: str | None = None
    ptx: str = ""  # what ptxas was given
    debug_ptx: str = ""  # from a second build, for its names and types
    aliases: Mapping[str, str] = field(default_factory=dict)  # paths as the compiler knew them
    instance: str | None = None  # the symbol of the template instance that was asked for
    instantiation_error: str | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # the file and its headers, by path
    declarations: Declarations | None = None  # from a front end that knows them, such as Triton's

    @property
    def source(self) -> str:
        return "\n".join(self.sources.values())
