"""The targets' usual value for a time of year and of day, from the training split."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import torch

from hybridcast.core.time_axis import DAY
from hybridcast.data.store import ArrayStore

log = logging.getLogger(__name__)
# Half-monthly means, each weighted towards its centre over a month, and interpolated: a smoothing of about 30 days.
SEASONS = 24
MOST_HOURS = 48
# The table is stored in every checkpoint. On a large grid it gets coarser, to stay within 64 MB.
MOST_VALUES = 2**24


def _seasons(year_phase: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the season centres before and after each phase, and their weights."""
    position = np.round(year_phase * count, 6)
    before = np.floor(position).astype(int)
    return [(before % count, 1 - (position - before)), ((before + 1) % count, position - before)]


def _hours(day_phase: np.ndarray, count: int) -> np.ndarray:
    return np.floor(day_phase * count + 1e-6).astype(int) % count


@dataclass(frozen=True, eq=False)
class Climatology:
    """Mean values by season and hour. NaN marks what training never saw, and the last `mean` is for unknown sites."""

    table: np.ndarray  # (site, season, hour, target, *space)
    mean: np.ndarray  # (site + 1, target, *space)

    @classmethod
    def fit(cls, store: ArrayStore, training: np.ndarray) -> "Climatology":
        index, targets = store.index, len(store.index.roles.targets)
        time_axis, sites, field = index.time_axis, len(index.sites), (targets, *index.domain.shape)
        seasons = max(1, 12 // time_axis.months) if time_axis.months else SEASONS
        hours = min(max(1, DAY // time_axis.duration), MOST_HOURS)
        finest = seasons, hours
        while sites * seasons * hours * math.prod(field) > MOST_VALUES and seasons * hours > 1:
            if 3 * hours > seasons and hours > 1:
                hours //= 2
            else:
                seasons //= 2
        if (seasons, hours) != finest:
            log.warning(f"To fit in the checkpoint, the climatology has {seasons} seasons and {hours} times of day.")
        sums = torch.zeros(sites * seasons * hours, math.prod(field), dtype=torch.float64)
        weights = torch.zeros_like(sums)
        for rows in store.blocks(np.flatnonzero(training)):
            values = torch.from_numpy(store.values[rows, :targets]).flatten(1).double()
            seen, values = (~values.isnan()).double(), values.nan_to_num(0.0)
            day, year = time_axis.phases(index.times[rows]).T
            for season, weight in _seasons(year, seasons):
                bins = torch.from_numpy((index.site_of[rows] * seasons + season) * hours + _hours(day, hours))
                sums.index_add_(0, bins, values * torch.from_numpy(weight)[:, None])
                weights.index_add_(0, bins, seen * torch.from_numpy(weight)[:, None])
        site_sums, site_weights = (each.reshape(sites, -1, *field).sum(1) for each in (sums, weights))
        pooled = site_sums.sum(0, keepdim=True) / site_weights.sum(0, keepdim=True)
        mean = torch.cat([torch.where(site_weights > 0, site_sums / site_weights, pooled), pooled])
        return cls(sums.div_(weights).float().reshape(sites, seasons, hours, *field).numpy(), mean.float().numpy())

    def at(self, sites: np.ndarray, phases: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the (batch, time, target, *space) values, and whether the training mean stands in for any of it.

        `sites` (batch,) are positions among the training sites, or −1, and `phases` are (batch, time, 2).
        """
        _, seasons, hours = self.table.shape[:3]
        site, hour = sites[:, None], _hours(phases[..., 0], hours)
        (before, _), (after, weight) = _seasons(phases[..., 1].astype(np.float64), seasons)
        earlier, later = self.table[site, before, hour], self.table[site, after, hour]
        weight = np.expand_dims(weight.astype(np.float32), tuple(range(2, earlier.ndim)))
        values = earlier + (later - earlier) * weight
        values[sites < 0] = earlier[sites < 0] = later[sites < 0] = np.nan
        if not np.isnan(values).any():
            return values, False
        values = np.where(np.isnan(values), np.fmax(earlier, later), values)
        mean = self.mean[site]
        return np.where(np.isnan(values), mean, values), bool((np.isnan(values) & ~np.isnan(mean)).any())
