"""A source file is read so that it can be written back byte for byte."""

from pathlib import Path
from typing import NamedTuple

from swizgen.text import find_encoding


class SourceFile(NamedTuple):
    path: Path
    text: str  # with its own line ends, and its byte order mark
    encoding: str

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")


def decode_source(path: Path, content: bytes) -> SourceFile:
    encoding = find_encoding(content)
    return SourceFile(path, content.decode(encoding, "surrogateescape"), encoding)
