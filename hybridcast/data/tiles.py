"""Cutting a grid into tiles: at random for training, and overlapping to cover it for a forecast."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from hybridcast.core.domain import Domain, Grid

# The least share of a tile that it has in common with its neighbour.
OVERLAP = 0.25
# An epoch has no more samples than this, since their order is held in memory.
MAX_SAMPLES = 2**22


@dataclass(frozen=True)
class Tiling:
    """The tiles of one `shape` on a grid. On a global grid, a tile may lie across the seam.

    A tile's corner is its first row and column, and corners are (..., 2).
    """

    grid: tuple[int, int]
    shape: tuple[int, int]
    wraps: bool

    @classmethod
    def of(cls, grid: Domain, tile: tuple[int, int] | None) -> "Tiling | None":
        """Return the tiling of a grid, or None if the domain is taken whole."""
        if not isinstance(grid, Grid) or tile is None or (shape := tile_shape(tile, grid.shape)) == grid.shape:
            return None
        return cls(grid.shape, shape, grid.periodic and shape[1] < grid.shape[1])

    def per_window(self, windows: int) -> int:
        """Count the tiles that an epoch takes from each of so many windows: about enough to cover its area once."""
        per_map = math.ceil(math.prod(self.grid) / math.prod(self.shape))
        return max(1, min(per_map, MAX_SAMPLES // windows))

    def cells(self, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows (..., y, 1) and the columns (..., 1, x) of the tiles' cells."""
        rows, columns = (corners[..., axis, None] + np.arange(self.shape[axis]) for axis in (0, 1))
        return rows[..., :, None], columns[..., None, :] % self.grid[1]

    def random_corners(self, seed: int, samples: np.ndarray) -> np.ndarray:
        """Draw a tile from the seed and each sample's number alone, so that a resumed run cuts the same tiles."""
        centres = np.array([np.random.default_rng([seed, sample]).integers(self.grid) for sample in samples.tolist()])
        # Tiles that stick out are pushed back in. If they were never drawn, the edges would hardly be trained on.
        corners = (centres - np.array(self.shape) // 2).clip(0, np.subtract(self.grid, self.shape))
        if self.wraps:
            corners[:, 1] = centres[:, 1]
        return corners

    def cover(self) -> np.ndarray:
        """Return the corners of evenly spread tiles that cover the grid."""
        starts = []
        for size, side, wraps in zip(self.grid, self.shape, (False, self.wraps), strict=True):
            span = size if wraps else size - side
            steps = math.ceil(span / max(1, side - math.ceil(OVERLAP * side)))
            positions = np.linspace(0, span, steps + 1).round().astype(int)
            starts.append(positions[:-1] if wraps else positions)  # Round the globe, the last is the first again.
        return np.array(list(itertools.product(*starts)))

    def taper(self) -> np.ndarray:
        """Return a tile's (y, x) weights in a blend. They fade to nearly 0 at its edges, where it sees least."""
        profiles = []
        for side in self.shape:
            inward = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
            profiles.append(np.sin(np.pi / 2 * (inward / (OVERLAP * side)).clip(max=1)) ** 2)
        return np.outer(*profiles).astype(np.float32)


def tile_shape(tile: tuple[int, int] | None, grid: tuple[int, int]) -> tuple[int, int]:
    """Return the shape of the maps that a network sees: the tile, cut down to the grid."""
    return grid if tile is None else (min(tile[0], grid[0]), min(tile[1], grid[1]))
