"""The parsing of dates and times of day, in their many spellings."""

import logging
import re

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.io.tables.table import Table
from hybridcast.io.zones import ABBREVIATIONS, utc_offset

log = logging.getLogger(__name__)

MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name: n for n, full in enumerate(MONTH_NAMES.split(), 1) for name in (full, full[:3])} | {"sept": 9}
MONTH = rf"(?:{'|'.join(MONTHS)})\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
CLOCK = (
    r"(?P<hour>\d{1,2})(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?)? *(?P<half>[ap]\.?m\.?)?"
    rf" *(?P<zone>{'|'.join(ABBREVIATIONS).lower()}|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?)?"
)
SPELLINGS = tuple(
    rf"^{WEEKDAY}{date}(?:(?:t|,?\s+|[_:])(?P<clock>\d.*))?$"
    for date in (
        rf"(?P<year>\d{{4}})[-/. ](?P<month>\d{{1,2}}|{MONTH})(?:[-/. ]{DAY})?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d{1,2})[-/.] ?(?P<other>\d{1,2})[-/.] ?(?P<year>\d{4})",
        rf"(?:{DAY}[-/. ]*)?(?P<month>{MONTH})[-/, ]*(?P<year>\d{{4}})",
        rf"(?P<month>{MONTH})[-/ ]*{DAY}[-/, ]+(?P<year>\d{{4}})",
        r"(?P<month>\d{1,2})[-/](?P<year>\d{4})",
    )
)
DATE = re.compile(
    rf"{WEEKDAY}(?:\d{{1,4}}[-/.] ?\d{{1,2}}[-/.] ?\d{{1,4}}|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|\d{{8}}(?=[t ]\d)"
    rf"|(?:\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*)?{MONTH}[-/, ]*\d{{1,4}}(?:st|nd|rd|th)?(?:[-/, ]+\d{{2,4}})?)"
    r"(?:(?:t|,?\s+|[_:])\d[\d:.]* ?[a-z.]{0,4} ?(?:[-+][\d:]+)?)?",
    re.IGNORECASE,
)
COMPACT = {4: "%Y", 6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
COMPACT_STAMP = r"(?:1[6-9]|2[0-3])\d{2}(?:\d{2,4}|\d{6}|\d{8}|\d{10})?"
# With fewer decimals, the number after the point could be that of the month.
DECIMAL_YEAR = r"(?:1[6-9]|2[0-3])\d\d\.\d{3,}"
# It takes so many dates side by side to make them the names of columns.
MIN_DATE_COLUMNS = 4
PLAIN_ISO = r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
NOT_A_DATE = (
    "is not a date that can be read without doubt. Mend it, or set data.date_format to its layout, "
    "such as '%d/%m/%y %H:%M', 'days since 1899-12-30' (spreadsheets) or 'seconds since 1970-01-01'."
)

# A pair holds the times as written, and their offsets from UTC if the file gives any.
Stamps = tuple[pd.Series, pd.Series | None]


def from_parts(year: pd.Series, month: pd.Series | int, day: pd.Series | int) -> pd.Series:
    """Build dates from numbers, with NaT for those that the calendar lacks."""
    parts = pd.DataFrame({"year": year, "month": month, "day": day}).astype(float)
    valid = (parts % 1 == 0).all(axis=1) & parts.year.between(1000, 9999) & parts.month.between(1, 12)
    valid &= parts.day.between(1, 31)
    years, months, days = parts.where(valid, 1).to_numpy(np.int64).T
    first = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    dates = first.astype("datetime64[D]") + (days - 1).astype("timedelta64[D]")
    return pd.Series(dates.astype("datetime64[us]"), parts.index).where(valid & (dates.astype(first.dtype) == first))


def parse_clock(table: Table, cells: pd.Series, text: pd.Series) -> Stamps:
    """Parse `text` as times since midnight, up to 24:00. Messages quote the original `cells`."""
    parts = text.str.lower().str.extract(rf"^{CLOCK}$")
    hour, minute, second = (parts[name].astype(float) for name in ("hour", "minute", "second"))
    twelve_hour = parts.half.notna()
    faulty = hour.isna() | (minute > 59) | (second >= 61) | (twelve_hour & (hour > 12))
    hour = hour.mask(twelve_hour, hour % 12)
    hour = hour.mask(parts.half.str.startswith("p", na=False), hour + 12)
    seconds = 3600 * hour + 60 * minute.fillna(0) + second.fillna(0)
    faulty |= seconds > 86400
    if faulty.any():
        table.refuse(cells, faulty, "is no time of day. Write it as 13:30, or set data.time_column.")
    since_midnight = pd.to_timedelta(seconds, unit="s").dt.as_unit("us")
    if parts.zone.isna().all():
        return since_midnight, None
    if parts.zone.isna().any():
        table.refuse(cells, parts.zone.isna(), "has no time zone, though other rows do. Give one to all or to none.")
    seconds = parts.zone.map({zone: utc_offset(zone) for zone in parts.zone.unique()}).astype(float)
    if seconds.isna().any():
        table.refuse(cells, seconds.isna(), "has an offset from UTC that no zone has. Mend it.")
    return since_midnight, pd.to_timedelta(seconds, unit="s").dt.as_unit("us")


def _day_and_month(table: Table, cells: pd.Series, first: pd.Series, other: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return two fields of a date as (day, month). Only a number over 12 can tell them apart."""
    day_first, month_first = first > 12, other > 12
    if day_first.any() and month_first.any():
        rarer = day_first if day_first.sum() < month_first.sum() else month_first
        table.refuse(cells, rarer, "has day and month in another order than other rows. Mend it.")
    differ = first.notna() & (first != other)
    if not day_first.any() and not month_first.any() and differ.any():
        layout = re.sub(r"\d+(\D+)\d+(\D+)\d{4}", r"{0}\1{1}\2%Y", cells[differ.idxmax()], count=1)
        layout = re.sub(r"\d+:\d\d(:\d\d)?", lambda clock: "%H:%M:%S" if clock[1] else "%H:%M", layout)
        if re.search(r"[ap]m$", layout, re.IGNORECASE):
            layout = layout[:-2].replace("%H", "%I") + "%p"
        table.refuse(
            cells,
            differ,
            f"could have the day or the month first. Set data.date_format='{layout.format('%d', '%m')}' "
            f"for the day first, or data.date_format='{layout.format('%m', '%d')}'.",
        )
    return (other, first) if month_first.any() else (first, other)


def month_numbers(text: pd.Series) -> pd.Series:
    """Parse months that are written as numbers or as English names."""
    named = text.str.lower().str.rstrip(".").map(MONTHS).astype(float)
    return named.fillna(pd.to_numeric(text, errors="coerce").astype(float))


def _parse_spelled(table: Table, cells: pd.Series) -> Stamps:
    unparsed = cells.str.lower()
    found = []
    for spelling in SPELLINGS:
        found.append(unparsed.str.extract(spelling).dropna(subset="year"))
        unparsed = unparsed.drop(found[-1].index)
    if len(unparsed):
        table.refuse(cells, pd.Series(True, unparsed.index), NOT_A_DATE)
    parts = pd.concat(found).reindex(cells.index).astype("string")
    day, month = _day_and_month(table, cells, parts["first"].astype(float), parts["other"].astype(float))
    day = day.fillna(parts.day.astype(float))
    if day.isna().any() and day.notna().any():
        table.refuse(cells, day.isna(), "has no day, though other rows do. Mend it.")
    dates = from_parts(parts.year.astype(float), month.fillna(month_numbers(parts.month)), day.fillna(1))
    if parts.clock.isna().all():
        return dates, None
    clock, offsets = parse_clock(table, cells, parts.clock.fillna("0"))
    return dates + clock, offsets


def _parse_compact(cells: pd.Series) -> pd.Series:
    """Parse dates without separators, such as 202001311230, by their most common length."""
    width = int(cells.str.len().mode().iloc[0])
    text = cells.where(cells.str.len() == width)
    if width < 10:
        return pd.to_datetime(text, format=COMPACT[width], errors="coerce")
    # Loggers close a day with hour 24.
    closing = text.str.fullmatch(r"\d{8}240*").fillna(False).astype(bool)
    text = text.mask(closing, text.str[:8] + "0" * (width - 8))
    return pd.to_datetime(text, format=COMPACT[width], errors="coerce") + pd.to_timedelta(closing.astype(int), unit="D")


def _parse_decimal_years(cells: pd.Series) -> pd.Series:
    """Parse the starts or the middles of months, such as 2001.0417. Any other fraction of a year gives NaT."""
    months = 12 * cells.astype(float) + 0.1
    counts = (months // 1).where((months - months.iloc[0] + 0.1) % 1 < 0.2)
    return from_parts(counts // 12, counts % 12 + 1, 1).mask(counts.duplicated())


def _parse_with_format(table: Table, cells: pd.Series, layout: str) -> Stamps:
    """Parse dates by data.date_format, which is a strptime layout or CF's units of time."""
    offsets = None
    try:
        if " since " in layout:
            counts = xr.Variable("row", pd.to_numeric(cells, errors="coerce").astype(float), {"units": layout})
            decoded = xr.coders.CFDatetimeCoder(use_cftime=False).decode(counts).values
            stamps = pd.Series(decoded, cells.index).dt.round("s")
        else:
            stamps = pd.to_datetime(cells, format=layout, errors="coerce", utc=True).dt.tz_localize(None)
            if "%z" in layout.lower():
                local = pd.to_datetime(cells, format=re.sub(" ?%[zZ]", "", layout), errors="coerce", exact=False)
                offsets = local - stamps
                stamps = local.where(stamps.notna())
    except (ValueError, OverflowError, re.error):
        stamps = pd.Series(pd.NaT, cells.index)
    if stamps.isna().any():
        table.refuse(cells, stamps.isna(), f"does not fit data.date_format={layout!r}. Mend the one or the other.")
    if "%y" in layout:
        # strptime puts 50 in 2050, which cuts a record that began in 1950 in two.
        late = stamps.dt.year > pd.Timestamp.now().year + 1
        stamps = stamps.mask(late, stamps - pd.DateOffset(years=100))
        log.info("%s: two-digit years are read as %d to %d.", table.file, stamps.min().year, stamps.max().year)
    return stamps, offsets


def parse_dates(table: Table, cells: pd.Series) -> Stamps:
    """Parse a column of dates, with or without times of day."""
    if isinstance(cells.dtype, pd.DatetimeTZDtype) and cells.notna().all():
        local = cells.dt.tz_localize(None)
        return local, local - cells.dt.tz_convert(None)
    if pd.api.types.is_datetime64_dtype(cells) and cells.notna().all():
        return cells, None
    # The sites of a long table share their dates, so each is parsed once, under the line on which it first occurs.
    codes, distinct = pd.factorize(cells.astype("string").fillna(""))
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    stamps, offsets = _parse_text(table, pd.Series(distinct, cells.index[first_rows], name=cells.name))
    if offsets is not None:
        offsets = offsets.iloc[codes].set_axis(cells.index)
    return stamps.iloc[codes].set_axis(cells.index), offsets


def _parse_text(table: Table, cells: pd.Series) -> Stamps:
    if table.options.date_format:
        return _parse_with_format(table, cells, table.options.date_format)
    offsets = None
    if cells.str.fullmatch(PLAIN_ISO).all():
        stamps = pd.to_datetime(cells, format="ISO8601", errors="coerce")
        if stamps.isna().any():  # pandas 2 parses to nanoseconds, which span only the years 1677 to 2262.
            stamps, offsets = _parse_spelled(table, cells)
    elif cells.str.fullmatch(COMPACT_STAMP + r"(?:\.0+)?").all():
        stamps = _parse_compact(cells.str.replace(r"\.0+$", "", regex=True))
    elif cells.str.fullmatch(DECIMAL_YEAR).all():
        stamps = _parse_decimal_years(cells)
    else:
        stamps, offsets = _parse_spelled(table, cells)
    if stamps.isna().any():
        table.refuse(cells, stamps.isna(), NOT_A_DATE)
    return stamps, offsets
