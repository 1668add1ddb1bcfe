"""The reader of Caravan (Kratzert et al. 2023): a NetCDF or CSV file for each basin, and tables of attributes."""

import re
from collections.abc import Collection
from dataclasses import replace

import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.io.containers import open_container
from hybridcast.io.paths import FileOrText, file_id, file_name, find_files
from hybridcast.io.sites.attributes import attribute_records
from hybridcast.io.sites.ids import choose_files
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.stations import dataset_records
from hybridcast.io.sites.tabular import read_records
from hybridcast.io.tables.table import ReadOptions

# The files state units only in a paragraph of prose, and the CSV files not at all. Sums are over a day.
UNITS = {
    "streamflow": "mm day-1",
    "total_precipitation": "mm day-1",
    "potential_evaporation": "mm day-1",
    "snow_depth_water_equivalent": "mm",
    "surface_net_": "W m-2",
    "surface_pressure": "kPa",
    "temperature_2m": "degC",
    "dewpoint_temperature_2m": "degC",
    "[uv]_component_of_wind": "m s-1",
    "volumetric_soil_water": "m3 m-3",
    "area$": "km2",
}


def _read_basin(site: str, files: list[str], names: Collection[str] | None) -> list[Record]:
    # The download holds every basin twice, as NetCDF and as CSV.
    netcdf = [file for file in files if file.endswith(".nc")]
    if not netcdf:
        return [record for file in files for record in read_records(file, names, ReadOptions(), site)]
    records = []
    for file in netcdf:
        for ds in open_container(file):
            with ds:
                records += dataset_records(ds, names, file, site, None, ReadOptions())
    return [replace(record, recorded=None) for record in records]


def read(paths: list[str], names: Collection[str] | None, *, sites: list[str] | FileOrText | None = None) -> xr.Dataset:
    files = find_files(paths, (".nc", ".csv"))
    tables = {file for file in files if file_name(file).startswith("attributes_")}
    series = [file for file in files if file not in tables]
    series = [file for file in series if re.search(r"\btimeseries[/\\]", file)] or series
    if not series:
        raise UserError(f"data.path is {listing(paths)}, which has no basins. Point it at the folder above timeseries.")
    basins = choose_files(series, file_id, sites)
    records = [record for site in basins for record in _read_basin(site, basins[site], names)]
    for file in sorted(tables):
        # attributes_other_hysets.csv describes the basins hysets_*.
        part = file_id(file).rpartition("_")[2]
        if members := {site for site in basins if site.startswith(f"{part}_")}:
            records += attribute_records(file, names, ReadOptions(decimal="."), members)
    ds = assemble(records, names)
    for name, variable in ds.data_vars.items():
        for start, units in UNITS.items():
            if re.match(start, str(name), re.IGNORECASE):
                variable.attrs.setdefault("units", units)
    return ds
