"""Finding the rows of a table whose header is absent or consists of numbers, and telling what each column holds."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.io.tables.dates import DATE, MONTH_NAMES
from hybridcast.io.tables.layout import (
    CLOCK,
    Layout,
    Row,
    is_data,
    is_preamble,
    is_units_row,
    is_value,
    share_of_values,
    time_place,
    uncommented_rows,
)
from hybridcast.io.tables.numbers import MISSING_WORDS
from hybridcast.io.tables.table import SITE_WORDS, VALUE, ReadOptions, keyword
from hybridcast.io.tables.times import PART_WORDS

MONTHS = [name[:3].title() for name in MONTH_NAMES.split()]


class Part(NamedTuple):
    """The range of one part of a time, such as the month. It must cover `span` before the larger part changes."""

    lowest: int
    highest: int
    span: int


# A span of 74 tells days of the year from weeks and pentads.
PARTS = {
    "month": Part(1, 12, 12),
    "day": Part(1, 31, 28),
    "doy": Part(1, 366, 74),
    "hour": Part(0, 24, 24),
    "minute": Part(0, 59, 60),
}
FOLLOWERS = {
    "year": ["month", "doy"],
    "month": ["day"],
    "date": ["hour"],
    "day": ["hour"],
    "doy": ["hour"],
    "hour": ["minute"],
    "minute": [],
}
Columns = Sequence[Sequence[str]]


def _is_numeric(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    return 2 * sum(is_value(cell.lstrip("<> ")) for cell in filled) > len(filled)


def _repeats(columns: Columns) -> bool:
    """Tell whether many rows are alike in these columns, so that a further one must tell them apart."""
    return len(set(zip(*columns, strict=True))) < 0.9 * len(columns[0])


def _is_part(part: Part, cells: Sequence[str], above: Sequence[str]) -> bool:
    """Tell whether a column cycles through a part of the time, such as the months. Site numbers and depths don't."""
    if not all(cell.isdecimal() and part.lowest <= int(cell) <= part.highest for cell in cells):
        return False
    values = sorted(set(map(int, cells)))
    step = min((later - earlier for earlier, later in pairwise(values)), default=0)
    return len(set(above)) == 1 or values[-1] - values[0] + step >= part.span


def _time_names(columns: Columns, place: int) -> list[str]:
    """Name the leading columns that give the time, taking as many parts as are needed to tell the rows apart."""
    names = [*["site"] * place, "year" if all(len(cell) == 4 for cell in columns[place]) else "date"]
    for cells in columns[len(names) : -1]:
        followers, above = FOLLOWERS[names[-1]], columns[len(names) - 1]
        if "hour" in followers and all(map(CLOCK.fullmatch, cells)):
            return [*names, "time"]
        part = next((part for part in followers if _is_part(PARTS[part], cells, above)), None)
        if part is None or not _repeats(columns[: len(names)]):
            break
        names.append(part)
    return names


def _month_names(years: Sequence[str], columns: Columns) -> list[str]:
    """Name the columns if they are twelve months, perhaps after a column of days or before a yearly mean or sum."""
    if len(columns) != len(MONTHS) + 1:
        return MONTHS if len(columns) == len(MONTHS) else []
    if _repeats([years]):
        return ["day", *MONTHS] if _is_part(PARTS["day"], columns[0], years) else []
    values = pd.DataFrame(columns).T.apply(pd.to_numeric, errors="coerce").dropna().to_numpy()
    months, last = values[:, :-1], values[:, -1]
    rounding = months.std(axis=1) / 10
    fits = (np.abs(months.mean(axis=1) - last) <= rounding) | (np.abs(months.sum(axis=1) - last) <= rounding)
    return [*MONTHS, "annual"] if 2 * fits.sum() > len(fits) else []


def _made_up_names(body: Sequence[Row], width: int) -> list[str]:
    """Name the time columns, and the column of values if there is just one. Other columns are later named by number."""
    if (place := time_place(body[0])) is None:
        return [""] * width
    columns = list(zip(*(row.cells[:width] for row in body if len(row.cells) >= width), strict=True))
    names = _time_names(columns, place)
    numeric = [_is_numeric(cells) for cells in columns[len(names) :]]
    if names[-1] == "year" and all(numeric) and (months := _month_names(columns[place], columns[place + 1 :])):
        return [*names, *months]
    if numeric[:2] == [False, True] and _repeats(columns[: len(names)]):
        return [*names, "variable", VALUE, *[""] * (len(numeric) - 2)]
    return [*names, *(VALUE if is_numeric and sum(numeric) == 1 else "" for is_numeric in numeric)]


def _lists_sites(row: Row, width: int) -> bool:
    """Tell whether a row is a header of numeric site ids, whose first cell is blank or a word like `gauge_id`."""
    corner, *ids = row.cells[: row.width]
    labelled = keyword(corner) in SITE_WORDS and len(ids) > 1
    return (labelled or not corner) and len(row.cells) == width and all(re.search(r"\d", each) for each in ids)


def without_header(head: Sequence[str], delimiter: str, named: bool) -> Layout | None:
    """Return the layout of the longest run of rows that start with a time or, if the user has `named` them, a value."""
    rows = uncommented_rows(head, delimiter)
    runs = [list(run) for place, run in groupby(rows, time_place) if place is not None]
    if named and not runs:
        runs = [
            list(run) for holds_data, run in groupby(rows, lambda row: row.width > 1 and is_data(row)) if holds_data
        ]
    if not runs or len(body := max(reversed(runs), key=len)) < 2:
        return None
    # A single note may have cut the rows into several runs.
    for earlier, later in reversed(list(pairwise(runs[: runs.index(body) + 1]))):
        if rows.index(later[0]) - rows.index(earlier[-1]) != 2 or len(earlier[0].cells[0]) != len(later[0].cells[0]):
            break
        if is_preamble(earlier, later, rows):
            break
        body = earlier + body
    width = mode(len(row.cells) for row in body)
    if 2 * len(body[0].cells) < width:  # A first line may give the first and the last year.
        body = body[1:]
    above = [row for row in rows if row.line < body[0].line]
    if header := next((row for row in above if _lists_sites(row, width)), None):
        return Layout(delimiter, header, above[: above.index(header)], above[above.index(header) + 1 :], body)
    return Layout(delimiter, Row(body[0].line - 1, _made_up_names(body, width)), above, [], body, headerless=True)


def is_false_header(layout: Layout, bare: Layout, options: ReadOptions) -> bool:
    """Tell whether the header of `layout` is really just a remark, so that the headerless layout `bare` is right."""
    header, first = layout.header, bare.body[0]
    if options.time_column and not isinstance(options.columns, list):
        return False
    if layout.delimiter != bare.delimiter and share_of_values(layout) < share_of_values(bare):
        return True
    if not bare.headerless and is_units_row(header):
        return True
    if first.line < header.line:
        return len(bare.body) > len(layout.body)
    if header.cells[0].endswith(":"):
        return not (header.filled[-1].endswith(":") and layout.body[0].line == first.line)
    if layout.body[0].line < first.line:
        return bool(DATE.fullmatch(first.cells[0])) and not DATE.fullmatch(layout.body[0].cells[0])
    is_comment = all(row.line != header.line for row in bare.preamble)
    names_year = any(keyword(cell) in PART_WORDS["year"] for cell in header.cells)
    return is_comment and bare.header.cells[0] == "year" and not names_year
