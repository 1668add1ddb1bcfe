"""What a report is about: an evaluation, and the curves of the training."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hybridcast.core.time_axis import DAY
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.evaluation.table import MEDIAN
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.style import labelled, short

MOST_DRAWN = 4


class SampleSubject:
    def __init__(self, evaluation: SampleEvaluation, curves: Path | None) -> None:
        self.evaluation, self.curves, self.task = evaluation, curves, evaluation.task


class Subject:
    """An evaluation on maps or sites. The store's values can be read only until the scoring ends."""

    def __init__(self, evaluation: WindowEvaluation, curves: Path | None) -> None:
        self.evaluation, self.curves, self.task = evaluation, curves, evaluation.task
        self.store, self.windows, self.split = evaluation.store, evaluation.windows, evaluation.split
        self.index = self.store.index

    @property
    def targets(self) -> tuple[str, ...]:
        return self.index.roles.targets

    @property
    def drawn(self) -> tuple[str, ...]:
        """The first channels, which get figures of their own."""
        return self.targets[:MOST_DRAWN]

    @cached_property
    def scored(self) -> np.ndarray:
        return self.windows.scored_rows(len(self.index.times))

    @property
    def horizon(self) -> int:
        return self.windows.spec.horizon

    @property
    def leads(self) -> list[int]:
        """The leads that examples are drawn at: a day, or the nearest to it, and the last. A simulation's is 0."""
        return sorted({min(max(1, round(DAY / self.index.time_axis.duration)), self.horizon), self.horizon})

    @property
    def truth(self) -> str:
        return "simulated truth" if self.index.synthetic else "truth" if self.index.domain.dims else "observed"

    def units(self, name: str) -> str:
        return self.task.info.units(name)

    def label(self, quantity: str, name: str, letters: int = 34) -> str:
        return labelled(quantity, self.units(name), letters)

    def title(self, name: str, *details: str) -> str:
        """A figure may be passed on without its page, so it says for itself that its data is simulated."""
        return ", ".join(filter(None, [short(name, 22) + " (simulated)" * self.index.synthetic, *details]))

    def ahead(self, lead: int) -> str:
        return f"{self.index.time_axis.span(lead)} ahead" if lead else ""

    @cached_property
    def _whole(self) -> pd.DataFrame:
        return self.evaluation.scores[self.evaluation.scores["site"].isin(["", MEDIAN])]

    @cached_property
    def _sites(self) -> pd.DataFrame:
        rows = self.evaluation.scores[self.evaluation.scores["lead"].isna()]
        return rows[~rows["site"].isin(["", MEDIAN])]

    def by_lead(self, metric: str, site: str = "") -> pd.DataFrame:
        """Return a metric with (variable, lead) rows and a column for each forecast. Lead 0 is over all leads."""
        rows = self._whole[(self._whole["metric"] == metric) & (self._whole["site"] == site)]
        return _by_forecast(rows.fillna({"lead": 0}).astype({"lead": int}), "lead")

    def by_site(self, metric: str) -> pd.DataFrame:
        """Return a metric over all leads, with (variable, site) rows and a column for each forecast."""
        return _by_forecast(self._sites[self._sites["metric"] == metric], "site")


def _by_forecast(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    table = rows.pivot(index=["variable", key], columns="forecast", values="value")
    return table[list(rows["forecast"].unique())]


def of_variable(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One variable's rows of such a table. There are none where its scores are undefined."""
    return table[table.index.get_level_values(0) == name].droplevel(0).dropna(axis=1, how="all")
