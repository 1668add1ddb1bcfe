"""The reader of CAMELS US (Newman et al. 2015, Addor et al. 2017), in the folders of its download or as NetCDF."""

import logging
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, counted, listing
from hybridcast.io.containers import open_container
from hybridcast.io.paths import FileOrText, file_name, find_files
from hybridcast.io.reader import Names
from hybridcast.io.sites.attributes import attribute_records
from hybridcast.io.sites.ids import SiteChoice, choose_files, group_files, keep_wanted, wanted_sites
from hybridcast.io.sites.products import names_in_files, present_products, told_apart, with_families
from hybridcast.io.sites.records import Record, assemble, to_ticks
from hybridcast.io.sites.stations import dataset_records
from hybridcast.io.sites.tabular import table_records
from hybridcast.io.tables.opening import open_lines
from hybridcast.io.tables.reader import read_known_columns
from hybridcast.io.tables.table import ReadOptions, listed, match_names

log = logging.getLogger(__name__)

FORCING_FILE = re.compile(r"\w+?_lump_(\w+)_forcing_leap\.txt")
STREAMFLOW_FILE = re.compile(r"\w+_streamflow_qc\.txt")
ATTRIBUTE_FILE = re.compile(r"camels_(clim|geol|hydro|name|soil|topo|vege)\.txt")
NETCDF_FORCING_FILE = re.compile(r"forcing_(\w+)\.nc")
# As data.sites, this word chooses the basins of the published benchmarks.
BENCHMARK = "benchmark"
BENCHMARK_FILE = Path(__file__).with_name("camels_benchmark.txt")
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
    "km2": ("area_gages2", "area_geospa_fabric", "area_km2"),
    "m km-1": ("slope_mean",),
    "%": ("sand_frac", "silt_frac", "clay_frac"),
}
MISSING = -999
MM_M2_A_DAY_PER_CFS = 0.3048**3 * 86400 * 1000


def _gauge(file: str) -> str:
    return file_name(file).partition("_")[0]


def _product(file: str) -> str:
    """Name a file's product by its folder, since `maurer` and `maurer_extended` name their files alike."""
    parts = Path(file).parts
    if "basin_mean_forcing" in parts[:-2]:
        return parts[len(parts) - parts[::-1].index("basin_mean_forcing")]
    return FORCING_FILE.sub(r"\1", file_name(file)).replace("cida", "daymet")


def _forcing_files(paths: list[str], files: list[str]) -> dict[str, list[str]]:
    """Return each product's files, which are those of the download if there are any."""
    found = [file for file in files if FORCING_FILE.fullmatch(file_name(file))]
    # The download also has forcings by elevation band and by response unit.
    found = [file for file in found if "basin_mean_forcing" in Path(file).parts] or found
    netcdf = [file for file in files if NETCDF_FORCING_FILE.fullmatch(file_name(file))]
    if not found and not netcdf:
        raise UserError(
            f"data.path is {listing(paths)}, which has no file such as 01013500_lump_nldas_forcing_leap.txt or "
            "forcing_nldas.nc. Point it at the folder that holds basin_mean_forcing and usgs_streamflow."
        )
    return group_files(found, _product) or group_files(netcdf, lambda f: NETCDF_FORCING_FILE.sub(r"\1", file_name(f)))


def _chosen_products(found: Collection[str], product: str | list[str] | None, names: Names) -> list[str]:
    if not product and len(found) > 1:
        raise Undecided(
            f"data.path holds the forcing products {listing(sorted(found))}. Choose one, as in "
            f"data.product={min(found)}, or several, as in data.product=[{','.join(sorted(found))}].",
            {"product": min(found)},
        )
    return present_products(listed(product) or list(found), found, names)


def _benchmark_among(gauges: Collection[str]) -> list[str] | None:
    """Return the benchmark's basins among the `gauges`, or None if there are none."""
    benchmark = wanted_sites(str(BENCHMARK_FILE)) or frozenset()
    kept = sorted(benchmark.intersection(gauges))
    if not kept:
        log.warning(f"None of the basins is among the benchmark's {len(benchmark)}, so all of them are read.")
    elif len(kept) < len(benchmark):
        log.warning(f"The files have {len(kept)} of the benchmark's {len(benchmark)} basins.")
    if kept and len(kept) < len(gauges):
        log.info(f"The benchmark leaves out {counted(len(gauges) - len(kept), 'basin')}. data.sites=null reads all.")
    return kept or None


def _read_days(file: str, header: list[str], variables: list[str], first_line: int = 1) -> Record:
    """Read a blank-separated file with a row for each day, whose `header` names the year, month and day.

    The download has thousands of these, so NumPy reads them. The general reader, which is several times slower, takes
    over where a file is in any way unusual, and mends or explains it.
    """
    columns = [header.index(name) for name in ("year", "month", "day", *variables)]
    with suppress(ValueError), open_lines(file) as lines:
        rows = [line for line in islice(lines, first_line - 1, None) if line.strip()]
        year, month, day, *values = np.loadtxt(rows or ["none"], usecols=columns, ndmin=2, unpack=True)
        months = (12 * (year - 1970) + month - 1).astype(int).astype("datetime64[M]")
        days = months + (day - 1).astype("timedelta64[D]")
        if (np.diff(days).astype(int) == 1).all() and np.isfinite(values).all():
            series = np.where(np.less_equal(values, MISSING), np.nan, values).astype(np.float32)
            return Record(_gauge(file), file, to_ticks(days), dict(zip(variables, series, strict=True)))
    table = read_known_columns(file, header, first_line)
    if header[-1] in variables and (short := table.cells[header[-1]] == "").any():
        raise UserError(f"{file}, line {short.idxmax()} has fewer than {len(header)} values. Download the file again.")
    (record,) = table_records(table, variables, _gauge(file))
    return record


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
    record = _read_days(file, header, list(FORCINGS), first_line=5)
    series = record.series | {"tmean": (record.series["tmax"] + record.series["tmin"]) / 2}
    return replace(record, series=series, attrs=ATTRS, available=()), latitude, area


def _read_discharge(file: str, area: float) -> Record:
    record = _read_days(file, ["gauge", "year", "month", "day", "discharge", "flag"], ["discharge"])
    flow = record.series["discharge"].astype(np.float64)
    depth = np.where(flow < 0, np.nan, flow * MM_M2_A_DAY_PER_CFS / area).astype(np.float32)
    return replace(record, series={"discharge": depth}, attrs=ATTRS, available=())


def _read_download(
    files: list[str], products: Mapping[str, list[str]], names: Names, sites: SiteChoice
) -> list[Record]:
    every = [file for product_files in products.values() for file in product_files]
    basins = choose_files(every, _gauge, _benchmark_among(set(map(_gauge, every))) if sites == BENCHMARK else sites)
    flows = group_files((file for file in files if STREAMFLOW_FILE.fullmatch(file_name(file))), _gauge)
    records = [
        record
        for file in files
        if ATTRIBUTE_FILE.fullmatch(file_name(file))
        for record in attribute_records(file, names, ReadOptions(decimal="."), basins)
    ]
    located = {record.site for record in records if "latitude" in record.available}
    by_product: dict[str, list[Record]] = {product: [] for product in products}
    for site, site_files in basins.items():
        areas = {}
        for file in site_files:
            forcing, latitude, areas[_product(file)] = _read_forcing(file)
            by_product[_product(file)].append(forcing.select(names_in_files(names, _product(file))))
        statics = {} if site in located else {"latitude": latitude}
        unread = ("discharge",) if site in flows else ()
        records.append(Record(site, file, statics=statics, available=unread).select(names))
        if match_names(names, ["discharge"], site):
            area = next(areas[product] for product in products if product in areas)
            records += [_read_discharge(file, area).select(names) for file in flows.get(site, ())]
    return [*told_apart(by_product, names), *records]


def _read_netcdf_file(file: str, names: Names, wanted: Collection[str] | None) -> list[Record]:
    """Read a file on (basin, time). Where a product's Tmax and Tmin are the same, it may hold them once, as tmean."""
    records = []
    for ds in open_container(file):
        with ds:
            if "tmean" in ds and "tmax" not in ds and "tmin" not in ds:
                ds = ds.assign(tmax=ds["tmean"], tmin=ds["tmean"])
            elif "tmean" not in ds and "tmax" in ds and "tmin" in ds:
                ds = ds.assign(tmean=((ds["tmax"] + ds["tmin"]) / 2).assign_attrs(ds["tmax"].attrs))
            for name in SERIES.keys() & ds.data_vars.keys():
                ds[name].attrs = ATTRS[name] | ds[name].attrs | {"long_name": ATTRS[name]["long_name"]}
            records += dataset_records(ds, names, file, file_name(file), wanted, ReadOptions())
    return records


def _read_netcdf(files: list[str], products: Mapping[str, list[str]], names: Names, sites: SiteChoice) -> list[Record]:
    if sites == BENCHMARK:
        listed_basins = [record for each in products.values() for record in _read_netcdf_file(each[0], (), ())]
        sites = _benchmark_among({record.site for record in listed_basins})
    wanted = wanted_sites(sites)
    by_product = {
        product: [each for file in found for each in _read_netcdf_file(file, names_in_files(names, product), wanted)]
        for product, found in products.items()
    }
    records = keep_wanted(told_apart(by_product, names), wanted)
    basins = {record.site for record in records}
    for file in files:
        if file_name(file) == "discharge.nc":
            records += [record for record in _read_netcdf_file(file, names, basins) if record.site in basins]
        elif file_name(file) == "attributes.csv":
            records += attribute_records(file, names, ReadOptions(decimal="."), basins)
    return records


def read(
    paths: list[str],
    names: Collection[str] | None,
    *,
    sites: list[str] | FileOrText | None = None,
    product: str | list[str] | None = None,
) -> xr.Dataset:
    """Read CAMELS US. `product` is one or several forcing products, such as daymet, if the files hold several."""
    files = find_files(paths, (".txt", ".nc", ".csv"))
    found = _forcing_files(paths, files)
    products = {name: found[name] for name in _chosen_products(found, product, names)}
    is_netcdf = all(file.endswith(".nc") for each in products.values() for file in each)
    records = (_read_netcdf if is_netcdf else _read_download)(files, products, names, sites)
    ds = assemble(records, with_families(names, records))
    for units, attributes in STATIC_UNITS.items():
        for name in match_names(map(str, ds.data_vars), attributes, "CAMELS"):
            ds[name].attrs["units"] = units
    return ds
