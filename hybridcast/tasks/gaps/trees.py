"""Gradient-boosted trees on the features of a gap's steps: the baseline `trees`, and the model's own forest."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.gaps.features import BRIDGED, GUESSES, LINE, SMOOTH, Features, GapFeatures
from hybridcast.tasks.rivals.base import Arrays, Rival
from hybridcast.tasks.rivals.boosting import SERIES_OPTIONS, Boosted, boost_until_best, import_lightgbm
from hybridcast.tasks.rivals.forest import BitSlicedForest, Forest, stored_forest

BATCH_SIZE = 64
# A short record gets one training window for each measured step, up to FEW_STEPS. A longer one gets a window for every
# STEPS_PER_WINDOW steps, up to MOST_WINDOWS.
FEW_STEPS, STEPS_PER_WINDOW, MOST_WINDOWS = 4000, 4, 16_000
# The neighbouring steps of a long gap say much the same, so a window gives at most about this number of rows.
ROWS_PER_WINDOW = 8
# A forest has at most one tree for every STEPS_PER_TREE measured steps, within these limits.
STEPS_PER_TREE, FEWEST_TREES, MOST_TREES = 20, 30, 600
LEAST_RATE, PATIENCE = 0.07, 40
# The anchor is chosen by a quick fit, with these numbers of rows and trees, and this learning rate.
TRIAL_ROWS, TRIAL_TREES, TRIAL_RATE = 15_000, 20, 0.3
OPTIONS: dict[str, Any] = SERIES_OPTIONS | {
    "objective": "huber",
    "alpha": 1.0,
    "metric": "l2",
    "num_leaves": 48,
    "max_depth": 20,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.35,
    "max_bin": 63,
}


class Rows(NamedTuple):
    """Measured steps that were hidden, with all their features. The last column is the site."""

    columns: np.ndarray
    guesses: np.ndarray  # (row, target, guess)
    truth: np.ndarray  # (row, target), in the guesses' units.
    measured: int  # The number of the split's measured steps, which the rows are drawn from.

    def of_target(self, target: int, most: int | None = None) -> "Rows":
        """Return the first rows at which a target is measured, without the dimension of the targets."""
        rows = np.flatnonzero(~np.isnan(self.truth[:, target]))[:most]
        return Rows(self.columns[rows], self.guesses[rows, target], self.truth[rows, target], self.measured)


class Boosting:
    """Fits one target on the rows' first `columns` and on the site. They are sorted into LightGBM's bins only once."""

    def __init__(self, train: Rows, val: Rows, columns: int) -> None:
        self.rows = train, val
        used = [*range(columns), -1]
        data = import_lightgbm().Dataset(train.columns[:, used], categorical_feature=[columns], free_raw_data=False)
        self.datasets = data, data.create_valid(val.columns[:, used])

    def fit(self, anchor: np.ndarray, options: dict[str, Any], trees: int, rate: float) -> Boosted:
        """Fit up to `trees` trees to the truth minus a mean of the guesses, whose weights are the `anchor`."""
        train, val = (
            data.set_label(rows.truth - rows.guesses @ anchor)
            for data, rows in zip(self.datasets, self.rows, strict=True)
        )
        return boost_until_best(options | {"learning_rate": rate}, train, val, trees, PATIENCE)


class GapTrees(Rival):
    """A forest for each target, on the statics, the site and the plain features.

    Each forest predicts the residual from one of the `anchors`, which validation chooses. An anchor is the mean of
    some guesses.
    """

    name = "trees"
    anchors: ClassVar[tuple[tuple[int, ...], ...]] = ((), (LINE,))
    options: ClassVar[dict[str, Any]] = OPTIONS

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.features, self.statics = GapFeatures(info), info.scaler(info.roles.statics)
        self.identifies_sites = bool(settings.data.identify_sites)

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return isinstance(info.window, GapFilling)

    @property
    def column_count(self) -> int:
        """The number of columns that the trees read, counted from the first."""
        return self.statics.feature_count + self.features.plain_count

    def columns(self, batch: Batch, features: Features) -> np.ndarray:
        """Return the (batch, time, column) statics, features and site."""
        site = batch.site if self.identifies_sites else torch.full_like(batch.site, -1)
        statics, site = self.statics.features(batch_first(batch.statics).cpu()), site.cpu()[:, None, None].float()
        statics, site = (each.expand(-1, features.plain.shape[1], -1) for each in (statics, site))
        return torch.cat([statics, features.plain.cpu(), features.derived.cpu(), site], dim=2).numpy()

    def rows(self, batches: Batches, thinned: bool) -> Rows:
        """Gather the rows of evenly spread windows. If they are `thinned`, long gaps give only some of their steps."""
        measured = int((~np.isnan(batches.store.values[:, : len(self.info.roles.targets)])).any(axis=1).sum())
        count = min(len(batches), MOST_WINDOWS, max(min(measured, FEW_STEPS), measured // STEPS_PER_WINDOW))
        chosen, random = np.linspace(0, len(batches) - 1, count).astype(int), np.random.default_rng(self.settings.seed)
        parts = []
        for part in in_order(count, BATCH_SIZE):
            features = self.features(batch := batches[chosen[part]])
            truth = ((self.targets(batch_first(batch.truth)) - features.level) / features.spread).numpy()
            kept = ~np.isnan(truth).all(axis=2)
            if thinned:
                kept &= random.random(kept.shape) * kept.sum(axis=1, keepdims=True) < ROWS_PER_WINDOW
            parts.append((self.columns(batch, features)[kept], features.guesses.numpy()[kept], truth[kept]))
        columns, guesses, truth = map(np.concatenate, zip(*parts, strict=True))
        return Rows(columns, guesses, truth, measured)

    def fit(self, train: Batches, val: Batches) -> Arrays:
        return self.grow(self.rows(train, thinned=True), self.rows(val, thinned=False))

    def grow(self, train: Rows, val: Rows) -> Arrays:
        """Return the arrays of all targets' forests."""
        anchors = [np.isin(range(GUESSES), each) / np.float32(max(1, len(each))) for each in self.anchors]
        trees = int(np.clip(train.measured // STEPS_PER_TREE, FEWEST_TREES, MOST_TREES))
        rate = max(LEAST_RATE, 10 / trees)  # Fewer trees need a higher learning rate.
        options, arrays = self.options | {"seed": self.settings.seed % 2**31}, dict[str, np.ndarray]()
        for target in range(len(self.info.roles.targets)):
            anchor, grown = anchors[0], []
            if min((~np.isnan(each.truth[:, target])).sum() for each in (train, val)) > 1:
                boosting = Boosting(train.of_target(target, TRIAL_ROWS), val.of_target(target), self.column_count)
                errors = [boosting.fit(each, options, TRIAL_TREES, TRIAL_RATE).error for each in anchors]
                anchor = anchors[np.argmin(errors)]
                if len(train.truth) > TRIAL_ROWS:
                    boosting = Boosting(train.of_target(target), val.of_target(target), self.column_count)
                grown = boosting.fit(anchor, options, trees, rate).trees
            forest = Forest.of(grown, 1.0, self.column_count, len(self.info.sites))
            arrays |= {f"{target}.{name}": each for name, each in (forest._asdict() | {"anchor": anchor}).items()}
        return arrays

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        self.forests = []
        for target in range(len(self.info.roles.targets)):
            forest = BitSlicedForest(stored_forest(self, f"{target}.", len(self.info.sites)), self.column_count)
            self.forests.append((self.require(f"{target}.anchor", (GUESSES,)), forest))

    def predict_scaled(self, batch: Batch, features: Features) -> Tensor:
        """Return the scaled (batch, time, target) fills, on the CPU."""
        columns, guesses = self.columns(batch, features), features.guesses.cpu().numpy()
        columns = np.ascontiguousarray(columns.reshape(-1, columns.shape[2]).T)
        fills = [
            guesses[:, :, target] @ anchor
            + forest.predict(columns[: self.column_count], columns[-1].astype(int)).reshape(guesses.shape[:2])
            for target, (anchor, forest) in enumerate(self.forests)
        ]
        return features.level.cpu() + features.spread.cpu() * torch.from_numpy(np.stack(fills, axis=2))

    def realizations(self, batch: Batch) -> Tensor:
        return self.targets.inverse(self.predict_scaled(batch, self.features(batch)))[None]


class GuessForest(GapTrees):
    """The model's own forest. Unlike the baseline `trees`, it corrects the local regressions."""

    name = "guess_forest"
    anchors = SMOOTH, (BRIDGED,), (LINE, BRIDGED), (LINE,)
    options = OPTIONS | {"extra_trees": True}

    @property
    def column_count(self) -> int:
        return self.statics.feature_count + self.features.count
