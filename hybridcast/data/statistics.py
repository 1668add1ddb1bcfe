"""Measuring the training split, in float64 and a block at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import DataSettings, TransformName
from hybridcast.core.units import same_units
from hybridcast.data.downscaling import counterparts
from hybridcast.data.quantities import Bounds, accumulates, is_rain, usual_bounds
from hybridcast.data.roles import by_level
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import ArrayStore

log = logging.getLogger(__name__)
# The logarithm bends at this share of the variable's mean, whatever its units.
KNEE = 0.1
# Of a variable's range: packed in 16 bits, no rain may come out as a little less than none.
PACKING_ERROR = 1e-4


class Moments:
    """Count, mean and variance by the pairwise update of Chan, Golub and LeVeque, which loses no digits to the mean."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self.count, self.missing, self.mean, self.low, self.high = 0, 0, 0.0, np.inf, -np.inf
        squares = 0.0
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
    index, roles = store.index, store.index.roles
    subjects = {"transform": roles.names, "bounds": roles.targets, "direct": roles.targets}
    data = data.model_copy(update={key: by_level(getattr(data, key), names) for key, names in subjects.items()})
    transforms = data.transform
    for key, names in subjects.items():
        for name in getattr(data, key).keys() - set(names):
            if getattr(data, key)[name] is not None:
                which = "the run doesn't use" if key == "transform" else "is not a target"
                raise UserError(f"data.{key} names {name}, which {which}. {did_you_mean(name, names)}")
    blocks = store.blocks(np.flatnonzero(training))
    pairs = store.blocks(np.flatnonzero(training[1:] & training[:-1] & index.continues[1:]))
    coarse, statistics = counterparts(roles.targets, roles.inputs) if data.coarse else {}, {}
    for channel, name in enumerate(roles.varying):
        values, attributes = store.values[:, channel], index.attributes[name]
        found, raw = _measure(name, lambda values=values: (values[rows] for rows in blocks), transforms.get(name))  # type: ignore[misc]
        if name in roles.targets:
            usual = is_rain(name, attributes) or accumulates(name, attributes)
            direct = name in roles.diagnostics or not data.horizon or data.direct.get(name, usual)
            change = Moments([])
            if name in coarse:
                _check_units(name, attributes, index.attributes[coarse[name]])
                other = store.values[:, roles.varying.index(coarse[name])]
                change = Moments(_scaled(values[rows], found) - _scaled(other[rows], found) for rows in blocks)
            elif not direct:
                change = Moments(_scaled(values[rows + 1], found) - _scaled(values[rows], found) for rows in pairs)
            lower, upper = _bounds(name, attributes, raw, data)
            size = (change.variance + change.mean**2) ** 0.5 or 1.0
            found = replace(found, change=size, direct=direct, lower=lower, upper=upper)
        statistics[name] = found
    statics = index.statics[np.unique(index.site_of[training])]
    for channel, name in enumerate(index.roles.statics):
        statistics[name], _ = _measure(name, [statics[:, channel]].__iter__, transforms.get(name))
    if constant := [name for name, found in statistics.items() if not found.variance]:
        log.warning(f"Constant throughout the training split, so nothing is learnt from: {listing(constant)}.")
    return statistics


def _check_units(name: str, fine: dict[str, str], coarse: dict[str, str]) -> None:
    if fine.get("units") and coarse.get("units") and not same_units(fine["units"], coarse["units"]):
        raise UserError(f"{name} is in {fine['units']} when fine and in {coarse['units']} when coarse. Convert one.")


def _bounds(name: str, attributes: dict[str, str], raw: Moments, data: DataSettings) -> Bounds:
    lower, upper = (data.bounds[name] or (None, None)) if name in data.bounds else usual_bounds(name, attributes)
    slack = PACKING_ERROR * (raw.high - raw.low)
    if (lower is not None and raw.low < lower - slack) or (upper is not None and raw.high > upper + slack):
        if name not in data.bounds:
            return None, None
        log.warning(f"{name} goes from {raw.low:g} to {raw.high:g} in training, which is beyond data.bounds.{name}.")
    return lower, upper


def _measure(
    name: str, blocks: Callable[[], Iterator[np.ndarray]], transform: TransformName | None
) -> tuple[Statistics, Moments]:
    raw = moments = Moments(blocks())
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
        moments = Moments(_scaled(block, found) for block in blocks())
    std = moments.variance**0.5 or abs(moments.mean) or 1.0
    return replace(found, mean=moments.mean, std=std, span=float(moments.high - moments.low) / std or None), raw


def _scaled(values: np.ndarray, statistics: Statistics) -> np.ndarray:
    transformed = statistics.build_transform().forward(torch.from_numpy(values).double())
    return (transformed.numpy() - statistics.mean) / statistics.std


def site_spreads(store: ArrayStore, training: np.ndarray, statistics: dict[str, Statistics]) -> np.ndarray:
    """(site, target): each site's standard deviation of the scaled targets, or 1 where it has no training values."""
    index = store.index
    spreads = np.ones((len(index.sites), len(index.roles.targets)), np.float32)
    if not index.domain.dims:
        for site, rows in enumerate(index.site_rows()):
            for channel, name in enumerate(index.roles.targets):
                moments = Moments([_scaled(store.values[rows, channel][training[rows]], statistics[name])])
                spreads[site, channel] = moments.variance**0.5 if moments.count else 1
    return spreads
