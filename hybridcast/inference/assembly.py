"""Running a model over windows, and assembling its forecasts into a CF Dataset whose values lie in a file."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import dask.array
import numpy as np
import torch
import xarray as xr

from hybridcast.core.cache import current_cache
from hybridcast.core.errors import UserError
from hybridcast.core.points import Stations
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.trajectories import TRAJECTORY
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.records import Records, SavedStores
from hybridcast.data.sources import data_name
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.hooks import FEATURES, FeatureHooks
from hybridcast.inference.output import free_names, with_true_name
from hybridcast.inference.weather import Weather
from hybridcast.io.maps.restore import LATITUDE, LONGITUDE, restore_layout
from hybridcast.models.series import first_copy
from hybridcast.scores.distributions import MEMBER, DistributionAxis
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.model import Model, Prediction

BATCH_VALUES = 2**19
MAX_SAMPLES = 512
# A batch may be this many times as large, if the networks see only summaries of most of its steps, or if it holds
# whole records. A process model's time loop takes nearly as long for a few sites as for many.
MAX_ENLARGEMENT = 4
CHUNK_BYTES = "16 MiB"
FEATURE_DIMS = ("block", "token", "channel")
NETWORK = "station_network"  # The attribute of a forecast whose sites were forecast together.
TRAINING_DATA = "training_data"  # The attribute that names what the model was trained on.


def batch_size(store: ArrayStore, windows: Windows, most: int) -> int:
    """Return the number of windows, up to `most`, that fit in memory together."""
    return min(most, store.batch_size(BATCH_VALUES, windows.spec.length))


def inference_batches(
    model: Model, store: ArrayStore, windows: Windows, title: str, saved: SavedStores | None = None
) -> Iterator[Batch]:
    """Yield the windows in batches that fit in memory, with the model's networks in evaluation mode."""
    windows = model.prediction_windows(store.index, windows)
    batches, records = Batches(store, windows, model.info.sites), Records(store, windows, saved)
    for task in model.tasks:
        task.eval()
    tokens = windows.spec.length - min(task.summarised_steps for task in model.tasks)
    factor = MAX_ENLARGEMENT if model.tasks[0].has_states else min(MAX_ENLARGEMENT, windows.spec.length // tokens)
    size = factor * batch_size(store, windows, MAX_SAMPLES)
    with progress_bar() as bar:
        for chosen in bar.track(in_order(len(windows), size), description=title):
            batch = batches[chosen]
            batch.coordinates.records = records
            yield batch


class _Uncopied:
    """A wrapper that keeps dask from copying a NumPy array, which would bring the whole file into memory."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape, self.ndim, self.dtype = values, values.shape, values.ndim, values.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(self.values[key])


def lazy(values: np.ndarray, *first_chunks: int | str) -> dask.array.Array:
    """Wrap the values for dask, with these chunks along their first dimensions and the others whole."""
    chunks = (*first_chunks, *[-1] * (values.ndim - len(first_chunks)))
    with dask.config.set({"array.chunk-size": CHUNK_BYTES}):
        return dask.array.from_array(_Uncopied(values), chunks=chunks, name=False)


def assemble(
    task: Model,
    store: ArrayStore,
    windows: Windows,
    horizon: int,
    tidy: xr.Dataset,
    blocks: Sequence[int] | None = None,
    taken: Collection[str] = (),
    saved: SavedStores | None = None,
    kind: "Callable[..., Assembly] | None" = None,
) -> xr.Dataset:
    """Forecast the windows into a CF Dataset. The outputs of the encoder's `blocks` become its `features`.

    A variable is renamed if the forecast has another use for its name, or if the name is among the `taken`. `kind`
    builds the assembly in place of `Assembly`.
    """
    assembly = (kind or Assembly)(task, store, windows, horizon)
    if blocks is not None and assembly.weather.members > 1:
        raise UserError("features are those of one forecast, and data.forecasts is an ensemble. Give a single member.")
    with nullcontext() if blocks is None else FeatureStore(task, blocks, store, assembly.times) as features:
        for batch in inference_batches(task, store, windows, "Forecasting", saved):
            chosen = batch.coordinates.windows
            if features:
                features.tiles_to_come = len(chosen) * features.tiles
            assembly.add(task, batch, assembly.weather.predict(task.predict, batch))
            if features:
                features.add(chosen)
    return assembly.dataset(tidy, taken, features)


class Assembly:
    """The forecast of some windows, in a file in the store's folder that is filled batch by batch."""

    def __init__(self, task: Model, store: ArrayStore, windows: Windows, horizon: int) -> None:
        self.task, self.index, self.window, self.horizon = task, store.index, windows.spec, horizon
        index, info = store.index, task.info
        self.methods = {
            name: _cell_methods(index.attributes[name] | info.attributes[name]) for name in info.roles.targets
        }
        self.attributes = {
            name: {"long_name": name} | info.attributes[name] | own for name, own in self.methods.items()
        }
        self.attributes |= {name: each.attributes for name, each in task.diagnostics.items()}
        self.dims = list(self.window.output_dims)
        self.times = np.unique(index.times[self.window.output_rows(windows)])
        self.coords = _time_coordinates(self.window.output_dims, self.times, horizon, index.time_axis)
        self.weather = Weather.of(store)
        if axis := self.weather.axis(task):
            self.dims.append(axis.dimension)
            self.coords[axis.dimension] = _distribution_coordinate(axis)
        self.sizes = [len(self.attributes), *(self.coords[dim].size for dim in self.dims)]
        self.values = _file_array(store, "forecast", (*self.sizes, len(index.sites), *index.domain.shape))
        self.is_of_one_model = True

    def add(self, model: Model, batch: Batch, prediction: Prediction) -> None:
        """Write the prediction of the task or, in a cross-validation, of another fold's `model`."""
        self.is_of_one_model &= model is self.task
        index, windows = self.index, batch.coordinates.windows
        diagnostics = [each.unsqueeze(3) for each in prediction.diagnostics.values()]
        channels = torch.cat([prediction.realizations, *diagnostics], dim=3)
        channels[:, model.missing_forcing(batch)] = np.nan
        rows = self.window.output_rows(windows)
        positions = np.searchsorted(self.times, index.times[rows]), index.site_of[rows]
        site_axis = 1 + len(self.window.output_dims)
        realizations = np.moveaxis(self.values, len(self.dims), 0) if self.weather.axis(model) else self.values[None]
        for destination, forecast in zip(realizations, channels.numpy(), strict=True):
            by_time_and_site = np.moveaxis(destination, (0, site_axis), (site_axis, 1))
            by_time_and_site[positions] = self.window.outputs(windows, forecast, self.horizon)

    def dataset(
        self, tidy: xr.Dataset, taken: Collection[str] = (), features: "FeatureStore | None" = None
    ) -> xr.Dataset:
        """Return the CF Dataset, whose values stay in the file."""
        task, index, attributes = self.task, self.index, self.attributes
        count = len(index.sites)
        records = index.domain.record_sizes(count) or ({TRAJECTORY: count} if index.has_trajectories else {})
        unread = lazy(self.values.reshape(*self.sizes, *records.values(), *index.domain.shape), 1, "auto")
        dims = [*self.dims, *records, *index.domain.dims]
        reserved = {*dims, *self.coords, *taken, *((FEATURES, *FEATURE_DIMS) if features else ())}
        renamed = free_names(attributes, reserved)
        dataset = xr.Dataset(
            coords=self.coords, attrs=file_attributes(task, index.synthetic, type(self.window).__name__)
        )
        for channel, (name, described) in enumerate(attributes.items()):
            described = with_true_name(described, name) if name in renamed else described
            variable = xr.Variable(dims, unread[channel], described)
            # A diagnostic that is constant in one model may differ between folds.
            if name in task.diagnostics and self.is_of_one_model:
                constant = [dim for dim in dims if dim not in (*task.diagnostics[name].dimensions, MEMBER)]
                variable = variable.max(constant, keep_attrs=True) if constant else variable
            dataset[renamed.get(name, name)] = variable
        dataset = self.with_places(dataset, tidy, renamed)
        if TRAJECTORY in records:
            dataset[TRAJECTORY] = site_coordinate(index.sites, TRAJECTORY, "label of the trajectory")
        if features:
            shape = len(self.times), *records.values(), *features.values.shape[2:]
            described = {"long_name": "outputs of the encoder's blocks", "units": "1"}
            stored = lazy(features.values.reshape(shape), "auto")
            dataset[FEATURES] = (dims[0], *records, *FEATURE_DIMS), stored, described
            dataset["block"] = "block", np.array(features.blocks, np.int32), {"long_name": "block, counted from 0"}
        # CF wants time after all dimensions but those of space, unless it is NetCDF's record dimension.
        dataset.encoding["unlimited_dims"] = {dims[0]}
        return dataset

    def with_places(self, dataset: xr.Dataset, tidy: xr.Dataset, renamed: Collection[str]) -> xr.Dataset:
        """Give the forecast the ids of its sites, or the layout of the files' maps."""
        if isinstance(self.index.domain, Stations):
            return along_stations(dataset, self.index.domain)
        if not self.index.domain.dims:
            return dataset.assign_coords(site=site_coordinate(self.index.sites))
        for name in self.attributes.keys() - set(renamed):
            # `restore_layout` adds the other attributes from the files.
            dataset[name].attrs = self.methods.get(name, {})
        return restore_layout(dataset, tidy)


def _cell_methods(attributes: Mapping[str, str]) -> dict[str, str]:
    """Return the attribute that says what a variable is over each step, if that is known."""
    return {key: value for key, value in attributes.items() if key == "cell_methods"}


def _file_array(store: ArrayStore, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Make an array in the store's folder. It starts as NaN if there are several sites, whose times may differ."""
    current_cache().require(4 * math.prod(shape), f"The {name}")
    values = np.memmap(store.folder / f"{name}.f32", np.float32, "w+", shape=shape)
    if len(store.index.sites) > 1:
        values[:] = np.nan
    return values


def _time_coordinates(
    dims: tuple[str, ...], times: np.ndarray, horizon: int, time_axis: TimeAxis
) -> dict[str, xr.Variable]:
    if dims == ("time",):
        return {"time": time_coordinate("time", times, time_axis, "time")}
    leads = np.arange(1, horizon + 1)
    return {
        "init_time": time_coordinate("init_time", times, time_axis, "forecast_reference_time"),
        "lead_time": _lead_coordinate(leads, time_axis),
        "valid_time": time_coordinate(dims, time_axis.advance(times[:, None], leads), time_axis, "time"),
    }


def along_stations(row: xr.Dataset, stations: Stations) -> xr.Dataset:
    """Turn maps of one row into variables along `site`, with the stations' ids and positions."""
    coords = {
        name: xr.Variable("site", values[0], attrs, {"_FillValue": None})
        for (name, values), attrs in zip(stations.coordinates.items(), (LATITUDE, LONGITUDE), strict=True)
    }
    dataset = row.isel(y=0).rename_dims(x="site").assign_coords(coords | {"site": site_coordinate(stations.ids)})
    return dataset.assign_attrs({NETWORK: stations.extent()})


def site_coordinate(sites: Any, dim: str = "site", long_name: str = "site id") -> xr.Variable:
    """Return the sites' ids, to be stored as characters: CF allows only numbers in a true coordinate variable."""
    return xr.Variable(dim, np.array(sites, object), {"long_name": long_name}, {"dtype": "S1"})


def time_coordinate(dims: Any, times: np.ndarray, time_axis: TimeAxis, standard_name: str) -> xr.Variable:
    calendar = time_axis.cf_calendar
    encoding = {"units": "seconds since 1970-01-01", "calendar": calendar, "dtype": "float64", "_FillValue": None}
    attributes = {"standard_name": standard_name, "long_name": standard_name.replace("_", " ")}
    return xr.Variable(dims, time_axis.dates(times), attributes, encoding)


def _distribution_coordinate(axis: DistributionAxis) -> xr.Variable:
    if axis.dimension == MEMBER:
        attributes = {"standard_name": "realization", "long_name": "ensemble member", "units": "1"}
        return xr.Variable(MEMBER, np.array(axis.labels, np.int32), attributes)
    attributes = {"long_name": "probability of a lower value", "units": "1"}
    return xr.Variable(axis.dimension, np.array(axis.labels), attributes, {"_FillValue": None})


def _lead_coordinate(leads: np.ndarray, time_axis: TimeAxis) -> xr.Variable:
    attributes = {"standard_name": "forecast_period", "long_name": "lead time"}
    if time_axis.months:
        attributes["comment"] = "A month counts as a twelfth of a year here; valid_time is exact."
    unit = "seconds" if time_axis.duration % 3600 else "hours"
    encoding = {"units": unit, "dtype": "float64", "_FillValue": None}
    return xr.Variable("lead_time", (leads * time_axis.duration).astype("timedelta64[s]"), attributes, encoding)


def run_attributes(settings: Settings, synthetic: bool, kind: str) -> dict[str, str]:
    """Return the global attributes that say which run made a file of this `kind` of output."""
    source = f"hybridcast {version('hybridcast')}, model {settings.model.kind}"
    attributes = {
        "Conventions": "CF-1.8",
        "title": f"{kind} by hybridcast",
        "source": source,
        "history": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {source}",
        TRAINING_DATA: data_name(settings.data),
    }
    if synthetic:
        attributes |= {"title": f"{kind} by hybridcast from simulated data", "simulated": "true"}
    return attributes


def file_attributes(task: Model, synthetic: bool, kind: str) -> dict[str, str]:
    """Return the global attributes of a file that holds this `kind` of output on maps or sites."""
    attributes = run_attributes(task.settings, synthetic or task.info.synthetic, kind)
    if boundary := task.info.window.boundary:
        attributes["prescribed_rim"] = (
            f"The outer {boundary} cells come from the data at every lead: this uses the future."
        )
    if task.info.prescribed_indices:
        attributes["prescribed_indices"] = task.info.prescribed_indices
    return attributes


class FeatureStore(FeatureHooks):
    """A file of (time, site, block, token, channel) features, by a forecast's start or a simulation's step."""

    values: np.ndarray

    def __init__(self, model: Model, blocks: Sequence[int], store: ArrayStore, times: np.ndarray) -> None:
        if len(model.tasks) > 1:
            raise UserError("features are the outputs of one transformer's encoder. Give one checkpoint.")
        (task,) = model.tasks
        super().__init__(first_copy(task.network), blocks)
        self.store, self.times, self.summarised_steps = store, times, task.summarised_steps
        self.tiles = len(task.tiling.cover()) if isinstance(task, MapTask) and task.tiling else 0

    def add(self, windows: Windows) -> None:
        """Store the features of the batch that has just run. The first batch gives the file its shape."""
        index, window = self.store.index, windows.spec
        rows, values = window.output_rows(windows), self.take(len(windows)).numpy()
        if window.output_dims == ("time",) and MAPS not in self.store.paired:  # Each step has a token of its own.
            if values.shape[2] != window.length - self.summarised_steps:
                raise UserError("In a simulation this model's encoder has no token for each step, so no features.")
            values = window.outputs(windows, np.moveaxis(values[:, :, -window.future :, None], 2, 1))
        if not hasattr(self, "values"):
            self.values = _file_array(self.store, "features", (len(self.times), len(index.sites), *values.shape[1:]))
        self.values[np.searchsorted(self.times, index.times[rows]), index.site_of[rows]] = values
