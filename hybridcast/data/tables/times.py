"""Which columns of a table give its times, and what those times are."""

import logging
import re
import zoneinfo
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hybridcast.data.tables.dates import (
    COMPACT_STAMP,
    DATE,
    Stamps,
    from_parts,
    month_numbers,
    parse_clock,
    parse_dates,
)
from hybridcast.data.tables.names import keyword, named_column
from hybridcast.data.tables.table import Table
from hybridcast.errors import UserError, listing

log = logging.getLogger(__name__)

# In order of preference: a period is known by its start.
STAMP_WORDS = (
    *("timestampstart", "datetime", "timestamp", "date", "time", "validtime", "messdatum", "messdatumbeginn"),
    *("datum", "fecha", "ds", "yyyymmdd", "dates", "zeit", "zeitstempel", "timestampend"),
    *("yyyymmddhh", "yyyymmddhhmm", "aaaamm", "aaaammjj", "aaaammjjhh"),
)
PART_WORDS = {
    "year": ("year", "yr", "yyyy", "yy", "jahr"),
    "month": ("month", "mnth", "mon", "mo", "mm", "monat"),
    "day": ("day", "dy", "dd", "tag", "dayofmonth"),
    "doy": ("doy", "dayofyear", "yday", "jday", "julianday"),
    "hour": (
        *("hour", "hr", "hh", "hhmm", "hrmn", "time", "timeofday", "timeutc", "utctime", "localtime", "hourutc"),
        *("stunde", "zeit", "uhrzeit", "hora", "horautc", "heure", "ora", "tid", "tijd"),
    ),
    "minute": ("minute", "min", "mn", "mi", "mm"),
    "second": ("second", "sec", "ss"),
}
TIME_WORDS = frozenset(STAMP_WORDS).union(*PART_WORDS.values())
SAMPLED_ROWS = 20


def _mostly(cells: pd.Series, pattern: re.Pattern[str] | str) -> bool:
    sample = cells.head(SAMPLED_ROWS).astype("string").fillna("")
    return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample)


def _find_parts(columns: Sequence[str]) -> dict[str, str]:
    parts: dict[str, str] = {}
    # `min` and `mm` have other meanings, unless they follow the hour.
    follows = {"minute": "hour", "second": "minute"}
    for before, column in zip(["", *columns], columns, strict=False):
        for part in ("second", "minute", "year", "month", "day", "doy", "hour"):
            placed = part not in follows or parts.get(follows[part]) == before or keyword(column) == part
            if keyword(column) in PART_WORDS[part] and part not in parts and placed:
                parts[part] = column
                break
    return parts


def _is_false_hour(table: Table, column: str) -> bool:
    """Daily files may keep a clock of `--:--`, and HR is relative humidity in French and Spanish."""
    if keyword(column) not in PART_WORDS["hour"]:
        return False
    text = table.cells[column].astype("string").str.replace(",", ".")
    if keyword(column) == "hr" and 24 < pd.to_numeric(text, errors="coerce").astype(float).max() <= 110:
        return True
    return not text.str.contains(r"\d").any()


def _find_stamp(table: Table, columns: Sequence[str], has_year: bool) -> str | None:
    cells = table.cells
    named = [column for word in STAMP_WORDS for column in columns if keyword(column) == word]
    dated = [c for c in named if _mostly(cells[c], DATE) or _mostly(cells[c], r"(?=\d{6})" + COMPACT_STAMP)]
    if dated:
        return max(dated, key=lambda column: cells[column].nunique())
    if has_year:
        return None
    dated = [column for column in columns if _mostly(cells[column], DATE)]
    if len(dated) > 1:
        raise UserError(f"{table.file} has dates in {listing(dated)}. Choose one with data.time_column={dated[0]}.")
    compact = [c for c in columns[:1] if _mostly(cells[c], r"(?=\d{8})" + COMPACT_STAMP)]
    return next(iter(dated or named or compact), None)


def find_time_columns(table: Table) -> dict[str, str]:
    """Columns by the part of the time that they give: `stamp` or `year`, and any of PART_WORDS."""
    stated = table.dialect.time_column
    columns = list(table.cells.columns)
    if stated:
        stated = [stated] if isinstance(stated, str) else stated
        columns = [named_column("data.time_column", name, table.header, table.file) for name in stated]
        parts = _find_parts(columns)
        if "year" in parts and len(parts) == len(columns):
            return parts
        order: tuple[str, ...] = ("year", "month", "day")
        if len(columns) == 1 or not _mostly(table.cells[columns[0]], r"\d{1,4}(\.0)?"):
            order = ("stamp",)
        elif len(columns) == 2 and _counts(table, columns[1], 1, 367).max() > 12:
            order = ("year", "doy")
        return dict(zip((*order, "hour", "minute", "second"), columns, strict=False))
    stamp = _find_stamp(table, columns, "year" in _find_parts(columns))
    parts = _find_parts([column for column in columns if column != stamp and not _is_false_hour(table, column)])
    if stamp is not None:
        return {"stamp": stamp} | {part: parts[part] for part in ("hour", "minute", "second") if part in parts}
    if "year" not in parts:
        raise UserError(
            f"{table.file} has no column of dates among {listing(table.header)}. "
            "Name it with data.time_column=NAME, or data.time_column=[YEAR,MONTH,DAY]."
        )
    return parts


def _counts(table: Table, column: str, lowest: int, highest: int) -> pd.Series:
    cells = table.cells[column]
    try:
        counts = cells.astype("float64[pyarrow]").astype(float)
    except (ValueError, TypeError):
        counts = pd.to_numeric(cells.astype("string").str.replace(",", "."), errors="coerce").astype(float)
    if (faulty := ~counts.between(lowest, highest)).any():
        table.refuse(cells, faulty, f"is not from {lowest} to {highest}. Mend it, or set data.time_column.")
    return counts


def _join_date(table: Table, parts: dict[str, str]) -> pd.Series:
    year = _counts(table, parts["year"], 1000, 9999)
    if "month" in parts and ("day" in parts or "doy" not in parts):
        last = parts.get("day", parts["month"])
        month = table.cells[parts["month"]]
        by_name = not _mostly(month, r"[\d.]+")
        month = month_numbers(month.astype("string")) if by_name else _counts(table, parts["month"], 1, 12)
        dates = from_parts(year, month, _counts(table, last, 1, 31) if "day" in parts else 1)
    elif last := parts.get("doy", parts.get("day", "")):
        days = _counts(table, last, 1, 367) - 1
        # Where the hour has a column of its own, a fraction of the day repeats it.
        dates = from_parts(year, 1, 1) + pd.to_timedelta(days // 1 if "hour" in parts else days, unit="D").dt.round(
            "min"
        )
        # The midnight that closes a year is written as its day 366, or 367.
        closing = days == from_parts(year, 12, 31).dt.day_of_year
        dates = dates.where((dates.dt.year == year) | (closing & ("hour" in parts)))
    else:
        last, dates = parts["year"], from_parts(year, 1, 1)
    if dates.isna().any():
        table.refuse(table.cells[last], dates.isna(), "gives a date that the calendar lacks. Mend it.")
    return dates


def _join_clock(table: Table, parts: dict[str, str]) -> Stamps:
    cells = table.cells[parts["hour"]]
    if _mostly(cells, r".*[:a-zA-Z].*"):
        return parse_clock(table, cells, cells.astype("string").fillna(""))
    hours = _counts(table, parts["hour"], 0, 2400)
    if hours.max() > 24:
        return parse_clock(table, cells, hours.map("{:04g}".format).astype("string"))
    # 10.30 is half past ten where no fraction reaches .60 and not all of them are quarters or halves.
    hundredths = (100 * hours).round(6) % 100
    if (hundredths % 1 == 0).all() and hundredths.max() < 60 and (hundredths % 25 != 0).any():
        hours = hours // 1 + hundredths / 60
    seconds = 3600 * hours
    for part, length in (("minute", 60), ("second", 1)):
        if part in parts:
            seconds += length * _counts(table, parts[part], 0, 60)
    return pd.to_timedelta(seconds.round(), unit="s"), None


def _from_zone(table: Table, cells: pd.Series, local: pd.Series, zone: str) -> pd.Series:
    try:
        clock = zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f"data.timezone is {zone!r}. Use a name such as Europe/Berlin, or Etc/GMT-1 for UTC+1."
        ) from None
    skipped = local.dt.tz_localize(clock, ambiguous=np.ones(len(local), bool), nonexistent="NaT").isna()
    if skipped.any():
        table.refuse(
            cells,
            skipped,
            f"is a time that the clocks of {zone} skipped. If the file ignores summer time, "
            "set data.timezone to a fixed offset, such as Etc/GMT-1 for UTC+1.",
        )
    local = local.iloc[::-1] if local.is_monotonic_decreasing or local.iloc[0] > local.iloc[-1] else local
    try:
        zoned = local.dt.tz_localize(clock, ambiguous="infer")
    except Exception:  # pandas 2 raises pytz's own error, and pandas 3 a ValueError
        zoned = local.dt.tz_localize(clock, ambiguous="NaT")
        log.warning(
            "%s: %d rows are left out. They lie in the hour that repeats when summer time ends, in an unclear order.",
            table.file,
            zoned.isna().sum(),
        )
    return zoned.dt.tz_convert(None)


def read_times(table: Table, parts: dict[str, str], sites: pd.Series | None = None) -> pd.Series:
    """Each row's time: in UTC if a zone is known, else as written. NaT marks a row to leave out."""
    cells = table.cells[parts.get("stamp") or parts["year"]]
    times, offsets = parse_dates(table, cells) if "stamp" in parts else (_join_date(table, parts), None)
    if "hour" in parts and (times == times.dt.normalize()).all():
        clock, clock_offsets = _join_clock(table, parts)
        times, offsets = times + clock, offsets if clock_offsets is None else clock_offsets
    # A day is the same day in every zone; shifting it would move it to the evening before.
    if (times == times.dt.normalize()).all():
        return times
    if offsets is not None:
        return times - offsets
    if zone := table.dialect.timezone:
        groups = [times] if sites is None else [group for _, group in times.groupby(sites)]
        return pd.concat([_from_zone(table, cells, group, zone) for group in groups]).reindex(times.index)
    return times
