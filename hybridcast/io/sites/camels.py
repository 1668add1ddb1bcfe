"""The reader of CAMELS US (Newman et al. 2015, Addor et al. 2017), in the folders of its download."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, did_you_mean, listing
from hybridcast.io.paths import FileOrText, file_name, find_files
from hybridcast.io.sites.attributes import attribute_records
from hybridcast.io.sites.ids import choose_files, group_files
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.tabular import table_records
from hybridcast.io.tables.opening import open_lines
from hybridcast.io.tables.reader import read_known_columns
from hybridcast.io.tables.table import ReadOptions, match_names

FORCING_FILE = re.compile(r"\w+?_lump_(\w+)_forcing_leap\.txt")
STREAMFLOW_FILE = re.compile(r"\w+_streamflow_qc\.txt")
ATTRIBUTE_FILE = re.compile(r"camels_(clim|geol|hydro|name|soil|topo|vege)\.txt")
# The order is that of the files' columns. Some Maurer files have a faulty header, so it is not relied on.
FORCINGS = {
    "dayl": ("day length", "s"),
    "prcp": ("precipitation", "mm day-1"),
    "srad": ("shortwave radiation", "W m-2"),
    "swe": ("snow water equivalent", "mm"),
    "tmax": ("maximum air temperature", "degC"),
    "tmin": ("minimum air temperature", "degC"),
    "vp": ("vapour pressure", "Pa"),
}
SERIES = FORCINGS | {"tmean": ("mean air temperature", "degC"), "discharge": ("discharge", "mm day-1")}
ATTRS = {name: {"long_name": long_name, "units": units} for name, (long_name, units) in SERIES.items()}
STATIC_UNITS = {
    "mm day-1": ("p_mean", "pet_mean", "q_mean", "q5", "q95"),
    "m": ("elev_mean", "soil_depth_pelletier", "soil_depth_statsgo", "max_water_content"),
    "km2": ("area_gages2", "area_geospa_fabric"),
    "m km-1": ("slope_mean",),
    "%": ("sand_frac", "silt_frac", "clay_frac"),
}
MM_M2_A_DAY_PER_CFS = 0.3048**3 * 86400 * 1000


def _gauge(file: str) -> str:
    return file_name(file).partition("_")[0]


def _product(file: str) -> str:
    """Name a file's product by its folder, since `maurer` and `maurer_extended` name their files alike."""
    parts = Path(file).parts
    if "basin_mean_forcing" in parts[:-2]:
        return parts[len(parts) - parts[::-1].index("basin_mean_forcing")]
    return FORCING_FILE.sub(r"\1", file_name(file)).replace("cida", "daymet")


def _forcing_files(paths: list[str], files: list[str], product: str | None) -> list[str]:
    found = [file for file in files if FORCING_FILE.fullmatch(file_name(file))]
    # The download also has forcings by elevation band and by response unit.
    found = [file for file in found if "basin_mean_forcing" in Path(file).parts] or found
    products = group_files(found, _product)
    if not products:
        raise UserError(
            f"data.path is {listing(paths)}, which has no file such as 01013500_lump_nldas_forcing_leap.txt. "
            "Point it at the folder that holds basin_mean_forcing and usgs_streamflow."
        )
    if product is None and len(products) > 1:
        raise Undecided(
            f"data.path holds the forcing products {listing(sorted(products))}. "
            f"Choose one, as in data.product={min(products)}.",
            {"product": min(products)},
        )
    if product is not None and product not in products:
        raise UserError(f"data.product is {product}, which data.path lacks. {did_you_mean(product, sorted(products))}")
    return products[product or min(products)]


def _read_forcing(file: str) -> tuple[Record, float, float]:
    """Return a forcing file's record, the basin's latitude, and its area in m²."""
    with open_lines(file) as lines:
        head = [line.strip() for line in islice(lines, 4)]
    try:
        latitude, _, area = map(float, head[:3])
    except ValueError:
        latitude = area = 0.0
    if not area > 0:
        raise UserError(f"{file} does not start with lines of latitude, elevation and area. Download it again.")
    header = ["year", "month", "day", "noon", *FORCINGS]
    stated = [word.partition("(")[0].lower() for word in "".join(head[3:]).split()[4:]]
    if set(FORCINGS) <= set(stated):
        header[4:] = stated
    table = read_known_columns(file, header, first_line=5)
    if (short := table.cells[header[-1]] == "").any():
        raise UserError(f"{file}, line {short.idxmax()} has fewer than {len(header)} values. Download the file again.")
    (record,) = table_records(table, list(FORCINGS), _gauge(file))
    series = record.series | {"tmean": (record.series["tmax"] + record.series["tmin"]) / 2}
    return replace(record, series=series, attrs=ATTRS, available=()), latitude, area


def _read_discharge(file: str, area: float) -> Record:
    table = read_known_columns(file, ["gauge", "year", "month", "day", "discharge", "flag"])
    (record,) = table_records(table, ["discharge"], _gauge(file))
    flow = record.series["discharge"].astype(np.float64)
    depth = np.where(flow < 0, np.nan, flow * MM_M2_A_DAY_PER_CFS / area).astype(np.float32)
    return replace(record, series={"discharge": depth}, attrs=ATTRS, available=())


def read(
    paths: list[str],
    names: Collection[str] | None,
    *,
    sites: list[str] | FileOrText | None = None,
    product: str | None = None,
) -> xr.Dataset:
    """Read CAMELS US. `product` is a folder of basin_mean_forcing, such as daymet, if there are several."""
    files = find_files(paths, (".txt",))
    forcings = choose_files(_forcing_files(paths, files, product), _gauge, sites)
    flows = group_files((file for file in files if STREAMFLOW_FILE.fullmatch(file_name(file))), _gauge)
    records = [
        record
        for file in files
        if ATTRIBUTE_FILE.fullmatch(file_name(file))
        for record in attribute_records(file, names, ReadOptions(decimal="."), forcings)
    ]
    located = {record.site for record in records if "latitude" in record.available}
    for site, site_files in forcings.items():
        for file in site_files:
            forcing, latitude, area = _read_forcing(file)
            statics = {} if site in located else {"latitude": latitude}
            unread = ("discharge",) if site in flows else ()
            records.append(replace(forcing, statics=statics, available=unread).select(names))
        if match_names(names, ["discharge"], site):
            records += [_read_discharge(file, area).select(names) for file in flows.get(site, ())]
    ds = assemble(records, names)
    for units, attributes in STATIC_UNITS.items():
        for name in match_names(map(str, ds.data_vars), attributes, "CAMELS"):
            ds[name].attrs["units"] = units
    return ds
