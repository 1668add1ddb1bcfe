"""What a report is about: the model and the windows that it is scored on, and afterwards the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hybridcast.core.time_axis import DAY
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.table import MEDIAN
from hybridcast.evaluation.verdict import Verdict
from hybridcast.report.style import labelled, short
from hybridcast.tasks.window import WindowTask

MOST_DRAWN = 4


@dataclass(frozen=True, eq=False)
class Subject:
    """The archive's values can be read only until the scoring ends."""

    task: WindowTask
    store: ArrayStore
    windows: Windows
    split: str
    caveats: Sequence[str] = ()

    @property
    def index(self) -> Index:
        return self.store.index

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


@dataclass(frozen=True, eq=False)
class Results:
    scores: pd.DataFrame  # Of the subject's split.
    verdict: Verdict
    curves: Path | None

    @cached_property
    def _whole(self) -> pd.DataFrame:
        return self.scores[self.scores["site"].isin(["", MEDIAN])]

    @cached_property
    def _sites(self) -> pd.DataFrame:
        rows = self.scores[self.scores["lead"].isna()]
        return rows[~rows["site"].isin(["", MEDIAN])]

    def by_lead(self, metric: str, site: str = "") -> pd.DataFrame:
        """(variable, lead) by forecast. Lead 0 is over all leads."""
        rows = self._whole[(self._whole["metric"] == metric) & (self._whole["site"] == site)]
        return _by_forecast(rows.fillna({"lead": 0}).astype({"lead": int}), "lead")

    def by_site(self, metric: str) -> pd.DataFrame:
        """(variable, site) by forecast, over all leads."""
        return _by_forecast(self._sites[self._sites["metric"] == metric], "site")


def _by_forecast(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    table = rows.pivot(index=["variable", key], columns="forecast", values="value")
    return table[list(rows["forecast"].unique())]


def of_variable(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One variable's rows of such a table. There are none where its scores are undefined."""
    return table[table.index.get_level_values(0) == name].droplevel(0).dropna(axis=1, how="all")
