"""Predicting site series, such as an index or a station's record, from maps."""

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch, batch_first
from hybridcast.models.layouts import MapsToSeriesLayout
from hybridcast.tasks.networks import Blueprint
from hybridcast.tasks.series import SeriesTask


class MapsToSeriesTask(SeriesTask):
    """The network never sees the targets' own past, so it forecasts from maps alone."""

    heavy = True

    def new_network(self, blueprint: Blueprint, known: int, statics: int, outputs: int) -> nn.Module:
        maps, frame = self.description.maps, self.description.frame
        assert maps is not None
        assert maps.grid is not None
        if frame.simulates and frame.future > 1:
            raise UserError(f"Maps give one value a window. Set data.warmup={frame.length - 1}.")
        self.maps = maps.scaler(maps.roles.targets)
        history = frame.length if frame.simulates else frame.past
        sizes = self.maps.feature_count, known + statics, outputs, history, frame.future
        return blueprint.build(MapsToSeriesLayout(*sizes, maps.grid.shape, maps.grid.periodic))

    def run(self, batch: Batch, past: Tensor, ahead: Tensor, statics: Tensor) -> Tensor:
        future = torch.cat([ahead, statics.expand(-1, ahead.shape[1], -1)], dim=2)
        return batch_first(self.network(self.maps.features(batch.maps), batch_first(future)))
