"""Running a model over windows, and assembling its forecasts into a CF Dataset whose values lie in a file."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import dask.array
import numpy as np
import torch
import xarray as xr

from hybridcast.core.cache import current_cache
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import STANDARD, TimeAxis
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.sources import data_name
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.hooks import FEATURES, FeatureHooks
from hybridcast.inference.output import free_names, with_true_name
from hybridcast.io.maps.restore import restore_layout
from hybridcast.models.series import first_copy
from hybridcast.scores.distributions import MEMBER, DistributionAxis
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.model import Model

BATCH_VALUES = 2**19
MAX_SAMPLES = 512
CHUNK_BYTES = "16 MiB"
FEATURE_DIMS = ("block", "token", "channel")
TRAINING_DATA = "training_data"  # The attribute that names what the model was trained on.


def batch_size(store: ArrayStore, windows: Windows, most: int) -> int:
    """Return the number of windows, up to `most`, that fit in memory together."""
    return min(most, max(1, BATCH_VALUES // (store.step_size * windows.spec.length)))


def inference_batches(model: Model, store: ArrayStore, windows: Windows, title: str) -> Iterator[Batch]:
    """Yield the windows in batches that fit in memory, with the model's networks in evaluation mode."""
    windows = model.prediction_windows(store.index, windows)
    batches = Batches(store, windows, model.info.sites)
    for task in model.tasks:
        task.eval()
    with progress_bar() as bar:
        for chosen in bar.track(in_order(len(windows), batch_size(store, windows, MAX_SAMPLES)), description=title):
            yield batches[chosen]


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
    folds: Sequence[tuple[Model, Windows]] = (),
) -> xr.Dataset:
    """Forecast the windows into a CF Dataset. The outputs of the encoder's `blocks` become its `features`.

    A variable is renamed if the forecast has another use for its name, or if that is among the `taken`. In a
    cross-validation, each of the `folds` forecasts its own part of the windows in the place of `task`.
    """
    index, window, axis = store.index, windows.spec, task.distribution_axis
    methods = {
        name: _cell_methods(index.attributes[name] | task.info.attributes[name]) for name in task.info.roles.targets
    }
    attributes = {name: {"long_name": name} | task.info.attributes[name] | methods[name] for name in methods}
    attributes |= {name: each.attributes for name, each in task.diagnostics.items()}
    dims = list(window.output_dims)
    times = np.unique(index.times[window.output_rows(windows)])
    coords = _time_coordinates(window.output_dims, times, horizon, index.time_axis)
    if axis:
        dims.append(axis.dimension)
        coords[axis.dimension] = _distribution_coordinate(axis)
    sizes, records = [len(attributes), *(coords[dim].size for dim in dims)], index.domain.record_sizes(len(index.sites))
    values = _file_array(store, "forecast", (*sizes, len(index.sites), *index.domain.shape))
    by_realization = np.moveaxis(values, len(dims), 0) if axis else values[None]
    with nullcontext() if blocks is None else FeatureStore(task, blocks, store, times) as features:
        for model, own in folds or [(task, windows)]:
            for batch in inference_batches(model, model.info.filled(store) if folds else store, own, "Forecasting"):
                chosen = batch.coordinates.windows
                if features:
                    features.tiles_to_come = len(chosen) * features.tiles
                _write_batch(by_realization, times, store, chosen, _predict_channels(model, batch), horizon)
                if features:
                    features.add(chosen)

    unread = lazy(values.reshape(*sizes, *records.values(), *index.domain.shape), 1, "auto")
    dims += [*records, *index.domain.dims]
    renamed = free_names(attributes, {*dims, *coords, *taken, *((FEATURES, *FEATURE_DIMS) if features else ())})
    dataset = xr.Dataset(coords=coords, attrs=file_attributes(task, index.synthetic, type(window).__name__))
    for channel, (name, described) in enumerate(attributes.items()):
        variable = xr.Variable(dims, unread[channel], with_true_name(described, name) if name in renamed else described)
        if name in task.diagnostics and not folds:  # What is constant in one model differs between the folds.
            constant = [dim for dim in dims if dim not in (*task.diagnostics[name].dimensions, MEMBER)]
            variable = variable.max(constant, keep_attrs=True) if constant else variable
        dataset[renamed.get(name, name)] = variable
    if isinstance(index.domain, Grid):
        for name in attributes.keys() - renamed.keys():
            dataset[name].attrs = methods.get(name, {})  # They get the others of the files.
        dataset = restore_layout(dataset, tidy)
    else:
        dataset["site"] = site_coordinate(index.sites)
    if features:
        stored = lazy(features.values.reshape(len(times), *records.values(), *features.values.shape[2:]), "auto")
        described = {"long_name": "outputs of the encoder's blocks", "units": "1"}
        dataset[FEATURES] = (dims[0], *records, *FEATURE_DIMS), stored, described
        dataset["block"] = "block", np.array(features.blocks, np.int32), {"long_name": "block, counted from 0"}
    # CF wants time after all dimensions but those of space, unless it is NetCDF's record dimension.
    dataset.encoding["unlimited_dims"] = {dims[0]}
    return dataset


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


def _predict_channels(task: Model, batch: Batch) -> np.ndarray:
    """Return the (realization, window, step, channel, *space) targets and diagnostics, or NaN without a forcing."""
    prediction = task.predict(batch)
    diagnostics = [each.unsqueeze(3) for each in prediction.diagnostics.values()]
    channels = torch.cat([prediction.realizations, *diagnostics], dim=3)
    channels[:, task.missing_forcing(batch)] = np.nan
    return channels.numpy()


def _write_batch(
    values: np.ndarray, times: np.ndarray, store: ArrayStore, windows: Windows, channels: np.ndarray, horizon: int
) -> None:
    """Write a batch's `channels` into the (realization, channel, *output_dims, site, *space) values."""
    index, window = store.index, windows.spec
    rows = window.output_rows(windows)
    positions = np.searchsorted(times, index.times[rows]), index.site_of[rows]
    site_axis = 1 + len(window.output_dims)
    for destination, forecast in zip(values, channels, strict=True):
        by_time_and_site = np.moveaxis(destination, (0, site_axis), (site_axis, 1))
        by_time_and_site[positions] = window.outputs(windows, forecast, horizon)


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


def site_coordinate(sites: Any) -> xr.Variable:
    """Return the sites' ids, to be stored as characters: CF allows only numbers in a true coordinate variable."""
    return xr.Variable("site", np.array(sites, object), {"long_name": "site id"}, {"dtype": "S1"})


def time_coordinate(dims: Any, times: np.ndarray, time_axis: TimeAxis, standard_name: str) -> xr.Variable:
    calendar = "proleptic_gregorian" if time_axis.calendar == STANDARD else time_axis.calendar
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


def file_attributes(task: Model, synthetic: bool, kind: str) -> dict[str, str]:
    """Return the global attributes of a file that holds this `kind` of output."""
    source = f"hybridcast {version('hybridcast')}, model {task.settings.model.kind}"
    attributes = {
        "Conventions": "CF-1.8",
        "title": f"{kind} by hybridcast",
        "source": source,
        "history": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {source}",
        TRAINING_DATA: data_name(task.settings.data),
    }
    if boundary := task.info.window.boundary:
        attributes["prescribed_rim"] = (
            f"The outer {boundary} cells come from the data at every lead: this uses the future."
        )
    if synthetic or task.info.synthetic:
        attributes |= {"title": f"{kind} by hybridcast from simulated data", "simulated": "true"}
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
