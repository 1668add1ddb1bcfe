"""Ensemble model output statistics (Gneiting et al. 2005), as a censored logistic regression (Messner et al. 2014).

The location and the logarithm of the scale are linear in the predictors. Each lead has its own weights, to which each
place adds a correction. They minimise the CRPS under ridge penalties, which the last third of training chooses.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.tasks.postprocessing.predictors import Anchored, Group

# A weight w adds its penalty times w² to the sum of the cases' CRPS. Weights and CRPS are in units of the typical
# error.
PENALTIES, FIRST_PENALTY = (1.0, 10.0, 100.0, 1e3, 1e4), 2
# The penalties on a place's own constants, of the location and of the scale.
CONSTANT_PENALTIES = (1.0, 5.0)
# Where there would be more local weights than this, places differ in their constants alone.
MAX_LOCAL_WEIGHTS = 50_000
# The penalties are chosen on a subset of the places that holds about this many values.
SEARCH_VALUES = 30_000
HELD_OUT_SHARE = 1 / 3
ITERATIONS, TRIAL_ITERATIONS = 60, 15
# The scale of a logistic distribution whose standard deviation is 1.
UNIT_SCALE = 3**0.5 / torch.pi
MAX_LOG_SCALE = 3.0


def censored_logistic_crps(location: Tensor, scale: Tensor, truth: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Return the CRPS of a logistic distribution whose mass beyond a bound lies on it (Jordan et al. 2019)."""

    def squared_chance_below(z: Tensor) -> Tensor:  # The integral of the squared distribution function up to z.
        return F.softplus(z) - z.sigmoid()

    z = (truth - location) / scale
    crps = z - 2 * F.logsigmoid(z) - 1
    for sign, bound in ((1, lower), (-1, upper)):
        if bound.isfinite().all():
            crps = crps - squared_chance_below(sign * (bound - location) / scale)
    return scale * crps


def distribution(columns: Tensor, place: Tensor, pooled: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (case, lead) location and scale for columns that begin with a constant, in typical errors."""
    outputs = torch.einsum("nlc,lkc->nlk", columns, pooled)
    if local.numel():
        own = local.index_select(0, place % len(local))
        outputs = outputs + (own * columns[:, :, None, : local.shape[3]]).sum(3)
    return outputs[..., 0], UNIT_SCALE * outputs[..., 1].clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()


@dataclass(frozen=True)
class Sample:
    """Cases to fit or to score. Values are (case, lead) departures from the anchor, in typical errors."""

    columns: Tensor
    place: Tensor
    truth: Tensor
    lower: Tensor
    upper: Tensor

    def __getitem__(self, chosen: Tensor) -> "Sample":
        return Sample(**{name: values[chosen] for name, values in vars(self).items()})

    def crps(self, pooled: Tensor, local: Tensor) -> Tensor:
        location, scale = distribution(self.columns, self.place, pooled, local)
        scores = censored_logistic_crps(location, scale, self.truth.nan_to_num(0.0), self.lower, self.upper)
        return (scores * self.truth.isfinite()).sum(dtype=torch.float64)


class Emos(nn.Module):
    """One target's regression. The last of the `local` weights are those of an unknown site, and stay 0."""

    pooled: Tensor  # (lead, 2, 1 + column)
    local: Tensor  # (place + 1, lead, 2, 1 + column or 1), or empty if the places aren't told apart.

    def __init__(self, leads: int, groups: list[Group], places: int) -> None:
        super().__init__()
        self.groups, width = torch.tensor(groups), 1 + len(groups)
        self.register_buffer("pooled", torch.zeros(leads, 2, width))
        local_width = width if places * leads * width <= MAX_LOCAL_WEIGHTS else 1
        self.register_buffer("local", torch.zeros(places + 1 if places else 0, leads, 2, local_width))

    def forward(self, anchored: Anchored, place: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (case, lead) location and scale."""
        location, scale = distribution(F.pad(anchored.columns, (1, 0), value=1.0), place, self.pooled, self.local)
        return anchored.anchor + anchored.typical_error * location, anchored.typical_error * scale

    def fit(self, anchored: Anchored, place: Tensor, truth: Tensor, bounds: Tensor, times: Tensor) -> None:
        """Fit the weights to (case, lead) observations that lie within the `bounds`. `times` order the cases."""
        departures = ((each - anchored.anchor) / anchored.typical_error for each in (truth, *bounds))
        sample = Sample(F.pad(anchored.columns, (1, 0), value=1.0), place, *departures)
        places, renumbered = place.unique(return_inverse=True)
        stride = min(len(places), max(1, round(int(truth.isfinite().sum()) / SEARCH_VALUES)))
        chosen = renumbered % stride == 0
        trials = replace(sample[chosen], place=renumbered[chosen] // stride)
        is_late = times[chosen] > times[chosen].kthvalue(max(1, int((1 - HELD_OUT_SHARE) * len(trials.place)))).values
        start = self.pooled, self.local[: len(places) // stride + 1]
        penalties = self._best_penalties(trials[~is_late], trials[is_late], start)
        pooled, local = self._solve(sample, penalties, (self.pooled, self.local), ITERATIONS)
        self.pooled.copy_(pooled)
        self.local.copy_(local)

    def _best_penalties(self, train: Sample, held_out: Sample, start: tuple[Tensor, Tensor]) -> list[int]:
        """Adjust each penalty in turn while that helps. Return the index in PENALTIES of each group and the places."""
        best = [FIRST_PENALTY] * (len(Group) + 1)
        weights = self._solve(train, best, start, ITERATIONS)
        least = held_out.crps(*weights)
        has_local = bool(self.local.numel()) and self.local.shape[3] > 1
        for which in [len(Group)] * has_local + self.groups.unique().tolist()[::-1]:
            for step in (1, -1):
                while 0 <= best[which] + step < len(PENALTIES):
                    trial = [each + step * (position == which) for position, each in enumerate(best)]
                    solved = self._solve(train, trial, weights, TRIAL_ITERATIONS)
                    if (score := held_out.crps(*solved)) >= least:
                        break
                    best, weights, least = trial, solved, score
                if best[which] != FIRST_PENALTY:
                    break
        return best

    def _solve(
        self, sample: Sample, positions: list[int], start: tuple[Tensor, Tensor], iterations: int
    ) -> tuple[Tensor, Tensor]:
        """Return the pooled and the local weights that L-BFGS reaches from the `start`."""
        chosen = torch.tensor(PENALTIES)[positions]
        on_local = chosen[-1].repeat(2, self.local.shape[3])
        on_local[:, 0] = torch.tensor(CONSTANT_PENALTIES)
        penalties = F.pad(chosen[self.groups], (1, 0), value=0.1), on_local
        seen = sample.truth.isfinite().float()
        by_place = torch.zeros(start[1].shape[:2])
        if len(by_place):
            by_place.index_add_(0, sample.place, seen)
        # In these units the loss is about equally curved along every weight, which L-BFGS needs to be quick.
        counts = seen.sum(0), by_place
        units = [(count[..., None, None] / 2 + 2 * each).rsqrt() for count, each in zip(counts, penalties, strict=True)]
        free = [(weights / unit).requires_grad_() for weights, unit in zip(start, units, strict=True)]
        optimizer = torch.optim.LBFGS(
            free, max_iter=iterations, history_size=10, tolerance_change=1e-3, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            pooled, local = (each * unit for each, unit in zip(free, units, strict=True))
            total = sample.crps(pooled, local) + (penalties[0] * pooled**2).sum() + (penalties[1] * local**2).sum()
            total.backward()
            return total

        optimizer.step(loss)
        return free[0].detach() * units[0], free[1].detach() * units[1]
