"""The reader of the Electricity Transformer Temperature benchmark (Zhou et al. 2021). Each file is one site."""

from collections.abc import Collection

import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.io.paths import FileOrText, file_id, find_files
from hybridcast.io.sites.ids import choose_files
from hybridcast.io.sites.records import assemble
from hybridcast.io.sites.tabular import read_records
from hybridcast.io.tables.table import ReadOptions

LONG_NAMES = {
    "HUFL": "high useful load",
    "HULL": "high useless load",
    "MUFL": "middle useful load",
    "MULL": "middle useless load",
    "LUFL": "low useful load",
    "LULL": "low useless load",
    "OT": "oil temperature",
}


def read(paths: list[str], names: Collection[str] | None, *, sites: list[str] | FileOrText | None = None) -> xr.Dataset:
    files = choose_files(find_files(paths, (".csv", ".csv.gz")), file_id, sites)
    if {"ETTh", "ETTm"} <= {site[:4] for site in files}:
        raise UserError(
            f"data.path holds hourly and 15-minute files: {listing(files)}. Choose, as in data.sites=[{min(files)}]."
        )
    records = [r for site in files for file in files[site] for r in read_records(file, names, ReadOptions(), site)]
    ds = assemble(records, names)
    for name, variable in ds.data_vars.items():
        if long_name := LONG_NAMES.get(str(name).upper()):
            variable.attrs["long_name"] = long_name
    return ds
