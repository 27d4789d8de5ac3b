"""This module runs a command under the recorder, as nearly as it can as a shell would run it."""

import ctypes
import os
import re
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from threading import current_thread, main_thread
from typing import NamedTuple

from swizgen.errors import InputError

ALL_BLOCKS = 2**64 - 1

_INJECTION = "CUDA_INJECTION64_PATH"
_FORWARDED = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2"
_POLL_SECONDS = 0.05
_SI_KERNEL = 0x80  # the `si_code` of a signal from the terminal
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
    with _catching_signals(arrived) as caught:
        try:
            process = Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InputError(f"cannot run {command[0]!r:.80}: {error.strerror}.") from None
        with process:
            while process.poll() is None:
                on_poll()
                # The terminal signals the command too, so its signals are not passed on.
                sent = signal.sigtimedwait(caught, _POLL_SECONDS)
                arrived += [sent.si_signo] if sent and sent.si_code != _SI_KERNEL else []
                while arrived:
                    process.send_signal(arrived.pop(0))
    return process.returncode


@contextmanager
def _catching_signals(arrived: list[int]) -> Iterator[list[int]]:
    """Catch those that would end this process. One that is ignored, as by nohup, stays so."""
    numbers = [signal.Signals[name] for name in _FORWARDED.split()]
    numbers = numbers if current_thread() is main_thread() else []  # only it may set a handler
    before = {x: old for x in numbers if (old := signal.getsignal(x)) not in (signal.SIG_IGN, None)}
    for number in before:
        signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield list(before)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
