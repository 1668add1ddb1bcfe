"""Opening a GeoTIFF lazily with rasterio, as Datasets that follow CF."""

import calendar
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.cf_times import decode_times
from hybridcast.io.lazy import lazy_variable
from hybridcast.io.named_dates import find_date, without_dates
from hybridcast.io.paths import file_id

log = logging.getLogger(__name__)
SUFFIXES = (".tif", ".tiff", ".geotiff", ".gtiff")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Rasters hold these where they have no value, often without declaring them.
UNDECLARED_FILLS = (-9999, -32768)
# What programs call a band that nobody has named. R puts an X before a date.
UNNAMED = re.compile(r"((band|layer|lyr|b|x)_?\d*)?|\d+", re.IGNORECASE)
# The metadata that GDAL carries over from NetCDF and HDF files.
KEPT_TAGS = ("units", "long_name", "standard_name", "cell_methods", "valid_range", "valid_min", "valid_max")
FILL_TAGS = ("_FillValue", "missing_value")
DATE_TAGS = ("time", "date", "datetime")
MAPPING = "crs"


@dataclass(frozen=True)
class Band:
    """One band's metadata. Its stored numbers are multiplied by `scale`, and `offset` is added."""

    number: int
    description: str
    date: datetime | None
    scale: float
    offset: float
    fills: tuple[float, ...]
    attrs: dict[str, str]


def open_geotiff(path: Path, label: str) -> list[xr.Dataset]:
    """Return a Dataset for each variable. Dated bands make its time axis, and other bands are variables."""
    with _opened(path, label) as raster:
        dims, coords, mapping = _georeference(raster)
        bands = [_describe_band(raster, number) for number in raster.indexes if not _is_alpha(raster, number)]
        chunks = dict(zip(dims, raster.block_shapes[0], strict=True))
        by_pixel = raster.count > 1 and raster.profile.get("interleave") == "pixel"
        shape, stored, tags = raster.shape, np.dtype(raster.dtypes[0].removeprefix("complex_")), raster.tags()
    datasets = []
    for name, (members, dates) in _variables(bands, label).items():
        variable = lazy_variable(("time", *dims), (len(members), *shape), partial(_read, path, label, members))
        first = members[0]
        variable.attrs = first.attrs | ({"grid_mapping": MAPPING} if mapping else {})
        variable.encoding = {"dtype": stored, "preferred_chunks": chunks | {"time": len(members) if by_pixel else 1}}
        if (first.scale, first.offset) != (1, 0):
            variable.encoding |= {"scale_factor": first.scale, "add_offset": first.offset}
        if dates:
            dataset = xr.Dataset({name: variable}, coords | {"time": np.array(dates, "datetime64[s]")}, tags)
        else:
            dataset = xr.Dataset({name: variable[0]}, coords, tags)
        datasets.append(dataset.assign({MAPPING: ((), 0, mapping)}) if mapping else dataset)
    return datasets


def footprint(path: Path) -> tuple[Any, ...] | None:
    """Return what tells one grid from another, or None for a picture that lies nowhere on the Earth."""
    with _opened(path, str(path)) as raster:
        return None if raster.transform.is_identity else (raster.shape, np.round(raster.bounds, 5).tolist())


@contextmanager
def _opened(path: Path, label: str) -> Iterator[Any]:
    """Open the file for one use, since a series may have more files than a process can hold open."""
    try:
        import rasterio
    except ImportError as error:
        raise UserError(f"{label} is GeoTIFF, which needs an extra: pip install 'hybridcast[geotiff]'") from error
    # GDAL would list the folder at every opening, which is slow among thousands of files.
    with warnings.catch_warnings(), rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, driver="GTiff") as raster:
            yield raster


def _read(path: Path, label: str, bands: list[Band], positions: list[np.ndarray]) -> np.ndarray:
    """Read the (band, row, column) values at these positions."""
    steps, rows, columns = positions
    chosen = [bands[step] for step in steps]
    window = (rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1)
    with _opened(path, label) as raster:
        stored = raster.read([band.number for band in chosen], window=window, masked=True)
    values = np.empty((len(chosen), len(rows), len(columns)), np.float32)
    cells = np.ix_(rows - rows.min(), columns - columns.min())
    for band, numbers, result in zip(chosen, stored, values, strict=True):
        missing = np.ma.getmaskarray(numbers) | np.isin(numbers.data, band.fills)
        result[:] = (np.where(missing, np.nan, numbers.data) * band.scale + band.offset)[cells]
    return values


def _is_alpha(raster: Any, number: int) -> bool:
    return bool(raster.colorinterp[number - 1].name == "alpha")


def _describe_band(raster: Any, number: int) -> Band:
    position, own = number - 1, raster.tags(number)
    tags, description = raster.tags() | own, raster.descriptions[position] or ""
    scale, offset = raster.scales[position], raster.offsets[position]
    fills: list[float] = list(UNDECLARED_FILLS)
    with suppress(ValueError):
        # Floats have been unpacked already, whatever tags they kept.
        if (scale, offset) == (1, 0) and "int" in raster.dtypes[position]:
            scale, offset = float(tags.get("scale_factor", 1)), float(tags.get("add_offset", 0))
        fills += [float(tags[key]) for key in FILL_TAGS if key in tags]
    attrs = {key: tags[key] for key in KEPT_TAGS if key in tags}
    if units := raster.units[position]:
        attrs["units"] = units
    return Band(number, description, _band_date(description, own, tags), scale, offset, tuple(fills), attrs)


def _band_date(description: str, own: dict[str, str], tags: dict[str, str]) -> datetime | None:
    """Find a band's date in the time that GDAL took from NetCDF, in its `own` tags, or in its description."""
    for key, value in own.items():
        units = tags.get(f"{key.removeprefix('NETCDF_DIM_')}#units", "")
        if key.startswith("NETCDF_DIM_") and " since " in units:
            attrs = {"units": units, "calendar": tags.get(f"{key.removeprefix('NETCDF_DIM_')}#calendar", "standard")}
            time = decode_times(xr.Dataset({"stamp": ((), float(value), attrs)}))["stamp"]
            if time.dtype.kind == "M":
                return pd.Timestamp(time.to_numpy()[()]).to_pydatetime()
    texts = [*(value for key, value in own.items() if key.lower() in DATE_TAGS), description]
    return next((date.start for date in map(find_date, texts) if date), None)


def _variables(bands: list[Band], label: str) -> dict[str, tuple[list[Band], list[datetime]]]:
    """Group the bands into named variables, each with its bands' dates. An undated band has none."""
    named_for_file = _name_of_file(label, bands[0])
    if len(bands) == 1:  # Its description is often a counter, or a date, that differs from file to file.
        (band,) = bands
        dated = band.date and not find_date(file_id(label))
        return {named_for_file: (bands, [band.date] if band.date and dated else [])}
    if days := _days_of_period(bands, label):
        return {named_for_file: (bands, days)}
    series = defaultdict(list)
    for band in bands:
        # Earth Engine puts the image's number before a name.
        word = re.sub(r"^\d+_(?=\D)", "", without_dates(band.description))
        series[named_for_file if UNNAMED.fullmatch(word) else word].append(band)
    variables = {}
    for name, members in series.items():
        dates = [band.date for band in members if band.date]
        if len(set(dates)) == len(members):
            variables[name] = members, dates
            continue
        for band in members:
            word = re.sub(r"\W+", "_", band.description).strip("_")
            distinct = word and not word.isdigit() and word not in variables
            variables[word if distinct else f"{name}_{band.number}"] = [band], []
    return variables


def _name_of_file(label: str, band: Band) -> str:
    """Name a file's variable: by the file's name without its date, or else by its first band or its folder."""
    folders = reversed(PurePosixPath(label.replace("\\", "/")).parent.parts)
    words = (without_dates(text) for text in (file_id(label), band.description, *folders))
    return next((word for word in words if not UNNAMED.fullmatch(word) or re.fullmatch(r"B\d+", word)), "value")


def _days_of_period(bands: list[Band], label: str) -> list[datetime]:
    """Date bands that have no names, if there is one for each day of the year or month that the file is named for."""
    period = find_date(file_id(label))
    if period is None or any(band.date or not UNNAMED.fullmatch(band.description) for band in bands):
        return []
    start = period.start
    lengths = {"year": 365 + calendar.isleap(start.year), "month": calendar.monthrange(start.year, start.month)[1]}
    if len(bands) != lengths.get(period.precision):
        return []
    log.warning(f"Undated bands are taken for the days of the {period.precision} that their file is named for.")
    return [start + timedelta(days=day) for day in range(len(bands))]


def _georeference(raster: Any) -> tuple[tuple[str, str], dict[str, Any], dict[str, Any]]:
    """Return the dimensions of the rows and columns, the coordinates of the cells' centres, and any grid mapping."""
    transform = raster.transform
    rows, columns = np.arange(raster.height) + 0.5, np.arange(raster.width) + 0.5
    if transform.is_identity:  # A picture's first row is its top.
        return ("y", "x"), {"y": rows[::-1], "x": columns}, {}
    mapping = _grid_mapping(raster.crs.to_wkt()) if raster.crs else {}
    if transform.b or transform.d:  # The rows don't run along an axis of the coordinate system.
        east = transform.c + transform.a * columns + transform.b * rows[:, None]
        north = transform.f + transform.d * columns + transform.e * rows[:, None]
        if not mapping:
            return ("y", "x"), {"y": rows[::-1], "x": columns}, {}
        import pyproj

        east, north = pyproj.Transformer.from_crs(raster.crs, "EPSG:4326", always_xy=True).transform(east, north)
        return ("y", "x"), {"latitude": (("y", "x"), north), "longitude": (("y", "x"), east)}, {}
    y, x = transform.f + transform.e * rows, transform.c + transform.a * columns
    if mapping.get("grid_mapping_name") == "latitude_longitude":
        latitude, longitude = ("latitude", y, {"units": "degrees_north"}), ("longitude", x, {"units": "degrees_east"})
        return ("latitude", "longitude"), {"latitude": latitude, "longitude": longitude}, {}
    units = {"units": "m"} if mapping and raster.crs.linear_units == "metre" else {}
    return ("y", "x"), {"y": ("y", y, units), "x": ("x", x, units)}, mapping


@lru_cache(maxsize=8)
def _grid_mapping(wkt: str) -> dict[str, Any]:
    import pyproj

    return pyproj.CRS.from_wkt(wkt).to_cf()
