"""Predicting site series, such as an index or a station's record, from maps."""

import torch
from torch import Tensor, nn

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.store import MAPS
from hybridcast.models.layouts import MapsToSeriesLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.series import SeriesTask


class MapsToSeriesTask(SeriesTask):
    """The network never sees the targets' own past, so it forecasts from maps alone."""

    input_domain, layout_type = Grid, MapsToSeriesLayout
    heavy = True

    def new_network(self, factory: NetworkFactory, known: int, statics: int, outputs: int) -> nn.Module:
        maps, window = self.info.paired[MAPS], self.info.window
        assert isinstance(maps.domain, Grid)
        if window.future > window.lead_count:
            raise UserError(f"Maps give one value a window. Set data.warmup={window.length - 1}.")
        self.maps = maps.scaler(maps.roles.targets)
        sizes = self.maps.feature_count, known + statics, outputs, window.history, window.future
        return factory.build(MapsToSeriesLayout(*sizes, maps.domain.shape, maps.domain.periodic))

    def run(self, batch: Batch, past: Tensor, ahead: Tensor, statics: Tensor) -> Tensor:
        future = torch.cat([ahead, statics.expand(-1, ahead.shape[1], -1)], dim=2)
        return batch_first(self.network(self.maps.features(batch.streams[MAPS]), batch_first(future)))
