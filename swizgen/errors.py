"""The errors a user can meet. Each names the place, the cause and the mend."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from swizgen.words import printable


class SwizgenError(Exception):
    """The base of swizgen's errors. Raised by itself, it means that a check failed."""

    exit_status = 1


class InputError(SwizgenError, ValueError):
    """A description, a flag or an argument is wrong."""

    exit_status = 2


class UnavailableError(SwizgenError, RuntimeError):
    """There is no GPU, or an extra is not installed."""

    exit_status = 3


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(place)}: {error}") from None


def missing(what: str, extra: str | None = None) -> UnavailableError:
    """An error for something that comes with an extra: by default, with that for running."""
    mend = f'Install swizgen\'s extra, as with pip install ".[{extra or "cuda13"}]" in its checkout'
    other = "" if extra else "; or cuda12, to match the CUDA in nvidia-smi"
    return UnavailableError(f"{what} is not installed.\n{mend}{other}.")


def unknown(kind: str, word: object, known: Iterable[str]) -> InputError:
    """An error for a word outside `known`, with the nearest known one.

    >>> print(unknown("key", "shap", ["dtype", "shape"]))
    unknown key 'shap'. Did you mean 'shape'?
    """
    choices = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(str(word)[:80].lower(), choices, n=1, cutoff=0.7)
    if near:
        mend = f"Did you mean {choices[near[0]]!r}?"
    else:
        mend = f"Choose from: {', '.join(choices.values())}." if choices else "None is defined."
    return InputError(f"unknown {kind} {word!r:.80}. {mend}")
