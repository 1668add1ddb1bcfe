"""The normal values of a variable, as harmonics of the year and a linear trend, for each place and time of day."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.domain import Domain
from hybridcast.core.points import Stations
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.point_transfer import from_neighbours
from hybridcast.data.scaling import Transform
from hybridcast.data.statistics import MAX_HOURS
from hybridcast.data.store import BLOCK_VALUES, ArrayStore

# A record gets one harmonic for each of its years, up to this number. More would follow its weather.
MAX_HARMONICS = 3
# From so many years on, it gets the harmonics that give each month a value of its own.
LONG_YEARS, LONG_HARMONICS = 10, 6
# A place whose values span fewer years gets no trend.
MIN_TREND_YEARS = 3
# The penalties on the harmonics, for each value: where all months are observed, and where some never are.
PENALTY, PARTIAL_PENALTY = 1e-7, 1e-4


def year_terms(phases: Tensor, harmonics: int) -> Tensor:
    """Return the (..., 1 + 2 · harmonics) terms of a Fourier series at these phases of the year."""
    angles = 2 * torch.pi * phases[..., None] * torch.arange(1, harmonics + 1, device=phases.device)
    return torch.cat([torch.ones_like(phases[..., None]), angles.sin(), angles.cos()], dim=-1)


def years_of(times: np.ndarray, axis: TimeAxis) -> np.ndarray:
    """Count the years since 1970, whose fraction is the phase of the year. All months are equally long."""
    return axis.ordinals(times) / axis.ordinals_a_year


def spanned_years(times: np.ndarray, axis: TimeAxis) -> float:
    """Return the length of a record, from the start of its first step to the end of its last."""
    return round(float(np.ptp(times) + axis.duration) / axis.year, 1)


def _terms(years: Tensor, origin: float, harmonics: int) -> Tensor:
    """Return the (..., term) constant, sines, cosines and time."""
    return torch.cat([year_terms(years - years.floor(), harmonics), years[..., None] - origin], dim=-1)


@dataclass(frozen=True, eq=False)
class HarmonicFit:
    """A joint least-squares fit of the seasonal cycle and the trend. It is NaN at places without training values.

    Each site has its own fit. A last entry holds the mean of these, for unknown sites. Maps have only that one entry.
    """

    coefficients: np.ndarray  # (site + 1 or 1, hour, term, *space). The last term is the trend, by the year.
    origin: float  # The middle of training, in years since 1970.

    @classmethod
    def of(cls, store: ArrayStore, channel: int, training: np.ndarray, transform: Transform, trend: bool) -> Self:
        """Fit one channel's transformed values in the `training` rows."""
        index, axis = store.index, store.index.time_axis
        years, hours = years_of(index.times, axis), min(max(1, DAY // axis.duration), MAX_HOURS)
        origin, hour_of = float(years[training].mean()), index.times % DAY * hours // DAY
        span = spanned_years(index.times[training], axis)
        harmonics = LONG_HARMONICS if span >= LONG_YEARS else min(MAX_HARMONICS, int(span))
        harmonics = min(harmonics, round(axis.year / axis.duration) // 2)
        records = [slice(0, len(years))] if index.domain.dims else index.model_site_rows()
        values = store.values.reshape(*store.values.shape[:2], -1)[:, channel]
        fits = np.full((len(records), hours, 2 + 2 * harmonics, values.shape[1]), np.nan, np.float32)
        mean_terms, seasons = np.zeros_like(fits), np.zeros_like(fits[:, :, :1])
        for record, hour in np.ndindex(fits.shape[:2]):
            within = records[record]
            rows = within.start + np.flatnonzero(training[within] & (hour_of[within] == hour))
            size = BLOCK_VALUES // fits.shape[2] ** 2
            for start in range(0, values.shape[1] if len(rows) else 0, size):
                cells = slice(start, start + size)
                terms = _terms(torch.from_numpy(years[rows]), origin, harmonics).numpy()
                regression = _Regression(terms, years[rows], axis)
                at = record, hour, slice(None), cells
                fits[at], mean_terms[at], seasons[at] = regression.solved(values[:, cells], rows, transform, trend)
        fits = _with_missed_seasons(fits, mean_terms, seasons.max(axis=(1, 2)), index.domain)
        fits = _with_means(fits, axis=1)
        if not index.domain.dims:
            fits = _with_means(np.concatenate([fits, np.full_like(fits[:1], np.nan)]), axis=0)
        return cls(fits.reshape(*fits.shape[:3], *index.domain.shape), origin)

    @property
    def tells_sites_apart(self) -> bool:
        return len(self.coefficients) > 2

    @property
    def has_trend(self) -> bool:
        return bool(np.nan_to_num(self.coefficients[:, :, -1]).any())

    def pooled(self) -> Self:
        """Return the fit that gives every site the mean of all."""
        return type(self)(self.coefficients[-1:], self.origin)

    def at(self, sites: np.ndarray, times: np.ndarray, axis: TimeAxis) -> np.ndarray:
        """Return the (batch, time, *space) values at (batch,) positions among the training sites, or −1."""
        return self.at_ordinals(torch.tensor(sites), torch.tensor(axis.ordinals(times)), axis).numpy()

    def at_ordinals(self, sites: Tensor, ordinals: Tensor, axis: TimeAxis) -> Tensor:
        """Do what `at` does with tensors, in which the times are the axis's `ordinals`."""
        records, hours, count, *space = self.coefficients.shape
        terms = _terms(ordinals.double() / axis.ordinals_a_year, self.origin, count // 2 - 1).float()
        hour_of = ordinals % DAY * hours // DAY
        if not space:
            return (self._tensor[sites.clamp_max(records - 1)[:, None], hour_of] * terms).sum(-1)
        by_hour = (hour_of[..., None] == torch.arange(hours))[..., None] * terms[..., None, :]
        with torch.autocast("cpu", enabled=False):  # An anomaly may be smaller than bfloat16's steps.
            return (by_hour.flatten(2) @ self._tensor[-1].flatten(0, 1).flatten(1)).unflatten(2, space)

    @cached_property
    def _tensor(self) -> Tensor:
        return torch.from_numpy(self.coefficients)


def _with_missed_seasons(fits: np.ndarray, mean_terms: np.ndarray, seasons: np.ndarray, domain: Domain) -> np.ndarray:
    """Give a site that missed some seasons in training the others' cycle and trend, at its own level.

    A station of a network takes its neighbours'. `fits` and the means of their terms over each place's values are
    (site, hour, term, cell), and the counts of the `seasons` (site, cell).
    """
    is_whole = seasons == seasons.max()
    if isinstance(domain, Stations):
        others = from_neighbours(fits, domain, is_whole[0])
    elif not domain.dims:
        others = np.broadcast_to(torch.from_numpy(fits[is_whole[:, 0]]).nanmean(0).numpy(), fits.shape).copy()
    else:  # On a map, a cell's gaps are those of sea ice or polar night, and come again each year.
        return fits
    others[:, :, 0] += np.nan_to_num((mean_terms * (fits - others)).sum(axis=2))
    return np.where(is_whole[:, None, None], fits, others)


def _with_means(fits: np.ndarray, axis: int) -> np.ndarray:
    """Give the sites, or the times of day, that lack a fit the mean of the others."""
    return np.where(np.isnan(fits), torch.from_numpy(fits).nanmean(axis, keepdim=True).numpy(), fits)


class _Regression:
    """The regression of each cell on the same (row, term) `terms`, at the rows in which the cell has a value."""

    def __init__(self, terms: np.ndarray, years: np.ndarray, axis: TimeAxis) -> None:
        self.terms, self.step = terms, axis.duration / axis.year
        self.seasons = min(12, max(1, round(1 / self.step)))
        self.season_of = np.floor(years * self.seasons + 1e-6).astype(int) % self.seasons

    def solved(self, values: np.ndarray, rows: np.ndarray, transform: Transform, trend: bool) -> tuple[np.ndarray, ...]:
        """Fit these `rows` of the (row, cell) values.

        Return the (term, cell) coefficients and means of the terms, and the number of seasons that each cell has.
        """
        count, cells = self.terms.shape[1], values.shape[1]
        gram, moments = np.zeros((cells, count, count)), np.zeros((cells, count))
        by_season = np.zeros((cells, self.seasons))
        for part in np.array_split(np.arange(len(rows)), math.ceil(len(rows) * max(cells, count**2) / BLOCK_VALUES)):
            block = transform.forward(torch.from_numpy(values[rows[part]]).double()).numpy()
            terms, seen = self.terms[part], ~np.isnan(block)
            weights = (seen[:, :1] if seen.all() else seen).T.astype(float)
            gram += np.tensordot(weights, terms[:, :, None] * terms[:, None], 1)
            by_season += weights @ np.eye(self.seasons)[self.season_of[part]]
            moments += np.nan_to_num(block).T @ terms
        observed = gram[:, 0, 0].clip(min=1)
        mean_terms = gram[:, 0].T / observed
        time_variance = gram[:, -1, -1] / observed - mean_terms[-1] ** 2
        # Evenly spread times have a twelfth of their squared span as their variance.
        is_flat = (12 * time_variance + self.step**2 < (0.95 * MIN_TREND_YEARS) ** 2) | (not trend)
        gram[is_flat, -1], gram[is_flat, :, -1], moments[is_flat, -1] = 0, 0, 0
        orders = np.tile(np.arange(1, count // 2), 2)
        penalties = np.where(by_season.all(1), PENALTY, PARTIAL_PENALTY) * observed
        diagonal = np.column_stack([~by_season.any(1), penalties[:, None] * orders**4, is_flat])
        solution = np.linalg.solve(gram + diagonal[..., None] * np.eye(count), moments[..., None])[..., 0]
        return np.where(by_season.any(1), solution.T, np.nan), mean_terms, np.count_nonzero(by_season, axis=1)
