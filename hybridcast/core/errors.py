"""Mistakes that the user can mend, which the command line shows without a traceback."""

import difflib
import importlib.util
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_LISTED = 12
TRAINING_ADVICE = (
    "Lower data.batch_size (trainer.accumulate_grad_batches makes up for it), data.history or model.width, or set "
    "recompute=true. For maps, raise model.patch or cut them with data.tile=[64,64]."
)
FORECASTING_ADVICE = "Give a shorter period or fewer sites in data.path or, to predict, a shorter horizon."
# What torch's allocators say, on Unix, on Windows and on an accelerator.
OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory")


class UserError(Exception):
    """A mistake in the data or the settings. Its message names the key or the file, and says what to do."""


class Undecided(UserError):
    """The files allow several readings. `choice` has `data.*` keys, without the prefix, that select one of them."""

    def __init__(self, message: str, choice: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.choice = choice or {}


def listing(names: Iterable[object]) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    more = f" and {len(words) - MAX_LISTED} more" if len(words) > MAX_LISTED else ""
    return ", ".join(words[:MAX_LISTED]) + more


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def at_named_sites(sites: Iterable[str]) -> str:
    """Return " at" and the sites' ids, or nothing for maps, whose one record has no id."""
    named = [site for site in sites if site]
    return f" at {listing(named)}" if named else ""


@contextmanager
def prefixed(key: str) -> Iterator[None]:
    """Say in a mistake's message which key's section it was made in."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from error


@contextmanager
def naming_file(path: object, name: str) -> Iterator[None]:
    """Put `name` in place of a temporary file's path in a mistake's message, since the user never gave that file."""
    try:
        yield
    except UserError as error:
        error.args = (str(error).replace(str(path), name),)
        raise


def require_extra(subject: str, extra: str, *modules: str) -> None:
    """Give the line that installs an extra, if any of these modules of it is missing. `subject` is what needs it."""
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(f"{subject} needs an extra: pip install 'hybridcast[{extra}]'")


def did_you_mean(word: str, choices: Iterable[object]) -> str:
    """Write a sentence that offers the nearest choice, if one is near, and lists the choices."""
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    offer = f"Did you mean {by_lower[nearest[0]]}? " if nearest else ""
    return f"{offer}Choices: {listing(by_lower.values()) or 'none'}."


def total_memory() -> float:
    """Return the bytes of physical memory, or infinity where the system doesn't tell."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether an error of Python, NumPy or torch is a failure to allocate."""
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in OUT_OF_MEMORY)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn a failure to allocate into a message with this advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        place = "GPU" if "CUDA" in str(error) or "MPS" in str(error) else "machine"
        raise UserError(f"The {place} ran out of memory. {advice}") from error
