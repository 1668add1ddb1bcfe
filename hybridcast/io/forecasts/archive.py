"""The reader of `data.forecasts`: from files of forecasts to the tidy archive."""

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io import containers
from hybridcast.io.conventions import read_values
from hybridcast.io.maps.valid_times import as_lead
from hybridcast.io.paths import file_id, find_files
from hybridcast.io.sites.periods import kept_attrs
from hybridcast.io.sites.stations import as_text, find_ids

DIMS = ("site", "issue_time", "lead", "member")


def read(paths: list[str], *, max_unpacked_gb: float = 20) -> xr.Dataset:
    """Read a NetCDF file of forecasts at sites onto (site, issue_time, lead, member)."""
    file = find_files(paths, containers.SUFFIXES)[0]
    dataset = containers.open_container(file, max_unpacked_gb=max_unpacked_gb)[0]
    if not {"issue_time", "lead"} <= set(dataset.dims):
        raise UserError(f"data.forecasts: {file} has no dimensions issue_time and lead.")
    dataset = dataset[[name for name in dataset if "lead" in dataset[name].dims]]
    label = find_ids(dataset, "issue_time", None, file)
    dataset = dataset.rename({label: "site"}) if label else dataset.expand_dims(site=[file_id(file)])
    dataset = dataset.assign_coords(site=as_text(dataset["site"].values)).sortby("site")
    variables = {}
    for name, array in dataset.items():
        dims = [dim for dim in DIMS if dim in array.dims]
        variables[name] = dims, read_values(array.variable, dims, name, file), kept_attrs(array.attrs)
    leads = np.asarray(as_lead("lead", dataset["lead"].variable)).astype("timedelta64[ns]")
    return xr.Dataset(variables, {"site": dataset["site"].values, "issue_time": dataset["issue_time"], "lead": leads})
