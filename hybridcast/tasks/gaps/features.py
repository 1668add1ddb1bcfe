"""First guesses of a gap's values from both of its sides, and the features that go with them.

Nothing here is fitted in training: each window's regressions are solved on its own surroundings. So a model follows
the state of a site at the time of the gap, and can fill a record that it has never seen.

Shapes: b windows, n steps in view, t steps of a window, d drivers, k terms of a regression, c targets.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.gaps.weather import RADIATION, find_driver
from hybridcast.data.gaps.window import DISTRIBUTION, ESTIMATED, SURROUNDINGS, GapFilling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features
from hybridcast.tasks.gaps.neighbours import Ends, cycle_sums, shifted

# The weights of the local regressions fade over these shares of the reach. Each is shrunk towards the one before it.
FADING, RIDGES = (1 / 3, 1 / 10, 1 / 36), (0.3, 3.0, 3.0)
# The values beside a step are averaged with weights that fade over these numbers of steps.
NEAR = (1.0, 4.0, 16.0)
# The drivers' trailing means are over a few steps, and over these shares of the reach.
FEW_STEPS, TRAILING = 4, (1 / 45, 1 / 9, 1 / 2)
LAGS = (-2, -1, 0, 1)
# Light saturates at these multiples of its mean.
HALF_SATURATIONS = (0.5, 2.5)
# A residual of more than this many mean absolute residuals is a spike, and is clipped to that size.
SPIKE = 4.0
# No error is taken to be less than this share of a site's standard deviation.
TINY = 1e-3
# The guesses are the three regressions, a straight line, and a regression with two estimates of its residual.
GUESSES, LINE, BRIDGED = 6, 3, 4
SMOOTH = (0, 1, 5)  # These guesses average over many measured values.
# The numbers of each target's plain features, and of its features that are derived from the regressions.
PLAIN, DERIVED = 21, 30


class Features(NamedTuple):
    """What is known of each step of some windows. Targets are in units of their site's `spread`, from its `level`."""

    plain: Tensor  # (b, t, feature): the calendar, the drivers, and the measured values nearby, with their means.
    derived: Tensor  # (b, t, feature): the local regressions, and their residuals.
    guesses: Tensor  # (b, t, c, guess)
    roughness: Tensor  # (b, t, c): a first guess at the size of the error.
    distance: Tensor  # (b, t, c): the steps to the nearest measured value.
    level: Tensor  # (b, 1, c), in the scaled targets' units, like the spread.
    spread: Tensor


class GapFeatures(nn.Module):
    """A module without weights that turns a batch's surroundings into `Features`."""

    fading: Tensor  # (fit, n)
    near: Tensor  # (step around the window, t, scale and side)
    shapes: Tensor  # (term, n): a constant, a trend, and two harmonics of the day or, for longer steps, of the year.

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__()
        window, roles, time_axis = info.window, info.roles, info.time_axis
        assert isinstance(window, GapFilling)
        self.cycles, self.period = info.cycles, max(1, time_axis.season)
        self.targets, self.drivers = info.scaler(roles.targets), info.scaler(roles.drivers)
        self.steps = slice(window.reach, window.reach + window.length)
        self.around = slice(window.reach - window.length, window.reach + 2 * window.length)
        self.trailing = [FEW_STEPS, *(round(share * window.reach) for share in TRAILING)]
        light = find_driver(RADIATION, roles.drivers, info.attributes) if time_axis.steps_a_day > 1 else None
        self.light = roles.drivers.index(light) if light else None
        offsets = torch.arange(window.length + 2 * window.reach) - window.reach - (window.length - 1) / 2
        fading = torch.stack([(-offsets.abs() / (share * window.reach)).exp() for share in FADING])
        lags = offsets[self.around, None] - offsets[self.steps]
        near = [(-lags.abs() / steps).exp() * side for steps in NEAR for side in (lags < 0, lags > 0)]
        near = [weights.masked_fill(weights < 1e-6, 0.0) for weights in near]
        angles = 2 * torch.pi * offsets / self.period
        shapes = [torch.ones_like(offsets), 2 * offsets / window.reach]
        shapes += [wave(order * angles) for order in (1, 2) for wave in (torch.sin, torch.cos)]
        for name, values in {"fading": fading, "near": torch.stack(near, 2), "shapes": torch.stack(shapes)}.items():
            self.register_buffer(name, values, persistent=False)
        of_drivers = (3 + len(self.trailing) + len(LAGS)) * len(roles.drivers) + len(HALF_SATURATIONS) * bool(light)
        self.plain_count = PLAIN * len(roles.targets) + of_drivers + 4 * sum(self.cycles) + 1
        self.count = self.plain_count + DERIVED * len(roles.targets)

    @torch.no_grad()
    def forward(self, batch: Batch) -> Features:
        with torch.autocast(batch.phases.device.type, enabled=False):
            return self._features(batch)

    def _features(self, batch: Batch) -> Features:
        view, count = batch_first(batch.streams[SURROUNDINGS]), len(self.targets.statistics)
        quantiles = self.targets(batch_first(batch.streams[DISTRIBUTION]))
        level = quantiles.mean(dim=1, keepdim=True).nan_to_num(0.0)
        spread = quantiles.std(dim=1, keepdim=True)
        spread = torch.where(
            spread > 1e-6, spread, 1.0
        )  # The quantiles of a stream that is nearly always dry are equal.
        targets = ((self.targets(view[..., :count]) - level) / spread).mT.contiguous()
        terms, of_drivers = self._of_drivers(view[..., count:])
        plain = [cycle_features(order * batch.phases, self.cycles) for order in (1, 2)]
        plain += [of_drivers.mT, batch_first(batch.streams[ESTIMATED])]
        results = []
        for series in targets.unbind(1):
            known = ~series.isnan()
            series, ends = series.nan_to_num(0.0), Ends.of(known, self.steps)
            plain.append(self._of_neighbours(series, known, ends))
            results.append((*self._of_regressions(series, known, ends, terms), ends.distances.amin(dim=0)))
        derived, *by_target = zip(*results, strict=True)
        guesses, roughness, distance = (torch.stack(each, dim=2) for each in by_target)
        return Features(torch.cat(plain, dim=2), torch.cat(derived, dim=2), guesses, roughness, distance, level, spread)

    def _of_drivers(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Turn (b, n, d) drivers into the (b, k, n) terms of the regressions, and into (b, feature, t) features."""
        scaled, steps = self.drivers(values).mT.contiguous(), self.steps
        drivers, in_record = scaled.nan_to_num(0.0), ~scaled.isnan()
        sums = drivers.cumsum(dim=2)

        def mean(back: int, ahead: int = 0) -> Tensor:
            return (shifted(sums, steps, ahead) - shifted(sums, steps, -back)) / (back + ahead)

        changes = F.pad(drivers.diff(), (0, 1))
        usual_change = changes.abs().mean(dim=2, keepdim=True) + TINY
        totals, weights = cycle_sums(torch.stack([drivers, in_record.float()]) * self.fading[1], steps, self.period)
        half = self.trailing[1] // 2
        features = [drivers[..., steps], drivers[..., steps] - totals / (weights + TINY), mean(half + 1, half)]
        features += [mean(length) for length in self.trailing]
        features += [(shifted(changes, steps, lag) / usual_change).asinh() / 2 for lag in LAGS]
        terms = [self.shapes.expand(len(drivers), -1, -1), drivers]
        if self.light is None:  # Soil, rivers and groundwater respond to the weather of the preceding period.
            terms += [(sums - F.pad(sums[..., :-length], (length, 0))) / length for length in self.trailing[:3]]
        else:
            light = values[:, None, :, self.light].nan_to_num(0.0).clamp_min(0)
            statistics = self.drivers.statistics[self.light]
            usual = statistics.variance**0.5 if statistics.transform else abs(statistics.mean)
            dim, bright = (2 * light / (light + multiple * usual + 1e-9) for multiple in HALF_SATURATIONS)
            terms += [dim, bright, bright * drivers, bright * self.shapes[1:4]]
            features += [dim[..., steps], bright[..., steps]]
        return torch.cat(terms, dim=1), torch.cat(features, dim=1)

    def _nearby(self, *series: Tensor) -> Tensor:
        """Return the (series, b, t, scale and side) fading sums of (b, n) series before and after each step."""
        return torch.einsum("sbn,ntf->sbtf", torch.stack([each[:, self.around] for each in series]), self.near)

    def _of_neighbours(self, series: Tensor, known: Tensor, ends: Ends) -> Tensor:
        """Return the (b, t, feature) measured values around each step of a (b, n) series, and their means."""
        both = torch.stack([series, known.float()])
        sums, counts = self._nearby(*both).unflatten(3, (-1, 2)).sum(dim=4)
        totals, weights = (both @ self.fading.T)[:, :, None].expand(-1, -1, sums.shape[1], -1)
        by_cycle, cycle_weights = cycle_sums(both[:, :, None] * self.fading, self.steps, self.period).mT
        line = ends.line(series)
        columns = [line, *ends.values(series), *(ends.distances.log() / 3 - 1), known[:, self.steps].float()]
        means = [sums / (counts + 0.01), totals / (weights + 0.01), by_cycle / (cycle_weights + 0.01)]
        return torch.cat([torch.stack(columns, dim=2), *means, counts.log1p(), weights.log1p() / 3 - 1], dim=2)

    def _regressions(self, series: Tensor, known: Tensor, terms: Tensor) -> Tensor:
        """Return the (b, fit, n) local regressions of a (b, n) series, from the broadest to the most local."""
        identity = torch.eye(terms.shape[1], dtype=torch.float64, device=series.device)
        slopes, fits = identity.new_zeros(len(series), len(identity), 1), list[Tensor]()
        for fading, share, ridge in zip(self.fading, FADING, RIDGES, strict=True):
            skipped = max(0, round(self.steps.start * (1 - 6 * share)))  # Beyond this the weights are next to nothing.
            part = slice(skipped, series.shape[1] - skipped)
            weighted = terms[..., part] * (known[:, part] * fading[part])[:, None]
            products, moments = (weighted @ terms[..., part].mT).double(), (weighted @ series[:, part, None]).double()
            slopes = torch.linalg.solve_ex(products + ridge * identity, moments + ridge * slopes).result
            fits.append((slopes.float().mT @ terms)[:, 0])
            if len(fits) == 1:  # Spikes would sway the later fits, which rest on few values.
                residuals = (series - fits[0]) * known
                limit = SPIKE * residuals.abs().sum(dim=1, keepdim=True) / known.sum(dim=1, keepdim=True).clamp_min(1)
                series = fits[0] + residuals.clamp(-limit, limit)
        return torch.stack(fits, dim=1)

    def _of_regressions(self, series: Tensor, known: Tensor, ends: Ends, terms: Tensor) -> tuple[Tensor, ...]:
        """Return the (b, t, feature) features of a (b, n) series, its (b, t, guess) guesses and its roughness."""
        fits, steps = self._regressions(series, known, terms), self.steps
        residuals, weights = (series - fits[:, 1]) * known, known * self.fading[1].clamp_min(TINY)
        misfit = _weighted_mean(residuals.abs(), weights, 1.0)
        jump = _weighted_mean(residuals.diff().abs(), weights[:, 1:] * known[:, :-1], misfit)
        # As in a random walk that is tied down at both ends, the error grows with the root of the distance from them.
        roughness = torch.minimum(jump * (1 / ends.distances).sum(dim=0).rsqrt(), misfit)

        relative = residuals / misfit
        parts = relative.clamp(-SPIKE, SPIKE), known.float(), relative.abs()
        sums, counts, sizes = self._nearby(*parts)
        by_cycle, cycle_counts, cycle_sizes = cycle_sums(torch.stack(parts) * self.fading[0], steps, self.period)
        local, line, bridge = fits[..., steps].mT, ends.line(series), ends.line(residuals)
        nearby = misfit * sums[..., 2:4].sum(dim=2) / (counts[..., 2:4].sum(dim=2) + 1)
        guesses = torch.stack([*local.unbind(2), line, local[..., 1] + bridge, local[..., 1] + nearby], dim=2)
        columns = [
            *(shifted(relative, steps, lag).asinh() for lag in (-1, 0, 1)),
            *(ends.values(relative) * ((1 - ends.distances) / 3).exp()).asinh(),
            (bridge / misfit).asinh(),
            ((line - guesses[..., BRIDGED]) / roughness).asinh() / 2,
            ((local[..., 2] - local[..., 0]) / misfit).asinh(),
            2 * by_cycle / (cycle_counts + 2),
            ((cycle_sizes + 1) / (cycle_counts + 1)).log(),
            roughness.log() / 2 + 1,
            misfit.log().expand_as(line) / 2 + 1,
        ]
        sides = (sums / (counts + 0.5)).asinh(), ((sizes + 0.3) / (counts + 0.3)).log()
        return torch.cat([guesses, *sides, torch.stack(columns, dim=2)], dim=2), guesses, roughness


def _weighted_mean(sizes: Tensor, weights: Tensor, otherwise: Tensor | float) -> Tensor:
    """Return the (b, 1) mean of (b, n) sizes, which is `otherwise` where they have no weight, and is never 0."""
    prior = 1e-4
    return ((sizes * weights).sum(1, keepdim=True) + prior * otherwise) / (weights.sum(1, keepdim=True) + prior) + TINY
