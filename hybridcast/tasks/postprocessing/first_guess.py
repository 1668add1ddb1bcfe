"""The EMOS forecast of all targets, which is the baseline `linear` and which a network starts from."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches, Coordinates, batch_first
from hybridcast.data.forecasts.streams import EARLIER, ISSUED, LEAD
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.postprocessing.cases import CaseReader, Cases
from hybridcast.tasks.postprocessing.emos import Emos
from hybridcast.tasks.postprocessing.predictors import Anchored, Predictors

# A fit takes at most about MAX_VALUES values of each target, but at least MIN_WINDOWS windows.
MAX_VALUES, MIN_WINDOWS = 300_000, 8
CASES_AT_A_TIME = 2048
# A distribution's mean is that of its quantiles at these levels.
MEAN_LEVELS = (torch.arange(25) + 0.5) / 25


def sampled(batches: Batches) -> Iterator[Batch]:
    """Yield whole maps or series of some of the windows, which hold at most about MAX_VALUES values of each target."""
    windows, cells = batches.windows, math.prod(batches.store.index.domain.shape)
    count = max(MIN_WINDOWS, MAX_VALUES // (cells * windows.spec.future))
    chosen = np.sort(np.random.default_rng(0).permutation(len(windows))[:count])
    whole = Batches(batches.store, windows[chosen], batches.trained_sites)
    return (whole[part] for part in in_order(len(whole), max(1, CASES_AT_A_TIME // cells)))


def blank_batch(info: DatasetInfo) -> Batch:
    """Return a batch of zeros at one place, from which the predictors can be counted."""
    roles, past, future = info.roles, info.window.past, info.window.future

    def zeros(steps: int, channels: int) -> Tensor:
        return batch_first(torch.zeros(1, steps, channels, *[1] * len(info.domain.dims)))

    streams: dict[str, Tensor] = {}
    for name, variable in info.forecasts.items():
        streams |= {ISSUED + name: zeros(future, variable.members), EARLIER + name: zeros(past, 1)}
        streams[LEAD + name] = torch.zeros(1, future, 1)
    return Batch(
        past=zeros(past, len(roles.varying)),
        future=zeros(future, len(roles.forcings)),
        statics=zeros(1, len(roles.statics)),
        truth=zeros(future, len(roles.targets)),
        phases=torch.zeros(1, past + future, 2),
        site=torch.zeros(1, dtype=torch.long),
        coordinates=cast(Coordinates, None),
        corner=torch.zeros(0, 2),
        streams=streams,
    )


class Anchors(nn.Module):
    """Each target's reader and predictors, and the way back from their scales to the files' units."""

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__()
        self.readers, blank = [CaseReader(info, name) for name in info.roles.targets], blank_batch(info)
        self.predictors = nn.ModuleList(Predictors(info, reader(blank)) for reader in self.readers)

    def __iter__(self) -> Iterator[tuple[CaseReader, Predictors]]:
        return zip(self.readers, cast(list[Predictors], self.predictors), strict=True)

    @property
    def column_count(self) -> int:
        return sum(len(predictors.groups) for _, predictors in self)

    def fit(self, train: Batches) -> list[tuple[Cases, Tensor, Tensor]]:
        """Measure the predictors. Return each target's cases that were drawn, with their truth and their times."""
        parts: list[list[tuple[Cases, Tensor, Tensor]]] = [[] for _ in self.readers]
        for batch in sampled(train):
            times = torch.from_numpy(batch.coordinates.valid_times[:, 0])
            for own, reader in zip(parts, self.readers, strict=True):
                cases, truth = reader(batch), reader.truth(batch)
                own.append((cases, truth, times.repeat_interleave(len(truth) // len(times))))
        drawn = []
        for own, (_, predictors) in zip(parts, self, strict=True):
            pieces, truths, all_times = zip(*own, strict=True)
            drawn.append((Cases.joined(pieces), torch.cat(truths), torch.cat(all_times)))
            predictors.fit(*drawn[-1][:2])
        return drawn

    def forward(self, batch: Batch) -> list[tuple[Cases, Anchored]]:
        with torch.autocast(batch.past.device.type, enabled=False):  # An error may be below bfloat16's steps.
            return [(cases := reader(batch), predictors(cases)) for reader, predictors in self]

    def scaled(self, values: Tensor) -> Tensor:
        """Put (..., target) values on their scales."""
        return torch.stack([each.scale.forward(values[..., each.channel]) for each in self.readers], dim=-1)

    def restored(self, scaled: Tensor) -> Tensor:
        """Turn (..., target) values on their scales into the files' units, within their bounds."""
        return torch.stack([each.scale.inverse(scaled[..., each.channel]) for each in self.readers], dim=-1)

    def without_unforecast(self, batch: Batch, values: Tensor) -> Tensor:
        """Blank the (..., case, lead, target) values for which there is no raw forecast to start from."""
        lacking = torch.stack([reader.members(batch).isnan().all(2) for reader in self.readers], dim=-1)
        return values.masked_fill(lacking, torch.nan)


class Guess(NamedTuple):
    """The logistic distributions of a batch's cases, on the targets' scales, and their predictors."""

    location: Tensor  # (case, lead, target)
    scale: Tensor
    columns: Tensor  # (case, lead, column): those of all targets.

    def departures(self, levels: Tensor) -> Tensor:
        """Return how far the (level, case, lead, target) quantiles lie from the location."""
        return levels.to(self.scale).logit()[:, None, None, None] * self.scale


class FirstGuess(nn.Module):
    """EMOS for each target. The cells of a map always have weights of their own, and sites if they are `identified`."""

    def __init__(self, info: DatasetInfo, identified: bool) -> None:
        super().__init__()
        self.anchors = Anchors(info)
        places = math.prod(info.domain.shape) if info.domain.dims else len(info.sites) if identified else 0
        self.emos = nn.ModuleList(Emos(info.window.future, each.groups, places) for _, each in self.anchors)

    def fit(self, train: Batches) -> None:
        regressions = zip(cast(list[Emos], self.emos), self.anchors, self.anchors.fit(train), strict=True)
        for emos, (reader, predictors), (cases, truth, times) in regressions:
            bounds = reader.scale.forward(reader.scale.bounds(truth))
            emos.fit(predictors(cases), cases.place, truth, bounds, times)

    def forward(self, batch: Batch) -> Guess:
        targets = self.anchors(batch)
        with torch.autocast(batch.past.device.type, enabled=False):
            parts = [emos(anchored, cases.place) for emos, (cases, anchored) in zip(self.emos, targets, strict=True)]
        location, scale = (torch.stack(each, dim=2) for each in zip(*parts, strict=True))
        return Guess(location, scale, torch.cat([anchored.columns for _, anchored in targets], dim=2))

    def departures(self, guess: Guess, levels: tuple[float, ...]) -> Tensor:
        """Return how far the quantiles lie from the location or, without `levels`, how far the mean does."""
        if levels:
            return guess.departures(torch.tensor(levels))
        mean = self.anchors.restored(guess.location + guess.departures(MEAN_LEVELS)).mean(0, keepdim=True)
        return self.anchors.scaled(mean) - guess.location
