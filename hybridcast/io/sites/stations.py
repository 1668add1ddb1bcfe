"""The conversion of station Datasets to records: one site, a rectangular array of many, or CF's ragged arrays."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import Undecided, UserError
from hybridcast.io.fills import without_fills
from hybridcast.io.sites import axes
from hybridcast.io.sites.record import Record, report_faults
from hybridcast.io.sites.tabular import position_names
from hybridcast.io.tables.names import match_names, named_column
from hybridcast.io.tables.numbers import mask_missing


@dataclass(frozen=True)
class StationOptions:
    """The `data.*` keys that apply to a Dataset."""

    site_column: str | None = None
    select: Mapping[str, Any] | None = None
    missing_values: Sequence[str | float] = ()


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
        first = axes.choices(array.to_dataset(name="values"), extra[0])[0]
        raise Undecided(
            f"{origin}: {array.name} has the dimension {extra[0]} of length {array.sizes[extra[0]]}, besides site and "
            f"time. Choose from it, as in data.{key}={first}, or set data.site_column={extra[0]} if it runs over "
            "sites. Maps need data=grid.",
            {} if len(extra) > 1 and position_names(map(str, extra)) else {key: first},
        )
    try:
        return without_fills(array.transpose(*dims, missing_dims="ignore").values, array.variable)
    except (OSError, RuntimeError) as error:
        raise UserError(f"Could not read {array.name} from {origin}: {error}. Check that the file is whole.") from error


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


def _load_all(
    chosen: Mapping[str, xr.DataArray], dims: Sequence[Hashable], origin: str, options: StationOptions, strict: bool
) -> dict[str, np.ndarray]:
    loaded, faults = {}, {}
    for name, array in chosen.items():
        try:
            loaded[name] = mask_missing(_load(array, dims, origin), options.missing_values)
        except UserError as error:
            faults[name] = error
    report_faults(faults, fatal=strict or not any(dims[-1] in chosen[name].dims for name in loaded))
    return loaded


def _first_to_last(times: np.ndarray, series: Iterable[np.ndarray]) -> np.ndarray:
    """Mark the times from a site's first value to its last, since a rectangular array pads it with NaN."""
    filled = times[np.any([~np.isnan(values) for values in series], axis=0)]
    return (times >= filled.min()) & (times <= filled.max()) if len(filled) else np.zeros(len(times), bool)


def dataset_records(
    ds: xr.Dataset,
    names: Collection[str] | None,
    origin: str,
    site: str,
    wanted: Collection[str] | None = None,
    options: StationOptions = StationOptions(),
) -> list[Record]:
    """Return a record for each site, empty unless it is `wanted`. `site` is the id if the Dataset gives none."""
    ds = axes.select_labels(ds, options.select or {}, origin)
    if "time" in ds.variables and ds["time"].ndim == 2:
        # CF's incomplete array: each site has times of its own.
        dim = ds["time"].dims[0]
        parts = enumerate(axes.as_text(ds[dim].values))
        return [r for n, key in parts for r in dataset_records(ds.isel({dim: n}), names, origin, key, wanted, options)]
    if "time" in ds.coords and not ds["time"].ndim:
        fixed = position_names(map(str, ds.data_vars)).values()
        ds = ds.set_coords([n for n in ds.data_vars if n in fixed or ds[n].dtype.kind in "OSU"]).expand_dims("time")
    time = axes.find_time(ds, origin)
    time_dim = None if time is None else ds[time].dims[0]
    if time is not None:
        ds = axes.at_valid_times(ds, time)
    label = axes.find_ids(ds, time_dim)
    if options.site_column:
        choices = {str(name) for name in (*ds.dims, *ds.variables) if ds[name].ndim < 2}
        label = named_column("data.site_column", options.site_column, sorted(choices), origin)
    unnamed = label is None or (ds[label].size == 1 and (label not in ds.variables or options.site_column == ""))
    ids = [site] if unnamed else axes.as_text(ds[label].values)
    site_dim = None if label is None else next(iter(ds[label].dims), None)
    sample_sites = np.array(ids) if time_dim is not None and site_dim == time_dim else axes.ragged_site_ids(ds, ids)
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

    available = _available_variables(ds, [time, label, *ds.dims])
    chosen = _select_variables(available, ds, names, origin)
    loaded = _load_all(chosen, [site_dim, time_dim], origin, options, strict=names is not None)
    attrs = {name: {k: str(v) for k, v in chosen[name].attrs.items() if k in ("units", "long_name")} for name in loaded}
    ticks, dated, calendar = (np.empty(0, int), np.empty(0, bool), None) if time is None else axes.time_ticks(ds[time])
    shape = (len(keep), len(ticks))
    varying = {name: np.broadcast_to(loaded[name], shape) for name in loaded if time_dim in chosen[name].dims}
    constant = {name: np.broadcast_to(loaded[name], len(keep)) for name in loaded if name not in varying}
    recorded = None
    if "recorded" in ds.coords and time_dim in ds["recorded"].dims:
        recorded = np.broadcast_to(_load(ds["recorded"], [site_dim, time_dim], origin).astype(bool), shape)
    samples = None
    if sample_sites is not None:
        samples = pd.Series(sample_sites).groupby(np.where(dated, sample_sites, "")).indices
    all_steps: np.ndarray | slice = slice(None) if dated.all() else dated
    shared_times = ticks[all_steps]
    for row, n in enumerate(keep):
        steps = all_steps if samples is None else samples.get(ids[n], slice(0))
        times = shared_times if samples is None else ticks[steps]
        series = {name: values[row][steps] for name, values in varying.items()}
        in_record = _first_to_last(times, series.values()) if series and samples is None else None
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
            )
        )
    return records
