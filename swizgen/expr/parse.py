"""A parser for C's integer expressions. Nothing here is ever passed to `eval`."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from swizgen.errors import InputError, unknown_name_error
from swizgen.expr.tree import C_TYPES, FUNCTIONS, PRECEDENCE, Cast, Const, Expr, Op

MAX_CHARACTERS = 20_000
MAX_TOKENS = 2000
MAX_NESTING = 50  # parentheses and unary operators
MAX_DEPTH = 200  # operators, each applied to the result of the last

_COMMENT = re.compile(r"(?s)/\*.*?(?:\*/|(?P<open>\Z))|//(?P<line>[^\r\n]*)")
_TOKEN = re.compile(r"[0-9][\w.']*|[A-Za-z_]\w*(?:\.\w+)?|<<|>>|<=|>=|==|!=|&&|\|\||\+\+|--|\S")
_LITERAL = re.compile(
    r"(0x[0-9a-f]{1,16}|0b[01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})(u?l{0,2}|l{1,2}u)"
)

_CASTS = {
    **{name: name for name in C_TYPES},
    **{f"{numpy_name}_t": name for name, numpy_name in C_TYPES.items()},
    "unsigned int": "unsigned",
    "uint": "unsigned",
    "long": "long long",
    "unsigned long": "unsigned long long",
    "size_t": "unsigned long long",
}
_TYPE_WORDS = {word for name in _CASTS for word in name.split()}

Scope = Mapping[str, Expr | int]


def parse(text: str, scope: Scope) -> Expr:
    """Return the tree for `text`, with each name replaced by its value in `scope`."""
    parser = _Parser(_tokenize(strip_comments(text)), scope)
    try:
        expr = parser.conditional()
    except RecursionError:  # a long chain of ?:
        raise _too_deep_error() from None
    if parser.peek():
        raise parser.expected("an operator")
    if _depth(expr) > MAX_DEPTH:
        raise _too_deep_error()
    return expr


def check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than the limit of {MAX_CHARACTERS:,} characters.")


def strip_comments(text: str) -> str:
    """Return `text` on one line, without comments. Refuse a `//` that may be Python's division."""
    check_length(text)
    text = re.sub(r"\\(\r\n?|\n)", "", text)
    for comment in _COMMENT.finditer(text):
        if comment["open"] is not None:
            raise InputError("a comment that starts with /* is never closed.")
        dividend = re.fullmatch(r"[\w)]", text[: comment.start()].rstrip()[-1:])
        if comment["line"] and dividend and _is_divisor(comment["line"]):
            raise InputError(
                "in C, // starts a comment. Write / to divide, or /* */ for a comment."
            )
    return " ".join(_COMMENT.sub(" ", text).split())


def _is_divisor(text: str) -> bool:
    """Say whether `text` could be the rest of an expression, whatever its names mean."""
    if re.match(r"\s*\d+\s*(\*\*|#|([=!<>].*?)?\b(and|or|if)\b)", text):  # more of Python
        return True
    with suppress(InputError):
        tokens = _tokenize(_COMMENT.sub(" ", text))
        parser = _Parser(tokens, dict.fromkeys(set(tokens) - _TYPE_WORDS, 1))
        parser.binary(1)
        ending = parser.peek()  # a number may also end one argument of several
        return ending in ("", ")") or (ending in ",?:>" and tokens[parser.position - 1].isdigit())
    return False


def _depth(expr: Expr) -> int:
    """Return the tree's depth without recursion, since this guards the functions that recurse."""
    depth, level = -1, [expr]
    while level:
        casts = [node.value for node in level if isinstance(node, Cast)]
        level = casts + [child for node in level if isinstance(node, Op) for child in node.operands]
        depth += 1
    return depth


def _too_deep_error() -> InputError:
    return InputError(f"the expression chains more than the limit of {MAX_DEPTH} operators.")


def _tokenize(text: str) -> list[str]:
    tokens = _TOKEN.findall(text)
    if len(tokens) > MAX_TOKENS:
        raise InputError(f"the expression is longer than the limit of {MAX_TOKENS} tokens.")
    return tokens[:-1] if tokens[-1:] == [";"] else tokens


def _parse_literal(token: str) -> Const:
    """Return a literal in the first type that holds it, among those its base and suffix allow."""
    match = _LITERAL.fullmatch(re.sub("(?<=[0-9a-f])'(?=[0-9a-f])", "", token.lower()))
    if not match:
        raise InputError(f"{token!r:.40} is not a C integer.")
    digits, suffix = match.groups()
    value = int(digits, 8) if re.fullmatch("0[0-7]+", digits) else int(digits, 0)
    for name in ("int", "unsigned", "long long", "unsigned long long"):
        unsigned = name.startswith("unsigned")
        sign_fits = unsigned if "u" in suffix else not unsigned or digits[0] == "0"
        width_fits = "long" in name or "l" not in suffix
        if sign_fits and width_fits and value <= np.iinfo(C_TYPES[name]).max:
            return Const(value, name, hex=digits.startswith(("0x", "0b")))
    raise InputError(f"{token} does not fit in 64 bits.")


class _Parser:
    """The parser reads a list of tokens by precedence climbing."""

    def __init__(self, tokens: list[str], scope: Scope) -> None:
        self.tokens = tokens
        self.scope = scope
        self.position = 0
        self.nesting = 0

    def peek(self) -> str:
        return self.tokens[self.position] if self.position < len(self.tokens) else ""

    def take(self) -> str:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def require(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(repr(token))

    def expected(self, what: str) -> InputError:
        before = " ".join(self.tokens[max(self.position - 6, 0) : self.position])
        place = f"after {before!r:.80}" if before else "at the start"
        found = f"{self.peek()!r:.40}" if self.peek() else "the end"
        return InputError(f"expected {what} {place}, found {found}.")

    def conditional(self) -> Expr:
        condition = self.binary(1)
        if not self.accept("?"):
            return condition
        then = self.conditional()
        self.require(":")
        return Op("?:", (condition, then, self.conditional()))

    def binary(self, level: int) -> Expr:
        left = self.unary()
        while PRECEDENCE.get(self.peek(), 0) >= level:
            op = self.take()
            left = Op(op, (left, self.binary(PRECEDENCE[op] + 1)))
        return left

    def unary(self) -> Expr:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise InputError(f"the expression nests deeper than the limit of {MAX_NESTING}.")
        if self.peek() in ("+", "-", "~", "!"):
            expr: Expr = Op(self.take(), (self.unary(),))
        else:
            expr = self.primary()
        self.nesting -= 1
        return expr

    def primary(self) -> Expr:
        if self.at_type():  # int(x)
            return Cast(self.type(), self.arguments("a cast", 1)[0])
        if self.accept("static_cast"):
            self.require("<")
            name = self.type()
            self.require(">")
            return Cast(name, self.arguments("a cast", 1)[0])
        if self.accept("("):
            return self.parenthesized()
        if re.match("[0-9]", self.peek()):
            return _parse_literal(self.take())
        if re.match("[A-Za-z_]", self.peek()):
            return self.name(self.take())
        raise self.expected("a number, a name or '('")

    def parenthesized(self) -> Expr:
        start = self.position
        if self.at_type():
            name = self.type()
            if self.accept(")"):
                return Cast(name, self.unary())
            self.position = start
        expr = self.conditional()
        self.require(")")
        return expr

    def name(self, name: str) -> Expr:
        if self.peek() == "(":
            if name not in FUNCTIONS:
                raise unknown_name_error("function", name, FUNCTIONS)
            return Op(name, self.arguments(name, FUNCTIONS[name]))
        if name not in self.scope:
            raise unknown_name_error("name", name, self.scope)
        value = self.scope[name]
        if isinstance(value, int):
            return Const(value) if value >= 0 else Op("-", (Const(-value),))
        return value

    def arguments(self, function: str, count: int) -> tuple[Expr, ...]:
        self.require("(")
        arguments = [self.conditional()]
        while self.accept(","):
            arguments.append(self.conditional())
        self.require(")")
        if len(arguments) != count:
            raise InputError(f"{function} takes {count} argument(s), not {len(arguments)}.")
        return tuple(arguments)

    def at_type(self) -> bool:
        return self.peek() in _TYPE_WORDS and self.peek() not in self.scope

    def type(self) -> str:
        words = []
        while self.at_type():
            words.append(self.take())
        name = " ".join(words)
        if name not in _CASTS:
            raise unknown_name_error("integer type", name or self.peek(), _CASTS)
        return _CASTS[name]
