"""Finding the files that `data.path` names, on disk or by URL, and telling when they have changed."""

import glob
import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, get_args
from urllib.parse import unquote, urlsplit

import aiohttp
import fsspec

from hybridcast.core.cache import TAG
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.registry import keywords

ZARR_MARKERS = (".zmetadata", "zarr.json", ".zgroup")
RUN_FILES = ("model.ckpt", "last.ckpt", "metrics.csv")
COMPRESSED = (".gz", ".bz2", ".xz")
CONNECT_SECONDS = 5
READ_SECONDS = 60
NETWORK_ERRORS = (OSError, aiohttp.ClientError, fsspec.FSTimeoutError)
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
# A reader marks its options that name files with these annotations, or with Path.
# A Location is a file, folder, glob or URL. As a Path, a URL would lose a slash.
Location = Annotated[str, "location"]
# A FileOrText is a file's name if there is such a file, and otherwise the value itself.
FileOrText = Annotated[str, "file or text"]


def as_paths(data: Any) -> list[str]:
    """Turn a path or a list of paths into a list of strings, and refuse anything else."""
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UserError(
            f"The data is a {type(data).__name__}. Give an xarray Dataset, a DataFrame, a path or a list "
            "of paths. A DataArray has to_dataset(), and a Series to_frame()."
        )
    return [str(path) for path in paths]


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None and not path.startswith("file://")


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).is_file() for marker in ZARR_MARKERS)


def also_compressed(suffixes: Sequence[str]) -> tuple[str, ...]:
    return tuple(suffix + ending for ending in ("", *COMPRESSED) for suffix in suffixes)


def find_files(paths: Sequence[str], suffixes: Collection[str]) -> list[str]:
    """List the files that each file, folder, glob or URL stands for, sorted and absolute. A zarr store is one file.

    A file that is named outright is taken whatever its suffix, and so are a glob's matches if none has a known one.
    """
    endings = tuple(suffix.lower() for suffix in suffixes)
    found: dict[str, str] = {}
    for entry in map(str, paths):
        if is_url(entry):
            found.setdefault(entry.rstrip("/"), entry.rstrip("/"))
            continue
        for file in _local_files(entry, endings):
            found.setdefault(str(file.resolve()), os.path.normpath(file.absolute()))
    return sorted(found.values())


def _local_files(entry: str, endings: tuple[str, ...]) -> list[Path]:
    matches = _expand(entry)
    present = [file for match in matches for file in _walk(match, into_stores=False)]
    files = [file for file in present if file.name.lower().endswith(endings) or (".zarr" in endings and is_zarr(file))]
    # A download may still lie beside what was unpacked from it.
    unpacked = set(files)
    files = [file for file in files if file.suffix.lower() not in COMPRESSED or file.with_suffix("") not in unpacked]
    if files := files or [match for match in matches if not match.is_dir() or is_zarr(match)]:
        return files
    if not any(next(match.glob("*"), None) for match in matches):
        raise UserError(f"data.path: {entry} is an empty folder. Name the folder that holds the files.")
    examples = [ending for ending in (".nc", ".zarr", ".grib", ".tif", ".csv", ".txt") if ending in endings] or endings
    fault = f"data.path: {entry} holds no files that end in {listing(examples)} or the like"
    if present:
        fault += f", only {listing(sorted({file.suffix or file.name for file in present}))}"
    raise UserError(f"{fault}. Name the files themselves, or the folder that holds them.")


def fingerprint(paths: Sequence[str]) -> str:
    """Compute a hash that changes when a file under these paths is added, removed or rewritten."""
    stamps = set()
    for entry in map(str, paths):
        if is_url(entry):
            stamps.add(_remote_stamp(entry.rstrip("/")))
            continue
        for match in _expand(entry):
            for file in _walk(match, into_stores=True):
                status = file.stat()
                # Unpacking and `cp -p` can give other contents the same size and mtime, but not the same ctime.
                stamps.add(f"{file.resolve()}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}")
    return hashlib.sha256("\n".join(sorted(stamps)).encode(errors="surrogateescape")).hexdigest()[:32]


def remote(url: str, read_seconds: float = READ_SECONDS) -> tuple[str, dict[str, Any]]:
    """Return the URL to read and its fsspec options. Without gcsfs, a public Google bucket is read over HTTPS."""
    if url.startswith("gs://") and importlib.util.find_spec("gcsfs") is None:
        url = "https://storage.googleapis.com/" + url.removeprefix("gs://")
    if not url.startswith(("http://", "https://")):
        return url, {}
    timeout = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=read_seconds)
    # trust_env follows $HTTPS_PROXY, which many clusters need.
    return url, {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def remote_filesystem(url: str, read_seconds: float = READ_SECONDS) -> tuple[fsspec.AbstractFileSystem, str]:
    address, options = remote(url, read_seconds)
    return fsspec.url_to_fs(address, **options)


def remote_zarr_metadata(url: str) -> bytes | None:
    """Fetch the top metadata of the zarr store at a URL, or return None if the server has no store there.

    Raises one of NETWORK_ERRORS within seconds if the server can't be reached.
    """
    try:
        filesystem, root = remote_filesystem(url, read_seconds=CONNECT_SECONDS)
    except (ImportError, ValueError) as error:
        raise UserError(f"Can't read {url}: {error}.") from error
    for marker in ZARR_MARKERS:
        try:
            metadata = filesystem.cat_file(f"{root}/{marker}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if metadata.lstrip().startswith(b"{"):
            return bytes(metadata)
    return None


def network_reason(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return "not found"
    return " ".join(str(error).split()).rstrip(".") or "no answer"


def unreachable(url: str, error: BaseException) -> UserError:
    return UserError(f"data.path: can't read {url} ({network_reason(error)}). Check the address and the network.")


def _remote_stamp(url: str) -> str:
    try:
        named_as_file = Path(url).suffix.lower().startswith((".nc", ".gr", ".zip", ".tif", *COMPRESSED))
        if not named_as_file and (metadata := remote_zarr_metadata(url)):
            return f"{url}\0{hashlib.sha256(metadata).hexdigest()}"
        filesystem, path = remote_filesystem(url, read_seconds=CONNECT_SECONDS)
        return f"{url}\0{sorted(filesystem.info(path).items())}"
    except (*NETWORK_ERRORS, ImportError, ValueError) as error:
        raise unreachable(url, error) from error


def _expand(entry: str) -> list[Path]:
    path = Path(os.path.expanduser(entry.removeprefix("file://")))  # noqa: PTH111 - Path's raises on an unknown ~name
    if entry and path.exists():
        return [path]
    if not glob.has_magic(entry):
        raise UserError(f"data.path: {entry or repr(entry)} does not exist. {_hint(path)}")
    # A folder such as "runs [old]" is a name, even where a pattern follows it.
    root = next(parent for parent in path.parents if parent.exists())
    matches = sorted(root / match for match in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207
    if not matches:
        raise UserError(f"data.path: nothing matches {entry}. {_hint(path)}")
    return matches


def _hint(missing: Path) -> str:
    folder = next((parent for parent in missing.parents if parent.is_dir()), Path())
    if not missing.parts or not os.access(folder, os.R_OK):
        return "Give a file, folder, glob or URL."
    siblings = sorted(child.name for child in folder.iterdir() if not child.name.startswith("."))
    return f"Looked in {folder.absolute()}. {did_you_mean(missing.relative_to(folder).parts[0], siblings)}"


def is_explanation(folder: Path) -> bool:
    """Tell whether the folder holds what `explain` writes, and nothing else."""
    prefixes = ("importance", "attention", "parameters", ".")
    return (folder / "importance.png").is_file() and all(child.name.startswith(prefixes) for child in folder.glob("*"))


def _is_output(path: Path) -> bool:
    """Tell whether a folder is a cache, run, evaluation or explanation, any of which may lie among the data."""
    if not path.is_dir():
        return False
    if is_explanation(path):
        return True
    names = {child.name for child in path.glob("*")}
    return TAG in names or names == {"scores.csv"} or ("config.yaml" in names and not names.isdisjoint(RUN_FILES))


def _walk(path: Path, *, into_stores: bool, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir() or (not into_stores and is_zarr(path)):
        yield path
        return
    if path.resolve() in above:  # a link that leads back up the tree
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        raise UserError(f"data.path: can't list {path}: {error.strerror}. Check its permissions.") from error
    for child in children:
        hidden = child.name.startswith(".") or child.name == "__MACOSX" or _is_output(child)
        zarr_metadata = into_stores and child.name in (".zarray", ".zattrs", *ZARR_MARKERS)
        if zarr_metadata or (not hidden and (not into_stores or child.exists())):
            yield from _walk(child, into_stores=into_stores, above=above | {path.resolve()})


def file_name(file: str) -> str:
    return PurePosixPath(unquote(urlsplit(file).path)).name if "://" in file else Path(file).name


def file_id(file: str) -> str:
    """Return a file's name without its suffix, or its two suffixes if it is compressed."""
    return PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", file_name(file))).stem


def absolute(paths: Sequence[str | Path]) -> list[str]:
    local = (str(path).removeprefix("file://") for path in paths)
    return [path if is_url(path) else str(Path(path).expanduser().absolute()) for path in local]


def path_options(reader: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, str]:
    """Return the reader's options that are paths, made absolute.

    If a user's reader marks none of its options as a path, any text that names a file counts as one.
    """
    declared = {key: list(_nested_types(annotation)) for key, (annotation, _) in keywords(reader, skip=2).items()}
    marked = any(mark in parts for parts in declared.values() for mark in (Path, Location, FileOrText))
    found = {}
    for key, parts in declared.items():
        if not (value := options.get(key)) or not isinstance(value, str | Path):
            continue
        # Path's own methods raise on a long text, or on an unknown ~name.
        is_file = os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113
        if Path in parts or Location in parts or (is_file and (FileOrText in parts or not marked)):
            (found[key],) = absolute([value])
    return found


def _nested_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _nested_types(argument)
