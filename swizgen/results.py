"""What a command returns. Each key of its JSON is an attribute of the same name."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar


class Result:
    _KEYS: ClassVar[str]  # with spaces between
    _SHOWN: ClassVar[str]  # those that say the most, for its `repr`

    @classmethod
    def blank(cls) -> dict[str, Any]:
        """Its JSON, where there is nothing to report."""
        return dict.fromkeys(cls._KEYS.split())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return plain_dict(self, self._KEYS)

    def __repr__(self) -> str:
        shown = (f"{key}={getattr(self, key)!r}" for key in self._SHOWN.split())
        return f"<{type(self).__name__} {', '.join(shown)}>"


def plain_dict(source: object, keys: str) -> dict[str, Any]:
    return {key: plain(getattr(source, key)) for key in keys.split()}


def plain(value: Any) -> Any:
    """As it would come back from JSON.

    >>> plain({"files": (Path("tile.cuh"),)})
    {'files': ['tile.cuh']}
    """
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    return str(value) if isinstance(value, Path) else value
