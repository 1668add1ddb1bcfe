"""Bringing the pieces of some maps onto one grid while they are read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridcast.core.context import set_for_block
from hybridcast.core.regridding.regridder import Regridder
from hybridcast.io.maps.geometry import FileGrid, crop
from hybridcast.io.maps.pieces import Field, Piece

Pieces = dict[str, list[Piece]]
Region = Mapping[str, Sequence[float]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Regridded(FileGrid):
    """A grid whose values are made from those of a file's own grid, of which only the block in need is read.

    Only the cells that are `kept` get a value.
    """

    source: FileGrid
    target: FileGrid
    regridder: Regridder
    kept: np.ndarray

    @classmethod
    def onto(cls, grid: FileGrid, **how: Any) -> "Regridded":
        return cls(**{each.name: getattr(grid, each.name) for each in fields(FileGrid)}, target=grid, **how)

    def own_coordinates(self) -> dict[str, Any]:
        return self.target.own_coordinates()

    def tidy_attributes(self) -> dict[str, Any]:
        return self.target.tidy_attributes()

    def own_layout(self) -> dict[str, Any]:
        return self.target.own_layout()

    @cached_property
    def _used(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns in the file of the cells that are used."""
        rows, columns = np.unravel_index(self.regridder.used, self.source.shape)
        return self.source.rows[rows], self.source.columns[columns]

    @cached_property
    def box(self) -> tuple[slice, slice]:
        rows, columns = (slice(int(used.min()), int(used.max()) + 1) for used in self._used)
        return rows, columns

    def orient(self, block: np.ndarray) -> np.ndarray:
        (rows, columns), box = self._used, self.box
        values = block[:, rows - box[0].start, columns - box[1].start]
        return np.where(self.kept, self.regridder.of_used(values), np.float32(np.nan))


class Request(NamedTuple):
    """What a reader is asked for. `inventory` has all the files' maps."""

    pieces: Pieces
    region: Region
    inventory: Mapping[str, list[Field]]


class Alignment:
    """How a reader brings maps onto one grid. This one only crops them, and so they must share their cells."""

    def aligned(self, request: Request) -> tuple[Pieces, dict[str, Any]]:
        """Return the pieces on the cells to be read, and the entries of their layout that the files don't give."""
        cropped = cache(lambda grid: crop(grid, request.region))
        items = request.pieces.items()
        return {name: [replace(piece, grid=cropped(piece.grid)) for piece in parts] for name, parts in items}, {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have all readers of maps align them in this way until the block ends, a user's own reader included."""
        with set_for_block(_in_use, self):
            yield


_in_use: ContextVar[Alignment | None] = ContextVar("alignment", default=None)


def alignment() -> Alignment:
    return _in_use.get() or Alignment()
