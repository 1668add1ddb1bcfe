"""Telling a table of samples from one of series, by its first rows."""

from dataclasses import replace

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.terminal import quietly
from hybridcast.io.tables.dates import DATE
from hybridcast.io.tables.reader import read_head
from hybridcast.io.tables.table import SITE_WORDS, ReadOptions, Table, keyword, value_column
from hybridcast.io.tables.times import find_time_columns, holds_dates

# From this share of repeats on, rows with the same site and time are not a series with a few faults.
REPEATED = 0.2
LEAST_ROWS = 20


def _head(file: str, options: ReadOptions) -> Table | None:
    try:
        with quietly():
            return read_head(file, replace(options, as_written=False, timeless=True))
    except UserError:  # The preset's reader will say what is wrong.
        return None


def is_undated(table: Table) -> bool:
    """Tell whether nothing in a table is a time: no column, and none of its headers either."""
    try:
        return not find_time_columns(table)
    except UserError:
        dated = [name for name in table.cells if table.cells[name].dtype.kind == "M" or holds_dates(table.cells[name])]
        return (
            len(table.header) > 1
            and not dated
            and not any(map(DATE.fullmatch, table.header))
            and not table.options.time_column
        )


def lacks_time(file: str, options: ReadOptions) -> bool:
    return (table := _head(file, options)) is not None and is_undated(table)


def may_hold_samples(file: str, options: ReadOptions) -> bool:
    """Tell whether a table has no time, or only the dates on which its samples were taken."""
    if (table := _head(file, options)) is None or is_undated(table):
        return table is not None
    try:
        times = list(find_time_columns(table).values())
    except UserError:
        return False
    ids = [name for name in table.cells if keyword(name) in SITE_WORDS or keyword(name).endswith(("id", "sample"))]
    cells = pd.DataFrame({name: table.text(name) for name in (*ids, *times)})
    if len(cells) < LEAST_ROWS or value_column(table.header):
        return False
    return any(cells[name].is_unique for name in ids) or bool(cells.duplicated().mean() > REPEATED)
