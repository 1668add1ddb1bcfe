"""The rival `process_by_site`: a hybrid's process model with constant parameters, calibrated for each site alone.

Shapes: r starts, s sites, p learned parameters.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.core.settings import PROCESS_BY_SITE, OptimizerSettings, Settings
from hybridcast.core.terminal import progress_bar
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.splits import training_windows
from hybridcast.data.store import Index
from hybridcast.data.windows import Simulation, Windows
from hybridcast.physics.process import Values
from hybridcast.tasks.hybrid.assimilation import latest_error
from hybridcast.tasks.hybrid.bindings import Bindings
from hybridcast.tasks.hybrid.open_loop import OpenLoop
from hybridcast.tasks.hybrid.parameters import bounded, logit_of_default
from hybridcast.tasks.hybrid.plan import new_process
from hybridcast.tasks.hybrid.simulation import simulate
from hybridcast.tasks.hybrid.spans import Spans
from hybridcast.tasks.optimizers import lr_factor
from hybridcast.tasks.rivals.base import Arrays, Rival

STEPS, SCHEDULE, BETAS = 50, OptimizerSettings(lr=0.3, warmup=0.0), (0.8, 0.9)
# Sites are calibrated in groups whose records have about this many steps in all, which bounds the memory.
GROUP_STEPS = 2**19
# A small group is calibrated from several starting points at little extra cost. It gets up to MOST_STARTS, as long as
# their steps together stay within ALL_STARTS_STEPS.
ALL_STARTS_STEPS, MOST_STARTS = 2**17, 4
# A site's errors are divided by its deviation, or by this share of the deviation of all sites if that is more.
LEAST_SPREAD = 1e-3
# The decay of errors is the best of DECAYS, judged at up to DECAY_LEADS leads across the horizon.
DECAYS, DECAY_LEADS = torch.cat([torch.arange(0, 0.9, 0.05), 1 - torch.logspace(-1, -3, 9)]), 8


def whole_records(index: Index, windows: Windows) -> Windows:
    """Join each run of windows that slide on by one step into a single window, with the warm-up of its first."""
    apart = np.flatnonzero((np.diff(windows.first) != 1) | ~index.continues[windows.first[1:]])
    firsts, end = windows[np.r_[0, apart + 1]], windows.end[np.r_[apart, -1]]
    return Windows(Simulation(windows.spec.past, int((end - firsts.begin).max())), firsts.first, firsts.begin, end)


class SiteCalibration(Rival):
    """Each site's parameters maximise its NSE on the training split, by Adam on its whole record.

    Sites share a batch but no parameters. The stored arrays are the (s, p) `logits` and the mask `calibrated`. As in
    most forecasting services, a forecast is updated with the latest error, which fades at each step by the (s, target)
    factor `error_decay`.
    """

    name = PROCESS_BY_SITE
    identifies_sites = True

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.bindings = Bindings(new_process(settings.physics), info, settings.physics, settings.data)
        self.spans = Spans.of(info.window, settings.data, self.bindings.process)
        chosen = settings.physics.parameters
        self.learned = {name: chosen[name] for name in sorted(chosen) if chosen[name].kind != "fixed"}
        self.fixed = {name: torch.tensor(each.default) for name, each in chosen.items() if each.kind == "fixed"}

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return not info.domain.dims

    def fit(self, train: Batches, val: Batches) -> Arrays:
        index, windows = train.store.index, train.windows
        if self.info.window.horizon:  # It is calibrated as a simulation, which needs only the warm-up before it.
            spec = Simulation(self.spans.warmup, self.info.window.past - self.spans.warmup)
            windows = training_windows(index, self.info.segments, spec)
            windows = windows[np.isin(index.site_of[windows.first], index.site_of[train.windows.first])]
        records = whole_records(index, windows)
        site_of = train.site_positions[index.site_of[records.first]]
        sites = np.unique(site_of)
        if {segment.site for segment in self.info.segments_of("test")}.isdisjoint(self.info.sites[k] for k in sites):
            raise UserError("It needs a site's own observations, and training has none of the sites that are tested.")
        batches = Batches(train.store, records, self.info.sites)
        groups = np.array_split(sites, min(len(sites), math.ceil(len(records) * records.spec.length / GROUP_STEPS)))
        fitted: dict[str, list[np.ndarray]] = defaultdict(list)
        with progress_bar() as bar:
            for group in bar.track(groups, description="Calibrating each site"):
                batch = batches[np.flatnonzero(np.isin(site_of, group))]
                fitted["logits"].append(logits := self._calibrate(batch))
                if self.info.window.horizon:
                    fitted["error_decay"].append(self._error_decay(batch, torch.from_numpy(logits)))
        arrays = {"calibrated": np.isin(np.arange(len(self.info.sites)), sites)}
        for name, parts in fitted.items():
            arrays[name] = np.tile(np.median(np.vstack(parts), axis=0), (len(self.info.sites), 1))
            arrays[name][sites] = np.vstack(parts)
        return arrays

    @torch.enable_grad()
    def _calibrate(self, batch: Batch) -> np.ndarray:
        """Return the best (s, p) logits that the optimiser visits from any start, for the batch's sites in order."""
        sites = len(batch.site.unique())
        starts = int(np.clip(ALL_STARTS_STEPS // batch.phases[..., 0].numel(), 1, MOST_STARTS))
        scatter = np.random.default_rng(self.settings.seed).standard_normal((starts, 1, len(self.learned)), np.float32)
        scatter[0] = 0  # The first start is at the defaults.
        defaults = torch.tensor([logit_of_default(each) for each in self.learned.values()])
        logits = (defaults + torch.from_numpy(scatter)).repeat(1, sites, 1).requires_grad_()
        optimizer = torch.optim.Adam([logits], betas=BETAS)
        # A brief trial of a hybrid shouldn't wait for a long calibration.
        steps = min(STEPS, limit) if (limit := self.settings.trainer.get("max_steps") or 0) > 0 else STEPS
        tried, errors = [], []
        for step in range(steps):
            error = self._squared_errors(batch, logits)
            tried.append(logits.detach().clone())
            errors.append(error.detach())
            # In a dry basin the first gradients are so large that Adam would hardly move once they have passed.
            logits.grad = F.normalize(torch.autograd.grad(error.sum(), logits)[0], dim=2)
            optimizer.param_groups[0]["lr"] = SCHEDULE.lr * lr_factor(step / steps, (step + 1) / steps, SCHEDULE)
            optimizer.step()
        return torch.cat(tried)[torch.cat(errors).argmin(0), torch.arange(sites)].numpy()

    @torch.no_grad()
    def _error_decay(self, batch: Batch, logits: Tensor) -> np.ndarray:
        """Return the (s, target) factor by which the latest error best foretells those over the horizon."""
        _, position = batch.site.unique(return_inverse=True)
        errors = self._errors(batch, logits[None])[0]
        latest, age = latest_error(errors)
        latest = latest * (age < self.spans.lookback)
        squares = errors.new_zeros(len(DECAYS), len(logits), errors.shape[2])
        for lead in np.unique(np.linspace(1, self.info.window.horizon, DECAY_LEADS).round().astype(int)).tolist():
            for total, decay in zip(squares, DECAYS, strict=True):
                left = errors[:, lead:] - latest[:, :-lead] * decay ** (age[:, :-lead] + lead)
                total.index_add_(0, position, left.square().nansum(1))
        return DECAYS[squares.argmin(0)].numpy()

    def _squared_errors(self, batch: Batch, logits: Tensor) -> Tensor:
        """Return the (r, s) sums of squared errors, for (r, s, p) logits."""
        _, position = batch.site.unique(return_inverse=True)
        errors = self._errors(batch, logits)
        squares = errors.masked_fill(errors.isnan(), 0).square().sum(dim=(2, 3))
        return logits.new_zeros(logits.shape[:2]).index_add(1, position, squares)

    def _errors(self, batch: Batch, logits: Tensor) -> Tensor:
        """Return the (r, batch, time, target) errors in units of each site's deviation, or NaN where none is scored."""
        _, position = batch.site.unique(return_inverse=True)
        results, gaps = simulate(self.bindings, batch, [self._parameters(each) for each in logits[:, position]])
        truth = self.targets(batch_first(batch.truth)).masked_fill(gaps[..., None], torch.nan)
        spreads = torch.from_numpy(self.info.site_spreads)[batch.site, None].clamp_min(LEAST_SPREAD)
        return (torch.stack([self.targets(self.bindings.targets(each)) for each in results]) - truth) / spreads

    def _parameters(self, logits: Tensor) -> Values:
        """Return the (batch, 1) parameters of (batch, p) logits."""
        return self.fixed | {name: bounded(logits[:, [k]], each) for k, (name, each) in enumerate(self.learned.items())}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        calibrated = self.require("calibrated", (len(self.info.sites),), np.bool_)
        self.sites = {site for site, is_calibrated in zip(self.info.sites, calibrated, strict=True) if is_calibrated}

        def by_site(name: str, columns: int) -> Tensor:
            """Add a last row, for a site that training lacks."""
            values = self.require(name, (len(self.info.sites), columns))
            return torch.from_numpy(np.vstack([values, np.median(values[calibrated], axis=0)]))

        self.logits = by_site("logits", len(self.learned))
        if self.info.window.horizon:
            self.error_decay = by_site("error_decay", len(self.info.roles.targets))

    def realizations(self, batch: Batch) -> Tensor:
        if not self.info.window.horizon:
            (values,), _ = simulate(self.bindings, batch, [self._parameters(self.logits[batch.site])])
            return self.bindings.targets(values)[None]
        open_loop = OpenLoop(self.bindings, self.spans, lambda _, site, __: self._parameters(self.logits[site]), self)
        starts = open_loop.starts(batch)
        forecast, simulated = self.bindings.targets(open_loop.ahead(starts))[:, 1:], starts.recent.targets
        observed = starts.series[:, : simulated.shape[1], : simulated.shape[2]]
        latest, age = (each[:, -1:] for each in latest_error(self.targets(observed) - self.targets(simulated)))
        leads = torch.arange(1, 1 + forecast.shape[1])[:, None]
        update = latest * self.error_decay[batch.site, None] ** (age + leads)
        return self.targets.inverse(self.targets(forecast) + update)[None]
