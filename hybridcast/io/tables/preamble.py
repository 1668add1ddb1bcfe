"""Reading the metadata around a table's rows: units, scales, missing-value codes, and the site's position."""

import html
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from hybridcast.core.units import is_unit, spell_units
from hybridcast.io.missing import with_codes
from hybridcast.io.tables.layout import Layout, Row, is_units_row
from hybridcast.io.tables.table import POSITION_WORDS, VALUE, Table, keyword, stated_units, value_column

RDB_FORMAT = re.compile(r"\d+[sdn]")
# In its RDB files, the USGS writes these words in place of a value, and describes each column in a comment.
RDB_MISSING = ("Ice", "Eqp", "Ssn", "Dis", "Bkw", "Rat", "Mnt", "Fld", "***")
RDB_COLUMN = re.compile(r"#\s+(\d+)\s+(\d{5})\s+(?:(\d{5})\s+)?(.+, (.+?)(?: \(.*\))?)\s*")
# A legend's line describes a variable, as in `RH = daily rain (in 0.1 mm) (-1 for <0.05 mm)`.
LEGEND = re.compile(r'[#\s"]*(?:\d+-\d+ +)?(\w+)(?: *[=:] +| {2,})(.+)')
SCALE = re.compile(r"\bin (0\.0*1) ([^()]+)")
TRACE = re.compile(r"\((-\d+) \w+ <")
MISSING_LINE = re.compile(r"missing|no.?data|fill.?value|fehlw|fehlk|undef", re.IGNORECASE)
# A positive code of fewer digits could be another column's true value.
FILL = re.compile(r"(?<![\w.])(?:-9+\.9+0*|-99+(?:\.0+)?|9{4,}(?:\.[09]+)?)(?!\.?\d)")
UNITS_LINE = re.compile(
    r'(?:^|[#,;\t])[\s"]*(?:units?|unit of measure|einheit)[\s"]*[:=,;\t][\s;,"]*([^;,"\t\n]+)', re.I
)
# A fact's name, perhaps with units in brackets, is followed by a decimal number that no minutes follow.
FACT = r'\b(?:{})\b *(?:[(\[][^)\]]*[)\]])?[\s:=;,"]+([-+]?\d+[.,]\d+)(?![.,]?\d|\s+\d)[° ]*([SW]\b)?'
FACT_WORDS = {
    "latitude": "latitude|lat",
    "longitude": "longitude|lon|long",
    "area": r"(?:catchment area|drainage area|einzugsgebiet)(?= *[(\[]km)",
}


def is_rdb(layout: Layout) -> bool:
    return any(all(RDB_FORMAT.fullmatch(cell) for cell in row.filled) for row in layout.under_header)


def _with_legend(table: Table, lines: Sequence[str]) -> Table:
    """Add the units, scales and codes for traces that a legend gives to variables whose columns state none."""
    attrs, scales, traces = {}, {}, {}
    columns = {column.casefold(): column for column in table.header}
    for word, text in (found.groups() for found in map(LEGEND.match, map(html.unescape, lines)) if found):
        name = word if word in table.header else columns.get(word.casefold(), word)
        if name in table.attrs:
            continue
        scaled = SCALE.findall(text)
        written = [unit for _, unit in scaled] or re.findall(r"[(\[](?:in )?([^()\[\]]+)[)\]]", text)
        if units := next(filter(is_unit, written), None):
            attrs[name] = {"units": spell_units(units), "long_name": re.split(r" *[(\[]| in 0", text)[0]}
        if scaled:
            scales[name] = float(scaled[0][0])
        if trace := TRACE.search(text):
            traces[name] = float(trace[1])
    return replace(table, attrs=attrs | table.attrs, scales=scales, traces=traces)


def _stated_facts(lines: Sequence[str]) -> dict[str, float]:
    """Read the site's position, and its catchment's area in km², from lines such as `# Latitude (DD): 47.25`."""
    facts = {}
    for name, words in FACT_WORDS.items():
        found = [each for line in lines for each in re.findall(FACT.format(words), line, re.IGNORECASE)]
        if len(set(found)) == 1:  # Several would be those of several sites.
            number, hemisphere = found[0]
            value = float(number.replace(",", "."))
            facts[name] = -abs(value) if hemisphere else value
    return facts


def with_remarks(table: Table, above: Sequence[str], notes: Sequence[Row]) -> Table:
    """Add to a table what the lines `above` its rows say in words, and the `notes` among or below them."""
    lines = [*above, *(" ".join(row.filled) for row in notes)]
    table = _with_legend(table, above)
    fills = [
        float(code)
        for line in lines
        if MISSING_LINE.search(line) or FILL.fullmatch(line)  # NOAA's indices have theirs alone under the rows.
        for code in FILL.findall(line)
    ]
    facts = _stated_facts(above) | table.facts
    attrs = {"area": {"units": "km2"}} if "area" in facts and "area" not in table.header else {}
    units = {spell_units(found[1]) for found in map(UNITS_LINE.search, lines) if found and is_unit(found[1])}
    # Units that name no column are those of the values, whatever shape the table has.
    column = value_column(table.header) or VALUE
    if len(units) == 1 and not stated_units(column):
        attrs[column] = {"units": units.pop()}
    options = replace(table.options, missing_values=with_codes(table.options.missing_values, fills))
    return replace(table, options=options, facts=facts, attrs=attrs | table.attrs)


def stated_attrs(layout: Layout, header: Sequence[str], head: Sequence[str]) -> dict[str, dict[str, str]]:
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


def stated_position(layout: Layout) -> dict[str, float]:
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
