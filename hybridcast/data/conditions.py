"""The conditions at sites, by which the area of applicability compares them: statics, and means over a window."""

import math
from collections.abc import Mapping

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.applicability import MAX_SAMPLES, Applicability
from hybridcast.data.scaling import Statistics
from hybridcast.data.site_groups import site_groups
from hybridcast.data.store import BLOCK_VALUES, ArrayStore, Index
from hybridcast.data.windows import WindowSpec

# A site is sampled at so many steps, at most.
STEPS = 24
# The record of a lone place is cut into so many periods, which stand in for other places.
PERIODS = 5
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def spread_rows(rows: np.ndarray, site_of: np.ndarray, count: int) -> np.ndarray:
    """Choose up to `count` of each site's sorted rows. They cover its record, and follow no cycle of day or year."""
    shares = (np.arange(count) + np.arange(1, count + 1) * GOLDEN_RATIO % 1) / count
    _, firsts, lengths = np.unique(site_of[rows], return_index=True, return_counts=True)
    return rows[np.unique(firsts[:, None] + (shares * lengths[:, None]).astype(int))]


def _stretch_starts(index: Index, seen: np.ndarray, rows: np.ndarray) -> np.ndarray:
    starts, _ = index.stretches(seen)
    return starts[np.searchsorted(starts, rows, side="right") - 1]


def conditions(
    store: ArrayStore, names: tuple[str, ...], rows: np.ndarray, seen: np.ndarray, window: WindowSpec
) -> np.ndarray:
    """Return the (row, variable) statics, and the means over the window's past up to each row, within the `seen`."""
    index, roles = store.index, store.index.roles
    earliest = _stretch_starts(index, seen, rows)
    means = np.empty((len(rows), len(roles.varying)), np.float32)
    size = max(1, BLOCK_VALUES // ((window.past + 1) * len(roles.varying)))
    for part in (slice(start, start + size) for start in range(0, len(rows), size)):
        steps = rows[part, None] - np.arange(window.past + 1)
        values = store.values[steps.clip(min=0)]
        held = (steps >= earliest[part, None])[..., None] & ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            means[part] = np.where(held, values, 0).sum(axis=1, dtype=np.float64) / held.sum(axis=1)
    return np.hstack([means, index.statics[index.site_of[rows]]])[:, [roles.names.index(name) for name in names]]


def fit_applicability(
    store: ArrayStore,
    training: np.ndarray,
    window: WindowSpec,
    statistics: Mapping[str, Statistics],
    data: DataSettings,
) -> Applicability | None:
    """Fit a model of sites' area of applicability, on the `training` rows at which a target is observed."""
    index, roles = store.index, store.index.roles
    names = window.initial_state(roles) + roles.drivers + roles.statics
    if index.domain.dims or store.paired or (store.forecasts and store.forecasts.targets) or not names:
        return None
    rows = np.flatnonzero(training & ~np.isnan(store.values[:, : len(roles.targets)]).all(axis=1))
    has_past = rows - _stretch_starts(index, training, rows) >= window.past
    rows = rows[has_past] if has_past.any() else rows
    sites, groups = np.unique(index.site_of[rows]), site_groups(index.sites, roles.targets[0], data)
    has_others = len(np.unique(groups[sites])) > 1
    count = STEPS if has_others else STEPS * PERIODS
    rows = spread_rows(rows, index.site_of, max(1, min(count, MAX_SAMPLES // len(sites))))
    places = index.site_of[rows] if has_others else index.times[rows].argsort().argsort() * PERIODS // len(rows)
    values = conditions(store, names, rows, training, window)
    classes = {name: statistics[name].classes for name in names}
    return Applicability.fit(names, values, classes, groups[places] if has_others else places, places)
