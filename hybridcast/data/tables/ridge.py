"""Ridge regression on a table's rows, with a penalty that validation chooses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from hybridcast.data.scaling import Scaler

# Each is multiplied by the number of rows. The first serves a target that validation lacks.
PENALTIES = (0.1, 10.0, 3.0, 1.0, 0.3, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-6)


class Pair(NamedTuple):
    """The (row, feature) predictors and the scaled values of one target, in the rows that have it."""

    x: np.ndarray
    y: np.ndarray


def pairs_by_target(features: np.ndarray, truth: np.ndarray, targets: Scaler) -> Iterator[Pair]:
    """Pair (row, feature) predictors with each target of the (row, target) truth, which is in the files' units."""
    for scaled in targets(torch.from_numpy(truth)[:, None])[:, 0].numpy().T:
        observed = ~np.isnan(scaled)
        yield Pair(features[observed], scaled[observed])


def ridge_features(values: np.ndarray, predictors: Scaler) -> np.ndarray:
    """Turn (row, predictor) values into the standardised numbers, and then indicators of the classes and the gaps."""
    return predictors.features(torch.from_numpy(values)[:, None])[:, 0].numpy()


def fit_ridge(train: Pair, val: Pair) -> np.ndarray:
    """Return the weight of each feature, and then the intercept."""
    centre, level = train.x.mean(axis=0, dtype=float), train.y.mean(dtype=float)
    centred = train.x - centre
    if len(centred) < centred.shape[1]:  # This is far quicker for a few rows of many columns, as with spectra.
        directions, lengths, _ = np.linalg.svd(centred.T, full_matrices=False)
        strengths = lengths**2 / len(centred)
    else:
        strengths, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    moments = directions.T @ (centred.T @ (train.y - level)) / len(centred)
    candidates = directions @ (moments[:, None] / (strengths[:, None] + np.array(PENALTIES)))
    errors = np.square((val.x - centre) @ candidates + level - val.y[:, None]).sum(axis=0)
    weights = candidates[:, errors.argmin()]
    return np.append(weights, level - centre @ weights).astype(np.float32)
