"""The metrics of maps and sites. Every file in this package is found, so a new metric is one new file:

    @PointwiseSum
    def cubed_error(points: Points) -> Tensor:
        return points.error**3

    @metric(sums=[cubed_error], suits=at_sites)
    def mce(totals: Totals) -> np.ndarray:
        return totals.mean(cubed_error)

The function's name is the metric's name in scores.csv, where the files come in alphabetical order. A value that is not
finite gets no row. A metric's docstring gives its formula and citation, with f the forecast and o the observation.
"""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridcast.data.store import Index
from hybridcast.scores.distributions import Distribution
from hybridcast.scores.moments import Moments
from hybridcast.scores.sums import PointwiseSum, Sum, weight


class Case(NamedTuple):
    """The data and the forecast for which metrics are chosen."""

    data: Index
    thresholds: Mapping[str, Sequence[float]]
    neighbourhoods: Sequence[int]
    distribution: Distribution | None  # This forecast's, for the first batch.
    any_distribution: bool  # Whether the model or any baseline has one.


def on_maps(case: Case) -> bool:
    return bool(case.data.domain.dims)


def at_sites(case: Case) -> bool:
    return not on_maps(case)


@dataclass(frozen=True)
class Totals:
    """One forecast's sums over all batches, as (site, lead, target) arrays."""

    sums: Mapping[Sum | PointwiseSum, np.ndarray]
    moments: Moments  # These are gathered at sites only.
    training_variance: np.ndarray  # (target,)

    def mean(self, of: Sum | PointwiseSum) -> np.ndarray:
        return self.sums[of] / self.sums[weight]


Formula = Callable[[Totals], np.ndarray]


class Metric(NamedTuple):
    name: str
    sums: Sequence[Sum | PointwiseSum]
    formula: Formula


Family = Callable[[Case], Iterable[Metric]]
_families: dict[str, list[Family]] = defaultdict(list)  # By the name of their module.


def metric(
    sums: Sequence[Sum | PointwiseSum] = (), suits: Callable[[Case], bool] = lambda case: True
) -> Callable[[Formula], Formula]:
    """Register the decorated formula as a metric that needs these `sums` and is given where it `suits` the case."""

    def register(formula: Formula) -> Formula:
        declared = Metric(formula.__name__, sums, formula)
        _families[formula.__module__].append(lambda case: [declared] if suits(case) else [])
        return formula

    return register


def metric_family(family: Family) -> Family:
    """Register a function that yields the metrics for a case, such as one for each threshold."""
    _families[family.__module__].append(family)
    return family


def metrics_for(case: Case) -> list[Metric]:
    """Return the metrics of all files in this package that suit the case."""
    found: dict[str, Metric] = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__, f"{__name__}.")):
        importlib.import_module(name)
        for family in _families[name]:
            for each in family(case):
                if each.name in found:
                    raise ValueError(f"{name} declares a second metric called {each.name}. Give it another name.")
                found[each.name] = each
    return list(found.values())
