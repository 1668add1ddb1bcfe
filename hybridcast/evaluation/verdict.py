"""Whether a model beats its baselines, by how much, and how surely."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.errors import listing
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.scores.bootstrap import block_length, interval, resampled_sums
from hybridcast.tasks.baselines.base import spread_only_baselines

# A longer record is summed into so many runs of steps, which are still far shorter than a block.
MOST_BINS = 2048
# Errors that agree to so many digits differ by rounding, as an untrained model's and persistence's do.
DIGITS = 5
METRIC_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "chrf": "chrF"}
ERROR_LABELS = {"accuracy": "error rate", "chrf": "shortfall from a chrF of 100"}


def metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric, metric.upper())


def error_label(metric: str) -> str:
    """Name the error that a verdict by this metric compares."""
    return ERROR_LABELS.get(metric, metric.upper())


def percent(share: float) -> str:
    return f"{share:z,.1%}"


@dataclass(frozen=True)
class Gain:
    """The share by which the model's error is below a baseline's. Its bounds are NaN where the record is too short."""

    value: float
    lower: float
    upper: float

    @property
    def outcome(self) -> Literal["better", "worse", "unclear"]:
        return "better" if self.lower > 0 else "worse" if self.upper < 0 else "unclear"

    @property
    def size(self) -> str:
        side = "below" if self.value > 0 else "above"
        return f"{percent(abs(self.value))} {side}" if self.value else "level with"

    @property
    def bounds(self) -> str:
        """In the direction of `size`; empty if there are none."""
        if math.isnan(self.lower):
            return ""
        ends = (self.lower, self.upper) if self.value >= 0 else (-self.upper, -self.lower)
        return " to ".join(map(percent, ends))


@dataclass(frozen=True)
class Contest:
    """The model against one baseline, by one metric, over all leads and sites."""

    metric: str
    baseline: str
    errors: dict[str, tuple[float, float]]  # By variable: the model's, and the baseline's.
    gains: dict[str, Gain]  # Of the variables for which both have some error.
    overall: Gain | None = None  # From the geometric mean of those variables' ratios of errors.

    @property
    def lost(self) -> list[str]:
        return [name for name, (own, other) in self.errors.items() if own > other * (1 + 10**-DIGITS)]


@dataclass(frozen=True)
class Verdict:
    contests: tuple[Contest, ...]
    size: int
    block: int
    unit: str = "steps"  # What `size` and the bootstrap's `block` count.

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(contest.metric for contest in self.contests))

    def by(self, metric: str) -> list[Contest]:
        return [contest for contest in self.contests if contest.metric == metric]

    def defeats(self) -> list[str]:
        """A sentence for each metric by which some variable is forecast better without the model."""
        sentences = []
        for metric in self.metrics:
            rivals = defaultdict(list)
            for contest in self.by(metric):
                if lost := contest.lost:
                    whole = len(lost) == len(contest.errors) > 2
                    chance = all(name in contest.gains and contest.gains[name].upper >= 0 for name in lost)
                    names = f"all {len(lost)} variables" if whole else listing(lost)
                    rivals[names + ", though that may be chance" * chance].append(contest.baseline)
            if rivals:
                parts = [f"than {in_words(baselines)} for {lost}" for lost, baselines in rivals.items()]
                sentences.append(f"By {metric_label(metric)} the model is worse {'; and '.join(parts)}.")
        return sentences


def in_words(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


class Tally:
    """An aggregator that sums each forecast's weighted errors by valid time, and reaches the verdict."""

    def __init__(self, index: Index, windows: Windows) -> None:
        self.index, self.targets = index, index.roles.targets
        self.times = np.unique(index.times[windows.scored_rows(len(index.times))])
        self.per_bin = math.ceil(len(self.times) / MOST_BINS)
        self.memory = windows.spec.lead_count
        self.area = torch.tensor(index.domain.weights.ravel(), dtype=torch.float64)
        shape = math.ceil(len(self.times) / self.per_bin), len(self.targets)
        self.spread_only = spread_only_baselines()
        self.weights = torch.zeros(shape, dtype=torch.float64)
        self.sums: dict[str, dict[str, Tensor]] = defaultdict(lambda: defaultdict(self.weights.new_zeros(shape).clone))

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        truth = batch.truth
        any_distribution = any(each.distribution for each in predictions.values())
        times = self.index.times.take(batch.rows.ravel(), mode="clip")
        bins = torch.from_numpy(np.searchsorted(self.times[:-1], times) // self.per_bin)

        def add(sums: Tensor, values: Tensor, power: int = 1) -> None:
            # A step at a time, a large map needs no float64 copy of its whole forecast.
            cells = values.reshape(len(bins), len(self.targets), -1).split(max(1, 2**20 // truth[0, 0].numel()))
            sums.index_add_(
                0, bins, torch.cat([(each.double() ** power).nan_to_num_(0.0) @ self.area for each in cells])
            )

        add(self.weights, ~truth.isnan())
        for name, prediction in predictions.items():
            errors = (prediction.values - truth).abs_()
            if name not in self.spread_only:
                add(self.sums["rmse"][name], errors, power=2)
            if any_distribution:
                distribution = prediction.distribution
                add(self.sums["crps"][name], distribution.crps(truth) if distribution else errors)

    def compute(self) -> Verdict:
        observed = self.weights.sum(1).numpy() > 0
        weights, bins = self.weights.sum(0).numpy(), int(observed.sum())
        block = block_length(bins, math.ceil(self.memory / self.per_bin))
        contests = []
        for metric, sums in self.sums.items():
            power = 0.5 if metric == "rmse" else 1.0
            for baseline in list(sums)[1:]:
                pair = torch.stack([sums["model"], sums[baseline]], dim=-1).numpy()[observed]
                totals = pair.sum(0)
                errors = {
                    name: ((own / weight) ** power, (other / weight) ** power)
                    for name, (own, other), weight in zip(self.targets, totals, weights, strict=True)
                    if weight > 0
                }
                comparable = (totals > 0).all(1)
                gains = _gains(pair[:, comparable], power, block) if comparable.any() else []
                names = [name for name, kept in zip(self.targets, comparable, strict=True) if kept]
                contests.append(Contest(metric, baseline, errors, dict(zip(names, gains, strict=False)), *gains[-1:]))
        return Verdict(tuple(contests), len(self.times), block * self.per_bin)


def _gains(pair: np.ndarray, power: float, block: int) -> list[Gain]:
    """From (time, variable, 2) sums of the model and a baseline: each variable's gain, and last the overall one."""
    sums = np.concatenate([pair.sum(0, keepdims=True), resampled_sums(pair, min(block, len(pair)))])
    with np.errstate(all="ignore"):
        logs = power * np.log(sums[..., 0] / sums[..., 1])
        gains = (1 - np.exp(np.column_stack([logs, logs.mean(1)]))).round(DIGITS)
    return [Gain(float(each[0]), *interval(each[1:], round(len(pair) / block))) for each in gains.T]
