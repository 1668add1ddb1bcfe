"""The parsing of numbers, with missing and censored values, decimal commas and separators of thousands."""

import logging
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybridcast.core.units import is_unit
from hybridcast.io.conventions import mask_missing
from hybridcast.io.missing import Code, codes_of
from hybridcast.io.tables.codes import decoded
from hybridcast.io.tables.table import Table

log = logging.getLogger(__name__)

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "-", "--", "---", "–", "—", "."}
    | {"m", "mm", "***", "****", "*****", "#div/0!", "#value!", "#num!", "#ref!", "#nv"}
    | {"*", "**", "lücke", "luecke", "gap", "no data", "nodata"}
)
BOOLEANS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+−]?(?:\d{1,3}(?:[.,' ’\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))(?:[.,]\d*)?(?:[eEdD][-+]?\d+)?")
# 1,234 and 1.234 are a little over one, or a little over a thousand.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
SAMPLED_ROWS, SAMPLED_STRETCHES = 200, 10
# It takes this many cells with three digits after the mark to show that those are decimals.
FIXED_DECIMALS = 10
CENSORED = r"^(?:[<>]=?|[≤≥]) *"
# A footnote's mark after a number says that it is an estimate, or the like.
MARKS = "*#†"
PRECIPITATION = re.compile("rain|snow|precip|prcp", re.IGNORECASE)
TRACE_WORDS = ("t", "tr", "trace")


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


def _fixed_decimal_mark(table: Table, text: pd.Series) -> str | None:
    """Return the mark that three digits follow in every value, unless the table shows signs of another locale."""
    filled = text[text != "nan"]
    if table.decimal_marks or len(filled) < FIXED_DECIMALS or not filled.str.fullmatch(AMBIGUOUS).all():
        return None
    if filled.str.contains(",").all():
        return "," if table.delimiter == ";" else None
    dotted_dates = table.cells.iloc[0].astype("string").str.match(r"\d+\.\d+\.\d+").any()
    return None if dotted_dates or filled.str.contains(",").any() else "."


def _decimal_mark(table: Table, cells: pd.Series, text: pd.Series) -> str:
    """Choose a column's decimal mark from the settings, its own cells or the rest of the table."""
    if table.options.decimal:
        return table.options.decimal
    shown = marks_shown(text)
    packed = text.str.fullmatch(r"[-+]?0\d+,\d")
    if table.delimiter == "," and packed.any() and not table.options.as_written:
        table.refuse(
            cells, packed, "looks like a number and a flag. Split them or, if it is one, set data.decimal=','."
        )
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
    if mark := _fixed_decimal_mark(table, text):
        log.warning(
            f"Every value of {cells.name} has three digits after {mark!r}, which are read as decimals. "
            f"If it separates thousands, set data.decimal={',' if mark == '.' else '.'!r}."
        )
        return mark
    table.refuse(
        cells,
        ambiguous,
        "has a decimal mark or a thousands separator, and the file does not show which. "
        "Set data.decimal to the file's decimal mark, '.' or ','.",
    )


def _cast(text: pd.Series, missing: Collection[str] = ()) -> np.ndarray:
    """Cast text that holds only plain numbers, and the `missing` words in their usual letter cases."""
    cells = pa.array(text)

    def cast_but_for(absent: pa.Array) -> np.ndarray:
        return pc.if_else(absent, pa.scalar(None, cells.type), cells).cast(pa.float64()).to_numpy(zero_copy_only=False)

    spellings = [spelling for word in missing for spelling in (word, word.upper(), word.title())]
    with suppress(pa.ArrowInvalid):  # As a rule only empty cells are missing, and those are quickly found.
        if not pc.any(pc.is_in(cells[:SAMPLED_ROWS], pa.array(filter(None, spellings), cells.type))).as_py():
            return cast_but_for(pc.equal(cells, ""))
    return cast_but_for(pc.is_in(cells, pa.array(spellings, cells.type)))


def _parse(table: Table, cells: pd.Series, variable: str, codes: Iterable[Code]) -> np.ndarray:
    words = MISSING_WORDS | {str(code).strip().lower() for code in codes}
    if table.options.decimal == "." or (table.options.decimal is None and _points_are_decimal(table)):
        with suppress(pa.ArrowInvalid):
            return _cast(cells, words)
    text = cells.str.lower()
    text = text.mask(text.isin(words), "nan")
    if table.options.as_written:
        return _parse_spelled(table, cells, text)
    if PRECIPITATION.search(variable) and (trace := text.isin(TRACE_WORDS)).any():
        log.warning(f"Traces of {variable}, such as {cells[trace.idxmax()]!r}, count as 0.")
        text = text.mask(trace, "0")
    if (marked := text.str.contains(rf"\d[{MARKS}]+$")).any():
        log.warning(
            f"Some values of {variable} have a mark, as {cells[marked.idxmax()]!r} has, and are read without it."
        )
        text = text.mask(marked, text.str.rstrip(MARKS))
    censored = text.str.contains(CENSORED + r"[-+−.,]*\d")
    if not censored.any():
        return _parse_spelled(table, cells, text)
    values = _parse_spelled(table, cells, text.mask(censored, text.str.replace(CENSORED, "", regex=True)))
    log.warning(
        f"{variable} has censored values. One below a limit, such as <1.8, counts as half of it, and one above a limit "
        "as the limit. To leave them out, list them in data.missing_values."
    )
    # Half the limit is the usual stand-in for a concentration, which can't be negative.
    return np.where(text.str.match("[<≤]").to_numpy(bool) & (values > 0), values / 2, values)


def _parse_spelled(table: Table, cells: pd.Series, text: pd.Series) -> np.ndarray:
    """Parse lower-case `text` in any spelling of numbers. Messages quote the original `cells`."""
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


def to_numbers(table: Table, column: str, variable: str | None = None) -> np.ndarray:
    """Parse a column as float32, and refuse any cell that is neither a number nor a word for 'missing'.

    `variable` is the name of what the column holds, where that is not its header.
    """
    cells, variable = table.cells[column], variable or column
    codes = codes_of(table.options.missing_values, variable, column)
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        values = _parse(table, table.text(column), variable, codes)
    return decoded(table, variable, mask_missing(values, codes))


def is_number_or_missing(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.rstrip(MARKS))) or cell.lower() in MISSING_WORDS


def _is_meant_as_number(cell: str) -> bool:
    """Tell whether a cell looks like a number, even a malformed one such as `(4.4)`, `4.4-` or `4.4 cm`.

    Such a cell can't be parsed, but its column must cause an error and not be dropped silently as text.
    """
    stripped = cell.strip("()<>≤≥=-$€£ ").rstrip(MARKS)
    # Alone, match would stop at the 43.976 of 43.9761.
    number = NUMBER.fullmatch(stripped) or NUMBER.fullmatch(stripped.partition(" ")[0]) or NUMBER.match(stripped)
    return cell in BOOLEANS or bool(number and (number.end() == len(stripped) or is_unit(stripped[number.end() :])))


def _filled(cells: pd.Series) -> pd.Series:
    text = cells.dropna().astype("string").str.lower()
    return text[~text.isin(MISSING_WORDS)]


def holds_numbers(cells: pd.Series) -> bool:
    """Tell whether a column is meant to be numeric, even if it is empty or some cells are faulty."""
    if pd.api.types.is_numeric_dtype(cells):
        return True
    # A few stretches of a long column tell, unless nearly all their cells are empty.
    starts = range(0, len(cells), max(len(cells) // SAMPLED_STRETCHES, 10 * SAMPLED_ROWS))
    stretches = pd.concat([cells.iloc[start : start + SAMPLED_ROWS] for start in starts]) if len(starts) > 1 else cells
    filled = _filled(stretches)
    if len(filled) < SAMPLED_ROWS and len(stretches) < len(cells):
        filled = _filled(cells)
    sample = filled.iloc[:: len(filled) // SAMPLED_ROWS + 1]
    return 2 * sum(map(_is_meant_as_number, sample.tolist())) >= len(sample)
