"""Post-processing at sites, by any network for series."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.forecasts.streams import EARLIER
from hybridcast.models.layouts import SeriesLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.postprocessing.task import PostProcessingTask
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.summaries.window import RECENT_TOKENS

PREDICTOR_DROPOUT = 0.15


class SitePostProcessingTask(PostProcessingTask, SeriesTask):
    """The post-processing of outside forecasts at sites.

    A network whose steps ahead have the predictors of EMOS, and whose past has the observations and raw forecasts.

    Under `model.summaries` it is given the last few past steps only, since the predictors sum up the rest.
    """

    def build_network(self, factory: NetworkFactory, forcings: int, statics: int, outputs: int) -> nn.Module:
        factory.require(SeriesLayout)
        info, window = self.info, self.info.window
        features, outputs = self.add_first_guess(info, self.identity.count > 0)
        self.forecast_targets = [name for name in info.roles.targets if name in info.forecasts]
        patch = factory.options.get("stride") or factory.options.get("patch", 1)
        self.recent = min(window.past, RECENT_TOKENS * patch) if self.settings.model.summaries else window.past
        observed = 2 * (len(info.roles.targets) + len(self.forecast_targets)) + self.inputs.feature_count
        return factory.build(SeriesLayout(observed + features, features, statics, outputs, self.recent, window.future))

    @property
    def summarised_steps(self) -> int:
        return self.info.window.past - self.recent

    def run_on(self, batch: Batch, features: Tensor) -> Tensor:
        roles, anchors = self.info.roles, self.guess.anchors
        history = batch_first(batch.past)[:, -self.recent :]
        earlier = [
            reader.scale.forward(batch_first(batch.streams[EARLIER + reader.target])[:, -self.recent :])
            for reader in anchors.readers
            if reader.target in self.forecast_targets
        ]
        series = torch.cat([anchors.scaled(history), *earlier], dim=2)
        inputs = self.inputs.features(history[:, :, roles.channels(roles.inputs)])
        past = torch.cat([series.nan_to_num(0.0), series.isnan(), inputs], dim=2)
        statics = torch.cat([self.statics.features(batch_first(batch.statics)), self.identity(batch.site)], dim=2)
        features = F.dropout(features, PREDICTOR_DROPOUT, self.training)
        return self.run_network(batch, F.pad(past, (0, features.shape[2])), features, statics)
