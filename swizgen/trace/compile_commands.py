"""This module takes a file's flags from a build's `compile_commands.json`.

Nothing in it is run. Only flags that are known to affect device code are kept, since others can
name a program; and nvcc passes values through a shell, so it gets only plain ones.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from swizgen.arch import HOPPER, TRACED
from swizgen.errors import InputError, error_context
from swizgen.text import decode_file
from swizgen.trace.build import Options

_NAME = "compile_commands.json"
_SWITCHES = re.compile(
    r"--?(use_fast_math|expt-relaxed-constexpr|(expt-)?extended-lambda|restrict"
    r"|extra-device-vectorization)"
)
_SPELLINGS = {  # of the flags that take a value
    "I": "I include-path isystem system-include iquote",
    "D": "D define-macro",
    "U": "U undefine-macro",
    "include": "include pre-include",
    "arch": "arch gpu-architecture gencode generate-code code gpu-code cuda-gpu-arch",
    "optf": "optf options-file",
    "rdc": "rdc relocatable-device-code",
    "Xptxas": "Xptxas ptxas-options",
    "Xcompiler": "Xcompiler compiler-options",
    "skipped": "o Xlinker Xcudafe Xcicc Xfatbin ccbin MF MT",
    **{each: each for each in ("std", "maxrregcount", "ftz", "fmad", "prec-div", "prec-sqrt")},
}
_FLAGS = {spelling: name for name, each in _SPELLINGS.items() for spelling in each.split()}
_PLAIN = re.compile(r"\w+(=[\w.+-]*)?|c\+\+\d\d")
_PTXAS_FLAG = re.compile(r"-O\d|--?(maxrregcount|register-usage-level|opt-level)=\d+")
_MACRO = re.compile(r'(?:\\.|"[^"]*"|\([^()]*\)|[^,])+')  # in a list of them
_MAX_OPTIONS_FILES = 16


def apply_compile_commands(path: Path, options: Options) -> tuple[Options, list[str]]:
    """Put the build's flags for a file before those of `options`. Return notes as well."""
    assert options.compile_commands is not None
    database = options.compile_commands
    database = database / _NAME if database.is_dir() else database
    with error_context(str(database)):
        folder, file, words, rivals = _find_entry(database, path)
        pairs = [*_list_flags(words[1:], folder)]
    notes = (
        []
        if file == path
        else [f"It is compiled with the flags that the build has for {file.name}."]
    )
    if rivals > 1:
        notes.append(f"The build has {rivals} commands for {file.name}, and this is the first.")
    includes, headers, defines, flags, targets = [], [], {}, [], []
    for name, value in pairs:
        if name == "I":
            includes += [x for each in _split_list(value, folder) if (x := folder / each).is_dir()]
        elif name == "include":
            headers.append(own if (own := folder / value).is_file() else Path(value))
        elif name in ("D", "U") and _PLAIN.fullmatch(value):
            flags.append(f"-{name}{value}")
        elif name == "D":
            macro, equals, text = value.partition("=")
            defines[macro] = text.replace("\\,", ",") if equals else "1"
        elif name == "arch":
            targets += re.findall(r"(?:sm|compute)_(\d+)([af]?)", value)
        elif name == "Xptxas":
            flags += [f"-Xptxas={x}" for x in value.split(",") if _PTXAS_FLAG.fullmatch(x)]
        elif name == "G":
            notes.append("The build has -G, which is left out: this is the optimized code.")
        elif name == "switch" or (name not in ("U", "skipped") and _PLAIN.fullmatch(value)):
            flags.append(value if name == "switch" else f"--{_SPELLINGS[name].split()[-1]}={value}")
    merged = Options(
        options.arch or _choose_arch(targets),
        [*options.includes, *includes],
        defines | dict(options.defines or {}),
        [*reversed(dict.fromkeys(flags[::-1])), *options.flags],
        headers=headers,
    )
    return merged, notes


def _find_entry(database: Path, path: Path) -> tuple[Path, Path, list[str], int]:
    """Return a command's folder, file and words, and how many commands that file has.

    A header takes the command of the nearest CUDA file.
    """
    try:
        entries = json.loads(decode_file(database.read_bytes()))
        folders = [database.parent / each["directory"] for each in entries]
        files = [(x / each["file"]).resolve() for x, each in zip(folders, entries, strict=True)]
        usable = [k for k, x in enumerate(files) if x == path or x.suffix == ".cu" != path.suffix]
        if not usable:
            raise InputError(f"it has no command for {path}.")
        best = max(usable, key=lambda k: len({*files[k].parents, files[k]} & {*path.parents, path}))
        return folders[best], files[best], _split_command(entries[best]), files.count(files[best])
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"it is not a compilation database: {error!r:.100}.") from None


def _split_command(entry: Any) -> list[str]:
    words = entry.get("arguments") or _split_words(entry["command"])
    if not isinstance(words, list):
        raise InputError("a command's arguments must be a list.")
    if any(re.search(r"[\0\r\n\ud800-\udfff]", each) for each in words):
        raise InputError("a command has a line break, a null or a surrogate inside an argument.")
    return words


def _split_words(text: str) -> list[str]:
    """Split as a shell does. On Windows a backslash is a part of a path."""
    return shlex.split(re.sub(r'\\(?!")', "/", text) if os.name == "nt" else text)


def _split_list(value: str, folder: Path) -> list[str]:
    with suppress(OSError):
        return [value] if (folder / value).exists() else value.split(",")
    return []


def _list_flags(words: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    """Yield each known flag's name and value, with those of the options files in their places."""
    rest, opened = words[::-1], 0
    while rest:
        word = re.sub(r"^@", "-optf=", rest.pop())
        spelling, equals, value = word.lstrip("-").partition("=")
        if word[:1] == "-" and spelling in _FLAGS:
            name, value = _FLAGS[spelling], value if equals or not rest else rest.pop()
        elif joined := re.fullmatch(r"-([IDU]|isystem)(.+)", word):
            name, value = _FLAGS[joined[1]], joined[2]
        elif word in ("-dc", "--device-c"):
            name, value = "rdc", "true"
        else:
            is_debug = word in ("-G", "--device-debug")
            name, value = (
                "G" if is_debug else "switch" if _SWITCHES.fullmatch(word) else "skipped",
                word,
            )
        if name == "Xcompiler":  # the host compiler preprocesses device code too
            rest += re.findall(r"(?<![^\s,\"'])-[DUI][^\s,\"']+", value)[::-1]
        elif name in ("D", "U"):
            yield from ((name, each) for each in _MACRO.findall(value))
        elif name != "optf":
            yield name, value
        elif (opened := opened + 1) > _MAX_OPTIONS_FILES:
            raise InputError(f"a command reads more than {_MAX_OPTIONS_FILES} options files.")
        else:
            rest += _read_options_file(folder / value)[::-1]


def _read_options_file(path: Path) -> list[str]:
    try:
        return _split_command({"command": decode_file(path.read_bytes())})
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"its options file {path} cannot be read: {reason}.") from None


def _choose_arch(targets: list[tuple[str, str]]) -> str | None:
    """Return Hopper if the build has it, since that was measured, and otherwise its newest."""
    traced = [(int(number), suffix) for number, suffix in targets if int(number) in TRACED]
    best = max(traced, key=lambda each: (each[0] == HOPPER.number, each), default=None)
    return f"sm_{best[0]}{best[1]}" if best else None
