"""The conversion of tables to records: time series of one or many sites, or a row of statics for each site."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.io.paths import file_id
from hybridcast.io.sites.records import Record, read_each, to_ticks
from hybridcast.io.tables.numbers import holds_numbers, to_numbers
from hybridcast.io.tables.reader import read_table
from hybridcast.io.tables.table import (
    NAME_WORDS,
    POSITION_WORDS,
    SITE_WORDS,
    ReadOptions,
    Table,
    bare,
    could_mean,
    keyword,
    match_names,
    name_column,
    named_column,
    plain_names,
    position_names,
    stated_units,
)
from hybridcast.io.tables.times import TIME_WORDS, find_time_columns, read_times

log = logging.getLogger(__name__)

ROLE_WORDS = TIME_WORDS.union(SITE_WORDS, NAME_WORDS, *POSITION_WORDS.values())


def _column_filter(names: Collection[str] | None, options: ReadOptions) -> Callable[[str], bool] | None:
    """Return a test of whether a column may be a requested variable, a time, a site's id or name, or a position."""
    if names is None:
        return None
    times = [options.time_column] if isinstance(options.time_column, str) else options.time_column or []
    asked = [*names, *map(str, times), options.site_column or ""]
    return lambda header: keyword(header) in ROLE_WORDS or any(could_mean(name, header) for name in asked)


def _site_columns(table: Table) -> list[str]:
    return [column for word in SITE_WORDS for column in table.cells.columns if keyword(column) == word]


def _find_site_column(table: Table, names: Collection[str] | None) -> str | None:
    if table.options.site_column == "":
        return None
    if table.options.site_column is not None:
        return named_column("data.site_column", table.options.site_column, table.header, table.file)
    for column in _site_columns(table):
        cells = table.text(column)
        # An `id` may count the rows, and a `gauge` may be a reading.
        counts_rows = keyword(column) == "id" and len(cells) > 1 and cells.is_unique
        measured = cells.str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").mean() > 0.5
        if not (counts_rows or measured or (cells == "").all() or match_names(names or (), [column], table.file)):
            return column
    return None


def _plain_id(written: str) -> str:
    """Normalise an id's blanks, NUL padding and accents, so that ids that look the same are the same."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\0\u200b\ufeff]", "", written).split()))


def _site_ids(table: Table, column: str) -> pd.Series:
    cells = table.cells[column]
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    ids = cells.astype("string").fillna("")
    ids = ids.map({written: _plain_id(written) for written in ids.unique()}).astype("string")
    if (ids == "").any():
        table.refuse(ids, ids == "", "names no site. Fill it in, or set data.site_column to another column.")
    return ids


def _site_names(table: Table) -> pd.Series:
    """Return each row's name of its site, which is empty if the table has no such column."""
    column = name_column(table.cells.columns)
    return table.text(column) if column else pd.Series("", table.cells.index)


def _without_footer(table: Table, column: str) -> Table:
    """Drop up to nine rows without a date, such as totals and notes, from the table's end."""
    cells = table.cells[column]
    if cells.dtype.kind in "iufM":
        return table
    dated = np.flatnonzero(cells.str.match(r"\d|[A-Za-z]{3,9}[-/,. ]+(?:\d|[A-Za-z]{3,9}[. ]+\d)").to_numpy(bool))
    if not len(dated) or dated[-1] == len(cells) - 1 or len(cells) - dated[-1] > 10:
        return table
    log.warning("%s: the rows from line %d on have no date, and are left out.", table.file, cells.index[dated[-1] + 1])
    return replace(table, cells=table.cells.iloc[: dated[-1] + 1])


def _column_attrs(table: Table, columns: Mapping[str, str]) -> dict[str, dict[str, str]]:
    stated = {name: {"units": units} for name, column in columns.items() if (units := stated_units(column))}
    return stated | {name: table.attrs[column] for name, column in columns.items() if column in table.attrs}


def _select_columns(table: Table, names: Collection[str] | None, taken: Collection[str | None]) -> tuple[dict, tuple]:
    """Return the headers by requested name, and all available names. `lat` also answers to `latitude`."""
    # A first column without a name is the row number that pandas and R write.
    numeric = [column for column in table.header if column not in (*taken, "column 1")]
    numeric = [column for column in numeric if column not in table.cells or holds_numbers(table.cells[column])]
    position = position_names(numeric)
    if names is None:
        columns = plain_names([column for column in numeric if column not in position.values()]) | position
    else:
        columns = {name: position[key] for name, key in match_names(names, position, table.file).items()}
        columns |= match_names(names, table.header, table.file)
    return columns, tuple(dict.fromkeys([*plain_names(numeric), *position]))


def _wanders(degrees: np.ndarray, ids: pd.Series) -> bool:
    """Tell whether a coordinate varies by over a degree at a site, as a ship's does, or a LAT of latent heat."""
    by_site = pd.Series(degrees, ids.index).groupby(ids)
    return bool((by_site.max() - by_site.min() > 1).any())


def table_records(
    table: Table, names: Collection[str] | None, site: str | None = None, wanted: Collection[str] | None = None
) -> list[Record]:
    """Return a record for each site in a table, which is empty for sites that are not `wanted`.

    Unless `site` is given, the ids come from a column or from the file's name.
    """
    if table.cells.empty:
        raise UserError(f"{table.file} has no rows. Download or export it again, or leave it out of data.path.")
    parts = find_time_columns(table)
    table = _without_footer(table, parts.get("stamp") or parts["year"])
    if "stamp" not in parts and {"jan", "feb", "dec"} <= {keyword(column)[:3] for column in table.header}:
        log.warning(
            "%s has a column for each month, and is read as a yearly series of each. For one monthly series, "
            "give it a row for each month, with the columns year, month and value.",
            table.file,
        )
    site_column = _find_site_column(table, names) if site is None else None
    ids = _site_ids(table, site_column) if site_column else pd.Series(site or file_id(table.file), table.cells.index)
    records = [] if wanted is None else [Record(other, table.file) for other in ids.unique() if other not in wanted]
    if wanted is not None and not ids.isin(wanted).any():
        return records
    # All rows are dated, since those of another site may show whether the day or the month comes first.
    times = read_times(table, parts, ids)
    chosen = times.notna() if wanted is None else times.notna() & ids.isin(wanted)
    table = replace(table, cells=table.cells[chosen])
    ids = ids[chosen]
    ticks = to_ticks(times[chosen].to_numpy())
    stamps = [column for column in table.header if keyword(column) in ("timestampstart", "timestampend")]
    columns, available = _select_columns(table, names, [*parts.values(), *stamps, site_column])
    values = read_each(columns, lambda name: to_numbers(table, columns[name]), columns, strict=names is not None)
    attrs = _column_attrs(table, columns)
    position = [name for name in values if columns[name] in position_names(table.header).values()]
    for name in [name for name in position if _wanders(values[name], ids)]:
        position.remove(name)
        if names is None:
            values[bare(columns[name])] = values.pop(name)
    facts = {name: table.facts[key] for name, key in match_names(names, table.facts, table.file).items()}
    lines, site_names = table.cells.index.to_numpy(), _site_names(table)
    for site_id, rows in ids.groupby(ids).indices.items():
        series = {name: column[rows] for name, column in values.items()}
        statics = {name: value for name, value in facts.items() if name not in series}
        for name in position:
            # A station that has moved keeps its last position.
            degrees = series.pop(name)[np.argsort(ticks[rows])]
            known = degrees[~np.isnan(degrees)]
            statics[name] = float(known[-1]) if len(known) else np.nan
        record = Record(str(site_id), table.file, ticks[rows], series, statics, attrs, (*available, *table.facts))
        record = replace(record, name=site_names.iloc[rows[-1]])
        records.append(replace(record, lines=lines[rows]) if table.row_word == "line" else record)
    return records


def read_records(
    file: str,
    names: Collection[str] | None,
    options: ReadOptions,
    site: str | None = None,
    wanted: Collection[str] | None = None,
) -> list[Record]:
    return table_records(read_table(file, options, _column_filter(names, options)), names, site, wanted)


def attribute_records(
    file: str, names: Collection[str] | None, options: ReadOptions, sites: Collection[str]
) -> list[Record]:
    """Read the statics of `sites` from a table with a row for each."""
    table = read_table(file, replace(options, delimiter=None, header_line=None))
    # Spreadsheets strip the zeros from 01013500.
    unpadded = pd.Series(sorted(sites), [site.lstrip("0") for site in sorted(sites)])
    unpadded = unpadded[~unpadded.index.duplicated(keep=False)]

    def as_sites(column: str) -> pd.Series:
        ids = table.text(column)
        exact = ids.isin(sites)
        loose = ids.str.lstrip("0").map(unpadded).astype("string")
        return ids.where(exact, loose.where(~loose.isin(ids[exact])))

    stated = list(match_names([options.site_column], table.header, file).values()) if options.site_column else []
    candidates = stated or _site_columns(table) or table.header[:1]
    column = max(candidates, key=lambda candidate: as_sites(candidate).nunique())
    ids = as_sites(column).dropna()
    columns, available = _select_columns(table, names, [column, *candidates])
    if columns and (absent := sorted(set(sites).difference(ids))):
        log.warning("%s has no row for %s in its column %s.", file, listing(absent), column)
    table = replace(table, cells=table.cells.loc[ids.index])
    values = read_each(columns, lambda name: to_numbers(table, columns[name]), columns, strict=names is not None)
    attrs = _column_attrs(table, columns)
    site_names = _site_names(table).tolist()
    records = []
    for row, (line, site) in enumerate(ids.items()):
        statics = {name: float(value[row]) for name, value in values.items()}
        origin = f"{file}, {table.row_word} {line}"
        records.append(Record(site, origin, statics=statics, attrs=attrs, available=available, name=site_names[row]))
    return records
