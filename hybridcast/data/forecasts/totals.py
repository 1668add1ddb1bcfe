"""Totals and means that run on from the start of a forecast, turned into those of each lead's own period."""

import logging
from collections.abc import Mapping

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.periods import LENGTH, STAMP, time_method
from hybridcast.core.spacing import commonest
from hybridcast.data.cell_methods import is_amount
from hybridcast.data.roles import SOURCE_NAME, accumulates, is_rain
from hybridcast.data.totals import RAN_ON, RUNNING
from hybridcast.io.forecasts.parts import ISSUE, LEAD, OWN_LEADS
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.maps.periods import since_the_last

log = logging.getLogger(__name__)
# So many runs are examined, each at about so many values. Of those, so many must rise for the totals to tell.
RUNS, RUN_VALUES, MIN_RISES = 32, 2**15, 12


def as_lead_totals(archive: xr.Dataset, accumulation: Mapping[str, str]) -> xr.Dataset:
    """Give each lead its own part of what runs on. GRIB says which variables do, and else their values or the key."""
    for name in map(str, archive):
        variable = archive.variables[name]
        own_name, leads = variable.attrs.get(SOURCE_NAME, name), variable.encoding[OWN_LEADS]
        starts, method = variable.encoding[STEP_STARTS], time_method(variable.attrs)
        stated = accumulation.get(name) or accumulation.get(own_name)
        marks = {}
        if not starts and stated != "step" and (stated or is_total(own_name, variable.attrs)):
            rises = count_rises(archive[name])
            if stated and rises is None:
                log.warning(
                    f"{own_name} falls from one lead to the next, so it is taken for the amount of each step, despite "
                    f"data.forecasts.accumulation.{name}={RUNNING}."
                )
            elif stated or (rises or 0) >= MIN_RISES:
                starts, method, marks = dict.fromkeys(leads.tolist(), 0), "sum", {RAN_ON: RUNNING}
        if starts and stated != "step":
            lengths = leads - np.array([starts.get(lead, lead) for lead in leads.tolist()])
            archive = archive.assign({name: _own_parts(archive[name], leads, lengths, method).assign_attrs(marks)})
    return archive


def check_accumulation(accumulation: Mapping[str, str], known: list[str]) -> None:
    if unknown := accumulation.keys() - set(known):
        name = min(unknown)
        raise UserError(
            f"data.forecasts.accumulation names {name}, which the archive lacks. {did_you_mean(name, known)}"
        )


def _own_leads(array: xr.DataArray, leads: np.ndarray) -> xr.DataArray:
    return array.sel({LEAD: leads.astype("timedelta64[s]").astype(array[LEAD].dtype)})


def is_total(name: str, attributes: Mapping[str, str]) -> bool:
    return any(tells(name, attributes) for tells in (is_amount, accumulates, is_rain))


def with_running_totals(data: DataSettings, attributes: Mapping[str, Mapping[str, str]]) -> DataSettings:
    """State in the settings which totals were found to run on, since a single run may be too dry to show it."""
    running = {name: RUNNING for name, own in attributes.items() if RAN_ON in own}
    if not running or data.forecasts is None:
        return data
    forecasts = data.forecasts.model_copy(update={"accumulation": data.forecasts.accumulation | running})
    return data.model_copy(update={"forecasts": forecasts})


def count_rises(array: xr.DataArray) -> int | None:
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
    """Return the values of the periods since each lead before. `lengths` are those of the periods that it has."""
    if not lengths.any():
        return array
    # The total at the start of a forecast is of no time at all.
    leads, lengths = leads[lengths > 0], lengths[lengths > 0]
    totals = _own_leads(array, leads).chunk({dim: "auto" if dim in (ISSUE, "site") else -1 for dim in array.dims})
    totals = totals.transpose(LEAD, ...)
    parts, lengths = since_the_last(str(array.name), totals.data, method, leads, lengths)
    periods = {STAMP: "end", LENGTH: str(commonest(lengths)[0]), "cell_methods": f"time: {method}"}
    return totals.copy(data=parts).reindex({LEAD: array[LEAD]}).transpose(*array.dims).assign_attrs(periods)
