"""`record`: the conflicts of every kernel that a command launches."""

import json
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.arch import HOPPER
from swizgen.description import values
from swizgen.emit.files import check_writable, write_files
from swizgen.errors import InputError, error_context
from swizgen.record import capture, recorder, running
from swizgen.record.counting import Options, count_kernels
from swizgen.record.report import RecordedKernel, Recording
from swizgen.sass.tools import require_tool
from swizgen.text import join_words
from swizgen.trace.arrays import check_view

BUFFER_MIB, MAX_BUFFER_MIB = 64, 16384

Argument = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]


def record(
    command: str | Iterable[Argument],
    *,
    kernel: str | None = None,
    blocks: int | str = 1,
    solve: bool = False,
    arrays: str | Iterable[str] = (),
    out: Argument | None = None,
    force: bool = False,
    buffer: int | str = BUFFER_MIB,
    progress: Progress = lambda done, total: None,
) -> Recording:
    """Run a command on a GPU, and count the wavefronts of the first launch of each kernel.

    A command in one string is split as a shell would split it. One that fails does not raise: look
    at `.returncode`. `progress` is given the kernels recorded so far and None while it runs, and
    then the kernels counted and their number.
    """
    with error_context("command"):
        words = _split_command(command)
    running.check_command(words)
    settings = running.Settings(
        _parse_blocks(blocks), _parse_buffer(buffer), _parse_pattern(kernel)
    )
    views = [check_view(each) for each in values.as_list(arrays)]
    path = None if out is None else values.path(out, "out")
    if path:  # before a long run, and not after it
        _check_output(path, force)
    gpus = recorder.find_gpus()
    require_tool("nvdisasm")

    with TemporaryDirectory(prefix="swizgen-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        library = recorder.install_recorder(folder, gpus)
        returncode = running.run_command(
            words, library, settings, lambda: progress(capture.count_recorded(folder), None)
        )
        captured, done = capture.read_kernels(folder), count(1)
        options = Options(settings.blocks, solve, views)
        kernels = count_kernels(captured, options, lambda: progress(next(done), len(captured)))
        errors = capture.read_errors(folder)
    kernels.sort(key=lambda each: -each.estimated_excess)
    notes = _note_run(kernels, settings)
    recording = Recording(tuple(words), returncode, tuple(kernels), tuple(errors), tuple(notes))
    return _save(recording, path) if path else recording


def _save(recording: Recording, path: Path) -> Recording:
    """Save a recording. A failure joins its errors, so that a long run is still returned."""
    try:
        write_files(path.parent, {path.name: json.dumps(recording.to_dict()) + "\n"}, force=True)
    except InputError as error:
        return replace(recording, errors=(*recording.errors, f"it was not saved: {error}"))
    return recording


def _split_command(command: str | Iterable[Argument]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [*map(os.fsdecode, command)]
    except (TypeError, ValueError):
        raise InputError(f"expected a program and its arguments, found {command!r:.60}.") from None
    if any("\0" in word for word in words):
        raise InputError("an argument cannot hold a null character.")
    return words


def _parse_blocks(given: int | str) -> int:
    if str(given).strip().lower() == "all":
        return running.ALL_BLOCKS
    try:
        return values.positive(given, {})
    except InputError:
        raise InputError(
            f"blocks: expected a positive number or all, found {given!r:.60}."
        ) from None


def _parse_buffer(given: int | str) -> int:
    with error_context("buffer"):
        if (size := values.positive(given, {})) > MAX_BUFFER_MIB:
            raise InputError(f"{size:,} MiB is past the limit of {MAX_BUFFER_MIB:,}.")
    return size * 2**20


def _parse_pattern(given: str | None) -> str | None:
    with error_context("kernel"):
        return None if given is None else running.check_pattern(values.text(given))


def _check_output(path: Path, force: bool) -> None:
    """Refuse a place that cannot be written, or a file that is not an earlier recording."""
    check_writable(path)
    if path.is_file() and not force:
        with path.open("rb") as file:
            start = file.read(100)
        if start and not (start.startswith(b'{"format": ') and b'"command": [' in start):
            raise InputError(f"{path} is not a recording. Choose another name, or give --force.")


def _note_run(kernels: Sequence[RecordedKernel], settings: running.Settings) -> Iterator[str]:
    if not kernels and settings.pattern:
        yield f"No kernel that ran matches {settings.pattern!r}. Leave out --kernel to list them."
    elif not kernels:
        yield "No kernel was launched, or the command did not pass on its environment."
    if any(each.estimated_excess and each.launched_blocks != each.blocks for each in kernels):
        yield "The run's excess takes every block of every launch to be like those recorded."
    if others := sorted({x.arch for x in kernels if x.accesses} - {f"sm_{HOPPER.number}"}):
        yield f"The bank rules were measured on sm_90, and are assumed for {join_words(others)}."
