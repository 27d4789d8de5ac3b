"""This module reads JSON that another program wrote, and checks the type of each value in it."""

import json
import re
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from swizgen.errors import InputError
from swizgen.text import decode_file


class JsonType(NamedTuple):
    description: str  # it completes "must be"
    accepts: Callable[[Any], bool]

    def or_null(self) -> "JsonType":
        return JsonType(f"{self.description} or null", lambda x: x is None or self.accepts(x))


def list_of(item: JsonType, plural: str) -> JsonType:
    return JsonType(
        f"a list of {plural}", lambda x: isinstance(x, list) and all(map(item.accepts, x))
    )


def _is_string(value: object) -> bool:
    """Return whether it is a string that a path or a C string could hold."""
    return isinstance(value, str) and not re.search(r"[\0\ud800-\udc7f\udd00-\udfff]", value)


def _is_hexadecimal(value: object) -> bool:
    return isinstance(value, str) and len(value) % 2 == 0 and not re.search("[^0-9a-fA-F]", value)


STRING = JsonType("a string", _is_string)
UINT32 = JsonType("an unsigned 32-bit integer", lambda x: type(x) is int and 0 <= x < 2**32)
UINT64 = JsonType("an unsigned 64-bit integer", lambda x: type(x) is int and 0 <= x < 2**64)
DIM3 = JsonType("three sizes", lambda x: list_of(UINT32, "sizes").accepts(x) and len(x) == 3)
OBJECTS = list_of(JsonType("an object", lambda x: isinstance(x, dict)), "objects")
HEX_STRINGS = list_of(JsonType("hexadecimal", _is_hexadecimal), "bytes in hexadecimal")


def read_json(path: Path, what: str) -> Any:
    """Return a file's value. `what` says what it should be, as in "a recording"."""
    try:
        return json.loads(decode_file(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        cause = f"its JSON is invalid at line {error.lineno}, column {error.colno}"
    except ValueError:
        cause = "a number in it is too long"
    except RecursionError:
        cause = "it nests too deeply"
    raise InputError(f"it is not {what}: {cause}.")


def read_key(entry: object, key: str, expected: JsonType) -> Any:
    """Return the value of a key that an object must have.

    >>> read_key({"grid": [2, 3]}, "grid", DIM3)
    Traceback (most recent call last):
    swizgen.errors.InputError: "grid" must be three sizes, not [2, 3].
    """
    if not isinstance(entry, dict) or key not in entry:
        raise InputError(f'"{key}" is missing.')
    if not expected.accepts(value := entry[key]):
        raise InputError(f'"{key}" must be {expected.description}, not {reprlib.repr(value)}.')
    return value
