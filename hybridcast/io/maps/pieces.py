"""Fields and pieces: the maps of one variable at one level in one file, before their values are read."""

import itertools
import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.io.conventions import read_values
from hybridcast.io.maps.axes import Level, Plane, format_label, labels, matching
from hybridcast.io.maps.geometry import FileGrid
from hybridcast.io.maps.valid_times import find_times, round_to_seconds

log = logging.getLogger(__name__)
AS_ARCHIVE = "To use it as an archive of forecasts, give it as data.forecasts, with the observations in data.path."


@dataclass(frozen=True, eq=False)
class Field:
    """One variable at one level in one file. Listing it never fails, so variables that nobody uses do no harm."""

    dataset: xr.Dataset
    name: Hashable
    short: str  # The name in ERA5's short spelling.
    plane: Plane
    level: Level | None

    @property
    def variable(self) -> xr.Variable:
        return self.dataset.variables[self.name]

    @property
    def source(self) -> str:
        return str(self.dataset.encoding["source"])

    def grid_mapping(self) -> tuple[str | None, dict[str, Any]]:
        """Return the name and attributes of the variable's CF grid mapping, or else of the file's only one."""
        variables = self.dataset.variables
        name = str(self.variable.attrs.get("grid_mapping") or self.variable.encoding.get("grid_mapping")).split(":")[0]
        if name not in variables:
            found = [str(key) for key, variable in variables.items() if "grid_mapping_name" in variable.attrs]
            if len(found) != 1:
                return None, {}
            name = found[0]
        return name, {key: np.asarray(value).tolist() for key, value in variables[name].attrs.items() if key[0] != "_"}


@dataclass(frozen=True, eq=False)
class Piece:
    """The selected part of a field: `steps` along `time_dim` with their valid `times`, at `fixed` other indices.

    Where the file states them, `lengths` are the seconds of the periods that end at those times.
    """

    field: Field
    grid: FileGrid
    fixed: dict[Hashable, int]
    time_dim: Hashable | None
    steps: np.ndarray
    times: np.ndarray | None
    lengths: np.ndarray | None = None

    def only(self, kept: np.ndarray) -> "Piece":
        """Keep the marked steps."""
        times, lengths = (None if each is None else each[kept] for each in (self.times, self.lengths))
        return replace(self, steps=self.steps[kept], times=times, lengths=lengths)

    def stored_chunk(self, dim: Hashable | None) -> int:
        """Count the positions along a dimension that are decompressed together, or 0 if it isn't chunked."""
        variable = self.field.variable
        if variable.chunks and dim is not None:
            return max(variable.chunksizes[dim])
        return int(np.max(variable.encoding.get("preferred_chunks", {}).get(dim, 0)))

    def selectors(self) -> dict[str, str]:
        """Return the labels by which `data.select` could tell this piece from another."""
        dataset = self.field.dataset
        scalars = {name: 0 for name, found in dataset.coords.items() if not found.ndim}
        return {str(key): format_label(labels(dataset, key)[index]) for key, index in (scalars | self.fixed).items()}

    def read(self, steps: slice | np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """Read (time, y, x) values, with the rows and columns in the file's order."""
        plane = self.field.plane
        index: dict[Any, Any] = {**self.fixed, plane.y_dim: rows, plane.x_dim: columns}
        if self.time_dim is not None:
            index[self.time_dim] = steps
        block = self.field.variable.isel(index)
        values = read_values(block, (..., plane.y_dim, plane.x_dim), self.field.name, self.field.source)
        return values.reshape(-1, *values.shape[-2:])


def split_field(field: Field, select: Mapping[str, Any], grid_of: Callable[[Field], FileGrid]) -> list[Piece]:
    """Split a field into pieces: none if `select` excludes it, and several if a dimension is merged into time."""
    dataset, level = field.dataset, field.level
    fixed: dict[Hashable, int] = {level.dim: level.index} if level and level.dim else {}
    dims = [dim for dim in field.variable.dims if dim not in (field.plane.y_dim, field.plane.x_dim, *fixed)]
    chosen = {dim: np.ones(dataset.sizes[dim], bool) for dim in dims}
    for key, wanted in select.items():
        along = dataset.variables[key].dims if key in dataset.variables else (key,)
        if along in ((field.plane.y_dim,), (field.plane.x_dim,)):
            raise UserError(f"data.select.{key} is an axis of the map. Use data.region to take a part of it.")
        if len(along) == 1 and along[0] in chosen:
            chosen[along[0]] &= matching(labels(dataset, key), wanted)
    if not all(mask.any() for mask in chosen.values()):
        return []
    times, lead_dim = find_times(dataset, dims, field.source)
    time_dim = None
    if times is not None and times.ndim:
        time_dim = max(times.dims, key=lambda dim: (times.sizes[dim] > 1, dim != lead_dim, times.sizes[dim]))
    others = {dim: np.flatnonzero(mask) for dim, mask in chosen.items() if dim != time_dim}
    for dim, positions in others.items():
        # Final and preliminary ERA5 each fill the other's gaps. So do the forecasts that its accumulations come from.
        merged = dim == "expver" or (dim == lead_dim and (dim in select or _steps_tile_time(field, times)))
        if len(positions) > 1 and not merged:
            values = [format_label(value) for value in labels(dataset, dim)[positions]]
            join_hint = f", or join them by valid time with data.select.{dim}=all" if dim == lead_dim else ""
            join_hint = join_hint or f", or take each as a run of its own with data.trajectories={dim}"
            as_archive = f" {AS_ARCHIVE}" if lead_dim and len(others.get(lead_dim, ())) > 1 else ""
            raise Undecided(
                f"{field.name} in {field.source} has the extra dimension {dim} ({listing(values)}). "
                f"Choose one with data.select.{dim}={values[0]}{join_hint}.{as_archive}",
                {f"select.{dim}": values[0]},
            )
    pieces = []
    for combination in itertools.product(*others.values()):
        at = fixed | {dim: int(position) for dim, position in zip(others, combination, strict=True)}
        steps = np.flatnonzero(chosen[time_dim]) if time_dim is not None else np.zeros(1, int)
        stamps = None
        if times is not None:
            stamps = np.atleast_1d(times.isel(at, missing_dims="ignore").values)[steps]
            if not (dated := ~pd.isna(stamps)).all():
                log.warning("%s: %d maps of %s have no time, and are left out.", field.source, sum(~dated), field.name)
            steps, stamps = steps[dated], round_to_seconds(stamps[dated])
        if len(steps):
            pieces.append(Piece(field, grid_of(field), at, time_dim, steps, stamps))
    if len(others.get(lead_dim, ())) > 1:
        pieces = [piece for piece in map(_without_padding, pieces) if len(piece.steps)]
    return pieces


def _without_padding(piece: Piece) -> Piece:
    """Drop the empty maps that pad the first and last forecast of a file that starts or ends in mid-forecast."""
    keep = np.ones(len(piece.steps), bool)
    for end in (0, -1):
        keep[end] = not np.isnan(piece.read(piece.steps[[end]], *piece.grid.box)).all()
    return piece.only(keep)


def _steps_tile_time(field: Field, times: xr.Variable | None) -> bool:
    """Tell whether the field is accumulated over forecast steps that never share a valid time."""
    over_an_interval = field.variable.attrs.get("GRIB_stepType", "instant") != "instant"
    return over_an_interval and times is not None and len(np.unique(times.values)) == times.size
