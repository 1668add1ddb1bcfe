"""The rivals of a model that predicts series from maps."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import torch

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features
from hybridcast.data.store import MAPS
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.features import NO_VARIABLE, Features, Scales, Table
from hybridcast.tasks.rivals.maps.anomalies import Cycles, affordable_windows, drawn
from hybridcast.tasks.rivals.maps.eofs import Components
from hybridcast.tasks.rivals.maps.short_record import cross_validated_weights
from hybridcast.tasks.rivals.ridge import MAX_WORK, SiteRidge
from hybridcast.tasks.rivals.sites import Samples, SiteRival
from hybridcast.tasks.rivals.trees import SiteTrees

MAX_TERMS, WINDOWS_PER_TERM = 560, 4
# Validation chooses between all the terms and those up to this cost.
LEADING_COST = 10
# With fewer validation windows than this, the penalties are chosen by cross-validation.
MIN_VALIDATION_WINDOWS = 200
# Cross-validation tries these costs for the columns that are made from the series, and for those of the calendar.
SERIES_COSTS, CALENDAR_COSTS = (4.0, 0.1), (50.0, 0.01)


class MapFeatures(Features):
    """The features of sites, with the maps' principal components beside the series' own past, or in its place."""

    def __init__(self, rival: "MapsToSeriesRival", scales: Scales) -> None:
        super().__init__(rival.info, scales, rival.products)
        self.cycles, self.components = rival.cycles, rival.components
        self.hides_own_past = rival.settings.data.hides_own_past
        costs = self.components.costs()
        self.term_costs = np.array([costs[tuple(term)] for term in self.components.terms.tolist()], float)
        self.term_variables = np.where(self.term_costs <= LEADING_COST, NO_VARIABLE, len(self.info.roles.varying))

    def seen(self, past: torch.Tensor) -> torch.Tensor:
        return torch.full_like(past, torch.nan) if self.hides_own_past else past

    def count(self) -> int:
        return super().count() + len(self.term_variables) + len(self.cycles.amplitudes)

    def scales(self, past: torch.Tensor, site: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return super().scales(self.seen(past), site)

    def __call__(self, batch: Batch) -> Table:
        table, window = super().__call__(batch.replace(past=self.seen(batch.past))), self.info.window
        anomalies = self.cycles.scaler(batch.streams[MAPS]) - self.cycles.normal(batch.phases[:, : window.history])
        calendar = cycle_features(batch.phases[:, window.past], self.info.cycles)
        shared = np.hstack([table.shared, self.components(anomalies.nan_to_num(0.0), calendar).numpy()])
        # The maps are anomalies, so the series need the same harmonics for their own normal values.
        harmonics = self.cycles.harmonics(batch.phases[:, window.past :], len(self.cycles.amplitudes)).numpy()
        variables = np.insert(table.variables, table.shared.shape[1], self.term_variables)
        variables = np.pad(variables, (0, harmonics.shape[2]), constant_values=NO_VARIABLE)
        return Table(shared, np.concatenate([table.stepwise, harmonics], axis=2), table.site, variables)


class MapsToSeriesRival(SiteRival):
    """A rival of sites, whose predictors include the leading EOFs of the maps."""

    features: MapFeatures

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        if info.window.future > info.window.lead_count:
            raise UserError(f"Maps give one value a window. Set data.warmup={info.window.length - 1}.")
        maps = list(itertools.product(range(info.window.history), range(len(info.source.roles.varying))))
        self.cycles, self.components = Cycles(info.source), Components(info.source, maps)
        self.map_arrays: Arrays = {}

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return MAPS in info.paired

    def fit(self, train: Batches, val: Batches) -> Arrays:
        random, store = np.random.default_rng(self.settings.seed), train.store
        rows = np.flatnonzero(store.paired_rows(MAPS, train.windows.scored_rows(len(store.values))))
        fits = self.info.window.lead_count * len(self.info.roles.targets) * len(self.info.sites)
        solvable = int(math.cbrt(MAX_WORK / fits) / 2)  # The other half is for the calendar and the forcings.
        count = min(MAX_TERMS, solvable, affordable_windows(train) // WINDOWS_PER_TERM, len(rows) // WINDOWS_PER_TERM)
        self.map_arrays = self.components.fit(self.cycles.fit(store.paired[MAPS], rows, random), count, random)
        self.map_arrays["cycles"] = self.cycles.amplitudes.numpy()
        train, val = (
            Batches(store, each.windows[drawn(len(each), affordable_windows(each), random)], self.info.sites)
            for each in (train, val)
        )
        return super().fit(train, val)

    def load_features(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load_features({**self.map_arrays, **arrays})
        self.cycles.load(self)
        self.components.load(self)
        scales = Scales(*(self.arrays[name] for name in Scales._fields))
        self.features = MapFeatures(self, scales)
        self.column_count = self.features.count()


class SeriesRidge(MapsToSeriesRival, SiteRidge):
    """The ridge regression of series from maps."""

    def regress(self, train: Samples, val: Samples, effort: float) -> Arrays:
        if len(val.truth) >= MIN_VALIDATION_WINDOWS or self.identifies_sites:
            return super().regress(train, val, effort)
        terms, end, candidates = self.features.term_costs, train.table.shared.shape[1], []
        for series, calendar in itertools.product(SERIES_COSTS, CALENDAR_COSTS):
            candidates.append(np.where(train.table.variables == NO_VARIABLE, calendar, series))
            candidates[-1][end - len(terms) : end] = terms
        return {"weights": cross_validated_weights(train, val, self.info.window.lead_count, candidates)[None]}


class SeriesTrees(MapsToSeriesRival, SiteTrees):
    """The boosted trees of series from maps."""
