"""Where a map network looks when it forecasts one cell."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import xarray as xr

from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows
from hybridcast.explaining.listening import Part, mean_weights
from hybridcast.explaining.sample import Sample
from hybridcast.explaining.tokens import Patches

MOST_SAMPLES = 16


def map_attention(sample: Sample, windows: Windows, patches: Patches, cell: tuple[int, int]) -> xr.Dataset:
    """On (layer, head, y, x), each cell has the weight of the patch that it lies in.

    With tiles, those that hold the `cell` are blended as their outputs are, and a cell in none of them is NaN.
    """
    grid = sample.archive.index.grid
    assert grid is not None
    tiling = Tiling.of(grid, sample.task.settings.data.tile) or Tiling(grid.shape, grid.shape, wraps=False)
    numbers, seen = patches.of_cells(tiling.shape), np.zeros(grid.shape, bool)
    maps: dict[Part, np.ndarray] = {}
    tiles = list(_tiles_at(tiling, cell))
    for corner, within in tiles:
        share = tiling.taper()[within] / sum(tiling.taper()[place] for _, place in tiles)
        query = slice(numbers[within], numbers[within] + 1)
        run = partial(_run_tile, sample, windows, tiling, corner)
        for part, weights in mean_weights(sample.task.network, run, lambda _, query=query: query).items():  # type: ignore[misc]
            blend = maps.setdefault(part, np.zeros((*weights.shape[1:3], *grid.shape), np.float32))
            blend[..., *tiling.cells(corner)] += share * weights[0, :, :, 0][..., numbers]
        seen[tiling.cells(corner)] = True
    attributes = {"long_name": "self-attention to the patch that holds the cell", "units": "1"}
    variables = {
        part.name: (("layer", "head", "y", "x"), np.where(seen, blend, np.nan), attributes)
        for part, blend in maps.items()
    }
    names = ("latitude", "longitude") if grid.geographic else ("y", "x")
    where = {f"at_{name}": float(values[cell]) for name, values in zip(names, (grid.north, grid.east), strict=True)}
    return xr.Dataset(variables, attrs=where)


def _tiles_at(tiling: Tiling, cell: tuple[int, int]) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """The corner of each tile that holds the cell, and the cell's row and column in it."""
    for corner in tiling.cover():
        row, column = cell[0] - corner[0], (cell[1] - corner[1]) % tiling.grid[1]
        if 0 <= row < tiling.shape[0] and column < tiling.shape[1]:
            yield corner, (row, column)


def _run_tile(sample: Sample, windows: Windows, tiling: Tiling, corner: np.ndarray) -> None:
    for group in sample.groups(len(windows), MOST_SAMPLES):
        batch = sample.read(windows[group])
        cut = {field: getattr(batch, field)[..., *tiling.cells(corner)] for field in ("past", "future", "statics")}
        corners = torch.from_numpy(corner).expand(len(batch.site), 2)
        sample.forecast(windows[group], batch._replace(corner=corners, **cut))
