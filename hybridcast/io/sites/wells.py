"""The reader of the Groundwater Time Series Modelling Challenge (Collenteur et al. 2024).

Its repository has a folder for each well. A folder that holds wells.csv, and a file for each well in it, is read too.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.io.paths import FileOrText, file_id, file_name, find_files
from hybridcast.io.sites.attributes import attribute_records
from hybridcast.io.sites.ids import choose_files
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.tabular import read_records
from hybridcast.io.tables.reader import read_table
from hybridcast.io.tables.table import ReadOptions

WELLS, LOCATIONS, INPUTS, HEADS = "wells.csv", "locations.csv", "input_data.csv", "heads_full.csv"
# The repository states each well's periods only in prose.
CHALLENGE_PERIODS = Path(__file__).with_name("wells_periods.txt")
# Each variable's columns, in E-OBS and at the American well, and its long name and units.
SERIES = {
    "head": (("head",), "hydraulic head", "m"),
    "prcp": (("rr", "prcp"), "precipitation", "mm day-1"),
    "pet": (("et",), "potential evaporation", "mm day-1"),
    "tmean": (("tg",), "mean air temperature", "degC"),
    "tmax": (("tx", "tmax"), "maximum air temperature", "degC"),
    "tmin": (("tn", "tmin"), "minimum air temperature", "degC"),
    "pressure": (("pp",), "sea level pressure", "hPa"),
    "humidity": (("hu",), "relative humidity", "%"),
    "wind": (("fg",), "wind speed", "m s-1"),
    "radiation": (("qq",), "global radiation", "W m-2"),
    "stage": (("stage_m",), "river stage", "m"),
}
NAMES = {column: name for name, (columns, _, _) in SERIES.items() for column in columns}
ATTRS = {name: {"long_name": long_name, "units": units} for name, (_, long_name, units) in SERIES.items()}


def _named(files: list[str], name: str) -> list[str]:
    return [file for file in files if file_name(file) == name]


def periods_table(paths: list[str]) -> str:
    """Return the table of each well's periods, which is wells.csv or else the challenge's own."""
    return next(iter(_named(find_files(paths, (".csv",)), WELLS)), str(CHALLENGE_PERIODS))


def _well(file: str) -> str:
    return Path(file).parent.name if file_name(file) in (INPUTS, HEADS) else file_id(file)


def _series_files(paths: list[str], files: list[str]) -> list[str]:
    found = [*_named(files, INPUTS), *_named(files, HEADS)]
    for file in _named(files, WELLS):
        table = read_table(file, ReadOptions())
        wells = set(table.text(table.header[0]))
        found += [each for each in files if Path(each).parent == Path(file).parent and file_id(each) in wells]
    if not found:
        raise UserError(
            f"data.path is {listing(paths)}, which has no file such as Germany/{INPUTS}, and no {WELLS} beside a file "
            "for each of its wells. Point it at the challenge's repository. Other tables need data.source=series."
        )
    return found


def _with_common_names(record: Record) -> Record:
    series = {NAMES.get(column.lower(), column): values for column, values in record.series.items()}
    if "tmean" not in series and {"tmax", "tmin"} <= series.keys():
        series["tmean"] = (series["tmax"] + series["tmin"]) / 2
    return replace(record, series=series, attrs=record.attrs | ATTRS, available=())


def read(paths: list[str], names: Collection[str] | None, *, sites: list[str] | FileOrText | None = None) -> xr.Dataset:
    """Read heads and weather, under the same names at every well."""
    files = find_files(paths, (".csv",))
    wells = choose_files(_series_files(paths, files), _well, sites)
    records = [
        _with_common_names(record).select(names)
        for well, well_files in wells.items()
        for file in well_files
        for record in read_records(file, None, ReadOptions(), well)
    ]
    for file in (*_named(files, WELLS), *_named(files, LOCATIONS)):
        records += attribute_records(file, names, ReadOptions(), wells)
    return assemble(records, names)
