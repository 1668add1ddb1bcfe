"""The search for the variables of a station Dataset that give its times and its sites."""

import logging
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.io.maps import selection
from hybridcast.io.maps.valid_times import LEAD, as_lead
from hybridcast.io.sites.record import TICKS, to_ticks
from hybridcast.io.sites.tabular import SITE_WORDS, position_names
from hybridcast.io.tables.names import keyword

log = logging.getLogger(__name__)
ID_WORDS = (*SITE_WORDS, "sites", "stations", "basins", "locations", "featureid", "point", "points")


def _is_time(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.ndim == 1 and variable.size:
        return isinstance(variable.values[0], cftime.datetime)
    return variable.ndim == 1 and variable.dtype.kind == "M"


def find_time(ds: xr.Dataset, origin: str) -> Hashable | None:
    """Return the name of the variable that holds the times, or None if the Dataset has only statics."""
    found = [name for name, variable in ds.variables.items() if _is_time(variable)]
    named = [name for name in found if keyword(str(name)) in ("time", "date", "validtime", "datetime")]
    best = named or [name for name in found if name in ds.dims] or found
    if len({ds[name].dims for name in best}) > 1:
        raise UserError(f"{origin} has several time axes: {listing(best)}. Keep one with data.select={{{best[0]}:0}}.")
    undecoded = [name for name in ds.dims if keyword(str(name)) in ("time", "date")]
    if undecoded and not best:
        raise UserError(f"{origin}: {undecoded[0]} holds no dates. Give it units such as 'days since 2000-01-01'.")
    return next(iter(best), None)


def time_ticks(time: xr.DataArray) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Return the times in TICKS, a mask that is False for padding, and the calendar unless it is standard."""
    if time.dtype == object:
        calendar = time.values[0].calendar
        ticks = np.asarray(cftime.date2num(time.values, TICKS, calendar)).astype(np.int64)
        ordinary = calendar in ("standard", "gregorian", "proleptic_gregorian") and min(time.values).year > 1582
        return ticks, np.ones(len(ticks), bool), None if ordinary else calendar
    dates = pd.DatetimeIndex(time.variable.data if isinstance(time.dtype, pd.DatetimeTZDtype) else time.values)
    if dates.tz is not None:
        local = dates.tz_localize(None)
        dates = local if local.is_normalized else dates.tz_convert(None)
    # Times stored as fractions of a day come back a few microseconds off.
    return to_ticks(dates.round("ms").to_numpy()), np.asarray(dates.notna()), None


def find_ids(ds: xr.Dataset, time_dim: Hashable | None) -> Hashable | None:
    """Return the name of the variable, or else of the dimension, that identifies the sites."""
    labels = [name for name, variable in ds.variables.items() if variable.ndim <= 1]
    marked = [name for name in labels if ds[name].attrs.get("cf_role") == "timeseries_id"]
    named = [name for word in ID_WORDS for name in labels if keyword(str(name)) == word]
    named = [name for name in named if ds[name].dtype.kind != "f" or time_dim not in ds[name].dims]
    named = [name for name in named if name != time_dim and (ds[name].dims != (time_dim,) or name != "id")]
    # A site axis's own labels come before a variable that describes it.
    named.sort(key=lambda name: not (name in ds.dims and ds[name].dtype.kind in "OSU"))
    dims = [dim for dim in ds.dims if keyword(str(dim)) in ID_WORDS]
    other_dims = {dim for v in ds.data_vars.values() for dim in v.dims if dim != time_dim and ds.sizes[dim] > 1}
    # An axis of another name is one of sites if it has names or positions along it, unlike levels or members.
    located = {ds[name].dims for name in position_names(map(str, labels)).values() if name not in ds.dims}
    others = [dim for dim in other_dims if (dim,) in located or (len(other_dims) == 1 and ds[dim].dtype.kind in "OSU")]
    return next(iter(marked or named or dims or others), None)


def as_text(labels: np.ndarray) -> list[str]:
    def text(label: Any) -> str:
        if isinstance(label, bytes):
            return label.decode("utf-8", "replace")
        return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)

    return [text(label).strip("\0 ") for label in np.atleast_1d(labels).tolist()]


def choices(ds: xr.Dataset, dim: Hashable) -> list[str]:
    """List a dimension's labels as `data.select` takes them. Lead times are in hours, as in `48h`."""
    values = selection.labels(ds, dim)
    return [selection.format_label(value) for value in values] if values.dtype.kind == "m" else as_text(values)


def select_labels(ds: xr.Dataset, select: Mapping[str, Any], origin: str) -> xr.Dataset:
    """Apply data.select, comparing labels as text."""
    for dim, label in select.items():
        if dim not in ds.dims:
            continue
        text = as_text(np.array(label))[0]
        is_lead = as_lead(dim, ds[dim].variable) is not None
        found = np.array(as_text(ds[dim].values)) == text
        if is_lead and not found.any() and text != selection.ALL:
            found = selection.matching(selection.labels(ds, dim), text)
        if not found.any():
            raise UserError(
                f"data.select asks for {dim}={label}, which {origin} lacks. {did_you_mean(text, choices(ds, dim))}"
            )
        if not is_lead and LEAD.fullmatch(dim.lower()):
            log.warning(f"{origin}: {dim} has no units such as hours, so it is not added to the times.")
        ds = ds.isel({dim: found.argmax()}, drop=not is_lead)
    return ds


def at_valid_times(ds: xr.Dataset, time: Hashable) -> xr.Dataset:
    """Move forecasts of one lead time from their times of issue to the times at which they are valid, as for maps."""
    leads = [as_lead(name, each.variable) for name, each in ds.coords.items() if each.size == 1]
    lead = next((each.ravel()[0] for each in leads if each is not None), None)
    if lead is None or pd.isna(lead) or time == "valid_time" or ds[time].attrs.get("standard_name") == "time":
        return ds
    valid = ds[time].variable.to_index() + pd.Timedelta(lead).to_pytimedelta()
    return ds.assign_coords({time: (ds[time].dims, valid)})


def ragged_site_ids(ds: xr.Dataset, ids: list[str]) -> np.ndarray | None:
    """Return each sample's site id in CF's two ragged layouts, and None in other layouts."""
    for variable in ds.variables.values():
        if "sample_dimension" in variable.attrs:
            return np.repeat(ids, variable.values.astype(int))
        if "instance_dimension" in variable.attrs:
            return np.array(ids)[variable.values.astype(int)]
    return None


def check_selection(select: Mapping[str, Any] | None, dims: Collection[Hashable]) -> None:
    for dim in select or {}:
        if dim not in dims:
            raise UserError(f"data.select names {dim}, but the data has no such dimension. {did_you_mean(dim, dims)}")
