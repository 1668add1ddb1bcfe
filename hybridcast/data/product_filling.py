"""Filling in a missing forcing product from the others, by regressions that are fitted on the training split.

Products describe the same weather, but each has its bias, and their days start at different hours. So a value is
estimated from all that is known at its step and the one before, with each site's own coefficients. No later step is
used, which a forecast or a simulation must not see.

Shapes: v variables, and c columns, which are the variables at each lag and then a constant.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridcast.data.roles import Roles, is_rain
from hybridcast.data.store import ArrayStore, Index
from hybridcast.io.sites.products import PRODUCT

log = logging.getLogger(__name__)
LAGS = 2
# All sites together count for so many of a site's own steps. They alone serve a site that training lacks.
POOLED_STEPS = 30
# The penalty on standardised variables. It is there for copies, such as a Tmax that equals Tmin.
RIDGE = 1e-3


def products_of(roles: Roles, attributes: dict[str, dict[str, str]]) -> dict[str, str]:
    """Return the product of each driver that has one, if there are several products."""
    products = {name: attributes[name][PRODUCT] for name in roles.drivers if PRODUCT in attributes[name]}
    return products if len(set(products.values())) > 1 else {}


def _columns(index: Index, values: np.ndarray, rows: slice) -> np.ndarray:
    """Put a site's (row, v) values beside their lags and a constant. A lag is NaN after a gap."""
    lags = [values]
    for _ in range(1, LAGS):
        lags.append(np.where(index.continues[rows, None], np.roll(lags[-1], 1, axis=0), np.nan))
    return np.column_stack([*lags, np.ones(len(values))])


@dataclass(frozen=True, eq=False)
class ProductFilling:
    """The second moments of the standardised columns, from which the regression on any subset of them is solved."""

    names: tuple[str, ...]
    sites: tuple[str, ...]
    centre: np.ndarray  # (v,): 0 for rain.
    scale: np.ndarray  # (v,)
    lowest: np.ndarray  # (v,): 0 for a variable that was never negative.
    sources: np.ndarray  # (v, c): whether a variable may be estimated from a column.
    moments: np.ndarray  # (site + 1, c, c): the last is that of all sites.

    @classmethod
    def fit(cls, store: ArrayStore, training: np.ndarray, forecasts: bool) -> Self | None:
        """Fit on the `training` rows that have every product. Return None unless there are several products."""
        index, names = store.index, tuple(products_of(store.index.roles, store.index.attributes))
        if not names:
            return None
        channels = [index.roles.varying.index(name) for name in names]
        size = LAGS * len(names) + 1
        sums, lowest = np.zeros((len(index.sites), size, size)), np.zeros(len(names))
        for site, rows in enumerate(index.site_rows()):
            values = np.where(training[rows, None], store.values[rows, channels], np.nan)
            columns = _columns(index, values, rows)
            complete = columns[~np.isnan(columns).any(axis=1)]
            sums[site] = complete.T @ complete
            lowest[(values < 0).any(axis=0)] = -np.inf
        total = sums.sum(axis=0)
        if total[-1, -1] < size:
            log.warning("The forcing products hardly overlap in training, so none can be filled in from the others.")
            return None
        pooled = total / total[-1, -1]
        by_site = (sums + POOLED_STEPS * pooled) / (sums[:, -1:, -1:] + POOLED_STEPS)
        rain = np.array([is_rain(name, index.attributes[name]) for name in names])
        mean = pooled[-1, : len(names)]
        deviation = np.sqrt((pooled.diagonal()[: len(names)] - mean**2).clip(min=0))
        centre, scale = np.where(rain, 0.0, mean), np.where(deviation > 1e-6 * np.abs(mean), deviation, 1.0)
        standardise = np.diag(np.append(np.tile(1 / scale, LAGS), 1.0))
        standardise[:-1, -1] = np.tile(-centre / scale, LAGS)
        moments = standardise @ np.concatenate([by_site, pooled[None]]) @ standardise.T
        sources = _sources(names, index.roles, rain, forecasts)
        return cls(names, index.sites, centre, scale, lowest, sources, moments.astype(np.float32))

    def applied(self, store: ArrayStore) -> ArrayStore:
        """Return the store with the products' gaps filled in, wherever another product has a value at that step."""
        index = store.index
        channels = np.array([index.roles.varying.index(name) for name in self.names])
        positions = {site: position for position, site in enumerate(self.sites)}
        cells, estimates = [np.zeros(0, int)], [np.zeros(0, np.float32)]
        for site, rows in zip(index.sites, index.site_rows(), strict=True):
            values = store.as_read[rows, channels]
            if not np.isnan(values).any():
                continue
            columns = _columns(index, (values - self.centre) / self.scale, rows)
            for steps, variable, standardised in self._estimates(columns, self.moments[positions.get(site, -1)]):
                cells.append((rows.start + steps) * len(index.roles.varying) + channels[variable])
                estimate = standardised * self.scale[variable] + self.centre[variable]
                estimates.append(estimate.clip(min=self.lowest[variable]).astype(np.float32))
        return store.with_estimates(np.concatenate(cells), np.concatenate(estimates))

    def _estimates(self, columns: np.ndarray, moments: np.ndarray) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Yield steps that lack the same columns, a variable that they lack, and its standardised estimates."""
        count, known = len(self.names), ~np.isnan(columns)
        gaps = np.flatnonzero(~known[:, :count].all(axis=1) & known[:, :count].any(axis=1))
        packed = np.packbits(known[gaps], axis=1)
        _, first, pattern_of = np.unique(
            packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
        )
        for number, pattern in enumerate(known[gaps[first]]):
            steps = gaps[pattern_of == number]
            for variable in np.flatnonzero(~pattern[:count]).tolist():
                used = pattern & self.sources[variable]
                if used[:count].any():
                    yield steps, variable, columns[steps][:, used] @ _weights(moments, variable, used)


def _sources(names: tuple[str, ...], roles: Roles, rain: np.ndarray, forecasts: bool) -> np.ndarray:
    """Mark the (v, c) columns that each variable may be estimated from.

    Rain is estimated from rain alone and without a constant, so that dry days stay dry. In a forecast, a forcing can't
    be estimated from an input, whose future is unknown.
    """
    ahead = np.array([forecasts and name in roles.forcings for name in names])
    allowed = (~rain[:, None] | rain) & (~ahead[:, None] | ahead)
    return np.column_stack([np.tile(allowed, LAGS), ~rain])


def _weights(moments: np.ndarray, variable: int, used: np.ndarray) -> np.ndarray:
    """Solve for a variable's regression on the `used` columns. Without a constant, it is scaled to keep the mean."""
    weights = np.linalg.solve(moments[used][:, used] + RIDGE * np.eye(used.sum()), moments[used, variable])
    mean = weights @ moments[used, -1]
    return weights if used[-1] or mean <= 0 else weights * moments[variable, -1] / mean
