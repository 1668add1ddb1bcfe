"""Where the points of a mesh lie and what they weigh, as UGRID, ICON, FESOM, MPAS, FVCOM and GRIB files say it."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.points import Points
from hybridcast.io.maps.axes import axis_role
from hybridcast.io.maps.mesh_areas import node_areas, polygon_areas, voronoi_areas

POSITION = re.compile(r"(?:[cve]|.*_)?(lat|lon)(?:c|cell|vertex|edge)?")
ROLES = {"lat": "latitude", "lon": "longitude"}
FACES = re.compile(r"elements|elem(ent)?_?nodes|nv|tri(angles)?|vertex_of_cell|(.*_)?face_nodes?(_connectivity)?")
AREA = re.compile(r"((cell|face|node?|elem|dual|grid|mesh\w*|flowelem)_?)?area(s|cell[ao]?|triangle)?")
MAX_CORNERS = 8
# The mean of a face's corners has no name in the files.
CENTRE_NAMES = {True: ("latitude", "longitude"), False: ("y", "x")}


@dataclass(frozen=True, eq=False)
class Mesh:
    """The points along one dimension of a `dataset`. `names` are those of its northward and eastward coordinates."""

    dataset: xr.Dataset
    dim: Hashable
    names: tuple[str, str]
    north: np.ndarray
    east: np.ndarray
    geographic: bool

    @classmethod
    def all_in(cls, dataset: xr.Dataset) -> dict[Hashable, "Mesh"]:
        """Find the dimensions whose points have coordinates, or are faces between points that have them."""
        found = {}
        for dim, roles in _coordinates(dataset).items():
            geographic = "latitude" in roles and "longitude" in roles
            north, east = (roles.get(role) for role in CENTRE_NAMES[geographic])
            if north and east:
                values = (_in_degrees(dataset.variables[name], dataset.variables[name]) for name in (north, east))
                found[dim] = cls(dataset, dim, (north, east), next(values), next(values), geographic)
        for nodes in list(found.values()):
            for dim, faces in nodes.faces(found):
                found.setdefault(dim, nodes.centres(dim, faces))
        return found

    @cached_property
    def points(self) -> Points:
        """The points, with equal weights."""
        source = self.dataset.encoding.get("source", "the Dataset")
        if not np.isfinite(self.north + self.east).all() or (self.geographic and np.abs(self.north).max() > 90.001):
            raise UserError(f"{source}: {' or '.join(self.names)} has missing or impossible values. Mend the file.")
        return Points(self.north[None], self.east[None], np.ones((1, len(self.east))), self.geographic)

    def faces(self, meshes: dict[Hashable, "Mesh"]) -> Iterator[tuple[Hashable, np.ndarray]]:
        """Yield the dimension and the (face, corner) nodes, with −1 for none, of faces whose corners are these."""
        topologies = [each.attrs for each in self.dataset.variables.values()]
        named = {attrs.get("face_node_connectivity") for attrs in topologies}
        for name, variable in self.dataset.variables.items():
            if variable.ndim != 2 or variable.dtype.kind not in "iuf":
                continue
            if name in named or FACES.fullmatch(str(name).lower()):
                # Corners come last in UGRID, and first in Fortran's files, where they are the few.
                is_first = variable.dims[1] in meshes or (variable.shape[0] <= MAX_CORNERS < variable.shape[1])
                dim = variable.dims[is_first]
                nodes = np.nan_to_num(variable.transpose(dim, ...).to_numpy(), nan=-1).astype(int)
                nodes = (nodes - int(variable.attrs.get("start_index", nodes[nodes >= 0].min() > 0))).clip(min=-1)
                if dim != self.dim and nodes.max() + 1 == len(self.north):
                    yield dim, nodes

    def centres(self, dim: Hashable, faces: np.ndarray) -> "Mesh":
        """Return the mesh of the faces' centres."""
        is_corner = (faces >= 0)[..., None]
        x, y, z = ((self.points.vectors[faces] * is_corner).sum(1) / is_corner.sum(1)).T
        north, east = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]) if self.geographic else (y, x)
        return Mesh(self.dataset, dim, CENTRE_NAMES[self.geographic], north, east, self.geographic)

    def stated_areas(self) -> tuple[np.ndarray, str] | None:
        """Return the areas that the file gives or implies, and where they come from in words."""
        if (name := self._area_name()) is not None:
            variable = self.dataset.variables[name]
            surface = variable.isel({dim: 0 for dim in variable.dims if dim != self.dim})
            return surface.to_numpy().astype(float), f"the variable {name}"
        meshes = Mesh.all_in(self.dataset)
        for nodes in meshes.values():
            for dim, faces in nodes.faces(meshes):
                if self.dim == nodes.dim:
                    return node_areas(nodes.points.vectors, faces), "the faces around each node"
                if self.dim == dim:
                    return polygon_areas(nodes.points.vectors[np.where(faces >= 0, faces, faces[:, :1])]), "the faces"
        if (corners := self._corners()) is not None:
            return polygon_areas(corners), "the cells' bounds"
        return None

    def _area_name(self) -> Hashable | None:
        variables = self.dataset.variables
        measures = " ".join(str(_stated(each, "cell_measures")) for each in variables.values())
        for name, variable in variables.items():
            is_named = AREA.fullmatch(str(name).lower()) or name in re.findall(r"area:\s*(\S+)", measures)
            is_area = is_named or variable.attrs.get("standard_name") == "cell_area"
            # FESOM has the nodes' areas at each level.
            if is_area and self.dim in variable.dims and (variable.ndim == 1 or name == "nod_area"):
                return name
        return None

    def _corners(self) -> np.ndarray | None:
        """Return the (point, corner, 3) positions of CF's bounds, if the coordinates have any."""
        variables, bounds = self.dataset.variables, []
        for name in self.names:
            if name not in variables or (corners := variables.get(_stated(variables[name], "bounds"))) is None:
                return None
            values = _in_degrees(corners.transpose(self.dim, ...), variables[name])
            bounds.append(np.where(np.isnan(values), values[:, :1], values))
        return self.points.as_vectors(*bounds) if bounds[0].shape[1] > 2 else None

    def described(self) -> dict[str, Any]:
        """Return what is needed to write the coordinates of these points again, as plain data."""
        units = [self.dataset.variables.get(name, xr.Variable((), 0)).attrs.get("units", "") for name in self.names]
        return {"names": list(self.names), "units": str(units[0])}


def areas_of(meshes: list[Mesh]) -> tuple[np.ndarray, str]:
    """Return the first sound areas that any file of the same points gives, or else those of their Voronoi cells."""
    for mesh in meshes:
        stated = mesh.stated_areas()
        if stated and (stated[0] >= 0).all() and stated[0].any():
            return stated
    return voronoi_areas(meshes[0].points), "Voronoi cells"


def _stated(variable: xr.Variable, key: str) -> Any:
    return variable.attrs.get(key, variable.encoding.get(key))


def _coordinates(dataset: xr.Dataset) -> dict[Hashable, dict[str, str]]:
    """Name each dimension's latitude, longitude, y and x, as far as it has them."""
    found: dict[Hashable, dict[str, str]] = {}
    listed = {
        name: axis
        for variable in dataset.variables.values()
        for key in ("node_coordinates", "face_coordinates", "edge_coordinates")
        for name, axis in zip(str(variable.attrs.get(key, "")).split(), "xy", strict=False)
    }
    for name, variable in dataset.variables.items():
        if variable.ndim != 1 or variable.dtype.kind not in "iuf" or name in dataset.dims:
            continue
        spelled = POSITION.fullmatch(str(name).lower())
        role = axis_role(name, variable) or (ROLES[spelled[1]] if spelled else listed.get(str(name)))
        if role:
            found.setdefault(variable.dims[0], {}).setdefault(role, str(name))
    return found


def _in_degrees(variable: xr.Variable, described: xr.Variable) -> np.ndarray:
    """Read coordinates, whose units the variable `described` gives."""
    values = variable.to_numpy().astype(float)
    return np.degrees(values) if str(described.attrs.get("units")).startswith("rad") else values
