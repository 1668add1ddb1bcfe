"""Converting totals and means since the start of a forecast into the values between one lead and the next."""

import logging
from collections.abc import Mapping

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import did_you_mean
from hybridcast.core.periods import LENGTH, STAMP, time_method
from hybridcast.core.spacing import commonest
from hybridcast.data.cell_methods import is_amount
from hybridcast.data.roles import SOURCE_NAME, accumulates, is_rain
from hybridcast.data.totals import RAN_ON, RUNNING
from hybridcast.io.forecasts.parts import ISSUE, LEAD, OWN_LEADS
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.maps.periods import since_the_last

log = logging.getLogger(__name__)
STEP = "step"
# So many runs are examined, each at about so many values. Of those, so many must rise for the totals to tell.
RUNS, RUN_VALUES, MIN_RISES = 32, 2**15, 12


def as_lead_totals(archive: xr.Dataset, accumulation: Mapping[str, str]) -> xr.Dataset:
    """Convert running totals into the amount since the previous lead.

    GRIB states which variables are running totals. Otherwise `accumulation` says so or, failing that, the values do.
    """
    for name in map(str, archive):
        array = archive[name]
        leads, starts, method = array.encoding[OWN_LEADS], array.encoding[STEP_STARTS], time_method(array.attrs)
        if not starts and (kind := _kind_of_total(array, accumulation)):
            array = array.assign_attrs({RAN_ON: kind})
            starts, method = dict.fromkeys(leads.tolist() if kind == RUNNING else (), 0), "sum"
        lengths = leads - np.array([starts.get(lead, lead) for lead in leads.tolist()])
        archive = archive.assign({name: _own_parts(array, leads, lengths, method)})
    return archive


def _kind_of_total(array: xr.DataArray, accumulation: Mapping[str, str]) -> str | None:
    """Tell whether a variable is a running total or the amount of each step, if it is either."""
    name, key = array.attrs.get(SOURCE_NAME, str(array.name)), f"data.forecasts.accumulation.{array.name}"
    stated = accumulation.get(str(array.name)) or accumulation.get(name)
    is_total = any(tells(name, array.attrs) for tells in (is_amount, accumulates, is_rain))
    if stated == STEP or not (stated or is_total) or len(array.encoding[OWN_LEADS]) < 2:
        return stated
    rises = _count_rises(array)
    if stated and rises is None:
        log.warning(f"{name} falls from lead to lead, so it is taken for the amount of each step, despite {key}.")
        return STEP
    if not stated and (rises or 0) >= MIN_RISES:
        log.warning(
            f"{name} never falls from lead to lead, so it is taken for a running total. If not, add {key}={STEP}."
        )
        return RUNNING
    return stated or STEP


def note_unknown_totals(accumulation: Mapping[str, str], known: list[str]) -> None:
    for name in sorted(accumulation.keys() - set(known)):
        log.warning(f"data.forecasts.accumulation names {name}, which the archive lacks. {did_you_mean(name, known)}")


def _own_leads(array: xr.DataArray, leads: np.ndarray) -> xr.DataArray:
    return array.sel({LEAD: leads.astype("timedelta64[s]").astype(array[LEAD].dtype)})


def with_running_totals(data: DataSettings, attributes: Mapping[str, Mapping[str, str]]) -> DataSettings:
    """State in the settings which totals were found to run on, since a single run may be too short to show it."""
    kinds = {name: own[RAN_ON] for name, own in attributes.items() if RAN_ON in own}
    if not kinds or data.forecasts is None:
        return data
    forecasts = data.forecasts.model_copy(update={"accumulation": data.forecasts.accumulation | kinds})
    return data.model_copy(update={"forecasts": forecasts})


def _count_rises(array: xr.DataArray) -> int | None:
    """Count how often an amount grows from lead to lead. Return None if it falls by more than packing explains."""
    array = _own_leads(array, array.encoding[OWN_LEADS])
    others = [dim for dim in array.dims if dim not in (ISSUE, LEAD)]
    every = int(np.ceil((array.size / array.sizes[ISSUE] / RUN_VALUES) ** (1 / max(1, len(others)))))
    array = array.isel(dict.fromkeys(others, slice(None, None, every)))
    rises = 0
    for issue in np.unique(np.linspace(0, array.sizes[ISSUE] - 1, RUNS).astype(int)):
        values = array.isel({ISSUE: issue}).load().transpose(LEAD, ...).to_numpy()
        change, noise = np.diff(np.abs(values), axis=0), 2e-3 * np.fmax.reduce(np.abs(values), axis=None)
        if (change < -noise).any():
            return None
        rises += int(np.count_nonzero(change > noise))
    return rises


def _own_parts(array: xr.DataArray, leads: np.ndarray, lengths: np.ndarray, method: str | None) -> xr.DataArray:
    """Return each lead's value for the period since the previous lead. `lengths` are the given values' periods."""
    if not lengths.any():
        return array
    # The total at the start of a forecast is of no time at all.
    leads, lengths = leads[lengths > 0], lengths[lengths > 0]
    totals = _own_leads(array, leads).chunk({dim: "auto" if dim in (ISSUE, "site") else -1 for dim in array.dims})
    totals = totals.transpose(LEAD, ...)
    parts, lengths = since_the_last(str(array.name), totals.data, method, leads, lengths)
    periods = {STAMP: "end", LENGTH: str(commonest(lengths)[0]), "cell_methods": f"time: {method}"}
    return totals.copy(data=parts).reindex({LEAD: array[LEAD]}).transpose(*array.dims).assign_attrs(periods)
