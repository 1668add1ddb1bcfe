"""The observations and the climatology that forecasts are drawn beside."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Domain, Grid, Places
from hybridcast.core.errors import UserError, listing
from hybridcast.core.periods import EXCERPT
from hybridcast.core.points import Points, Stations
from hybridcast.core.settings import parse
from hybridcast.core.time_axis import to_seconds
from hybridcast.data.anomalies import Anomalies
from hybridcast.data.cell_methods import unit_change
from hybridcast.data.decoding import holds_maps, native_time_axis, write_store
from hybridcast.data.info import DatasetInfo
from hybridcast.data.regridding.alignments import GivenGrid
from hybridcast.data.roles import Roles, available
from hybridcast.data.sources import Source
from hybridcast.data.statistics import Climatology
from hybridcast.data.store import ArrayStore
from hybridcast.data.totals import without_running_totals
from hybridcast.inference.assembly import NETWORK
from hybridcast.io.paths import as_paths
from hybridcast.io.recognition import recognise
from hybridcast.plot.forecasts import Forecasts, MapForecasts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Normals:
    """A climatology of the `targets` at the `sites`, and the words that say what it is."""

    climatology: Climatology
    targets: tuple[str, ...]
    sites: tuple[str, ...]
    description: str
    anomalies: Anomalies = field(default_factory=Anomalies)  # These variables' normals are their own fits.

    @classmethod
    def of_training(cls, info: DatasetInfo) -> "Normals":
        return cls(
            info.climatology, info.roles.targets, info.sites, "the training period's climatology", info.anomalies
        )

    @classmethod
    def of_store(cls, store: ArrayStore) -> "Normals":
        index = store.index
        first, last = (index.time_axis.format(time)[:10] for time in (index.times.min(), index.times.max()))
        climatology = Climatology.fit(store, index.present)
        return cls(climatology, index.roles.targets, index.sites, f"the climatology of {first} to {last}")


class Truth:
    """A store's values at the times and places of some forecasts, in their units. What it lacks is NaN."""

    def __init__(self, store: ArrayStore, forecasts: Forecasts, normals: Normals | None) -> None:
        self.store, self.index, self.forecasts, self.normals = store, store.index, forecasts, normals
        self.notify = cache(log.warning)
        self.positions: Sequence[np.ndarray] = ()
        if isinstance(forecasts, MapForecasts):
            self.positions = _positions(self.index.domain, forecasts.grid)

    def at(self, name: str, times: np.ndarray, site: str, cells: tuple[Any, ...]) -> np.ndarray:
        """Return the (time, *cells) observations. The `cells` index the forecast's maps."""
        index, (site, places) = self.index, self._located(site, cells)
        values = np.full((len(times), *index.domain.weights[places].shape), np.nan, np.float32)
        if name in index.roles.targets and site in index.sites:
            rows, ordinals = index.site_rows()[index.sites.index(site)], index.time_axis.ordinals
            found = pd.Index(ordinals(index.times[rows])).get_indexer(ordinals(times))
            for position in np.flatnonzero(found >= 0):
                values[position] = self.store.values[rows.start + found[position], index.roles.targets.index(name)][
                    places
                ]
        return self._converted(name, values)

    def normal(self, name: str, times: np.ndarray, site: str, cells: tuple[Any, ...]) -> np.ndarray:
        """Return the (time, *cells) climatology."""
        normals, index, (site, places) = self.normals, self.index, self._located(site, cells)
        if normals is None or name not in normals.targets or site not in index.sites:
            raise UserError(f"anomaly=true needs a climatology of {name}, which only observations of it give.")
        known_as = index.known_as[index.sites.index(site)]
        position = normals.sites.index(known_as) if known_as in normals.sites else -1
        if anomaly := normals.anomalies.variables.get(name):
            maps = (
                anomaly.climatology(np.array([position]), time[None, None], index.time_axis)[0, 0] for time in times
            )
            return self._converted(name, np.array([each[places] for each in maps]))
        chosen: Any = (..., normals.targets.index(name), *places)
        table, mean = normals.climatology.table[chosen][:, :, :, None], normals.climatology.mean[chosen][:, None]
        values, unseen = Climatology(table, mean).at(np.array([position]), index.time_axis.phases(times[None]))
        if unseen:
            self.notify("The climatology lacks this season or site, so the anomalies are from its overall mean.")
        return self._converted(name, values[0, :, 0])

    def _located(self, site: str, cells: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
        """Return the store's record that holds a forecast's site or `cells`, and the index that takes them from it."""
        if site and isinstance(stations := self.index.domain, Stations):
            return "", (0, stations.ids.index(site))
        return site, tuple(each[cells] for each in self.positions)

    def _converted(self, name: str, values: np.ndarray) -> np.ndarray:
        given = self.index.attributes.get(name, {}).get("units")
        wanted = self.forecasts.described(name).get("units")
        if not (given and wanted):
            return values
        if (change := unit_change(name, self.index.attributes[name], self.forecasts.described(name))) is None:
            raise UserError(f"data.path has {name} in {given}, and the forecast in {wanted}. Convert one.")
        return values * change.scale + change.offset


def _positions(domain: Domain, grid: Places) -> Sequence[np.ndarray]:
    """Return the row and the column in the truth's domain of each of a forecast's (y, x) cells."""
    if grid.matches(domain):
        return list(np.indices(grid.shape))
    if isinstance(domain, Points) and isinstance(grid, Points) and (found := domain.positions_of(grid)).min() >= 0:
        return [np.zeros(grid.shape, int), found[None]]
    if not isinstance(domain, Grid) or not isinstance(grid, Grid) or (block := domain.find(grid)) is None:
        raise UserError(f"The forecast has {grid}, and data.path has {domain}. Give files that hold its cells.")
    return np.meshgrid(*block, indexing="ij")


class TruthFiles:
    """The files that the `data.*` keys name beside a forecast file, at the forecast's time step."""

    def __init__(self, data: Mapping[str, Any], forecasts: Forecasts, names: Sequence[str]) -> None:
        paths = as_paths([str(path) for path in np.ravel(data["path"])])
        values = {"source": data.get("source") or recognise(paths), **data, "path": paths, "history": 1, "horizon": 1}
        values.setdefault("legacy_reading", False)
        values["as_points"] = isinstance(forecasts, MapForecasts) and NETWORK in forecasts.attributes
        values.pop("region", None)  # The forecast's cells are found in the whole grid.
        self.settings = parse(DataSettings, values, "data.")
        flags = [rule.flag for rule in self.settings.quality.values() if rule]
        regridding = None
        if isinstance(forecasts, MapForecasts) and isinstance(forecasts.grid, Grid):
            regridding = GivenGrid(self.settings, forecasts.grid, forecasts.layout, "the forecast's grid")
        self.tidy = Source(self.settings, regridding=regridding).read([*names, *flags])
        self.names = tuple(name for name in names if name in self.tidy and "time" in self.tidy[name].dims)
        if not self.names:
            raise UserError(
                f"data.path lacks {listing(names)}. It has {listing(available(self.tidy))}. To draw one of them as "
                f"the truth, add data.names.{names[0]}=NAME."
            )
        if (holds_maps(self.tidy) or self.settings.as_points) != isinstance(forecasts, MapForecasts):
            raise UserError("Of the forecast and data.path, one holds maps and the other sites. Give one kind.")
        self.native = native_time_axis(self.tidy, forecasts.time_axis)
        self.tidy = without_running_totals(self.tidy, self.names, self.settings.accumulation, self.native)
        self.times, calendar = to_seconds(self.tidy["time"].to_numpy())
        if calendar != forecasts.time_axis.calendar:
            raise UserError(
                f"data.path has the {calendar} calendar, and the forecast the {forecasts.time_axis.calendar} one. "
                "Convert one."
            )
        self.step = max(forecasts.time_axis, self.native, key=lambda axis: axis.duration)
        if not self.settings.step and self._is_finer(forecasts):
            self.settings = self.settings.model_copy(update={"step": self.step.setting})

    def _is_finer(self, forecasts: Forecasts) -> bool:
        """Tell whether to coarsen the files to the forecast's step.

        They are left as they are if the coarser steps would not fall on the forecast's times.
        """
        step = forecasts.time_axis
        if self.native.duration >= step.duration or not (forecasts.has_leads or len(forecasts.starts) > 1):
            return False
        offset = (self.times % step.duration).min() if holds_maps(self.tidy) else 0
        return bool(step.months or (forecasts.starts % step.duration == offset).all())

    @contextmanager
    def decoded(self, period: tuple[int, int] | None) -> Iterator[ArrayStore]:
        """Yield a store of a period, or of all times, which lasts for the block."""
        tidy = self.tidy
        if period:
            margin = self.step.duration  # A coarser step is made of the finer ones around it.
            first, stop = np.searchsorted(self.times, [period[0] - margin, period[1] + margin + 1])
            first = min(first, len(self.times) - 1)
            tidy = tidy.isel(time=slice(first, max(stop, first + 1))).assign_attrs({EXCERPT: "true"})
        cache = self.settings.open_cache()
        with cache.in_use(), cache.scratch() as folder:
            write_store(tidy, Roles(self.names), self.settings, self.native, folder)
            yield ArrayStore(folder)
