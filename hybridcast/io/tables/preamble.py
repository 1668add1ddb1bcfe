"""The units, descriptions and position that the lines around a table's header give."""

import re
from collections.abc import Sequence
from itertools import pairwise

from hybridcast.core.units import spell_units
from hybridcast.io.tables.layout import RDB_FORMAT, Layout, is_units_row
from hybridcast.io.tables.names import keyword

POSITION_WORDS = {
    "latitude": ("latitude", "lat", "gaugelat", "stationlat", "locationlat"),
    "longitude": ("longitude", "lon", "long", "lng", "gaugelon", "stationlon", "locationlong"),
}
# In its RDB files, the USGS writes these words in place of a value, and describes each column in a comment.
RDB_MISSING = ("Ice", "Eqp", "Ssn", "Dis", "Bkw", "Rat", "Mnt", "Fld", "***")
RDB_COLUMN = re.compile(r"#\s+(\d+)\s+(\d{5})\s+(?:(\d{5})\s+)?(.+, (.+?)(?: \(.*\))?)\s*")


def is_rdb(layout: Layout) -> bool:
    return any(all(RDB_FORMAT.fullmatch(cell) for cell in row.filled) for row in layout.under_header)


def column_attrs(layout: Layout, header: Sequence[str], head: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return each column's `units` and `long_name`, from RDB comments or from a row of units."""
    if is_rdb(layout):
        described = filter(None, map(RDB_COLUMN.fullmatch, head))
        return {
            "_".join(filter(None, found.group(1, 2, 3))): {"long_name": found[4], "units": spell_units(found[5])}
            for found in described
        }
    rows = [row for row in layout.under_header if len(row.cells) > 1 and row.cells != layout.header.cells]
    units = next(filter(is_units_row, rows), None)
    # Split on blanks, a row with an empty cell would give its units to the wrong columns.
    if units is None or (len(layout.delimiter.strip(" ")) != 1 and len(units.cells) != len(header)):
        return {}
    return {column: {"units": spell_units(cell)} for column, cell in zip(header, units.cells, strict=False) if cell}


def position(layout: Layout) -> dict[str, float]:
    """Read latitude, longitude and elevation from `name,value` rows, or from a row of names over one of values."""
    pairs = [(row.cells[0], row.cells[1]) for row in layout.preamble if len(row.cells) > 1 and row.width == 2]
    for names, values in pairwise(layout.preamble):
        if not any(re.fullmatch(r"[-+\d.,]+", cell) for cell in names.cells):
            pairs += zip(names.cells, values.cells, strict=False)
    return {
        name: float(value.replace(",", "."))
        for name, words in (POSITION_WORDS | {"elevation": ("elevation",)}).items()
        for word, value in pairs
        if keyword(word) in words and re.fullmatch(r"[-+]?\d+([.,]\d+)?", value)
    }
