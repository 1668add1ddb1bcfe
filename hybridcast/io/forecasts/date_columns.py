"""The search for the columns that date a table of forecasts."""

import re
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.tables.table import Table, keyword, listed, words_of
from hybridcast.io.tables.times import EDGE_WORDS, find_time_columns, holds_dates, read_times

CLOCK = r"(?:[01]?\d|2[0-3])(?::?[0-5]\d)*[zZ]?"
PLAIN_HOUR = re.compile(r"(?:time|hour)(?:utc)?")
# Of two dates with these words in their names, one begins a period and the other ends it.
PERIOD_WORDS = {"start", "begin", "from", "first"}, {"end", "stop", "to", "until", "last"}
# The columns of the parts of a time, as `find_time_columns` gives them.
TimeColumns = dict[str, str]


def named(pattern: re.Pattern[str], headers: Iterable[str]) -> str | None:
    return next((header for header in headers if pattern.fullmatch(keyword(header))), None)


def find_dates(table: Table) -> dict[str, TimeColumns]:
    """Find the columns of the `issue`, of the `valid` time, and of a `date` that may be either."""
    dated = [name for name in table.cells if keyword(name) not in EDGE_WORDS["end"] and holds_dates(table.cells[name])]
    found = {}
    for role, day, hour in (
        ("issue", vocabulary.ISSUE, vocabulary.ISSUE_HOUR),
        ("valid", vocabulary.VALID, vocabulary.VALID_HOUR),
    ):
        if stamp := named(day, dated):
            found[role] = {"stamp": stamp} | _clock(table, [hour, PLAIN_HOUR] if len(dated) == 1 else [hour])
    taken = [column for parts in found.values() for column in parts.values()]
    others, stated = [name for name in dated if name not in taken], listed(table.options.time_column)
    if len(found) == 2 or set(stated) & set(taken) or (found and not others and not stated):
        return found
    if len(others) == 2 and not found and not stated and (pair := _issue_and_valid(table, others)):
        return pair
    try:
        return found | {"date": find_time_columns(replace(table, cells=table.cells.drop(columns=taken)))}
    except UserError:
        if others or stated:
            raise
        return found


def _clock(table: Table, patterns: list[re.Pattern[str]]) -> TimeColumns:
    """Find the column of the hour that goes with a date. A `run` of 1, 2 and 3 counts something else."""
    for header in (each for pattern in patterns for each in table.cells if pattern.fullmatch(keyword(each))):
        cells = pd.Series(table.text(header).unique())
        counts = keyword(header) == "run" and not cells.str.match("0|6|12|18").all()
        if cells.str.fullmatch(CLOCK).all() and not counts:
            return {"hour": header}
    return {}


def _issue_and_valid(table: Table, headers: list[str]) -> dict[str, TimeColumns]:
    """Take the earlier of two dates for the issue, unless they bound a period or may be one time in two zones."""
    words = {word for header in headers for word in words_of(header).split()}
    if all(words & each for each in PERIOD_WORDS):
        return {}
    first, second = (read_times(table, {"stamp": header})[0] for header in headers)
    between = second - first
    if between.abs().max() < pd.Timedelta("1D") and between.nunique() <= 2:
        return {}
    issue, valid = headers if between.mean() > pd.Timedelta(0) else reversed(headers)
    return {"issue": {"stamp": issue}, "valid": {"stamp": valid}}
