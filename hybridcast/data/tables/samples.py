"""A table's rows as numbers, and what a checkpoint keeps of those that it was trained on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.applicability import Applicability
from hybridcast.data.roles import Roles
from hybridcast.data.scaling import Scaler, Statistics
from hybridcast.data.statistics import fit_column_statistics
from hybridcast.data.tables.ridge import fit_ridge, pairs_by_target, ridge_features
from hybridcast.io.tables.samples import Column

# A predictor's training values are cut into so many bins of equal counts. It is part of the checkpoint's format.
BINS = 12


class Rows(NamedTuple):
    """A batch of rows, in the files' units and with NaN where a value is missing. A category is held as its code."""

    values: Tensor  # (row, predictor)
    truth: Tensor  # (row, target)


@dataclass(frozen=True)
class Samples:
    """Some rows of a table. As a dataset, it is indexed by an array of positions and gives a whole batch."""

    values: np.ndarray  # (row, predictor)
    truth: np.ndarray  # (row, target)
    rows: np.ndarray  # Their positions in the table.
    groups: np.ndarray  # The number of the group that a split keeps each row with.

    @classmethod
    def of(cls, columns: Mapping[str, Column], roles: Roles) -> "Samples":
        """Gather all rows of the columns, each as a group of its own. A target that they lack is missing."""
        values = np.stack([columns[name].values for name in roles.statics], axis=1)
        absent = np.full(len(values), np.nan, np.float32)
        truth = np.stack([columns[name].values if name in columns else absent for name in roles.targets], axis=1)
        return cls(values, truth, np.arange(len(values)), np.arange(len(values)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: np.ndarray) -> Rows:
        return Rows(torch.from_numpy(self.values[positions]), torch.from_numpy(self.truth[positions]))

    def only(self, positions: np.ndarray) -> "Samples":
        return Samples(self.values[positions], self.truth[positions], self.rows[positions], self.groups[positions])

    @property
    def is_observed(self) -> np.ndarray:
        """Whether each row has a value of any target."""
        return ~np.isnan(self.truth).all(axis=1)

    def keys(self) -> np.ndarray:
        """Return a hash of each row's values, by which it is known again in any file."""
        numbers = np.nan_to_num(np.hstack([self.values, self.truth]), nan=np.inf)
        return pd.util.hash_pandas_object(pd.DataFrame(numbers), index=False).to_numpy().view(np.int64)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.keys().tobytes()).hexdigest()[:32]


def roles_of(data: DataSettings) -> Roles:
    """Return the roles of settings whose predictors are written out. Nothing varies in time, so they are statics."""
    return Roles(tuple(data.targets), statics=tuple(data.inputs))


@dataclass(frozen=True)
class TableInfo:
    """What a model knows of its table. Whatever is fitted is fitted on the training split."""

    roles: Roles
    attributes: dict[str, dict[str, str]]
    statistics: dict[str, Statistics]
    quantiles: np.ndarray  # (predictor, BINS + 1): the edges of the bins, from the least value to the greatest.
    means: np.ndarray  # (target,), in the files' units.
    sizes: dict[str, int]  # The number of rows in each split.
    trained: np.ndarray  # The keys of the training rows, in order.
    synthetic: bool = False
    applicability: Applicability | None = None
    # (number, target): a ridge regression's weights of the predictors that are numbers, with both sides scaled.
    slopes: np.ndarray | None = None

    @classmethod
    def of(
        cls, splits: Mapping[str, Samples], attributes: dict[str, dict[str, str]], data: DataSettings, synthetic: bool
    ) -> "TableInfo":
        train, roles = splits["train"], roles_of(data)
        columns = dict(zip(roles.names, [*train.truth.T, *train.values.T], strict=True))
        statistics = fit_column_statistics(columns, attributes, roles, data)
        classes = {name: statistics[name].classes for name in roles.statics}
        info = cls(
            roles,
            attributes,
            statistics,
            np.nanquantile(train.values, np.linspace(0, 1, BINS + 1), axis=0).T.astype(np.float32),
            np.nanmean(train.truth, axis=0, dtype=float).astype(np.float32),
            {name: len(part) for name, part in splits.items()},
            np.unique(train.keys()),
            synthetic,
            Applicability.fit(roles.statics, train.values, classes, train.groups),
        )
        return replace(info, slopes=info.fit_slopes(train, splits["val"]))

    def fit_slopes(self, train: Samples, val: Samples) -> np.ndarray:
        predictors, targets = self.scaler(self.roles.statics), self.scaler(self.roles.targets)
        by_split = [
            pairs_by_target(ridge_features(each.values, predictors), each.truth, targets) for each in (train, val)
        ]
        return np.stack(list(map(fit_ridge, *by_split)), axis=1)[: len(predictors.numeric)]

    def units(self, name: str) -> str:
        return self.attributes[name].get("units", "")

    def scaler(self, names: Sequence[str]) -> Scaler:
        """Return the scaler of these variables, which takes (row, 1, variable) values."""
        return Scaler([self.statistics[name] for name in names], 0)
