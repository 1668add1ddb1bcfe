"""Files that a model is scored beside: a climatology and other forecasts, such as WeatherBench 2's."""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from hybridcast.data.archive import Index
from hybridcast.data.clock import to_seconds
from hybridcast.data.containers import SUFFIXES, open_container
from hybridcast.data.grid import Grid
from hybridcast.data.maps.tidy import tidy_maps
from hybridcast.data.paths import find_files
from hybridcast.data.roles import available
from hybridcast.data.windows import Windows
from hybridcast.errors import UserError, listing
from hybridcast.units import same_units

log = logging.getLogger(__name__)
STARTS = ("init_time", "forecast_reference_time", "time")
LEADS = ("lead_time", "prediction_timedelta", "forecast_period", "step")
MEMBERS = ("member", "number", "realization")
SECONDS = {"nanoseconds": 1e-9, "seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}


def _opened(key: str, path: str) -> list[xr.Dataset]:
    try:
        files = find_files([path], SUFFIXES)
        return [_table(file) if file.endswith(".csv") else each for file in files for each in _contents(file)]
    except UserError as error:
        raise UserError(f"{key}: {str(error).removeprefix('data.path: ')}") from error


def _contents(file: str) -> Iterable[Any]:
    return [None] if file.endswith(".csv") else open_container(file)


def _table(file: str) -> xr.Dataset:
    """As `predict` writes it."""
    try:
        table = pd.read_csv(file, dtype={"site": str}).drop(columns="valid_time", errors="ignore")
        kinds = dict.fromkeys(STARTS, pd.to_datetime) | dict.fromkeys(LEADS, pd.to_timedelta)
        table = table.assign(**{name: read(table[name]) for name, read in kinds.items() if name in table})
        keys = ("site", *kinds, *MEMBERS, "quantile", "dayofyear", "month", "hour")
        return table.set_index([name for name in keys if name in table]).to_xarray()
    except ValueError as error:
        raise UserError(f"{file} is not a table like those that predict writes ({error}).") from error


def _first(dataset: xr.Dataset, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in dataset.coords and dataset[name].ndim < 2), None)


def _along(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """With that coordinate as a dimension, and no other coordinate along it."""
    dataset = dataset.swap_dims({dataset[name].dims[0]: name}) if dataset[name].ndim else dataset.expand_dims(name)
    return dataset.drop_vars([other for other in dataset.coords if other != name and name in dataset[other].dims])


class Record:
    """The targets at the model's cells or sites, from Datasets whose one other dimension is `time`."""

    def __init__(self, key: str, datasets: list[xr.Dataset], index: Index) -> None:
        self.key, self.index, targets = key, index, list(index.roles.targets)
        try:
            data = self._maps(datasets) if index.grid else self._sites(datasets)
        except UserError as error:
            raise UserError(f"{key}: {error}") from error
        if lacking := [name for name in targets if name not in data]:
            raise UserError(f"{key} lacks {listing(lacking)}. It has {listing(available(data))}.")
        for name in targets:
            given, own = data[name].attrs.get("units"), index.attributes[name].get("units")
            if given and own and not same_units(given, own):
                raise UserError(f"{key} has {name} in {given}, and the data in {own}. Convert it first.")
        self.data, self.times = data[targets], pd.Index(to_seconds(data["time"].to_numpy())[0])

    def _maps(self, datasets: list[xr.Dataset]) -> xr.Dataset:
        """A larger grid is cut to the model's cells."""
        tidy, own = tidy_maps(datasets, self.index.roles.targets), self.index.grid
        assert own is not None
        if "area" in tidy.coords and not own.matches(grid := Grid.of(tidy)):
            across = own.east[0, :, None] - grid.east[0]
            rows = np.abs(own.north[:, :1] - grid.north[:, 0]).argmin(axis=1)
            tidy = tidy.isel(y=rows, x=np.abs((across + 180) % 360 - 180 if own.geographic else across).argmin(axis=1))
            if not own.matches(Grid.of(tidy)):
                raise UserError(f"its grid, {grid}, doesn't hold the cells of the data, {own}. Regrid it.")
        return tidy

    def _sites(self, datasets: list[xr.Dataset]) -> xr.Dataset:
        data = xr.merge(datasets, join="outer", compat="no_conflicts")
        if "site" not in data.dims or (extra := set(data.dims) - {"site", "time"}):
            raise UserError(
                f"it needs the dimension site, and has {listing(extra if 'site' in data.dims else data.dims)}."
            )
        data = data.assign_coords(site=data["site"].astype(str)).reindex(site=list(self.index.sites))
        return data.transpose("time", "site").compute(scheduler="synchronous")

    def at(self, times: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """(n, target, *space) for n times and sites, and NaN for a time that it lacks."""
        rows = self.times.get_indexer(times)
        needed, order = np.unique(rows.clip(0), return_inverse=True)
        part = self.data.isel(time=needed).compute(scheduler="synchronous")
        values = np.stack([each.to_numpy() for each in part.values()], axis=1, dtype=np.float32)
        values = values[order] if self.index.grid else values[order, :, sites]
        values[rows < 0] = np.nan
        return values


class ForecastFile:
    """Of an ensemble the mean counts, and of quantiles the median."""

    def __init__(self, name: str, path: str, index: Index, windows: Windows) -> None:
        self.key, self.index, frame = f"baselines.{name}", index, windows.frame
        by_lead: dict[int, list[xr.Dataset]] = {}
        for dataset in _opened(self.key, path):
            start, lead = _first(dataset, STARTS[:2]) or _first(dataset, ("time", "valid_time")), _first(dataset, LEADS)
            if start is None or (lead is None) != frame.simulates:
                needs = (
                    "a time, and no lead"
                    if frame.simulates
                    else f"a start ({listing(STARTS)}) and a lead ({listing(LEADS)})"
                )
                raise UserError(f"{self.key}={path} must have {needs}. It has {listing(dataset.coords)}.")
            dataset = dataset.sel(quantile=0.5, drop=True) if "quantile" in dataset.dims else dataset
            for members in set(MEMBERS) & set(dataset.dims):
                dataset = dataset.chunk({start: 1} if start in dataset.dims else {}).mean(members, keep_attrs=True)
            dataset = _along(dataset, start).rename({start: "time"})
            dataset["time"].attrs = {}
            if lead is None:
                by_lead.setdefault(0, []).append(dataset)
                continue
            dataset = _along(dataset, lead)
            for position, seconds in enumerate(self._seconds(dataset[lead])):
                if (
                    abs((steps := seconds / index.clock.duration) - round(steps))
                    < 0.06 * bool(index.clock.months) + 1e-6
                ):
                    by_lead.setdefault(round(steps), []).append(dataset.isel({lead: position}, drop=True))
        leads = [0] if frame.simulates else [lead for lead in range(1, frame.future + 1) if lead in by_lead]
        if not leads:
            raise UserError(f"{self.key}={path} has none of the model's leads, up to {index.clock.span(frame.future)}.")
        self.records = {lead: Record(self.key, by_lead[lead], index) for lead in leads}

    def _seconds(self, leads: xr.DataArray) -> np.ndarray:
        if leads.dtype.kind == "m":
            return leads.to_numpy() / np.timedelta64(1, "s")
        if leads.attrs.get("units") not in SECONDS:
            raise UserError(f"{self.key}: {leads.name} needs the attribute units, as one of {listing(SECONDS)}.")
        return leads.to_numpy().astype(float) * SECONDS[leads.attrs["units"]]

    def shared(self, windows: Windows) -> Windows:
        """Those that it has a forecast for."""
        times = np.concatenate([record.times for record in self.records.values()])
        held = np.isin(self.index.times, times)
        so_far = np.concatenate([[0], held.cumsum()])
        kept = so_far[windows.end] > so_far[windows.begin] if windows.frame.simulates else held[windows.last_seen]
        if not kept.any():
            first, last = (self.index.clock.format(time) for time in (times.min(), times.max()))
            raise UserError(f"{self.key} runs from {first} to {last}, and shares no forecast with what is scored.")
        if not kept.all():
            log.warning(f"{self.key} has {kept.sum():,} of the {len(kept):,} windows. Only those are scored.")
        return windows[kept]

    def __call__(self, windows: Windows, times: np.ndarray) -> Tensor:
        """(batch, time, target, *space), for the (batch, time) valid `times`."""
        sites, starts = self.index.site_of[windows.first], self.index.times[windows.last_seen]
        values = np.full((*times.shape, len(self.index.roles.targets), *self.index.space), np.nan, np.float32)
        for lead, record in self.records.items():
            if lead:
                values[:, lead - 1] = record.at(starts, sites)
            else:
                values[:] = record.at(times.ravel(), sites.repeat(times.shape[1])).reshape(values.shape)
        return torch.from_numpy(values)


class ClimatologyFile:
    """Values by `dayofyear` or by `month`, and perhaps by `hour`. Nothing is interpolated."""

    def __init__(self, path: str, index: Index) -> None:
        self.index, datasets = index, _opened("climatology", path)
        if not (seasons := [name for name in ("dayofyear", "month") if all(name in each.indexes for each in datasets)]):
            raise UserError(
                f"climatology={path} needs the dimension dayofyear or month. It has {listing(datasets[0].dims)}."
            )
        self.season, self.hours = seasons[0], datasets[0].indexes.get("hour")

        def by_hour(hour: int) -> Record:
            if self.hours is not None and hour not in self.hours:
                raise UserError(f"climatology={path} has the hours {listing(self.hours)}, and the data has {hour} too.")
            parts = [each if self.hours is None else each.sel(hour=hour, drop=True) for each in datasets]
            # Each season stands as so many days after the epoch, so that the usual readers take it for a time.
            days = [each[self.season].to_numpy().astype("datetime64[D]").astype("datetime64[ns]") for each in parts]
            parts = [_along(each, self.season).rename({self.season: "time"}) for each in parts]
            return Record(
                "climatology", [each.assign_coords(time=at) for each, at in zip(parts, days, strict=True)], index
            )

        self.by_hour: Callable[[int], Record] = cache(by_hour)

    def __call__(self, windows: Windows, times: np.ndarray) -> Tensor:
        dates = xr.DataArray(self.index.clock.dates(times.ravel())).dt
        seasons, hours = getattr(dates, self.season).to_numpy(), dates.hour.to_numpy() * (self.hours is not None)
        sites = self.index.site_of[windows.first].repeat(times.shape[1])
        values = np.empty((times.size, len(self.index.roles.targets), *self.index.space), np.float32)
        for hour in np.unique(hours):
            record, chosen = self.by_hour(int(hour)), hours == hour
            # A climatology of 365 days lends its last to a leap year's.
            days = 86_400 * np.where(seasons == 366, min(366, record.times.max() // 86_400), seasons)
            values[chosen] = record.at(days[chosen], sites[chosen])
        return torch.from_numpy(values).unflatten(0, times.shape)
