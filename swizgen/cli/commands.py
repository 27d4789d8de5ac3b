"""Each command calls one function of the API, prints the result and sets the exit status."""

import gc
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import swizgen
from swizgen.cli import report
from swizgen.cli.options import assignments, common_parameters, definitions, trace_parameters

app = typer.Typer(
    help="A shared-memory layout compiler for NVIDIA GPUs.",
    epilog="Exit status: 0 fine, 1 a check failed, 2 bad input, 3 no GPU or a missing extra.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Command = Callable[..., tuple[report.Result, bool]]  # the result, and whether its checks passed
Force = Annotated[bool, typer.Option("--force", help="Replace files that swizgen did not write.")]
Runnable = Annotated[str, typer.Option(help="Whose code to run: cuda, ptx or triton.")]


def main() -> None:
    # Importing SymPy makes many objects that live to the end. Scanning them for garbage, as they
    # arrive and again at exit, would take a third of a command's time.
    gc.set_threshold(200_000)
    try:
        app(prog_name="swizgen")
    finally:
        gc.freeze()


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"swizgen {swizgen.__version__}")
        raise typer.Exit


@app.callback()
def _top_level(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _finish(call: Command, json: bool) -> None:
    try:
        result, passed = call()
    except swizgen.SwizgenError as error:
        if json and isinstance(error, swizgen.ProofError):
            report.print_result(swizgen.Emission(error.proof), json)
        report.print_error(error)
        raise typer.Exit(error.exit_status) from None
    report.print_result(result, json)
    raise typer.Exit(0 if passed else 1)


def _command(function: Command) -> Command:
    """Register `function`, with the common arguments in place of its `**common`."""

    def run(**arguments: Any) -> None:
        def call() -> tuple[report.Result, bool]:
            arguments["constants"] = definitions(arguments["constants"])
            arguments["access"] = arguments["access"] or None
            return function(**arguments)

        _finish(call, arguments.pop("json"))

    *own, _ = inspect.signature(function).parameters.values()
    run.__signature__ = inspect.Signature([*own, *common_parameters()])  # type: ignore[attr-defined]
    app.command(function.__name__, help=function.__doc__)(run)
    return function


@_command
def analyze(
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on any conflict.")] = False,
    **common: Any,
) -> tuple[swizgen.Analysis, bool]:
    """Check the layout in use, count each access's wavefronts, and name the lanes that collide."""
    analysis = swizgen.analyze(**common)
    return analysis, analysis.conflict_free if check else analysis.proof.proved


@_command
def solve(**common: Any) -> tuple[swizgen.Solution, bool]:
    """Find the best layout for the accesses, and say how sure that is and what still clashes."""
    return swizgen.solve(**common), True


@_command
def show(
    out: Annotated[
        str | None, typer.Option("-o", "--out", metavar="FILE.svg", help="Write an SVG instead.")
    ] = None,
    mark: Annotated[
        str | None,
        typer.Option(metavar="ACCESS", help="Whose lanes to mark. By default the worst access's."),
    ] = None,
    request: Annotated[
        str | None,
        typer.Option(metavar="N", help="Which of its requests, from 0. By default the worst."),
    ] = None,
    force: Force = False,
    **common: Any,
) -> tuple[swizgen.Picture, bool]:
    """Draw the tile by bank, with one request's lanes marked, before and after solving."""
    return swizgen.show(out=out, mark=mark, request=request, force=force, **common), True


@_command
def emit(
    out: Annotated[str, typer.Option("-o", "--out", metavar="DIR", help="Where to write.")],
    target: Annotated[str, typer.Option(help="What to write: cuda, ptx, triton or cute.")] = "cuda",
    arch: Annotated[
        str, typer.Option(help="Whose shared-memory limit applies, and what PTX is written for.")
    ] = "sm_90",
    force: Force = False,
    **common: Any,
) -> tuple[swizgen.Emission, bool]:
    """Prove a layout, then write it in one dialect, with --kernel inside a whole kernel."""
    return swizgen.emit(out=out, target=target, arch=arch, force=force, **common), True


@_command
def prove(
    against: Annotated[
        str | None,
        typer.Option(metavar="LAYOUT", help="Another layout. Exit 1 unless it is the same map."),
    ] = None,
    **common: Any,
) -> tuple[swizgen.Proof, bool]:
    """Prove that a layout loses no data, or name the elements that break it; list its equals."""
    proof = swizgen.prove(against=against, **common)
    return proof, proof.proved and (proof.against is None or proof.against.same)


@_command
def verify(target: Runnable = "cuda", **common: Any) -> tuple[swizgen.Verification, bool]:
    """On a GPU, time a tile's accesses against the prediction, or check kernels against NumPy."""
    verification = swizgen.verify(target=target, **common)
    return verification, verification.passed


@_command
def bench(target: Runnable = "cuda", **common: Any) -> tuple[swizgen.Benchmark, bool]:
    """On a GPU, time a kernel row-major, padded and swizzled, beside a copy, CuPy and PyTorch."""
    return swizgen.bench(target=target, **common), True


def trace(json: bool, check: bool, **given: Any) -> None:
    """Count the conflicts of an existing kernel by source line, and find layouts that cure them."""

    def call() -> tuple[swizgen.Trace, bool]:
        given["args"] = assignments("--arg", given["args"])
        given["defines"] = assignments("-D", given["defines"], bare="1")
        result = swizgen.trace(**{key: value for key, value in given.items() if value is not None})
        return result, result.conflict_free or not check

    _finish(call, json)


trace.__signature__ = inspect.Signature(trace_parameters())  # type: ignore[attr-defined]
app.command()(trace)
