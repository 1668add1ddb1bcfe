"""The part of a model of series from maps that reads the series' own past."""

import numpy as np
import torch
from torch import Tensor, nn

# The regression is fitted on at most MAX_WINDOWS windows. Its ridge penalty is PENALTY times their number.
MAX_WINDOWS, PENALTY = 2000, 0.03


class Autoregression(nn.Module):
    """A ridge regression of each lead on the series' history. The network corrects it from the maps."""

    weight: Tensor  # (feature, lead, target)
    fitted: Tensor

    def __init__(self, features: int, leads: int, targets: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(features, leads, targets))
        self.register_buffer("fitted", torch.tensor(False))

    @staticmethod
    def sample(windows: int) -> np.ndarray:
        """Choose the positions of the windows to fit on, given the number of `windows`."""
        return np.sort(np.random.default_rng(0).permutation(windows)[:MAX_WINDOWS])

    def fit(self, past: Tensor, truth: Tensor) -> None:
        """Fit on (window, feature) histories and (window, lead, target) scaled values, which may be missing."""
        for lead, target in np.ndindex(*truth.shape[1:]):
            seen = truth[:, lead, target].isfinite()
            x, y = past[seen].double(), truth[seen, lead, target].double()
            gram = x.T @ x + PENALTY * max(1, len(x)) * torch.eye(x.shape[1])
            self.weight[:, lead, target] = torch.linalg.solve(gram, x.T @ y)
        self.fitted.fill_(True)

    def forward(self, past: Tensor) -> Tensor:
        with torch.autocast(past.device.type, enabled=False):  # A step's change may be smaller than bfloat16's steps.
            return torch.tensordot(past, self.weight, dims=1)
