"""Finding a kernel by the name that its author knows it by."""

import ctypes
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from swizgen.errors import InputError, unknown_name_error
from swizgen.tracer.cubin import Entry

_OUTLINE = re.compile(
    r"(?s)(?P<skipped>//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'.')"
    r"|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{|[{}]"
    r"|\b__global__\b[^;{}]{0,400}?\b(?!__\w+__)(?P<kernel>[A-Za-z_]\w*)\s*\("
)


@cache
def demangled(symbol: str) -> str:
    """By the C++ runtime. Where there is none, it stays as it is."""
    with suppress(OSError):
        runtime = ctypes.CDLL("libstdc++.so.6")
        function = runtime["__cxa_demangle"]
        function.restype = ctypes.c_void_p
        if symbol.startswith("_Z") and (found := function(symbol.encode(), None, None, None)):
            text = ctypes.string_at(found).decode()
            runtime.free(ctypes.c_void_p(found))
            return re.sub(r"^void |\(anonymous namespace\)::|_INTERNAL_\w+::", "", text)
    return symbol


def as_written(name: str, source: str) -> str:
    """The compiler spells a letter outside ASCII as `_u00f6`, which a name may also just have."""
    accented = re.sub("_u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), name)
    return accented if name not in source and accented in source else name


def short_name(symbol: str) -> str:
    """Without its parameters.

    >>> short_name("_Z12matmul_tiledILi32EEvPKfS1_Pfi")
    'matmul_tiled<32>'
    """
    text, depth = demangled(symbol), 0
    for at in reversed(range(len(text) if text.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if not depth:
            return text[:at]
    return text


def kernels_in(source: str) -> list[str]:
    """The names of its kernels, with the namespaces that they are written in.

    >>> kernels_in("namespace a { namespace { } template <int N> __global__ void k() {} }")
    ['a::k']
    """
    scopes, found = list[str | None](), []
    for token in _OUTLINE.finditer(source):
        if token["kernel"]:
            found.append("::".join(filter(None, [*scopes, token["kernel"]])))
        elif token[0].endswith("{") and not token["skipped"]:
            scopes.append(token["namespace"])
        elif token[0] == "}" and scopes:
            scopes.pop()
    return found


def qualified(name: str, source: str) -> str:
    """A template's name, with the namespaces that were left out, if only one kernel fits."""
    bare, _, arguments = name.partition("<")
    fits = {each for each in kernels_in(source) if f"::{each}".endswith(f"::{bare.strip()}")}
    return f"{fits.pop()}<{arguments}" if len(fits) == 1 else name


def entry_named(entries: Sequence[Entry], name: str | None, source: str) -> Entry:
    """Namespaces, template arguments and parameters may be left out, while only one kernel fits."""
    if not entries:
        example = f"--kernel '{[*kernels_in(source), 'k'][0]}<32>'"
        raise InputError(
            f"it has no kernel. If that is a template, give its arguments, as in {example}."
        )
    found = list(entries)
    if name is not None:
        fits = [_fit(each.symbol, _plain(name)) for each in entries]
        found = [each for each, fit in zip(entries, fits, strict=True) if fit == max(fits) > 0]
    shorts = [short_name(each.symbol) for each in found or entries]
    if not found:
        raise unknown_name_error("kernel", name, shorts)
    if len(found) > 1:
        names = shorts if len(set(shorts)) == len(shorts) else [demangled(x.symbol) for x in found]
        raise InputError(
            "\n  ".join(["there are several kernels. Give one as --kernel:", *sorted(names)])
        )
    return found[0]


def _fit(symbol: str, name: str) -> int:
    """2 for its whole name, 1 for a part that will do, and otherwise 0."""
    short = _plain(short_name(symbol))
    wholes = symbol, short, _plain(demangled(symbol))
    if name in wholes:
        return 2
    return int(any(f"::{each}".endswith(f"::{name}") for each in (*wholes, short.split("<")[0])))


def _plain(name: str) -> str:
    """Without spaces and the suffixes of numbers, which people seldom write as a compiler does."""
    return re.sub(r"\s+|(?<=[<, ]\d)u?l*\b|(?<=\d\d)u?l*(?=[,>])", "", name)
