"""The last adjustment of a post-processed forecast, fitted on validation: its width and the network's share in it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.data.batches import Batch
from hybridcast.scores.distributions import fair_crps, pinball
from hybridcast.tasks.postprocessing.cases import as_cases
from hybridcast.tasks.postprocessing.first_guess import Anchors

WIDTHS = tuple(1.05**power for power in range(-6, 13))
SHARES = (0.25, 0.5, 0.75, 1.0)
# The network's gain counts only if it exceeds STANDARD_ERRORS standard errors, which are estimated from BLOCKS blocks
# of time.
STANDARD_ERRORS, BLOCKS = 2.0, 10
# A batch contributes at most about this many values, counting members or quantiles. Only large maps have more.
MAX_VALUES = 2**18
# A score maps (realization, ...) errors in rising order to a number for each forecast.
Score = Callable[[Tensor], Tensor]


def score_for(levels: tuple[float, ...], members: int, loss: str) -> Score:
    """Return the proper score of quantiles or members, or the error that a single forecast is trained for."""
    if levels:
        return lambda errors: pinball(errors, levels).mean(0)
    if members > 1:
        return fair_crps
    return lambda errors: errors[0].abs() if loss == "mae" else errors[0].square()


class Terms(NamedTuple):
    """The (realization, case, lead, target) terms whose sum is a forecast, on the targets' scales."""

    location: Tensor  # The location and the departure together make the first guess.
    departure: Tensor
    correction: Tensor  # The network's correction of the first guess.

    def total(self, width: Tensor | float = 1.0, share: Tensor | float = 1.0) -> Tensor:
        return self.location + width * self.departure + share * self.correction


class Recalibration(nn.Module):
    """For each target, a factor on the first guess's `width`, and the `share` of the network's correction that is kept.

    A network soon learns a short record by heart. So its correction is kept only if it gains more on validation than
    chance would, and otherwise the forecast is that of EMOS.
    """

    width: Tensor
    share: Tensor

    def __init__(self, targets: int) -> None:
        super().__init__()
        self.register_buffer("width", torch.ones(targets))
        self.register_buffer("share", torch.ones(targets))

    def forward(self, terms: Terms) -> Tensor:
        return terms.total(self.width, self.share)

    def fit(self, validation: Iterable[tuple[Batch, Terms]], anchors: Anchors, score: Score) -> None:
        parts, random = [], np.random.default_rng(0)
        for batch, terms in validation:
            values, truth = torch.stack(torch.broadcast_tensors(*terms)).cpu(), as_cases(batch.truth)
            times = torch.from_numpy(batch.coordinates.valid_times[:, 0].repeat(len(truth) // len(batch.site)))
            chosen = np.sort(random.permutation(len(truth))[: max(1, MAX_VALUES // values[0, :, 0].numel())])
            parts.append((values[:, :, chosen].movedim(2, 0), truth[chosen], times[chosen]))
        values, truth, times = map(torch.cat, zip(*parts, strict=True))
        distinct, positions = times.unique(return_inverse=True)
        blocks = (positions * min(BLOCKS, len(distinct)) // len(distinct))[:, None].expand(-1, truth.shape[1])
        for target, reader in enumerate(anchors.readers):
            if (seen := truth[..., target].isfinite()).any():
                own = Terms(*values[..., target].movedim(0, 2)[:, :, seen])
                trial = Trial(own, truth[..., target][seen], blocks[seen], reader.scale.inverse, score)
                self.width[target], self.share[target] = trial.best()


class Trial(NamedTuple):
    """One target's (realization, value) terms on validation, with the truth in the files' units."""

    terms: Terms
    truth: Tensor
    blocks: Tensor
    restore: Callable[[Tensor], Tensor]
    score: Score

    def sums(self, width: float, share: float) -> Tensor:
        """Return each block's summed score."""
        errors = self.restore(self.terms.total(width, share)).sort(dim=0).values - self.truth
        return self.blocks.bincount(self.score(errors).double())

    def best_width(self, share: float) -> float:
        # Of widths that do equally well, as all do for a single symmetric forecast, the nearest to 1 is taken.
        return min(WIDTHS, key=lambda width: (float(self.sums(width, share).sum()), abs(width - 1)))

    def best(self) -> tuple[float, float]:
        """Return the width and the share."""
        plain = self.best_width(0.0)
        if not self.terms.correction.any():
            return plain, 0.0
        share = min(SHARES, key=lambda share: float(self.sums(plain, share).sum()))
        width = self.best_width(share)
        gains = self.sums(plain, 0.0) - self.sums(width, share)
        return (width, share) if gains.mean() > STANDARD_ERRORS * gains.std() / len(gains) ** 0.5 else (plain, 0.0)
