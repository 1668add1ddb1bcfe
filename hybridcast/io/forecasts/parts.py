"""Parts, each what one file holds of one variable's forecasts, and their joining into the tidy archive."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.durations import format_duration
from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import STANDARD, TimeAxis
from hybridcast.io.conventions import check_calendars, merge_attrs
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.lazy import lazy_variable
from hybridcast.io.maps.geometry import FileGrid
from hybridcast.io.maps.tidy import grid_coordinates
from hybridcast.io.maps.valid_times import as_coordinate

SITE, ISSUE, LEAD, MEMBER = DIMS = ("site", "issue_time", "lead", "member")
# The key in a variable's encoding of its own leads in seconds, which may be fewer than the archive's.
OWN_LEADS = "own_leads"
# Beside members, a forecast that has no number of its own has this label.
CONTROL = "control"


class Labels(NamedTuple):
    """The distinct labels along one of the archive's dimensions, and the position of each forecast's among them.

    The `codes` are −1 for a forecast without a label.
    """

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, labels: Any) -> "Labels":
        codes, values = pd.factorize(np.ravel(labels))
        return cls(np.asarray(values), codes.reshape(np.shape(labels)))


@dataclass(frozen=True, eq=False)
class Part:
    """An array of forecasts of this `shape`, against which the codes of its `labels` broadcast.

    A forecast is one number or, with a `grid`, one map. `read` takes the positions along each axis of the shape
    and, for maps, the `grid` to read them onto.
    """

    name: str
    file: str
    shape: tuple[int, ...]
    labels: Mapping[str, Labels]
    read: Callable[..., np.ndarray]
    attrs: Mapping[str, str] = field(default_factory=dict)
    calendar: str = STANDARD
    grid: FileGrid | None = None
    # GRIB gives the start of each lead's period. Both are in seconds.
    step_starts: Mapping[int, int] = field(default_factory=dict)
    # So many distinct values are the same in all forecasts of their time, as observations are, and no others differ.
    repeats: int = 0

    def on(self, grid: FileGrid) -> "Part":
        """Return the same maps, to be read onto a grid that is made from their own."""
        return replace(self, grid=grid, read=partial(self.read, grid=grid))


def members_of(parts: Sequence[Part]) -> list[str]:
    """List the members of one variable's parts, which are none if it is a single forecast."""
    labels = [label for part in parts for label in (part.labels[MEMBER].values if MEMBER in part.labels else [CONTROL])]
    return list(dict.fromkeys(labels)) if len(set(labels)) > 1 else []


def by_name(parts: Sequence[Part]) -> dict[str, list[Part]]:
    grouped = defaultdict(list)
    for part in parts:
        grouped[part.name].append(part)
    return dict(grouped)


def _union(parts: Sequence[Part], dim: str) -> np.ndarray:
    return np.unique(np.concatenate([part.labels[dim].values for part in parts]))


def _common_grid(parts: Sequence[Part]) -> FileGrid | None:
    first = parts[0]
    for part in {part.grid: part for part in parts}.values():
        if part.grid is not first.grid and not (part.grid and first.grid and first.grid.can_join(part.grid)):
            raise UserError(
                f"{first.name} in {first.file} is on {first.grid or 'sites'}, and {part.name} in {part.file} on "
                f"{part.grid or 'sites'}. Leave one of them out of data.forecasts."
            )
    return first.grid


def join(parts: Sequence[Part]) -> xr.Dataset:
    """Join parts into lazy variables on (site, issue_time, lead, member) or (issue_time, lead, member, y, x)."""
    check_calendars({part.calendar: part.file for part in parts})
    grid, variables = _common_grid(parts), by_name(parts)
    axes = {dim: _union(parts, dim) for dim in (SITE, ISSUE, LEAD) if dim in parts[0].labels}
    members = list(dict.fromkeys(label for own in variables.values() for label in members_of(own)))
    if all(label.isdecimal() or label == CONTROL for label in members):
        members.sort(key=lambda label: -1 if label == CONTROL else int(label))
    coords: dict[str, Any] = grid_coordinates(grid) if grid else {SITE: axes[SITE].astype(object)}
    coords[ISSUE] = as_coordinate(TimeAxis(parts[0].calendar).dates(axes[ISSUE].astype(np.int64)))
    coords[LEAD] = axes[LEAD].astype(np.int64).astype("timedelta64[s]").astype("timedelta64[ns]")
    if members:
        coords[MEMBER] = np.array(members, object)
    archive = xr.Dataset(coords=coords, attrs={"periodic": grid.periodic} if grid else {})
    for name, own in variables.items():
        joined = JoinedForecasts(own, axes | {MEMBER: coords[MEMBER]} if members_of(own) else axes)
        sizes = {dim: len(labels) for dim, labels in joined.axes.items()}
        sizes |= dict(zip("yx", grid.shape, strict=True)) if grid else {}
        variable = lazy_variable(list(sizes), list(sizes.values()), joined.read)
        variable.attrs = merge_attrs(name, [(part.attrs, part.file) for part in own])
        variable.encoding = {
            OWN_LEADS: _union(own, LEAD).astype(np.int64),
            STEP_STARTS: {end: start for part in own for end, start in part.step_starts.items()},
        }
        archive[name] = variable
    return archive


def _at(array: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Select positions along each axis of an array, but for those along which it broadcasts."""
    for axis, each in enumerate(positions[: array.ndim]):
        if array.shape[axis] > len(each):
            array = array.take(each, axis)
    return array


class JoinedForecasts:
    """One variable's parts as one array on these `axes`. A read touches only the files that hold some of it."""

    def __init__(self, parts: Sequence[Part], axes: Mapping[str, np.ndarray]) -> None:
        self.parts, self.axes = parts, axes
        indexes = {dim: pd.Index(labels) for dim, labels in axes.items()}
        self.labels = [{dim: part.labels.get(dim) or Labels.of(CONTROL) for dim in axes} for part in parts]
        self.places = [
            {dim: np.append(indexes[dim].get_indexer(each.values), -1) for dim, each in labels.items()}
            for labels in self.labels
        ]

    def read(self, positions: list[np.ndarray]) -> np.ndarray:
        """Return the block at these positions along each dimension. A forecast that no part holds is NaN."""
        chosen, cells = positions[: len(self.axes)], positions[len(self.axes) :]
        if any(len(np.unique(each)) < len(each) for each in chosen):  # Reindexing asks for some positions twice.
            distinct, repeated = zip(*(np.unique(each, return_inverse=True) for each in chosen), strict=True)
            return self.read([*distinct, *cells])[np.ix_(*repeated)]
        shape = [len(each) for each in chosen]
        block = np.full((math.prod(shape), math.prod(map(len, cells))), np.nan, np.float32)
        slots = {dim: np.full(len(labels) + 1, -1) for dim, labels in self.axes.items()}
        for dim, each in zip(self.axes, chosen, strict=True):
            slots[dim][each] = np.arange(len(each))
        for part, labels, places in zip(self.parts, self.labels, self.places, strict=True):
            own = {dim: slots[dim][each] for dim, each in places.items()}
            if all((each >= 0).any() for each in own.values()):
                rows, values = self._read_part(part, [own[dim][labels[dim].codes] for dim in own], shape, cells)
                if (clash := _write(block, rows, values)) is not None:
                    at = [each[n] for each, n in zip(chosen, np.unravel_index(clash, shape), strict=True)]
                    raise self._disagreement(part, at)
        return block.reshape([len(each) for each in positions])

    @staticmethod
    def _read_part(
        part: Part, slots: list[np.ndarray], shape: list[int], cells: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the block's rows that a part has values for, and those (row, cell) values."""
        needed = [np.ones(size, bool) for size in part.shape]
        for each in slots:
            for axis in range(each.ndim):
                needed[axis] &= (each >= 0).any(axis=tuple(set(range(each.ndim)) - {axis}))
        positions = [np.flatnonzero(each) for each in needed]
        if not all(map(len, positions)):
            return np.empty(0, int), np.empty((0, 1), np.float32)
        values = part.read(positions)
        rows, wanted = np.zeros([len(each) for each in positions], np.int64), np.array(True)
        for each, size in zip(slots, shape, strict=True):
            each = _at(each, positions)
            rows, wanted = rows * size + each, wanted & (each >= 0)
        values = (values[..., cells[0], :][..., cells[1]] if cells else values).reshape(rows.size, -1)
        held = np.broadcast_to(wanted, rows.shape).ravel() & ~np.isnan(values).all(axis=1)
        return rows.ravel()[held], values[held]

    def _disagreement(self, part: Part, positions: list[int]) -> UserError:
        at = {dim: labels[n] for (dim, labels), n in zip(self.axes.items(), positions, strict=True)}
        files = [each.file for each in self.parts if all(at[dim] in each.labels[dim].values for dim in (ISSUE, LEAD))]
        issue, lead = TimeAxis(part.calendar).format(at[ISSUE]), format_duration(int(at[LEAD]))
        site = f" for {at[SITE]}" if SITE in at else ""
        return UserError(
            f"{' and '.join(dict.fromkeys([files[0], part.file]))}: there are different forecasts of {part.name}{site} "
            f"with the issue {issue} and the lead {lead}. Remove the wrong one. If they are of different sites or "
            "members, set data.forecasts.site_column or data.forecasts.member_column."
        )


def _write(block: np.ndarray, rows: np.ndarray, values: np.ndarray) -> int | None:
    """Write values into rows of the block, and return a row that has been given two different ones, if any has."""
    before = block[rows]
    block[rows] = np.where(np.isnan(values), before, values)
    # Files are packed in different ways.
    tolerance = 1e-4 * np.abs(values)
    differs = ((np.abs(values - before) > tolerance) | (np.abs(values - block[rows]) > tolerance)).any(axis=1)
    return int(rows[differs.argmax()]) if differs.any() else None
