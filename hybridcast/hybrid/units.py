"""From the files' units to a process model's."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any

import pint

from hybridcast.data.tables.units import spell_units
from hybridcast.physics.process import Quantity

UNKNOWN = (pint.PintError, ValueError, TypeError, AssertionError)
EQUIVALENTS = {"water": "1000 kg m-3", "carbon": "12.011 g mol-1"}
# CF's and FLUXNET's spellings that no unit library knows.
PLAIN = {"degrees_north": "degree", "degree_north": "degree", "gC": "g", "umolCO2": "umol", "µmolCO2": "umol"}


@dataclass(frozen=True)
class Conversion:
    """The process's value is `scale` · the file's + `offset`. With `per_step`, the file holds a step's total."""

    scale: float = 1.0
    offset: float = 0.0
    per_step: bool = False


@cache
def _registry() -> Any:
    import cf_xarray.units  # It teaches pint the UDUNITS spellings, and takes half a second.

    return cf_xarray.units.units


def _parse(text: str) -> Any:
    return _registry().Unit(" ".join(PLAIN.get(word, word) for word in spell_units(text).split()))


def rescaling(unit: str, wanted: str) -> Conversion | None:
    """Between two units of one quantity. None where either is unknown, or they are of different ones."""
    try:
        zero, one = (_registry().Quantity(value, _parse(unit)).m_as(_parse(wanted)) for value in (0.0, 1.0))
    except UNKNOWN:
        return None
    return Conversion(float(one - zero), float(zero))


def conversion(unit: str, wanted: Quantity, step_seconds: int) -> Conversion | None:
    """None where the unit is unknown, or of another quantity."""
    if not unit or unit == wanted.unit:
        return Conversion()
    if plain := rescaling(unit, wanted.unit):
        return plain
    quantity = _registry().Quantity
    try:
        given, target = _parse(unit), _parse(wanted.unit)
    except UNKNOWN:
        return None
    size, _, per = EQUIVALENTS[wanted.substance].partition(" ") if wanted.substance else ("1", "", "1")
    for power, per_step in itertools.product((0, 1, -1), (False, True)):
        factor = quantity(float(size), _parse(per)) ** power / quantity(step_seconds, "s") ** int(per_step)
        if (given * factor.units).is_compatible_with(target):
            return Conversion(float(quantity(factor.magnitude, given * factor.units).m_as(target)), per_step=per_step)
    return None
