"""Learned data assimilation: correcting a forecast's stores and targets by the open loop's recent errors.

As in a Kalman filter, each correction is a sum of errors times gains. Here networks predict the gains from the
situation at the start. Where there are no recent observations, nothing is corrected.

Shapes: n forecasts, l steps of lookback, h steps of horizon.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.settings import ModelSettings
from hybridcast.data.batches import batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import fill_forward
from hybridcast.models.layouts import SeriesLayout
from hybridcast.physics.process import Values
from hybridcast.tasks.hybrid.open_loop import Starts
from hybridcast.tasks.networks import NetworkFactory

NETWORK = ModelSettings.model_validate({"kind": "mlp", "width": 64, "depth": 2})
# The errors that count are those of the last steps, the latest that is known, and the means over longer spans.
LAGS, MEANS = 4, (8, 32, 128)
ERROR_TERMS = LAGS + 1 + len(MEANS)
LARGEST_LOG_FACTOR = 2.0
GAIN_SCALE = 4.0  # With less, the gains are slow to grow from their start at 0.
# In training, this share of the forecasts loses its latest observations, so that the gains suit a gauge that is down.
OUTAGE_SHARE = 0.15
LEAST_SPREAD = 0.1  # As a share of the usual site's. A site may have had no snow, or no flow, in all of training.


def latest_error(errors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the latest of the (batch, time, target) errors at each step, or 0, and how many steps old it is."""
    steps = torch.arange(errors.shape[1], device=errors.device)[:, None]
    seen = torch.where(errors.isnan(), -1, steps).cummax(dim=1).values
    return errors.gather(1, seen.clamp_min(0)).nan_to_num(0.0), steps - seen


class Situation(NamedTuple):
    """What is known at the start of some forecasts."""

    errors: Tensor  # (n, 1, term), in deviations of the site's record.
    features: Tensor  # (n, 1, feature)
    forcings: Tensor  # (n, h, feature)
    site: Tensor


class Assimilation(nn.Module):
    """The networks that give the gains of the stores, and those of the targets at each lead."""

    centres: Tensor  # (site + 1, 1, target), scaled. The last site stands for all that training lacks.
    spreads: Tensor

    def __init__(self, info: DatasetInfo, states: Sequence[str], site_codes: int, is_ensemble: bool) -> None:
        super().__init__()
        roles, count = info.roles, len(info.roles.targets)
        self.states, self.horizon, self.is_ensemble = tuple(states), info.window.future, is_ensemble
        self.targets, self.inputs, self.forcings, self.statics = map(
            info.scaler, (roles.targets, roles.inputs, roles.forcings, roles.statics)
        )
        trained = torch.from_numpy(np.isin(info.sites, [each.site for each in info.segments_of("train")]))
        spreads = torch.from_numpy(info.site_spreads).masked_fill(~trained[:, None], torch.nan)
        usual = spreads.masked_fill(spreads == 0, torch.nan).nanmedian(dim=0, keepdim=True).values.nan_to_num(1.0)
        spreads = torch.cat([spreads.where(trained[:, None], usual), usual]).maximum(LEAST_SPREAD * usual)
        centres = self.targets(torch.tensor(info.climatology.mean, dtype=torch.float32)[:, None]).nan_to_num(0.0)
        self.register_buffer("spreads", spreads[:, None], persistent=False)
        self.register_buffer("centres", centres, persistent=False)
        terms = count * ERROR_TERMS + is_ensemble
        features = count * (2 * ERROR_TERMS + LAGS) + len(states) + self.statics.feature_count + site_codes
        features += self.inputs.feature_count + self.forcings.feature_count
        ahead = 2 * count + self.forcings.feature_count + 2
        self.store_gains = self._network(features, 0, len(states) * terms, 1) if states else None
        self.target_gains = self._network(ahead, features, count * terms, self.horizon)

    @staticmethod
    def _network(features: int, statics: int, outputs: int, steps: int) -> nn.Module:
        return NetworkFactory(NETWORK).build(SeriesLayout(features, features, statics, outputs, 0, steps, causal=True))

    def situation(self, starts: Starts, statics: Tensor, identity: Tensor) -> Situation:
        """Sum up the recent errors and the state at the starts, with (n, 1, ...) statics and codes of the sites."""
        lookback, site = starts.recent.targets.shape[1], starts.site
        sizes = [len(each.statistics) for each in (self.targets, self.inputs, self.forcings)]
        observed, inputs, forcings = starts.series.split(sizes, dim=2)
        # An error must not carry NaN into a gradient, so gaps are marked only afterwards.
        gaps = observed[:, :lookback].isnan() | starts.recent.targets.isnan() | self._outages(starts)
        simulated = self._anomalies(starts.recent.targets.nan_to_num(0.0), site)
        errors = self._anomalies(observed[:, :lookback].nan_to_num(0.0), site) - simulated
        errors, simulated = (
            F.pad(each, (0, 0, max(0, LAGS - lookback), 0), value=torch.nan)
            for each in (errors.masked_fill(gaps, torch.nan), simulated)
        )
        known, seen = errors.nan_to_num(0.0), (~errors.isnan()).float()
        latest, age = (each[:, -1:] for each in latest_error(errors))
        means = [known[:, -n:].sum(1, keepdim=True) / seen[:, -n:].sum(1, keepdim=True).clamp_min(1) for n in MEANS]
        terms = torch.cat([known[:, -LAGS:], latest, *means], dim=1)
        coverage = [seen[:, -LAGS:], age.log1p() / 2, *(seen[:, -n:].mean(1, keepdim=True) for n in MEANS)]
        by_target = torch.cat([terms.asinh(), *coverage, simulated[:, -LAGS:].nan_to_num(0.0).asinh()], dim=1)
        stores = [starts.recent.stepped[name][:, :, -1:, None].mean(0).asinh() / 3 for name in self.states]
        forcings = self.forcings.features(forcings[:, lookback - 1 :]).asinh()
        inputs = self.inputs.features(fill_forward(inputs[:, :lookback])[:, -1:])
        features = [by_target.flatten(1)[:, None], *stores, self.statics.features(statics), identity.float()]
        # An ensemble's members must differ even where the open loop has made no error.
        terms = F.pad(terms.flatten(1)[:, None], (0, int(self.is_ensemble)), value=1.0)
        return Situation(terms, torch.cat([*features, inputs, forcings[:, :1]], dim=2), forcings[:, 1:], site)

    def _outages(self, starts: Starts) -> Tensor:
        """Mark the (n, l, target) observations that are hidden in training. Short outages are the commonest."""
        count, lookback, targets = starts.recent.targets.shape
        if not self.training:
            return starts.site.new_zeros((), dtype=torch.bool)
        chance, size = torch.rand(2, count, 1, targets, device=starts.site.device)
        lengths = (lookback + 1) ** size.square() * (chance < OUTAGE_SHARE)
        return torch.arange(lookback, 0, -1, device=lengths.device)[:, None] <= lengths

    def _anomalies(self, values: Tensor, site: Tensor) -> Tensor:
        return (self.targets(values) - self.centres[site]) / self.spreads[site]

    def store_factors(self, situation: Situation) -> Values:
        """Return the (n,) factor on each store. Unlike an added amount, it can't take more than a store holds."""
        if self.store_gains is None:
            return {}
        logs = _gained(self.store_gains, situation.features, situation.features[..., :0], situation.errors.asinh())
        factors = (LARGEST_LOG_FACTOR * (logs[:, 0] / LARGEST_LOG_FACTOR).tanh()).exp()
        return dict(zip(self.states, factors.unbind(1), strict=True))

    def target_shifts(self, situation: Situation, targets: Tensor) -> Tensor:
        """Return the scaled (n, h, target) shifts of the process model's (n, 1 + h, target) forecast."""
        anomalies = self._anomalies(targets, situation.site)
        leads = torch.arange(1, targets.shape[1], device=targets.device).expand(len(targets), -1)[..., None]
        course = [anomalies[:, 1:].asinh(), anomalies.diff(dim=1).asinh()]
        ahead = torch.cat([*course, situation.forcings, leads / self.horizon, 1 / leads], dim=2)
        return _gained(self.target_gains, ahead, situation.features, situation.errors) * self.spreads[situation.site]


def _gained(network: nn.Module, series: Tensor, statics: Tensor, errors: Tensor) -> Tensor:
    """Return the (n, time, output) sums of the (n, 1, term) errors, each times the gain that the network gives."""
    gains = batch_first(network(*map(batch_first, (series[:, :0], series, statics))))
    return GAIN_SCALE * (gains.unflatten(2, (-1, errors.shape[2])) * errors[:, :, None]).mean(3)
