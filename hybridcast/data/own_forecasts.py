"""Telling hybridcast's own forecasts from the data that they were written beside."""

import re
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

# The `title` attribute of a forecast file.
TITLE = re.compile(r"(Forecast|Simulation) by hybridcast")


def is_stray_forecast(dataset: xr.Dataset, paths: Sequence[str]) -> bool:
    """Whether a folder or glob swept up a forecast, which would pass for observations. One named outright is data."""
    if not TITLE.match(str(dataset.attrs.get("title"))):
        return False
    return Path(dataset.encoding["source"]).resolve() not in {Path(path).expanduser().resolve() for path in paths}
