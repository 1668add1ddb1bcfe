"""The rival `process_by_site`: a hybrid's process model with constant parameters, calibrated for each site alone.

Shapes: r starts, s sites, p learned parameters.
"""

import math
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
from hybridcast.data.windows import Simulation, Windows
from hybridcast.tasks.hybrid.bindings import Bindings
from hybridcast.tasks.hybrid.parameters import bounded, logit_of_default
from hybridcast.tasks.hybrid.plan import new_process
from hybridcast.tasks.hybrid.simulation import simulate
from hybridcast.tasks.optimizers import lr_factor
from hybridcast.tasks.rivals.base import Arrays, Rival

STEPS, SCHEDULE, BETAS = 50, OptimizerSettings(lr=0.3, warmup=0.0), (0.8, 0.9)
# Sites are calibrated in groups whose records have about so many steps in all, which bounds the memory.
GROUP_STEPS = 2**19
# A small group costs hardly more with several starts. It gets as many as keep the steps of all of them within this.
ALL_STARTS_STEPS, MOST_STARTS = 2**17, 4
# A site's errors are divided by its deviation, or by this share of the deviation of all sites if that is more.
LEAST_SPREAD = 1e-3


def whole_records(windows: Windows) -> Windows:
    """Join each run of windows that slide on by one step into a single window, with the warm-up of its first."""
    apart = np.flatnonzero(np.diff(windows.first) != 1)
    firsts, end = windows[np.r_[0, apart + 1]], windows.end[np.r_[apart, -1]]
    return Windows(Simulation(windows.spec.past, int((end - firsts.begin).max())), firsts.first, firsts.begin, end)


class SiteCalibration(Rival):
    """Each site's parameters maximise its NSE on the training split, by Adam on its whole record.

    Sites share a batch and nothing else. Its arrays are the (s, p) `logits` and the sites that are `calibrated`.
    """

    name = PROCESS_BY_SITE
    identifies_sites = True

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.bindings = Bindings(new_process(settings.physics), info, settings.physics, settings.data)
        chosen = settings.physics.parameters
        self.learned = {name: chosen[name] for name in sorted(chosen) if chosen[name].kind != "fixed"}
        self.fixed = {name: torch.tensor(each.default) for name, each in chosen.items() if each.kind == "fixed"}

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return not info.domain.dims

    def fit(self, train: Batches, val: Batches) -> Arrays:
        records = whole_records(train.windows)
        site_of = train.site_positions[train.store.index.site_of[records.first]]
        sites = np.unique(site_of)
        if {segment.site for segment in self.info.segments_of("test")}.isdisjoint(self.info.sites[k] for k in sites):
            raise UserError("It needs a site's own observations, and training has none of the sites that are tested.")
        batches = Batches(train.store, records, self.info.sites)
        groups = np.array_split(sites, min(len(sites), math.ceil(len(records) * records.spec.length / GROUP_STEPS)))
        with progress_bar() as bar:
            chosen = bar.track(groups, description="Calibrating each site")
            fitted = np.vstack([self._calibrate(batches[np.flatnonzero(np.isin(site_of, each))]) for each in chosen])
        logits = np.tile(np.median(fitted, axis=0), (len(self.info.sites), 1))
        logits[sites] = fitted
        return {"logits": logits, "calibrated": np.isin(np.arange(len(logits)), sites)}

    @torch.enable_grad()
    def _calibrate(self, batch: Batch) -> np.ndarray:
        """Return the best (s, p) logits that are met on the way from each start, for the sites of a batch in order."""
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
            error = self._errors(batch, logits)
            tried.append(logits.detach().clone())
            errors.append(error.detach())
            # In a dry basin the first gradients are so large that Adam would hardly move once they have passed.
            logits.grad = F.normalize(torch.autograd.grad(error.sum(), logits)[0], dim=2)
            optimizer.param_groups[0]["lr"] = SCHEDULE.lr * lr_factor(step / steps, (step + 1) / steps, SCHEDULE)
            optimizer.step()
        return torch.cat(tried)[torch.cat(errors).argmin(0), torch.arange(sites)].numpy()

    def _errors(self, batch: Batch, logits: Tensor) -> Tensor:
        """Return the (r, s) sums of squared errors, in units of each site's deviation, for (r, s, p) logits."""
        _, position = batch.site.unique(return_inverse=True)
        simulated, gaps = self._simulate(batch, logits[:, position])
        truth = self.targets(batch_first(batch.truth)).masked_fill(gaps[..., None], torch.nan)
        spreads = torch.from_numpy(self.info.site_spreads)[batch.site, None].clamp_min(LEAST_SPREAD)
        errors = (torch.stack([self.targets(each) for each in simulated]) - truth).masked_fill(truth.isnan(), 0)
        return logits.new_zeros(logits.shape[:2]).index_add(1, position, (errors / spreads).square().sum(dim=(2, 3)))

    def _simulate(self, batch: Batch, logits: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return (batch, time, target) values for each of the (r, batch, p) logits, and the steps without a forcing."""
        sets = [
            self.fixed | {name: bounded(start[:, [k]], each) for k, (name, each) in enumerate(self.learned.items())}
            for start in logits
        ]
        results, gaps = simulate(self.bindings, batch, sets)
        return [self.bindings.targets(each) for each in results], gaps

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        logits = self.require("logits", (len(self.info.sites), len(self.learned)))
        calibrated = self.require("calibrated", (len(self.info.sites),), np.bool_)
        # The last row is for a site that training lacks.
        self.logits = torch.from_numpy(np.vstack([logits, np.median(logits[calibrated], axis=0)]))
        self.sites = {site for site, is_calibrated in zip(self.info.sites, calibrated, strict=True) if is_calibrated}

    def realizations(self, batch: Batch) -> Tensor:
        return torch.stack(self._simulate(batch, self.logits[None, batch.site])[0])
