"""One variable's pieces as one lazy array, read in bounded memory and in time proportional to what is read."""

import threading
import uuid
from collections.abc import Sequence

import dask.array
import numpy as np

from hybridcast.data.containers import RELEASE
from hybridcast.data.maps.pieces import Piece
from hybridcast.data.maps.slab import Slab
from hybridcast.errors import Undecided, UserError
from hybridcast.folders import current_cache

CHUNK_BYTES = 4 * 2**20
CHUNK_STEPS = 256
# Shared by all of a Dataset's variables. A slab past its share waits on disk.
SLAB_BYTES = 128 * 2**20

# A read may close a file that another variable uses.
_reading = threading.RLock()


class Joined:
    """What dask reads (time, y, x) blocks from. With `times=None` every map is a copy of one static map.

    A file whose chunks are long in time would be decompressed again for every block. So a whole chunk's worth of
    steps, a slab, is read once and kept until the reader moves on.
    """

    def __init__(
        self, name: str, pieces: Sequence[Piece], times: np.ndarray | None, variables: int, fills: Sequence[float]
    ) -> None:
        self.name, self.pieces, self.times, self.fills = name, pieces, times, np.array(fills, np.float32)
        self.shape = (1 if times is None else len(times), *pieces[0].grid.area.shape)
        self.ndim, self.dtype = 3, np.dtype(np.float32)
        self.slab_bytes, self.cache = SLAB_BYTES // variables, current_cache()
        places = np.concatenate(
            [
                np.zeros(len(piece.steps), int)
                if times is None or piece.times is None
                else times.searchsorted(piece.times)
                for piece in pieces
            ]
        )
        order = np.argsort(places, kind="stable")
        self.places = places[order]
        self.owners = np.repeat(np.arange(len(pieces)), [len(piece.steps) for piece in pieces])[order]
        self.steps = np.concatenate([piece.steps for piece in pieces])[order]
        self.latest = 0, np.empty((0, *self.shape[1:]), self.dtype)
        # By piece and slab number, oldest first. Number -1 only marks a piece whose file is in use.
        self.slabs: dict[tuple[int, int], Slab | None] = {}

    def lazy(self) -> dask.array.Array:
        box = max((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in self._boxes())
        steps = min(CHUNK_STEPS, max(1, min(CHUNK_BYTES, self.slab_bytes) // (4 * box)))
        return dask.array.from_array(
            self,
            chunks=(steps, -1, -1),
            name=f"maps-{uuid.uuid4().hex}",
            fancy=False,
            meta=np.empty((0, 0, 0), self.dtype),
        )

    def check_first_overlap(self) -> None:
        """Most disagreements show at once. The rest are found when their times are read."""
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

    def _boxes(self) -> list[tuple[slice, slice]]:
        return [piece.box for piece in {id(piece.grid): piece for piece in self.pieces}.values()]

    def _block(self, start: int, stop: int) -> np.ndarray:
        block = np.full((stop - start, *self.shape[1:]), np.nan, self.dtype)
        writers = np.full(stop - start, -1)
        entries = slice(*self.places.searchsorted([start, stop]))
        places, owners, steps = self.places[entries] - start, self.owners[entries], self.steps[entries]
        # Only pieces that take turns, as ERA5's two versions do, need their slabs side by side.
        kept = 1 + max(1, int(np.bincount(places).max(initial=0))) if self.times is not None else 0
        for owner in np.unique(owners).tolist():
            mine = np.flatnonzero(owners == owner)
            for batch in np.array_split(mine, -(-len(mine) // max(len(block), 16))):
                maps = self._read(owner, steps[batch])
                if len(self.fills):
                    maps[np.isin(maps, self.fills)] = np.nan
                for place, values in zip(places[batch], maps, strict=True):
                    if writers[place] < 0:
                        block[place], writers[place] = values, owner
                    else:
                        self._merge(block[place], values, start + place, writers[place], owner)
            self._forget(kept)
        return block

    def _read(self, owner: int, steps: np.ndarray) -> np.ndarray:
        piece = self.pieces[owner]
        length = piece.stored_chunk(piece.time_dim)
        first, last = int(steps.min()), int(steps.max())
        if length <= 2 * len(steps) and not any(held[0] == owner and held[1] >= 0 for held in self.slabs):
            self.slabs[owner, -1] = self.slabs.pop((owner, -1), None)
            if last - first < 2 * len(steps):
                return piece.oriented(piece.read(slice(first, last + 1), *piece.box)[steps - first])
            distinct, where = np.unique(steps, return_inverse=True)
            return piece.oriented(piece.read(distinct, *piece.box)[where])
        values = np.empty((len(steps), *self.shape[1:]), self.dtype)
        for number in np.unique(steps // length).tolist():
            slab = self.slabs.pop((owner, number), None)
            for stale in [held for held in self.slabs if held[0] == owner][:-1]:
                del self.slabs[stale]
            self.slabs[owner, number] = slab = slab or Slab(piece, number * length, length, self.slab_bytes, self.cache)
            inside = steps // length == number
            values[inside] = piece.oriented(slab.take(steps[inside]))
        return values

    def _forget(self, kept: int) -> None:
        while len(self.slabs) > kept:
            owner, _ = oldest = next(iter(self.slabs))
            del self.slabs[oldest]
            dataset = self.pieces[owner].offer.dataset
            # HDF5 holds tens of megabytes of chunks for each variable of each open file.
            if dataset.encoding.get(RELEASE) and all(held[0] != owner for held in self.slabs):
                dataset.encoding[RELEASE]()

    def _merge(self, held: np.ndarray, new: np.ndarray, place: int, first_owner: int, owner: int) -> None:
        both = ~np.isnan(held) & ~np.isnan(new)
        if both.any():
            pieces = self.pieces[first_owner], self.pieces[owner]
            packing = sum(abs(float(piece.offer.variable.encoding.get("scale_factor", 0))) for piece in pieces)
            # The second term allows for GRIB's 16 bits, which conversion to NetCDF leaves unrecorded.
            tolerance = 0.51 * packing + 1e-4 * np.ptp(held[both]) + 1e-6 * np.abs(held[both]).max()
            if (apart := np.abs(held[both] - new[both]).max()) > tolerance:
                raise self._disagreement(*pieces, place, apart)
        np.copyto(held, new, where=np.isnan(held))

    def _disagreement(self, first: Piece, second: Piece, place: int, apart: float) -> UserError:
        when = "" if self.times is None else f" at {self.times[place]}"
        sources = " and ".join(dict.fromkeys([first.offer.source, second.offer.source]))
        ours, theirs = first.tags(), second.tags()
        keys = [key for key in ours if theirs.get(key, ours[key]) != ours[key]]
        fault = f"{self.name} has two maps{when} that differ by up to {apart:.3g}, in {sources}."
        if keys:
            key, value = f"select.{keys[0]}", ours[keys[0]]
            return Undecided(f"{fault} Choose one with data.{key}={value}.", {key: value})
        if first.times is None and second.times is None:
            return UserError(f"{fault} Neither has a time. Give each file a time coordinate, or leave one out.")
        if first.offer.source != second.offer.source:
            return UserError(f"{fault} Leave one of the files out of data.path.")
        return UserError(f"{fault} Remove one of them from the file.")
