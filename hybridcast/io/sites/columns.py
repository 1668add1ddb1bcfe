"""A table's columns as variables: which of them answer to the requested names, and their values and attributes."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.io.categories import column_as_codes
from hybridcast.io.sites.labels import measured_columns
from hybridcast.io.sites.records import read_each
from hybridcast.io.tables.numbers import to_numbers
from hybridcast.io.tables.table import (
    STRAY,
    Table,
    bare,
    encoding_error,
    fold,
    match_names,
    name_column,
    plain_names,
    position_names,
    stated_units,
)


class Variables(NamedTuple):
    """The values and attributes of the requested variables, the column of each, and the names of all that there are."""

    values: dict[str, np.ndarray]
    attrs: dict[str, dict[str, str]]
    columns: dict[str, str]
    available: tuple[str, ...]


def _check_legible(table: Table, names: Collection[str], used: Collection[str]) -> None:
    """Refuse a header or unit with a stray byte if it is `used`, or could be one of the `names`."""
    for header in table.header:
        written = f"{header} {table.attrs.get(header, {}).get('units', '')}".strip()
        if STRAY not in written:
            continue
        pattern = ".{1,2}".join(map(re.escape, fold(bare(header)).split(STRAY)))
        if header in used or any(re.fullmatch(pattern, fold(bare(name))) for name in names):
            raise encoding_error(f"{table.file}: the column {written!r}", table.options.encoding)


def read_variables(
    table: Table,
    names: Collection[str] | None,
    taken: Collection[str],
    renamed: Mapping[str, str] | None = None,
    classes: Collection[str] = (),
) -> Variables:
    """Read the columns that answer to `names`, or all numeric ones that are not `taken`. `lat` answers to `latitude`.

    `renamed` gives the variable's name for a column whose header doesn't. The names in `classes` are categories.
    """
    renamed = renamed or {}
    headers = {name: name for name in table.header if name not in renamed} | {new: old for old, new in renamed.items()}
    numeric = [renamed.get(column, column) for column in measured_columns(table, taken)]
    position = position_names(numeric)
    if names is None:
        chosen = plain_names([name for name in numeric if name not in position.values()]) | position
        chosen |= match_names(classes, headers, table.file)
    else:
        chosen = {name: position[key] for name, key in match_names(names, position, table.file).items()}
        chosen |= match_names(names, headers, table.file)
    columns = {name: headers[variable] for name, variable in chosen.items()}
    _check_legible(table, names or (), columns.values())
    coded = {name: column_as_codes(table, columns[name]) for name in classes if name in columns}
    chosen = {name: variable for name, variable in chosen.items() if name not in coded}
    values = read_each(chosen, lambda name: to_numbers(table, columns[name], chosen[name]), chosen, names is not None)
    values |= {name: codes for name, (codes, _) in coded.items()}
    attrs = {name: labels for name, (_, labels) in coded.items()}
    for name, variable in chosen.items():
        units = stated_units(columns[name]) or stated_units(variable)
        in_header = {"units": units} if units else None
        around = table.attrs.get(variable) or table.attrs.get(columns[name])
        if around == {"units": "1"} and in_header and not table.options.as_written:  # A dash only fills the row.
            around = None
        if stated := around or in_header:
            attrs[name] = stated
        if table.time_attrs:
            attrs[name] = attrs.get(name, {}) | table.time_attrs
    return Variables(values, attrs, columns, tuple(dict.fromkeys([*plain_names(numeric), *position])))


def site_names(table: Table, rows: Collection[int]) -> list[str]:
    """Return the site's name in words at each of these rows, which is empty if the table has no such column."""
    if (column := name_column(table.cells.columns)) is None:
        return [""] * len(rows)
    cells: pd.Series = table.cells[column].iloc[list(rows)].astype("string").fillna("")
    if (faulty := cells.str.contains(STRAY)).any():
        table.refuse(cells, faulty, "")
    return cells.tolist()
