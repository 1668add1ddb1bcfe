"""Lengths of time as the settings give them, such as `6h` or `2d`."""

import re
from typing import Annotated

from pydantic import AfterValidator

UNIT_SECONDS = {
    **dict.fromkeys(("w", "wk", "week", "weeks"), 604_800),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
}
DURATION = re.compile(r"(-?\d+(?:\.\d+)?) ?([a-z]*)")


def duration_seconds(text: str) -> int:
    """Convert a number and its unit to seconds. Only zero needs no unit."""
    found = DURATION.fullmatch(text.strip().lower())
    if not found or (found[2] not in UNIT_SECONDS and (found[2] or float(found[1]))):
        raise ValueError("give a length of time with its unit, such as 30min, 6h or 2d")
    return round(float(found[1]) * UNIT_SECONDS.get(found[2], 0))


def format_duration(seconds: int) -> str:
    """Write seconds in the longest unit that divides them, as `duration_seconds` reads them."""
    unit = next(unit for unit in ("d", "h", "min", "s") if seconds % UNIT_SECONDS[unit] == 0)
    return f"{seconds // UNIT_SECONDS[unit]}{unit}"


def _checked(text: str) -> str:
    duration_seconds(text)
    return text


Duration = Annotated[str, AfterValidator(_checked)]
