"""The first lines of a text table: its delimiter, its header, and the rows around that."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from statistics import mode
from typing import NamedTuple

from hybridcast.core.units import is_unit
from hybridcast.io.tables.dates import COMPACT_STAMP, DATE, DECIMAL_YEAR, MIN_DATE_COLUMNS
from hybridcast.io.tables.numbers import MISSING_WORDS, NUMBER
from hybridcast.io.tables.table import keyword
from hybridcast.io.tables.times import STAMP_WORDS

# Lines are split at every blank (" "), or keeping quotes and `flow (mm)` whole ("words"), or keeping
# `2020-01-31 12:00` whole as well ("stamps"), or at two or more blanks ("aligned"), or also before a minus sign
# that has taken the place of the blank, as in `20.6-0.1` ("glued").
WORDS = r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?'
BLANKS = {
    " ": None,
    "words": re.compile(WORDS),
    "stamps": re.compile(rf"\d+[-/.]\d+[-/.]\d+ +\d+:\S+|{WORDS}"),
    "aligned": re.compile(r"\S+(?: \S+)*"),
    "glued": re.compile(r"\S*?\d(?=-\d*\.\d)|\S+"),
}
DELIMITERS = ("\t", ";", "|", ",", *BLANKS)
COMMENT = ("#", "//")
HASHED_ID = re.compile(r'[ "]*#[^\s#]')
# A row of units may also hold date layouts, and the statistics of Campbell loggers.
UNDER_HEADER = re.compile(
    r"[(\[].*[)\]]|\d+[sdn]|yy[-/.:ymdhs ]*|hh[:ms]*|mo|dy|mn|degt|utc|ts|rn|avg|smp|tot|std|units?", re.IGNORECASE
)
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
NUMERIC_TIME = re.compile(f"{COMPACT_STAMP}|{DECIMAL_YEAR}")
SCORED_ROWS = 30


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        return max(n for n, cell in enumerate(self.cells, 1) if cell)


@dataclass(frozen=True)
class Layout:
    """The first lines of a table, split into cells and sorted by their role."""

    delimiter: str
    header: Row
    preamble: list[Row]
    under_header: list[Row]
    body: list[Row]
    # The file has no row of names, and `header` is made up.
    headerless: bool = False
    # Rows may end early, even between blanks.
    ragged: bool = False
    # In a table of fixed widths, the columns end at these places in a line.
    edges: tuple[int, ...] = ()
    # The rows are samples, so one may hold nothing but its id, and that may begin with #.
    holds_samples: bool = False

    @property
    def heading(self) -> list[Row]:
        """Return all rows above the body, which recur in files that were concatenated."""
        return [*self.preamble, self.header, *self.under_header]


# From a table's first lines and a delimiter to the layout that they have with it, if any.
LayOut = Callable[[Sequence[str], str], Layout | None]


def split_row(lines: Iterator[str], delimiter: str) -> tuple[list[str], int]:
    """Return the stripped cells of the next row, and the number of lines that its quoted cells span."""
    if delimiter not in BLANKS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(reader, [])], reader.line_num
    if (cell := BLANKS[delimiter]) is None:
        return next(lines).split(), 1
    return [word.strip('"').strip() for word in cell.findall(next(lines))], 1


def is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith(COMMENT) and not line.startswith("#N/A")


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell) or CLOCK.fullmatch(cell))


def names_time(row: Row) -> bool:
    return any(keyword(cell) in (*STAMP_WORDS, "year", "yyyy", "yy") for cell in row.cells)


def time_place(row: Row) -> int | None:
    """Return the position of the date or year with which a row of values starts, perhaps after a site's id."""
    cells = enumerate(row.cells[:-1][:2])
    return next((n for n, cell in cells if DATE.fullmatch(cell) or NUMERIC_TIME.fullmatch(cell)), None)


def is_data(row: Row) -> bool:
    if any(DATE.fullmatch(cell) for cell in row.cells):
        return True
    values = {cell for cell in row.cells if is_value(cell) or cell in ("NA", "NaN", "nan")}
    # Columns may be named by numbers (depths, gauges), and `1` is a unit.
    units = values == {"1"} and any(is_unit(cell) for cell in set(row.filled) - {"1", "-"})
    return bool(values) and not units and not names_time(row)


def _shape(row: Row) -> tuple[int, int, bool, bool]:
    """Return a row's length and the position and kind of its first value, which tell two tables apart."""
    place, cell = next(((n, cell) for n, cell in enumerate(row.cells) if is_value(cell)), (0, ""))
    return len(row.cells), place, bool(DATE.fullmatch(cell)), cell.isdigit()


def is_units_row(row: Row) -> bool:
    return 2 * sum(is_unit(cell) or bool(UNDER_HEADER.fullmatch(cell)) for cell in row.filled) >= len(row.filled)


def _choose_header(rows: Sequence[Row], body: Sequence[Row], delimiter: str) -> Row | None:
    """Choose the fullest of the rows that fit the body, preferring one that names a time and holds no units."""
    width = mode(row.width for row in body[:SCORED_ROWS])
    if delimiter in BLANKS:
        fitting = [row for row in rows if len(row.cells) == width]
    else:
        fitting = [row for row in rows if len(row.cells) >= width and 2 * len(row.filled) >= width]
    if not any(len(row.cells) > 1 for row in body[:SCORED_ROWS]):
        return None
    most = max((len(row.filled) for row in fitting), default=0)
    # The header may lack the name of an index column. Titles and rows of group names lack more.
    fitting = [row for row in fitting if len(row.filled) >= most - 1]
    names = [row for row in fitting if not is_units_row(row)]
    timed = [row for row in names if names_time(row)] or [row for row in fitting if names_time(row)][:1]
    return max(reversed(timed or names or fitting[:1]), key=lambda row: len(row.filled), default=None)


def _find_header(body: list[Row], rows: Sequence[Row], comments: Sequence[Row], delimiter: str) -> Row | None:
    """Find the header among the rows just above the body, or else among the last two comments."""
    above = list(takewhile(lambda row: not is_data(row), (row for row in reversed(rows) if row.line < body[0].line)))
    header = _choose_header(above[::-1], body, delimiter)
    if header is None or (is_units_row(header) and not names_time(header)):
        commented = [row for row in comments if row.line < body[0].line and not is_data(row)]
        return _choose_header(commented[-2:], body, delimiter) or header or _header_without_index(above, body)
    return header


def _header_without_index(above: Sequence[Row], body: Sequence[Row]) -> Row | None:
    """Complete a header from R's write.table, which numbers the rows and leaves that column out of the header."""
    numbered = all(row.cells[0] == str(number) for number, row in enumerate(body, 1))
    if above and numbered and names_time(above[0]) and {len(row.cells) for row in body} == {len(above[0].cells) + 1}:
        return Row(above[0].line, ["", *above[0].cells])
    return None


def is_preamble(block: Sequence[Row], longest: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Tell whether `block` is a single row of metadata above the table, and not the table's first row of values."""
    *earlier, names = rows[: rows.index(longest[0])] or longest[:1]
    is_header = len(names.filled) >= len(longest[0].filled) > 2 and all(row.cells != names.cells for row in earlier)
    return len(block) == 1 and is_header


def _candidate_bodies(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Yield the runs of rows that may start the table, the likeliest first."""
    blocks = [list(block) for holds_data, block in groupby(rows, is_data) if holds_data]
    if blocks:
        longest = max(reversed(blocks), key=len)
        shapes = [_shape(row) for row in longest[:SCORED_ROWS]]
        shape = mode(shapes)
        # A note or a repeated header may have cut the table into several runs.
        alike = [block for block in blocks if block is longest or _shape(block[0]) == _shape(block[-1]) == shape]
        yield next(block for block in alike if block is longest or not is_preamble(block, longest, rows))
        yield longest
        # A preamble of `key,value` rows may be longer than the table. It is told by having no header.
        yield from blocks[blocks.index(longest) + 1 :][:1]
        # Rows differ in shape if only some sites' ids are numbers.
        yield from (block for block in blocks if _shape(block[0]) in shapes)


def _split_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> list[Row]:
    rows = (Row(n, split_row(iter([line]), delimiter)[0]) for n, line in lines)
    return [row for row in rows if row.filled]


def uncommented_rows(head: Sequence[str], delimiter: str) -> list[Row]:
    return _split_rows(((n, line) for n, line in enumerate(head, 1) if not is_comment(line)), delimiter)


def with_header(head: Sequence[str], delimiter: str, header_line: int | None = None) -> Layout | None:
    """Return the layout that the first lines have with this delimiter, if it gives them a header."""
    rows = uncommented_rows(head, delimiter)
    comments = _split_rows(((n, line.lstrip("#/ \t")) for n, line in enumerate(head, 1) if is_comment(line)), delimiter)
    if header_line is not None:
        header = next((row for row in rows + comments if row.line == header_line and len(row.cells) > 1), None)
        below = [row for row in rows if row.line > header_line]
        body = [row for row in below if is_data(row)] or below  # A table of sites may hold nothing but words.
    else:
        candidates = ((body, _find_header(body, rows, comments, delimiter)) for body in _candidate_bodies(rows))
        body, header = next(((body, header) for body, header in candidates if header), ([], None))
    if header is None:
        return None
    if not body:
        return Layout(delimiter, header, [], [], [])
    between = rows if any(row.line == header.line for row in rows) else sorted(rows + comments)
    under = [row for row in between if header.line < row.line < body[0].line and not is_data(row)]
    return Layout(delimiter, header, [row for row in rows if row.line < header.line], under, body)


def with_dates_for_names(head: Sequence[str], delimiter: str) -> Layout | None:
    """Return the layout of a table with a column for each date, whose header alone holds any dates."""
    rows = uncommented_rows(head, delimiter)
    header = next((row for row in rows if len(row.cells) > MIN_DATE_COLUMNS), None)
    if header is None or not all(map(DATE.fullmatch, header.cells[: header.width][-MIN_DATE_COLUMNS:])):
        return None
    body = [row for row in rows if row.line > header.line]
    if not body or not is_data(body[0]) or any(DATE.fullmatch(cell) for cell in body[0].cells):
        return None
    return Layout(delimiter, header, rows[: rows.index(header)], [], body)


def with_first_row_as_header(head: Sequence[str], delimiter: str) -> Layout | None:
    """Return the layout in which the first row is the header, for tables whose cells don't reveal the header.

    Examples are a table whose columns are named by wavelengths, and a table without any numbers.
    """
    header, *body = uncommented_rows(head, delimiter) or [Row(0, [])]
    widths = {len(row.cells) for row in body}
    if not body or all(map(is_value, header.filled)) or len(widths) > 1:
        return None
    if widths == {len(header.cells) + 1} and body[0].cells[0] == "1":  # R leaves the rows' numbers out of the header.
        header = Row(header.line, ["", *header.cells])
    return Layout(delimiter, header, [], [], body) if widths == {len(header.cells)} else None


def is_hashed_sample(line: str, delimiter: str, width: int) -> bool:
    """Tell whether a line is a whole row of values whose id, such as #12, makes it look like a comment."""
    if not HASHED_ID.match(line):
        return False
    row = Row(0, split_row(iter([line]), delimiter)[0])
    return len(row.cells) == width > 1 and is_data(row)


def with_hashed_samples(lay_out: LayOut, head: Sequence[str], delimiter: str) -> Layout | None:
    """Lay out the first lines as if no sample's id began with #."""
    width = mode([len(row.cells) for row in _split_rows(enumerate(head[-SCORED_ROWS:]), delimiter)] or [0])
    plain = [line.replace("#", "", 1) if is_hashed_sample(line, delimiter, width) else line for line in head]
    return lay_out(plain, delimiter)


def of_samples(layout: Layout) -> Layout:
    """Move rows of words below the header into the body, as samples whose numbers are missing. Rows of units stay."""
    numeric = {place for row in layout.body[:SCORED_ROWS] for place, cell in enumerate(row.cells) if is_value(cell)}

    def is_sample(row: Row) -> bool:
        lacks_numbers = all(cell.lower() in MISSING_WORDS for place, cell in enumerate(row.cells) if place in numeric)
        return lacks_numbers and len(row.cells) == len(layout.header.cells) and not is_units_row(row)

    first = next((row.line for row in layout.under_header if is_sample(row)), layout.body[0].line)
    units = [row for row in layout.under_header if row.line < first]
    return replace(
        layout, under_header=units, body=[*layout.under_header[len(units) :], *layout.body], holds_samples=True
    )


def cell_ends(line: str) -> tuple[int, ...]:
    return tuple(cell.end() for cell in re.finditer(r"\S+", line))


def with_edges(layout: Layout, head: Sequence[str]) -> Layout:
    """Add the columns' edges to a layout whose whole rows are all padded with blanks to the same places."""
    lines = [head[row.line - 1] for row in layout.body if len(row.cells) == len(layout.header.cells)]
    if layout.delimiter != " " or len(lines) < 2 or "  " not in lines[0].strip() or "\t" in lines[0]:
        return layout
    edges = set(map(cell_ends, lines))
    return replace(layout, edges=edges.pop()) if len(edges) == 1 else layout


def share_of_values(layout: Layout) -> float:
    cells = [cell for row in layout.body[:SCORED_ROWS] for cell in row.filled]
    return sum(is_value(cell) or cell.lower() in MISSING_WORDS for cell in cells) / max(len(cells), 1)


def _has_unsplit_values(layout: Layout) -> bool:
    """Tell whether a cell holds several values, as when spaces separate the parts of a date and tabs the columns."""
    cells = [cell for cell in layout.body[0].filled if not is_value(cell)]
    return any(all(map(is_value, cell.split())) for cell in cells)


def choose_delimiter(head: Sequence[str], delimiters: Iterable[str], lay_out: LayOut) -> Layout | None:
    """Try each delimiter on the first lines, and return the layout in which most cells are numbers or dates.

    Where there are no values to judge by, the widest header wins.
    """
    text = "".join(head)
    quoted = any('"' in line and not is_comment(line) for line in head)
    best, best_share, best_width = None, 0.0, 0
    for delimiter in delimiters:
        # Blanks are a last resort, since they also occur within cells.
        if best_share == 1 or (best and delimiter in BLANKS and best_share >= 0.5 and not _has_unsplit_values(best)):
            break
        present = not quoted if delimiter == " " else delimiter in text or delimiter in BLANKS
        if present and (layout := lay_out(head, delimiter)):
            share, width = share_of_values(layout), len(layout.header.cells)
            if share > best_share or (best_share == 0 and width > best_width):
                best, best_share, best_width = layout, share, width
    return best
