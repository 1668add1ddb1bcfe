"""`hybridcast.train`: the train command, called from Python, where the same cell is often run again."""

import hashlib
import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from hybridcast.api.forecaster import Forecaster, open_model
from hybridcast.api.predictor import Predictor
from hybridcast.commands import train as command
from hybridcast.commands.composition import compose, sort_words
from hybridcast.commands.inheritance import without_inheritance_notice
from hybridcast.commands.job import LOCK, holds_results
from hybridcast.commands.overrides import as_words, key_of, path_word, quoted, values_by_key
from hybridcast.commands.read import with_data_path
from hybridcast.commands.table_advice import speaks_of_time
from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError
from hybridcast.core.record import RECORD, final_models, has_finished, lacks_refit
from hybridcast.core.settings import is_own_code
from hybridcast.core.terminal import show_notices, shown
from hybridcast.core.writing import atomically, write_text
from hybridcast.data.sources import Data, preset_of, save_data
from hybridcast.io.containers import closing_files
from hybridcast.io.paths import fingerprint
from hybridcast.tasks.checkpoint import BEST

log = logging.getLogger(__name__)
DEFAULT_FOLDER = "runs/python"
# In a run's folder: the file with the digest of the call that began it, and the folder of a Dataset or DataFrame.
CALL, DATA = ".call", "data"
# The last parts of the keys whose values may name files, and of those that may name the user's own code.
FILE_KEYS = ("path", "attributes", "sites", "series", "forecasts", "init_from")
CODE_KEYS = ("kind", "source", "_target_")


def train(
    data: Data | None, *settings: str | Mapping[str, Any], folder: str | os.PathLike[str] | None = None
) -> Forecaster | Predictor:
    """Train a model as `hybridcast train` does, and write the same run's folder.

    A Dataset or DataFrame is stored in that folder, so the run can be evaluated and resumed like any other. If you
    repeat a call, you get its stored model, and an interrupted run is finished first. A call with other settings or
    data leaves the earlier run alone, and trains in a numbered folder beside it.

    Args:
        data: A Dataset, a DataFrame, a path or a list of paths. It is None if the settings name the data, as
            `"data=demo_sites"` does.
        *settings: Words of the command line such as `"model=lstm"`, or dicts with nested or dotted keys. Later settings
            override earlier ones.
        folder: The run's folder, by default `runs/python`.

    Returns:
        The model with the best weights. With `data.split.refit` it is the refit, and otherwise with
        `data.split.fold=all` it is the ensemble of the folds' models.
    """
    show_notices()
    words = as_words(settings)
    first = Path(folder or DEFAULT_FOLDER).expanduser()
    values = values_by_key(words)
    resumes = values.get("resume", "null") != "null"
    if not isinstance(data, xr.Dataset | pd.DataFrame):
        words = with_data_path(words, data)
        return _run_command(words, first) if resumes else _train_once(words, first, None)
    if resumes:
        raise UserError("To go on with a run on a Dataset or DataFrame, repeat its call, without resume.")
    if not values.keys() & {"data", "experiment"}:
        words.insert(0, f"data={preset_of(data, speaks_of_time(values))}")
    cache = compose(*[word for word in words if key_of(word) == "data.cache"])["data"]["cache"]
    with Cache.at(cache).scratch() as scratch:
        return _train_once(words, first, save_data(data, scratch))


def _train_once(words: list[str], first: Path, saved: Path | None) -> Forecaster | Predictor:
    """Reuse this call's run in `first` or a numbered folder beside it, or else train in the first free folder."""
    digest = _call_digest(words, saved)
    for number in itertools.count(1):
        run = first if number == 1 else Path(f"{os.path.normpath(first.absolute())}_{number}")
        if digest and (run / CALL).is_file() and (run / CALL).read_text() == digest and (run / RECORD).is_file():
            return _reuse(run)
        taken = (CALL, LOCK, DATA) if saved else (CALL, LOCK)
        if not holds_results(run) and not any((run / name).exists() for name in taken):
            break
    if number > 1:
        log.warning(
            f"{first} holds an earlier run or other data, which is kept as it is. This run goes in {shown(run)}."
        )
    try:
        write_text(digest or "", run / CALL)
        if saved:
            with atomically(run / DATA / saved.name) as draft:
                shutil.move(saved, draft)
            words = [*words, path_word([str(run / DATA / saved.name)])]
        return _run_command(words, run)
    except BaseException:
        if not holds_results(run):  # The folder is freed, so that a corrected call can use it.
            if saved:
                shutil.rmtree(run / DATA, ignore_errors=True)
            with suppress(OSError):
                (run / CALL).unlink()
                run.rmdir()
        raise


def _reuse(run: Path) -> Forecaster | Predictor:
    if not has_finished(run) or lacks_refit(run) or not all((each / BEST).is_file() for each in final_models(run)):
        log.info(f"The same call began the run in {run}, which goes on.")
        return _run_command([f"resume={quoted(str(run))}"], run)
    log.info(f"The same call made the run in {run}, whose model is returned. To train anew, give another folder.")
    return open_model(final_models(run))


def _run_command(words: list[str], run: Path) -> Forecaster | Predictor:
    with closing_files():
        trust = command.main([*words, f"hydra.run.dir={quoted(str(run))}"])
    return trust.call(open_model, final_models(run))


def _call_digest(words: list[str], saved: Path | None) -> str | None:
    """Hash the settings, the `saved` data and the state of the files that the settings name.

    Return None where the user's own code or presets take part, since those may have been edited.
    """
    flags, overrides = sort_words(words)
    if flags:
        return None
    with without_inheritance_notice():
        config = compose(*overrides)
    digest = hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode())
    for key, text in _texts(config):
        if key in CODE_KEYS and is_own_code(text):
            return None
        if key in FILE_KEYS:
            with suppress(UserError):  # It may be a site's id. Training reports a missing file.
                digest.update(fingerprint([text]).encode())
    if saved:
        with saved.open("rb") as stream:
            digest.update(os.fsencode(saved.name) + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a nested config, with the last part of its key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _texts(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
