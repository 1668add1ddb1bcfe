"""`hybridcast.read`: the data that `hybridcast.train` would train on, as a Dataset."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from hybridcast.commands.composition import compose, launch, resolved, sort_words
from hybridcast.commands.inspect import with_preset
from hybridcast.commands.overrides import as_words, key_of, path_word
from hybridcast.commands.table_advice import speaks_of_time
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, naming_file
from hybridcast.core.registry import Trust
from hybridcast.core.settings import Settings, parse
from hybridcast.core.terminal import show_notices
from hybridcast.data.reading import read_dataset
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.data.screening import recorded_warnings
from hybridcast.data.sources import Data, preset_of, save_data
from hybridcast.data.tables.reading import read_rows
from hybridcast.io.paths import Paths, as_paths


def read(data: Data | None, *settings: str | Mapping[str, Any]) -> xr.Dataset:
    """Return the data as training would see it, after `data.step` and `data.quality`. This trains nothing.

    Args:
        data: What `train` takes.
        *settings: What `train` takes. Without `data=` or `experiment=`, the preset is the one that suits the data.
            Without roles such as `data.targets`, every variable is read.

    Returns:
        Series on `(site, time)`, or maps on `time` and the grid. A table without time lies along `row`, and a mesh
        along `point`.
    """
    show_notices()
    words = as_words(settings)
    if not isinstance(data, xr.Dataset | pd.DataFrame):
        words = with_preset(with_data_path(words, data))
    elif not {"data", "experiment"} & set(map(key_of, words)):
        words.insert(0, f"data={preset_of(data, speaks_of_time(map(key_of, words)))}")
    config = _compose(words)
    given = parse(Settings, config).data
    if given.source in SAMPLE_SOURCES:
        raise UserError(f"hybridcast.read is for maps and site series, and data={given.source} has no time axis.")
    with Trust.of_command(config).granted(), recorded_warnings():
        return _read_as_file(data, given) if isinstance(data, xr.Dataset | pd.DataFrame) else _read(given)


def with_data_path(words: list[str], paths: Paths | None) -> list[str]:
    """Return the words with these paths as `data.path`. Without paths, the words must choose a preset of data."""
    if paths is not None:
        return [*words, path_word(as_paths(paths))]
    if not {"data", "experiment"} & set(map(key_of, words)):
        raise UserError('The data is None. Give a Dataset, a DataFrame or a path, or a preset as in "data=demo_sites".')
    return words


def _compose(words: list[str]) -> dict[str, Any]:
    flags, overrides = sort_words(words)
    if not flags:
        return compose(*overrides)
    configs = []  # Only Hydra's command line knows flags, such as --config-dir.
    launch("inspect", words, lambda config: configs.append(resolved(config)))
    if not configs:
        raise UserError(f"With {flags[0]}, hybridcast.read has nothing to read. Leave the flag out.")
    return configs[0]


def _read(settings: DataSettings) -> xr.Dataset:
    return read_rows(settings) if settings.is_table else read_dataset(settings)


def _read_as_file(data: xr.Dataset | pd.DataFrame, settings: DataSettings) -> xr.Dataset:
    """Read the file that `train` would store the data in."""
    with settings.open_cache().scratch() as scratch:
        path = str(save_data(data, scratch))
        with naming_file(path, f"the {type(data).__name__}"):
            return _read(settings.model_copy(update={"path": [path]}))
