"""The baseline `gaussian`: the deterministic forecast, with a fixed spread for each target, lead and site.

An ensemble's deterministic forecast is that of its first stage of training. Where there was none, and for quantiles,
it is the model's own centre. So this baseline shows what a spread that varies from case to case is worth.
"""

import torch
from torch import Tensor

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.batches import inference_batches
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.window import WindowTask


@torch.no_grad()
def fit_spread(task: WindowTask, store: ArrayStore, windows: Windows) -> None:
    """Set the task's `fitted_spread` to the RMSE on these windows. A site that they lack gets that of all sites."""
    assert task.fitted_spread is not None
    grid = store.index.grid
    area = torch.tensor(grid.area.ravel() if grid else [1.0], dtype=torch.float64)
    sums = torch.zeros(*task.fitted_spread.shape, 2, dtype=torch.float64)
    for _, batch in inference_batches(task, store, windows, "Fitting the baseline's spread"):
        centre = task.deterministic(task.on_device(batch))
        if centre is None:
            centre = task.predict(batch).values
        errors = (centre.cpu() - batch_first(batch.truth)).double().reshape(*centre.shape[:3], -1)
        terms = torch.stack([errors.nan_to_num(0.0).square() @ area, (~errors.isnan()).double() @ area], dim=-1)
        sums.index_add_(0, batch.site, terms.sum_to_size(len(terms), *sums.shape[1:]))
    sums = torch.where(sums[..., 1:] > 0, sums, sums.sum(0))
    task.fitted_spread.copy_((sums[..., 0] / sums[..., 1]).sqrt())


@torch.no_grad()
def gaussian(task: WindowTask, batch: Batch, own_centre: Tensor) -> Gaussian | None:
    """None for a checkpoint that has no fitted spread, such as last.ckpt."""
    if task.fitted_spread is None or task.fitted_spread.isnan().all():
        return None
    centre = task.deterministic(task.on_device(batch))
    deviation = task.fitted_spread.cpu()[batch.site]
    deviation = deviation.reshape(*deviation.shape, *[1] * (own_centre.ndim - 3))
    return Gaussian(own_centre if centre is None else centre.cpu(), deviation)
