"""The level of each of `data.thresholds` at each site: a value as it is given, or one from the site's observations."""

import logging
import math
from typing import TYPE_CHECKING

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.thresholds import Threshold
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.roles import by_level
from hybridcast.data.splits import rows_of
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows

if TYPE_CHECKING:
    from hybridcast.data.info import DatasetInfo

log = logging.getLogger(__name__)
MIN_YEARS = 5
# A year counts towards a return level if this share of its steps is observed.
MIN_COVERAGE = 0.8
Levels = dict[Threshold, np.ndarray]  # Each is (site, target), and NaN where there is no such event.


def thresholded_targets(index: Index, data: DataSettings) -> dict[Threshold, list[int]]:
    """Return each threshold with the channels of the targets that it is given for."""
    targets, channels = index.roles.targets, dict[Threshold, list[int]]()
    for name, entries in by_level(data.thresholds, targets).items():
        if name not in targets:
            raise UserError(f"data.thresholds names {name}, which is not a target. {did_you_mean(name, targets)}")
        for threshold in dict.fromkeys(map(Threshold.of, entries)):
            if threshold.is_fitted and index.domain.dims:
                raise UserError(f"data.thresholds.{name}: {threshold.label} is for sites. For maps, give a value.")
            channels.setdefault(threshold, []).append(targets.index(name))
    return channels


def annual_maxima(values: np.ndarray, times: np.ndarray, time_axis: TimeAxis) -> np.ndarray:
    """Return the largest value of each well-observed year. Years count from the first time, as water years may."""
    years = (times - times[0] + time_axis.duration / 2) // time_axis.year
    starts = np.flatnonzero(np.diff(years, prepend=-1))
    observed = np.add.reduceat(np.isfinite(values), starts, dtype=int)
    return np.fmax.reduceat(values, starts)[observed * time_axis.duration >= MIN_COVERAGE * time_axis.year]


def return_level(maxima: np.ndarray, years: float) -> float:
    """Return the level that one annual maximum in so many exceeds, by a Gumbel fit with L-moments (Hosking 1990)."""
    count = len(maxima)
    if count < MIN_YEARS:
        return math.nan
    second_moment = np.sort(maxima) @ (2 * np.arange(count) + 1 - count) / (count * (count - 1))
    scale = second_moment / math.log(2)
    return float(maxima.mean() - scale * (np.euler_gamma + math.log(-math.log(1 - 1 / years))))


def _site_level(store: ArrayStore, rows: np.ndarray, channel: int, threshold: Threshold) -> float:
    """Fit a level on some rows of one site. One that every value reaches, as 0 in a dry river, defines no event."""
    values = store.values[rows, channel].astype(float)
    known = values[np.isfinite(values)]
    if not known.size:
        return math.nan
    if threshold.kind == "quantile":
        level = float(np.quantile(known, threshold.number))
    else:
        level = return_level(annual_maxima(values, store.index.times[rows], store.index.time_axis), threshold.number)
    is_rare = level < known.max() if threshold.low else level > known.min()
    return level if is_rare else math.nan


def fit_event_levels(store: ArrayStore, training: np.ndarray, data: DataSettings) -> dict[str, np.ndarray]:
    """Return the (site, target) levels of quantiles and return periods in the `training` rows, by their labels."""
    index, fitted = store.index, {}
    for threshold, channels in thresholded_targets(index, data).items():
        if threshold.is_fitted:
            levels = fitted[threshold.label] = np.full((len(index.model_sites), len(index.roles.targets)), np.nan, "f4")
            for site, span in enumerate(index.model_site_rows()):
                rows = span.start + np.flatnonzero(training[span])
                levels[site, channels] = [_site_level(store, rows, channel, threshold) for channel in channels]
    return fitted


def event_levels(store: ArrayStore, windows: Windows, info: "DatasetInfo", data: DataSettings) -> Levels:
    """Return the levels at which the sites of some windows are scored, which are those of the model's `info`.

    One that it lacks is fitted on the training split or, at a site where that has no observation, on the whole record.
    """
    index, stored, levels = store.index, info.event_levels, Levels()
    positions, site_rows = {site: position for position, site in enumerate(info.sites)}, index.site_rows()
    has_untrained, lacking = False, dict[str, list[str]]()
    for threshold, channels in thresholded_targets(index, data).items():
        table = levels[threshold] = np.full((len(index.sites), len(index.roles.targets)), np.nan, "f4")
        if not threshold.is_fitted:
            table[:, channels] = threshold.number
            continue
        training = rows_of(index, info.segments, "train")
        for site in np.unique(index.site_of[windows.first]):
            if threshold.label in stored and index.known_as[site] in positions:
                table[site, channels] = stored[threshold.label][positions[index.known_as[site]], channels]
            rows = np.arange(site_rows[site].start, site_rows[site].stop)
            for channel in (each for each in channels if np.isnan(table[site, each])):
                is_trained = np.isfinite(store.values[rows[training[rows]], channel]).any()
                table[site, channel] = _site_level(store, rows[training[rows] | ~is_trained], channel, threshold)
                if np.isnan(table[site, channel]):
                    lacking.setdefault(threshold.label, []).append(index.sites[site])
                elif not is_trained:
                    has_untrained = True
    if has_untrained:
        log.warning(
            "Where training has no level of data.thresholds for a site, as for one that is held out, the level comes "
            "from the site's whole record, which includes the values that are scored."
        )
    for label, sites in lacking.items():
        log.warning(
            f"The events of {label} are not scored at {listing(dict.fromkeys(sites))}. A level must be one that some "
            f"values don't reach, and a return period needs {MIN_YEARS} years that are {MIN_COVERAGE:.0%} observed."
        )
    return levels
