"""Reshaping wide tables, which have a column for each month, day, hour or date, so that each row is one time."""

import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.io.missing import with_codes
from hybridcast.io.tables.dates import DATE, MIN_DATE_COLUMNS, MONTHS, from_parts, month_numbers
from hybridcast.io.tables.preamble import FILL
from hybridcast.io.tables.table import (
    NAME_WORDS,
    POSITION_WORDS,
    SITE_WORDS,
    VALUE,
    VARIABLE_WORDS,
    Table,
    keyword,
    listed,
    match_names,
)
from hybridcast.io.tables.times import PART_WORDS, STAMP_WORDS, find_time_columns

log = logging.getLogger(__name__)

# Months start so in English, German, French, Spanish, Portuguese, Italian and Dutch.
MONTH_STARTS = (
    *("jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ago|aoû|aou", "sep|set", "oct|okt|out|ott", "nov", "dec|dez|déc|dic"),
)
# A season is written as the initials of its months, and is dated by the middle one, or by the second of two.
SEASONS = {"DJFMAMJJASONDJ"[month - 1 : month + more]: month for month in range(1, 13) for more in (1, 2)}
NUMBERED_MONTH = re.compile(r"(?:m|mon|month)?(\d\d?)")
NUMBERED_DAY = re.compile(r"(?:d|day|dia|tag|value|flow|level|vazao|chuva)?(\d\d?)")
NUMBERED_HOUR = re.compile(r"(?:h|hr|he|hour)?(\d\d?)(?:00)?h?")
YEAR_WORDS = (*PART_WORDS["year"], "ano", "año", "anno", "annee", "année", "jaar", "column1")
WATER_YEAR_WORDS = ("wateryear", "wy")
DAY_WORDS = (*STAMP_WORDS, *PART_WORDS["day"], *PART_WORDS["doy"])
LABEL_WORDS = frozenset(SITE_WORDS).union(NAME_WORDS, VARIABLE_WORDS, *POSITION_WORDS.values())
FOOTER_ROWS = 9
DATED = r"\d|[A-Za-z]{3,9}[-/,. ]+(?:\d|[A-Za-z]{3,9}[. ]+\d)"


def without_footer(table: Table, column: str) -> Table:
    """Drop up to nine rows without a date in this column, such as totals and notes, from the table's end."""
    last = table.cells[column].iloc[-FOOTER_ROWS - 1 :]
    if last.dtype.kind in "iufM":
        return table
    dated = np.flatnonzero(last.str.match(DATED).to_numpy(bool))
    if not len(dated) or not (undated := len(last) - 1 - dated[-1]):
        return table
    log.warning("%s: the rows from line %d on have no date, and are left out.", table.file, last.index[-undated])
    return replace(table, cells=table.cells.iloc[:-undated])


def _numbered(header: Collection[str], pattern: re.Pattern[str], count: int, first: int = 1) -> dict[str, int]:
    numbers = {column: int(found[1]) for column in header if (found := pattern.fullmatch(keyword(column)))}
    return numbers if sorted(numbers.values()) == list(range(first, first + count)) else {}


def _month_columns(header: Collection[str]) -> dict[str, int]:
    """Map the headers that are months, or else seasons, to the numbers of their months."""
    named = {column: MONTHS[keyword(column)] for column in header if keyword(column) in MONTHS}
    starts = dict(enumerate(MONTH_STARTS, 1))
    begun = {column: n for column in header for n, start in starts.items() if re.match(start, keyword(column))}
    seasons = {column: SEASONS[column] for column in header if column in SEASONS}
    for months, fewest in ((begun, 12), (named, 3), (seasons, 4)):
        if len(set(months.values())) == len(months) >= fewest:
            return months
    return _numbered(header, NUMBERED_MONTH, 12)


def _part_column(header: Collection[str], words: Collection[str]) -> str | None:
    return next((column for word in words for column in header if keyword(column) == word), None)


def period_columns(header: Collection[str]) -> tuple[str, Mapping[str, int | str]]:
    """Return the part of the time that the headers give, such as `month`, and its value in each such column."""
    if len(dates := {column: column for column in header if DATE.fullmatch(column)}) >= MIN_DATE_COLUMNS:
        return "date", dates
    hours = _numbered(header, NUMBERED_HOUR, 24) or _numbered(header, NUMBERED_HOUR, 24, first=0)
    if hours and _part_column(header, DAY_WORDS):
        return "hour", hours
    if _part_column(header, (*YEAR_WORDS, *WATER_YEAR_WORDS)) is None:
        return "", {}
    if _part_column(header, PART_WORDS["month"]) is None:
        return "month", _month_columns(header)
    return "day", _numbered(header, NUMBERED_DAY, 31)


def has_decimals(table: Table, column: str) -> bool:
    return bool(table.text(column).str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any())


def _stacked(table: Table, part: str, periods: Mapping[str, int | str], year: str | None = None) -> Table:
    """Turn each cell of the `periods` columns into a row. Label columns are kept, and yearly means are dropped."""
    first = next(iter(periods))
    left = [name for name in table.header[: table.header.index(first)] if not has_decimals(table, name)]
    stated = match_names(
        [*listed(table.options.site_column), *listed(table.options.variable_column)], table.header, table.file
    ).values()
    kept = [name for name in table.header if name in (*left, *stated, year) or keyword(name) in LABEL_WORDS]
    dropped = [name for name in table.header if name not in kept and name not in periods]
    log.info(
        f"The columns {listing(periods)} are read as one series{f', without {listing(dropped)}' if dropped else ''}. "
        "Ask for a column by its name to have the table as it stands."
    )
    count, rows = len(periods), len(table.cells)
    cells = table.cells[kept].iloc[np.repeat(np.arange(rows), count)].rename(columns={year: "year"})
    cells.index = cells.index * count + np.tile(np.arange(count), rows)
    cells[part] = np.tile(list(periods.values()), rows)
    cells[VALUE] = pd.array(np.column_stack([table.text(column) for column in periods]).ravel(), "string[pyarrow]")
    attrs = table.attrs | ({VALUE: table.attrs[first]} if first in table.attrs else {})
    before, last = cells[VALUE].iloc[-2:]
    # The months that are yet to come show the table's code for a missing value.
    codes = [last] if before == last and (FILL.fullmatch(last) or last == "99.99") else []
    options = replace(table.options, missing_values=with_codes(table.options.missing_values, codes))
    table = replace(table, options=options)
    return replace(table, cells=cells, header=list(cells.columns), attrs=attrs, rows_per_line=count, padded=True)


def _without_false_days(table: Table) -> Table:
    """Drop the cells that only fill a grid of days by months, such as that of 30 February."""
    parts = find_time_columns(table)
    if "day" not in parts:
        return table
    year, day = (pd.to_numeric(table.text(parts[part]), errors="coerce") for part in ("year", "day"))
    month = month_numbers(table.text(parts["month"]))
    false = day.between(29, 31) & from_parts(year, month, day).isna() & from_parts(year, month, 1).notna()
    return replace(table, cells=table.cells[~false.fillna(False)])


def _with_months_for_seasons(table: Table) -> Table:
    """Replace a column of seasons, such as DJF, by one of their middle months."""
    for column in table.cells.columns:
        if str(table.cells[column].iloc[0]) in SEASONS and table.text(column).isin(SEASONS).all():
            log.info("Each season is dated by its middle month, in the year of its row.")
            cells = table.cells.drop(columns=column).assign(month=table.text(column).map(SEASONS))
            return replace(table, cells=cells, header=[*(name for name in table.header if name != column), "month"])
    return table


def by_time(table: Table, names: Collection[str] | None) -> Table:
    """Reshape a table so that each row is one time. It is unchanged if `names` asks for one of its wide columns."""
    part, periods = period_columns(table.header)
    onward = table.header[table.header.index(next(iter(periods))) :] if periods else []
    if table.options.as_written or match_names(names or (), onward, table.file):
        return table
    if part == "date":
        return _stacked(table, part, periods)
    if part == "hour":
        return _by_hour(table, periods)
    return _by_month_or_day(table, part, periods)


def _by_hour(table: Table, hours: Mapping[str, int | str]) -> Table:
    """Stack the columns of hours. If the rows already have times of day, the columns 1 to 24 aren't hours, and stay."""
    parts = find_time_columns(replace(table, cells=table.cells.drop(columns=list(hours))))
    day = parts.get("stamp") or parts["year"]
    has_clock = "hour" in parts or table.text(day).str.contains(r"[1-9]\d?:\d\d|^\d{10}").any()
    if has_clock or table.options.columns == "sites":
        return table
    return _stacked(without_footer(table, day), "hour", hours)


def _by_month_or_day(table: Table, part: str, periods: Mapping[str, int | str]) -> Table:
    year = _part_column(table.header, (*YEAR_WORDS, *WATER_YEAR_WORDS))
    if year is None or _part_column(table.header, STAMP_WORDS):
        return table
    if not re.fullmatch(r"\d{4}(\.0)?", str(table.cells[year].iloc[0]) if year in table.cells else ""):
        return table
    if not periods:
        by_day = _part_column(table.header, (*PART_WORDS["day"], *PART_WORDS["doy"]))
        return _with_months_for_seasons(table) if part == "month" and not by_day else table
    numbers = list(map(int, periods.values()))
    is_water_year = keyword(year) in WATER_YEAR_WORDS
    if np.count_nonzero(np.diff(numbers) < 0) == 1 and not is_water_year:
        raise UserError(
            f"{table.file} has the months {listing(periods)}, and doesn't show which of them lie in the year of their "
            "row. If the last do, call that column `water year`. For yearly series, name them in data.targets."
        )
    table = _stacked(without_footer(table, year), part, periods, year)
    if is_water_year and part == "month":
        log.warning("A water year is taken to be named for the calendar year in which it ends.")
        years = pd.to_numeric(table.text("year"), errors="coerce")
        table = replace(table, cells=table.cells.assign(year=years - (table.cells["month"] > numbers[-1])))
    return _without_false_days(table)
