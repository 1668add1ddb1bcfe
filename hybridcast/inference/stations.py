"""Stations from maps: a model's predictions, interpolated to the places in a table."""

import copy
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Places, Site
from hybridcast.core.errors import UserError, counted, listing
from hybridcast.core.points import Stations
from hybridcast.core.reading_rules import ReadingRules
from hybridcast.core.registry import checked, keywords
from hybridcast.core.regridding.regridder import Regridder, to_points
from hybridcast.core.station_settings import LAPSE_RATE, StationSettings
from hybridcast.core.units import CF_SPELLINGS
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.regridding.alignments import GivenGrid
from hybridcast.data.regridding.methods import usual_method
from hybridcast.data.regridding.routes import Variable
from hybridcast.data.sources import Source
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.inference import matching
from hybridcast.inference.assembly import Assembly, site_coordinate
from hybridcast.inference.heights import HeightCorrection, find_orography
from hybridcast.inference.inputs import Inputs
from hybridcast.io.maps.destination import Destination
from hybridcast.io.maps.restore import LATITUDE, LONGITUDE
from hybridcast.io.reader import Reader
from hybridcast.io.sites import series
from hybridcast.io.sites.positions import Positions, read_positions
from hybridcast.scores.distributions import Distribution, Gaussian, Members, Quantiles
from hybridcast.tasks.model import Model, Prediction

log = logging.getLogger(__name__)
ELEVATION = {"standard_name": "surface_altitude", "long_name": "elevation", "units": "m"}
# The keys of the reader of series, which reads the points and their observations.
READING_KEYS = keywords(series.read, skip=2)


@contextmanager
def naming_keys_of(section: str) -> Iterator[None]:
    """Make the messages of the shared readers name the keys under a section, and not those under `data`."""
    try:
        yield
    except UserError as error:
        message = re.sub(r"\bdata\.(?=\w)", f"{section}.", str(error).replace("data.path", section))
        raise UserError(message if section in message else f"{section}: {message}") from error


def read_points(settings: StationSettings, info: DatasetInfo) -> Positions:
    """Read the places that the settings name, or refuse them for a model that predicts no maps."""
    files = settings.position_files
    section = "points" if files is settings.points else "observations"
    if not isinstance(info.domain, Places) or isinstance(info.domain, Stations):
        raise UserError(f"{section}= is for a model that predicts maps, and this one predicts {info.domain.noun}.")
    options = {key: value for key, value in files.options.items() if section == "points" or key in READING_KEYS}
    keys = checked(f"{section}.", options, READING_KEYS, siblings=["path"])
    with naming_keys_of(section), ReadingRules().in_use():
        places = read_positions(files.path, keys, info.domain.geographic)
    if settings.corrects_height and np.isnan(places.elevation).all():
        raise UserError(f"To correct for height, {listing(files.path)} needs a column elevation, in metres.")
    return places


class StationInterpolation:
    """The places that a model has values for, and the interpolation of its targets to them.

    `usable` marks the (target, station) pairs whose own cell is not masked. `read` reads more of the data's maps.
    """

    def __init__(
        self,
        places: Positions,
        settings: StationSettings,
        info: DatasetInfo,
        index: Index,
        data: DataSettings,
        read: Reader,
    ) -> None:
        assert isinstance(index.domain, Places)
        self.targets, self.domain = info.roles.targets, index.domain
        self.known = np.isfinite(info.climatology.mean[-1])
        cells = Destination.stored(index.domain, index.layout).grid.cells
        self.places = places = self._within(places, to_points(cells, places.north, places.east, "nearest"))
        by_method = {method: to_points(cells, places.north, places.east, method) for method in ("bilinear", "nearest")}
        self.nearest = by_method["nearest"]
        self.usable = self.nearest(self.known) > 0
        self.regridders = [by_method[_method(name, info.attributes[name], data)] for name in self.targets]
        self.correction: HeightCorrection | None = None
        self.description = f"Interpolated to {counted(len(places.ids), 'point')} from {index.domain}."
        if settings.corrects_height:
            name, ground = _orography(settings.orography, index, data, read)
            lapse_rate = LAPSE_RATE if settings.lapse_rate is None else settings.lapse_rate
            below = self.interpolated(np.broadcast_to(ground, self.known.shape))
            self.correction = HeightCorrection.of(info, below, places.elevation, lapse_rate)
            self.description += f" {self.correction.describe(self.targets, name)}"
            unknown = (np.isnan(places.elevation - below) & self.usable)[self.correction.channels].any(axis=0)
            if unknown.any():
                log.warning(f"For want of an elevation or of {name}, {listing(places.ids[unknown])} is not corrected.")
        log.info(self.description)

    def _within(self, places: Positions, nearest: Regridder) -> Positions:
        """Keep the places that lie on a cell with some value, and name the others."""
        unplaced = np.isnan(places.north + places.east)
        masked = nearest.reached & ~(nearest(self.known) > 0)
        reasons = {
            "have no position, and are left out": unplaced,
            f"lie outside the model's grid ({self.domain}), and are left out": ~nearest.reached & ~unplaced,
            "lie on masked cells, and are left out": masked.all(axis=0),
        }
        for name, own in zip(self.targets, masked, strict=True):
            reasons[f"lie on cells where {name} is masked, and get no value of it"] = own & ~masked.all(axis=0)
        notices = [
            f"These points {why}: {listing(places.ids[marks])}." for why, marks in reasons.items() if marks.any()
        ]
        if not (kept := nearest.reached & ~masked.all(axis=0)).any():
            raise UserError(f"No point can be given a value. {' '.join(notices)}")
        for notice in notices:
            log.warning(notice)
        return places.only(kept)

    def interpolated(self, maps: np.ndarray) -> np.ndarray:
        """Turn (..., target, y, x) maps into (..., target, station) values. Masked cells count for nothing."""
        values = []
        for channel, regridder in enumerate(self.regridders):
            rows, columns = np.unravel_index(regridder.used, regridder.source_shape)
            used = np.where(self.known[channel, rows, columns], maps[..., channel, rows, columns], np.nan)
            values.append(regridder.of_used(used))
        return np.where(self.usable, np.stack(values, axis=-2), np.float32(np.nan))

    def values(self, maps: Tensor, centre: Tensor | None = None) -> Tensor:
        """Interpolate (..., target, y, x) maps, and correct them for height. For members, also give their `centre`."""
        values = self.interpolated(maps.numpy())
        if self.correction:
            values = self.correction(values, values if centre is None else self.interpolated(centre.numpy()))
        return torch.from_numpy(values)

    def prediction(self, maps: Prediction) -> Prediction:
        """Turn a prediction of maps into one on (batch, time, target, station)."""
        parts = {name: self.prediction(each) for name, each in maps.parts.items()}
        return Prediction(self.values(maps.values), self._distribution(maps), parts=parts)

    def _distribution(self, maps: Prediction) -> Distribution | None:
        """Interpolate each member, each quantile, or the mean and the deviation."""
        spread = maps.distribution
        if isinstance(spread, Gaussian):
            deviation = self.interpolated(spread.deviation.expand_as(spread.centre).numpy())
            return Gaussian(self.values(spread.centre), torch.from_numpy(deviation))
        return rebuilt(spread, self.values(maps.realizations, maps.values)) if spread else None


def rebuilt(distribution: Distribution, realizations: Tensor) -> Distribution:
    """Return a distribution of the same kind with other members or quantiles."""
    if isinstance(distribution, Quantiles):
        return type(distribution)(realizations, distribution.levels)
    assert isinstance(distribution, Members)
    return type(distribution)(realizations)


def _method(name: str, attributes: Mapping[str, str], data: DataSettings) -> Any:
    """Choose the nearest cell for what can't be averaged, or where `data.regrid` says so."""
    usual = usual_method(name, attributes, finer=1)
    method = Variable([name], attributes).stated_method(data.regrid, usual) or usual
    return "nearest" if method in ("nearest", "commonest") else "bilinear"


def _orography(setting: str | None, index: Index, data: DataSettings, read: Reader) -> tuple[str, np.ndarray]:
    if setting is None or not (path := Path(setting).expanduser()).exists():
        return find_orography(index, read, setting, is_alone=False)
    assert isinstance(index.domain, Places)
    own = DataSettings(source="grid", path=[str(path)], history=1, horizon=0, legacy_reading=False, cache=data.cache)
    regridding = GivenGrid.for_files("orography", data, index.domain, index.layout, "the model's grid")
    with naming_keys_of("orography"):
        return find_orography(index, Source(own, regridding=regridding).read_path, None, is_alone=True)


@dataclass(frozen=True)
class _AllStations(Site):
    """Some stations as the places of one record, which are written side by side."""

    count: int
    dims = ("site",)  # type: ignore[assignment]

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.count, np.float32)

    def record_sizes(self, sites: int) -> dict[str, int]:
        return {}


class StationAssembly(Assembly):
    """The forecast of some windows at the stations. No map is kept."""

    def __init__(
        self, stations: StationInterpolation, task: Model, store: ArrayStore, windows: Windows, horizon: int
    ) -> None:
        self.stations, store = stations, copy.copy(store)
        store.index = replace(store.index, domain=_AllStations(len(stations.places.ids)))
        super().__init__(task, store, windows, horizon)

    def add(self, model: Model, batch: Batch, prediction: Prediction) -> None:
        super().add(model, batch, self.stations.prediction(replace(prediction, parts={})))

    def with_places(self, dataset: xr.Dataset, tidy: xr.Dataset, renamed: Collection[str]) -> xr.Dataset:
        places, geographic = self.stations.places, self.stations.domain.geographic
        north, east = self.stations.domain.coordinates
        coords = {
            "site": site_coordinate(places.ids),
            north: ("site", places.north, LATITUDE if geographic else {"long_name": north}),
            east: ("site", places.east, LONGITUDE if geographic else {"long_name": east}),
        }
        if np.isfinite(places.elevation).any():
            coords["elevation"] = "site", places.elevation, ELEVATION
        for variable in dataset.data_vars.values():
            if "units" in variable.attrs:
                variable.attrs["units"] = CF_SPELLINGS.get(variable.attrs["units"], variable.attrs["units"])
        return dataset.assign_coords(coords).assign_attrs(comment=self.stations.description)


def go_to_stations(
    inputs: Inputs, settings: StationSettings, features: Sequence[int] | None = None
) -> Callable[[ArrayStore], StationInterpolation] | None:
    """Make the inputs predict at the settings' points, if any. Return a function that builds the interpolation."""
    if not settings.position_files.path:
        return None
    if not isinstance(inputs.task, Model):
        raise UserError("points= is for a model that predicts maps. Leave it out.")
    if features is not None:
        raise UserError("features are those of the maps, and have no place at points=. Give one of the two.")
    places = read_points(settings, inputs.task.info)

    def stations(store: ArrayStore) -> StationInterpolation:
        info, data = inputs.task.info, inputs.settings
        read = matching.reader(inputs.data, data, True, matching.onto_model(data, info))
        return StationInterpolation(places, settings, info, store.index, data, read)

    inputs.gives_maps = False
    inputs.assembly = lambda task, store, *windows: StationAssembly(stations(store), task, store, *windows)
    return stations
