"""Correcting temperature and surface pressure from the height of a model's ground to that of a station."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import GRAVITY, Conversion, rescaling
from hybridcast.data.cell_methods import source_name
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import available
from hybridcast.data.store import Index
from hybridcast.io.maps.names import short_name
from hybridcast.io.reader import Reader
from hybridcast.io.tables.table import words_of

log = logging.getLogger(__name__)
GAS_CONSTANT = 287.05  # Of dry air, in J kg-1 K-1.
# The temperature of the standard atmosphere at sea level, in kelvins.
STANDARD_TEMPERATURE = 288.15
GEOPOTENTIAL = re.compile(r"z|zs|phis|fis|(surface )?geopotential( at surface)?")
OROGRAPHY = re.compile(
    r"orog(raphy)?|elev(ation)?|dem|hgt( sfc| m)?|hsurf|alt(itude)?|height|topo(graphy)?|terrain|surface altitude"
)
AIR_TEMPERATURE = re.compile(
    r"t2m?|m[xn]2t\w*|tas(max|min)?|t ?(max|min|mean|avg|air)|t[xng]|ta|temp2?|(air |2m )?temp(erature)?( 2m)?|air"
)
SURFACE_PRESSURE = re.compile(r"sp|ps|psfc|psurf|pres|surface (air )?pressure")
NOT_OF_THE_AIR = re.compile(r"\b(sea|soil|water|dew ?point|anomal\w+|potential)\b")


def _names(name: str, attributes: Mapping[str, str]) -> list[str]:
    own = source_name(name, attributes)
    return [words_of(each) for each in (name, own, short_name(own))]


def _is_named(pattern: re.Pattern[str], name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable's own names match, or its standard name, unless it is one of several levels."""
    is_aloft = re.search(r"_[\d.]+$", name)
    names = [*_names(name, attributes), *([] if is_aloft else [words_of(attributes.get("standard_name", ""))])]
    return any(map(pattern.fullmatch, names))


def _is_air_temperature(name: str, attributes: Mapping[str, str]) -> bool:
    described = words_of(f"{attributes.get('standard_name', '')} {attributes.get('long_name', '')}")
    is_named = _is_named(AIR_TEMPERATURE, name, attributes) and not NOT_OF_THE_AIR.search(described)
    return is_named and rescaling(attributes.get("units") or "K", "K") is not None


def _is_ground(name: str, attributes: Mapping[str, str]) -> bool:
    return _is_named(OROGRAPHY, name, attributes) or _is_named(GEOPOTENTIAL, name, attributes)


def _in_metres(values: np.ndarray, name: str, attributes: Mapping[str, str]) -> np.ndarray:
    units = attributes.get("units") or ("m2 s-2" if _is_named(GEOPOTENTIAL, name, attributes) else "m")
    if change := rescaling("m" if units == "gpm" else units, "m"):
        return values * change.scale
    if change := rescaling(units, "m2 s-2"):
        return values * change.scale / GRAVITY
    raise UserError(f"The orography {name} is in {units}, which is neither a height nor a geopotential.")


def find_orography(index: Index, read: Reader, name: str | None, is_alone: bool) -> tuple[str, np.ndarray]:
    """Return the name and the (y, x) heights in metres of the orography, from the store's statics or from `read`.

    `name` chooses the variable. `is_alone` means that the files were given just for the orography. The statics are
    then ignored, and a lone map is taken whatever its name.
    """
    for channel, static in enumerate(() if is_alone else index.roles.statics):
        if static == name or (name is None and _is_ground(static, index.attributes[static])):
            return static, _in_metres(index.statics[0, channel], static, index.attributes[static])
    names = available(read([]))
    if name is not None and name not in names:
        raise UserError(f"orography={name} is neither a file nor a map of the data. {did_you_mean(name, names)}")
    name = name or next((each for each in names if _is_ground(each, {}) or (is_alone and len(names) == 1)), None)
    if name is None:
        raise UserError(
            f"To correct for height, the model's ground is needed, and none of {listing(names)} is an orography or a "
            "surface geopotential. Give orography=FILE, or the map's name as orography=NAME."
        )
    ground = read([name])[name]
    values = ground.isel(dict.fromkeys(ground.dims[:-2], 0)).compute(scheduler="synchronous").to_numpy()
    return name, _in_metres(values, name, ground.attrs)


@dataclass(frozen=True)
class HeightCorrection:
    """The correction of the targets from the (target, station) metres of the model's `ground` to the `elevation`.

    `temperatures` gives the conversion to kelvins of each channel of air temperature, and `pressures` are the channels
    of surface pressure. The `lapse_rate` is in K per km.
    """

    temperatures: Mapping[int, Conversion]
    pressures: tuple[int, ...]
    ground: np.ndarray
    elevation: np.ndarray
    lapse_rate: float

    @classmethod
    def of(cls, info: DatasetInfo, ground: np.ndarray, elevation: np.ndarray, lapse_rate: float) -> "HeightCorrection":
        temperatures, pressures = {}, []
        for channel, name in enumerate(info.roles.targets):
            if _is_air_temperature(name, info.attributes[name]):
                unstated = "K" if info.file_statistics[name].mean > 150 else "degC"
                temperatures[channel] = rescaling(info.units(name) or unstated, "K") or Conversion()
            elif _is_named(SURFACE_PRESSURE, name, info.attributes[name]):
                pressures.append(channel)
        if not temperatures and not pressures:
            raise UserError(
                f"The correction for height is for air temperature and surface pressure, and the model predicts "
                f"{listing(info.roles.targets)}. Leave it out."
            )
        return cls(temperatures, tuple(pressures), ground, elevation, lapse_rate)

    @property
    def channels(self) -> list[int]:
        return [*self.temperatures, *self.pressures]

    @property
    def rise(self) -> np.ndarray:
        """The (target, station) metres by which the stations lie above the model's ground. They are 0 if unknown."""
        return np.nan_to_num(self.elevation - self.ground)

    def __call__(self, values: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Correct (..., target, station) values. The pressure's correction takes the temperature from `centre`."""
        values, cooling = values.copy(), self.lapse_rate * self.rise / 1000
        for channel, to_kelvins in self.temperatures.items():
            values[..., channel, :] -= cooling[channel] / to_kelvins.scale
        for channel in self.pressures:
            layer = self._kelvins_at_ground(centre, channel) - cooling[channel] / 2
            values[..., channel, :] *= np.exp(-GRAVITY * self.rise[channel] / (GAS_CONSTANT * layer))  # Hypsometric.
        return values

    def _kelvins_at_ground(self, centre: np.ndarray, channel: int) -> np.ndarray:
        """Return the mean of the temperatures that are predicted or, without any, that of the standard atmosphere."""
        standard = STANDARD_TEMPERATURE - 6.5 * np.nan_to_num(self.ground[channel]) / 1000
        known = [centre[..., each, :] * change.scale + change.offset for each, change in self.temperatures.items()]
        predicted = np.mean(known, axis=0) if known else np.nan
        return np.where(np.isnan(predicted), standard, predicted)

    def describe(self, targets: tuple[str, ...], orography: str) -> str:
        how = {
            f"by {self.lapse_rate:g} K per km": list(self.temperatures),
            "by the hypsometric equation": list(self.pressures),
        }
        done = "; ".join(f"{listing(targets[each] for each in own)} {words}" for words, own in how.items() if own)
        rise = self.rise[self.channels]
        metres = " to ".join(dict.fromkeys(f"{each:+,.0f}" for each in (rise.min(), rise.max())))
        return f"Corrected for {metres} m of height above {orography}: {done}."
