"""Mistakes that the user can mend, which the command line shows without a traceback."""

import difflib
from collections.abc import Iterable

LISTED = 12


class UserError(Exception):
    """Names the key or file, the value and the remedy."""


class Undecided(UserError):
    """The files hold more than one run can use. `choice` has `data.*` keys, less the prefix, that settle it."""

    def __init__(self, message: str, choice: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.choice = choice or {}


def listing(names: Iterable[object]) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    more = f" and {len(words) - LISTED} more" if len(words) > LISTED else ""
    return ", ".join(words[:LISTED]) + more


def at_named_sites(sites: Iterable[str]) -> str:
    """Return " at" and the sites' ids, or nothing for maps, whose one record has no id."""
    named = [site for site in sites if site]
    return f" at {listing(named)}" if named else ""


def did_you_mean(word: str, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, if one is near, and lists the choices."""
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    offer = f"Did you mean {by_lower[nearest[0]]}? " if nearest else ""
    return f"{offer}Choices: {listing(by_lower.values()) or 'none'}."
