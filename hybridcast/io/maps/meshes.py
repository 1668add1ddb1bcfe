"""The reader of unstructured meshes and reduced Gaussian grids, which makes a map of one row of their points."""

import logging
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.core.points import EASTING, NORTHING, POINTS, Points
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.regridding.cells import Cells
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.io.containers import open_container
from hybridcast.io.conventions import read_values
from hybridcast.io.lazy import block_of, lazy_variable
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.maps.geometry import FileGrid, crop, inside_region
from hybridcast.io.maps.mesh_geometry import AREA, Mesh, areas_of
from hybridcast.io.maps.valid_times import TIME

log = logging.getLogger(__name__)

# The key under which a Dataset's encoding holds its `FilePoints`.
MESH = "mesh"
MESH_DIMENSION = re.compile(
    r"(n_?|.*_n?)?(cells?(_\d)?|nodes?|faces?|edges?|vert(ex|ices)|elem(ent)?s?)|nod2d?|nele|ncol|values|rgrid|npoin"
)
STATION_DIMENSION = re.compile(
    r".*(station|stn|site|gau?ge|basin|well|catchment|location|feature|reach|river|hru).*|(.*_)?id|comid|rivid"
)
MESH_FILE = re.compile(r".*(mesh|grid).*\.nc4?", re.IGNORECASE)
# So many points without ids are a mesh, whatever their dimension is called.
MANY_POINTS = 1000


@dataclass(frozen=True, eq=False)
class FilePoints(FileGrid):
    """A mesh as a map of one row, with what its files call its dimension and coordinates, and its areas' origin."""

    layout: dict[str, Any]

    @classmethod
    def described_by(cls, meshes: list[Mesh], dim: Hashable) -> "FilePoints":
        """Take the same points as each of several files describes them."""
        points, (areas, origin) = meshes[0].points, areas_of(meshes)
        layout = meshes[0].described() | {"dim": str(dim), "areas": origin}
        row, columns = np.zeros(1, int), np.arange(points.count)
        return cls(
            points.north, points.east, areas[None], points.geographic, False, row, columns, row, columns, False, layout
        )

    @cached_property
    def points(self) -> Points:
        return Points(self.north, self.east, self.area, self.geographic)

    @cached_property
    def cells(self) -> Cells:
        return cells_of(self.points)

    def find(self, part: Grid) -> None:
        """Find no block of rows and columns, since points have none."""

    def own_coordinates(self) -> dict[str, Any]:
        in_plane = {NORTHING: (self.dims, self.north), EASTING: (self.dims, self.east)}
        return {} if self.geographic else in_plane

    def tidy_attributes(self) -> dict[str, Any]:
        return super().tidy_attributes() | {POINTS: "true"}

    def own_layout(self) -> dict[str, Any]:
        return {POINTS: self.layout, "sheets": {}}

    def can_join(self, other: FileGrid) -> bool:
        return self.points.matches(Points(other.north, other.east, other.area, other.geographic))

    def __str__(self) -> str:
        return str(self.points)


@crop.register
def crop_points(points: FilePoints, region: Mapping[str, Sequence[float]]) -> FilePoints:
    """Keep the points that lie in the region."""
    kept = np.flatnonzero(inside_region(points.coordinates, region, points.shape))
    if not len(kept):
        raise UserError(f"data.region holds none of the {points}. Widen or move it; longitudes go west to east.")
    parts: dict[str, Any] = {
        name: getattr(points, name)[..., kept] for name in ("north", "east", "area", "columns", "x")
    }
    return replace(points, **parts) if region else points


def holds_mesh(dataset: xr.Dataset) -> bool:
    """Tell a mesh from a file of stations, which also has one dimension of places, by what it calls them."""
    if _holds_maps(dataset) or _names_stations(dataset):
        return False
    if any(each.attrs.get("cf_role") == "mesh_topology" for each in dataset.variables.values()):
        return True
    # The rows of a long table have positions too, but each has a time of its own.
    dated = {dim for name, each in dataset.variables.items() if _is_time(name) for dim in each.dims}
    located = {dim for dim in Mesh.all_in(dataset) if not _is_time(dim)} - dated
    named = {dim for dim in dataset.dims if MESH_DIMENSION.fullmatch(str(dim).lower())}
    return (
        bool(named & located)
        or any(dataset.sizes[dim] >= MANY_POINTS for dim in named | located)
        or _has_mesh_file(dataset, named)
    )


def _has_mesh_file(dataset: xr.Dataset, dims: set[Hashable]) -> bool:
    source = str(dataset.encoding.get("source", "the Dataset"))
    return any(next(_meshes_beside(source, dataset.sizes[dim]), None) for dim in dims)


def as_rows(datasets: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Turn the variables on meshes into lazy maps of one row. Datasets that hold maps stay as they are.

    A file without coordinates takes those of a mesh file among the others, or else of one in its folder.
    """
    if any(map(_holds_maps, datasets)):
        # An older checkpoint was trained without any meshes that lay among its maps.
        on_meshes = [] if reading_rules().legacy else [each for each in datasets if holds_mesh(each)]
        others = [each for each in datasets if not any(each is mesh for mesh in on_meshes)]
        with suppress(UserError):  # A mesh that can't be placed is no reason to refuse the maps.
            return [*others, *as_rows(on_meshes)]
        return list(datasets)
    if any(map(_names_stations, datasets)):
        return list(datasets)
    own = {id(dataset): Mesh.all_in(dataset) for dataset in datasets}
    timed = [dataset for dataset in datasets if _is_dated(dataset)]
    shared = [mesh for dataset in datasets if not _is_dated(dataset) for mesh in own[id(dataset)].values()]
    found: list[FilePoints] = []
    rows = []
    for dataset in timed or datasets:
        for dim in _point_dimensions(dataset, own[id(dataset)], shared):
            meshes = _meshes_of(dataset, dim, own[id(dataset)], shared)
            if not (points := next((each for each in found if each.points.matches(meshes[0].points)), None)):
                found.append(points := FilePoints.described_by(meshes, dim))
                # A mesh file's own fields, such as the depth of the sea, are statics.
                rows += [_as_row(each.dataset, each.dim, points, None) for each in meshes if timed and each in shared]
            rows.append(_as_row(dataset, dim, points, meshes[-1]))
    return rows or list(datasets)


def _holds_maps(dataset: xr.Dataset) -> bool:
    return any(
        find_plane(dataset, dims) for dims in {each.dims for each in dataset.data_vars.values() if each.ndim > 1}
    )


def _names_stations(dataset: xr.Dataset) -> bool:
    has_ids = any(str(each.attrs.get("cf_role")).endswith("_id") for each in dataset.variables.values())
    dims = [dim for dim in dataset.dims if not MESH_DIMENSION.fullmatch(str(dim).lower())]
    is_named = any(STATION_DIMENSION.fullmatch(str(dim).lower()) for dim in dims)
    return has_ids or is_named or str(dataset.attrs.get("featureType")).lower().startswith("timeseries")


def _is_time(name: Hashable) -> bool:
    return bool(TIME.fullmatch(str(name).lower()))


def _is_dated(dataset: xr.Dataset) -> bool:
    return any(map(_is_time, (*dataset.dims, *dataset.coords)))


def _point_dimensions(dataset: xr.Dataset, own: Mapping[Hashable, Mesh], shared: list[Mesh]) -> list[Hashable]:
    """List the dimensions of points that hold the dataset's series or, if it has none, any of its variables."""
    variables = [
        each for each in dataset.data_vars.values() if any(map(_is_time, each.dims))
    ] or dataset.data_vars.values()
    dims = dict.fromkeys(dim for each in variables for dim in each.dims if not _is_time(dim))
    in_mesh_files = {(mesh.dim, len(mesh.north)) for mesh in shared}
    return [
        dim
        for dim in dims
        if dim in own
        or (dim, dataset.sizes[dim]) in in_mesh_files
        or (not own and MESH_DIMENSION.fullmatch(str(dim).lower()))
    ]


def _meshes_of(dataset: xr.Dataset, dim: Hashable, own: Mapping[Hashable, Mesh], shared: list[Mesh]) -> list[Mesh]:
    """List what describes the points along a dimension, the dataset first. `shared` gains what lies beside it."""
    if dim in own:
        return [own[dim], *(mesh for mesh in shared if own[dim].points.matches(mesh.points))][:2]
    source, size = str(dataset.encoding["source"]), dataset.sizes[dim]
    if not any(len(mesh.north) == size for mesh in shared):
        shared += (beside := list(_meshes_beside(source, size)))
        if beside:
            log.info(f"The mesh is taken from {beside[0].dataset.encoding['source']}.")
    fitting = [mesh for mesh in shared if len(mesh.north) == size]
    if not fitting:
        raise UserError(
            f"{source} has no coordinates for the {size:,} points along {dim}. Add its mesh file to data.path, as in "
            "'data.path=[FILES,MESH_FILE]', or put that in the same folder, with mesh or grid in its name."
        )
    if len(
        {id(mesh.dataset) for mesh in fitting if not mesh.points.matches(fitting[0].points)} - {id(fitting[0].dataset)}
    ):
        raise UserError(f"Several meshes have the {size:,} points of {source}. Name only its own in data.path.")
    return [max(fitting, key=lambda mesh: mesh.dim == dim)]


def _meshes_beside(source: str, size: int) -> Iterator[Mesh]:
    """Yield the meshes of the mesh files in a file's folder that have one of so many points."""
    for file in sorted(Path(source).parent.iterdir()) if Path(source).exists() else ():
        if MESH_FILE.fullmatch(file.name) and file != Path(source):
            with suppress(UserError):
                meshes = [mesh for each in open_container(str(file)) for mesh in Mesh.all_in(each).values()]
                if any(len(mesh.north) == size for mesh in meshes):
                    yield from meshes


def _as_row(dataset: xr.Dataset, dim: Hashable, points: FilePoints, mesh: Mesh | None) -> xr.Dataset:
    """Return the dataset's variables along `dim` as maps. Without a `mesh` it is a mesh file, and gives its fields."""
    describing = {*points.layout["names"], *(name for each in Mesh.all_in(dataset).values() for name in each.names)}
    describing |= {each.attrs.get("bounds") for each in dataset.variables.values()}
    maps = {}
    for name, array in dataset.data_vars.items():
        is_timed = any(map(_is_time, array.dims))
        is_field = array.dtype.kind == "f" and not AREA.fullmatch(str(name).lower()) and "cf_role" not in array.attrs
        is_field &= array.ndim == 1 or (mesh is not None and not any(map(_is_time, dataset.dims)))
        if dim in array.dims and name not in describing and array.dtype.kind in "iuf" and (is_timed or is_field):
            maps[name] = _row_of(array.variable, dim, name, str(dataset.encoding["source"]))
    used = {each for variable in maps.values() for each in variable.dims} - {"y", "x"}
    # Times, their bounds and levels stay. The other dimensions of a mesh go.
    others = [each for each in dataset.dims if each not in used and (each == dim or dataset.sizes[each] > 2)]
    row = dataset.drop_dims(others).drop_vars(["y", "x"], errors="ignore").assign(maps)
    if mesh is not None and mesh.dataset is not dataset:
        row = _with_levels(row, mesh, used)
    row.encoding = dataset.encoding | {MESH: points}
    return row


def _row_of(variable: xr.Variable, dim: Hashable, name: Hashable, source: str) -> xr.Variable:
    others = [each for each in variable.dims if each != dim]

    def read(positions: list[np.ndarray]) -> np.ndarray:
        wanted = dict(zip([*others, None, dim], positions, strict=True))
        block = block_of(variable, [wanted[each] for each in variable.dims])
        return read_values(block, (*others, dim), name, source)[..., None, :]

    sizes = {each: variable.sizes[each] for each in others} | {"y": 1, "x": variable.sizes[dim]}
    row = lazy_variable(list(sizes), list(sizes.values()), read)
    chunks = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
    renamed = {"x" if each == dim else each: size for each, size in chunks.items()}
    row.attrs, row.encoding = dict(variable.attrs), variable.encoding | {"preferred_chunks": renamed}
    return row


def _with_levels(row: xr.Dataset, mesh: Mesh, dims: set[Hashable]) -> xr.Dataset:
    """Add the levels that a mesh file has for the data, and a mask of those that lie under FESOM's sea floor."""
    described = mesh.dataset
    levels = [dim for dim in dims if dim not in row.coords and dim in described.coords]
    levels = [dim for dim in levels if described.sizes[dim] == row.sizes[dim]]
    row = row.assign_coords({dim: described.variables[dim] for dim in levels})
    counts = [each for name, each in described.items() if str(name).startswith("nlevels") and each.dims == (mesh.dim,)]
    if counts and "nz1" in levels:  # The file counts the surfaces between layers, and FESOM writes 0 below them.
        is_sea = np.arange(1, row.sizes["nz1"] + 1)[:, None, None] < counts[0].to_numpy()
        row = row.assign_coords(tmask=(("nz1", "y", "x"), is_sea.astype(np.int8)))
    return row
