"""The rivals `linear` and `trees` for the rows of a table."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from hybridcast.core.settings import Settings
from hybridcast.data.tables.ridge import Pair, fit_ridge, pairs_by_target, ridge_features
from hybridcast.data.tables.samples import Samples, TableInfo
from hybridcast.tasks.rivals.base import Arrays, StoredFit
from hybridcast.tasks.rivals.boosting import boost, boost_until_best, import_lightgbm
from hybridcast.tasks.rivals.fitting import note_unfitted
from hybridcast.tasks.rivals.forest import BitSlicedForest, Forest, stored_forest

log = logging.getLogger(__name__)
FIXED = {"verbose": -1, "deterministic": True, "force_col_wise": True, "metric": "l2", "max_depth": 16}
BAGGED = {"bagging_fraction": 0.8, "bagging_freq": 1}
# A table with MANY_ROWS or more gets one forest. A smaller one gets several, of which the best are averaged.
MANY_ROWS, AVERAGED = 20_000, 3
ROUNDS, PATIENCE = 800, 50


class TableRival(StoredFit):
    """A method that is fitted to each target on the training split, with settings that validation chooses."""

    def __init__(self, info: TableInfo, settings: Settings) -> None:
        self.info, self.seed = info, settings.seed % 2**30
        self.predictors, self.targets = info.scaler(info.roles.statics), info.scaler(info.roles.targets)

    def features(self, values: np.ndarray) -> np.ndarray:
        """Turn (row, predictor) values into the (row, feature) that the method takes."""
        raise NotImplementedError

    def fit_target(self, train: Pair, val: Pair) -> Arrays:
        raise NotImplementedError

    def predict_target(self, features: np.ndarray, target: int) -> np.ndarray:
        raise NotImplementedError

    def fit(self, train: Samples, val: Samples) -> Arrays:
        """Return the arrays of all targets, each under the target's position."""
        by_split = [pairs_by_target(self.features(each.values), each.truth, self.targets) for each in (train, val)]
        arrays: Arrays = {}
        for target, pairs in enumerate(zip(*by_split, strict=True)):
            arrays |= {f"{target}.{name}": array for name, array in self.fit_target(*pairs).items()}
        return arrays

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Map (row, predictor) values to (row, target), both in the files' units."""
        features = self.features(values)
        scaled = np.stack([self.predict_target(features, k) for k in range(len(self.info.roles.targets))], axis=1)
        return self.targets.inverse(torch.from_numpy(scaled)[:, None])[:, 0].numpy()


class TableRidge(TableRival):
    """A ridge regression on the standardised numbers, and on indicators of the classes and the gaps."""

    name = "linear"

    def features(self, values: np.ndarray) -> np.ndarray:
        return ridge_features(values, self.predictors)

    def fit_target(self, train: Pair, val: Pair) -> Arrays:
        return {"weights": fit_ridge(train, val)}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        shape = (self.predictors.feature_count + 1,)
        self.weights = [self.require(f"{target}.weights", shape) for target in range(len(self.info.roles.targets))]

    def predict_target(self, features: np.ndarray, target: int) -> np.ndarray:
        return features @ self.weights[target][:-1] + self.weights[target][-1]


def recipes(rows: int) -> list[dict[str, Any]]:
    """Return the settings of LightGBM that are tried on a table with this number of rows."""
    if rows >= MANY_ROWS:
        return [{"num_leaves": 63, "learning_rate": 0.08, "feature_fraction": 0.6}]
    leaves = int(np.clip(np.sqrt(rows) / 1.5, 4, 48))
    common = {"learning_rate": 0.05, "num_leaves": leaves, "min_data_in_leaf": int(np.clip(rows // 60, 2, 20))}
    return [
        common | BAGGED | {"feature_fraction": 0.4},
        common | BAGGED | {"feature_fraction": 0.7, "extra_trees": True},
        common | BAGGED | {"feature_fraction": 0.8, "num_leaves": max(3, leaves // 3)},
        common | {"extra_trees": True, "num_leaves": 2 * leaves},
    ]


class TableTrees(TableRival):
    """Gradient-boosted trees on the numbers as they are, gaps included, and on indicators of the classes."""

    name = "trees"

    def features(self, values: np.ndarray) -> np.ndarray:
        return self.predictors.with_indicators(torch.from_numpy(values)[:, None])[:, 0].numpy()

    def fit_target(self, train: Pair, val: Pair) -> Arrays:
        fits = []
        for number, recipe in enumerate(recipes(len(train.y))):
            options = FIXED | recipe | {"seed": self.seed + number, "num_threads": torch.get_num_threads()}
            data = import_lightgbm().Dataset(train.x, train.y)
            if len(val.y):
                fits.append(boost_until_best(options, data, data.create_valid(val.x, val.y), ROUNDS, PATIENCE))
            else:
                fits.append(boost(options, data, ROUNDS // 8))
        best = sorted(fits, key=lambda fit: fit.error)[:AVERAGED]
        trees = [tree for fit in best for tree in fit.trees]
        return Forest.of(trees, 1 / len(best), train.x.shape[1], sites=0)._asdict()

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        columns = len(self.predictors.numeric) + len(self.predictors.class_channels)
        forests = (stored_forest(self, f"{target}.", sites=0) for target in range(len(self.info.roles.targets)))
        self.forests = [BitSlicedForest(forest, columns) for forest in forests]

    def predict_target(self, features: np.ndarray, target: int) -> np.ndarray:
        return self.forests[target].predict(np.ascontiguousarray(features.T), np.zeros(len(features), int))


TABLE_RIVALS = {kind.name: kind for kind in (TableTrees, TableRidge)}


def load_table_rival(name: str, info: TableInfo, settings: Settings, arrays: Mapping[str, np.ndarray]) -> TableRival:
    rival = TABLE_RIVALS[name](info, settings)
    rival.load(arrays)
    return rival


def fit_table_rival(name: str, info: TableInfo, settings: Settings, splits: Mapping[str, Samples]) -> TableRival:
    log.info(f"Fitting {name} on {len(splits['train']):,} rows.")
    return load_table_rival(
        name, info, settings, TABLE_RIVALS[name](info, settings).fit(splits["train"], splits["val"])
    )


def fit_table_rivals(
    names: Iterable[str], info: TableInfo, settings: Settings, splits: Mapping[str, Samples]
) -> dict[str, TableRival]:
    """Fit those of the named rivals that take tables. One that can't be fitted is left out with a notice."""
    rivals = {}
    for name in filter(TABLE_RIVALS.__contains__, names):
        try:
            rivals[name] = fit_table_rival(name, info, settings, splits)
        except Exception as error:
            note_unfitted(name, error)
    return rivals
