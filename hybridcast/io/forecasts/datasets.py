"""Forecasts in NetCDF, zarr and GRIB: the coordinates that date them, and their parts at sites or on maps."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import Undecided
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.time_axis import STANDARD, to_seconds
from hybridcast.io.conventions import mask_missing, read_values
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.parts import ISSUE, LEAD, MEMBER, SITE, Labels, Part
from hybridcast.io.forecasts.points import BLOCK_VALUES
from hybridcast.io.forecasts.timing import Dates, Leads, Timing, count_repeats
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.lazy import BlockReader, block_of
from hybridcast.io.maps import axes
from hybridcast.io.maps.geometry import FileGrid
from hybridcast.io.maps.inventory import list_maps
from hybridcast.io.maps.tidy import GridCache, kept_attrs
from hybridcast.io.maps.valid_times import TIME, as_dates
from hybridcast.io.missing import Code, codes_of, numbers_among
from hybridcast.io.sites.stations import as_text, find_ids
from hybridcast.io.tables.table import ReadOptions, keyword, listed, position_names
from hybridcast.io.validity import valid_values

# In cfgrib's and WeatherBench's files, which have such leads, `time` is that of the issue.
AFTER_TIME = ("step", "prediction_timedelta")


def _spread(variable: xr.Variable, values: np.ndarray, dims: Sequence[Hashable]) -> np.ndarray:
    """Give a coordinate's values an axis for each of the `dims`, in their order."""
    return xr.Variable(variable.dims, values).set_dims({dim: variable.sizes.get(dim, 1) for dim in dims}).values


def _is_lead(name: Hashable, variable: xr.Variable, settings: ForecastSettings) -> bool:
    if settings.lead_column:
        return name == settings.lead_column
    is_named = vocabulary.LEAD.fullmatch(keyword(str(name))) and variable.dtype.kind in "iufm"
    return bool(is_named or variable.attrs.get("standard_name") == "forecast_period")


def _is_member(name: Hashable, variable: xr.Variable, settings: ForecastSettings) -> bool:
    if settings.member_column:
        return name == settings.member_column
    is_named = vocabulary.MEMBER.fullmatch(keyword(str(name))) and variable.ndim <= 1
    return bool(is_named or variable.attrs.get("standard_name") == "realization")


def _role_of_dates(name: Hashable, variable: xr.Variable) -> str:
    word, standard_name = keyword(str(name)), variable.attrs.get("standard_name")
    if standard_name == "forecast_reference_time" or vocabulary.ISSUE.fullmatch(word):
        return "issue"
    return "valid" if vocabulary.VALID.fullmatch(word) else "date"


class ForecastDataset:
    """A Dataset that may hold forecasts."""

    def __init__(self, dataset: xr.Dataset, settings: ForecastSettings) -> None:
        self.file, self.settings = str(dataset.encoding["source"]), settings
        self.dataset = dataset
        self.dataset = dataset.set_coords([name for name in dataset.data_vars if self.is_label(name)])

    def is_label(self, name: Hashable) -> bool:
        """Tell whether a variable gives the forecasts' times, leads or members."""
        variable, settings = self.dataset.variables[name], self.settings
        is_member = _is_member(name, variable, settings) and variable.dtype.kind != "f"
        return variable.dtype.kind == "M" or is_member or (_is_lead(name, variable, settings) and variable.ndim < 3)

    def _coordinates(self, dims: Sequence[Hashable]) -> dict[Hashable, xr.Variable]:
        """Return the coordinates along some of the `dims`. A dimension without one counts from 0."""
        found = {dim: self.dataset[dim].variable for dim in dims}
        return found | {name: each.variable for name, each in self.dataset.coords.items() if set(each.dims) <= {*dims}}

    def timing(self, dims: Sequence[Hashable]) -> Timing:
        """Gather what the coordinates say of the times of a variable with these dimensions."""
        dates: dict[str, Dates] = {}
        lead, calendar, stated_time = None, STANDARD, False
        for name, variable in self._coordinates(dims).items():
            role = _role_of_dates(name, variable)
            if name not in self.dataset.variables:
                continue
            if _is_lead(name, variable, self.settings):
                lead = lead or self._leads(name, variable, dims)
            elif role not in dates and (values := as_dates("time" if role != "date" else name, variable)) is not None:
                if role == "date" and not (variable.ndim or TIME.fullmatch(str(name).lower())):
                    continue
                seconds, known = np.full(values.shape, np.nan), np.asarray(~pd.isna(values))
                seconds[known], calendar = to_seconds(values[known])
                dates[role] = Dates(str(name), _spread(variable, seconds, dims))
                stated_time |= role == "date" and variable.attrs.get("standard_name") == "time"
        timing = Timing(self.file, dates.get("issue"), dates.get("valid"), dates.get("date"), lead, calendar)
        if list(dates) != ["date"] or lead is None or self.settings.dated_by:
            return timing
        if stated_time:
            return replace(timing, valid=timing.date, date=None)
        return replace(timing, issue=timing.date, date=None) if lead.name in AFTER_TIME else timing

    @staticmethod
    def _leads(name: Hashable, variable: xr.Variable, dims: Sequence[Hashable]) -> Leads:
        if variable.dtype.kind == "m":
            return Leads(str(name), _spread(variable, variable.values / np.timedelta64(1, "s"), dims), "s")
        unit = str(variable.attrs.get("units", "")).partition(" since ")[0] or vocabulary.unit_in_name(str(name))
        return Leads(str(name), _spread(variable, variable.values.astype(float), dims), None if unit == "1" else unit)

    def member(self, dims: Sequence[Hashable]) -> tuple[Hashable, xr.Variable] | None:
        found = [item for item in self._coordinates(dims).items() if _is_member(*item, self.settings)]
        return max(found, key=lambda item: item[1].size, default=None)

    @property
    def forecasts(self) -> list[Hashable]:
        """The variables whose lead the file states. One that has a time axis of its own is not among them."""
        numeric = {name: each.dims for name, each in self.dataset.items() if each.dtype.kind in "iufb"}
        timings = {dims: self.timing(dims) for dims in set(numeric.values())}
        dated = {dims for dims, each in timings.items() if each.states_lead}
        # Scalar coordinates go with every variable, also with a static one.
        varying = {dims for dims in dated if timings[dims].size > 1}
        return [name for name, dims in numeric.items() if dims in (varying or dated)]

    @property
    def holds_maps(self) -> bool:
        planes = (axes.find_plane(self.dataset, dims) for dims in {each.dims for each in self.dataset.values()})
        return any(plane and self.dataset.sizes[plane.y_dim] * self.dataset.sizes[plane.x_dim] > 1 for plane in planes)

    def candidates(self) -> list[Hashable]:
        """List the variables to read. If the file states no lead, those are all that have a time."""
        positions = position_names(map(str, self.dataset.data_vars)).values()
        bounds = {each.attrs.get("bounds") for each in self.dataset.variables.values()}
        numeric = [name for name, each in self.dataset.items() if each.dtype.kind in "iufb" and each.ndim]
        names = self.forecasts or [name for name in numeric if self.timing(self.dataset[name].dims).size > 1] or numeric
        return [name for name in names if name not in (*positions, *bounds) and not str(name).endswith("_bnds")]

    def parts(self, site: str, options: ReadOptions, grids: GridCache) -> Iterator[Part]:
        """Yield a part for each variable, and each level of a map. `site` is the id if the Dataset gives none."""
        names = self.candidates()
        if not self.holds_maps:
            for name in names:
                yield self._site_part(name, site, options)
            return
        for name, fields in list_maps([self.dataset], options.select or {}).items():
            for field in (each for each in fields if each.name in names):
                variable = valid_values(field.variable, field.name, self.file)
                if field.level and field.level.dim:
                    variable = variable.isel({field.level.dim: field.level.index})
                plane, grid = (field.plane.y_dim, field.plane.x_dim), grids(field)
                dims = [dim for dim in variable.dims if dim not in plane]
                fills = numbers_among(codes_of(options.missing_values, name, str(field.name)))
                read = partial(_read_maps, variable, dims, plane, fills, name, self.file, grid=grid)
                yield replace(self._part(name, field.variable, dims, read, {}), grid=grid)

    def _site_part(self, name: Hashable, site: str, options: ReadOptions) -> Part:
        variable = self.dataset.variables[name]
        dims, timing = list(variable.dims), self.timing(variable.dims)
        member = self.member(dims)
        labelled = [dim for dim, size in zip(dims, timing.shape, strict=False) if size > 1]
        labelled += [dim for dim in (member[1].dims if member else ()) if dim not in labelled]
        beside = [key for key, each in self.dataset.variables.items() if set(each.dims) <= {*dims} and each.ndim < 2]
        around = self.dataset[list(dict.fromkeys([name, *beside]))].isel(dict.fromkeys(labelled[1:], 0), drop=True)
        label = find_ids(around, next(iter(labelled), None), next(iter(listed(options.site_column)), None), self.file)
        ids = np.array(site, object)
        if label is not None and (label in self.dataset.variables or self.dataset.sizes[label] > 1):
            along = self.dataset[label].variable
            ids = _spread(along, np.array(as_text(along.values), object).reshape(along.shape), dims)
        codes = codes_of(options.missing_values, str(name))
        read = partial(_read_sites, valid_values(variable, name, self.file), codes, str(name), self.file)
        part = self._part(str(name), variable, dims, read, {SITE: Labels.of(ids)})
        if member or len(part.labels[LEAD].values) < 2:
            return part
        # The first few of the forecasts tell.
        first = [np.arange(min(size, 64)) for size in part.shape]
        issue, lead = timing.resolved(self.settings)
        keys = (np.broadcast_to(each, part.shape)[np.ix_(*first)] for each in (issue + lead, part.labels[SITE].codes))
        return replace(part, repeats=count_repeats(read(first), *keys))

    def _part(
        self, name: str, variable: xr.Variable, dims: list[Hashable], read: BlockReader, labels: dict[str, Labels]
    ) -> Part:
        timing = self.timing(dims)
        issue, lead = timing.resolved(self.settings)
        labels = labels | {ISSUE: Labels.of(issue), LEAD: Labels.of(lead)}
        if member := self.member(dims):
            texts = np.array(as_text(member[1].values), object).reshape(member[1].shape)
            labels[MEMBER] = Labels.of(_spread(member[1], texts, dims))
        shape = tuple(variable.sizes[dim] for dim in dims)
        labelled = np.broadcast_shapes((1,) * len(dims), *(each.codes.shape for each in labels.values()))
        for dim in (dim for dim, size, own in zip(dims, shape, labelled, strict=True) if own < size):
            first = axes.format_label(axes.labels(self.dataset, dim)[0])
            raise Undecided(
                f"{self.file}: {name} has the further dimension {dim}, of length {variable.sizes[dim]}. Choose from "
                f"it, as in data.forecasts.select.{dim}={first}, or name it in data.forecasts.member_column, "
                "data.forecasts.lead_column or data.forecasts.site_column.",
                {f"forecasts.select.{dim}": first},
            )
        attrs = {key: text for key, text in kept_attrs(variable).items() if text}
        starts = variable.encoding.get(STEP_STARTS, {})
        return Part(name, self.file, shape, labels, read, attrs, timing.calendar, step_starts=starts)


def selected(dataset: xr.Dataset, select: Mapping[str, Any]) -> xr.Dataset:
    """Keep the labels that `select` names along each dimension."""
    chosen = {
        key: axes.matching(axes.labels(dataset, key), each) for key, each in select.items() if key in dataset.dims
    }
    return dataset.isel({key: np.flatnonzero(mask) for key, mask in chosen.items()})


def _read_sites(variable: xr.Variable, codes: Sequence[Code], name: str, file: str, at: list[np.ndarray]) -> np.ndarray:
    return mask_missing(read_values(block_of(variable, at), variable.dims, name, file), codes)


def _read_maps(
    variable: xr.Variable,
    dims: list[Hashable],
    plane: tuple[str, str],
    fills: Sequence[float],
    name: str,
    file: str,
    at: list[np.ndarray],
    grid: FileGrid,
) -> np.ndarray:
    """Read (forecast, y, x) maps onto a grid. The file's may be far larger, and so they are read in parts."""
    count = math.prod(map(len, at))
    if count > 1 and count * math.prod(grid.box_shape) > BLOCK_VALUES:
        axis = next(axis for axis, each in enumerate(at) if len(each) > 1)
        halves = ([*at[:axis], half, *at[axis + 1 :]] for half in np.array_split(at[axis], 2))
        return np.concatenate([_read_maps(variable, dims, plane, fills, name, file, half, grid) for half in halves])
    positions = dict(zip(dims, at, strict=True))
    positions |= {dim: np.arange(box.start, box.stop) for dim, box in zip(plane, grid.box, strict=True)}
    values = read_values(block_of(variable, [positions[dim] for dim in variable.dims]), (*dims, *plane), name, file)
    if len(fills):
        values = np.where(np.isin(values, np.array(fills, np.float32)), np.float32(np.nan), values)
    return grid.orient(values.reshape(-1, *grid.box_shape))
