"""The files of `data.forecasts`, read as the tidy archive under the run's names."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import Undecided, UserError, listing, prefixed
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.reading_rules import ReadingRules
from hybridcast.core.registry import checked
from hybridcast.data.forecasts.totals import as_lead_totals, note_unknown_totals
from hybridcast.data.regridding.routes import Routes, Variable
from hybridcast.data.roles import SOURCE_NAME
from hybridcast.io.containers import closing_files
from hybridcast.io.forecasts import pairing
from hybridcast.io.forecasts.archive import READING_KEYS, read_parts
from hybridcast.io.forecasts.observed import is_among
from hybridcast.io.forecasts.parts import LEAD, Part, by_name, join, members_of
from hybridcast.io.forecasts.timing import MIN_REPEATED
from hybridcast.io.forecasts.vocabulary import is_named_forecast, is_named_moment, is_named_observed
from hybridcast.io.maps.geometry import FileGrid
from hybridcast.io.paths import absolute, fingerprint

log = logging.getLogger(__name__)
# These keys of `data` hold for any archive, and the others only for one that is among the files of `data.path`.
SHARED_KEYS = ("region", "site_id", "max_unpacked_gb")
# The archive's attribute that lists all its variables, also those that were not read.
AVAILABLE = "available"
# The archive's attribute that lists the variables which nothing tells from the observations in their file.
UNMARKED = "unmarked"


def shares_files(data: DataSettings) -> bool:
    """Tell whether the archive is among the files of `data.path`."""
    paths = absolute(data.forecasts.path) if data.forecasts else []
    return not set(paths).isdisjoint(absolute(data.path)) or any(is_among(path, data.path) for path in paths)


def with_own_forecasts(data: DataSettings, trained: DataSettings) -> DataSettings:
    """Take new files for their own archive, if they hold forecasts and training's files were theirs."""
    if not (data.forecasts and data.path and shares_files(trained)):
        return data
    own = data.model_copy(update={"forecasts": data.forecasts.model_copy(update={"path": data.path})})
    try:
        with closing_files():
            return own if ForecastSource(own).pairs() else data
    except UserError:
        return data


def located_forecasts(data: DataSettings) -> ForecastSettings:
    """Return `data.forecasts` with absolute paths and, if it is among the run's files, the keys that read those."""
    assert data.forecasts is not None
    paths = absolute(data.forecasts.path)
    keys = READING_KEYS.keys() - {*SHARED_KEYS, "select"} if shares_files(data) else set()
    given = {key: value for key, value in data.options.items() if key in keys and value not in (None, {}, "utf-8")}
    return data.forecasts.model_copy(update=given | data.forecasts.options | {"path": paths})


@contextmanager
def naming_forecast_keys() -> Iterator[None]:
    """Make the messages of the shared readers name the keys under `data.forecasts`."""
    try:
        yield
    except UserError as error:
        keys = "|".join(["path", *READING_KEYS.keys() - set(SHARED_KEYS)])
        message = re.sub(rf"\bdata\.(?=(?:{keys})\b)", "data.forecasts.", str(error))
        raise Undecided(message, error.choice) if isinstance(error, Undecided) else UserError(message) from error


def _has_one_lead(parts: Sequence[Part]) -> bool:
    return len({lead for part in parts for lead in part.labels[LEAD].values}) == 1


class ForecastSource:
    """The archive that `data.forecasts` names. Call `read` within `closing_files`, since it returns lazy values.

    Given `routes`, its maps are brought onto their grid.
    """

    def __init__(self, data: DataSettings, routes: Routes | None = None) -> None:
        self.data, self.settings, self.routes = data, located_forecasts(data), routes
        self.paths = self.settings.path
        shared = {key: data.options[key] for key in SHARED_KEYS if data.options.get(key) is not None}
        options = shared | self.settings.options
        if routes:  # Regridding needs the cells just beyond a region.
            options.pop("region", None)
        self.reading = checked("data.forecasts.", options, READING_KEYS, siblings=ForecastSettings.model_fields)

    def fingerprint(self) -> str:
        """Return a text that changes whenever reading would give something else."""
        with naming_forecast_keys():
            files = fingerprint(self.paths)
        settings = self.settings.model_dump_json(include=ForecastSettings.READING)
        return f"{files} {settings} {sorted(self.reading.items())} {self._observed_names}"

    @property
    def _observed_names(self) -> list[str]:
        """The names that the files of `data.path` have for the run's variables."""
        data = self.data
        return [data.names.get(name, name) for name in (*data.targets, *data.diagnostics, *data.inputs, *data.forcings)]

    @cached_property
    def _contents(self) -> tuple[list[Part], dict[str, Any]]:
        rules = ReadingRules(origin=self.data.time_origin)
        with naming_forecast_keys(), rules.in_use(), self.data.open_cache().in_use():
            parts, attrs = read_parts(self.settings, self.reading)
        variables = by_name(parts)
        are_all_repeated = all(max(part.repeats for part in own) >= MIN_REPEATED for own in variables.values())
        forecasts = [
            part for own in variables.values() if not self._are_observed(own, are_all_repeated) for part in own
        ]
        if not forecasts:
            raise UserError(
                f"data.forecasts holds no forecasts, but only observations: {listing(variables) or 'none'}. If one of "
                "them is a forecast, say what of, as in data.forecasts.names.TARGET=NAME."
            )
        return forecasts, attrs

    def _are_observed(self, parts: Sequence[Part], are_all_repeated: bool) -> bool:
        """Tell whether one variable's parts hold observations, which must never pass for forecasts."""
        name, repeats = parts[0].name, max(part.repeats for part in parts)
        if any(name in others for others in self.settings.names.values()) or is_named_forecast(name):
            return False
        if is_named_observed(name):
            return True
        may_be_read = name in self._observed_names and not members_of(parts) and (_has_one_lead(parts) or repeats > 0)
        if (may_be_read or repeats >= MIN_REPEATED) and is_among(parts[0].file, self.data.path):
            return True
        if repeats >= MIN_REPEATED and (are_all_repeated or name in self.data.forcings):
            log.warning(
                f"In data.forecasts, {name} is the same at all leads, as observations or perfect forecasts are."
            )
            return False
        return repeats >= MIN_REPEATED

    def _is_unmarked(self, parts: Sequence[Part]) -> bool:
        """Tell whether a variable lies among the observations, with no leads, members or name of a forecast."""
        name = parts[0].attrs[SOURCE_NAME]
        is_marked = is_named_forecast(name) or is_named_moment(name) or members_of(parts) or not _has_one_lead(parts)
        return not is_marked and is_among(parts[0].file, self.data.path)

    def pairs(self, names: Collection[str] | None = None) -> dict[str, list[str]]:
        """Return the archive's variables that forecast each of the run's targets and forcings, or of the `names`."""
        parts, data = self._contents[0], self.data
        own = {part.name for part in parts}
        roles = (*data.targets, *data.diagnostics, *data.forcings)
        # A name that the archive has, as that of a further predictor, means that very variable.
        kept = {name: [name] for name in names or () if name in own and name not in roles}
        pairs = pairing.paired(
            parts, self.settings.names, [name for name in (*roles, *(names or ())) if name not in kept]
        )
        return kept | pairs

    def read(self, names: Collection[str] | None = None) -> xr.Dataset:
        """Read those of the named variables that the archive forecasts, or all. `attrs["available"]` lists all."""
        (parts, attrs), pairs = self._contents, self.pairs(names)
        note_unknown_totals(self.settings.accumulation, [*by_name(parts), *pairs])
        if found := [
            f"{' and '.join(others)} for {name}"
            for name, others in pairs.items()
            if others != [name] and name not in self.settings.names
        ]:
            log.info(f"The archive's forecasts are {listing(found)}. To choose others, set data.forecasts.names.")
        pooled = {other: name for name, others in pairs.items() for other in others if len(others) > 1}
        sourced = [replace(part, attrs={**part.attrs, SOURCE_NAME: pooled.get(part.name, part.name)}) for part in parts]
        parts = pairing.renamed(sourced, pairs)
        variables = by_name(parts)
        unmarked = [name for name, own in variables.items() if self._is_unmarked(own)]
        attrs = attrs | {AVAILABLE: list(variables), UNMARKED: unmarked}
        chosen = [
            part for part in parts if names is None or part.name in names or part.attrs.get(pairing.SPREAD_OF) in names
        ]
        if not chosen:
            return xr.Dataset(attrs=attrs)
        chosen = _regridded(chosen, self.routes) if self.routes else chosen
        with naming_forecast_keys():
            return as_lead_totals(join(chosen), self.settings.accumulation).assign_attrs(attrs)


def _regridded(parts: Sequence[Part], routes: Routes) -> list[Part]:
    """Bring the parts that are maps onto the routes' grid. Some may have had their cells already."""

    @cache
    def grid_for(name: str, source: FileGrid) -> FileGrid:
        attributes = next(part.attrs for part in parts if part.name == name)
        return routes.grid_for(Variable([name, attributes[SOURCE_NAME]], attributes), source)

    with prefixed("data.forecasts"):
        parts = [part.on(grid_for(part.name, part.grid)) if part.grid else part for part in parts]
    routes.announce("data.forecasts")
    return parts
