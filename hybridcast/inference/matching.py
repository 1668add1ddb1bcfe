"""Making new data look as the training data did, or naming the difference that prevents it."""

import json

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.grid import Grid
from hybridcast.core.settings import DataSettings
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.units import same_units
from hybridcast.data.decoding import holds_maps, native_time_axis
from hybridcast.data.info import DatasetInfo
from hybridcast.data.resampling import target_time_axis
from hybridcast.data.roles import assign_roles, available
from hybridcast.data.sources import GRID, READERS, SERIES
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.inference.converting import in_trained_units


def with_trained_names(data: DataSettings, info: DatasetInfo) -> DataSettings:
    """Defaults such as "every map" must mean the variables of training, not those of the new files."""
    names = info.roles.as_keys()
    if MAPS in info.paired:
        names["inputs"] = list(info.paired[MAPS].roles.names)
    return data.model_copy(update=names)


def inherited(data: DataSettings, trained: DataSettings) -> str:
    """Advice for new files that could not be read in the ways of training's."""
    advice = ""
    if data.source == trained.source and READERS.get(data.source) not in (GRID, SERIES):
        advice += f" The files were read as in training, with data.source={data.source}. A plain table or NetCDF file"
        advice += " needs data.source=series or grid."
    if (table := data.options.get("attributes")) and table == trained.options.get("attributes"):
        advice += " The table of statics is training's: give another with data.attributes=FILE, or null for none."
    return advice and f"\n{advice.strip()}"


def match(tidy: xr.Dataset, info: DatasetInfo, data: DataSettings, needs_targets: bool) -> tuple[xr.Dataset, TimeAxis]:
    """Return the data in the model's units, with blanks for the targets that it can do without, and its own clock."""
    roles, maps = info.roles, holds_maps(tidy)
    state = info.window.initial_state(roles) if maps else ()
    optional = set() if needs_targets else set(roles.targets) - set(state)
    for name in roles.names:
        if name not in tidy and name not in optional:
            raise UserError(f"The model needs {name}, which the data lacks. {did_you_mean(name, available(tidy))}")
    for name in roles.names:
        if name not in tidy and maps:
            tidy = _with_blank_map(tidy, name, info)
        elif name not in tidy:
            tidy[name] = xr.full_like(tidy["recorded"], np.nan, np.float32).variable
    tidy = in_trained_units(tidy, info, roles.names)
    assign_roles(tidy, data)
    if isinstance(info.domain, Grid):
        _refuse_other_grid(info.domain, Grid.of(tidy))
    return tidy, matching_time_axis(tidy, info, data)


def _refuse_other_grid(trained: Grid, given: Grid) -> None:
    if trained.matches(given):
        return
    remedy = "Regrid it."
    if given.find(trained):
        remedy = "Cut it out with data.region."
    elif trained.find(given):
        remedy = "It forecasts from its whole grid only, though evaluate can score a data.region of that."
    raise UserError(f"The grid differs. The model knows {trained}; the data has {given}. {remedy}")


def _with_blank_map(tidy: xr.Dataset, name: str, info: DatasetInfo) -> xr.Dataset:
    """With its attributes and its place in the files, as in training."""
    layout, dims = json.loads(tidy.attrs["layout"]), ("time", "y", "x")
    layout["variables"][name] = json.loads(info.layout)["variables"][name]
    blank = np.broadcast_to(np.float32(np.nan), [tidy.sizes.get(dim, 0) for dim in dims])
    return tidy.assign({name: (dims, blank, info.attributes[name])}).assign_attrs(layout=json.dumps(layout))


def matching_time_axis(tidy: xr.Dataset, info: DatasetInfo, data: DataSettings) -> TimeAxis:
    """The data's own clock, which the settings must turn into the model's."""
    native = native_time_axis(tidy, fallback=info.time_axis)
    time_axis = native if native.duration > info.time_axis.duration else target_time_axis(native, data)
    if (time_axis.seconds, time_axis.months) != (info.time_axis.seconds, info.time_axis.months):
        step = info.time_axis.span().replace(" ", "")
        remedy = f"Add data.step={step}." if native.duration < info.time_axis.duration else "Give data at its step."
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


def refuse_blanks(store: ArrayStore, info: DatasetInfo) -> None:
    """A model that never had to do without a variable can't. A site may still lack its targets."""
    roles, blocks = info.roles, store.blocks(np.arange(len(store.values)))
    for channel, name in enumerate(roles.varying):
        optional = info.statistics[name].gappy or name in roles.targets
        needed = not optional or (not info.domain.keeps_empty_steps and name in info.window.initial_state(roles))
        if needed and all(np.isnan(store.values[rows, channel]).all() for rows in blocks):
            raise UserError(f"The model needs {name}, and the data has no value of it for the times in question.")
