"""Metrics of events, which are values at or beyond a threshold. Each step of each site or cell counts once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.core.thresholds import Threshold
from hybridcast.data.event_levels import thresholded_targets
from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.sums import Fields, Sum, Totals

EVENT_METRICS = ("csi_", "pod_", "far_", "fss_")
# The positions of the `contingency_terms`.
HITS, FALSE_ALARMS, OBSERVED, FORECAST, EITHER = range(5)


def window_sums(maps: Tensor, side: int, periodic: bool) -> Tensor:
    """Sum (batch, time, y, x) maps over the square around each cell. Cells beyond an edge count as 0."""
    reach, width = side // 2, maps.shape[-1]
    padded = maps[..., torch.arange(-reach, width + reach) % width] if periodic else F.pad(maps, (reach, reach))
    return F.avg_pool2d(F.pad(padded, (0, 0, reach, reach)), side, 1, divisor_override=1)


def contingency_terms(forecast: Tensor, observed: Tensor, known: Tensor) -> tuple[Tensor, ...]:
    return forecast & observed, forecast & ~observed, observed, forecast, forecast | observed


def fss_terms(forecast: Tensor, observed: Tensor, known: Tensor, side: int, periodic: bool) -> tuple[Tensor, ...]:
    """Return the terms of FSS = 2 Σ f·o / Σ (f² + o²) (Roberts and Lean 2008).

    f and o are the shares of a neighbourhood's known cells at which the event is forecast and observed.
    """
    cells, *counts = (window_sums(each.float(), side, periodic) for each in (known, forecast, observed))
    f, o = (known * each / cells.clamp_min(1) for each in counts)
    return 2 * f * o, f**2 + o**2


def event_sums(terms: Callable[..., tuple[Tensor, ...]], threshold: Threshold, channels: Sequence[int]) -> Sum:
    """Return the (batch, time, target, term) sums of the `terms` of an event, which are 0 but for these channels."""
    reaches = torch.le if threshold.low else torch.ge

    def sums(fields: Fields) -> Tensor:
        by_channel = []
        for channel in channels:
            known = ~fields.missing[:, :, channel]
            level = fields.levels[threshold][:, channel].reshape(-1, *[1] * (known.ndim - 1))
            events = [known & reaches(each[:, :, channel], level) for each in (fields.forecast, fields.truth)]
            totals = [term.reshape(*term.shape[:2], -1).double() @ fields.weights for term in terms(*events, known)]
            by_channel.append(torch.stack(totals, dim=-1))
        found = fields.weights.new_zeros(*fields.truth.shape[:3], by_channel[0].shape[-1])
        found[:, :, channels] = torch.stack(by_channel, dim=2)
        return found

    return sums


def ratio(name: str, sums: Sum, numerator: int, denominator: int) -> Metric:
    def formula(totals: Totals) -> np.ndarray:
        return totals.sums[sums][..., numerator] / totals.sums[sums][..., denominator]

    return Metric(name, [sums], formula)


def metrics(case: Case) -> Iterator[Metric]:
    """Yield each threshold's critical success index, probability of detection, false alarm ratio and, on maps, FSS."""
    domain = case.data.domain
    for threshold, channels in thresholded_targets(case.data, case.settings).items():
        counts = event_sums(contingency_terms, threshold, channels)
        yield ratio(f"csi_{threshold.label}", counts, HITS, EITHER)
        yield ratio(f"pod_{threshold.label}", counts, HITS, OBSERVED)
        yield ratio(f"far_{threshold.label}", counts, FALSE_ALARMS, FORECAST)
        if isinstance(domain, Grid):
            for side in dict.fromkeys(case.settings.neighbourhoods):
                shares = event_sums(partial(fss_terms, side=side, periodic=domain.periodic), threshold, channels)
                yield ratio(f"fss_{threshold.label}_{side}", shares, 0, 1)
