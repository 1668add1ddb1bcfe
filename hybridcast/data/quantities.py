"""What a variable's name and attributes say of it: whether it accumulates, and between which values it lies."""

import re
from collections.abc import Mapping

from hybridcast.core.units import same_units
from hybridcast.io.maps.names import short_name

# The attribute that keeps what its file calls a variable that has been renamed.
SOURCE_NAME = "source_name"
# The attribute of a variable whose values are taken to be the totals of the files' steps.
STEP_TOTAL = "step_total"
Bounds = tuple[float | None, float | None]
# ERA5's totals over the hour before each time, in metres of water or in J m-2.
FALLING = ("tp", "cp", "lsp", "sf")
ACCUMULATED = (*FALLING, "ro", "e", "pev", "tisr", "tsr", "ttr", "ssr", "str", "ssrd", "strd", "slhf", "sshf")
NEVER_NEGATIVE = ("ro", "tisr", "tsr", "ssr", "ssrd", "strd", "sd", "tcw", "tcwv", "cape", "si10", "swh")
FLOWS = ("discharge", "streamflow")
FRACTIONS = ("tcc", "lcc", "mcc", "hcc", "cc", "siconc")
RAIN = re.compile(r"pr|prcp|precip|rain(fall)?|(total_)?precipitation(_\d+hr|_amount|_flux)?|lwe_\w*precipitation\w*")


def accumulates(name: str, attributes: Mapping[str, str]) -> bool:
    """Return whether each value is a total over its time step."""
    name = attributes.get(SOURCE_NAME, name)
    if STEP_TOTAL in attributes:
        return True
    if attributes.get("GRIB_stepType") == "accum" or "time: sum" in attributes.get("cell_methods", ""):
        return True
    if name == "total_precipitation_6hr":  # WeatherBench 2's, whose 12- and 24-hour totals overlap.
        return True
    if short_name(name) not in ACCUMULATED:
        return False
    if units := attributes.get("units"):
        return any(same_units(units, each) for each in ("m", "mm", "J m-2"))
    return name == "tp" or "_" in name  # Without units, a name as short as `e` may be anything.


def is_rain(name: str, attributes: Mapping[str, str]) -> bool:
    named = RAIN.fullmatch(name.lower()) or RAIN.fullmatch(attributes.get("standard_name", ""))
    return bool(named) or short_name(name) in FALLING


def usual_bounds(name: str, attributes: Mapping[str, str]) -> Bounds:
    """Guess the quantity's physical bounds. They apply only if the training data keeps to them."""
    short = re.sub(r"_\d+$", "", short_name(name))
    units = attributes.get("units", "")
    if short in FRACTIONS or units == "(0 - 1)" or "area_fraction" in attributes.get("standard_name", ""):
        return 0.0, (100.0 if same_units(units, "%") else 1.0)
    if short in (*NEVER_NEGATIVE, *FLOWS) or is_rain(name, attributes):
        return 0.0, None
    return None, None
