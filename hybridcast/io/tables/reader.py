"""The reader of text and Parquet tables."""

import csv
import logging
import lzma
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import fsspec
import pandas as pd
import pyarrow as pa

from hybridcast.core.errors import UserError
from hybridcast.io.paths import NETWORK_ERRORS, is_url, remote
from hybridcast.io.tables import preamble
from hybridcast.io.tables.body import read_body
from hybridcast.io.tables.dates import DATE
from hybridcast.io.tables.layout import BLANKS, Layout, Row, find_layout
from hybridcast.io.tables.numbers import NUMBER, marks_shown
from hybridcast.io.tables.table import Dialect, Table

log = logging.getLogger(__name__)

COMPRESSIONS = ("", ".gz", ".bz2", ".xz")
TEXT_SUFFIXES = tuple(kind + end for kind in (".csv", ".tsv", ".txt", ".dat", ".tab", ".rdb") for end in COMPRESSIONS)
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES)
# The header is sought in the first lines, and then in more of them if the preamble is long.
HEAD_LINES = (120, 2000)
WIDE_BRACKETS = str.maketrans("（）［］", "()[]")
SAMPLED_CELLS = 5000
UNREADABLE = (*NETWORK_ERRORS, EOFError, csv.Error, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def _opened(file: str, mode: str, **options: Any) -> Iterator[IO]:
    """Open a local or remote file, decompressed, and turn a failure to read it into a UserError."""
    # fsspec.open would take the brackets in a file's name for a glob.
    try:
        address, access = remote(file)
        filesystem, path = fsspec.url_to_fs(address, **access) if is_url(file) else (fsspec.filesystem("file"), file)
        with fsspec.core.OpenFile(filesystem, path, mode, compression="infer", **options) as stream:
            yield stream
    except UnicodeError:
        raise UserError(
            f"{file} is not {options['encoding']} text. If it is a table, set data.encoding, such as "
            "data.encoding=cp1252 or data.encoding=utf-16, or save it as UTF-8."
        ) from None
    except UNREADABLE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        reason = "not found" if isinstance(error, FileNotFoundError) else reason
        raise UserError(f"Could not read {file}: {reason.rstrip('.')}. Check that it is there and whole.") from error


@contextmanager
def open_lines(file: str, encoding: str = "utf-8") -> Iterator[Iterator[str]]:
    """Open a text file as an iterator of lines, without byte-order marks or DOS's end-of-file mark."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"data.encoding is {encoding!r}. Use a name such as utf-8, cp1252 or utf-16.") from None
    with _opened(file, "rt", encoding=encoding) as stream:
        yield (line.lstrip("\ufeff").rstrip("\x1a") for line in stream)


def _column_names(cells: Sequence[str]) -> list[str]:
    """Give every column a unique name. Repeated names get the column's number, so the plain one is ambiguous."""
    names = [" ".join(cell.translate(WIDE_BRACKETS).split()) or f"column {n}" for n, cell in enumerate(cells, 1)]
    names = [unicodedata.normalize("NFC", name) for name in names]
    uses = Counter(names)
    return [f"{name} (column {n})" if uses[name] > 1 else name for n, name in enumerate(names, 1)]


def _find_head(file: str, lines: Iterator[str], dialect: Dialect) -> tuple[list[str], Layout]:
    """Read as many lines as it takes to find the layout, and return both."""
    few, many = HEAD_LINES
    head = list(islice(lines, few))
    try:
        layout = find_layout(file, head, dialect)
        if len(head) < few or len(layout.body) > few // 2:
            return head, layout
    except UserError:
        pass
    head += islice(lines, many - few)
    return head, find_layout(file, head, dialect)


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


def _read_parquet(file: str, dialect: Dialect) -> Table:
    with _opened(file, "rb") as stream:
        cells = pd.read_parquet(stream)
    if any(cells.index.names) or not pd.api.types.is_integer_dtype(cells.index):
        cells = cells.reset_index(allow_duplicates=True)
    cells.columns = _column_names([str(name) for name in cells.columns])
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    for name in cells.columns:
        if cells[name].dtype.kind not in "biufM":
            cells[name] = cells[name].astype("string[pyarrow]").fillna("").str.strip()
    return Table(file, cells, list(cells.columns), dialect, row_word="row")


def read_table(file: str, dialect: Dialect, needed: Callable[[str], bool] | None = None) -> Table:
    """Read a table's cells. Columns of numbers that are not `needed` may be left out, to save time and memory."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        return _read_parquet(file, dialect)
    if file.lower().endswith((".xls", ".xlsx", ".ods")):
        raise UserError(f"{file} is a spreadsheet. Save it as CSV.")
    with open_lines(file, dialect.encoding) as lines:
        head, layout = _find_head(file, lines, dialect)
        header = _column_names(layout.header.cells)
        numeric = {n for n, cell in enumerate(layout.body[0].cells) if n and NUMBER.fullmatch(cell)}
        kept = {name: n for n, name in enumerate(header) if needed is None or n not in numeric or needed(name)}
        cells = read_body(file, chain(head, lines), layout, kept, ragged=False)
    if dated := [row.line for row in layout.preamble if len(row.filled) > 1 and DATE.fullmatch(row.cells[0])]:
        above = f"above the header on line {layout.header.line}"
        log.warning("%s: the rows from line %d are %s, and are left out.", file, dated[0], above)
    nameless = [name for name, n in kept.items() if not layout.header.cells[n] and (cells[name] == "").all()]
    if preamble.is_rdb(layout):
        dialect = replace(dialect, missing_values=(*dialect.missing_values, *preamble.RDB_MISSING))
    return Table(
        file,
        cells.drop(columns=nameless),
        [name for name in header if name not in nameless],
        dialect,
        preamble.column_attrs(layout, header, head),
        preamble.position(layout),
        " " if layout.delimiter in BLANKS else layout.delimiter,
        marks_shown([cell for row in layout.body for cell in row.filled][:SAMPLED_CELLS]),
    )


def read_headless_table(file: str, header: list[str], first_line: int = 1) -> Table:
    """Read a blank-separated table of known columns, whose rows may end early."""
    layout = Layout(" ", Row(first_line - 1, header), [], [], [Row(first_line, header)])
    with open_lines(file) as lines:
        cells = read_body(file, lines, layout, {name: n for n, name in enumerate(header)}, ragged=True)
    return Table(file, cells, header, Dialect(), delimiter=" ")
