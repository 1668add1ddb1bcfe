"""Scoring a model and its baselines on some windows."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.data.batches import batch_first
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.config import EvaluationConfig
from hybridcast.evaluation.gaussian import gaussian
from hybridcast.evaluation.references import ClimatologyFile, ForecastFile
from hybridcast.evaluation.table import ScoreTable
from hybridcast.inference.batches import inference_batches
from hybridcast.scores.distributions import Distribution
from hybridcast.tasks.baselines.persistence import SeasonalRepeat, persistence, season_length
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
    """The terms of scoring, with their files open. The `windows` are those that every baseline has."""

    def __init__(self, terms: EvaluationConfig, index: Index, windows: Windows) -> None:
        outside, self.terms = terms.outside, terms
        if outside.margin and (index.grid is None or index.grid.boundary(outside.margin).all()):
            raise UserError(f"margin={outside.margin} leaves no cell to score. It is for maps over twice as wide.")
        self.left_out = torch.from_numpy(index.grid.boundary(outside.margin)) if index.grid else torch.tensor(False)
        if terms.region is not None:
            self.left_out |= ~torch.from_numpy(terms.region)
            if self.left_out.all():
                raise UserError(f"margin={outside.margin} leaves no cell of data.region to score.")
        self.climatology = ClimatologyFile(outside.climatology, index) if outside.climatology else None
        self.rivals = {name: ForecastFile(name, path, index, windows) for name, path in outside.baselines.items()}
        for rival in self.rivals.values():
            windows = rival.shared(windows)
        self.windows = windows


def comparisons(task: WindowTask, store: ArrayStore, conditions: Conditions, split: str) -> Iterator[Comparison]:
    info, index, windows = task.info, store.index, conditions.windows
    season = season_length(index)
    seasonal = SeasonalRepeat(store, season) if season else None
    stood_in, observed, scored = False, 0, 0
    for chosen, batch in inference_batches(task, store, windows, f"Scoring {split}"):
        times = batch.coordinates.valid_times
        usual, unseen = info.climatology.at(batch.site.numpy(), index.time_axis.phases(times))
        stood_in |= unseen and not conditions.climatology
        climatology = torch.from_numpy(usual)
        truth = batch_first(batch.truth).masked_fill(climatology.isnan() | conditions.left_out, torch.nan)
        rivals = {name: rival(chosen, times) for name, rival in conditions.rivals.items()}
        if conditions.climatology:
            climatology = conditions.climatology(chosen, times)
        observed += int(truth.isfinite().sum())
        for values in [*rivals.values(), climatology[None]]:
            truth = truth.masked_fill(values.isnan().any(0), torch.nan)
        scored += int(truth.isfinite().sum())
        prediction = task.predict(batch)
        draws = prediction.realizations
        details = torch.cat([draws[:, :, :, :0], *(each.unsqueeze(3) for each in prediction.diagnostics.values())], 3)
        if not (draws.isfinite() | truth.isnan()).all():
            raise UserError(
                "The model's forecast is not finite. Check the data for fill values or other units; if it is sound, "
                "train again with a lower optimizer.lr."
            )
        distributions: dict[str, Distribution] = {}
        if prediction.distribution:
            distributions["model"] = prediction.distribution
            if normal := gaussian(task, batch, distributions["model"].centre):
                distributions["gaussian"] = normal
        forecasts = {"model": draws[0]} | {name: each.centre for name, each in distributions.items()}
        for name, values in rivals.items():
            if labelled := conditions.rivals[name].distribution_axis:
                distributions[name] = labelled.distribution(values)
            forecasts[name] = distributions[name].centre if labelled else values[0]
        with torch.no_grad():
            own = {name: values.cpu() for name, values in task.baselines(task.on_device(batch)).items()}
        forecasts |= {name: torch.where(values.isnan(), climatology, values) for name, values in own.items()}
        if windows.spec.horizon:
            forecasts["persistence"] = persistence(batch, climatology)
            if seasonal:
                forecasts["seasonal"] = seasonal(chosen, climatology)
        forecasts["climatology"] = climatology
        yield Comparison(chosen, times, truth, forecasts, distributions, draws, details.mean(0))
    if not scored:
        raise UserError(f"Nothing in `{split}` can be scored: no value is both observed and given by every baseline.")
    if scored < observed:
        log.warning(f"The outside files lack {1 - scored / observed:.1%} of the values, which are not scored.")
    if stood_in:
        log.warning(f"Training never saw some seasons or sites of `{split}`: the training mean is their climatology.")


def score(
    task: WindowTask,
    store: ArrayStore,
    windows: Windows,
    split: str,
    conditions: Conditions | None = None,
    watch: Callable[[Comparison], None] | None = None,
) -> pd.DataFrame:
    """`watch` is shown each batch, so that nothing else needs to forecast it again."""
    conditions = conditions or Conditions(EvaluationConfig.of(task.settings.data), store.index, windows)
    table = ScoreTable(task.info, store.index, windows.spec.future, conditions.terms)
    for each in comparisons(task, store, conditions, split):
        table.add(each.forecasts, each.truth, store.index.site_of[each.windows.first], each.distributions)
        if watch:
            watch(each)
    rows = table.rows(split)
    if store.index.grid is None:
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
