"""The Lightning datamodule, for maps and sites alike."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import quietly
from hybridcast.data.anomalies import AnomalyStore
from hybridcast.data.base import DataModule
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.cache import cached_store
from hybridcast.data.categories import check_categories
from hybridcast.data.coverage import log_filling, log_summary, recorded_rows
from hybridcast.data.folds import SPLITS
from hybridcast.data.forecasts.coverage import has_forecast_weather, reached_windows
from hybridcast.data.forecasts.plausibility import note_other_units, refuse_copied_observations
from hybridcast.data.forecasts.totals import with_running_totals
from hybridcast.data.info import DatasetInfo
from hybridcast.data.published import read_published
from hybridcast.data.regions import scored_indices, scored_regions
from hybridcast.data.roles import by_level, unused_names
from hybridcast.data.sources import Source
from hybridcast.data.splits import (
    Segment,
    describe_fold,
    describe_periods,
    rows_of,
    windows_by_split,
    with_observations,
)
from hybridcast.data.store import ArrayStore
from hybridcast.data.tiles import Tiling
from hybridcast.data.trajectory_splits import note_repeated_maps
from hybridcast.data.ustar_filter import with_found_thresholds
from hybridcast.data.window_choice import with_horizon, with_window
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
# A forecast from summaries is cheap, so its validation takes batches of up to this size.
SUMMARISED_VALIDATION_SIZE = 128
# Windows that each hold many forecasts are dear, and this many batches of them are enough.
MANY_STARTS_VALIDATION_BATCHES = 6
# By default, a batch of several maps has at most this many cells.
MAX_BATCH_CELLS = 2**20


def maps_in_a_batch(shape: tuple[int, ...]) -> int:
    """Count the maps of this shape that a batch may hold by default."""
    return max(1, MAX_BATCH_CELLS // math.prod(shape))


def observed_windows(store: ArrayStore, windows: Windows, what: str) -> Windows:
    """Keep the windows that have a target value to be scored on."""
    if not store.index.domain.keeps_empty_steps:
        return windows
    targets = store.values[:, : len(store.index.roles.targets)]
    return with_observations(store.index, windows, ~np.isnan(targets).all(axis=1), what)


def check_names(data: DataSettings, store: ArrayStore) -> None:
    """Warn of the entries of `data.names` that training doesn't use, and refuse one that forecasts would use."""
    unused = unused_names(data)
    remedy = "Use the new name in data.targets, data.inputs, data.forcings or data.statics too."
    read = [name for each in (store, *store.paired.values()) for name in each.index.roles.names]
    for name in by_level(dict.fromkeys(unused), read):
        if name in read:
            raise UserError(f"data.names renames nothing while the run takes every variable, {name} included. {remedy}")
    if unused:
        log.warning(f"data.names has no effect for {listing(unused)}. {remedy}")


class WindowDataModule(DataModule):
    """A datamodule of windows of maps or of site series, which it reads from the cached store.

    `known` describes the data of the model that is fine-tuned. `check_grid` may refuse maps by their shape.
    """

    info: DatasetInfo

    def __init__(self, settings: Settings, known: DatasetInfo | None, check_grid: Callable[[Any], None]) -> None:
        # The same variables go back in the order that the trained weights know.
        roles = known.roles.as_keys() if known else {}
        reordered = {key: names for key, names in roles.items() if set(names) == set(getattr(settings.data, key))}
        source = Source(settings.data.model_copy(update=reordered))
        data = source.located()
        self.store = cached_store(source, data, check_grid)
        check_names(data, self.store)
        data = with_window(with_horizon(data, self.store), self.store.index)
        data = with_running_totals(data, self.store.forecasts.attributes if self.store.forecasts else {})
        data = with_found_thresholds(data, self.store.index)
        super().__init__(settings.model_copy(update={"data": data}))
        check_categories(data, self.store.index.roles)
        log_summary(self.store, self.store.index.roles.names)
        if data.published:  # A faulty table is refused now, and not after training.
            read_published(data.published, self.store.index, self.store.index.present)
        with quietly():  # So are faulty regions and indices, whose notices come with the scores.
            scored_regions(self.store.index, data)
            scored_indices(self.store.index, data)
        self.info = DatasetInfo.of(self.store, data)
        training, *held_out = (rows_of(self.store.index, self.info.segments, split) for split in SPLITS)
        refuse_copied_observations(self.store, training)
        note_repeated_maps(self.store, training, held_out)
        note_other_units(self.store, self.info.file_statistics)
        self.store = self.info.filled(self.store)
        log_filling(self.store, self.info.products)
        self.tiling = Tiling.of(self.info.domain, data.tile)
        self.new_tiles = self.tiling is not None
        # A batch has 32 samples, or down to 4 for large maps, each of which holds more to learn from.
        cells = math.prod((self.tiling or self.info.domain).shape)
        self.validation_size = int(np.clip(round(820 / math.sqrt(cells)), 4, 32))
        self.usual_batch_size = self.validation_size
        self.validation_batches = 6 if self.info.domain.dims else 32
        if (fitting := maps_in_a_batch((self.tiling or self.info.source.domain).shape)) < self.validation_size:
            # The largest maps come in smaller batches, of which validation takes more.
            self.validation_batches = self.validation_batches * self.validation_size // fitting
            self.validation_size = fitting
        self.test_size = 1 if self.tiling else self.validation_size
        self.batch_size = data.batch_size or self.validation_size

    def differences(self, info: DatasetInfo) -> list[str]:
        differing = [name for name in ("window", "time_axis") if getattr(info, name) != getattr(self.info, name)]
        if self.info.other_units(info):
            differing.append("units")
        for ours, theirs in ((self.info, info), (self.info.source, info.source)):
            if ours.roles != theirs.roles:
                differing.append("variables")
            if not ours.domain.matches(theirs.domain):
                differing.append("grid")
        return sorted({name.replace("_", " ") for name in differing})

    def serve(self, task: Any) -> None:
        """Find each split's windows. Those of training have as many future steps as the task trains on."""
        super().serve(task)
        store, info, index = self.store, self.info, self.store.index
        task.prepare(store, training=True)
        start_hours = self.settings.data.start_hours
        self.windows = windows_by_split(index, info.segments, info.window, task.training_horizon, start_hours)
        refits = info.trained_on_test_of(info)
        self.stores: dict[str, ArrayStore] = {}
        self._anomalies = AnomalyStore(store, task.info, self.settings.data.open_cache())
        self.later_batches: Batches | None = None
        for split, windows in self.windows.items():
            self._choose_weather(split, observed_windows(store, windows, f"data.split.{split}"))
            if refits and split == "test":
                continue
            rows = rows_of(index, info.segments, split)
            recorded = index.times[rows & recorded_rows(store)]
            rows &= (index.times >= recorded.min()) & (index.times <= recorded.max())
            where = f" {index.which(rows)}".rstrip()
            if split == "train" and self.later_batches:
                where += f", of which {len(self.later_batches.windows):,} have forecast weather too"
            log.info(f"  {split + ':':6} {describe_periods(index, rows)}, {len(self.windows[split]):,} windows{where}")
        if (division := describe_fold(self.settings.data.split)) and not refits:
            log.info(f"  {division}")
        if self.settings.model.summaries and info.window.horizon:
            # The batches grow only once there are enough of them for `trainer.limit_val_batches` to take a share.
            size = math.ceil(len(self.windows["val"]) / self.validation_batches)
            self.validation_size = int(np.clip(size, self.validation_size, SUMMARISED_VALIDATION_SIZE))
        if task.starts_per_window > 1:
            self.validation_batches = MANY_STARTS_VALIDATION_BATCHES
        task.calibrate(self.batches("train"))

    def _choose_weather(self, split: str, windows: Windows) -> None:
        """Set a split's windows and its store, which has forecast weather if the archive reaches enough of them.

        A network's first stage has observed weather all the same, and its `later_batches` have the forecasts.
        """
        store, what = self.store, f"data.split.{split}"
        self.stores[split], self.windows[split] = store.without_forecasts(), windows
        if not (forecasts := store.forecasts):
            return
        if has_forecast_weather(store, windows, split):
            reached = reached_windows(store, windows, what, quietly=split == "train")
            if split == "train" and not forecasts.targets:
                self.later_batches = Batches(
                    self.as_seen(store), reached, self.task.info.sites, self.tiling, self.settings.seed
                )
            else:
                self.stores[split], self.windows[split] = store, reached
        else:
            log.warning(f"data.forecasts reaches too little of {what}, which therefore has the observed weather.")

    def later_batch(self, number: int, rank: int, ranks: int) -> Batch:
        """Draw one rank's share of a batch with forecast weather. It follows from the seed and its `number` alone."""
        assert self.later_batches is not None
        count, size = len(self.later_batches), self.sampler(rank, ranks).batch_size
        chosen = np.random.default_rng([self.settings.seed, number]).choice(count, size, replace=size > count)
        return self.later_batches[number * count + chosen[rank::ranks]]

    def training_steps(self) -> int:
        """Count the time steps of the training split."""
        return int(rows_of(self.store.index, self.info.segments, "train").sum())

    def observations(self) -> int:
        """Count the training split's steps at which a target has a value, at sites."""
        index = self.store.index
        targets = self.store.values[rows_of(index, self.info.segments, "train"), : len(index.roles.targets)]
        return int((~np.isnan(targets)).any(axis=1).sum())

    def use_settings(self, settings: Settings) -> None:
        """Take settings in which the sizes have been filled in."""
        self.settings, self.batch_size = settings, settings.data.batch_size or self.batch_size

    def use_segments(self, segments: tuple[Segment, ...]) -> None:
        """Take other splits than the settings give, and fit the statistics on their training split."""
        if segments != self.info.segments:
            self.info = DatasetInfo.of(self.store, self.settings.data, segments)
            self.store = self.info.filled(self.store)

    def as_seen(self, store: ArrayStore) -> ArrayStore:
        """Return one of the `stores` as the task trains on it, which with `data.anomalies` is as anomalies."""
        if not self.task.info.has_anomalies:
            return store
        self._anomalies.values  # noqa: B018 (they are computed once, and the copy below shares them)
        return self._anomalies if store.forecasts else self._anomalies.without_forecasts()

    def batches(self, split: str) -> Batches:
        tiling = None if split == "test" else self.tiling  # Tests and predictions cover whole maps.
        return Batches(
            self.as_seen(self.stores[split]), self.windows[split], self.task.info.sites, tiling, self.settings.seed
        )

    def fingerprint(self) -> str:
        return self.store.fingerprint()

    def per_epoch(self) -> int:
        """Count an epoch's samples: a forecast starts once from each step, and a simulation covers each about once."""
        window = self.windows["train"].spec
        return math.ceil(super().per_epoch() * window.lead_count / window.future / self.task.starts_per_window)
