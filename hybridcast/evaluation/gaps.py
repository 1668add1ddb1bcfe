"""The evaluation of gap-filling, over all the artificial gaps and by their length."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.terminal import console, print_table, quietly
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.gaps.artificial import name_of_length
from hybridcast.data.gaps.datamodule import gaps_of
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.base import Aggregator
from hybridcast.evaluation.summary import MAX_BY_LEAD, number
from hybridcast.evaluation.table import Predictions, ScoredBatch, ScoreTable, overall
from hybridcast.evaluation.verdict import Gain, Verdict, in_words
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.assembly import inference_batches
from hybridcast.inference.yearly import SUM_DEVIATIONS
from hybridcast.tasks.gaps.task import GapFillingTask
from hybridcast.tasks.gaps.trees import GapTrees, GuessForest
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
SUM_COVERAGE = "sum_coverage"


class GapScoreTable(ScoreTable):
    """The scores over all gaps together, and for each length of gap. The column `lead` holds the length in steps.

    The filled values are stored in `kept`, for the intervals of sums and for the report. Each of its arrays is (row,
    target), and is NaN outside the gaps.
    """

    def __init__(self, model: Model, index: Index, windows: Windows, split: str, data: DataSettings) -> None:
        super().__init__(model.info, index, windows, split, data)
        self.task, self.gaps = model.tasks[0], gaps_of(windows)
        lengths = np.unique(windows.end - windows.begin).tolist()
        self.by_length = {length: ScoreTable(model.info, index, windows, split, data) for length in lengths}
        for table in (self, *self.by_length.values()):
            table.hydrographs.channels = []  # Scattered gaps make no hydrograph.
        self.series.leads = lengths[-1]  # The errors within a gap go together, so the bootstrap's blocks are as long.
        self.kept: dict[str, np.ndarray] = {}

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        super().update(batch, predictions)
        windows, model = batch.windows, predictions["model"]
        for length, table in self.by_length.items():
            if (chosen := windows.end - windows.begin == length).any():
                truth = batch.truth.masked_fill(torch.from_numpy(~chosen)[:, None, None], torch.nan)
                table.update(batch._replace(truth=truth), predictions)
        assert isinstance(self.task, GapFillingTask)
        assert model.distribution is not None
        lower, upper = model.distribution.interval
        kept = {"truth": batch.truth, "lower": lower, "upper": upper, "deviation": self.task.deviation(model)}
        for name, values in (kept | {"model": model.values}).items():
            if name not in self.kept:
                self.kept[name] = np.full((len(self.index.times), len(self.targets)), np.nan, np.float32)
            self.kept[name][windows.future_rows[windows.is_scored]] = values.numpy()[windows.is_scored]

    def compute(self) -> pd.DataFrame:
        frames = [super().compute()]
        with quietly():  # A site may well lack gaps of some length.
            frames += [table.compute().assign(lead=length) for length, table in self.by_length.items() if table.sums]
        rows = pd.DataFrame(self._sum_coverages(), columns=["variable", "lead", "value"])
        frames.append(rows.assign(split=self.split, forecast="model", site="", metric=SUM_COVERAGE))
        return pd.concat([frame.astype({"lead": "Int64"}) for frame in frames], ignore_index=True)

    def _sum_coverages(self) -> Iterator[tuple[str, int, float]]:
        """Yield, by target and length, the share of the gaps whose measured values' sum lies within its interval."""
        assert isinstance(self.task, GapFillingTask)
        errors = self.kept["model"] - self.kept["truth"]
        deviations = np.where(np.isnan(errors), 0, self.kept["deviation"])
        for length in self.by_length:
            rows = self.gaps[self.gaps[:, 1] - self.gaps[:, 0] == length, :1] + np.arange(length)
            for target, name in enumerate(self.targets):
                if len(scored := rows[np.isfinite(errors[rows, target]).any(axis=1)]):
                    variances = self.task.correlation(target).gap_variances(deviations[scored, target])
                    totals = np.nansum(errors[scored, target], axis=1)
                    yield name, length, float(np.mean(totals**2 <= SUM_DEVIATIONS**2 * variances))


class GapEvaluation(WindowEvaluation):
    """An evaluation on the measured values within a split's artificial gaps."""

    table: GapScoreTable

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.table = GapScoreTable(self.task, self.store.index, self.windows, self.split, self.table.data)

    @classmethod
    def fit_baselines(cls, task: Any, datamodule: WindowDataModule) -> bool:
        """Grow the model's own forest and the baseline's on the same rows, and then calibrate on validation."""
        kinds = [GuessForest, GapTrees] if GapTrees.name in datamodule.settings.rivals else [GuessForest]
        if forests := [kind(task.info, task.settings) for kind in kinds if kind.name not in task.rivals]:
            log.info("Growing trees on the hidden stretches.")
            train, val = (forests[0].rows(datamodule.batches(split), split == "train") for split in ("train", "val"))
            try:
                for forest in forests:
                    forest.load(forest.grow(train, val))
                    task.rivals[forest.name] = forest
            except UserError as error:
                log.warning(f"The network fills the gaps without trees. {error}")
        store, windows = datamodule.stores["val"], datamodule.windows["val"]
        task.fit_errors(inference_batches(task, store, windows, "Calibrating on val"), store.index, gaps_of(windows))
        return True

    def score_in_full(self, *others: Aggregator) -> dict[str, pd.DataFrame]:
        self.score(*others)
        return {}

    @property
    def verdict(self) -> Verdict:
        """The verdict, without the advice to train a baseline as the model."""
        return super().verdict._replace(advice="")

    def length_table(self, name: str) -> tuple[list[str], list[list[str]]]:
        """Return the headings and rows of a target's scores by the gaps' length, over the values of all sites."""
        rows = self.scores[(self.scores["variable"] == name) & (self.scores["site"] == "")].fillna({"lead": 0})
        values = rows.set_index(["lead", "metric", "forecast"])["value"]
        forecasts, lengths = ["model", *self.verdict.baselines("rmse")[:3]], np.diff(self.table.gaps)[:, 0]
        table = []
        for length in (*self.table.by_length, 0):
            label = name_of_length(length, self.store.index.time_axis) if length else "all"
            errors = [number(values.get((length, "rmse", each), np.nan), "rmse") for each in forecasts]
            shares = [values.get((length, metric, "model"), np.nan) for metric in ("coverage", SUM_COVERAGE)]
            count = np.sum(lengths == length) if length else len(lengths)
            table.append([label, f"{count:,}", *errors, *("" if np.isnan(each) else f"{each:.0%}" for each in shares)])
        nominal = values.get((0, "nominal_coverage", "model"), 0.9)
        return ["length", "gaps", *forecasts, f"values in the {nominal:.0%}", "sums in the 90%"], table

    def pooled_gains(self, name: str) -> str:
        """Return a sentence that compares the RMSE pooled over all sites. The verdict compares medians instead."""
        errors = overall(self.scores, self.split, "rmse").reindex([name]).iloc[0]
        baselines = [each for each in self.verdict.baselines("rmse") if errors[each] > 0]
        if len(self.store.index.sites) < 2 or not baselines:
            return ""
        claims = [f"{Gain.between(errors['model'], errors[each]).size} {each}" for each in baselines]
        return f"Over all gaps and sites together, the model's RMSE of {name} is {in_words(claims)}."

    def print_tables(self) -> None:
        super().print_tables()
        for name in self.task.info.roles.targets[:MAX_BY_LEAD]:
            headings, rows = self.length_table(name)
            title = f"RMSE of {name} by the length of the gap, over the values of all sites"
            headings = [each.replace("_", "\n").replace(" in", "\nin") for each in headings]
            print_table(headings, rows, title, whole=True, numbers=True)
            if sentence := self.pooled_gains(name):
                console().print(sentence)
