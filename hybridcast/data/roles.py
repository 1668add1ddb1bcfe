"""Which variables a run uses, and as what. Here, and only here, names become channels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import DataSettings

T = TypeVar("T")
ROLES = ("targets", "inputs", "forcings", "statics")
KEYS = (*ROLES, "diagnostics")
# Before the name of an input that comes from a coarser grid.
COARSE = "coarse_"


@dataclass(frozen=True)
class Roles:
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    forcings: tuple[str, ...] = ()
    statics: tuple[str, ...] = ()
    diagnostics: tuple[str, ...] = ()  # The last of the targets, which a model never sees.

    @property
    def state(self) -> tuple[str, ...]:
        """The targets whose past a forecast sees."""
        return self.targets[: len(self.targets) - len(self.diagnostics)]

    def as_keys(self) -> dict[str, list[str]]:
        """The `data.*` keys that give these roles."""
        return {role: list(self.state if role == "targets" else getattr(self, role)) for role in KEYS}

    @property
    def drivers(self) -> tuple[str, ...]:
        """Return the time-varying variables that are not predicted."""
        return self.inputs + self.forcings

    @property
    def varying(self) -> tuple[str, ...]:
        """The time-varying channels, in order."""
        return self.targets + self.inputs + self.forcings

    @property
    def names(self) -> tuple[str, ...]:
        return self.varying + self.statics

    def channels(self, names: tuple[str, ...]) -> slice:
        """Return the channels of `names`, which must follow each other in `varying`."""
        first = self.varying.index(names[0]) if names else 0
        assert self.varying[first : first + len(names)] == names
        return slice(first, first + len(names))


def _asked(data: DataSettings) -> dict[str, list[str]]:
    asked = {role: list(getattr(data, role)) for role in KEYS}
    if data.diagnostics and not data.horizon:  # With nothing to forecast, the state is simply known.
        state = [name for name in data.targets if name not in data.diagnostics]
        asked |= {"targets": [], "inputs": list(dict.fromkeys([*state, *data.inputs]))}
    if data.coarse:
        asked["inputs"] = [COARSE + name.removeprefix(COARSE) for name in asked["inputs"]]
    return asked


def names_to_read(data: DataSettings) -> list[str] | None:
    """None stands for all of them."""
    asked = _asked(data)
    driven = data.diagnostics and (data.coarse or data.series or (not data.horizon and asked["inputs"] + data.forcings))
    if not asked["targets"] and not driven:
        return None
    named = [name for names in asked.values() for name in names]
    flags = [rule.flag for name, rule in data.quality.items() if rule and name in named]
    return list(dict.fromkeys(named + flags))


def by_level(settings: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """What is set for a variable on levels, such as `t`, holds for each level that has no setting of its own."""
    levels = {
        key: [name for name in names if key not in names and re.fullmatch(rf"{re.escape(key)}_-?[\d.]+", name)]
        for key in settings
    }
    shared = {name: value for key, value in settings.items() for name in levels[key]}
    return shared | {key: value for key, value in settings.items() if not levels[key]}


def available(tidy: xr.Dataset) -> list[str]:
    return [str(name) for name in tidy.attrs.get("available", tidy.data_vars)]


def assign_roles(tidy: xr.Dataset, data: DataSettings) -> Roles:
    chosen = {role: _expand(tidy, role, names) for role, names in _asked(data).items()}
    if data.coarse and not chosen["inputs"]:
        chosen["inputs"] = tuple(str(name) for name in tidy.data_vars if str(name).startswith(COARSE))
    chosen["targets"] = tuple(name for name in chosen["targets"] if name not in chosen["diagnostics"])
    taken = {name for names in chosen.values() for name in names} | {q.flag for q in data.quality.values() if q}
    taken |= {str(name) for name in tidy.data_vars if data.coarse and str(name).startswith(COARSE)}
    free = tuple(str(name) for name in tidy.data_vars if "time" in tidy[name].dims and name not in taken)
    if chosen["diagnostics"] and not data.horizon:
        chosen["inputs"] = chosen["inputs"] or (() if chosen["forcings"] or data.series else free)
    elif not chosen["targets"]:
        if not free:
            raise UserError(f"Nothing in data.path is left to predict: no other of {listing(tidy)} varies in time.")
        chosen["targets"] = free
    if data.horizon:  # A forecast sees the targets' past in any case.
        chosen["inputs"] = tuple(name for name in chosen["inputs"] if name not in chosen["targets"])
    seen: dict[str, str] = {}
    for role, names in chosen.items():
        for name in names:
            if seen.setdefault(name, role) != role:
                leak = (
                    " The model would be shown its answer." if seen[name] == "targets" or role == "diagnostics" else ""
                )
                raise UserError(f"{name} is in both data.{seen[name]} and data.{role}.{leak} Keep it in one of them.")
    return Roles(**chosen | {"targets": chosen["targets"] + chosen["diagnostics"]})


def _expand(tidy: xr.Dataset, role: str, asked: list[str]) -> tuple[str, ...]:
    """The asked names, with a variable that has levels standing for each of them."""
    names: list[str] = []
    for name in asked:
        levels = [str(level) for level in tidy.data_vars if tidy[level].attrs.get("family") == name]
        if name not in tidy.data_vars and not levels:
            raise UserError(f"data.{role} names {name}, which the files lack. {did_you_mean(name, available(tidy))}")
        names += [name] if name in tidy.data_vars else levels
    for name in names:
        if role == "statics" and tidy[name].sizes.get("time", 1) > 1 and not _constant_in_time(tidy[name]):
            raise UserError(f"data.statics names {name}, which varies in time. List it in data.forcings.")
        if role != "statics" and "time" not in tidy[name].dims:
            raise UserError(f"data.{role} names {name}, which has no time axis. List it in data.statics.")
    return tuple(dict.fromkeys(names))


def static_values(variable: xr.DataArray) -> xr.DataArray:
    """A static may come with a time axis: the CDS repeats it at every time, and a long table in every row."""
    return variable.max("time") if "time" in variable.dims else variable


def _constant_in_time(variable: xr.DataArray) -> bool:
    return not (variable.max("time") > variable.min("time")).any()
