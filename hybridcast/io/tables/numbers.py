"""The parsing of numbers, with missing values, decimal commas and separators of thousands."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from hybridcast.io.conventions import mask_missing
from hybridcast.io.tables.table import Table

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "-", "--", "---", "–", "—", "."}
    | {"m", "mm", "***", "****", "*****", "#div/0!", "#value!", "#num!", "#ref!", "#nv"}
)
BOOLEANS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+−]?(?:\d{1,3}(?:[.,' ’\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))(?:[.,]\d*)?(?:[eEdD][-+]?\d+)?")
# 1,234 and 1.234 are a little over one, or a little over a thousand.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
SAMPLED_ROWS = 200


def _number_pattern(mark: str) -> str:
    """Return a pattern for numbers with this decimal mark, in which the other mark separates thousands."""
    group = "," if mark == "." else "."
    return rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"


def marks_shown(cells: Iterable[str]) -> tuple[str, ...]:
    """Return each decimal mark without which some cell cannot be read."""
    text = pd.Series(cells, dtype="string[pyarrow]")
    point, comma = (text.str.fullmatch(_number_pattern(mark)) for mark in ".,")
    return tuple(mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any())


def _points_are_decimal(table: Table) -> bool:
    # Semicolons are the sign of a locale in which 1.234 may be a thousand.
    return table.decimal_marks == (".",) or (not table.decimal_marks and table.delimiter != ";")


def _decimal_mark(table: Table, cells: pd.Series, text: pd.Series) -> str:
    """Choose a column's decimal mark from the settings, its own cells or the rest of the table."""
    if table.options.decimal:
        return table.options.decimal
    shown = marks_shown(text)
    if len(shown) == 1:
        return shown[0]
    ambiguous = text.str.fullmatch(AMBIGUOUS)
    if shown or not ambiguous.any():
        return "."
    if text[ambiguous].str.contains(",").any():
        if len(table.decimal_marks) == 1:
            return table.decimal_marks[0]
    elif _points_are_decimal(table):
        return "."
    table.refuse(
        cells,
        ambiguous,
        "has a decimal mark or a thousands separator, and the file does not show which. "
        "Set data.decimal to the file's decimal mark, '.' or ','.",
    )


def _cast(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _parse(table: Table, cells: pd.Series) -> np.ndarray:
    words = MISSING_WORDS | {str(value).strip().lower() for value in table.options.missing_values}
    text = cells.str.lower()
    text = text.mask(text.isin(words), "nan")
    if table.options.decimal == "." or (table.options.decimal is None and _points_are_decimal(table)):
        try:
            return _cast(text)
        except pa.ArrowInvalid:
            pass
    text = text.str.normalize("NFKC").replace(BOOLEANS).str.replace("−", "-")
    text = text.str.replace(r"(\d)d([-+]?\d)", r"\1e\2", regex=True)  # Fortran's exponent
    grouped = text.str.fullmatch(r"[-+]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d*)?")
    if grouped.any():
        text = text.mask(grouped, text.str.replace("[ '’]", "", regex=True))
    mark = _decimal_mark(table, cells, text)
    faulty = ~text.str.fullmatch(_number_pattern(mark) + "|nan|[-+]?inf(?:inity)?")
    if faulty.any():
        if NUMBER.fullmatch(cells[faulty.idxmax()]):
            table.refuse(cells, faulty, f"does not fit the decimal mark {mark!r}. Mend it, or set data.decimal.")
        table.refuse(
            cells, faulty, "is not a number. Mend it or, if it means 'no value', add it to data.missing_values."
        )
    return _cast(text.str.replace("," if mark == "." else ".", "").str.replace(",", "."))


def to_numbers(table: Table, column: str) -> np.ndarray:
    """Parse a column as float32, and refuse any cell that is neither a number nor a word for 'missing'."""
    cells = table.cells[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        values = _parse(table, table.text(column))
    return mask_missing(values, table.options.missing_values)


def holds_numbers(cells: pd.Series) -> bool:
    """Tell whether a column is meant to be numeric, even if it is empty or some cells are faulty."""
    if pd.api.types.is_numeric_dtype(cells):
        return True
    text = cells.dropna().astype("string").str.lower()
    filled = text[~text.isin(MISSING_WORDS)]
    sample = filled.iloc[:: len(filled) // SAMPLED_ROWS + 1]
    # (4.4), 4.4- and <0.1 can't be read, but their column must not vanish without a word.
    return 2 * sum(cell in BOOLEANS or bool(NUMBER.fullmatch(cell.strip("()<>- "))) for cell in sample) >= len(sample)
