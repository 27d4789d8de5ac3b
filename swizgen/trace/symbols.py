"""This module demangles symbols, and finds kernels by name."""

import ctypes
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate

from swizgen.errors import InputError, unknown_name_error
from swizgen.text import escape_controls

_MAX_LISTED, _LISTED_WIDTH = 40, 200
_PATTERN_MARK = re.compile(r"[*|^$\[\\]")
# Under -rdc, a static symbol starts with the length of a name for its file, and then that name.
_RDC_STATIC = re.compile(r"__nv_static_(\d{1,9})_")
_SCOPE_TOKEN = re.compile(
    r"(?s)(?P<skipped>//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'.')"
    r"|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{|[{}]"
    r"|\b__global__\b[^;{}]{0,400}?\b(?!__\w+__)(?P<kernel>[A-Za-z_]\w*)\s*\("
)


@cache
def demangle(symbol: str) -> str:
    """Demangle a C++ symbol, and leave any other as it is."""
    if prefix := _RDC_STATIC.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :]
    if not (symbol.startswith("_Z") and (text := _run_demangler(symbol))):
        return symbol
    return re.sub(r"^void |\(anonymous namespace\)::|_INTERNAL_\w+::", "", text)


def _run_demangler(symbol: str) -> str | None:
    """Device code has Itanium symbols on Windows too, where the C++ runtime cannot read them."""
    if sys.platform == "win32":
        import pycxxfilt

        return pycxxfilt.demangle(symbol)
    with suppress(OSError):
        runtime = ctypes.CDLL("libstdc++.so.6")
        function = runtime["__cxa_demangle"]
        function.restype = ctypes.c_void_p
        if found := function(symbol.encode(errors="replace"), None, None, None):
            text = ctypes.string_at(found).decode(errors="replace")
            runtime.free(ctypes.c_void_p(found))
            return text
    return None


@cache
def short_name(symbol: str) -> str:
    """Return a function's name without its parameters.

    >>> short_name("_Z12matmul_tiledILi32EEvPKfS1_Pfi")
    'matmul_tiled<32>'
    """
    text, depth = demangle(symbol), 0
    for at in reversed(range(len(text) if text.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if not depth:
            return text[:at]
    return text


def abbreviate(symbol: str, most: int) -> str:
    """Shorten a function's name to `most` characters: by namespaces, and then from the inside out.

    >>> abbreviate("_ZN2at6native6reduceILi512ENS0_2OpIfNS0_3SumIfEEEEEEvT0_", 30)
    'reduce<512, Op<...>>'
    """
    name = escape_controls(short_name(symbol))
    if len(name) > most and name.startswith("_Z"):  # the demangler refuses very long symbols
        name = _read_leading_names(name) or name
    if len(name) > most:
        name = re.sub(r"\b\w+::|\s+(?=>)", "", name)
    for depth in reversed(range(max((at for at, _ in _nest(name)), default=0))):
        if len(name) <= most:
            break
        deep = "".join(
            "\0" if at > depth or (at, c) == (depth, ">") else c for at, c in _nest(name)
        )
        name = re.sub("\0+", "<...>", deep)
    return name if len(name) <= most else f"{name[: most - 3]}..."


def _nest(name: str) -> Iterator[tuple[int, str]]:
    """Yield each character after the number of template brackets that it leaves open."""
    return zip(accumulate((c == "<") - (c == ">") for c in name), name, strict=True)


def _read_leading_names(symbol: str) -> str:
    """Return a mangled function's qualified name, as far as its template arguments."""
    names, rest = [], re.sub("^_ZN?L?", "", symbol)
    while length := re.match(r"\d{1,9}", rest):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(names) + ("<...>" if names and rest.startswith("I") else "")


def list_kernels(source: str) -> list[str]:
    """Return the qualified names of the kernels in CUDA source.

    >>> list_kernels("namespace a { namespace { } template <int N> __global__ void k() {} }")
    ['a::k']
    """
    scopes, found = list[str | None](), []
    for token in _SCOPE_TOKEN.finditer(source):
        if token["kernel"]:
            found.append("::".join(filter(None, [*scopes, token["kernel"]])))
        elif token[0].endswith("{") and not token["skipped"]:
            scopes.append(token["namespace"])
        elif token[0] == "}" and scopes:
            scopes.pop()
    return found


def qualify(name: str, source: str) -> str:
    """Add the omitted namespaces to a template's name, if only one kernel matches it."""
    bare, _, arguments = name.partition("<")
    matches = {each for each in list_kernels(source) if f"::{each}".endswith(f"::{bare.strip()}")}
    return f"{matches.pop()}<{arguments}" if len(matches) == 1 else name


def find_symbol(symbols: Sequence[str], name: str | None, source: str = "") -> str:
    """Find the one kernel that a name, a number or a pattern selects."""
    if not symbols:
        example = f"--kernel '{[*list_kernels(source), 'k'][0]}<32>'"
        raise InputError(
            f"it has no kernel. If that is a template, give its arguments, as in {example}."
        )
    if len(found := match_symbols(symbols, name)) > 1:
        listing = _format_listing(symbols, found)
        raise InputError(
            f"there are several kernels. Give one's name or number as --kernel:{listing}"
        )
    return found[0]


def match_symbols(symbols: Sequence[str], name: str | None) -> list[str]:
    """Return those that `name` selects, sorted by name. Namespaces and arguments may be omitted.

    >>> symbols = ["_Z4scanILi64EEvv", "_Z4scanILi32EEvv", "sum"]
    >>> [match_symbols(symbols, name) for name in ("scan<32>", "3", "s*64")]
    [['_Z4scanILi32EEvv'], ['sum'], ['_Z4scanILi64EEvv']]
    """
    ordered = _sort_symbols(symbols)
    if name is None:
        return ordered
    if name.isdecimal():
        if len(name) > 9 or not 1 <= int(name) <= len(ordered):
            raise InputError(f"its kernels are numbered from 1 to {len(ordered)}, not {name:.20}.")
        return [ordered[int(name) - 1]]
    wanted = _normalize(name)
    scores = [_score_match(each, wanted) for each in ordered]
    if best := max(scores, default=0):
        return [each for each, score in zip(ordered, scores, strict=True) if score == best]
    if _PATTERN_MARK.search(name):
        with suppress(re.error):  # a star with nothing sensible to repeat is a shell's
            pattern = re.compile(re.sub(r"(?<![.\])\\])\*", ".*", wanted))
            names = ((x, _normalize(short_name(x))) for x in ordered)
            if found := [each[0] for each in names if any(map(pattern.search, each))]:
                return found
    if len(ordered) > _MAX_LISTED or max(map(len, ordered), default=0) > _LISTED_WIDTH:
        raise InputError(
            f"no kernel matches {name!r:.80}. It has:{_format_listing(symbols, ordered)}"
        )
    raise unknown_name_error("kernel", name, (escape_controls(short_name(x)) for x in ordered))


def _sort_symbols(symbols: Sequence[str]) -> list[str]:
    return sorted(symbols, key=lambda each: (demangle(each), each))


def _format_listing(symbols: Sequence[str], found: Sequence[str]) -> str:
    """Return a numbered line for each of the first few, with the shortest names that differ."""
    numbers = {each: number for number, each in enumerate(_sort_symbols(symbols), 1)}
    shown = found[:_MAX_LISTED]
    for rename in (partial(abbreviate, most=_LISTED_WIDTH), short_name, demangle):
        if len(set(names := [*map(rename, shown)])) == len(shown):
            break
    width = len(str(len(symbols)))
    lines = [f"{numbers[x]:>{width}}  {name}" for x, name in zip(shown, names, strict=True)]
    if len(found) > len(shown):
        lines.append(
            f"and {len(found) - len(shown):,} more. A pattern, as '*gemm*128*', narrows them."
        )
    return "".join(f"\n  {escape_controls(each)}" for each in lines)


def _score_match(symbol: str, name: str) -> int:
    """Return 2 if `name` is the symbol's full name, 1 if it is an abbreviation, and otherwise 0."""
    short = _normalize(short_name(symbol))
    full = symbol, short, _normalize(demangle(symbol))
    if name in full:
        return 2
    return int(any(f"::{each}".endswith(f"::{name}") for each in (*full, short.split("<")[0])))


def _normalize(name: str) -> str:
    """Remove spaces and integer suffixes, which people seldom write as a compiler does."""
    return re.sub(r"\s+|(?<=[<, ]\d)u?l*\b|(?<=\d\d)u?l*(?=[,>])", "", name)
