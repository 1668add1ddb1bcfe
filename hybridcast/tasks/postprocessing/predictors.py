"""The predictors of a raw forecast's error: its season and spread, its recent errors, and further variables.

The columns and their order belong to the checkpoint's format. A missing value counts as the usual one, which is 0.
"""

from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features
from hybridcast.tasks.postprocessing.cases import Cases

# The steps in which a past value's weight falls to 1/e, for each kind of running mean.
BIAS_MEMORIES, SIZE_MEMORIES, SLOPE_MEMORIES = (3.0, 10.0, 30.0), (5.0, 30.0), (15.0, 60.0)
LEVEL_MEMORY, RUN_MEMORY, HOUR_MEMORY_DAYS = 10.0, 40.0, 7
# A running mean of errors is shrunk towards 0 with this share of its weight, so that a few values can't dominate it.
SHRINKAGE = 0.1
MEAN_ABSOLUTE_ERROR = 0.8  # That of a normal distribution, in standard deviations.
# Predictors and past errors are clipped at this many deviations, so that a faulty observation does little harm.
LIMIT = 5.0
TINY = 1e-6


class Group(IntEnum):
    """The kinds of predictor, each of which is trusted as far as it proves useful."""

    FORECAST, RECENT, RELATED = range(3)


class Anchored(NamedTuple):
    """The raw forecast, regressed on the observations by a straight line, and the predictors of what is left."""

    anchor: Tensor  # (case, lead)
    typical_error: Tensor  # (case, lead)
    columns: Tensor  # (case, lead, column)


def straight_line(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the intercept and slope of y on x along the first dimension, where both have values."""
    missing = (x + y).isnan()
    x, y = (each.expand_as(missing).masked_fill(missing, torch.nan) for each in (x, y))
    x_mean, y_mean = x.nanmean(0), y.nanmean(0)
    slope = ((x - x_mean) * (y - y_mean)).nanmean(0) / ((x - x_mean).square().nanmean(0) + TINY)
    return (y_mean - slope * x_mean).nan_to_num(0.0), slope.nan_to_num(0.0)


def fading(values: Tensor, memories: tuple[float, ...]) -> Tensor:
    """Return the (past, memory) weights of the steps of (case, past) values."""
    lags = torch.arange(values.shape[1] - 1, -1, -1, device=values.device)
    return (-lags[:, None] / values.new_tensor(memories)).exp()


def running_means(values: Tensor, weights: Tensor, shrinkage: float = SHRINKAGE) -> Tensor:
    """Average (case, past) values with each column of (past, column) weights."""
    return values.nan_to_num(0.0) @ weights / (values.isfinite().float() @ weights + shrinkage * weights.sum(0))


def running_regression(
    past: Tensor, errors: Tensor, ahead: Tensor, memories: tuple[float, ...], ridge: float
) -> Tensor:
    """Regress the recent errors on a (case, past) predictor, and return its (case, lead, memory) effect `ahead`.

    This follows a weather model whose faults change with its versions, as a Kalman filter of the coefficients would.
    """
    both, weights = (past + errors).isfinite(), fading(errors, memories)
    past, errors, total = past.where(both, 0.0), errors.where(both, 0.0), both.float() @ weights + 1e-3
    mean, error, square, product = (each @ weights / total for each in (past, errors, past**2, past * errors))
    slope = (product - mean * error) / ((square - mean**2).clamp_min(0) + ridge)
    return slope[:, None] * (ahead[..., None] - mean[:, None])


class Predictors(nn.Module):
    """One target's anchor and standardised predictors, whose statistics are fitted for each lead.

    Observations, members and further variables count by their departure from what the raw forecast implies of them.
    """

    line: Tensor  # (2, lead): the anchor's intercept and slope.
    typical_error: Tensor  # (lead,)
    usual_age: Tensor  # (lead,)
    raw_mean: Tensor  # (lead,)
    implied: Tensor  # (2, lead, column): the straight line of each column on the raw forecast.
    gain: Tensor  # (lead, column): 1 over the deviation of the residual from that line, or 0 for a constant.

    def __init__(self, info: DatasetInfo, example: Cases) -> None:
        super().__init__()
        self.cycles, leads = info.cycles, info.window.future
        period = info.time_axis.steps_a_day
        self.period = period if 1 < period <= info.window.past else 0
        self.register_buffer("line", torch.tensor([[0.0], [1.0]]).repeat(1, leads))
        self.register_buffer("typical_error", torch.ones(leads))
        self.register_buffer("usual_age", torch.zeros(leads))
        self.register_buffer("raw_mean", torch.zeros(leads))
        parts = self._parts(example)
        self.groups = [group for group, _, columns in parts for _ in range(columns.shape[2])]
        self.is_relative = [relative for _, relative, columns in parts for _ in range(columns.shape[2])]
        self.register_buffer("implied", torch.zeros(2, leads, len(self.groups)))
        self.register_buffer("gain", torch.zeros(leads, len(self.groups)))

    def fit(self, cases: Cases, truth: Tensor) -> None:
        """Measure the anchor and the columns. A lead without cases keeps the raw forecast, and the largest error."""
        seen = (truth + cases.raw).isfinite().sum(0) > 2
        self.line.copy_(torch.where(seen, torch.stack(straight_line(cases.raw, truth)), self.line))
        errors = (truth - self.line[0] - self.line[1] * cases.raw).square().nanmean(0).sqrt()
        self.typical_error.copy_(errors.where(seen, errors[seen].max() if seen.any() else 1.0).clamp_min(1e-3))
        self.usual_age.copy_(cases.age.nanmedian(0).values.nan_to_num(0.0))
        self.raw_mean.copy_(cases.raw.nanmean(0).nan_to_num(0.0))
        columns, raw = self._columns(cases), (cases.raw - self.raw_mean)[..., None]
        self.implied.copy_(torch.stack(straight_line(raw * raw.new_tensor(self.is_relative), columns)))
        deviation = (columns - self.implied[0] - self.implied[1] * raw).square().nanmean(0).sqrt()
        varies = deviation > 1e-5 * columns.abs().nanmean(0)
        self.gain.copy_(torch.where(varies & seen[:, None], 1 / deviation, 0.0))

    def forward(self, cases: Cases) -> Anchored:
        raw = (cases.raw - self.raw_mean).nan_to_num(0.0)
        columns = (self._columns(cases) - self.implied[0] - self.implied[1] * raw[..., None]) * self.gain
        # An older run that stands in for a missing one errs as a longer lead does.
        leads = torch.arange(raw.shape[1], device=raw.device)
        later = leads + (cases.age - self.usual_age).nan_to_num(0.0).round().clamp_min(0).long()
        typical_error = self.typical_error[later.clamp_max(len(leads) - 1)].maximum(self.typical_error)
        anchor = self.line[0] + self.line[1] * (raw + self.raw_mean)
        return Anchored(anchor, typical_error, columns.nan_to_num(0.0).clamp(-LIMIT, LIMIT))

    def _columns(self, cases: Cases) -> Tensor:
        return torch.cat([columns.expand(-1, cases.raw.shape[1], -1) for *_, columns in self._parts(cases)], dim=2)

    def _parts(self, cases: Cases) -> list[tuple[Group, bool, Tensor]]:
        """List each (case, lead or 1, column) part, with its group and whether it is relative to the raw forecast."""
        raw = (cases.raw - self.raw_mean)[..., None]
        waves, overtones = (cycle_features(harmonic * cases.phases, self.cycles) for harmonic in (1, 2))
        observed = F.pad(cases.observed, (1, 0), value=torch.nan)
        level = running_means(observed, fading(observed, (LEVEL_MEMORY,)), shrinkage=0.0)
        before = torch.cat([cases.earlier[:, -1:], cases.raw[:, :-1]], dim=1)
        return [
            (Group.FORECAST, False, torch.cat([raw, waves, overtones, raw * waves, raw**2, cases.spread], dim=2)),
            *((Group.RECENT, False, columns) for columns in self._recent_errors(cases)),
            (Group.RECENT, True, torch.cat([observed[:, -2:], level], dim=1)[:, None]),
            (Group.RECENT, True, before[..., None]),
            (Group.RELATED, True, cases.related),
        ]

    def _recent_errors(self, cases: Cases) -> list[Tensor]:
        unit, past = self.typical_error[0], cases.observed.shape[1]
        errors = ((cases.observed - self.line[0, 0] - self.line[1, 0] * cases.earlier) / unit).clamp(-LIMIT, LIMIT)
        means = [
            F.pad(errors, (1, 0))[:, -2:],
            running_means(errors, fading(errors, BIAS_MEMORIES)),
            running_means(errors.abs() - MEAN_ABSOLUTE_ERROR, fading(errors, SIZE_MEMORIES)),
        ]
        earlier, raw = (cases.earlier - self.raw_mean[0]) / unit, (cases.raw - self.raw_mean[0]) / unit
        parts = [torch.cat(means, dim=1)[:, None], running_regression(earlier, errors, raw, SLOPE_MEMORIES, 1.0)]
        if self.period:
            steps = torch.arange(past + raw.shape[1], device=raw.device)
            same_hour = (steps[past:] - steps[:past, None]) % self.period == 0
            parts.append(
                running_means(errors, same_hour * fading(errors, (HOUR_MEMORY_DAYS * self.period,)))[..., None]
            )
        for run in cases.other_runs.unbind(2):
            apart, ahead = (run[:, :past] - cases.earlier) / unit, (run[:, past:] - cases.raw) / unit
            parts += [
                torch.cat([apart[:, -1:], running_means(apart, fading(apart, (LEVEL_MEMORY,)))], dim=1)[:, None],
                ahead.abs()[..., None],
                running_regression(apart, errors, ahead, (RUN_MEMORY,), 0.1),
            ]
        return parts
