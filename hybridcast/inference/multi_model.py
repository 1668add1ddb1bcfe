"""Several checkpoints as one ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.units import same_units
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows, WindowSpec
from hybridcast.scores.distributions import MEMBER, QUANTILE, DistributionAxis
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.window import WindowTask


def _traits(task: WindowTask) -> dict[str, Any]:
    """What checkpoints must share to take the same windows and give the same kind of forecast."""
    info = task.info
    return {f"data.{role}": names for role, names in info.roles.as_keys().items()} | {
        "data.rim": info.window.boundary,
        "window": str(info.window),
        "time step": info.time_axis.span(),
        "grid": str(info.source.domain),
        "maps": [name for each in info.paired.values() for name in each.roles.names] or None,
        "use of rollouts": isinstance(task, RolloutTask),
        "quantiles": list(task.distribution_axis.labels)
        if task.distribution_axis and task.distribution_axis.dimension == QUANTILE
        else None,
        "use of states": bool(getattr(getattr(task, "process", None), "states", None)),
    }


class MultiModelEnsemble(WindowTask):
    """Members are pooled, and quantiles averaged. The first checkpoint gives the climatology and the baselines."""

    def __init__(self, tasks: Mapping[str, WindowTask]) -> None:
        (first_name, first), *others = tasks.items()
        for name, task in others:
            for trait, value in _traits(task).items():
                if value != (usual := _traits(first)[trait]):
                    raise UserError(
                        f"{first_name} and {name} can't forecast together: they differ in their {trait}, {usual} "
                        f"against {value}. Give checkpoints that were trained with the same data settings."
                    )
            for variable in first.info.roles.names:
                if not same_units(usual := first.info.units(variable), own := task.info.units(variable)):
                    raise UserError(
                        f"{first_name} and {name} can't forecast together: they differ in their units of {variable}, "
                        f"{usual or 'none'} against {own or 'none'}. Give checkpoints that were trained in one unit."
                    )
        seen = [segment for _, task in others for segment in task.info.segments if segment.split == "train"]
        super().__init__(replace(first.info, segments=(*first.info.segments, *seen)), first.settings)
        self.network = nn.ModuleList(tasks.values())
        self.diagnostics = first.diagnostics if all(t.diagnostics == first.diagnostics for _, t in others) else {}
        members = sum(len(task.distribution_axis.labels) if task.distribution_axis else 1 for task in tasks.values())
        self.distribution_axis = (
            first.distribution_axis if _traits(first)["quantiles"] else DistributionAxis(MEMBER, tuple(range(members)))
        )

    @property
    def parts(self) -> list[WindowTask]:
        return cast(list[WindowTask], list(self.network.children()))

    @property
    def tasks(self) -> list[WindowTask]:
        return self.parts

    def realizations(self, batch: Batch) -> Tensor:
        forecasts = []
        for task in self.parts:
            known = {site: position for position, site in enumerate(task.info.sites)}
            positions = batch.site.new_tensor([*(known.get(site, -1) for site in self.info.sites), -1])
            channels = len(self.info.roles.targets) + len(self.diagnostics)
            forecasts.append(task.realizations(batch._replace(site=positions[batch.site]))[:, :, :, :channels])
        return torch.stack(forecasts).mean(0) if self.quantiles else torch.cat(forecasts)

    def window_for(self, horizon: int) -> WindowSpec:
        return self.tasks[0].window_for(horizon)

    def unforced(self, batch: Batch) -> Tensor:
        return reduce(torch.logical_or, (task.unforced(batch) for task in self.parts))

    def check(self, store: ArrayStore, training: bool) -> None:
        for task in self.parts:
            task.check(store, training)

    def arrange(self, index: Index, windows: Windows) -> Windows:
        return self.parts[0].arrange(index, windows)
