"""swizgen's errors. Each message names the place, the cause and the fix."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from swizgen.text import escape_controls


class SwizgenError(Exception):
    """The base of swizgen's errors. Raised by itself, it means that a check failed."""

    exit_status = 1


class InputError(SwizgenError, ValueError):
    """A description, a flag or an argument is wrong."""

    exit_status = 2


class UnavailableError(SwizgenError, RuntimeError):
    """There is no GPU, or an extra is not installed."""

    exit_status = 3


class InexpressibleError(Exception):
    """A target cannot express a layout. Results report the message, so users never catch this."""


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Put `place` in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{escape_controls(place)}: {error}") from None


def missing_extra_error(what: str, extra: str | None = None) -> UnavailableError:
    """Return an error for something that an extra installs. By default that is cuda13."""
    if sys.platform == "darwin":
        return UnavailableError("this needs NVIDIA's libraries, which do not exist for macOS.")
    fix = f"Install swizgen again, with [{extra or 'cuda13'}] after its wheel or its folder"
    other = "" if extra else "; or [cuda12], to match the CUDA of PyTorch, or else of nvidia-smi"
    return UnavailableError(f"{what} is not installed.\n{fix}{other}.")


def unknown_name_error(kind: str, word: object, known: Iterable[str]) -> InputError:
    """Return an error for a word that is not in `known`, which suggests the nearest that is.

    >>> print(unknown_name_error("key", "shap", ["dtype", "shape"]))
    unknown key 'shap'. Did you mean 'shape'?
    """
    choices = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(str(word)[:80].lower(), choices, n=1, cutoff=0.7)
    if near:
        fix = f"Did you mean {choices[near[0]]!r}?"
    else:
        fix = f"Choose from: {', '.join(choices.values())}." if choices else "None is defined."
    return InputError(f"unknown {kind} {word!r:.80}. {fix}")
