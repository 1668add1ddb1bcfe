"""A trained model, ready for new data."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from hybridcast.core.cache import Cache
from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.grid import Grid
from hybridcast.core.record import same_data
from hybridcast.core.settings import DataSettings, parse
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.trust import Trust, present_trust
from hybridcast.data.cache import cached_store
from hybridcast.data.datamodule import observed, split_windows
from hybridcast.data.decoding import holds_maps, write_store
from hybridcast.data.notices import announce
from hybridcast.data.pairing import SeriesSource, map_settings
from hybridcast.data.roles import COARSE, KEYS, by_level, names_to_read
from hybridcast.data.sources import GRID, READERS, Source
from hybridcast.data.splits import rows_of
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows, scoring_windows, too_few_steps
from hybridcast.evaluation.config import EvaluationConfig, Outside
from hybridcast.evaluation.scoring import Conditions, score
from hybridcast.evaluation.table import as_dataset
from hybridcast.explain.explanation import Explanation, Request, explain
from hybridcast.inference.assembly import assemble
from hybridcast.inference.matching import inherited, match, refuse_blanks, refuse_other_units, with_trained_names
from hybridcast.inference.reading import are_maps, read, reader
from hybridcast.inference.region import scored_region
from hybridcast.inference.starts import Starts, choose_windows, needed_maps, parse_starts
from hybridcast.inference.unfamiliar import CHANGED, note_far_values, recognise_sites
from hybridcast.inference.upscaling import needed, upscale
from hybridcast.io.paths import Paths, as_paths
from hybridcast.tasks.maps import check_rollout
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
Data = xr.Dataset | Paths
Scorer = Callable[[WindowTask, ArrayStore, Windows, str, Conditions], pd.DataFrame]
# These settings are part of the model. The others say how to read files, and may change with the files.
TRAINED = (
    *KEYS,
    *("history", "horizon", "warmup", "transform", "bounds", "direct"),
    *("rim", "calendar", "identify_sites", "split", "tile"),
)
# These leave the decoded data as it is.
INCIDENTAL = {"cache", "keep_free_gb", "workers", "batch_size", "start_hours"}


class Forecaster:
    """Its methods take a Dataset or a path, and `options`: the `data.*` keys for reading it, without the prefix."""

    def __init__(self, task: WindowTask, data_fingerprint: str | None = None) -> None:
        self._task, self._info, self._data_fingerprint = task, task.info, data_fingerprint
        self._trust = present_trust()

    def predict(
        self,
        data: Data,
        *,
        starts: Starts = "last",
        horizon: int | None = None,
        features: Sequence[int] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """Forecast from the data's `last` time, from `all` of them, or from those within `(first, last)`."""
        settings = self._settings(data, options)
        with self._trusting(options), self._predicting(data, settings, starts, horizon, features) as forecast:
            return forecast.compute()

    def evaluate(
        self,
        data: Data | None = None,
        *,
        climatology: str | os.PathLike[str] | None = None,
        baselines: Mapping[str, str | os.PathLike[str]] | None = None,
        margin: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """The scores of all of the data or, with none given, of the test period of training's files.

        `climatology` and the `baselines` are files to score it beside. A `margin` of cells is left out.
        """
        files = {name: str(path) for name, path in (baselines or {}).items()}
        outside = Outside(str(climatology) if climatology else None, files, margin)
        with self._trusting(options):
            return as_dataset(self._scores(data, self._settings(data, options), outside))

    def explain(
        self,
        data: Data | None = None,
        *,
        at: Sequence[float] | None = None,
        windows: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> xr.DataTree:
        """The groups `importance` and, if there are any, `attention` and `parameters`. `data` is as in `evaluate`.

        `at` is the latitude and longitude whose attention is mapped, and `windows` the size of the sample.
        """
        with self._trusting(options):
            explanation = self._explanation(data, self._settings(data, options), at, windows)
        return xr.DataTree.from_dict(explanation.datasets())

    def _trusting(self, options: Mapping[str, Any] | None) -> AbstractContextManager[None]:
        """Allow what was allowed when this model was opened, and the source that a call's own `options` name."""
        given = {**self._trust.given.get("data", {}), **(options or {})}
        return Trust({"data": given}, self._trust.stored).granted()

    def _explanation(self, data: Data | None, settings: DataSettings, at: Any, windows: int | None) -> Explanation:
        request = Request.of(self._task, at, windows, settings)
        if data is None:
            dataset, store = self._training_files(settings)
            rows = rows_of(store.index, self._info.segments, "test")
            return explain(self._task, store, dataset, rows, "data.split.test", request)
        dataset, native = self._read(data, settings, needs_targets=False)
        with self._store(dataset, native, settings, needs_targets=False) as store:
            return explain(self._task, store, dataset, store.index.present, "data.path", request)

    def _scores(
        self, data: Data | None, settings: DataSettings, outside: Outside, scorer: Scorer = score
    ) -> pd.DataFrame:
        """The rows of scores.csv."""
        info = self._info
        settings, region = scored_region(self._task, data, settings)

        def scored(store: ArrayStore, windows: Windows, split: str) -> pd.DataFrame:
            with Cache.at(settings.cache, settings.keep_free_gb).in_use():
                conditions = Conditions(EvaluationConfig.of(settings, outside, region), store.index, windows)
                return scorer(self._task, store, conditions.windows, split, conditions)

        if data is None:
            return scored(*self._test_windows(settings), "test")
        with self._store(*self._read(data, settings, needs_targets=True), settings) as store:
            index = store.index
            windows = scoring_windows(index, info.window, index.present, index.present, settings.start_hours)
            if not len(windows):
                raise too_few_steps(index, info.window, index.present, "data.path")
            spans = [(site, index.times[rows]) for site, rows in zip(index.known_as, index.site_rows(), strict=True)]
            if any(len(times) and info.trained_on(site, times[0], times[-1]) for site, times in spans):
                log.warning("This data overlaps the model's training period, so these scores will flatter it.")
            return scored(store, observed(store, windows, "data.path"), "all")

    def _training_files(self, settings: DataSettings) -> tuple[xr.Dataset, ArrayStore]:
        try:
            source = Source(settings)
            dataset, _ = self._read(None, settings, needs_targets=True)
        except UserError as error:
            raise UserError(f"{error}\nThese are the files of training. To use others, give data.path.") from error
        store = cached_store(source, settings)
        refuse_other_units(store, self._info)
        announce(store, store.index.roles.names)
        as_trained = settings.model_dump(exclude=INCIDENTAL) == self._settings(None, None).model_dump(
            exclude=INCIDENTAL
        )
        if as_trained and self._data_fingerprint and not same_data(self._data_fingerprint, store.fingerprint()):
            log.warning(CHANGED)
        return dataset, store

    def _test_windows(self, settings: DataSettings) -> tuple[ArrayStore, Windows]:
        _, store = self._training_files(settings)
        windows = observed(store, split_windows(store, self._info, "test", settings), "data.split.test")
        held_out = [segment for segment in self._info.segments if segment.split == "test"]
        if any(self._info.trained_on(segment.site, segment.first, segment.last) for segment in held_out):
            log.warning("Some of these checkpoints trained on the first one's test data, so the scores will flatter.")
        return store, windows

    @contextmanager
    def _predicting(
        self,
        data: Data | None,
        settings: DataSettings,
        starts: Starts,
        horizon: int | None,
        features: Sequence[int] | None = None,
    ) -> Iterator[xr.Dataset]:
        """The forecast, which can be read piece by piece until the block ends."""
        info = self._info
        window, horizon = info.window, self._horizon(horizon)
        starts = parse_starts(starts)
        if self._upscales(settings):
            if features is not None:
                raise UserError("features are written for sites, and not for the cells of a map.")
            maps = reader(data, settings, maps=True)(needed(self._task).names)
            with Cache.at(settings.cache, settings.keep_free_gb).in_use() as cache, cache.scratch() as folder:
                yield upscale(self._task, maps, settings, starts, horizon, folder)
            return
        dataset, native = self._read(data, settings, needs_targets=False)
        size = 4 * horizon * len(info.roles.targets) * info.domain.weights.size
        Cache.at(settings.cache, settings.keep_free_gb).require(size, f"A forecast of horizon={horizon}")
        if self._task.rolls_out:
            window = replace(window, future=horizon)
        if not self._of_sites and not (window.simulates and starts == "last"):
            dataset = needed_maps(dataset, info.source, native, window, starts)
        with self._store(dataset, native, settings, needs_targets=False) as store:
            windows = choose_windows(store, window, starts, horizon)
            yield assemble(self._task, store, windows, horizon, dataset, features)

    @property
    def _of_sites(self) -> bool:
        return isinstance(self._info.source.domain, Site)

    def _upscales(self, settings: DataSettings) -> bool:
        """Whether a model of sites is given maps."""
        return self._of_sites and READERS.get(settings.source) == GRID

    def _gives_maps(self, settings: DataSettings) -> bool:
        return isinstance(self._info.domain, Grid) or self._upscales(settings)

    def _inputs(self, settings: DataSettings) -> list[str]:
        """The files and folders that would be read."""
        source = Source(settings)
        series = source.data.series.path if source.data.series else []
        return [*source.data.path, *series, *source.coarse_paths, *source.side_files.values()]

    def _horizon(self, asked: int | None) -> int:
        window = self._info.window
        if asked is None:
            return window.future
        if window.simulates:
            raise UserError(f"horizon={asked}: this model simulates each step from its forcings. Leave horizon out.")
        if asked < 1 or (asked > window.future and not self._task.rolls_out):
            limit = "or more" if self._task.rolls_out else f"to {window.future}, the data.horizon of its training"
            raise UserError(f"horizon={asked}: this model takes a horizon of 1 {limit}.")
        if self._task.rolls_out:
            check_rollout(self._info.roles.inputs, asked, "horizon")
        return asked

    def _settings(self, data: Data | None, options: Mapping[str, Any] | None) -> DataSettings:
        """How to read `data`: as in training, but for the `options`."""
        options = dict(options or {})
        if self._of_sites and data is not None and "source" not in options and are_maps(data):
            options["source"] = "grid"
        if fixed := [f"data.{key}" for key in options if key in TRAINED]:
            raise UserError(
                f"{listing(fixed)} can't change after training. To forecast further, predict takes horizon=."
            )
        trained = self._task.settings.data
        stored = with_trained_names(trained, self._info).model_dump(exclude={"cache", "keep_free_gb"})
        if options.get("source", trained.source) != trained.source:
            stored = {key: value for key, value in stored.items() if key not in trained.options}
        if data is not None:
            stored.pop("sites", None)  # New files are used whole, not for the sites of training alone.
            stored["path"] = [] if isinstance(data, xr.Dataset) else as_paths(data)
        for key, value in options.items():
            merges = isinstance(value, dict) and isinstance(stored.get(key), dict) and key != "coarse"
            stored[key] = stored[key] | value if merges else value
        settings = parse(DataSettings, stored, "data.")
        trained_names = self._info.source.roles.names
        known = [*trained_names, *(name.removeprefix(COARSE) for name in trained_names)]
        for name in by_level(settings.names, known).keys() - set(known):
            raise UserError(f"data.names.{name}: the model has no such variable. {did_you_mean(name, known)}")
        return settings

    def _read(self, data: Data | None, settings: DataSettings, needs_targets: bool) -> tuple[xr.Dataset, TimeAxis]:
        """What `data.path` holds, which is the maps if series are predicted from them."""
        if self._upscales(settings):
            raise UserError("These are maps, and the model is one of sites. Only predict takes maps, cell by cell.")
        info, settings = self._info.source, map_settings(settings)
        try:
            dataset = read(data, settings, info, needs_targets)
        except UserError as error:
            if isinstance(data, xr.Dataset) or not data:
                raise
            raise UserError(f"{error}{inherited(settings, self._task.settings.data)}") from error
        if holds_maps(dataset) == self._of_sites:
            raise UserError(f"This model takes {info.domain.noun}, which data.source doesn't read.")
        return match(dataset, info, settings, needs_targets)

    @contextmanager
    def _store(
        self, dataset: xr.Dataset, native: TimeAxis, settings: DataSettings, needs_targets: bool = True
    ) -> Iterator[ArrayStore]:
        """Data that is used once stays out of the cache."""
        info, roles = self._info, self._info.roles
        with Cache.at(settings.cache, settings.keep_free_gb).in_use() as cache, cache.scratch() as folder:
            write_store(dataset, info.source.roles, map_settings(settings), native, folder)
            store = ArrayStore(folder)
            if info.maps:
                refuse_blanks(store, info.maps)
                unread = not needs_targets and roles.names == roles.targets
                series = SeriesSource(settings, store, info.sites * unread)
                dataset, native = match(series.read(names_to_read(series.data)), info, series.data, needs_targets)
                write_store(dataset, roles, series.data, native, folder / "series")
                store = ArrayStore(folder / "series", store)
            refuse_blanks(store, info)
            unseen = roles.targets if info.window.simulates or info.maps else roles.diagnostics
            announce(store, tuple(name for name in roles.names if needs_targets or name not in unseen))
            recognise_sites(self._task, store)
            note_far_values(store, info, roles.names)
            self._task.check(store, training=False)
            yield store
