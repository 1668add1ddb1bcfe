"""The decoding of a Dataset's times and of their bounds, from CF's units and from the common departures from them."""

import logging
import re
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.spacing import HOUR
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.io.zones import utc_offset

log = logging.getLogger(__name__)
UNIT_SECONDS = {
    "d": DAY,
    "day": DAY,
    "h": HOUR,
    "hr": HOUR,
    "hour": HOUR,
    "min": 60,
    "minute": 60,
    "sec": 1,
    "second": 1,
}
WITH_ZONE = re.compile(r"(.+ since +\S+[ T]+\d\d?:\d\d?(?::[\d.]+)?)(?: +|(?=[-+Z]))(\S.*)")
COMPACT = {"yyyy": "%Y", "yyyymm": "%Y%m", "yyyymmdd": "%Y%m%d", "yyyymmddhh": "%Y%m%d%H", "yyyymmddhhmm": "%Y%m%d%H%M"}
TIME_AXIS = re.compile(r"(ocean_|x)?time(_counter)?|t|date")
# Times that were stored with too few digits are rounded to the longest of these steps that they all fit.
ROUND_STEPS = (DAY, 3 * HOUR, HOUR, 1800, 900, 600, 300, 60, 10, 1)
NO_DATES = "Give the date that it counts from with data.time_origin=2000-01-01, or 'hours since 2000-01-01'."


def decode_times(dataset: xr.Dataset) -> xr.Dataset:
    """Decode every variable that holds times as numbers. One that can't be decoded stays as it is."""
    dataset = dataset.copy()
    bounds = set() if reading_rules().legacy else {_bounds_name(dataset, name) for name in dataset.variables}
    for name, variable in list(dataset.variables.items()):
        if variable.dtype.kind not in "iuf" or variable.ndim > 2:
            continue
        if name in bounds and " since " not in str(variable.attrs.get("units")):
            continue
        try:
            dataset.update(_decoded(dataset, name))
        except (ValueError, OverflowError, TypeError):
            continue
    return dataset


def _bounds_name(dataset: xr.Dataset, name: Hashable) -> str | None:
    """Name a variable's bounds. Tools often drop the attribute that does, and leave them under their usual name."""
    variable = dataset.variables[name]
    stated = variable.attrs.get("bounds", variable.encoding.get("bounds"))
    choices = (stated, f"{name}_bnds", f"{name}_bounds") if "climatology" not in variable.attrs else ()
    return next((each for each in choices if isinstance(each, str) and each in dataset.variables), None)


def _decoded(dataset: xr.Dataset, name: Hashable) -> dict[Hashable, xr.Variable]:
    """Return a variable as dates, with its bounds, or nothing if it holds no times."""
    variable = dataset.variables[name].to_base_variable()
    units = str(variable.attrs.get("units", ""))
    if variable.dtype.kind not in "iuf":  # These are bounds, which have been decoded with their times.
        return {}
    if " since " not in units:
        marked = variable.attrs.get("axis") == "T" or variable.attrs.get("standard_name") == "time"
        if variable.ndim > 1 or not (marked or TIME_AXIS.fullmatch(str(name).lower())):
            return {}
        if (dates := _from_digits(variable, units, is_axis=name in dataset.coords)) is not None:
            return {name: _with_dates(variable, dates)}
        if not (marked or name in dataset.coords) or not (units := _from_origin(name, variable, units)):
            return {}
    family: dict[Hashable, xr.Variable] = {name: variable}
    if reading_rules().legacy:
        return {name: _from_counts(variable, units)}
    if (bounds := _bounds_name(dataset, name)) and dataset[bounds].dtype.kind in "iuf":
        calendar = {key: value for key, value in variable.attrs.items() if key == "calendar"}
        edges = dataset.variables[bounds].to_base_variable()
        if edges.attrs.get("units", units) == units or " since " not in str(edges.attrs["units"]):
            family[bounds] = xr.Variable(edges.dims, edges.values, calendar | edges.attrs)
    zoned = WITH_ZONE.fullmatch(units.strip())
    offset = utc_offset(zoned[2]) if zoned else None
    units = zoned[1] if zoned and offset is not None else units
    family = {key: _from_counts(*_rounded(each, units)) for key, each in family.items()}
    # A day is the same day in every zone.
    if offset and (to_seconds(family[name].values.ravel())[0] % DAY).any():
        family = {key: each.copy(data=moved(each.values, -offset)) for key, each in family.items()}
    return family


def _with_dates(variable: xr.Variable, dates: np.ndarray) -> xr.Variable:
    attrs = {key: value for key, value in variable.attrs.items() if key not in ("units", "calendar")}
    return xr.Variable(variable.dims, dates.reshape(variable.shape), attrs)


def _from_digits(variable: xr.Variable, units: str, is_axis: bool) -> np.ndarray | None:
    """Read numbers such as 200101, whose units are `YYYYMM`, and years with a fraction that are months apart."""
    spelt = re.sub(r"^month as %y%m.*", "yyyymm", units.lower().strip())
    if not (is_axis or spelt in COMPACT) or not variable.size:
        return None
    values = variable.values.ravel()
    is_month = (values > 150_000) & (values < 230_000) & (values % 100 >= 1) & (values % 100 <= 12) & (values % 1 == 0)
    if spelt in COMPACT or (spelt in ("", "1") and is_month.all() and not reading_rules().origin):
        return pd.to_datetime(values.astype(np.int64).astype(str), format=COMPACT.get(spelt, "%Y%m")).to_numpy()
    if re.match(r"(decimal[ _]|fractional[ _])?years?\b", spelt) and values.min() > 1582:
        months = np.floor(12 * (values.astype(float) - 1970) + 0.1).astype(np.int64)
        return months.astype("datetime64[M]").astype("datetime64[s]") if (np.diff(months) > 0).all() else None
    return None


def _from_origin(name: Hashable, variable: xr.Variable, units: str) -> str:
    """Return CF's units for times that state no origin, from `data.time_origin`. They are empty without it."""
    if not (origin := reading_rules().origin):
        return ""
    stated = origin if " since " in origin else f"{units.strip().lower()} since {origin}"
    stated = re.sub(r"^s(?= since)", "seconds", stated)
    try:
        _from_counts(variable, stated)
    except (ValueError, OverflowError, TypeError):
        raise UserError(
            f"data.time_origin={origin} makes no dates of {name}, whose units are {units or 'none'}. Give a date such "
            "as 2000-01-01, or the unit with it, as in 'hours since 2000-01-01'."
        ) from None
    return stated


def _rounded(variable: xr.Variable, units: str) -> tuple[xr.Variable, str]:
    """Return counts with their units, without the error of single precision or of a few decimals."""
    unit, _, origin = units.partition(" since ")
    size = UNIT_SECONDS.get(unit.strip().lower().removesuffix("s"))
    if size is None or variable.dtype.kind != "f" or not variable.size:
        return variable, units
    counts = variable.values.astype(float)
    if not np.isfinite(counts).all() or (size > 1 and (8 * counts % 1 == 0).all()):
        return variable, units
    error = float(np.spacing(np.float32(np.abs(counts).max()))) if (counts.astype(np.float32) == counts).all() else 0
    decimals = next((n for n in range(7) if np.allclose(counts.round(n), counts, rtol=0, atol=1e-9)), 0)
    error = 0.51 * size * max(error, 10.0**-decimals if decimals >= 3 else 0)
    for step in ROUND_STEPS:
        seconds = np.rint(counts * size / step) * step
        fits = step >= 3 * error > 0 and np.abs(seconds - counts * size).max() <= error
        if fits and len(np.unique(seconds)) == len(np.unique(counts)):
            return variable.copy(data=seconds), f"seconds since {origin}"
    return variable, units


def _from_counts(variable: xr.Variable, units: str) -> xr.Variable:
    if units.lower().startswith(("month", "year")):
        return _from_months(variable, units)
    counts = variable.copy(deep=False)
    counts.attrs = variable.attrs | {"units": units}
    return xr.coders.CFDatetimeCoder().decode(counts).load()


def _from_months(variable: xr.Variable, units: str) -> xr.Variable:
    """Decode whole months or years since a date, which CF discourages and many monthly products use."""
    unit, origin = units.split(" since ")
    calendar = variable.attrs.get("calendar", "standard")
    calendar = {"360": "360_day", "365": "noleap"}.get(calendar, calendar)
    attrs = {"units": f"days since {origin}", "calendar": calendar}
    start = xr.coders.CFDatetimeCoder(use_cftime=True).decode(xr.Variable((), 0, attrs)).values.item()
    months = np.floor(variable.values * (12 if unit.lower().startswith("year") else 1) + 1e-3).astype(int)
    dates = [
        start.replace(year=start.year + years, month=month + 1, day=min(start.day, 28))
        for years, month in (divmod(start.month - 1 + count, 12) for count in months.ravel().tolist())
    ]
    values = np.array(dates)
    if calendar in ("standard", "gregorian", "proleptic_gregorian") and all(1678 < date.year < 2262 for date in dates):
        values = np.array([date.isoformat() for date in dates], "datetime64[ns]")
    return _with_dates(variable, values)


def moved(dates: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """Add seconds to datetime64 or cftime values."""
    if dates.dtype.kind == "M":
        return dates + np.asarray(seconds).astype("timedelta64[s]")
    return np.asarray(dates + np.vectorize(lambda each: timedelta(seconds=int(each)), [object])(seconds))


@dataclass(frozen=True)
class Bounds:
    """The `times` of a variable, and the `starts` and `ends` of their periods, in seconds."""

    times: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    calendar: str

    @classmethod
    def of(cls, dataset: xr.Dataset, name: Hashable) -> "Bounds | None":
        """Return the bounds of a variable of times, unless it has none or they don't hold those times."""
        variable = dataset.variables[name]
        edges = dataset.variables.get(_bounds_name(dataset, name))
        if edges is None or variable.ndim > 1 or edges.size != 2 * variable.size or reading_rules().legacy:
            return None
        pair = variable.values.ravel(), edges.transpose(*variable.dims, ...).values.ravel()
        if not all(_are_dates(each) for each in pair):
            return None
        (times, calendar), (starts, ends) = to_seconds(pair[0]), np.sort(to_seconds(pair[1])[0].reshape(-1, 2)).T
        ends = ends + (ends % 60 == 59)  # Some periods end a second before the next one starts.
        holds = (starts <= times).all() and (times <= ends).all() and (starts < ends).any()
        return cls(times, starts, ends, calendar) if holds else None

    @property
    def overlap(self) -> bool:
        order = np.argsort(self.ends)
        earlier, later = order[:-1], order[1:]
        return bool(((self.starts[later] < self.ends[earlier]) & (self.times[later] != self.times[earlier])).any())

    @property
    def first_days(self) -> np.ndarray | None:
        """Return the midnights at which the periods start, if those last about a day or more and follow each other.

        CDO's bounds run only from the first to the last time that a mean was made of, as from 16 January.
        """
        length = np.median(self.ends - self.starts)
        if self.overlap or length < 18 * HOUR:
            return None
        days, monthly = (self.starts + DAY // 2) // DAY * DAY, TimeAxis(self.calendar, months=1)
        months = monthly.from_ordinals(monthly.ordinals(days + DAY))
        return months if length > 45 * DAY or (length >= 27 * DAY and (days - months <= 2 * DAY).all()) else days

    def without_initial_state(self, source: str) -> np.ndarray:
        """Mark all periods but a first one of next to no length, in which climate models write their initial state."""
        lengths = self.ends - self.starts
        kept = (self.ends > self.ends.min()) | (10 * lengths > np.median(lengths))
        if not kept.all():
            log.warning(f"{source}: the first time is left out, since its period is far shorter than the others.")
        return kept


def _are_dates(values: np.ndarray) -> bool:
    if values.dtype.kind == "M":
        return bool(values.size) and not np.isnat(values).any()
    return bool(values.size) and all(isinstance(each, cftime.datetime) for each in values)
