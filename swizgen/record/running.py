"""This module runs a command under the recorder, as nearly as it can as a shell would run it."""

import ctypes
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from threading import current_thread, main_thread
from typing import NamedTuple

from swizgen.errors import InputError

ALL_BLOCKS = 2**64 - 1

_INJECTION = "CUDA_INJECTION64_PATH"
_FORWARDED = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2"
_POLL_SECONDS, _WITNESS_SECONDS = 0.05, 0.2
_REG_EXTENDED, _REGEX_T_BYTES = 1, 256


class Settings(NamedTuple):
    blocks: int
    buffer_bytes: int
    pattern: str | None


def check_pattern(pattern: str) -> str:
    """Check a regular expression with the C library, which is what the recorder matches with."""
    if found := re.search(r"\\[dD]|\(\?", pattern.replace("\\\\", "")):
        raise InputError(f"{found[0]} is not in the syntax of grep -E. For a digit, write [0-9].")
    libc, compiled = ctypes.CDLL(None), ctypes.create_string_buffer(_REGEX_T_BYTES)
    if status := libc.regcomp(compiled, os.fsencode(pattern), _REG_EXTENDED):
        libc.regerror(status, compiled, message := ctypes.create_string_buffer(200), 200)
        raise InputError(f"{pattern!r:.60} is not a regular expression: {message.value.decode()}.")
    libc.regfree(compiled)
    return pattern


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise InputError("the command is missing. Give it after --, as in -- python train.py.")
    if not shutil.which(name := command[0]):
        fix = "Give its path, as in ./app, or the program that runs it, as in python train.py."
        is_file = os.path.lexists(name)
        raise InputError(
            f"{name!r:.80} is not a program{' that can be run' if is_file else ''}. {fix}"
        )
    if os.environ.get(_INJECTION):
        raise InputError(
            f"{_INJECTION} is set, and CUDA loads only one tool. Run without the other."
        )


def run_command(
    command: Sequence[str], library: Path, settings: Settings, on_poll: Callable[[], None]
) -> int:
    """Return the command's exit status, or minus the signal that ended it.

    The capture goes to the library's folder.
    """
    environment = os.environ | {
        _INJECTION: str(library),
        "SWIZGEN_RECORD_FOLDER": str(library.parent),
        "SWIZGEN_RECORD_BLOCKS": str(settings.blocks),
        "SWIZGEN_RECORD_BUFFER": str(settings.buffer_bytes),
        "SWIZGEN_RECORD_KERNEL": settings.pattern or "",
    }
    arrived: list[int] = []
    with _catching_signals(arrived), closing(_GroupWitness()) as witness:
        try:
            process = Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InputError(f"cannot run {command[0]!r:.80}: {error.strerror}.") from None
        with process:
            while process.poll() is None:
                on_poll()
                time.sleep(_POLL_SECONDS)
                if arrived:
                    is_for_group = witness.was_signalled()
                    numbers, arrived[:] = dict.fromkeys(arrived), []
                    for number in () if is_for_group else numbers:
                        process.send_signal(number)
    return process.returncode


class _GroupWitness:
    """This idle process shows whether a signal was sent to the whole process group.

    Such a signal, as from Ctrl-C, has reached the command already, and must not be forwarded.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        script = f"trap exit {_FORWARDED.replace('SIG', '')}; read line"
        self._process = Popen(["/bin/sh", "-c", script], stdin=PIPE, stdout=DEVNULL)

    def was_signalled(self) -> bool:
        try:
            self._process.wait(_WITNESS_SECONDS)
        except TimeoutExpired:
            return False
        self.close()
        self._start()
        return True

    def close(self) -> None:
        self._process.communicate()


@contextmanager
def _catching_signals(arrived: list[int]) -> Iterator[None]:
    """Catch the signals that would end this process. One that nohup ignores stays ignored."""
    numbers = [signal.Signals[name] for name in _FORWARDED.split()]
    numbers = numbers if current_thread() is main_thread() else []  # only it may set a handler
    before = {x: old for x in numbers if (old := signal.getsignal(x)) not in (signal.SIG_IGN, None)}
    for number in before:
        signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
