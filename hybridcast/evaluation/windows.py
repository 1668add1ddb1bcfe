"""The evaluation of models of maps and sites."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import torch

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.score_rows import MEDIAN
from hybridcast.core.settings import RIVAL_NAMES
from hybridcast.core.terminal import print_table, quietly
from hybridcast.data.batches import Batch
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.event_levels import event_levels
from hybridcast.data.info import DatasetInfo
from hybridcast.data.published import PublishedScores, read_published
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.evaluation.base import Aggregator, Evaluation, ScoringOptions
from hybridcast.evaluation.blend import print_blend
from hybridcast.evaluation.breakdown import Breakdown
from hybridcast.evaluation.horizons import at_horizon, beyond_training
from hybridcast.evaluation.paired import SiteComparison, published_scores
from hybridcast.evaluation.references import ClimatologyFile, ForecastFile
from hybridcast.evaluation.sharing import SharedAmongRanks
from hybridcast.evaluation.summary import print_indices, print_scores
from hybridcast.evaluation.table import Predictions, ScoredBatch, ScoreTable
from hybridcast.evaluation.trends import note_trends
from hybridcast.evaluation.verdict import Verdict
from hybridcast.evaluation.weather import MAX_COMPARED, OBSERVED_WEATHER, WeatherLabel, weather_table
from hybridcast.inference.assembly import Assembly, inference_batches
from hybridcast.inference.matching import scored_region
from hybridcast.inference.weather import Weather
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.scores.distributions import DistributionAxis
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes
from hybridcast.tasks.baselines.climatology import Climatology
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.rivals.fitting import fit_rivals
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)


class WindowEvaluation(Evaluation):
    """The evaluation of a model of maps or sites. `region` marks the (y, x) cells to score.

    If the user gives files of other forecasts, only the windows that all of those files cover are scored.
    """

    task: Model
    table: ScoreTable
    assembly: Assembly | None = None  # If it is set, the model's predictions are written into it too.

    def __init__(
        self,
        model: Model,
        store: ArrayStore,
        windows: Windows,
        split: str,
        data: DataSettings,
        scoring: ScoringOptions,
        region: np.ndarray | None = None,
    ) -> None:
        self.task, self.store, self.split = model, store, split
        self.left_out = torch.from_numpy(store.index.domain.boundary(scoring.margin))
        if self.left_out.all():
            raise UserError(f"margin={scoring.margin} leaves no cell to score. It is for maps over twice as wide.")
        if region is not None:
            self.left_out |= ~torch.from_numpy(region)
            if self.left_out.all():
                raise UserError(f"margin={scoring.margin} leaves no cell of data.region to score.")
        classes = baseline_classes(WindowBaseline).values()
        baselines = {each.name: each(model, store) for each in classes if each.suits(model, store)}
        if scoring.climatology:
            baselines[ClimatologyFile.name] = ClimatologyFile(model, store, scoring.climatology, data)
        for name, path in scoring.baselines.items():
            baselines[name] = file = ForecastFile(model, store, name, path, data)
            windows = file.shared(windows)
        self.baselines = sorted(baselines.values(), key=lambda each: each.order)
        self.climatology = baselines[Climatology.name]
        self.windows = windows
        self.table = ScoreTable(model.info, store.index, windows, split, data)
        self.caveats = [*self.label.caveats(), *beyond_training(model), *_caveats(model.info, scoring, region)]

    @cached_property
    def breakdown(self) -> Breakdown:
        """The aggregator of the scores by start month, season and region, which `score_in_full` feeds."""
        return Breakdown(self.store.index, self.windows, self.split, self.table.data)

    @property
    def weather(self) -> Weather:
        return Weather.of(self.store)

    @property
    def label(self) -> WeatherLabel:
        return WeatherLabel.of(self.store, self.task.info.window.horizon)

    @property
    def distribution_axis(self) -> DistributionAxis | None:
        """The members or quantiles of the model's predictions, which may come from the weather."""
        return self.weather.axis(self.task)

    @classmethod
    def fit_baselines(cls, task: WindowTask, datamodule: WindowDataModule) -> bool:
        def batches(split: str) -> Iterator[Batch]:
            store, windows = datamodule.stores[split], datamodule.windows[split]
            return inference_batches(task, store, windows, f"Fitting baselines on {split}")

        # The inflation comes first, because it changes the forecasts whose errors a baseline may measure.
        fitted = [task.fit_inflation(batches("val"))]
        fitted += [each.fit(task, datamodule.store, batches) for each in baseline_classes(WindowBaseline).values()]
        return fit_rivals(task, datamodule, datamodule.settings.rivals) or any(fitted)

    @classmethod
    def of_split(cls, task: Model, datamodule: WindowDataModule, split: str) -> Self:
        store, windows = datamodule.stores[split], datamodule.windows[split]
        return cls(task, store, windows, split, task.settings.data, ScoringOptions())

    @classmethod
    @contextmanager
    def of_inputs(cls, inputs: WindowInputs, scoring: ScoringOptions) -> Iterator[Self]:
        inputs.task = at_horizon(inputs.task, scoring.horizon)
        inputs.settings, region = scored_region(inputs.task, inputs.data, inputs.settings)
        with inputs.scored_windows() as (store, windows, split), inputs.settings.open_cache().in_use():
            if (file := inputs.settings.published) and file != inputs.task.settings.data.published:
                read_published(file, store.index, store.index.present)  # It refuses a faulty table.
            model = at_horizon(inputs.task, scoring.horizon)  # Reading has fitted the trained model to the data anew.
            yield cls(model, store, windows, split, inputs.settings, scoring, region)

    def _batches_to_predict(self) -> Iterator[Batch]:
        return inference_batches(self.task, self.store, self.windows, f"Scoring {self.split}")

    def _predict(self, batch: Batch) -> Prediction:
        return self.weather.predict(self.task.predict, batch)

    def contribute(self, sharing: SharedAmongRanks) -> None:
        sharing.contribute(self._predict, self._batches_to_predict())

    def batches(self) -> Iterator[tuple[ScoredBatch, Predictions]]:
        """Yield each batch's predictions by the model and its baselines, with the truth that all of them cover."""
        never_trained = torch.from_numpy(self.task.info.climatology.mean[-1]).isnan()
        levels = event_levels(self.store, self.windows, self.task.info, self.table.data)
        observed = scored = unforced = 0
        for batch, prediction in self.sharing.predicted(self, self._predict, self._batches_to_predict()):
            truth = self.task.scored_truth(batch)
            unforced += int(truth.isnan().sum() - batch.truth.isnan().sum())
            truth = truth.masked_fill(never_trained | self.left_out, torch.nan)
            if not (prediction.realizations.isfinite() | truth.isnan()).all():
                raise UserError(
                    "The model's forecast is not finite. Check the data for fill values or other units; if it is "
                    "sound, train again with a lower optimizer.lr."
                )
            if self.assembly:
                self.assembly.add(self.task, batch, prediction)
            observed += int(truth.isfinite().sum())
            climatology = self.climatology.predict(batch)
            predictions = {"model": prediction}
            for baseline in self.baselines:
                predictions[baseline.name] = self.predict_baseline(baseline, batch, prediction, climatology)
                truth = truth.masked_fill(predictions[baseline.name].realizations.isnan().any(0), torch.nan)
            scored += int(truth.isfinite().sum())
            yield ScoredBatch(batch.coordinates.windows, truth, levels), predictions
        if unforced:
            share = unforced / (unforced + observed)
            log.warning(f"In `{self.split}`, {share:.1%} of the observations lack a forcing, and are not scored.")
        if not scored:
            raise UserError(
                f"Nothing in `{self.split}` can be scored: no value is both observed and given by every baseline."
            )
        if scored < observed:
            log.warning(f"The outside files lack {1 - scored / observed:.1%} of the values, which are not scored.")
        for baseline in self.baselines:
            baseline.warn(self.split)

    def predict_baseline(
        self, baseline: WindowBaseline, batch: Batch, model: Prediction, climatology: Prediction
    ) -> Prediction:
        """Return a baseline's prediction for a batch.

        A baseline that reads the future forcings is run on each member of an ensemble of weather. If it is a part of
        the model's blend, that has been done already.
        """
        weather = self.weather if baseline.reads_weather and baseline.name not in model.parts else Weather()
        return weather.predict(partial(baseline.predict_beside, model=model, climatology=climatology), batch)

    def score(self, *others: Aggregator) -> pd.DataFrame:
        scores = super().score(*others)
        self.scores = pd.concat([scores, self.label.rows(scores)], ignore_index=True)
        return self.scores

    def score_in_full(self, *others: Aggregator) -> dict[str, pd.DataFrame]:
        self.score(self.breakdown, *others)
        self.index_scores = self.breakdown.index_scores()
        note_trends(self.scores, self.task.info, self.store.index, self.windows)
        return self.breakdown.compute()

    def with_observed_weather(self) -> Self:
        """Return the evaluation of the same windows with the forcings that were later observed, yet to be scored."""
        other = copy.copy(self)
        other.store, other.assembly = self.store.without_forecasts(), None
        split = f"{self.split}_{OBSERVED_WEATHER}"
        other.table = ScoreTable(self.task.info, self.store.index, self.windows, split, self.table.data)
        return other

    @cached_property
    def observed_scores(self) -> pd.DataFrame:
        with quietly():  # Its notices would repeat those of the scores themselves.
            return self.with_observed_weather().score()

    @property
    def compares_weather(self) -> bool:
        """Whether the windows are scored with observed weather too.

        Post-processing is not, because the forecast that it corrects has no observed counterpart.
        """
        return self.label.is_forecast and not self.task.info.forecasts

    @property
    def all_scores(self) -> pd.DataFrame:
        return pd.concat([self.scores, self.index_scores, self.observed_scores if self.compares_weather else None])

    @cached_property
    def pooled_scores(self) -> pd.DataFrame:
        """The few rows of the model's and the baselines' scores that are over all sites or over all leads."""
        rows = self.scores[self.scores["site"].isin(["", MEDIAN]) | self.scores["lead"].isna()]
        return rows[~rows["forecast"].isin(self.table.networks)]

    @property
    def built_in(self) -> set[str]:
        """The names of hybridcast's own baselines. A user's file is left out, even if it is named `linear`."""
        return {each.name for each in self.baselines if not isinstance(each, ForecastFile)}

    @cached_property
    def verdict(self) -> Verdict:
        return self.table.verdict().advised(self.built_in & {*RIVAL_NAMES}, self.task.settings.model.kind != "auto")

    @cached_property
    def published(self) -> list[PublishedScores]:
        return published_scores(self.table)

    @cached_property
    def site_comparison(self) -> SiteComparison:
        return SiteComparison(self.pooled_scores, self.verdict.baselines("rmse"), self.published)

    def print_tables(self) -> None:
        info = self.task.info
        print_scores(self.pooled_scores, self.verdict, info, self.split, self.label.words)
        if self.index_scores is not None:
            print_indices(self.index_scores, self.verdict, info)
        for name in info.roles.targets[:MAX_COMPARED] if self.compares_weather else ():
            headings, rows = weather_table(self.scores, self.observed_scores, info, name)
            title = f"The model's scores of {name} with forecast weather, and with that later observed"
            print_table([each.replace(", ", "\n") for each in headings], rows, title, whole=True, numbers=True)
        self.site_comparison.print()

    def print_scores(self) -> None:
        self.print_tables()
        if isinstance(self.task, BlendTask):
            print_blend(self.task, self.scores)


def _caveats(info: DatasetInfo, scoring: ScoringOptions, region: np.ndarray | None) -> Iterator[str]:
    if boundary := info.window.boundary:
        yield (
            f"A rim of {boundary} cells was prescribed from the data at every lead, so these forecasts use the future. "
            "The rim is left out of the scores."
        )
    if info.prescribed_indices:
        yield info.prescribed_indices
    if scoring.margin > boundary:
        yield f"The outer {scoring.margin} cells are left out of the scores."
    if region is not None:
        yield "The model forecast its whole grid, and only the cells of data.region are scored."
    if scoring.climatology:
        yield f"The climatology, as a baseline and for the ACC, is {scoring.climatology}."
    if scoring.baselines:
        yield "All forecasts are scored on the values that every file of baselines has."
