"""Choosing settings under which observations and an archive of forecasts train together."""

from typing import Any

import numpy as np
import xarray as xr

from hybridcast.commands.inspection.archive import Archive
from hybridcast.commands.inspection.plan import MAX_TARGETS
from hybridcast.commands.inspection.survey import Survey, survey_files, with_choices
from hybridcast.commands.inspection.targets import is_measurement, is_response
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.data.forecasts.source import ForecastSource, shares_files
from hybridcast.data.roles import available
from hybridcast.data.sources import GRID, READERS, Source
from hybridcast.data.windows import WindowSpec
from hybridcast.io.forecasts.parts import ISSUE, LEAD, MEMBER, SITE
from hybridcast.io.forecasts.vocabulary import is_named_observed

# A variable counts as a forecast of the observations if its correlation with them exceeds this, and its values are of
# a similar size.
MIN_CORRELATION = 0.7
# An archive that decodes to more bytes than this is not decoded just to count the windows.
MAX_BYTES = 2**30


def survey_observations(data: DataSettings, archive: xr.Dataset) -> Survey | None:
    """Survey the observations, or return None if `data.path` is only the archive."""
    if data.targets or not shares_files(data):
        return survey_files(data)
    try:
        if READERS.get(data.source) != GRID:
            return survey_files(data)
        observed = [name for name in available(Source(data).read([])) if name not in archive]
        return survey_files(with_choices(data, {"targets": observed})) if observed else None
    except UserError:
        return None


class ArchivePlan:
    """The `data.*` keys (`choices`) under which the files train, with `notes` on why. It raises if there are none."""

    def __init__(self, given: DataSettings, archive: Archive, survey: Survey) -> None:
        self.given, self.survey = given, survey
        self.choices, self.notes = archive.choices | survey.choices, list(archive.notes)
        self.splits: dict[str, tuple[np.ndarray, int]] = {}  # Each split's rows, and its number of windows.
        if not (given.targets or given.diagnostics):
            self._choose_roles(archive.tidy)
            self.survey = survey_files(self.data)
        self.archive = ForecastSource(self.data).read()
        self.post_processes = any(name in self.archive for name in self.data.targets)
        self.cache_bytes = 4 * sum(each.size for each in (*self.archive.values(), *survey.tidy.values()))
        if self.cache_bytes <= MAX_BYTES:
            self._choose_window()

    @property
    def data(self) -> DataSettings:
        return with_choices(self.given, self.choices)

    def _choose_roles(self, archive: xr.Dataset) -> None:
        """Predict an observed response to the weather, such as flow, or else correct the forecasts themselves."""
        data, tidy = self.data, self.survey.tidy
        changing = [name for name, each in self.survey.variables.items() if each.changes]
        observed = [name for name in changing if is_measurement(name, tidy[name].attrs) and name not in data.inputs]
        if named := [name for name in observed if is_named_observed(name) and name not in data.forcings]:
            # In the archive's own table, its other columns pass for observations too.
            observed = [name for name in observed if name in named or name not in archive]
        source = ForecastSource(with_choices(data, {"targets": observed, "forcings": []}))
        forecast = [name for name in observed if name in source.pairs()]
        unpaired = [] if forecast else named or (observed if len(observed) == 1 else [])
        for name in unpaired:
            if alike := _alike(archive, tidy[name]):
                forecast.append(name)
                self.choices.setdefault("forecasts.names", {})[name] = alike
                self.notes.append(f"By the values, what forecasts {name} is {listing(alike)}.")
        if not forecast:
            raise UserError(
                f"No forecast is named as one of the observations, {listing(observed)}. Name what to predict in "
                "data.targets, any weather that drives it in data.forcings, and the archive's variable for one of "
                f"those as in data.forecasts.names.{next(iter(observed), 'NAME')}={next(iter(archive))}."
            )
        responses = [name for name in observed if is_response(name, tidy[name].attrs)]
        if responses and not set(responses) & set(forecast):
            self.choices |= {"targets": responses[:MAX_TARGETS], "forcings": data.forcings or forecast}
            self.notes.append(
                f"The command forecasts {listing(responses)} from the forecasts of {listing(forecast)}. To correct "
                "those forecasts instead, name what they forecast in data.targets."
            )
        else:
            self.choices["targets"] = [name for name in forecast if name not in data.forcings]
            self.notes.append(
                f"The command corrects the forecasts of {listing(forecast)}. To forecast something else with their "
                "help, name that in data.targets, and these in data.forcings."
            )

    def _choose_window(self) -> None:
        """Keep the given history if it leaves each split some windows, and else take the longest shorter one."""
        # These imports bring in torch, which `inspect` otherwise doesn't need.
        from hybridcast.data.cache import cached_store
        from hybridcast.data.datamodule import observed_windows
        from hybridcast.data.forecasts.coverage import has_forecast_weather, reached_windows
        from hybridcast.data.forecasts.splits import archive_period
        from hybridcast.data.splits import assign_splits, rows_of, windows_by_split

        given = self.data
        assert given.history is not None
        for history in (given.history >> halvings for halvings in range(given.history.bit_length())):
            data = with_choices(given, {"history": history})
            store = cached_store(Source(data), Source(data).located())
            assert store.forecasts is not None
            horizon = data.horizon or store.forecasts.reach
            data = with_choices(data, {"horizon": horizon})
            self.index, self.window = store.index, WindowSpec.of(data, store.index.domain)
            segments = assign_splits(self.index, data, archive_period(store, horizon))
            observed = (
                ~np.isnan(store.values).all(axis=1) if self.index.domain.keeps_empty_steps else self.index.present
            )
            try:
                found = windows_by_split(self.index, segments, self.window, horizon, data.start_hours)
                for split, windows in found.items():
                    windows = observed_windows(store, windows, key := f"data.split.{split}")
                    if has_forecast_weather(store, windows, split) and (self.post_processes or split != "train"):
                        windows = reached_windows(store, windows, key, quietly=True)
                    self.splits[split] = rows_of(self.index, segments, split) & observed, len(windows)
            except UserError as error:
                last_error = error
                continue
            if given.horizon is None and horizon > 1:
                self.choices["horizon"] = horizon
            if history < given.history:
                self.choices["history"] = history
                self.notes.append(f"The record is too short or too broken for data.history={given.history}.")
            return
        raise last_error


def _alike(archive: xr.Dataset, observed: xr.DataArray) -> list[str]:
    """List the archive's variables whose first lead follows the observations at sites closely."""
    if SITE not in archive.dims:
        return []
    first = archive.isel({LEAD: 0}).load()
    first = first.mean(MEMBER) if MEMBER in first.dims else first
    first = first.assign_coords({ISSUE: first[ISSUE] + first[LEAD]}).rename({ISSUE: "time"})
    if first.sizes[SITE] == observed.sizes[SITE] == 1:
        first = first.assign_coords({SITE: observed[SITE]})
    forecasts, truth = xr.align(first, observed)
    errors: dict[Any, float] = {}
    for name, each in forecasts.items():
        if name != observed.name and truth.size and each.std() > 0 and xr.corr(each, truth) > MIN_CORRELATION:
            errors[name] = float(np.sqrt(((each - truth) ** 2).mean()))
    best = min(errors.values(), default=np.inf)
    return [name for name, error in errors.items() if error < min(1.25 * best, 1.5 * float(truth.std()))]
