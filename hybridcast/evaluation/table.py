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
from hybridcast.scores.events import EventSums
from hybridcast.scores.metrics import SpreadSums, Sums, map_metrics, site_metrics, spread_metrics, spread_terms, summed
from hybridcast.scores.moments import Moments, merged, merged_along, single_moments

COLUMNS = ["split", "forecast", "variable", "site", "lead", "metric", "value"]
# The sums take a dozen float64 copies of what they are given, so a large map is given in pieces.
PIECE_CELLS = 2**14


def _sum_along(sums: Tensor, dim: int) -> Tensor:
    return sums.sum(dim, keepdim=True)


class ScoreTable:
    def __init__(self, info: DatasetInfo, index: Index, leads: int, terms: EvaluationConfig) -> None:
        self.events = EventSums(index, terms.thresholds, terms.neighbourhoods)
        self.info, self.index, self.by_lead = info, index, not info.window.simulates
        self.targets = info.roles.targets
        self.area = torch.tensor(index.grid.area.ravel() if index.grid else [1.0], dtype=torch.float64)
        fields = len(Sums._fields) + len(SpreadSums._fields)
        shape = (len(index.sites), leads if self.by_lead else 1, len(self.targets))
        self.sums: dict[str, Tensor] = defaultdict(lambda: self.area.new_zeros(*shape, fields))
        self.moments: dict[str, Tensor] = defaultdict(lambda: self.area.new_zeros(*shape, len(Moments._fields)))
        # Of the forecasts that state their uncertainty: the nominal coverage, and the inflation of the variance.
        self.uncertain: dict[str, tuple[float, float]] = {}

    def add(
        self,
        forecasts: dict[str, Tensor],
        truth: Tensor,
        sites: np.ndarray,
        distributions: dict[str, Distribution] | None = None,
    ) -> None:
        """Values are (batch, time, target, *space). `forecasts` has the climatology and distributions' centres."""

        def by_cell(values: Tensor) -> Tensor:
            return values.reshape(*truth.shape[:3], -1)

        for name, forecast in forecasts.items():
            self.events.add(name, forecast, truth, sites, self.by_lead)
            whole = by_cell(forecast), by_cell(truth), by_cell(forecasts["climatology"]), self.area
            pieces = zip(*(each.split(PIECE_CELLS, dim=-1) for each in whole), strict=True)
            sums = torch.stack([summed(*piece) for piece in pieces]).sum(0)
            spreads = sums.new_zeros(len(SpreadSums._fields), *truth.shape[:3])
            if distribution := (distributions or {}).get(name):
                self.uncertain[name] = distribution.nominal, distribution.inflation
                spreads = torch.stack(
                    [by_cell(term).double() @ self.area for term in spread_terms(distribution, truth)]
                )
            sums = torch.cat([sums, spreads.movedim(0, -1)], dim=-1)
            self.sums[name].index_add_(0, torch.from_numpy(sites), sums if self.by_lead else sums.sum(1, keepdim=True))
            if self.index.grid is None:
                self._add_moments(self.moments[name], single_moments(forecast, truth), torch.from_numpy(sites))

    def _add_moments(self, by_site: Tensor, new: Tensor, sites: Tensor) -> None:
        held, groups = sites.unique(return_inverse=True)
        parts = torch.cat([by_site[held], new if self.by_lead else merged_along(new, 1)])
        by_site[held] = merged(parts, torch.cat([torch.arange(len(held)), groups]))

    def rows(self, split: str) -> pd.DataFrame:
        """A score that is undefined, such as the correlation of a constant forecast, has no row."""
        frames = [window.assign(split=split, forecast=name) for name in self.sums for window in self._frames(name)]
        table = pd.concat(frames, ignore_index=True).dropna(subset="value")
        return table.assign(lead=table["lead"].astype("Int64").replace(0, pd.NA))[COLUMNS]

    def _pooled(self, by_site: Tensor, pool: Callable[[Tensor, int], Tensor] = _sum_along) -> np.ndarray:
        """Return (field, site, lead, target) values, with those over all sites and over all leads first."""
        sums = torch.cat([pool(by_site, 1), by_site], dim=1) if self.by_lead else by_site
        if self.index.grid is None:
            sums = torch.cat([pool(sums, 0), sums])
        return sums.movedim(-1, 0).numpy()

    def _frames(self, forecast: str) -> Iterator[pd.DataFrame]:
        metrics = self._metrics(forecast, self._pooled(self.sums[forecast]))
        with np.errstate(invalid="ignore"):
            metrics |= {name: np.divide(*self._pooled(sums)) for name, sums in self.events.sums[forecast].items()}
        if forecast == "model" and self.info.window.boundary:
            metrics["prescribed_rim"] = np.full_like(metrics["rmse"][:, :1], self.info.window.boundary)
        for metric, values in metrics.items():
            sites = [""]
            if self.index.grid is None:
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    values = np.insert(values, 1, np.nanmedian(values[1:], axis=0), axis=0)
                sites += [MEDIAN, *self.index.sites]
            labels = [sites, range(values.shape[1]), self.targets]
            rows = pd.MultiIndex.from_product(labels, names=["site", "lead", "variable"]).to_frame(index=False)
            yield rows.assign(metric=metric, value=values.ravel())

    def _metrics(self, forecast: str, fields: np.ndarray) -> dict[str, np.ndarray]:
        sums, spreads = Sums(*fields[: len(Sums._fields)]), SpreadSums(*fields[len(Sums._fields) :])
        variances = np.array([self.info.statistics[name].variance for name in self.targets])
        with np.errstate(all="ignore"):
            if self.index.grid:
                metrics = map_metrics(sums)
            else:
                metrics = site_metrics(sums, Moments(*self._pooled(self.moments[forecast], merged_along)), variances)
            if forecast in self.uncertain:
                metrics |= spread_metrics(sums, spreads, *self.uncertain[forecast])
            elif self.uncertain:  # A single value's CRPS is its absolute error.
                metrics["crps"] = metrics["mae"]
        return {metric: np.where(np.isfinite(values), values, np.nan) for metric, values in metrics.items()}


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
