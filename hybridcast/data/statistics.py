"""The statistics of the training split, computed in float64 and a block at a time."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import DataSettings, TransformName
from hybridcast.core.units import same_units
from hybridcast.data.downscaling import counterparts
from hybridcast.data.quantities import Bounds, accumulates, is_rain, usual_bounds
from hybridcast.data.roles import Roles, by_level
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import ArrayStore

log = logging.getLogger(__name__)
# The logarithm bends at this share of the variable's mean, whatever its units.
KNEE = 0.1
# Packing in 16 bits may shift a value by this share of its range, so that a dry day's rain is slightly negative.
PACKING_ERROR = 1e-4


class Moments:
    """The count, mean and variance, by the numerically stable pairwise update of Chan, Golub and LeVeque."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self.count = self.missing = 0
        self.mean = squares = 0.0
        self.low, self.high = np.inf, -np.inf
        for block in blocks:
            values = block[~np.isnan(block)].astype(np.float64)
            self.missing += block.size - values.size
            if values.size:
                shift, total = values.mean() - self.mean, self.count + values.size
                squares += values.var() * values.size + shift**2 * self.count * values.size / total
                self.mean, self.count = float(self.mean + shift * values.size / total), total
                self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.variance = float(squares / self.count) if self.high > self.low else 0.0


def measure(store: ArrayStore, training: np.ndarray, data: DataSettings) -> dict[str, Statistics]:
    """Compute each variable's statistics over the `training` rows."""
    index, roles = store.index, store.index.roles
    data = _per_variable(data, roles)
    blocks = store.blocks(np.flatnonzero(training))
    pairs = store.blocks(np.flatnonzero(training[1:] & training[:-1] & index.continues[1:]))
    coarse = counterparts(roles.targets, roles.inputs) if data.coarse else {}
    statistics = {}
    for channel, name in enumerate(roles.varying):
        values, attributes = store.values[:, channel], index.attributes[name]
        found, raw = _measure(name, values, blocks, data.transform.get(name))
        if name in roles.targets:
            direct_by_default = is_rain(name, attributes) or accumulates(name, attributes)
            direct = name in roles.diagnostics or not data.horizon or data.direct.get(name, direct_by_default)
            change = Moments([])
            if name in coarse:
                _check_units(name, attributes, index.attributes[coarse[name]])
                other = store.values[:, roles.varying.index(coarse[name])]
                change = Moments(_scaled(values[rows], found) - _scaled(other[rows], found) for rows in blocks)
            elif not direct:
                change = Moments(_scaled(values[rows + 1], found) - _scaled(values[rows], found) for rows in pairs)
            lower, upper = _bounds(name, attributes, raw, data)
            rms_change = (change.variance + change.mean**2) ** 0.5 or 1.0
            found = replace(found, change=rms_change, direct=direct, lower=lower, upper=upper)
        statistics[name] = found
    sites = np.unique(index.site_of[training])
    for channel, name in enumerate(roles.statics):
        statistics[name], _ = _measure(name, index.statics[:, channel], [sites], data.transform.get(name))
    if constant := [name for name, found in statistics.items() if not found.variance]:
        log.warning(f"Constant throughout the training split, so nothing is learnt from: {listing(constant)}.")
    return statistics


def _per_variable(data: DataSettings, roles: Roles) -> DataSettings:
    """Return the settings with `transform`, `bounds` and `direct` given by level, and refuse unknown names in them."""
    allowed = {"transform": roles.names, "bounds": roles.targets, "direct": roles.targets}
    expanded = {key: by_level(getattr(data, key), names) for key, names in allowed.items()}
    for key, names in allowed.items():
        for name, value in expanded[key].items():
            if name not in names and value is not None:
                which = "the run doesn't use" if key == "transform" else "is not a target"
                raise UserError(f"data.{key} names {name}, which {which}. {did_you_mean(name, names)}")
    return data.model_copy(update=expanded)


def _check_units(name: str, fine: dict[str, str], coarse: dict[str, str]) -> None:
    if fine.get("units") and coarse.get("units") and not same_units(fine["units"], coarse["units"]):
        raise UserError(f"{name} is in {fine['units']} when fine and in {coarse['units']} when coarse. Convert one.")


def _bounds(name: str, attributes: dict[str, str], raw: Moments, data: DataSettings) -> Bounds:
    """Return the bounds in `data.bounds`, or else the quantity's usual ones if the training data keeps to them."""
    lower, upper = (data.bounds[name] or (None, None)) if name in data.bounds else usual_bounds(name, attributes)
    slack = PACKING_ERROR * (raw.high - raw.low)
    if (lower is not None and raw.low < lower - slack) or (upper is not None and raw.high > upper + slack):
        if name not in data.bounds:
            return None, None
        log.warning(f"{name} goes from {raw.low:g} to {raw.high:g} in training, which is beyond data.bounds.{name}.")
    return lower, upper


def _measure(
    name: str, values: np.ndarray, blocks: list[np.ndarray], transform: TransformName | None
) -> tuple[Statistics, Moments]:
    """Return the statistics of the `values` in these blocks of rows, and their moments before the transform."""
    raw = moments = Moments(values[rows] for rows in blocks)
    if not raw.count:
        raise UserError(f"{name} has no value in the training split. Leave it out, or change data.split.train.")
    found = Statistics(variance=raw.variance, gappy=raw.missing > 0)
    if transform:
        found = replace(found, transform=transform, knee=KNEE * raw.mean or 1.0)
        minimum = found.build_transform().minimum
        if raw.low < minimum - PACKING_ERROR * (raw.high - raw.low):
            raise UserError(
                f"data.transform.{name}={transform} needs values of {minimum:g} or more, and {name} has {raw.low:g}."
            )
        moments = Moments(_scaled(values[rows], found) for rows in blocks)
    std = moments.variance**0.5 or abs(moments.mean) or 1.0
    return replace(found, mean=moments.mean, std=std, span=float(moments.high - moments.low) / std or None), raw


def _scaled(values: np.ndarray, statistics: Statistics) -> np.ndarray:
    transformed = statistics.build_transform().forward(torch.from_numpy(values).double())
    return (transformed.numpy() - statistics.mean) / statistics.std


def site_spreads(store: ArrayStore, training: np.ndarray, statistics: dict[str, Statistics]) -> np.ndarray:
    """Return the (site, target) standard deviations of the scaled targets, or 1 where there is no training value."""
    index = store.index
    spreads = np.ones((len(index.sites), len(index.roles.targets)), np.float32)
    if not index.domain.dims:
        for site, rows in enumerate(index.site_rows()):
            for channel, name in enumerate(index.roles.targets):
                moments = Moments([_scaled(store.values[rows, channel][training[rows]], statistics[name])])
                spreads[site, channel] = moments.variance**0.5 if moments.count else 1
    return spreads
