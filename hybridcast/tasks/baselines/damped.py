"""The baseline `damped`."""

import numpy as np
import torch

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction


class Damped(WindowBaseline):
    """The climatology, plus the last anomaly seen times training's autocorrelation over the time since then."""

    name = "damped"
    description = "adds the last anomaly seen to the climatology, damped by its autocorrelation in training"
    order = 45
    colour = "#cc79a7"

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Accept a forecast, unless its checkpoint is older than this baseline."""
        return model.info.autocorrelation is not None

    def predict(self, batch: Batch) -> Prediction:
        """Read the history from the store, since a batch hides that of the diagnostics."""
        info, index, windows = self.info, self.store.index, batch.coordinates.windows
        sites, targets = batch.site.cpu().numpy(), len(info.roles.targets)
        shape = len(windows), 1, targets, *index.domain.shape
        anomaly, age = np.full(shape, np.nan, np.float32), np.zeros(shape, int)
        is_open = np.broadcast_to(~np.isnan(info.climatology.mean[-1]), shape).copy()
        for back in range(windows.spec.past):
            if not len(chosen := np.flatnonzero(is_open.reshape(len(windows), -1).any(axis=1))):
                break
            rows = windows.last_seen[chosen, None] - back
            found = (
                self.store.values[rows, :targets] - info.normals(sites[chosen], index.times[rows], index.time_axis)[0]
            )
            anomaly[chosen] = np.where(is_open[chosen], found, anomaly[chosen])
            age[chosen] = np.where(is_open[chosen], back, age[chosen])
            is_open &= np.isnan(anomaly)
        leads = np.arange(1, windows.spec.future + 1).reshape(-1, *[1] * (len(shape) - 2))
        normals, _ = info.normals(sites, batch.coordinates.valid_times, index.time_axis)
        values = torch.from_numpy(normals + self.correlations(sites, leads + age) * anomaly)
        for channel, name in enumerate(info.roles.targets):
            bounds = info.file_statistics[name]
            if (bounds.lower, bounds.upper) != (None, None):
                values[:, :, channel].clamp_(bounds.lower, bounds.upper)
        return Prediction(values)

    def correlations(self, sites: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Return the correlations at (batch, time, target, *space) lags. Unfitted lags get an exponential decay."""
        fitted = self.info.autocorrelation
        assert fitted is not None
        fitted, longest = fitted[sites.clip(max=len(fitted) - 1)], fitted.shape[1]
        within = np.take_along_axis(fitted, lags.clip(max=longest) - 1, axis=1)
        if lags.max() <= longest:
            return within
        return np.where(lags <= longest, within, within.clip(min=0) ** (lags / longest)).astype(np.float32)
