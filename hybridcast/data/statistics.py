"""Measuring the training split, in float64 and a block at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from hybridcast.data.archive import Archive
from hybridcast.data.scaling import Statistics, transformed
from hybridcast.errors import UserError, did_you_mean, listing
from hybridcast.settings import Transform

log = logging.getLogger(__name__)
# The logarithm bends at this share of the variable's mean, whatever its units.
KNEE = 0.1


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


def measure(archive: Archive, training: np.ndarray, transforms: dict[str, Transform | None]) -> dict[str, Statistics]:
    index = archive.index
    for name in transforms.keys() - set(index.roles.names):
        if transforms[name]:
            hint = did_you_mean(name, index.roles.names)
            raise UserError(f"data.transform names {name}, which the run doesn't use. {hint}")
    blocks = archive.blocks(np.flatnonzero(training))
    pairs = archive.blocks(np.flatnonzero(training[1:] & training[:-1] & index.continues[1:]))
    statistics = {}
    for channel, name in enumerate(index.roles.varying):
        values = archive.values[:, channel]
        found = _measure(name, lambda values=values: (values[rows] for rows in blocks), transforms.get(name))  # type: ignore[misc]
        if name in index.roles.targets:
            change = Moments(_scaled(values[rows + 1], found) - _scaled(values[rows], found) for rows in pairs)
            found = replace(found, change=(change.variance + change.mean**2) ** 0.5 or 1.0)
        statistics[name] = found
    statics = index.statics[np.unique(index.site_of[training])]
    for channel, name in enumerate(index.roles.statics):
        statistics[name] = _measure(name, [statics[:, channel]].__iter__, transforms.get(name))
    if constant := [name for name, found in statistics.items() if not found.variance]:
        log.warning(f"Constant throughout the training split, so nothing is learnt from: {listing(constant)}.")
    return statistics


def _measure(name: str, blocks: Callable[[], Iterator[np.ndarray]], transform: Transform | None) -> Statistics:
    raw = moments = Moments(blocks())
    if not raw.count:
        raise UserError(f"{name} has no value in the training split. Leave it out, or change data.split.train.")
    found = Statistics(variance=raw.variance, gappy=raw.missing > 0)
    if transform:
        if raw.low < 0:
            raise UserError(f"data.transform.{name}={transform} needs values of 0 or more, and {name} has {raw.low:g}.")
        found = replace(found, transform=transform, knee=KNEE * raw.mean or 1.0)
        moments = Moments(_scaled(block, found) for block in blocks())
    return replace(found, mean=moments.mean, std=moments.variance**0.5 or abs(moments.mean) or 1.0)


def _scaled(values: np.ndarray, statistics: Statistics) -> np.ndarray:
    return (transformed(torch.from_numpy(values).double(), statistics).numpy() - statistics.mean) / statistics.std


def site_spreads(archive: Archive, training: np.ndarray, statistics: dict[str, Statistics]) -> np.ndarray:
    """(site, target): each site's standard deviation of the scaled targets, or 1 where it has no training values."""
    index = archive.index
    spreads = np.ones((len(index.sites), len(index.roles.targets)), np.float32)
    if index.grid is None:
        for site, rows in enumerate(index.site_rows()):
            for channel, name in enumerate(index.roles.targets):
                moments = Moments([_scaled(archive.values[rows, channel][training[rows]], statistics[name])])
                spreads[site, channel] = moments.variance**0.5 if moments.count else 1
    return spreads
