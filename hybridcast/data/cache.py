"""The cache of decoded stores: one for each set of files and selection, shared by ranks and by a sweep's jobs."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.points import POINTS
from hybridcast.data.decoding import holds_maps, native_time_axis, write_store
from hybridcast.data.forecasts.decoding import Attributes
from hybridcast.data.forecasts.pairing import paired_with_forecasts
from hybridcast.data.gaps.record import GappyRecord
from hybridcast.data.pairing import SeriesSource, map_settings, paired_with_maps
from hybridcast.data.roles import KEYS, assign_roles, names_to_read
from hybridcast.data.screening import recorded_warnings
from hybridcast.data.sources import Source
from hybridcast.data.store import ArrayStore, opening
from hybridcast.io.containers import closing_files

log = logging.getLogger(__name__)
NOTICES = "notices.json"
# Raise this whenever the same files and settings would decode to something else, or give other `TrainingFits`.
CACHE_VERSION = 12
TIME_KEYS = ("step", "finest_step", "coarsen", "accumulation", "stamp", "time_origin")
SELECTION = {
    *KEYS,
    *TIME_KEYS,
    "coarse",
    "grid",
    "regrid",
    "indices",
    "names",
    "quality",
    "legacy_reading",
    "categories",
    "legends",
}


def cached_store(
    source: Source,
    data: DataSettings,
    check_grid: Callable[[tuple[int, int]], None] = lambda shape: None,
    trained: Attributes | None = None,
) -> ArrayStore:
    """Return the source's store, decoding it if need be. `check_grid` may refuse maps before they are read.

    For a trained model, `trained` has the attributes of the forecasts that it post-processes, which may be none.
    """
    store, read = _cached(source, map_settings(data), check_grid), source.read
    if data.gaps:
        return GappyRecord.of(store)
    if data.series is not None:
        series = SeriesSource(data, store)
        store, read = paired_with_maps(_cached(series, series.data, check_grid), store, data), series.read
    return paired_with_forecasts(store, data, partial(cached_entry, data), trained, read)


def _cached(
    source: Source | SeriesSource, data: DataSettings, check_grid: Callable[[tuple[int, int]], None]
) -> ArrayStore:
    """Open or write one store."""

    def write(draft: Path) -> None:
        with source.read(names_to_read(data)) as tidy:
            roles = assign_roles(tidy, data)
            if holds_maps(tidy) and POINTS not in tidy.attrs:
                check_grid((tidy.sizes["y"], tidy.sizes["x"]))
            write_store(tidy, roles, data, native_time_axis(tidy), draft)

    # Thresholds of u* are estimated on the training split.
    keys = SELECTION if data.ustar_threshold is None else {*SELECTION, "ustar_threshold", "split"}
    folder = cached_entry(data, [source.fingerprint(), data.model_dump(include=keys), data.horizon != 0], write)
    with opening(folder):
        store = ArrayStore(folder)
        store.values  # noqa: B018 (mapping it fails if it is cut short)
    if isinstance(store.index.domain, Grid):
        check_grid(store.index.domain.shape)
    return store


def cached_entry(data: DataSettings, identity: list[object], write: Callable[[Path], None]) -> Path:
    """Return the folder that `write` makes. Its warnings are kept with it, and every later run repeats them."""
    key = hashlib.sha256(json.dumps([CACHE_VERSION, *identity], sort_keys=True).encode()).hexdigest()[:24]
    shown: list[str] = []

    def write_with_notices(draft: Path) -> None:
        with closing_files(), recorded_warnings() as warnings:
            write(draft)
        shown.extend(warnings)
        with (draft / NOTICES).open("w") as file:
            json.dump(shown, file)
            file.flush()
            os.fsync(file.fileno())

    folder = data.open_cache().entry("archives", key, write_with_notices)
    with opening(folder):
        notices = json.loads((folder / NOTICES).read_text())
    for notice in notices:
        if notice not in shown:
            log.warning(notice)
    return folder
