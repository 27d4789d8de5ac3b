"""Where `templates/` and `generated/` are: in the package once installed, else beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TEMPLATES = _ROOT / "templates"
GENERATED = _ROOT / "generated"
