"""Sorting the files of maps into trajectories, which are read one by one. docs/climate-runs.md has the rules."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.trajectories import (
    FACETS,
    MEMBER,
    MODEL,
    RUN,
    TRAJECTORY,
    Facets,
    Trajectory,
    as_attribute,
    labels_of,
)
from hybridcast.io.cf_times import decode_times
from hybridcast.io.maps.axes import check_selection
from hybridcast.io.maps.dating import with_dates
from hybridcast.io.maps.facets import Part, check_facets, chosen, facet_keys, facet_of, find_parts, is_scalar
from hybridcast.io.maps.inventory import list_maps, look_up
from hybridcast.io.maps.meshes import as_rows
from hybridcast.io.maps.stacking import Run, stacked, without_empty_ends
from hybridcast.io.maps.valid_times import find_times

log = logging.getLogger(__name__)
# A function that joins the datasets of one trajectory into a tidy Dataset, given `select`.
Join = Callable[..., xr.Dataset]


def tidy_trajectories(
    join: Join, datasets: Sequence[xr.Dataset], names: Collection[str] | None, select: Mapping[str, Any] | None
) -> xr.Dataset:
    """Read maps on (time, y, x) or, if they are of several trajectories, on (trajectory, time, y, x)."""
    told_by = reading_rules().trajectories
    select = {key: value for key, value in (select or {}).items() if value is not None}
    datasets = as_rows([with_source(each) for each in datasets])
    parts = find_parts(datasets, told_by) if told_by is not False else []
    if names and any(part.dims for part in parts) and not any(facet_of(key) or key == TRAJECTORY for key in select):
        first_parts = {id(part.whole): part for part in reversed(parts)}
        narrowed = {key: _without_unused_dims(part, names, select) for key, part in first_parts.items() if part.dims}
        datasets = [narrowed.get(id(each), each) for each in datasets]
        parts = find_parts(datasets, told_by)
    if not any(part.facets for part in parts):
        return join(datasets, names, select=select)
    by_facet = facet_keys(datasets, parts, select)
    check_facets(parts, select, by_facet)
    of_coordinates = {key: value for key, value in select.items() if key not in by_facet}
    check_selection(datasets, of_coordinates)
    kept = [part for part in parts if chosen(part, select, by_facet)]
    if not kept:
        given = " ".join(f"data.select.{key}={wanted}" for key, wanted in select.items())
        raise UserError(f"No file has all of {given}. Choose a trajectory that the files hold.")
    rest = {key: value for key, value in of_coordinates.items() if not any(is_scalar(part, key) for part in parts)}
    groups = [Group(kept[0].facets, [])]
    if any(part.facets != kept[0].facets for part in kept):
        contents = _contents(kept, names, rest)
        groups = _groups(contents if told_by else _without_pieces(contents))
    if len(groups) > 1 and (told_by or _are_independent(groups)):
        return _joined_apart(join, groups, kept, names, rest)
    if by_facet:
        tidy = join([part.dataset for part in kept], names, select=rest)
    else:
        tidy = join(datasets, names, select=select)
    latest = max(groups, key=lambda group: group.last_time, default=Group({}, []))
    return tidy.assign_attrs(as_attribute([Trajectory(facets=dict(latest.facets))]))


def _without_unused_dims(part: Part, names: Collection[str], select: Mapping[str, Any]) -> xr.Dataset:
    """Return the part's whole dataset, without the member or scenario dimensions that no requested map has."""
    whole, inventory = part.whole, list_maps([part.dataset], {key: select[key] for key in select.keys() - part.dims})
    wanted = [field.name for fields, _ in look_up(inventory, names).values() for field in fields]
    unused = set(part.dims).difference(select, *(whole[name].dims for name in wanted))
    if not wanted or not unused:
        return whole
    narrowed = whole.drop_dims(unused)
    narrowed.encoding = whole.encoding
    return narrowed


def with_source(dataset: xr.Dataset) -> xr.Dataset:
    """Give a user's Dataset what one from a file has: decoded times, and a name for messages."""
    if "source" in dataset.encoding:
        return dataset
    decoded = decode_times(dataset)
    decoded.encoding = dataset.encoding | {"source": "the Dataset"}
    return decoded


@dataclass(frozen=True, eq=False)
class Content:
    """A part, and the sorted times of each requested map in it. The times are text, so that any calendars compare."""

    part: Part
    facets: Facets
    times: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Group:
    """The parts that hold one trajectory's time-varying maps."""

    facets: Facets
    contents: list[Content]

    @property
    def last_time(self) -> str:
        return max((times[-1] for content in self.contents for times in content.times.values()), default="")

    def own_times(self) -> dict[str, np.ndarray]:
        """Return each map's times in the parts that no other trajectory shares."""
        pieces = defaultdict(list)
        for content in self.contents:
            for name, times in content.times.items() if content.facets == self.facets else ():
                pieces[name].append(times)
        return {name: np.unique(np.concatenate(each)) for name, each in pieces.items()}


def _contents(parts: Sequence[Part], names: Collection[str] | None, select: Mapping[str, Any]) -> list[Content]:
    """List the parts that hold wanted maps which vary in time."""
    dated = with_dates([part.dataset for part in parts], quietly=True)
    positions = {id(dataset): position for position, dataset in enumerate(dated)}
    inventory = list_maps(dated, select)
    found: list[dict[str, np.ndarray]] = [{} for _ in parts]
    known: dict[tuple, np.ndarray] = {}
    for name, (fields, _) in look_up(inventory, list(inventory) if names is None else names).items():
        for field in fields:
            part = parts[positions[id(field.dataset)]]
            dims = [dim for dim in field.variable.dims if dim not in (field.plane.y_dim, field.plane.x_dim)]
            if (key := (id(part.whole), *dims)) not in known:  # The members in one file share its times.
                known[key] = _as_text(find_times(field.dataset, dims, field.source)[0])
            if len(known[key]):
                found[positions[id(field.dataset)]][name] = known[key]
    ends: dict[str, set[str]] = defaultdict(set)
    for name, times in itertools.chain.from_iterable(each.items() for each in found):
        ends[name] |= {times[0], times[-1]}
    varying = {name for name in ends if len(ends[name]) > 1} or set(ends)  # A map of one time is a static.
    timed = [{name: times for name, times in each.items() if name in varying} for each in found]
    return [Content(part, part.facets, times) for part, times in zip(parts, timed, strict=True) if times]


def _as_text(times: xr.Variable | None) -> np.ndarray:
    if times is None:
        return np.empty(0, str)
    values = times.values.ravel()
    values = np.unique(values[~pd.isna(values)])
    if values.dtype.kind == "M":
        return values.astype("datetime64[s]").astype(str)
    return np.array([time.isoformat() for time in values.tolist()], str)


def _groups(contents: Sequence[Content]) -> list[Group]:
    """Make one group for each of the most specific sets of facets.

    A part with fewer facets, such as a file of forcings, joins every group that agrees with the facets that it has.
    """
    distinct = {frozenset(content.facets.items()) for content in contents}
    fullest = [dict(facets) for facets in distinct if not any(facets < other for other in distinct)]
    fullest.sort(key=lambda facets: [_in_natural_order(facets.get(name, "")) for name in FACETS])
    return [
        Group(facets, [content for content in contents if content.facets.items() <= facets.items()])
        for facets in fullest
    ]


def _in_natural_order(value: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), value)


def _without_pieces(contents: list[Content]) -> list[Content]:
    """Drop the run or model facet if it only distinguishes consecutive files, such as restarts or product versions."""
    for facet in (RUN, MODEL):
        alike = defaultdict(list)
        for group in _groups(contents):
            alike[frozenset(without(group.facets, facet).items())].append(group)
        several = [groups for groups in alike.values() if len(groups) > 1]
        if several and not any(map(_are_independent, several)):
            contents = [replace(each, facets=without(each.facets, facet)) for each in contents]
    return contents


def without(facets: Facets, name: str) -> dict[str, str]:
    return {key: value for key, value in facets.items() if key != name}


def _are_independent(groups: Sequence[Group]) -> bool:
    """Tell whether some map comes from two members, or twice for one period. Otherwise the files make one record."""
    own = [(group.facets, group.own_times()) for group in groups]
    for (facets, times), (other_facets, other_times) in itertools.combinations(own, 2):
        members = {each[MEMBER] for each in (facets, other_facets) if MEMBER in each}
        for name in times.keys() & other_times.keys():
            if len(members) > 1 or _overlap(times[name], other_times[name]):
                return True
    return False


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two periods share more than the one time at which a restart takes over."""
    start, end = max(first[0], second[0]), min(first[-1], second[-1])
    return bool(start < end or (start == end and len(first) == len(second) == 1))


def _joined_apart(
    join: Join, groups: list[Group], parts: Sequence[Part], names: Collection[str] | None, select: Mapping[str, Any]
) -> xr.Dataset:
    """Join each group's files, with the statics that suit it best, and stack the trajectories."""
    timed = {content.part for group in groups for content in group.contents}
    beside = defaultdict(list)
    for part in parts:
        if part not in timed:
            beside[frozenset(part.dataset.data_vars)].append(part)
    runs = []
    for group, label in zip(groups, labels_of([group.facets for group in groups]), strict=True):
        own = [content.part for content in group.contents]
        statics = [part for alike in beside.values() for part in _best(alike, group)]
        datasets = [part.dataset for part in (*own, *statics)]
        keys = {str(name) for dataset in datasets for name in (*dataset.dims, *dataset.coords)}
        tidy = join(datasets, names, select={key: value for key, value in select.items() if key in keys})
        if any(part.dims for part in own):
            tidy = without_empty_ends(tidy)
        if tidy.sizes.get("time"):
            runs.append(Run(label, group.facets, tidy, own[0].dataset.attrs))
        else:
            log.warning(f"The trajectory {label} has no values, and is left out.")
    return stacked(_with_same_maps(runs, named=names is not None))


def _best(alike: Sequence[Part], group: Group) -> list[Part]:
    """Choose the files of a static that fit a group best. CMIP often has the orography for only one experiment."""

    def fit(part: Part) -> tuple[int, int]:
        agreements = {name: value == group.facets.get(name, value) for name, value in part.facets.items()}
        return agreements.get(MODEL, True), -list(agreements.values()).count(False)

    best = max(alike, key=fit)
    return [part for part in alike if part.facets == best.facets]


def _with_same_maps(runs: list[Run], named: bool) -> list[Run]:
    """Leave out the trajectories that lack a `named` map or, if none is named, the maps that some lack."""
    every = list(dict.fromkeys(str(name) for run in runs for name in run.tidy))
    shared = [name for name in every if all(name in run.tidy for run in runs)]
    whole = [run for run in runs if len(run.tidy) == len(every)]
    if len(shared) == len(every) and runs:
        return runs
    lacks = listing(
        f"{run.label} lacks {' and '.join(name for name in every if name not in run.tidy)}"
        for run in runs
        if run not in whole
    )
    if named and whole:
        log.warning(f"Some trajectories are left out: {lacks}.")
        return whole
    if not named and any("time" in runs[0].tidy[name].dims for name in shared):
        log.warning(f"Only the maps that all trajectories have are read: {lacks}. Name others in data.targets.")
        return [Run(run.label, run.facets, run.tidy[shared], run.attributes) for run in runs]
    raise UserError(f"No trajectory has all the maps: {lacks or 'none has a value'}. Name fewer in data.targets.")
