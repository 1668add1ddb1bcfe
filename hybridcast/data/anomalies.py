"""`data.anomalies`: a model sees and predicts departures from the seasonal cycle and the trend of training.

Stores and batches hold the files' values. A model trains on a store of anomalies, and is given any other batch through
`as_anomalies`. Its `DatasetInfo` has the statistics and the climatology of the anomalies.
"""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.cache import Cache
from hybridcast.core.data_settings import EVERY, DataSettings
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.terminal import quietly
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.downscaling import counterparts
from hybridcast.data.harmonics import MIN_TREND_YEARS, HarmonicFit, spanned_years
from hybridcast.data.roles import by_level
from hybridcast.data.scaling import Statistics, Transform
from hybridcast.data.statistics import fit_statistics
from hybridcast.data.store import ArrayStore, scratch_array
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.tiles import Tiling

if TYPE_CHECKING:
    from hybridcast.data.info import DatasetInfo

log = logging.getLogger(__name__)
# Anomalies are scaled by at least this share of their variable's standard deviation.
LEAST_SPREAD = 1e-3


@dataclass(frozen=True, eq=False)
class Anomaly:
    """The conversion between one variable's values and its departures from the normals, after any `data.transform`."""

    statistics: Statistics  # Those of the files' values, with their transform and their bounds.
    normals: HarmonicFit
    untransformed: HarmonicFit | None = None  # A transformed target's normals in the files' units.

    def forward(self, values: Tensor, normals: Tensor) -> Tensor:
        return self.statistics.build_transform().forward(values) - normals.to(values.device)

    def inverse(self, anomalies: Tensor, normals: Tensor) -> Tensor:
        values = self.statistics.build_transform().inverse(anomalies + normals.to(anomalies.device))
        return self.within_bounds(values)

    def within_bounds(self, values: Tensor) -> Tensor:
        lower, upper = self.statistics.lower, self.statistics.upper
        return values if (lower, upper) == (None, None) else values.clamp(lower, upper)

    def climatology(self, sites: np.ndarray, times: np.ndarray, axis: TimeAxis) -> np.ndarray:
        """Return the (batch, time, *space) normals in the files' units."""
        values = (self.untransformed or self.normals).at(sites, times, axis)
        return self.within_bounds(torch.from_numpy(values)).numpy()


@dataclass(frozen=True, eq=False)
class Anomalies:
    """The variables that a model takes as anomalies. An empty instance is falsy, and changes no values."""

    variables: dict[str, Anomaly] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.variables)

    @classmethod
    def fit(cls, store: ArrayStore, training: np.ndarray, data: DataSettings, info: "DatasetInfo") -> Self:
        """Fit the normals of those of the store's variables that `data.anomalies` names."""
        roles, variables = info.roles, {}
        for name, has_trend in _chosen(store, data).items():
            statistics = info.statistics[name]
            transforms = [statistics.build_transform()]
            if statistics.transform and name in roles.targets:
                transforms.append(Transform(statistics.knee))
            fits = [HarmonicFit.of(store, roles.varying.index(name), training, each, has_trend) for each in transforms]
            # A model that is to serve other sites must learn from anomalies such as it will get there.
            variables[name] = Anomaly(statistics, *(each.pooled() if data.split.by_site else each for each in fits))
        return cls(variables)

    @property
    def tell_sites_apart(self) -> bool:
        return any(each.normals.tells_sites_apart for each in self.variables.values())

    def channels(self, names: tuple[str, ...]) -> Iterator[tuple[int, Anomaly]]:
        """Yield the position in `names` and the `Anomaly` of each variable that is taken as an anomaly."""
        return ((channel, self.variables[name]) for channel, name in enumerate(names) if name in self.variables)

    def removed(self, values: Tensor, names: tuple[str, ...], sites: Tensor, times: Tensor, axis: TimeAxis) -> Tensor:
        """Return the anomalies of (batch, time, variable, *space) values, at (batch,) sites and (batch, time) times.

        The times are the axis's `ordinals`.
        """
        values = values.clone()
        for channel, anomaly in self.channels(names):
            normals = anomaly.normals.at_ordinals(sites, times, axis)
            values[:, :, channel] = anomaly.forward(values[:, :, channel], normals)
        return values


class AnomalyStore(ArrayStore):
    """A store of training whose `values` are anomalies. Its sites are those that the normals were fitted on."""

    holds_anomalies = True

    def __init__(self, original: ArrayStore, info: "DatasetInfo", cache: Cache) -> None:
        self.original, self.anomalies, self.cache = original, info.anomalies, cache
        self.paired = {name: AnomalyStore(original.paired[name], each, cache) for name, each in info.paired.items()}
        self.folder, self.index, self.forecasts = original.folder, original.index, original.forecasts

    @cached_property
    def values(self) -> np.ndarray:
        index, original = self.index, self.original
        if not self.anomalies:
            return original.values
        values = scratch_array(original.values.shape, self.cache, "The anomalies")
        for rows in original.blocks(np.arange(len(values))):
            block, sites = torch.from_numpy(original.values[rows, None]), torch.tensor(index.model_site_of[rows])
            times = torch.tensor(index.time_axis.ordinals(index.times[rows, None]))
            removed = self.anomalies.removed(block, index.roles.varying, sites, times, index.time_axis)
            values[rows] = removed[:, 0].numpy()
        return values


def as_anomalies(info: "DatasetInfo", batch: Batch) -> Batch:
    """Convert a batch to anomalies, if the model that `info` describes takes anomalies."""
    if not info.has_anomalies or batch.coordinates.are_anomalies:
        return batch
    roles, window, coordinates = info.roles, batch.coordinates.windows.spec, copy.copy(batch.coordinates)
    sites, axis, ordinals = batch.site.cpu(), coordinates.time_axis, coordinates.ordinals()
    past, future = ordinals[:, : window.past], ordinals[:, window.past :]
    parts = {
        "past": (info, window.known_past(roles), past),
        "future": (info, window.known_ahead(roles), future),
        "truth": (info, roles.targets, future),
        BOUNDARY: (info, roles.state, future),
    }
    for stream, paired in info.paired.items():
        parts[stream] = paired, paired.roles.varying, ordinals[:, : window.history]
    tensors, coordinates.are_anomalies = batch.by_name(), True
    removed = {
        key: batch_first(owner.anomalies.removed(batch_first(tensors[key]), names, sites, times, axis))
        for key, (owner, names, times) in parts.items()
        if key in tensors and times.shape[1]
    }
    return batch.replace(**removed)._replace(coordinates=coordinates)


def restored(info: "DatasetInfo", anomalies: Tensor, batch: Batch) -> Tensor:
    """Turn a model's (..., batch, time, target, *space) output for a batch's future into the files' values."""
    values, coordinates, dim = anomalies.clone(), batch.coordinates, -1 - len(info.domain.dims)
    for channel, anomaly in info.anomalies.channels(info.roles.targets):
        future = coordinates.ordinals()[:, coordinates.windows.spec.past :]
        normals = anomaly.normals.at_ordinals(batch.site.cpu(), future, coordinates.time_axis)
        if len(batch.corner):  # Each window covers a tile of its own.
            height, width = info.domain.shape
            tiling = Tiling((height, width), (anomalies.shape[-2], anomalies.shape[-1]), wraps=True)
            tiles = zip(normals, *tiling.cells(batch.corner.cpu().numpy()), strict=True)
            normals = torch.stack([maps[:, rows, columns] for maps, rows, columns in tiles])
        values.select(dim, channel).copy_(anomaly.inverse(anomalies.select(dim, channel), normals))
    return values


def with_anomalies(
    info: "DatasetInfo", store: ArrayStore, training: np.ndarray, data: DataSettings
) -> tuple["DatasetInfo", AnomalyStore]:
    """Fit the normals. Return `info` with the normals and the anomalies' statistics added, and a store of anomalies."""
    info = replace(info, anomalies=Anomalies.fit(store, training, data, info))
    seen, statistics = AnomalyStore(store, info, data.open_cache()), dict(info.statistics)
    direct = {name: statistics[name].direct for name in info.roles.targets}
    with quietly():  # The notices would repeat those on the values.
        measured = fit_statistics(
            seen, training, data.model_copy(update={"transform": {}, "bounds": {}, "direct": direct})
        )
    for name in info.anomalies.variables:
        # A variable that its normals describe fully, as they do the sun's radiation, keeps its rounding small.
        std = max(measured[name].std, LEAST_SPREAD * statistics[name].std)
        statistics[name] = replace(measured[name], std=std, variance=statistics[name].variance, lower=None, upper=None)
    return replace(info, statistics=statistics), seen


def check_anomalies(store: ArrayStore, training: np.ndarray, data: DataSettings) -> None:
    """Refuse names in `data.anomalies` that the run lacks, and say what the training split is too short for."""
    names = [name for each in (store, *store.paired.values()) for name in each.index.roles.varying]
    for name in by_level(data.anomalies, names):
        if name != EVERY and name not in names:
            raise UserError(f"data.anomalies names {name}, which the run doesn't vary. {did_you_mean(name, names)}")
    if store.forecasts and store.forecasts.targets:
        raise UserError("data.anomalies is not for post-processing, which corrects by season itself. Leave it out.")
    years = spanned_years(store.index.times[training], store.index.time_axis)
    if years < 1:
        log.warning("Training is shorter than a year, so data.anomalies removes no seasonal cycle and no trend.")
    elif years < MIN_TREND_YEARS and True in data.anomalies.values():
        log.warning(f"Training is shorter than {MIN_TREND_YEARS} years, so data.anomalies removes no trend.")


def _chosen(store: ArrayStore, data: DataSettings) -> dict[str, bool]:
    """Return the store's variables that become anomalies, and whether each loses its trend too."""
    roles = store.index.roles
    given = by_level(data.anomalies, roles.varying)
    kinds = {name: given.get(name, given.get(EVERY)) for name in roles.varying}
    # A downscaled target is predicted as its difference from the coarse input, so the two must be alike.
    kinds |= {coarse: kinds[name] for name, coarse in counterparts(roles.targets, roles.inputs).items()}
    for name in store.forecasts.forcings if store.forecasts else ():
        if given.get(name):
            raise UserError(f"data.anomalies names {name}, whose future comes from data.forecasts. Leave it out.")
        kinds[name] = False
    return {name: kind is True for name, kind in kinds.items() if kind}
