"""The evaluation of a model of maps at stations, against their own observations or the interpolated maps."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, listing
from hybridcast.core.score_rows import MEDIAN
from hybridcast.core.station_settings import Files, ScoredStationSettings
from hybridcast.data.event_levels import event_levels
from hybridcast.data.roles import Roles, by_level
from hybridcast.data.scaling import fill_forward
from hybridcast.data.site_groups import POSITION
from hybridcast.data.store import ArrayStore, Index, scratch_array
from hybridcast.data.windows import Windows
from hybridcast.evaluation.base import Evaluation, ScoringOptions
from hybridcast.evaluation.observations import Observations
from hybridcast.evaluation.table import Predictions, ScoredBatch, ScoreTable
from hybridcast.evaluation.weather import OBSERVED_WEATHER, WeatherLabel
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.inputs import Inputs
from hybridcast.inference.stations import StationInterpolation, go_to_stations, naming_keys_of, rebuilt
from hybridcast.inference.weather import Weather
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
OWN_PERSISTENCE = "station_persistence"
E = TypeVar("E", bound=Evaluation)


class AtStations(Model):
    """A model of maps, presented as a model of sites so that it can be scored and reported at stations.

    `channels` are the positions of the targets that are scored.
    """

    def __init__(self, model: Model, channels: list[int]) -> None:
        self.model, self.settings, self.distribution_axis = model, model.settings, model.distribution_axis
        info, targets = model.info, tuple(model.info.roles.targets[channel] for channel in channels)
        roles = replace(
            info.roles, targets=targets, diagnostics=tuple(name for name in targets if name in info.roles.diagnostics)
        )
        climatology = replace(info.climatology, mean=info.climatology.mean[:, channels])
        self.info = replace(info, domain=Site(), roles=roles, climatology=climatology)

    @property
    def tasks(self) -> list[WindowTask]:
        return self.model.tasks


class StationEvaluation(WindowEvaluation):
    """An evaluation that interpolates each prediction of the evaluation `maps` to stations, and scores it there.

    Its store holds each station's truth, for the times that the maps' windows cover.
    """

    def __init__(self, maps: WindowEvaluation, stations: StationInterpolation, observed: Observations | None) -> None:
        self.maps, self.stations, self.is_observed = maps, stations, observed is not None
        self.channels = [stations.targets.index(name) for name in (observed.names if observed else stations.targets)]
        self.task, self.split, self.baselines = AtStations(maps.task, self.channels), maps.split, maps.baselines
        self.rows = np.arange(maps.windows.first.min(), maps.windows.end.max())
        self.store = self._store(observed)
        self.windows = self._at_stations(maps.windows)
        thresholds = by_level(maps.table.data.thresholds, stations.targets)
        thresholds = {name: each for name, each in thresholds.items() if name in self.task.info.roles.targets}
        data = maps.table.data.model_copy(update={"thresholds": thresholds, "indices": {}})
        self.table = ScoreTable(self.task.info, self.store.index, self.windows, self.split, data)
        truth = "The truth is the maps, interpolated in the same way, and no station's own observation."
        if self.is_observed:
            truth = "The truth is the stations' own observations. The baselines are those of the maps"
            truth += f", but for {OWN_PERSISTENCE}, which repeats a station's last value." if self._persists else "."
        self.caveats = [*maps.caveats, f"{stations.description} {truth}"]

    @property
    def weather(self) -> Weather:
        return self.maps.weather

    @property
    def label(self) -> WeatherLabel:
        return self.maps.label

    @property
    def _persists(self) -> bool:
        return self.is_observed and self.windows.spec.horizon > 0

    def _store(self, observed: Observations | None) -> ArrayStore:
        """Make the store of the truth. With several trajectories, each gives each station a series of its own."""
        maps, places, targets = self.maps.store, self.stations.places, self.task.info.roles.targets
        index, ids = maps.index, places.ids
        if MEDIAN in ids:
            raise UserError(f"A point is called {MEDIAN}, which in scores.csv means the median over them. Rename it.")
        values = scratch_array(
            (len(ids), len(self.rows), len(targets)), self.maps.table.data.open_cache(), "The series"
        )
        for rows in maps.blocks(self.rows):
            block = self.stations.values(torch.from_numpy(maps.values[rows, : len(self.stations.targets)]))
            values[:, rows - self.rows[0]] = block[:, self.channels].permute(2, 0, 1).numpy()
        if observed is not None:
            self._observe(values, observed)
        records, record_of = np.unique(index.site_of[self.rows], return_inverse=True)
        labels = [f" ({index.sites[each]})" for each in records] if len(records) > 1 else [""]
        of_stations = Index(
            roles=Roles(targets, statics=tuple(POSITION)),
            attributes=index.attributes,
            time_axis=index.time_axis,
            domain=Site(),
            sites=tuple(f"{station}{label}" for station in ids for label in labels),
            synthetic=index.synthetic,
            statics=np.c_[places.north, places.east].repeat(len(labels), axis=0),
            times=np.tile(index.times[self.rows], len(ids)),
            site_of=(len(labels) * np.arange(len(ids))[:, None] + record_of).ravel(),
            present=np.tile(index.present[self.rows], len(ids)),
        )
        return ArrayStore.in_memory(of_stations, values.reshape(-1, len(targets)), maps.folder)

    def _observe(self, values: np.ndarray, observations: Observations) -> None:
        """Put the observations in the place of the maps' (station, row, target) values."""
        maps, ids, index = self.maps, self.stations.places.ids, self.maps.store.index
        with naming_keys_of("observations"):
            for channel, name in enumerate(observations.names):
                values[:, :, channel] = observations.at(name, index.times[self.rows], values[:, :, channel])
        scored = maps.windows.scored_rows(len(index.times))
        if not (has_values := np.isfinite(values[:, scored[self.rows]]).any(axis=(1, 2))).any():
            raise UserError(
                f"The observations have no value at the times that are scored, which are {index.period(scored)} in "
                f"steps of {index.time_axis.span()}. Check their period and zone, or give other maps as data.path."
            )
        if not has_values.all():
            log.warning(f"These points have no observation at the times that are scored: {listing(ids[~has_values])}.")

    def _at_stations(self, windows: Windows) -> Windows:
        """Repeat windows of the maps for one station after the other."""
        offsets = len(self.rows) * np.arange(len(self.stations.places.ids))[:, None] - self.rows[0]
        first, begin, end = ((offsets + each).ravel() for each in (windows.first, windows.begin, windows.end))
        return Windows(windows.spec, first, begin, end)

    def batches(self) -> Iterator[tuple[ScoredBatch, Predictions]]:
        levels, scored = event_levels(self.store, self.windows, self.task.info, self.table.data), 0
        for batch, of_maps in self.maps.batches():
            windows, missing = self._at_stations(batch.windows), batch.truth.isnan()
            if self.is_observed:
                truth = torch.from_numpy(self.store.values.take(windows.future_rows, axis=0, mode="clip"))
            else:  # Forecasts and truth are then made of the same cells.
                truth = self._by_station(self.stations.values(batch.truth))
                of_maps = {name: _changed(each, _masking(missing)) for name, each in of_maps.items()}
            predictions = {
                name: _changed(self.stations.prediction(each), self._by_station) for name, each in of_maps.items()
            }
            if self._persists:
                predictions[OWN_PERSISTENCE] = self._own_persistence(windows, predictions["persistence"])
            # A station is not scored where its own cell is not, as in a margin or a prescribed boundary.
            unscored = self._by_station(torch.from_numpy(self.stations.nearest(missing.numpy()) > 0))
            for each in predictions.values():
                unscored = unscored | each.values.isnan()
            truth = truth.masked_fill(unscored, torch.nan)
            scored += int(truth.isfinite().sum())
            yield ScoredBatch(windows, truth, levels), predictions
        if not scored:
            raise UserError("No point lies in the cells that are scored. Widen data.region, or lower the margin.")

    def _by_station(self, values: Tensor) -> Tensor:
        """Turn (..., batch, time, target, station) values into (..., station × batch, time, scored target) ones."""
        return values.movedim(-1, -4).flatten(-4, -3)[..., self.channels]

    def _own_persistence(self, windows: Windows, of_maps: Prediction) -> Prediction:
        """Repeat each station's last observation. Where its history has none, the maps' persistence stands in."""
        last = fill_forward(torch.from_numpy(self.store.values[windows.rows[:, : windows.spec.past]]))[:, -1:]
        return Prediction(torch.where(last.isnan(), of_maps.values, last))

    def with_observed_weather(self) -> Self:
        other = copy.copy(self)
        other.maps, split = self.maps.with_observed_weather(), f"{self.split}_{OBSERVED_WEATHER}"
        other.table = ScoreTable(self.task.info, self.store.index, self.windows, split, self.table.data)
        return other


def _masking(missing: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda values: torch.where(missing, torch.nan, values)


def _changed(prediction: Prediction, change: Callable[[Tensor], Tensor]) -> Prediction:
    """Apply a change of layout or a mask to all the values of a prediction."""
    spread = prediction.distribution
    if isinstance(spread, Gaussian):
        spread = Gaussian(change(spread.centre), change(spread.deviation.expand_as(spread.centre)))
    elif spread:
        spread = rebuilt(spread, change(prediction.realizations))
    parts = {name: _changed(each, change) for name, each in prediction.parts.items()}
    return Prediction(change(prediction.values), spread, parts=parts)


@contextmanager
def evaluation_of(
    kind: type[E], inputs: Inputs, scoring: ScoringOptions, settings: ScoredStationSettings
) -> Iterator[E | StationEvaluation]:
    """Prepare an evaluation of this kind, and move it to the stations that the settings name, if they name any."""
    stations_in = go_to_stations(inputs, settings)
    with kind.of_inputs(inputs, scoring) as evaluation:
        if stations_in is None:
            yield evaluation
            return
        assert isinstance(evaluation, WindowEvaluation)
        stations, observed = stations_in(evaluation.store), settings.observations
        if not observed.path and (stations.places.has_series or observed.options):
            observed = Files(**settings.points.model_dump() | observed.options)
        with naming_keys_of("observations"):
            of_maps = evaluation.task.info, evaluation.store.index, inputs.settings
            observations = Observations(observed, stations.places.ids, *of_maps) if observed.path else None
        yield StationEvaluation(evaluation, stations, observations)
