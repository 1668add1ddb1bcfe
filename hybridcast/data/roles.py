"""Which variables a run uses, and as what. Here, and only here, names become channels."""

from dataclasses import dataclass

import xarray as xr

from hybridcast.errors import UserError, did_you_mean, listing
from hybridcast.settings import DataSettings

ROLES = ("targets", "inputs", "forcings", "statics")


@dataclass(frozen=True)
class Roles:
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    forcings: tuple[str, ...] = ()
    statics: tuple[str, ...] = ()

    @property
    def varying(self) -> tuple[str, ...]:
        """The time-varying channels, in order."""
        return self.targets + self.inputs + self.forcings

    @property
    def names(self) -> tuple[str, ...]:
        return self.varying + self.statics

    @property
    def known_ahead(self) -> slice:
        """The forcings' channels."""
        return slice(len(self.targets) + len(self.inputs), len(self.varying))


def names_to_read(data: DataSettings) -> list[str] | None:
    """None stands for all of them."""
    if not data.targets:
        return None
    named = [name for role in ROLES for name in getattr(data, role)]
    flags = [rule.flag for name, rule in data.quality.items() if rule and name in named]
    return list(dict.fromkeys(named + flags))


def available(tidy: xr.Dataset) -> list[str]:
    return [str(name) for name in tidy.attrs.get("available", tidy.data_vars)]


def assign_roles(tidy: xr.Dataset, data: DataSettings) -> Roles:
    chosen = {role: _expand(tidy, role, getattr(data, role)) for role in ROLES}
    if not chosen["targets"]:
        taken = {name for names in chosen.values() for name in names} | {q.flag for q in data.quality.values() if q}
        free = tuple(str(name) for name in tidy.data_vars if "time" in tidy[name].dims and name not in taken)
        if not free:
            raise UserError(f"Nothing in data.path is left to predict: no other of {listing(tidy)} varies in time.")
        chosen["targets"] = free
    if data.horizon:  # A forecast sees the targets' past in any case.
        chosen["inputs"] = tuple(name for name in chosen["inputs"] if name not in chosen["targets"])
    seen: dict[str, str] = {}
    for role, names in chosen.items():
        for name in names:
            if seen.setdefault(name, role) != role:
                leak = " The model would be shown its answer." if seen[name] == "targets" else ""
                raise UserError(f"{name} is in both data.{seen[name]} and data.{role}.{leak} Keep it in one of them.")
    return Roles(**chosen)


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
