"""A process model's parameters: from networks, learned as single numbers, or fixed; always within their bounds."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import pandas as pd
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.physics_settings import ParameterSettings, PhysicsSettings
from hybridcast.core.settings import ModelSettings, Section, parse
from hybridcast.data.batches import batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.windows import Simulation
from hybridcast.layers.embeddings import trailing_means
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import MLP, first_copy
from hybridcast.physics.process import CALENDAR, Process, Values
from hybridcast.tasks.hybrid.dates import SPACINGS, DateOffsets
from hybridcast.tasks.hybrid.plan import DATE, SITE, split_predictor
from hybridcast.tasks.hybrid.simulation import DAYS, last_steps
from hybridcast.tasks.networks import NetworkFactory

SITE_NETWORK = ModelSettings(kind="mlp")
# A learned value never reaches a bound. It counts as sitting there within this share of the distance between the two.
AT_BOUND = 0.01
# A parameter's logit starts evenly spread over the components, up to this far from that of its default.
COMPONENT_SPREAD = 1.0
INTERVAL_COLUMNS = ("interval_lower", "interval_upper", "standard_error", "confounded_with")


@dataclass(frozen=True)
class Interval:
    """The 90% interval of a global parameter that had this `value`. A checkpoint stores these fields by name."""

    value: float
    lower: float
    upper: float
    standard_error: float
    confounded_with: tuple[str, ...]  # The parameters that it can't be told apart from.


class HybridSettings(Section):
    kind: str
    members: int
    summaries: bool
    #: The network that predicts the neural parameters. `model.network.kind` is `encoder`, `seq2seq`, `lstm` or `mlp`,
    #: and that model's keys go beside it, as in `model.network.width=64`.
    network: ModelSettings


def network_factory(model: ModelSettings, layout_type: type = SeriesLayout) -> NetworkFactory:
    """Check `model.network`, and return the factory of the networks that predict neural parameters."""
    network = parse(HybridSettings, model.model_dump(), "model.").network
    if network.members > 1:
        raise UserError(f"An ensemble is of the whole hybrid model. Write model.members={network.members} instead.")
    if network.summaries:
        raise UserError("A hybrid model's network takes no summaries. Leave model.network.summaries out.")
    factory = NetworkFactory(network, "model.network")
    factory.require(layout_type)
    return factory


def logit_of_default(parameter: Any) -> float:
    return math.log((parameter.default - parameter.lower) / (parameter.upper - parameter.default))


def bounded(logit: Tensor, parameter: Any) -> Tensor:
    return torch.lerp(logit.new_tensor(parameter.lower), logit.new_tensor(parameter.upper), logit.sigmoid())


def component_offsets(parameters: int, components: int) -> Tensor:
    """Draw (parameter, component) offsets as a Latin hypercube. Components that started alike would stay alike."""
    if components == 1:
        return torch.zeros(parameters, 1)
    return torch.linspace(-COMPONENT_SPREAD, COMPONENT_SPREAD, components)[torch.rand(parameters, components).argsort()]


class Group(nn.Module):
    """One network, for the parameters that share their kind, predictors and learning rate."""

    offsets: Tensor

    def __init__(
        self,
        members: dict[str, ParameterSettings],
        components: int,
        info: DatasetInfo,
        model: ModelSettings,
        window: Simulation,
    ) -> None:
        super().__init__()
        self.register_buffer("offsets", component_offsets(len(members), components), persistent=components > 1)
        self.members, self.window = members, window
        roles, first = info.roles, next(iter(members.values()))
        self.per_site, self.lr = first.kind == "site", first.lr
        predictors = [split_predictor(each, roles.names) for each in first.predictors or ()]
        for name, steps in predictors:
            if not 1 <= steps <= self.window.past + 1:
                raise UserError(
                    f"The predictor {name}:{steps} needs data.warmup={steps - 1} or more, and a step or more."
                )
        names = [name for name, _ in predictors]
        self.static = tuple(name for name in names if name in roles.statics)
        self.varying = [(name, steps) for name, steps in predictors if name in roles.varying]
        # From part of a year, a network would learn a seasonal trend that is wrong for the rest of it.
        self.cycles = [name for name in CALENDAR if name in names and (name != "time_of_year" or info.cycles[1])]
        self.identifies = SITE in names
        self.static_scaler = info.scaler(self.static)
        self.varying_scaler = info.scaler(tuple(name for name, _ in self.varying))
        statics = self.static_scaler.feature_count + (len(info.sites) if self.identifies else 0)
        features = max(1, len(self.varying) + 2 * len(self.cycles))
        length = 1 if self.per_site else self.window.length
        layout = SeriesLayout(features, features, statics, self.offsets.numel(), history=0, horizon=length, causal=True)
        factory = NetworkFactory(SITE_NETWORK) if self.per_site else network_factory(model)
        self.network = factory.build(layout)
        spacings = SPACINGS if DATE in names and DATE not in roles.names else ()
        self.dates = nn.ModuleList(DateOffsets(info, self.offsets.numel(), spacing) for spacing in spacings)

    @property
    def is_stepwise(self) -> bool:
        """Whether the network sees each step's predictors alone, so that its window doesn't matter."""
        network = first_copy(self.network)
        if self.per_site or not isinstance(network, MLP):
            return self.per_site
        return network.framing.patch == 1 and not network.framing.averages and not network.framing.stem

    def forward(self, raw: Values, identity: Tensor, last: int | None = None) -> Values:
        """Predict each parameter as (component, batch, time), from (batch, time) variables. A site's has one step.

        If only the `last` steps are wanted, the network is spared those that they don't depend on.
        """
        if last and self.is_stepwise:
            raw = last_steps(raw, last + max((steps for _, steps in self.varying), default=0))
        statics = [identity.float() if self.identifies else identity[..., :0].float()]
        if self.static:
            statics.append(self.static_scaler.features(torch.stack([raw[name][:, :1] for name in self.static], dim=2)))
        features = []
        if self.varying:
            scaled = self.varying_scaler(torch.stack([raw[name] for name, _ in self.varying], dim=2)).nan_to_num(0.0)
            for values, (_, steps) in zip(scaled.unbind(2), self.varying, strict=True):
                features.append(trailing_means(values[..., None], [steps])[..., -1] if steps > 1 else values)
        for name in self.cycles:
            features += [(2 * torch.pi * raw[name]).sin(), (2 * torch.pi * raw[name]).cos()]
        series = torch.stack(features or [torch.zeros_like(raw[CALENDAR[0]])], dim=2)
        static = torch.cat(statics, dim=2)
        if self.per_site:
            logits = self._run(series[:, :1], static)
        elif self.is_stepwise and (last or torch.compiler.is_exporting()):
            logits = self._run(series[:, -(last or 0) :], static)
        else:
            logits = self._run_in_windows(series, static)[:, -(last or 0) :]
        for by_date in self.dates:
            logits = logits + by_date(raw[DAYS][:, -logits.shape[1] :], identity)
        logits = rearrange(logits.float(), "b t (p c) -> p c b t", p=len(self.members)).contiguous()
        return {
            name: bounded(logit + (offsets + logit_of_default(member))[:, None, None], member)
            for logit, offsets, (name, member) in zip(logits, self.offsets, self.members.items(), strict=True)
        }

    def _run(self, series: Tensor, statics: Tensor) -> Tensor:
        return batch_first(self.network(*map(batch_first, (series[:, :0], series, statics))))

    def _run_in_windows(self, series: Tensor, statics: Tensor) -> Tensor:
        """Run the network on a (batch, time, features) series in training's windows, which overlap by the warm-up."""
        window, steps = self.window, series.shape[1]
        if steps == window.length:
            return self._run(series, statics)
        padding = max(window.length - steps, -(steps - window.past) % window.future)
        tiles = F.pad(series, (0, 0, 0, padding)).unfold(1, window.length, window.future)
        logits = self._run(rearrange(tiles, "b n f t -> (b n) t f"), statics.repeat_interleave(tiles.shape[1], dim=0))
        logits = logits.unflatten(0, tiles.shape[:2])
        return torch.cat([logits[:, 0, : window.past], logits[:, :, window.past :].flatten(1, 2)], dim=1)[:, :steps]


class Parameters(nn.Module):
    """A process model's parameters, and a second set for the `baseline`, in which every learned one is global."""

    def __init__(
        self, process: Process, physics: PhysicsSettings, new_group: Callable[[dict[str, ParameterSettings]], nn.Module]
    ) -> None:
        """Build the parameters. `new_group` builds the network for a group of parameters that share one."""
        super().__init__()
        self.declared = process.parameters
        self.chosen: dict[str, Any] = physics.parameters
        grouped: dict[Any, dict[str, ParameterSettings]] = defaultdict(dict)
        for name, each in self.chosen.items():
            if each.predictors:
                grouped[each.kind, tuple(each.predictors), each.lr][name] = each
        groups = nn.ModuleList(map(new_group, grouped.values()))
        self.groups = cast(Sequence[Group], groups)
        # Intervals are not among the weights, so fine-tuning doesn't inherit them.
        self.intervals: dict[str, Interval] = {}
        self.global_names = [name for name, each in self.chosen.items() if each.kind == "global"]
        self.learned_names = [name for name, each in self.chosen.items() if each.kind != "fixed"]
        self.globals, self.baseline = (
            nn.ParameterList(torch.tensor(logit_of_default(self.chosen[name])) for name in names)
            for names in (self.global_names, self.learned_names)
        )

    def constants(self, baseline: bool = False) -> Values:
        """Return the global and the fixed parameters, as scalars."""
        names, logits = (self.learned_names, self.baseline) if baseline else (self.global_names, self.globals)
        learned = {name: bounded(logit, self.chosen[name]) for name, logit in zip(names, logits, strict=True)}
        fixed = {name: each.default for name, each in self.chosen.items() if each.kind == "fixed"}
        return learned | {name: self.baseline[0].new_tensor(value) for name, value in fixed.items()}

    def forward(self, raw: Values, identity: Tensor, last: int | None = None) -> Values:
        predicted = {name: value for group in self.groups for name, value in group(raw, identity, last).items()}
        return self.constants() | predicted

    @property
    def window_stride(self) -> int:
        """The number of steps by which a record's start may move without a change to any network's windows."""
        return max((group.window.future for group in self.groups if not group.is_stepwise), default=1)

    @property
    def predicted_names(self) -> list[str]:
        return [name for name in self.learned_names if name not in self.global_names]

    @property
    def current_intervals(self) -> dict[str, Interval]:
        """The intervals, unless the parameters have been trained on since those were estimated."""
        values = self.constants()
        is_current = (
            math.isclose(values[name].item(), each.value, rel_tol=1e-5) for name, each in self.intervals.items()
        )
        return self.intervals if all(is_current) else {}

    def global_table(self) -> pd.DataFrame:
        values, intervals, rows = self.constants(), self.current_intervals, []
        for name in self.global_names:
            chosen = self.chosen[name]
            rows.append([name, values[name].item(), self.declared[name].unit, chosen.lower, chosen.upper])
            if each := intervals.get(name):
                rows[-1] += [each.lower, each.upper, each.standard_error, " ".join(each.confounded_with) or math.nan]
            else:
                rows[-1] += [math.nan] * len(INTERVAL_COLUMNS)
        return pd.DataFrame(rows, columns=["name", "value", "unit", "lower", "upper", *INTERVAL_COLUMNS])
