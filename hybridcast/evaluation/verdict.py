"""Whether a model beats its baselines, by how much, and how surely.

A forecast's error is the one that the tables show: over all leads, weighted by area on maps, and the median over sites.
Errors at neighbouring times are alike, so intervals come from the circular block bootstrap (Politis and Romano 1992).
It resamples time in blocks, and every site, cell and lead goes with its time.

The median error of many sites is only that of a middling one, so there each site is compared by itself.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from hybridcast.core.errors import listing
from hybridcast.core.score_rows import ERROR_LABELS

CONFIDENCE = 0.95
RESAMPLES = 2000
MIN_BLOCKS = 5
# With at least this many sites, the model is compared with each baseline site by site.
MANY_SITES = 10
# Two errors that agree to this many digits count as equal. For example, an untrained model differs from persistence
# only by rounding.
DIGITS = 5
METRIC_LABELS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "chrf": "chrF"}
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
        """The interval in words, to follow `size`. It says "lower" and "higher" only if it includes zero."""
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
        return [
            name
            for name, (model, baseline) in self.errors.items()
            if (self.gains[name].value < 0 if name in self.gains else model > baseline)
        ]

    @property
    def margin(self) -> float:
        """The overall gain, by which baselines are ranked.

        If an error of 0 leaves the gain undefined, this is −∞ for a loss, 0 for a tie and 1 for a win.
        """
        if self.overall:
            return self.overall.value
        if self.lost:
            return -math.inf
        return 0.0 if all(baseline == 0 for _, baseline in self.errors.values()) else 1.0

    @property
    def claim(self) -> str:
        """The verb of the verdict, such as "beats" or "loses to". It claims no more than the interval supports."""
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
    paired_sites: int = 0  # The number of sites, if the gains are the medians of each one's own.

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
        """Yield the sentences that follow the headline. The last one compares the model with the other baselines."""
        best, *others = self.by_metric[metric]
        if self.paired_sites and best.overall:
            yield f"Each of the {self.paired_sites:,} sites is compared by itself, and the percentages are medians."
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
    """Return the length of the bootstrap's blocks.

    √steps balances the blocks' length against their number. A block is never shorter than `memory`, the number of steps
    whose errors are known to be related.
    """
    return max(round(math.sqrt(steps)), memory, 1)


def resampled_counts(steps: int, block: int) -> np.ndarray:
    """Draw the bootstrap's resamples, as a (resample, step) matrix that counts how often each holds each step.

    Multiplying this matrix by a series gives the series' sum in every resample.
    """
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
