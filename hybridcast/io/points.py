"""The reader of `data=points`, which takes the files of meshes and those of stations."""

from collections.abc import Collection
from functools import wraps
from typing import Any

import xarray as xr

from hybridcast.io.maps.tidy import grid
from hybridcast.io.recognition import recognise
from hybridcast.io.sites import series

MESH_KEYS = ("select", "missing_values", "max_unpacked_gb")


@wraps(series.read, assigned=("__annotations__",))  # Its keys are those of that reader.
def read(paths: list[str], names: Collection[str] | None, **options: Any) -> xr.Dataset:
    """Read a mesh as its points, and anything else as sites."""
    if recognise(paths, options["max_unpacked_gb"]) in ("mesh", "grid"):
        return grid(paths, names, **{key: options[key] for key in MESH_KEYS})
    return series.read(paths, names, **options)
