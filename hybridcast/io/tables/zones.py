"""The zones of a table's times, which its stamps, a column or `data.timezone` may give."""

import logging
import re
import zoneinfo

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.periods import UTC_OFFSET
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.tables.table import Table, keyword
from hybridcast.io.zones import utc_offset

log = logging.getLogger(__name__)

ZONE_WORDS = ("tzcd", "tz", "timezone", "timezonecode", "timezoneabbreviation", "utcoffset", "gmtoffset", "zeitzone")
# It takes so many rows to show that a table has one for each day.
MIN_DAYS = 10


def in_utc(
    table: Table, cells: pd.Series, times: pd.Series, offsets: pd.Series | None, sites: pd.Series | None
) -> tuple[pd.Series, dict[str, str]]:
    """Convert times as written to UTC, if their zone is known, and return the attribute that records its offset.

    NaT marks a row to leave out. A day is the same day in every zone, so a daily table keeps its dates.
    """
    if _are_dates(times):
        return times, {}
    zone, periods = table.options.timezone, not reading_rules().legacy
    if offsets is None and periods:
        offsets, zone = _stated_zone(table, str(cells.name))
    if offsets is not None:
        utc = times - offsets
        if zone and periods:
            times = utc.dt.tz_localize("UTC").dt.tz_convert(_named_zone(zone)).dt.tz_localize(None)
    elif zone:
        groups = [times] if sites is None else [group for _, group in times.groupby(sites, observed=True)]
        utc = pd.concat([_to_utc(table, cells, group, zone) for group in groups]).reindex(times.index)
    else:
        return times, {}
    if periods and _keeps_local_days(times, utc):
        return times, {}
    offset = (times - utc).min()
    return utc, {UTC_OFFSET: str(round(offset.total_seconds()))} if periods and pd.notna(offset) and offset else {}


def _are_dates(times: pd.Series) -> bool:
    values = times.to_numpy()
    return bool((values == values.astype("datetime64[D]")).all())


def _keeps_local_days(local: pd.Series, utc: pd.Series) -> bool:
    """Tell whether the table is daily, and converting its times to UTC would shift its dates."""
    days = local.dt.normalize()
    if (local - days).nunique() > 1 or days.nunique() < 2:
        return False
    return _are_dates(local) or (days.nunique() >= MIN_DAYS and bool((utc.dt.normalize() != days).any()))


def _stated_zone(table: Table, time_column: str) -> tuple[pd.Series | None, str | None]:
    """Return the rows' offsets from UTC if a column gives them, and the name of the table's zone if it has one."""
    zone = table.options.timezone
    column = next((name for name in table.cells.columns if keyword(name) in ZONE_WORDS), None)
    # Beside times in UTC, such a column only says where the site is.
    if column is None or re.search("utc|gmt", time_column, re.IGNORECASE):
        return None, zone
    cells = table.text(column)
    written = [str(each) for each in cells.unique()]
    seconds = {each: utc_offset(each.removesuffix(".0")) for each in written}
    if keyword(column) == "tz" and _is_measured(cells):
        return None, zone
    # China's standard time is CST too. The USGS' column is tz_cd.
    if written == ["CST"] and keyword(column) != "tzcd":
        return None, zone
    if None not in seconds.values():
        return pd.to_timedelta(cells.map(seconds).astype(float), unit="s"), zone
    if len(written) == 1 and "/" in written[0] and written[0] in zoneinfo.available_timezones():
        return None, zone or written[0]
    if not zone and len(set(seconds.values()) - {None}) > 0:
        unknown = cells.isin([each for each in written if seconds[each] is None])
        table.refuse(cells, unknown, "is no zone that is known. Name the table's, as in data.timezone=Europe/Berlin.")
    return None, zone


def _is_measured(cells: pd.Series) -> bool:
    """Tell whether a column holds numbers that change more often than a zone does, as a temperature Tz would."""
    numbers = pd.to_numeric(cells, errors="coerce").dropna().to_numpy(float)
    return bool((numbers % 0.25).any() or (len(np.unique(numbers)) > 2 and np.mean(np.diff(numbers) != 0) > 0.1))


def _named_zone(zone: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f"data.timezone is {zone!r}. Use a name such as Europe/Berlin, or Etc/GMT-1 for UTC+1."
        ) from None


def _to_utc(table: Table, cells: pd.Series, local: pd.Series, zone: str) -> pd.Series:
    """Convert one site's local times to UTC. The order of the rows places the hour that repeats in autumn."""
    clock = _named_zone(zone)
    skipped = local.dt.tz_localize(clock, ambiguous=np.ones(len(local), bool), nonexistent="NaT").isna()
    if skipped.any():
        table.refuse(
            cells,
            skipped,
            f"is a time that the clocks of {zone} skipped. If the file ignores summer time, "
            "set data.timezone to a fixed offset, such as Etc/GMT-1 for UTC+1.",
        )
    if local.is_monotonic_decreasing or local.iloc[0] > local.iloc[-1]:
        local = local.iloc[::-1]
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
