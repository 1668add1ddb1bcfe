"""The values that a variable's own attributes rule out: those outside its valid range, and its `flag_values`."""

import logging
import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.categories import legend_of
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.conventions import read_values
from hybridcast.io.lazy import block_of, derived

log = logging.getLogger(__name__)
ATTRS = ("valid_range", "valid_min", "valid_max", "flag_values")
PACKING = ("scale_factor", "add_offset", "dtype", "_Unsigned")
# A variable whose units are one of these may hold classes, which its flag_values then name.
NO_UNITS = re.compile(r"1?|-|n/?a|none|unitless|dimensionless|no.?units?|(bit.?)?(flag|class|categor|code|index).*")
CLASSES = re.compile(r"flag|mask|type|class|categor|quality")
SAMPLE_VALUES = 2**20
# Codes are few. More different values than this are measurements.
FEW_CODES = 10


@dataclass(frozen=True)
class Limits:
    """A range and some codes, in the unpacked units. Values within `slack` of one of them count as equal to it."""

    low: float = -math.inf
    high: float = math.inf
    codes: tuple[float, ...] = ()
    slack: float = 0.0

    def excludes(self, values: np.ndarray) -> np.ndarray:
        # Limits are stored in one precision and values in another.
        rounding = 1e-6 * max((abs(end) for end in (self.low, self.high) if math.isfinite(end)), default=0)
        slack = max(self.slack, rounding)
        excluded = (values < self.low - slack) | (values > self.high + slack)
        for code in self.codes:
            excluded |= np.abs(values - code) <= max(self.slack, 1e-7 * abs(code))
        return excluded


class Validity:
    """The valid range and the flags of one variable, which are interpreted when its first values are read.

    CF requires the limits of a packed variable to be in packed numbers. Many files give them unpacked, and some keep
    limits from before a conversion of units. Each interpretation is therefore tried on a sample of the values.
    """

    def __init__(self, variable: xr.Variable, name: Hashable, source: str) -> None:
        self.variable, self.name, self.source = variable, name, source
        self.scale = float(np.ravel(variable.encoding.get("scale_factor", 1))[0])
        self.offset = float(np.ravel(variable.encoding.get("add_offset", 0))[0])
        self.packed = (self.scale, self.offset) != (1, 0)
        self.stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
        self.unsigned = self.stored.kind == "i" and str(variable.encoding.get("_Unsigned")).lower() == "true"

    @staticmethod
    def is_stated(variable: xr.Variable) -> bool:
        return variable.dtype.kind in "iuf" and variable.ndim > 0 and not variable.attrs.keys().isdisjoint(ATTRS)

    @staticmethod
    def statement(variable: xr.Variable) -> str:
        """Return a text that is the same for files whose variable has the same limits and packing."""
        return repr([variable.attrs.get(key) for key in ATTRS] + [variable.encoding.get(key) for key in PACKING])

    def applied_to(self, variable: xr.Variable, source: str) -> xr.Variable:
        """Return a lazy copy of a variable that has the same limits and packing, with NaN for its invalid values."""

        def read(positions: list[np.ndarray]) -> np.ndarray:
            values = read_values(block_of(variable, positions), variable.dims, self.name, source)
            return np.where(self.limits.excludes(values), np.float32(np.nan), values)

        valid = derived(variable, read)
        valid.attrs = {key: value for key, value in variable.attrs.items() if key not in ATTRS}
        valid.attrs |= legend_of(variable.attrs)
        return valid

    @cached_property
    def limits(self) -> Limits:
        slack = abs(self.scale) / 2 if self.packed and self.stored.kind in "iu" else 0.0
        readings = [Limits(low, high, slack=slack) for low, high in self._ranges()]
        fitting = next(filter(self._fits_the_sample, readings), Limits())
        if readings and fitting == Limits():
            log.warning(
                f"Most values of {self.name} in {self.source} lie outside the valid range that the file states, so "
                "that range is taken to be out of date, and is not applied."
            )
        return Limits(fitting.low, fitting.high, self._codes(), slack)

    def _numbers(self, key: str) -> np.ndarray:
        """Read an attribute as numbers, also from text such as `0, 100`."""
        stated: Any = self.variable.attrs.get(key, ())
        if isinstance(stated, str):
            return np.array(re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", stated), float)
        numbers = np.ravel(stated)
        if numbers.dtype.kind not in "iuf":
            return np.empty(0)
        return numbers.view(f"u{numbers.itemsize}") if self.unsigned and numbers.dtype == self.stored else numbers

    def _unpack(self, numbers: Any) -> list[float]:
        return sorted((np.asarray(numbers, float) * self.scale + self.offset).tolist())

    def _ranges(self) -> list[list[float]]:
        """List what the stated range may mean in the unpacked units, with the likelier reading first."""
        both = self._numbers("valid_range")
        ends = [both[:1], both[1:]] if len(both) == 2 else [self._numbers(key)[:1] for key in ATTRS[1:3]]
        stated = [float(end[0]) if len(end) else none for end, none in zip(ends, (-math.inf, math.inf), strict=True)]
        given = [end for end in stated if math.isfinite(end)]
        if not given or not stated[0] < stated[1]:
            return []
        if not self.packed:
            return [stated]
        unpacked = self._unpack(stated)
        if self.stored.kind == "f":
            return [unpacked, stated]
        if any(end % 1 for end in given):
            return [stated]
        kinds = {(end.dtype.kind in "iu", end.itemsize) for end in ends if len(end)}
        storable = np.iinfo(f"u{self.stored.itemsize}" if self.unsigned else self.stored)
        least, most = self._unpack([storable.min, storable.max])
        out_of_reach = not all(least - abs(self.scale) <= end <= most + abs(self.scale) for end in given)
        is_packed = kinds == {(True, self.stored.itemsize)} or (
            out_of_reach and all(storable.min <= end <= storable.max for end in given)
        )
        return [unpacked, stated] if is_packed else [stated, unpacked]

    def _fits_the_sample(self, limits: Limits) -> bool:
        outside = self._sample[limits.excludes(self._sample)]
        return 2 * len(outside) <= len(self._sample) or len(np.unique(outside)) <= FEW_CODES

    def _codes(self) -> tuple[float, ...]:
        """Return the flags that stand among measurements. In a variable of classes, they are the values themselves."""
        flags, attrs = self._numbers("flag_values"), self.variable.attrs
        if not len(flags) or "flag_masks" in attrs or CLASSES.search(str(attrs.get("standard_name", ""))):
            return ()
        if self.packed:
            return tuple(self._unpack(flags[flags != 0]))
        if np.isin(flags, (0, 1)).any():
            return ()
        has_units = not NO_UNITS.fullmatch(str(attrs.get("units", "")).strip().lower())
        is_measured = has_units or len(np.setdiff1d(self._sample, flags)) > FEW_CODES
        return tuple(flags.astype(float).tolist()) if is_measured else ()

    @cached_property
    def _sample(self) -> np.ndarray:
        """Read the finite values of a block in the middle, which is longest along the last dimensions."""
        key, room = [], SAMPLE_VALUES
        for size in reversed(self.variable.shape):
            length = max(1, min(size, room))
            key.append(slice((size - length) // 2, (size + length) // 2))
            room //= length
        values = read_values(self.variable[tuple(reversed(key))], self.variable.dims, self.name, self.source)
        return values[np.isfinite(values)]


def valid_values(variable: xr.Variable, name: Hashable, source: str) -> xr.Variable:
    """Return a lazy copy of the variable with NaN for its invalid values, unless `data.legacy_reading` is set."""
    if reading_rules().legacy or not Validity.is_stated(variable):
        return variable
    return Validity(variable, name, source).applied_to(variable, source)
