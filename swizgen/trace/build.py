"""A build is a cubin, with what its compiler said of it."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from swizgen.errors import InputError
from swizgen.source.files import SourceFile
from swizgen.trace.declarations import Declarations


class Options(NamedTuple):
    arch: str | None = None  # by default Hopper, or for PTX its own target
    includes: Sequence[Path] = ()
    defines: Mapping[str, str] | None = None
    flags: Sequence[str] = ()
    compile_commands: Path | None = None  # the file, or the folder that has it
    headers: Sequence[Path] = ()  # to include before the file


def check_macro(name: object, value: object) -> tuple[str, str]:
    """Return a macro's name and text, or raise InputError unless they make one `#define` line."""
    if not str(name).partition("(")[0].isidentifier():
        raise InputError(f"{name!r:.60} is not a C name.")
    line = re.sub(r'"(?:\\.|[^"\\\r\n])*"', '""', f"{name} {value}")  # a string holds no comment
    if re.search(r"[\r\n]|(\\|\?\?/)\s*$|/\*(?!.*\*/)", line):
        raise InputError(f"{name!r:.60} must be defined in one whole line.")
    return str(name), str(value)


class Origin(NamedTuple):
    """CUDA source was compiled from this file, with these options and none from a database."""

    file: SourceFile
    options: Options


@dataclass(frozen=True)
class Build:
    cubin: bytes
    compiler: str | None = None
    ptx: str = ""  # what ptxas was given
    declarations: Declarations = field(default_factory=Declarations)
    aliases: Mapping[str, str] = field(default_factory=dict)  # paths as the compiler knew them
    instance: str | None = None  # the symbol of the template instance that was asked for
    instantiation_error: str | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # the file and its headers, by path
    notes: Sequence[str] = ()
    origin: Origin | None = None
    ttgir: str = ""  # Triton's IR, which has its shared layouts

    @property
    def source(self) -> str:
        return "\n".join(self.sources.values())

    def serialize(self) -> bytes:
        return json.dumps(vars(self) | {"cubin": b64encode(self.cubin).decode()}).encode()

    @staticmethod
    def deserialize(content: bytes) -> "Build":
        given = json.loads(content)
        declarations = Declarations.from_json(*given["declarations"])
        return Build(**given | {"cubin": b64decode(given["cubin"]), "declarations": declarations})
