"""Scores of events: values at or above a threshold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.data.roles import by_level
from hybridcast.data.store import Index

EVENT_METRICS = ("csi_", "fss_")


def check_thresholds(thresholds: Mapping[str, Sequence[float]], targets: Sequence[str]) -> None:
    for name in by_level(thresholds, targets).keys() - set(targets):
        raise UserError(f"data.thresholds names {name}, which is not a target. {did_you_mean(name, targets)}")


def window_sums(maps: Tensor, side: int, periodic: bool) -> Tensor:
    """Over the square around each cell of (batch, time, y, x) maps. Beyond an edge there is nothing."""
    reach, width = side // 2, maps.shape[-1]
    padded = maps[..., torch.arange(-reach, width + reach) % width] if periodic else F.pad(maps, (reach, reach))
    return F.avg_pool2d(F.pad(padded, (0, 0, reach, reach)), side, 1, divisor_override=1)


class EventSums:
    """Each score is a ratio of two sums, weighted by area, over all starts.

    CSI = hits / (hits + misses + false alarms). FSS = 2 Σ f·o / Σ (f² + o²), where f and o are the shares of a
    neighbourhood's observed cells at which the forecast and the truth have the event (Roberts and Lean 2008).
    """

    def __init__(self, index: Index, thresholds: Mapping[str, Sequence[float]], sides: Sequence[int]) -> None:
        check_thresholds(thresholds, index.roles.targets)
        thresholds = by_level(thresholds, index.roles.targets)
        self.index, self.sides = index, sides if index.grid else ()
        self.events = [
            (index.roles.targets.index(name), each) for name, values in thresholds.items() for each in values
        ]
        self.area = torch.tensor(index.grid.area.ravel() if index.grid else [1.0], dtype=torch.float64)
        # By forecast and metric: (site, lead, target, 2).
        self.sums: dict[str, dict[str, Tensor]] = defaultdict(dict)

    def _terms(self, forecast: Tensor, truth: Tensor, threshold: float) -> Iterator[tuple[str, Tensor, Tensor]]:
        known = ~(forecast + truth).isnan()
        f, o = (known & (each >= threshold) for each in (forecast, truth))
        yield f"csi_{threshold:g}", f & o, f | o
        for side in self.sides:
            assert self.index.grid is not None
            cells, *counts = (window_sums(each.float(), side, self.index.grid.periodic) for each in (known, f, o))
            own, true = (known * each / cells.clamp_min(1) for each in counts)
            yield f"fss_{threshold:g}_{side}", 2 * own * true, own**2 + true**2

    def add(self, name: str, forecast: Tensor, truth: Tensor, sites: np.ndarray, by_lead: bool) -> None:
        """Values are (batch, time, target, *space)."""
        shape = len(self.index.sites), truth.shape[1] if by_lead else 1, truth.shape[2], 2
        for channel, threshold in self.events:
            for metric, *terms in self._terms(forecast[:, :, channel], truth[:, :, channel], threshold):
                sums = torch.stack([each.reshape(*truth.shape[:2], -1).double() @ self.area for each in terms], dim=-1)
                total = self.sums[name].setdefault(metric, sums.new_zeros(shape))[:, :, channel]
                total.index_add_(0, torch.from_numpy(sites), sums if by_lead else sums.sum(1, keepdim=True))
