"""Each site's own level and spread of the targets, so that one network serves a brook and a river alike."""

import torch
from torch import Tensor, nn

from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.summaries.linear import Ridge

# The spread of an unknown site is at least this share of the median site's.
MIN_SPREAD = 0.3


class SiteScale(nn.Module):
    """The (batch, 1, target) mean and deviation of the scaled targets at each sample's site.

    They are those of training for a site that is `identified`, and otherwise estimated: in a forecast from the
    window's history, and in a simulation from the site's statics.
    """

    levels: Tensor
    spreads: Tensor
    measured: Tensor
    known: Tensor
    usual_spread: Tensor

    def __init__(self, info: DatasetInfo, identified: bool, statics: int) -> None:
        super().__init__()
        targets = len(info.roles.targets)
        levels = info.scaler(info.roles.targets)(torch.from_numpy(info.climatology.mean[:-1, None]))
        spreads = torch.from_numpy(info.site_spreads[:, None])
        # A site without values in training has a spread of exactly 1.
        measured = (spreads > 0) & ((spreads != 1) | (len(info.sites) == 1))
        usual = spreads.masked_fill(~measured, torch.nan).nanmedian(dim=0).values.nan_to_num(1.0)
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("spreads", spreads + 0.1 * usual, persistent=False)
        self.register_buffer("measured", measured, persistent=False)
        self.register_buffer("known", measured & (identified or len(info.sites) == 1), persistent=False)
        self.register_buffer("usual_spread", usual, persistent=False)
        self.from_statics = Ridge(statics, 2 * targets)

    def fit(self, site: Tensor, statics: Tensor) -> None:
        """Regress the training sites' levels and log spreads on their statics, which these samples give."""
        first = torch.cat([torch.tensor([True]), site[1:] != site[:-1]])
        site, statics = site[first], statics[first, 0]
        scales = torch.cat([self.levels[site], self.spreads[site].log()], dim=2)
        self.from_statics.fit(statics, scales.masked_fill(~self.measured[site].repeat(1, 1, 2), torch.nan)[:, 0])

    def forward(self, site: Tensor, history: Tensor, statics: Tensor) -> tuple[Tensor, Tensor]:
        level, log_spread = self.from_statics(statics).chunk(2, dim=2)
        spread = log_spread.clamp(-10, 3).exp()
        if history.shape[2]:
            mean = history.nanmean(dim=1, keepdim=True)
            variance = (history - mean).square().nanmean(dim=1, keepdim=True)
            level = torch.where(mean.isnan(), level, mean)
            spread = torch.where(mean.isnan(), spread, (variance + (MIN_SPREAD * self.usual_spread) ** 2).sqrt())
        known = self.known[site] & (site >= 0)[:, None, None]
        return torch.where(known, self.levels[site], level), torch.where(known, self.spreads[site], spread)
