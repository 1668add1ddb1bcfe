"""Choosing the one trajectory that a figure shows, of the forecasts and of the truth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.trajectories import TRAJECTORY, Trajectory
from hybridcast.data.store import ArrayStore
from hybridcast.evaluation.references import TIMES, find_coordinate
from hybridcast.io.sites.stations import as_text


def chosen_label(labels: Sequence[str], pattern: str | None) -> str:
    """Return the first label that matches the setting `trajectory`, or the first of all if it is not given."""
    for label in labels:
        if not pattern or Trajectory.of_label(label).matches(pattern):
            return label
    raise UserError(f"trajectory={pattern} is not among the labels. {did_you_mean(str(pattern), labels)}")


def of_one_trajectory(forecast: xr.Dataset, pattern: str | None) -> tuple[xr.Dataset, str]:
    """Return one trajectory's forecasts, and its label. A file without trajectories is returned with an empty label."""
    if TRAJECTORY not in forecast.dims:
        return forecast, ""
    labels = as_text(forecast[TRAJECTORY].to_numpy())
    label = chosen_label(labels, pattern)
    own = forecast.isel({TRAJECTORY: labels.index(label)}, drop=True)
    if (start := find_coordinate(own, TIMES)) is None:
        return own, label
    maps = next(each for each in own.values() if start in each.dims)
    maps = maps.isel(lead_time=0, missing_dims="ignore")
    held = maps.notnull().any([dim for dim in maps.dims if dim != start]).compute(scheduler="synchronous").to_numpy()
    if not held.any():
        raise UserError(
            f"The trajectory {label} has no forecast at these starts. Choose others, or another trajectory."
        )
    return own.isel({start: held}), label


def truth_of(store: ArrayStore, pattern: str | None) -> ArrayStore:
    """Return the store of one trajectory, as if the files held no other."""
    index = store.index
    if not (index.has_trajectories and index.domain.dims):  # Series have a site for each trajectory.
        return store
    matches = [position for position, each in enumerate(index.trajectories) if pattern and each.matches(pattern)]
    if not matches:
        raise UserError(
            f"data.path has several trajectories{f', and none is {pattern}' if pattern else ''}. Name the truth's, as "
            f"in trajectory={index.sites[0]}. {did_you_mean(pattern or '', index.sites)}"
        )
    rows = index.site_rows()[matches[0]]
    times, present = index.times[rows], index.present[rows]
    lone = replace(index, sites=("",), trajectories=(), originals=None, statics=index.statics[matches[:1]])
    lone = replace(lone, times=times, present=present, site_of=np.zeros(len(times), int))
    return ArrayStore.in_memory(lone, store.values[rows], store.folder)
