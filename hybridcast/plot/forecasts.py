"""A Dataset of forecasts as `predict` writes it, of which only the parts that are drawn are read."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.domain import Places
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.points import places_of
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.evaluation.references import LEADS, REALIZATIONS, TIMES, as_dimension, find_coordinate, lead_seconds
from hybridcast.inference.applicability import INDEX, MASK
from hybridcast.inference.assembly import NETWORK
from hybridcast.inference.hooks import FEATURES
from hybridcast.inference.output import LABELS
from hybridcast.io.containers import open_container
from hybridcast.io.maps.restore import stored_layout
from hybridcast.io.maps.tidy import tidy_maps
from hybridcast.io.paths import is_url
from hybridcast.io.sites.stations import as_text
from hybridcast.report.style import date
from hybridcast.scores.distributions import MEMBER, QUANTILE, DistributionAxis

START, LEAD, REALIZATION = DIMS = "_start", "_lead", "_realization"


def open_forecast(path: str) -> xr.Dataset:
    """Open a NetCDF file, a zarr store or a table lazily, where its format allows."""
    if not is_url(path) and not Path(path).exists():
        raise UserError(f"forecast={path} does not exist. Give a file that hybridcast predict wrote.")
    if path.endswith(".ckpt") or Path(path, "model.ckpt").exists():
        raise UserError(f"forecast={path} is a trained model. Give it as checkpoint={path}.")
    if not path.endswith(".csv"):
        return open_container(path)[0]
    try:
        table = pd.read_csv(path, converters={"site": str}).drop(columns="valid_time", errors="ignore")
        table = table.assign(**{name: pd.to_datetime(table[name]) for name in TIMES if name in table})
        table = table.assign(**{name: pd.to_timedelta(table[name]) for name in LEADS if name in table})
        return table.set_index([name for name in LABELS if name in table]).to_xarray()
    except (OSError, ValueError) as error:
        raise UserError(
            f"forecast={path} is not a table like those that predict writes, in the standard calendar. Predict to a "
            ".nc file instead."
        ) from error


def as_drawn(dataset: xr.Dataset, sites: Sequence[str]) -> xr.Dataset:
    """Return a station network's forecasts as points on a map, unless `sites` chooses some for time series."""
    if NETWORK not in dataset.attrs or sites or "site" not in dataset.dims:
        return dataset
    return dataset.drop_vars("site").rename_dims(site="point")


class Forecasts:
    """Forecasts by start, lead and member or quantile. A simulation's times are its starts, and its one lead is 0."""

    def __init__(self, dataset: xr.Dataset, time_axis: TimeAxis | None = None) -> None:
        dataset = dataset.drop_vars(FEATURES) if "token" in dataset.dims else dataset
        start, lead = find_coordinate(dataset, TIMES), find_coordinate(dataset, LEADS)
        if start is None or dataset[start].dtype.kind not in "MO" or (lead and start == "valid_time"):
            raise UserError(
                f"A forecast of maps or sites has dates in {listing(TIMES[:-1])}. This one has "
                f"{listing(dataset.coords) or 'no coordinates'}."
            )
        self.has_leads, self.attributes = lead is not None, dataset.attrs
        timed = [str(name) for name, each in dataset.items() if set(dataset[start].dims) <= set(each.dims)]
        # A grid mapping has no dimensions, and stays without.
        self.constants = {name: each.variable for name, each in dataset.items() if "grid_mapping_name" in each.attrs}
        data = dataset[[name for name in timed if name not in self.constants]].drop_vars(
            set(TIMES) - {start}, errors="ignore"
        )
        along = next((name for name in REALIZATIONS if data.sizes.get(name, 1) > 1), None)
        for dim, name in zip(DIMS, (start, lead, along), strict=True):
            if name and name not in data.coords:
                data = data.assign_coords({name: np.arange(data.sizes[name])})
            data = as_dimension(data, name).rename({name: dim}) if name else data.expand_dims({dim: [0]})
        # The area of applicability has no time axis. It is repeated along time, so that it is drawn like a forecast.
        for name in (name for name in (INDEX, MASK) if name in dataset and name not in data.data_vars):
            sizes = {dim: data.sizes[dim] for dim in DIMS} | dict(dataset[name].sizes)
            data = data.drop_vars(name, errors="ignore").assign({name: dataset[name].variable.chunk().set_dims(sizes)})
        self.data = data.isel({dim: data[dim].argsort().to_numpy() for dim in DIMS})
        self.starts, calendar = to_seconds(self.data[START].to_numpy())
        seconds = np.rint(lead_seconds("forecast", self.data[LEAD])).astype(int) if lead else np.zeros(1, int)
        self.time_axis = time_axis or _time_axis(self.starts, seconds, calendar)
        self.leads = np.rint(seconds / self.time_axis.duration).astype(int)
        labels = tuple(self.data[REALIZATION].to_numpy().tolist())
        self.axis = DistributionAxis(QUANTILE if along == QUANTILE else MEMBER, labels) if along else None

    @staticmethod
    def of(dataset: xr.Dataset, region: Mapping[str, Any] | None, time_axis: TimeAxis | None = None) -> "Forecasts":
        if "site" in dataset.coords:
            return SiteForecasts(dataset, time_axis)
        if (
            find_coordinate(dataset, TIMES) is None
            and "sample" not in dataset.dims
            and any(each.ndim == 2 for each in dataset.values())
        ):
            return TimelessMaps(dataset, region)
        return MapForecasts(dataset, region, time_axis)

    def date(self, time: int) -> str:
        """Write a time as a figure shows it."""
        return date(self.time_axis, time)

    @property
    def names(self) -> list[str]:
        raise NotImplementedError

    def described(self, name: str) -> dict[str, str]:
        """Return a variable's attributes."""
        raise NotImplementedError

    def check(self, key: str, name: str) -> str:
        if name not in self.names:
            raise UserError(f"{key} names {name}, which the forecast lacks. {did_you_mean(name, self.names)}")
        return name

    def valid_times(self, starts: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """Return the (start, lead) times at which the forecasts at these positions are valid."""
        return self.time_axis.advance(self.starts[starts, None], self.leads[leads])


class SiteForecasts(Forecasts):
    def __init__(self, dataset: xr.Dataset, time_axis: TimeAxis | None) -> None:
        super().__init__(dataset if "site" in dataset.dims else dataset.expand_dims("site"), time_axis)
        self.sites = as_text(self.data["site"].to_numpy())

    @property
    def names(self) -> list[str]:
        return [str(name) for name, each in self.data.items() if set(each.dims) == {*DIMS, "site"}]

    def described(self, name: str) -> dict[str, str]:
        return dict(self.data[name].attrs)

    def is_outside(self, site: str) -> bool:
        """Tell whether a site is marked as lying outside the model's area of applicability."""
        return MASK in self.names and bool((self.read(MASK, np.arange(len(self.starts)), site) == 0).any())

    def read(self, name: str, starts: np.ndarray, site: str) -> np.ndarray:
        """Return the (realization, start, lead) values at the positions `starts`."""
        chosen = self.data[name].isel({START: starts, "site": self.sites.index(site)})
        return chosen.transpose(REALIZATION, START, LEAD).compute(scheduler="synchronous").to_numpy()


class MapForecasts(Forecasts):
    """Forecasts of maps. The usual reader of maps finds their grid, levels and `region`, whatever their layout."""

    def __init__(self, dataset: xr.Dataset, region: Mapping[str, Any] | None, time_axis: TimeAxis | None) -> None:
        super().__init__(dataset, time_axis)
        self.region = region

    def _tidy(self, names: Sequence[str] | None, chosen: Mapping[str, Any]) -> xr.Dataset:
        """Return the chosen maps, with their starts, leads and realizations stacked into one dimension `time`.

        The reader of maps needs a time axis. Its dates are made up, and only number the maps.
        """
        part = self.data.isel(chosen).drop_vars(DIMS).chunk({START: 1, LEAD: 1})
        stacked = {
            name: each.variable.stack(time=DIMS).transpose("time", ...)
            for name, each in part.items()
            if set(DIMS) <= set(each.dims)
        }
        count = int(np.prod([part.sizes[dim] for dim in DIMS]))
        coords = {name: each.variable for name, each in part.coords.items() if set(DIMS).isdisjoint(each.dims)}
        coords["time"] = xr.Variable("time", np.arange(count).astype("datetime64[h]").astype("datetime64[ns]"))
        maps = xr.Dataset(stacked | self.constants, coords)
        maps.encoding["source"] = "the forecast"
        return tidy_maps([maps], names, region=self.region)

    @cached_property
    def _first(self) -> xr.Dataset:
        return self._tidy(None, dict.fromkeys(DIMS, slice(1)))

    @cached_property
    def grid(self) -> Places:
        return places_of(self._first)

    @property
    def layout(self) -> str:
        return stored_layout(self._first)

    @property
    def names(self) -> list[str]:
        return list(map(str, self._first))

    def described(self, name: str) -> dict[str, str]:
        return dict(self._first[name].attrs)

    def outside(self, cells: tuple[Any, Any]) -> np.ndarray | None:
        """Mark those of the (y, x) cells that lie outside the model's area of applicability, if the file tells."""
        return self._first[MASK].to_numpy()[0][cells] == 0 if MASK in self.names else None

    def read(self, name: str, starts: np.ndarray, leads: np.ndarray, cells: tuple[Any, Any]) -> np.ndarray:
        """Return the (start, lead, realization, y, x) values at the given positions, and slices of `cells`."""
        maps = self._tidy([name], {START: starts, LEAD: leads})[name].variable[(slice(None), *cells)]
        values = maps.compute(scheduler="synchronous").to_numpy()
        return values.reshape(len(starts), len(leads), -1, *values.shape[1:])


class TimelessMaps(MapForecasts):
    """The maps that a model of a table predicts. They are held as a simulation of one step, whose date isn't shown."""

    def __init__(self, dataset: xr.Dataset, region: Mapping[str, Any] | None) -> None:
        maps = {name: each.expand_dims(time=[np.datetime64(0, "ns")]) for name, each in dataset.items() if each.ndim}
        super().__init__(dataset.assign(maps), region, None)

    def date(self, time: int) -> str:
        return ""


def _time_axis(starts: np.ndarray, leads: np.ndarray, calendar: str) -> TimeAxis:
    """Infer the step from the leads in seconds or, without any, from the starts."""
    if step := int(np.gcd.reduce(leads)):
        months = step / TimeAxis(calendar, months=1).duration
        is_monthly = months > 0.5 and abs(months - round(months)) < 1e-4
        return TimeAxis(calendar, months=round(months)) if is_monthly else TimeAxis(calendar, seconds=step)
    if len(starts) > 1:
        return TimeAxis.infer(starts, np.diff(starts), calendar)
    return TimeAxis(calendar, seconds=int(np.gcd(starts[0], DAY)))
