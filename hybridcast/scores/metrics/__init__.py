"""The metrics of maps and sites. Every file in this package is found, so a new metric is one new file:

    cubed_error = PointwiseSum(lambda points: points.error**3)

    def metrics(case: Case) -> Iterator[Metric]:
        if case.at_sites:
            yield Metric("mce", [cubed_error], lambda totals: totals.mean(cubed_error))

A formula may also use `totals.moments`, at sites only. One that needs a site's whole series of discharge makes a
`FlowMetric`. A metric appears in scores.csv, in `Forecaster.evaluate` and in the report's table of all scores. The
terminal's tables and the verdict keep to their few metrics.

In scores.csv the files come in alphabetical order, and a value that is not finite gets no row. In the formulas, f is
the forecast and o the observation.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.store import Index
from hybridcast.scores.distributions import Distribution
from hybridcast.scores.hydrographs import Hydrograph
from hybridcast.scores.sums import Sum, Totals


class Case(NamedTuple):
    """The data and the forecast for which metrics are chosen."""

    data: Index
    settings: DataSettings
    distribution: Distribution | None  # This forecast's, for the first batch.
    any_distribution: bool  # Whether the model or any baseline has one.

    @property
    def at_sites(self) -> bool:
        return not self.data.domain.dims


class Metric(NamedTuple):
    """A name in scores.csv, the sums to gather over the batches, and the formula that turns them into scores."""

    name: str
    sums: Sequence[Sum]
    formula: Callable[[Totals], np.ndarray]


class FlowMetric(NamedTuple):
    """A name in scores.csv, and the formula of one site's forecast and observed series of discharge, at one lead."""

    name: str
    formula: Callable[[Hydrograph, Hydrograph], float]


def metrics_for(case: Case) -> dict[str, Metric | FlowMetric]:
    """Return the metrics of all files in this package that suit the case, by name."""
    found: dict[str, Metric | FlowMetric] = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__, f"{__name__}.")):
        for metric in importlib.import_module(name).metrics(case):
            if metric.name in found:
                raise ValueError(f"{name} declares a second metric called {metric.name}. Give it another name.")
            found[metric.name] = metric
    return found
