"""One archive for each set of files and selection, shared by ranks and by the jobs of a sweep."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from hybridcast.data.archive import Archive
from hybridcast.data.decoding import holds_maps, native_clock, write_archive
from hybridcast.data.pairing import SeriesSource, map_settings
from hybridcast.data.roles import KEYS, assign_roles, names_to_read
from hybridcast.data.sources import Source
from hybridcast.errors import UserError
from hybridcast.settings import DataSettings

# Raise this whenever the same files and settings would decode to something else.
CACHE_VERSION = 3
SELECTION = {*KEYS, "coarse", "names", "step", "finest_step", "coarsen", "quality"}


def cached_archive(
    source: Source, data: DataSettings, check_grid: Callable[[tuple[int, int]], None] = lambda shape: None
) -> Archive:
    """`check_grid` may refuse maps by their shape, before the time that it takes to read them is spent."""
    maps = _cached(source, map_settings(data), check_grid)
    if data.series is None:
        return maps
    series = SeriesSource(data, maps)
    return Archive(_cached(series, series.data, check_grid).folder, maps)


def _cached(
    source: Source | SeriesSource, data: DataSettings, check_grid: Callable[[tuple[int, int]], None]
) -> Archive:
    identity = [CACHE_VERSION, source.fingerprint(), data.model_dump(include=SELECTION), data.horizon > 0]
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]

    def write(draft: Path) -> None:
        with source.read(names_to_read(data)) as tidy:
            roles = assign_roles(tidy, data)
            if holds_maps(tidy):
                check_grid((tidy.sizes["y"], tidy.sizes["x"]))
            write_archive(tidy, roles, data, native_clock(tidy), draft)

    folder = source.cache.entry("archives", key, write)
    try:
        archive = Archive(folder)
        archive.values  # noqa: B018 (mapping it fails if it is cut short)
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        # Clusters purge old files from their scratch disks one by one.
        raise UserError(
            f"The cached data in {folder} is no longer whole. Delete that folder, and run again."
        ) from error
    if archive.index.grid:
        check_grid(archive.index.grid.shape)
    return archive
