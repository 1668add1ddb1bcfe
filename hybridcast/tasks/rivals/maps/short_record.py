"""A ridge regression whose penalties are chosen by cross-validation, where validation alone is too short for that.

The blocks of time cover training and validation. The weights are then fitted on training alone.
"""

from collections.abc import Sequence

import numpy as np

from hybridcast.tasks.rivals.ridge import Design
from hybridcast.tasks.rivals.sites import Samples

BLOCKS = 8
# Each is multiplied by the number of rows. The first wins a tie.
STRENGTHS = np.array([30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4])


def cross_validated_weights(train: Samples, val: Samples, leads: int, costs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (lead, column + 1, target) weights, of which the last is the constant.

    A column's penalty is in proportion to its cost. Each of the (column,) `costs` is tried with each strength.
    """
    weights = np.zeros((leads, len(costs[0]) + 1, train.truth.shape[2]), np.float32)
    for lead in range(leads):
        fitting, choosing = Design(train, lead), Design(val, lead)
        x, y = np.vstack([fitting.x, choosing.x])[:, :-1], np.vstack([fitting.y, choosing.y])
        for target in range(y.shape[1]):
            rows = np.flatnonzero(~np.isnan(y[:, target]))
            if len(own := rows[rows < len(fitting.x)]):
                errors = np.array([_errors(x[rows], y[rows, target], each, lead + 1) for each in costs])
                choice, strength = divmod(int(errors.argmin()), len(STRENGTHS))
                weights[lead, :, target] = _solutions(x[own], y[own, target], costs[choice])[strength]
    return weights


def _errors(x: np.ndarray, y: np.ndarray, costs: np.ndarray, gap: int) -> np.ndarray:
    """Sum each strength's squared errors over the blocks, leaving `gap` rows beside each block out of its fit."""
    total, rows = np.zeros(len(STRENGTHS)), np.arange(len(x))
    for block in np.array_split(rows, min(BLOCKS, len(rows))):
        if (kept := (rows < block[0] - gap) | (rows > block[-1] + gap)).any():
            weights = _solutions(x[kept], y[kept], costs)
            total += np.square(weights[:, :-1] @ x[block].T + weights[:, -1:] - y[block]).sum(axis=1)
    return total


def _solutions(x: np.ndarray, y: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the (strength, column + 1) weights. One decomposition serves all strengths."""
    centre, spread = x.mean(axis=0), x.std(axis=0)
    scale = np.where(spread < 1e-5, np.inf, spread) * np.sqrt(costs / costs.mean())
    scaled = (x - centre) / scale
    variances, directions = np.linalg.eigh(scaled.T @ scaled / len(x))
    moments = directions.T @ (scaled.T @ (y - y.mean()) / len(x))
    slopes = (moments / (variances + STRENGTHS[:, None])) @ directions.T / scale
    return np.column_stack([slopes, y.mean() - slopes @ centre])
