"""Checks of an archive's values: whether they are like those of training, and whether they are forecasts."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from hybridcast.core.errors import UserError, counted
from hybridcast.data.forecasts.streams import member_mean
from hybridcast.data.forecasts.variables import ForecastVariable
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import ArrayStore

log = logging.getLogger(__name__)
# A check reads about so many values.
SAMPLE = 2**20
# Forecasts are in doubt if their mean lies so many deviations off, or if so many runs vary by less than that share.
FAR, MANY_RUNS, SMALL_SHARE = 10, 100, 0.01
# A copy of the observations equals them in this share of their distinct values, of which there are at least so many.
COPIED_SHARE, MIN_DISTINCT = 0.9, 20


def note_other_units(store: ArrayStore, usual: Mapping[str, Statistics]) -> None:
    """Warn of forecasts that are of another size than the `usual` values, as kelvins are beside degrees Celsius."""
    if not (forecasts := store.forecasts):
        return
    for name in (each for each in forecasts.members if each in usual and usual[each].span is not None):
        member = forecasts.values[:, :, :, forecasts.channels(name).start]
        runs = member[:, :: math.ceil(member.size / SAMPLE)]
        if not len(values := runs[~np.isnan(runs)]):
            continue
        centre, deviation = 0.0 if usual[name].transform else usual[name].mean, math.sqrt(usual[name].variance)
        is_far = abs(values.mean() - centre) > FAR * deviation
        if is_far or (runs.shape[1] >= MANY_RUNS and values.std() < SMALL_SHARE * deviation):
            log.warning(
                f"The forecasts of {name} lie from {values.min():.4g} to {values.max():.4g}, where training's values "
                f"lie around {centre:.4g} ± {deviation:.2g}. If their units differ, they are converted once both are "
                "stated, by the files or in data.forecasts.units.NAME and data.units.NAME."
            )


def note_other_members(store: ArrayStore, trained: Mapping[str, ForecastVariable]) -> None:
    """Warn of ensembles that have another size than those which a model learned to post-process."""
    for name, count in store.forecasts.members.items() if store.forecasts and trained else ():
        if name in store.index.roles.targets and count != trained[name].members:
            log.warning(
                f"data.forecasts has {counted(count, 'member')} of {name}, and training had {trained[name].members}. "
                "The forecast may be less well calibrated."
            )


def refuse_copied_observations(store: ArrayStore, training: np.ndarray) -> None:
    """Refuse a further predictor that repeats a target's observations in the `training` rows. Warn if its own does."""
    forecasts, index = store.forecasts, store.index
    if not forecasts or not forecasts.targets:
        return
    for name, members in forecasts.members.items():
        rows = np.flatnonzero(training)
        rows = rows[:: math.ceil(len(rows) * members * index.domain.weights.size / SAMPLE)]
        valid = index.times[rows, None]
        values = member_mean(forecasts.read(name, index.site_of[rows], index.time_axis.advance(valid, -1), valid))
        for channel, target in enumerate(index.roles.targets):
            if not _is_copy(values.ravel(), store.values[rows, channel].ravel()):
                continue
            fault = f"In data.forecasts, {name} equals the observations of {target} that it is meant to forecast."
            if name not in forecasts.targets:
                raise UserError(f"{fault} List the true predictors in data.forecasts.predictors, which may be [].")
            log.warning(f"{fault} The scores will flatter. Name the true forecast in data.forecasts.names.{target}.")


def _is_copy(values: np.ndarray, observed: np.ndarray) -> bool:
    """Count each distinct observation once, since true forecasts equal some often, such as no rain."""
    both = ~np.isnan(values + observed)
    distinct, first = np.unique(observed[both], return_index=True)
    return len(distinct) >= MIN_DISTINCT and np.isclose(values[both][first], distinct, 1e-6).mean() >= COPIED_SHARE
