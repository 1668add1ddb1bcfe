"""Giving a store of observations the archive of forecasts that `data.forecasts` names."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.forecasts.decoding import Attributes, write_forecasts
from hybridcast.data.forecasts.padding import write_padded
from hybridcast.data.forecasts.source import ForecastSource
from hybridcast.data.forecasts.store import ForecastStore
from hybridcast.data.regridding.routes import Routes
from hybridcast.data.roles import static_values
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.trajectory_splits import one_trajectory_only
from hybridcast.io.forecasts.points import at_sites
from hybridcast.io.reader import Reader

# Given what identifies some contents and a function that writes them, this returns the folder that holds them.
Keeping = Callable[[list[object], Callable[[Path], None]], Path]


def scratch_folders(parent: Path) -> Keeping:
    """Keep contents that are used once in new folders within the `parent`."""

    def keep(identity: list[object], write: Callable[[Path], None]) -> Path:
        write(folder := Path(tempfile.mkdtemp(dir=parent)))
        return folder

    return keep


def paired_with_forecasts(
    store: ArrayStore, data: DataSettings, keep: Keeping, trained: Attributes | None, read: Reader
) -> ArrayStore:
    """Return the store with its `forecasts`, if the settings name any. `trained` is as in `write_forecasts`.

    For post-processing at sites, it also gains empty rows, up to the newest run. Sites take an archive of maps at
    their positions, which `read` gives, as the reader of the store's own files.
    """
    if data.forecasts is None:
        if trained:
            raise UserError("This model post-processes outside forecasts. Give them with data.forecasts=FILE.")
        return store
    if data.horizon == 0:
        raise UserError("data.forecasts is for forecasts, and data.horizon=0 simulates. Give a horizon of 1 or more.")
    if store.index.has_trajectories:
        raise one_trajectory_only("data.forecasts", store.index)
    source = ForecastSource(data, Routes.onto_store(store.index, data))

    def write(folder: Path) -> None:
        archive, index = source.read(), store.index
        if "y" in archive.dims and not index.domain.dims:
            archive = at_sites(archive, index.sites, *_positions(read, index))
        write_forecasts(archive, index, data, trained, folder)

    chosen = data.forecasts.model_dump(include={"known", "predictors"})
    folder = keep([store.folder.name, source.fingerprint(), chosen, trained], write)
    forecasts = ForecastStore(folder, store.index, data.forecasts)
    if forecasts.targets and store.index.domain.keeps_empty_steps and not store.paired:
        before, until = (data.history or 0) + (data.horizon or forecasts.reach), forecasts.newest_start
        store = ArrayStore(keep([store.folder.name, before, until], partial(write_padded, store, before, until)))
        forecasts = ForecastStore(folder, store.index, data.forecasts)
    store.forecasts = forecasts
    return store


def _positions(read: Reader, index: Index) -> list[np.ndarray]:
    """Return the latitudes and longitudes of the index's sites, which are NaN where the files give none."""
    tidy = read([*index.roles.varying, "latitude", "longitude"]).reindex(site=list(index.sites))
    unknown = np.full(len(index.sites), np.nan)
    return [static_values(tidy[name]).to_numpy() if name in tidy else unknown for name in ("latitude", "longitude")]
