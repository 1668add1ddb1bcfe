"""A piece: the maps of one variable at one level in one file, not yet read."""

import itertools
import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.data.fills import without_fills
from hybridcast.data.maps.axes import Level, Plane
from hybridcast.data.maps.geometry import Grid
from hybridcast.data.maps.selection import labels, matching, spelt
from hybridcast.data.maps.valid_times import find_times, to_seconds
from hybridcast.errors import Undecided, UserError, listing

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Offer:
    """A map that a file holds. Making one costs little and never fails, so unasked variables do no harm."""

    dataset: xr.Dataset
    source: str
    name: Hashable
    short: str
    plane: Plane
    level: Level | None

    @property
    def variable(self) -> xr.Variable:
        return self.dataset.variables[self.name]


@dataclass(frozen=True, eq=False)
class Piece:
    """`steps` are the positions along `time_dim` that were chosen, and `times` their valid times."""

    offer: Offer
    grid: Grid
    fixed: dict[Hashable, int]
    time_dim: Hashable | None
    steps: np.ndarray
    times: np.ndarray | None

    @property
    def box(self) -> tuple[slice, slice]:
        """The block of the file's rows and columns that holds the grid."""
        rows, columns = self.grid.rows, self.grid.columns
        return slice(int(rows.min()), int(rows.max()) + 1), slice(int(columns.min()), int(columns.max()) + 1)

    def stored_chunk(self, dim: Hashable | None) -> int:
        """How many positions along a dimension are decompressed together. 0 if it isn't chunked."""
        variable = self.offer.variable
        if variable.chunks and dim is not None:
            return max(variable.chunksizes[dim])
        return int(np.max(variable.encoding.get("preferred_chunks", {}).get(dim, 0)))

    def tags(self) -> dict[str, str]:
        """What `data.select` could tell this piece from another by."""
        dataset = self.offer.dataset
        scalars = {name: 0 for name, found in dataset.coords.items() if not found.ndim}
        return {str(key): spelt(labels(dataset, key)[index]) for key, index in (scalars | self.fixed).items()}

    def read(self, steps: slice | np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """(time, y, x) in the file's own order of rows and columns."""
        plane = self.offer.plane
        index: dict[Any, Any] = {**self.fixed, plane.y_dim: rows, plane.x_dim: columns}
        if self.time_dim is not None:
            index[self.time_dim] = steps
        try:
            block = self.offer.variable.isel(index).compute(scheduler="synchronous")
        except UserError:
            raise
        except Exception as error:  # each of HDF5, zarr's codecs, ecCodes and aiohttp has errors of its own
            raise UserError(
                f"Could not read {self.offer.name} from {self.offer.source} ({error or type(error).__name__}). "
                "If it is damaged, download or copy it again."
            ) from error
        values = without_fills(block.transpose(..., plane.y_dim, plane.x_dim).values, self.offer.variable)
        return values.reshape(-1, *values.shape[-2:])

    def oriented(self, block: np.ndarray) -> np.ndarray:
        rows, columns = self.box
        return block.take(self.grid.rows - rows.start, axis=1).take(self.grid.columns - columns.start, axis=2)


def cut(offer: Offer, select: Mapping[str, Any], grid_of: Callable[[Offer], Grid]) -> list[Piece]:
    """The offer's pieces: none if the selection passes it by, and several where a dimension is merged into time."""
    dataset, level = offer.dataset, offer.level
    fixed: dict[Hashable, int] = {level.dim: level.index} if level and level.dim else {}
    dims = [dim for dim in offer.variable.dims if dim not in (offer.plane.y_dim, offer.plane.x_dim, *fixed)]
    chosen = {dim: np.ones(dataset.sizes[dim], bool) for dim in dims}
    for key, wanted in select.items():
        along = dataset.variables[key].dims if key in dataset.variables else (key,)
        if along in ((offer.plane.y_dim,), (offer.plane.x_dim,)):
            raise UserError(f"data.select.{key} is an axis of the map. Use data.region to take a part of it.")
        if len(along) == 1 and along[0] in chosen:
            chosen[along[0]] &= matching(labels(dataset, key), wanted)
    if not all(mask.any() for mask in chosen.values()):
        return []
    times, lead_dim = find_times(dataset, dims, offer.source)
    time_dim = None
    if times is not None and times.ndim:
        time_dim = max(times.dims, key=lambda dim: (times.sizes[dim] > 1, dim != lead_dim, times.sizes[dim]))
    others = {dim: np.flatnonzero(mask) for dim, mask in chosen.items() if dim != time_dim}
    for dim, positions in others.items():
        # Final and preliminary ERA5 each fill the other's gaps. So do the forecasts that its accumulations come from.
        merged = dim == "expver" or (dim == lead_dim and (dim in select or _steps_tile_time(offer, times)))
        if len(positions) > 1 and not merged:
            values = [spelt(value) for value in labels(dataset, dim)[positions]]
            every = f", or join them by valid time with data.select.{dim}=all" if dim == lead_dim else ""
            raise Undecided(
                f"{offer.name} in {offer.source} has the extra dimension {dim} ({listing(values)}). "
                f"Choose one with data.select.{dim}={values[0]}{every}.",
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
                log.warning("%s: %d maps of %s have no time, and are left out.", offer.source, sum(~dated), offer.name)
            steps, stamps = steps[dated], to_seconds(stamps[dated])
        if len(steps):
            pieces.append(Piece(offer, grid_of(offer), at, time_dim, steps, stamps))
    if len(others.get(lead_dim, ())) > 1:
        pieces = [piece for piece in map(_unpadded, pieces) if len(piece.steps)]
    return pieces


def _unpadded(piece: Piece) -> Piece:
    """A file that starts or ends in mid-forecast has its first and last forecasts filled out with empty maps."""
    held = np.ones(len(piece.steps), bool)
    for end in (0, -1):
        held[end] = not np.isnan(piece.read(piece.steps[[end]], *piece.box)).all()
    return replace(piece, steps=piece.steps[held], times=None if piece.times is None else piece.times[held])


def _steps_tile_time(offer: Offer, times: xr.Variable | None) -> bool:
    over_an_interval = offer.variable.attrs.get("GRIB_stepType", "instant") != "instant"
    return over_an_interval and times is not None and len(np.unique(times.values)) == times.size
