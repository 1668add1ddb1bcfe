"""Reading new data so that it looks as the training data did, or naming the difference that prevents it."""

import json
import logging
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import EVERY, DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.periods import PERIODS, STAMP
from hybridcast.core.points import Stations
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.units import Conversion, conversion, same_units
from hybridcast.data import sources
from hybridcast.data.categories import in_trained_classes
from hybridcast.data.cell_methods import known_method, known_stamp, unit_change
from hybridcast.data.decoding import holds_maps, native_time_axis
from hybridcast.data.downscaling import check_spacing, coarse_maps, join_coarse, trained_sizes, with_coarse
from hybridcast.data.info import DatasetInfo
from hybridcast.data.periods import HELD, MIN_VALUES, variable_step
from hybridcast.data.regridding.alignments import ChosenGrid, GivenGrid, Regridding
from hybridcast.data.resampling import target_time_axis
from hybridcast.data.roles import SOURCE_NAME, accumulates, assign_roles, available, is_rain, names_to_read
from hybridcast.data.sources import GRID, READERS, SERIES, Source
from hybridcast.data.stations import with_positions
from hybridcast.data.store import ArrayStore
from hybridcast.data.totals import refuse_running_totals, without_running_totals
from hybridcast.data.uniform_drivers import with_uniform_drivers
from hybridcast.inference.pathways import read_pathways
from hybridcast.io.paths import Paths, as_paths, is_url
from hybridcast.io.reader import Reader
from hybridcast.io.recognition import recognise
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
# A matched Dataset has this attribute if the files lack some variables of forcing products.
ABSENT = "absent"
# A model's targets may be given on cells up to this many times as wide as the model's own.
MAX_REFINEMENT = 3.0


def are_maps(data: xr.Dataset | Paths) -> bool:
    """Tell whether the Dataset or the local files hold maps of more than one cell."""
    if isinstance(data, xr.Dataset):
        return sources.looks_like_maps(data) and {data.sizes.get("y"), data.sizes.get("x")} != {1}
    paths = as_paths(data)
    try:
        return not _is_remote(paths) and recognise(paths) == "grid"
    except UserError:  # The reader will say what is wrong.
        return False


def _is_remote(data: xr.Dataset | Paths) -> bool:
    return not isinstance(data, xr.Dataset) and any(map(is_url, as_paths(data)))


def reader(
    data: Any, settings: DataSettings, maps: bool, regridding: Regridding | None = None, ahead: int = 0
) -> Reader:
    """Return a function that reads variables by name from a Dataset, or else from the settings' files."""
    regridding = regridding or ChosenGrid(settings)
    if isinstance(data, xr.Dataset):
        read_dataset = regridding.applied_to(partial(sources.tidy, data, maps=maps, options=settings.options))
        return sources.as_settings_say(with_uniform_drivers(read_dataset, settings, data, ahead), settings)
    return partial(Source(settings, regridding=regridding).read_path, ahead=ahead)


def onto_model(settings: DataSettings, info: DatasetInfo) -> Regridding | None:
    """Return the regridding of new maps to a model's grid. Downscaling has none, since its inputs are coarser."""
    if not isinstance(info.domain, Grid) or settings.coarse:
        return None
    means = info.climatology.mean[-1]  # Where series are predicted from the maps, they are the series'.
    masks = dict(zip(info.roles.targets, np.isfinite(means), strict=True)) if means.ndim > 1 else {}
    return GivenGrid(settings, info.domain, info.layout, "the model's grid", MAX_REFINEMENT, masks, info.attributes)


def read(data: Any, settings: DataSettings, info: DatasetInfo, needs_targets: bool, horizon: int = 0) -> xr.Dataset:
    """Read the model's variables. Given only coarse maps, a downscaling model adds its own fine grid and statics.

    An emulator that is given only its drivers does the same. Forcings that depend on time alone are read for `horizon`
    steps beyond the maps.
    """
    if info.emulates and data is not None and not needs_targets and not are_maps(data) and not _is_remote(data):
        with settings.open_cache().in_use(), settings.reading_rules.in_use():
            return read_pathways(data if isinstance(data, xr.Dataset) else settings.path, settings, info)
    if isinstance(info.domain, Stations):
        read_sites = reader(data, settings.model_copy(update={"as_points": False}), maps=False)
        return with_positions(read_sites, settings, info.domain)(names_to_read(settings))
    maps = bool(info.domain.dims)
    ahead = horizon * info.time_axis.duration
    read_variables, names = reader(data, settings, maps, onto_model(settings, info), ahead), names_to_read(settings)
    if settings.coarse is None or not maps:
        return read_variables(names)
    fine = xr.Dataset()
    try:
        fine = read_variables([*info.roles.targets, *info.roles.statics])
    except UserError:  # The region may hold no coarse cell.
        if needs_targets:
            raise
    if "area" in fine.coords and info.domain.matches(Grid.of(fine)):
        downscaled = with_coarse(read_variables, Source(settings).read_coarse, names, settings.coarse)
    elif needs_targets:
        raise UserError(
            f"Scoring needs the fine maps, of {info.domain}, in data.path, and coarse files in data.coarse.path."
        )
    else:  # Interpolation needs the cells just beyond the region.
        whole = {"grid": None} | ({"region": None} if "region" in settings.options else {})
        alone = settings.model_copy(update=whole | {"names": settings.names | sources.of_coarse_maps(settings.names)})
        coarse = coarse_maps(reader(data, alone, maps=True), names)
        if sizes := trained_sizes(coarse, info.fine_grid()):
            averaged = {"regrid": {EVERY: "conservative"} | alone.regrid} if settings.coarse.factor else {}
            coarse = coarse_maps(reader(data, alone.model_copy(update={"grid": sizes} | averaged), maps=True), names)
        downscaled = join_coarse(info.fine_grid(), coarse)
    check_spacing(downscaled.attrs["layout"], info.layout)
    return downscaled


def scored_region(task: Model, data: Any, settings: DataSettings) -> tuple[DataSettings, np.ndarray | None]:
    """Return how to read the model's whole grid, and which of its (y, x) cells `data.region` holds.

    The cells are None where the region is that of training, or cuts the model's own grid out of a larger one.
    """
    grid, trained = task.info.domain, task.settings.data.options.get("region")
    if not isinstance(grid, Grid) or settings.options.get("region") in (None, trained):
        return settings, None
    maps = reader(data, settings, True, onto_model(settings, task.info))(task.info.roles.targets)
    if "area" not in maps.coords or grid.matches(part := Grid.of(maps)):
        return settings, None
    if (block := grid.find(part)) is None:
        raise UserError(f"data.region gives {part}, which is no part of the model's grid of {grid}.")
    cells = np.zeros(grid.shape, bool)
    cells[np.ix_(*block)] = True
    return settings.model_copy(update={"region": trained}), cells


def inherited_settings_advice(data: DataSettings, trained: DataSettings) -> str:
    """Return advice for new files that could not be read with the settings of training."""
    advice = ""
    if data.source == trained.source and READERS.get(data.source) not in (GRID, SERIES, READERS["points"]):
        advice += f" The files were read as in training, with data.source={data.source}. A plain table or NetCDF file"
        advice += " needs data.source=series or grid."
    if (table := data.options.get("attributes")) and table == trained.options.get("attributes"):
        advice += " The table of statics is training's: give another with data.attributes=FILE, or null for none."
    return f"\n{advice.strip()}" if advice else ""


def match(
    tidy: xr.Dataset, info: DatasetInfo, data: DataSettings, needed: Collection[str]
) -> tuple[xr.Dataset, TimeAxis]:
    """Return the data in the model's units, and its time axis. Absent targets are blank, unless they are `needed`."""
    roles, choices = info.roles, available(tidy)
    tidy = _with_blank_products(tidy, info)
    for name in [name for name in roles.names if name not in tidy]:
        if name in needed or name not in roles.targets:
            raise UserError(f"The model needs {name}, which the data lacks. {did_you_mean(name, choices)}")
        if holds_maps(tidy):
            tidy = _with_blank_map(tidy, name, info)
        else:
            tidy[name] = xr.full_like(tidy["recorded"], np.nan, np.float32).variable
    tidy = in_trained_units(tidy, info, roles.names)
    assign_roles(tidy, data)
    if isinstance(info.domain, Grid):
        _refuse_other_grid(info.domain, Grid.of(tidy))
    if not data.legacy_reading:
        tidy = tidy.assign_attrs({PERIODS: "true"})  # A model's own fine grid was never read.
    native = matching_time_axis(tidy, info, data)
    # Running totals are recognised by their values, so they must be converted before a forecast's times are cut out.
    tidy = without_running_totals(tidy, roles.varying, data.accumulation, native)
    return tidy if data.legacy_reading else _with_trained_periods(tidy, info, native), native


def _with_blank_products(tidy: xr.Dataset, info: DatasetInfo) -> xr.Dataset:
    """Add the absent variables of forcing products without values, so that they can be filled in from the others."""
    absent = [name for name in info.products if name not in tidy]
    if not absent or not info.filling:
        return tidy
    if len(absent) == len(info.products):
        raise _no_product(info, did_you_mean(absent[0], available(tidy)))
    blank = np.full(tidy["recorded"].shape, np.nan, np.float32)
    variables = {name: (tidy["recorded"].dims, blank, info.attributes[name]) for name in absent}
    return tidy.assign(variables).assign_attrs({ABSENT: absent})


def _no_product(info: DatasetInfo, advice: str) -> UserError:
    return UserError(
        f"The model needs at least one of the forcing products {listing(dict.fromkeys(info.products.values()))}, and "
        f"the data has no value of any, such as {next(iter(info.products))}. {advice}"
    )


def _with_trained_periods(tidy: xr.Dataset, info: DatasetInfo, native: TimeAxis) -> xr.Dataset:
    """Give each variable the units and cell methods of training, where the new data doesn't state its own."""
    for name in info.roles.varying:
        trained = {key: value for key, value in info.attributes[name].items() if key in ("units", "cell_methods", HELD)}
        if known_method(name, tidy[name].attrs, native):
            trained.pop("cell_methods", None)
        tidy = tidy.assign({name: tidy[name].assign_attrs(trained | tidy[name].attrs).variable})
        step = variable_step(tidy, name, native) if HELD in trained and tidy[name].count() >= MIN_VALUES else None
        if step and step.duration <= info.time_axis.duration:
            log.warning(
                f"{name} has a value for each step here. In training it had steps of {trained[HELD]}, each of which "
                "was seen only once it had ended. Give it at that step."
            )
    return tidy


def _refuse_other_grid(trained: Grid, given: Grid) -> None:
    if trained.matches(given):
        return
    remedy = "Give a data.region that holds all of the model's."
    if trained.find(given):
        remedy = "It forecasts from its whole grid only, though evaluate can score a data.region of that."
    raise UserError(f"The grid differs. The model knows {trained}; the data has {given}. {remedy}")


def _with_blank_map(tidy: xr.Dataset, name: str, info: DatasetInfo) -> xr.Dataset:
    """Add an empty map, with the attributes and the place in the files that it had in training."""
    layout, dims = json.loads(tidy.attrs["layout"]), ("time", "y", "x")
    layout["variables"][name] = json.loads(info.layout)["variables"][name]
    blank = np.broadcast_to(np.float32(np.nan), [tidy.sizes.get(dim, 0) for dim in dims])
    return tidy.assign({name: (dims, blank, info.attributes[name])}).assign_attrs(layout=json.dumps(layout))


def matching_time_axis(tidy: xr.Dataset, info: DatasetInfo, data: DataSettings) -> TimeAxis:
    """Return the data's own time axis, or refuse it if the settings don't turn it into the model's."""
    native = native_time_axis(tidy, fallback=info.time_axis)
    time_axis = native if native.duration > info.time_axis.duration else target_time_axis(native, data)
    if (time_axis.seconds, time_axis.months) != (info.time_axis.seconds, info.time_axis.months):
        is_finer = native.duration < info.time_axis.duration
        remedy = f"Add data.step={info.time_axis.setting}." if is_finer else "Give data at its step."
        raise UserError(
            f"The time step differs: the model's is {info.time_axis.span()}, the data's {time_axis.span()}. {remedy}"
        )
    return native


def refuse_other_units(store: ArrayStore, info: DatasetInfo) -> None:
    """Refuse training's own files if their units have changed, since the cache holds them unconverted."""
    for name in info.roles.names:
        trained, given = info.units(name), store.index.attributes[name].get("units")
        if trained and given and not same_units(trained, given):
            raise UserError(
                f"The files of training have changed: {name} is in {given}, and was in {trained}. Restore them, or "
                "give them as data.path to have them converted."
            )
    for stream, paired in info.paired.items():
        refuse_other_units(store.paired[stream], paired)


def refuse_blanks(store: ArrayStore, info: DatasetInfo, needed: Collection[str] = ()) -> None:
    """Refuse data without any value of a `needed` target, or of another variable that training always had."""
    roles, blocks = info.roles, store.blocks(np.arange(len(store.values)))
    if info.products and all(np.isnan(store.values[:, roles.varying.index(name)]).all() for name in info.products):
        raise _no_product(info, "Give it for the times in question.")
    for channel, name in enumerate(roles.varying):
        optional = info.statistics[name].gappy or name in roles.targets
        if (name in needed or not optional) and all(np.isnan(store.values[rows, channel]).all() for rows in blocks):
            raise UserError(f"The model needs {name}, and the data has no value of it for the times in question.")


def _rate_conversion(variable: xr.DataArray, trained: str, native: TimeAxis, step: TimeAxis) -> Conversion | None:
    """Find the conversion from totals of the files' steps to a rate, or from a rate of rain to totals of a `step`."""
    name, given = variable.attrs.get(SOURCE_NAME, str(variable.name)), variable.attrs["units"]
    rain, totals = is_rain(name, variable.attrs), accumulates(name, variable.attrs)
    substance = "water" if rain else None
    if not (rain or totals) or native.months:  # ERA5's monthly "totals" are those of a mean day.
        return None
    if change := conversion(given, trained, native.duration, substance):
        return change if totals or not change.per_step else None
    back = conversion(trained, given, step.duration, substance)
    return Conversion(1 / back.scale) if back and not totals else None


def in_trained_units(
    tidy: xr.Dataset,
    info: DatasetInfo,
    names: tuple[str, ...],
    native: TimeAxis | None = None,
    coarsen: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Convert the named variables, with a notice. Given the files' `native` steps, totals and rates convert too."""
    statics = [name for name in names if name in info.roles.statics]
    tidy = tidy.assign({name: in_trained_classes(tidy[name], info.attributes[name]) for name in statics})
    for name in names:
        variable, trained = tidy[name], info.units(name)
        given = str(variable.attrs.get("units", ""))
        if not trained or not given:
            continue
        change = unit_change(name, variable.attrs, info.attributes[name])
        attributes = variable.attrs | {"units": trained}
        if change is None and native:
            summed = (coarsen or {}).get(name) == "sum"
            attributes.setdefault("cell_methods", "time: mean")  # A rate that becomes each step's total is not summed.
            change = _rate_conversion(variable, trained, native, native if summed else info.time_axis)
        if change is None:
            raise UserError(f"{name} is in {given} here, and the model was trained on {trained}. Convert it first.")
        if change.per_step and native:
            refuse_running_totals(variable, native)
            given = f"{given} in {native.span()}"
            attributes = {"units": trained}  # The other attributes would have the rate summed.
            attributes |= {STAMP: stamp} if (stamp := known_stamp(name, variable.attrs, native)) else {}
        elif not change.changes_values:
            continue
        log.info(f"{name} is converted from {given} to {trained}.")
        tidy = tidy.assign({name: (variable.dims, variable.data * change.scale + change.offset, attributes)})
    return tidy
