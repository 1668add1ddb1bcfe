"""The rows of a text table whose layout is known. Arrow parses the regular ones, and the others are examined singly."""

import io
import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hybridcast.core.errors import UserError
from hybridcast.io.tables.layout import (
    BLANKS,
    Layout,
    Row,
    cell_ends,
    is_comment,
    is_data,
    is_hashed_sample,
    is_value,
    names_time,
    split_row,
    time_place,
)
from hybridcast.io.tables.numbers import is_number_or_missing
from hybridcast.io.tables.opening import unmarked

log = logging.getLogger(__name__)

# The text is parsed in batches, so that the columns that nobody needs are never all in memory.
BATCH_CHARACTERS = 4_000_000
# A batch's cells by column, with the numbers of their lines.
Batch = tuple[dict[str, pa.Array], np.ndarray]


def _parse_clean(text: str, first_line: int, layout: Layout, columns: dict[str, int]) -> Batch | None:
    """Parse text as CSV, or return None unless each of its lines is a whole row of data."""
    delimiter, width = layout.delimiter, len(layout.header.cells)
    digits = next((n for n, cell in enumerate(layout.body[0].cells[:width]) if cell[:1].isdigit()), None)
    if delimiter in BLANKS or not delimiter.isascii() or digits is None or "\ufeff" in text or "\x1a" in text:
        return None
    if '"' in text and (text.count('"') % 2 or ' "' in text):  # Arrow takes a quote after a blank for text.
        return None
    encoded = text.encode()
    names = [str(n) for n in range(width)]
    read = sorted({names[n] for n in (0, digits, *columns.values())})
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(encoded),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(encoded) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(read, pa.large_string()), include_columns=read
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Empty lines, and cells that span lines, would shift the line numbers.
    if parsed[0].num_chunks != 1 or len(parsed) != 1 + np.count_nonzero(
        np.frombuffer(encoded, np.uint8)[:-1] == ord("\n")
    ):
        return None
    cells = {int(name): parsed[name].chunk(0) for name in read}
    if " " in text or not text.isascii() or (delimiter != "\t" and "\t" in text):
        cells = {n: pc.utf8_trim_whitespace(column) for n, column in cells.items()}
    lowest, highest = pc.min_max(cells[digits]).as_py().values()
    if not "0" <= lowest <= highest < ":":
        return None
    # Where every row starts with a digit, only a heading that does so too could hide among them.
    headings = [row.cells[0] for row in layout.heading if digits or row.cells[0][:1].isdigit()]
    if digits or headings:
        first_cells = pc.unique(cells[0])
        repeated = pc.is_in(first_cells, pa.array(headings, pa.large_string()))
        if pc.any(pc.or_(repeated, pc.match_substring_regex(first_cells, "^(#|//)"))).as_py():
            return None
    return {name: cells[n] for name, n in columns.items()}, first_line + np.arange(len(cells[0]))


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


def _is_note(row: Row, layout: Layout) -> bool:
    if layout.holds_samples and len(row.cells) == len(layout.header.cells) and " " not in row.filled[0]:
        return False
    if layout.headerless and (place := time_place(layout.body[0])) is not None and time_place(row) != place:
        return True
    if layout.delimiter in BLANKS and time_place(layout.body[0]) == 0 and row.filled[0][0].isalpha():
        return True
    only_words = not row.filled[0][0].isdigit() and not any(map(is_value, row.filled))
    return only_words and (len(row.filled) == 1 or len(row.cells) != len(layout.header.cells))


def _is_passed_over(line: str, number: int, layout: Layout, notes: list[Row]) -> bool:
    """Tell whether a line is a comment. One that would otherwise be a sample is added to the `notes`."""
    if not (layout.holds_samples and is_comment(line)):
        return is_comment(line)
    row, width = Row(number, split_row(iter([line]), layout.delimiter)[0]), len(layout.header.cells)
    if is_hashed_sample(line, layout.delimiter, width):
        return False
    if len(row.cells) == width and is_data(row):
        notes.append(row)
    return True


def _check_quotes(file: str, row: Row, layout: Layout) -> None:
    """Refuse a quoted cell that spans lines if it holds what looks like a row of the table."""
    for line in chain.from_iterable(cell.split("\n")[1:] for cell in row.cells):
        cells = line.split(layout.delimiter)
        if len(cells) >= len(layout.header.cells) and any(map(is_value, cells)):
            raise UserError(f"{file}, line {row.line}: a quotation mark is never closed. Mend it.")


def _fit_row(file: str, row: Row, text: str, layout: Layout, notes: list[Row]) -> list[str] | None:
    """Return a row's cells, padded to the header's width, or None if it holds no data. `text` is its last line."""
    line, cells = row
    width = len(layout.header.cells)
    if not row.filled or any(cells == above.cells for above in layout.heading):
        return None
    if len(cells) == width and any(cell[:1].isdigit() for cell in cells):
        return cells
    if layout.delimiter not in BLANKS and _is_header(row):
        raise UserError(f"{file}, line {line} starts a second table. Give each table a file of its own.")
    if _is_note(row, layout):
        notes.append(row)
        return None
    if layout.delimiter == " " and len(glued := split_row(iter([text]), "glued")[0]) == width:
        return glued
    # Some rows may end in a flag or a remark.
    after_numbers = layout.delimiter in BLANKS and all(map(is_number_or_missing, cells[:width]))
    if (layout.headerless or after_numbers) and not any(map(is_value, cells[width:])):
        cells = cells[:width]
    if layout.edges and set(ends := cell_ends(text)) <= set(layout.edges):
        by_end = dict(zip(ends, cells, strict=False))
        return [by_end.get(edge, "") for edge in layout.edges]
    # Spreadsheets drop empty cells at a row's end. Between blanks, a lost cell could be any of them.
    short = len(cells) < width and not layout.ragged
    if any(cells[width:]) or (short and layout.delimiter in BLANKS):
        others = "other rows have" if layout.headerless else f"the header on line {layout.header.line} has"
        raise UserError(
            f"{file}, line {line} has {len(cells)} cells, but {others} {width}: {text.strip()[:60]!r}. "
            "Mend that line, or set data.delimiter or data.header_line."
        )
    unfinished = short and not text.endswith("\n")
    if unfinished and len(cells) < min(len(other.cells) for other in layout.body[:-1] or [layout.header]):
        log.warning("%s ends in the middle of line %d, which is left out. Is the file whole?", file, line)
        return None
    return (cells + [""] * width)[:width]


def _lines_from(position: int, batch: list[str], rest: IO[str]) -> Iterator[str]:
    """Yield a batch's lines from `position` on. The batch grows if a quoted cell runs past its end."""
    yield from (batch[n] for n in range(position, len(batch)))
    for line in map(unmarked, rest):
        batch.append(line)
        yield line


def _parse_untidy(
    file: str,
    batch: list[str],
    rest: IO[str],
    first_line: int,
    layout: Layout,
    columns: dict[str, int],
    notes: list[Row],
) -> Batch:
    """Parse lines among which are comments, repeated headers or irregular rows. Add the notes among them to `notes`."""
    cells, regular = _split_regular(batch, layout)
    fitted, end = {}, 0
    for start in np.flatnonzero(~regular).tolist():
        if start < end or _is_passed_over(batch[start], first_line + start, layout, notes):
            continue
        row_cells, line_count = split_row(_lines_from(start, batch, rest), layout.delimiter)
        row = Row(first_line + start, row_cells)
        end = start + line_count
        if line_count > 1:
            _check_quotes(file, row, layout)
            regular[start:end] = False
        if padded := _fit_row(file, row, batch[end - 1], layout, notes):
            fitted[row.line] = padded
    rows = pa.concat_arrays([cells.filter(regular), pa.array(fitted.values(), pa.list_(pa.string()))])
    lines = np.append(first_line + np.flatnonzero(regular), list(fitted)).astype(int)
    row_starts = rows.offsets.to_numpy()[lines.argsort()]
    stripped = {name: pc.utf8_trim_whitespace(rows.values.take(row_starts + n)) for name, n in columns.items()}
    return {name: column.cast(pa.large_string()) for name, column in stripped.items()}, np.sort(lines)


def read_body(
    file: str, head: Sequence[str], rest: IO[str], layout: Layout, columns: dict[str, int]
) -> tuple[pd.DataFrame, list[Row]]:
    """Read the stripped cells at the positions in `columns`, indexed by line number, and the notes among the rows."""
    batches: list[Batch] = []
    notes: list[Row] = []
    first_line = layout.body[0].line
    text = "".join(head[first_line - 1 :])
    while text := text + rest.read(BATCH_CHARACTERS) + rest.readline():
        if batch := _parse_clean(text, first_line, layout, columns):
            line_count = len(batch[1])
        else:
            lines = list(map(unmarked, io.StringIO(text)))
            batch = _parse_untidy(file, lines, rest, first_line, layout, columns, notes)
            line_count = len(lines)
        batches.append(batch)
        first_line += line_count
        text = ""
    chunks = {name: pa.chunked_array([cells[name] for cells, _ in batches], pa.large_string()) for name in columns}
    index = np.concatenate([np.empty(0, int), *(numbers for _, numbers in batches)])
    return pd.DataFrame({name: pd.arrays.ArrowStringArray(each) for name, each in chunks.items()}, index), notes
