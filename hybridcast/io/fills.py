"""Fill values that files declare in ways that xarray does not decode."""

from contextlib import suppress

import numpy as np
import xarray as xr

# CF's own two may be text, or of another precision than the data. The rest come from GDAL, NASA and home-made files.
ATTRIBUTES = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "nodatavals", "codemissingvalue")
# NetCDF fills cells that were never written with 9.97e36, and need not say so.
UNWRITTEN = 9.9e36


def without_fills(values: np.ndarray, variable: xr.Variable) -> np.ndarray:
    """Convert decoded `values` of the variable to float32, with NaN in place of its fill values."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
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
        if stated is not None and str(key).replace("_", "").lower() in ATTRIBUTES:
            with suppress(ValueError, TypeError):
                fills.update(float(each) for each in np.ravel(stated))
    return {fill for fill in fills if not np.isnan(fill)}
