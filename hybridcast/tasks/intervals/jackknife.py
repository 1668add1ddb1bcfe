"""The uncertainty of a linear least-squares fit whose errors are correlated within blocks (Künsch 1989).

Shapes: n errors, p parameters, b blocks.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from hybridcast.tasks.intervals.effects import Effects

LEVEL = 0.9
# This ridge keeps the fit solvable where two effects are the same. It is in units of the whole effects' squares.
RIDGE = 1e-8


class Fit(NamedTuple):
    """The fit of the parameters. `correlations`, between the estimates, is (p, p), and every other field is (p,)."""

    shift: np.ndarray  # From the trained values to the best ones.
    standard_error: np.ndarray
    margin: np.ndarray  # Half the width of the interval.
    has_effect: np.ndarray
    beyond_networks: np.ndarray  # The share of each squared effect that the networks can't mimic.
    beyond_all: np.ndarray  # The share that the networks and the other parameters together can't.
    correlations: np.ndarray


def fit_with_blocks(effects: Effects, blockings: list[np.ndarray]) -> Fit:
    """Refit without each block in turn. A parameter gets the widest margin from any of the (n,) `blockings`.

    The margin is never less than that for independent errors.
    """
    sizes = np.where(effects.whole_sizes > 0, effects.whole_sizes, 1.0)
    columns, (count, parameters) = effects.derivatives / sizes, effects.derivatives.shape
    gram = columns.T @ columns + RIDGE * np.eye(parameters)
    inverse = np.linalg.inv(gram)
    shift = -inverse @ (columns.T @ effects.errors)
    errors = effects.errors + columns @ shift
    freedom = max(count - parameters - effects.changes, 1)
    spreads, degrees = [np.sqrt(inverse.diagonal() * (errors @ errors) / freedom)], [freedom]
    for labels in blockings:
        if len(shifts := _without_each_block(columns, errors, gram, labels)) > 1:
            spreads.append(np.sqrt((len(shifts) - 1) * shifts.var(axis=0) * count / freedom))
            degrees.append(len(shifts) - 1)
    margins = stats.t.ppf((1 + LEVEL) / 2, degrees)[:, None] * np.array(spreads)
    deviations = np.sqrt(inverse.diagonal())
    return Fit(
        shift=shift / sizes,
        standard_error=np.max(spreads, axis=0) / sizes,
        margin=margins.max(axis=0) / sizes,
        has_effect=effects.whole_sizes > 0,
        beyond_networks=gram.diagonal(),
        beyond_all=1 / inverse.diagonal(),
        correlations=inverse / np.outer(deviations, deviations),
    )


def _without_each_block(columns: np.ndarray, errors: np.ndarray, gram: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (b, p) changes of the fit that leaving out each block makes."""
    order = np.argsort(labels, kind="stable")
    blocks = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    pulls = [(gram - columns[rows].T @ columns[rows], columns[rows].T @ errors[rows]) for rows in blocks]
    return np.array([np.linalg.solve(others, pull) for others, pull in pulls])
