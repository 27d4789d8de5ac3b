"""This module reads one kernel's source, and finds the uses of each of its shared variables."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from swizgen.arch import Threads
from swizgen.errors import InputError
from swizgen.sass.lines import SourceLine, is_library
from swizgen.source.files import SourceFile, decode_source
from swizgen.source.following import Follower
from swizgen.source.integers import Frame
from swizgen.source.preprocessor import Preprocessor
from swizgen.source.scopes import Function, TranslationUnit, Variable
from swizgen.source.sizes import Type, Types, find_pitch
from swizgen.source.syntax import Node, ObstacleError, parse_words
from swizgen.source.uses import Uses

_WORD = re.compile(r"[\w$]+|::|\S")


class Sources:
    """These are a file and those of its headers that are not a library's."""

    def __init__(
        self,
        main: SourceFile,
        includes: Sequence[Path],
        defines: Mapping[str, str],
        headers: Sequence[Path] = (),
    ) -> None:
        self.main, self.includes, self.files = main, includes, {str(main.path): main}
        preprocessor = Preprocessor(defines, self._find_header)
        try:
            for each in headers:
                if found := self._find_header(str(each), str(main.path)):
                    preprocessor.read(*found)
            preprocessor.read(str(main.path), main.text)
            self.unit = TranslationUnit(preprocessor)
        except RecursionError:
            raise InputError("the source nests too deeply to be followed.") from None

    def _find_header(self, name: str, includer: str) -> tuple[str, str] | None:
        for folder in (Path(includer).parent, self.main.path.parent, *self.includes):
            with suppress(OSError, ValueError):
                if not (path := (folder / name).resolve()).is_file():
                    continue
                if is_library(path.as_posix()) or "site-packages" in path.parts:
                    return None
                if str(path) not in self.files:
                    self.files[str(path)] = decode_source(path, path.read_bytes())
                return str(path), self.files[str(path)].text
        return None


class KernelSource:
    """This is the source of one instance of a kernel.

    `name` is as a demangler prints it. `lines` are those that its code was compiled from.
    """

    def __init__(
        self,
        sources: Sources,
        name: str,
        block: Threads | None,
        lines: Collection[SourceLine],
        unknown: Collection[str] = (),
    ) -> None:
        self.sources, self.unit, self.name, self.lines = sources, sources.unit, name, lines
        self.types = Types(self.unit, block, unknown)
        bare = name.replace("(anonymous namespace)::", "").partition("<")[0].rpartition("::")[2]
        kernels = [each for each in self.unit.functions.values() if each.is_kernel]
        # A name that is very long is left mangled.
        named = [x for x in kernels if x.name == bare or f"{len(x.name)}{x.name}I" in bare]
        if len(named) > 1:
            named = [each for each in named if self.has_lines(each.node, lines)]
        if len(named) != 1:
            raise InputError(f"the definition of {bare:.80} was not found in your source.")
        self.function = named[0]

    def has_lines(self, node: Node, lines: Collection[SourceLine]) -> bool:
        first = self.unit.locate(node)
        last = self.unit.find_line(self.unit.tokens[node.end - 1].path[0])
        return any(x.file == first.file and first.line <= x.line <= last.line for x in lines)

    @cached_property
    def frame(self) -> Frame:
        """This binds the template's parameters to this instance's arguments."""
        template, (_, bracket, arguments) = self.function.node.parent, self.name.partition("<")
        if not (bracket and template and template.kind == "template_declaration"):
            return Frame({})
        parsed = parse_words(["k", "<", *_WORD.findall(arguments), "x", ";"])
        given = next((x.operands for x in parsed.walk() if x.kind == "template_argument_list"), [])
        return Frame(self.types.integers.bind(template["parameters"].operands, given, Frame({})))

    @cached_property
    def reachable(self) -> set[Function]:
        return self.unit.find_reachable(self.function, _WORD.findall(self.name))

    def list_shared(self) -> list[Variable]:
        """Return each shared variable that the kernel can name."""
        return [
            each
            for each in self.unit.declared.values()
            if "__shared__" in each.specifiers
            and (not each.is_local or self.unit.find_function(each.name) in self.reachable)
        ]

    def list_variables(self, name: str | None, lines: Collection[SourceLine]) -> list[Variable]:
        """Return the declarations of a variable that these lines access. None is dynamic memory."""
        shared = self.list_shared()
        dynamic = [
            each
            for each in shared
            if "extern" in each.specifiers and each.declarator.dims[:1] == (None,)
        ]
        found = [x for x in shared if x.name.text == name and x not in dynamic] if name else dynamic
        if name and len({each.scope for each in found}) > 1:
            found = [
                x
                for x in found
                if any(self.has_lines(use, lines) for use in self.unit.list_uses(x))
            ]
        if not found or (name and len({each.scope for each in found}) > 1):
            raise InputError("its declaration was not found in your source.")
        return found

    def find_uses(self, variables: Sequence[Variable], compiled: Type | None) -> Uses:
        """Follow an array's declarations. `compiled` is its type, where the source is unclear."""
        is_dynamic = "extern" in variables[0].specifiers
        uses = (each for variable in variables for each in self.unit.list_uses(variable))
        # Another kernel that has the same static array may have blocks of another size.
        is_shared = not is_dynamic and any(map(self._find_other_kernel, uses))
        types = Types(self.unit, None, self.types.integers.unknown) if is_shared else self.types
        follower = Follower(types, self.frame, self.reachable if is_dynamic else None)
        for variable in variables:
            declared = self._read_type(variable, None if is_dynamic else compiled)
            follower.follow_variable(variable, declared)
            follower.uses.declared[variable] = declared
        return follower.uses

    def _read_type(self, variable: Variable, compiled: Type | None) -> Type:
        dims, is_pointer = variable.declarator.dims, variable.declarator.pointers
        declared = None if is_pointer else self.types.read_variable(variable, self.frame)
        is_same = declared and compiled and declared.bytes == compiled.bytes
        if compiled and len(dims) == len(compiled.dims) and not is_same:
            pitch = find_pitch(dims, self.frame)
            return compiled._replace(spelling=variable.declaration.get("type"), pitch=pitch)
        if not declared:
            raise ObstacleError(variable.name, "declares it with a type whose size is not known")
        return declared

    def require_private(self, node: Node) -> None:
        """Raise ObstacleError if another kernel also runs this code."""
        if other := self._find_other_kernel(node):
            raise ObstacleError(node, f"also accesses the dynamic memory of {other.name}")

    def _find_other_kernel(self, node: Node) -> Function | None:
        if node in self.function.node:
            return None
        own = self.unit.find_function(node)
        return next((x for x, reachable in self._other_kernels if own in reachable), None)

    @cached_property
    def _other_kernels(self) -> list[tuple[Function, set[Function]]]:
        kernels = (
            x for x in self.unit.functions.values() if x.is_kernel and x is not self.function
        )
        return [(each, self.unit.find_reachable(each)) for each in kernels]
