"""Pathways: the forcings alone, without any map, from which an emulator predicts the maps of its own grid."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.time_axis import TimeAxis, step_of_dates, to_seconds
from hybridcast.core.trajectories import labels_of
from hybridcast.core.units import Conversion, rescaling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import MEAN_OF
from hybridcast.data.sources import renaming
from hybridcast.data.uniform_drivers import Origin, with_series
from hybridcast.io.maps.stacking import Run, stacked
from hybridcast.io.maps.uniform import Series, SeriesFiles
from hybridcast.io.maps.valid_times import as_coordinate


def read_pathways(origin: Origin, settings: DataSettings, info: DatasetInfo) -> xr.Dataset:
    """Return the model's grid and statics with the drivers in `origin`, as a trajectory for each of its scenarios."""
    files = SeriesFiles(origin, settings.options)

    def read(names: Collection[str] | None) -> xr.Dataset:
        series = [each for each in files.read(names or ()) if len(each.dates)]
        for name in info.roles.drivers:
            if not any(each.name == settings.names.get(name, name) for each in series):
                raise files.faults[0] if files.faults else _lacking(name, files)
        distinct = {frozenset(each.facets.items()): dict(each.facets) for each in series}
        fullest = [facets for key, facets in distinct.items() if not any(key < other for other in distinct)]
        runs = []
        for label, facets in zip(labels_of(fullest), fullest, strict=True):
            own = [each for each in series if each.facets == facets]
            tidy = info.fine_grid().assign_coords(time=_steps(own, info.time_axis)).assign_attrs(available=files.names)
            runs.append(Run(label, facets, tidy, {}))
        return with_series(stacked(runs), series, [settings.names.get(name, name) for name in info.roles.forcings])

    tidy = renaming(read, settings.names)(info.roles.drivers)
    for name in info.roles.drivers:
        _refuse_anomalies(tidy[name], info)
    return tidy


def _lacking(name: str, files: SeriesFiles) -> UserError:
    return UserError(
        f"The model needs {name}, and the data has neither maps nor a series of that name. Give a table with the "
        f"columns year or time, and {name}, or name its column with data.names.{name}=COLUMN. "
        f"{did_you_mean(name, files.names)}"
    )


def _steps(series: Sequence[Series], trained: TimeAxis) -> np.ndarray:
    """Return the model's steps over the period that the series cover, which for yearly values is the whole years."""
    times = np.concatenate([to_seconds(each.dates)[0] for each in series])
    axis = replace(trained, calendar=to_seconds(series[0].dates)[1])
    first, last = int(times.min()), int(times.max())
    step = step_of_dates(series[0].dates) or axis
    if step.months and step.duration > axis.duration:
        digits = len("2000") if step.months >= 12 else len("2000-01")
        first, last = axis.period("data.path", axis.format(first)[:digits], axis.format(last)[:digits])
    steps = axis.advance(np.array([first]), np.arange((last - first) // axis.duration + 2))
    return as_coordinate(axis.dates(steps[axis.ordinals(steps) <= axis.ordinals(np.array(last))]))


def _refuse_anomalies(driver: xr.DataArray, info: DatasetInfo) -> None:
    """Refuse a box mean that is given as a change, such as 1.5 K of warming, where training had the mean itself."""
    name = str(driver.name)
    statistics, units = info.file_statistics[name], info.units(name)
    if MEAN_OF not in info.attributes[name] or statistics.transform:
        return
    change = rescaling(driver.attrs.get("units", units), units) or Conversion(1.0)
    given = float(np.nanmean(driver.variable[..., 0, 0]))
    usual, width = (statistics.mean - change.offset) / change.scale, (statistics.span or 0) * statistics.std
    if abs(given - usual) > max(abs(given), width / change.scale):
        raise UserError(
            f"{name} lies around {given:.4g} here, and in training around {statistics.mean:.5g} {units}. Give the mean "
            f"itself, and not its change since some period. A header such as {name} [degC] states another unit."
        )
