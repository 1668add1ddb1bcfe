"""The predictors that the rivals of sites make from a batch: lags, trailing means, the calendar and the site.

The columns and their order belong to the checkpoint's format, since stored weights and trees refer to them by position.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward

TARGET_LAGS, DRIVER_LAGS = 6, 3
SPAN_RATIO = 2
HARMONICS = 3
NO_VARIABLE = -1


@dataclass(frozen=True)
class Table:
    """The predictors of some windows, which are NaN where missing. A row is one future step of one window."""

    shared: np.ndarray  # (window, column): the same at every step. The first columns are the targets' last values.
    stepwise: np.ndarray  # (window, step, column)
    site: np.ndarray  # (window,): the position among the sites that are told apart, or −1.
    variables: np.ndarray  # (column,): the position of the variable that each column of a row is made from.

    def rows(self, windows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (row, column) predictors of these pairs of a window and a step."""
        return np.concatenate([self.shared[windows], self.stepwise[windows, steps]], axis=1)

    def columns(self, steps: slice) -> np.ndarray:
        """Return the (column, step, window) predictors of these steps in all windows."""
        stepwise = self.stepwise[:, steps].T
        shared = np.broadcast_to(self.shared.T[:, None], (self.shared.shape[1], *stepwise.shape[1:]))
        return np.concatenate([shared, stepwise], out=np.empty((len(self.variables), *stepwise.shape[1:]), np.float32))


class Scales(NamedTuple):
    """How the time-varying variables are standardised. The last site stands for all unknown ones."""

    centre: np.ndarray  # (site + 1, variable)
    spread: np.ndarray  # (site + 1, variable)
    identified: np.ndarray  # (site + 1,): whether the site is told apart from the others.
    rooted: np.ndarray  # (variable,): whether its square root is a predictor too.
    proportioned: np.ndarray  # (variable,): whether its ratio to the first target's spread at the site is a predictor.


class Series:
    """(time, channel, batch) values, whose channels are made from the `variables` at these positions.

    The batch is last in memory, so that each operation runs along it, and choosing a step copies one block.
    """

    def __init__(self, by_step: Tensor, variables: Tensor) -> None:
        self.by_step, self.variables = by_step, variables
        has_gaps = bool(by_step.sum().isnan())
        self.sums = _running_totals(by_step.nan_to_num(0.0) if has_gaps else by_step)
        self.counts = _running_totals(~by_step.isnan()) if has_gaps else torch.arange(len(self.sums))[:, None, None]

    def last(self) -> Tensor:
        """Return the (batch, 1, 1, channel) values that were last observed, or 0 where there are none."""
        last = self.by_step[-1:].movedim(-1, 0).clone()
        gappy = last.isnan().any(dim=2)[:, 0]
        last[gappy] = fill_forward(self.by_step.movedim(-1, 0)[gappy])[:, -1:]
        return last[:, None].nan_to_num(0.0)

    def at(self, steps: Tensor) -> Tensor:
        """Return the (batch, *steps.shape, channel) values, which are missing before the window's start."""
        values = _at(self.by_step, steps.clamp_min(0))
        values[steps < 0] = torch.nan
        return values.movedim(-1, 0)

    def means(self, steps: Tensor, spans: Tensor) -> Tensor:
        """Return the means of the values that are observed in the `spans` that end with the `steps`."""
        first, end = (steps + 1 - spans).clamp_min(0), steps + 1
        sums, counts = (_at(totals, end) - _at(totals, first) for totals in (self.sums, self.counts))
        return sums.div_(counts).movedim(-1, 0)


def _at(by_step: Tensor, steps: Tensor) -> Tensor:
    return by_step.index_select(0, steps.flatten()).unflatten(0, steps.shape)


def _running_totals(by_step: Tensor) -> Tensor:
    """Return the sums of the steps before each one, and of all. A loop over whole steps is far quicker than cumsum."""
    totals, running = np.zeros((len(by_step) + 1, *by_step.shape[1:]), np.float32), np.zeros(by_step.shape[1:])
    for after, step in enumerate(by_step.numpy(), 1):
        running += step
        totals[after] = running
    return torch.from_numpy(totals)


class Columns(NamedTuple):
    values: Tensor  # (batch, step, kind, channel). A single step holds for all.
    variables: Tensor  # (channel,)


class Features:
    """A maker of `Table`s. With `products`, it adds interactions, so that slopes can vary with season and state."""

    def __init__(self, info: DatasetInfo, scales: Scales, products: bool) -> None:
        self.info, self.products = info, products
        self.centre, self.spread, self.identified, self.rooted, self.proportioned = map(torch.from_numpy, scales)
        self.statics = info.scaler(info.roles.statics)
        history = info.window.history
        spans = [SPAN_RATIO**power for power in range(1, history.bit_length())]
        self.spans = torch.tensor([*(span for span in spans if 1 < span < 0.75 * history), history])
        season = info.time_axis.season
        self.season = season if 1 < season <= history else None

    def __call__(self, batch: Batch) -> Table:
        past, future, statics = map(batch_first, (batch.past, batch.future, batch.statics))
        return self.table(past, future, statics, batch.phases, batch.site)

    def count(self) -> int:
        """Count the columns of a row."""
        roles, window = self.info.roles, self.info.window
        past = torch.zeros(1, window.past, len(window.known_past(roles)))
        future, statics = torch.zeros(1, 1, len(window.known_ahead(roles))), torch.zeros(1, 1, len(roles.statics))
        return len(self.table(past, future, statics, torch.zeros(1, window.past + 1, 2), torch.tensor([-1])).variables)

    def table(self, past: Tensor, future: Tensor, statics: Tensor, phases: Tensor, site: Tensor) -> Table:
        """Make the table of a batch's tensors, which are (batch, time, variable)."""
        roles, window = self.info.roles, self.info.window
        windows, steps = future.shape[:2]
        site = torch.where(self.identified[site], site, -1)
        ahead = window.known_ahead(roles)
        observed = past.shape[2] - len(ahead)
        start, valid = past.shape[1] - 1, past.shape[1] + torch.arange(steps)[:, None]
        centre, spread = self.scales(past, site)
        known = torch.cat([past[:, :, observed:], future], dim=1)
        drivers = self.series(known, len(roles.varying) - len(ahead), centre, spread)
        phases = phases[:, start + 1 :]
        waves = [cycle_features(harmonic * phases, self.info.cycles) for harmonic in range(1, HARMONICS + 1)]
        shared = [Columns(torch.zeros(windows, 1, 1, len(roles.targets)), torch.arange(len(roles.targets)))]
        stepwise = [*self.driver_columns(drivers, valid), _general(torch.cat(waves, dim=2))]
        modulators = [waves[0]]
        if window.horizon:
            targets = self.series(past[:, :, : len(roles.targets)], 0, centre, spread)
            inputs = self.series(past[:, :, len(roles.targets) : observed], len(roles.targets), centre, spread)
            last = targets.last()
            shared = list(self.history_columns(targets, last, inputs, drivers))
            since_start = drivers.means(valid, valid - start)
            stepwise += [Columns(since_start, drivers.variables), *self.seasonal_columns(targets, last, valid)]
            stepwise.append(_general((valid - start).float().expand(windows, -1, -1)))
            modulators.append(last[:, 0, :, -1:].expand(-1, steps, -1))
        if self.products:
            recent = torch.cat([drivers.at(valid - torch.arange(2)), drivers.means(valid, self.spans[1:2])], dim=2)
            factors = torch.cat(modulators, dim=2)[:, :, :, None, None]
            stepwise.append(Columns((factors * recent[:, :, None]).flatten(2, 3), drivers.variables))
            stepwise.append(Columns(waves[0][..., None] * shared[0].values, shared[0].variables))
        count = len(roles.targets)
        place = torch.cat([self.centre[site, None, :count], self.spread[site, None, :count]], dim=2)
        shared.append(_general(torch.cat([place, self.statics.with_indicators(self.statics(statics))], dim=2)))
        variables = torch.cat([each.variables.repeat(each.values.shape[2]) for each in shared + stepwise])
        return Table(_joined(shared)[:, 0], _joined(stepwise), site.numpy(), variables.numpy())

    def scales(self, past: Tensor, site: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (batch, 1, variable) centres and spreads.

        An unknown site's targets are centred partly on their own history. The further apart the known sites' means
        lie, the more that history counts.
        """
        site = torch.where(self.identified[site], site, -1)
        centre, targets = self.centre[site, None], len(self.info.roles.targets)
        if self.info.window.horizon and self.identified.any() and (site < 0).any():
            between = self.centre[self.identified, :targets].var(dim=0)
            share = between / (between + self.spread[-1, :targets] ** 2)
            offset = (past[:, :, :targets].nanmean(dim=1, keepdim=True) - centre[..., :targets]).nan_to_num(0.0)
            centre[..., :targets] += share * offset * (site < 0)[:, None, None]
        return centre, self.spread[site, None]

    def series(self, values: Tensor, first: int, centre: Tensor, spread: Tensor) -> Series:
        """Standardise the (batch, time, variable) values of the variables from the `first` on.

        The roots and the ratios that the scales ask for follow as further channels.
        """
        variables = first + torch.arange(values.shape[2])
        by_step, centre, spread = (each.movedim(0, -1).contiguous() for each in (values, centre, spread))
        rooted, proportioned = variables[self.rooted[variables]], variables[self.proportioned[variables]]
        channels = [
            (by_step - centre[:, variables]).div_(spread[:, variables]),
            (by_step.index_select(1, rooted - first) / spread[:, rooted]).clamp_min(0).sqrt(),
            by_step.index_select(1, proportioned - first) / spread[:, :1],
        ]
        return Series(torch.cat(channels, dim=1), torch.cat([variables, rooted, proportioned]))

    def driver_columns(self, drivers: Series, steps: Tensor) -> Iterator[Columns]:
        """Yield the values at and before the (step, 1) `steps`, and the trailing means up to them."""
        yield Columns(drivers.at(steps - torch.arange(DRIVER_LAGS + 1)), drivers.variables)
        yield Columns(drivers.means(steps, self.spans), drivers.variables)

    def history_columns(self, targets: Series, last: Tensor, inputs: Series, drivers: Series) -> Iterator[Columns]:
        """Yield what is known at a forecast's start. The targets' past is given as its difference from the `last`."""
        start = torch.tensor([[len(targets.by_step) - 1]])
        lags = torch.tensor([*range(1, TARGET_LAGS + 1), *([self.season] if self.season else [])])
        yield Columns(last, targets.variables)
        yield Columns(targets.at(start - lags) - last, targets.variables)
        yield Columns(targets.means(start, self.spans) - last, targets.variables)
        yield from self.driver_columns(inputs, start)
        yield Columns(torch.cat([drivers.at(start), drivers.means(start, self.spans[1:2])], dim=2), drivers.variables)

    def seasonal_columns(self, targets: Series, last: Tensor, valid: Tensor) -> Iterator[Columns]:
        """Yield the latest value at the same time of day or of year as the `valid` steps, and the mean of all such."""
        if self.season:
            history = len(targets.by_step)
            latest = history - self.season + (valid - history) % self.season
            values = targets.at(latest - self.season * torch.arange(history // self.season))
            both = torch.cat([values[:, :, :1], values.nanmean(2, keepdim=True)], dim=2)
            yield Columns(both - last, targets.variables)


def _general(values: Tensor) -> Columns:
    """Wrap (batch, step, column) values that are made from no time-varying variable."""
    return Columns(values[..., None], torch.tensor([NO_VARIABLE]))


def _joined(columns: list[Columns]) -> np.ndarray:
    """Return the (batch, step, column) values, with the batch last in memory."""
    return torch.cat([each.values.movedim(0, -1).flatten(1, 2) for each in columns], dim=1).movedim(-1, 0).numpy()
