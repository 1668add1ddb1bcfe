"""How a variable is shown: its name in words, its everyday unit, and its colours."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.units import CF_SPELLINGS, GRAVITY, Conversion, conversion, rescaling, spell_units
from hybridcast.data.roles import is_rain
from hybridcast.io.maps.names import ERA5, short_name
from hybridcast.report.style import labelled, short

WATER = ("ro", "e", "pev")  # ERA5 gives these in metres, as it does rain.
# No temperature of air, water or ground is this low in kelvin, so such values are differences.
COLDEST = 150.0
# Values beyond these sizes get a power of ten in their unit.
PLAIN_SIZES = 1e-2, 1e6
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Quantity:
    """A variable as figures show it. `change` converts from the files' units to `units`."""

    name: str
    title: str
    units: str
    change: Conversion
    kind: str  # temperature, rain, pressure, anomaly or other. It decides the colours.

    @classmethod
    def of(
        cls, name: str, attributes: Mapping[str, str], size: float, step_seconds: int, wanted: str | None = None
    ) -> "Quantity":
        """Describe a variable whose values have this root mean square, in the `wanted` unit or the everyday one."""
        stated = str(attributes.get("units", ""))
        given, family = spell_units(CF_SPELLINGS.get(stated, stated)), re.sub(r"_[\d.]+$", "", short_name(name))
        is_geopotential = family in ("z", "geopotential") and given == "m2 s-2"
        is_water = is_rain(name, attributes) or family in WATER
        if wanted is not None:
            units, change = wanted, conversion(given, wanted, step_seconds, "water" if is_water else None)
            if change is None and is_geopotential and (height := rescaling("m", wanted)):
                change = Conversion(height.scale / GRAVITY)
            if change is None:
                fact = f"is in {given}" if given else "has no stated unit"
                raise UserError(f"units.{name}={wanted}: {name} {fact}, which can't be converted to that.")
        elif is_geopotential:
            units, change = "dam", Conversion(0.1 / GRAVITY)
        else:
            units, change = _everyday(given, size, is_water)
        kind = "other"
        if is_rain(name, attributes):
            kind = "rain"
        elif given in ("degC", "degF") or (given == "K" and size > COLDEST):
            kind = "temperature"
        elif family in ("msl", "slp", "psl", "prmsl") or (name != family and family in ("z", "zg", "gh", "hgt")):
            kind = "pressure"
        return cls(name, _title(name, attributes), _written(units), change, kind)

    @property
    def is_contoured(self) -> bool:
        """Whether weather charts draw it with lines, as they do pressure and the height of a pressure level."""
        return self.kind == "pressure"

    def shown(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values, float) * self.change.scale + self.change.offset

    def anomaly(self) -> "Quantity":
        """Return the quantity of this one's departures from a climatology."""
        return replace(self, title=f"{self.title}, anomaly", change=Conversion(self.change.scale), kind="anomaly")

    def label(self, what: str = "", letters: int = 60) -> str:
        """Return an axis label with this quantity's unit. It names the quantity itself, or else `what`."""
        name = short(self.name, 22)
        return labelled(what or (f"{name} anomaly" if self.kind == "anomaly" else name), self.units, letters)

    def amount(self, value: float) -> str:
        """Write a value that is in `units` already, with its unit."""
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        units = "" if self.units == "1" else short(self.units, 16)
        return f"{digits.replace('-', '−')}{'×' if units.startswith('10') else ' '}{units}".strip()


def typical_size(values: np.ndarray) -> float:
    """Return the root mean square of the known values, or 0 without any."""
    known = values[np.isfinite(values)].astype(float)
    return math.sqrt(np.mean(known**2)) if known.size else 0.0


def _everyday(given: str, size: float, is_water: bool) -> tuple[str, Conversion]:
    if given == "K" and size > COLDEST:
        return "degC", Conversion(offset=-273.15)
    if given == "Pa" and size > 100:
        return "hPa", Conversion(0.01)
    if is_water and given == "m":
        return "mm", Conversion(1000.0)
    if is_water and given == "kg m-2":
        return "mm", Conversion()
    if is_water and given in ("kg m-2 s-1", "mm s-1"):
        return "mm day-1", Conversion(86_400.0)
    if size and not PLAIN_SIZES[0] <= size < PLAIN_SIZES[1]:
        power = math.floor(math.log10(size))
        return f"10{str(power).translate(SUPERSCRIPTS)} {given}".removesuffix(" 1").strip(), Conversion(10.0**-power)
    return given, Conversion()


def _written(units: str) -> str:
    """Write `m s-1` as `m s⁻¹`, and `degC` as `°C`."""
    raised = re.sub(r"(?<=[a-zA-Z])(?<!CO)(?:\*\*|\^)?(-?\d)\b", lambda power: power[1].translate(SUPERSCRIPTS), units)
    return raised.replace("degC", "°C").replace("degF", "°F")


def _title(name: str, attributes: Mapping[str, str]) -> str:
    """Return a variable's meaning, and its name unless that says the same."""
    meanings = [attributes.get("long_name"), attributes.get("standard_name")]
    if len(name) > 2 and name in ERA5:  # A shorter name may mean anything.
        meanings.append(ERA5[name].split()[0])
    meaning = next((each for each in meanings if each and not name.startswith(str(each))), None)
    if meaning is None:
        return short(name.capitalize() if name.isalpha() and name.islower() and len(name) > 5 else name, 40)
    words = str(meaning).replace("_", " ")
    return f"{short(words[0].upper() + words[1:], 48)} ({short(name, 22)})"
