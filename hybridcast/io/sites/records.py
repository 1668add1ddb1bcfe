"""Records, each what one file holds for one site, and their assembly into one tidy Dataset of sites."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.domain import POSITION_UNITS
from hybridcast.core.errors import UserError, listing
from hybridcast.core.periods import STAMP, UTC_OFFSET
from hybridcast.core.spacing import commonest
from hybridcast.io.conventions import check_calendars, merge_attrs
from hybridcast.io.tables.table import fold, match_names

log = logging.getLogger(__name__)

# Times are kept as whole numbers, which sort and compare quickly in every calendar.
TICKS = "microseconds since 1970-01-01"
T = TypeVar("T")
SITE_NAME = "site_name"  # The coordinate of the sites' names, where any has one.
# Sites that share few times would make a (site, time) array that is nearly all padding.
SPARSE_CELLS, SPARSE_RATIO = 200_000_000, 50


@dataclass(frozen=True)
class Record:
    """One site's series, each of shape (time,), and statics, from the file named in `origin`."""

    site: str
    origin: str
    # Times are in TICKS, and may be unsorted or repeated. A record of statics alone has none.
    time: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    series: dict[str, np.ndarray] = field(default_factory=dict)
    statics: dict[str, float] = field(default_factory=dict)
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # These are the names of all variables in the file, requested or not.
    available: tuple[str, ...] = ()
    # The calendar is None if it is the standard one.
    calendar: str | None = None
    # The mask is False at times that only pad an array. It is None if there are no such times.
    recorded: np.ndarray | None = None
    # A text table gives each time's line number, for messages.
    lines: np.ndarray | None = None
    synthetic: bool = False
    # The site's name in words, such as that of its river, if the file gives one beside its id.
    name: str = ""

    def select(self, names: Collection[str] | None) -> "Record":
        """Keep only the variables in `names`, spelled as they are there."""
        matched = match_names(names, [*self.series, *self.statics], self.origin)
        return replace(
            self,
            series={name: self.series[old] for name, old in matched.items() if old in self.series},
            statics={name: self.statics[old] for name, old in matched.items() if old in self.statics},
            attrs={name: self.attrs[old] for name, old in matched.items() if old in self.attrs},
            available=tuple(dict.fromkeys([*self.available, *self.series, *self.statics])),
        )


class Axis:
    """The sorted times of all records. Each record's places on it are sought once, for all its variables."""

    def __init__(self, ticks: np.ndarray) -> None:
        self.ticks = ticks
        self._places: dict[int, np.ndarray | slice] = {}

    def index(self, record: Record) -> np.ndarray | slice:
        """Return a record's places, as a slice if they are an unbroken stretch of the axis, as they mostly are."""
        times = record.time
        if id(times) not in self._places:
            first = int(self.ticks.searchsorted(times[0])) if len(times) else 0
            stretch = slice(first, first + len(times))
            unbroken = np.array_equal(self.ticks[stretch], times)
            self._places[id(times)] = stretch if unbroken else self.ticks.searchsorted(times)
        return self._places[id(times)]

    def places(self, record: Record) -> np.ndarray:
        index = self.index(record)
        return np.arange(index.start, index.stop) if isinstance(index, slice) else index


def to_ticks(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[us]").astype(np.int64)


def read_each(names: Iterable[str], read: Callable[[str], T], series: Collection[str], strict: bool) -> dict[str, T]:
    """Read each variable. A faulty one is left out with a warning, unless `strict` or none of the `series` is left."""
    values, faults = {}, {}
    for name in names:
        try:
            values[name] = read(name)
        except UserError as error:
            faults[name] = error
    for name, fault in faults.items():
        if strict or values.keys().isdisjoint(series):
            raise fault
        log.warning("%s is left out. %s", name, fault)
    return values


def _dates(ticks: np.ndarray, calendar: str | None) -> np.ndarray:
    if calendar:
        return np.asarray(cftime.num2date(ticks, TICKS, calendar))
    fits_nanoseconds = np.abs(ticks).max(initial=0) < np.iinfo(np.int64).max // 1000
    return ticks.astype("datetime64[us]").astype("datetime64[ns]" if fits_nanoseconds else "datetime64[us]")


def _time_axis(records: Sequence[Record]) -> tuple[np.ndarray, str | None]:
    calendars = {record.calendar: record.origin for record in records if len(record.time)}
    if not calendars:
        raise UserError(f"{records[0].origin} has no rows. Point data.path at files that hold a time series.")
    check_calendars({calendar or "standard": origin for calendar, origin in calendars.items()})
    # The sites of one NetCDF file share one array of times.
    distinct = {id(record.time): record.time for record in records}
    return np.sort(pd.unique(np.concatenate(list(distinct.values())))), next(iter(calendars))


def _unify_spelling(records: Sequence[Record]) -> list[Record]:
    """Give `Flow` in one file and `flow` in another the same name, unless some site has both."""
    spellings = {name for record in records for name in (*record.series, *record.statics, *record.attrs)}
    if len(set(map(fold, spellings))) == len(spellings):
        return list(records)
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


def _stamped_alike(records: Sequence[Record]) -> list[Record]:
    """Move a variable's stamps from the ends of their periods to the starts, if other files of it have them there."""
    if not any(STAMP in attrs for record in records for attrs in record.attrs.values()):
        return list(records)
    stamps: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        for name in record.series:
            stamps[name][record.site].add(record.attrs.get(name, {}).get(STAMP))
    # A file that doesn't tell is taken to be like the other files of its site.
    mixed = {
        name for name, sites in stamps.items() if any("start" in each or "end" not in each for each in sites.values())
    }
    result = []
    for record in records:
        moving = [name for name in record.series if name in mixed and record.attrs.get(name, {}).get(STAMP) == "end"]
        if not moving:
            result.append(record)
            continue
        times = np.unique(record.time)
        step = commonest(np.diff(times))[0] if len(times) > 1 else 0
        attrs = record.attrs | {name: record.attrs[name] | {STAMP: "start"} for name in moving}
        series = {name: record.series[name] for name in moving}
        result.append(replace(record, time=record.time - step, series=series, attrs=attrs))
        if staying := {name: values for name, values in record.series.items() if name not in moving}:
            result.append(replace(record, series=staying))
    return result


def _warn_of_lookalikes(sites: Iterable[str]) -> None:
    spellings = defaultdict(list)
    for site in sites:
        spellings[re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", site).casefold())].append(site)
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        log.warning(
            f"Some site ids differ only in letter case, width or a trailing point: {listing(alike)}. They are read as "
            "different sites. If they are one, spell them alike in the files."
        )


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
        "If they are different sites, set data.site_column; if different times, data.time_column or data.timezone; "
        "if different products, name them as their files or folders do, as in data.product=[daymet,nldas]. "
        "Forecasts of different runs belong in data.forecasts."
    )


def _gather_series(name: str, records: Sequence[Record], rows: dict[str, int], axis: Axis) -> np.ndarray:
    array = np.full((len(rows), len(axis.ticks)), np.nan, np.float32)
    uses = Counter(record.site for record in records)
    for record in records:
        row = array[rows[record.site]]
        values = record.series[name]
        index = axis.index(record)
        if uses[record.site] == 1 and (isinstance(index, slice) or (index[1:] > index[:-1]).all()):
            row[index] = values  # No two values can meet.
            continue
        present = ~np.isnan(values)
        places = axis.places(record)[present]
        values = values[present].astype(np.float32)
        before = row[places]
        row[places] = values
        if (clash := _differ(values, before) | _differ(values, row[places])).any():
            raise _conflict_error(name, record.site, axis.ticks[places[clash.argmax()]], records)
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


def _gather(name: str, records: Sequence[Record], rows: dict[str, int], axis: Axis) -> xr.Variable:
    if name in ("site", "time", "recorded"):
        raise UserError(f"{records[0].origin} has a variable {name}, a name that is taken. Rename it.")
    if name in POSITION_UNITS:
        attrs = {"units": POSITION_UNITS[name], "long_name": name}
    else:
        attrs = merge_attrs(name, [(record.attrs.get(name, {}), record.origin) for record in records])
    if UTC_OFFSET in attrs:  # The westernmost site's day ends last.
        attrs[UTC_OFFSET] = min(
            (record.attrs.get(name, {}).get(UTC_OFFSET, attrs[UTC_OFFSET]) for record in records), key=int
        )
    varying = [record for record in records if name in record.series]
    if not varying:
        return xr.Variable("site", _gather_static(name, records, rows), attrs)
    if len(varying) < len(records):
        constant = next(record for record in records if name not in record.series)
        raise UserError(f"{name} varies in time in {varying[0].origin} and is static in {constant.origin}. Rename one.")
    return xr.Variable(("site", "time"), _gather_series(name, records, rows, axis), attrs)


def assemble(records: Sequence[Record], names: Collection[str] | None) -> xr.Dataset:
    """Join records whose variables already have the requested names. docs/site-files.md describes the result."""
    if not records:
        raise UserError("The files hold no sites. Point data.path at files that hold a time series.")
    if names is None:
        records = _unify_spelling(records)
    records = _stamped_alike(records)
    rows = {site: row for row, site in enumerate(sorted({record.site for record in records}))}
    _warn_of_lookalikes(rows)
    ticks, calendar = _time_axis(records)
    if len(rows) * len(ticks) > max(SPARSE_CELLS, SPARSE_RATIO * sum(len(record.time) for record in records)):
        raise UserError(
            f"The {len(rows)} sites have {len(ticks)} different times between them, and share few. "
            "Round their times to a common step, or choose fewer with data.sites."
        )
    axis = Axis(ticks)
    recorded = np.zeros((len(rows), len(ticks)), bool)
    by_variable = defaultdict(list)
    for record in records:
        places = axis.index(record) if record.recorded is None else axis.places(record)[record.recorded]
        recorded[rows[record.site], places] = True
        for name in (*record.series, *record.statics):
            by_variable[name].append(record)
    found = list(by_variable) if names is None else [name for name in names if name in by_variable]
    series = {name for record in records for name in record.series}
    variables = read_each(found, lambda name: _gather(name, by_variable[name], rows, axis), series, names is not None)
    coords = {"site": list(rows), "time": _dates(ticks, calendar), "recorded": (("site", "time"), recorded)}
    named = {record.site: record.name for record in records if record.name not in ("", record.site)}
    if named and SITE_NAME not in variables:
        coords[SITE_NAME] = ("site", [named.get(site, "") for site in rows])
    return xr.Dataset(
        variables,
        coords,
        {
            "available": list(dict.fromkeys(name for record in records for name in record.available)),
            "simulated": any(record.synthetic for record in records),
        },
    )
