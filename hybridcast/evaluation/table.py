"""The scores of maps and sites, accumulated over the batches into the rows of scores.csv."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import listing
from hybridcast.core.points import Stations
from hybridcast.core.score_rows import MEDIAN
from hybridcast.data.event_levels import Levels
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.by_station import StationErrors
from hybridcast.evaluation.error_series import POWERS, compared_sites, error_series
from hybridcast.evaluation.verdict import Verdict
from hybridcast.scores.hydrographs import HydrographStore
from hybridcast.scores.metrics import Case, FlowMetric, Metric, metrics_for
from hybridcast.scores.sums import Fields, Moments, Sum, Totals, merged, merged_along, single_moments, sum_batch, weight
from hybridcast.tasks.model import Prediction

log = logging.getLogger(__name__)
COLUMNS = ["split", "forecast", "variable", "site", "lead", "metric", "value"]
# The leading metric of maps and sites, of classes and of translations, each with its value for a perfect model.
PERFECT = {"rmse": 0.0, "accuracy": 1.0, "chrf": 100.0}
PLAINEST_BASELINES = ("climatology", "mean", "commonest", "copy")
REASONS = {
    "nse": "there is no NSE or KGE where the observations are missing or never vary",
    "kge": "there is no KGE where the forecast never varies, or the observations' mean is 0",
}
Predictions = Mapping[str, Prediction]


class ScoredBatch(NamedTuple):
    """Some windows, and the truth against which all their forecasts are scored."""

    windows: Windows
    truth: Tensor  # (batch, time, target, *space), in the files' units, and NaN where nothing is scored.
    levels: Levels  # Those of the events at all sites. Each fold of a cross-validation has its own.


def _sum_along(sums: Tensor, dim: int) -> Tensor:
    return sums.sum(dim, keepdim=True)


class ScoreTable:
    """An aggregator of the sums that the metrics need, kept for each forecast as (site, lead, target, ...) tensors."""

    def __init__(self, info: DatasetInfo, index: Index, windows: Windows, split: str, data: DataSettings) -> None:
        self.info, self.index, self.windows, self.split, self.data = info, index, windows, split, data
        self.by_lead = "lead_time" in info.window.output_dims
        self.at_sites = not index.domain.dims
        self.by_trajectory = index.has_trajectories and len(np.unique(index.site_of[windows.first])) > 1
        self.targets = info.roles.targets
        self.area = torch.tensor(index.domain.weights.ravel(), dtype=torch.float64)
        self.shape = (len(index.sites), windows.spec.lead_count, len(self.targets))
        self.series = error_series(index, windows)
        self.hydrographs = HydrographStore(index, windows)
        domain = index.domain
        self.by_station = StationErrors(domain, self.targets, self.by_lead) if isinstance(domain, Stations) else None
        self.flow_metrics: dict[str, FlowMetric] = {}
        self.networks: list[str] = []  # Those of a blend, which have scores of their own but are no baselines.
        self.metrics: dict[str, dict[str, Metric]] = {}
        self.sums: dict[str, dict[Sum, Tensor]] = defaultdict(dict)
        self.moments: dict[str, Tensor] = defaultdict(lambda: self.area.new_zeros(*self.shape, len(Moments._fields)))

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        sites = torch.from_numpy(self.index.site_of[batch.windows.first])
        times = self.index.times.take(batch.windows.future_rows, mode="clip")
        compared = compared_sites(self.index, batch.windows)
        any_distribution = any(each.distribution for each in predictions.values())
        networks = {name: each for name, each in predictions["model"].parts.items() if name not in predictions}
        self.networks = list(networks)
        forecasts = {**predictions, **networks}
        levels = {threshold: torch.from_numpy(each)[sites] for threshold, each in batch.levels.items()}
        self.hydrographs.add(batch.windows, batch.truth, {name: each.values for name, each in forecasts.items()})
        for name, prediction in forecasts.items():
            forecast, distribution = prediction.values, prediction.distribution
            if name not in self.metrics:
                found = metrics_for(Case(self.index, self.data, distribution, any_distribution))
                self.metrics[name] = {key: each for key, each in found.items() if isinstance(each, Metric)}
                self.flow_metrics |= {key: each for key, each in found.items() if isinstance(each, FlowMetric)}
            metrics = self.metrics[name]
            fields = Fields(forecast, batch.truth, predictions["climatology"].values, distribution, self.area, levels)
            sums = sum_batch({weight, *(each for metric in metrics.values() for each in metric.sums)}, fields)
            for each, values in sums.items():
                if each not in self.sums[name]:
                    self.sums[name][each] = values.new_zeros(*self.shape, *values.shape[3:])
                self.sums[name][each].index_add_(0, sites, values if self.by_lead else _sum_along(values, 1))
            if self.at_sites:
                self._add_moments(self.moments[name], single_moments(forecast, batch.truth), sites)
            if self.by_station:
                self.by_station.add(name, forecast, batch.truth)
            if name in networks:
                continue
            for metric in POWERS.keys() & metrics:
                self.series.add(metric, name, times, compared, sums[metrics[metric].sums[0]].numpy())
        self.series.add("weight", "model", times, compared, sums[weight].numpy())

    def _add_moments(self, by_site: Tensor, new: Tensor, sites: Tensor) -> None:
        present, groups = sites.unique(return_inverse=True)
        parts = torch.cat([by_site[present], new if self.by_lead else merged_along(new, 1)])
        by_site[present] = merged(parts, torch.cat([torch.arange(len(present)), groups]))

    def compute(self) -> pd.DataFrame:
        """Return the rows of scores.csv. An undefined score, such as a constant forecast's correlation, has no row."""
        of_flows = self._flow_scores()
        parts = [
            self._columns(values, name, metric)
            for name in self.sums
            for metric, values in (self._scores(name) | of_flows[name]).items()
        ]
        columns = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
        frames = [pd.DataFrame(columns).assign(split=self.split)]
        if self.by_station:
            frames.append(self.by_station.rows().assign(split=self.split))
        table = pd.concat(frames, ignore_index=True).dropna(subset="value")
        table = table.assign(lead=table["lead"].astype("Int64").replace(0, pd.NA))[COLUMNS]
        if self.at_sites:
            _name_unscored(table, self.index, self.windows, self.split)
        return table

    def verdict(self) -> Verdict:
        return self.series.verdict()

    def _pooled(self, by_site: Tensor, pool: Callable[[Tensor, int], Tensor] = _sum_along) -> np.ndarray:
        """Add the pooled values to (site, lead, target, ...) ones: position 0 is over all sites, or all leads."""
        sums = torch.cat([pool(by_site, 1), by_site], dim=1) if self.by_lead else by_site
        if self.at_sites or self.by_trajectory:
            sums = torch.cat([pool(sums, 0), sums])
        elif len(sums) > 1:
            sums = pool(sums, 0)
        return sums.numpy()

    def _scores(self, forecast: str) -> dict[str, np.ndarray]:
        """Return each metric's (site, lead, target) values, laid out as by `_pooled`."""
        totals = Totals(
            {each: self._pooled(sums) for each, sums in self.sums[forecast].items()},
            Moments(*np.moveaxis(self._pooled(self.moments[forecast], merged_along), -1, 0)),
            np.array([self.info.statistics[name].variance for name in self.targets]),
        )
        with np.errstate(all="ignore"):
            scores = {name: metric.formula(totals) for name, metric in self.metrics[forecast].items()}
        if forecast == "model" and self.info.window.boundary:
            scores["prescribed_rim"] = np.full_like(scores["rmse"][:1, :1], self.info.window.boundary)
        return scores

    def _flow_scores(self) -> dict[str, dict[str, np.ndarray]]:
        """Return each forecast's metrics of whole series, laid out as by `_pooled`.

        Sites are not pooled, and the score over all leads is the mean of the leads' scores.
        """
        kept, names, metrics = self.hydrographs, list(self.sums), self.flow_metrics
        if not kept.channels:
            return {name: {} for name in names}
        sites, leads, targets = self.shape
        scores = np.full((len(names), len(metrics), 1 + sites, leads, targets), np.nan)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for channel, lead in product(kept.channels, kept.leads):
                for site, observed, forecasts in kept.series(channel, lead):
                    found = [[each.formula(forecasts[name], observed) for each in metrics.values()] for name in names]
                    scores[:, :, 1 + site, lead, channel] = found
            if self.by_lead:
                scores = np.concatenate([np.nanmean(scores, axis=3, keepdims=True), scores], axis=3)
        return {name: dict(zip(metrics, each, strict=True)) for name, each in zip(names, scores, strict=True)}

    def _columns(self, values: np.ndarray, forecast: str, metric: str) -> dict[str, np.ndarray]:
        """Return the columns of one metric's (site, lead, target) values, with the medians over the sites."""
        sites, values = [""], np.where(np.isfinite(values), values, np.nan)
        if self.at_sites:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                values = np.insert(values, 1, np.nanmedian(values[1:], axis=0), axis=0)
            sites += [MEDIAN, *self.index.sites]
        elif self.by_trajectory:
            sites += self.index.sites
        site, lead, target = np.indices(values.shape).reshape(3, -1)
        return {
            "site": np.array(sites, object)[site],
            "lead": lead,
            "variable": np.array(self.targets, object)[target],
            "value": values.ravel(),
            "forecast": np.full(values.size, forecast, object),
            "metric": np.full(values.size, metric, object),
        }


def _name_unscored(rows: pd.DataFrame, index: Index, windows: Windows, split: str) -> None:
    """Name the sites for which the model has no NSE or no KGE, since the medians leave them out."""
    sites = [index.sites[site] for site in np.unique(index.site_of[windows.first])]
    model = rows[(rows["forecast"] == "model") & rows["lead"].isna() & rows["metric"].isin(REASONS)]
    scored = set(zip(model["metric"], model["variable"], model["site"], strict=True))
    pairs = list(product(index.roles.targets, sites))
    for metric, reason in REASONS.items():
        if lacking := [f"{name} at {site}" for name, site in pairs if (metric, name, site) not in scored]:
            log.warning(f"In `{split}`, the medians leave out {listing(lacking)}: {reason}.")
        pairs = [pair for pair in pairs if (metric, *pair) in scored]


def as_dataset(scores: pd.DataFrame, by: str = "site") -> xr.Dataset:
    """Return one split's rows with a variable for each metric. Lead 0 stands for all leads.

    Maps have no `site`, unless it labels several trajectories, or the stations of a network.
    """
    keys = ["forecast", "variable", by, "lead"]
    if (scores[by] == "").all():
        keys.remove(by)
    table = scores.assign(lead=scores["lead"].fillna(0).astype(int)).pivot(index=keys, columns="metric", values="value")
    return table.to_xarray().assign_attrs(split=scores["split"].iloc[0])


def overall(scores: pd.DataFrame, split: str, metric: str) -> pd.DataFrame:
    """Return a metric over all leads and sites, as a table of variables by forecasts."""
    chosen = scores[(scores["split"] == split) & (scores["metric"] == metric) & scores["lead"].isna()]
    return chosen[chosen["site"] == ""].pivot(index="variable", columns="forecast", values="value")


def validation_score(scores: pd.DataFrame) -> float:
    """Return the model's validation error as a share of the plainest baseline's, averaged over the targets.

    The error is the RMSE, the error rate or the shortfall from a perfect chrF. Unlike the loss, it means the same
    whatever a run's loss, transforms and weights are. Where that baseline has no error at all, as of a constant
    target, the result is the error itself.
    """
    metric = next(name for name in PERFECT if (scores["metric"] == name).any())
    errors = (overall(scores, "val", metric) - PERFECT[metric]).abs()
    plainest = next(errors[name] for name in PLAINEST_BASELINES if name in errors)
    shares = (errors["model"] / plainest)[plainest > 0]
    return float((shares if len(shares) else errors["model"]).mean())
