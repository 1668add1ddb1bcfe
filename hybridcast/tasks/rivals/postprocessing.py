"""The rivals of post-processing: EMOS, which is `linear` there, and trees on the same predictors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.model import quantile_axis
from hybridcast.tasks.postprocessing.cases import as_windows, space_of
from hybridcast.tasks.postprocessing.first_guess import Anchors, FirstGuess, sampled
from hybridcast.tasks.postprocessing.recalibration import Recalibration, Terms, score_for
from hybridcast.tasks.rivals.base import Arrays, Rival
from hybridcast.tasks.rivals.features import NO_VARIABLE, Table
from hybridcast.tasks.rivals.sites import ENSEMBLE_LEVELS
from hybridcast.tasks.rivals.trees import SiteTrees


def _as_arrays(module: nn.Module) -> Arrays:
    return {name: values.numpy() for name, values in module.state_dict().items()}


def _load_into(module: nn.Module, rival: Rival) -> None:
    """Give the module those of a rival's arrays that it has room for, after checking them."""
    stored = {name: rival.require(name, each.shape, each.dtype.type) for name, each in _as_arrays(module).items()}
    module.load_state_dict({name: torch.from_numpy(each) for name, each in stored.items()})


class EmosRival(Rival):
    """The first guess of a post-processing network, whose width is fitted on validation."""

    name = "linear"

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.levels = ENSEMBLE_LEVELS if settings.model.members > 1 else self.quantiles
        self.distribution_axis = quantile_axis(info, self.levels) if self.levels else None
        self.identifies_sites = info.validates_on_training_sites
        self.guess, self.recalibration = FirstGuess(info, self.identifies_sites), Recalibration(len(info.roles.targets))
        self.modules = nn.ModuleDict({"guess": self.guess, "recalibration": self.recalibration})

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return bool(info.forecasts) and not info.paired

    def fit(self, train: Batches, val: Batches) -> Arrays:
        self.guess.fit(train)
        score = score_for(self.levels, 1, self.settings.loss.kind)
        self.recalibration.fit(((each, self.terms(each)) for each in sampled(val)), self.guess.anchors, score)
        return _as_arrays(self.modules)

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        _load_into(self.modules, self)

    def terms(self, batch: Batch) -> Terms:
        guess = self.guess(batch)
        return Terms(guess.location[None], self.guess.departures(guess, self.levels), torch.zeros(()))

    def realizations(self, batch: Batch) -> Tensor:
        values = self.guess.anchors.restored(self.recalibration(self.terms(batch)))
        return as_windows(self.guess.anchors.without_unforecast(batch, values), space_of(batch))


class CorrectionTrees(SiteTrees):
    """Trees that predict what a straight line on the raw forecast leaves over, from the predictors of EMOS."""

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.anchors, self.identifies_sites = Anchors(info), info.validates_on_training_sites
        self.column_count = len(info.roles.targets) + self.anchors.column_count + 1
        trained = {segment.site for segment in info.segments_of("train")}
        self.identified = np.array([*(self.identifies_sites and site in trained for site in info.sites), False])

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return super().suits(info) and bool(info.forecasts)

    def fit_features(self, train: Batches, val: Batches) -> Arrays:
        self.anchors.fit(train)
        return _as_arrays(self.anchors)

    def load_features(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        _load_into(self.anchors, self)

    def table(self, batch: Batch) -> Table:
        """Return the predictors and the lead. No last value stands in the first columns, since none is added back."""
        columns = torch.cat([anchored.columns for _, anchored in self.anchors(batch)], dim=2)
        leads = torch.arange(columns.shape[1]).expand(len(columns), -1)[..., None]
        last, site = np.zeros((len(columns), len(self.info.roles.targets)), np.float32), batch.site.numpy()
        site = np.where(self.identified[site], site, -1)
        return Table(last, torch.cat([columns, leads], dim=2).numpy(), site, np.full(self.column_count, NO_VARIABLE))

    def scale(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        anchors, typical_errors, _ = zip(*(anchored for _, anchored in self.anchors(batch)), strict=True)
        return torch.stack(anchors, dim=2).numpy(), torch.stack(typical_errors, dim=2).numpy()

    def truth(self, batch: Batch) -> Tensor:
        return self.anchors.scaled(super().truth(batch))

    def outputs(self, batch: Batch) -> Tensor:
        return self.anchors.without_unforecast(batch, self.anchors.restored(super().outputs(batch)))
