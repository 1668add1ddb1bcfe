"""The features that sum up a window. Series are (batch, time, channel), and already scaled."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# This many of the last steps are features of their own. Earlier steps count only in means.
SINGLE_STEPS = 4
# Training's samples are cut into this many consecutive blocks, between which a feature's drift is measured.
BLOCKS = 5
# The deviation of the noise on a feature whose variance lies half between the blocks and half within them.
BLUR = 2.0
# A feature that hardly varies in training, such as the flag of a rare gap, must not become huge when it does.
MIN_DEVIATION = 0.02


def spans(longest: int) -> list[tuple[int, int]]:
    """List the (first, stop) lags of some single steps, and then of means whose lengths double up to `longest`."""
    singles = [(lag, lag + 1) for lag in range(min(SINGLE_STEPS, longest))]
    lengths = [len(singles)]
    while lengths[-1] < longest:
        lengths.append(2 * lengths[-1] if 3 * lengths[-1] <= longest else longest)
    return singles + [(0, length) for length in lengths[1:]]


def span_means(series: Tensor, steps: int, lags: Sequence[tuple[int, int]]) -> Tensor:
    """Return each of the last `steps` steps' means over the `lags`, as (batch, step, span, channel).

    A span that begins before the series has the mean of what there is, or 0.
    """
    series = series[:, -steps - max(stop for _, stop in lags) :]
    totals = F.pad(series.cumsum(dim=1), (0, 0, 1, 0))
    ends = torch.arange(series.shape[1] - steps + 1, series.shape[1] + 1)
    later, earlier = (ends[:, None] - torch.tensor(lags).T[:, None]).clamp_min(0).to(series.device)
    # On a CPU, `index_select` is twice as quick as indexing.
    sums = totals.index_select(1, later.flatten()) - totals.index_select(1, earlier.flatten())
    return (sums / (later - earlier).clamp_min(1).reshape(-1, 1)).unflatten(1, later.shape)


def last_span_means(series: Tensor, lags: Sequence[tuple[int, int]]) -> Tensor:
    """Return the last step's `span_means` as (batch, span, channel). One product is quicker than a running total."""
    first, stop = torch.tensor(lags, device=series.device).T[..., None]
    lag = torch.arange(series.shape[1] - 1, -1, -1, device=series.device)
    with torch.autocast(series.device.type, enabled=False):
        # Made contiguous, the batch takes one large matmul, and not a small one for each sample.
        return (series.mT.contiguous() @ (((first <= lag) & (lag < stop)) / (stop - first)).T).mT


def daily_cycle(history: Tensor, period: int, offsets: Tensor) -> Tensor:
    """Return how the time of day of each step departed from the day's mean, on the last day and on all whole days.

    The steps lie at these `offsets` from the history's end, and a day has `period` steps.
    """
    days = history[:, history.shape[1] % period :].unflatten(1, (-1, period))
    anomalies = days - days.mean(dim=2, keepdim=True)
    return torch.cat([anomalies[:, -1], anomalies.mean(dim=1)], dim=2)[:, offsets % period]


class Standardiser(nn.Module):
    """Standardises (batch, time, feature) values, and blurs the features that drift.

    A feature that changes slowly for the length of the record, as the season does in a single year, tells a network
    which part of training it is looking at. The network would learn that part by heart. In training, such a feature
    therefore gets noise, which grows with the differences between its means in blocks of the record.
    """

    mean: Tensor
    deviation: Tensor
    drift: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.register_buffer("drift", torch.zeros(features))
        self.inherited = torch.full((3, features), torch.nan)  # The mean, deviation and drift that `fit` must keep.

    def inherit(self, other: "Standardiser", positions: Tensor) -> None:
        """Keep a trained model's scaling of the features that it has at these `positions`. The others have −1."""
        measured = torch.stack([other.mean, other.deviation, other.drift]).cpu()
        self.inherited = F.pad(measured, (0, 1), value=torch.nan)[:, positions]

    def fit(self, values: Tensor) -> None:
        """Measure the features on training samples, which are in the order of time."""
        if not values.numel():
            return
        variance, mean = torch.var_mean(values, dim=(0, 1), correction=0)
        blocks = torch.stack([block.mean(dim=(0, 1)) for block in values.tensor_split(min(BLOCKS, len(values)))])
        share = (blocks.var(dim=0, correction=0) / (variance + MIN_DEVIATION**2)).clamp_max(1.0)
        measured = mean, variance.sqrt() + MIN_DEVIATION, (share / (1.05 - share)).sqrt()
        for buffer, own, inherited in zip(
            (self.mean, self.deviation, self.drift), measured, self.inherited, strict=True
        ):
            buffer.copy_(torch.where(inherited.isnan(), own, inherited))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def blurred(self, standardised: Tensor) -> Tensor:
        """Add the noise, which is the same at all of a sample's steps, and keep the variance at 1."""
        noise = BLUR * self.drift
        if self.training:
            standardised = standardised + noise * torch.randn_like(standardised[:, :1])
        return standardised * (1 + noise**2).rsqrt()
