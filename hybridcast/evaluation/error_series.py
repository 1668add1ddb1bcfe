"""The errors of maps and sites by time, and their resampling into a verdict."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np

from hybridcast.data.store import Index
from hybridcast.data.windows import Windows
from hybridcast.evaluation.verdict import (
    DIGITS,
    MANY_SITES,
    RESAMPLES,
    Comparison,
    Gain,
    Verdict,
    block_length,
    interval,
    resampled_counts,
)
from hybridcast.tasks.baselines.base import spread_only_baselines

# The metrics that a verdict compares on maps and sites. Each is the mean of one accumulated sum, raised to this power:
# the RMSE is the root of the mean squared error.
POWERS = {"rmse": 0.5, "crps": 1.0}
# Errors are summed into at most this many bins of consecutive steps. A bin is still far shorter than a block of the
# bootstrap.
MAX_BINS = 2048
# With very many sites there are fewer bins, down to MIN_BINS, so that each array holds about MAX_VALUES values.
MIN_BINS, MAX_VALUES = 64, 2**20
Errors = dict[str, np.ndarray]  # Each forecast's, as (resample, site, target).


def compared_sites(index: Index, windows: Windows) -> np.ndarray:
    """Return the site to which each window belongs in a verdict. On maps, all trajectories count as one site."""
    return (index.model_site_of if index.domain.dims else index.site_of)[windows.first]


class ErrorSeries:
    """Each forecast's weighted errors, summed by valid time and site, from which the verdict is reached."""

    def __init__(self, index: Index, windows: Windows) -> None:
        self.targets, self.leads = index.roles.targets, windows.spec.lead_count
        self.times = np.unique(index.times[windows.scored_rows(len(index.times))])
        self.sites = np.unique(compared_sites(index, windows))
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
        comparisons = [each for metric in POWERS for each in self._comparisons(metric, counts, round(steps / block))]
        return Verdict(tuple(comparisons), len(self.times), block * self.per_bin)

    def _comparisons(self, metric: str, counts: np.ndarray, blocks: int) -> Iterator[Comparison]:
        """Compare the model with each baseline, for (resample, time) counts whose first row is the record itself."""
        ignored = () if metric == "crps" else spread_only_baselines()
        names = [name for summed, name in self.sums if summed == metric and name not in ignored]
        if not names:
            return
        pieces = math.ceil(RESAMPLES * len(self.sites) * len(self.targets) / MAX_VALUES)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            errors = self._errors(metric, names, counts[:1])
            ratios = [self._ratios(errors)]
            for seed, piece in enumerate(np.array_split(counts[1:], min(RESAMPLES, pieces))):
                ratios.append(self._ratios(self._resampled(self._errors(metric, names, piece), seed)))
            medians = {name: np.nanmedian(each[0], axis=0).tolist() for name, each in errors.items()}
        for name in names[1:]:
            pairs = zip(self.targets, medians["model"], medians[name], strict=True)
            by_target = {target: (own, other) for target, own, other in pairs if not math.isnan(own)}
            resampled = np.concatenate([each[name] for each in ratios])
            yield self._compare(Comparison(metric, name, by_target, {}), resampled, blocks)

    def _errors(self, metric: str, names: list[str], counts: np.ndarray) -> Errors:
        weights = np.tensordot(counts, self.sums["weight", "model"], 1)
        return {name: (np.tensordot(counts, self.sums[metric, name], 1) / weights) ** POWERS[metric] for name in names}

    def _resampled(self, errors: Errors, seed: int) -> Errors:
        """Return the errors unchanged, since only time is resampled here. A subclass resamples the sites too."""
        return errors

    def _ratios(self, errors: Errors) -> dict[str, np.ndarray]:
        """Return the (resample, target) logarithms of the model's error as a multiple of each baseline's."""
        logs = {name: np.log(np.nanmedian(each, axis=1)) for name, each in errors.items()}
        return {name: logs["model"] - each for name, each in logs.items() if name != "model"}

    def _compare(self, comparison: Comparison, ratios: np.ndarray, blocks: int) -> Comparison:
        """Add the gains to a comparison, from (resample, target) `_ratios` whose first row is the record's own."""
        comparable = np.isfinite(ratios[0])
        if not comparable.any():
            return comparison
        with np.errstate(all="ignore"):
            logs = ratios[:, comparable]
            shares = (1 - np.exp(np.column_stack([logs, logs.mean(1)]))).round(DIGITS)
        *gains, overall = (Gain(float(each[0]), *interval(each[1:], blocks)) for each in shares.T)
        targets = compress(self.targets, comparable)
        wins = self._wins(comparison.metric, comparison.baseline) if len(self.sites) > 1 else None
        return comparison._replace(gains=dict(zip(targets, gains, strict=True)), overall=overall, wins=wins)

    def _wins(self, metric: str, baseline: str) -> tuple[int, int]:
        """Count the series of a site and a target in which the model has the lower error, and all scored ones."""
        own, other = (self.sums[metric, name].sum(0) for name in ("model", baseline))
        scored = self.sums["weight", "model"].any(0) & ~np.isnan(other)
        return int((own < other).sum()), int(scored.sum())


class PairedErrorSeries(ErrorSeries):
    """The errors at many sites. A gain is the median of the sites' own gains, and the sites are resampled too."""

    def verdict(self) -> Verdict:
        return super().verdict()._replace(paired_sites=int(self.sums["weight", "model"].any((0, 2)).sum()))

    def _resampled(self, errors: Errors, seed: int) -> Errors:
        resamples, sites, _ = errors["model"].shape
        drawn = np.random.default_rng(seed).integers(sites, size=(resamples, sites))
        return {name: each[np.arange(resamples)[:, None], drawn] for name, each in errors.items()}

    def _ratios(self, errors: Errors) -> dict[str, np.ndarray]:
        own = errors["model"]
        return {name: np.nanmedian(np.log(own / each), axis=1) for name, each in errors.items() if name != "model"}


def error_series(index: Index, windows: Windows) -> ErrorSeries:
    many = len(np.unique(compared_sites(index, windows))) >= MANY_SITES
    return (PairedErrorSeries if many else ErrorSeries)(index, windows)
