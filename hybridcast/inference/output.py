"""Writing a forecast to NetCDF, zarr or CSV."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import dask.config
import pandas as pd
import xarray as xr

from hybridcast.core.atomic import atomically
from hybridcast.core.errors import UserError, listing
from hybridcast.core.spreadsheet import write_csv
from hybridcast.inference.naming import free_names, netcdf_name, with_true_name, zarr_name
from hybridcast.io.paths import is_zarr

CSV_ROWS = 500_000
LABELS = ("site", "time", "init_time", "lead_time", "valid_time", "member", "quantile")
CHUNK_VALUES = 2**16


def check_output(output: Path, maps: bool) -> None:
    suffixes = (".nc", ".zarr") if maps else (".nc", ".zarr", ".csv")
    if output.suffix not in suffixes:
        raise UserError(f"output={output} must end in {' or '.join(suffixes)}" + " for maps and features" * maps + ".")
    if output.is_dir() and not is_zarr(output):
        raise UserError(f"output={output} is a folder, and no zarr store. Choose another name.")


def write_forecast(forecast: xr.Dataset, output: Path) -> None:
    with dask.config.set(scheduler="synchronous"):
        if output.suffix == ".csv":
            write_csv(_tables(forecast), output)
            return
        forecast = _with_legal_names(forecast, zarr_name if output.suffix == ".zarr" else netcdf_name)
        with atomically(output) as draft, warnings.catch_warnings():
            if output.suffix == ".zarr":
                warnings.filterwarnings("ignore", "Consolidated metadata")
                forecast.to_zarr(draft, zarr_format=2)
                return
            try:
                _chunked(forecast).to_netcdf(draft, engine="netcdf4")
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
    """NetCDF would store each record as a chunk of its own, which is slow where records are small and many."""
    chunked = forecast.copy()
    for variable in chunked.variables.values():
        if variable.ndim > 1 and variable.dims[0] in forecast.encoding.get("unlimited_dims", ()):
            records = min(len(variable), CHUNK_VALUES * len(variable) // variable.size)
            if records > 1:
                variable.encoding["chunksizes"] = (records, *variable.shape[1:])
    return chunked


def _tables(forecast: xr.Dataset) -> Iterator[pd.DataFrame]:
    """A row for each sample, or for each site and time, in order of site."""
    if "sample" in forecast.dims:
        chances = forecast["probability"].to_pandas().add_prefix("probability_") if "class" in forecast.dims else None
        yield pd.concat([forecast["prediction"].to_dataframe()[["input", "prediction"]], chances], axis=1)
        return
    labels = [name for name in LABELS if name in forecast.coords]
    size = max(1, CSV_ROWS * forecast.sizes["site"] // max(variable.size for variable in forecast.values()))
    for start in range(0, forecast.sizes["site"], size):
        some = forecast.isel(site=slice(start, start + size))
        table = some.to_dataframe([name for name in labels if name in some.dims]).reset_index()
        varying = [name for name, variable in forecast.items() if {"time", "init_time"} & set(variable.dims)]
        yield table[[*labels, *forecast.data_vars]].dropna(subset=varying, how="all")


def contents(forecast: xr.Dataset) -> str:
    """What a forecast holds, in a line."""
    if "sample" in forecast.dims:
        return f"{listing(forecast.data_vars)}; {forecast.sizes['sample']:,} samples"
    name, counted = ("time", "steps") if "time" in forecast.dims else ("init_time", "starts")
    times = [str(time).replace("T", " ")[:16] for time in forecast[name].to_numpy()[[0, -1]]]
    when = (
        f"{forecast.sizes[name]:,} {counted}, {times[0]} to {times[1]}"
        if forecast.sizes[name] > 1
        else f"from {times[0]}"
    )
    synthetic = " (simulated data)" * ("simulated" in forecast.attrs)
    plurals = {"lead_time": "leads", "member": "members", "quantile": "quantiles"}
    leads = "".join(f", {forecast.sizes[dim]} {plural}" for dim, plural in plurals.items() if dim in forecast.dims)
    return f"{listing(forecast.data_vars)}; {when}{leads}{synthetic}. {forecast.attrs.get('prescribed_rim', '')}".strip(
        " ."
    )
