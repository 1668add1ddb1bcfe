"""One stored chunk's worth of time steps, decompressed once and then read a few steps at a time."""

import io
import itertools
import tempfile
import weakref
from typing import IO

import numpy as np

from hybridcast.data.maps.pieces import Piece
from hybridcast.errors import UserError
from hybridcast.folders import Cache

TILE_BYTES = 32 * 2**20


class Slab:
    """Steps `first` onwards of a piece's box. They are kept tile by tile, on disk if they exceed `memory_bytes`."""

    def __init__(self, piece: Piece, first: int, length: int, memory_bytes: int, cache: Cache) -> None:
        length = min(length, piece.offer.dataset.sizes[piece.time_dim] - first)
        rows, columns = piece.box
        self.first, self.shape = first, (rows.stop - rows.start, columns.stop - columns.start)
        size = 4 * length * self.shape[0] * self.shape[1]
        # A tile is as many whole stored chunks as TILE_BYTES allows.
        height = piece.stored_chunk(piece.offer.plane.y_dim) or 1
        width = piece.stored_chunk(piece.offer.plane.x_dim) or columns.stop
        width *= max(1, TILE_BYTES // (4 * length * height * width))
        height *= max(1, TILE_BYTES // (4 * length * height * min(width, self.shape[1])))
        self.tiles: list[tuple[slice, slice, int]] = []
        try:
            self.store = io.BytesIO() if size <= memory_bytes else _scratch_file(size, piece, cache)
            weakref.finalize(self, self.store.close)
            for (y, file_y), (x, file_x) in itertools.product(_cuts(rows, height), _cuts(columns, width)):
                self.tiles.append((y, x, self.store.tell()))
                self.store.write(np.ascontiguousarray(piece.read(slice(first, first + length), file_y, file_x)).data)
        except OSError as error:
            raise UserError(
                f"No scratch file can be written in {cache.folder}: {error.strerror or error}. "
                "Choose another folder with data.cache=FOLDER."
            ) from error

    def take(self, steps: np.ndarray) -> np.ndarray:
        """(time, y, x) for positions along the file's time dimension."""
        values = np.empty((len(steps), *self.shape), np.float32)
        runs = [0, *(np.flatnonzero(np.diff(steps) != 1) + 1), len(steps)]
        for (y, x, offset), (start, stop) in itertools.product(self.tiles, itertools.pairwise(runs)):
            part = values[start:stop, y, x]
            self.store.seek(offset + int(steps[start] - self.first) * part[0].nbytes)
            part[:] = np.frombuffer(self.store.read(part.nbytes), np.float32).reshape(part.shape)
        return values


def _cuts(span: slice, size: int) -> list[tuple[slice, slice]]:
    """A span cut at the multiples of `size`: each part counted from the span's start, and from the file's."""
    cuts = [span.start, *range((span.start // size + 1) * size, span.stop, size), span.stop]
    return [(slice(a - span.start, b - span.start), slice(a, b)) for a, b in itertools.pairwise(cuts)]


def _scratch_file(size: int, piece: Piece, cache: Cache) -> IO[bytes]:
    cache.require(size, f"Reading the long time chunks of {piece.offer.source}")
    cache.folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache.folder)
