"""Forecasting and simulating site series."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.models.layouts import SeriesLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.window import WindowTask

# The share of training samples that hide their site, so that a site unknown to the model gets a sensible answer.
ANONYMOUS = 0.1


class SiteIdentity(nn.Module):
    """(batch, 1, count), one-hot; all zero for a site that training never saw, whose weights would be random."""

    trained: Tensor

    def __init__(self, info: DatasetInfo, wanted: bool) -> None:
        super().__init__()
        seen = {segment.site for segment in info.segments if segment.split == "train"}
        self.count = len(info.sites) * wanted
        self.register_buffer("trained", torch.tensor([site in seen for site in info.sites]), persistent=False)

    def forward(self, site: Tensor) -> Tensor:
        if not self.count:
            return site.new_zeros(len(site), 1, 0)
        if self.training:
            site = site.masked_fill(torch.rand(len(site), device=site.device) < ANONYMOUS, -1)
        return F.one_hot(site + 1, self.count + 1)[:, None, 1:] * self.trained


class SeriesTask(WindowTask):
    """It forecasts or simulates the series of sites, as single values, members or quantiles."""

    layout_type: ClassVar[type] = SeriesLayout

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        roles, window = info.roles, info.window
        known_ahead = window.known_ahead(roles)
        self.inputs = info.scaler(tuple(name for name in roles.inputs if name not in known_ahead))
        self.known = info.scaler(known_ahead)
        self.seen_targets = len(set(roles.targets) & set(window.known_past(roles)))
        self.flagged = len(self.targets.gappy) > 0
        self.identity = SiteIdentity(info, settings.data.identify_sites)
        known = self.known.feature_count + 2 * sum(info.cycles)
        statics = self.statics.feature_count + self.identity.count
        outputs = len(roles.targets) * max(1, len(self.quantiles))
        self.set_network(self.new_network(NetworkFactory(settings.model), known, statics, outputs))
        self.criterion = self.new_loss([1.0] * len(roles.targets))

    def new_network(self, factory: NetworkFactory, known: int, statics: int, outputs: int) -> nn.Module:
        """`known` counts the features that go on into the future."""
        roles, window = self.info.roles, self.info.window
        factory.require(SeriesLayout)
        if not window.known_past(roles):
            raise UserError("data.horizon=0 simulates the targets from data.forcings, and there are none. Name some.")
        layout = SeriesLayout(
            past_features=self.seen_targets * (1 + self.flagged) + self.inputs.feature_count + known,
            future_features=known,
            static_features=statics,
            outputs=outputs,
            history=window.past,
            horizon=window.future,
            targets=self.seen_targets,
            flagged=self.flagged,
            causal=window.causal,
            direct=tuple(k for k in range(self.seen_targets) if self.targets.statistics[k].direct),
        )
        return factory.build(layout)

    def run(self, batch: Batch, past: Tensor, ahead: Tensor, statics: Tensor) -> Tensor:
        """From (batch, time, features) to the network's (batch, time, outputs)."""
        return batch_first(self.network(*map(batch_first, (past, ahead, statics))))

    def levels(self, batch: Batch) -> Tensor:
        """The scaled (level, batch, time, target) quantiles, which never cross; or the forecast, as one level."""
        past, future = batch_first(batch.past), batch_first(batch.future)
        own, inputs, known = past.split([self.seen_targets, len(self.inputs.statistics), future.shape[2]], dim=2)
        known = self.known.features(torch.cat([known, future], dim=1))
        known = torch.cat([known, cycle_features(batch.phases, self.info.cycles)], dim=2)
        known, ahead = known.split([past.shape[1], future.shape[1]], dim=1)
        features = [self.inputs.features(inputs), known]
        if self.seen_targets:
            own = own.clone()
            own[..., len(self.info.roles.state) :] = torch.nan  # Diagnostics are never seen.
            features = [fill_forward(self.targets(own)).nan_to_num(0.0), *[own.isnan()] * self.flagged, *features]
        statics = torch.cat([self.statics.features(batch_first(batch.statics)), self.identity(batch.site)], dim=2)
        outputs = self.run(batch, torch.cat(features, dim=2), ahead, statics)
        levels = outputs.unflatten(2, (-1, len(self.info.roles.targets))).movedim(2, 0)
        return self.targets.bounded(levels.sort(dim=0).values if self.quantiles else levels)

    def scaled(self, batch: Batch) -> Tensor:
        return self.levels(batch)[self.quantiles.index(0.5) if self.quantiles else 0]

    def realizations(self, batch: Batch) -> Tensor:
        if self.quantiles:
            return torch.stack([self.targets.inverse(level) for level in self.levels(batch)])
        return super().realizations(batch)

    def loss(self, batch: Batch) -> Tensor:
        draws = torch.cat(self.sample_members(lambda: self.levels(batch), batch))
        return self.criterion(draws, self.targets(batch_first(batch.truth)), batch.site)
