"""The time at which each map is valid."""

import re
from collections.abc import Hashable, Sequence
from datetime import timedelta

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.units import size_in
from hybridcast.io.cf_times import NO_DATES
from hybridcast.io.conventions import check_calendars

TIME = re.compile(r"(valid_|x|ocean_)?times?(_?\d|_counter)?|t|date(time)?|day")
LEAD = re.compile(r"step|lead(_?time)?|forecast_?(period|hour|time)|prediction_timedelta")


def as_lead(name: Hashable, coordinate: xr.Variable) -> np.ndarray | None:
    """Convert a coordinate of forecast steps to timedeltas, or return None if it is something else."""
    if not (LEAD.fullmatch(str(name).lower()) or coordinate.attrs.get("standard_name") == "forecast_period"):
        return None
    if coordinate.dtype.kind == "m":
        return np.asarray(coordinate.values)
    seconds = size_in("s", coordinate.attrs.get("units"))
    # Months and years have no fixed length.
    if seconds is None or seconds > 86_400 or coordinate.dtype.kind not in "iuf":
        return None
    return np.asarray(np.round(coordinate.values * seconds)).astype("timedelta64[s]")


def find_times(dataset: xr.Dataset, dims: Sequence[Hashable], source: str) -> tuple[xr.Variable | None, str | None]:
    """Find the valid times over some of `dims` (None for a static map), and their dimension of forecast steps."""
    variables = {name: found for name, found in dataset.variables.items() if set(found.dims) <= set(dims)}
    leads = {name: lead for name, found in variables.items() if (lead := as_lead(name, found)) is not None}
    lead_dim = next((str(name) for name in leads if name in dims), None)
    dates = {
        name: values
        for name, found in variables.items()
        if (name in dataset.coords or TIME.fullmatch(str(name).lower()))
        and (values := as_dates(name, found)) is not None
    }

    def is_valid(name: Hashable) -> bool:
        return name == "valid_time" or variables[name].attrs.get("standard_name") == "time"

    if not dates:
        for dim in dims:
            units = variables[dim].attrs.get("units", "none") if dim in variables else "none"
            if (TIME.fullmatch(str(dim).lower()) or " since " in str(units)) and dataset.sizes[dim] > 1:
                raise UserError(f"{source}: {dim} holds no dates (its units: {units}). {NO_DATES}")
        return None, None
    name = max(dates, key=lambda name: (variables[name].size > 1, is_valid(name), name in dims, name == "time"))
    times = xr.Variable(variables[name].dims, dates[name])
    if leads and not is_valid(name):
        step = lead_dim or next(iter(leads))
        offsets = leads[step] if times.dtype.kind == "M" else leads[step].astype("timedelta64[us]").astype(object)
        times = times + xr.Variable(variables[step].dims, offsets)
    return times, lead_dim if lead_dim in times.dims else None


def round_to_seconds(times: np.ndarray) -> np.ndarray:
    """Round times to the second, since fractions of a day decode a few microseconds off, differently by file."""
    if times.dtype.kind == "M":
        return (times + np.timedelta64(500, "ms")).astype("datetime64[s]")
    rounded = [(time + timedelta(milliseconds=500)).replace(microsecond=0) for time in times]
    if rounded and rounded[0].calendar in ("standard", "proleptic_gregorian") and min(rounded).year > 1582:
        return np.array([time.isoformat() for time in rounded], dtype="datetime64[s]")
    return np.array(rounded, dtype=object)


def union(times: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """Return the sorted union of the times in (source, times) pairs, which must share a calendar."""
    check_calendars({"standard" if part.dtype.kind == "M" else part[0].calendar: source for source, part in times})
    parts = [part for _, part in times]
    if len({part.dtype.kind for part in parts}) > 1:
        raise UserError("Files that start before 1583 can't be joined to later ones. Leave them out of data.path.")
    return np.unique(np.concatenate(parts))


def as_coordinate(times: np.ndarray) -> np.ndarray:
    """Convert times to nanoseconds, as xarray decodes them, or to cftime where nanoseconds can't hold them."""
    if times.dtype.kind != "M":
        return times
    if np.datetime64("1678") < times[0] and times[-1] < np.datetime64("2262"):
        return times.astype("datetime64[ns]")
    return np.array([cftime.DatetimeProlepticGregorian(*time.timetuple()[:6]) for time in times.tolist()])


def as_dates(name: Hashable, variable: xr.Variable) -> np.ndarray | None:
    """Read a variable as dates, also from years, text or numbers such as 20200101, or else return None."""
    if variable.dtype.kind == "M":
        return np.asarray(variable.values)
    if variable.ndim > 2 or not variable.size or variable.dtype.kind not in "OSUiuf":
        return None
    values = np.asarray(variable.values)
    if isinstance(values.flat[0], cftime.datetime):
        return values
    if str(name).lower() == "year" and variable.dims == (name,) and values.dtype.kind in "iu" and values.min() > 1582:
        return (values.astype(np.int64) - 1970).astype("datetime64[Y]").astype("datetime64[s]")
    if not TIME.fullmatch(str(name).lower()):
        return None
    # WRF writes 2020-01-01_00:00:00, the CDS's monthly means 20200101, and CDO 20200101.25.
    try:
        if values.dtype.kind in "OSU":
            parsed = pd.to_datetime(np.char.replace(values.astype(str).ravel(), "_", "T"), format="ISO8601", utc=True)
        elif values.min() > 1e7 and str(variable.attrs.get("units", "1")) in ("1", "day as %Y%m%d.%f"):
            parsed = pd.to_datetime(values.ravel().astype(int).astype(str), format="%Y%m%d")
            parsed += pd.to_timedelta(np.round(values.ravel() % 1 * 1440), "min")
        else:
            return None
    except ValueError:
        return None
    return parsed.tz_localize(None).to_numpy().reshape(values.shape)


def floor(times: np.ndarray, unit: str) -> np.ndarray:
    """Move times to the start of their month ("M") or day ("D")."""
    if times.dtype.kind == "M":
        return times.astype(f"datetime64[{unit}]").astype(times.dtype)
    return np.array([time.replace(day=1 if unit == "M" else time.day, hour=0, minute=0, second=0) for time in times])


def repeat_within(times: np.ndarray, unit: str) -> bool:
    """Tell whether two of the times fall in the same month or day."""
    return len(np.unique(floor(times, unit))) < len(times)
