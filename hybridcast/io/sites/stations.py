"""The reader of station Datasets: one site, a rectangular array of many, or CF's ragged arrays."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, did_you_mean, listing
from hybridcast.io.categories import with_text_as_codes
from hybridcast.io.cf_times import NO_DATES, decode_times
from hybridcast.io.conventions import mask_missing, read_values
from hybridcast.io.maps import axes
from hybridcast.io.maps.valid_times import LEAD, as_lead
from hybridcast.io.missing import MissingValues, codes_of
from hybridcast.io.paths import file_id
from hybridcast.io.sites.ids import SiteChoice, keep_wanted, wanted_sites
from hybridcast.io.sites.periods import kept_attrs, stamped_by_bounds
from hybridcast.io.sites.records import TICKS, Record, assemble, read_each, to_ticks
from hybridcast.io.tables.table import (
    SITE_WORDS,
    ReadOptions,
    keyword,
    listed,
    match_names,
    name_column,
    named_column,
    position_names,
)
from hybridcast.io.validity import valid_values

log = logging.getLogger(__name__)

NAMELESS = "site"
ID_WORDS = (*SITE_WORDS, "sites", "stations", "basins", "locations", "featureid", "point", "points")


def tidy_sites(
    datasets: Sequence[xr.Dataset],
    names: Collection[str] | None = None,
    *,
    sites: SiteChoice = None,
    site_column: str | list[str] | None = None,
    select: Mapping[str, Any] | None = None,
    missing_values: MissingValues | tuple[()] | None = (),
) -> xr.Dataset:
    """Join Datasets of one site or of many. One that names no site is called after its file, or else `site`."""
    wanted = wanted_sites(sites)
    check_selection(select, {dim for ds in datasets for dim in ds.dims})
    options = ReadOptions(missing_values=missing_values or None, site_column=site_column, select=select)
    records = []
    for n, ds in enumerate(datasets, 1):
        source = ds.encoding.get("source")
        origin = str(source or ("the Dataset" if len(datasets) == 1 else f"Dataset {n}"))
        site = file_id(origin) if source else NAMELESS
        records += dataset_records(decode_times(ds), names, origin, site, wanted, options)
    tidy = assemble(keep_wanted(records, wanted), names)
    # A source that has already left out the unasked variables still knows their names.
    known = [name for ds in datasets if isinstance(ds.attrs.get("available"), list) for name in ds.attrs["available"]]
    return tidy.assign_attrs(available=list(dict.fromkeys([*known, *tidy.attrs["available"]])))


def _available_variables(ds: xr.Dataset, taken: Collection[Hashable | None]) -> dict[str, xr.DataArray]:
    """Return the numeric variables that are neither `taken` nor CF metadata, with `latitude` and `longitude` added."""
    bounds = {variable.attrs.get(key) for variable in ds.variables.values() for key in ("bounds", "grid_mapping")}
    available = {
        str(name): ds[name]
        for name, variable in ds.variables.items()
        if variable.dtype.kind in "biuf"
        and name not in (*taken, *bounds, "recorded")
        and not {"sample_dimension", "instance_dimension", "grid_mapping_name"} & set(variable.attrs)
    }
    position = position_names(available)
    for name, array in available.items():
        if array.attrs.get("standard_name") in ("latitude", "longitude"):
            position[array.attrs["standard_name"]] = name
    return available | {name: available[key] for name, key in position.items()}


def _load(array: xr.DataArray, dims: Sequence[Hashable], origin: str) -> np.ndarray:
    if extra := [dim for dim in array.dims if dim not in dims]:
        key = f"select.{extra[0]}"
        first = _choices(array.to_dataset(name="values"), extra[0])[0]
        raise Undecided(
            f"{origin}: {array.name} has the dimension {extra[0]} of length {array.sizes[extra[0]]}, besides site and "
            f"time. Choose from it, as in data.{key}={first}, or set data.site_column={extra[0]} if it runs over "
            "sites. Maps need data=grid.",
            {} if len(extra) > 1 and position_names(map(str, extra)) else {key: first},
        )
    return read_values(valid_values(array.variable, array.name, origin), dims, array.name, origin)


def _select_variables(
    available: Mapping[str, xr.DataArray], ds: xr.Dataset, names: Collection[str] | None, origin: str
) -> dict[str, xr.DataArray]:
    """Return the variables in `names`, or all measured ones if `names` is None."""
    chosen = {name: available[key] for name, key in match_names(names, available, origin).items()}
    if names is not None:
        return chosen
    position = {name: available[name] for name in ("latitude", "longitude") if name in available}
    # `lat` is given as `latitude`, and a scalar coordinate such as `height` only describes a variable.
    left_out = {array.name for array in position.values()} | {name for name in ds.coords if not ds[name].ndim}
    return {name: array for name, array in chosen.items() if array.name not in left_out} | position


def first_to_last(times: np.ndarray, series: Iterable[np.ndarray]) -> np.ndarray:
    """Mark the times from a site's first value to its last, since a rectangular array pads it with NaN."""
    filled = times[np.any([~np.isnan(values) for values in series], axis=0)]
    return (times >= filled.min()) & (times <= filled.max()) if len(filled) else np.zeros(len(times), bool)


def dataset_records(
    ds: xr.Dataset,
    names: Collection[str] | None,
    origin: str,
    site: str,
    wanted: Collection[str] | None,
    options: ReadOptions,
) -> list[Record]:
    """Return a record for each site, empty unless it is `wanted`. `site` is the id if the Dataset gives none."""
    ds = _select_labels(ds, options.select or {}, origin)
    if "time" in ds.variables and ds["time"].ndim == 2:
        # CF's incomplete array: each site has times of its own.
        dim = ds["time"].dims[0]
        parts = enumerate(as_text(ds[dim].values))
        return [r for n, key in parts for r in dataset_records(ds.isel({dim: n}), names, origin, key, wanted, options)]
    if "time" in ds.coords and not ds["time"].ndim:
        fixed = position_names(map(str, ds.data_vars)).values()
        ds = ds.set_coords([n for n in ds.data_vars if n in fixed or ds[n].dtype.kind in "OSU"]).expand_dims("time")
    time = _find_time(ds, origin)
    time_dim = None if time is None else ds[time].dims[0]
    if time is not None:
        ds = stamped_by_bounds(_at_valid_times(ds, time), time, origin)
    label = find_ids(ds, time_dim, next(iter(listed(options.site_column)), None), origin)
    unnamed = label is None or (ds[label].size == 1 and (label not in ds.variables or options.site_column == ""))
    ids = [site] if unnamed else as_text(ds[label].values)
    site_dim = None if label is None else next(iter(ds[label].dims), None)
    # In a ragged or long layout the sites share one dimension of samples, and each sample has a site.
    sample_sites = np.array(ids) if time_dim is not None and site_dim == time_dim else _ragged_site_ids(ds, ids)
    if site_dim == time_dim:
        site_dim = None
        ids = list(dict.fromkeys(ids))
    ds = ds.squeeze([dim for dim, size in ds.sizes.items() if size == 1 and dim not in (site_dim, time_dim)])
    keep = [n for n, site_id in enumerate(ids) if wanted is None or site_id in wanted]
    records = [Record(site_id, origin) for site_id in ids if wanted is not None and site_id not in wanted]
    if not keep:
        return records
    if site_dim is not None and len(keep) < len(ids):
        ds = ds.isel({site_dim: keep})

    ds = with_text_as_codes(ds, names, site_dim)
    available = _available_variables(ds, [time, label, *ds.dims])
    chosen = _select_variables(available, ds, names, origin)
    loaded = read_each(
        chosen,
        lambda name: mask_missing(
            _load(chosen[name], [site_dim, time_dim], origin),
            codes_of(options.missing_values, name, str(chosen[name].name)),
        ),
        series=[name for name in chosen if time_dim in chosen[name].dims],
        strict=names is not None,
    )
    attrs = {name: kept_attrs(chosen[name].attrs) for name in loaded}
    ticks, dated, calendar = (np.empty(0, int), np.empty(0, bool), None) if time is None else _time_ticks(ds[time])
    shape = (len(keep), len(ticks))
    varying = {name: np.broadcast_to(loaded[name], shape) for name in loaded if time_dim in chosen[name].dims}
    constant = {name: np.broadcast_to(loaded[name], len(keep)) for name in loaded if name not in varying}
    recorded = None
    if "recorded" in ds.coords and time_dim in ds["recorded"].dims:
        recorded = np.broadcast_to(_load(ds["recorded"], [site_dim, time_dim], origin).astype(bool), shape)
    samples = None
    if sample_sites is not None:
        samples = pd.Series(sample_sites).groupby(np.where(dated, sample_sites, "")).indices

    texts = [
        str(name) for name, each in ds.variables.items() if each.dtype.kind in "OSUT" and set(each.dims) <= {site_dim}
    ]
    named = name_column(texts) if site_dim or len(keep) == 1 else None
    site_names = np.broadcast_to(as_text(ds[named].values) if named else "", len(keep))

    all_steps: np.ndarray | slice = slice(None) if dated.all() else dated
    shared_times = ticks[all_steps]
    for row, n in enumerate(keep):
        steps = all_steps if samples is None else samples.get(ids[n], slice(0))
        times = shared_times if samples is None else ticks[steps]
        series = {name: values[row][steps] for name, values in varying.items()}
        in_record = first_to_last(times, series.values()) if series and samples is None else None
        records.append(
            Record(
                ids[n],
                origin,
                times,
                series,
                {name: float(values[row]) for name, values in constant.items()},
                attrs,
                available=tuple(available),
                calendar=calendar,
                recorded=in_record if recorded is None else recorded[row][steps],
                synthetic=str(ds.attrs.get("simulated", False)).lower() not in ("false", "0"),
                name=str(site_names[row]),
            )
        )
    return records


def _is_time(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.ndim == 1 and variable.size:
        return isinstance(variable.values[0], cftime.datetime)
    return variable.ndim == 1 and variable.dtype.kind == "M"


def _find_time(ds: xr.Dataset, origin: str) -> Hashable | None:
    """Return the name of the variable that holds the times, or None if the Dataset has only statics."""
    found = [name for name, variable in ds.variables.items() if _is_time(variable)]
    named = [name for name in found if keyword(str(name)) in ("time", "date", "validtime", "datetime")]
    best = named or [name for name in found if name in ds.dims] or found
    if len({ds[name].dims for name in best}) > 1:
        raise UserError(f"{origin} has several time axes: {listing(best)}. Keep one with data.select={{{best[0]}:0}}.")
    undecoded = [name for name in ds.dims if keyword(str(name)) in ("time", "date")]
    if undecoded and not best:
        raise UserError(f"{origin}: {undecoded[0]} holds no dates. {NO_DATES}")
    return next(iter(best), None)


def _time_ticks(time: xr.DataArray) -> tuple[np.ndarray, np.ndarray, str | None]:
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


def find_ids(ds: xr.Dataset, time_dim: Hashable | None, site_column: str | None, origin: str) -> Hashable | None:
    """Return the name of the variable, or else of the dimension, that identifies the sites."""
    if site_column:
        choices = {str(name) for name in (*ds.dims, *ds.variables) if ds[name].ndim < 2}
        return named_column("data.site_column", site_column, sorted(choices), origin)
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
    """Convert labels to text, without padding or the `.0` of a whole number."""

    def text(label: Any) -> str:
        if isinstance(label, bytes):
            return label.decode("utf-8", "replace")
        return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)

    return [text(label).strip("\0 ") for label in np.atleast_1d(labels).tolist()]


def _choices(ds: xr.Dataset, dim: Hashable) -> list[str]:
    """List a dimension's labels as `data.select` takes them. Lead times are in hours, as in `48h`."""
    values = axes.labels(ds, dim)
    return [axes.format_label(value) for value in values] if values.dtype.kind == "m" else as_text(values)


def _select_labels(ds: xr.Dataset, select: Mapping[str, Any], origin: str) -> xr.Dataset:
    """Apply data.select, comparing labels as text."""
    for dim, label in select.items():
        if dim not in ds.dims:
            continue
        text = as_text(np.array(label))[0]
        is_lead = as_lead(dim, ds[dim].variable) is not None
        found = np.array(as_text(ds[dim].values)) == text
        if is_lead and not found.any() and text != axes.ALL:
            found = axes.matching(axes.labels(ds, dim), text)
        if not found.any():
            raise UserError(
                f"data.select asks for {dim}={label}, which {origin} lacks. {did_you_mean(text, _choices(ds, dim))}"
            )
        if not is_lead and LEAD.fullmatch(dim.lower()):
            log.warning(f"{origin}: {dim} has no units such as hours, so it is not added to the times.")
        ds = ds.isel({dim: found.argmax()}, drop=not is_lead)
    return ds


def _at_valid_times(ds: xr.Dataset, time: Hashable) -> xr.Dataset:
    """Move forecasts of one lead time from their times of issue to the times at which they are valid, as for maps."""
    leads = [as_lead(name, each.variable) for name, each in ds.coords.items() if each.size == 1]
    lead = next((each.ravel()[0] for each in leads if each is not None), None)
    if lead is None or pd.isna(lead) or time == "valid_time" or ds[time].attrs.get("standard_name") == "time":
        return ds
    valid = ds[time].variable.to_index() + pd.Timedelta(lead).to_pytimedelta()
    return ds.assign_coords({time: (ds[time].dims, valid)})


def _ragged_site_ids(ds: xr.Dataset, ids: list[str]) -> np.ndarray | None:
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
