"""Maps that are predicted from others at the same time, which may come from a coarser grid."""

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch
from hybridcast.data.downscaling import counterparts
from hybridcast.data.windows import Simulation
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import NetworkFactory


class SameTimeTask(MapTask):
    """Where a target is also a coarse input, the network gives its difference from that input's interpolation."""

    window_type, layout_type = Simulation, MapLayout

    def new_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        info, roles = self.info, self.info.roles
        if not factory.takes(MapLayout):
            raise UserError("With data.horizon=0, maps are predicted by model=vit.")
        self.drivers = info.scaler(roles.inputs + roles.forcings)
        paired = counterparts(roles.targets, roles.inputs) if self.settings.data.coarse else {}
        self.sources = [roles.inputs.index(paired[name]) if name in paired else None for name in roles.targets]
        features = self.drivers.feature_count * info.window.length + self.statics.feature_count
        features += 2 * sum(info.cycles) + len(self.place)
        return factory.build(MapLayout(features, len(roles.targets), shape, periodic))

    def interpolation(self, batch: Batch) -> Tensor:
        """In the files' units, and NaN for a target that is no coarse input."""
        blank = torch.full_like(batch.future[:, :, 0], torch.nan)
        return torch.stack([blank if source is None else batch.future[:, :, source] for source in self.sources], dim=2)

    def scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        features = [
            self.drivers.features(torch.cat([batch.past, batch.future], dim=1)).flatten(1, 2),
            self.statics.features(batch.statics)[:, 0],
            self.under(batch, self.place),
            self.calendar_features(batch, batch.past.shape[1]),
        ]
        output = self.blended(torch.cat(features, dim=1))[:, None] * self.change
        return self.targets.bounded(self.targets(self.interpolation(batch)).nan_to_num(0.0) + output)
