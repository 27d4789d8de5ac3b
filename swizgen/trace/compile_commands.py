"""This module takes a file's flags from a build's `compile_commands.json`.

Nothing in it is run. Only flags that are known to affect device code are kept, since others can
name a program; and nvcc passes values through a shell, so it gets only plain ones.
"""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swizgen.arch import HOPPER, TRACED
from swizgen.errors import InputError, error_context
from swizgen.text import decode_file, join_words
from swizgen.trace.build import Options, check_macro
from swizgen.trace.json_files import OBJECTS, STRING, list_of, read_json, read_key

_NAME = "compile_commands.json"
_SWITCHES = re.compile(
    r"--?(use_fast_math|expt-relaxed-constexpr|(expt-)?extended-lambda|restrict"
    r"|extra-device-vectorization)"
)
_VALUED = "std", "maxrregcount", "ftz", "fmad", "prec-div", "prec-sqrt", "rdc"  # passed on as given
_SPELLINGS = {  # of the flags that take a value
    "I": "I include-path isystem system-include iquote",
    "D": "D define-macro",
    "U": "U undefine-macro",
    "include": "include pre-include",
    "arch": "arch gpu-architecture gencode generate-code code gpu-code cuda-gpu-arch",
    "optf": "optf options-file",
    "Xptxas": "Xptxas ptxas-options",
    "Xcompiler": "Xcompiler compiler-options",
    "skipped": "o Xlinker Xcudafe Xcicc Xfatbin ccbin MF MT",
    **{each: each for each in _VALUED},
    "rdc": "rdc relocatable-device-code",
}
_FLAGS = {spelling: name for name, each in _SPELLINGS.items() for spelling in each.split()}
_PLAIN = re.compile(r"\w+(=[\w.+-]*)?|c\+\+\d\d")
_PTXAS_FLAG = re.compile(r"-O\d|--?(maxrregcount|register-usage-level|opt-level)=\d+")
_MACRO_TOKEN = re.compile(r'\\.|"[^"]*"|[^][(),"\\]+|.')
_MAX_OPTIONS_FILES = 16
_MAX_COMMAND_LENGTH = 2**18  # shlex takes time that is quadratic in the length of a word


def apply_compile_commands(path: Path, options: Options) -> tuple[Options, list[str]]:
    """Put the build's flags for a file before those of `options`. Return notes as well."""
    assert options.compile_commands is not None
    database = options.compile_commands
    database = database / _NAME if database.is_dir() else database
    with error_context(str(database)):
        try:
            folder, words, notes = _find_command(database, path)
            pairs = [*_list_flags(words[1:], folder)]
            own = _collect_options(pairs, folder)
        except OSError as error:
            raise InputError(f"{error.filename!s:.200} cannot be read: {error.strerror}.") from None
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!a:.200} cannot be a path in this locale.") from None
    if ("G", "") in pairs:
        notes.append("The build has -G, which is left out: this is the optimized code.")
    targets = [value for name, value in pairs if name == "arch"]
    arch = options.arch or _choose_arch(targets)
    if targets and not arch:
        notes.append(f"The build is for {join_words(targets):.200}, and this is for {HOPPER.name}.")
    merged = Options(
        arch,
        [*options.includes, *own.includes],
        {**(own.defines or {}), **(options.defines or {})},
        [*own.flags, *options.flags],
        headers=own.headers,
    )
    return merged, notes


def _find_command(database: Path, path: Path) -> tuple[Path, list[str], list[str]]:
    """Return a command's folder and words, and notes. A header takes the nearest CUDA file's."""
    entries, folders, files = read_json(database, "a compilation database"), [], []
    if not OBJECTS.accepts(entries):
        raise InputError("it is not a compilation database, which is a list of objects.")
    for number, entry in enumerate(entries, 1):
        with error_context(f"entry {number}"):
            folders.append(database.parent / read_key(entry, "directory", STRING))
            # Path.resolve would raise on a loop of links, even in another file's entry.
            files.append(Path(os.path.realpath(folders[-1] / read_key(entry, "file", STRING))))
    is_header = path.suffix != ".cu"
    usable = [k for k, x in enumerate(files) if x == path or (is_header and x.suffix == ".cu")]
    if not usable:
        raise InputError(f"it has no command for {path}.")
    best = max(usable, key=lambda k: len({*files[k].parents, files[k]} & {*path.parents, path}))
    file, notes = files[best], []
    if file != path:
        notes.append(f"It is compiled with the flags that the build has for {file.name}.")
    if (count := files.count(file)) > 1:
        notes.append(f"The build has {count} commands for {file.name}, and this is the first.")
    with error_context(f"entry {best + 1}"):
        return folders[best], _read_words(entries[best]), notes


def _read_words(entry: dict[str, Any]) -> list[str]:
    if entry.get("arguments") in (None, []):
        words = _split_words(read_key(entry, "command", STRING))
    else:
        words = read_key(entry, "arguments", list_of(STRING, "strings"))
    if not words:
        raise InputError("its command is empty.")
    return words


def _split_words(text: str) -> list[str]:
    """Split as a shell does. On Windows a backslash is a part of a path."""
    if len(text) > _MAX_COMMAND_LENGTH:
        raise InputError(f"it is longer than the limit of {_MAX_COMMAND_LENGTH:,} characters.")
    try:
        return shlex.split(re.sub(r'\\(?!")', "/", text) if os.name == "nt" else text)
    except ValueError:
        raise InputError("it ends inside quotes, or with a backslash.") from None


def _list_flags(words: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    """Yield each known flag's name and value, with those of the options files in their places."""
    rest, opened = words[::-1], 0
    while rest:
        name, value = _take_flag(rest)
        if re.search(r"[\0\r\n\ud800-\udfff]", value):
            raise InputError(f"{value!r:.60} has a line break, a null or a surrogate in it.")
        if name == "Xcompiler":  # the host compiler preprocesses device code too
            rest += re.findall(r"(?<![^\s,\"'])-[DUI][^\s,\"']+", value)[::-1]
        elif name in ("D", "U"):
            yield from ((name, each) for each in _split_macros(value))
        elif name in ("I", "include"):
            yield from ((name, each) for each in _split_paths(value, folder))
        elif name == "optf":
            for each in reversed(_split_paths(value, folder)):
                if (opened := opened + 1) > _MAX_OPTIONS_FILES:
                    raise InputError(f"it reads more than {_MAX_OPTIONS_FILES} options files.")
                rest += _read_options_file(folder / each)[::-1]
        elif name != "skipped":
            yield name, value


def _take_flag(rest: list[str]) -> tuple[str, str]:
    """Pop a flag off a stack of words, and return its name and its value."""
    word = re.sub(r"^@", "-optf=", rest.pop())
    spelling, equals, value = word.lstrip("-").partition("=")
    if word.startswith("-") and spelling in _FLAGS:
        if not (equals or rest):
            raise InputError(f"the command ends with {word}, which needs a value.")
        return _FLAGS[spelling], value if equals else rest.pop()
    if joined := re.fullmatch(r"(?s)-([IDU]|isystem)(.+)", word):
        return _FLAGS[joined[1]], joined[2]
    if word in ("-dc", "--device-c"):
        return "rdc", "true"
    if word in ("-G", "--device-debug"):
        return "G", ""
    return "switch" if _SWITCHES.fullmatch(word) else "skipped", word


def _split_macros(value: str) -> list[str]:
    """Split a list of macros at the commas that are not escaped, or inside quotes or brackets.

    >>> _split_macros('A=f(g(1),2),B=","')
    ['A=f(g(1),2)', 'B=","']
    """
    macros, depth = [list[str]()], 0
    for token in _MACRO_TOKEN.findall(value):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and depth <= 0:
            macros.append([])
        else:
            macros[-1].append(token)
    return ["".join(each) for each in macros if each]


def _split_paths(value: str, folder: Path) -> list[str]:
    """Split a list of paths at its commas, unless they are a part of one that exists."""
    exists = os.path.exists(folder / value)  # noqa: PTH110  # a list may be too long for a name
    return [each for each in ([value] if exists else value.split(",")) if each]


def _read_options_file(path: Path) -> list[str]:
    with error_context(f"options file {path}"):
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device may never end
            raise InputError("it is not a regular file.")
        return _split_words(decode_file(path.read_bytes()))


def _collect_options(pairs: list[tuple[str, str]], folder: Path) -> Options:
    """Sort flags into options. A macro that is not plain is defined in the source instead."""
    includes, headers, defines, flags = [], [], dict[str, str](), []
    for name, value in pairs:
        if name == "I" and (folder / value).is_dir():
            includes.append(folder / value)
        elif name == "include":
            if '"' in value:
                raise InputError(f"the header {value!r:.60} has a quote in its name.")
            headers.append(folder / value if (folder / value).is_file() else Path(value))
        elif name in ("D", "U"):
            macro, equals, text = value.partition("=")
            check_macro(macro, text)
            defines.pop(macro, None)  # the last flag for a macro wins
            if _PLAIN.fullmatch(value):
                flags.append(f"-{name}{value}")
            elif name == "D":
                defines[macro] = text.replace("\\,", ",") if equals else "1"
        elif name == "Xptxas":
            flags += [f"-Xptxas={x}" for x in value.split(",") if _PTXAS_FLAG.fullmatch(x)]
        elif name == "switch":
            flags.append(value)
        elif name in _VALUED and _PLAIN.fullmatch(value := value.replace("gnu++", "c++")):
            flags.append(f"--{_SPELLINGS[name].split()[-1]}={value}")
    last_of_each = [*reversed(dict.fromkeys(reversed(flags)))]
    return Options(None, includes, defines, last_of_each, headers=headers)


def _choose_arch(values: list[str]) -> str | None:
    """Return Hopper if the build has it, since that was measured, and otherwise its newest."""
    targets = re.findall(r"(?:sm|compute)_(\d{2,3})([af]?)\b", " ".join(values))
    traced = [(int(number), suffix) for number, suffix in targets if int(number) in TRACED]
    best = max(traced, key=lambda each: (each[0] == HOPPER.number, each), default=None)
    return f"sm_{best[0]}{best[1]}" if best else None
