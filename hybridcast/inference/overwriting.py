"""Checks that an output replaces neither an input nor any file that is not an earlier forecast."""

import glob
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.writing import SCORES, matches_checksum, refuse_to_replace
from hybridcast.inference.state_file import MODEL
from hybridcast.io.containers import FORECAST_TITLE, is_stray_forecast, open_container
from hybridcast.io.paths import is_zarr

log = logging.getLogger(__name__)
# Only predict's tables start with these columns. A simulation's starts as observations do, so it has a checksum.
FORECAST_COLUMNS = (["site", "init_time", "lead_time", "valid_time"], ["input", "prediction"])


def protect_inputs(output: Path, inputs: list[str]) -> None:
    """Refuse an output that would replace anything that the inputs name, or lie inside one of their stores."""
    target = output.resolve()
    for entry in inputs:
        for source in _named_by(entry):
            inside = target.is_relative_to(source)
            replaces = source.is_relative_to(target) or (inside and target.exists())
            in_store = any(is_zarr(folder) and folder.is_relative_to(source) for folder in target.parents)
            if in_store or (replaces and not _is_earlier_output(target, source, inputs)):
                raise UserError(f"Writing {output} would overwrite part of the input {entry}. Choose another output.")
            if inside and target.suffix == ".csv" and target.name != SCORES:
                log.warning(f"{output} lies in {entry}, where it will be read as data next time. Move it elsewhere.")


def _named_by(entry: str) -> set[Path]:
    """Return the files and folders that a path or glob names."""
    path = Path(entry).expanduser()
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    return {each.resolve() for each in (path, *matches) if each.exists()}


def _is_earlier_output(target: Path, source: Path, inputs: list[str]) -> bool:
    """Tell whether the target is an earlier output. The readers skip such files, so they aren't inputs."""
    if target.name == SCORES:
        return source not in (target, target.parent) and list(target.parent.iterdir()) == [target]
    return _holds_only(target, partial(is_stray_forecast, paths=inputs))


def protect_others(output: Path, trained: DataSettings) -> None:
    """Refuse to replace any file but an earlier forecast. `trained` says what the model was trained on."""
    if output.exists() and output.resolve() in {Path(path).resolve() for path in trained.path}:
        raise UserError(f"Writing {output} would overwrite what the model was trained on. Choose another output.")
    if output.suffix == ".csv":
        refuse_to_replace(output, "forecast", _is_forecast_table)
    else:
        refuse_to_replace(output, "forecast", partial(_holds_only, test=_is_forecast))


def _is_forecast(dataset: xr.Dataset) -> bool:
    of_samples = "sample" in dataset.dims and {"input", "prediction"} <= set(dataset.variables)
    is_forecast = bool(FORECAST_TITLE.match(str(dataset.attrs.get("title")))) and MODEL not in dataset.attrs
    return of_samples or is_forecast


def _is_forecast_table(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        columns = file.readline().rstrip().split(",")
    return any(columns[: len(first)] == first for first in FORECAST_COLUMNS) or matches_checksum(path)


def _holds_only(path: Path, test: Callable[[xr.Dataset], bool]) -> bool:
    """Tell whether the path holds Datasets, all of which pass the test."""
    try:
        datasets = open_container(str(path))
    except UserError:
        return False
    for dataset in datasets:
        dataset.close()
    return bool(datasets) and all(map(test, datasets))
