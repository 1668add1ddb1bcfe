"""Giving a store of observations the archive of forecasts that `data.forecasts` names."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.forecasts.decoding import Attributes, write_forecasts
from hybridcast.data.forecasts.padding import write_padded
from hybridcast.data.forecasts.source import ForecastSource
from hybridcast.data.forecasts.store import ForecastStore
from hybridcast.data.store import ArrayStore

# Given what identifies some contents and a function that writes them, this returns the folder that holds them.
Keeping = Callable[[list[object], Callable[[Path], None]], Path]


def scratch_folders(parent: Path) -> Keeping:
    """Keep contents that are used once in new folders within the `parent`."""

    def keep(identity: list[object], write: Callable[[Path], None]) -> Path:
        write(folder := Path(tempfile.mkdtemp(dir=parent)))
        return folder

    return keep


def paired_with_forecasts(
    store: ArrayStore, data: DataSettings, keep: Keeping, trained: Attributes | None
) -> ArrayStore:
    """Return the store with its `forecasts`, if the settings name any. `trained` is as in `write_forecasts`.

    For post-processing at sites, it also gains empty rows, up to the newest run.
    """
    if data.forecasts is None:
        if trained:
            raise UserError("This model post-processes outside forecasts. Give them with data.forecasts=FILE.")
        return store
    if not data.horizon:
        raise UserError("data.forecasts is for forecasts, and data.horizon=0 simulates. Give a horizon of 1 or more.")
    source = ForecastSource(data)

    def write(folder: Path) -> None:
        write_forecasts(source.read(), store.index, data, trained, folder)

    chosen = data.forecasts.model_dump(include={"known", "predictors"})
    folder = keep([store.folder.name, source.fingerprint(), chosen, trained], write)
    forecasts = ForecastStore(folder, store.index, data.forecasts)
    if forecasts.targets and store.index.domain.keeps_empty_steps and not store.paired:
        before, until = data.history + data.horizon, forecasts.newest_start
        store = ArrayStore(keep([store.folder.name, before, until], partial(write_padded, store, before, until)))
        forecasts = ForecastStore(folder, store.index, data.forecasts)
    store.forecasts = forecasts
    return store
