"""`data.select`: choosing along the dimensions that are neither space, time nor level."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.io.maps.valid_times import as_lead

ALL = "all"
# A checkpoint that chose one of these may forecast from files that have no such dimension.
OPTIONAL = ("number", "member", "realization", "expver", "step")


def labels(dataset: xr.Dataset, key: Hashable) -> np.ndarray:
    """Return the values that can be selected along `key`. Where it has none, or only NaN, count from 0."""
    if key not in dataset.variables:
        return np.arange(dataset.sizes[key])
    lead = as_lead(key, dataset.variables[key])
    values = np.atleast_1d(dataset.variables[key].values if lead is None else lead).ravel()
    if key in dataset.dims and values.dtype.kind == "f" and np.isnan(values).all():
        return np.arange(len(values))
    return values.astype(str) if values.dtype.kind in "SOT" else values


def matching(values: np.ndarray, wanted: Any) -> np.ndarray:
    """Mark the values that equal the one wanted, or any of a list. A plain number of forecast steps is in hours."""
    if isinstance(wanted, Iterable) and not isinstance(wanted, str):
        return np.logical_or.reduce([np.zeros(len(values), bool), *(matching(values, one) for one in wanted)])
    text = str(wanted)
    if text == ALL:
        return np.ones(len(values), bool)
    try:
        if values.dtype.kind == "m":
            return values == pd.Timedelta(f"{text}h" if text.replace(".", "").isdigit() else text).to_timedelta64()
        if values.dtype.kind == "M":
            return values == pd.Timestamp(text).to_datetime64()
        if values.dtype.kind in "iuf":
            return np.isclose(values, float(text), rtol=1e-5 if values.dtype.kind == "f" else 0, atol=0, equal_nan=True)
    except ValueError:
        return np.zeros(len(values), bool)
    # expver is "0001" in today's files and 1 in older ones.
    return np.char.lstrip(np.char.strip(values.astype(str)), "0") == text.lstrip("0")


def format_label(value: Any) -> str:
    """Format a value as it is written on the command line."""
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 'h'):g}h"
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[m]"))
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def check_selection(datasets: Sequence[xr.Dataset], select: Mapping[str, Any]) -> None:
    """Raise a UserError if `data.select` names a dimension or a value that no dataset has."""
    for key, wanted in select.items():
        found = [labels(dataset, key) for dataset in datasets if key in dataset.dims or key in dataset.coords]
        if not found and key not in OPTIONAL:
            choices = sorted({str(name) for dataset in datasets for name in (*dataset.dims, *dataset.coords)})
            raise UserError(f"data.select.{key}: the files have no such dimension. {did_you_mean(key, choices)}")
        for one in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
            if found and not any(matching(values, one).any() for values in found):
                available = listing(dict.fromkeys(format_label(value) for values in found for value in values))
                raise UserError(f"data.select.{key}={one} is not in the files, where {key} is {available}.")
