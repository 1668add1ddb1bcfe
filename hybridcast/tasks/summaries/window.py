"""Turning a window into summaries and a few steps for a network, and the network's outputs into a forecast."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.time_axis import DAY
from hybridcast.data.info import DatasetInfo
from hybridcast.models.layouts import SeriesLayout
from hybridcast.tasks.summaries.features import Standardiser, daily_cycle, last_span_means, span_means, spans
from hybridcast.tasks.summaries.linear import RidgeByLead
from hybridcast.tasks.summaries.sites import SiteScale

# The network sees this many of the past's last patches step by step.
RECENT_TOKENS = 3
# The longest of a future step's means of the forcings spans at least this many steps. Longer means are in the state.
MIN_SPAN = 16
# A variable that is never negative counts as skewed if its deviation exceeds this share of its mean.
SKEWED = 0.8
# The logarithm bends at this many deviations above 0: TARGET_KNEE for a skewed target, and KNEE for other variables.
TARGET_KNEE, KNEE = 0.03, 0.3
STATE_DROPOUT = 0.1
MAX_PERSISTENCE = 0.99
# A forcing that the regression doesn't use is assumed to have the drift IDLE_DRIFT in its means over LONG_SPAN steps
# or more. With more than FEW_SITES sites, the assumed drift is smaller.
IDLE_DRIFT, LONG_SPAN, FEW_SITES = 0.5, 32, 20
# The linear path's penalty grows by about the factor DISTRUST for a feature whose drift is 1, and by INPUT_DISTRUST
# for a variable that is not a target.
DISTRUST, INPUT_DISTRUST = 30.0, 10
# The hyperbolic sine of this is 200 typical errors.
MAX_OUTPUT = 6.0


class ScaledWindow(NamedTuple):
    """A batch of series as scaled (batch, time, feature) tensors. Only `history` has NaN."""

    history: Tensor  # The targets over the past, filled forward. A simulation has no channel here.
    gaps: Tensor  # The flags of its missing values, if training had any.
    inputs: Tensor  # Over the past.
    forcings: Tensor  # Over the past and the future.
    calendar: Tensor  # Over the steps that the network sees.
    statics: Tensor
    site: Tensor


class Summary(NamedTuple):
    """A window's features, before they are standardised, and what its outputs are relative to."""

    state: Tensor  # (batch, 1, feature): the whole past of a forecast.
    recent: Tensor  # (batch, recent, feature): the observed variables, less their last values.
    steps: Tensor  # (batch, recent + future, feature): what is known at each step.
    level: Tensor  # The rest are (batch, 1, target).
    spread: Tensor
    last: Tensor  # In the site's own scale, and 0 where there is none to start from.
    zero: Tensor  # Where the physical zero of a skewed target lies in that scale, and 0 for others.


def is_skewed(info: DatasetInfo, name: str) -> bool:
    """Tell whether a variable has a long upper tail and a floor at 0, as rain has. A target is judged site by site."""
    statistics = info.statistics[name]
    if statistics.skewed is not None:
        return statistics.skewed
    if statistics.transform or not statistics.nonnegative:
        return False
    if name not in info.roles.targets:
        return statistics.std > SKEWED * statistics.mean
    channel = info.roles.targets.index(name)
    excess = info.site_spreads[:, channel] * statistics.std - SKEWED * info.climatology.mean[:-1, channel]
    return bool(np.median(excess) > 0)


def in_time_order(site: Tensor) -> Tensor:
    """Order samples, which come site by site, by how far each lies through its own site's record."""
    counts = site.unique_consecutive(return_counts=True)[1].tolist()
    return torch.cat([(torch.arange(count) + 0.5) / count for count in counts]).argsort(stable=True)


class Logarithms(nn.Module):
    """The logarithms of the skewed ones among some variables, which resolve their low values."""

    zeros: Tensor

    def __init__(self, info: DatasetInfo, names: tuple[str, ...], knee: float) -> None:
        super().__init__()
        self.knee = knee
        self.channels = [channel for channel, name in enumerate(names) if is_skewed(info, name)]
        zeros = [-info.statistics[name].mean / info.statistics[name].std for name in names]
        self.register_buffer("zeros", torch.tensor(zeros), persistent=False)

    def forward(self, scaled: Tensor, zeros: Tensor | None = None) -> Tensor:
        """Append the logarithms to the scaled values, in which the physical 0 lies at `zeros`."""
        if not self.channels:
            return scaled
        above = scaled[..., self.channels] - (self.zeros if zeros is None else zeros)[..., self.channels]
        return torch.cat([scaled, (above.clamp_min(0) / self.knee).log1p()], dim=2)


class Summaries(nn.Module):
    """The module that summarises a window for a network, and turns the network's outputs into a forecast.

    The network's statics gain the `state`, which is each variable's last values and its means over doubling spans.
    Its steps are the past's last few and the future's, each with the same summaries of the forcings up to that step.
    The forecast is a share of the last value, a linear regression on the summaries, and the network's own term. The
    network sets the first two's weights too, so that an untrained model is the regression.
    """

    fitted: Tensor
    persistence: Tensor  # (future, target): the share of the last value that is expected to remain.
    typical_error: Tensor  # (future, target): the root-mean-square of the rest.
    relative: Tensor
    skewed: Tensor

    def __init__(self, info: DatasetInfo, whole: SeriesLayout, statics: int, identified: bool, patch: int) -> None:
        """Take the layout that the `whole` window would have, and the number of `statics` before the sites' code."""
        super().__init__()
        roles, known_ahead = info.roles, info.window.known_ahead(info.roles)
        targets, past, future = len(roles.targets), whole.history, whole.horizon
        self.whole, self.recent = whole, min(past, RECENT_TOKENS * patch)
        self.site_scale = SiteScale(info, identified, statics)
        self.target_logs = Logarithms(info, roles.targets, TARGET_KNEE)
        self.input_logs = Logarithms(info, tuple(name for name in roles.inputs if name not in known_ahead), KNEE)
        self.forcing_logs = Logarithms(info, known_ahead, KNEE)
        self.state_spans = [] if whole.causal else spans(past)
        self.step_spans = spans(max(past, 1) if whole.causal else min(past + 1, max(MIN_SPAN, 2 * future)))
        period = DAY // info.time_axis.duration
        self.period = period if whole.targets and 1 < period <= past and not DAY % info.time_axis.duration else 0

        calendar = 2 * sum(info.cycles)
        self.forcing_count = whole.future_features - calendar
        forcings = self.forcing_count + len(self.forcing_logs.channels)
        logs = len(self.target_logs.channels) + len(self.input_logs.channels)
        observed = 0 if whole.causal else whole.past_features - whole.future_features + logs
        state = 0 if whole.causal else len(self.state_spans) * (observed + forcings) + calendar
        steps = len(self.step_spans) * forcings + 2 * calendar + (2 * targets if self.period else 0)
        steps += 0 if whole.causal else 2 + forcings + calendar * whole.targets
        self.state, self.steps = Standardiser(state), Standardiser(steps)
        self.linear = RidgeByLead(1 if whole.causal else future, state + steps, targets)
        features = observed + steps, steps, whole.static_features + state
        self.layout = SeriesLayout(*features, 3 * whole.outputs, self.recent, future, causal=whole.causal)

        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("persistence", torch.full((1 if whole.causal else future, targets), 0.5))
        self.register_buffer("typical_error", torch.ones_like(self.persistence))
        relative = [channel < whole.targets and channel not in whole.direct for channel in range(targets)]
        skewed = [channel in self.target_logs.channels for channel in range(targets)]
        self.register_buffer("relative", torch.tensor(relative), persistent=False)
        self.register_buffer("skewed", torch.tensor(skewed), persistent=False)

    def summarise(self, window: ScaledWindow) -> Summary:
        """Make the features. Their order belongs to the checkpoint's format, as do the spans and the knees."""
        past, future = self.whole.history, self.whole.horizon
        level, spread = self.site_scale(window.site, window.history, window.statics)
        forcings = self.forcing_logs(window.forcings)
        steps = [span_means(forcings, self.recent + future, self.step_spans).flatten(2)]
        waves = window.calendar
        sines, cosines = waves.tensor_split(2, dim=2)
        steps += [waves, 2 * sines * cosines, cosines**2 - sines**2]
        if self.whole.causal:
            nothing, none = forcings[:, :1, :0], torch.zeros_like(level)
            return Summary(nothing, forcings[:, : self.recent, :0], torch.cat(steps, 2), level, spread, none, none)

        history, zero = ((window.history - level) / spread).nan_to_num(0.0), (self.target_logs.zeros - level) / spread
        observed = torch.cat([self.target_logs(history, zero), window.gaps, self.input_logs(window.inputs)], dim=2)
        # In a series that changes slowly, the differences from the last value would be lost beside the level.
        latest, means = observed[:, -1:], last_span_means(observed, self.state_spans)
        weather = last_span_means(forcings[:, :past], self.state_spans)
        parts = [latest, means[:, 1:] - latest, weather, waves[:, self.recent - 1]]
        state = torch.cat([each.flatten(1) for each in parts], dim=1)[:, None]
        offsets = torch.arange(-self.recent, future, device=level.device)
        lead = (offsets + 1).clamp_min(0)[:, None].expand(len(level), -1, -1)
        steps += [lead / future, (lead + 1.0).reciprocal()]
        steps.append(F.pad(forcings[:, past:].cumsum(dim=1), (0, 0, self.recent, 0)) / future)
        # How much of an anomaly lasts may depend on the season, as El Niño's does.
        steps.append((waves[..., None] * history[:, -1:, None]).flatten(2))
        if self.period:
            steps.append(daily_cycle(history, self.period, offsets))
        last, zero = history[:, -1:] * self.relative, zero * (self.relative & self.skewed)
        recent = observed[:, past - self.recent :] - latest
        return Summary(state, recent, torch.cat(steps, dim=2), level, spread, last, zero)

    @torch.no_grad()
    def fit(self, windows: Sequence[ScaledWindow], truth: Tensor) -> None:
        """Measure the features and solve for the linear path, on training windows and their scaled `truth`."""
        sites = torch.cat([each.site for each in windows])
        self.site_scale.fit(sites, torch.cat([each.statics for each in windows]))
        order = in_time_order(sites)
        summary = Summary(*(torch.cat(each)[order] for each in zip(*map(self.summarise, windows), strict=True)))
        rest = (truth[order] - summary.level) / summary.spread
        steps = summary.steps[:, self.recent :]
        self.state.fit(summary.state)
        self.steps.fit(steps)
        distrust = 1 + DISTRUST * torch.cat([self.state.drift, self.steps.drift]) ** 2
        if not self.whole.causal:
            self._fit_persistence(rest, summary.last)
            rest = rest - self.persistence * summary.last
            self.typical_error.copy_(rest.square().nanmean(dim=0).sqrt().nan_to_num(1.0).clamp(0.01, 1.0))
            # A long mean has few independent values to learn from, and other variables tell less than the targets.
            lengths = torch.tensor([stop - first for first, stop in self.state_spans])
            is_own = torch.arange(summary.recent.shape[2]) < self.whole.targets + len(self.target_logs.channels)
            doubt = torch.outer(lengths, torch.where(is_own, 1, INPUT_DISTRUST))
            doubt[-1, is_own] = 1  # It is the level to which a drifting target returns.
            distrust[: doubt.numel()] *= doubt.flatten()
        self.linear.fit(self.state(summary.state), self.steps(steps), rest, distrust)
        if self.whole.causal and self.forcing_count:
            self._blur_idle_forcings(self.steps(steps), len(sites.unique()))
        self.fitted.fill_(True)

    def _blur_idle_forcings(self, steps: Tensor, sites: int) -> None:
        """Give a forcing's long means an assumed drift, which is larger the less the regression uses that forcing.

        A river depends on long means of rain, but at a flux tower they mainly tell a network which year it is looking
        at. With many sites there are too many years to learn by heart, and the noise would only hide useful
        information.
        """
        channels = [*range(self.forcing_count), *self.forcing_logs.channels]
        forcing_of = torch.tensor(channels).repeat(len(self.step_spans))
        columns = len(forcing_of)
        terms = steps.flatten(0, 1)[:, :columns, None] * self.linear.weight[0, :columns]
        by_forcing = terms.new_zeros(len(terms), self.forcing_count, terms.shape[2]).index_add(1, forcing_of, terms)
        use = by_forcing.norm(dim=0)
        idleness = 1 - (use / use.amax(dim=0).clamp_min(1e-9)).amax(dim=1)
        lengths = torch.tensor([stop - first for first, stop in self.step_spans]).repeat_interleave(len(channels))
        assumed = IDLE_DRIFT * idleness[forcing_of] ** 2 * (lengths / LONG_SPAN).clamp_max(1).sqrt()
        self.steps.drift[:columns].clamp_(min=assumed * min(1.0, FEW_SITES / sites))

    def _fit_persistence(self, truth: Tensor, last: Tensor) -> None:
        """Regress the truth on the last value. A target whose level drifts isn't expected to return to its mean."""
        variance = last.square().expand_as(truth).masked_fill(truth.isnan(), torch.nan).nanmean(dim=0)
        slope = ((truth * last).nanmean(dim=0) / variance).nan_to_num(0.5).clamp(0.05, MAX_PERSISTENCE)
        drift = self.state.drift[: truth.shape[2]].square().clamp_max(1.0)
        self.persistence.copy_(slope + drift * (MAX_PERSISTENCE - slope))

    def forward(
        self, window: ScaledWindow, identity: Tensor, run: Callable[[Tensor, Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Return the scaled (batch, time, output) forecast of the network that `run` calls."""
        summary = self.summarise(window)
        state, steps = self.state(summary.state), self.steps(summary.steps)
        linear = self.linear(state, steps[:, self.recent :])

        state, steps = F.dropout(self.state.blurred(state), STATE_DROPOUT, self.training), self.steps.blurred(steps)
        past = torch.cat([summary.recent, steps[:, : self.recent]], dim=2)
        outputs = run(past, steps[:, self.recent :], torch.cat([window.statics, identity, state], dim=2))

        # Each is (quantile, batch, time, target).
        own, kept, trusted = outputs.unflatten(2, (3, -1, linear.shape[2])).permute(2, 3, 0, 1, 4)
        gate = (kept + self.persistence.logit()).sigmoid()
        remaining = self.persistence * summary.last + (gate - self.persistence) * (summary.last - summary.zero)
        # The hyperbolic sine reaches a flood from an output of ordinary size.
        values = remaining + (1 + 2 * trusted) * linear + self.typical_error * own.clamp(-MAX_OUTPUT, MAX_OUTPUT).sinh()
        return (values * summary.spread + summary.level).movedim(0, 2).flatten(2)
