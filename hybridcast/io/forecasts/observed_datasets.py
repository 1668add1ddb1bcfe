"""The observations in a Dataset of forecasts at sites, as Datasets that are dated by valid time."""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.time_axis import TimeAxis
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.datasets import ForecastDataset
from hybridcast.io.forecasts.observed import advice, holds_the_forecasts
from hybridcast.io.forecasts.timing import MIN_REPEATED
from hybridcast.io.maps.tidy import GridCache
from hybridcast.io.tables.table import ReadOptions, match_names

log = logging.getLogger(__name__)


def observations_of(dataset: xr.Dataset, names: Collection[str] | None, options: ReadOptions) -> list[xr.Dataset]:
    """Return the observations that a Dataset of `data.path` holds. Any but one of forecasts stays as it is."""
    file, settings = str(dataset.encoding["source"]), reading_rules().forecasts
    if options.as_written or (options.select and not settings):  # `data.select` may choose one lead.
        return [dataset]
    is_archive = settings is not None and holds_the_forecasts(file, list(map(str, dataset.data_vars)), settings)
    source = ForecastDataset(dataset, settings or ForecastSettings(path=[file]))
    forecasts = source.forecasts
    if is_archive and not forecasts and source.settings.dated_by == "issue":
        return _at_valid_times(source, [name for name in source.candidates() if not source.member(dataset[name].dims)])
    timings = [source.timing(dataset[name].dims) for name in forecasts]
    # A single run, or a single lead, is a plain series too.
    if not any(is_archive or (each.has_several_leads and each.has_several_runs) for each in timings):
        return [dataset]
    rest = _without(source.dataset, forecasts, source)
    timed = [str(name) for name in rest if source.timing(rest[name].dims).size > 1]
    observed = _observed_among(source, forecasts, names, options) if is_archive else []
    if settings and not is_archive:  # These are observations in the layout of the forecasts that they verify.
        observed = [name for name in forecasts if not vocabulary.is_named_forecast(str(name))]
    forecasts = [name for name in forecasts if name not in observed]
    message = advice(file, list(map(str, forecasts)), timed, has_key=bool(settings and (timed or observed)))
    lacking = set(names or ()) - set(match_names(names or (), [*timed, *map(str, observed)], file))
    if match_names(lacking, list(map(str, forecasts)), file) or not (timed or observed):
        raise UserError(message)
    if names is None and not settings:
        log.warning(f"{message} Here they are left out.")
    return [*([rest] if timed else []), *_at_valid_times(source, observed)]


def _without(dataset: xr.Dataset, names: Collection[Hashable], source: ForecastDataset) -> xr.Dataset:
    """Drop some variables, and the coordinates that only they need."""
    rest = dataset.drop_vars(names)
    rest = rest.drop_dims(set(rest.dims) - {dim for variable in rest.values() for dim in variable.dims})
    return rest.drop_vars([name for name, each in rest.coords.items() if not each.ndim and source.is_label(name)])


def _observed_among(
    source: ForecastDataset, forecasts: list[Hashable], names: Collection[str] | None, options: ReadOptions
) -> list[Hashable]:
    """List the variables that have a value for each lead, and yet are observations."""
    asked = match_names(names or (), list(map(str, forecasts)), source.file).values()
    return [
        part.name
        for part in source.parts("", options, GridCache({}))
        if (part.repeats >= (1 if part.name in asked else MIN_REPEATED) and not vocabulary.is_named_forecast(part.name))
        or vocabulary.is_named_observed(part.name)
        or (part.name in asked and not source.timing(source.dataset[part.name].dims).has_several_leads)
    ]


def _at_valid_times(source: ForecastDataset, names: Collection[Hashable]) -> list[xr.Dataset]:
    """Put the values of all issues and leads along one axis of valid times, which may repeat."""
    dataset, by_dims = source.dataset, defaultdict(list)
    for name in names:
        by_dims[dataset[name].dims].append(name)
    result = []
    for dims, own in by_dims.items():
        timing = source.timing(dims)
        valid = np.add(*timing.resolved(source.settings))
        along = [dim for dim, size in zip(dims, valid.shape, strict=True) if size > 1] or list(dims[-1:])
        times = xr.Variable(dims, valid).squeeze([dim for dim in dims if dim not in along]).stack(sample=along).values
        statics = [name for name, each in dataset.variables.items() if set(each.dims) <= set(dims) - set(along)]
        beside = [name for name, each in dataset.variables.items() if list(each.dims) == along]
        labels = [name for name in beside if name in dataset.coords or dataset[name].dtype.kind != "f"]
        kept = [name for name in (*statics, *labels) if not source.is_label(name) and name not in along]
        stacked = {name: _stacked(dataset.variables[name], along) for name in dict.fromkeys([*own, *kept])}
        known = np.flatnonzero(np.isfinite(times))
        observed = xr.Dataset(stacked, attrs=dataset.attrs).set_coords(
            [name for name in kept if name in dataset.coords]
        )
        dates = TimeAxis(timing.calendar).dates(times[known].astype(np.int64))
        result.append(observed.isel(sample=known).assign_coords(time=("sample", dates)))
    return result


def _stacked(variable: xr.Variable, dims: list[Hashable]) -> xr.Variable:
    return variable.to_base_variable().stack(sample=dims) if set(dims) <= set(variable.dims) else variable
