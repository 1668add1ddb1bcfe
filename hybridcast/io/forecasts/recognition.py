"""Recognising an archive of forecasts among files that are given as plain data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.io import containers
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.archive import is_container, read_options
from hybridcast.io.forecasts.datasets import ForecastDataset
from hybridcast.io.forecasts.headers import parse_headers
from hybridcast.io.forecasts.observed_tables import with_several_leads
from hybridcast.io.forecasts.tables import ForecastTable
from hybridcast.io.sites.series import data_files
from hybridcast.io.tables.reader import read_tables
from hybridcast.io.tables.table import Table, keyword

# The first few files tell, if each is one run.
FILES = 3


def holds_forecasts(paths: Sequence[str], options: Mapping[str, Any]) -> bool:
    """Tell whether files are an archive, by their names for things. `options` are the `data.*` keys that read them."""
    settings, limit = ForecastSettings(path=list(paths)), options.get("max_unpacked_gb", 20)
    with suppress(UserError), containers.closing_files():  # The reader of plain data will name the fault.
        files = data_files(list(paths), [], limit)[:FILES]
        if is_container(files[0]):
            opened = [each for file in files for each in containers.open_container(file, max_unpacked_gb=limit)]
            return _datasets_hold_forecasts([ForecastDataset(dataset, settings) for dataset in opened])
        reading = read_options(options)
        header = read_tables(files[0], reading, needed=lambda _: ())[0].header
        if _names_forecasts(header):
            return True
        if any(map(vocabulary.may_date_forecasts, header)):
            return _is_dated_as_forecasts(read_tables(files[0], reading)[0], settings)
    return False


def _names_forecasts(header: Sequence[str]) -> bool:
    """Tell whether columns are named as members or leads are, or as forecasts beside observations."""
    is_dated = any(each.fullmatch(keyword(name)) for name in header for each in (vocabulary.ISSUE, vocabulary.VALID))
    for name, column in parse_headers(header, leads=True).items():
        is_named = vocabulary.is_named_forecast(name) or "lead" in name.lower()
        if not column.is_plain and (is_named or is_dated):
            return True
    words = {name: vocabulary.words_in(name) for name in header if not vocabulary.may_date_forecasts(name)}
    forecasts = [name for name in words if vocabulary.is_named_forecast(name)]
    if any(
        words[name] - vocabulary.FORECAST_WORDS in words.values()
        for name in forecasts
        if words[name] & vocabulary.FORECAST_WORDS
    ):
        return True
    has_moments = all(
        any(each & kind for each in words.values()) for kind in ({"mean"}, {"var", *vocabulary.SPREAD_WORDS})
    )
    return (bool(forecasts) or has_moments) and any(map(vocabulary.is_named_observed, words))


def _is_dated_as_forecasts(table: Table, settings: ForecastSettings) -> bool:
    if with_several_leads(table, settings):
        return True
    timing = ForecastTable(table, settings).timing
    if not timing.states_lead or not (timing.issue or timing.valid):
        return False
    return timing.lead is not None or bool(np.nanmedian(timing.resolved(settings)[1]) > 0)


def _datasets_hold_forecasts(datasets: Sequence[ForecastDataset]) -> bool:
    """Tell whether some time is forecast more than once, or forecasts lie beside observations.

    The forecasts that a reanalysis takes its totals from do neither.
    """
    valid_times: dict[tuple, list[np.ndarray]] = {}
    for source in datasets:
        dataset, forecasts = source.dataset, source.forecasts
        if forecasts and any(
            source.timing(each.dims).size > 1 for name, each in dataset.items() if name not in forecasts
        ):
            return True
        for name in forecasts:
            timing = source.timing(dataset[name].dims)
            try:
                issue, lead = np.broadcast_arrays(*timing.resolved(source.settings))
            except UserError:
                return timing.has_several_leads and timing.has_several_runs
            valid_times.setdefault((name, source.holds_maps), []).append(np.stack([issue + lead, lead]).reshape(2, -1))
    for (_, on_maps), parts in valid_times.items():
        pairs = np.unique(np.hstack(parts), axis=1)
        # A total at step 0 is of no time, and shares its stamp with the last step of the run before.
        pairs = pairs[:, pairs[1] > 0] if on_maps else pairs
        if len(np.unique(pairs[0])) < pairs.shape[1]:
            return True
    return False
