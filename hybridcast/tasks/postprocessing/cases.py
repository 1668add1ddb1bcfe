"""Reading a batch as cases. A case is one window at one place, which is a site or a map's cell."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from hybridcast.core.units import same_units
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.forecasts.streams import EARLIER, ISSUED, LEAD
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.postprocessing.scale import scale_of

# Each member of an ensemble this small is a predictor, since they may be different models. Of a larger one only the
# first is, which is often the control.
MAX_DISTINCT_MEMBERS = 16
# The targets are predictors of each other if there are at most this many.
MAX_LINKED_TARGETS = 4
# The logarithm of the spread bends here, in units of the target's scale.
SPREAD_KNEE = 0.01


class Cases(NamedTuple):
    """What is known at the start about one target, on its scale, and NaN where it is missing."""

    raw: Tensor  # (case, lead): the mean of the raw forecast's members.
    age: Tensor  # (case, lead): the steps since its run was issued.
    spread: Tensor  # (case, lead, column): measures of the members' disagreement.
    related: Tensor  # (case, lead, column): further predictors, in any units.
    observed: Tensor  # (case, past)
    earlier: Tensor  # (case, past): what `raw` was for each step of the history, one step before it.
    other_runs: Tensor  # (case, past + lead, run): other forecasts of the target, such as a high-resolution run.
    phases: Tensor  # (case, lead, 2)
    place: Tensor  # (case,): the position among the training sites or the cells, or −1.

    @classmethod
    def joined(cls, parts: Iterable["Cases"]) -> "Cases":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def as_cases(values: Tensor) -> Tensor:
    """Turn a batch's series or maps into (case, time, channel) values."""
    return batch_first(values) if values.ndim == 3 else rearrange(values, "b t c y x -> (b y x) t c")


def as_windows(values: Tensor, space: tuple[int, ...]) -> Tensor:
    """Turn (..., case, time, channel) values into (..., batch, time, channel, *space) ones."""
    if not space:
        return values
    return rearrange(values, "... (b y x) t c -> ... b t c y x", y=space[0], x=space[1])


def space_of(batch: Batch) -> tuple[int, ...]:
    return tuple(batch.past.shape[3:])


def places_of(batch: Batch, info: DatasetInfo) -> Tensor:
    """Return each case's site, or its cell's position in the whole grid."""
    if not info.domain.dims:
        return batch.site
    corners = batch.corner if len(batch.corner) else batch.site.new_zeros(len(batch.site), 2)
    rows, columns = (torch.arange(size, device=corners.device) for size in space_of(batch))
    rows, columns = corners[:, :1] + rows, (corners[:, 1:] + columns) % info.domain.shape[1]
    return (rows[:, :, None] * info.domain.shape[1] + columns[:, None]).flatten()


def spread_variable(info: DatasetInfo, target: str) -> str | None:
    """Name the archive's variable that is the standard deviation of a target's forecast, if there is one."""
    return next((name for name, each in info.forecasts.items() if each.attributes.get("spread_of") == target), None)


def deviation(members: Tensor) -> Tensor:
    """Return the standard deviation of the members that aren't NaN, which lie along the last dimension."""
    return (members - members.nanmean(-1, keepdim=True)).square().nanmean(-1).sqrt()


class CaseReader:
    """The reader of one target's cases. The order of their columns belongs to the checkpoint's format."""

    def __init__(self, info: DatasetInfo, target: str) -> None:
        self.info, self.target, self.scale = info, target, scale_of(info, target)
        roles, units = info.roles, info.units(target)
        self.channel = roles.targets.index(target)
        self.member_count = info.forecasts[target].members if target in info.forecasts else 1
        self.spread_name, self.statics = spread_variable(info, target), info.scaler(roles.statics)
        unused = {target, self.spread_name, *roles.forcings}
        unused |= set(roles.targets) if len(roles.targets) > MAX_LINKED_TARGETS else set()
        self.further = [name for name in info.forecasts if name not in unused]
        self.other_runs = [
            name
            for name in self.further
            if name not in roles.targets
            and units
            and same_units(units, info.forecasts[name].attributes.get("units", ""))
        ]

    def members(self, batch: Batch) -> Tensor:
        """Return the scaled (case, lead, member) raw forecast. A target that the archive lacks has a constant one."""
        if self.target not in self.info.forecasts:
            return as_cases(batch.past).new_zeros(len(as_cases(batch.past)), self.info.window.future, 1)
        return self.scale.forward(as_cases(batch.streams[ISSUED + self.target]))

    def truth(self, batch: Batch) -> Tensor:
        """Return the scaled (case, lead) observations."""
        return self.scale.forward(as_cases(batch.truth)[:, :, self.channel])

    def __call__(self, batch: Batch) -> Cases:
        members, past, cells = self.members(batch), as_cases(batch.past), math.prod(space_of(batch))
        raw, observed = members.nanmean(2), self.scale.forward(past[:, :, self.channel])
        earlier, age = torch.zeros_like(observed), torch.zeros_like(raw)
        if self.target in self.info.forecasts:
            earlier = self._earlier(batch, self.target)
            age = batch_first(batch.streams[LEAD + self.target])[:, :, 0].repeat_interleave(cells, dim=0)
        issued = {name: as_cases(batch.streams[ISSUED + name]).nanmean(2) for name in self.further}
        runs = [
            torch.cat([self._earlier(batch, name), self.scale.forward(issued[name])], 1) for name in self.other_runs
        ]
        issued |= {name: run[:, observed.shape[1] :] for name, run in zip(self.other_runs, runs, strict=True)}
        statics = as_cases(batch_first(self.statics.with_indicators(batch_first(batch.statics))))
        unchanging = torch.cat([past[:, -1:, len(self.info.roles.targets) :], statics], dim=2)
        related = [
            *(each[..., None] for each in issued.values()),
            *self._members_apart(members),
            as_cases(batch.future),
            unchanging.expand(-1, raw.shape[1], -1),
        ]
        return Cases(
            raw=raw,
            age=age,
            spread=self._spread(batch, members),
            related=torch.cat(related, dim=2),
            observed=observed,
            earlier=earlier,
            other_runs=torch.stack(runs, dim=2) if runs else raw.new_zeros(len(raw), batch.phases.shape[1], 0),
            phases=batch.phases[:, observed.shape[1] :].float().repeat_interleave(cells, dim=0),
            place=places_of(batch, self.info),
        )

    def _earlier(self, batch: Batch, name: str) -> Tensor:
        """Return the history's forecasts. A blend's batch may have a longer history than this model."""
        return self.scale.forward(as_cases(batch.streams[EARLIER + name])[:, -self.info.window.past :, 0])

    def _members_apart(self, members: Tensor) -> list[Tensor]:
        if self.member_count == 1:
            return []
        count = self.member_count if self.member_count <= MAX_DISTINCT_MEMBERS else 1
        # In an archive of another size than training's, positions no longer tell which member is which.
        same = members.shape[2] == self.member_count
        distinct = members[..., :count] if same else members.new_full((*members.shape[:2], count), torch.nan)
        return [members.nanmedian(2, keepdim=True).values, distinct]

    def _spread(self, batch: Batch, members: Tensor) -> Tensor:
        if self.member_count > 1:
            spread = deviation(members).masked_fill(members.isfinite().sum(2) < 2, torch.nan)
        elif self.spread_name:
            spread = as_cases(batch.streams[ISSUED + self.spread_name])[:, :, 0].clamp_min(0) / self.scale.std
        else:
            return members[..., :0]
        floor = self.scale.forward(self.scale.bounds(members))[0]
        dry_share = (members <= floor).sum(2) / members.isfinite().sum(2)
        return torch.stack([spread, (spread + SPREAD_KNEE).log(), dry_share], dim=2)
