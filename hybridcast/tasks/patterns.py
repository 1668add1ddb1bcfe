"""Pattern scaling: each cell's regression on drivers that depend on time alone (Santer et al. 1990)."""

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.normals import MAX_HARMONICS, year_terms

BATCH_VALUES = 2**21
# Several drivers, or several steps of one driver, are nearly collinear. PENALTY is small beside a driver's variance,
# and only decides how collinear drivers divide their effect. A single driver gets LEAST_PENALTY, which just keeps the
# equations solvable.
PENALTY, LEAST_PENALTY = 1e-3, 1e-9


class Patterns(nn.Module):
    """An intercept and a slope for each driver and cell, by least squares. Both vary with the season and the hour."""

    coefficients: Tensor  # (term, target, y, x), for scaled drivers and targets.

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__()
        self.info = info
        self.drivers, self.targets = info.scaler(info.roles.drivers), info.scaler(info.roles.targets)
        self.slopes = info.window.length * len(info.roles.drivers)
        terms = (1 + self.slopes) * self.seasons(torch.zeros(1, 2)).shape[1]
        self.register_buffer("coefficients", torch.zeros(terms, len(info.roles.targets), *info.domain.shape))

    def seasons(self, phases: Tensor) -> Tensor:
        """Turn (batch, 2) phases into (batch, term) factors: one for each month, or harmonics of the year and day."""
        (day, year), (by_hour, by_season), months = phases.unbind(1), self.info.cycles, self.info.time_axis.months
        if by_season and months:
            count = max(1, 12 // months)
            return torch.eye(count, device=year.device)[(year * count + 1e-3).long() % count]
        of_year, of_day = year_terms(year, MAX_HARMONICS * by_season), year_terms(day, 2 * by_hour)
        return (of_year[:, :, None] * of_day[:, None]).flatten(1)

    def scaled_drivers(self, batch: Batch) -> Tensor:
        """Return the (batch, step · driver) values of a window, which are those of its first cell."""
        values = torch.cat([batch.past, batch.future], dim=1)[..., :1, :1]
        return self.drivers(values).flatten(1)

    def terms(self, batch: Batch) -> Tensor:
        drivers = self.scaled_drivers(batch)
        factors = torch.cat([torch.ones_like(drivers[:, :1]), drivers], dim=1)
        return (factors[:, :, None] * self.seasons(batch.phases[:, -1])[:, None]).flatten(1)

    def forward(self, batch: Batch, coefficients: Tensor | None = None) -> Tensor:
        """Return the scaled (batch, 1, target, y, x) maps. Tiles need (batch, term, target, y, x) `coefficients`."""
        terms = self.terms(batch).nan_to_num(0.0)
        with torch.autocast(terms.device.type, enabled=False):  # A year's warming is less than bfloat16's steps.
            if coefficients is None:
                return torch.tensordot(terms, self.coefficients, dims=1)[:, None]
            return torch.einsum("bk,bk...->b...", terms, coefficients)[:, None]

    @torch.no_grad()
    def fit(self, train: Batches) -> Tensor:
        """Solve for the coefficients on whole maps, and return each target's area-weighted RMS residual."""
        whole = Batches(train.store, train.windows, train.trained_sites)
        size = whole.store.batch_size(BATCH_VALUES, whole.windows.spec.length)
        count, places = len(self.coefficients), self.coefficients[0].numel()
        gram, moments = torch.zeros(count, count).double(), torch.zeros(count, places).double()
        squares, seen = torch.zeros(2, places).double()
        deficits = torch.zeros(()).double()  # What each place's gaps take from the Gram matrix, once there are any.
        for chosen in in_order(len(whole), size):
            batch = whole[chosen]
            terms, truth = self.terms(batch).double(), self.targets(batch.truth).flatten(1).double()
            known = terms.isfinite().all(1) & truth.isfinite().any(1)
            terms, truth = terms[known], truth[known]
            gram += terms.T @ terms
            moments += terms.T @ truth.nan_to_num(0.0)
            squares += truth.square().nansum(0)
            seen += truth.isfinite().sum(0)
            if truth.isnan().any():
                deficits = deficits + truth.isnan().double().T @ (terms[:, :, None] * terms[:, None]).flatten(1)
        is_slope = torch.arange(count) >= count // (1 + self.slopes)
        penalty = torch.where(is_slope & (self.slopes > 1), PENALTY, LEAST_PENALTY) * gram.diagonal().mean()
        if deficits.ndim:
            grams = gram + penalty.diag() - deficits.view(places, count, count)
            solution = torch.linalg.solve(grams, moments.T).T
        else:
            solution = torch.linalg.solve(gram + penalty.diag(), moments)
        self.coefficients.copy_(solution.view_as(self.coefficients))
        area = torch.from_numpy(np.ravel(self.info.domain.weights)).double()
        unexplained = (squares - (solution * moments).sum(0)).clamp_min(0).view(-1, len(area))
        return (unexplained @ area / (seen.view_as(unexplained) @ area)).sqrt().float()
