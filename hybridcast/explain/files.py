"""Writing an explanation into a folder, where it may replace the files of an earlier one and nothing else."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import netCDF4
import xarray as xr
from matplotlib.figure import Figure

from hybridcast.core.atomic import atomically
from hybridcast.core.errors import UserError, listing
from hybridcast.core.spreadsheet import write_csv
from hybridcast.core.terminal import pasteable
from hybridcast.explain.attention_figures import attention_figure
from hybridcast.explain.explanation import TITLE, Explanation
from hybridcast.explain.importance_figures import importance_figure, lag_figure
from hybridcast.explain.parameter_figures import bounds_figure, time_figure
from hybridcast.explain.tables import COLUMNS, IMPORTANCE, tables
from hybridcast.inference.overwriting import protect_inputs
from hybridcast.io.paths import RUN_FILES, is_explanation
from hybridcast.report.style import MUTED, file_stem, png, save, styled

log = logging.getLogger(__name__)
SOFTWARE = "hybridcast explain"
HEAD_BYTES = 512


def check_folder(folder: Path, inputs: list[str]) -> None:
    if folder.is_file():
        raise UserError(f"output={folder} is a file. Give a folder, in which the explanation will be written.")
    if any((folder / name).exists() for name in RUN_FILES):
        inside = pasteable(f"output={folder / 'explanation'}")
        raise UserError(f"output={folder} is a run's folder, whose files could be lost. Give another, such as {inside}")
    _refuse_foreign([IMPORTANCE, "importance.png"], folder)  # Which other files there will be shows only later.
    if not is_explanation(folder):
        # The readers pass over a folder that holds an explanation alone. Among other files, its tables look like data.
        protect_inputs(folder / (IMPORTANCE if any(folder.glob("*")) else "importance.png"), inputs)


def write_explanation(explanation: Explanation, folder: Path) -> list[str]:
    """Returns the names of the files. The numbers are written first, so that no figure can cost them."""
    datasets = explanation.datasets()
    writers: dict[str, Callable[[Path], None]] = {
        name: partial(write_csv, [table])
        for name, table in tables(explanation.importance, explanation.parameters).items()
    }
    writers |= {f"{name}.nc": partial(write_netcdf, datasets[name]) for name in datasets if name != "importance"}
    note = f"{explanation.attributes['period']}" + ", simulated data" * ("simulated" in explanation.attributes)
    writers |= {f"{name}.png": partial(write_figure, draw, note) for name, draw in _figures(explanation).items()}
    return write_files(writers, folder)


def _refuse_foreign(names: Iterable[str], folder: Path) -> None:
    if foreign := [name for name in names if (folder / name).exists() and not _is_ours(folder / name)]:
        raise UserError(f"output={folder} holds {listing(foreign)}, which explain did not write. Give another folder.")


def write_files(writers: dict[str, Callable[[Path], None]], folder: Path) -> list[str]:
    _refuse_foreign(writers, folder)
    for name, write in writers.items():
        write(folder / name)
    patterns = "importance*", "attention*", "parameters*"
    others = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.name not in writers)
    if stale := [file.name for file in others if _is_ours(file)]:
        log.warning(f"These files in {folder} are left from an earlier explanation: {listing(stale)}.")
    return list(writers)


def _figures(explanation: Explanation) -> dict[str, Callable[[], Figure]]:
    importance, parameters = explanation.importance, explanation.parameters
    figures = {"importance": partial(importance_figure, importance)}
    if importance.sizes.get("lag"):
        figures["importance_by_lag"] = partial(lag_figure, importance)
    for name, weights in explanation.attention.items():
        draw = partial(attention_figure, weights, explanation.domain, explanation.cell)
        figures[f"attention_{file_stem(str(name))}"] = draw
    if parameters:
        figures["parameters"] = partial(bounds_figure, parameters)
    if "time" in parameters.dims:
        figures["parameters_in_time"] = partial(time_figure, parameters)
    return dict(figures)


def write_figure(draw: Callable[[], Figure], note: str, path: Path) -> None:
    with styled():
        figure = draw()
        line = 0.18 / figure.get_figheight()
        figure.set_layout_engine("constrained", rect=(0, line, 1, 1 - line))
        figure.text(0.99, line / 2, note, ha="right", va="center", size=7.5, color=MUTED)
        save(png(figure, SOFTWARE), path)


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    with atomically(path) as draft:
        try:
            dataset.to_netcdf(draft, engine="netcdf4", encoding={name: {"zlib": True} for name in dataset})
        except RuntimeError as error:  # The library reports a full disk as an HDF error.
            raise OSError(str(error)) from error


def _is_ours(path: Path) -> bool:
    try:
        if path.suffix == ".nc":
            with netCDF4.Dataset(path) as file:
                return str(getattr(file, "title", "")).startswith(f"{TITLE} by hybridcast")
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    except OSError:
        return False
    if path.name in COLUMNS:
        return head.splitlines()[:1] == [",".join(COLUMNS[path.name]).encode()]
    return path.suffix == ".png" and SOFTWARE.encode() in head
