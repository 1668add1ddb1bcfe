"""Gradient-boosted trees for the series of sites, which LightGBM fits."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batches
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.boosting import SERIES_OPTIONS, Boosted, boost, boost_until_best, import_lightgbm
from hybridcast.tasks.rivals.features import Table
from hybridcast.tasks.rivals.forest import BitSlicedForest, Forest, stored_forest
from hybridcast.tasks.rivals.sites import (
    EFFORT_AS_MODEL,
    MANY_SITES,
    SPREAD_FLOOR,
    TOO_WIDE,
    Regression,
    Samples,
    SiteRival,
    site_error,
    step_leads,
)

# The budget of all final fits together, in rows times columns. It decides how long they take.
CELLS = 26e6
# Each row has a fixed cost too, which equals that of this number of columns.
ROW_COST = 50
MIN_ROWS, MAX_AVERAGED = 200, 3
# The trials of recipes, and validation, get these shares of a final fit's budget of rows.
TRIAL_SHARE, VALIDATION_SHARE = 0.15, 0.3
MAX_GROUPS, MAX_FORESTS = 4, 32
DEPTH = 7
# A site's slope is shrunk towards the slope of all sites, which has the weight of this number of rows.
PRIOR_ROWS = 100
# `draw_extremes` adds this many standard deviations to each value's size, so that ordinary values are drawn too.
LEAST_SIZE = 0.2
Sampler = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Pace(NamedTuple):
    """How fast and for how long trees are grown."""

    learning_rate: float
    rounds: int
    patience: int
    bins: int  # It takes many to tell the largest floods or storms from large ones.
    leaf_factor: int = 1


TRIAL, FINAL = Pace(0.15, 100, 12, 63), Pace(0.06, 400, 35, 255)
# With MANY_ROWS or more, the rounds run out before the trees overfit. Larger trees and steps then use the time better.
MANY_ROWS, FINAL_ON_MANY = 100_000, Pace(0.1, 300, 25, 255, leaf_factor=2)
# A sample that favours the extremes is as informative as a far larger even one, so it gets more rounds.
FINAL_ON_EXTREMES = FINAL_ON_MANY._replace(rounds=500)


@dataclass(frozen=True)
class Recipe:
    """The settings that validation chooses."""

    # The trees predict the target minus `anchor` times its last value. None uses the slope of each site and lead.
    anchor: float | None = None
    by_site: bool = False
    extra_trees: bool = False
    leaves: int = 31
    huber: bool = False
    column_share: float = 0.3


def draw_evenly(y: np.ndarray, most: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to `most` of the values with equal chances. Return their positions, and their weights, which are 1."""
    chosen = np.random.default_rng(seed).permutation(len(y))[: int(most)]
    return chosen, np.ones(len(chosen))


def draw_extremes(y: np.ndarray, most: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw standardised values with chances that grow with their size, and give them weights that undo this bias.

    Most of a squared error lies in the few floods, of which an even sample would miss most. This is priority sampling
    (Duffield, Lund and Thorup 2007).
    """
    if len(y) <= most:
        return draw_evenly(y, most, seed)
    random, sizes = np.random.default_rng(seed), np.abs(y) + LEAST_SIZE
    priorities = sizes / (1 - random.random(len(y)))
    order = np.argsort(-priorities)
    chosen, threshold = random.permutation(order[: int(most)]), priorities[order[int(most)]]
    weight = np.maximum(1, threshold / sizes[chosen])
    return chosen, weight / weight.mean()


class Rows(NamedTuple):
    """The rows of one target and group of leads. The last column of the predictors `x` is the site."""

    x: np.ndarray
    y: np.ndarray
    last: np.ndarray
    slope: np.ndarray
    places: np.ndarray
    weight: np.ndarray

    @classmethod
    def draw(cls, samples: Samples, leads: range, target: int, slopes: np.ndarray, sampler: Sampler) -> "Rows":
        """Draw the observed rows that the sampler chooses."""
        windows, steps = samples.observed(leads, slice(target, target + 1))
        chosen, weight = sampler(samples.truth[windows, steps, target])
        windows, steps, table = windows[chosen], steps[chosen], samples.table
        x = np.hstack([table.rows(windows, steps), table.site[windows, None]], dtype=np.float32)
        slope = slopes[table.site[windows], samples.leads[steps]]
        return cls(x, samples.truth[windows, steps, target], x[:, target], slope, samples.places[windows], weight)

    @property
    def favours_extremes(self) -> bool:
        return bool((self.weight != 1).any())

    def balanced(self) -> "Rows":
        """Divide each row's weight by its site's spread, so that the fit aims at the mean of the sites' RMSEs."""
        places = np.unique(self.places, return_inverse=True)[1]
        total, first, second = (np.bincount(places, self.weight * self.y**power) for power in range(3))
        spread = np.sqrt((second / total - (first / total) ** 2).clip(min=1e-6))
        weight = self.weight / (spread + SPREAD_FLOOR * np.median(spread))[places]
        return self._replace(weight=weight / weight.mean())

    def first(self, count: float) -> "Rows":
        return Rows(*(each[: int(count)] for each in self))

    def less_anchor(self, recipe: Recipe) -> np.ndarray:
        return self.y - (self.slope if recipe.anchor is None else recipe.anchor) * self.last


def fit_slopes(samples: Samples, target: int, sites: int) -> np.ndarray:
    """Return the (site + 1, lead) slopes of a target on its last value. The last site stands for all unknown ones."""
    truth, last = samples.truth[:, :, target], samples.table.shared[:, target, None]
    terms = np.stack([np.nan_to_num(truth) * last, ~np.isnan(truth) * last**2], axis=-1)
    sums = np.zeros((sites + 1, samples.leads[-1] + 1, 2))
    np.add.at(sums, (samples.table.site[:, None], samples.leads), terms)
    pooled = sums[..., 0].sum(0) / sums[..., 1].sum(0).clip(min=1e-9)
    return (sums[..., 0] + PRIOR_ROWS * pooled) / (sums[..., 1] + PRIOR_ROWS)


class Boosting:
    """Fits recipes to the same rows, at the same learning rate. The rows are sorted into LightGBM's bins only once."""

    def __init__(self, train: Rows, val: Rows, pace: Pace) -> None:
        self.train, self.val, self.pace = train, val, pace
        self.binned: dict[bool, tuple[Any, Any]] = {}

    def datasets(self, by_site: bool, options: dict[str, Any]) -> tuple[Any, Any]:
        if by_site not in self.binned:
            x, val_x = (each.x if by_site else each.x[:, :-1] for each in (self.train, self.val))
            categories = [x.shape[1] - 1] if by_site else []
            data = import_lightgbm().Dataset(
                x, weight=self.train.weight, categorical_feature=categories, params=options, free_raw_data=False
            )
            self.binned[by_site] = data, data.create_valid(val_x)
        return self.binned[by_site]

    def fit(self, recipe: Recipe, seed: int) -> Boosted:
        """Fit a recipe's trees, up to the least error on validation."""
        pace = self.pace
        y, val_y = self.train.less_anchor(recipe), self.val.less_anchor(recipe)
        options = SERIES_OPTIONS | {
            "objective": "huber" if recipe.huber else "l2",
            "alpha": float(y.std()) or 1.0,
            "learning_rate": pace.learning_rate,
            "max_bin": pace.bins,
            "num_leaves": recipe.leaves * pace.leaf_factor,
            "max_depth": DEPTH * pace.leaf_factor,
            "extra_trees": recipe.extra_trees,
            "feature_fraction": recipe.column_share,
            "seed": seed % 2**31,
        }
        data, val_data = self.datasets(recipe.by_site, options)
        data.set_label(y)
        if not len(val_y):
            return boost(options, data, pace.rounds // 5)

        def error(predicted: np.ndarray) -> float:
            return site_error(predicted - val_y, self.val.places)

        return boost_until_best(options, data, val_data.set_label(val_y), pace.rounds, pace.patience, error)


def ranked_recipes(train: Rows, val: Rows, seed: int) -> list[Recipe]:
    """Try one change after another on the best recipe so far, and return all that were tried, the best first."""
    changes: list[dict[str, Any]] = [{}]
    if train.last.any():
        changes += [{"anchor": 1.0}, {"anchor": 0.0}]
    if (train.x[:, -1] >= 0).any():
        changes.append({"by_site": True})
    changes.append({"column_share": 0.6})
    if not train.favours_extremes:  # These restraints can win a small trial, and then flatten a large fit's floods.
        changes += [{"extra_trees": True}, {"leaves": 7}, {"huber": True}]
    errors: dict[Recipe, float] = {}
    trials = Boosting(train, val, TRIAL)
    for change in changes:
        recipe = replace(min(errors, key=errors.__getitem__, default=Recipe()), **change)
        errors[recipe] = trials.fit(recipe, seed).error
    return sorted(errors, key=errors.__getitem__)


def grow(train: Rows, val: Rows, slopes: np.ndarray, most: float, seed: int) -> Arrays:
    """Fit a forest and return its arrays. If the rows leave some of the budget, the best recipes are averaged."""
    trees, recipes = [], [Recipe()]
    if len(train.y):
        recipes = ranked_recipes(train.first(TRIAL_SHARE * most), val.first(TRIAL_SHARE * most), seed)
        recipes = recipes[: min(MAX_AVERAGED, int(most // len(train.y)))]
        pace = FINAL_ON_EXTREMES if train.favours_extremes else FINAL_ON_MANY if len(train.y) >= MANY_ROWS else FINAL
        for number, recipe in enumerate(recipes):
            trees += Boosting(train, val, pace).fit(recipe, seed + number).trees
    forest = Forest.of(trees, 1 / len(recipes), train.x.shape[1] - 1, len(slopes) - 1)
    anchors = [slopes if each.anchor is None else np.full_like(slopes, each.anchor) for each in recipes]
    return forest._asdict() | {"anchors": np.mean(anchors, axis=0).astype(np.float32)}


class Part(NamedTuple):
    """The forest of one target and group of leads."""

    target: int
    leads: range
    anchors: np.ndarray  # (site + 1, lead of the group): the share of the last value that is added to the leaves.
    forest: BitSlicedForest


@dataclass(frozen=True)
class Forests(Regression):
    parts: list[Part]
    lead_count: int

    def __call__(self, table: Table) -> np.ndarray:
        count, length = table.stepwise.shape[:2]
        values = np.empty((count, length, self.parts[-1].target + 1), np.float32)
        leads = step_leads(length, self.lead_count)
        for part in self.parts:
            first, end = np.searchsorted(leads, [part.leads.start, part.leads.stop])
            columns = table.columns(slice(first, end))
            leaves = part.forest.predict(columns.reshape(len(columns), -1), np.tile(table.site, end - first))
            anchors = part.anchors[table.site[:, None], leads[first:end] - part.leads.start]
            values[:, first:end, part.target] = anchors * table.shared[:, [part.target]] + leaves.reshape(-1, count).T
        return values


class SiteTrees(SiteRival):
    """A forest for each target and group of leads. Later groups are wider, and a predictor tells their leads apart."""

    name = "trees"

    @property
    def seeks_extremes(self) -> bool:
        """Whether this is a simulation of many sites, which has far more rows than a fit can take."""
        return not self.info.window.horizon and len(self.info.sites) >= MANY_SITES

    def training_samples(self, train: Batches, effort: float) -> Samples:
        return self.samples(train, EFFORT_AS_MODEL if self.seeks_extremes else effort)

    def regress(self, train: Samples, val: Samples, effort: float) -> Arrays:
        import_lightgbm()
        leads, targets, seed = self.info.window.lead_count, train.truth.shape[2], self.settings.seed
        groups = max(1, min(MAX_GROUPS, leads.bit_length(), MAX_FORESTS // targets))
        edges = np.unique(np.r_[0, np.geomspace(leads, 1, groups).round()]).astype(np.int32)
        parts = list(product(range(targets), pairwise(edges)))
        most = effort * CELLS / (len(parts) * (self.column_count + ROW_COST))
        if most < MIN_ROWS * min(1, effort):
            raise UserError(TOO_WIDE)

        slopes = [fit_slopes(train, target, len(self.info.sites)) for target in range(targets)]
        for_fitting = partial(draw_extremes if self.seeks_extremes else draw_evenly, most=most, seed=seed)
        for_choosing = partial(draw_evenly, most=VALIDATION_SHARE * most, seed=seed)

        def fit_part(part: tuple[int, tuple[int, int]]) -> Arrays:
            target, (first, end) = part
            fitting = Rows.draw(train, range(first, end), target, slopes[target], for_fitting)
            if fitting.favours_extremes and not self.identifies_sites:  # Known sites have their own scales already.
                fitting = fitting.balanced()
            choosing = Rows.draw(val, range(first, end), target, slopes[target], for_choosing)
            arrays = grow(fitting, choosing, slopes[target][:, first:end], most, seed)
            return {f"{target}.{first}.{name}": array for name, array in arrays.items()}

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return {"edges": edges} | {
                name: array for each in pool.map(fit_part, parts) for name, array in each.items()
            }

    def regression(self, prefix: str) -> Forests:
        edges, leads = self.require(f"{prefix}edges", (None,), np.int32).tolist(), self.info.window.lead_count
        if edges != sorted({0, *edges, leads}) or (edges[0], edges[-1]) != (0, leads):
            raise ValueError("Its fit of trees doesn't cover the leads.")
        parts = []
        for target, (first, end) in product(range(len(self.info.roles.targets)), pairwise(edges)):
            key = f"{prefix}{target}.{first}."
            forest = stored_forest(self, key, len(self.info.sites))
            anchors = self.require(f"{key}anchors", (len(self.info.sites) + 1, end - first))
            parts.append(Part(target, range(first, end), anchors, BitSlicedForest(forest, self.column_count)))
        return Forests(parts, leads)
