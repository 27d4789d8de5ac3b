"""Text from users' files, and numbers, lists and names in sentences."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby


def decode_file(content: bytes) -> str:
    """Return a user's file as text with Unix line ends, however an editor encoded it."""
    from bs4 import UnicodeDammit  # slow to import, and only commands that read a file need it

    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    return re.sub("\r\n?", "\n", text or "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_few(items: Sequence[object], most: int) -> str:
    """The end of a sentence.

    >>> first_few([1, 2], 2), first_few([1, 2, 3], 2)
    ('1, 2.', '1, 2, ...')
    """
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else ".")


def ranges(numbers: Iterable[int]) -> str:
    """
    >>> ranges([0, 1, 2, 3, 8, 10, 11])
    '0-3, 8, 10, 11'
    """
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0]))
    return ", ".join(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs
    )


def printable(text: str) -> str:
    """With control codes spelt out, so that they cannot act on a terminal or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """
    >>> listed([4, 8, 16], "or")
    '4, 8 or 16'
    """
    *others, last = map(str, items)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def joined(sizes: Iterable[object]) -> str:
    """A shape, as flags take it: `64x96`."""
    return "x".join(map(str, sizes))
