"""The rows under a text table's header. Arrow splits the regular ones, and the others are examined one by one."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridcast.core.errors import UserError
from hybridcast.io.tables.layout import BLANKS, Layout, Row, is_comment, is_value, names_time, split_row

log = logging.getLogger(__name__)

# Lines are split in batches, so that the columns that nobody needs are never all in memory.
BATCH_CELLS = 1_000_000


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


def read_body(file: str, lines: Iterator[str], layout: Layout, columns: dict[str, int], ragged: bool) -> pd.DataFrame:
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
