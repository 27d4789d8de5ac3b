"""Text from users' files, and numbers, lists and names in sentences."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Sequence
from itertools import groupby


def decode_file(content: bytes) -> str:
    """Return a user's file as text with Unix line ends, however an editor encoded it."""
    text = content.decode(find_encoding(content), "replace").removeprefix("\ufeff")
    return re.sub("\r\n?", "\n", text)


def find_encoding(content: bytes) -> str:
    from bs4 import UnicodeDammit  # slow to import, and only commands that read a file need it

    if content in (b"", BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE):  # it takes "" for a failure
        return "utf-16" if len(content) == len(BOM_UTF16_LE) else "utf-8"
    guess = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    return guess.original_encoding or "utf-8"


def split_outside_brackets(text: str) -> list[str]:
    """Split `text` at the commas that are outside any brackets, and drop empty parts.

    >>> split_outside_brackets("a, f(b, [c, d]),")
    ['a', 'f(b, [c, d])']
    """
    parts, depth = [list[str]()], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append([])
        else:
            parts[-1].append(character)
    return [joined for part in parts if (joined := "".join(part).strip())]


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def format_first(items: Sequence[object], most: int) -> str:
    """Return the first `most` items, as the end of a sentence.

    >>> format_first([1, 2], 2), format_first([1, 2, 3], 2)
    ('1, 2.', '1, 2, ...')
    """
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else ".")


def format_ranges(numbers: Iterable[int]) -> str:
    """Return the numbers with consecutive ones joined into ranges.

    >>> format_ranges([0, 1, 2, 3, 8, 10, 11])
    '0-3, 8, 10, 11'
    """
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0]))
    return ", ".join(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs
    )


def escape_controls(text: str) -> str:
    """Escape control codes, so that they cannot act on a terminal or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def join_words(items: Iterable[object], conjunction: str = "and") -> str:
    """Return the items as a list in a sentence.

    >>> join_words([4, 8, 16], "or")
    '4, 8 or 16'
    """
    *others, last = map(str, items)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_shape(sizes: Iterable[object]) -> str:
    """Return a shape as flags take it, such as `64x96`."""
    return "x".join(map(str, sizes))
