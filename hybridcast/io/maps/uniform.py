"""Finding the variables that depend on time alone, as CO₂ does: in the files of maps, or in tables beside them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.core.trajectories import SCENARIO
from hybridcast.io import containers
from hybridcast.io.conventions import read_values
from hybridcast.io.maps.axes import axis_role, format_label, labels, matching
from hybridcast.io.maps.facets import Part, as_value, chosen, facet_keys, facet_of, find_parts, named_facets
from hybridcast.io.maps.trajectories import with_source
from hybridcast.io.maps.valid_times import TIME, find_times
from hybridcast.io.paths import also_compressed, file_id, find_files
from hybridcast.io.tables import reader
from hybridcast.io.tables.numbers import holds_numbers, to_numbers
from hybridcast.io.tables.table import ReadOptions, Table, bare, could_mean, stated_units
from hybridcast.io.tables.times import find_time_columns, read_times

KEPT_ATTRS = ("units", "long_name", "standard_name")
# These formats hold nothing but maps, and are slow to open.
MAPS_ONLY = (*also_compressed(containers.GRIB_SUFFIXES), *containers.TIFF_SUFFIXES)


@dataclass(frozen=True, eq=False)
class Series:
    """A variable's values at some `dates`, with the `facets` of the trajectories that it is for."""

    name: str
    facets: Mapping[str, str]
    dates: np.ndarray
    values: np.ndarray
    attributes: dict[str, str]
    source: str


class SeriesFiles:
    """The variables of time alone in a Dataset or among some files. `options` are the `data.*` keys of the reader."""

    def __init__(self, origin: xr.Dataset | Sequence[str], options: Mapping[str, Any]) -> None:
        self.select = {key: value for key, value in (options.get("select") or {}).items() if value is not None}
        self.tables: list[tuple[Table, dict[str, str]]] = []
        self.faults: list[UserError] = []  # Those of tables that could not be read, and may be about something else.
        datasets = [with_source(origin)] if isinstance(origin, xr.Dataset) else self._open(origin, options)
        parts = find_parts(datasets, None) if datasets else []
        by_facet = facet_keys(datasets, parts, self.select)
        self.parts = [part for part in parts if chosen(part, self.select, by_facet)]

    def _open(self, paths: Sequence[str], options: Mapping[str, Any]) -> list[xr.Dataset]:
        files = find_files(paths, (*containers.MAP_SUFFIXES, *reader.SUFFIXES))
        datasets = []
        for file, facets in zip(files, named_facets(files), strict=True):
            if is_table(file):
                try:
                    read_options = ReadOptions(missing_values=options.get("missing_values"), as_written=False)
                    self.tables.append((reader.read_table(file, read_options), facets))
                except UserError as fault:
                    self.faults.append(fault)
            elif not file.lower().endswith(MAPS_ONLY):
                datasets += containers.open_container(file, max_unpacked_gb=options.get("max_unpacked_gb", 20))
        return [each for each in datasets if not containers.is_stray_forecast(each, paths)]

    @property
    def names(self) -> list[str]:
        """List the variables that may be asked for."""
        names = [str(name) for part in self.parts for name in part.dataset if _is_series(part.dataset, name)]
        for table, _ in self.tables:
            try:
                names += [bare(column) for column in _value_columns(table)]
            except UserError:  # It has no dates.
                continue
        return list(dict.fromkeys(names))

    def read(self, names: Collection[str]) -> list[Series]:
        """Return all the series of these variables, which may be several for each."""
        found = [
            self._of_dataset(part, name) for part in self.parts for name in names if _is_series(part.dataset, name)
        ]
        for table, facets in self.tables:
            found += [each for name in names for each in _of_table(table, name, facets)]
        by_facet = [key for key in self.select if facet_of(key)]
        blank = xr.Dataset()
        return [each for each in found if chosen(Part(blank, dict(each.facets), blank), self.select, by_facet)]

    def _of_dataset(self, part: Part, name: str) -> Series:
        dataset, source = part.dataset, str(part.dataset.encoding["source"])
        variable = dataset.variables[name]
        times, _ = find_times(dataset, variable.dims, source)
        if times is None or times.ndim != 1:
            raise UserError(f"{name} in {source} has no dates along one of its dimensions. Give it a time coordinate.")
        for dim in set(variable.dims) - set(times.dims):
            values = labels(dataset, dim)
            kept = np.flatnonzero(matching(values, self.select.get(str(dim), "all")))
            if len(kept) != 1:
                first = format_label(values[0])
                raise Undecided(
                    f"{name} in {source} has the extra dimension {dim} ({listing(map(format_label, values))}). Choose "
                    f"one with data.select.{dim}={first}.",
                    {f"select.{dim}": first},
                )
            variable = variable.isel({dim: kept[0]})
        attributes = {key: str(variable.attrs[key]) for key in KEPT_ATTRS if key in variable.attrs}
        return _series(
            name, part.facets, times.values, read_values(variable, times.dims, name, source), attributes, source
        )


def is_table(file: str) -> bool:
    return file.lower().endswith(reader.SUFFIXES)


def _series(
    name: str, facets: Mapping[str, str], dates: np.ndarray, values: np.ndarray, attributes: dict[str, str], source: str
) -> Series:
    known = np.isfinite(values) & ~pd.isna(dates)
    order = np.argsort(dates[known], kind="stable")
    return Series(name, facets, dates[known][order], values[known][order], attributes, source)


def _is_series(dataset: xr.Dataset, name: Any) -> bool:
    """Tell whether a variable holds numbers along time, and lies on no axis of a map."""
    variable = dataset.variables.get(name)
    if variable is None or variable.dtype.kind not in "iuf" or str(name).endswith(("_bnds", "_bounds")):
        return False
    on_map = any(axis_role(dim, dataset.variables.get(dim)) and size > 1 for dim, size in variable.sizes.items())
    has_time = any(TIME.fullmatch(str(dim).lower()) or str(dim).lower() == "year" for dim in variable.dims)
    return has_time and not on_map


def _value_columns(table: Table) -> list[str]:
    taken = find_time_columns(table).values()
    columns = (column for column in table.cells if column not in taken and not facet_of(column))
    return [
        column for column in columns if table.cells[column].dtype.kind in "iuf" or holds_numbers(table.text(column))
    ]


def _columns_of(table: Table, name: str) -> dict[str, dict[str, str]]:
    """Find a variable's columns, with the facets that each is for. A wide table has one for each scenario."""
    if exact := [column for column in table.cells if could_mean(name, column)]:
        return {exact[0]: {}}
    word = re.compile(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", re.IGNORECASE)
    named = {column: named_facets([word.sub("", bare(column)) + ".csv"])[0] for column in table.cells}
    if wide := {column: facets for column, facets in named.items() if facets and word.search(column)}:
        return wide
    if not word.search(file_id(table.file)):
        return {}
    columns = _value_columns(table)
    if len(columns) == 1:
        return {columns[0]: named[columns[0]]}
    return {column: named[column] or {SCENARIO: as_value(SCENARIO, bare(column))} for column in columns}


def _of_table(table: Table, name: str, facets: Mapping[str, str]) -> Iterator[Series]:
    """Yield a variable's series, one for each of its columns and each scenario or member of the rows."""
    if not (columns := _columns_of(table, name)):
        return
    times, _ = read_times(table, find_time_columns(table))
    marks = {facet: table.text(column) for column in table.cells if (facet := facet_of(column))}
    by_marks = pd.DataFrame(marks).groupby(list(marks)) if marks else [((), table.cells)]
    for column, of_column in columns.items():
        values = pd.Series(to_numbers(table, column), table.cells.index)
        attributes = table.attrs.get(column, {}) | ({"units": units} if (units := stated_units(column)) else {})
        for marked, rows in by_marks:
            own = {facet: as_value(facet, text) for facet, text in zip(marks, marked, strict=True) if text}
            arrays = times[rows.index].to_numpy(), values[rows.index].to_numpy()
            yield _series(name, {**facets, **of_column, **own}, *arrays, attributes, table.file)
