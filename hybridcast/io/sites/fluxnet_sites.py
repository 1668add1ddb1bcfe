"""What is known of flux towers beside their series: from a table of sites, or from the networks' BADM files."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from hybridcast.core.categories import encoded
from hybridcast.core.errors import UserError
from hybridcast.io.paths import file_name, find_files
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.reader import read_table
from hybridcast.io.tables.table import ReadOptions, match_names

SITES_TABLE = "sites.csv"
BADM = re.compile(r"_BIF[_.]")
BADM_COLUMNS = ("SITE_ID", "VARIABLE", "DATAVALUE")
# Each static is given with its variable in a BADM file, and its units. A category has none.
STATICS = {
    "latitude": ("LOCATION_LAT", "degrees_north"),
    "longitude": ("LOCATION_LONG", "degrees_east"),
    "elevation": ("LOCATION_ELEV", "m"),
    "igbp": ("IGBP", None),
}


def sites_table(files: Collection[str]) -> str | None:
    """Return the table of sites among the files, if there is one."""
    return next((file for file in files if file_name(file) == SITES_TABLE), None)


def badm_records(paths: list[str], names: Collection[str] | None, sites: Collection[str]) -> list[Record]:
    """Read the requested statics of the sites from the BADM files in the paths. Each site's first file counts."""
    wanted, files = match_names(names or (), STATICS, "the BADM files"), []
    with suppress(UserError):  # A file that is named outright needs no others beside it.
        files = [file for file in find_files(paths, (".csv", ".xlsx")) if BADM.search(file_name(file))]
    records: dict[str, Record] = {}
    for file in files:
        if wanted and len(records) < len(sites):
            records = {each.site: each for each in _read_badm(file, wanted, sites)} | records
    return list(records.values())


def _read_badm(file: str, wanted: dict[str, str], sites: Collection[str]) -> list[Record]:
    """Read a table with a row for each site and variable. Of a tower that has moved, the last position counts."""
    table = read_table(file, ReadOptions(header_line=1, encoding="latin-1"))
    if not set(BADM_COLUMNS) <= set(table.header):
        raise UserError(f"{file} lacks the columns {', '.join(BADM_COLUMNS)} of a BADM file. Download it again.")
    site, variable, value = map(table.text, BADM_COLUMNS)
    held = [each for each in site.unique() if each in sites]
    statics, attrs = {}, {}
    for name, static in wanted.items():
        code, units = STATICS[static]
        cells = value[variable == code].groupby(site).last().reindex(held)
        if units:
            statics[name] = pd.to_numeric(cells, "coerce").to_numpy(float, na_value=np.nan)
            attrs[name] = {"units": units}
        else:
            statics[name], attrs[name] = encoded(cells.to_numpy())
    return [
        Record(each, file, statics={name: float(values[row]) for name, values in statics.items()}, attrs=attrs)
        for row, each in enumerate(held)
    ]
