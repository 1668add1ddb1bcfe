"""The baselines of gap-filling that need no fitting: `mds` and `linear_interpolation`."""

import logging
from functools import cached_property

import numpy as np
import torch

from hybridcast.core.units import rescaling
from hybridcast.data.batches import Batch
from hybridcast.data.gaps.record import GappyRecord
from hybridcast.data.gaps.weather import DEFICIT, RADIATION, TEMPERATURE, find_driver
from hybridcast.data.store import ArrayStore
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.baselines.marginal_sampling import Driver, fill_gaps
from hybridcast.tasks.model import Model, Prediction

log = logging.getLogger(__name__)
# The drivers of the published method, each with the unit of its tolerance.
WEATHER = (
    (RADIATION, "W m-2", Driver.radiation),
    (TEMPERATURE, "degC", Driver.temperature),
    (DEFICIT, "hPa", Driver.vapour_pressure_deficit),
)


class RecordBaseline(WindowBaseline):
    """A method that fills each site's whole record at once, from the values that the model sees too."""

    store: GappyRecord

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return isinstance(store, GappyRecord)

    def fill(self, rows: slice, target: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the fills of one site's rows, and their standard deviations."""
        raise NotImplementedError

    @cached_property
    def filled(self) -> np.ndarray:
        """The (2, row, target) fills and their standard deviations, which are NaN where a site has nothing to go on."""
        filled = np.full((2, *self.store.measured.shape), np.nan, np.float32)
        for rows in self.store.index.site_rows():
            for target in np.flatnonzero(~np.isnan(self.store.visible[rows, : filled.shape[2]]).all(axis=0)):
                filled[:, rows, target] = self.fill(rows, int(target))
        return filled

    def of_batch(self, batch: Batch) -> torch.Tensor:
        return torch.from_numpy(self.filled.take(batch.coordinates.windows.rows, axis=1, mode="clip"))


class MarginalDistributionSampling(RecordBaseline):
    """The mean of the values that were measured nearby in similar weather, with their standard deviation."""

    name = "mds"
    description = "is marginal distribution sampling (Reichstein et al. 2005), with which FLUXNET fills its gaps"
    order = 30
    colour = "#d55e00"

    @cached_property
    def weather(self) -> dict[str, int]:
        """The drivers that the published method names, each with its place in `WEATHER`."""
        found = [find_driver(kind, self.info.roles.drivers, self.info.attributes) for kind, _, _ in WEATHER]
        return {name: place for place, name in enumerate(found) if name}

    @cached_property
    def compared(self) -> list[str]:
        """The drivers by which steps are compared. Without radiation, they are the first three that the run has."""
        return list(self.weather if 0 in self.weather.values() else self.info.roles.drivers[: len(WEATHER)])

    def driver(self, name: str, rows: slice) -> Driver:
        """Return a driver as it was measured, with its published tolerance if its kind and its unit are known."""
        values = self.store.values[rows, self.info.roles.varying.index(name)].astype(np.float64)
        if name in self.weather:
            _, unit, with_tolerance = WEATHER[self.weather[name]]
            if change := rescaling(self.info.units(name) or unit, unit):
                return with_tolerance(values * change.scale + change.offset)
        return Driver.other(values, self.info.statistics[name].variance ** 0.5)

    def fill(self, rows: slice, target: int) -> tuple[np.ndarray, np.ndarray]:
        drivers, wanted = [self.driver(name, rows) for name in self.compared], self.store.measured[rows, target]
        filled = fill_gaps(self.store.visible[rows, target], drivers, self.info.time_axis.steps_a_day, wanted)
        return filled.values, filled.deviation

    def predict(self, batch: Batch) -> Prediction:
        values, deviation = self.of_batch(batch)
        return Prediction(values, Gaussian(values, deviation))

    def warn(self, split: str) -> None:
        if 0 not in self.weather.values() and split != "val":
            how = f"compares steps by {', '.join(self.compared)}" if self.compared else "averages the nearest days"
            log.warning(f"No driver is radiation, so the baseline mds {how}. It was made for the fluxes of towers.")


class LinearInterpolation(RecordBaseline):
    """The straight line between the measured values at a gap's ends. Beyond the first and the last, it is level."""

    name = "linear_interpolation"
    description = "draws a straight line across the gap"
    order = 40
    colour = "#009e73"

    def fill(self, rows: slice, target: int) -> tuple[np.ndarray, np.ndarray]:
        series = self.store.visible[rows, target]
        steps = np.flatnonzero(~np.isnan(series))
        return np.interp(np.arange(len(series)), steps, series[steps]), np.zeros_like(series)

    def predict(self, batch: Batch) -> Prediction:
        return Prediction(self.of_batch(batch)[0])
