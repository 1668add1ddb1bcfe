"""The headers of a table that has a column for each member or for each lead."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hybridcast.io.forecasts.vocabulary import LEAD_WORD, MEMBER_WORD, UNIT
from hybridcast.io.tables.table import bare

_LEAD = rf"(?:{LEAD_WORD}|previous)[ _.]?"
_END = r"(?![a-z\d])(?:[ _]?ahead)?"
# As in t2m_24h or +2d; day1 or previous_day1; f024, which counts hours; lead_1 or t+1.
LEAD_MARKS = tuple(
    re.compile(mark + _END, re.IGNORECASE)
    for mark in (
        rf"(?:{_LEAD}|(?<![a-z])t\+|\+|(?<!\d))(?P<number>\d+)[ _]?(?P<unit>{UNIT})",
        rf"(?<![a-z])(?:{_LEAD})?(?P<unit>day|hour|hr|week|month|d|fh(?=r?\d))r?[ _.+]?(?P<number>\d+)",
        r"(?<![a-z])(?P<unit>f)(?P<number>\d{3})",
        rf"(?<![a-z])(?:{_LEAD}|t?\+|h)(?P<number>\d+)(?P<unit>)",
    )
)
MEMBER_MARK = re.compile(
    rf"(?<![a-z])(?:{MEMBER_WORD}|(?<!\d)(?:m|e|pf|gep))[ _.]?(?P<number>\d+)(?![a-z\d])", re.IGNORECASE
)
NUMBERED = re.compile(r"(?P<number>\d+)$")
# Fewer numbered columns than this are as likely the parts of a day, or layers of the soil.
MIN_MEMBERS = 5
UNNAMED = "forecast"


class Column(NamedTuple):
    """The variable that a column holds, and the member or the lead that its header gives."""

    variable: str
    member: str | None = None
    lead: float | None = None
    unit: str | None = None

    @property
    def is_plain(self) -> bool:
        return self.member is None and self.lead is None


def _without(name: str, mark: re.Match[str]) -> str:
    before, after = name[: mark.start()].rstrip(" _.-"), name[mark.end() :].lstrip(" _.-")
    return "_".join(filter(None, (before, after))) or UNNAMED


def _families(columns: dict[str, Column], marks: Sequence[re.Pattern[str]]) -> list[dict[str, re.Match[str]]]:
    """Group the headers that are the same except for one number, such as `t2m_24h` and `t2m_48h`."""
    families: dict[str, dict[str, re.Match[str]]] = defaultdict(dict)
    for header, column in columns.items():
        if found := next(filter(None, (mark.search(column.variable) for mark in marks)), None):
            families[_without(column.variable, found)][header] = found
    return [family for family in families.values() if len(_numbers(family)) > 1]


def _numbers(family: dict[str, re.Match[str]]) -> list[int]:
    return sorted({int(found["number"]) for found in family.values()})


def _counts_members(family: dict[str, re.Match[str]]) -> bool:
    numbers = _numbers(family)
    return len(numbers) >= MIN_MEMBERS and numbers[0] <= 1 and numbers[-1] - numbers[0] < len(numbers)


def parse_headers(headers: Sequence[str], leads: bool, numbers_are_leads: bool = False) -> dict[str, Column]:
    """Tell what each column holds. Headers are searched for `leads` only if nothing else gives those.

    A bare number in a header counts members, unless `numbers_are_leads`.
    """
    columns = {header: Column(bare(header)) for header in headers}
    if leads:
        families = _families(columns, LEAD_MARKS) or (_families(columns, [NUMBERED]) if numbers_are_leads else [])
        for header, found in (item for family in families for item in family.items()):
            unit = (found.groupdict().get("unit") or "").lower()
            variable = _without(columns[header].variable, found)
            columns[header] = Column(variable, None, float(found["number"]), "h" if unit[:1] == "f" else unit or None)
    for mark in MEMBER_MARK, NUMBERED:
        for family in _families({key: each for key, each in columns.items() if each.member is None}, [mark]):
            if mark is MEMBER_MARK or _counts_members(family):
                for header, found in family.items():
                    variable = _without(columns[header].variable, found)
                    columns[header] = columns[header]._replace(variable=variable, member=str(int(found["number"])))
    return columns
