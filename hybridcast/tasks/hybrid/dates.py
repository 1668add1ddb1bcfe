"""The predictor `date`, with which parameters follow each site's own record, as they would in a moving window."""

import math

import torch
from torch import Tensor, nn

from hybridcast.core.time_axis import DAY
from hybridcast.data.info import DatasetInfo

# The knots of the offsets lie these numbers of days apart, or of steps if a step is longer than a day.
SPACINGS = (8, 32, 128)
# Few batches touch each knot, so knots get a higher learning rate and more weight decay than a network.
LR_FACTOR, WEIGHT_DECAY = 5.0, 0.5


class DateOffsets(nn.Module):
    """Offsets to some logits, which are learned for each site at evenly spaced dates, and are linear between those.

    The offsets are zero at unknown sites, and beyond the knots that cover the training period.
    """

    def __init__(self, info: DatasetInfo, logits: int, spacing: int) -> None:
        super().__init__()
        self.sites, self.days = info.sites, spacing * max(info.time_axis.duration / DAY, 1)
        training = info.segments_of("train")
        # Knots are counted from 1970, so that models of different periods have the same ones.
        self.first = math.floor(min(each.first for each in training) / DAY / self.days)
        last = math.ceil(max(each.last for each in training) / DAY / self.days)
        self.table = nn.Parameter(torch.zeros(len(self.sites), last - self.first + 1, logits))

    def forward(self, days: Tensor, identity: Tensor) -> Tensor:
        """Return the (batch, time, logit) offsets at (batch, time) days since 1970, for (batch, 1, site) codes."""
        position = days / self.days - self.first
        is_known, site = identity.max(dim=2)
        knots, rows = self.table.shape[1], self.table.flatten(0, 1)

        def share_of(knot: Tensor) -> Tensor:
            weight = (1 - (position - knot).abs()) * (knot >= 0) * (knot < knots) * is_known
            return weight[..., None] * nn.functional.embedding(site * knots + knot.clamp(0, knots - 1).long(), rows)

        return share_of(position.floor()) + share_of(position.floor() + 1)

    def table_for(self, other: "DateOffsets") -> Tensor:
        """Return the table that `other` would have with these offsets, at the sites and dates that the two share."""
        table = torch.zeros_like(other.table)
        first = max(self.first, other.first)
        stop = min(each.first + each.table.shape[1] for each in (self, other))
        if first < stop and (self.days, self.table.shape[2]) == (other.days, table.shape[2]):
            for site in set(self.sites) & set(other.sites):
                shared = self.table[self.sites.index(site), first - self.first : stop - self.first]
                table[other.sites.index(site), first - other.first : stop - other.first] = shared.detach()
        return table
