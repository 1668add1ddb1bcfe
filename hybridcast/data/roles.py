"""The variables of a run: their roles, their channels, and what their names and attributes say of them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import xarray as xr

from hybridcast.core.categories import CLASSES
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import POSITION_UNITS
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.time_axis import DAY
from hybridcast.core.units import conversion, rescaling, same_units
from hybridcast.io.maps.names import short_name
from hybridcast.io.sites.products import without_product

T = TypeVar("T")
ROLES = ("targets", "inputs", "forcings", "statics")
KEYS = (*ROLES, "diagnostics")
# The prefix of an input that comes from a coarser grid.
COARSE = "coarse_"
# The attribute that keeps what its file calls a variable that has been renamed.
SOURCE_NAME = "source_name"
# The attribute of a variable whose values are taken to be the totals of the files' steps.
STEP_TOTAL = "step_total"
# The attribute of an index that names the variable whose mean over a box it is.
MEAN_OF = "box_mean_of"
# The attribute of a map that is the same in every cell, since its variable depends on time alone.
UNIFORM = "uniform"
# What `data.ustar_threshold` reads: the friction velocity, and the temperature and light by which it is estimated.
USTAR_VARIABLES = ("ustar", "ta", "sw_in")
Bounds = tuple[float | None, float | None]
# ERA5's totals over the hour before each time, in metres of water or in J m-2.
FALLING = ("tp", "cp", "lsp", "sf")
ACCUMULATED = (*FALLING, "ro", "e", "pev", "tisr", "tsr", "ttr", "ssr", "str", "ssrd", "strd", "slhf", "sshf")
NEVER_NEGATIVE = ("ro", "tisr", "tsr", "ssr", "ssrd", "strd", "sd", "tcw", "tcwv", "cape", "si10", "swh")
FLOWS = ("discharge", "streamflow")
FRACTIONS = ("tcc", "lcc", "mcc", "hcc", "cc", "siconc")
RAIN = re.compile(r"pr|prcp|precip|rain(fall)?|(total_)?precipitation(_\d+hr|_amount|_flux)?|lwe_\w*precipitation\w*")
# Words in a name that mean discharge, and those that do if the unit doesn't say otherwise: `q` is humidity too.
DISCHARGE = re.compile(r"discharge|stream_?flow|runoff|river_?flow|water_volume_transport")
MAYBE_DISCHARGE = re.compile(r"(?<![a-z])((in|out)?flow|q(obs|sim|mm)?)(?![a-z])")


@dataclass(frozen=True)
class Roles:
    """The names of a run's variables, by what a model does with them."""

    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    forcings: tuple[str, ...] = ()
    statics: tuple[str, ...] = ()
    diagnostics: tuple[str, ...] = ()  # The last of the targets, which a model never sees.

    @property
    def state(self) -> tuple[str, ...]:
        """Return the targets whose past a forecast sees."""
        return self.targets[: len(self.targets) - len(self.diagnostics)]

    def as_keys(self) -> dict[str, list[str]]:
        """Return the `data.*` keys that give these roles."""
        return {role: list(self.state if role == "targets" else getattr(self, role)) for role in KEYS}

    @property
    def drivers(self) -> tuple[str, ...]:
        """Return the time-varying variables that are not predicted."""
        return self.inputs + self.forcings

    @property
    def varying(self) -> tuple[str, ...]:
        """Return the time-varying variables, in the order of their channels."""
        return self.targets + self.drivers

    @property
    def names(self) -> tuple[str, ...]:
        return self.varying + self.statics

    def channels(self, names: tuple[str, ...]) -> slice:
        """Return the channels of `names`, which must follow each other in `varying`."""
        first = self.varying.index(names[0]) if names else 0
        assert self.varying[first : first + len(names)] == names
        return slice(first, first + len(names))


def _requested_names(data: DataSettings) -> dict[str, list[str]]:
    requested = {role: list(getattr(data, role)) for role in KEYS}
    if data.diagnostics and data.horizon == 0:  # With nothing to forecast, the state is simply known.
        state = [name for name in data.targets if name not in data.diagnostics]
        requested |= {"targets": [], "inputs": list(dict.fromkeys([*state, *data.inputs]))}
    if data.coarse:
        requested["inputs"] = [COARSE + name.removeprefix(COARSE) for name in requested["inputs"]]
    return requested


def names_to_read(data: DataSettings) -> list[str] | None:
    """Return the variables to read from the files, or None if the roles call for all of them."""
    requested = _requested_names(data)
    has_drivers = data.coarse or data.series or (data.horizon == 0 and (requested["inputs"] or data.forcings))
    if not requested["targets"] and not (data.diagnostics and has_drivers):
        return None
    named = [name for names in requested.values() for name in names]
    flags = [rule.flag for name, rule in data.quality.items() if rule and name in named]
    turbulence = USTAR_VARIABLES if data.ustar_threshold is not None else ()
    return list(dict.fromkeys([*named, *flags, *turbulence]))


def unused_names(data: DataSettings) -> list[str]:
    """Return the entries of `data.names` that have no effect, because the run asks for no variable of that name."""
    read = names_to_read(data) or []
    read += [name.removeprefix(COARSE) for name in read]
    if read:  # Positions and the maps behind indices are read beside the variables that have roles.
        read += [*POSITION_UNITS, *(index.variable for index in data.indices.values() if index.variable)]
    return [name for name in by_level(data.names, read) if name not in read]


def required_channels(roles: Roles, data: DataSettings) -> slice:
    """Return the channels in which a map must have at least one value for its time step to count as present."""
    return roles.channels(roles.drivers if data.horizon == 0 and roles.drivers else roles.state)


def by_level(settings: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """Apply the setting of a variable on levels, such as `t`, to each of its levels that has none of its own."""
    levels = {
        key: [name for name in names if key not in names and re.fullmatch(rf"{re.escape(key)}_-?[\d.]+", name)]
        for key in settings
    }
    shared = {name: value for key, value in settings.items() for name in levels[key]}
    return shared | {key: value for key, value in settings.items() if not levels[key]}


def available(tidy: xr.Dataset) -> list[str]:
    """Return the names of all variables in the files, including those that were not read."""
    return [str(name) for name in tidy.attrs.get("available", tidy.data_vars)]


def assign_roles(tidy: xr.Dataset, data: DataSettings) -> Roles:
    """Resolve the `data.*` keys against the files. Variables that no key names fill an empty role."""
    chosen = {role: _expand(tidy, role, names) for role, names in _requested_names(data).items()}
    variables = [str(name) for name in tidy.data_vars]
    coarse = tuple(name for name in variables if data.coarse and name.startswith(COARSE))
    chosen["inputs"] = chosen["inputs"] or coarse
    chosen["targets"] = tuple(name for name in chosen["targets"] if name not in chosen["diagnostics"])
    flags = [rule.flag for rule in data.quality.values() if rule]
    taken = set().union(*chosen.values(), flags, coarse)
    unassigned = tuple(name for name in variables if "time" in tidy[name].dims and name not in taken)
    if chosen["diagnostics"] and data.horizon == 0:
        if not (chosen["inputs"] or chosen["forcings"] or data.series):
            chosen["inputs"] = unassigned
    elif not chosen["targets"]:
        if not unassigned:
            raise UserError(f"Nothing in data.path is left to predict: no other of {listing(tidy)} varies in time.")
        chosen["targets"] = unassigned
    if data.horizon != 0:  # A forecast sees the targets' past in any case.
        chosen["inputs"] = tuple(name for name in chosen["inputs"] if name not in chosen["targets"])
    _check_one_role_each(chosen)
    chosen["targets"] += chosen["diagnostics"]
    return Roles(**chosen)


def _check_one_role_each(chosen: Mapping[str, tuple[str, ...]]) -> None:
    for (role, names), (other_role, other_names) in combinations(chosen.items(), 2):
        if shared := [name for name in other_names if name in names]:
            is_predicted = role == "targets" or other_role == "diagnostics"
            leak = " The model would be shown its answer." if is_predicted else ""
            raise UserError(f"{shared[0]} is in both data.{role} and data.{other_role}.{leak} Keep it in one of them.")


def _expand(tidy: xr.Dataset, role: str, requested: list[str]) -> tuple[str, ...]:
    """Return the requested names, with each variable on levels replaced by its levels."""
    names: list[str] = []
    for name in requested:
        levels = [str(level) for level in tidy.data_vars if tidy[level].attrs.get("family") == name]
        if name not in tidy.data_vars and not levels:
            raise UserError(f"data.{role} names {name}, which the files lack. {did_you_mean(name, available(tidy))}")
        names += [name] if name in tidy.data_vars else levels
    for name in names:
        if role == "statics" and not is_constant_in_time(tidy[name]):
            raise UserError(f"data.statics names {name}, which varies in time. List it in data.forcings.")
        if role != "statics" and "time" not in tidy[name].dims:
            raise UserError(f"data.{role} names {name}, which has no time axis. List it in data.statics.")
        if role != "statics" and CLASSES in tidy[name].attrs:
            raise UserError(f"data.{role} names {name}, which holds text. Only a static can be a category.")
    return tuple(dict.fromkeys(names))


def static_values(variable: xr.DataArray) -> xr.DataArray:
    """Drop a static's time axis. The CDS repeats a static at every time, and a long table in every row."""
    return variable.max("time") if "time" in variable.dims else variable


def is_constant_in_time(variable: xr.DataArray) -> bool:
    return variable.sizes.get("time", 1) <= 1 or not (variable.max("time") > variable.min("time")).any()


def accumulates(name: str, attributes: Mapping[str, str]) -> bool:
    """Return whether each value is a total over its time step."""
    name = without_product(attributes.get(SOURCE_NAME, name), attributes)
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
    name = without_product(name, attributes)
    matches = RAIN.fullmatch(name.lower()) or RAIN.fullmatch(attributes.get("standard_name", ""))
    return bool(matches) or short_name(name) in FALLING


def is_discharge(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell a river's flow by its names, or by a unit of volume per time."""
    words = " ".join([name, *(attributes.get(key, "") for key in (SOURCE_NAME, "standard_name", "long_name"))]).lower()
    units = attributes.get("units", "")
    if DISCHARGE.search(words) or (units and rescaling(units, "m3 s-1")):
        return True
    return bool(MAYBE_DISCHARGE.search(name.lower()) and (not units or conversion(units, "mm day-1", DAY, "water")))


def physical_bounds(name: str, attributes: Mapping[str, str]) -> Bounds:
    """Guess the quantity's physical bounds. They apply only if the training data keeps to them."""
    short = re.sub(r"_\d+$", "", short_name(name))
    units = attributes.get("units", "")
    if short in FRACTIONS or units == "(0 - 1)" or "area_fraction" in attributes.get("standard_name", ""):
        return 0.0, (100.0 if same_units(units, "%") else 1.0)
    if short in (*NEVER_NEGATIVE, *FLOWS) or is_rain(name, attributes):
        return 0.0, None
    return None, None
