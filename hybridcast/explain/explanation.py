"""An explanation, and writing it into a folder, where it replaces only an earlier explanation's files."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import netCDF4
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from hybridcast.core.errors import UserError, listing
from hybridcast.core.terminal import pasteable
from hybridcast.core.writing import write_csv
from hybridcast.explain.tables import COLUMNS, IMPORTANCE
from hybridcast.inference.output import write_netcdf
from hybridcast.inference.overwriting import protect_inputs
from hybridcast.io.paths import RUN_FILES, is_explanation
from hybridcast.report.style import MUTED, png, save, styled

log = logging.getLogger(__name__)
SOFTWARE = "hybridcast explain"
TITLE = "Explanation"
HEAD_BYTES = 512
Figures = dict[str, Callable[[], Figure]]


class Explanation(NamedTuple):
    """What a model's output rests on, as Datasets, tables, figures and a printed summary."""

    datasets: dict[str, xr.Dataset]  # `importance` and, where the model has them, `attention` and `parameters`.
    tables: dict[str, pd.DataFrame]  # By file name. A table of importance takes the place of importance.nc.
    figures: Figures  # A function that draws each figure, by the stem of its file.
    footnote: str  # What was explained, for the corner of each figure.
    show: Callable[[], None]


def check_folder(folder: Path, inputs: list[str]) -> None:
    """Refuse a folder in which an explanation would harm a run, the inputs or other files."""
    if folder.is_file():
        raise UserError(f"output={folder} is a file. Give a folder, in which the explanation will be written.")
    if any((folder / name).exists() for name in RUN_FILES):
        inside = pasteable(f"output={folder / 'explanation'}")
        raise UserError(f"output={folder} is a run's folder, whose files could be lost. Give another, such as {inside}")
    _refuse_foreign([IMPORTANCE, "importance.png"], folder)  # The names of the other files are not known yet.
    if not is_explanation(folder):
        # The readers pass over a folder that holds an explanation alone. Among other files, its tables look like data.
        protect_inputs(folder / (IMPORTANCE if any(folder.glob("*")) else "importance.png"), inputs)


def _refuse_foreign(names: Iterable[str], folder: Path) -> None:
    if foreign := [name for name in names if (folder / name).exists() and not _written_by_explain(folder / name)]:
        raise UserError(f"output={folder} holds {listing(foreign)}, which explain did not write. Give another folder.")


def write_explanation(explanation: Explanation, folder: Path) -> list[str]:
    """Write the files, and return their names. The numbers come first, so that they survive a figure's failure."""
    writers: dict[str, Callable[[Path], None]] = {}
    for name, table in explanation.tables.items():
        writers[name] = partial(write_csv, [table])
    for name, dataset in explanation.datasets.items():
        if name != "importance" or IMPORTANCE not in writers:
            writers[f"{name}.nc"] = partial(write_netcdf, dataset, encoding={key: {"zlib": True} for key in dataset})
    for name, draw in explanation.figures.items():
        writers[f"{name}.png"] = partial(write_figure, draw, explanation.footnote)
    _refuse_foreign(writers, folder)
    for name, write in writers.items():
        write(folder / name)
    patterns = "importance*", "attention*", "parameters*", "dependence*"
    others = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.name not in writers)
    if stale := [file.name for file in others if _written_by_explain(file)]:
        log.warning(f"These files in {folder} are left from an earlier explanation: {listing(stale)}.")
    return list(writers)


def write_figure(draw: Callable[[], Figure], note: str, path: Path) -> None:
    with styled():
        figure = draw()
        line = 0.18 / figure.get_figheight()
        figure.set_layout_engine("constrained", rect=(0, line, 1, 1 - line))
        figure.text(0.99, line / 2, note, ha="right", va="center", size=7.5, color=MUTED)
        save(png(figure, SOFTWARE), path)


def _written_by_explain(path: Path) -> bool:
    """Tell whether `explain` wrote the file, by its title, its columns or the software that it names."""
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
