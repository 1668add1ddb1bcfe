"""The model's NSE against that of each baseline and published model, site by site."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hybridcast.core.errors import UserError
from hybridcast.core.score_rows import MEDIAN
from hybridcast.core.terminal import console, print_table
from hybridcast.data.published import PublishedScores, published_file, read_published
from hybridcast.evaluation.summary import MAX_BY_LEAD
from hybridcast.evaluation.table import ScoreTable
from hybridcast.evaluation.verdict import CONFIDENCE, MANY_SITES, in_words

log = logging.getLogger(__name__)
HEADINGS = ["against", "model's NSE", "its NSE", "sites won", "median gain", f"{CONFIDENCE:.0%} interval", "Wilcoxon p"]
DEPENDENCE = (
    "The interval and p treat the sites as independent. Neighbours share their weather, so both are surer than they "
    "should be."
)
SMALLEST_P = 0.001
TIE = 1e-6  # Scores this close differ by rounding.


class PairedTest(NamedTuple):
    """The model's scores against another's, at the sites that have both. What too few sites can't give is NaN."""

    own: float  # The median of the model's scores.
    other: float
    won: int
    sites: int
    gain: float  # The median of the sites' differences, which is not the difference of the medians.
    lower: float
    upper: float
    p: float  # That of Wilcoxon's two-sided signed-rank test.

    @classmethod
    def of(cls, own: np.ndarray, other: np.ndarray) -> "PairedTest":
        gains = np.sort(np.where(np.abs(own - other) > TIE, own - other, 0))
        # The number of gains below the true median is binomial, which gives an interval for any distribution.
        rank = int(stats.binom.ppf((1 - CONFIDENCE) / 2, len(gains), 0.5))
        lower, upper = (gains[rank - 1], gains[-rank]) if rank else (math.nan, math.nan)
        p = stats.wilcoxon(gains[gains != 0]).pvalue if gains.any() else math.nan
        return cls(np.median(own), np.median(other), (gains > 0).sum(), len(gains), np.median(gains), lower, upper, p)

    def cells(self) -> list[str]:
        """Return the cells under all but the first of the `HEADINGS`."""
        interval = "–" if math.isnan(self.lower) else f"{self.lower:+.3f} to {self.upper:+.3f}"
        p = "–" if math.isnan(self.p) else f"<{SMALLEST_P}" if self.p < SMALLEST_P else f"{self.p:.3f}"
        won = f"{self.won / self.sites:.0%} of {self.sites:,}"
        return [f"{self.own:.3f}", f"{self.other:.3f}", won, f"{self.gain:+.3f}", interval, p]


def published_label(name: str) -> str:
    return f"{name} (published)"


def published_scores(table: ScoreTable) -> list[PublishedScores]:
    """Read the published scores of a table's sites. The file of training may be gone by now, which is no error."""
    if not table.at_sites or not (file := published_file(table.data)):
        return []
    try:
        return read_published(file, table.index, table.windows.scored_rows(len(table.index.times)))
    except UserError as error:
        log.warning(f"No published scores are shown. {error}")
        return []


class SiteComparison:
    """One split's NSE at each site over all leads: the model's, the `baselines`' and the `published` ones."""

    def __init__(self, scores: pd.DataFrame, baselines: list[str], published: list[PublishedScores]) -> None:
        self.rows = scores[(scores["metric"] == "nse") & scores["lead"].isna() & ~scores["site"].isin(["", MEDIAN])]
        self.baselines, self.published = baselines, published

    def nse(self, variable: str) -> pd.DataFrame:
        """Return a table of the sites at which the model has an NSE, by the model, baselines and published models."""
        table = self.rows[self.rows["variable"] == variable].pivot(index="site", columns="forecast", values="value")
        table = table.reindex(columns=["model", *self.baselines]).dropna(subset="model")
        for each in self.published:
            if each.variable == variable and each.comparable:
                table[published_label(each.name)] = each.nse
        return table.dropna(axis=1, how="all")

    def tests(self, variable: str) -> dict[str, PairedTest]:
        """Test the model against each other one, if the sites are many or some scores are published."""
        table = self.nse(variable)
        if len(table) < MANY_SITES and set(table) <= {"model", *self.baselines}:
            return {}
        pairs = {name: table[["model", name]].dropna().to_numpy() for name in table.columns[1:]}
        return {name: PairedTest.of(*each.T) for name, each in pairs.items()}

    def left_out(self, variable: str) -> Iterator[str]:
        """Yield a sentence for each other period on which published models were tested."""
        others = [each for each in self.published if each.variable == variable and not each.comparable]
        for period in dict.fromkeys(each.period for each in others):
            medians = [f"{each.name} {each.nse.median():.3f}" for each in others if each.period == period]
            yield f"Published for another test period, {period}, and so not compared: median NSE {in_words(medians)}."

    def print(self) -> None:
        screen, tested = console(), False
        for variable in self.rows["variable"].unique()[:MAX_BY_LEAD]:
            # The model's own NSE is in the table above.
            if rows := [[name, *test.cells()[1:]] for name, test in self.tests(variable).items()]:
                headings = [heading.replace(" ", "\n") for heading in (HEADINGS[0], *HEADINGS[2:])]
                print_table(headings, rows, f"NSE of {variable}, paired by site", whole=True, numbers=True)
                tested = True
            for sentence in self.left_out(variable):
                screen.print(sentence)
        if tested:
            screen.print(DEPENDENCE)
