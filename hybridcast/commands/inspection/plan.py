"""Settings under which the files train, found by the code that training itself uses."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.commands.inspection.survey import Survey, changed
from hybridcast.core.errors import UserError
from hybridcast.core.settings import DataSettings, Settings
from hybridcast.data.decoding import Decoder, holds_maps, native_time_axis
from hybridcast.data.roles import ROLES, assign_roles, names_to_read, required_channels
from hybridcast.data.sources import Source
from hybridcast.data.splits import SHARES, assign_splits, held_out_windows, rows_of, training_windows, with_observations
from hybridcast.data.store import Index
from hybridcast.data.windows import WindowSpec

# Fewer can hardly be split three ways.
FEWEST_STEPS = 5
# Of a table. Maps are forecast as one state.
MOST_TARGETS = 8
# Columns that describe other columns, count the rows or repeat the date.
FLAG = re.compile(
    r"(^|[_ :])(qc|qn|qa|flag|cd|code|quality|id|index)([_ ]|$)|^(year|month|day|doy|hour|decimal date|record|#)$",
    re.IGNORECASE,
)
# Where more of the steps than this follow a gap, a coarser step is sought.
MOST_GAPS = 0.25
COARSER_STEPS = ("1h", "3h", "6h", "12h", "1D", "1month")
# A 1° globe is taken whole. Past that, a patch of the default model would span several hundred cells.
MOST_CELLS, TILE = 2**16, [64, 64]


@dataclass
class Plan:
    """`choices` are `data.*` keys. If there is an `obstacle`, none were found that train."""

    choices: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    index: Index | None = None
    window: WindowSpec | None = None
    splits: dict[str, tuple[np.ndarray, int]] = field(default_factory=dict)  # Each one's rows, and its windows.
    cache_bytes: int = 0
    obstacle: str | None = None


@dataclass(frozen=True)
class Rows:
    """The archive that some settings would give, less its values."""

    index: Index
    held: np.ndarray  # (row, channel)

    @property
    def gaps(self) -> float:
        """The share of the steps that follow a gap."""
        starts, _ = self.index.stretches(self.index.present)
        steps = int(self.index.present.sum()) - len(self.index.sites)
        return (len(starts) - len(self.index.sites)) / steps if steps > 0 else 1.0


def plan(found: Survey, settings: Settings) -> Plan:
    made = Plan(dict(found.choices))
    try:
        _complete(made, found, settings)
    except UserError as error:
        made.obstacle = str(error)
    return made


def _complete(made: Plan, found: Survey, settings: Settings) -> None:
    if not found.tidy.sizes.get("time"):
        raise UserError(
            "They have no time axis. Add them to a data.path that has one, and name their variables in data.statics."
        )
    if (steps := found.tidy.sizes["time"]) < FEWEST_STEPS:
        raise UserError(f"They are too short, with {steps} time step{'s' * (steps > 1)}. Give a longer record.")
    if not (settings.data.targets or settings.data.diagnostics or settings.data.coarse):
        _choose_targets(made, found)
    data = changed(settings.data, made.choices)
    tidy = found.tidy
    if names_to_read(data) != names_to_read(found.data):  # Times come from the variables that are read.
        tidy = Source(data).read(names_to_read(data))
    light = _without_values(tidy, found)
    rows = _choose_step(made, light, data)
    made.index, cells = rows.index, rows.index.domain.weights.size
    made.cache_bytes = 4 * cells * (rows.held.size + len(rows.index.sites) * len(rows.index.roles.statics))
    if cells > MOST_CELLS and data.tile is None:
        made.choices["tile"] = TILE
        made.notes.append("The grid is large for one pass, so the command trains on tiles of it.")
    roles = rows.index.roles
    inputs_in_rollout = bool(roles.inputs) and data.horizon > 1
    nothing_to_go_on = not data.horizon and roles.varying == roles.targets
    if holds_maps(tidy) and (inputs_in_rollout or nothing_to_go_on):
        made.choices |= {"horizon": 1} if data.horizon else {"history": data.history, "horizon": 1}
        why = "A rollout can't use data.inputs" if data.horizon else "No maps are named to predict these from"
        made.notes.append(f"{why}, so the command forecasts one step.")
    _choose_frame(made, rows, changed(settings.data, made.choices), settings.rollout.most)


def _choose_targets(made: Plan, found: Survey) -> None:
    """Those with the most values in the training split. The default, every variable, stands if they all will do."""
    data, taken = found.data, {name for role in ROLES[1:] for name in getattr(found.data, role)}
    taken |= {rule.flag for rule in data.quality.values() if rule}
    free = {name: variable for name, variable in found.variables.items() if name not in taken}
    timed = [name for name, variable in free.items() if variable.held is not None]
    usable = [name for name in timed if free[name].changes]
    usable = [name for name in usable if not FLAG.search(name)] or usable
    if not usable:
        raise UserError("Nothing in these files changes in time, so there is nothing to forecast.")
    rows = _rows(_without_values(found.tidy, found), changed(data, {"targets": usable, "statics": []}))
    try:
        training = rows_of(rows.index, assign_splits(rows.index, data.split), "train")
    except UserError:  # It is reported when the windows are counted.
        training = rows.index.present
    shares = dict(zip(usable, rows.held[training].mean(axis=0), strict=False))
    fullest = sorted(usable, key=lambda name: -round(shares[name], 1))
    fullest = fullest if holds_maps(found.tidy) else fullest[:MOST_TARGETS]
    targets = [name for name in usable if name in fullest and shares[name] >= shares[fullest[0]] / 2]
    if targets != timed or "targets" in made.choices:
        made.choices["targets"] = targets
    if len(targets) < len(timed):
        made.notes.append(
            f"The command predicts {len(targets)} of the {len(timed)} variables: the fullest of those that change. "
            "Name the ones you want in data.targets, and those that help in data.forcings or data.inputs."
        )


def _without_values(tidy: xr.Dataset, found: Survey) -> xr.Dataset:
    """Maps cut down to one cell, which is NaN where the whole map is. Series are in memory, and stay as they are."""
    if not holds_maps(tidy):
        return tidy
    light = tidy.isel(y=[0], x=[0])
    steps = found.tidy.indexes["time"].get_indexer(tidy.indexes["time"])
    for name, array in light.items():
        held = found.variables[str(name)].held if name in found.variables else None
        values = np.zeros(array.shape, np.float32)
        if held is not None and "time" in array.dims:
            values[~held[0, steps]] = np.nan
        light[name] = array.variable.copy(data=values)
    return light


def _rows(light: xr.Dataset, data: DataSettings) -> Rows:
    roles = assign_roles(light, data)
    decoder = Decoder(light, roles, data, native_time_axis(light))
    held = np.concatenate([np.isfinite(block).reshape(len(block), -1) for block in decoder.blocks()])
    required = required_channels(roles, data)
    present = np.asarray(held[:, required].any(axis=1) | (not holds_maps(light)))
    return Rows(replace(decoder.index, present=present), held)


def _choose_step(made: Plan, light: xr.Dataset, data: DataSettings) -> Rows:
    """The files' own step, unless their times are uneven and another step evens them."""
    rows = _rows(light, data)
    if data.step or not rows.gaps:
        return rows
    time_axis = rows.index.time_axis
    coarser = [step for step in COARSER_STEPS if time_axis.with_step("", step).duration > time_axis.duration]
    for step in [time_axis.span().replace(" ", "").replace("d", "D"), *coarser * (rows.gaps > MOST_GAPS)]:
        try:
            even = _rows(light, changed(data, {"step": step}))
        except UserError:
            continue
        if even.gaps <= min(rows.gaps / 2, MOST_GAPS) and even.held.mean() > rows.held.mean() / 2:
            made.choices["step"] = step
            made.notes.append(f"The times are uneven, so the command evens them with data.step={step}.")
            return even
    return rows


def _choose_frame(made: Plan, rows: Rows, data: DataSettings, rollout_steps: int) -> None:
    """The asked window if it fits. Otherwise the longest of the shorter ones that leaves some to learn from."""
    index = rows.index
    segments = assign_splits(index, data.split)
    split_rows = {split: rows_of(index, segments, split) for split in SHARES}
    for name, held in zip(index.roles.varying, rows.held[split_rows["train"]].any(axis=0), strict=True):
        if not held:
            raise UserError(f"{name} has no value in the training split. Leave it out, or change data.split.train.")
    observed = np.asarray(rows.held[:, : len(index.roles.targets)].any(axis=1))
    best: dict[str, int] = {}
    for shorter in _shorter_frames(data):
        window = WindowSpec.of(changed(data, shorter), index.domain)
        reach = min(rollout_steps, window.future) if index.domain.dims else window.future
        try:
            windows = {"train": training_windows(index, segments, window, reach)} | {
                split: held_out_windows(index, segments, window, split, data.start_hours) for split in ("val", "test")
            }
            counts = {
                split: len(with_observations(index, each, observed, f"data.split.{split}"))
                for split, each in windows.items()
            }
        except UserError as error:
            last_error = error
            continue
        made.window, best = window, shorter
        made.splits = {split: (split_rows[split], counts[split]) for split in SHARES}
        if not shorter or counts["train"] >= window.length:
            break
    if made.window is None:
        raise last_error
    if best:
        made.choices |= best
        asked = WindowSpec.of(data, index.domain)
        made.notes.append(f"The record is too short or too broken for {asked}, so the command shortens it.")


def _shorter_frames(data: DataSettings) -> Iterator[dict[str, Any]]:
    yield {}
    history, horizon = data.history, data.horizon
    while history > 1 or horizon > 1:
        history, horizon = math.ceil(history / 2), math.ceil(horizon / 2)
        keys = {"history": history, "horizon": horizon, "warmup": None}
        yield {key: value for key, value in keys.items() if value != getattr(data, key)}
