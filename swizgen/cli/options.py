"""Every flag, declared once under the name of the keyword that it is in Python."""

import re
from itertools import chain
from typing import Any, NamedTuple

import click

from swizgen.errors import InputError
from swizgen.kernels import DESIGNS


class Flag(NamedTuple):
    spellings: str
    value: str | None  # None for a switch
    help: str
    repeats: bool = False
    required: bool = False


Panel = dict[str, Flag]

JSON = Flag("--json", None, "Print one JSON object.")
FORCE = Flag("--force", None, "Replace files that swizgen did not write.")
FIT_ARCH = Flag("--arch", "ARCH", "Whose shared memory it must fit. By default the IR's, or sm_90.")
RUN_TARGET = Flag("--target", "TARGET", "Whose code to run: cuda, the default; ptx; or triton.")

TILE: Panel = {
    "dtype": Flag("--dtype", "T", "The element type: f32, half, bf16, u8 and so on."),
    "tile": Flag(
        "--tile --shape", "RxC", "The shared tile's rows and columns, after up to three more sides."
    ),
    "access": Flag(
        "--access",
        "PRESET",
        "How warps access the tile: rows, columns, fill (cp.async), fill.columns, ldmatrix, "
        "stmatrix, a fragment such as mma.m16n8k16.a, tma, wgmma or tcgen05, as in columns:st:8 or "
        "fill:source_pitch=4096; or OP[:transposed]=LAYOUT, with a thread layout of Triton's, or "
        "all that CuTe prints of a TiledCopy. "
        "By default rows and columns.",
        repeats=True,
    ),
    "threads": Flag("--threads --block", "X,Y,Z", "The block's size. 32 by default."),
    "layout": Flag(
        "--layout",
        "LAYOUT",
        "row-major, pad:N, slabs:N, Swizzle<B,M,S>, tma:N, triton:VEC,PER_PHASE,MAX_PHASE, a "
        "layout as CuTe or Gluon writes it, or a C expression in row, col and index. "
        "swizzled is the solver's layout, and padded the best padding.",
    ),
    "chunk": Flag("--chunk", "TC", "What must move whole: bytes, or a type such as float4."),
    "swizzle_size": Flag(
        "--swizzle-size", "BYTES", "Use the chunk formula on such segments, and not the solver."
    ),
    "vector_axis": Flag(
        "--vector-axis", "AXIS", "The axis that vectors run along: 0 for a column-major tile."
    ),
    "stages": Flag("--stages", "N", "Copies of the tile, one after another."),
    "extra_memory": Flag(
        "--extra-memory", "BYTES", "How much padding the solver may add, or any. None by default."
    ),
    "alignment": Flag(
        "--alignment", "BYTES", "The least alignment that an emitted tile asks for, up to 128."
    ),
    "constants": Flag("-D", "NAME=VALUE", "Set a constant of the description.", repeats=True),
    "name": Flag("--name", "NAME", "The name of the emitted files and their namespace."),
    "array": Flag("--array", "NAME", "Take only this one of a description's arrays."),
}
KERNEL: Panel = {
    "kernel": Flag("--kernel", "KERNEL", f"One of swizgen's own: {', '.join(DESIGNS)}."),
    "design": Flag(
        "--design",
        "DESIGN",
        " ".join(f"{name}: {', '.join(designs)}." for name, designs in DESIGNS.items())
        + " By default the first that suits the type, GPU or size. A filter may have other sizes.",
    ),
    "size": Flag(
        "--size",
        "AxBxC",
        "The array that permute is planned for, or the problem that bench times: MxNxK for matmul.",
    ),
    "axes": Flag("--axes", "0,2,1", "Their order in permute's output. Reversed by default."),
}

BY_ARRAY: Panel = {
    "solve": Flag("--solve", None, "Find the best layout for each array that has conflicts."),
    "arrays": Flag(
        "--array",
        "NAME=T:SHAPE[@BYTES]",
        "Reshape an array, or name a part of dynamic memory.",
        repeats=True,
    ),
    "check": Flag("--check", None, "Exit 1 on any conflict, or any access that is unknown."),
    "max_excess": Flag(
        "--max-excess", "N", "As --check, but allow each kernel N wavefronts over its ideal."
    ),
}
LAUNCH: Panel = {
    "kernel": Flag(
        "--kernel",
        "NAME",
        "A name such as 'reduce<256>', a symbol, a number from the list, or a pattern for the "
        "whole name, such as 'flash_*'.",
    ),
    "all_kernels": Flag("--all", None, "Every kernel, or every one that --kernel matches."),
    "launch": Flag("--launch", "FILE.json", "Take sizes and arguments from `record -o`."),
    "block": Flag("--block --threads", "X,Y,Z", "The block's size."),
    "args": Flag(
        "--arg",
        "NAME=VALUE",
        "An argument, by name or, as in a binary, by position from 0. For Triton also a "
        "pointer's type, as Q=*fp16; a constexpr, as Python; num_warps, num_stages, num_ctas, or "
        "an autotuner's config=N.",
        repeats=True,
    ),
    "inputs": Flag(
        "--input",
        "NAME=CONTENTS",
        "What is behind a pointer, or in a __constant__ or __device__ variable: FILE.npy, zeros, "
        "random, random:LOW:HIGH or a number.",
        repeats=True,
    ),
    "seed": Flag("--seed", "N", "For random inputs. 0 by default."),
    "grid": Flag("--grid", "X,Y,Z", "gridDim. By default the least that has the block."),
    "block_index": Flag("--block-index", "X,Y,Z", "blockIdx. The first by default."),
    "cluster": Flag("--cluster", "X,Y,Z", "A cluster's size, unless the kernel fixes it."),
    "steps": Flag("--steps", "N", "The most instructions to run. A million by default."),
}
COMPILING: Panel = {
    "arch": Flag("--arch", "ARCH", "sm_75 to sm_121, or with a suffix. By default sm_90a."),
    "compile_commands": Flag(
        "--compile-commands", "PATH", "Take flags from a build's compile_commands.json."
    ),
    "include": Flag("-I", "DIR", "A folder of headers.", repeats=True),
    "defines": Flag("-D", "NAME[=VALUE]", "A macro.", repeats=True),
    "compiler_flags": Flag("-X", "FLAG", "For the compiler, as --use_fast_math.", repeats=True),
}

# Each becomes a mapping. Its flag, and the value of a name that is given none.
_ASSIGNMENTS = {
    "constants": ("-D", None),
    "args": ("--arg", None),
    "inputs": ("--input", None),
    "defines": ("-D", "1"),
}
_NEXT_ASSIGNMENT = re.compile(r",(?=\s*[\w.+:\[\]]+\s*=(?!=))")


class PanelCommand(click.Command):
    """This is a command that has one argument, and lists its flags under headings in `--help`."""

    def __init__(
        self, name: str, file: click.Argument, panels: dict[str, Panel], **more: Any
    ) -> None:
        self.panels = {
            title: [_option(keyword, flag) for keyword, flag in panel.items()]
            for title, panel in panels.items()
        }
        super().__init__(name, params=[file, *chain(*self.panels.values())], **more)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, panel in self.panels.items():
            with formatter.section(title):
                formatter.write_dl([row for each in panel if (row := each.get_help_record(ctx))])


def _option(keyword: str, flag: Flag) -> click.Option:
    return click.Option(
        [*flag.spellings.split(), keyword],
        is_flag=True if flag.value is None else None,  # False would make the value optional
        metavar=flag.value,
        multiple=flag.repeats,
        required=flag.required,
        help=f"{flag.help} Repeat it for several." if flag.repeats else flag.help,
    )


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for a command's function. What was left out takes its default."""
    return {
        name: _assignments(value, *_ASSIGNMENTS[name]) if name in _ASSIGNMENTS else value
        for name, value in given.items()
        if value not in (None, ())
    }


def _assignments(texts: tuple[str, ...], flag: str, bare: str | None) -> dict[str, str]:
    """Read NAME=VALUE pairs as a compiler does: commas may separate them, and the last wins."""
    found = {}
    for text in (part for each in texts for part in _split_assignments(each)):
        name, equals, value = text.partition("=")
        if bare is None and not value.strip():
            raise InputError(f"{flag} takes NAME=VALUE, and {text!r:.60} has no value.")
        found[name.strip()] = value if equals else str(bare)
    return found


def _split_assignments(text: str) -> list[str]:
    """Split at each comma that starts an assignment, unless that is a keyword in a call.

    >>> _split_assignments("n=4,L=Layout(vec=1,order=[1,0]),m=2")
    ['n=4', 'L=Layout(vec=1,order=[1,0])', 'm=2']
    """
    first, *rest = _NEXT_ASSIGNMENT.split(text)
    parts = [first]
    for part in rest:
        if parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parts
