"""Bringing the variables of a staggered grid, which lie on the cells' faces or corners, onto the cells."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.io.conventions import read_values
from hybridcast.io.lazy import block_of, derived
from hybridcast.io.maps.axes import LEVEL, axis_role
from hybridcast.io.maps.masks import OCEAN_MODEL, measured_maps

# The names of a dimension of faces and of its cells. The number is how many cells a face lies beyond the cell of its
# own index, and counts where neither the sizes nor the coordinates tell.
FACES = [
    (r"(xi)_(?:u|psi)|(eta)_(?:v|psi)", r"\1\2_rho", 0.5),  # ROMS and CROCO
    (r"(xi)_v|(eta)_u", r"\1\2_rho", 0.0),
    (r"(.+)_stag", r"\1", -0.5),  # WRF
    (r"([xy])q", r"\1h", 0.5),  # MOM6
    (r"([xy])u_ocean", r"\1t_ocean", 0.5),  # MOM5
    (r"([ij])_g|([XY])p1", r"\1\2", -0.5),  # MITgcm
    (r"([XY])G", r"\1C", -0.5),
    (r"s(r?lon|r?lat)", r"\1", 0.5),  # CAM and COSMO
    (r"(lon|longitude|x)_u|(lat|latitude|y)_v", r"\1\2", 0.5),
    (r"(lon|longitude|x)_v|(lat|latitude|y)_u", r"\1\2", 0.0),
]


@dataclass(frozen=True)
class Faces:
    """A dimension of `count` faces. The faces of cell i along `cell_dim` are those at i plus each of the `offsets`."""

    cell_dim: str
    count: int
    offsets: tuple[int, ...]

    def beside(self, cells: np.ndarray) -> list[np.ndarray]:
        """Return the faces on each side of the cells. At the grid's edge, the one face stands for both."""
        return [(cells + offset).clip(0, self.count - 1) for offset in self.offsets]


def on_cells(dataset: xr.Dataset, fills_of: Callable[[str], Sequence[float]]) -> xr.Dataset:
    """Give each cell the mean of its faces that have values. A dataset without the cells' own grid stays as it is."""
    staggered = {dim: faces for dim in dataset.dims if (faces := _faces(dataset, str(dim)))}
    if not staggered:
        return dataset
    moved = {
        name: _averaged(dataset, name, staggered, fills_of(str(name)))
        for name, variable in measured_maps(dataset)
        if staggered.keys() & set(variable.dims)
    }
    # The order of the variables is that of the default targets.
    centred = dataset.assign(moved)
    return centred.drop_dims([dim for dim in staggered if dim in centred.dims])


def _faces(dataset: xr.Dataset, dim: str) -> Faces | None:
    for pattern, cell_name, usual in FACES:
        match = re.fullmatch(pattern, dim)
        if match is None or (cell_dim := match.expand(cell_name)) not in dataset.dims or LEVEL.fullmatch(cell_dim):
            continue
        count, cells = dataset.sizes[dim], dataset.sizes[cell_dim]
        if abs(count - cells) > 1 or not axis_role(cell_dim, dataset.variables.get(cell_dim)):
            return None
        shift = _shift(dataset, dim, cell_dim, usual) if count == cells else (cells - count) / 2
        offsets = {0.5: (-1, 0), 0.0: (0,), -0.5: (0, 1)}.get(shift)
        return Faces(cell_dim, count, offsets) if offsets else None
    return None


def _shift(dataset: xr.Dataset, dim: str, cell_dim: str, usual: float) -> float:
    """Find how many cells the faces lie beyond the cells of the same index, to the nearest half."""
    if dim not in dataset.variables or cell_dim not in dataset.variables or dataset.sizes[dim] < 2:
        return usual
    faces, cells = (dataset.variables[name].values.astype(float) for name in (dim, cell_dim))
    shift = float(np.round(2 * np.median((faces - cells) / np.gradient(cells))) / 2)
    # Coordinates that are equal may merely count.
    return shift or float(dataset.variables[dim].attrs.get("c_grid_axis_shift", 0 if (cells % 1).any() else usual))


def _averaged(
    dataset: xr.Dataset, name: Hashable, staggered: dict[Hashable, Faces], fills: Sequence[float]
) -> xr.Variable:
    variable, source = dataset.variables[name], str(dataset.encoding["source"])
    axes = {axis: staggered[dim] for axis, dim in enumerate(variable.dims) if dim in staggered}
    dims = [axes[axis].cell_dim if axis in axes else dim for axis, dim in enumerate(variable.dims)]
    masks = [each for key, each in dataset.variables.items() if OCEAN_MODEL.fullmatch(str(key)) and each.ndim == 2]
    sea = next((mask for mask in masks if mask.dims == tuple(dims[-2:])), None)

    def read(positions: list[np.ndarray]) -> np.ndarray:
        sides = {axis: faces.beside(positions[axis]) for axis, faces in axes.items()}
        needed = [np.unique(sides[axis]) if axis in sides else each for axis, each in enumerate(positions)]
        values = read_values(block_of(variable, needed), variable.dims, name, source)
        values = np.where(np.isin(values, np.array(fills, np.float32)), np.float32(np.nan), values)
        if sea is not None:
            values = np.where(_between_sea_cells(sea.values != 0, axes, needed), values, np.float32(np.nan))
        for axis, pair in sides.items():
            first, last = (values.take(np.searchsorted(needed[axis], pair[end]), axis) for end in (0, -1))
            values = np.where(np.isnan(first), last, np.where(np.isnan(last), first, (first + last) / 2))
        return values

    return derived(variable, read, {dim: dataset.sizes[dim] for dim in dims})


def _between_sea_cells(sea: np.ndarray, axes: dict[int, Faces], positions: list[np.ndarray]) -> np.ndarray:
    """Mark the faces at the last two `positions` that have no land beside them. A face on the coast holds no value."""
    for side, axis in enumerate(range(len(positions) - 2, len(positions))):
        offsets = axes[axis].offsets if axis in axes else (0,)
        beside = [sea.take(positions[axis] - offset, side, mode="clip") for offset in offsets]
        sea = np.logical_and.reduce(beside)
    return sea
