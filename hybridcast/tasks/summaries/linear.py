"""A linear map that is solved for before training, and stays fixed."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FOLDS = 5
# Each is a multiple of the number of rows, for standardised features.
PENALTIES = (1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 1e4)


class Ridge(nn.Module):
    """A ridge regression from (..., inputs) to (..., outputs) values."""

    weight: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs + 1, outputs))

    def fit(self, inputs: Tensor, outputs: Tensor, distrust: Tensor | float = 1.0) -> None:
        """Fit the rows, whose outputs may be NaN. `distrust` multiplies each input's penalty.

        Each output's penalty is cross-validated on blocks of consecutive rows, since neighbours are alike.
        """
        observed = ~outputs.isnan().all(dim=1)
        x, y = F.pad(inputs[observed], (0, 1), value=1.0).double(), outputs[observed].nan_to_num(0.0).double()
        if len(x) < FOLDS:
            return
        folds = list(zip(x.tensor_split(FOLDS), y.tensor_split(FOLDS), strict=True))
        grams = torch.stack([rows.T @ rows for rows, _ in folds])
        moments = torch.stack([rows.T @ values for rows, values in folds])
        shrinkage = len(x) * F.pad(torch.ones(inputs.shape[1]) * distrust, (0, 1), value=1.0).diag()
        fits, errors = [], []
        for penalty in PENALTIES:
            gram, moment = grams.sum(0) + penalty * shrinkage, moments.sum(0)
            held_out = torch.linalg.solve(gram - grams, moment - moments)
            errors.append((held_out * (grams @ held_out - 2 * moments)).sum(dim=(0, 1)))
            fits.append(torch.linalg.solve(gram, moment))
        self.weight.copy_(torch.stack(fits).take_along_dim(torch.stack(errors).argmin(0)[None, None], dim=0)[0])

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs @ self.weight[:-1]).float() + self.weight[-1]
