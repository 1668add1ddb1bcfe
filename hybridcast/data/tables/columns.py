"""What each column of a table is, and which columns a run takes as its targets and predictors."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from hybridcast.core.categories import NO_CLASS
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.data.tables.source import TableSource
from hybridcast.io.tables.numbers import MISSING_WORDS
from hybridcast.io.tables.samples import SampleTable
from hybridcast.io.tables.table import NAME_WORDS, SITE_WORDS, bare, keyword, plain_names, position_names, words_of
from hybridcast.io.tables.times import holds_dates

log = logging.getLogger(__name__)
NUMBER, CATEGORY, ID, TEXT, DATE = "number", "category", "id", "free text", "date"
POSITION, FOLD, CONSTANT, SPARSE = "position", "split", "constant", "nearly empty"
ID_WORDS = {
    *SITE_WORDS,
    *NAME_WORDS,
    *("sample", "profile", "plot", "pedon", "core", "point", "tower", "well", "borehole", "study", "group", "index"),
    *("fid", "oid", "uid", "uuid", "objectid", "key", "no", "nr", "number", "code", "rownames", "systemindex", "doi"),
    *("sampleno", "samplenumber", "samplecode", "samplename", "plotno", "plotnumber", "plotcode", "plotname"),
}
# A name such as profile_id, id_profile or POINTID, and what R and pandas call a column of row numbers.
ID_NAME = re.compile(r".* id|id .*|(sample|profile|plot|pedon|core|point|tower|well|layer|row)id|column 1|unnamed 0")
PROJECTED = {"x", "y", "easting", "northing", "xcoord", "ycoord", "coordx", "coordy", "utmx", "utmy"}
LEAST_VALUES, MOST_CLASSES = 10, 500


def _value_counts(table: SampleTable, header: str) -> pd.Series:
    """Count the rows that have each text in a column, but for those that say that the value is missing."""
    counts = table.text(header).value_counts()
    missing = {*MISSING_WORDS, *NO_CLASS} if table.holds_numbers(header) else NO_CLASS
    return counts[~counts.index.str.lower().isin(missing)]


def kind_of(table: SampleTable, header: str) -> str:
    """Tell what a column holds, from its name and its cells. Only a `NUMBER` or `CATEGORY` is a likely predictor."""
    text, counts, is_numeric = table.text(header), _value_counts(table, header), table.holds_numbers(header)
    if keyword(header) in ("fold", "split"):
        return FOLD
    if _names_an_id(header, counts, is_numeric):
        return ID
    if header in position_names(table.headers).values() or keyword(header) in PROJECTED:
        return POSITION
    if table.cells(header).dtype.kind == "M" or (holds_dates(text[text != ""]) and _may_be_dates(header, is_numeric)):
        return DATE
    if counts.sum() < min(LEAST_VALUES, len(text)):
        return SPARSE
    if len(counts) < 2:
        return CONSTANT
    is_unique, has_classes = len(counts) == counts.sum(), len(counts) <= min(counts.sum() / 2, MOST_CLASSES)
    if not is_numeric:
        return ID if is_unique else CATEGORY if has_classes else TEXT
    if counts.index.str.fullmatch(r"0\d+").any():  # A leading zero shows that the digits are a label.
        return CATEGORY if has_classes else ID
    return ID if is_unique and _counts_up(counts.index) else NUMBER


def _may_be_dates(header: str, is_numeric: bool) -> bool:
    return not is_numeric or any(word in keyword(header) for word in ("date", "time", "datum"))


def _names_an_id(header: str, counts: pd.Series, is_numeric: bool) -> bool:
    """Tell whether a column's name marks it as an id. One with decimals is a measurement, even if it is called NO."""
    if not (keyword(header) in ID_WORDS or ID_NAME.fullmatch(words_of(bare(header)))):
        return False
    return not is_numeric or keyword(header).endswith("id") or not counts.index.str.contains(r"[.,]\d*[1-9]").any()


def _counts_up(cells: pd.Index) -> bool:
    """Tell whether distinct cells are whole numbers that mostly follow each other, as those of rows do."""
    numbers = np.sort(pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan))
    return bool((numbers % 1 == 0).all() and np.median(np.diff(numbers)) == 1)


def id_headers(table: SampleTable, source: TableSource) -> list[str]:
    """Return the columns of `data.id_column`, or else those that look like ids."""
    stated = [table.require("data.id_column", name) for name in source.options.id_column]
    return stated or [header for header in table.headers if kind_of(table, header) == ID]


def named_predictors(data: DataSettings) -> list[str]:
    """Return the predictors that the user names. Without time, inputs, forcings and statics are all the same."""
    return list(dict.fromkeys([*data.inputs, *data.forcings, *data.statics]))


def with_predictors(data: DataSettings, names: Collection[str]) -> DataSettings:
    return data.model_copy(update={"inputs": list(dict.fromkeys(names)), "forcings": [], "statics": []})


def reserved_headers(table: SampleTable, source: TableSource) -> dict[str, str]:
    """Map each column that a key keeps from being a default predictor to that key, such as `data.exclude`."""
    data, options = source.data, source.options
    keys = {
        "data.exclude": options.exclude,
        "data.id_column": options.id_column,
        "data.split.group": [data.split.group] if data.split.group else [],
        "data.targets": data.targets,
    }
    return {table.require(key, name): key for key, names in keys.items() for name in names}


def likely_predictors(table: SampleTable, source: TableSource) -> tuple[list[str], dict[str, str]]:
    """Return the names of the columns that are predictors if the user names none, and why each other one is not."""
    reserved = reserved_headers(table, source)
    declared = {table.require("data.categories", name): name for name in source.data.categories}
    chosen, reasons = [], {}
    for name, header in plain_names(table.headers).items():
        if header in reserved:
            reasons[name] = reserved[header]
        elif header in declared:
            chosen.append(declared[header])
        elif (kind := kind_of(table, header)) not in (NUMBER, CATEGORY):
            reasons[name] = kind
        elif 2 * _value_counts(table, header).sum() < len(table):  # As a rule, it is another costly measurement.
            reasons[name] = "mostly missing"
        else:
            chosen.append(name)
    return chosen, reasons


def note_choice(chosen: Collection[str], reasons: Mapping[str, str]) -> None:
    """Say in full which columns have become predictors unasked, so that none is used without the user's knowledge."""
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        if reason != "data.targets":
            by_reason[reason].append(name)
    left_out = "; ".join(f"{listing(names)} ({reason})" for reason, names in by_reason.items())
    log.warning(
        f"No predictors are named, so these columns are taken: {', '.join(chosen)}. "
        + (f"Left out are {left_out}. " if left_out else "")
        + "If one is measured along with a target, name it in data.exclude, or name the predictors in data.inputs."
    )


def checked_roles(table: SampleTable, source: TableSource, data: DataSettings) -> DataSettings:
    """Refuse roles that can't be right, and return the settings with every category among the predictors listed."""
    targets = {table.require("data.targets", name): name for name in data.targets}
    declared = [table.require("data.categories", name) for name in data.categories]
    for header, name in targets.items():
        if header in declared or not table.holds_numbers(header):
            raise UserError(f"data.targets names {name}, which holds classes or text. A target must be a number.")
    if len(targets) < len(data.targets):
        raise UserError(f"data.targets names a column twice: {listing(data.targets)}.")
    reserved, predictors = reserved_headers(table, source), dict[str, str]()
    for name in [*named_predictors(data), *data.categories]:
        header = table.require("data.inputs", name)
        if header in targets:
            raise UserError(f"{name} is a target, so it can't be a predictor: it would show the answer.")
        if reserved.get(header) != "data.exclude":
            predictors.setdefault(header, name)
    if not predictors:
        raise UserError(f"{table.origin} has no column to predict from. Name some with data.inputs=[A,B].")
    kinds = {header: reserved.get(header) or kind_of(table, header) for header in predictors}
    if labels := [predictors[header] for header, kind in kinds.items() if kind == ID or kind.startswith("data.")]:
        log.warning(f"Among the predictors are ids or groups, which say nothing of a new sample: {listing(labels)}.")
    categories = [
        name
        for header, name in predictors.items()
        if header in declared or kinds[header] == CATEGORY or not table.holds_numbers(header)
    ]
    return with_predictors(data, predictors.values()).model_copy(update={"categories": categories})


def missing_targets(table: SampleTable) -> UserError:
    numbers = [name for name, header in plain_names(table.headers).items() if kind_of(table, header) == NUMBER]
    return UserError(f"data.targets is not set. Name the columns to predict, from {listing(numbers) or 'the table'}.")


def with_table_roles(table: SampleTable, source: TableSource) -> DataSettings:
    """Return the settings with the predictors written out, so that a checkpoint depends on no guess."""
    data = source.data
    if not data.targets:
        raise missing_targets(table)
    if named_predictors(data):
        return checked_roles(table, source, data)
    chosen, reasons = likely_predictors(table, source)
    data = checked_roles(table, source, with_predictors(data, chosen))
    note_choice(chosen, reasons)
    return data
