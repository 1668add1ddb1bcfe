"""Forecasting maps over the whole horizon in one pass, with nothing fed back."""

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch
from hybridcast.data.windows import Forecast
from hybridcast.models.layouts import MapsToMapsLayout
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import NetworkFactory


class HorizonTask(MapTask):
    """The network gives each lead's change from the last state, which its decoder is shown beside the forcings."""

    window_type, layout_type = Forecast, MapsToMapsLayout

    def new_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        window, targets = self.info.window, len(self.info.roles.targets)
        if window.boundary:
            raise UserError("data.rim is prescribed at each step of a rollout, which takes model=vit.")
        shared = self.forcings.feature_count + 2 * sum(self.info.cycles) + 2 * len(self.info.roles.state)
        past = shared + len(self.state.gappy) + self.inputs.feature_count + self.statics.feature_count + len(self.place)
        return factory.build(MapsToMapsLayout(past, shared, targets, window.past, window.future, shape, periodic))

    def scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        history, horizon = batch.past.shape[1], batch.future.shape[1]
        states, missing, inputs, forcings = self.known(batch, horizon)
        size = states.shape[2]
        states = torch.cat([states, states.diff(dim=1, prepend=states[:, :1]) / self.change[:size]], dim=2)
        states = torch.cat([states, states[:, -1:].expand(-1, horizon, -1, -1, -1)], dim=1)
        clocks = torch.stack([self.calendar_features(batch, step) for step in range(history + horizon)], dim=1)
        past, future = torch.cat([states, forcings, clocks], dim=2).split([history, horizon], dim=1)
        fixed = torch.cat([self.statics.features(batch.statics), self.under(batch, self.place)[:, None]], dim=2)
        past = torch.cat([past, missing, inputs, fixed.expand(-1, history, -1, -1, -1)], dim=2)
        growth = torch.arange(1, horizon + 1, device=self.device).sqrt()[:, None, None, None] ** self.carried
        return self.added(future[:, :, :size], self.blended(past, future) * self.change * growth)
