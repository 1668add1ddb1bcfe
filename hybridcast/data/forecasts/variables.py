"""What a post-processing model knows of its archive's variables."""

from dataclasses import dataclass

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.forecasts.store import NO_RUN
from hybridcast.data.scaling import Statistics
from hybridcast.data.statistics import measure
from hybridcast.data.store import BLOCK_VALUES, ArrayStore


@dataclass(frozen=True)
class ForecastVariable:
    """One variable of the archive in training. The `statistics` are those of its forecasts, and not the observed."""

    members: int
    attributes: dict[str, str]
    statistics: Statistics


def describe_forecasts(store: ArrayStore, training: np.ndarray, data: DataSettings) -> dict[str, ForecastVariable]:
    """Compute the statistics of the forecasts for the `training` rows. Only post-processing has any."""
    forecasts, index, described = store.forecasts, store.index, {}
    if not forecasts or not forecasts.targets:
        return {}
    for name, members in forecasts.members.items():
        sites, valid = index.site_of[training], index.times[training, None]
        starts = index.time_axis.advance(valid, -1)
        rows = np.flatnonzero(forecasts.newest_runs(name, sites, starts, valid) != NO_RUN)
        if not len(rows):
            raise UserError(
                f"data.forecasts has no forecast of {name} for the training split, {index.period(training)}. Give "
                "data.split.train dates that the archive covers, and check data.forecasts.delay."
            )
        rows = rows[:: max(1, len(rows) * members * index.domain.weights.size // BLOCK_VALUES)]
        values = forecasts.read(name, sites[rows], starts[rows], valid[rows])
        transform = data.transform.get(name)
        statistics, _ = measure(name, values.clip(min=0) if transform else values, [np.arange(len(rows))], transform)
        described[name] = ForecastVariable(members, forecasts.attributes[name], statistics)
    return described
