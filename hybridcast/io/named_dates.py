"""Dates that are written within a name, such as that of a file or of a band."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?<!\d)(?P<year>1[89]\d\d|20\d\d|2100)"
MONTH_NAME = rf"(?<![a-z])(?P<word>{'|'.join(MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)ber)?(?![a-z])"
# What follows a day is no clock if it is a further date, or a size such as 10m.
CLOCK = (
    r"(?:(?![-_.](?:19|20)\d\d[-_.]\d\d[-_.]\d\d)[-_. ]?[ts]?"
    r"(?P<hour>[01]\d|2[0-3])(?:[-_:]?(?P<minute>[0-5]\d)(?:[-_:]?(?P<second>[0-5]\d))?)?(?:z|h|utc)?(?![a-z\d]))?"
)
Precision = Literal["day", "month", "year"]
FORMS: dict[Precision, list[str]] = {
    "day": [
        rf"{YEAR}(?P<mark>[-_./]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d){CLOCK}(?!\d)",
        rf"{YEAR}(?P<mark>[-_/])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?![a-z\d])",
        rf"(?:(?<![a-z])(?:a|doy))?{YEAR}[-_./]?(?:doy)?(?P<ordinal>[0-3]\d\d)(?:\d{{6}})?(?!\d|k?m)",
        rf"(?<!\d)(?P<day>\d\d?)[-_. ]?{MONTH_NAME}[-_. ]?{YEAR}(?!\d)",
    ],
    "month": [
        rf"{YEAR}[-_./]?m?(?P<month>\d\d)(?!\d|k?m)",
        rf"{YEAR}[-_/](?P<month>\d)(?![a-z\d])",
        rf"{YEAR}[-_. /]?{MONTH_NAME}",
        rf"{MONTH_NAME}[-_. ]?{YEAR}(?!\d)",
    ],
    "year": [rf"{YEAR}(?!\d|k?m)"],
}
# Such a name doesn't show whether its day or its month comes first.
YEAR_LAST = re.compile(
    r"(?<![\d.v])(?P<first>[0-3]\d)(?P<mark>[-_.]?)(?P<other>[0-3]\d)(?P=mark)(?P<year>1[89]\d\d|20\d\d)(?!\d)"
)


@dataclass(frozen=True)
class NamedDate:
    """A date that was found in a name. `start` is the start of that day, month or year, plus any time of day."""

    start: datetime
    precision: Precision
    span: tuple[int, int]  # Where the name holds it.


def find_date(name: str) -> NamedDate | None:
    """Find a name's first day, or else its first month, or else its first year. The year must come first."""
    for precision, forms in FORMS.items():
        if precision != "day" and YEAR_LAST.search(name):
            return None
        matches = [match for form in forms for match in re.finditer(form, name, re.IGNORECASE)]
        for match in sorted(matches, key=re.Match.start):
            with suppress(ValueError):
                return NamedDate(_start(match.groupdict()), precision, match.span())
    return None


def find_dates(names: Sequence[str]) -> list[NamedDate | None]:
    """Date the names of one series. Where the year comes last, a day above 12 must show the order of the rest."""
    dates = [find_date(name) for name in names]
    matches = [match for match in map(YEAR_LAST.search, names) if match]
    if any(dates) or len(matches) < len(names):
        return dates
    readings: list[list[NamedDate | None]] = []
    for order in (("year", "other", "first"), ("year", "first", "other")):
        with suppress(ValueError):
            starts = [datetime(*map(int, match.group(*order))) for match in matches]  # type: ignore[arg-type]
            readings.append(
                [NamedDate(start, "day", match.span()) for start, match in zip(starts, matches, strict=True)]
            )
    return readings[0] if len(readings) == 1 else dates


def without_dates(name: str) -> str:
    """Return what the names of a series share: the words around their dates, joined by underscores."""
    while date := find_date(name):
        name = f"{name[: date.span[0]]} {name[date.span[1] :]}"
    return re.sub(r"[\W_]+", "_", YEAR_LAST.sub(" ", name)).strip("_")


def _start(parts: dict[str, str | None]) -> datetime:
    word = parts.pop("word", None)
    numbers = {key: int(text) for key, text in parts.items() if text and key != "mark"}
    if word:
        numbers["month"] = MONTHS.index(word.lower()) + 1
    ordinal = numbers.pop("ordinal", 1)
    start = datetime(**{"month": 1, "day": 1} | numbers) + timedelta(days=ordinal - 1)  # type: ignore[arg-type]
    if start.year != numbers["year"]:
        raise ValueError("the year has no such day")
    return start
