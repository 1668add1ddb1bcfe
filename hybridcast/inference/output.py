"""Writing a forecast to NetCDF, zarr or CSV, under names that the format allows."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import dask.config
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.writing import atomically, write_checksum, write_csv
from hybridcast.inference.yearly import YEAR, write_yearly
from hybridcast.io.paths import is_zarr
from hybridcast.io.tables.samples import ROW

CSV_ROWS = 500_000
LABELS = ("site", "time", "init_time", "lead_time", "valid_time", "trajectory", "member", "quantile")
PLURALS = {"lead_time": "leads", "member": "members", "quantile": "quantiles", "trajectory": "trajectories"}
HEADER = "header"  # The attribute with the header of a column that a prediction takes over from its table.
CHUNK_VALUES = 2**16
# NetCDF and zarr limit the length of a name. A longer one is cut shorter still, to leave room for underscores.
MAX_BYTES, CUT_BYTES = 255, 240


def check_output(output: Path, maps: bool) -> None:
    """Refuse an output whose format can't hold the forecast, or that is some other folder."""
    suffixes = (".nc", ".zarr") if maps else (".nc", ".zarr", ".csv")
    if output.suffix not in suffixes:
        reason = " for maps and features" if maps else ""
        raise UserError(f"output={output} must end in {' or '.join(suffixes)}{reason}.")
    if output.is_dir() and not is_zarr(output):
        raise UserError(f"output={output} is a folder, and no zarr store. Choose another name.")


def write_forecast(forecast: xr.Dataset, output: Path) -> None:
    """Write the forecast piece by piece, in the format that the output's suffix names."""
    with dask.config.set(scheduler="synchronous"):
        if output.suffix == ".csv":
            if YEAR in forecast.dims:  # The yearly values of a filled record get a table of their own.
                write_yearly(forecast, output)
            write_csv(_tables(forecast.drop_dims(YEAR, errors="ignore")), output)
            # Such a table looks like observations, so a checksum marks it as output.
            if {"time", ROW} & set(forecast.dims):
                write_checksum(output)
        elif output.suffix == ".zarr":
            with atomically(output) as draft, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Consolidated metadata")
                _with_legal_names(forecast, zarr_name).to_zarr(draft, zarr_format=2)
        else:
            write_netcdf(_chunked(_with_legal_names(forecast, netcdf_name)), output)


def write_netcdf(dataset: xr.Dataset, path: Path, encoding: Mapping[Any, Any] | None = None) -> None:
    with atomically(path) as draft:
        try:
            dataset.to_netcdf(draft, engine="netcdf4", encoding=encoding)
        except RuntimeError as error:  # The library reports a full disk as an HDF error.
            raise OSError(str(error)) from error


def _with_legal_names(forecast: xr.Dataset, legal: Callable[[str], str]) -> xr.Dataset:
    taken = {str(name) for name in (*forecast.coords, *forecast.dims)}
    renamed = free_names(map(str, forecast.data_vars), taken, legal)
    forecast = forecast.copy().rename_vars(renamed)
    for name, new in renamed.items():
        forecast[new].attrs = with_true_name(forecast[new].attrs, name)
    return forecast


def _chunked(forecast: xr.Dataset) -> xr.Dataset:
    """Group small records into chunks, in place. NetCDF would store each alone, which is slow if they are many."""
    for variable in forecast.variables.values():
        if variable.ndim > 1 and variable.dims[0] in forecast.encoding.get("unlimited_dims", ()):
            records = min(len(variable), CHUNK_VALUES * len(variable) // variable.size)
            if records > 1:
                variable.encoding["chunksizes"] = (records, *variable.shape[1:])
    return forecast


def _tables(forecast: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield the forecast in pieces, with a row for each sample, or for each site and time in order of site."""
    if ROW in forecast.dims:
        columns = [*forecast.coords.values(), *forecast.values()]
        yield pd.DataFrame({each.attrs.get(HEADER, each.name): each.to_numpy() for each in columns})
        return
    if "sample" in forecast.dims:
        table = forecast["prediction"].to_dataframe()[["input", "prediction"]]
        if "class" in forecast.dims:
            table = table.join(forecast["probability"].to_pandas().add_prefix("probability_"))
        yield table
        return
    labels = [name for name in LABELS if name in forecast.coords]
    size = max(1, CSV_ROWS * forecast.sizes["site"] // max(variable.size for variable in forecast.values()))
    varying = [name for name, variable in forecast.items() if {"time", "init_time"} & set(variable.dims)]
    for start in range(0, forecast.sizes["site"], size):
        some = forecast.isel(site=slice(start, start + size))
        table = some.to_dataframe([name for name in labels if name in some.dims]).reset_index()
        table = table.astype({name: "Int64" for name in varying if "flag_values" in forecast[name].attrs})
        yield table[[*labels, *forecast.data_vars]].dropna(subset=varying, how="all")


def contents(forecast: xr.Dataset) -> str:
    """Describe a forecast's variables and extent in one line."""
    if "sample" in forecast.dims:
        return f"{listing(forecast.data_vars)}; {forecast.sizes['sample']:,} samples"
    if not {"time", "init_time"} & set(forecast.dims):
        names = [name for name, each in forecast.items() if each.ndim]
        size = " × ".join(f"{size:,}" for size in forecast[names[0]].shape)
        return f"{listing(names)}; {size} {'rows' if set(forecast.dims) == {ROW} else 'cells'}"
    name, counted = ("time", "steps") if "time" in forecast.dims else ("init_time", "starts")
    times = [str(time).replace("T", " ")[:16] for time in forecast[name].to_numpy()[[0, -1]]]
    count = forecast.sizes[name]
    line = f"{listing(forecast.drop_dims(YEAR, errors='ignore').data_vars)}; "
    line += f"{count:,} {counted}, {times[0]} to {times[1]}" if count > 1 else f"from {times[0]}"
    for dim, plural in PLURALS.items():
        if dim in forecast.dims:
            count = forecast.sizes[dim]
            line += f", {count} {plural if count > 1 else dim.removesuffix('_time')}"
    if "simulated" in forecast.attrs:
        line += " (simulated data)"
    return f"{line}. {forecast.attrs.get('prescribed_rim', '')}".strip(" .")


def free_names(names: Iterable[str], taken: Collection[str], legal: Callable[[str], str] = str) -> dict[str, str]:
    """Return a new name for each that is `taken` or not `legal`. Underscores are added until it is unlike any other."""
    names = list(names)
    changing = [name for name in names if name in taken or legal(name) != name]
    used = {*taken, *names}
    renamed = {}
    for name in changing:
        new = legal(name)
        while new in used:
            new += "_"
        used.add(new)
        renamed[name] = new
    return renamed


def netcdf_name(name: str) -> str:
    """Return a name that NetCDF takes: a slash would mean a group, and it must start with a letter or a digit."""
    name = re.sub(r"^\W|[/\x00-\x1f\x7f]|\s$", "_", unicodedata.normalize("NFC", name))
    if len(name.encode()) > MAX_BYTES:
        return name.encode()[:CUT_BYTES].decode(errors="ignore").rstrip()
    return name


def zarr_name(name: str) -> str:
    """Return a name that zarr takes, in which a backslash would also mean a group."""
    return netcdf_name(name.replace("\\", "_"))


def with_true_name(attributes: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the attributes of a renamed variable, whose `long_name` starts with its true name."""
    described = str(attributes.get("long_name", name))
    return {**attributes, "long_name": name if described == name else f"{name}: {described}"}
