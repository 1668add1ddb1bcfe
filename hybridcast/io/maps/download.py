"""The default folders of `data=era5` and `data=weatherbench`, filled from WeatherBench 2's store when empty."""

import hashlib
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from hybridcast.core.cache import in_bytes
from hybridcast.core.errors import UserError, listing
from hybridcast.core.writing import atomically
from hybridcast.io import paths
from hybridcast.io.containers import SUFFIXES
from hybridcast.io.maps.joining import split_at_multiples
from hybridcast.io.maps.names import short_name

log = logging.getLogger(__name__)

STORE = (
    "https://storage.googleapis.com/weatherbench2/datasets/era5/1959-2023_01_10-6h-64x32_equiangular_conservative.zarr"
)
REMEDIES = (
    "Ways on: name your own files with data.path=FOLDER; get some with the CDS request in data/README.md; "
    "or try data=demo, which is simulated."
)
LICENSE = "ERA5 (Hersbach et al. 2020) from WeatherBench 2. Contains Copernicus Climate Change Service information."
RECENT_YEARS = 5
PART_STEPS = 100
ATTEMPTS = 3


@dataclass(frozen=True)
class Request:
    """What a preset downloads: each variable's level in hPa and units, and a period (None for the latest years)."""

    preset: str
    variables: Mapping[str, tuple[int | None, str]]
    period: tuple[str, str] | None


def locate_era5(
    #: The WeatherBench 2 store to download from, if you give no `data.path` and the preset's folder is empty.
    url: str = STORE,
    #: Whether that download is allowed.
    download: bool = True,
) -> list[str]:
    """List the files in data/era5. If there are none, first download the store's last five years of msl and t2m."""
    variables = {"mean_sea_level_pressure": (None, "Pa"), "2m_temperature": (None, "K")}
    return _locate(Request("era5", variables, None), url, download)


def locate_weatherbench(url: str = STORE, download: bool = True) -> list[str]:
    """List the files in data/weatherbench. If there are none, first download Z500 and T850 from 1979 to 2020."""
    variables = {"geopotential": (500, "m**2 s**-2"), "temperature": (850, "K")}
    # A 15-day forecast from the last start of 2020 ends in mid-January.
    return _locate(Request("weatherbench", variables, ("1979-01-01", "2021-01-15")), url, download)


def _locate(request: Request, url: str, download: bool) -> list[str]:
    roots = [Path("data").absolute()]
    if named := os.environ.get("HYBRIDCAST_DATA"):
        root = Path(named).expanduser().absolute()
        roots = [root, root / "data", *roots]
    for root in roots:
        if files := _local_files(root / request.preset):
            return files
    folder = roots[0] / request.preset
    if not download:
        raise UserError(f"{folder} holds no data, and data.download=false forbids fetching any. {REMEDIES}")
    log.warning("%s holds no data, so ERA5 will be downloaded from %s (data.download=false forbids it).", folder, url)
    url = url.rstrip("/")
    try:
        metadata = paths.remote_zarr_metadata(url)
    except paths.NETWORK_ERRORS as error:
        raise UserError(
            f"{folder} holds no data, and data.url={url} can't be reached ({paths.network_reason(error)}). {REMEDIES}"
        ) from error
    if metadata is None:
        raise UserError(f"{folder} holds no data, and there is no zarr store at data.url={url}. {REMEDIES}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Ranks and sweep jobs arrive together. One downloads, and the others find its files.
        with FileLock(folder / ".download.lock"):
            if not _local_files(folder):
                _download(request, url, folder, hashlib.sha256(metadata).hexdigest()[:16])
    except OSError as error:
        raise UserError(
            f"Could not write to {folder}: {error.strerror or error}. Set $HYBRIDCAST_DATA to another folder."
        ) from error
    return _local_files(folder)


def _local_files(folder: Path) -> list[str]:
    try:
        return paths.find_files([str(folder)], SUFFIXES) if folder.is_dir() else []
    except UserError:
        return []


def _download(request: Request, url: str, folder: Path, store_id: str) -> None:
    """Fetch the missing parts into a hidden folder, where no reader looks, and publish the files in one rename."""
    stage = folder / ".download" / store_id
    fields = _open(request, url)
    parts = {}  # The time steps, not yet fetched, that each file will hold.
    for name, (field, period) in fields.items():
        # Parts end where the store's chunks do, so that no chunk is fetched twice.
        chunk = field.encoding["preferred_chunks"]["time"]
        for steps in split_at_multiples(period, max(1, PART_STEPS // chunk) * chunk):
            parts[stage / f"{name}_{steps.start:08}_{steps.stop:08}.npy"] = field.isel(time=steps)
    missing = {file: part for file, part in parts.items() if not file.exists()}
    final_size = sum(4 * part.size for part in parts.values())
    needed = final_size + sum(4 * part.size for part in missing.values())
    if needed > shutil.disk_usage(folder).free:
        raise UserError(
            f"The download needs {in_bytes(needed)} in {folder}, more than is free. "
            "Free some space, or set $HYBRIDCAST_DATA to another folder."
        )
    # One level costs as much to fetch as all the levels in its chunk.
    fetch_size = sum(4 * part.size * part.encoding["preferred_chunks"].get("level", 1) for part in missing.values())
    days = np.concatenate([part["time"] for part in parts.values()]).astype("datetime64[D]")
    done = len(parts) - len(missing)
    log.warning(
        f"{'Resuming the download of' if done else 'Downloading'} {listing(fields)}, {days.min()} to {days.max()}: "
        f"up to {in_bytes(fetch_size)} to fetch, and {in_bytes(final_size)} to keep. "
        "If it is interrupted, the same command resumes it."
    )
    for file in track(missing, "Downloading ERA5", total=len(parts), completed=done, console=Console(stderr=True)):
        values = _fetch(parts[file], url, folder)
        with atomically(file) as draft:
            np.save(draft, values)

    finished = stage / "finished"
    shutil.rmtree(finished, ignore_errors=True)
    finished.mkdir()
    _write_years(parts, finished, url)
    finished.rename(folder / "weatherbench2")
    shutil.rmtree(stage.parent, ignore_errors=True)


def _open(request: Request, url: str) -> dict[str, tuple[xr.DataArray, slice]]:
    """Open each requested variable lazily, at its level and with time first, and find the steps to fetch."""
    from hybridcast.io.maps.strict_store import open_store  # Importing zarr would delay every run on local files.

    store = open_store(url)
    try:
        dataset = xr.open_dataset(store, engine="zarr", chunks=None, cache=False)  # type: ignore[arg-type]
    except (*paths.NETWORK_ERRORS, ValueError, KeyError, RuntimeError) as error:
        raise UserError(f"Can't open data.url={url} ({paths.network_reason(error)}). {REMEDIES}") from error
    stored_names = {short_name(str(name)): str(name) for name in dataset.data_vars}
    fields = {}
    for name, (level, units) in request.variables.items():
        field = dataset[stored_names[short_name(name)]] if short_name(name) in stored_names else xr.DataArray()
        if "time" not in field.indexes or (level is not None and level not in field.indexes.get("level", ())):
            raise UserError(
                f"data.url={url} has no {name}{f' at {level} hPa' if level else ''} by time. It must be laid out "
                f"like WeatherBench 2's ERA5; read any other store with data.path={url}."
            )
        if level is not None:
            field = field.sel(level=[level])
            field = field.assign_coords(level=field["level"].assign_attrs(units="hPa"))
        times = field.indexes["time"]
        first, last = request.period or (str(times[-1].year - RECENT_YEARS), None)
        start, stop, _ = times.slice_indexer(first, last).indices(len(times))
        if start >= stop:
            raise UserError(f"data.url={url} has no times from {first} to {last}. Name another store.")
        field.attrs.setdefault("units", units)
        fields[name] = field.transpose("time", ...), slice(start, stop)
    store.fields = frozenset(str(field.name) for field, _ in fields.values())
    return fields


def _fetch(part: xr.DataArray, url: str, folder: Path) -> np.ndarray:
    for attempt in range(ATTEMPTS):
        time.sleep(0.2 * attempt**2)
        try:
            return np.asarray(part.values, dtype=np.float32)
        except (*paths.NETWORK_ERRORS, ValueError, RuntimeError) as error:  # the last two: a chunk that is cut short
            reason = f"{error} is missing" if isinstance(error, FileNotFoundError) else paths.network_reason(error)
    raise UserError(
        f"The download from data.url={url} stopped ({reason}). What has arrived is kept under {folder}, "
        f"and the same command resumes it. {REMEDIES}"
    )


def _write_years(parts: Mapping[Path, xr.DataArray], folder: Path, url: str) -> None:
    """Join the fetched parts into a NetCDF file for each variable and year."""
    files = defaultdict(list)
    for file, part in parts.items():
        for year in part.indexes["time"].year.unique():
            files[part.name, str(year)].append(file)
    for (name, year), of_year in files.items():
        fetched = [parts[file].copy(data=np.load(file)) for file in of_year]
        maps = xr.concat(fetched, "time", coords="minimal", compat="override").sel(time=slice(year, year))
        dataset = maps.to_dataset().drop_encoding().assign_attrs(source=url, license=LICENSE)
        dataset.to_netcdf(folder / f"{name}_{year}.nc", engine="netcdf4")
