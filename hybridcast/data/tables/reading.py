"""A table without time as a Dataset, as training sees it."""

import xarray as xr

from hybridcast.core.categories import CLASSES, decoded
from hybridcast.core.data_settings import DataSettings
from hybridcast.data.tables.columns import CATEGORY, ID, kind_of, with_table_roles
from hybridcast.data.tables.source import read_columns, table_source
from hybridcast.io.tables.samples import ROW
from hybridcast.io.tables.table import plain_names


def read_rows(data: DataSettings) -> xr.Dataset:
    """Return the targets and predictors along `row` or, without targets, every column. Classes and ids are text."""
    source = table_source(data)
    table, dataset = source.read(), xr.Dataset()
    if data.targets:
        columns = read_columns(table, with_table_roles(table, source))
    else:
        columns, declared = {}, set(map(table.find, data.categories))
        for name, header in plain_names(table.headers).items():
            kind = CATEGORY if header in declared else kind_of(table, header)
            if kind == CATEGORY or (kind != ID and table.holds_numbers(header)):
                columns[name] = source.column(table, header, kind == CATEGORY)
            else:
                dataset.coords[name] = ROW, table.text(header).to_numpy(object)
    for name, (values, attributes) in columns.items():
        dataset[name] = (ROW, decoded(values, attributes)) if CLASSES in attributes else (ROW, values, attributes)
    return dataset
