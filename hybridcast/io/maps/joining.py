"""One variable's pieces as one lazy array, read in bounded memory and in time proportional to what is read."""

import io
import itertools
import math
import threading
import uuid
import weakref
from collections.abc import Sequence

import dask.array
import numpy as np

from hybridcast.core.cache import Cache, current_cache
from hybridcast.core.errors import Undecided, UserError
from hybridcast.io.containers import RELEASE
from hybridcast.io.maps.pieces import AS_ARCHIVE, Piece

CHUNK_BYTES = 4 * 2**20
CHUNK_STEPS = 256
# A Dataset's variables share this memory equally. A slab that exceeds its share is kept on disk.
SLAB_BYTES = 128 * 2**20
TILE_BYTES = 32 * 2**20

# A read may close a file that another variable uses.
_reading = threading.RLock()


def split_at_multiples(span: slice, size: int) -> list[slice]:
    """Split a span of positions at the multiples of `size`, which is where a file's chunks start."""
    edges = [span.start, *range((span.start // size + 1) * size, span.stop, size), span.stop]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _places(piece: Piece, times: np.ndarray | None) -> np.ndarray:
    if times is None or piece.times is None:
        return np.zeros(len(piece.steps), int)
    return times.searchsorted(piece.times)


class JoinedMaps:
    """The (time, y, x) array from which dask reads one variable. `times` is None for a static map.

    A file whose chunks are long in time would be decompressed again for every block. So a whole chunk's worth of
    steps, a slab, is read once and kept until the reader moves on.
    """

    def __init__(
        self, name: str, pieces: Sequence[Piece], times: np.ndarray | None, variables: int, fills: Sequence[float]
    ) -> None:
        self.name = name
        self.pieces = pieces
        self.times = times
        self.fills = np.array(fills, np.float32)
        self.shape = (1 if times is None else len(times), *pieces[0].grid.shape)
        self.ndim = len(self.shape)
        self.dtype = np.dtype(np.float32)
        self.slab_bytes = SLAB_BYTES // variables
        self.cache = current_cache()
        # Each stored map has a place on the joined time axis, a piece that owns it, and a step in that piece's file.
        places = np.concatenate([_places(piece, times) for piece in pieces])
        order = np.argsort(places, kind="stable")
        self.places = places[order]
        self.owners = np.repeat(np.arange(len(pieces)), [len(piece.steps) for piece in pieces])[order]
        self.steps = np.concatenate([piece.steps for piece in pieces])[order]
        self.latest = 0, np.empty((0, *self.shape[1:]), self.dtype)
        # The keys are (piece, slab number), oldest first. Slab number -1 only marks a piece whose file is in use.
        self.slabs: dict[tuple[int, int], Slab | None] = {}

    def lazy(self) -> dask.array.Array:
        cells = max(math.prod(shape) for piece in self.pieces for shape in (piece.grid.box_shape, piece.grid.shape))
        steps = min(CHUNK_STEPS, max(1, min(CHUNK_BYTES, self.slab_bytes) // (4 * cells)))
        meta = np.empty((0, 0, 0), self.dtype)
        return dask.array.from_array(self, (steps, -1, -1), name=f"maps-{uuid.uuid4().hex}", fancy=False, meta=meta)

    def check_first_overlap(self) -> None:
        """Read the first time at which pieces overlap, so that most disagreements raise before training starts."""
        if len(repeated := self.places[1:][np.diff(self.places) == 0]):
            self[int(repeated[0]), :, :]

    def __getitem__(self, key: tuple[slice | int, ...]) -> np.ndarray:
        wanted = np.arange(*key[0].indices(self.shape[0])) if isinstance(key[0], slice) else np.array(key[0])
        start, stop = (int(wanted.min()), int(wanted.max()) + 1) if wanted.size else (0, 0)
        with _reading:
            # A reader whose blocks are shorter than a chunk asks for the same chunk several times.
            if (start, stop - start) != (self.latest[0], len(self.latest[1])):
                self.latest = start, self._block(start, stop)
            block = self.latest[1]
        return block[wanted - start][(..., *key[1:])]

    def _block(self, start: int, stop: int) -> np.ndarray:
        """Read the (time, y, x) maps from `start` to `stop`. A time that no piece holds is NaN."""
        block = np.full((stop - start, *self.shape[1:]), np.nan, self.dtype)
        writers = np.full(stop - start, -1)
        entries = slice(*self.places.searchsorted([start, stop]))
        places, owners, steps = self.places[entries] - start, self.owners[entries], self.steps[entries]
        # Only pieces that take turns, as ERA5's two versions do, need their slabs side by side.
        kept = 1 + max(1, int(np.bincount(places).max(initial=0))) if self.times is not None else 0
        for owner in np.unique(owners).tolist():
            owned = np.flatnonzero(owners == owner)
            for batch in np.array_split(owned, math.ceil(len(owned) / max(len(block), 16))):
                maps = self._read(owner, steps[batch])
                for place, values in zip(places[batch], maps, strict=True):
                    if writers[place] < 0:
                        block[place], writers[place] = values, owner
                    else:
                        self._merge(block[place], values, start + place, writers[place], owner)
            self._evict(kept)
        return block

    def _read(self, owner: int, steps: np.ndarray) -> np.ndarray:
        """Read steps of one piece: straight from the file if its chunks are short in time, else through slabs."""
        piece = self.pieces[owner]
        length = piece.stored_chunk(piece.time_dim)
        first, last = int(steps.min()), int(steps.max())
        has_slab = any(other == owner and number >= 0 for other, number in self.slabs)
        if length <= 2 * len(steps) and not has_slab:
            self.slabs[owner, -1] = self.slabs.pop((owner, -1), None)
            if last - first < 2 * len(steps):
                return self._on_grid(piece, piece.read(slice(first, last + 1), *piece.grid.box)[steps - first])
            distinct, where = np.unique(steps, return_inverse=True)
            return self._on_grid(piece, piece.read(distinct, *piece.grid.box)[where])
        values = np.empty((len(steps), *self.shape[1:]), self.dtype)
        for number in np.unique(steps // length).tolist():
            slab = self.slabs.pop((owner, number), None)
            for stale in [key for key in self.slabs if key[0] == owner][:-1]:
                del self.slabs[stale]
            slab = slab or Slab(piece, number * length, length, self.slab_bytes, self.cache)
            self.slabs[owner, number] = slab
            inside = steps // length == number
            values[inside] = self._on_grid(piece, slab.take(steps[inside]))
        return values

    def _on_grid(self, piece: Piece, block: np.ndarray) -> np.ndarray:
        """Put a block of the file on the grid. Fill values go first, so that regridding never averages them."""
        if len(self.fills):
            block = np.where(np.isin(block, self.fills), np.float32(np.nan), block)
        return piece.grid.orient(block)

    def _evict(self, kept: int) -> None:
        """Drop all but the latest `kept` slabs, and close the files that have none left."""
        while len(self.slabs) > kept:
            owner, _ = oldest = next(iter(self.slabs))
            del self.slabs[oldest]
            dataset = self.pieces[owner].field.dataset
            # HDF5 holds tens of megabytes of chunks for each variable of each open file.
            if dataset.encoding.get(RELEASE) and all(other != owner for other, _ in self.slabs):
                dataset.encoding[RELEASE]()

    def _merge(self, existing: np.ndarray, new: np.ndarray, place: int, first_owner: int, owner: int) -> None:
        """Fill the gaps in one (y, x) map from another of the same time, which must agree with it elsewhere."""
        both = ~np.isnan(existing) & ~np.isnan(new)
        if both.any():
            pieces = self.pieces[first_owner], self.pieces[owner]
            packing = sum(abs(float(piece.field.variable.encoding.get("scale_factor", 0))) for piece in pieces)
            # The second term allows for GRIB's 16 bits, which conversion to NetCDF leaves unrecorded.
            tolerance = 0.51 * packing + 1e-4 * np.ptp(existing[both]) + 1e-6 * np.abs(existing[both]).max()
            if (difference := np.abs(existing[both] - new[both]).max()) > tolerance:
                raise self._disagreement(*pieces, place, difference)
        np.copyto(existing, new, where=np.isnan(existing))

    def _disagreement(self, first: Piece, second: Piece, place: int, difference: float) -> UserError:
        when = "" if self.times is None else f" at {self.times[place]}"
        sources = " and ".join(dict.fromkeys([first.field.source, second.field.source]))
        first_labels, second_labels = first.selectors(), second.selectors()
        keys = [key for key, label in first_labels.items() if second_labels.get(key, label) != label]
        fault = f"{self.name} has two maps{when} that differ by up to {difference:.3g}, in {sources}."
        if keys:
            key, value = f"select.{keys[0]}", first_labels[keys[0]]
            as_archive = f" {AS_ARCHIVE}" if "step" in keys else ""
            return Undecided(f"{fault} Choose one with data.{key}={value}.{as_archive}", {key: value})
        if first.times is None and second.times is None:
            return UserError(
                f"{fault} Neither has a time. Give each file a time coordinate, or a name with a date such as "
                "2021-01-31, or leave one out."
            )
        if first.field.source != second.field.source:
            return UserError(
                f"{fault} Leave one of the files out of data.path. If they are different runs, add "
                "data.trajectories=names."
            )
        return UserError(f"{fault} Remove one of them from the file.")


class Slab:
    """One stored chunk's worth of a piece's time steps, decompressed once, and on disk if over `memory_bytes`."""

    def __init__(self, piece: Piece, first: int, length: int, memory_bytes: int, cache: Cache) -> None:
        length = min(length, piece.field.dataset.sizes[piece.time_dim] - first)
        rows, columns = piece.grid.box
        self.first = first
        self.shape = piece.grid.box_shape
        size = 4 * length * math.prod(self.shape)
        # A tile is as many whole stored chunks as TILE_BYTES allows.
        height = piece.stored_chunk(piece.field.plane.y_dim) or 1
        width = piece.stored_chunk(piece.field.plane.x_dim) or columns.stop
        width *= max(1, TILE_BYTES // (4 * length * height * width))
        height *= max(1, TILE_BYTES // (4 * length * height * min(width, self.shape[1])))
        self.tiles: list[tuple[slice, slice, int]] = []
        try:
            what = f"Reading the long time chunks of {piece.field.source}"
            self.store = io.BytesIO() if size <= memory_bytes else cache.scratch_file(size, what)
            weakref.finalize(self, self.store.close)
            for y, x in itertools.product(split_at_multiples(rows, height), split_at_multiples(columns, width)):
                box_y = slice(y.start - rows.start, y.stop - rows.start)
                box_x = slice(x.start - columns.start, x.stop - columns.start)
                self.tiles.append((box_y, box_x, self.store.tell()))
                self.store.write(np.ascontiguousarray(piece.read(slice(first, first + length), y, x)).data)
        except OSError as error:
            raise UserError(
                f"No scratch file can be written in {cache.folder}: {error.strerror or error}. "
                "Choose another folder with data.cache=FOLDER."
            ) from error

    def take(self, steps: np.ndarray) -> np.ndarray:
        """Return the (time, y, x) maps at these positions along the file's time dimension."""
        values = np.empty((len(steps), *self.shape), np.float32)
        runs = [0, *(np.flatnonzero(np.diff(steps) != 1) + 1), len(steps)]
        for (y, x, offset), (start, stop) in itertools.product(self.tiles, itertools.pairwise(runs)):
            part = values[start:stop, y, x]
            self.store.seek(offset + int(steps[start] - self.first) * part[0].nbytes)
            part[:] = np.frombuffer(self.store.read(part.nbytes), np.float32).reshape(part.shape)
        return values
