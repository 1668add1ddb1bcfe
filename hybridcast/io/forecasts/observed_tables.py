"""Extracting the observations from a table of forecasts, as an ordinary table of time series."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.observed import advice, holds_the_forecasts
from hybridcast.io.forecasts.tables import ForecastTable
from hybridcast.io.forecasts.timing import repeat_alike
from hybridcast.io.tables.numbers import to_numbers
from hybridcast.io.tables.table import Table, match_names

log = logging.getLogger(__name__)
TIME = "timestamp"


def observations_of(table: Table, names: Collection[str] | None) -> Table:
    """Return the observations in a table of `data.path`. A table without forecasts is returned unchanged."""
    if table.options.as_written:
        return table
    settings = reading_rules().forecasts
    if settings and holds_the_forecasts(table.file, table.header, settings):
        return _at_valid_times(ForecastTable(table, settings), names)
    if (forecasts := with_several_leads(table, settings or ForecastSettings(path=[table.file]))) is None:
        return table
    if settings:
        return _at_valid_times(forecasts, names)
    return _without_forecasts(forecasts, names)


def with_several_leads(table: Table, settings: ForecastSettings) -> ForecastTable | None:
    """Return the table as a `ForecastTable` if it has several forecasts for one site and time, and otherwise None."""
    if not any(map(vocabulary.may_date_forecasts, table.header)):
        return None
    try:
        forecasts = ForecastTable(table, settings)
        if not (forecasts.rows_state_leads and forecasts.dates):
            return None
        site, variable = forecasts.labels
    except UserError:  # The reader of plain tables will name the fault.
        return None
    cells, time = forecasts.table.cells, list(forecasts.dates.values())[-1]
    key = [*site, *filter(None, [variable, forecasts.member]), *time.values()]
    repeats = cells.duplicated(key).sum()
    return forecasts if cells.duplicated(list({*key, *forecasts.label_columns})).sum() < 0.1 * repeats else None


def _without_forecasts(forecasts: ForecastTable, names: Collection[str] | None) -> Table:
    """Drop the forecast columns, because `data.forecasts` is not set. Raise an error if the run asks for one."""
    table, time = forecasts.table, list(forecasts.dates.values())[-1]
    times = table.cells.groupby(list(time.values()), sort=False).ngroup().to_numpy()
    headers = [header for header in forecasts.columns if header in table.cells]
    varying = [each for each in headers if not repeat_alike(to_numbers(table, each), times, forecasts.series_codes)[0]]
    steady = [each for each in forecasts.columns if each not in varying]
    observed = [each for each in steady if vocabulary.is_named_observed(each)] or steady
    message = advice(table.file, varying, observed, has_key=False)
    if match_names(names or (), varying, table.file) or not steady:
        raise UserError(message)
    if names is not None or not varying:
        return table
    log.warning(f"{message} Here they are left out.")
    return _only(table, table.cells.drop(columns=[*varying, *filter(None, [forecasts.lead])]))


def _only(table: Table, cells: pd.DataFrame) -> Table:
    return replace(table, cells=cells, header=list(cells.columns))


def _at_valid_times(forecasts: ForecastTable, names: Collection[str] | None) -> Table:
    """Date each observed column by its valid time or, if it is the same at all leads of a run, by the issue."""
    table, settings = forecasts.table, forecasts.settings
    asked = match_names(names or (), table.header, table.file).values()
    named_forecasts = {other for others in settings.names.values() for other in others}
    stamped: dict[bytes, dict[str, str]] = defaultdict(dict)
    stamps, varying = {}, []
    for header, column in forecasts.columns.items():
        is_observed = vocabulary.is_named_observed(column.variable)
        is_forecast = header in named_forecasts or vocabulary.is_named_forecast(header) or not column.is_plain
        if column.member or (is_forecast and not is_observed and header not in asked):
            continue
        issue, lead = forecasts.times_of(column)
        values, keys = to_numbers(table, header), forecasts.series_codes
        fitting = [each for each in (issue + lead, issue) if repeat_alike(values, each, keys)[0]]
        if not fitting and not is_observed:
            varying.append(header)
            continue
        times = next(iter(fitting), issue + lead)
        stamps[times.tobytes()] = times
        stamped[times.tobytes()][header] = header if column.is_plain else column.variable
    if not stamped or (varying := [header for header in varying if header in asked]):
        raise UserError(advice(table.file, varying or forecasts.columns, [], has_key=bool(stamped)))
    labels = [name for name in table.cells if name not in (*forecasts.columns, *forecasts.label_columns, TIME)]
    frames = []
    for n, (key, columns) in enumerate(stamped.items()):
        frame = table.cells[[*labels, *columns]].rename(columns=columns)
        frame.insert(len(labels), TIME, pd.to_datetime(stamps[key], unit="s"))
        frames.append(frame.set_axis(frame.index * len(stamped) + n)[~np.isnan(stamps[key])])
    options = replace(table.options, time_column=TIME, date_format=None, timezone=None)
    table = replace(table, options=options, rows_per_line=len(stamped), time_attrs=forecasts.time_attrs)
    return _only(table, pd.concat(frames))
