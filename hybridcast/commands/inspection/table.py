"""Describing a table without time: its columns, what training would make of each, and its splits."""

from typing import Any

import numpy as np

from hybridcast.commands.inspection.columns import aligned, number
from hybridcast.core.categories import classes_of
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, counted, listing
from hybridcast.data.folds import SPLITS
from hybridcast.data.tables.columns import (
    CATEGORY,
    NUMBER,
    POSITION,
    checked_roles,
    id_headers,
    kind_of,
    likely_predictors,
    named_predictors,
    with_predictors,
)
from hybridcast.data.tables.datamodule import divided
from hybridcast.data.tables.samples import Samples, roles_of
from hybridcast.data.tables.source import TableSource, read_columns, table_source
from hybridcast.data.tables.splits import describe_division
from hybridcast.io.tables.samples import SampleTable
from hybridcast.io.tables.table import plain_names

# A column with at most FEW_CODES different whole numbers may hold the codes of classes.
FEW_CODES, SHOWN_CLASSES = 20, 4
# An id column groups the rows for the split if its values repeat, and if it has at least this many different ones.
LEAST_GROUPS = 7


def describe_table(data: DataSettings) -> tuple[list[str], dict[str, Any]]:
    """Return the lines that describe the table, and the `data.*` keys that a command to train on it needs."""
    table = table_source(data).read()
    names = plain_names(table.headers)
    kinds = {name: kind_of(table, header) for name, header in names.items()}
    choices: dict[str, Any] = {}
    notes = []
    if not data.targets:
        taken = {table.find(name) for name in (*named_predictors(data), *data.categories)}
        if not (numbers := [name for name, kind in kinds.items() if kind == NUMBER and names[name] not in taken]):
            raise UserError(f"{table.origin} has no column of numbers to predict, among {listing(table.headers)}.")
        choices["targets"] = numbers[-1:]
        notes.append(f"The last column of numbers, {numbers[-1]}, is taken as the target. data.targets names others.")
        data = data.model_copy(update=choices)
    if not data.split.groups_sites and (group := _repeated_id(table, table_source(data))):
        choices["split.group"] = group
        notes.append(f"Several rows have the same {group}, so data.split.group keeps those in one split.")
        data = data.model_copy(update={"split": data.split.model_copy(update={"group": group})})
    source = table_source(data)
    if not data.split.distance_km and table.find("latitude") and table.find("longitude"):
        notes.append("For a map, test on places far from those of training, as with data.split.distance_km=50.")
    data = checked_roles(
        table, source, with_predictors(data, named_predictors(data) or likely_predictors(table, source)[0])
    )
    roles = {table.find(name): "predictor" for name in data.inputs} | {
        table.find(name): "target" for name in data.targets
    }
    categories = set(map(table.find, data.categories))
    rows, codes = [["", "holds", "role", "missing", "values"]], []
    for name, header in names.items():
        kind = CATEGORY if header in categories else kinds[name]
        missing, values, are_codes = _contents(table, source, header, kind)
        rows.append([name, kind, roles.get(header, "not used"), missing, values])
        if are_codes and roles.get(header) == "predictor":
            codes.append(name)
    if codes:
        notes.append(
            f"If the few whole numbers of {listing(codes)} are codes of classes, name them in data.categories."
        )
    lines = [f"A table without time, of {counted(len(table), 'row')} and {counted(len(names), 'column')}.", ""]
    lines += [*aligned(rows, range(3, 4)), "", *(f"- {note}" for note in notes)]
    _, division = divided(table, Samples.of(read_columns(table, data), roles_of(data)), data.split)
    sizes = listing(f"{len(division.rows(split)):,} {split}" for split in SPLITS)
    return [*lines, f"Rows: {sizes}. {describe_division(data.split)}"], choices


def _repeated_id(table: SampleTable, source: TableSource) -> str | None:
    """Return the id with the fewest values among those that make enough groups."""
    counts = {header: table.text(header).nunique() for header in id_headers(table, source)}
    repeated = {header: count for header, count in counts.items() if LEAST_GROUPS <= count < 0.9 * len(table)}
    return min(repeated, key=repeated.__getitem__, default=None)


def _contents(table: SampleTable, source: TableSource, header: str, kind: str) -> tuple[str, str, bool]:
    """Return a column's missing share and its values in words, and whether they may be codes."""
    if kind not in (NUMBER, CATEGORY, POSITION):
        text = table.text(header)
        return _percent((text == "").mean()), counted(text[text != ""].nunique(), "distinct value"), False
    values, attributes = source.column(table, header, kind == CATEGORY or not table.holds_numbers(header))
    known, missing = np.unique(values[~np.isnan(values)]), _percent(np.isnan(values).mean())
    if classes := classes_of(attributes):
        more = f" and {len(classes) - SHOWN_CLASSES} more" if len(classes) > SHOWN_CLASSES else ""
        return missing, ", ".join(classes[:SHOWN_CLASSES]) + more, False
    extent = f"{number(known[0])} to {number(known[-1])} {attributes.get('units', '')}" if len(known) else ""
    return missing, extent, 2 < len(known) <= min(FEW_CODES, len(values) / 5) and bool((known % 1 == 0).all())


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"
