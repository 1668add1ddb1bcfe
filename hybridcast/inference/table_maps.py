"""Running a model of a table on maps of its predictors, with each cell as a row."""

import logging
from collections.abc import Sequence

import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.data.roles import available
from hybridcast.data.sources import Source
from hybridcast.inference.applicability import MASK, applicability_variables, note_outside_cells
from hybridcast.inference.output import free_names
from hybridcast.inference.table_rows import (
    Stated,
    TableModel,
    as_trained,
    note_unfamiliar,
    output_variables,
    prediction_attributes,
)
from hybridcast.inference.upscaling import names_of_grid
from hybridcast.io.maps.restore import restore_layout
from hybridcast.io.missing import key_for, plain_key
from hybridcast.io.tables.samples import Column
from hybridcast.io.tables.table import position_names

log = logging.getLogger(__name__)


def read_layers(source: Source, names: Sequence[str]) -> xr.Dataset:
    """Read a map for each predictor. Its name may differ in case and punctuation, and a position is a coordinate."""
    given = source.data.names
    source.data = source.data.model_copy(update={"names": {}})
    present = available(source.read([given.get(name, name) for name in names]))
    by_key = {plain_key(name): name for name in present}
    in_files = {name: by_key[plain_key(name)] for name in names if name not in present and plain_key(name) in by_key}
    in_files |= {name: axis for axis, name in position_names(names).items() if name not in (*present, *in_files)}
    source.data = source.data.model_copy(update={"names": in_files | given})
    for name in names:
        if name not in (*present, *source.data.names):
            raise UserError(
                f"The model needs {name}, which the maps lack. Say which of them it is with "
                f"data.names.{key_for(name)}=MAP, or give all cells one value with data.constants.{key_for(name)}. "
                f"{did_you_mean(name, [*present, 'latitude', 'longitude'])}"
            )
    return source.read(names)


def predict_maps(model: TableModel, source: Source, stated: Stated) -> xr.Dataset:
    """Predict at every cell that has values of the needed predictors. Those with gaps in training may be missing."""
    info, names = model.info, model.info.roles.statics
    if not (read := [name for name in names if name not in stated.constants]):
        raise UserError("data.constants names every predictor, so there is no map to predict on. Leave one out.")
    tidy = read_layers(source, read)
    if tidy.sizes.get("time") == 1:  # A year in a layer's name has dated it.
        tidy = tidy.isel(time=0, drop=True)
    layers = [each.transpose(..., "y", "x") for each in xr.broadcast(*(tidy[name] for name in read))]
    columns = {
        name: as_trained(name, stated.constant_column(name, layers[0].size, info), info, stated)
        for name in stated.constants
    }
    for name, layer in zip(read, layers, strict=True):
        values = layer.compute(scheduler="synchronous").to_numpy().astype(np.float32).ravel()
        columns[name] = as_trained(name, Column(values, tidy[name].attrs), info, stated)
    held = {name: ~np.isnan(column.values) for name, column in columns.items()}
    needed = [name for name in names if name in model.required or not info.statistics[name].gappy]
    mapped = [name for name in read if name not in position_names(read).values()] or read
    kept = np.logical_and.reduce(
        [np.logical_or.reduce([held[name] for name in mapped]), *(held[name] for name in needed)]
    )
    if not kept.any():
        raise UserError(f"No cell has values of all of {listing(needed or names)}.")
    log.info(f"Predicting at {kept.sum():,} of the {kept.size:,} cells.")
    columns = {name: column._replace(values=column.values[kept]) for name, column in columns.items()}
    note_unfamiliar(model, columns, "cell")
    values = np.stack([columns.pop(name).values for name in names], axis=1)
    model.check_values(values, training=False)

    variables, maps = output_variables(model, model.outputs(values)), {}
    if info.applicability:
        variables |= applicability_variables(info.applicability, info.applicability.dissimilarity(values))
        note_outside_cells(variables[MASK][0], np.broadcast_to(Grid.of(tidy).area, layers[0].shape).ravel()[kept])
    renamed = free_names(variables, names_of_grid(tidy))
    for name, (found, attributes) in variables.items():
        whole = np.full(kept.size, np.nan, np.float32)
        whole[kept] = found
        maps[renamed.get(name, name)] = layers[0].dims, whole.reshape(layers[0].shape), attributes
    coords = {dim: tidy[dim].variable for dim in layers[0].dims[:-2] if dim in tidy.coords}
    prediction = xr.Dataset(maps, coords, prediction_attributes(model))
    return restore_layout(prediction, tidy.drop_vars(tidy.data_vars), renaming=False)
