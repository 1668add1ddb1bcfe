"""The reader of flux towers in the format of FLUXNET2015 (Pastorello et al. 2020), AmeriFlux and ICOS."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, did_you_mean, listing
from hybridcast.io.paths import FileOrText, Location, file_id, file_name, find_files
from hybridcast.io.sites import series
from hybridcast.io.sites.attributes import attribute_records
from hybridcast.io.sites.fluxnet_names import columns_behind, with_short_names
from hybridcast.io.sites.fluxnet_sites import badm_records, sites_table
from hybridcast.io.sites.ids import choose_files
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.tabular import read_records
from hybridcast.io.tables import reader
from hybridcast.io.tables.table import ReadOptions

SITE = re.compile(r"(?<![A-Za-z])[A-Z]{2}-[A-Za-z0-9]{3}(?![A-Za-z0-9])")
# Each resolution is given with its shortest step, in hours.
RESOLUTIONS = {"HH": 0.5, "HR": 1, "DD": 24, "WW": 7 * 24, "MM": 28 * 24, "YY": 365 * 24}
RESOLUTION = re.compile(rf"_({'|'.join(RESOLUTIONS)})(?=[_.])")
# A download also holds reanalysis over a longer period, and tables that are not time series.
AUXILIARY = re.compile(r"_(AUX[A-Z]+|ERA[I5]|BIF[A-Z]*|VARINFO|SITEINFO)[_.]")
# Many towers may also come in one NetCDF file for each resolution.
COLLECTIONS = {"HH": "half_hourly.nc", "HR": "hourly.nc", "DD": "daily.nc"}
QUANTITIES = {
    "TA": ("air temperature", "degC"),
    "TS": ("soil temperature", "degC"),
    "T_SONIC": ("sonic temperature", "degC"),
    "SW_IN_POT": ("potential incoming shortwave radiation", "W m-2"),
    "SW_IN": ("incoming shortwave radiation", "W m-2"),
    "SW_OUT": ("outgoing shortwave radiation", "W m-2"),
    "SW_DIF": ("diffuse shortwave radiation", "W m-2"),
    "LW_IN": ("incoming longwave radiation", "W m-2"),
    "LW_OUT": ("outgoing longwave radiation", "W m-2"),
    "NETRAD": ("net radiation", "W m-2"),
    "PPFD": ("photosynthetic photon flux density", "umol m-2 s-1"),
    "VPD": ("vapour pressure deficit", "hPa"),
    "PA": ("air pressure", "kPa"),
    "RH": ("relative humidity", "%"),
    "WS": ("wind speed", "m s-1"),
    "WD": ("wind direction", "degree"),
    "USTAR": ("friction velocity", "m s-1"),
    "CO2": ("mole fraction of carbon dioxide", "umol mol-1"),
    "SWC": ("soil water content", "%"),
    "G": ("soil heat flux", "W m-2"),
    "LE": ("latent heat flux", "W m-2"),
    "H": ("sensible heat flux", "W m-2"),
    "P": ("precipitation", "water"),
    "FC": ("carbon dioxide flux", "carbon"),
    "NEE": ("net ecosystem exchange", "carbon"),
    "GPP": ("gross primary production", "carbon"),
    "RECO": ("ecosystem respiration", "carbon"),
}
# Half-hourly carbon fluxes are moles of CO2; longer ones are grams of carbon.
BY_RESOLUTION = {
    "water": {"HH": "mm", "HR": "mm", "YY": "mm year-1"} | dict.fromkeys(("DD", "WW", "MM"), "mm day-1"),
    "carbon": {"HH": "umol m-2 s-1", "HR": "umol m-2 s-1", "YY": "g m-2 year-1"}
    | dict.fromkeys(("DD", "WW", "MM"), "g m-2 day-1"),
}
# Counts, flags and methods bear the name of their quantity, but not its units.
NOT_MEASURED = re.compile(r"_(N|METHOD|TEST|FLAG)(_|$)")


def _site_of(file: str) -> str:
    found = SITE.search(file_name(file))
    return found[0] if found else file_id(file)


def _resolution_of(file: str) -> str | None:
    if found := RESOLUTION.search(file_name(file)):
        return found[1]
    return next((resolution for resolution, name in COLLECTIONS.items() if name == file_name(file)), None)


def column_attrs(name: str, resolution: str) -> dict[str, str]:
    column = name.strip().upper()
    if column.endswith("_QC"):
        meaning = "0 measured, 1 to 3 ever poorer gap fill" if resolution in ("HH", "HR") else "fraction of good data"
        return {"long_name": f"quality of {column.removesuffix('_QC')}: {meaning}", "units": "1"}
    for start, (long_name, units) in QUANTITIES.items():
        if f"{column}_".startswith(f"{start}_") and not NOT_MEASURED.search(column):
            # The daily files give the day's and the night's means as rates, like the half-hourly ones.
            if units == "carbon" and re.search("_(DAY|NIGHT)(_|$)", column):
                resolution = "HH"
            return {"long_name": long_name, "units": BY_RESOLUTION.get(units, {}).get(resolution, units)}
    return {}


def _quality_flags(names: Collection[str] | None) -> dict[str, str]:
    """Map each requested `X_GOOD`, the share of good half-hours, to the flag `X_QC` that it is derived from."""
    return {name: name.removesuffix("_GOOD") + "_QC" for name in names or () if name.endswith("_GOOD")}


def _annotate(record: Record, flags: dict[str, str]) -> Record:
    """Add units, long names and the `X_GOOD` series, all of which depend on the file's resolution."""
    hours = np.diff(np.unique(record.time)).min(initial=np.iinfo(np.int64).max) / 3.6e9
    fitting = [name for name, step in RESOLUTIONS.items() if step <= hours] or ["HH"]
    resolution = _resolution_of(record.origin) or fitting[-1]
    attrs = record.attrs | {name: column_attrs(name, resolution) | record.attrs.get(name, {}) for name in record.series}
    shares = {name: record.series[flag] for name, flag in flags.items() if flag in record.series}
    if resolution in ("HH", "HR"):  # FLUXNET2015 counts measured values (0) and the best gap fill (1) as good.
        shares = {name: np.where(np.isnan(flag), np.nan, flag <= 1) for name, flag in shares.items()}
    return replace(record, series=shares | dict(record.series), attrs=attrs)


def _of_one_resolution(files: list[str], resolution: str | None) -> list[str]:
    found = sorted({name for file in files if (name := _resolution_of(file))})
    if not found:  # The files have been renamed.
        return files
    if resolution is None and len(found) > 1:
        raise Undecided(
            f"data.path holds files of the resolutions {listing(found)}. Choose one, as in data.resolution={found[0]}.",
            {"resolution": found[0]},
        )
    if resolution is not None and resolution.upper() not in found:
        raise UserError(f"data.resolution is {resolution}, but no file is named so. {did_you_mean(resolution, found)}")
    return [file for file in files if resolution is None or _resolution_of(file) == resolution.upper()]


def read(
    paths: list[str],
    names: Collection[str] | None,
    *,
    sites: list[str] | FileOrText | None = None,
    #: The time step of the files to read, if the folder has several: `HH`, `HR`, `DD`, `WW`, `MM` or `YY`.
    resolution: str | None = None,
    attributes: Location | None = None,
) -> xr.Dataset:
    """Read flux towers. Times are local standard time, at the start of each period."""
    found = find_files(paths, (".csv", ".csv.gz", ".nc"))
    tables = [file for file in found if not file.lower().endswith(".nc")]
    towers = [file for file in tables if SITE.search(file_name(file))]
    collections = [file for file in found if file_name(file) in COLLECTIONS.values()] if tables else found
    attributes = attributes or sites_table(tables)
    if collections and not towers:
        return series.read(_of_one_resolution(collections, resolution), names, sites=sites, attributes=attributes)
    towers = towers or tables
    towers = [file for file in towers if not AUXILIARY.search(file_name(file))] or towers
    chosen = choose_files(towers, _site_of, sites)
    files = _of_one_resolution([file for files in chosen.values() for file in files], resolution)
    # Choosing the sites again names any that lacks this resolution.
    chosen = choose_files(files, _site_of, sites)
    flags = _quality_flags(names)
    columns = names and list(dict.fromkeys([*names, *flags.values(), *columns_behind(names)]))
    records = [
        with_short_names(_annotate(record, flags), names or ())
        for site in chosen
        for file in chosen[site]
        for record in read_records(file, columns, ReadOptions(), site)
    ]
    for file in find_files([attributes], reader.SUFFIXES) if attributes else ():
        records += attribute_records(file, names, ReadOptions(), chosen)
    if not attributes:
        records += badm_records(paths, names, chosen)
    return assemble(records, names)
