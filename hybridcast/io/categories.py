"""Reading text, in a table's column or a Dataset's variable, as the codes of a category."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.categories import CLASSES, encoded, legend_of
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.missing import codes_of
from hybridcast.io.tables.numbers import holds_numbers
from hybridcast.io.tables.table import NAME_WORDS, STRAY, Table, keyword, match_names

# This attribute tells our own list of classes from whatever else a file may call so.
ENCODED = "holds_codes"


def likely_categories(texts: Mapping[str, np.ndarray]) -> list[str]:
    """Return those of the texts, each with a value for each site, that sort the sites into a few classes."""
    counts = {name: len(pd.unique(values)) for name, values in texts.items() if keyword(name) not in NAME_WORDS}
    return [name for name, count in counts.items() if 1 < count <= len(texts[name]) / 2]


def category_columns(table: Table, names: Collection[str] | None) -> dict[str, str]:
    """Return the column of each of the `names`, or else of the statics, that holds text, or is in `data.categories`."""
    columns = match_names(names or reading_rules().statics, list(table.cells.columns), table.file)
    declared = reading_rules().categories
    return {name: each for name, each in columns.items() if name in declared or not holds_numbers(table.cells[each])}


def column_as_codes(table: Table, column: str) -> tuple[np.ndarray, dict[str, str]]:
    """Return a column's float32 codes, which are NaN where the class is missing, and the category's attributes."""
    cells = table.text(column)
    if (faulty := cells.str.contains(STRAY)).any():
        table.refuse(cells, faulty, "")
    missing = [str(code).strip().removesuffix(".0") for code in codes_of(table.options.missing_values, column)]
    return encoded(cells.mask(cells.str.removesuffix(".0").isin(missing), "").to_numpy())


def with_text_as_codes(dataset: xr.Dataset, names: Collection[str] | None, site_dim: Hashable = None) -> xr.Dataset:
    """Encode the variables of text that answer to `names` or, without any, the statics and likely categories."""
    texts = [str(name) for name, each in dataset.variables.items() if each.dtype.kind in "OSUT" and name != "time"]
    texts = [name for name in texts if name not in dataset.dims]
    origin = dataset.encoding.get("source", "the Dataset")
    chosen = list(match_names(names or reading_rules().statics, texts, origin).values())
    if names is None:
        of_sites = [name for name in texts if dataset[name].dims == (site_dim,) and name not in chosen]
        chosen += likely_categories({name: dataset[name].to_numpy() for name in of_sites})
    variables = {}
    for name in chosen:
        codes, classes = encoded(dataset[name].to_numpy())
        described = {key: value for key, value in dataset[name].attrs.items() if key in ("long_name", "grid_mapping")}
        variables[name] = xr.Variable(dataset[name].dims, codes, described | {ENCODED: classes[CLASSES]})
    return dataset.drop_vars(chosen).assign(variables) if chosen else dataset


def category_attrs(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """Return those attributes of a Dataset's variable that say what its codes stand for."""
    return {CLASSES: attrs[ENCODED]} if ENCODED in attrs else legend_of(attrs)
