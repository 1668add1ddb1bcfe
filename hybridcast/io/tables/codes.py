"""Decoding coded values: runs of nines that mean "missing", values in tenths, and the packed cells of NOAA's ISD."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridcast.io.missing import has_own_codes
from hybridcast.io.tables.table import Table

log = logging.getLogger(__name__)

NINES = re.compile(r"99+(\.(0+|9+))?")
# A code is at least this many times any true value in its column.
FAR = 2


class Field(NamedTuple):
    """A number within a cell of several, which a quality flag follows."""

    column: str
    position: int
    scale: float
    units: str


# The mandatory fields of the Integrated Surface Database, in which all nines are missing.
ISD_FIELDS = {
    "WND_DIR": Field("WND", 0, 1, "degree"),
    "WND_SPEED": Field("WND", 3, 0.1, "m s-1"),
    "CIG": Field("CIG", 0, 1, "m"),
    "VIS": Field("VIS", 0, 1, "m"),
    "TMP": Field("TMP", 0, 0.1, "degC"),
    "DEW": Field("DEW", 0, 0.1, "degC"),
    "SLP": Field("SLP", 0, 0.1, "hPa"),
}
ISD_CELLS = {
    "WND": r"\d{3},\w,\w,\d{4},\w",
    "CIG": r"\d{5},\w,\w,\w",
    "VIS": r"\d{6},\w,\w,\w",
    "TMP": r"[-+]\d{4},\w",
    "DEW": r"[-+]\d{4},\w",
    "SLP": r"\d{5},\w",
}
ISD_ERRONEOUS = ("3", "7")


def _code_of(values: np.ndarray) -> float | None:
    """Return the greatest value if it is a run of nines, far above any other."""
    known = values[~np.isnan(values)]
    if not len(known) or not NINES.fullmatch(f"{known.max():g}"):
        return None
    return known.max() if known.max() >= FAR * np.abs(known[known != known.max()]).max(initial=0) else None


def uses_nines(rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether several columns repeatedly hold a run of nines. A 99 alone may be a true percentage."""
    repeats = Counter(n for row in rows for n, cell in enumerate(row) if NINES.fullmatch(cell))
    columns = ([cell for row in rows for cell in row[n : n + 1]] for n, count in repeats.items() if count > 1)
    numbers = (np.array([float(cell) for cell in cells if re.fullmatch(r"-?\d+\.?\d*", cell)]) for cells in columns)
    codes = [code for code in map(_code_of, numbers) if code is not None]
    return len(codes) > 1 and max(codes) > 100


def _without_nines(values: np.ndarray) -> np.ndarray:
    if (code := _code_of(values)) is None:
        return values
    log.warning(
        "Several columns hold a run of nines, such as 99.0 or 999, far above their other values. Each column's own "
        "counts as missing. To keep a column's, give it codes of its own, or none: data.missing_values.NAME=[]."
    )
    return np.where(values == code, np.float32(np.nan), values)


def decoded(table: Table, variable: str, values: np.ndarray) -> np.ndarray:
    """Apply the table's codes and scale to a variable's float32 values."""
    if table.fills_with_nines and not has_own_codes(table.options.missing_values, variable):
        values = _without_nines(values)
    if variable in table.traces:
        values = np.where(values == table.traces[variable], np.float32(0), values)
    # Values with decimals have been scaled by someone who kept the legend.
    if table.scales.get(variable, 1) == 1 or np.nan_to_num(values % 1).any():
        return values
    log.info(f"{variable} is stored in units of {table.scales[variable]:g}, and is scaled to whole ones.")
    return (values.astype(np.float64) * table.scales[variable]).astype(np.float32)


def unpacked(table: Table) -> Table:
    """Replace each of the ISD's packed columns by the numbers that it holds. Other tables are returned as they are."""
    columns = {name.upper(): name for name in table.cells if name.upper() in ISD_CELLS}
    packed = {key: name for key, name in columns.items() if table.text(name).str.fullmatch(ISD_CELLS[key]).all()}
    if table.options.as_written or not packed:
        return table
    fields = {name: field for name, field in ISD_FIELDS.items() if field.column in packed}
    cells = table.cells.drop(columns=list(packed.values()))
    for name, field in fields.items():
        parts = table.text(packed[field.column]).str.split(",")
        number, flag = (parts.str[field.position + n].astype("string") for n in (0, 1))
        cells[name] = number.mask(number.str.fullmatch(r"\+?9+") | flag.isin(ISD_ERRONEOUS)).fillna("")
    return replace(
        table,
        cells=cells,
        header=[name for name in table.header if name not in packed.values()] + list(fields),
        attrs=table.attrs | {name: {"units": field.units} for name, field in fields.items()},
        scales=table.scales | {name: field.scale for name, field in fields.items()},
    )
