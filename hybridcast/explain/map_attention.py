"""Attention to the patches of maps: from one cell, or from the tokens that give a series."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import xarray as xr

from hybridcast.core.grid import Grid
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows
from hybridcast.explain.sample import Sample
from hybridcast.explain.time_axis import Timeline
from hybridcast.explain.tokens import Patches, Steps, Tokens
from hybridcast.inference.attention_hooks import Layers, Part, mean_weights, thinned

MOST_SAMPLES = 16
POINT = "the point"
Cell = tuple[int, int]


def map_attention(
    sample: Sample, windows: Windows, layers: Layers, tokens: dict[str, Tokens], cell: Cell | None
) -> xr.Dataset:
    """Each cell has the weight of the patch that it lies in.

    With tiles, those that hold the `cell` are blended as their outputs are, and a cell in none of them is NaN.
    """
    info = sample.task.info
    grid = info.source.domain
    assert isinstance(grid, Grid)
    tiling = Tiling.of(grid, sample.task.settings.data.tile) or Tiling(grid.shape, grid.shape, wraps=False)
    keys = {part: each for part in layers if isinstance(each := tokens[part.source], Patches)}
    tiles, seen = list(_tiles_at(tiling, cell or (0, 0))), np.zeros(grid.shape, bool)
    maps: dict[Part, np.ndarray] = {}
    for corner, within in tiles:
        share = tiling.taper()[within] / sum(tiling.taper()[place] for _, place in tiles)
        queries = {part: _queries(tokens[part.stack], tiling.shape, cell and within) for part in layers}
        run = partial(_run_tile, sample, windows, tiling, corner)
        for part, (weights,) in mean_weights(layers, run, {part: queries[part][0] for part in layers}).items():
            weights = weights if isinstance(tokens[part.stack], Steps) else weights.mean(axis=2, keepdims=True)
            weights = weights[..., keys[part].of_cells(tiling.shape)]
            blend = maps.setdefault(part, np.zeros((*weights.shape[:-2], *grid.shape), np.float32))
            blend[..., *tiling.cells(corner)] += share * weights
        seen[tiling.cells(corner)] = True

    dataset, timeline = xr.Dataset(), Timeline(windows.spec, info.time_axis, windows.spec.length)
    for part, blend in maps.items():
        in_time = {f"{part.stack}_query": tokens[part.stack], f"{part.source}_key": keys[part].frames}
        attributes = {"long_name": part.title, "units": "1", "query": queries[part][1]}
        variable = xr.Variable(("layer", "head", *in_time, "y", "x"), np.where(seen, blend, np.nan), attributes)
        for dimension, steps in in_time.items():
            if isinstance(steps, Steps):
                dataset = dataset.assign_coords(timeline.coordinates(dimension, *steps))
            else:
                variable = variable.squeeze(dimension)
        dataset[part.name] = variable
    if cell:
        dataset.attrs = {f"at_{name}": float(centres[cell]) for name, centres in grid.coordinates.items()}
    return dataset


def _queries(tokens: Tokens, shape: tuple[int, int], cell: Cell | None) -> tuple[slice, str]:
    """The tokens whose attention is shown, and what they are."""
    if isinstance(tokens, Steps):
        return slice(None), "the outputs"
    numbers = tokens.of_cells(shape)[tokens.asking]
    if cell:
        return slice(numbers[cell], numbers[cell] + 1), POINT
    if tokens.cls:
        return slice(1), "the CLS token"
    first, stop = numbers.min(), numbers.max() + 1
    return slice(first, stop, thinned(stop - first).step), "all patches"


def _tiles_at(tiling: Tiling, cell: Cell) -> Iterator[tuple[np.ndarray, Cell]]:
    """The corner of each tile that holds the cell, and the cell's row and column in it."""
    for corner in tiling.cover():
        row, column = cell[0] - corner[0], (cell[1] - corner[1]) % tiling.grid[1]
        if 0 <= row < tiling.shape[0] and column < tiling.shape[1]:
            yield corner, (row, column)


def _run_tile(sample: Sample, windows: Windows, tiling: Tiling, corner: np.ndarray) -> None:
    for group in sample.groups(len(windows), MOST_SAMPLES):
        batch = sample.read(windows[group])
        if tiling.shape != tiling.grid:
            names = "past", "future", "statics", *batch.streams
            cut = {name: batch.by_name()[name][..., *tiling.cells(corner)] for name in names}
            batch = batch.replace(corner=torch.from_numpy(corner).expand(len(batch.site), 2), **cut)
        sample.forecast(windows[group], batch)
