"""Variables whose values are made only when they are read, and only the part that is read."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr
from xarray.core import indexing

# A function from the positions along each dimension to the float32 block at their outer product.
BlockReader = Callable[[list[np.ndarray]], np.ndarray]


class _LazyArray(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], read: BlockReader) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(np.float32), read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._block)

    def _block(self, key: tuple) -> np.ndarray:
        positions = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [len(each) for each in positions if each.ndim]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return self.read([np.atleast_1d(each) for each in positions]).reshape(shape)


def lazy_variable(dims: Sequence[Hashable], shape: Sequence[int], read: BlockReader) -> xr.Variable:
    return xr.Variable(dims, indexing.LazilyIndexedArray(_LazyArray(tuple(shape), read)))


def derived(source: xr.Variable, read: BlockReader, sizes: dict[Hashable, int] | None = None) -> xr.Variable:
    """Return a lazy variable with the source's attributes and chunks. `sizes` replace its dimensions, in order."""
    sizes = sizes or dict(source.sizes)
    variable = lazy_variable(list(sizes), list(sizes.values()), read)
    chunks = source.chunksizes or source.encoding.get("preferred_chunks", {})
    renamed = {new: chunks[old] for old, new in zip(source.dims, sizes, strict=True) if old in chunks}
    variable.attrs, variable.encoding = dict(source.attrs), source.encoding | {"preferred_chunks": renamed}
    return variable


def block_of(variable: xr.Variable, positions: Sequence[np.ndarray]) -> xr.Variable:
    """Select positions along each dimension, by slices where they are unbroken, which files read far faster."""
    unbroken = [bool((np.diff(each) == 1).all()) for each in positions]
    key = (slice(each[0], each[-1] + 1) if whole else each for each, whole in zip(positions, unbroken, strict=True))
    return variable[tuple(key)]
