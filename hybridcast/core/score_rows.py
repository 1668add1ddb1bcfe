"""Reading the few rows of a run's scores.csv that sum up all sites, without pandas or torch."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hybridcast.core.writing import SCORES

MEDIAN = "median"  # The `site` of the median of the sites' scores.
# The name of the error for each metric in which higher is better.
ERROR_LABELS = {"accuracy": "error rate", "chrf": "shortfall from a chrF of 100"}


class ScoreRow(NamedTuple):
    """A row whose `site` is empty, for all places together, or `MEDIAN`. Its `lead` is 0 for all leads."""

    split: str
    forecast: str
    variable: str
    site: str
    lead: int
    metric: str
    value: float


def summary_rows(folder: Path) -> list[ScoreRow]:
    """Return the rows that are over all sites. A folder without a readable scores.csv has none."""
    rows = []
    with suppress(OSError, ValueError, csv.Error), (folder / SCORES).open(encoding="utf-8") as file:
        # Most other lines, which may be millions, are not parsed.
        lines = (line for line in file if ",," in line or f",{MEDIAN}," in line)
        for split, forecast, variable, site, lead, metric, value in csv.reader(lines):
            if site in ("", MEDIAN):
                rows.append(ScoreRow(split, forecast, variable, site, int(lead or 0), metric, float(value)))
    return rows


def headline_rows(folder: Path, split: str) -> list[ScoreRow]:
    """Return a split's scores as the terminal shows them: at sites the medians, and otherwise those of all places."""
    rows = [row for row in summary_rows(folder) if row.split == split]
    site = MEDIAN if any(row.site for row in rows) else ""
    return [row for row in rows if row.site == site]


def model_scores(folder: Path, split: str) -> dict[tuple[str, str], float]:
    """Return the model's headline scores over all leads, by variable and metric."""
    rows = headline_rows(folder, split)
    return {(row.variable, row.metric): row.value for row in rows if row.forecast == "model" and not row.lead}
