"""The baselines `process` and `process_by_site`."""

import logging

import torch

from hybridcast.core.errors import listing
from hybridcast.core.settings import PROCESS_BY_SITE
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.baselines.rivals import RivalBaseline
from hybridcast.tasks.hybrid.calibration import SiteCalibration
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.model import Model, Prediction

log = logging.getLogger(__name__)


class ProcessAlone(WindowBaseline):
    """A hybrid's process model with constant parameters, which the hybrid fits alongside its networks."""

    name = "process"
    description = "is the process model alone, with one fitted value for each parameter"
    order = 30
    colour = "#cc79a7"
    reads_weather = True

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return isinstance(model.tasks[0], HybridTask)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Prediction:
        hybrid = self.tasks[0]
        assert isinstance(hybrid, HybridTask)
        return Prediction(hybrid.process_alone(hybrid.on_device(batch)).cpu())


class ProcessBySite(RivalBaseline):
    name = PROCESS_BY_SITE
    description = "is the process model with constant parameters, calibrated for each site by itself"
    order = 28
    colour = "#8c510a"

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        if not super().suits(model, store):
            return False
        if knows_none := len(cls.uncalibrated(model, store)) == len(store.index.sites):
            log.warning(f"The baseline {cls.name} is left out, because it was calibrated for none of these sites.")
        return not knows_none

    @classmethod
    def uncalibrated(cls, model: Model, store: ArrayStore) -> list[str]:
        rival = model.tasks[0].rivals[cls.name]
        assert isinstance(rival, SiteCalibration)
        return [site for site in store.index.known_as if site not in rival.sites]

    def warn(self, split: str) -> None:
        if sites := self.uncalibrated(self.model, self.store):
            log.warning(
                f"{self.name} wasn't calibrated for {listing(sites)}, and takes the other sites' medians there."
            )
