"""The scores by start month, season and region, and those of indices that are means of the forecast maps.

Shapes: b batch, t future steps, c variables, g groups.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.indices import box_mean
from hybridcast.data.regions import scored_indices, scored_regions
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.table import COLUMNS, Predictions, ScoredBatch
from hybridcast.scores.distributions import Members
from hybridcast.scores.metrics import Case, Metric, metrics_for
from hybridcast.scores.metrics.correlation import ACC, SERIES_R
from hybridcast.scores.sums import Fields, Moments, Sum, Totals, sum_batch, weight
from hybridcast.tasks.model import Prediction

GROUPINGS = START_MONTH, SEASON, REGION = "start_month", "season", "region"
SEASONS = ("DJF", "MAM", "JJA", "SON")
METRICS = ("rmse", "mae", "bias", "crps")
WHOLE = ""  # The grouping that has all values in its one group.


def columns_by(grouping: str) -> list[str]:
    """Return the columns of scores.csv, with the grouping's in the place of the site."""
    return [grouping if name == "site" else name for name in COLUMNS]


class GroupedScores:
    """The sums from which each forecast's scores of some `variables` are computed, for each grouping.

    Each sum is a (g, lead, c) tensor. The `weights` are (cell, 1 + region): the first column weights the whole domain,
    and each later column weights one region of a map.
    """

    def __init__(self, index: Index, data: DataSettings, variables: Sequence[str], weights: Tensor) -> None:
        self.index, self.data, self.variables, self.weights = index, data, variables, weights
        self.metrics: dict[str, list[Metric]] = {}
        self.sums: dict[tuple[str, str], dict[Sum, Tensor]] = defaultdict(dict)

    def choose_metrics(self, predictions: Predictions) -> None:
        """Choose each forecast's metrics. Only a single series gets `r`, since pooling places would inflate it."""
        any_distribution = any(each.distribution for each in predictions.values())
        is_one_series = len(self.weights) == len(self.index.model_sites) == 1
        for name, prediction in predictions.items():
            found = metrics_for(Case(self.index, self.data, prediction.distribution, any_distribution))
            chosen = [each for each in found.values() if isinstance(each, Metric) and each.name in METRICS]
            self.metrics[name] = [*chosen, ACC, *([SERIES_R] if is_one_series else [])]

    def add(self, truth: Tensor, predictions: Predictions, groups: Mapping[str, Tensor], leads: int) -> None:
        """Add a batch, given the (b, t, g) marks of the groups that each of its steps is in."""
        if not self.metrics:
            self.choose_metrics(predictions)
        climatology = predictions["climatology"].values
        for name, prediction in predictions.items():
            fields = Fields(prediction.values, truth, climatology, prediction.distribution, self.weights, {})
            needed = {weight, *(each for metric in self.metrics[name] for each in metric.sums)}
            for each, values in sum_batch(needed, fields).items():
                for grouping, marks in groups.items():
                    by_cells = grouping == REGION and values.shape[3] > 1
                    sums = torch.einsum("btg,btcg->gtc", marks, values[..., 1:] if by_cells else values[..., :1])
                    totals = self.sums[grouping, name]
                    totals[each] = totals.get(each, 0) + sums.sum_to_size(len(sums), leads, sums.shape[2])

    def rows(self, grouping: str, labels: Sequence[object], has_leads: bool) -> pd.DataFrame:
        """Return the scores of one grouping, whose lead 0 is over all leads. An undefined score has no row."""
        frames = []
        for name, metrics in self.metrics.items():
            sums = {
                each: (torch.cat([values.sum(1, keepdim=True), values], dim=1) if has_leads else values).numpy()
                for each, values in self.sums[grouping, name].items()
            }
            totals = Totals(sums, Moments(*np.zeros((len(Moments._fields), 0))), np.ones(len(self.variables)))
            keys = [labels, range(sums[weight].shape[1]), self.variables]
            rows = pd.MultiIndex.from_product(keys, names=[grouping, "lead", "variable"]).to_frame(index=False)
            with np.errstate(all="ignore"):
                scores = {each.name: each.formula(totals).ravel() for each in metrics}
            frames += [rows.assign(forecast=name, metric=key, value=each) for key, each in scores.items()]
        table = pd.concat(frames, ignore_index=True)
        return table[np.isfinite(table["value"])]


class Breakdown:
    """An aggregator of the scores within each group of starts, of valid times or of places. Sites are pooled."""

    def __init__(self, index: Index, windows: Windows, split: str, data: DataSettings) -> None:
        self.index, self.window, self.split = index, windows.spec, split
        self.regions, self.indices = scored_regions(index, data), scored_indices(index, data)
        self.month_of = TimeAxis(index.time_axis.calendar, months=1).ordinals(index.distinct_times) % 12
        self.labels: dict[str, Sequence[object]] = {WHOLE: [""]}
        # A grouping with only one group is left out, because its scores would repeat those of scores.csv.
        if self.window.horizon and np.ptp(self.months(windows.last_seen)):
            self.labels[START_MONTH] = range(1, 13)
        if np.ptp(self.seasons(np.flatnonzero(windows.scored_rows(len(index.times))))):
            self.labels[SEASON] = SEASONS
        if self.regions:
            self.labels[REGION] = list(self.regions)
        area = index.domain.weights.astype(np.float64)
        masks = [True, *(self.regions.values() if index.domain.dims else ())]
        weights = torch.from_numpy(np.stack([np.ravel(area * mask) for mask in masks], axis=1))
        self.of_targets = GroupedScores(index, data, index.roles.targets, weights)
        self.of_indices = GroupedScores(index, data, list(self.indices), weights.new_ones(1, 1))

    def months(self, rows: np.ndarray) -> np.ndarray:
        """Return the month of each row, from 0. A row beyond the end counts as the last."""
        times = self.index.times.take(rows, mode="clip")
        return self.month_of.take(np.searchsorted(self.index.distinct_times, times), mode="clip")

    def seasons(self, rows: np.ndarray) -> np.ndarray:
        return (self.months(rows) + 1) % 12 // 3

    def groups(self, windows: Windows) -> dict[str, Tensor]:
        """Mark the (b, t, g) groups of each step."""
        marks = {
            WHOLE: np.ones(1),
            START_MONTH: np.eye(12)[self.months(windows.last_seen[:, None])],
            SEASON: np.eye(len(SEASONS))[self.seasons(windows.future_rows)],
            REGION: np.ones(len(self.regions)),
        }
        if self.regions and not self.index.domain.dims:
            marks[REGION] = np.transpose([*self.regions.values()])[self.index.site_of[windows.first, None]]
        shape = windows.future_rows.shape
        return {name: torch.from_numpy(marks[name]).double().expand(*shape, -1) for name in self.labels}

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        groups, leads = self.groups(batch.windows), self.window.lead_count
        if len(groups) > 1:
            self.of_targets.add(batch.truth, predictions, groups, leads)
        if self.indices:
            missing = batch.truth.isnan()
            means = {name: self.index_prediction(each, missing) for name, each in predictions.items()}
            self.of_indices.add(self.index_values(batch.truth, missing), means, groups, leads)

    def index_values(self, maps: Tensor, missing: Tensor) -> Tensor:
        """Average (..., b, t, target, *space) maps into (..., b, t, index), over the cells that have a truth."""
        maps, dim = maps.masked_fill(missing, torch.nan), -1 - len(self.index.domain.dims)
        means = [box_mean(maps.select(dim, each.channel).numpy(), each.weights) for each in self.indices.values()]
        return torch.from_numpy(np.stack(means, axis=-1))

    def index_prediction(self, prediction: Prediction, missing: Tensor) -> Prediction:
        """Turn a forecast of maps into a forecast of the indices.

        Each member of an ensemble gets its own index. Quantiles are dropped, because the quantiles of single cells
        don't determine the quantiles of their mean.
        """
        members = prediction.distribution
        of_members = type(members)(self.index_values(members.values, missing)) if isinstance(members, Members) else None
        return Prediction(self.index_values(prediction.values, missing), of_members)

    def compute(self) -> dict[str, pd.DataFrame]:
        """Return a table for each grouping that has several groups, or that `data.regions` asks for."""
        of_times = [self.of_targets, *([self.of_indices] if self.indices else [])]
        groupings = [name for name in self.labels if name != WHOLE]
        return {name: self._table(name, [self.of_targets] if name == REGION else of_times) for name in groupings}

    def index_scores(self) -> pd.DataFrame | None:
        """Return the indices' rows of scores.csv, if there are any."""
        return self._table(WHOLE, [self.of_indices]).set_axis(COLUMNS, axis=1) if self.indices else None

    def _table(self, grouping: str, parts: list[GroupedScores]) -> pd.DataFrame:
        has_leads = "lead_time" in self.window.output_dims
        table = pd.concat([each.rows(grouping, self.labels[grouping], has_leads) for each in parts], ignore_index=True)
        return table.assign(split=self.split, lead=table["lead"].astype("Int64").replace(0, pd.NA))[
            columns_by(grouping)
        ]
