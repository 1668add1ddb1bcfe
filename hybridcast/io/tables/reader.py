"""The reader of text and Parquet tables. Arrow splits the regular rows, and the others are examined one by one."""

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
from typing import IO

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridcast.core.errors import UserError
from hybridcast.io.paths import NETWORK_ERRORS, is_url, remote_filesystem
from hybridcast.io.tables.dates import DATE
from hybridcast.io.tables.layout import (
    BLANKS,
    RDB_MISSING,
    Layout,
    Row,
    find_layout,
    is_comment,
    is_rdb,
    is_value,
    names_time,
    split_row,
    stated_attrs,
    stated_position,
)
from hybridcast.io.tables.numbers import NUMBER, marks_shown
from hybridcast.io.tables.table import ReadOptions, Table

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
# Lines are split in batches, so that the columns that nobody needs are never all in memory.
BATCH_CELLS = 1_000_000


@contextmanager
def _opened(file: str, mode: str, encoding: str = "utf-8") -> Iterator[IO]:
    """Open a local or remote file, decompressed, and turn a failure to read it into a UserError."""
    # fsspec.open would take the brackets in a file's name for a glob.
    try:
        filesystem, path = remote_filesystem(file) if is_url(file) else (fsspec.filesystem("file"), file)
        with fsspec.core.OpenFile(filesystem, path, mode, compression="infer", encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        raise UserError(
            f"{file} is not {encoding} text. If it is a table, set data.encoding, such as "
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


def _find_head(file: str, lines: Iterator[str], options: ReadOptions) -> tuple[list[str], Layout]:
    """Read as many lines as it takes to find the layout, and return both."""
    few, many = HEAD_LINES
    head = list(islice(lines, few))
    try:
        layout = find_layout(file, head, options)
        if len(head) < few or len(layout.body) > few // 2:
            return head, layout
    except UserError:
        pass
    head += islice(lines, many - few)
    return head, find_layout(file, head, options)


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
    with _opened(file, "rb") as stream:
        cells = pd.read_parquet(stream)
    if any(cells.index.names) or not pd.api.types.is_integer_dtype(cells.index):
        cells = cells.reset_index(allow_duplicates=True)
    cells.columns = _column_names([str(name) for name in cells.columns])
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    for name in cells.columns:
        if cells[name].dtype.kind not in "biufM":
            cells[name] = cells[name].astype("string[pyarrow]").fillna("").str.strip()
    return Table(file, cells, list(cells.columns), options, row_word="row")


def read_table(file: str, options: ReadOptions, needed: Callable[[str], bool] | None = None) -> Table:
    """Read a table's cells. Columns of numbers that are not `needed` may be left out, to save time and memory."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        return _read_parquet(file, options)
    if file.lower().endswith((".xls", ".xlsx", ".ods")):
        raise UserError(f"{file} is a spreadsheet. Save it as CSV.")
    with open_lines(file, options.encoding) as lines:
        head, layout = _find_head(file, lines, options)
        header = _column_names(layout.header.cells)
        numeric = {n for n, cell in enumerate(layout.body[0].cells) if n and NUMBER.fullmatch(cell)}
        kept = {name: n for n, name in enumerate(header) if needed is None or n not in numeric or needed(name)}
        cells = _read_body(file, chain(head, lines), layout, kept, ragged=False)
    if dated := [row.line for row in layout.preamble if len(row.filled) > 1 and DATE.fullmatch(row.cells[0])]:
        above = f"above the header on line {layout.header.line}"
        log.warning("%s: the rows from line %d are %s, and are left out.", file, dated[0], above)
    nameless = [name for name, n in kept.items() if not layout.header.cells[n] and (cells[name] == "").all()]
    if is_rdb(layout):
        options = replace(options, missing_values=(*options.missing_values, *RDB_MISSING))
    return Table(
        file,
        cells.drop(columns=nameless),
        [name for name in header if name not in nameless],
        options,
        stated_attrs(layout, header, head),
        stated_position(layout),
        " " if layout.delimiter in BLANKS else layout.delimiter,
        marks_shown([cell for row in layout.body for cell in row.filled][:SAMPLED_CELLS]),
    )


def read_headless_table(file: str, header: list[str], first_line: int = 1) -> Table:
    """Read a blank-separated table of known columns, whose rows may end early."""
    layout = Layout(" ", Row(first_line - 1, header), [], [], [Row(first_line, header)])
    with open_lines(file) as lines:
        cells = _read_body(file, lines, layout, {name: n for n, name in enumerate(header)}, ragged=True)
    return Table(file, cells, header, ReadOptions(), delimiter=" ")


def _split_regular(lines: Sequence[str], layout: Layout) -> tuple[pa.ListArray, np.ndarray]:
    """Split lines at every delimiter. Return their cells, and a mask of the lines that this turns into rows of data."""
    text = pa.array(lines, pa.string())
    if layout.delimiter in BLANKS:
        cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
        # The other ways of splitting on blanks keep some of them inside a cell.
        regular = np.full(len(lines), layout.delimiter == " ")
        delimiter = r"\s"
    else:
        regular = np.ones(len(lines), bool)
        delimiter = rf"\x{{{ord(layout.delimiter):x}}}"
        if '"' in "".join(lines):
            # Quotes can be dropped where they enclose a whole cell that holds no delimiter.
            cell = rf'([^"{delimiter}]*| *"[^"{delimiter}]*"[ \n]*)'
            regular &= np.asarray(pc.match_substring_regex(text, f"^{cell}({delimiter}{cell})*$"))
            text = pc.replace_substring(text, '"', "")
        cells = pc.split_pattern(text, layout.delimiter)
    regular &= np.asarray(pc.list_value_length(cells)) == len(layout.header.cells)
    # A row of data has a cell that starts with a digit, and starts like neither a comment nor a repeated header.
    regular &= np.asarray(pc.match_substring_regex(text, rf"(^|{delimiter}) *\d"))
    regular &= ~np.asarray(pc.match_substring_regex(text, r'^[ \t"]*(#|//)'))
    first_cells = pc.utf8_trim_whitespace(pc.list_element(cells, 0))
    regular &= ~np.asarray(pc.is_in(first_cells, pa.array([row.cells[0] for row in layout.heading])))
    return cells, regular


def _is_header(row: Row) -> bool:
    return len(row.cells) > 1 and all(row.cells[:2]) and names_time(row) and not any(map(is_value, row.cells))


def _is_note(row: Row, width: int) -> bool:
    only_words = not row.filled[0][0].isdigit() and not any(map(is_value, row.filled))
    return only_words and (len(row.filled) == 1 or len(row.cells) != width)


def _check_quotes(file: str, row: Row, layout: Layout) -> None:
    """Refuse a quoted cell that spans lines if it holds what looks like a row of the table."""
    for line in chain.from_iterable(cell.split("\n")[1:] for cell in row.cells):
        cells = line.split(layout.delimiter)
        if len(cells) >= len(layout.header.cells) and any(map(is_value, cells)):
            raise UserError(f"{file}, line {row.line}: a quotation mark is never closed. Mend it.")


def _fit_row(file: str, row: Row, text: str, layout: Layout, ragged: bool) -> list[str] | None:
    """Return a row's cells, padded to the header's width, or None if it holds no data. `text` is its last line."""
    line, cells = row
    width = len(layout.header.cells)
    if not row.filled or any(cells == above.cells for above in layout.heading):
        return None
    if len(cells) == width and any(cell[:1].isdigit() for cell in cells):
        return cells
    if layout.delimiter not in BLANKS and _is_header(row):
        raise UserError(f"{file}, line {line} starts a second table. Give each table a file of its own.")
    if _is_note(row, width):
        log.warning("%s, line %d holds no values and is left out: %s", file, line, text.strip()[:60])
        return None
    # Spreadsheets drop empty cells at a row's end. Between blanks, a lost cell could be any of them.
    short = len(cells) < width and not ragged
    if any(cells[width:]) or (short and layout.delimiter in BLANKS):
        raise UserError(
            f"{file}, line {line} has {len(cells)} cells, but the header on line {layout.header.line} has "
            f"{width}: {text.strip()[:60]!r}. Mend that line, or set data.delimiter or data.header_line."
        )
    unfinished = short and not text.endswith("\n")
    if unfinished and len(cells) < min(len(other.cells) for other in layout.body[:-1] or [layout.header]):
        log.warning("%s ends in the middle of line %d, which is left out. Is the file whole?", file, line)
        return None
    return (cells + [""] * width)[:width]


def _lines_from(position: int, batch: list[str], rest: Iterator[str]) -> Iterator[str]:
    """Yield a batch's lines from `position` on. The batch grows if a quoted cell runs past its end."""
    yield from (batch[n] for n in range(position, len(batch)))
    for line in rest:
        batch.append(line)
        yield line


def _read_body(file: str, lines: Iterator[str], layout: Layout, columns: dict[str, int], ragged: bool) -> pd.DataFrame:
    """Read the stripped cells at the positions in `columns`, indexed by line number. `ragged` rows may end early."""
    frames = []
    first_line = layout.body[0].line
    lines = islice(lines, first_line - 1, None)
    while batch := list(islice(lines, BATCH_CELLS // len(layout.header.cells) + 1)):
        cells, regular = _split_regular(batch, layout)
        fitted, end = {}, 0
        for start in np.flatnonzero(~regular).tolist():
            if start < end or is_comment(batch[start]):
                continue
            row_cells, line_count = split_row(_lines_from(start, batch, lines), layout.delimiter)
            row = Row(first_line + start, row_cells)
            end = start + line_count
            if line_count > 1:
                _check_quotes(file, row, layout)
                regular[start:end] = False
            if padded := _fit_row(file, row, batch[end - 1], layout, ragged):
                fitted[row.line] = padded
        rows = pa.concat_arrays([cells.filter(regular), pa.array(fitted.values(), pa.list_(pa.string()))])
        row_starts = rows.offsets.to_numpy()[:-1]
        text = {name: pc.utf8_trim_whitespace(rows.values.take(row_starts + n)) for name, n in columns.items()}
        line_numbers = np.append(first_line + np.flatnonzero(regular), list(fitted)).astype(int)
        frame = pd.DataFrame({name: pd.arrays.ArrowStringArray(column) for name, column in text.items()}, line_numbers)
        frames.append(frame.sort_index())
        first_line += len(batch)
    return pd.concat(frames) if frames else pd.DataFrame(columns=list(columns))
