"""The one reader of text and Parquet tables."""

import csv
import logging
import lzma
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridcast.data.paths import NETWORK_ERRORS, is_url, remote
from hybridcast.data.tables import preamble
from hybridcast.data.tables.dates import DATE
from hybridcast.data.tables.layout import (
    BLANKS,
    Layout,
    Row,
    find_layout,
    is_comment,
    is_value,
    names_time,
    split_lines,
)
from hybridcast.data.tables.numbers import NUMBER, marks_shown
from hybridcast.data.tables.table import Dialect, Table
from hybridcast.errors import UserError

log = logging.getLogger(__name__)

TEXT_SUFFIXES = tuple(
    kind + packing
    for kind in (".csv", ".tsv", ".txt", ".dat", ".tab", ".rdb")
    for packing in ("", ".gz", ".bz2", ".xz")
)
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES)
# The header is sought in the first lines, and then in more of them if the preamble is long.
HEAD_LINES = (120, 2000)
WIDE_BRACKETS = str.maketrans("（）［］", "()[]")
BATCH_CELLS = 200_000
SAMPLED_CELLS = 5000
UNREADABLE = (*NETWORK_ERRORS, EOFError, csv.Error, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def _opened(file: str, mode: str, **options: Any) -> Iterator[IO]:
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
    """A text file's lines, whatever their ends, without a byte-order mark."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"data.encoding is {encoding!r}. Use a name such as utf-8, cp1252 or utf-16.") from None
    with _opened(file, "rt", encoding=encoding) as stream:
        yield (line.lstrip("\ufeff").rstrip("\x1a") for line in stream)


def _column_names(cells: Sequence[str]) -> list[str]:
    """A name of its own for every column. Twins share a plain name, so that asking for it is ambiguous."""
    names = [" ".join(cell.translate(WIDE_BRACKETS).split()) or f"column {n}" for n, cell in enumerate(cells, 1)]
    names = [unicodedata.normalize("NFC", name) for name in names]
    uses = Counter(names)
    return [f"{name} (column {n})" if uses[name] > 1 else name for n, name in enumerate(names, 1)]


def _is_note(cells: Sequence[str], layout: Layout) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    words = not filled[0][0].isdigit() and not any(map(is_value, filled))
    return words and (len(filled) == 1 or len(cells) != len(layout.header.cells))


def _is_header(cells: list[str]) -> bool:
    return (
        not any(is_value(cell.strip()) for cell in cells)
        and names_time(Row(0, cells))
        and all(cells[:2])
        and len(cells) > 1
    )


def _swallowed_row(cells: Sequence[str], layout: Layout) -> bool:
    """Whether a quoted cell that spans lines holds what looks like a row of the table."""
    rows = [line.split(layout.delimiter) for cell in cells for line in cell.splitlines()[1:]]
    return any(len(row) >= len(layout.header.cells) and any(map(is_value, row)) for row in rows)


def _body_rows(file: str, lines: Iterable[str], layout: Layout, ragged: bool) -> Iterator[tuple[int, list[str]]]:
    """Rows as wide as the header, with their line numbers."""
    width, first_line = len(layout.header.cells), layout.body[0].line
    repeated = [row.cells for row in (layout.header, *layout.under_header, *layout.preamble)]
    first_words = {cells[0] for cells in repeated}
    line, taken, text = 0, 0, ""

    def uncommented() -> Iterator[str]:
        nonlocal line, taken, text
        for line, text in enumerate(lines, 1):
            if line >= first_line and (text[:1].isdigit() or not is_comment(text)):
                taken += 1
                yield text

    for cells in split_lines(uncommented(), layout.delimiter):
        spanned, taken = taken, 0
        if spanned > 1 and _swallowed_row(cells, layout):
            raise UserError(f"{file}, line {line - spanned + 1}: a quotation mark is never closed. Mend it.")
        if len(cells) != width or not cells[0][:1].isdigit():
            if not "".join(cells).strip():
                continue
            if cells[0].strip() in first_words and [cell.strip() for cell in cells] in repeated:
                continue
            plainly_data = len(cells) == width and any(cell[:1].isdigit() for cell in cells)
            if not plainly_data and layout.delimiter not in BLANKS and _is_header(cells):
                raise UserError(f"{file}, line {line} starts a second table. Give each table a file of its own.")
            if not plainly_data and _is_note(cells, layout):
                log.warning("%s, line %d holds no values and is left out: %s", file, line, text.strip()[:60])
                continue
            # Spreadsheets drop empty cells at a row's end. Between blanks, a lost cell could be any of them.
            short = len(cells) < width and not ragged and (layout.delimiter in BLANKS or not text.endswith("\n"))
            if "".join(cells[width:]).strip() or (short and layout.delimiter in BLANKS):
                raise UserError(
                    f"{file}, line {line} has {len(cells)} cells, but the header on line {layout.header.line} has "
                    f"{width}: {text.strip()[:60]!r}. Mend that line, or set data.delimiter or data.header_line."
                )
            if short and len(cells) < min(len(row.cells) for row in layout.body[:-1] or [layout.header]):
                log.warning("%s ends in the middle of line %d, which is left out. Is the file whole?", file, line)
                continue
            cells = (cells + [""] * width)[:width]
        yield line, cells


def _collect(rows: Iterator[tuple[int, list[str]]], header: Sequence[str], kept: Sequence[int]) -> pd.DataFrame:
    """In batches, since a cell costs several times more as a Python string than in Arrow."""
    frames = []
    while batch := list(islice(rows, BATCH_CELLS // len(header) + 1)):
        lines, cells = zip(*batch, strict=True)
        columns = {header[n]: pa.array(list(map(itemgetter(n), cells)), pa.large_string()) for n in kept}
        stripped = {name: pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(text)) for name, text in columns.items()}
        frames.append(pd.DataFrame(stripped, index=np.array(lines)))
    return pd.concat(frames) if frames else pd.DataFrame(columns=[header[n] for n in kept])


def _find_head(file: str, lines: Iterator[str], dialect: Dialect) -> tuple[list[str], Layout]:
    few, many = HEAD_LINES
    head = list(islice(lines, few))
    # UTF-16 without a byte-order mark passes for UTF-8 with a NUL beside each letter.
    if 10 * sum(line.count("\0") for line in head) > sum(map(len, head)):
        raise UnicodeError
    try:
        layout = find_layout(file, head, dialect)
        if len(head) < few or len(layout.body) > few // 2:
            return head, layout
    except UserError:
        pass
    head += islice(lines, many - few)
    return head, find_layout(file, head, dialect)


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
        kept = [n for n, name in enumerate(header) if needed is None or n not in numeric or needed(name)]
        cells = _collect(_body_rows(file, chain(head, lines), layout, ragged=False), header, kept)
    if dated := [row.line for row in layout.preamble if len(row.filled) > 1 and DATE.fullmatch(row.cells[0])]:
        log.warning(
            "%s: the rows from line %d are above the header on line %d, and are left out.",
            file,
            dated[0],
            layout.header.line,
        )
    nameless = [header[n] for n in kept if not layout.header.cells[n] and (cells[header[n]] == "").all()]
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
        cells = _collect(_body_rows(file, lines, layout, ragged=True), header, range(len(header)))
    return Table(file, cells, header, Dialect(), delimiter=" ")
