"""What the post-processing of sites and of maps share: a network that corrects the first guess of EMOS."""

import logging
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hybridcast.core.errors import listing
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.postprocessing.cases import as_windows, deviation, space_of
from hybridcast.tasks.postprocessing.emos import UNIT_SCALE
from hybridcast.tasks.postprocessing.first_guess import FirstGuess, Guess
from hybridcast.tasks.postprocessing.recalibration import Recalibration, Terms, score_for
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# The network's outputs are multiplied by these factors: the logarithm of the width, and each quantile's own shift.
WIDTH_GAIN, SHAPE_GAIN = 0.5, 0.3
# The recalibration runs this many of an ensemble's members on validation.
RECALIBRATION_MEMBERS = 8


class PostProcessingTask(WindowTask):
    """A network that shifts, widens and reshapes the distribution of EMOS. Untrained, it gives EMOS unchanged.

    A subclass calls `add_first_guess` as it builds its network, and implements `run_on`.
    """

    fitted: Tensor  # Whether the first guess has been fitted.

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return super().suits(info, settings) and bool(info.forecasts)

    def add_first_guess(self, info: DatasetInfo, identified: bool) -> tuple[int, int]:
        """Build the first guess and the recalibration. Return the network's feature and output counts per lead."""
        self.guess, targets = FirstGuess(info, identified), len(info.roles.targets)
        self.recalibration = Recalibration(targets)
        self.register_buffer("fitted", torch.tensor(False))
        return self.guess.anchors.column_count + 2, (2 + max(1, len(self.quantiles))) * targets

    def run_on(self, batch: Batch, features: Tensor) -> Tensor:
        """Return the network's (case, lead, output) values for (case, lead, feature) ones."""
        raise NotImplementedError

    def calibrate(self, train: Batches) -> None:
        if not self.fitted:
            self.guess.cpu().fit(train)
            self.guess.to(self.device)
            self.fitted.fill_(True)

    def noise_steps(self, batch: Batch) -> int:
        return 1

    def terms(self, batch: Batch) -> Terms:
        guess = self.guess(batch)
        leads = torch.arange(1.0, guess.columns.shape[1] + 1, device=self.device)
        leads = torch.stack([leads / len(leads), 1 / leads], dim=1).expand(len(guess.columns), -1, -1)
        outputs = self.run_on(batch, torch.cat([guess.columns, leads], dim=2)).float()
        outputs = outputs.unflatten(2, (-1, guess.location.shape[2])).movedim(2, 0)
        shift, widening, shape = outputs[0], WIDTH_GAIN * outputs[1].clamp(-6, 6), SHAPE_GAIN * outputs[2:]
        if self.ensemble is None or self.ensemble.noise.vector is None:
            departure = self.guess.departures(guess, self.quantiles)
        else:
            departure = self.member_departure(batch, guess, self.ensemble.noise.vector)
        return Terms(guess.location[None], departure, guess.scale * (shift + shape) + widening.expm1() * departure)

    def member_departure(self, batch: Batch, guess: Guess, noise: Tensor) -> Tensor:
        """Return how far a member lies from the location, given its (batch, SIZE) noise.

        It follows one of the raw members, and so keeps that one's pattern across leads, cells and targets (Van
        Schaeybroeck and Vannitsem 2015). A random term makes up for the variety that a small ensemble lacks.
        """
        chances = torch.special.ndtr(noise[:, 1:3]).clamp(1e-4, 1 - 1e-4)
        which, level = chances.repeat_interleave(math.prod(space_of(batch)), dim=0)[:, None].unbind(2)
        departures = []
        for reader in self.guess.anchors.readers:
            members = reader.members(batch)
            count, spread = members.shape[2], deviation(members)
            chosen = members.take_along_dim((which * count).long()[..., None], dim=2)[..., 0]
            anomaly = (chosen - members.nanmean(2)) / spread.where(spread > 1e-5, torch.nan) / UNIT_SCALE
            share = anomaly.isfinite() * (count - 1) / (count + 3)
            departures.append(share.sqrt() * anomaly.nan_to_num(0.0) + (1 - share).sqrt() * level.logit())
        return guess.scale * torch.stack(departures, dim=2)[None]

    def predict_quantiles(self, batch: Batch) -> Tensor:
        """Return the scaled (quantile, batch, time, target, *space) values that the loss is taken of."""
        values = as_windows(self.guess.anchors.restored(self.terms(batch).total()), space_of(batch))
        return torch.stack([self.targets(each) for each in values])

    def predict_scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        return self.targets(batch_first(self(batch)))

    def recalibrated(self, batch: Batch) -> Tensor:
        """Return the (quantile, batch, time, target, *space) forecast in the files' units. There may be 1 quantile."""
        values = self.guess.anchors.restored(self.recalibration(self.terms(batch))).sort(dim=0).values
        return as_windows(self.guess.anchors.without_unforecast(batch, values), space_of(batch))

    def forward(self, batch: Batch) -> Tensor:
        return batch_first(self.recalibrated(batch)[self.quantiles.index(0.5) if self.quantiles else 0])

    def realizations(self, batch: Batch) -> Tensor:
        return self.recalibrated(batch) if self.quantiles else WindowTask.realizations(self, batch)

    @torch.no_grad()
    @without_tf32()
    def fit_inflation(self, validation: Iterable[Batch]) -> bool:
        score = score_for(self.quantiles, self.settings.model.members, self.settings.loss.kind)
        self.recalibration.fit(((each, self.all_terms(each)) for each in validation), self.guess.anchors, score)
        shares = zip(self.info.roles.targets, self.recalibration.share, strict=True)
        if plain := [name for name, share in shares if not share]:
            log.warning(f"For {listing(plain)}, the network gains too little on validation. The model is EMOS alone.")
        return True

    def all_terms(self, batch: Batch) -> Terms:
        """Return the terms of the quantiles, or those of a few members."""
        batch = self.on_device(batch)
        if self.ensemble is None:
            return self.terms(batch)
        noise = self.ensemble.seeded_noise(1, batch.coordinates.noise_keys)[:RECALIBRATION_MEMBERS]
        return Terms(*map(torch.cat, zip(*self.ensemble.run_members(lambda: self.terms(batch), noise), strict=True)))
