"""The reader of tables without time, whose rows are samples. Several tables are stacked, or joined by their ids."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.core.categories import CLASSES, classes_of, with_classes
from hybridcast.core.errors import UserError, counted, did_you_mean, listing
from hybridcast.io.conventions import merge_attrs
from hybridcast.io.sites.columns import read_variables
from hybridcast.io.tables.numbers import holds_numbers
from hybridcast.io.tables.reader import read_tables
from hybridcast.io.tables.table import STRAY, ReadOptions, Table, keyword, match_names, position_names

log = logging.getLogger(__name__)
ROW = "row"  # The dimension of the samples in a Dataset.
TOTALS = ("total", "totals", "sum", "mean", "average", "median", "min", "max", "sd", "stdev", "summe", "mittelwert")


class Column(NamedTuple):
    """A variable's float32 values, or a category's codes, with NaN where it is missing."""

    values: np.ndarray
    attributes: dict[str, str]


class Part(NamedTuple):
    """One file or sheet, and the sample that each of the `rows` describes. A row may be listed for several."""

    table: Table
    samples: np.ndarray
    rows: np.ndarray | slice = slice(None)


@dataclass(frozen=True)
class SampleTable:
    """The cells of all samples, before any is read as a number. A column is known by its header."""

    parts: list[Part]

    def __len__(self) -> int:
        return 1 + max(int(part.samples.max()) for part in self.parts)

    @cached_property
    def headers(self) -> list[str]:
        return list(dict.fromkeys(header for part in self.parts for header in part.table.header))

    @property
    def origin(self) -> str:
        """The file, in the words of a message."""
        return self.parts[0].table.file if len(self.parts) == 1 else "data.path"

    def find(self, name: str) -> str | None:
        """Return the header that a name stands for. Case and units don't matter, and `lat` answers to `latitude`."""
        if found := match_names([name], self.headers, self.origin):
            return found[name]
        return position_names(self.headers).get(next(iter(position_names([name])), ""))

    def require(self, key: str, name: str) -> str:
        """Return the header that the config key `key` names, or refuse the name."""
        if (header := self.find(name)) is None:
            advice = " Some of these need another data.encoding." if STRAY in "".join(self.headers) else ""
            raise UserError(
                f"{key} names {name}, which {self.origin} lacks. {did_you_mean(name, self.headers)}{advice}"
            )
        return header

    def _holding(self, header: str) -> list[Part]:
        return [part for part in self.parts if header in part.table.header]

    def holds_numbers(self, header: str) -> bool:
        return all(holds_numbers(part.table.cells[header]) for part in self._holding(header))

    def cells(self, header: str) -> pd.Series:
        """Return each sample's cell as it is written. In a text file, all are text."""
        pieces = [part.table.cells[header].iloc[part.rows].set_axis(part.samples) for part in self._holding(header)]
        cells = pd.concat(pieces)
        return cells[~cells.index.duplicated()].reindex(pd.RangeIndex(len(self)))

    def text(self, header: str) -> pd.Series:
        """Return each sample's cell as text, which is empty if it is missing."""
        return self.cells(header).astype("string").fillna("")

    def column(self, header: str, is_category: bool) -> Column:
        """Read a column as numbers, or as the codes of a category."""
        values, described, labels = np.full(len(self), np.nan, np.float32), [], []
        for table, samples, rows in self._holding(header):
            read = read_variables(table, [header], table.header, classes=[header] if is_category else [])
            values[samples] = np.where(np.isnan(values[samples]), read.values[header][rows], values[samples])
            described.append((read.attrs.get(header, {}), table.file))
            labels += classes_of(described[-1][0])
        attributes = merge_attrs(header, described)
        return Column(values, attributes | with_classes(labels) if CLASSES in attributes else attributes)


def _without_totals(table: Table) -> Table:
    """Leave out the last rows where they sum up the others, as those of a spreadsheet often do."""
    while len(table.cells) > 1:
        first = table.text(table.header[0])
        if keyword(label := first.iloc[-1]) not in TOTALS or (first == label).sum() > 1:
            break
        log.warning(f"{table.file}: the last row, {label}, is no sample, and is left out.")
        table = replace(table, cells=table.cells.iloc[:-1])
    return table


def _stacked(tables: Sequence[Table]) -> list[Part]:
    starts = np.cumsum([0, *(len(table.cells) for table in tables)])
    return [Part(table, start + np.arange(len(table.cells))) for table, start in zip(tables, starts, strict=False)]


def _ids(table: Table, key: Sequence[str]) -> pd.Series:
    """Return each row's cells in the `key` columns as one text, without the leading zeros that spreadsheets strip."""
    first, *others = (table.text(header).str.replace(r"^0+(\d)", r"\1", regex=True) for header in key)
    return first.str.cat(others, sep="\0") if others else first


def _looked_up(table: Table, ids: pd.Series, samples: Table, wanted: pd.Series) -> Part:
    """Repeat each row of a table, such as one of profiles, for all the `samples` that have its id."""
    positions = pd.Index(ids).get_indexer(pd.Index(wanted))
    found = positions >= 0
    if not found.any():
        raise UserError(f"{table.file} and {samples.file} have no id in common, so they can't be joined.")
    if not found.all():
        log.warning(f"{table.file} has no row for {(~found).sum():,} of the {counted(len(found), 'sample')}.")
    if unused := int((~ids.isin(wanted)).sum()):
        log.warning(f"{samples.file} has no sample for {counted(unused, 'row')} of {table.file}.")
    return Part(table, np.flatnonzero(found), positions[found])


def _joined(tables: Sequence[Table], key: Sequence[str]) -> list[Part]:
    """Give the rows with the same cells in the `key` columns to one sample.

    If one table repeats its ids, as one of layers repeats its profiles', then its rows are the samples.
    """
    ids = [_ids(table, key) for table in tables]
    repeating = [(table, own) for table, own in zip(tables, ids, strict=True) if not own.is_unique]
    if len(repeating) > 1:
        table, own = repeating[1]
        table.refuse(
            table.text(key[0]),
            own.duplicated(),
            f"occurs twice, and {repeating[0][0].file} repeats ids too, so they can't be joined. Name all the columns "
            "that tell the rows apart in data.id_column.",
        )
    log.info(f"The {len(tables)} tables are joined by {listing(key)}.")
    if repeating:
        samples, wanted = repeating[0]
        log.info(f"{samples.file} has several rows for the same {listing(key)}, and each of them is a sample.")
        others = [(table, own) for table, own in zip(tables, ids, strict=True) if table is not samples]
        return [*_stacked([samples]), *(_looked_up(table, own, samples, wanted) for table, own in others)]
    known = pd.Index(pd.concat(ids).unique())
    for table, own in zip(tables, ids, strict=True):
        if len(own) < len(known):
            log.warning(
                f"{table.file} has no row for {len(known) - len(own):,} of the {counted(len(known), 'sample')}."
            )
    return [Part(table, known.get_indexer(own)) for table, own in zip(tables, ids, strict=True)]


def _describe_the_same_samples(tables: Sequence[Table], shared: Sequence[str]) -> bool:
    """Tell whether each table has columns of its own, and most rows agree with another table's in all the rest."""
    if not shared or any(len(table.header) == len(shared) for table in tables):
        return False
    fewest, *others = sorted((_ids(table, shared).drop_duplicates() for table in tables), key=len)
    return all(fewest.isin(other).mean() > 0.5 for other in others)


def _combined(tables: Sequence[Table], ids: Collection[str]) -> list[Part] | None:
    """Join tables that describe the same samples, and stack those of other samples with mostly the same columns."""
    shared = [header for header in tables[0].header if all(header in table.header for table in tables)]
    key = list(match_names(ids, shared, tables[0].file).values())
    if _describe_the_same_samples(tables, shared):
        return _joined(tables, key or shared)
    if 2 * len(shared) > max(len(table.header) for table in tables):
        return _stacked(tables)
    return _joined(tables, key or shared) if key or len(shared) == 1 else None


def read_samples(files: Sequence[str], options: ReadOptions, ids: Collection[str] = ()) -> SampleTable:
    """Read the files as one table. `ids` name the columns by which tables of different columns are joined."""
    by_file: Mapping[str, list[Table]] = {file: read_tables(file, options) for file in files}
    tables = [_without_totals(table) for sheets in by_file.values() for table in sheets if len(table.cells)]
    if not tables:
        raise UserError(f"{files[0]} has no rows.")
    if len(files) == 1 and any(table.header != tables[0].header for table in tables):
        tables = [max(tables, key=lambda table: table.cells.size)]
        log.warning(f"The sheets have different columns, so only {tables[0].file} is read. data.sheet chooses another.")
    if (parts := _combined(tables, ids)) is None:
        raise UserError(
            f"The tables in data.path have different columns, and no one column to be joined by: "
            f"{listing(table.file for table in tables)}. Name one file, or their common id as data.id_column."
        )
    return SampleTable(parts)
