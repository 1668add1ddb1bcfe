"""The reader of tables: text, Parquet, and the sheets of a workbook."""

import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from hybridcast.core.errors import UserError, counted, listing
from hybridcast.io.missing import with_codes
from hybridcast.io.tables import preamble, workbooks
from hybridcast.io.tables.body import read_body
from hybridcast.io.tables.codes import uses_nines
from hybridcast.io.tables.dates import DATE
from hybridcast.io.tables.headerless import is_false_header, without_header
from hybridcast.io.tables.layout import (
    BLANKS,
    DELIMITERS,
    Layout,
    Row,
    choose_delimiter,
    is_comment,
    names_time,
    of_samples,
    with_dates_for_names,
    with_edges,
    with_first_row_as_header,
    with_hashed_samples,
    with_header,
)
from hybridcast.io.tables.numbers import NUMBER, marks_shown
from hybridcast.io.tables.opening import opened, unmarked
from hybridcast.io.tables.table import STRAY, ReadOptions, Table, encoding_error

log = logging.getLogger(__name__)

COMPRESSIONS = ("", ".gz", ".bz2", ".xz")
TEXT_SUFFIXES = tuple(kind + end for kind in (".csv", ".tsv", ".txt", ".dat", ".tab", ".rdb") for end in COMPRESSIONS)
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *workbooks.SUFFIXES)
# The header is sought in the first lines, and then in more of them if the preamble is long.
HEAD_LINES = (120, 2000)
WIDE_BRACKETS = str.maketrans("（）［］", "()[]")
SAMPLED_CELLS = 5000
# From a table's header to those of its columns that are needed.
ColumnFilter = Callable[[Sequence[str]], Collection[str]]


class NoTable(UserError):
    """The text holds no table, as a sheet of notes doesn't."""


def _column_names(cells: Sequence[str]) -> list[str]:
    """Give every column a unique name. Repeated names get the column's number, so the plain one is ambiguous."""
    names = [" ".join(cell.translate(WIDE_BRACKETS).split()) or f"column {n}" for n, cell in enumerate(cells, 1)]
    names = [unicodedata.normalize("NFC", name) for name in names]
    uses = Counter(names)
    return [f"{name} (column {n})" if uses[name] > 1 else name for n, name in enumerate(names, 1)]


def write_parquet(frame: pd.DataFrame, path: Path) -> Path:
    """Save a user's DataFrame with its index, as a file that `read_table` reads."""
    if frame.columns.nlevels > 1:
        raise UserError("The DataFrame's columns have several levels. Move the sites into its rows with stack().")
    if frame.columns.has_duplicates:
        raise UserError(f"The DataFrame has several columns named {frame.columns[frame.columns.duplicated()][0]}.")
    frame = frame.drop(columns=[name for name in frame.index.names if name in frame])  # The index holds these too.
    # Parquet refuses a column that mixes numbers and text, where the reader can name the faulty cell.
    table = frame.astype({name: "string" for name in frame if frame[name].dtype == object}).rename(columns=str)
    table.attrs = {}
    try:
        table.to_parquet(path)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise UserError(f"The DataFrame can't be stored as Parquet: {error}") from error
    return path


def _read_parquet(file: str, options: ReadOptions) -> Table:
    with opened(file, "rb") as stream:
        return as_table(pd.read_parquet(stream), file, options)


def as_table(cells: pd.DataFrame, file: str, options: ReadOptions) -> Table:
    """Turn a DataFrame, which this may change, into a table. Any index but the rows' numbers becomes a column."""
    if any(cells.index.names) or not pd.api.types.is_integer_dtype(cells.index):
        cells = cells.reset_index(allow_duplicates=True)
    cells.columns = _column_names([str(name) for name in cells.columns])
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    for name in cells.columns:
        if cells[name].dtype.kind not in "biufM":
            cells[name] = cells[name].astype("string[pyarrow]").fillna("").str.strip()
    return Table(file, cells, list(cells.columns), options, row_word="row")


def _find_layout(file: str, head: Sequence[str], options: ReadOptions) -> Layout:
    """Find the layout of a table of values from its first lines, or say why it has none."""
    stated = {"tab": ["\t"], "space": list(BLANKS), " ": list(BLANKS), None: list(DELIMITERS)}
    delimiters = stated.get(options.delimiter, [options.delimiter or ""])
    lay_out = partial(with_header, header_line=options.header_line)
    layout = choose_delimiter(head, delimiters, partial(with_hashed_samples, lay_out) if options.timeless else lay_out)
    layout = layout if layout and layout.body else None
    if options.header_line is None and not (layout and names_time(layout.header)):
        if wide := choose_delimiter(head, delimiters, with_dates_for_names):
            return wide
        bare = choose_delimiter(head, delimiters, partial(without_header, named=isinstance(options.columns, list)))
        if bare and (layout is None or is_false_header(layout, bare, options)):
            return bare
    text = "".join(head)
    if options.timeless and not layout and STRAY not in text and "<" not in text[:9]:
        layout = choose_delimiter(head, delimiters, with_first_row_as_header)
    if layout:
        return of_samples(layout) if options.timeless else layout
    if sum(bool(line.strip()) and not is_comment(line) for line in head) < 2 and "<" not in text:
        raise NoTable(f"{file} has no rows. Download or export it again, or leave it out of data.path.")
    if re.match(r"\s*<(!doctype|html|\?xml|head|body)", text, re.IGNORECASE):
        raise UserError(f"{file} is a web page, not a table. Download it again.")
    if STRAY in text or "\0" in text:
        raise encoding_error(file, options.encoding)
    raise NoTable(
        f"{file} has no row of column names with rows of as many values under it, and no rows that start with a date. "
        "If it is a table, set data.delimiter and data.header_line, or name its columns with data.columns=[...], or "
        f"set data.encoding if it is not {options.encoding} text. Otherwise leave it out of data.path."
    )


def _find_head(file: str, stream: IO[str], options: ReadOptions) -> tuple[list[str], Layout]:
    """Read as many lines as it takes to find the layout, and return both."""
    few, many = HEAD_LINES
    head = list(map(unmarked, islice(stream, few)))
    with suppress(UserError):
        layout = _find_layout(file, head, options)
        if len(head) < few or len(layout.body) > few // 2:
            return head, layout
    head += map(unmarked, islice(stream, many - few))
    return head, _find_layout(file, head, options)


def _header(file: str, layout: Layout, options: ReadOptions) -> list[str]:
    """Name the columns as `data.columns` does, or else as the layout does."""
    found = _column_names(layout.header.cells)
    if not isinstance(options.columns, list):
        if layout.headerless:
            log.info(f"A table without a header is read as {listing(found)}. To name them, set data.columns=[...].")
        return found
    width = max(row.width for row in layout.body) if not layout.headerless else len(found)
    if not width <= len(options.columns) <= len(found):
        raise UserError(
            f"data.columns has {counted(len(options.columns), 'name')}, and {file} has {len(found)} columns. "
            "Give a name for each."
        )
    return _column_names([*options.columns, *found[len(options.columns) :]])


def _report_left_out(file: str, layout: Layout, notes: Sequence[Row], last_line: int) -> None:
    """Warn of the lines that are left out, but for the notes that are usual around a table without a header."""
    dated = [row for row in layout.preamble if len(row.filled) > 1 and DATE.fullmatch(row.cells[0])]
    if layout.headerless:
        dated = [row for row in dated if len(row.cells[0]) == len(layout.body[0].cells[0])]
        notes = [row for row in notes if row.line < last_line]
    if dated:
        above = "above the table" if layout.headerless else f"above the header on line {layout.header.line}"
        log.warning("%s: the rows from line %d are %s, and are left out.", file, dated[0].line, above)
    for line, cells in notes:
        reason = "is a comment" if is_comment(cells[0]) else "holds no values"
        log.warning("%s, line %d %s and is left out: %s", file, line, reason, " ".join(cells).strip()[:60])


def _read_text(file: str, stream: IO[str], options: ReadOptions, needed: ColumnFilter) -> Table:
    head, layout = _find_head(file, stream, options)
    layout = with_edges(layout, head)
    header = _header(file, layout, options)
    numeric = {n for n, cell in enumerate(layout.body[0].cells) if n and NUMBER.fullmatch(cell)}
    wanted = needed(header)
    kept = {name: n for n, name in enumerate(header) if n not in numeric or name in wanted}
    cells, notes = read_body(file, head, stream, layout, kept)
    _report_left_out(file, layout, notes, max(cells.index[-1:], default=0))
    nameless = [name for name, n in kept.items() if not layout.header.cells[n] and (cells[name] == "").all()]
    if preamble.is_rdb(layout):
        options = replace(options, missing_values=with_codes(options.missing_values, preamble.RDB_MISSING))
    remarks = head[: layout.body[0].line - 1]
    sample = [cell for row in layout.body for cell in row.filled][:SAMPLED_CELLS]
    table = Table(
        file,
        cells.drop(columns=nameless),
        [name for name in header if name not in nameless],
        options,
        preamble.stated_attrs(layout, header, head),
        preamble.stated_position(layout),
        " " if layout.delimiter in BLANKS else layout.delimiter,
        marks_shown(sample),
        padded=layout.headerless,
    )
    if options.as_written:
        return table
    return replace(
        preamble.with_remarks(table, remarks, notes), fills_with_nines=uses_nines([row.cells for row in layout.body])
    )


def read_tables(file: str, options: ReadOptions, needed: ColumnFilter = set) -> list[Table]:
    """Read a file's table, or that of each sheet. Columns of numbers that are not `needed` may be left out."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        return [_read_parquet(file, options)]
    if not workbooks.is_workbook(file):
        with opened(file, "rt", options.encoding, errors="replace") as stream:
            return [_read_text(file, stream, options, needed)]
    tables, faults = [], []
    for sheet, text in workbooks.sheets_as_text(file, options.sheet).items():
        try:
            table = _read_text(f"{file}/{sheet}", io.StringIO(text), replace(options, delimiter="tab"), needed)
            tables.append(replace(table, row_word="row"))
        except NoTable as fault:
            faults.append(fault)
    if not tables:
        raise faults[0]
    return tables


def read_table(file: str, options: ReadOptions) -> Table:
    """Read a file's table, or that of its first sheet."""
    return read_tables(file, options)[0]


def read_head(file: str, options: ReadOptions) -> Table:
    """Read as `read_table` does, but no more of a text file than its first lines."""
    if file.lower().endswith(PARQUET_SUFFIXES) or workbooks.is_workbook(file):
        return read_table(file, options)
    with opened(file, "rt", options.encoding, errors="replace") as stream:
        return _read_text(file, io.StringIO("".join(islice(stream, 2 * HEAD_LINES[-1]))), options, set)


def read_known_columns(file: str, header: list[str], first_line: int = 1) -> Table:
    """Read a blank-separated table of known columns, whose rows may end early."""
    layout = Layout(" ", Row(first_line - 1, header), [], [], [Row(first_line, header)], ragged=True)
    with opened(file, "rt") as stream:
        head = list(islice(stream, first_line - 1))
        cells, notes = read_body(file, head, stream, layout, {name: n for n, name in enumerate(header)})
    _report_left_out(file, layout, notes, 0)
    return Table(file, cells, header, ReadOptions(), delimiter=" ")
