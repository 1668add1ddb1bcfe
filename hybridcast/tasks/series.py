"""The tasks that predict the series of sites, from other series or from maps."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.data.store import MAPS
from hybridcast.models.layouts import MapsToSeriesLayout, SeriesLayout
from hybridcast.models.series import Copies
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.own_past import Autoregression
from hybridcast.tasks.summaries.window import ScaledWindow, Summaries
from hybridcast.tasks.window import WindowTask

# The share of training samples that hide their site, so that a site unknown to the model gets a sensible answer.
SITE_DROPOUT = 0.1
# Summaries are fitted on evenly spread windows. Their number lies between the first two limits, and is chosen to give
# about CALIBRATION_VALUES feature values in all.
MIN_CALIBRATION_WINDOWS, CALIBRATION_WINDOWS, CALIBRATION_VALUES = 128, 6000, 2**23
# From this width on, a network with summaries spends its time in matmuls, and gains by bfloat16 and by compiling.
COMPUTE_BOUND_WIDTH = 96


class SiteIdentity(nn.Module):
    """A one-hot (batch, 1, count) code of the site. It is 0 for a site outside training, whose weights are random."""

    trained: Tensor

    def __init__(self, info: DatasetInfo, enabled: bool) -> None:
        super().__init__()
        seen = {segment.site for segment in info.segments_of("train")}
        self.count = len(info.sites) if enabled else 0
        self.register_buffer("trained", torch.tensor([site in seen for site in info.sites]), persistent=False)

    def forward(self, site: Tensor) -> Tensor:
        if not self.count:
            return site.new_zeros(len(site), 1, 0)
        if self.training:
            site = site.masked_fill(torch.rand(len(site), device=site.device) < SITE_DROPOUT, -1)
        return F.one_hot(site + 1, self.count + 1)[:, None, 1:] * self.trained


class SeriesTask(WindowTask):
    """A forecast or a simulation of the series of sites, as single values, members or quantiles."""

    layout_type: ClassVar[type] = SeriesLayout

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        roles, window = info.roles, info.window
        known_ahead = window.known_ahead(roles)
        self.inputs = info.scaler(tuple(name for name in roles.inputs if name not in known_ahead))
        self.forcings = info.scaler(known_ahead)
        # The number of targets whose past the network sees, and whether it is told where they have gaps.
        self.past_targets = len(set(roles.targets) & set(window.known_past(roles)))
        self.masks_gaps = len(self.targets.gappy) > 0
        self.identity = SiteIdentity(info, bool(settings.data.identify_sites))
        self.summaries: Summaries | None = None
        forcings = self.forcings.feature_count + 2 * sum(info.cycles)
        statics = self.statics.feature_count + self.identity.count
        outputs = len(roles.targets) * max(1, len(self.quantiles))
        self.set_network(self.build_network(NetworkFactory(settings.model), forcings, statics, outputs))
        self.loss_function = self.build_loss([1.0] * len(roles.targets))

    def build_network(self, factory: NetworkFactory, forcings: int, statics: int, outputs: int) -> nn.Module:
        """Build the network for these numbers of features. `forcings` counts all that go on into the future."""
        roles, window = self.info.roles, self.info.window
        factory.require(SeriesLayout)
        if not window.known_past(roles):
            raise UserError("data.horizon=0 simulates the targets from data.forcings, and there are none. Name some.")
        layout = SeriesLayout(
            past_features=self.past_targets * (2 if self.masks_gaps else 1) + self.inputs.feature_count + forcings,
            future_features=forcings,
            static_features=statics,
            outputs=outputs,
            history=window.past,
            horizon=window.future,
            targets=self.past_targets,
            flagged=self.masks_gaps,
            causal=window.causal,
            direct=tuple(k for k in range(self.past_targets) if self.targets.statistics[k].direct),
        )
        if self.settings.model.summaries:
            patch = 1 if window.causal else factory.options.get("stride") or factory.options.get("patch", 1)
            self.summaries = Summaries(self.info, layout, self.statics.feature_count, self.identity.count > 0, patch)
            self.compute_bound = factory.options.get("width", 0) >= COMPUTE_BOUND_WIDTH
            layout = self.summaries.layout
        return factory.build(layout)

    @property
    def summarised_steps(self) -> int:
        return 0 if self.summaries is None else self.info.window.past - self.summaries.layout.history

    def run_network(self, batch: Batch, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        """Return the network's (batch, time, output) values for (batch, time, feature) tensors."""
        return batch_first(self.network(*map(batch_first, (past, future, statics))))

    def scaled(self, batch: Batch) -> ScaledWindow:
        past, future = batch_first(batch.past), batch_first(batch.future)
        targets, inputs, forcings = past.split([self.past_targets, len(self.inputs.statistics), future.shape[2]], dim=2)
        return ScaledWindow(
            history=fill_forward(self.targets(targets)) if self.past_targets else targets,
            gaps=targets.isnan().float() if self.masks_gaps else targets[..., :0],
            inputs=self.inputs.features(inputs),
            forcings=self.forcings.features(torch.cat([forcings, future], dim=1)),
            calendar=cycle_features(batch.phases[:, self.summarised_steps :], self.info.cycles),
            statics=self.statics.features(batch_first(batch.statics)),
            site=batch.site,
        )

    def calibrate(self, train: Batches) -> None:
        if self.summaries is None or self.summaries.fitted:
            return
        layout = self.summaries.layout
        size = layout.static_features + (layout.history + layout.horizon) * layout.past_features
        count = min(len(train), CALIBRATION_WINDOWS, max(MIN_CALIBRATION_WINDOWS, CALIBRATION_VALUES // size))
        # Each window lies at a random place in its part of the record, so that they don't share a time of day.
        chosen = ((np.arange(count) + np.random.default_rng(0).random(count)) * len(train) / count).astype(int)
        groups = [chosen[group] for group in in_order(count, MIN_CALIBRATION_WINDOWS)]
        truth = torch.cat([self.targets(batch_first(train[group].truth)) for group in groups])
        self.summaries.fit([self.scaled(train[group]) for group in groups], truth)

    def predict_quantiles(self, batch: Batch) -> Tensor:
        """Return the scaled (quantile, batch, time, target) quantiles in order, or a single forecast as 1 quantile."""
        window, identity = self.scaled(batch), self.identity(batch.site)
        if self.summaries is None:
            steps = window.history.shape[1]
            known = torch.cat([window.forcings, window.calendar], dim=2)
            past = torch.cat([window.history.nan_to_num(0.0), window.gaps, window.inputs, known[:, :steps]], dim=2)
            outputs = self.run_network(batch, past, known[:, steps:], torch.cat([window.statics, identity], dim=2))
        else:
            outputs = self.summaries(window, identity, partial(self.run_network, batch))
        outputs = outputs.unflatten(2, (-1, len(self.info.roles.targets))).movedim(2, 0)
        # Sorting in training lets each copy learn the levels in another order, and their mean would be too narrow.
        keeps_levels = self.training and (self.summaries is not None or isinstance(self.network, Copies))
        return self.targets.bounded(outputs.sort(dim=0).values if self.quantiles and not keeps_levels else outputs)

    def predict_scaled(self, batch: Batch) -> Tensor:
        return self.predict_quantiles(batch)[self.quantiles.index(0.5) if self.quantiles else 0]

    def realizations(self, batch: Batch) -> Tensor:
        if self.quantiles:
            return torch.stack([self.targets.inverse(quantile) for quantile in self.predict_quantiles(batch)])
        return super().realizations(batch)

    def loss(self, batch: Batch) -> Tensor:
        realizations = torch.cat(self.sample_members(lambda: self.predict_quantiles(batch), batch))
        return self.loss_function(realizations, self.targets(batch_first(batch.truth)), batch.site)


class MapsToSeriesTask(SeriesTask):
    """A prediction of series, such as an index or a station's record, from maps.

    With `data.series.own_past` the network is given the series' history at each lead, and corrects a regression on it.
    """

    input_domain, layout_type = Grid, MapsToSeriesLayout
    compute_bound = True

    def build_network(self, factory: NetworkFactory, forcings: int, statics: int, outputs: int) -> nn.Module:
        maps, window = self.info.paired[MAPS], self.info.window
        assert isinstance(maps.domain, Grid)
        if window.future > window.lead_count:
            raise UserError(f"Maps give one value a window. Set data.warmup={window.length - 1}.")
        self.maps = maps.scaler(maps.roles.targets)
        own_past = 0
        if not self.settings.data.hides_own_past:
            own_past = window.past * (self.past_targets * (2 if self.masks_gaps else 1) + self.forcings.feature_count)
        self.autoregression = Autoregression(own_past, window.future, self.past_targets) if own_past else None
        sizes = self.maps.feature_count, forcings + statics + own_past, outputs, window.history, window.future
        return factory.build(MapsToSeriesLayout(*sizes, maps.domain.shape, maps.domain.periodic))

    def own_past(self, batch: Batch) -> Tensor:
        """Return the (batch, feature) history of the scaled targets, of their gaps and of the forcings."""
        window = self.scaled(batch)
        forcings = window.forcings[:, : self.info.window.past]
        return torch.cat([window.history.nan_to_num(0.0), window.gaps, forcings], dim=2).flatten(1)

    def calibrate(self, train: Batches) -> None:
        if self.autoregression is None or self.autoregression.fitted:
            return
        chosen, past, truth = self.autoregression.sample(len(train)), [], []
        for group in in_order(len(chosen), train.store.batch_size(CALIBRATION_VALUES, self.info.window.length)):
            past.append(self.own_past(batch := train[chosen[group]]))
            truth.append(self.targets(batch_first(batch.truth)))
        self.autoregression.fit(torch.cat(past), torch.cat(truth))

    def run_network(self, batch: Batch, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        known = statics if self.autoregression is None else torch.cat([statics, self.own_past(batch)[:, None]], dim=2)
        future = torch.cat([future, known.expand(-1, future.shape[1], -1)], dim=2)
        outputs = batch_first(self.network(self.maps.features(batch.streams[MAPS]), batch_first(future)))
        if self.autoregression is None:
            return outputs
        return outputs + self.autoregression(known[:, 0, statics.shape[2] :]).repeat(1, 1, max(1, len(self.quantiles)))
