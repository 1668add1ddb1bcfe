"""Keeping an output from harming the inputs."""

import glob
import logging
from pathlib import Path

from hybridcast.data.containers import open_container
from hybridcast.data.own_forecasts import is_stray_forecast
from hybridcast.data.paths import is_zarr
from hybridcast.errors import UserError
from hybridcast.scores.table import SCORES

log = logging.getLogger(__name__)


def protect_inputs(output: Path, inputs: list[str]) -> None:
    """An output may not replace anything that the inputs name, nor be put inside one of their stores."""
    target = output.resolve()
    for entry in inputs:
        path = Path(entry).expanduser()
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
        for source in {each.resolve() for each in (path, *matches) if each.exists()}:
            inside = target.is_relative_to(source)
            replaces = source.is_relative_to(target) or (inside and target.exists())
            in_store = any(is_zarr(folder) and folder.is_relative_to(source) for folder in target.parents)
            if in_store or (replaces and not _is_earlier_output(target, source, inputs)):
                raise UserError(f"Writing {output} would overwrite part of the input {entry}. Choose another output.")
            if inside and target.suffix == ".csv" and target.name != SCORES:
                log.warning(f"{output} lies in {entry}, where it will be read as data next time. Move it elsewhere.")


def _is_earlier_output(target: Path, source: Path, inputs: list[str]) -> bool:
    """The readers pass over these, so they are no input."""
    if target.name == SCORES:
        return source not in (target, target.parent) and list(target.parent.iterdir()) == [target]
    try:
        datasets = open_container(str(target))
    except UserError:
        return False
    for dataset in datasets:
        dataset.close()
    return bool(datasets) and all(is_stray_forecast(dataset, inputs) for dataset in datasets)
