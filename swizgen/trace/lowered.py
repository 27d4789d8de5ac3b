"""This module reads types from the C that nvcc's front end lowers a file to.

That is the `.cudafe1.gpu` of `--keep`. It has no templates or scopes: each declaration starts a
line, and has its symbol for a name. It comes with the optimized build, where DWARF needs a second
one with -G, which on FlashAttention takes minutes and more than 10 GB.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from swizgen.arch import VECTOR_BYTES
from swizgen.arithmetic import round_up
from swizgen.trace.declarations import (
    FUNCTION,
    POINTER_DEPTH,
    VOID,
    CType,
    Declarations,
    Parameters,
    point_to,
)
from swizgen.trace.symbols import demangle

_ATTRIBUTE = r"__attribute__\(\((?:[^()]|\([^()]*\))*\)\)"
_TOKEN = re.compile(rf"{_ATTRIBUTE}|#.*|__val_param\([\w$]+\)|[\w$]+|\S")
_STRUCT = re.compile(r"(?m)^ ?(?:struct|union) ([\w$]+) \{|^#pragma pack\((\d*)\)")
_TYPEDEF = re.compile(
    rf"(?m)^typedef (?:.*?\(\*+([\w$]+).*|.*?([\w$]+)(?:\[\d*\]| {_ATTRIBUTE})*);"
)
_VARIABLE = re.compile(r"(?m)^(?:static|extern)? +__(?:shared|constant|device)__ ")
# This matches a prototype too. The definition comes later, and so replaces it.
_KERNEL = re.compile(r"__global__ .*?\bvoid ([\w$]+)\((?!void\))")
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_(16|32)a)?")
_IGNORED = frozenset(
    """const volatile static extern typedef register __restrict__ __restrict __shared__ __constant__
    __device__ __managed__ __var_used__ __text__ __grid_constant__""".split()  # noqa: SIM905
)
_SCALAR_BYTES = {  # a later word decides
    **{"signed": 4, "unsigned": 4, "int": 4, "wchar_t": 4, "char": 1, "short": 2, "long": 8},
    **{"float": 4, "double": 8, "__int128": 16, "__int128_t": 16, "__uint128_t": 16},
}
_PADDING = re.compile("__dummy|__nv_no_debug")  # members that the front end adds


class _Aligned(NamedTuple):
    ctype: CType
    alignment: int


def read_lowered(text: str) -> Declarations:
    """Read each kernel's parameters and each variable. One that cannot be read is left out."""
    types, kernels, variables = _Types(text), {}, defaultdict(list)
    for found in _KERNEL.finditer(text):
        with suppress(LookupError, ValueError):
            kernels[demangle(found[1])] = _Parser(types, found.end()).read_parameters()
    for found in _VARIABLE.finditer(text):
        with suppress(LookupError, ValueError):
            symbol, (ctype, _) = _Parser(types, found.end()).read_declaration()
            for key in {symbol, demangle(symbol)}:
                variables[key].append(ctype)
    return Declarations(kernels, dict(variables))


class _Types:
    """This knows where each struct and typedef is, and reads one when it is first needed."""

    def __init__(self, text: str) -> None:
        self.text, self.structs, packing = text, dict[str, tuple[int, int]](), 0
        for found in _STRUCT.finditer(text):
            if found[1]:
                self.structs[found[1]] = found.start(), packing
            else:
                packing = int(found[2] or 0)
        self.typedefs = {x[1] or x[2]: x.start() for x in _TYPEDEF.finditer(text)}
        self.find_struct = cache(self.find_struct)  # type: ignore[method-assign]

    def find_struct(self, name: str, depth: int) -> _Aligned:
        if name in self.structs:
            start, packing = self.structs[name]
            return _Parser(self, start, depth, packing).read_specifiers()
        return _make_vector(name) or _Aligned(CType(demangle(name), 0, "other"), 1)

    def find_typedef(self, name: str, depth: int) -> _Aligned:
        if name == "__nv_bool":
            return _Aligned(CType("bool", 1, "integer"), 1)
        if name not in self.typedefs and (vector := _make_vector(name)):
            return vector
        return _Parser(self, self.typedefs[name], depth).read_declaration()[1]


def _make_scalar(words: list[str]) -> _Aligned:
    size = next(size for word, size in reversed(_SCALAR_BYTES.items()) if word in words)
    name = "unsigned int" if words == ["unsigned"] else " ".join(words)
    kind = "float" if words[-1] in ("float", "double") else "integer"
    return _Aligned(CType(name, size, kind), size)


def _make_vector(name: str) -> _Aligned | None:
    """Return one of CUDA's vector types, which the file does not define."""
    if not (found := _VECTOR.fullmatch("uint3" if name == "dim3" else name)):
        return None
    words = ["unsigned"] * len(found[1]) + found[2].replace("longlong", "long long").split()
    (element, size), count = _make_scalar(words), int(found[3])
    members = tuple((axis, k * size, element) for k, axis in enumerate("xyzw"[:count]))
    alignment = int(found[4] or (size if count == 3 else min(count * size, VECTOR_BYTES)))
    return _Aligned(CType(name, count * size, "struct", (), members), alignment)


class _Parser:
    """This reads declarations from one place on, and follows `depth` more pointers."""

    def __init__(
        self, types: _Types, start: int, depth: int = POINTER_DEPTH, packing: int = 0
    ) -> None:
        self.types, self.depth, self.packing = types, depth, packing
        tokens = (each[0] for each in _TOKEN.finditer(types.text, start))
        self._tokens = (x for x in tokens if x[0] != "#" and x not in _IGNORED)
        self._ahead = [next(self._tokens, "")]

    def peek(self, at: int = 0) -> str:
        while len(self._ahead) <= at:
            self._ahead.append(next(self._tokens, ""))
        return self._ahead[at]

    def take(self) -> str:
        if not self.peek():
            raise ValueError("the text ends inside a declaration")
        return self._ahead.pop(0)

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def read_parameters(self) -> Parameters:
        parameters = []
        while not self.accept(")"):
            name, (ctype, _) = self.read_declaration()
            ctype = ctype._replace(size=ctype.size or 1)  # an empty struct takes a byte in C++
            parameters.append(("" if re.fullmatch(r"__T\d+", name) else name, ctype))
            self.accept(",")
        return parameters

    def read_declaration(self) -> tuple[str, _Aligned]:
        name, (ctype, alignment) = self._read_declarator(self.read_specifiers())
        return name, _Aligned(ctype, max([alignment, *self._read_alignments()]))

    def read_specifiers(self) -> _Aligned:
        words = []
        while self.peek() in _SCALAR_BYTES:
            words.append(self.take())
        if words:
            return _make_scalar(words)
        if (keyword := self.take()) == "void":
            return _Aligned(VOID, 1)
        if keyword == "enum":
            return _Aligned(CType(demangle(self.take()), 4, "integer"), 4)
        is_struct = keyword in ("struct", "union")
        name = keyword if not is_struct else "" if self.peek() == "{" else self.take()
        if self.accept("{"):
            return self._read_members(demangle(name), keyword == "union")
        depth = self.depth - (self.peek() in ("*", "("))
        if depth < 0:
            return _Aligned(VOID, 1)
        return (self.types.find_struct if is_struct else self.types.find_typedef)(name, depth)

    def _read_declarator(self, base: _Aligned) -> tuple[str, _Aligned]:
        """Read a name with what is around it. In `(*rows)[4]`, the suffix applies first."""
        while self.accept("*"):
            base = _Aligned(point_to(base.ctype), 8)
        inner = self._take_group() if self.peek() == "(" else []
        name = self.take() if re.match(r"(?!__attribute__)[\w$]", self.peek()) else ""
        dims = []
        while self.peek() in ("[", "("):
            if self.peek() == "(":
                base = _Aligned(FUNCTION, 1)
                self._take_group()
            else:
                dims.append(int("".join(self._take_group()) or 0))
        base = base._replace(ctype=base.ctype._replace(dims=(*dims, *base.ctype.dims)))
        if inner:
            self._ahead[:0] = [*inner, ";"]
            name, base = self._read_declarator(base)
            self.take()
        return name.removeprefix("__val_param(").removesuffix(")"), base

    def _take_group(self) -> list[str]:
        """Return the tokens between a bracket and the one that closes it."""
        tokens, depth = [self.take()], 1
        while depth:
            tokens.append(self.take())
            depth += (tokens[-1] in ("(", "[")) - (tokens[-1] in (")", "]"))
        return tokens[1:-1]

    def _read_alignments(self) -> Iterator[int]:
        """Yield the alignment that each attribute asks for, and 0 for `packed`."""
        while self.peek().startswith("__attribute__"):
            if found := re.search(r"aligned_*\((\d+)\)|packed", self.take()):
                yield int(found[1] or 0)

    def _read_members(self, name: str, is_union: bool) -> _Aligned:
        declared = []
        while not self.accept("}"):
            member, inner = self.read_declaration()
            declared.append((member, inner, int(self.take()) if self.accept(":") else None))
            if not self.accept(";"):
                raise ValueError(f"{name} has a member that is not understood")
        asked = [*self._read_alignments()]
        packing = 1 if 0 in asked else self.packing
        members, end, alignment = [], 0, max([1, *asked])  # `end` is in bits
        for member, (ctype, natural), width in declared:
            own, start = min(natural, packing or natural), 0 if is_union else end
            if not width or (not packing and start % (8 * own) + width > 8 * own):
                start = round_up(start, 8 * own)
            if width is None and not _PADDING.search(member):
                members.append((member, start // 8, ctype))
            end = max(end, start + (8 * ctype.bytes if width is None else width))
            alignment = max(alignment, own)
        size = round_up(end, 8 * alignment) // 8
        kind = "other" if is_union else "struct"
        return _Aligned(CType(name, size, kind, (), tuple(members)), alignment)
