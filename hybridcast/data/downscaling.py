"""`data.coarse`: inputs on a coarser grid, which are interpolated to the targets' and called `coarse_NAME`."""

import json
from collections.abc import Collection

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.settings import CoarseSettings
from hybridcast.core.time_axis import DAY
from hybridcast.data.decoding import native_time_axis
from hybridcast.data.interpolation import block_means, interpolated, spacing
from hybridcast.data.renaming import Reader
from hybridcast.data.roles import COARSE, available
from hybridcast.io.maps.names import short_name


def coarse_maps(read: Reader, names: Collection[str] | None) -> xr.Dataset:
    """Those of the `names` that start with `coarse_` or, if none does, all that vary in time."""
    wanted = [name.removeprefix(COARSE) for name in names or () if name.startswith(COARSE)]
    coarse = read(wanted or None)
    timed = [name for name, each in coarse.items() if "time" in each.dims]
    for name in set(wanted) - {*timed, *(coarse[name].attrs.get("family") for name in timed)}:
        raise UserError(f"The coarse maps have no {name} that varies in time. {did_you_mean(name, available(coarse))}")
    if not timed:
        raise UserError("None of the coarse maps varies in time.")
    return coarse[timed]


def joined(fine: xr.Dataset, coarse: xr.Dataset) -> xr.Dataset:
    """Both, at the times that they share."""
    if "time" in fine.dims:
        several = min(fine.sizes["time"], coarse.sizes["time"]) > 1
        if several and (own := native_time_axis(fine)) != (other := native_time_axis(coarse)):
            raise UserError(
                f"The fine maps have steps of {own.span()} ({own.calendar} calendar), and the coarse ones of "
                f"{other.span()} ({other.calendar}). Give both the same."
            )
        # Products stamp a day or a month at its start or in its middle.
        unit = ("%Y-%m" if own.months else "%Y-%m-%d" if own.duration >= DAY else "") if several else ""
        stamps = [np.array(each.indexes["time"].strftime(unit or "%Y-%m-%d %H:%M:%S"), str) for each in (fine, coarse)]
        shared, *rows = np.intersect1d(stamps[0], stamps[1], return_indices=True)
        if not len(shared):
            raise UserError(
                f"data.path and data.coarse.path share no time: they start at {stamps[0][0]} and {stamps[1][0]}. "
                "Give files of the same period and times of day."
            )
        fine, coarse = (
            each if len(kept) == each.sizes["time"] else each.isel(time=kept)
            for each, kept in zip((fine, coarse), rows, strict=True)
        )
    else:
        fine = fine.assign_coords(time=coarse["time"])
    made = {COARSE + name: each for name, each in interpolated(coarse, fine).items()}
    for variable in made.values():
        variable.attrs = {key: COARSE * (key == "family") + value for key, value in variable.attrs.items()}
    layout = json.dumps(json.loads(fine.attrs["layout"]) | {"coarse": spacing(coarse)})
    synthetic = fine.attrs.get("simulated") or coarse.attrs.get("simulated")
    return fine.assign(made).assign_attrs(layout=layout, simulated=synthetic)


def with_coarse(
    read: Reader, read_coarse: Reader, names: Collection[str] | None, settings: CoarseSettings
) -> xr.Dataset:
    fine = read(None if names is None else [name for name in names if not name.startswith(COARSE)])
    if "area" not in fine.coords:  # The roles' check names what is missing.
        return fine
    coarse = coarse_maps(read if settings.factor else read_coarse, names)
    return joined(fine, block_means(coarse, settings.factor) if settings.factor else coarse)


def counterparts(targets: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    """For each target that has one, the coarse input that is the same variable."""
    coarse = {short_name(name.removeprefix(COARSE)): name for name in inputs if name.startswith(COARSE)}
    return {name: coarse[short_name(name)] for name in targets if short_name(name) in coarse}


def check_spacing(layout: str, trained: str) -> None:
    given, known = (json.loads(each)["coarse"] for each in (layout, trained))
    if not np.allclose(given, known, rtol=0.1):
        raise UserError(
            "The model was trained on coarse cells of {:g} × {:g}, and these are {:g} × {:g}. ".format(*known, *given)
            + "Regrid them, or train on inputs like these."
        )
