"""New data in the units that a model was trained on."""

import logging
from collections.abc import Mapping

import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.core.units import Conversion, conversion, rescaling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.quantities import SOURCE_NAME, accumulates, is_rain
from hybridcast.data.resampling import check_totals

log = logging.getLogger(__name__)


def _of_totals_and_rates(variable: xr.DataArray, trained: str, native: TimeAxis, step: TimeAxis) -> Conversion | None:
    """From totals of the files' steps to a rate, or from a rate of rain to totals of a `step`."""
    name, given = variable.attrs.get(SOURCE_NAME, str(variable.name)), variable.attrs["units"]
    rain, totals = is_rain(name, variable.attrs), accumulates(name, variable.attrs)
    substance = "water" if rain else None
    if not (rain or totals) or native.months:  # ERA5's monthly "totals" are those of a mean day.
        return None
    if change := conversion(given, trained, native.duration, substance):
        return change if totals or not change.per_step else None
    back = conversion(trained, given, step.duration, substance)
    return Conversion(1 / back.scale) if back and not totals else None


def in_trained_units(
    tidy: xr.Dataset,
    info: DatasetInfo,
    names: tuple[str, ...],
    native: TimeAxis | None = None,
    coarsen: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Convert the named variables, with a notice. Given the files' `native` clock, totals and rates convert too."""
    for name in names:
        variable, trained = tidy[name], info.units(name)
        given = str(variable.attrs.get("units", ""))
        if not trained or not given:
            continue
        change = rescaling(given, trained)
        if change is None and native:
            summed = (coarsen or {}).get(name) == "sum"
            change = _of_totals_and_rates(variable, trained, native, native if summed else info.time_axis)
        if change is None:
            raise UserError(f"{name} is in {given} here, and the model was trained on {trained}. Convert it first.")
        attributes = variable.attrs | {"units": trained}
        if change.per_step and native:
            check_totals(variable, to_seconds(tidy["time"].to_numpy())[0], native)
            given, attributes = f"{given} in {native.span()}", {"units": trained}  # As a rate, it is not to be summed.
        elif not change.changes_values:
            continue
        log.info(f"{name} is converted from {given} to {trained}.")
        tidy = tidy.assign({name: (variable.dims, variable.data * change.scale + change.offset, attributes)})
    return tidy
