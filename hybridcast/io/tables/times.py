"""The search for a table's time columns, and the time of each row."""

import re
from collections.abc import Sequence

import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.core.periods import STAMP
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.terminal import pasteable
from hybridcast.io.tables.dates import (
    COMPACT_STAMP,
    DATE,
    Stamps,
    from_parts,
    month_numbers,
    parse_clock,
    parse_dates,
)
from hybridcast.io.tables.table import Table, keyword, named_column
from hybridcast.io.tables.zones import ZONE_WORDS, in_utc

# Earlier words are preferred, so that a period is labelled by its start.
STAMP_WORDS = (
    *("timestampstart", "datetime", "timestamp", "date", "time", "validtime", "messdatum", "messdatumbeginn"),
    *("datum", "fecha", "ds", "yyyymmdd", "dates", "zeit", "zeitstempel", "timestampend"),
    *("yyyymmddhh", "yyyymmddhhmm", "aaaamm", "aaaammjj", "aaaammjjhh", "datelocal"),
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
EDGE_WORDS = {
    "start": (
        "timestampstart",
        "messdatumbeginn",
        "start",
        "starttime",
        "timestart",
        "startdate",
        "periodstart",
        "from",
    ),
    "end": ("timestampend", "messdatumende", "end", "endtime", "timeend", "enddate", "periodend", "to"),
}
TIME_WORDS = frozenset(STAMP_WORDS).union(*PART_WORDS.values(), ZONE_WORDS)
# So many rows reach a midnight, even if they are a minute apart.
STAMPED_ROWS = 1500
SAMPLED_ROWS = 20


def _mostly_match(cells: pd.Series, pattern: re.Pattern[str] | str) -> bool:
    sample = cells.head(SAMPLED_ROWS).astype("string").fillna("")
    return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample)


def holds_dates(cells: pd.Series) -> bool:
    return _mostly_match(cells, DATE) or _mostly_match(cells, r"(?=\d{8})" + COMPACT_STAMP)


def _find_parts(columns: Sequence[str]) -> dict[str, str]:
    """Map each part of a time, such as `year`, to the first column that is named for it."""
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
    """Tell whether a column only seems to hold hours: a clock of `--:--`, or HR, which is humidity in French."""
    if keyword(column) not in PART_WORDS["hour"]:
        return False
    text = table.cells[column].astype("string").str.replace(",", ".")
    if keyword(column) == "hr" and 24 < pd.to_numeric(text, errors="coerce").astype(float).max() <= 110:
        return True
    return not text.str.contains(r"\d").any()


def _find_stamp(table: Table, columns: Sequence[str], has_year: bool) -> str | None:
    """Find the column of whole dates, by its name or else by its cells."""
    cells = table.cells
    named = [column for word in STAMP_WORDS for column in columns if keyword(column) == word]
    dated = [c for c in named if _mostly_match(cells[c], DATE) or _mostly_match(cells[c], r"(?=\d{6})" + COMPACT_STAMP)]
    if dated:
        return max(dated, key=lambda column: cells[column].nunique())
    if has_year:
        return None
    dated = [column for column in columns if _mostly_match(cells[column], DATE)]
    if len(dated) > 1:
        example = pasteable(f"data.time_column={dated[0]}")
        raise UserError(f"{table.file} has dates in {listing(dated)}. Choose one with {example}.")
    compact = [c for c in columns[:1] if _mostly_match(cells[c], r"(?=\d{8})" + COMPACT_STAMP)]
    return next(iter(dated or named or compact), None)


def find_time_columns(table: Table) -> dict[str, str]:
    """Map the parts of a time to their columns. The parts are `stamp` or `year`, and any of PART_WORDS."""
    stated = table.options.time_column
    columns = list(table.cells.columns)
    if stated:
        stated = [stated] if isinstance(stated, str) else stated
        columns = [named_column("data.time_column", name, table.header, table.file) for name in stated]
        parts = _find_parts(columns)
        if "year" in parts and len(parts) == len(columns):
            return parts
        order: tuple[str, ...] = ("year", "month", "day")
        if len(columns) == 1 or not _mostly_match(table.cells[columns[0]], r"\d{1,4}(\.0)?"):
            order = ("stamp",)
        elif len(columns) == 2 and _numbers_between(table, columns[1], 1, 367).max() > 12:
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


def _numbers_between(table: Table, column: str, lowest: int, highest: int) -> pd.Series:
    cells = table.cells[column]
    try:
        numbers = cells.astype("float64[pyarrow]").astype(float)
    except (ValueError, TypeError, NotImplementedError):  # Arrow has no cast from a column of timestamps.
        numbers = pd.to_numeric(cells.astype("string").str.replace(",", "."), errors="coerce").astype(float)
    if (faulty := ~numbers.between(lowest, highest)).any():
        table.refuse(cells, faulty, f"is not from {lowest} to {highest}. Mend it, or set data.time_column.")
    return numbers


def _join_date(table: Table, parts: dict[str, str]) -> pd.Series:
    """Build dates from the columns of year, month and day, or of year and day of year."""
    year = _numbers_between(table, parts["year"], 1000, 9999)
    if "month" in parts and ("day" in parts or "doy" not in parts):
        last = parts.get("day", parts["month"])
        month = table.cells[parts["month"]]
        if _mostly_match(month, r"[\d.]+"):
            month = _numbers_between(table, parts["month"], 1, 12)
        else:
            month = month_numbers(month.astype("string"))
        dates = from_parts(year, month, _numbers_between(table, last, 1, 31) if "day" in parts else 1)
    elif last := parts.get("doy", parts.get("day", "")):
        days = _numbers_between(table, last, 1, 367) - 1
        # Where the hour has a column of its own, a fraction of the day repeats it.
        elapsed = pd.to_timedelta(days // 1 if "hour" in parts else days, unit="D")
        dates = from_parts(year, 1, 1) + elapsed.dt.round("min")
        # The midnight that closes a year is written as its day 366, or 367.
        closing = days == from_parts(year, 12, 31).dt.day_of_year
        dates = dates.where((dates.dt.year == year) | (closing & ("hour" in parts)))
    else:
        last = parts["year"]
        dates = from_parts(year, 1, 1)
    if dates.isna().any():
        table.refuse(table.cells[last], dates.isna(), "gives a date that the calendar lacks. Mend it.")
    return dates


def _join_clock(table: Table, parts: dict[str, str]) -> Stamps:
    """Build times since midnight from the columns of hour, minute and second."""
    cells = table.cells[parts["hour"]]
    if _mostly_match(cells, r".*[:a-zA-Z].*"):
        return parse_clock(table, cells, table.text(parts["hour"]))
    hours = _numbers_between(table, parts["hour"], 0, 2400)
    if hours.max() > 24:
        return parse_clock(table, cells, hours.map("{:04g}".format).astype("string"))
    # 10.30 is half past ten where no fraction reaches .60 and not all of them are quarters or halves.
    hundredths = (100 * hours).round(6) % 100
    if (hundredths % 1 == 0).all() and hundredths.max() < 60 and (hundredths % 25 != 0).any():
        hours = hours // 1 + hundredths / 60
    seconds = 3600 * hours
    for part, length in (("minute", 60), ("second", 1)):
        if part in parts:
            seconds += length * _numbers_between(table, parts[part], 0, 60)
    return pd.to_timedelta(seconds.round(), unit="s"), None


def read_times(table: Table, parts: dict[str, str], sites: pd.Series | None = None) -> tuple[pd.Series, dict[str, str]]:
    """Return each row's time, in UTC if a zone is known, and the attributes that say what those times mean.

    NaT marks a row to leave out.
    """
    cells = table.cells[parts.get("stamp") or parts["year"]]
    times, offsets = parse_dates(table, cells) if "stamp" in parts else (_join_date(table, parts), None)
    if "hour" in parts and (times == times.dt.normalize()).all():
        clock, clock_offsets = _join_clock(table, parts)
        times = times + clock
        if clock_offsets is not None:
            offsets = clock_offsets
    times, attrs = in_utc(table, cells, times, offsets, sites)
    return times, attrs | ({STAMP: stamp} if (stamp := _stamp(table, parts)) else {})


def _stamp(table: Table, parts: dict[str, str]) -> str | None:
    """Tell whether the rows' times are the `start` or the `end` of their periods, where the table shows it."""
    if reading_rules().legacy:
        return None
    column = parts.get("hour") or parts.get("stamp") or parts["year"]
    cells = table.cells[column].head(STAMPED_ROWS).astype("string").fillna("")
    # Hours that run to 24 close their periods, and so does each record of a Campbell logger.
    closing = r"^24(?:00)?(?:\.0+)?$|^24:00" if "hour" in parts else r"[T ]24(?::00|$)|^\d{8}24"
    if cells.str.contains(closing).any() or table.header[:2] == ["TIMESTAMP", "RECORD"]:
        return "end"
    # The last of several days is given by its date, which is not the moment at which it ends.
    has_clock = "hour" in parts or cells.str.contains(r"\d:\d\d|^\d{10}").any()
    word = keyword(parts.get("stamp", ""))
    return next((stamp for stamp, words in EDGE_WORDS.items() if has_clock and word in words), None)
