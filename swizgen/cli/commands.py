"""Each command calls one function of the API, prints the result and sets the exit status."""

from __future__ import annotations

import atexit
import gc
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from io import TextIOWrapper
from typing import Any, Literal, cast

import click

import swizgen
from swizgen.cli import options
from swizgen.cli.lines import print_error, print_lines
from swizgen.cli.options import FIT_ARCH, FORCE, JSON, RUN_TARGET, Flag
from swizgen.results import Result

app = click.Group(
    help="A shared-memory layout compiler for NVIDIA GPUs.",
    epilog="Exit status: 0 fine, 1 a check failed, 2 bad input or a failed write, "
    "3 no GPU or a missing extra.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
click.version_option(swizgen.__version__, message="swizgen %(version)s")(app)

Command = Callable[..., tuple[Result, int]]  # the result, and the exit status

_INTERRUPTED = 130  # the exit status after Ctrl-C, as a shell gives it


def main() -> None:
    # Imports, above all SymPy's, make many objects that live to the end. Scanning them for garbage,
    # as they arrive and again at exit, would take a third of a command's time.
    gc.set_threshold(200_000)
    atexit.register(_silence_triton)  # first, so that it runs last
    if isinstance(sys.stdout, TextIOWrapper):  # a name may have letters that its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform != "win32":  # stop quietly, as other tools do, if `head` closes the pipe
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        status = _dispatch()
        print(end="", flush=True)
    except OSError as error:
        status = _report_failed_write(error)
    finally:
        gc.freeze()
    if status < 0:  # a signal ended the command that was recorded, so it ends this too
        _die_of(-status)
    sys.exit(status)


def _silence_triton() -> None:
    """Hide the leaks that Triton's bindings list at exit, as they do after any Gluon build.

    nanobind prints them through C's `stderr`, once Python has ended. Only that variable is changed,
    so what Python, C++ or a crash writes to the descriptor is still shown.
    """
    if "triton" not in sys.modules:
        return
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":  # which lets a program assign to `stderr`
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        if sink := libc.fopen(os.devnull.encode(), b"w"):
            ctypes.c_void_p.in_dll(libc, "stderr").value = sink


def _die_of(number: int) -> None:
    import resource  # Windows has no such module, and no `record`

    # A core dump of swizgen could replace the command's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)


def _dispatch() -> int:
    """Run the command line, and return the exit status."""
    try:
        return int(app(prog_name="swizgen", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.message)
    except click.UsageError as error:  # as a plain line, like any other
        command = error.ctx.command_path if error.ctx else "swizgen"
        print_error(f"{error.format_message()}\nSee `{command} --help`.")
    except click.Abort:
        return _INTERRUPTED
    return swizgen.InputError.exit_status


def _report_failed_write(error: OSError) -> int:
    with suppress(OSError):  # it may be standard error that failed
        print_error(f"cannot write the output: {error.strerror}.")
    # Python would flush both streams again at exit, fail again, and change the status to 120.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return swizgen.InputError.exit_status


def _command(
    operand: Literal["description", "file", "source", "command"] = "description",
    **own: Flag,
) -> Callable[[Command], Command]:
    """Register a function that takes these flags, and those that go with its operand."""
    panels = {"Options": {**own, "json": JSON}}
    if operand == "command":
        file = click.Argument(["command"], nargs=-1, metavar="-- COMMAND...")
        about = (
            "If COMMAND fails, its exit status is swizgen's. The report goes to standard error; or "
            "with --json it is the last line of standard output, after what COMMAND prints."
        )
    elif operand == "file":
        file = click.Argument(["file"])
        about = (
            "FILE is CUDA source, PTX, a cubin, an object file, a library or an executable; or a "
            ".py file with Triton, Gluon or CuPy kernels. A .py file is imported, so its top-level "
            "code runs, and what it prints goes to standard error."
        )
        panels |= {"Launch": options.LAUNCH, "Compiling": options.COMPILING}
    elif operand == "source":
        file = click.Argument(["file"])
        about = (
            "FILE is CUDA source, or a .py file, which is imported. The patch goes to standard "
            "output, and the report to standard error. The exit status is 1 if conflicts remain "
            "and no safe patch helps."
        )
        launch = {name: flag for name, flag in options.LAUNCH.items() if name != "all_kernels"}
        panels |= {"Launch": launch, "Compiling": options.COMPILING}
    else:
        file = click.Argument(["description"], required=False, metavar="[FILE]")
        about = "FILE is a description in TOML, or Triton's IR in a .ttgir file. Flags win over it."
        panels |= {"Tile": options.TILE, "Kernel": options.KERNEL}

    def register(function: Command) -> Command:
        def run(**given: Any) -> None:
            raise click.exceptions.Exit(
                _run(function, given.pop("json"), given, operand in ("command", "source"))
            )

        summary = function.__doc__
        texts = {"help": f"{summary}\n\n{about}", "short_help": summary}
        command = options.PanelCommand(function.__name__, file, panels, callback=run, **texts)
        command.allow_interspersed_args = operand != "command"  # its flags are its own
        app.add_command(command)
        return function

    return register


def _run(function: Command, as_json: bool, given: dict[str, Any], to_stderr: bool) -> int:
    try:
        result, status = function(**options.keywords(given))
    except swizgen.SwizgenError as error:
        if as_json and isinstance(error, swizgen.ProofError):
            print(json.dumps(_refutation(error.proof, function.__name__)))
        print_error(str(error))
        return error.exit_status
    except OSError as error:  # such as a full disk under the temporary files
        print_error(
            f"{error.filename or 'cannot read or write a file'}: {error.strerror or error}."
        )
        return swizgen.InputError.exit_status
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        if getattr(result, "patch", None):
            from swizgen.cli.fixes import print_patch

            print_patch(cast("swizgen.Fix", result))
        print_lines(result.lines(), to_stderr)
    return status


def _refutation(proof: swizgen.Proof, command: str) -> dict[str, Any]:
    """Return the JSON of a command that a failed proof has stopped."""
    if command == "verify":
        return swizgen.Verification.blank() | {"passed": False} | proof.to_dict()
    if command == "bench":
        return swizgen.Benchmark.blank() | proof.to_dict()
    return (swizgen.Emission(proof) if command == "emit" else proof).to_dict()


@contextmanager
def _divert_output() -> Iterator[None]:
    """Send to standard error what a user's Python code prints, and what its subprocesses do."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if sys.__stdout__:
            sys.__stdout__.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _allowed_excess(check: bool, max_excess: str | None) -> int | None:
    """Return the wavefronts that a kernel may take over its ideal, or None for no check."""
    if max_excess is None:
        return 0 if check else None
    if not re.fullmatch("[0-9]{1,18}", max_excess.strip()):
        raise swizgen.InputError(
            f"--max-excess: expected a number of wavefronts, 0 or more, found {max_excess!r:.60}."
        )
    return int(max_excess)


@_command("file", **options.BY_ARRAY)
def trace(
    check: bool, file: str, max_excess: str | None = None, **given: Any
) -> tuple[swizgen.Trace | swizgen.Traces, int]:
    """Count the conflicts of an existing kernel by source line, and find layouts that fix them."""
    allowed = _allowed_excess(check, max_excess)
    with _divert_output() if file.lower().endswith(".py") else nullcontext():
        result = swizgen.trace(file, **given)
    return result, int(allowed is not None and not result.is_within(allowed))


@_command(
    "source",
    write=Flag("--write", None, "Apply the patch."),
    no_gpu=Flag("--no-gpu", None, "Do not run the kernel, even if there is a GPU."),
)
def fix(file: str, **given: Any) -> tuple[swizgen.Fix, int]:
    """Print a patch that removes an existing kernel's conflicts: compiled, measured and checked."""
    from swizgen.cli.fixes import show_progress

    is_python = file.lower().endswith(".py")
    with _divert_output() if is_python else nullcontext(), show_progress() as progress:
        result = swizgen.fix(file, **given, progress=progress)
    return result, int(not result.passed)


@_command(
    "command",
    kernel=Flag("--kernel", "REGEX", "Record only the kernels whose names match, as in grep -E."),
    blocks=Flag("--blocks", "N|all", "How many blocks of a launch to record. One by default."),
    **options.BY_ARRAY,
    out=Flag("-o --out", "FILE.json", "Save the recording."),
    force=FORCE,
    buffer=Flag("--buffer", "MIB", "GPU memory for a launch's distinct requests. 64 by default."),
)
def record(
    check: bool, command: tuple[str, ...] = (), max_excess: str | None = None, **given: Any
) -> tuple[swizgen.Recording, int]:
    """On a GPU, run any program, and count the conflicts of every kernel that it launches."""
    from swizgen.cli.recordings import show_progress

    allowed = _allowed_excess(check, max_excess)
    # Once the command has ended, SIGTERM stops the counting as Ctrl-C does, and leaves no files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with show_progress() as progress:
            result = swizgen.record(command, **given, progress=progress)
    finally:
        signal.signal(signal.SIGTERM, before)
    return result, result.returncode or int(
        bool(result.errors) or (allowed is not None and not result.is_within(allowed))
    )


@_command(check=Flag("--check", None, "Exit 1 on any conflict."), arch=FIT_ARCH)
def analyze(check: bool, **given: Any) -> tuple[swizgen.Analysis, int]:
    """Check the layout in use, count each access's wavefronts, and name the lanes that conflict."""
    analysis = swizgen.analyze(**given)
    is_sound = analysis.proof.proved if isinstance(analysis, swizgen.Analysis) else bool(analysis)
    return analysis, int(not (analysis.conflict_free if check else is_sound))


@_command(arch=FIT_ARCH)
def solve(**given: Any) -> tuple[swizgen.Solution, int]:
    """Find the best layout for the accesses, and say how sure that is and what still clashes."""
    solution = swizgen.solve(**given)
    return solution, int(not solution)


@_command(
    out=Flag("-o --out", "FILE.svg", "Write an SVG instead."),
    mark=Flag("--mark", "ACCESS", "Whose lanes to mark. By default the worst access's."),
    request=Flag("--request", "N", "Which of its requests, from 0. By default the worst."),
    force=FORCE,
)
def show(**given: Any) -> tuple[swizgen.Picture, int]:
    """Draw the tile by bank, with one request's lanes marked, before and after solving."""
    return swizgen.show(**given), 0


@_command(
    against=Flag("--against", "LAYOUT", "Another layout. Exit 1 unless it is the same map."),
)
def prove(**given: Any) -> tuple[swizgen.Proof, int]:
    """Prove that a layout loses no data, or name the elements that break it; list equivalents."""
    proof = swizgen.prove(**given)
    return proof, int(not proof)


@_command(
    out=Flag("-o --out", "DIR", "Where to write.", required=True),
    target=Flag("--target", "TARGET", "cuda, the default; ptx; triton, which is Gluon; or cute."),
    arch=Flag(
        "--arch",
        "ARCH",
        "Whose shared memory it must fit, and PTX's. By default the IR's, or sm_90.",
    ),
    force=FORCE,
)
def emit(**given: Any) -> tuple[swizgen.Emission, int]:
    """Prove a layout, then write it for one target, with --kernel inside a whole kernel."""
    return swizgen.emit(**given), 0


@_command(target=RUN_TARGET)
def verify(**given: Any) -> tuple[swizgen.Verification, int]:
    """On a GPU, time a tile's accesses against the prediction, or check kernels against NumPy."""
    verification = swizgen.verify(**given)
    return verification, int(not verification.passed)


@_command(target=RUN_TARGET)
def bench(**given: Any) -> tuple[swizgen.Benchmark, int]:
    """On a GPU, time a kernel row-major, padded and swizzled, beside a copy, CuPy and PyTorch."""
    return swizgen.bench(**given), 0
