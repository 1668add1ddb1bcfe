"""Maps or sites, read and matched for a trained model of them."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.box_settings import named_boxes
from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.points import Stations
from hybridcast.core.record import same_data
from hybridcast.core.settings import parse
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.cache import cached_store
from hybridcast.data.coverage import log_filling, log_summary
from hybridcast.data.datamodule import observed_windows
from hybridcast.data.decoding import holds_maps, write_store
from hybridcast.data.forecasts.coverage import reached_windows
from hybridcast.data.forecasts.pairing import paired_with_forecasts, scratch_folders
from hybridcast.data.forecasts.plausibility import note_other_members, note_other_units
from hybridcast.data.forecasts.source import with_own_forecasts
from hybridcast.data.indices import smoothing_steps
from hybridcast.data.info import DatasetInfo
from hybridcast.data.pairing import SeriesSource, map_settings, paired_with_maps
from hybridcast.data.regridding.alignments import REGRIDDED
from hybridcast.data.roles import COARSE, KEYS, USTAR_VARIABLES, by_level, names_to_read
from hybridcast.data.screening import recorded_warnings
from hybridcast.data.sources import GRID, READERS, SERIES, Source
from hybridcast.data.splits import held_out_windows, rows_of
from hybridcast.data.store import MAPS, ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.inference import matching
from hybridcast.inference.ages import note_ages
from hybridcast.inference.applicability import with_sites_marked
from hybridcast.inference.assembly import assemble
from hybridcast.inference.bridging import up_to_newest_run, with_estimated_targets
from hybridcast.inference.continuation import Continuation, File, FreshStart
from hybridcast.inference.inputs import FILES_OF_TRAINING, Inputs
from hybridcast.inference.notices import note_far_values, note_stated_site, recognise_sites, seen_state
from hybridcast.inference.relocation import on_points_of
from hybridcast.inference.starts import Starts, choose_windows, needed_maps, parse_starts
from hybridcast.inference.upscaling import required_roles, upscale
from hybridcast.io.paths import as_paths
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
# These settings are part of the model. The others say how to read files, and may change with the files.
TRAINED = (
    *KEYS,
    *("history", "horizon", "warmup", "transform", "anomalies", "bounds", "direct"),
    *("rim", "calendar", "identify_sites", "as_points", "split", "tile", "grid", "categories"),
)
# These settings don't affect the decoded data.
INCIDENTAL = {*CACHE_KEYS, "workers", "batch_size", "start_hours", "thresholds", "regions", "published"}


def _merged(stored: dict[str, Any], given: dict[str, Any], deeply: bool) -> dict[str, Any]:
    """Override a section's entries and, if `deeply`, only the given entries of the mappings within it."""
    inner = [key for key in given if deeply and isinstance(given[key], dict) and isinstance(stored.get(key), dict)]
    return stored | given | {key: stored[key] | given[key] for key in inner}


def _refuse_other_series(settings: DataSettings, trained: DataSettings, info: DatasetInfo) -> None:
    """Refuse a change to an index that the model uses, or to `data.series.own_past`."""
    for name in (*info.roles.names, *info.source.roles.names):
        if settings.box_means.get(name) != trained.box_means.get(name):
            raise UserError(f"data.indices.{name} can't change after training, since the model uses that variable.")
    if settings.hides_own_past != trained.hides_own_past:
        raise UserError("data.series.own_past can't change after training. Give new files as data.series.path.")


class WindowInputs(Inputs):
    """The inputs of a task that cuts its data into windows of time."""

    task: Model
    _states = FreshStart()

    def __init__(self, task: Model, data: Any, options: Mapping[str, Any], fingerprint: str | None = None) -> None:
        super().__init__(task, data, options, fingerprint)
        if data is not None and not isinstance(data, xr.Dataset):
            note_stated_site(self.settings, task.settings.data, options)
        self._upscales = _is_of_sites(task) and READERS.get(self.settings.source) == GRID
        self._cache = self.settings.open_cache()
        self._trained = task
        self.gives_maps = not isinstance(task.info.domain, Site | Stations) or self._upscales
        self._needed = _needed_targets(task.info)
        self._post_processed = {name: each.attributes for name, each in task.info.forecasts.items()}

    @classmethod
    def table_options(cls, task: Model) -> dict[str, Any]:
        if task.info.emulates:
            return {}
        if not _reads_sites(task):
            raise UserError("This model takes maps, and a DataFrame is read as sites. Give an xarray Dataset.")
        return {} if READERS.get(task.settings.data.source) == SERIES else {"source": "series"}

    def settings_for(self, data: Any, options: dict[str, Any]) -> DataSettings:
        if _is_of_sites(self.task) and data is not None and "source" not in options and matching.are_maps(data):
            options["source"] = "grid"
        if fixed := [f"data.{key}" for key in options if key in TRAINED]:
            raise UserError(
                f"{listing(fixed)} can't change after training. To go further, predict and evaluate take horizon=."
            )
        trained, info = self.task.settings.data, self.task.info
        # The roles are spelled out, so that a default such as every map means those of training, not of new files.
        stored: dict[str, Any] = trained.model_dump(exclude=set(CACHE_KEYS)) | info.roles.as_keys()
        if MAPS in info.paired:
            stored["inputs"] = list(info.source.roles.names)
        stored["coarsen"] = info.coarsening(trained)
        if options.get("source", trained.source) != trained.source:
            stored = {key: value for key, value in stored.items() if key not in (*trained.options, "names")}
        if data is not None:
            stored["legends"] = {}  # Other files may number their classes otherwise.
            stored.pop("sites", None)  # New files are used whole, not for the sites of training alone.
            stored["path"] = [] if isinstance(data, xr.Dataset) else as_paths(data)
        if isinstance(options.get("forecasts"), str | os.PathLike | list | tuple):
            options["forecasts"] = {"path": as_paths(options["forecasts"])}
        for key, value in options.items():
            if key in ("indices", "regions"):
                value = value if isinstance(value, dict) else named_boxes(value)
            merges = isinstance(value, dict) and isinstance(stored.get(key), dict) and key != "coarse"
            stored[key] = _merged(stored[key], value, deeply=key == "forecasts") if merges else value
        settings = parse(DataSettings, stored, "data.")
        if data is not None and "path" not in (options.get("forecasts") or {}):
            settings = with_own_forecasts(settings, trained)
        _refuse_other_series(settings, trained, info)
        known = [*info.source.roles.names, *(name.removeprefix(COARSE) for name in info.source.roles.names)]
        known += USTAR_VARIABLES if settings.ustar_threshold is not None else ()
        new_names = {name: other for name, other in settings.names.items() if name not in trained.names}
        for key, given in (("names", new_names), ("legends", settings.legends)):
            for name in by_level(given, known):
                if name not in known:
                    raise UserError(f"data.{key}.{name}: the model has no such variable. {did_you_mean(name, known)}")
        return settings

    @property
    def paths(self) -> list[str]:
        source = Source(self.settings)
        series = source.data.series.path if source.data.series else []
        forecasts = source.data.forecasts.path if source.data.forecasts else []
        return [*source.data.path, *series, *forecasts, *source.coarse_paths, *source.side_files.values()]

    def carry_states(self, states: File, save_states: File) -> None:
        if states or save_states:
            if self._upscales:
                raise UserError("States are saved for sites, and not for the cells of a map.")
            self._states = Continuation(self.task, states, save_states)

    @contextmanager
    def prediction(
        self, starts: Starts = "last", horizon: int | None = None, features: Sequence[int] | None = None
    ) -> Iterator[xr.Dataset]:
        with self.prediction_and_store(starts, horizon, features) as (forecast, _):
            yield forecast

    @contextmanager
    def prediction_and_store(
        self, starts: Starts, horizon: int | None, features: Sequence[int] | None = None
    ) -> Iterator[tuple[xr.Dataset, ArrayStore | None]]:
        """Yield the prediction, and the store that holds any observations of it. Maps of a site model have none."""
        info, data, settings = self.task.info, self.data, self.settings
        if horizon is None:
            horizon = info.window.future
        elif "lead_time" not in info.window.output_dims:
            raise UserError(f"horizon={horizon}: this model simulates each step from its forcings. Leave horizon out.")
        window = self.task.window_for(horizon)
        starts = parse_starts(starts)
        if self._upscales:
            if features is not None:
                raise UserError("features are written for sites, and not for the cells of a map.")
            maps = matching.reader(data, settings, maps=True)(required_roles(self.task).names)
            with self._cache.in_use(), self._cache.scratch() as folder:
                yield upscale(self.task, maps, settings, starts, horizon, folder), None
            return
        if info.prescribed_indices:
            log.warning(info.prescribed_indices)
        dataset, native = self._read(needs_targets=False, horizon=min(horizon, window.horizon))
        size = 4 * horizon * len(info.roles.targets) * info.domain.weights.size
        self._cache.require(size, f"A forecast of horizon={horizon}")
        if holds_maps(dataset):
            smoothing = smoothing_steps(settings, info.time_axis) if MAPS in info.paired else 0
            dataset = needed_maps(dataset, info.source, native, replace(window, past=window.past + smoothing), starts)
        with self._store(dataset, native, needs_targets=False) as store:
            windows = self._states.new_windows(store.index, choose_windows(store, window, starts, horizon))
            seen, ages = store, {}
            if starts == "last":
                seen, ages = with_estimated_targets(self.task, store, windows), note_ages(store, windows)
            forecast = assemble(
                self.task, seen, windows, horizon, dataset, features, (), self._states.saved, self.assembly
            )
            forecast = with_sites_marked(forecast, info, seen, windows)
            self._states.take_states(store, windows)
            regridded = {key: text for key, text in dataset.attrs.items() if key == REGRIDDED}
            yield forecast.assign_attrs(ages | regridded), store
            self._states.save_states()

    @contextmanager
    def scored_windows(self) -> Iterator[tuple[ArrayStore, Windows, str]]:
        """Yield the store, its windows that have observations, and the name of the split that they make up."""
        info = self.task.info
        if self.data is None:
            with self._training_files() as (_, store):
                windows = held_out_windows(store.index, info.segments, info.window, "test", self.settings.start_hours)
                if info.trained_on_test_of(info):
                    who = "Some of these checkpoints trained on the first one's"
                    who = who if len(self.task.tasks) > 1 else "This model is a refit, which trained on its"
                    log.warning(f"{who} test data, so the scores will flatter.")
                windows = observed_windows(store, windows, "data.split.test")
                yield store, reached_windows(store, windows, "data.split.test"), "test"
            return
        with self._store(*self._read(needs_targets=True), needs_targets=True) as store:
            index = store.index
            windows = info.window.scoring_windows(index, index.present, index.present, self.settings.start_hours)
            if not len(windows):
                raise info.window.too_few_steps(index, index.present, "data.path")
            windows = reached_windows(store, observed_windows(store, windows, "data.path"), "data.path")
            if _was_trained_on(info, index, windows.scored_rows(len(index.times)) if store.forecasts else index.is_own):
                log.warning("This data overlaps the model's training period, so these scores will flatter it.")
            yield store, windows, "all"

    @contextmanager
    def explained_rows(self) -> Iterator[tuple[ArrayStore, xr.Dataset, np.ndarray, str]]:
        """Yield the store, the tidy Dataset, a mask of the rows to explain, and the key that chose those."""
        if self.data is None:
            with self._training_files() as (dataset, store):
                yield store, dataset, rows_of(store.index, self.task.info.segments, "test"), "data.split.test"
            return
        dataset, native = self._read(needs_targets=False)
        with self._store(dataset, native, needs_targets=False) as store:
            yield store, dataset, store.index.present, "data.path"

    @contextmanager
    def _training_files(self) -> Iterator[tuple[xr.Dataset, ArrayStore]]:
        """Yield the Dataset and the store of training's files, with a notice if they have changed since."""
        with recorded_warnings():  # The cache repeats the notices of reading.
            try:
                source = Source(self.settings)
                dataset, native = self._read(needs_targets=True)
            except UserError as error:
                raise UserError(f"{error}\n{FILES_OF_TRAINING}") from error
            is_whole = matching.ABSENT not in dataset.attrs
            cached = cached_store(source, self.settings, trained=self._post_processed) if is_whole else None
        if cached is None:
            with self._store(dataset, native, needs_targets=True) as store:
                yield dataset, store
            return
        store = self.task.info.filled(cached)
        matching.refuse_other_units(store, self.task.info)
        log_summary(store, store.index.roles.names)
        log_filling(store, self.task.info.products)
        note_other_units(store, self.task.info.usual_forecasts)
        trained = self.settings_for(None, {})
        if self.settings.model_dump(exclude=INCIDENTAL) == trained.model_dump(exclude=INCIDENTAL):
            self.note_changes(lambda fingerprint: same_data(fingerprint, store.fingerprint()))
        yield dataset, store

    def _read(self, needs_targets: bool, horizon: int = 0) -> tuple[xr.Dataset, TimeAxis]:
        """Return what `data.path` holds, in the model's units, and its time axis."""
        if self._upscales:
            raise UserError("These are maps, and the model is one of sites. Only predict takes maps, cell by cell.")
        data, info, settings = self.data, self.task.info.source, map_settings(self.settings)
        try:
            dataset = matching.read(data, settings, info, needs_targets, horizon)
        except UserError as error:
            if isinstance(data, xr.Dataset) or not data:
                raise
            advice = matching.inherited_settings_advice(settings, self.task.settings.data)
            raise UserError(f"{error}{advice}") from error
        if holds_maps(dataset) == _reads_sites(self.task):
            raise UserError(f"This model takes {info.domain.noun}, which data.source doesn't read.")
        self.task = on_points_of(self._trained, dataset)
        return matching.match(dataset, info, settings, info.roles.targets if needs_targets else self._needed)

    def _open_store(self, folder: Path) -> ArrayStore:
        return self._states.with_saved_steps(ArrayStore(folder))

    @contextmanager
    def _store(self, dataset: xr.Dataset, native: TimeAxis, needs_targets: bool) -> Iterator[ArrayStore]:
        """Decode the Dataset into a store that lasts for the block, since data that is used once is not cached."""
        info, roles, settings = self.task.info, self.task.info.roles, self.settings
        with self._cache.in_use(), self._cache.scratch() as folder:
            write_store(dataset, info.source.roles, map_settings(settings), native, folder)
            store = info.source.filled(self._open_store(folder))
            matching.refuse_blanks(store, info.source, self._needed)
            if MAPS in info.paired:
                unread = not needs_targets and roles.names == roles.targets and settings.hides_own_past
                series = SeriesSource(settings, store, info.sites if unread else ())
                dataset = series.read(names_to_read(series.data))
                dataset, native = matching.match(dataset, info, series.data, roles.targets if needs_targets else ())
                write_store(dataset, roles, series.data, native, folder / "series")
                store = info.filled(paired_with_maps(ArrayStore(folder / "series"), store, settings))
                matching.refuse_blanks(store, info)
            if settings.forecasts or self._post_processed:
                read = series.read if MAPS in info.paired else matching.reader(self.data, settings, maps=False)
                store = paired_with_forecasts(store, settings, scratch_folders(folder), self._post_processed, read)
                store = info.filled(store if needs_targets else up_to_newest_run(store, info.window.horizon))
            unseen = set(roles.targets) - set(seen_state(store, info.window))
            log_summary(store, tuple(name for name in roles.names if needs_targets or name not in unseen))
            log_filling(store, info.products)
            recognise_sites(self.task, store)
            note_far_values(store, info, roles.names)
            note_other_units(store, info.usual_forecasts)
            note_other_members(store, info.forecasts)
            self.task.prepare(store, training=False)
            yield store


def _was_trained_on(info: DatasetInfo, index: Index, scored: np.ndarray) -> bool:
    """Tell whether the marked rows overlap the training split. Unlabelled maps may be any trajectory of training."""
    labels = {segment.site for segment in info.segments} if index.trajectories else set()
    for position, rows in enumerate(index.site_rows()):
        sites = [index.known_as[position]]
        if index.trajectories:
            sites = list(filter(index.trajectories[position].may_be, labels))
        times = index.times[rows][scored[rows]]
        if len(times) and any(info.trained_on(site, times[0], times[-1]) for site in sites):
            return True
    return False


def _needed_targets(info: DatasetInfo) -> tuple[str, ...]:
    """Return the targets of `info.source` that a prediction needs. A site's own targets may all be missing."""
    if MAPS in info.paired:
        return info.source.roles.targets
    return () if info.domain.keeps_empty_steps else info.window.initial_state(info.roles)


def _reads_sites(task: Model) -> bool:
    return isinstance(task.info.source.domain, Site | Stations)


def _is_of_sites(task: Model) -> bool:
    return isinstance(task.info.source.domain, Site)
