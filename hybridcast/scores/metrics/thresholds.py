"""Metrics of events, which are values at or above a threshold."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.data.roles import by_level
from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.sums import Fields

EVENT_METRICS = ("csi_", "fss_")


def check_thresholds(thresholds: Mapping[str, Sequence[float]], targets: Sequence[str]) -> None:
    for name in by_level(thresholds, targets):
        if name not in targets:
            raise UserError(f"data.thresholds names {name}, which is not a target. {did_you_mean(name, targets)}")


def window_sums(maps: Tensor, side: int, periodic: bool) -> Tensor:
    """Sum (batch, time, y, x) maps over the square around each cell. Cells beyond an edge count as 0."""
    reach, width = side // 2, maps.shape[-1]
    padded = maps[..., torch.arange(-reach, width + reach) % width] if periodic else F.pad(maps, (reach, reach))
    return F.avg_pool2d(F.pad(padded, (0, 0, reach, reach)), side, 1, divisor_override=1)


def csi_terms(forecast: Tensor, observed: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Return the terms of CSI = hits / (hits + misses + false alarms)."""
    return forecast & observed, forecast | observed


def fss_terms(forecast: Tensor, observed: Tensor, known: Tensor, side: int, periodic: bool) -> tuple[Tensor, Tensor]:
    """Return the terms of FSS = 2 Σ f·o / Σ (f² + o²) (Roberts and Lean 2008).

    f and o are the shares of a neighbourhood's known cells at which the event is forecast and observed.
    """
    cells, *counts = (window_sums(each.float(), side, periodic) for each in (known, forecast, observed))
    f, o = (known * each / cells.clamp_min(1) for each in counts)
    return 2 * f * o, f**2 + o**2


def ratio(name: str, terms: Callable[..., tuple[Tensor, Tensor]], thresholds: Mapping[int, float]) -> Metric:
    """Return the metric that divides the sums of two `terms`, for the targets that have `thresholds`, by channel."""

    def both_sums(fields: Fields) -> Tensor:
        sums = fields.weights.new_zeros(*fields.truth.shape[:3], 2)
        for channel, threshold in thresholds.items():
            known = ~fields.missing[:, :, channel]
            events = [known & (each[:, :, channel] >= threshold) for each in (fields.forecast, fields.truth)]
            for position, term in enumerate(terms(*events, known)):
                sums[:, :, channel, position] = term.reshape(*term.shape[:2], -1).double() @ fields.weights
        return sums

    return Metric(name, [both_sums], lambda totals: np.divide(*np.moveaxis(totals.sums[both_sums], -1, 0)))


def metrics(case: Case) -> Iterator[Metric]:
    """Yield the CSI at each threshold and, on maps, the FSS for each size of neighbourhood."""
    targets, domain = case.data.roles.targets, case.data.domain
    check_thresholds(case.settings.thresholds, targets)
    by_label: dict[str, dict[int, float]] = defaultdict(dict)
    for name, values in by_level(case.settings.thresholds, targets).items():
        for threshold in values:
            by_label[f"{threshold:g}"][targets.index(name)] = threshold
    for label, thresholds in by_label.items():
        yield ratio(f"csi_{label}", csi_terms, thresholds)
        if isinstance(domain, Grid):
            for side in dict.fromkeys(case.settings.neighbourhoods):
                yield ratio(f"fss_{label}_{side}", partial(fss_terms, side=side, periodic=domain.periodic), thresholds)
