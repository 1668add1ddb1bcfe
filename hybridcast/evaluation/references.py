"""Files that a model is scored beside: a climatology and other forecasts, such as WeatherBench 2's."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.time_axis import DAY, STANDARD, TimeAxis, on_common_clock
from hybridcast.core.units import size_in
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.evaluation.outside_files import OutsideFile, TargetSeries
from hybridcast.io.containers import SUFFIXES, open_container
from hybridcast.io.paths import find_files
from hybridcast.io.sites.stations import as_text
from hybridcast.scores.distributions import MEMBER, QUANTILE, DistributionAxis
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.baselines.climatology import Climatology
from hybridcast.tasks.model import Model, Prediction

log = logging.getLogger(__name__)
# In order of precedence. All but `valid_time` are the times at which forecasts start.
TIMES = ("init_time", "forecast_reference_time", "time", "valid_time")
LEADS = ("lead_time", "prediction_timedelta", "forecast_period", "step")
REALIZATIONS = (QUANTILE, MEMBER, "number", "realization")


def _open(key: str, path: str, time_axis: TimeAxis) -> list[xr.Dataset]:
    datasets = []
    try:
        for file in find_files([path], SUFFIXES):
            datasets += [_read_table(file, time_axis)] if file.endswith(".csv") else open_container(file)
    except UserError as error:
        raise UserError(f"{key}: {str(error).removeprefix('data.path: ')}") from error
    return datasets


def _read_table(file: str, time_axis: TimeAxis) -> xr.Dataset:
    """Read a CSV file in the layout that `predict` writes.

    A table doesn't name its calendar, so adding a lead to a start could give the wrong date. The valid times are
    therefore used where the table has them.
    """
    try:
        table = pd.read_csv(file, converters={"site": str} | dict.fromkeys((*TIMES, *LEADS), str))
        if "valid_time" in table:
            table = table.drop(columns=list(TIMES[:-1]), errors="ignore")
        table = table.assign(**{name: _parse_dates(table[name], time_axis) for name in TIMES if name in table})
        table = table.assign(**{name: pd.to_timedelta(table[name]) for name in LEADS if name in table})
        keys = ("site", *TIMES, *LEADS, *REALIZATIONS, "dayofyear", "month", "hour")
        return table.set_index([name for name in keys if name in table]).to_xarray()
    except ValueError as error:
        raise UserError(f"{file} is not a table like those that predict writes ({error}).") from error


def _parse_dates(column: pd.Series, time_axis: TimeAxis) -> Any:
    """Read a column of text as dates of the data's calendar."""
    if time_axis.calendar == STANDARD:
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    rows, texts = pd.factorize(column)
    return time_axis.dates(np.array([time_axis.period(str(column.name), text, text)[0] for text in texts]))[rows]


def find_coordinate(dataset: xr.Dataset, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in dataset.coords and dataset[name].ndim < 2), None)


def as_dimension(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Make a coordinate a dimension, and drop the other coordinates along it."""
    dataset = dataset.swap_dims({dataset[name].dims[0]: name}) if dataset[name].ndim else dataset.expand_dims(name)
    return dataset.drop_vars([other for other in dataset.coords if other != name and name in dataset[other].dims])


def lead_seconds(key: str, leads: xr.DataArray) -> np.ndarray:
    if leads.dtype.kind == "m":
        return np.atleast_1d(leads / np.timedelta64(1, "s"))
    if (seconds := size_in("s", leads.attrs.get("units"))) is None:
        raise UserError(f"{key}: {leads.name} needs a unit of time, such as hours, in its attribute units.")
    return np.atleast_1d(leads).astype(float) * seconds


def _slices(dataset: xr.Dataset, name: str | None) -> Iterator[xr.Dataset]:
    """Cut a Dataset at each value of a coordinate, which is dropped. With no name, the Dataset stays whole."""
    if name is None:
        yield dataset
    elif dataset[name].ndim == 0:
        yield dataset.drop_vars(name)
    else:
        for position in range(dataset[name].size):
            yield dataset.isel({dataset[name].dims[0]: position}).drop_vars(name, errors="ignore")


class ValidTimeLookup:
    """Looks up a file's values by the date at which they are valid, which is `steps` after their own time.

    Dates are compared as they are written, even if the two calendars differ. With monthly steps, only the month is
    compared.
    """

    def __init__(self, record: TargetSeries, steps: int) -> None:
        self.record, self.time_axis = record, record.index.time_axis
        file_axis = TimeAxis(record.calendar, self.time_axis.seconds, self.time_axis.months)
        valid = file_axis.advance(record.times, steps)
        self.dates = pd.Index(self._date_numbers(valid, file_axis.calendar))
        self.span = [file_axis.format(time) for time in (valid.min(), valid.max())]
        if not self.dates.is_unique:
            twice = file_axis.format(valid[self.dates.duplicated()][0])
            raise UserError(f"{record.key} has several forecasts of one lead for the step of {twice}. Keep one.")

    def _date_numbers(self, times: np.ndarray, calendar: str) -> np.ndarray:
        """Give each date a number that is the same in the record's calendar and the data's."""
        if self.record.calendar == self.time_axis.calendar:
            return self.time_axis.ordinals(times)
        if self.time_axis.months:
            return TimeAxis(calendar, months=1).ordinals(times)
        return on_common_clock(times, calendar)

    def rows(self, times: np.ndarray) -> np.ndarray:
        """Return the record's position for each of the data's times, or −1."""
        distinct, order = np.unique(times, return_inverse=True)
        return self.dates.get_indexer(self._date_numbers(distinct, self.time_axis.calendar))[order].reshape(times.shape)


class Slot(NamedTuple):
    """Where a slice of a file belongs. A simulation's `lead` is 0, and a single forecast's `label` is None."""

    label: Any
    lead: int
    steps: int  # From the slice's times to those at which it is valid.


class ForecastFile(WindowBaseline):
    """A forecast from another system, which may be an ensemble or quantiles."""

    order = 20

    def __init__(self, model: Model, store: ArrayStore, name: str, path: str, data: DataSettings) -> None:
        super().__init__(model, store)
        self.name, self.key = name, f"baselines.{name}"
        self.index = index = store.index
        self.window = model.info.window
        file = OutsideFile(self.key, index, data)
        self.notify = file.notify
        parts, kinds = defaultdict(list), set()
        for dataset in _open(self.key, path, index.time_axis):
            along = next((name for name in REALIZATIONS if name in dataset.dims), None)
            along = along or find_coordinate(dataset, REALIZATIONS)  # Files split by member carry it as a scalar.
            kinds.add(along)
            for label, realization in zip(self._labels(dataset, along), _slices(dataset, along), strict=True):
                if along != QUANTILE or label not in (0, 1):  # The extremes belong to no interval, and weigh nothing.
                    for lead, steps, part in self._by_lead(realization):
                        parts[Slot(label, lead, steps)].append(part)
        if not parts:
            horizon = index.time_axis.span(self.window.future)
            raise UserError(f"{self.key}={path} has none of the model's leads, up to {horizon}.")
        self.labels = labels = sorted({slot.label for slot in parts} - {None})
        if QUANTILE in kinds and not (labels and 0 < labels[0] <= 0.5 <= labels[-1] < 1):
            raise UserError(
                f"{self.key} has the quantiles {listing(labels)}. They must lie between 0 and 1, and reach the median "
                "from both sides."
            )
        if len(labels) > 1:
            self.distribution_axis = DistributionAxis(QUANTILE if QUANTILE in kinds else MEMBER, tuple(labels))
        self.lookups = {slot: ValidTimeLookup(TargetSeries(file, slices), slot.steps) for slot, slices in parts.items()}

    def _labels(self, dataset: xr.Dataset, along: str | None) -> list[Any]:
        if along is None:
            return [None]
        labels = as_text(dataset[along].to_numpy())
        return [round(float(label), 6) for label in labels] if along == QUANTILE else labels

    def _by_lead(self, dataset: xr.Dataset) -> Iterator[tuple[int, int, xr.Dataset]]:
        """Yield each lead that the model has too, the steps from `time` to the valid times, and the values."""
        along, time_axis = find_coordinate(dataset, LEADS), self.index.time_axis
        leads = lead_seconds(self.key, dataset[along]) / time_axis.duration if along else [0]
        slack = 0.06 if time_axis.months else 1e-6  # Months differ in length.
        for lead, part in zip(leads, _slices(dataset, along), strict=True):
            time = find_coordinate(part, TIMES)
            has_leads = "lead_time" in self.window.output_dims
            if time is None or bool(along) != has_leads:
                needs = f"a start or a valid time ({listing(TIMES)}) and a lead ({listing(LEADS)})"
                needs = needs if has_leads else "a time, and no lead"
                raise UserError(f"{self.key} must have {needs}. It has {listing(dataset.coords)}.")
            if along and not (abs(lead - np.rint(lead)) < slack and 1 <= round(lead) <= self.window.future):
                continue
            seems_valid = part[time].attrs.get("standard_name") == "time" and "valid_time" not in part
            if along and time == "time" and seems_valid:
                self.notify(f"{self.key}: time is taken as the forecasts' start. If it isn't, name it valid_time.")
            part = as_dimension(part.drop_vars(set(TIMES) - {time}, errors="ignore"), time).rename({time: "time"})
            part["time"].attrs = {}
            yield round(lead), 0 if time == "valid_time" else round(lead), part

    def shared(self, windows: Windows) -> Windows:
        """Return the windows for which the file holds a forecast."""
        index, kept = self.index, np.zeros(len(windows), bool)
        for slot, lookup in self.lookups.items():
            if lookup.record.calendar != index.time_axis.calendar:
                calendars = f"the {lookup.record.calendar} calendar, and the data the {index.time_axis.calendar} one"
                self.notify(f"{self.key} has {calendars}. Values are matched by the dates at which they are valid.")
            if slot.lead:
                kept |= lookup.rows(index.time_axis.advance(index.times[windows.last_seen], slot.lead)) >= 0
            else:
                counts = np.concatenate([[0], (lookup.rows(index.times) >= 0).cumsum()])
                kept |= counts[windows.end] > counts[windows.begin]
        if not kept.any():
            firsts, lasts = zip(*(lookup.span for lookup in self.lookups.values()), strict=True)
            raise UserError(
                f"{self.key} is valid from {min(firsts)} to {max(lasts)}, and shares no forecast with what is scored."
            )
        if not kept.all():
            log.warning(f"{self.key} has {kept.sum():,} of the {len(kept):,} windows. Only those are scored.")
        return windows[kept]

    def predict_beside(self, batch: Batch, model: Prediction, climatology: Prediction) -> Prediction:
        """Return the file's values without filling its gaps from the climatology, so that gaps are not scored."""
        return self.predict(batch)

    def predict(self, batch: Batch) -> Prediction:
        windows, times = batch.coordinates.windows, batch.coordinates.valid_times
        sites = np.broadcast_to(self.index.site_of[windows.first, None], times.shape)
        shape = max(1, len(self.labels)), *times.shape, len(self.index.roles.targets), *self.index.domain.shape
        values = np.full(shape, np.nan, np.float32)
        for slot, lookup in self.lookups.items():
            steps = slice(slot.lead - 1, slot.lead) if slot.lead else slice(None)
            place = values[slice(None) if slot.label is None else self.labels.index(slot.label), :, steps]
            found = lookup.record.at(lookup.rows(times[:, steps]).ravel(), sites[:, steps].ravel())
            np.fmax(place, found.reshape(len(times), -1, *shape[3:]), out=place)
        return Prediction.from_realizations(self.distribution_axis, torch.from_numpy(values))


class ClimatologyFile(Climatology):
    """A climatology by `dayofyear` or `month`, and perhaps by `hour`. Nothing is interpolated in time."""

    def __init__(self, model: Model, store: ArrayStore, path: str, data: DataSettings) -> None:
        super().__init__(model, store)
        self.index = index = store.index
        datasets = _open("climatology", path, index.time_axis)
        if not (seasons := [name for name in ("dayofyear", "month") if all(name in each.indexes for each in datasets)]):
            raise UserError(
                f"climatology={path} needs the dimension dayofyear or month. It has {listing(datasets[0].dims)}."
            )
        self.season, self.hours = seasons[0], datasets[0].indexes.get("hour")
        file = OutsideFile("climatology", index, data)

        def by_hour(hour: int) -> TargetSeries:
            if self.hours is not None and hour not in self.hours:
                raise UserError(f"climatology={path} has the hours {listing(self.hours)}, and the data has {hour} too.")
            parts = [each if self.hours is None else each.sel(hour=hour, drop=True) for each in datasets]
            # The readers need a time axis, so day or month number n is stored as the date n days after 1970-01-01.
            days = [each[self.season].to_numpy().astype("datetime64[D]").astype("datetime64[ns]") for each in parts]
            parts = [as_dimension(each, self.season).rename({self.season: "time"}) for each in parts]
            dated = [each.assign_coords(time=at) for each, at in zip(parts, days, strict=True)]
            return TargetSeries(file, dated)

        self.by_hour: Callable[[int], TargetSeries] = cache(by_hour)

    def predict(self, batch: Batch) -> Prediction:
        windows, times = batch.coordinates.windows, batch.coordinates.valid_times
        dates = xr.DataArray(self.index.time_axis.dates(times.ravel())).dt
        seasons = getattr(dates, self.season).to_numpy()
        hours = np.zeros_like(seasons) if self.hours is None else dates.hour.to_numpy()
        sites = self.index.site_of[windows.first].repeat(times.shape[1])
        values = np.empty((times.size, len(self.index.roles.targets), *self.index.domain.shape), np.float32)
        for hour in np.unique(hours):
            record, chosen = self.by_hour(int(hour)), hours == hour
            # If the climatology has only 365 days, its last day also serves for day 366 of a leap year.
            days = pd.Index(record.times // DAY)
            wanted = np.where(seasons == 366, min(366, days.max()), seasons)
            values[chosen] = record.at(days.get_indexer(wanted[chosen]), sites[chosen])
        return Prediction(torch.from_numpy(values).unflatten(0, times.shape))
