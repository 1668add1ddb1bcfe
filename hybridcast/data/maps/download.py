"""The default folders of `data=era5` and `data=weatherbench`, filled from WeatherBench 2's store when empty."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from filelock import FileLock
from rich.console import Console
from rich.progress import track
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from hybridcast.atomic import atomically
from hybridcast.data import paths
from hybridcast.data.containers import SUFFIXES
from hybridcast.data.maps.names import short_name
from hybridcast.errors import UserError, listing

log = logging.getLogger(__name__)

STORE = (
    "https://storage.googleapis.com/weatherbench2/datasets/era5/1959-2023_01_10-6h-64x32_equiangular_conservative.zarr"
)
WAYS_ON = (
    "Ways on: name your own files with data.path=FOLDER; get some with the CDS request in data/README.md; "
    "or try data=demo, which is simulated."
)
RECENT_YEARS = 5
PART_STEPS = 100
ATTEMPTS = 3
SILENT_SECONDS = 20


@dataclass(frozen=True)
class Order:
    """Variables with their level in hPa and their units, and the first and last day. None means the latest years."""

    preset: str
    variables: Mapping[str, tuple[int | None, str]]
    period: tuple[str, str] | None


ERA5 = Order("era5", {"mean_sea_level_pressure": (None, "Pa"), "2m_temperature": (None, "K")}, None)
# A 15-day forecast from the last start of 2020 ends in mid-January.
WEATHERBENCH = Order(
    "weatherbench", {"geopotential": (500, "m**2 s**-2"), "temperature": (850, "K")}, ("1979-01-01", "2021-01-15")
)


def locate_era5(url: str = STORE, download: bool = True) -> list[str]:
    """The files in data/era5. If there are none, the store's last five years of msl and t2m are put there."""
    return _locate(ERA5, url, download)


def locate_weatherbench(url: str = STORE, download: bool = True) -> list[str]:
    """The files in data/weatherbench. If there are none, Z500 and T850 from 1979 to 2020 are put there."""
    return _locate(WEATHERBENCH, url, download)


def _locate(order: Order, url: str, download: bool) -> list[str]:
    roots = [Path("data").absolute()]
    if named := os.environ.get("HYBRIDCAST_DATA"):
        roots = [Path(named).expanduser().absolute(), Path(named).expanduser().absolute() / "data", *roots]
    for root in roots:
        if files := _files(root / order.preset):
            return files
    folder = roots[0] / order.preset
    if not download:
        raise UserError(f"{folder} holds no data, and data.download=false forbids fetching any. {WAYS_ON}")
    log.warning("%s holds no data, so ERA5 will be downloaded from %s (data.download=false forbids it).", folder, url)
    url = url.rstrip("/")
    try:
        metadata = paths.remote_zarr_metadata(url)
    except paths.NETWORK_ERRORS as error:
        raise UserError(
            f"{folder} holds no data, and data.url={url} can't be reached ({paths.network_reason(error)}). {WAYS_ON}"
        ) from error
    if metadata is None:
        raise UserError(f"{folder} holds no data, and there is no zarr store at data.url={url}. {WAYS_ON}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Ranks and sweep jobs arrive together. One downloads, and the others find its files.
        with FileLock(folder / ".download.lock"):
            if not _files(folder):
                _download(order, url, folder, hashlib.sha256(metadata).hexdigest()[:16])
    except OSError as error:
        raise UserError(
            f"Could not write to {folder}: {error.strerror or error}. Set $HYBRIDCAST_DATA to another folder."
        ) from error
    return _files(folder)


def _files(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    try:
        return paths.find_files([str(folder)], SUFFIXES)
    except UserError:
        return []


class _Complete(WrapperStore):
    """zarr takes a chunk that the server lacks for one full of fill values. These fields have no such chunks."""

    fields: frozenset[str] = frozenset()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        field, _, rest = key.partition("/")
        if value is None and field in self.fields and rest[:1] in "c0123456789":
            raise FileNotFoundError(key)
        return value


def _download(order: Order, url: str, folder: Path, store_id: str) -> None:
    """Parts gather in a hidden folder, where no reader looks, and the finished files appear in one rename."""
    fields = _open(order, url)
    stage = folder / ".download" / store_id
    parts = {
        stage / f"{name}_{steps.start:08}_{steps.stop:08}.npy": (name, steps)
        for name, (field, period) in fields.items()
        for steps in _spans(period, field.encoding["preferred_chunks"]["time"])
    }
    missing = [part for part in parts if not part.exists()]
    kept = {part: _bytes(fields[name][0], steps) for part, (name, steps) in parts.items()}
    fetched = sum(
        kept[part] * fields[parts[part][0]][0].encoding["preferred_chunks"].get("level", 1) for part in missing
    )
    needed = sum(kept.values()) + sum(kept[part] for part in missing)
    if needed > shutil.disk_usage(folder).free:
        raise UserError(
            f"The download needs {_size(needed)} in {folder}, more than is free. "
            "Free some space, or set $HYBRIDCAST_DATA to another folder."
        )
    field, period = next(iter(fields.values()))
    first, last = field["time"].values[[period.start, period.stop - 1]].astype("datetime64[D]")
    log.warning(
        "%s %s, %s to %s: up to %s to fetch, and %s to keep. If it is interrupted, the same command resumes it.",
        "Downloading" if len(missing) == len(parts) else "Resuming the download of",
        *(listing(fields), first, last, _size(fetched), _size(sum(kept.values()))),
    )
    console = Console(stderr=True)
    for part in track(
        missing, "Downloading ERA5", total=len(parts), completed=len(parts) - len(missing), console=console
    ):
        name, steps = parts[part]
        values = _fetch(fields[name][0].isel(time=steps), url, folder)
        with atomically(part) as draft:
            np.save(draft, values)

    finished = stage / "finished"
    shutil.rmtree(finished, ignore_errors=True)
    finished.mkdir()
    for name, (field, period) in fields.items():
        own = {part: steps for part, (owner, steps) in parts.items() if owner == name}
        _write_years(field, period, own, finished, url)
    finished.rename(folder / "weatherbench2")
    shutil.rmtree(stage.parent, ignore_errors=True)


def _open(order: Order, url: str) -> dict[str, tuple[xr.DataArray, slice]]:
    """Each variable at its level, with time first, and the steps to fetch."""
    address, options = paths.remote(url, read_seconds=SILENT_SECONDS)
    store = _Complete(
        FsspecStore.from_url(address, storage_options=options, read_only=True)
        if paths.is_url(address)
        else LocalStore(address.removeprefix("file://"), read_only=True)
    )
    try:
        dataset = xr.open_dataset(store, engine="zarr", chunks=None, cache=False)  # type: ignore[arg-type]
    except (*paths.NETWORK_ERRORS, ValueError, KeyError, RuntimeError) as error:
        raise UserError(f"Can't open data.url={url} ({paths.network_reason(error)}). {WAYS_ON}") from error
    held = {short_name(str(name)): str(name) for name in dataset.data_vars}
    fields = {}
    for name, (level, units) in order.variables.items():
        field = dataset[held[short_name(name)]] if short_name(name) in held else xr.DataArray()
        if "time" not in field.indexes or (level is not None and level not in field.indexes.get("level", ())):
            raise UserError(
                f"data.url={url} has no {name}{f' at {level} hPa' if level else ''} by time. It must be laid out "
                f"like WeatherBench 2's ERA5; read any other store with data.path={url}."
            )
        if level is not None:
            field = field.sel(level=[level])
            field = field.assign_coords(level=field["level"].assign_attrs(units="hPa"))
        times = field.indexes["time"]
        first, last = order.period or (str(times[-1].year - RECENT_YEARS), None)
        start, stop, _ = times.slice_indexer(first, last).indices(len(times))
        if start >= stop:
            raise UserError(f"data.url={url} has no times from {first} to {last}. Name another store.")
        field.attrs.setdefault("units", units)
        fields[name] = field.transpose("time", ...), slice(start, stop)
    store.fields = frozenset(str(field.name) for field, _ in fields.values())
    return fields


def _spans(period: slice, chunk: int) -> list[slice]:
    """Cut where the store's chunks are, so that none is fetched twice."""
    size = max(1, PART_STEPS // chunk) * chunk
    starts = range(period.start // size * size, period.stop, size)
    return [slice(max(start, period.start), min(start + size, period.stop)) for start in starts]


def _fetch(part: xr.DataArray, url: str, folder: Path) -> np.ndarray:
    for attempt in range(ATTEMPTS):
        time.sleep(0.2 * attempt**2)
        try:
            return np.asarray(part.values, dtype=np.float32)
        except (*paths.NETWORK_ERRORS, ValueError, RuntimeError) as error:  # the last two: a chunk that is cut short
            reason = f"{error} is missing" if isinstance(error, FileNotFoundError) else paths.network_reason(error)
    raise UserError(
        f"The download from data.url={url} stopped ({reason}). What has arrived is kept under {folder}, "
        f"and the same command resumes it. {WAYS_ON}"
    )


def _write_years(field: xr.DataArray, period: slice, parts: dict[Path, slice], folder: Path, url: str) -> None:
    years = field["time"].dt.year.values
    for year in np.unique(years[period]):
        steps = period.start + np.flatnonzero(years[period] == year)
        start, stop = steps[0], steps[-1] + 1
        values = [
            np.load(part)[max(start - span.start, 0) : stop - span.start]
            for part, span in parts.items()
            if span.start < stop and start < span.stop
        ]
        dataset = field.isel(time=slice(start, stop)).copy(data=np.concatenate(values)).to_dataset().drop_encoding()
        dataset.attrs = {
            "source": url,
            "license": "ERA5 (Hersbach et al. 2020) from WeatherBench 2. Contains Copernicus Climate Change Service "
            "information.",
        }
        dataset.to_netcdf(folder / f"{field.name}_{year}.nc", engine="netcdf4")


def _bytes(field: xr.DataArray, steps: slice) -> int:
    return int(4 * field.size // field.sizes["time"] * (steps.stop - steps.start))


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
