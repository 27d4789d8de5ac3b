"""Reading a description file, however an editor saved it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from swizgen.errors import InputError
from swizgen.words import decode_file

MAX_FILE_BYTES = 2**18

# tomllib takes memory as the square of a dotted key's length.
_KEY = r"""[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?<![\w\\-])(?:(?:{_KEY})[ \t]*+\.[ \t]*+){{32}}")


def read_toml(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".cu", ".cuh", ".ptx", ".cubin"):
        raise InputError("is a kernel, and not a description. Give it to `swizgen trace`.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
    text = decode_file(data).replace("\N{NO-BREAK SPACE}", " ")
    if _LONG_KEY.search(text):
        raise InputError("nests too deeply to be a description.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("nests too deeply to be a description.") from None
    except ValueError as error:
        raise InputError(f"is not valid TOML: {error}.{_culprit(text, error)}") from None


def _culprit(text: str, error: ValueError) -> str:
    """The line that tomllib's message points at, and the usual mend."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip()
    mend = '\nText goes in straight quotes, as in dtype = "f16".'
    return f"\n    {line:.100}{mend if 'Invalid value' in str(error) else ''}"
