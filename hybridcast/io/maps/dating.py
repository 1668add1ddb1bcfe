"""Dating maps that have no time axis, by their files' names, attributes or folders."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.maps.axes import axis_role
from hybridcast.io.maps.valid_times import TIME, find_times
from hybridcast.io.named_dates import NamedDate, find_date, find_dates
from hybridcast.io.paths import file_name

log = logging.getLogger(__name__)
# The global attributes of ACDD, NASA and others that say when a file's data begin, with those of the time of day.
BEGINNINGS = {
    "timecoveragestart": "",
    "begindate": "begintime",
    "rangebeginningdate": "rangebeginningtime",
    "startdate": "starttime",
    "starttime": "",
    "validtime": "",
    "datetime": "",
    "date": "time",
    "time": "",
}
# A year, a month and a day may each have a folder.
FOLDERS = 3


def with_dates(datasets: Sequence[xr.Dataset], quietly: bool = False) -> list[xr.Dataset]:
    """Give each dataset without a time axis the date of its file, if the files of its variables have several dates.

    A single date often says only when a static map was made, so it is used only if no other dataset has a time.
    """
    series = defaultdict(list)
    for position, dataset in enumerate(datasets):
        if not _has_times(dataset):
            series[frozenset(name for name, each in dataset.data_vars.items() if each.ndim > 1)].append(position)
    dated: dict[int, NamedDate] = {}
    lone: dict[int, NamedDate] = {}
    for positions in series.values():
        dates = _dates([datasets[position] for position in positions])
        found = {position: date for position, date in zip(positions, dates, strict=True) if date}
        (dated if _count(dates) > 1 else lone).update(found)
    if not dated and sum(map(len, series.values())) == len(datasets):
        dated = {position: date for position, date in lone.items() if date.precision != "year"}
    if dated and not quietly:
        first = min(dated, key=lambda position: dated[position].start)
        name, start = file_name(str(datasets[first].encoding["source"])), dated[first].start
        log.info(f"Maps without a time axis take their files' dates, as {name} takes {start:%Y-%m-%d %H:%M}.")
    return _in_one_calendar([_at(each, dated[n].start) if n in dated else each for n, each in enumerate(datasets)])


def _in_one_calendar(datasets: list[xr.Dataset]) -> list[xr.Dataset]:
    """Date files of one month each by their months, if their calendars differ, as those of NCEI's ERSST do."""
    stamps = [each["time"].to_numpy().ravel() for each in datasets if "time" in each.coords and each["time"].size == 1]
    if len(stamps) < len(datasets) or {each.dtype.kind for each in stamps} != {"M", "O"}:
        return datasets
    dates = [pd.Timestamp(each[0]) if each.dtype.kind == "M" else each[0] for each in stamps]
    months = [datetime(date.year, date.month, 1) for date in dates]
    if len(set(months)) < len(months):
        return datasets
    log.info("The files hold a month each, in different calendars, and are dated by their months.")
    return [_at(dataset, month) for dataset, month in zip(datasets, months, strict=True)]


def _has_times(dataset: xr.Dataset) -> bool:
    dims = [dim for dim in dataset.dims if not axis_role(dim, dataset.variables.get(dim))]
    try:
        return find_times(dataset, dims, "")[0] is not None
    except UserError:  # It has a time axis, whose fault is named when its maps are used.
        return True


def _dates(datasets: list[xr.Dataset]) -> list[NamedDate | None]:
    """Return the dates of one series' files, from whichever source tells most of them apart."""
    sources = [str(dataset.encoding["source"]) for dataset in datasets]
    by_name = find_dates([file_name(source) for source in sources])
    if all(by_name) and _count(by_name) == len(datasets):
        return by_name
    by_attribute = [_stated_date(dataset) for dataset in datasets]
    # The first observation of a day is some minutes later in one file than in the next.
    days = [date and replace(date, start=date.start.replace(hour=0, minute=0, second=0)) for date in by_attribute]
    choices = [by_name, days, by_attribute]
    by_folder = [find_date("/".join(re.split(r"[/\\]", source)[-FOLDERS - 1 :])) for source in sources]
    return max([*choices, by_folder] if _count(by_folder) > 1 else choices, key=_count)


def _count(dates: list[NamedDate | None]) -> int:
    return len({date.start for date in dates if date})


def _stated_date(dataset: xr.Dataset) -> NamedDate | None:
    attrs = {re.sub(r"^.*#|[\W_]", "", str(key).lower()): str(value) for key, value in dataset.attrs.items()}
    dates = (find_date(f"{attrs[key]}T{attrs.get(clock, '')}") for key, clock in BEGINNINGS.items() if key in attrs)
    return next(filter(None, dates), None)


def _at(dataset: xr.Dataset, time: datetime) -> xr.Dataset:
    """Give the dataset this one time, replacing any time coordinate that holds no date."""
    counters = [name for name in dataset.variables if TIME.fullmatch(str(name).lower()) and dataset[name].size == 1]
    steps = [dim for dim, size in dataset.sizes.items() if size == 1 and TIME.fullmatch(str(dim).lower())]
    dated = dataset.drop_vars(counters).squeeze(steps).assign_coords(time=np.datetime64(time, "s"))
    dated.encoding = dataset.encoding
    return dated
