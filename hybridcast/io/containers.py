"""Opening NetCDF, zarr, GRIB and GeoTIFF lazily, also from archives. Content tells a file's format, not its name."""

import math
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

import netCDF4
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from hybridcast.core.cache import current_cache
from hybridcast.core.errors import UserError
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io import geotiff, paths
from hybridcast.io.cf_times import decode_times
from hybridcast.io.grib_ranges import with_step_ranges
from hybridcast.io.unpacking import DECOMPRESSORS, decompressed, unzipped

GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb2")
FILE_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", *GRIB_SUFFIXES)
SUFFIXES = (*paths.also_compressed(FILE_SUFFIXES), ".zarr", ".zip")
# Only maps come as GeoTIFF.
TIFF_SUFFIXES = paths.also_compressed(geotiff.SUFFIXES)
MAP_SUFFIXES = (*SUFFIXES, *TIFF_SUFFIXES)

# Times are decoded afterwards, one variable at a time. Without cache=False, xarray keeps whatever was read whole.
LAZY: dict[str, Any] = {"chunks": None, "cache": False, "decode_times": False, "decode_timedelta": False}
# The key in a Dataset's encoding of a function that closes its file until the next read.
RELEASE = "release"
# The `title` attribute of hybridcast's own forecast files.
FORECAST_TITLE = re.compile(r"(Forecast|Simulation|Prediction|Gap-filling) by hybridcast")
ARCHIVES = ("zip", "compressed")
DOWNLOAD_AGAIN = "Download or copy it again."
_open_files: ContextVar[ExitStack | None] = ContextVar("open_files", default=None)


@contextmanager
def closing_files() -> Iterator[None]:
    """Close the files that are opened within the block when it ends. Lazy Datasets keep theirs open until then."""
    with ExitStack() as files:
        files.callback(_open_files.reset, _open_files.set(files))
        yield


def close_later(close: Callable[[], None]) -> None:
    """Have the innermost `closing_files` block call `close` at its end."""
    if (files := _open_files.get()) is not None:
        files.callback(close)


def open_container(file: str, *, max_unpacked_gb: float = 20) -> list[xr.Dataset]:
    """Open the datasets in one file lazily, with times decoded. Each names its file in `encoding["source"]`."""
    with warnings.catch_warnings():
        # These speak to the file's author or to cfgrib's, and the user can do nothing about them.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", message=".*[Cc]onsolidated metadata")
        if paths.is_url(file):
            return _open_url(file, max_unpacked_gb)
        return _open_local(Path(file), file, max_unpacked_gb)


def is_stray_forecast(dataset: xr.Dataset, paths: Sequence[str]) -> bool:
    """Tell whether a folder or glob swept up one of our forecasts. One that `paths` names outright is data."""
    if not FORECAST_TITLE.match(str(dataset.attrs.get("title"))):
        return False
    return Path(dataset.encoding["source"]).resolve() not in {Path(path).expanduser().resolve() for path in paths}


def _open_local(path: Path, label: str, max_unpacked_gb: float) -> list[xr.Dataset]:
    with reading(label):
        kind = _detect_format(path, label)
        if kind == "compressed":
            path = decompressed(path, label, max_unpacked_gb)
            if (kind := _detect_format(path, label)) in ARCHIVES:  # It would escape the size limit.
                raise UserError(f"{label} holds another archive. Unpack the outer one yourself.")
        if kind == "zip":
            folder = unpacked(path, label, max_unpacked_gb)
            return [
                dataset
                for member in _zip_members(folder, label)
                for dataset in _open_local(member, f"{label}/{member.relative_to(folder)}", max_unpacked_gb)
            ]
        openers = {"grib": _open_grib, "geotiff": geotiff.open_geotiff}
        datasets = openers[kind](path, label) if kind in openers else _open_groups(path, engine=kind)
        return [_with_times_and_source(dataset, label) for dataset in datasets]


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn the libraries' errors about a file into a one-line UserError."""
    try:
        yield
    except PermissionError as error:
        raise UserError(f"Can't read {label}: {error.strerror}. Check its permissions.") from error
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
        raise UserError(f"{label} is truncated or damaged ({reason}). {DOWNLOAD_AGAIN}") from error


def _open_url(url: str, max_unpacked_gb: float) -> list[xr.Dataset]:
    address, options = paths.remote(url)
    try:
        named_as_file = url.lower().endswith(MAP_SUFFIXES) and not url.lower().endswith(".zarr")
        if not named_as_file and paths.remote_zarr_metadata(url):
            store = xr.open_dataset(address, engine="zarr", storage_options=options or None, **LAZY)
            if not store.variables:
                raise UserError(f"{url} lists no variables. A store read by URL needs consolidated metadata.")
            return [_with_times_and_source(store, url)]
        copy = current_cache().entry("downloads", paths.fingerprint([url]), lambda draft: _download(url, draft))
    except (*paths.NETWORK_ERRORS, ValueError, KeyError) as error:
        raise paths.unreachable(url, error) from error
    return _open_local(copy, url, max_unpacked_gb)


def _download(url: str, draft: Path) -> None:
    try:
        filesystem, path = paths.remote_filesystem(url)
        current_cache().require(filesystem.size(path) or 0, f"A copy of {url}")
        filesystem.get_file(path, str(draft))
    except paths.NETWORK_ERRORS as error:
        raise paths.unreachable(url, error) from error


def _detect_format(path: Path, label: str) -> str:
    """Tell the formats apart by a file's first bytes, and say what is wrong with any other file."""
    if paths.is_zarr(path):
        return "zarr"
    if path.is_dir() or not path.exists():
        raise UserError(f"{label} is not a file or a whole zarr store. Check data.path.")
    with path.open("rb") as stream:
        head = stream.read(4096)
        if head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            needed, size = _classic_netcdf_size(stream), path.stat().st_size
            if size < needed:
                raise UserError(f"{label} is truncated: it has {size:,} of {needed:,} bytes. {DOWNLOAD_AGAIN}")
            return "netcdf4"
    if not head:
        raise UserError(f"{label} is empty (0 bytes). {DOWNLOAD_AGAIN}")
    if head.startswith(b"PK"):
        return "zip"
    if any(head.startswith(b"\x89HDF", offset) for offset in (0, 512, 1024, 2048)):
        return "netcdf4"
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<", b"{")):
        raise UserError(f"{label} is a web page (HTML or a server's error message), not data. Download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{label} is a Git LFS pointer, not data. Run `git lfs pull`.")
    if head.startswith(tuple(DECOMPRESSORS)):
        return "compressed"
    if head.startswith(geotiff.SIGNATURES):
        return "geotiff"
    if head.startswith(b"\x0e\x03\x13\x01"):
        raise UserError(f"{label} is HDF4. Convert it to NetCDF, as with gdal_translate -of netCDF.")
    if _starts_grib(head):
        return "grib"
    raise UserError(
        f"{label} is not NetCDF, zarr, GRIB, GeoTIFF or a ZIP. A table needs data=series and a suffix like .csv."
    )


def _starts_grib(head: bytes) -> bool:
    # A bulletin header may come before the first message. The eighth byte is the edition.
    return (start := head.find(b"GRIB")) >= 0 and head[start + 7 : start + 8] in (b"\x01", b"\x02")


def is_grib(path: Path) -> bool:
    with reading(str(path)), path.open("rb") as stream:
        return _starts_grib(stream.read(4096))


def _classic_netcdf_size(stream: BinaryIO) -> int:
    """Compute the file size that a NetCDF 3 header implies, since the library reads zeros past a file's end.

    The grammar is in the NetCDF User's Guide, "File Format Specifications".
    """
    stream.seek(3)
    version = stream.read(1)[0]
    word = 8 if version == 5 else 4
    item_bytes = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}

    def number(width: int = word) -> int:
        if len(raw := stream.read(width)) < width:
            raise EOFError("it ends inside its header")
        return int.from_bytes(raw, "big")

    def skip(size: int) -> None:
        stream.seek(size + -size % 4, 1)

    def named_entries() -> Iterator[None]:
        number(4)
        for _ in range(number()):
            skip(number())
            yield

    def skip_attributes() -> None:
        for _ in named_entries():
            skip(item_bytes[number(4)] * number())

    records = number()
    lengths = {dim: number() for dim, _ in enumerate(named_entries())}
    skip_attributes()
    ends, per_record = [0], []
    for _ in named_entries():
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = item_bytes[number(4)] * math.prod(length for length in shape if length)
        number()  # The padded size, which overflows for large variables.
        end = number(4 if version == 1 else 8) + size
        if shape[:1] == [0]:
            per_record.append((end, size))
        else:
            ends.append(end)
    if per_record and 0 < records < 256**word - 1:
        stride = per_record[0][1] if len(per_record) == 1 else sum(size + -size % 4 for _, size in per_record)
        ends += [end + (records - 1) * stride for end, _ in per_record]
    return max(ends)


def _open_groups(path: Path, engine: str) -> list[xr.Dataset]:
    if engine == "netcdf4":
        # All readers of a file share one handle, as HDF5 crashes once one of two on a file with strings is closed.
        status = path.stat()
        identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        manager = xr.backends.CachingFileManager(  # type: ignore[type-var]
            netCDF4.Dataset, str(path.resolve()), mode="r", manager_id=identity, lock=NETCDF4_PYTHON_LOCK
        )
        store = xr.backends.NetCDF4DataStore(manager, mode="r")
        close_later(store.close)
        root = xr.open_dataset(store, **LAZY)
        # Dataset.close works only once, and the store's own every time.
        root.encoding[RELEASE] = store.close
    else:
        root = xr.open_dataset(path, engine=engine, **LAZY)
    if root.data_vars:
        return [root]
    tree = xr.open_datatree(path, engine=engine, **LAZY)
    close_later(tree.close)
    return [node.to_dataset() for node in tree.subtree if node.data_vars] or [root]


def _open_grib(path: Path, label: str) -> list[xr.Dataset]:
    try:
        import cfgrib
        import eccodes
    except (ImportError, RuntimeError) as error:
        raise UserError(f"{label} is GRIB, which needs an extra: pip install 'hybridcast[grib]'") from error
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 4096))
        if b"7777" not in stream.read().rstrip(b"\0")[-16:]:
            raise EOFError("its last message is cut short")
    # cfgrib scans the file again for every variable unless it has an index, which by default goes beside the input.
    with tempfile.TemporaryDirectory() as scratch:
        options = {"indexpath": f"{scratch}/{{short_hash}}.idx", "errors": "raise"}

        def open_messages(keys: dict[str, Any]) -> list[xr.Dataset]:
            chosen = options | {"filter_by_keys": keys}
            return list(cfgrib.open_datasets(str(path), backend_kwargs=chosen, cache=False, decode_timedelta=True))

        try:
            datasets = open_messages({})
            return datasets if reading_rules().legacy else with_step_ranges(datasets, path, open_messages)
        except eccodes.CodesInternalError as error:
            raise ValueError(str(error)) from error


def holds_tables(file: str) -> bool:
    """Tell whether the file is a local ZIP with no NetCDF, zarr or GRIB in it."""
    if not file.lower().endswith(".zip") or not zipfile.is_zipfile(file):
        return False
    containers = (*FILE_SUFFIXES, ".zarr", ".zip", *paths.ZARR_MARKERS)
    with reading(file), zipfile.ZipFile(file) as archive:
        return not any(name.lower().endswith(containers) for name in archive.namelist())


def unpacked(path: Path, label: str, max_unpacked_gb: float) -> Path:
    """Unpack a ZIP into the cache, unless it is there already, and return its folder."""
    with reading(label):
        return unzipped(path, label, max_unpacked_gb)


def _zip_members(folder: Path, label: str) -> list[Path]:
    # An archive inside an archive would escape the size limit.
    try:
        files = paths.find_files([str(folder)], (*FILE_SUFFIXES, ".zarr", *geotiff.SUFFIXES))
    except UserError as error:
        raise UserError(
            f"{label} is a ZIP with no NetCDF, zarr, GRIB or GeoTIFF in it. A local ZIP of tables needs data=series."
        ) from error
    # Beside other formats, a TIFF is most likely a figure.
    members = [Path(file) for file in [file for file in files if not file.lower().endswith(TIFF_SUFFIXES)] or files]
    if nested := [each.name for each in members if _detect_format(each, f"{label}/{each.name}") in ARCHIVES]:
        raise UserError(f"{label} holds another archive, {nested[0]}. Unpack the outer one yourself.")
    return members


def _with_times_and_source(dataset: xr.Dataset, label: str) -> xr.Dataset:
    decoded = decode_times(dataset)
    decoded.encoding["source"] = label
    decoded.set_close(dataset.close)
    return decoded
