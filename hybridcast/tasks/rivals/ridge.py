"""Ridge regression for the series of sites."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from hybridcast.core.errors import UserError
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.features import NO_VARIABLE, Table
from hybridcast.tasks.rivals.sites import TOO_WIDE, Regression, Samples, SiteRival, site_error

# Each is multiplied by the number of rows. The first serves a target that validation lacks.
PENALTIES = (0.1, 10.0, 1.0, 0.3, 0.03, 0.01, 1e-3, 1e-4)
SITE_PENALTIES = (10.0, 1.0, 0.1, 0.01)
# Sites get weights of their own only if the number of sites times leads times targets is at most this.
MAX_SITE_FITS = 4000
# Solving takes time in proportion to the leads, the targets and the cube of the columns. This is about a minute.
MAX_WORK = 1e11


@dataclass(frozen=True)
class LinearMap(Regression):
    """A weighted sum of the predictors and a constant. A missing predictor counts as 0."""

    weights: np.ndarray  # (site + 1, lead, column + 1, target), or with one site that stands for all.

    def __call__(self, table: Table) -> np.ndarray:
        shared, stepwise = _filled(table.shared).T, np.moveaxis(_filled(table.stepwise), 0, -1)
        sites = table.site if len(self.weights) > 1 else np.zeros_like(table.site)
        values = np.empty((len(stepwise), self.weights.shape[3], len(sites)), np.float32)
        for site, here in _runs(sites):
            of_shared, of_steps, constant = np.split(self.weights[site].swapaxes(1, 2), [len(shared), -1], axis=2)
            values[..., here] = of_shared @ shared[:, here] + of_steps @ stepwise[..., here] + constant
        return np.moveaxis(values, -1, 0)


def _filled(values: np.ndarray) -> np.ndarray:
    """Put 0 for what is missing. Torch does so many times faster than NumPy."""
    return torch.from_numpy(values).nan_to_num().numpy()


def _runs(sites: np.ndarray) -> list[tuple[int, slice]]:
    """Return the site and the positions of each stretch of equal sites."""
    edges = np.r_[np.flatnonzero(np.diff(sites, prepend=sites[:1] - 1)), len(sites)]
    return [(sites[first], slice(first, end)) for first, end in pairwise(edges)]


class Design:
    """The rows of one lead in one split: (row, column) predictors with a last column of ones, and their targets.

    Each site's rows follow each other.
    """

    def __init__(self, samples: Samples, lead: int) -> None:
        windows, steps = samples.observed(range(lead, lead + 1), slice(None))
        self.x = np.ones((len(windows), len(samples.table.variables) + 1))
        self.x[:, :-1] = _filled(samples.table.rows(windows, steps))
        self.y = samples.truth[windows, steps].astype(float)
        self.site, self.places = samples.table.site[windows], samples.places[windows]

    def best(self, predictions: np.ndarray, target: int) -> int:
        """Return the position of the best of the (candidate, row) predictions. The first wins a tie."""
        seen = ~np.isnan(self.y[:, target])
        errors = predictions[:, seen] - self.y[seen, target]
        return int(np.argmin([site_error(each, self.places[seen]) for each in errors]))


class SiteRidge(SiteRival):
    """A ridge regression for each lead and target, with a correction for each site where that validates better."""

    name = "linear"
    products = True

    def regress(self, train: Samples, val: Samples, effort: float) -> Arrays:
        leads, targets = self.info.window.lead_count, train.truth.shape[2]
        if leads * targets * self.column_count**3 > MAX_WORK * max(1, effort):
            raise UserError(TOO_WIDE)
        sites = len(self.info.sites) + 1
        by_site = (train.table.site >= 0).any() and sites * leads * targets <= MAX_SITE_FITS * effort
        weights = np.zeros((sites if by_site else 1, leads, self.column_count + 1, targets), np.float32)
        for lead in range(leads):
            fitting, choosing = Design(train, lead), Design(val, lead)
            if not len(fitting.x):
                continue
            centre, spread = fitting.x.mean(0), fitting.x.std(0)
            centre[-1], spread[spread < 1e-5] = 0.0, 1.0
            for design in (fitting, choosing):
                design.x -= centre
                design.x /= spread
            gram = fitting.x.T @ fitting.x
            for target in range(targets):
                fitted = _pooled(fitting, choosing, gram, target, train.table.variables, spread[target])[None]
                if by_site:
                    fitted = fitted + _corrections(fitting, choosing, fitted[0], target, sites)
                fitted = fitted / spread
                fitted[:, -1] -= fitted @ centre
                weights[:, lead, :, target] = fitted
        return {"weights": weights if (weights != weights[-1]).any() else weights[-1:]}

    def regression(self, prefix: str) -> LinearMap:
        shape = self.info.window.lead_count, self.column_count + 1, len(self.info.roles.targets)
        pooled = len(self.require(f"{prefix}weights", (None, *shape))) == 1
        return LinearMap(self.require(f"{prefix}weights", (1 if pooled else len(self.info.sites) + 1, *shape)))


def _solutions(gram: np.ndarray, moments: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the (penalty, column) weights. The last column is the constant, which is hardly penalised."""
    shares = np.diag(np.r_[np.ones(len(gram) - 1), 1e-3])
    return np.stack([np.linalg.solve(gram + penalty * shares, moments) for penalty in penalties])


def _pooled(
    train: Design, val: Design, gram: np.ndarray, target: int, variables: np.ndarray, persistence: float
) -> np.ndarray:
    """Return the weights for all sites, with the best penalty and columns, and with the level or its change as target.

    The column `target` is the last value, and the weight `persistence` on it repeats that value.
    """
    missing = np.isnan(train.y[:, target])
    gram = gram - train.x[missing].T @ train.x[missing]
    moments = train.x.T @ np.nan_to_num(train.y[:, target])
    penalties = np.array(PENALTIES) * max(1, (~missing).sum())
    every, own = np.ones(len(gram), bool), np.r_[np.isin(variables, (target, NO_VARIABLE)), True]
    candidates: list[np.ndarray] = []
    for columns in [every] if own.all() else [every, own]:
        for anchor in (0.0, persistence) if gram[target, target] else (0.0,):
            kept = columns & ((np.arange(len(gram)) != target) | (anchor == 0))
            weights = np.zeros((len(penalties), len(gram)))
            weights[:, target] = anchor
            weights[:, kept] = _solutions(gram[kept][:, kept], (moments - anchor * gram[target])[kept], penalties)
            candidates.extend(weights)
    return candidates[val.best(np.stack(candidates) @ val.x.T, target)]


def _corrections(train: Design, val: Design, pooled: np.ndarray, target: int, sites: int) -> np.ndarray:
    """Return the (site, column) weights that each site adds to the pooled ones, which are 0 if that is best."""
    residuals = train.y[:, target] - train.x @ pooled
    corrections = np.zeros((1 + len(SITE_PENALTIES), sites, len(pooled)))
    predictions = np.tile(val.x @ pooled, (len(corrections), 1))
    seen = ~np.isnan(residuals) & (train.site >= 0)
    fitted = {site: rows for site, rows in _runs(train.site) if seen[rows].any()}
    validated = dict(_runs(val.site))
    for site, rows in fitted.items():
        x, penalties = train.x[rows][seen[rows]], np.array(SITE_PENALTIES) * seen.sum() / len(fitted)
        corrections[1:, site] = _solutions(x.T @ x, x.T @ residuals[rows][seen[rows]], penalties)
        scored = validated.get(site, slice(0))
        predictions[:, scored] += corrections[:, site] @ val.x[scored].T
    return corrections[val.best(predictions, target)]
