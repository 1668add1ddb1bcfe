"""The columns that label a table's rows: those that name the site, and the one that names the variable."""

import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.core.terminal import pasteable
from hybridcast.io.tables.layout import CLOCK
from hybridcast.io.tables.numbers import MISSING_WORDS, holds_numbers
from hybridcast.io.tables.table import (
    NAME_WORDS,
    SITE_WORDS,
    STRAY,
    VARIABLE_WORDS,
    Table,
    keyword,
    listed,
    match_names,
    named_column,
    position_names,
    value_column,
)
from hybridcast.io.tables.workbooks import table_id

log = logging.getLogger(__name__)

ID = "(?:id|identifier|no|nr|num|number|code)"
SITE_ID = re.compile(rf".*(?:site|station|gauge|gage|location|well){ID}")
# A site's number may hold only within its region.
REGION = re.compile(rf"(?:country|state|province|region|district|county|network)(?:{ID}|fips)")
# These may also describe a site, as its river does, so they count as ids only where they vary.
PLACE = re.compile(
    "(?:well|borehole|piezometer|(?:sub)?plot|buoy|lake|reservoir|river|reach|tower|city|monitor|messstelle|pegel"
    rf"|estacion|estación|estacao|estação|stazione)(?:{ID}|name)?"
)
# These columns tell of a value, and are no variables of their own.
FLAG = re.compile(
    r"(?:flag|qual|qc|qa).*|.+cd|doy"
    r"|.*(?:flags?|quality|qualifier|qc|status|remarks?|comments?|notes?|source|method|type|approval|units?|symbol"
    r"|timezone)(?:code|\d+)?"
)
# These part the rows of one site.
LAYER = re.compile(r"depth|height|layer|member|lead(?:time|hours)?|poc|sensor|replicate")
MOST_CODES = 10
ID_JOINT = "-"
# Rows are told apart by a further column only if more than this share of them repeats a time.
REPEATED_SHARE = 0.1


class Labels(NamedTuple):
    """The columns that together give a row's site, and the one that gives its variable."""

    site: list[str]
    variable: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.site, *listed(self.variable)]


def may_label(header: str) -> bool:
    """Tell whether a column may label the rows even if it holds numbers."""
    word = keyword(header)
    return word in (*SITE_WORDS, *VARIABLE_WORDS) or any(
        each.fullmatch(word) for each in (SITE_ID, REGION, PLACE, LAYER)
    )


def site_columns(table: Table) -> list[str]:
    return [column for word in SITE_WORDS for column in table.cells.columns if keyword(column) == word]


def measured_columns(table: Table, taken: Collection[str]) -> list[str]:
    """List the columns of numbers that are not `taken`. A first one without a name is the row number of pandas or R."""
    columns = [column for column in table.header if column not in (*taken, "column 1")]
    return [column for column in columns if column not in table.cells or holds_numbers(table.cells[column])]


def value_columns(table: Table, taken: Collection[str]) -> list[str]:
    """List the columns that hold the values, in a table whose headers don't name its variables."""
    if column := value_column(table.header):
        return [column]
    numeric = measured_columns(table, [*taken, *position_names(table.header).values()])
    return [name for name in numeric if not FLAG.fullmatch(keyword(name)) and not may_label(name)] or numeric


def _plain_label(written: str) -> str:
    """Normalise a label's blanks, NUL padding and accents, so that labels that look the same are the same."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\0\u200b\ufeff]", "", written).split()))


def labels_in(table: Table, column: str, fault: str) -> pd.Series:
    """Return a column as categories of text. An empty cell is refused with the `fault`."""
    cells = table.cells[column]
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    codes, written = pd.factorize(cells.astype("string").fillna(""))
    merged, plain = pd.factorize(np.array([_plain_label(label) for label in written], object))
    labels = pd.Series(pd.Categorical.from_codes(merged[codes], plain), cells.index, name=column)
    if faulty := [label for label in plain if not label or STRAY in label]:
        table.refuse(labels, labels.isin(faulty), fault)
    return labels


def site_ids(table: Table, columns: Sequence[str], otherwise: str) -> pd.Series:
    """Return each row's site as a category. The cells of several columns are joined by hyphens."""
    if not columns:
        return pd.Series(pd.Categorical.from_codes(np.zeros(len(table.cells), int), [otherwise]), table.cells.index)
    fault = "names no site. Fill it in, or set data.site_column to another column."
    first, *others = (labels_in(table, column, fault) for column in columns)
    if not others:
        return first
    return first.astype("string").str.cat([each.astype("string") for each in others], ID_JOINT).astype("category")


def _is_id(table: Table, column: str, names: Collection[str] | None) -> bool:
    cells = table.text(column)
    distinct = pd.Series(cells.unique())
    # An `id` may count the rows, and a `gauge` may be a reading.
    counts_rows = keyword(column) == "id" and len(distinct) == len(cells) > 1
    readings = distinct[distinct.str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*")]
    measured = len(readings) > 0 and cells.isin(readings).mean() > 0.5
    return not (counts_rows or measured or (distinct == "").all() or match_names(names or (), [column], table.file))


def _find_site(table: Table, others: Sequence[str], names: Collection[str] | None, by_file: bool) -> list[str]:
    """Find the columns of the site's id by their names. `by_file` says that the user knows it by the file's name."""
    if table.options.site_column is not None:
        stated = listed(table.options.site_column)
        return [named_column("data.site_column", name, table.header, table.file) for name in stated]
    if column := next((name for name in site_columns(table) if name in others and _is_id(table, name, names)), None):
        return [column]
    if table.options.as_written or by_file:
        return []
    for column in others:
        word, cells = keyword(column), table.cells[column]
        is_place = PLACE.fullmatch(word) and not holds_numbers(cells) and cells.nunique() > 1
        if (SITE_ID.fullmatch(word) or is_place) and (table.text(column) != "").all() and _is_id(table, column, names):
            return [*(name for name in others if REGION.fullmatch(keyword(name))), column]
    return []


def _names_variables(table: Table, column: str) -> bool:
    """Tell whether a column holds words or codes, and not a measured `parameter`."""
    if keyword(column).endswith("code") or not holds_numbers(table.cells[column]):
        return True
    codes = table.text(column).unique()
    return bool(value_column(table.header)) and 1 < len(codes) <= MOST_CODES and all(map(str.isdecimal, codes))


def _find_variable(table: Table, taken: Sequence[str], names: Collection[str] | None) -> str | None:
    """Find the column that names each row's variable, unless a column of values is asked for by its own name."""
    if (stated := table.options.variable_column) is not None:
        return named_column("data.variable_column", stated, table.header, table.file) if stated else None
    if table.options.as_written:
        return None
    for column in (name for word in VARIABLE_WORDS for name in table.cells if keyword(name) == word):
        if column not in taken and _names_variables(table, column):
            values = value_columns(table, [*taken, column])
            # Beside several columns of values, a label that never changes only describes them.
            tells = len(values) == 1 or (values and table.cells[column].nunique() > 1)
            return column if tells and not match_names(names or (), values, table.file) else None
    return None


def _repeats(table: Table, columns: Sequence[str]) -> int:
    return int(table.cells.duplicated(list(columns)).sum())


def _telling_apart(table: Table, key: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """Return the fewest of the candidates that tell apart the many rows which share a `key`, if some do."""
    if not candidates or (repeats := _repeats(table, key)) <= REPEATED_SHARE * len(table.cells):
        return []
    chosen = list(candidates)
    if (fewest := _repeats(table, [*key, *chosen])) > REPEATED_SHARE * repeats:
        return []
    for column in reversed(candidates):
        if _repeats(table, [*key, *(name for name in chosen if name != column)]) == fewest:
            chosen.remove(column)
    return chosen


def find_labels(
    table: Table, times: Collection[str], names: Collection[str] | None, wanted: Collection[str] | None
) -> Labels:
    """Find the columns that label the rows, beside those of the `times`."""
    others = [column for column in table.cells.columns if column not in times]
    by_file = table_id(table.file) in (wanted or ())
    site = _find_site(table, others, names, by_file)
    labels = Labels(site, _find_variable(table, [*times, *site], names))
    if table.options.as_written or table.options.site_column is not None:
        return labels
    places = [name for name in others if PLACE.fullmatch(keyword(name)) or REGION.fullmatch(keyword(name))]
    places = [name for name in places if name not in site and _is_id(table, name, names)]
    if further := _telling_apart(table, [*times, *labels.columns], places):
        regions = [name for name in further if REGION.fullmatch(keyword(name))]
        labels = labels._replace(site=list(dict.fromkeys([*regions, *site, *further])))
    position = list(position_names(others).values())
    if (
        not (labels.site or by_file)
        and len(position) == 2
        and _telling_apart(table, [*times, *labels.columns], position)
    ):
        labels = labels._replace(site=position)  # These are the cells of a map that was saved as a table.
    if labels.site and labels.site != site_columns(table)[:1]:
        log.info(f"The sites are told by {listing(labels.site)}. To choose other columns, set data.site_column.")
    return labels


def _advice(labels: Labels, columns: Sequence[str]) -> str:
    site = [*labels.site, *columns]
    as_site = pasteable(f"data.site_column={site[0]}" if len(site) == 1 else f"data.site_column=[{','.join(site)}]")
    as_variable = pasteable(f"data.variable_column={columns[0]}")
    return f"If they are sites, set {as_site}" + (f"; if variables, {as_variable}." if len(columns) == 1 else ".")


def check_unmixed(table: Table, times: Collection[str], labels: Labels, read: Collection[str]) -> None:
    """Refuse, or warn of, a column of labels that parts the rows of what would be read as one series of `read`."""
    others = [name for name in table.cells if name not in (*times, *labels.columns) and keyword(name) not in NAME_WORDS]
    unread = [name for name in others if name not in read and not FLAG.fullmatch(keyword(name))]
    words = [name for name in unread if not holds_numbers(table.cells[name])]
    words = [name for name in words if not CLOCK.fullmatch(str(table.cells[name].iloc[0]))]
    named = [name for name in table.cells if keyword(name) in NAME_WORDS and name not in labels.columns]
    # Labels that are numbers stand before the time, or are named as ids are.
    ahead = table.header[: min(map(table.header.index, times))]
    numbers = [name for name in others if name not in (*words, "column 1") and (name in ahead or may_label(name))]
    most = len(table.cells) / 2
    candidates = [name for name in (*words, *named, *numbers) if 1 < table.cells[name].nunique() <= most]
    candidates = [name for name in candidates if (table.text(name) != "").all()]
    key = [*times, *labels.columns]
    if telling := _telling_apart(table, key, candidates):
        values = [name for name in read if name not in telling]
        if values and all(_differ(table, key, name) for name in values):
            examples = listing(table.text(telling[-1]).unique()[:3])
            raise UserError(
                f"{table.file} has several rows for one site and time, which differ in {listing(telling)} "
                f"({examples}). {_advice(labels, telling)}"
            )
    elif read:
        for column in (name for name in candidates if name in words or PLACE.fullmatch(keyword(name))):
            if _parts_the_series(table, column, labels, read):
                examples = listing(table.text(column).unique()[:3])
                log.warning(
                    f"The rows differ in {column} ({examples}), and are read as one series. {_advice(labels, [column])}"
                )


def _differ(table: Table, key: Sequence[str], column: str) -> bool:
    """Tell whether rows that share a key have different cells in this column."""
    filled = table.cells[~table.text(column).str.lower().isin(MISSING_WORDS)]
    return bool(filled.drop_duplicates([*key, column]).duplicated(list(key)).any())


def _parts_the_series(table: Table, column: str, labels: Labels, read: Collection[str]) -> bool:
    """Tell whether a column before the values varies at a site, in one stretch for each label or beside bare values."""
    cells = table.text(column)
    if table.header.index(column) > min(map(table.header.index, read)):
        return False
    groups = len(table.cells.drop_duplicates(labels.columns)) if labels.columns else 1
    pairs = len(table.cells.drop_duplicates([*labels.columns, column]))
    stretches = 1 + int(np.count_nonzero(np.diff(pd.factorize(cells)[0])))
    return pairs > groups and (stretches <= pairs or (value_column(read) is not None and labels.variable is None))
