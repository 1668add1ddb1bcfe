"""Maps in the units of the site records that a model was trained on, which they seldom have."""

import logging
from typing import Literal

import xarray as xr

from hybridcast.data.clock import Clock, to_seconds
from hybridcast.data.description import Description
from hybridcast.data.maps.names import same_units
from hybridcast.data.quantities import SOURCE_NAME, accumulates, is_rain
from hybridcast.data.resampling import check_totals
from hybridcast.errors import UserError
from hybridcast.hybrid.units import Conversion, conversion, rescaling
from hybridcast.physics.process import Quantity

log = logging.getLogger(__name__)


def _of_totals_and_rates(variable: xr.DataArray, trained: str, native: Clock, step: Clock) -> Conversion | None:
    """From totals of the files' steps to a rate, or from a rate of rain to totals of the model's step."""
    name, given = variable.attrs.get(SOURCE_NAME, str(variable.name)), variable.attrs["units"]
    rain, totals = is_rain(name, variable.attrs), accumulates(name, variable.attrs)
    substance: Literal["water"] | None = "water" if rain else None
    if not (rain or totals) or native.months:  # ERA5's monthly "totals" are those of a mean day.
        return None
    if change := conversion(given, Quantity(trained, substance=substance), native.duration):
        return change if totals or not change.per_step else None
    back = conversion(trained, Quantity(given, substance=substance), step.duration)
    return Conversion(1 / back.scale) if back and not totals else None


def in_trained_units(tidy: xr.Dataset, description: Description, names: tuple[str, ...], native: Clock) -> xr.Dataset:
    for name in names:
        variable, trained = tidy[name], description.units(name)
        given = str(variable.attrs.get("units", ""))
        if not trained or not given or same_units(trained, given):
            continue
        change = rescaling(given, trained) or _of_totals_and_rates(variable, trained, native, description.clock)
        if change is None:
            raise UserError(f"{name} is in {given} here, and the model was trained on {trained}. Convert it first.")
        if (change.scale, change.offset) != (1, 0):
            log.info(f"{name} is converted from {given}{f' in {native.span()}' * change.per_step} to {trained}.")
        attributes = variable.attrs | {"units": trained}
        if change.per_step:
            check_totals(variable, to_seconds(tidy["time"].to_numpy())[0], native)
            attributes = {"units": trained}  # It is a rate now, and so not to be summed.
        tidy = tidy.assign({name: (variable.dims, variable.data * change.scale + change.offset, attributes)})
    return tidy
