"""Station Datasets, as NetCDF files or users have them, made into the tidy Dataset of sites."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.data.sites.assemble import assemble
from hybridcast.data.sites.ids import SiteChoice, check_known, file_id, wanted_sites
from hybridcast.data.sites.record import TICKS, Record, to_ticks
from hybridcast.data.sites.tabular import SITE_WORDS, position_names
from hybridcast.data.tables.names import keyword, match_names
from hybridcast.data.tables.numbers import mask_missing
from hybridcast.errors import UserError, did_you_mean, listing

log = logging.getLogger(__name__)

ID_WORDS = (*SITE_WORDS, "sites", "stations", "basins", "locations", "featureid", "point", "points")
NAMELESS = "site"


def _is_time(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.ndim == 1 and variable.size:
        return isinstance(variable.values[0], cftime.datetime)
    return variable.ndim == 1 and variable.dtype.kind == "M"


def _find_time(ds: xr.Dataset, origin: str) -> Hashable | None:
    found = [name for name, variable in ds.variables.items() if _is_time(variable)]
    usual = [name for name in found if keyword(str(name)) in ("time", "date", "validtime", "datetime")]
    best = usual or [name for name in found if name in ds.dims] or found
    if len({ds[name].dims for name in best}) > 1:
        raise UserError(f"{origin} has several time axes: {listing(best)}. Keep one with data.select={{{best[0]}:0}}.")
    undecoded = [name for name in ds.dims if keyword(str(name)) in ("time", "date")]
    if undecoded and not best:
        raise UserError(f"{origin}: {undecoded[0]} holds no dates. Give it units such as 'days since 2000-01-01'.")
    return next(iter(best), None)


def _ticks(time: xr.DataArray) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The times, which of them exist (padding has none), and their calendar."""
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


def _find_ids(ds: xr.Dataset, time_dim: Hashable | None) -> Hashable | None:
    """The variable, or else the dimension, that names the sites."""
    small = [name for name, variable in ds.variables.items() if variable.ndim <= 1]
    marked = [name for name in small if ds[name].attrs.get("cf_role") == "timeseries_id"]
    usual = [name for word in ID_WORDS for name in small if keyword(str(name)) == word]
    usual = [name for name in usual if ds[name].dtype.kind != "f" or time_dim not in ds[name].dims]
    usual = [name for name in usual if name != time_dim and (ds[name].dims != (time_dim,) or name != "id")]
    # A site axis's own labels come before a variable that describes it.
    usual.sort(key=lambda name: not (name in ds.dims and ds[name].dtype.kind in "OSU"))
    dims = [dim for dim in ds.dims if keyword(str(dim)) in ID_WORDS]
    spread = {dim for v in ds.data_vars.values() for dim in v.dims if dim != time_dim and ds.sizes[dim] > 1}
    # An axis of another name is one of sites if it has names or positions along it, unlike levels or members.
    placed = {ds[name].dims for name in position_names(map(str, small)).values() if name not in ds.dims}
    others = [dim for dim in spread if (dim,) in placed or (len(spread) == 1 and ds[dim].dtype.kind in "OSU")]
    return next(iter(marked or usual or dims or others), None)


def _as_text(labels: np.ndarray) -> list[str]:
    def text(label: Any) -> str:
        if isinstance(label, bytes):
            return label.decode("utf-8", "replace")
        return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)

    return [text(label).strip("\0 ") for label in np.atleast_1d(labels).tolist()]


def _select(ds: xr.Dataset, select: Mapping[str, Any], origin: str) -> xr.Dataset:
    for dim, label in select.items():
        if dim in ds.dims:
            labels = _as_text(ds[dim].values)
            if (text := _as_text(np.array(label))[0]) not in labels:
                raise UserError(
                    f"data.select asks for {dim}={label}, which {origin} lacks. {did_you_mean(text, labels)}"
                )
            ds = ds.isel({dim: labels.index(text)}, drop=True)
    return ds


def _ragged_owner(ds: xr.Dataset, ids: list[str]) -> np.ndarray | None:
    """In CF's two ragged layouts, the site of each sample."""
    for variable in ds.variables.values():
        if "sample_dimension" in variable.attrs:
            return np.repeat(ids, variable.values.astype(int))
        if "instance_dimension" in variable.attrs:
            return np.array(ids)[variable.values.astype(int)]
    return None


def _offered(ds: xr.Dataset, taken: Collection[Hashable | None]) -> dict[str, xr.DataArray]:
    bounds = {variable.attrs.get(key) for variable in ds.variables.values() for key in ("bounds", "grid_mapping")}
    offered = {
        str(name): ds[name]
        for name, variable in ds.variables.items()
        if variable.dtype.kind in "biuf"
        and name not in (*taken, *bounds, "recorded")
        and not {"sample_dimension", "instance_dimension", "grid_mapping_name"} & set(variable.attrs)
    }
    position = position_names(offered)
    for name, array in offered.items():
        if array.attrs.get("standard_name") in ("latitude", "longitude"):
            position[array.attrs["standard_name"]] = name
    return offered | {name: offered[own] for name, own in position.items()}


def _load(array: xr.DataArray, dims: Sequence[Hashable], origin: str) -> np.ndarray:
    if extra := [dim for dim in array.dims if dim not in dims]:
        raise UserError(
            f"{origin}: {array.name} has the dimension {extra[0]} of length {array.sizes[extra[0]]}, besides site and "
            f"time. Choose from it, as in data.select={{{extra[0]}:{_as_text(array[extra[0]].values)[0]}}}, "
            "or use data=grid for maps."
        )
    try:
        return array.transpose(*dims, missing_dims="ignore").values
    except (OSError, RuntimeError) as error:
        raise UserError(f"Could not read {array.name} from {origin}: {error}. Check that the file is whole.") from error


def dataset_records(
    ds: xr.Dataset,
    names: Collection[str] | None,
    origin: str,
    site: str,
    wanted: Collection[str] | None = None,
    select: Mapping[str, Any] | None = None,
    missing_values: Iterable[str | float] = (),
) -> list[Record]:
    """A record for each site; unwanted ones stay empty. `site` is the id to use if the Dataset gives none."""
    ds = _select(ds, select or {}, origin)
    time = _find_time(ds, origin)
    time_dim = None if time is None else ds[time].dims[0]
    label = _find_ids(ds, time_dim)
    ids = [site] if label is None or (label not in ds.variables and ds[label].size == 1) else _as_text(ds[label].values)
    site_dim = next(iter(ds[label].dims), None) if label is not None else None
    owner = np.array(ids) if time_dim is not None and site_dim == time_dim else _ragged_owner(ds, ids)
    if site_dim == time_dim:
        site_dim, ids = None, list(dict.fromkeys(ids))
    ds = ds.squeeze([dim for dim, size in ds.sizes.items() if size == 1 and dim not in (site_dim, time_dim)])
    keep = [n for n, one in enumerate(ids) if wanted is None or one in wanted]
    records = [Record(one, origin) for one in ids if wanted is not None and one not in wanted]
    if not keep:
        return records
    if site_dim is not None and len(keep) < len(ids):
        ds = ds.isel({site_dim: keep})

    offered = _offered(ds, [time, label, *ds.dims])
    position = [name for name in ("latitude", "longitude") if name in offered]
    chosen = match_names(names, offered, origin)
    if names is None:
        renamed = {str(offered[name].name) for name in position} - set(position)
        chosen = {
            name: own
            for name, own in chosen.items()
            if own not in renamed and (own in ds.data_vars or offered[own].ndim or own in position)
        }
    varying, constant, attrs = {}, {}, {}
    problem = None
    for name, own in chosen.items():
        array = offered[own]
        try:
            values = mask_missing(_load(array, [site_dim, time_dim], origin), missing_values)
        except UserError as error:
            if names is not None:
                raise
            problem = error
            log.warning("%s is left out. %s", name, error)
            continue
        attrs[name] = {key: str(array.attrs[key]) for key in ("units", "long_name") if key in array.attrs}
        if time_dim in array.dims:
            varying[name] = np.broadcast_to(values, (len(keep), ds.sizes[time_dim]))
        else:
            constant[name] = np.broadcast_to(values, len(keep))
    if problem and not varying:
        raise problem

    ticks, dated, calendar = (np.empty(0, np.int64), np.empty(0, bool), None) if time is None else _ticks(ds[time])
    stated = None
    if "recorded" in ds.coords and time_dim in ds["recorded"].dims:
        stated = np.broadcast_to(_load(ds["recorded"], [site_dim, time_dim], origin), (len(keep), len(ticks)))
    samples = {} if owner is None else pd.Series(owner).groupby(owner).indices
    flag = ds.attrs.get("simulated", False)
    for row, n in enumerate(keep):
        rows = samples.get(ids[n], np.empty(0, int)) if owner is not None else None
        rows = rows[dated[rows]] if rows is not None else None if dated.all() else np.flatnonzero(dated)
        times = ticks if rows is None else ticks[rows]
        series = {name: values[row] if rows is None else values[row][rows] for name, values in varying.items()}
        if stated is not None:
            recorded = (stated[row] if rows is None else stated[row][rows]).astype(bool)
        else:
            recorded = _first_to_last(times, series.values()) if owner is None and series else None
        records.append(
            Record(
                ids[n],
                origin,
                times,
                series,
                {name: float(values[row]) for name, values in constant.items()},
                attrs,
                available=tuple(offered),
                calendar=calendar,
                recorded=recorded,
                simulated=str(flag).lower() not in ("false", "0"),
            )
        )
    return records


def _first_to_last(times: np.ndarray, series: Iterable[np.ndarray]) -> np.ndarray:
    """A rectangular array pads each site's record with NaN to the length of the longest."""
    filled = times[np.any([~np.isnan(values) for values in series], axis=0)]
    return (times >= filled.min()) & (times <= filled.max()) if len(filled) else np.zeros(len(times), bool)


def keep_wanted(records: Sequence[Record], wanted: Collection[str] | None) -> list[Record]:
    check_known(wanted, {record.site for record in records})
    return [record for record in records if wanted is None or record.site in wanted]


def check_selection(select: Mapping[str, Any] | None, dims: Collection[Hashable]) -> None:
    for dim in select or {}:
        if dim not in dims:
            raise UserError(f"data.select names {dim}, but the data has no such dimension. {did_you_mean(dim, dims)}")


def tidy_sites(
    datasets: Sequence[xr.Dataset],
    names: Collection[str] | None = None,
    *,
    sites: SiteChoice = None,
    select: Mapping[str, Any] | None = None,
    missing_values: Sequence[str | float] = (),
) -> xr.Dataset:
    """Join Datasets of one site or of many. One that names no site is called after its file, or else `site`."""
    wanted = wanted_sites(sites)
    check_selection(select, {dim for ds in datasets for dim in ds.dims})
    records = []
    for n, ds in enumerate(datasets, 1):
        source = ds.encoding.get("source")
        origin = str(source or ("the Dataset" if len(datasets) == 1 else f"Dataset {n}"))
        site = file_id(origin) if source else NAMELESS
        records += dataset_records(ds, names, origin, site, wanted, select, missing_values)
    tidy = assemble(keep_wanted(records, wanted), names)
    # A source that has already left out the unasked variables still knows their names.
    known = [name for ds in datasets if isinstance(ds.attrs.get("available"), list) for name in ds.attrs["available"]]
    return tidy.assign_attrs(available=list(dict.fromkeys([*tidy.attrs["available"], *known])))
