"""The moving point test, which finds the friction velocity below which a tower misses part of the night's respiration.

Respiration doesn't depend on turbulence, so at one temperature the measured flux should level off as u* rises. The
method is that of Papale et al. (2006), with the plateau of 95% that ONEFlux and REddyProc use.
"""

from typing import NamedTuple

import numpy as np

TEMPERATURE_CLASSES, USTAR_CLASSES = 7, 20
# A class of u* has reached the plateau if its flux is this share of the mean of so many classes above it.
PLATEAU, CLASSES_AHEAD = 0.95, 10
# Where u* goes with temperature more closely than this, a rising flux may be the effect of either.
MOST_CORRELATION = 0.4
FEWEST_IN_SEASON = 5 * TEMPERATURE_CLASSES * USTAR_CLASSES
RESAMPLES = 50


class Nights(NamedTuple):
    """A tower's measurements in the dark, with no missing value."""

    flux: np.ndarray
    ustar: np.ndarray
    temperature: np.ndarray
    season: np.ndarray  # Steps with the same label are tested together.

    def take(self, chosen: np.ndarray) -> "Nights":
        return Nights(*(values[chosen] for values in self))


def estimate_threshold(nights: Nights) -> float | None:
    """Return the median threshold of resampled nights, or None if most of them show no plateau or are too few."""
    count, random = len(nights.flux), np.random.default_rng(0)
    if count < FEWEST_IN_SEASON:
        return None
    thresholds = [_highest_of_seasons(nights.take(random.integers(count, size=count))) for _ in range(RESAMPLES)]
    found = [threshold for threshold in thresholds if threshold is not None]
    return float(np.median(found)) if len(found) > RESAMPLES / 2 else None


def _highest_of_seasons(nights: Nights) -> float | None:
    """Test each season that has enough steps or, if none has, all together."""
    labels, counts = np.unique(nights.season, return_counts=True)
    seasons = [nights.take(nights.season == label) for label in labels[counts >= FEWEST_IN_SEASON]] or [nights]
    thresholds = map(_median_of_temperatures, seasons)
    return max((threshold for threshold in thresholds if threshold is not None), default=None)


def _median_of_temperatures(nights: Nights) -> float | None:
    classes = np.array_split(np.argsort(nights.temperature), TEMPERATURE_CLASSES)
    thresholds = [_start_of_plateau(nights.take(chosen)) for chosen in classes]
    found = [threshold for threshold in thresholds if threshold is not None]
    return float(np.median(found)) if found else None


def _start_of_plateau(nights: Nights) -> float | None:
    """Return the mean u* of the first class that is on the plateau, if the next one is too."""
    covariance = np.cov(nights.ustar, nights.temperature)
    if covariance[0, 1] ** 2 > MOST_CORRELATION**2 * covariance[0, 0] * covariance[1, 1]:
        return None
    order = np.argsort(nights.ustar)
    edges = np.linspace(0, len(order), USTAR_CLASSES + 1).astype(int)
    flux, ustar = (np.add.reduceat(values[order], edges[:-1]) / np.diff(edges) for values in nights[:2])
    totals, above = np.append(0, flux.cumsum()), np.arange(1, USTAR_CLASSES)
    stop = np.minimum(above + CLASSES_AHEAD, USTAR_CLASSES)
    is_level = flux[:-1] >= PLATEAU * (totals[stop] - totals[above]) / (stop - above)
    starts = np.flatnonzero(is_level[:-1] & is_level[1:])
    return float(ustar[starts[0]]) if len(starts) else None
