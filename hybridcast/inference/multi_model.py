"""Several checkpoints as one ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.units import same_units
from hybridcast.data.batches import Batch
from hybridcast.data.store import Archive, Index
from hybridcast.data.windows import Windows
from hybridcast.scores.distributions import MEMBER, QUANTILE, Draws
from hybridcast.tasks.window import Task


def _traits(task: Task) -> dict[str, Any]:
    """What checkpoints must share to take the same windows and give the same kind of forecast."""
    description = task.description
    return {f"data.{role}": names for role, names in description.roles.as_keys().items()} | {
        "data.rim": description.frame.rim,
        "window": str(description.frame),
        "time step": description.clock.span(),
        "grid": str((description.maps or description).grid),
        "maps": description.maps and list(description.maps.roles.names),
        "use of rollouts": task.rolls_out,
        "quantiles": list(task.draws.labels) if task.draws and task.draws.dimension == QUANTILE else None,
        "use of states": bool(getattr(getattr(task, "process", None), "states", None)),
    }


class Committee(Task):
    """Members are pooled, and quantiles averaged. The first checkpoint gives the climatology and the baselines."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        (first_name, first), *others = tasks.items()
        for name, task in others:
            for trait, value in _traits(task).items():
                if value != (usual := _traits(first)[trait]):
                    raise UserError(
                        f"{first_name} and {name} can't forecast together: they differ in their {trait}, {usual} "
                        f"against {value}. Give checkpoints that were trained with the same data settings."
                    )
            for variable in first.description.roles.names:
                if not same_units(usual := first.description.units(variable), own := task.description.units(variable)):
                    raise UserError(
                        f"{first_name} and {name} can't forecast together: they differ in their units of {variable}, "
                        f"{usual or 'none'} against {own or 'none'}. Give checkpoints that were trained in one unit."
                    )
        seen = [segment for _, task in others for segment in task.description.segments if segment.split == "train"]
        super().__init__(replace(first.description, segments=(*first.description.segments, *seen)), first.settings)
        self.network, self.rolls_out = nn.ModuleList(tasks.values()), first.rolls_out
        self.diagnostics = first.diagnostics if all(t.diagnostics == first.diagnostics for _, t in others) else {}
        members = sum(len(task.draws.labels) if task.draws else 1 for task in tasks.values())
        self.draws = first.draws if _traits(first)["quantiles"] else Draws(MEMBER, tuple(range(members)))

    @property
    def parts(self) -> list[Task]:
        return cast(list[Task], list(self.network.children()))

    def draw(self, batch: Batch, keys: np.ndarray, detailed: bool = False) -> Tensor:
        forecasts = []
        for task in self.parts:
            known = {site: position for position, site in enumerate(task.description.sites)}
            positions = batch.site.new_tensor([*(known.get(site, -1) for site in self.description.sites), -1])
            forecasts.append(
                task.draw(batch._replace(site=positions[batch.site]), keys, detailed and bool(self.diagnostics))
            )
        return torch.stack(forecasts).mean(0) if self.quantiles else torch.cat(forecasts)

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        return self.parts[0].baselines(batch)

    def unforced(self, batch: Batch) -> Tensor:
        return reduce(torch.logical_or, (task.unforced(batch) for task in self.parts))

    def check(self, archive: Archive, training: bool) -> None:
        for task in self.parts:
            task.check(archive, training)

    def arrange(self, index: Index, windows: Windows) -> Windows:
        return self.parts[0].arrange(index, windows)
