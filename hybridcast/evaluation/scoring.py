"""Scoring a model and its baselines on some windows."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.config import EvaluationConfig
from hybridcast.evaluation.references import ClimatologyFile, ForecastFile
from hybridcast.evaluation.table import ScoreTable
from hybridcast.inference.batches import inference_batches
from hybridcast.scores.distributions import Distribution
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes
from hybridcast.tasks.baselines.climatology import Climatology
from hybridcast.tasks.model import Model
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
REASONS = {
    "nse": "there is no NSE or KGE where the observations are missing or never vary",
    "kge": "there is no KGE where the forecast never varies, or the observations' mean is 0",
}


class Comparison(NamedTuple):
    """A batch of windows. Values are (batch, time, target, *space) in the files' units."""

    windows: Windows
    times: np.ndarray  # (batch, time): the valid times.
    truth: Tensor  # NaN where nothing is scored.
    forecasts: dict[str, Tensor]  # `model` and its baselines; of a distribution, the centre.
    distributions: dict[str, Distribution]
    draws: Tensor  # The model's, along a first dimension.
    diagnostics: Tensor  # The task's, in place of the targets; the mean over the draws.

    @property
    def rows(self) -> np.ndarray:
        """(batch, time): the rows of the valid times. They mean nothing where the truth is NaN."""
        return self.windows.first[:, None] + np.arange(self.windows.spec.past, self.windows.spec.length)


class Conditions:
    """The cells, baselines and windows of one evaluation. The `windows` are those that every outside file has."""

    def __init__(self, model: Model, store: ArrayStore, windows: Windows, terms: EvaluationConfig) -> None:
        self.terms = terms
        outside, index = terms.outside, store.index
        self.left_out = torch.from_numpy(index.domain.boundary(outside.margin))
        if self.left_out.all():
            raise UserError(f"margin={outside.margin} leaves no cell to score. It is for maps over twice as wide.")
        if terms.region is not None:
            self.left_out |= ~torch.from_numpy(terms.region)
            if self.left_out.all():
                raise UserError(f"margin={outside.margin} leaves no cell of data.region to score.")
        classes = baseline_classes(WindowBaseline).values()
        baselines = {each.name: each(model, store) for each in classes if each.suits(model, store)}
        if outside.climatology:
            baselines[ClimatologyFile.name] = ClimatologyFile(model, store, outside.climatology)
        for name, path in outside.baselines.items():
            baselines[name] = file = ForecastFile(model, store, name, path)
            windows = file.shared(windows)
        self.baselines = sorted(baselines.values(), key=lambda each: each.order)
        self.climatology = baselines[Climatology.name]
        self.windows = windows


def comparisons(model: Model, store: ArrayStore, conditions: Conditions, split: str) -> Iterator[Comparison]:
    """Yield each batch's predictions by the model and its baselines, with the truth that all of them cover."""
    never_trained = torch.from_numpy(model.info.climatology.mean[-1]).isnan()
    observed = scored = 0
    for batch in inference_batches(model, store, conditions.windows, f"Scoring {split}"):
        truth = batch_first(batch.truth).masked_fill(never_trained | conditions.left_out, torch.nan)
        prediction = model.predict(batch)
        if not (prediction.realizations.isfinite() | truth.isnan()).all():
            raise UserError(
                "The model's forecast is not finite. Check the data for fill values or other units; if it is sound, "
                "train again with a lower optimizer.lr."
            )
        observed += int(truth.isfinite().sum())
        climatology = conditions.climatology.predict(batch)
        predictions = {"model": prediction}
        for baseline in conditions.baselines:
            predictions[baseline.name] = baseline.predict_beside(batch, prediction, climatology)
            truth = truth.masked_fill(predictions[baseline.name].realizations.isnan().any(0), torch.nan)
        scored += int(truth.isfinite().sum())
        forecasts = {name: each.values for name, each in predictions.items()}
        distributions = {name: each.distribution for name, each in predictions.items() if each.distribution}
        draws, place = prediction.realizations, batch.coordinates
        details = torch.cat([draws[:, :, :, :0], *(each.unsqueeze(3) for each in prediction.diagnostics.values())], 3)
        yield Comparison(place.windows, place.valid_times, truth, forecasts, distributions, draws, details.mean(0))
    if not scored:
        raise UserError(f"Nothing in `{split}` can be scored: no value is both observed and given by every baseline.")
    if scored < observed:
        log.warning(f"The outside files lack {1 - scored / observed:.1%} of the values, which are not scored.")
    for baseline in conditions.baselines:
        baseline.warn(split)


def fit_baselines(task: WindowTask, store: ArrayStore, windows: Mapping[str, Windows]) -> bool:
    """Fit the baselines to the splits' `windows`. Return whether the task has more to store as a result."""

    def batches(split: str) -> Iterator[Batch]:
        return inference_batches(task, store, windows[split], f"Fitting baselines on {split}")

    fitted = [each.fit(task, store, batches) for each in baseline_classes(WindowBaseline).values()]
    return any(fitted)


def score(
    task: Model,
    store: ArrayStore,
    windows: Windows,
    split: str,
    conditions: Conditions | None = None,
    watch: Callable[[Comparison], None] | None = None,
) -> pd.DataFrame:
    """`watch` is shown each batch, so that nothing else needs to forecast it again."""
    conditions = conditions or Conditions(task, store, windows, EvaluationConfig.of(task.settings.data))
    table = ScoreTable(task.info, store.index, windows.spec.future, conditions.terms)
    for each in comparisons(task, store, conditions, split):
        table.add(each.forecasts, each.truth, store.index.site_of[each.windows.first], each.distributions)
        if watch:
            watch(each)
    rows = table.rows(split)
    if not store.index.domain.dims:
        _name_unscored(rows, store.index, conditions.windows, split)
    return rows


def _name_unscored(rows: pd.DataFrame, index: Index, windows: Windows, split: str) -> None:
    """Name the sites for which the model has no NSE or no KGE, since the medians leave them out."""
    sites = [index.sites[site] for site in np.unique(index.site_of[windows.first])]
    own = rows[(rows["forecast"] == "model") & rows["lead"].isna() & rows["metric"].isin(REASONS)]
    held = set(zip(own["metric"], own["variable"], own["site"], strict=True))
    pairs = [(name, site) for name in index.roles.targets for site in sites]
    named: set[tuple[str, str]] = set()
    for metric, reason in REASONS.items():
        lacking = [pair for pair in pairs if (metric, *pair) not in held and pair not in named]
        named.update(lacking)
        if lacking:
            places = listing(f"{name} at {site}" for name, site in lacking)
            log.warning(f"In `{split}`, the medians leave out {places}: {reason}.")
