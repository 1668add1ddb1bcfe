"""Totals and means that run on from the start of a forecast, turned into those of each lead's own period."""

import logging
from collections.abc import Mapping

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.periods import LENGTH, STAMP, time_method
from hybridcast.core.spacing import commonest
from hybridcast.data.cell_methods import is_amount
from hybridcast.data.roles import SOURCE_NAME, accumulates, is_rain
from hybridcast.io.forecasts.parts import ISSUE, LEAD, OWN_LEADS
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.maps.periods import since_the_last

log = logging.getLogger(__name__)
RUNNING = "running"
# So many runs are examined, each at about so many values. Of those, so many must rise for the totals to tell.
RUNS, RUN_VALUES, MIN_RISES = 32, 2**15, 12


def as_lead_totals(archive: xr.Dataset, accumulation: Mapping[str, str]) -> xr.Dataset:
    """Give each lead its own part of what runs on. GRIB says which variables do, and else their values or the key."""
    for name in map(str, archive):
        variable = archive.variables[name]
        own_name, leads = variable.attrs.get(SOURCE_NAME, name), variable.encoding[OWN_LEADS]
        starts, method = variable.encoding[STEP_STARTS], time_method(variable.attrs)
        stated = accumulation.get(name) or accumulation.get(own_name)
        if stated == RUNNING or (not stated and not starts and runs_on(archive[name])):
            starts, method = dict.fromkeys(leads.tolist(), 0), "sum"
        if starts and stated != "step":
            lengths = leads - np.array([starts.get(lead, lead) for lead in leads.tolist()])
            archive = archive.assign({name: _own_parts(archive[name], leads, lengths, method)})
    return archive


def check_accumulation(accumulation: Mapping[str, str], known: list[str]) -> None:
    if unknown := accumulation.keys() - set(known):
        name = min(unknown)
        raise UserError(
            f"data.forecasts.accumulation names {name}, which the archive lacks. {did_you_mean(name, known)}"
        )


def _own_leads(array: xr.DataArray, leads: np.ndarray) -> xr.DataArray:
    return array.sel({LEAD: leads.astype("timedelta64[s]").astype(array[LEAD].dtype)})


def runs_on(array: xr.DataArray) -> bool:
    """Tell whether an amount grows from lead to lead, and never falls by more than packing can explain."""
    name, leads = array.attrs.get(SOURCE_NAME, str(array.name)), array.encoding[OWN_LEADS]
    if len(leads) < 2 or not any(tells(name, array.attrs) for tells in (is_amount, accumulates, is_rain)):
        return False
    array = _own_leads(array, leads)
    others = [dim for dim in array.dims if dim not in (ISSUE, LEAD)]
    every = int(np.ceil((array.size / array.sizes[ISSUE] / RUN_VALUES) ** (1 / max(1, len(others)))))
    array = array.isel(dict.fromkeys(others, slice(None, None, every)))
    rises = 0
    for issue in np.unique(np.linspace(0, array.sizes[ISSUE] - 1, RUNS).astype(int)):
        values = array.isel({ISSUE: issue}).load().transpose(LEAD, ...).to_numpy()
        change, noise = np.diff(values, axis=0), 2e-3 * np.fmax.reduce(np.abs(values), axis=None)
        if (change < -noise).any():
            return False
        rises += np.count_nonzero(change > noise)
    return bool(rises >= MIN_RISES)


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
