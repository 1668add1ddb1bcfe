"""Post-processing of maps, by any network for maps."""

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.windows import Forecast
from hybridcast.models.layouts import MapLayout, MapsToMapsLayout
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.postprocessing.cases import as_cases, as_windows, space_of
from hybridcast.tasks.postprocessing.task import PostProcessingTask


class MapPostProcessingTask(PostProcessingTask, MapTask):
    """The post-processing of forecast maps, one lead at a time.

    A network that corrects each lead's map by itself, from the predictors of EMOS at every cell.
    """

    window_type, layout_type = Forecast, MapLayout
    gives_quantiles = True

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        if info.window.boundary:
            raise UserError(
                "data.rim is for a rollout, and data.forecasts makes this run post-processing. Leave it out."
            )
        super().__init__(info, settings)
        self.inflation = None  # The recalibration takes its place.

    def build_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        features, outputs = self.add_first_guess(self.info, identified=True)
        return factory.build(self.layout(features + len(self.location), outputs, shape, periodic))

    def layout(self, features: int, outputs: int, shape: tuple[int, int], periodic: bool) -> object:
        return MapLayout(features, outputs, shape, periodic)

    def run_on(self, batch: Batch, features: Tensor) -> Tensor:
        maps = as_windows(features, space_of(batch))
        location = self.crop(batch, self.location)[:, None].expand(-1, maps.shape[1], -1, -1, -1)
        return as_cases(self.run_leads(batch, torch.cat([maps, location], dim=2)))

    def run_leads(self, batch: Batch, maps: Tensor) -> Tensor:
        """Return the network's (batch, lead, output, y, x) values for (batch, lead, feature, y, x) ones."""
        return self.run_tiled(maps.flatten(0, 1)).unflatten(0, maps.shape[:2])

    def loss_realizations(self, batch: Batch, steps: int) -> Tensor:
        return self.predict_quantiles(batch)

    def recalibrated(self, batch: Batch) -> Tensor:
        return super().recalibrated(batch).masked_fill(self.crop(batch, self.unobserved)[:, None], torch.nan)


class SequencePostProcessingTask(MapPostProcessingTask):
    """The post-processing of forecast maps by `model=seq2seq`.

    An encoder of the observed maps, and a decoder that corrects all leads together.
    """

    layout_type = MapsToMapsLayout  # type: ignore[assignment]

    def layout(self, features: int, outputs: int, shape: tuple[int, int], periodic: bool) -> object:
        window, past = self.info.window, len(self.info.roles.state) + len(self.state.gappy) + self.inputs.feature_count
        return MapsToMapsLayout(past, features, outputs, window.past, window.future, shape, periodic)

    def run_leads(self, batch: Batch, maps: Tensor) -> Tensor:
        states, missing, inputs, _ = self.scale_inputs(batch, 0)
        return self.run_tiled(torch.cat([states, missing, inputs], dim=2), maps)
