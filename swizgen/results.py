"""The base of what commands return. Each JSON key is an attribute of the same name."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar


class Result:
    _KEYS: ClassVar[str]  # the JSON keys, separated by spaces
    _SHOWN: ClassVar[str]  # the attributes that `repr` shows
    _REPORT: ClassVar[str]  # the function in swizgen.cli that makes its report, imported when used

    @classmethod
    def blank(cls) -> dict[str, Any]:
        """Return the JSON with every key null."""
        return dict.fromkeys(cls._KEYS.split())

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return json_fields(self, self._KEYS)

    def lines(self) -> Iterator[Any]:
        """Yield the lines and tables of the command's report."""
        yield from resolve_name(f"swizgen.cli.{self._REPORT}")(self)

    def __str__(self) -> str:
        """Return what the command prints."""
        return str(resolve_name("swizgen.cli.lines:to_text")(self.lines()))

    def _repr_html_(self) -> str:
        return str(resolve_name("swizgen.cli.lines:to_html")(self.lines()))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def __repr__(self) -> str:
        shown = (f"{key}={getattr(self, key)!r}" for key in self._SHOWN.split())
        return f"<{type(self).__name__} {', '.join(shown)}>"


def json_fields(source: object, keys: str) -> dict[str, Any]:
    return {key: to_json(getattr(source, key)) for key in keys.split()}


def to_json(value: Any) -> Any:
    """Return `value` as it would come back from JSON.

    >>> to_json({"files": (Path("tile.cuh"),)})
    {'files': ['tile.cuh']}
    """
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return {each.name: to_json(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(to_json, value))
    return str(value) if isinstance(value, Path) else value
