"""The joining of records into one tidy Dataset of sites."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.units import same_units
from hybridcast.io.sites.record import TICKS, Record, report_faults
from hybridcast.io.tables.names import fold

log = logging.getLogger(__name__)

POSITION_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}
# Sites that share few times would make a (site, time) array that is nearly all padding.
SPARSE_CELLS, SPARSE_RATIO = 200_000_000, 50


def _dates(ticks: np.ndarray, calendar: str | None) -> np.ndarray:
    if calendar:
        return np.asarray(cftime.num2date(ticks, TICKS, calendar))
    fits_nanoseconds = np.abs(ticks).max(initial=0) < np.iinfo(np.int64).max // 1000
    return ticks.astype("datetime64[us]").astype("datetime64[ns]" if fits_nanoseconds else "datetime64[us]")


def _time_axis(records: Sequence[Record]) -> tuple[np.ndarray, str | None]:
    calendars = {record.calendar: record.origin for record in records if len(record.time)}
    if not calendars:
        raise UserError(f"{records[0].origin} has no rows. Point data.path at files that hold a time series.")
    if len(calendars) > 1:
        found = listing(f"{calendar or 'standard'} in {origin}" for calendar, origin in calendars.items())
        raise UserError(f"The files have different calendars: {found}. Give data.path files of one calendar.")
    # The sites of one NetCDF file share one array of times.
    distinct = {id(record.time): record.time for record in records}
    return np.sort(pd.unique(np.concatenate(list(distinct.values())))), next(iter(calendars))


def _unify_spelling(records: Sequence[Record]) -> list[Record]:
    """Give `Flow` in one file and `flow` in another the same name, unless some site has both."""
    first: dict[str, str] = {}
    at_site: dict[tuple[str, str], str] = {}
    distinct = set()
    for record in records:
        for name in (*record.series, *record.statics):
            first.setdefault(fold(name), name)
            if at_site.setdefault((record.site, fold(name)), name) != name:
                distinct.add(fold(name))

    def respelled(values: dict) -> dict:
        return {name if fold(name) in distinct else first.get(fold(name), name): v for name, v in values.items()}

    return [
        replace(r, series=respelled(r.series), statics=respelled(r.statics), attrs=respelled(r.attrs)) for r in records
    ]


def _warn_of_lookalikes(sites: Iterable[str]) -> None:
    spellings = defaultdict(list)
    for site in sites:
        spellings[re.sub(r"\.0*$", "", site.casefold())].append(site)
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        log.warning(
            f"Some site ids differ only in letter case or a trailing point: {listing(alike)}. They are read as "
            "different sites. If they are one, spell them alike in the files."
        )


def _common_attrs(name: str, records: Sequence[Record]) -> dict[str, str]:
    if name in POSITION_UNITS:
        return {"units": POSITION_UNITS[name], "long_name": name}
    stated = [(record.attrs[name], record.origin) for record in records if name in record.attrs]
    units = {attrs["units"]: origin for attrs, origin in stated if attrs.get("units")}
    if not all(same_units(unit, next(iter(units))) for unit in units):
        found = listing(f"{unit} in {origin}" for unit, origin in units.items())
        raise UserError(f"{name} has different units: {found}. Convert the files to one unit.")
    return {key: value for attrs, _ in reversed(stated) for key, value in attrs.items() if value}


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Compare values to within rounding. NaN agrees with anything, so a row or file may fill another's gaps."""
    return np.abs(one - other) > 1e-6 * np.abs(one)


def _conflict_error(name: str, site: str, tick: int, records: Sequence[Record]) -> UserError:
    """Build the error for two different values at one site and time, which says where each was read."""
    found: dict[str, str] = {}
    for record in records:
        if record.site != site:
            continue
        for n in np.flatnonzero(record.time == tick):
            line = "" if record.lines is None else f", line {record.lines[n]}"
            if not np.isnan(record.series[name][n]):
                found.setdefault(str(record.series[name][n]), f"{record.origin}{line}")
                calendar = record.calendar
    when = _dates(np.array([tick]), calendar)[0]
    return UserError(
        f"Site {site} has different values of {name} at {when if calendar else pd.Timestamp(when)}: "
        f"{'; '.join(f'{value} in {place}' for value, place in list(found.items())[:2])}. Remove the wrong row. "
        "If they are different sites, set data.site_column; if different times, data.time_column or data.timezone."
    )


def _gather_series(name: str, records: Sequence[Record], rows: dict[str, int], ticks: np.ndarray) -> np.ndarray:
    array = np.full((len(rows), len(ticks)), np.nan, np.float32)
    for record in records:
        row = array[rows[record.site]]
        values = record.series[name]
        present = ~np.isnan(values)
        places = np.searchsorted(ticks, record.time[present])
        values = values[present].astype(np.float32)
        before = row[places]
        row[places] = values
        if (clash := _differ(values, before) | _differ(values, row[places])).any():
            raise _conflict_error(name, record.site, ticks[places[clash.argmax()]], records)
    return array


def _gather_static(name: str, records: Sequence[Record], rows: dict[str, int]) -> np.ndarray:
    array = np.full(len(rows), np.nan, np.float32)
    origins: dict[str, str] = {}
    for record in records:
        value = np.float32(record.statics[name])
        before = array[rows[record.site]]
        # Two sources seldom round a position alike.
        near = name in POSITION_UNITS and abs((value - before + 180) % 360 - 180) < 0.1
        if _differ(np.asarray(value), before) and not near:
            raise UserError(
                f"Site {record.site} has two values of {name}: {before:g} in {origins[record.site]}, "
                f"and {value:g} in {record.origin}. Remove the wrong one."
            )
        if not np.isnan(value):
            array[rows[record.site]] = value
            origins[record.site] = record.origin
    return array


def _gather(name: str, records: Sequence[Record], rows: dict[str, int], ticks: np.ndarray) -> xr.Variable:
    attrs = _common_attrs(name, records)
    varying = [record for record in records if name in record.series]
    if not varying:
        return xr.Variable("site", _gather_static(name, records, rows), attrs)
    if len(varying) < len(records):
        constant = next(record for record in records if name not in record.series)
        raise UserError(f"{name} varies in time in {varying[0].origin} and is static in {constant.origin}. Rename one.")
    return xr.Variable(("site", "time"), _gather_series(name, records, rows, ticks), attrs)


def assemble(parts: Iterable[Record], names: Collection[str] | None) -> xr.Dataset:
    """Join records whose variables already have the requested names. docs/site-files.md describes the result."""
    records = list(parts)
    if not records:
        raise UserError("The files hold no sites. Point data.path at files that hold a time series.")
    if names is None:
        records = _unify_spelling(records)
    rows = {site: row for row, site in enumerate(sorted({record.site for record in records}))}
    _warn_of_lookalikes(rows)
    ticks, calendar = _time_axis(records)
    if len(rows) * len(ticks) > max(SPARSE_CELLS, SPARSE_RATIO * sum(len(record.time) for record in records)):
        raise UserError(
            f"The {len(rows)} sites have {len(ticks)} different times between them, and share few. "
            "Round their times to a common step, or choose fewer with data.sites."
        )
    recorded = np.zeros((len(rows), len(ticks)), bool)
    by_variable = defaultdict(list)
    for record in records:
        times = record.time if record.recorded is None else record.time[record.recorded]
        recorded[rows[record.site], np.searchsorted(ticks, times)] = True
        for name in (*record.series, *record.statics):
            by_variable[name].append(record)
    variables, faults = {}, {}
    for name in by_variable if names is None else [name for name in names if name in by_variable]:
        try:
            if name in ("site", "time", "recorded"):
                origin = by_variable[name][0].origin
                raise UserError(f"{origin} has a variable {name}, a name that is taken. Rename it.")
            variables[name] = _gather(name, by_variable[name], rows, ticks)
        except UserError as error:
            faults[name] = error
    # A fault in a variable that nobody asked for by name only matters if no series is left.
    report_faults(faults, fatal=names is not None or not any(variable.ndim == 2 for variable in variables.values()))
    return xr.Dataset(
        variables,
        {"site": list(rows), "time": _dates(ticks, calendar), "recorded": (("site", "time"), recorded)},
        {
            "available": list(dict.fromkeys(name for record in records for name in record.available)),
            "simulated": any(record.synthetic for record in records),
        },
    )
