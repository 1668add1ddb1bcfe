"""Whether a model beats its baselines, by how much, and how surely.

A forecast's error is the one that the tables show: over all leads, weighted by area on maps, and the median over sites.
Errors at neighbouring times are alike, so intervals come from the circular block bootstrap (Politis and Romano 1992).
It resamples time in blocks, and every site, cell and lead goes with its time.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import compress
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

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
# Very many sites get fewer runs, down to MIN_BINS, so that an array by time or by resample holds about MAX_VALUES.
MIN_BINS, MAX_VALUES = 64, 2**20
# Errors that agree to this many digits differ by rounding, as an untrained model's and persistence's do.
DIGITS = 5
METRIC_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "chrf": "chrF"}
ERROR_LABELS = {"accuracy": "error rate", "chrf": "shortfall from a chrF of 100"}
CLAIMS = {"better": "beats", "worse": "loses to", "unclear": "is not clearly different from"}


def metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric, metric.upper())


class Gain(NamedTuple):
    """The share by which the model's error is below a baseline's. Its bounds are NaN where the record is too short."""

    value: float
    lower: float
    upper: float

    @classmethod
    def between(cls, error: float, baseline: float) -> "Gain":
        """Return the plain difference of two errors, which leaves chance out of account."""
        share = round(1 - error / baseline, DIGITS)
        return cls(share, share, share)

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
        """The interval in words. It has no sign, and is on the side of `size` unless it says otherwise."""
        return self.interval if self.outcome == "unclear" else self.interval.rpartition(" ")[0]

    @property
    def interval(self) -> str:
        """The interval, with the side on which the model's error lies. It is empty if the bounds are unknown."""
        if math.isnan(self.lower):
            return ""
        if self.outcome == "better":
            return f"{self.lower:,.1%} to {self.upper:,.1%} lower"
        if self.outcome == "worse":
            return f"{-self.upper:,.1%} to {-self.lower:,.1%} higher"
        return f"{abs(self.upper):,.1%} lower to {abs(self.lower):,.1%} higher"


class Comparison(NamedTuple):
    """The model against one baseline, by one metric, over all leads and sites."""

    metric: str
    baseline: str
    errors: dict[str, tuple[float, float]]  # By variable: the model's, and the baseline's.
    gains: dict[str, Gain]  # Of the variables for which both have some error.
    overall: Gain | None = None  # From the geometric mean of those variables' ratios of errors.
    wins: tuple[int, int] | None = None  # With several sites: in how many series the model is better, of how many.

    @property
    def error_label(self) -> str:
        return ERROR_LABELS.get(self.metric, self.metric.upper())

    @property
    def lost(self) -> list[str]:
        return [name for name, (model, baseline) in self.errors.items() if model > baseline * (1 + 10**-DIGITS)]

    @property
    def margin(self) -> float:
        """The overall gain or, where errors of 0 leave none, a value that ranks the baseline as it would."""
        if self.overall:
            return self.overall.value
        if self.lost:
            return -math.inf
        return 0.0 if all(baseline == 0 for _, baseline in self.errors.values()) else 1.0

    @property
    def claim(self) -> str:
        """The verb that stands between the model and the baseline. It says no more than the interval does."""
        if self.margin == 0:
            return "is level with"
        if not self.overall:
            return CLAIMS["better" if self.margin > 0 else "worse"]
        if self.overall.bounds:
            return CLAIMS[self.overall.outcome]
        return "seems to beat" if self.margin > 0 else "seems to lose to"


class Verdict(NamedTuple):
    """The comparisons of the model with all its baselines."""

    comparisons: tuple[Comparison, ...]
    size: int
    block: int
    unit: str = "steps"  # What `size` and the bootstrap's `block` count.
    advice: str = ""  # What to try instead, if the model loses.

    @property
    def by_metric(self) -> dict[str, list[Comparison]]:
        """Each metric's comparisons, from the best baseline to the worst."""
        metrics = dict.fromkeys(each.metric for each in self.comparisons)
        ranked = sorted(self.comparisons, key=lambda each: each.margin)
        return {metric: [each for each in ranked if each.metric == metric] for metric in metrics}

    @property
    def has_intervals(self) -> bool:
        return any(gain.interval for each in self.comparisons for gain in (each.overall, *each.gains.values()) if gain)

    def baselines(self, metric: str) -> list[str]:
        """Name the baselines that are compared by a metric, from the best to the worst."""
        return [each.baseline for each in self.by_metric[metric]]

    def headline(self, metric: str) -> str:
        """Say in one sentence how the model fares against the best baseline."""
        best = self.by_metric[metric][0]
        flawless = ", which has no error at all" if best.margin <= 0 and not best.overall else ""
        return f"By {metric_label(metric)} the model {best.claim} the best baseline, {best.baseline}{flawless}."

    def uncertainty(self, gain: Gain) -> str:
        return f"{CONFIDENCE:.0%} interval: {gain.bounds}" if gain.bounds else f"too few {self.unit} for an interval"

    def details(self, metric: str) -> Iterator[str]:
        """Yield the sentences that follow the gain over the best baseline, the last of which is on the others."""
        best, *others = self.by_metric[metric]
        if len(best.gains) > 1:
            yield f"That is the geometric mean over {len(best.gains)} variables."
        if best.wins:
            series = "sites" if len(best.errors) == 1 else "pairs of a site and a variable"
            yield f"The model is better than {best.baseline} at {best.wins[0]:,} of {best.wins[1]:,} {series}."
        claims = []
        for each in others:
            if gain := each.overall:
                doubt = " (may be chance)" if gain.value and gain.bounds and gain.outcome == "unclear" else ""
                claims.append(f"{gain.size} {each.baseline}{doubt}")
        if claims:
            yield f"The model's {best.error_label} is {in_words(claims)}."

    def advised(self, rivals: Collection[str], may_blend: bool) -> "Verdict":
        """Return the verdict with advice, if any of the `rivals`, which a user can train as models, scores better."""
        ranked = (each for comparisons in self.by_metric.values() for each in comparisons)
        winners = dict.fromkeys(each.baseline for each in ranked if each.baseline in rivals and each.margin < 0)
        if not winners:
            return self
        choices = " or ".join(f"model={name}" for name in winners)
        blend = ", or model=auto, which blends networks with such baselines" if may_blend else ""
        return self._replace(advice=f"Try {choices}{blend}.")

    def defeats(self) -> list[str]:
        """Return a sentence for each metric by which the model loses for one of several variables."""
        sentences = []
        for metric, comparisons in self.by_metric.items():
            winners = defaultdict(list)
            for each in comparisons:
                if len(each.errors) > 1 and (lost := each.lost):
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


def resampled_counts(steps: int, block: int) -> np.ndarray:
    """Return how often each resample holds each step, as a (resample, step) matrix that turns series into sums."""
    counts, resamples = np.zeros((RESAMPLES, steps)), np.arange(RESAMPLES)[:, None]
    for starts in np.random.default_rng(0).integers(steps, size=(round(steps / block), RESAMPLES)):
        counts[resamples, (starts[:, None] + np.arange(block)) % steps] += 1
    return counts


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
    """Each forecast's weighted errors, summed by valid time and site, from which the verdict is reached."""

    def __init__(self, index: Index, windows: Windows) -> None:
        self.targets, self.leads = index.roles.targets, windows.spec.lead_count
        self.times = np.unique(index.times[windows.scored_rows(len(index.times))])
        self.sites = np.unique(index.site_of[windows.first])
        bins = min(MAX_BINS, max(MIN_BINS, MAX_VALUES // (len(self.sites) * len(self.targets) or 1)))
        self.per_bin = math.ceil(len(self.times) / bins) or 1
        shape = math.ceil(len(self.times) / self.per_bin), len(self.sites), len(self.targets)
        self.sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(shape))

    def add(self, metric: str, forecast: str, times: np.ndarray, sites: np.ndarray, sums: np.ndarray) -> None:
        """Add (batch, time, target) sums at (batch, time) valid times and (batch,) sites.

        The metric "weight" counts what is scored.
        """
        bins = np.searchsorted(self.times[:-1], times) // self.per_bin
        np.add.at(self.sums[metric, forecast], (bins, np.searchsorted(self.sites, sites)[:, None]), sums)

    def verdict(self) -> Verdict:
        weights = self.sums["weight", "model"]
        observed = weights.any((1, 2))
        steps = int(observed.sum())
        block = block_length(steps, math.ceil(self.leads / self.per_bin))
        counts = np.zeros((1 + RESAMPLES, len(weights)))
        counts[0], counts[1:, observed] = 1, resampled_counts(steps, min(block, steps))
        pieces = np.array_split(counts, min(RESAMPLES, math.ceil(len(counts) * weights[0].size / MAX_VALUES)))
        comparisons = []
        for metric in POWERS:
            ignored = () if metric == "crps" else spread_only_baselines()
            names = [name for summed, name in self.sums if summed == metric and name not in ignored]
            errors = {name: np.concatenate([self._errors(metric, name, each) for each in pieces]) for name in names}
            for name in names[1:]:
                comparisons.append(self._compare(metric, name, errors["model"], errors[name], round(steps / block)))
        return Verdict(tuple(comparisons), len(self.times), block * self.per_bin)

    def _errors(self, metric: str, forecast: str, counts: np.ndarray) -> np.ndarray:
        """Return a forecast's (resample, target) median error over the sites, for (resample, time) counts."""
        sums, weights = (np.tensordot(counts, self.sums[key], 1) for key in ((metric, forecast), ("weight", "model")))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return np.nanmedian((sums / weights) ** POWERS[metric], axis=1)

    def _compare(self, metric: str, name: str, model: np.ndarray, baseline: np.ndarray, blocks: int) -> Comparison:
        """Compare (resample, target) errors, whose first row is that of the record itself."""
        pairs = zip(self.targets, model[0].tolist(), baseline[0].tolist(), strict=True)
        errors = {target: (own, other) for target, own, other in pairs if not math.isnan(own)}
        comparable = (model[0] > 0) & (baseline[0] > 0)
        if not comparable.any():
            return Comparison(metric, name, errors, {})
        with np.errstate(all="ignore"):
            logs = np.log(model / baseline)[:, comparable]
            shares = (1 - np.exp(np.column_stack([logs, logs.mean(1)]))).round(DIGITS)
        *gains, overall = (Gain(float(each[0]), *interval(each[1:], blocks)) for each in shares.T)
        targets = compress(self.targets, comparable)
        wins = self._wins(metric, name) if len(self.sites) > 1 else None
        return Comparison(metric, name, errors, dict(zip(targets, gains, strict=True)), overall, wins)

    def _wins(self, metric: str, baseline: str) -> tuple[int, int]:
        """Count the series of a site and a target in which the model has the lower error, and all scored ones."""
        own, other = (self.sums[metric, name].sum(0) for name in ("model", baseline))
        scored = self.sums["weight", "model"].any(0) & ~np.isnan(other)
        return int((own < other).sum()), int(scored.sum())
