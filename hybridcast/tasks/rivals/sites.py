"""What the rivals of sites share: their samples, the scaling of each site's targets, and quantiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.splits import rows_of
from hybridcast.data.statistics import Moments
from hybridcast.scores.distributions import Quantiles
from hybridcast.tasks.anomalies import on_anomalies
from hybridcast.tasks.model import Prediction
from hybridcast.tasks.rivals.base import Arrays, Rival
from hybridcast.tasks.rivals.features import Features, Scales, Table

# A sample holds at most MAX_WINDOWS windows, and MAX_VALUES predictor values in all.
MAX_WINDOWS, MAX_VALUES = 60_000, 2**25
# To stay within those limits, a simulation's windows may keep as few as one in this many steps.
MAX_THINNING = 6
VALIDATION_SHARE = 0.3
# A rival that is the model itself takes this many times the sample and the work of a baseline.
EFFORT_AS_MODEL = 3.0
BATCH_VALUES = 2**19
# A site's scale is its deviation plus this share of the lower quartile of all sites' deviations, so that a nearly
# constant site can't dominate.
SPREAD_FLOOR = 0.05
# A variable gets a root if it is never negative, and its deviation is above this share of its mean.
ROOT_FROM = 0.75
# With at least this many sites, trees can't learn each site's scale by splitting on it, so they are given the
# `proportioned` drivers.
MANY_SITES = 50
# Beside an ensemble, a rival gives these quantiles, which are enough to measure its CRPS.
ENSEMBLE_LEVELS = tuple(twentieth / 20 for twentieth in range(1, 20))
TOO_WIDE = "There are too many variables and leads to fit it in good time."


@dataclass(frozen=True)
class Samples:
    """The predictors of a split's windows, and the values that are to be predicted from them."""

    table: Table
    truth: np.ndarray  # (window, step, target), which is NaN where there is nothing to learn.
    places: np.ndarray  # (window,): the site, also where the table doesn't tell it.
    leads: np.ndarray  # (step,)

    def observed(self, leads: range, targets: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the windows and steps, at these leads, at which one of the targets is observed."""
        steps = np.flatnonzero(np.isin(self.leads, leads))
        windows, chosen = np.nonzero(~np.isnan(self.truth[:, steps, targets]).all(axis=2))
        return windows, steps[chosen]


def step_leads(steps: int, lead_count: int) -> np.ndarray:
    """Return the lead of each future step, from 0. All steps of a simulation have the same."""
    return np.arange(steps).clip(max=lead_count - 1)


def site_error(errors: np.ndarray, places: np.ndarray) -> float:
    """Return the mean of the sites' RMSEs, by which settings are chosen. It is 0 if there is nothing to score."""
    counts = np.bincount(places)
    squares = np.bincount(places, np.square(errors))[counts > 0] / counts[counts > 0]
    return float(np.sqrt(squares).mean()) if len(errors) else 0.0


class Regression:
    """A fitted function from a table to the (window, step, target) values."""

    def __call__(self, table: Table) -> np.ndarray:
        raise NotImplementedError


class SiteRival(Rival):
    """A regression of each site's standardised targets on the `Features`.

    For quantiles, a second regression predicts the size of the error. The quantiles of the validation errors, in
    units of that size, are then added to the forecast (Lei et al. 2018, locally weighted conformal prediction).
    """

    products: ClassVar[bool] = False

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.levels = ENSEMBLE_LEVELS if settings.model.members > 1 else self.quantiles

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return not info.source.domain.dims

    def regress(self, train: Samples, val: Samples, effort: float) -> Arrays:
        """Fit a regression, with `effort` times the usual work, and return its arrays."""
        raise NotImplementedError

    def regression(self, prefix: str) -> Regression:
        """Check the arrays whose names start with the prefix, and rebuild their regression."""
        raise NotImplementedError

    def fit(self, train: Batches, val: Batches) -> Arrays:
        self.load_features(self.fit_features(train, val))
        effort = EFFORT_AS_MODEL if self.settings.model.kind == self.name else 1.0
        fitting, choosing = self.training_samples(train, effort), self.samples(val, VALIDATION_SHARE * effort)
        self.add("mean.", self.regress(fitting, choosing, effort))
        if not self.levels:
            return self.arrays
        mean = self.regression("mean.")
        errors = [each.truth - mean(each.table) for each in (fitting, choosing)]
        # The root of an error's size has a short tail, and so suits least squares.
        roots = [np.sqrt(np.abs(each)) for each in errors]
        sizes = self.regress(replace(fitting, truth=roots[0]), replace(choosing, truth=roots[1]), effort / 4)
        least = np.ma.masked_invalid(roots[0]).mean(axis=(0, 1)).filled(1.0) / 5 + 1e-3
        self.add("size.", sizes | {"least": least.astype(np.float32)})
        relative = errors[1] / np.maximum(self.regression("size.")(choosing.table), least) ** 2
        offsets = np.zeros((len(self.levels), self.info.window.lead_count, len(least)), np.float32)
        for lead, target in np.ndindex(offsets.shape[1:]):
            values = relative[:, choosing.leads == lead, target]
            if not np.isnan(values).all():
                offsets[:, lead, target] = np.nanquantile(values, self.levels)
        return self.arrays | {"offsets": offsets}

    def training_samples(self, train: Batches, effort: float) -> Samples:
        return self.samples(train, effort)

    def add(self, prefix: str, arrays: Arrays) -> None:
        self.arrays |= {prefix + name: array for name, array in arrays.items()}

    def fit_features(self, train: Batches, val: Batches) -> Arrays:
        """Return the arrays that the predictors are made with."""
        return fit_scales(self.info, train, val, self.products)._asdict()

    def load_features(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take the arrays, and build the features from the scales among them."""
        super().load(arrays)
        sites, variables = len(self.info.sites) + 1, len(self.info.roles.varying)
        self.arrays.setdefault("proportioned", np.zeros(variables, bool))
        scales = Scales(
            self.require("centre", (sites, variables)),
            self.require("spread", (sites, variables)),
            self.require("identified", (sites,), np.bool_),
            self.require("rooted", (variables,), np.bool_),
            self.require("proportioned", (variables,), np.bool_),
        )
        self.features = Features(self.info, scales, self.products)
        self.identifies_sites = bool(scales.identified.any())
        self.column_count = self.features.count()

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.load_features(arrays)
        self.mean = self.regression("mean.")
        if self.levels:
            targets = len(self.info.roles.targets)
            self.size = self.regression("size.")
            self.least = self.require("size.least", (targets,))
            self.offsets = self.require("offsets", (len(self.levels), self.info.window.lead_count, targets))

    def table(self, batch: Batch) -> Table:
        return self.features(batch)

    def truth(self, batch: Batch) -> Tensor:
        """Return the (window, step, target) values that are centred and scaled for the regression."""
        return batch_first(batch.truth)

    def scale(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the (window, 1 or step, target) centres and spreads of a batch's targets."""
        centre, spread = self.features.scales(batch_first(batch.past), batch.site)
        targets = len(self.info.roles.targets)
        return centre[..., :targets].numpy(), spread[..., :targets].numpy()

    def samples(self, batches: Batches, share: float) -> Samples:
        """Read as much of the windows as this share of the limits allows, and count each value once at each lead."""
        spec, probe = batches.windows.spec, self.table(batches[np.zeros(1, int)])
        most = max(1, int(share * min(MAX_WINDOWS, MAX_VALUES / (probe.shared.size + probe.stepwise.size))))
        chosen, steps = _draw(batches, most, self.settings.seed)
        windows = batches.windows[chosen]
        shared = np.empty((len(chosen), probe.shared.shape[1]), np.float32)
        stepwise = np.empty((*steps.shape, probe.stepwise.shape[2]), np.float32)
        site = np.empty(len(chosen), int)
        truth = np.empty((*steps.shape, len(self.info.roles.targets)), np.float32)
        for part in in_order(len(chosen), batches.store.batch_size(BATCH_VALUES, spec.length)):
            table, kept = self.table(batch := batches[chosen[part]]), (np.arange(len(part))[:, None], steps[part])
            shared[part], stepwise[part], site[part] = table.shared, table.stepwise[kept], table.site
            centre, spread = self.scale(batch)
            truth[part] = ((self.truth(batch).numpy() - centre) / spread)[kept]
        leads = step_leads(steps.shape[1], spec.lead_count)
        rows = np.take_along_axis(np.where(windows.is_scored, windows.future_rows, -1), steps, axis=1)
        is_first = np.zeros(rows.shape, bool)
        is_first.flat[np.unique(rows * spec.lead_count + leads, return_index=True)[1]] = True
        truth[~is_first] = np.nan
        places = batches.store.index.site_of[windows.first]
        return Samples(Table(shared, stepwise, site, probe.variables), truth, places, leads)

    def realizations(self, batch: Batch) -> Tensor:
        mean_and_quantiles = self.outputs(batch)
        return mean_and_quantiles[1:] if self.quantiles else mean_and_quantiles[:1]

    def outputs(self, batch: Batch) -> Tensor:
        """Return the (1 + level, batch, time, target) mean and quantiles, in the files' units."""
        table = self.table(batch)
        values = self.mean(table)[None]
        if self.levels:
            size = np.maximum(self.size(table), self.least) ** 2
            values = np.concatenate([values, values + self.offsets[:, None] * size])
        centre, spread = self.scale(batch)
        return torch.from_numpy(values * spread + centre).float()

    @on_anomalies
    def predict(self, batch: Batch) -> Prediction:
        """Beside an ensemble, give the mean and a distribution, so that the RMSE and the CRPS both compare fairly."""
        if self.levels == self.quantiles:
            return super().predict(batch)
        values = self.targets.within_bounds(self.outputs(move_data_to_device(batch, "cpu")))
        return Prediction(values[0], Quantiles(values[1:], self.levels))


def _draw(batches: Batches, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some windows and their (window, step) future steps, with at most the steps of `most` whole windows.

    A simulation's neighbouring steps are much alike, so it gives up some steps of each window before whole windows.
    """
    spec, chosen, random = batches.windows.spec, _covering(batches), np.random.default_rng(seed)
    thinning = 1 if spec.horizon else min(math.ceil(len(chosen) / most), MAX_THINNING, spec.future)
    if len(chosen) > most * thinning:
        chosen = np.sort(random.choice(chosen, most * thinning, replace=False))
    steps = np.broadcast_to(np.arange(spec.future), (len(chosen), spec.future))
    return chosen, random.permuted(steps, axis=1)[:, : spec.future // thinning] if thinning > 1 else steps


def _covering(batches: Batches) -> np.ndarray:
    """Return a few windows that together cover each step at each lead. A simulation's windows overlap heavily."""
    windows = batches.windows
    stride = windows.spec.future // windows.spec.lead_count
    breaks = np.diff(windows.begin) != 1
    return np.flatnonzero((windows.begin % stride == 0) | np.r_[True, breaks] | np.r_[breaks, True])


def fit_scales(info: DatasetInfo, train: Batches, val: Batches, roots: bool) -> Scales:
    """Measure the variables in the training split. Targets are measured by site, if validation has the same sites."""
    store, targets = train.store, len(info.roles.targets)
    training = rows_of(store.index, info.segments, "train")
    blocks = store.blocks(np.flatnonzero(training))
    pooled = [Moments(store.values[rows, channel] for rows in blocks) for channel in range(len(info.roles.varying))]
    centre = np.tile([each.mean for each in pooled], (len(info.sites) + 1, 1))
    spread = np.tile([each.variance**0.5 or 1.0 for each in pooled], (len(info.sites) + 1, 1))
    skewed = np.array([each.low >= 0 and each.variance > (ROOT_FROM * each.mean) ** 2 for each in pooled])
    trained, validated = (np.unique(store.index.model_site_of[each.windows.first]) for each in (train, val))
    identified = np.zeros(len(info.sites) + 1, bool)
    if len(trained) > 1 and np.isin(validated, trained).mean() > 0.5:
        identified[trained] = True
        by_site = list(store.index.site_rows())
        for target in range(targets):
            measured = {
                site: Moments([store.values[by_site[site], target][training[by_site[site]]]]) for site in trained
            }
            sites = [site for site, each in measured.items() if each.variance]
            if sites:
                deviations = np.sqrt([measured[site].variance for site in sites])
                spread[:, target] = np.median(deviations)
                spread[sites, target] = deviations + SPREAD_FLOOR * np.quantile(deviations, 0.25, method="lower")
                centre[sites, target] = [measured[site].mean for site in sites]
    proportioned = skewed & (np.arange(len(skewed)) >= targets) & (not roots and identified.sum() >= MANY_SITES)
    return Scales(centre.astype(np.float32), spread.astype(np.float32), identified, skewed & roots, proportioned)
