"""Accumulating scores, as the rows of scores.csv."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import MEDIAN, Index
from hybridcast.evaluation.config import EvaluationConfig
from hybridcast.scores.distributions import Distribution
from hybridcast.scores.metrics import Case, Metric, Totals, metrics_for
from hybridcast.scores.moments import Moments, merged, merged_along, single_moments
from hybridcast.scores.sums import Fields, PointwiseSum, Sum, sum_batch, weight

COLUMNS = ["split", "forecast", "variable", "site", "lead", "metric", "value"]


def _sum_along(sums: Tensor, dim: int) -> Tensor:
    return sums.sum(dim, keepdim=True)


class ScoreTable:
    """The sums that the metrics need, kept for each forecast as (site, lead, target, ...) tensors."""

    def __init__(self, info: DatasetInfo, index: Index, leads: int, config: EvaluationConfig) -> None:
        self.info, self.index, self.config, self.by_lead = info, index, config, "lead_time" in info.window.output_dims
        self.targets = info.roles.targets
        self.area = torch.tensor(index.domain.weights.ravel(), dtype=torch.float64)
        self.shape = (len(index.sites), leads if self.by_lead else 1, len(self.targets))
        self.metrics: dict[str, list[Metric]] = {}
        self.sums: dict[str, dict[Sum | PointwiseSum, Tensor]] = defaultdict(dict)
        self.moments: dict[str, Tensor] = defaultdict(lambda: self.area.new_zeros(*self.shape, len(Moments._fields)))

    def add(
        self, forecasts: dict[str, Tensor], truth: Tensor, sites: np.ndarray, distributions: dict[str, Distribution]
    ) -> None:
        """Values are (batch, time, target, *space). `forecasts` has the climatology and distributions' centres."""
        config = self.config
        for name, forecast in forecasts.items():
            fields = Fields(forecast, truth, forecasts["climatology"], distributions.get(name), self.area)
            if name not in self.metrics:
                case = Case(
                    self.index, config.thresholds, config.neighbourhoods, fields.distribution, bool(distributions)
                )
                self.metrics[name] = metrics_for(case)
            self._add_sums(name, fields, torch.from_numpy(sites))
            if not self.index.domain.dims:
                self._add_moments(self.moments[name], single_moments(forecast, truth), torch.from_numpy(sites))

    def _add_sums(self, name: str, fields: Fields, sites: Tensor) -> None:
        needed = {weight, *(each for metric in self.metrics[name] for each in metric.sums)}
        for each, sums in sum_batch(needed, fields).items():
            if each not in self.sums[name]:
                self.sums[name][each] = sums.new_zeros(*self.shape, *sums.shape[3:])
            self.sums[name][each].index_add_(0, sites, sums if self.by_lead else _sum_along(sums, 1))

    def _add_moments(self, by_site: Tensor, new: Tensor, sites: Tensor) -> None:
        held, groups = sites.unique(return_inverse=True)
        parts = torch.cat([by_site[held], new if self.by_lead else merged_along(new, 1)])
        by_site[held] = merged(parts, torch.cat([torch.arange(len(held)), groups]))

    def rows(self, split: str) -> pd.DataFrame:
        """A score that is undefined, such as the correlation of a constant forecast, has no row."""
        frames = [frame.assign(split=split, forecast=name) for name in self.sums for frame in self._frames(name)]
        table = pd.concat(frames, ignore_index=True).dropna(subset="value")
        return table.assign(lead=table["lead"].astype("Int64").replace(0, pd.NA))[COLUMNS]

    def _pooled(self, by_site: Tensor, pool: Callable[[Tensor, int], Tensor] = _sum_along) -> np.ndarray:
        """Return (site, lead, target, ...) values, with those over all sites and over all leads first."""
        sums = torch.cat([pool(by_site, 1), by_site], dim=1) if self.by_lead else by_site
        if not self.index.domain.dims:
            sums = torch.cat([pool(sums, 0), sums])
        return sums.numpy()

    def _scores(self, forecast: str) -> dict[str, np.ndarray]:
        """Return each metric's (site, lead, target) values, laid out as by `_pooled` and NaN where undefined."""
        totals = Totals(
            {each: self._pooled(sums) for each, sums in self.sums[forecast].items()},
            Moments(*np.moveaxis(self._pooled(self.moments[forecast], merged_along), -1, 0)),
            np.array([self.info.statistics[name].variance for name in self.targets]),
        )
        with np.errstate(all="ignore"):
            scores = {metric.name: metric.formula(totals) for metric in self.metrics[forecast]}
        if forecast == "model" and self.info.window.boundary:
            scores["prescribed_rim"] = np.full_like(scores["rmse"][:, :1], self.info.window.boundary)
        return {name: np.where(np.isfinite(values), values, np.nan) for name, values in scores.items()}

    def _frames(self, forecast: str) -> Iterator[pd.DataFrame]:
        for metric, values in self._scores(forecast).items():
            sites = [""]
            if not self.index.domain.dims:
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    values = np.insert(values, 1, np.nanmedian(values[1:], axis=0), axis=0)
                sites += [MEDIAN, *self.index.sites]
            labels = [sites, range(values.shape[1]), self.targets]
            rows = pd.MultiIndex.from_product(labels, names=["site", "lead", "variable"]).to_frame(index=False)
            yield rows.assign(metric=metric, value=values.ravel())


def as_dataset(scores: pd.DataFrame) -> xr.Dataset:
    """One split's rows, with a variable for each metric. Lead 0 stands for all leads, and maps have no `site`."""
    keys = ["forecast", "variable", *["site"] * bool((scores["site"] != "").any()), "lead"]
    table = scores.assign(lead=scores["lead"].fillna(0).astype(int)).pivot(index=keys, columns="metric", values="value")
    return table.to_xarray().assign_attrs(split=scores["split"].iloc[0])


def overall(scores: pd.DataFrame, split: str, metric: str) -> pd.DataFrame:
    """A metric over all leads and sites, as a table of variables by forecasts."""
    chosen = scores[(scores["split"] == split) & (scores["metric"] == metric) & scores["lead"].isna()]
    return chosen[chosen["site"] == ""].pivot(index="variable", columns="forecast", values="value")


def validation_score(scores: pd.DataFrame) -> float:
    """Return the model's validation RMSE as a share of the climatology's, averaged over the targets.

    Unlike the loss, it means the same whatever a run's loss, transforms and weights are. Where the climatology has no
    error at all, as of a constant target, it is the RMSE itself.
    """
    rmse = overall(scores, "val", "rmse")
    shares = (rmse["model"] / rmse["climatology"])[rmse["climatology"] > 0]
    return float((shares if len(shares) else rmse["model"]).mean())
