"""The baseline `gaussian`, which shows what a spread that varies from case to case is worth."""

from collections.abc import Callable, Iterable

import torch

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.window import WindowTask


class FixedSpread(WindowBaseline):
    """The deterministic forecast, with a fixed spread for each target, lead and site.

    An ensemble's deterministic forecast is that of its first stage of training. Where there was none, and for
    quantiles, it is the model's own centre.
    """

    name = "gaussian"
    description = "is the deterministic forecast with a fixed spread, fitted on validation"
    order = 10
    colour = "#e69f00"
    spread_only = True

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Accept a single checkpoint with a fitted spread, which last.ckpt lacks."""
        if not isinstance(model, WindowTask) or model.fitted_spread is None or not model.distribution_axis:
            return False
        return not model.fitted_spread.isnan().all()

    @classmethod
    def fit(cls, task: WindowTask, store: ArrayStore, batches: Callable[[str], Iterable[Batch]]) -> bool:
        """Set the task's `fitted_spread` to the validation RMSE. A site that validation lacks gets that of all."""
        if task.fitted_spread is None:
            return False
        area = torch.tensor(store.index.domain.weights.ravel(), dtype=torch.float64)
        sums = torch.zeros(*task.fitted_spread.shape, 2, dtype=torch.float64)
        for batch in batches("val"):
            centre = task.first_stage_forecast(batch)
            if centre is None:
                centre = task.predict(batch).values
            errors = (centre - task.scored_truth(batch)).double().reshape(*centre.shape[:3], -1)
            terms = torch.stack([errors.nan_to_num(0.0).square() @ area, (~errors.isnan()).double() @ area], dim=-1)
            # A simulation has one spread for all of its steps.
            sums.index_add_(0, batch.site, terms.sum_to_size(len(terms), *sums.shape[1:]))
        sums = torch.where(sums[..., 1:] > 0, sums, sums.sum(0))
        task.fitted_spread.copy_((sums[..., 0] / sums[..., 1]).sqrt())
        return True

    def predict(self, batch: Batch) -> Prediction:
        return self.add_spread(batch, self.model.predict(batch))

    def predict_beside(self, batch: Batch, model: Prediction, climatology: Prediction) -> Prediction:
        return self.add_spread(batch, model)

    def add_spread(self, batch: Batch, model: Prediction) -> Prediction:
        """Put the spread around the first stage's forecast or, if there was none, around the model's centre."""
        task = self.tasks[0]
        assert task.fitted_spread is not None
        centre = task.first_stage_forecast(batch)
        if centre is None:
            centre = model.values
        deviation = task.fitted_spread.cpu()[batch.site.cpu()]
        deviation = deviation.reshape(*deviation.shape, *[1] * (centre.ndim - 3))
        return Prediction(centre, Gaussian(centre, deviation))
