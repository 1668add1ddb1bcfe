"""`hybridcast.train`: the train command, called from Python."""

import os
import shutil
from pathlib import Path

import xarray as xr

from hybridcast.api.forecaster import Data, Forecaster
from hybridcast.api.loading import open_model
from hybridcast.api.predictor import Predictor
from hybridcast.commands import train as command
from hybridcast.commands.job import holds_results
from hybridcast.commands.overrides import quoted
from hybridcast.core.atomic import atomically
from hybridcast.core.errors import UserError
from hybridcast.data.sources import looks_like_maps
from hybridcast.io.paths import as_paths
from hybridcast.io.sites.ids import file_id
from hybridcast.io.sites.tidy import NAMELESS


def train(data: Data, *settings: str, folder: str | os.PathLike[str]) -> Forecaster | Predictor:
    """Train as `hybridcast train` does with the same `key=value` settings, and return the best model.

    A Dataset is stored in the run's folder, so that the run can be evaluated and resumed like any other.
    """
    run = Path(folder).expanduser()
    if not isinstance(data, xr.Dataset):
        return _trained(as_paths(data), settings, run)
    if holds_results(run) or (run / "data").exists():
        raise UserError(f"{run} already holds a run, or a folder named data. Choose another folder.")
    if not any(word.startswith(("data=", "experiment=")) for word in settings):
        settings = ("data=grid" if looks_like_maps(data) else "data=series", *settings)
    try:
        return _trained([str(_stored(data, run / "data"))], settings, run)
    except BaseException:
        if not holds_results(run):
            shutil.rmtree(run / "data", ignore_errors=True)
        raise


def _stored(dataset: xr.Dataset, folder: Path) -> Path:
    """A lone site is called after its file, and must keep the id that `predict` gives the same Dataset."""
    path = folder / f"{file_id(dataset.encoding.get('source') or NAMELESS)}.nc"
    with atomically(path) as draft:
        try:
            dataset.drop_encoding().to_netcdf(draft, engine="netcdf4")
        except (TypeError, ValueError) as error:
            raise UserError(f"The Dataset can't be stored as NetCDF: {error}") from error
    return path


def _trained(paths: list[str], settings: tuple[str, ...], run: Path) -> Forecaster | Predictor:
    trust = command.main(
        [*settings, f"data.path=[{','.join(map(quoted, paths))}]", f"hydra.run.dir={quoted(str(run))}"]
    )
    return trust.call(open_model, run)
