"""The periods of the variables in a Dataset of stations."""

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from hybridcast.core.periods import STAMP, time_method
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.categories import category_attrs
from hybridcast.io.cf_times import Bounds, moved


def kept_attrs(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """Return those of a variable's attributes that the tidy Dataset has."""
    of_periods = () if reading_rules().legacy else ("standard_name", "cell_methods", "GRIB_stepType", STAMP)
    kept = {key: str(value) for key, value in attrs.items() if key in ("units", "long_name", *of_periods)}
    return kept | category_attrs(attrs)


def stamped_by_bounds(dataset: xr.Dataset, time: Hashable, source: str) -> xr.Dataset:
    """Use the time bounds to move each stamp to the start of its period, or for days and months to the first midnight.

    A period shorter than a day that is stamped at its end keeps that stamp, so that it stays in the same row as the
    instantaneous values of that time. The variable's attributes then record that the stamp is the end.
    """
    bounds = Bounds.of(dataset, time)
    if bounds is None or bounds.overlap:
        return dataset
    stamps = dataset.variables[time]
    methods = {name: time_method(each.attrs) for name, each in dataset.items() if set(stamps.dims) <= set(each.dims)}
    starts, stamp = bounds.first_days, None
    if starts is None:
        at_end, at_start = (bounds.times == bounds.ends).all(), (bounds.times == bounds.starts).all()
        # Bounds around each time may be nominal, as those that tools give to instants are.
        if not (at_end or at_start) and set(methods.values()) <= {None, "point"}:
            return dataset
        starts, stamp = (bounds.ends, "end") if at_end else (bounds.starts, "start")
    dataset = dataset.assign_coords({time: (stamps.dims, moved(stamps.values, starts - bounds.times), stamps.attrs)})
    if stamp is None and not (kept := bounds.without_initial_state(source)).all():
        dataset = dataset.isel({stamps.dims[0]: kept})
    marked = [name for name, method in methods.items() if stamp and method != "point"]
    return dataset.assign({name: dataset[name].assign_attrs({STAMP: stamp}).variable for name in marked})
