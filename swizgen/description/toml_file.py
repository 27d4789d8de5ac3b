"""Reading a description file, however an editor saved it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from swizgen.errors import InputError

MAX_FILE_BYTES = 2**18


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
    text = re.sub("\r\n?", "\n", _decode(data)).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("nests too deeply to be a description.") from None
    except ValueError as error:
        raise InputError(f"is not valid TOML: {error}.{_culprit(text, error)}") from None


def _decode(data: bytes) -> str:
    """Windows tools write a BOM, UTF-16 or a legacy code page. Only names can hold the last."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _culprit(text: str, error: ValueError) -> str:
    """The line that tomllib's message points at, and the usual mend."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip()
    mend = '\nText goes in straight quotes, as in dtype = "f16".'
    return f"\n    {line:.100}{mend if 'Invalid value' in str(error) else ''}"
