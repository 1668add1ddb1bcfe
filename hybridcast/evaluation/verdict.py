"""Whether a model beats its baselines, by how much, and how surely.

Errors at neighbouring times are alike, so intervals come from the circular block bootstrap (Politis and Romano 1992).
It resamples time in blocks, and every site, cell and lead goes with its time.
"""

import math
from collections import defaultdict
from itertools import compress
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridcast.core.errors import listing
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.tasks.baselines.base import spread_only_baselines

CONFIDENCE = 0.95
RESAMPLES = 2000
MIN_BLOCKS = 5
# The metrics that verdicts on maps and sites compare. Each is this power of the mean of its one sum.
POWERS = {"rmse": 0.5, "crps": 1.0}
# A longer record is summed into this many runs of steps, which are still far shorter than a block.
MAX_BINS = 2048
# Errors that agree to this many digits differ by rounding, as an untrained model's and persistence's do.
DIGITS = 5
METRIC_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "chrf": "chrF"}
ERROR_LABELS = {"accuracy": "error rate", "chrf": "shortfall from a chrF of 100"}


def metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric, metric.upper())


class Gain(NamedTuple):
    """The share by which the model's error is below a baseline's. Its bounds are NaN where the record is too short."""

    value: float
    lower: float
    upper: float

    @property
    def outcome(self) -> Literal["better", "worse", "unclear"]:
        if self.lower > 0:
            return "better"
        return "worse" if self.upper < 0 else "unclear"

    @property
    def percent(self) -> str:
        return f"{abs(self.value):,.1%}"

    @property
    def size(self) -> str:
        side = "below" if self.value > 0 else "above"
        return f"{self.percent} {side}" if self.value else "level with"

    @property
    def bounds(self) -> str:
        """The interval in words, in the direction of `size`. It is empty if the bounds are unknown."""
        if math.isnan(self.lower):
            return ""
        low, high = (self.lower, self.upper) if self.value >= 0 else (-self.upper, -self.lower)
        return f"{low:z,.1%} to {high:z,.1%}"


class Comparison(NamedTuple):
    """The model against one baseline, by one metric, over all leads and sites."""

    metric: str
    baseline: str
    errors: dict[str, tuple[float, float]]  # By variable: the model's, and the baseline's.
    gains: dict[str, Gain]  # Of the variables for which both have some error.
    overall: Gain | None = None  # From the geometric mean of those variables' ratios of errors.

    @property
    def error_label(self) -> str:
        return ERROR_LABELS.get(self.metric, self.metric.upper())

    @property
    def lost(self) -> list[str]:
        return [name for name, (model, baseline) in self.errors.items() if model > baseline * (1 + 10**-DIGITS)]


class Verdict(NamedTuple):
    """The comparisons of the model with all its baselines."""

    comparisons: tuple[Comparison, ...]
    size: int
    block: int
    unit: str = "steps"  # What `size` and the bootstrap's `block` count.

    @property
    def by_metric(self) -> dict[str, list[Comparison]]:
        metrics = dict.fromkeys(each.metric for each in self.comparisons)
        return {metric: [each for each in self.comparisons if each.metric == metric] for metric in metrics}

    def defeats(self) -> list[str]:
        """Return a sentence for each metric by which a baseline forecasts some variable better than the model."""
        sentences = []
        for metric, comparisons in self.by_metric.items():
            winners = defaultdict(list)
            for each in comparisons:
                if lost := each.lost:
                    names = f"all {len(lost)} variables" if len(lost) == len(each.errors) > 2 else listing(lost)
                    if all(name in each.gains and each.gains[name].upper >= 0 for name in lost):
                        names += ", though that may be chance"
                    winners[names].append(each.baseline)
            if winners:
                parts = [f"than {in_words(baselines)} for {names}" for names, baselines in winners.items()]
                sentences.append(f"By {metric_label(metric)} the model is worse {'; and '.join(parts)}.")
        return sentences


def in_words(items: list[str]) -> str:
    """Join items as in "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def block_length(steps: int, memory: int) -> int:
    """Return √steps, which balances the length of blocks against their number, or the `memory` of linked steps."""
    return max(round(math.sqrt(steps)), memory, 1)


def resampled_sums(series: np.ndarray, block: int) -> np.ndarray:
    """Return the (resample, ...) sums over time of (time, ...) series, all of which are resampled at the same times."""
    steps = len(series)
    # Differences of a running sum would lose every block after one huge error.
    blocks = sliding_window_view(np.concatenate([series, series[: block - 1]]), block, axis=0).sum(-1)
    starts = np.random.default_rng(0).integers(steps, size=(round(steps / block), RESAMPLES))
    return sum((blocks[each] for each in starts), np.zeros((RESAMPLES, *series.shape[1:])))


def interval(resampled: np.ndarray, blocks: int) -> tuple[float, float]:
    """Return percentiles of a resampled statistic, widened by Student's t for few blocks (Hesterberg 2015)."""
    known = resampled[np.isfinite(resampled)]
    if blocks < MIN_BLOCKS or len(known) < CONFIDENCE * len(resampled):
        return math.nan, math.nan
    z, freedom = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), blocks - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Cornish and Fisher
    tail = NormalDist().cdf(-t * math.sqrt(blocks / freedom))
    lower, upper = np.quantile(known, [tail, 1 - tail])
    return float(lower), float(upper)


class ErrorSeries:
    """Each forecast's weighted errors, summed by valid time, from which the verdict on maps or sites is reached."""

    def __init__(self, index: Index, windows: Windows) -> None:
        self.targets, self.leads = index.roles.targets, windows.spec.lead_count
        self.times = np.unique(index.times[windows.scored_rows(len(index.times))])
        self.per_bin = math.ceil(len(self.times) / MAX_BINS) or 1
        shape = math.ceil(len(self.times) / self.per_bin), len(self.targets)
        self.sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(shape))

    def add(self, metric: str, forecast: str, times: np.ndarray, sums: np.ndarray) -> None:
        """Add (batch, time, target) sums at (batch, time) valid times. The metric "weight" counts what is scored."""
        np.add.at(self.sums[metric, forecast], np.searchsorted(self.times[:-1], times) // self.per_bin, sums)

    def verdict(self) -> Verdict:
        observed = self.sums["weight", "model"].sum(1) > 0
        block = block_length(int(observed.sum()), math.ceil(self.leads / self.per_bin))
        comparisons = [
            self._compare(metric, name, observed, block)
            for metric in POWERS
            for summed, name in self.sums
            if summed == metric and name != "model" and (metric == "crps" or name not in spread_only_baselines())
        ]
        return Verdict(tuple(comparisons), len(self.times), block * self.per_bin)

    def _compare(self, metric: str, baseline: str, observed: np.ndarray, block: int) -> Comparison:
        pair = np.stack([self.sums[metric, "model"], self.sums[metric, baseline]], axis=-1)[observed]
        totals, weights = pair.sum(0), self.sums["weight", "model"].sum(0)
        errors = {
            name: tuple((total / weight) ** POWERS[metric])
            for name, total, weight in zip(self.targets, totals, weights, strict=True)
            if weight > 0
        }
        comparable = (totals > 0).all(1)
        if not comparable.any():
            return Comparison(metric, baseline, errors, {})
        sums = np.concatenate([totals[None], resampled_sums(pair, min(block, len(pair)))])[:, comparable]
        with np.errstate(all="ignore"):
            logs = POWERS[metric] * np.log(sums[..., 0] / sums[..., 1])
            shares = (1 - np.exp(np.column_stack([logs, logs.mean(1)]))).round(DIGITS)
        *gains, overall = (Gain(float(each[0]), *interval(each[1:], round(len(pair) / block))) for each in shares.T)
        names = compress(self.targets, comparable)
        return Comparison(metric, baseline, errors, dict(zip(names, gains, strict=True)), overall)
