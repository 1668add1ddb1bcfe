"""The loss of `ensemble.detail`, which teaches an ensemble's members to be as rough as the observed maps."""

from collections.abc import Sequence

from torch import Tensor, nn

from hybridcast.core.settings import LossSettings
from hybridcast.tasks.losses import Loss

# The members are scored on their differences over these numbers of cells.
REACHES = (1, 2)


def high_pass(maps: Tensor, reach: int) -> Tensor:
    """Return each inner cell's difference from the mean of the four cells that are `reach` away."""
    before, inner, after = slice(-2 * reach), slice(reach, -reach), slice(2 * reach, None)
    around = maps[..., before, inner] + maps[..., after, inner] + maps[..., inner, before] + maps[..., inner, after]
    return maps[..., inner, inner] - around / 4


class DetailLoss(nn.Module):
    """The CRPS of high-pass filtered maps, which penalises members that are too smooth or too noisy."""

    def __init__(
        self, weights: dict[str, float], targets: Sequence[str], zeros: Sequence[float], spreads: Tensor
    ) -> None:
        """Take `loss.weights`, and what any `Loss` needs to know of the targets."""
        super().__init__()
        self.crps = Loss(LossSettings(kind="mae", weights=weights), targets, zeros, spreads)

    def forward(self, members: Tensor, truth: Tensor, first_guess: Tensor, site: Tensor, weight: Tensor) -> Tensor:
        """Score scaled (member, batch, time, target, y, x) maps.

        The filtered maps are divided by the RMS of the filtered error that `first_guess` makes at the first lead.
        """
        total, change = members.new_zeros(()), truth[:, :1] - first_guess
        for reach in REACHES:
            if 2 * reach < min(truth.shape[-2:]):
                scale = high_pass(change, reach).square().nanmean((0, 1, 3, 4)).sqrt()[:, None, None]
                details = [high_pass(maps, reach) / scale.where(scale > 0, 1.0) for maps in (members, truth)]
                total = total + self.crps(*details, site, weight[..., reach:-reach, reach:-reach])
        return total
