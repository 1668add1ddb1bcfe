"""Other models' published NSE at each site, from the table that `data.published` names."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.data.store import Index
from hybridcast.io.paths import is_url
from hybridcast.io.sites.attributes import matched_sites
from hybridcast.io.tables.numbers import to_numbers
from hybridcast.io.tables.reader import read_table
from hybridcast.io.tables.table import ReadOptions

DEFAULT_NAME = "published_nse.csv"
# The columns that may name the model, and those that may state its test period.
MODEL_COLUMNS, PERIOD_COLUMNS = ("model", "team"), ["test_start", "test_end"]
# Two test periods count as one if they share this much of the time that they span.
MIN_OVERLAP = 0.95


class PublishedScores(NamedTuple):
    """One model's NSE of one variable, by site."""

    name: str
    variable: str
    nse: pd.Series
    period: str  # Its test period, which is empty if the file doesn't state it.
    facts: dict[str, str]  # The file's further columns, where all its rows agree.
    comparable: bool  # False if it was tested on another period than the run.


def published_file(data: DataSettings) -> str | None:
    """Return `data.published` or, without it, the file of the default name in the data's folder if there is one."""
    if data.published or not data.path or is_url(data.path[0]):
        return data.published
    first = Path(data.path[0]).expanduser()
    file = (first if first.is_dir() else first.parent) / DEFAULT_NAME
    return str(file) if file.is_file() else None


def read_published(file: str, index: Index, scored: np.ndarray) -> list[PublishedScores]:
    """Read the scores at the sites of the `scored` rows, from the highest median to the lowest."""
    sites = [index.sites[site] for site in np.unique(index.site_of[scored])]
    try:
        rows = _read_rows(file, sites, index.roles.targets)
        rows["comparable"] = _tested_alike(rows, index, scored)
        found = [_scores_of(each) for _, each in rows.groupby(["model", "variable", "comparable"], sort=False)]
    except UserError as error:
        raise UserError(f"data.published={file}: {error}") from error
    return sorted(found, key=lambda each: -each.nse.median())


def _read_rows(file: str, sites: list[str], targets: tuple[str, ...]) -> pd.DataFrame:
    """Return the rows of these sites and targets, with `nse` as numbers and all other columns as text."""
    file = file if is_url(file) else str(Path(file).expanduser())
    if not is_url(file) and not Path(file).is_file():
        raise UserError("there is no such file.")
    table = read_table(file, ReadOptions())
    columns = {name.lower(): name for name in table.header}
    model = next((name for name in MODEL_COLUMNS if name in columns), None)
    if model is None or "nse" not in columns or len(columns) < 3:
        raise UserError(f"it needs a column of sites, `model` and `nse`, and has {listing(table.header)}.")
    others = [column for name, column in columns.items() if name not in (model, "nse")]
    ids = table.text(max(others, key=lambda column: matched_sites(table.text(column), sites).nunique()))
    del columns[str(ids.name).lower()]
    rows = pd.DataFrame({name: table.text(column) for name, column in columns.items()}).rename(columns={model: "model"})
    rows["nse"] = to_numbers(table, columns["nse"], "nse")
    # Rows from different sources may spell one id in different ways.
    rows["site"] = ids.groupby(ids.str.len()).transform(matched_sites, sites)
    rows["variable"] = rows.get("variable", targets[0])
    rows = rows[rows["site"].notna() & np.isfinite(rows["nse"]) & rows["variable"].isin(targets)]
    if rows.empty:
        raise UserError(f"it has no score of {listing(targets)} at any of the sites {listing(sites)}.")
    return rows.assign(**{name: rows.get(name, "") for name in PERIOD_COLUMNS})


def _tested_alike(rows: pd.DataFrame, index: Index, scored: np.ndarray) -> list[bool]:
    """Tell for each row whether its test period is unstated, or is that of all the sites or of its own."""
    periods = [tuple(each) for each in rows[PERIOD_COLUMNS].to_numpy()]
    stated = {each: index.time_axis.period("the test period", *each) for each in set(periods) if all(each)}
    times = {site: index.times[span][scored[span]] for site, span in zip(index.sites, index.site_rows(), strict=True)}
    own = {site: (each[0], each[-1]) for site, each in times.items() if len(each)}
    overall = index.times[scored].min(), index.times[scored].max()

    def overlaps(published: tuple[int, int], ours: tuple[int, int]) -> bool:
        starts, ends = sorted([published[0], ours[0]]), sorted([published[1], ours[1] + index.time_axis.duration])
        return bool(ends[0] - starts[1] >= MIN_OVERLAP * (ends[1] - starts[0]))

    return [
        period not in stated or overlaps(stated[period], overall) or overlaps(stated[period], own[site])
        for period, site in zip(periods, rows["site"], strict=True)
    ]


def _scores_of(rows: pd.DataFrame) -> PublishedScores:
    name, variable, comparable = rows.iloc[0][["model", "variable", "comparable"]]
    if comparable and (repeated := rows["site"].duplicated()).any():
        raise UserError(f"{name} has several rows for {rows['site'][repeated].iloc[0]}. Give each set-up its own name.")
    first, last = rows[PERIOD_COLUMNS[0]].min(), rows[PERIOD_COLUMNS[1]].max()
    further = rows.drop(columns=["site", "model", "variable", "nse", "comparable", *PERIOD_COLUMNS])
    facts = {key: values.iloc[0] for key, values in further.items() if values.nunique() == 1 and values.iloc[0]}
    nse = pd.Series(rows["nse"].to_numpy(float), rows["site"].tolist())
    return PublishedScores(name, variable, nse, f"{first} to {last}" if first and last else "", facts, bool(comparable))
