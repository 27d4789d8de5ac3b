"""This module preprocesses a user's own files, and remembers where each token was written.

A compiler's preprocessor keeps only line numbers, and drops the branches of `#if` that other builds
take. An edit needs the place in a macro's body or argument, and must cover those branches too.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from typing import NamedTuple

from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate_constant

MAX_TOKENS = 500_000
MAX_SUBSTITUTED = 4 * MAX_TOKENS  # tokens, with those that expand again
PREDEFINED = "<predefined>"  # stands for the file of a macro that has none

_LEXEME = re.compile(
    r"""(?P<space>[^\S\n]+|\\[^\S\n]*\n|//(?:\\[^\S\n]*\n|[^\n])*|/\*.*?(?:\*/|\Z)|\ufeff)
    |\n
    |(?:u8|[uUL])?R"(?P<raw>[^(\s"]{0,16})\(.*?(?:\)(?P=raw)"|\Z)  # a raw string
    |"(?:\\[^\S\n]*\n|\\.|[^"\\\n])*+"  # a string
    |\.?\d(?:[eEpP][+-]|'?[\w.])*  # a number
    |'(?:\\.|[^'\\\n])+'  # a character
    |[\w$]+
    |<<<|>>>|<<=|>>=|\.\.\.|->|\+\+|--|<<|>>|&&|\|\||::|\#\#|[-+*/%&|^<>=!]=|.""",
    re.VERBOSE | re.DOTALL,
)
# The parser does not know these spellings, and the libraries' headers are not read.
_MASKS = {
    "__align__(n)": "alignas(n)",
    **dict.fromkeys(
        """__attribute__(x) __declspec(x) _Pragma(x) __cluster_dims__(...) __maxnreg__(n)
        __launch_bounds__(...) __grid_constant__ __restrict __noinline__ __inline__ CUTE_UNROLL
        CUTE_NO_UNROLL CUTE_DEVICE CUTE_HOST_DEVICE CUTLASS_DEVICE CUTLASS_HOST_DEVICE
        CUTLASS_PRAGMA_UNROLL CUTLASS_PRAGMA_NO_UNROLL""".split(),  # noqa: SIM905
        "",
    ),
}
_DEPTHS = {"{": 1, "(": 1, "}": -1, ")": -1}


class Span(NamedTuple):
    file: str
    start: int
    end: int


class Token(NamedTuple):
    """A token's `path` goes from the outermost macro call inwards, to where it was written.

    With `#define AT(i) a[i]`, the `n` of `AT(n)` has three spans: the call, the `i`, and the `n`.
    """

    text: str
    path: tuple[Span, ...]
    hidden: frozenset[str] = frozenset()  # the macros that it came from


class Skipped(NamedTuple):
    """This is code that only other builds have: a branch of `#if`, or a macro's argument."""

    position: int | None  # the number of tokens before it, if that is known
    span: Span  # of its directive, or of its call
    names: frozenset[str]


class _Macro(NamedTuple):
    parameters: list[str] | None
    body: list[Token]


Line = list[Token]
# It takes a header's name, and the file that includes it. It gives the path and text of a user's.
HeaderFinder = Callable[[str, str], tuple[str, str] | None]


class Preprocessor:
    """Each file that is read adds to `tokens`, and to the record of what other builds have."""

    def __init__(self, defines: Mapping[str, str], find_header: HeaderFinder) -> None:
        self.find_header = find_header
        self.texts: dict[str, str] = {}  # each line ends in a line feed, and no offset has moved
        self.tokens: list[Token] = []
        self.skipped: list[Skipped] = []
        self.redefined: set[str] = set()  # function-like macros that a skipped branch defines
        self.tested: set[str] = set()  # the macros that some `#if` depends on
        self.constants: set[str] = set()  # the macros that have no parameters
        self.conditionals: list[Span] = []  # each from its `#if` to the end of its last branch
        self.macro_words: dict[str, set[str]] = defaultdict(set)  # of each macro's bodies
        self._macros: dict[str, _Macro] = {}
        self._substituted = 0
        lines = (f"#define {name} {value}\n" for name, value in {**_MASKS, **defines}.items())
        self.read(PREDEFINED, "".join(lines))

    def read(self, file: str, text: str) -> None:
        if file not in self.texts:
            self.texts[file] = re.sub(r"\r(?!\n)", "\n", text)
            self._process(_split_lines(file, text))

    def _process(self, lines: Sequence[Line]) -> None:
        pending, at = list[Token](), 0
        while at < len(lines):
            line, at = lines[at], at + 1
            directive = _name_directive(line)
            if not directive:
                pending += line
            elif directive in ("define", "undef", "include") or directive.startswith("if"):
                self._emit(pending)
                pending = []
                if directive.startswith("if"):
                    branches, at = _split_branches(lines, at - 1)
                    self._process_branches(branches)
                elif len(line) > 2:
                    self._run_directive(directive, line[2:])
        self._emit(pending)

    def _emit(self, tokens: Sequence[Token]) -> None:
        self.tokens += self._expand(tokens)

    def _run_directive(self, directive: str, rest: Line) -> None:
        name, *body = rest
        if directive == "define":
            self.macro_words[name.text] |= {each.text for each in body}
        if directive == "include":
            spelled = "".join(each.text for each in self._expand(rest))
            if found := self.find_header(spelled[1:-1], name.path[0].file):
                self.read(*found)
        elif directive == "undef":
            self._macros.pop(name.text, None)
        elif _has_parameters(rest):
            texts = [each.text for each in body]
            end = texts.index(")") if ")" in texts else len(texts)
            names = "".join(texts[1:end]).split(",")
            self._macros[name.text] = _Macro([*filter(None, names)], body[end + 1 :])
        else:
            self._macros[name.text] = _Macro(None, body)
            self.constants.add(name.text)

    def _process_branches(self, branches: Sequence[Sequence[Line]]) -> None:
        """Keep every branch if they are all whole statements, and otherwise this build's."""
        start, end = branches[0][0][0].path[0], branches[-1][-1][-1].path[0]
        self.conditionals.append(start._replace(end=end.end))
        live = [each for each in branches if [x.text for x in each[0][1:]] != ["if", "0"]]
        tests = [head for head, *_ in live if not _name_directive(head).endswith("def")]
        self.tested |= self._list_names(tests)
        if all(_is_whole(each[1:]) for each in live):
            kept = live
        else:
            kept = [each for each in live if self._is_taken(each[0])][:1]
        for branch in live:
            head, *lines = branch
            if any(branch is each for each in kept):
                self._process(lines)
                continue
            names = self._list_names([*lines, *self._read_skipped_headers(lines)])
            self.skipped.append(Skipped(len(self.tokens), head[0].path[0], names))
            defines = (line[2:] for line in lines if _name_directive(line) == "define")
            self.redefined |= {each[0].text for each in defines if _has_parameters(each)}

    def _read_skipped_headers(self, lines: Sequence[Line]) -> list[Line]:
        found, seen = [*lines], set(self.texts)
        for line in (each for each in found if _name_directive(each) == "include"):
            name = "".join(each.text for each in line[2:])[1:-1]
            if (header := self.find_header(name, line[0].path[0].file)) and header[0] not in seen:
                seen.add(header[0])
                found += _split_lines(*header)
        return found[len(lines) :]

    def _list_names(self, lines: Sequence[Line]) -> frozenset[str]:
        """Return the words of some lines, and those of each macro that they may expand."""
        names = [*dict.fromkeys(token.text for line in lines for token in line)]
        for name in names:
            if macro := self._macros.get(name):
                names += {each.text for each in macro.body} - set(names)
        return frozenset(names)

    def _is_taken(self, head: Line) -> bool:
        directive, rest = head[1].text, head[2:]
        if directive == "else":
            return True
        if directive.endswith("def"):
            return (bool(rest) and rest[0].text in self._macros) != directive.endswith("ndef")
        text = re.sub(
            r"defined (?:\( (\w+) \)|(\w+))",
            lambda found: str(int((found[1] or found[2]) in self._macros)),
            " ".join(each.text for each in rest),
        )
        tokens = self._expand([x for line in _split_lines(PREDEFINED, text) for x in line])
        words = (str(int(x.text == "true")) if x.text.isidentifier() else x.text for x in tokens)
        with suppress(InputError):  # such as __has_include. The branch is then among the skipped
            return bool(evaluate_constant(" ".join(words), {}))
        return False

    def _expand(self, tokens: Sequence[Token]) -> list[Token]:
        stack, done = [*reversed(tokens)], list[Token]()
        while stack:
            if len(self.tokens) + len(done) + len(stack) > MAX_TOKENS:
                raise InputError(f"with its own headers, it has over {MAX_TOKENS:,} tokens.")
            name = stack.pop()
            macro = None if name.text in name.hidden else self._macros.get(name.text)
            if macro and macro.parameters is None:
                stack += reversed(self._substitute(macro, name, name, []))
            elif macro and (call := _take_arguments(stack, macro)):
                if name.text in self.redefined:
                    self.skipped.append(Skipped(None, name.path[0], self._list_names(call[1])))
                stack += reversed(self._substitute(macro, name, *call))
            else:
                done.append(name)
        return done

    def _substitute(
        self, macro: _Macro, name: Token, last: Token, arguments: Sequence[Line]
    ) -> list[Token]:
        """Return a macro's body for the call that runs from `name` to `last`."""
        depth, hidden = len(name.path) - 1, name.hidden & last.hidden | {name.text}
        is_written_whole = last.path[:depth] == name.path[:depth] and len(last.path) == depth + 1
        call = name.path[-1]._replace(end=last.path[-1].end) if is_written_whole else name.path[-1]
        outer = (*name.path[:depth], call)
        names = (x.removesuffix("...") or "__VA_ARGS__" for x in macro.parameters or ())
        given = dict(zip(names, [*arguments, []], strict=False))
        texts, result = ["", *(each.text for each in macro.body), ""], list[Token]()
        for before, token, after in zip(texts, macro.body, texts[2:], strict=False):
            path = (*outer, *token.path)
            if token.text == "##" or (token.text == "#" and after in given):
                continue
            if token.text not in given:
                new = [Token(token.text, path, hidden)]
            elif before == "#":
                new = [Token('""', path)]
            else:
                own = given[token.text]
                new = [
                    Token(
                        x.text,
                        path + (x.path[depth:] if is_written_whole else ()),
                        x.hidden | hidden,
                    )
                    for x in (own if "##" in (before, after) else self._expand(own))
                ]
            if before == "##" and result and new and result[-1].text != ",":
                new[0] = Token(result.pop().text + new[0].text, (*outer, Span(PREDEFINED, 0, 0)))
            result += new
            self._substituted += len(new)
            if self._substituted > MAX_SUBSTITUTED:
                raise InputError(f"its macros expand to over {MAX_SUBSTITUTED:,} tokens.")
        return result


def _split_lines(file: str, text: str) -> list[Line]:
    """Return the tokens of each logical line. Their spans count the text's own line ends."""
    lines: list[Line] = [[]]
    for found in _LEXEME.finditer(text.replace("\r\n", " \n").replace("\r", "\n")):
        if found[0] == "\n":
            lines.append([])
        elif not found["space"]:
            joined = re.sub(r"\\[^\S\n]*\n", "", found[0]) if "\n" in found[0] else found[0]
            lines[-1].append(Token(joined, (Span(file, *found.span()),)))
    return [*filter(None, lines)]


def _name_directive(line: Line) -> str:
    return (line[1].text if len(line) > 1 else "null") if line[0].text == "#" else ""


def _has_parameters(definition: Line) -> bool:
    is_open = len(definition) > 1 and definition[1].text == "("
    return is_open and definition[0].path[0].end == definition[1].path[0].start


def _split_branches(lines: Sequence[Line], start: int) -> tuple[list[list[Line]], int]:
    """Return the branches of a conditional, each with its directive first, and the next line."""
    branches, depth = [[lines[start]]], 0
    for at in range(start + 1, len(lines)):
        directive = _name_directive(lines[at])
        if depth == 0 and directive == "endif":
            return branches, at + 1
        if depth == 0 and directive.startswith("el"):
            branches.append([])
        branches[-1].append(lines[at])
        depth += directive.startswith("if") - (directive == "endif")
    return branches, len(lines)


def _is_whole(lines: Sequence[Line]) -> bool:
    """Return whether a branch has only whole statements or declarations."""
    if any(_name_directive(each) in ("define", "undef", "include") for each in lines):
        return False
    texts = [";", *(token.text for line in lines if not _name_directive(line) for token in line)]
    depths = [*accumulate(_DEPTHS.get(each, 0) for each in texts)]
    return min(depths) == depths[-1] == 0 and texts[-1] in (";", "}")


def _take_arguments(stack: list[Token], macro: _Macro) -> tuple[Token, list[Line]] | None:
    """Pop a call's arguments and its last parenthesis, if that is what comes next."""
    if not stack or stack[-1].text != "(":
        return None
    parameters, arguments, depth = macro.parameters or [""], [list[Token]()], 1
    for taken, token in enumerate(islice(reversed(stack), 1, None), 2):
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0:
            del stack[-taken:]
            return token, arguments
        if token.text == "," and depth == 1 and len(arguments) < len(parameters):
            arguments.append([])
        else:
            arguments[-1].append(token)
    return None
