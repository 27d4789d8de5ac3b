"""Importing an emitted launcher, so that what is checked and timed is what a user would run."""

import importlib.util
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from swizgen.emit.files import write_files


@contextmanager
def imported(name: str, files: Mapping[str, str]) -> Iterator[ModuleType]:
    """The module `name` among `files`, which stay on disk while the block runs."""
    with tempfile.TemporaryDirectory(prefix="swizgen-") as folder:
        write_files(Path(folder), files)
        spec = importlib.util.spec_from_file_location(name, Path(folder, f"{name}.py"))
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module
