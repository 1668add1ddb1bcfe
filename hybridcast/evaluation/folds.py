"""The evaluation of a cross-validation as one result, in which each value is predicted by the fold that tested it."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from hybridcast.core.score_rows import model_scores
from hybridcast.core.terminal import console, print_table
from hybridcast.data.datamodule import observed_windows
from hybridcast.data.forecasts.coverage import has_forecast_weather, reached_windows
from hybridcast.data.splits import describe_periods, held_out_windows, rows_of
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.evaluation.base import ScoringOptions
from hybridcast.evaluation.summary import SKILLS, number
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.assembly import Assembly, inference_batches
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
MAX_VARIABLES = 2  # In the table of folds.


def tested_windows(model: Model, store: ArrayStore) -> Windows:
    """Return the windows of a model's test split, with or without observations."""
    info = model.info
    return held_out_windows(store.index, info.segments, info.window, "test", model.settings.data.start_hours)


def joined(parts: list[Windows]) -> Windows:
    """Return the windows of all the parts, in order of site and time."""
    windows = Windows.joined(parts[0].spec, parts)
    return windows[np.argsort(windows.begin)]


class OutOfFoldEvaluation(WindowEvaluation):
    """The test splits of all folds, each scored with its own model and baselines. `task` is the first fold's model.

    The `models` are keyed by the folders of their runs.
    """

    def __init__(self, models: Mapping[Path, Model], store: ArrayStore) -> None:
        self.folds: dict[Path, WindowEvaluation] = {}
        reached = [has_forecast_weather(store, tested_windows(model, store), "test") for model in models.values()]
        if store.forecasts and not all(reached):
            log.warning("data.forecasts doesn't reach every fold, so they are scored together with observed weather.")
            store = store.without_forecasts()
        for folder, model in models.items():
            filled = model.info.filled(store)
            model.prepare(filled, training=False)
            windows = observed_windows(store, tested_windows(model, store), "data.split.test")
            windows = reached_windows(store, windows, "data.split.test")
            self.folds[folder] = WindowEvaluation(model, filled, windows, "test", model.settings.data, ScoringOptions())
        folds = list(self.folds.values())
        windows, first = joined([fold.windows for fold in folds]), folds[0].task
        super().__init__(first, store, windows, "test", first.settings.data, ScoringOptions())
        # Keep only the baselines that every fold has. Any other would be scored on fewer values than the model.
        shared = set.intersection(*({each.name for each in fold.baselines} for fold in folds))
        for evaluation in (self, *folds):
            evaluation.baselines = [each for each in evaluation.baselines if each.name in shared]

    def batches(self) -> Iterator[tuple[ScoredBatch, Predictions]]:
        for fold in self.folds.values():
            fold.assembly = self.assembly
            yield from fold.batches()

    def with_observed_weather(self) -> Self:
        other = super().with_observed_weather()
        other.folds = {folder: fold.with_observed_weather() for folder, fold in self.folds.items()}
        return other

    def assemble_unscored(self, assembly: Assembly) -> None:
        """Add the predictions that scoring has not made, since their windows have no observation."""
        for fold in self.folds.values():
            windows = tested_windows(fold.task, self.store)
            windows = reached_windows(self.store, windows, "data.split.test", quietly=True)
            if len(unscored := windows[~np.isin(windows.begin, fold.windows.begin)]):
                for batch in inference_batches(fold.task, fold.store, unscored, "Forecasting"):
                    assembly.add(fold.task, batch, fold.weather.predict(fold.task.predict, batch))

    def describe_split(self, fold: WindowEvaluation, split: str) -> str:
        """Say which sites and dates one of a fold's splits has."""
        index = self.store.index
        rows = rows_of(index, fold.task.info.segments, split)
        return f"{describe_periods(index, rows)} {index.which(rows)}".rstrip()

    def fold_table(self, *splits: str) -> tuple[list[str], list[list[str]]]:
        """Return the headings and the rows of a table of the folds, with these splits and their own test scores."""
        info = self.task.info
        metrics = "rmse", SKILLS[type(info.domain)].metric
        keys = [(name, metric) for name in info.roles.targets[:MAX_VARIABLES] for metric in metrics]
        rows = []
        for position, (folder, fold) in enumerate(self.folds.items()):
            values = model_scores(folder, "test")
            scores = [number(values.get(key, np.nan), key[1]) for key in keys]
            rows.append([str(position), *(self.describe_split(fold, split) for split in splits), *scores])
        return ["fold", *splits, *(f"{metric.upper()} of {name}" for name, metric in keys)], rows

    def print_scores(self) -> None:
        print_table(*self.fold_table("test"), title="Each fold by itself")
        console().print(f"\nBelow, the {len(self.folds)} folds' test splits are scored together, out of fold.")
        self.print_tables()
