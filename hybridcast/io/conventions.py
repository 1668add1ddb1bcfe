"""The conventions of maps and stations that xarray leaves to us: fill values, calendars and units."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.categories import CLASSES, classes_of, with_classes
from hybridcast.core.errors import UserError, listing
from hybridcast.core.units import same_units
from hybridcast.io.missing import Code, numbers_among

# CF's own two may be text, or of another precision than the data. The rest come from GDAL, NASA and home-made files.
FILL_ATTRS = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "nodatavals", "codemissingvalue")
# NetCDF fills cells that were never written with 9.97e36, and need not say so.
UNWRITTEN = 9.9e36
# Station records use these codes for a missing value, often without saying so.
FILL_CODES = (-9999.0, -999.0, -99999.0, -9999.9, -999.9, -999.99)


def read_values(variable: xr.Variable, dims: Sequence[Any], name: Hashable, source: str) -> np.ndarray:
    """Read a variable as float32, with its axes in the order of `dims` and NaN in place of its fill values."""
    try:
        loaded = variable.compute(scheduler="synchronous")
    except UserError:
        raise
    except Exception as error:  # each of HDF5, zarr's codecs, ecCodes and aiohttp has errors of its own
        raise UserError(
            f"Could not read {name} from {source} ({str(error) or type(error).__name__}). "
            "If it is damaged, download or copy it again."
        ) from error
    with np.errstate(over="ignore"):
        single = loaded.transpose(*dims, missing_dims="ignore").values.astype(np.float32, copy=False)
        missing = np.abs(single) >= UNWRITTEN
        # A packed variable's fill is in packed numbers, which xarray has compared exactly.
        if not {"scale_factor", "add_offset"} & variable.encoding.keys():
            for fill in _declared_fills(variable):
                missing |= single == np.float32(fill)
    return np.where(missing, np.float32(np.nan), single) if missing.any() else single


def _declared_fills(variable: xr.Variable) -> set[float]:
    fills: set[float] = set()
    # A zarr array's own `fill_value` is 0 by default, and says nothing about the data.
    encoded = {key: variable.encoding.get(key) for key in ("_FillValue", "missing_value")}
    for key, stated in (variable.attrs | encoded).items():
        if stated is not None and str(key).replace("_", "").lower() in FILL_ATTRS:
            with suppress(ValueError, TypeError):
                fills.update(float(each) for each in np.ravel(stated))
    return {fill for fill in fills if not np.isnan(fill)}


def mask_missing(values: np.ndarray, missing_values: Iterable[Code] = ()) -> np.ndarray:
    """Return the values as float32, with NaN for the common fill codes, the user's own, and infinities."""
    stated = numbers_among(missing_values)
    with np.errstate(over="ignore"):
        single = np.array(values, dtype=np.float32)
        single[np.isin(single, np.array([*FILL_CODES, *stated], np.float32)) | np.isinf(single)] = np.nan
    return single


def check_calendars(sources: Mapping[str, str]) -> None:
    """Refuse files of different calendars. `sources` names a file for each calendar."""
    if len(sources) > 1:
        found = listing(f"{calendar} in {source}" for calendar, source in sources.items())
        raise UserError(f"The files have different calendars: {found}. Give data.path files of one calendar.")


def merge_attrs(name: str, stated: Sequence[tuple[Mapping[str, str], str]]) -> dict[str, str]:
    """Merge a variable's (attributes, file) pairs, which must agree on its units. Earlier files take precedence."""
    units = {attrs["units"]: source for attrs, source in stated if attrs.get("units")}
    if not all(same_units(unit, next(iter(units))) for unit in units):
        found = listing(f"{unit} in {source}" for unit, source in units.items())
        raise UserError(f"{name} has different units: {found}. Convert one file, or leave it out of data.path.")
    merged = {key: value for attrs, _ in reversed(stated) for key, value in attrs.items() if value}
    if CLASSES in merged:
        lists = {attrs.get(CLASSES): attrs for attrs, _ in stated}
        merged |= with_classes(label for attrs in lists.values() for label in classes_of(attrs))
    return merged
