"""The conversion of a table of time series, in any of its shapes, to a record for each site."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hybridcast.core.categories import CLASSES
from hybridcast.core.errors import UserError, listing
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.units import same_units, spell_units
from hybridcast.io.categories import category_columns, column_as_codes
from hybridcast.io.forecasts.observed_tables import observations_of
from hybridcast.io.forecasts.vocabulary import may_date_forecasts
from hybridcast.io.reader import Names
from hybridcast.io.sites.columns import Variables, read_variables, site_names
from hybridcast.io.sites.joining import undated_id
from hybridcast.io.sites.labels import (
    Labels,
    check_unmixed,
    find_labels,
    labels_in,
    may_label,
    measured_columns,
    site_ids,
    value_columns,
)
from hybridcast.io.sites.records import Record, read_each, to_ticks
from hybridcast.io.sites.stations import first_to_last
from hybridcast.io.tables.codes import unpacked
from hybridcast.io.tables.numbers import NUMBER, to_numbers
from hybridcast.io.tables.reader import read_tables
from hybridcast.io.tables.stacking import by_time, period_columns, without_footer
from hybridcast.io.tables.table import (
    NAME_WORDS,
    POSITION_WORDS,
    SITE_WORDS,
    VALUE,
    VALUE_WORDS,
    VARIABLE_WORDS,
    ReadOptions,
    Table,
    bare,
    could_mean,
    fold,
    keyword,
    listed,
    match_names,
    plain_names,
    position_names,
    stated_units,
    value_column,
)
from hybridcast.io.tables.times import TIME_WORDS, find_time_columns, read_times
from hybridcast.io.tables.workbooks import is_workbook, table_id

log = logging.getLogger(__name__)

ROLE_WORDS = TIME_WORDS.union(NAME_WORDS, VALUE_WORDS, *POSITION_WORDS.values())
GAUGE_ID = re.compile(r"[A-Za-z_.-]{0,8}\d{4,}\w*(?:\.0)?")
UNITS_COLUMN = re.compile(r".*units?(?:code|name|ofmeasure)?|einheit")


def _needed_columns(header: Sequence[str], names: Names, options: ReadOptions, variable: str | None) -> set[str]:
    """Return the columns that may be a requested variable, a time, a label or a position."""
    is_long = options.variable_column or any(keyword(column) in VARIABLE_WORDS for column in header)
    corner_holds_dates = keyword(header[0]) in (*SITE_WORDS, "column1") and TIME_WORDS.isdisjoint(map(keyword, header))
    is_wide = options.columns == "sites" or corner_holds_dates
    if names is None or reading_rules().forecasts or variable or is_long or is_wide or period_columns(header)[1]:
        return set(header)
    asked = [*names, *listed(options.time_column), *listed(options.site_column)]
    roles = {column for column in header if keyword(column) in ROLE_WORDS or may_label(column)}
    roles |= {column for column in header if may_date_forecasts(column)}
    return roles | {column for column in header if any(could_mean(name, column) for name in asked)}


def _lone_name(table: Table, names: Names, variable: str | None) -> str:
    """Return the name for values that the table doesn't name: `variable`, the file's name if requested, or `value`."""
    by_file = match_names(names or (), {table_id(table.file), undated_id(table.file)}, table.file)
    return variable or next(iter(by_file.values()), VALUE)


def _has_column_for_each_site(table: Table, times: Sequence[str], names: Names) -> bool:
    """Tell whether the headers are site ids, going by `data.columns=sites` or by the header of the date column."""
    ids = [column for column in table.header if column not in times]
    if table.options.columns == "sites":
        return not any(keyword(column) in SITE_WORDS for column in ids)
    if table.options.as_written or not ids or match_names(names or (), ids, table.file):
        return False
    numbered = all(GAUGE_ID.fullmatch(bare(column)) for column in ids)
    if keyword(times[0]) in SITE_WORDS or (times[0] == "column 1" and numbered):
        log.info(f"Each column, such as {ids[0]}, is read as a site. Ask for one by its name to have it as a variable.")
        return True
    if len(ids) > 1 and all(GAUGE_ID.fullmatch(bare(column)) or NUMBER.fullmatch(column) for column in ids):
        log.warning(f"The columns {listing(ids[:3])} are read as variables. If they are sites, add data.columns=sites.")
    return False


def _wide_records(table: Table, parts: dict[str, str], names: Names, wanted: Names, variable: str) -> list[Record]:
    """Return a record for each column, from its first value to its last."""
    times, time_attrs = read_times(table, parts)
    times = times.dropna()
    table = replace(table, cells=table.cells.loc[times.index])
    ticks, lines = to_ticks(times.to_numpy()), _lines(table)
    records = []
    for column in measured_columns(table, parts.values()):
        units = stated_units(column)
        site = bare(column).removesuffix(".0")
        if wanted is not None and site not in wanted:
            records.append(Record(site, table.file))
            continue
        values = to_numbers(table, column, variable)
        attrs = table.attrs.get(column) or ({"units": units} if units else table.attrs.get(VALUE, {}))
        attrs = attrs | time_attrs
        record = Record(site, table.file, ticks, {variable: values}, attrs={variable: attrs}, lines=lines)
        records.append(replace(record, recorded=first_to_last(ticks, [values])).select(names))
    return records


def _lines(table: Table) -> np.ndarray | None:
    return table.cells.index.to_numpy() // table.rows_per_line if table.row_word == "line" else None


def _wanders(degrees: np.ndarray, ids: pd.Series) -> bool:
    """Tell whether a coordinate varies by over a degree at one site, so that it isn't the site's position.

    This happens on a ship, and in a column LAT that holds latent heat.
    """
    by_site = pd.Series(degrees, ids.index).groupby(ids, observed=True)
    return bool((by_site.max() - by_site.min() > 1).any())


def _rows_of(labels: pd.Series) -> dict[str, np.ndarray]:
    """Return the positions of each category's rows."""
    codes = labels.cat.codes.to_numpy()
    groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {str(label): rows for label, rows in zip(labels.cat.categories, groups, strict=False) if len(rows)}


def _classes_of_sites(table: Table, names: Names, ids: pd.Series) -> dict[str, str]:
    """Return the column of each requested category. It has one class for each site, which its rows repeat."""
    classes = {}
    for name, column in category_columns(table, names).items():
        codes = pd.Series(column_as_codes(table, column)[0], ids.index)
        if codes.isna().all() and name not in (*reading_rules().statics, *reading_rules().categories):
            continue  # Its only text marks missing values, so it is a series like any other.
        changes = codes.groupby(ids, observed=True).nunique() > 1
        if not changes.any():
            classes[name] = column
        elif codes.nunique() <= len(codes) / 2:  # Otherwise they are numbers that can't be read.
            raise UserError(
                f"{table.file}: {column} is not a number, and changes in time at {changes.idxmax()}. A category must "
                "be the same in all of a site's rows."
            )
    return classes


def _site_records(
    table: Table, variables: Variables, names: Names, ids: pd.Series, ticks: np.ndarray
) -> Iterator[Record]:
    """Share out the rows' values among their sites. Positions, classes and the preamble's facts become statics."""
    values, attrs, columns, available = variables
    position = [name for name in values if columns[name] in position_names(table.header).values()]
    for name in [name for name in position if _wanders(values[name], ids)]:
        position.remove(name)
        if names is None:
            values[bare(columns[name])] = values.pop(name)
    constant = [*position, *(name for name in values if CLASSES in attrs.get(name, {}))]
    facts = {name: key for name, key in match_names(names, table.facts, table.file).items() if name not in values}
    attrs = attrs | {name: table.attrs[key] for name, key in facts.items() if key in table.attrs}
    lines, by_site = _lines(table), _rows_of(ids)
    in_words = site_names(table, [rows[-1] for rows in by_site.values()])
    available = (*available, *table.facts)
    for (site, own), name_in_words in zip(by_site.items(), in_words, strict=True):
        if table.padded and (varying := [column[own] for name, column in values.items() if name not in constant]):
            in_record = first_to_last(ticks[own], varying)
            own = own[in_record] if in_record.any() else own
        rows = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own  # A slice needs no copy.
        series = {name: column[rows] for name, column in values.items()}
        statics = {name: table.facts[key] for name, key in facts.items()}
        for name in constant:
            # A station that has moved keeps its last position.
            repeated = series.pop(name)[np.argsort(ticks[rows])]
            known = repeated[~np.isnan(repeated)]
            statics[name] = float(known[-1]) if len(known) else np.nan
        own_lines = None if lines is None else lines[rows]
        yield Record(
            site, table.file, ticks[rows], series, statics, attrs, available, lines=own_lines, name=name_in_words
        )


def _with_units_of_rows(table: Table, variables: Collection[str]) -> Table:
    """Give the variables the units that a column states in each of their rows."""
    column = next((name for name in table.cells if UNITS_COLUMN.fullmatch(keyword(name))), None)
    if column is None or not (written := [each for each in table.text(column).unique() if each]):
        return table
    cells = table.text(column)
    if others := [each for each in written[1:] if not same_units(spell_units(each), spell_units(written[0]))]:
        problem = f"is not the {written[0]} of other rows of {listing(variables)}. Convert them, or remove them."
        table.refuse(cells, cells.isin(others), problem)
    units = {"units": spell_units(written[0])}
    return replace(table, attrs=table.attrs | {name: table.attrs.get(name, {}) | units for name in variables})


def _warn_of_lookalikes(variables: Collection[str]) -> None:
    uses = Counter(fold(name).rstrip(".") for name in variables)
    if alike := [repr(name) for name in variables if uses[fold(name).rstrip(".")] > 1]:
        log.warning(f"{listing(alike)} are read as different variables. If they are one, spell them alike.")


def _long_records(
    table: Table, taken: Sequence[str], labels: Labels, names: Names, ids: pd.Series, ticks: np.ndarray
) -> list[Record]:
    """Return a record for each site and variable, where a column names the variable of each row."""
    assert labels.variable is not None
    held = value_columns(table, taken)
    groups = _rows_of(labels_in(table, labels.variable, "names no variable. Fill it in, or set data.variable_column."))
    renamed = {label: {column: label if len(held) == 1 else f"{label}_{column}" for column in held} for label in groups}
    every_name = [name for each in renamed.values() for name in each.values()]
    matched = match_names(names, every_name, table.file)
    _warn_of_lookalikes(groups)
    # The other numbers in a row, such as a flag, have one value for each variable, and so make no series.
    others = [name for name in table.header if name not in (*held, *position_names(table.header).values())]
    unread = others if len(groups) > 1 else taken

    def records_of(label: str) -> list[Record]:
        rows = groups[label]
        part = _with_units_of_rows(replace(table, cells=table.cells.iloc[rows]), renamed[label].values())
        own = names and [name for name in names if name not in matched or matched[name] in renamed[label].values()]
        variables = read_variables(part, own, unread, renamed[label], _classes_of_sites(part, own, ids.iloc[rows]))
        return list(_site_records(part, variables, names, ids.iloc[rows], ticks[rows]))

    asked = [label for label in groups if not set(renamed[label].values()).isdisjoint(matched.values())]
    found = read_each(asked or list(groups)[:1], records_of, groups, strict=names is not None)
    records = [record for each in found.values() for record in each]
    return [replace(record, available=(*plain_names(every_name), *record.available)) for record in records]


def table_records(
    table: Table, names: Names, site: str | None = None, wanted: Names = None, variable: str | None = None
) -> list[Record]:
    """Return a record for each site in a table. The record is empty if the site is not `wanted`.

    Unless `site` is given, the ids come from the table or from the file's name. `variable` names the table's values.
    """
    if table.cells.empty:
        raise UserError(f"{table.file} has no rows. Download or export it again, or leave it out of data.path.")
    table = by_time(unpacked(table), names)
    parts = find_time_columns(table)
    table = without_footer(table, parts.get("stamp") or parts["year"])
    time_columns = list(parts.values())
    if site is None and _has_column_for_each_site(table, time_columns, names):
        return _wide_records(table, parts, names, wanted, _lone_name(table, names, variable))
    labels = find_labels(table, time_columns, names, wanted) if site is None else Labels([])
    ids = site_ids(table, labels.site, site or table_id(table.file))
    unwanted = [other for other in ids.cat.categories if labels.site and wanted is not None and other not in wanted]
    records = [Record(other, table.file) for other in unwanted]
    if len(unwanted) == len(ids.cat.categories):
        return records
    # All rows are dated, since those of another site may show whether the day or the month comes first.
    series_ids = site_ids(table, labels.columns, "") if labels.variable and table.options.timezone else ids
    times, time_attrs = read_times(table, parts, series_ids)
    table = replace(table, time_attrs=time_attrs | table.time_attrs)
    if not (chosen := times.notna() & ~ids.isin(unwanted)).all():
        table, ids, times = replace(table, cells=table.cells[chosen]), ids[chosen], times[chosen]
    ticks = to_ticks(times.to_numpy())
    stamps = [column for column in table.header if keyword(column) in ("timestampstart", "timestampend")]
    position = position_names(table.header).values()
    taken = [*time_columns, *stamps, *(column for column in labels.columns if column not in position)]
    if labels.variable:
        check_unmixed(table, time_columns, labels, value_columns(table, taken))
        return records + _long_records(table, taken, labels, names, ids, ticks)
    classes = _classes_of_sites(table, names, ids)
    taken += classes.values()
    variables = read_variables(table, names, taken, _renamed(table, taken, names, variable), classes)
    if site is None:
        series = [column for column in variables.columns.values() if column not in position]
        check_unmixed(table, time_columns, labels, series)
    return records + list(_site_records(table, variables, names, ids, ticks))


def _renamed(table: Table, taken: Sequence[str], names: Names, variable: str | None) -> Mapping[str, str]:
    """Map the table's unnamed columns of values to `variable`, or to the file's name if the run asks for that name."""
    name = _lone_name(table, names, variable)
    if name == VALUE or not (variable or value_column(table.header)) or match_names([name], table.header, table.file):
        return {}
    held = value_columns(table, taken)
    return {column: name if len(held) == 1 else f"{name}_{column}" for column in held}


def _is_dated(table: Table) -> bool:
    try:
        return bool(measured_columns(table, find_time_columns(by_time(table, None)).values()))
    except UserError:
        return False


def read_records(
    file: str,
    names: Names,
    options: ReadOptions,
    site: str | None = None,
    wanted: Names = None,
    variable: str | None = None,
) -> list[Record]:
    """Read a file's records. Each sheet of a workbook counts as a file, if there are several with time series."""
    tables = read_tables(file, options, partial(_needed_columns, names=names, options=options, variable=variable))
    if is_workbook(file):
        dated = [table for table in tables if _is_dated(table)] or tables[:1]
        if undated := [table_id(table.file) for table in tables if not any(table is each for each in dated)]:
            log.warning(f"{file}: no series is found in the sheet {listing(undated)}. To see why, set data.sheet.")
        tables = dated if len(dated) > 1 else [replace(dated[0], file=file)]
    tables = [observations_of(table, names) for table in tables]
    return [record for table in tables for record in table_records(table, names, site, wanted, variable)]
