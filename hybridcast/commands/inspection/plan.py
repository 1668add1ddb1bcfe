"""Choosing settings under which the files train, with the code that training itself uses."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.commands.inspection.survey import Survey, with_choices
from hybridcast.commands.inspection.targets import is_measurement, is_usual_target
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, counted
from hybridcast.core.points import places_of
from hybridcast.core.settings import Settings
from hybridcast.core.time_axis import DAY, WEEK
from hybridcast.data.decoding import decoder_for, holds_maps, native_time_axis
from hybridcast.data.folds import NOT_IN_TRAINING, SPLITS
from hybridcast.data.roles import ROLES, assign_roles, names_to_read, required_channels
from hybridcast.data.sources import Source
from hybridcast.data.splits import assign_splits, rows_of, windows_by_split, with_observations
from hybridcast.data.store import Index
from hybridcast.data.window_choice import with_window
from hybridcast.data.windows import WindowSpec

# A record with fewer steps can hardly be split three ways.
MIN_STEPS = 5
# This limits the targets of a table only. Maps are forecast as one state.
MAX_TARGETS = 8
# Where more of the steps than this follow a gap, a coarser step is sought.
MAX_GAPS = 0.25
COARSER_STEPS = ("1h", "3h", "6h", "12h", "1D", "1month")
# The default model trains on a whole map in under 4 GB for each million cells.
MAX_CELLS, TILE = 2**21, [64, 64]
# Anomalies are suggested for a record of at least this many years, if its steps are a week or longer.
CLIMATE_YEARS = 15


@dataclass(frozen=True)
class Rows:
    """The index of the store that some settings would give, and whether each (row, channel) has a value."""

    index: Index
    valid: np.ndarray
    notices: list[str]

    @classmethod
    def of(cls, tidy: xr.Dataset, data: DataSettings) -> "Rows":
        roles = assign_roles(tidy, data)
        decoder = decoder_for(tidy, roles, data, native_time_axis(tidy))
        valid = np.concatenate([np.isfinite(block).reshape(*block.shape[:2], -1).any(2) for block in decoder.blocks()])
        present = valid[:, required_channels(roles, data)].any(axis=1) | decoder.index.domain.keeps_empty_steps
        return cls(replace(decoder.index, present=np.asarray(present)), valid, decoder.notices)

    @property
    def gap_share(self) -> float:
        """The share of the steps that follow a gap."""
        starts, _ = self.index.stretches(self.index.present)
        steps = int(self.index.present.sum()) - len(self.index.sites)
        return (len(starts) - len(self.index.sites)) / steps if steps > 0 else 1.0


class Plan:
    """The `data.*` keys (`choices`) under which the files train, with `notes` on why. It raises if there are none."""

    def __init__(self, survey: Survey, settings: Settings) -> None:
        self.survey, self.settings = survey, settings
        self.choices = dict(survey.choices)
        self.notes: list[str] = []
        self.splits: dict[str, tuple[np.ndarray, int]] = {}  # Each split's rows, and its number of windows.
        steps = survey.tidy.sizes.get("time")
        if not steps:
            raise UserError(
                "They have no time axis. Add them to a data.path that has one, and name their variables in "
                "data.statics."
            )
        if steps < MIN_STEPS:
            raise UserError(f"They are too short, with {counted(steps, 'time step')}. Give a longer record.")
        if not (settings.data.targets or settings.data.diagnostics or settings.data.coarse):
            self._choose_targets()
        rows = self._choose_step()
        self.index = rows.index
        self.has_gaps = bool(rows.gap_share or not rows.valid[:, : len(rows.index.roles.targets)].all())
        if holds_maps(survey.tidy):
            self.index = replace(rows.index, domain=places_of(survey.tidy))  # The rows were found on one cell.
        cells = self.index.domain.weights.size
        self.cache_bytes = 4 * cells * (rows.valid.size + len(self.index.sites) * len(self.index.roles.statics))
        if cells > MAX_CELLS and isinstance(self.index.domain, Grid) and self.data.tile is None:
            self._choose("The grid is large for one pass, so the command trains on tiles of it.", tile=TILE)
        if self.index.domain.dims:
            self._choose_horizon()
        self._choose_window(rows)
        axis, years = self.index.time_axis, np.ptp(self.index.times) / self.index.time_axis.year
        if axis.duration >= WEEK and years >= CLIMATE_YEARS and self.window.horizon and not self.data.anomalies:
            self.notes.append("To forecast departures from the seasonal cycle and the trend, add data.anomalies=true.")
        if self.index.has_trajectories and not self.data.split.names_trajectories:
            self.notes.append(
                "All trajectories are split by the same dates. To hold whole ones out, name them, as in "
                f"data.split.test={self.index.sites[-1]}, or add data.split.by=member or scenario."
            )

    @property
    def data(self) -> DataSettings:
        return with_choices(self.settings.data, self.choices)

    def _choose(self, note: str, **choices: Any) -> None:
        self.choices |= choices
        self.notes.append(note)

    def _choose_targets(self) -> None:
        """Choose the variables with the most values in the training split, unless the default of all will do."""
        data, tidy, variables = self.survey.data, self.survey.tidy, self.survey.variables
        taken = {name for role in ROLES[1:] for name in getattr(data, role)}
        taken |= {rule.flag for rule in data.quality.values() if rule}
        timed = [name for name, variable in variables.items() if name not in taken and variable.valid is not None]
        usable = [name for name in timed if variables[name].changes]
        usable = [name for name in usable if is_measurement(name, tidy[name].attrs)] or usable
        if not usable:
            raise UserError("Nothing in these files changes in time, so there is nothing to forecast.")
        rows = Rows.of(self._one_cell(tidy), with_choices(data, {"targets": usable, "statics": []}))
        try:
            training = rows_of(rows.index, assign_splits(rows.index, data), "train")
        except UserError:  # It is reported when the windows are counted.
            training = rows.index.present
        shares = dict(zip(usable, rows.valid[training].mean(axis=0), strict=False))
        enough = max(shares.values()) / 2
        fullest = sorted(
            usable, key=lambda name: (shares[name] < enough, not is_usual_target(name), -round(shares[name], 1))
        )
        fullest = fullest if holds_maps(tidy) else fullest[:MAX_TARGETS]
        targets = [name for name in usable if name in fullest and shares[name] >= enough]
        if targets != timed or "targets" in self.choices:
            self.choices["targets"] = targets
        if len(targets) < len(timed):
            self.notes.append(
                f"The command predicts {len(targets)} of the {len(timed)} variables: the fullest measurements that "
                "change. Name the ones you want in data.targets, and those that help in data.forcings or data.inputs."
            )

    def _one_cell(self, tidy: xr.Dataset) -> xr.Dataset:
        """Reduce maps to one cell, which is NaN where the whole map is. Series are returned as they are."""
        if not holds_maps(tidy):
            return tidy
        cell = tidy.isel(y=[0], x=[0])
        steps = self.survey.tidy.indexes["time"].get_indexer(tidy.indexes["time"])
        for name, array in cell.items():
            variable = self.survey.variables.get(str(name))
            values = np.zeros(array.shape, np.float32)
            if variable and variable.valid is not None and "time" in array.dims:
                values[~variable.valid[:, steps].reshape(values.shape[:-2])] = np.nan
            cell[name] = array.variable.copy(data=values)
        return cell

    def _choose_step(self) -> Rows:
        """Keep the files' own step, unless their times are uneven and another step evens them."""
        data, tidy = self.data, self.survey.tidy
        if names_to_read(data) != names_to_read(self.survey.data):  # Times come from the variables that are read.
            tidy = Source(data).read(names_to_read(data))
        tidy = self._one_cell(tidy)
        rows = Rows.of(tidy, data)
        if data.step or not rows.gap_share:
            return rows
        time_axis = rows.index.time_axis
        steps = [time_axis.setting.replace("d", "D")]
        if rows.gap_share > MAX_GAPS:
            steps = steps if time_axis.duration <= DAY else []  # Most values would be moved by days.
            steps += [step for step in COARSER_STEPS if time_axis.with_step("", step).duration > time_axis.duration]
        for step in steps:
            with suppress(UserError):
                even = Rows.of(tidy, with_choices(data, {"step": step}))
                if even.gap_share <= min(rows.gap_share / 2, MAX_GAPS) and even.valid.mean() > rows.valid.mean() / 2:
                    self._choose(f"The times are uneven, so the command evens them with data.step={step}.", step=step)
                    self.notes += even.notices
                    return even
        return rows

    def _choose_horizon(self) -> None:
        """Choose a horizon of one step for maps that can be neither rolled out nor simulated."""
        data, roles = self.data, self.index.roles
        if (data.horizon or 0) > 1 and roles.inputs:
            self._choose("A rollout can't use data.inputs, so the command forecasts one step.", horizon=1)
        elif data.horizon == 0 and roles.varying == roles.targets:
            note = "No maps are named to predict these from, so the command forecasts one step."
            self._choose(note, history=data.history, horizon=1)

    def _choose_window(self, rows: Rows) -> None:
        """Keep the given window if it fits. Otherwise take the longest shorter one that leaves enough to learn from."""
        data, index = with_window(self.data, self.index), self.index
        segments = assign_splits(index, data)
        split_rows = {split: rows_of(index, segments, split) for split in SPLITS}
        for name, valid in zip(index.roles.varying, rows.valid[split_rows["train"]].any(axis=0), strict=True):
            if not valid:
                raise UserError(f"{name} {NOT_IN_TRAINING}")
        observed = np.asarray(rows.valid[:, : len(index.roles.targets)].any(axis=1))
        given = WindowSpec.of(data, index.domain)
        for shorter in _shorter_windows(data, given):
            window = WindowSpec.of(with_choices(data, shorter), index.domain)
            horizon = min(self.settings.rollout.most, window.future) if index.domain.dims else window.future
            try:
                windows = windows_by_split(index, segments, window, horizon, data.start_hours)
                self.splits = {
                    split: (split_rows[split], len(with_observations(index, each, observed, f"data.split.{split}")))
                    for split, each in windows.items()
                }
            except UserError as error:
                last_error = error
                continue
            self.window, best = window, shorter
            if not shorter or self.splits["train"][1] >= window.length:
                break
        if not self.splits:
            raise last_error
        if best:
            self._choose(f"The record is too short or too broken for {given}, so the command shortens it.", **best)


def _shorter_windows(data: DataSettings, given: WindowSpec) -> Iterator[dict[str, Any]]:
    """Yield no change at first, and then the `data.*` keys that halve the window again and again."""
    yield {}
    history, horizon = given.history, given.horizon or 0
    while history > 1 or horizon > 1:
        history, horizon = math.ceil(history / 2), math.ceil(horizon / 2)
        keys = {"history": history, "horizon": horizon, "warmup": None}
        yield {key: value for key, value in keys.items() if value != getattr(data, key)}
