"""The stations that `predict` and `evaluate` are given in Python, as the settings of the commands."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd
import xarray as xr

from hybridcast.core.cache import Cache
from hybridcast.core.errors import naming_file
from hybridcast.core.settings import parse
from hybridcast.core.station_settings import StationSettings
from hybridcast.data.sources import Data, save_data
from hybridcast.io.paths import as_paths

# A table, or a mapping with it as `path` and the keys that say how to read it.
Table: TypeAlias = Data | Mapping[str, Any]
Ground: TypeAlias = str | os.PathLike[str] | xr.Dataset | xr.DataArray
S = TypeVar("S", bound=StationSettings)


@contextmanager
def station_settings(kind: type[S], given: Mapping[str, Any], options: Mapping[str, Any] | None) -> Iterator[S]:
    """Yield the settings. A Dataset or DataFrame is read as the file that it would make, which lasts for the block."""
    values = {key: value for key, value in given.items() if value is not None}
    with ExitStack() as stack:

        def paths_of(data: Any) -> list[str]:
            data = data.to_dataset(name=data.name or "orography") if isinstance(data, xr.DataArray) else data
            if not isinstance(data, xr.Dataset | pd.DataFrame):
                return as_paths(data)
            scratch = stack.enter_context(Cache.at((options or {}).get("cache")).scratch())
            path = str(save_data(data, Path(scratch)))
            stack.enter_context(naming_file(path, f"the {type(data).__name__}"))
            return [path]

        for key in values.keys() & {"points", "observations"}:
            is_section = isinstance(values[key], Mapping) and not isinstance(values[key], xr.Dataset)
            section = dict(values[key]) if is_section else {"path": values[key]}
            values[key] = section | {"path": paths_of(section["path"]) if "path" in section else []}
        if "orography" in values:
            values["orography"] = paths_of(values["orography"])[0]
        yield parse(kind, values)
