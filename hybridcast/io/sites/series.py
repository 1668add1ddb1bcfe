"""The general reader of site time series, from text tables, Parquet, NetCDF or zarr."""

import re
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io import containers
from hybridcast.io.paths import FileOrText, Location, file_id, file_name, find_files
from hybridcast.io.sites.ids import join_parts, keep_wanted, undated_id, wanted_sites
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.stations import check_selection, dataset_records
from hybridcast.io.sites.tabular import attribute_records, read_records
from hybridcast.io.tables import reader
from hybridcast.io.tables.table import ReadOptions

# These files lie beside the data in a download. The DWD describes each station in a dozen tables.
NOT_DATA = re.compile(r"(readme|licen[sc]e|metadaten)([-_. ].*)?", re.IGNORECASE)


def _data_files(paths: list[str], beside: Collection[object], max_unpacked_gb: float) -> list[str]:
    """Find the data files, unpacking ZIPs of tables. `beside` names files to skip, such as the table of statics."""
    others = {Path(path).expanduser().resolve() for path in beside if isinstance(path, str)}
    files = []
    for file in find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES)):
        if containers.holds_tables(file):
            files += find_files([str(containers.unpacked(Path(file), file, max_unpacked_gb))], reader.SUFFIXES)
        else:
            files.append(file)
    return [f for f in files if Path(f).resolve() not in others and not NOT_DATA.fullmatch(file_id(f))] or files


def read(
    paths: list[str],
    names: Collection[str] | None,
    *,
    sites: list[str] | FileOrText | None = None,
    attributes: Location | None = None,
    time_column: str | list[str] | None = None,
    site_column: str | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    missing_values: list[str | float] | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    select: dict[str, Any] | None = None,
    max_unpacked_gb: float = 20,
) -> xr.Dataset:
    """Read one file, one for each site, or long tables with a column of sites. docs/site-files.md has the keys."""
    missing = missing_values or ()
    options = ReadOptions(
        encoding, delimiter, header_line, decimal, missing, time_column, site_column, date_format, timezone, select
    )
    wanted = chosen = wanted_sites(sites, encoding)
    dims: set[Hashable] = set()

    def records_of(file: str) -> list[Record]:
        if not file_name(file).lower().endswith(containers.SUFFIXES) and not Path(file).is_dir():
            return read_records(file, names, options, wanted=wanted)
        found = []
        for ds in containers.open_container(file, max_unpacked_gb=max_unpacked_gb):
            with ds:
                if len(files) > 1 and containers.is_stray_forecast(ds, paths):
                    continue
                dims.update(ds.dims)
                found += dataset_records(ds, names, file, file_id(file), wanted, options)
        return found

    files = _data_files(paths, [attributes, sites], max_unpacked_gb)
    if wanted is not None and site_column is None:
        wanted |= {file_id(file) for file in files if undated_id(file) in wanted}
    # Where files are named for their sites, those of other sites are never opened.
    read_first = {file: records_of(file) for file in files if wanted is None or file_id(file) in wanted}
    records = [record for found in read_first.values() for record in found]
    if chosen is not None and not chosen <= {name for each in records for name in (each.site, undated_id(each.origin))}:
        records += [record for file in files if file not in read_first for record in records_of(file)]
    check_selection(select, dims)
    records = keep_wanted(join_parts(records, chosen or ()) if site_column is None else records, chosen)
    if attributes is not None:
        ids = {record.site for record in records}
        for file in find_files([attributes], reader.SUFFIXES):
            if not (statics := attribute_records(file, names, options, ids)):
                raise UserError(
                    f"data.attributes is {file}, which has a row for none of the sites, such as {min(ids)}. "
                    "Give it a column `site` with their ids."
                )
            records += statics
    return assemble(records, names)
