"""Importance by permutation (Breiman 2001): how much the output changes and worsens when one input is shuffled.

The windows are dealt into repeats. Each has its own windows and its own shuffle, so the standard error, a jackknife
over the repeats, covers both.

Shapes: r repeats, b batch, t output steps, c targets, l lags.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from hybridcast.core.terminal import progress_bar
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.store import MAPS
from hybridcast.data.windows import WindowSpec
from hybridcast.explain.tokens import durations
from hybridcast.explain.window_sample import Sample
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.window import WindowTask

CYCLES = ("time of day", "time of year")
REPEATS = 5
MOST_SAMPLES = 128
MEASURES = {
    "rmse_increase": "increase of the RMSE when the variable is shuffled",
    "change": "root-mean-square change of the output when the variable is shuffled",
}


class Input(NamedTuple):
    """One thing that a model is given. `channels` says where it lies in each field of a batch that has it."""

    name: str
    role: str
    channels: dict[str, int]

    @property
    def has_lags(self) -> bool:
        return not self.channels.keys().isdisjoint(("past", "future", MAPS))


def inputs_of(task: WindowTask) -> list[Input]:
    """List the variables, calendar cycles and site id that the task's model is given."""
    info = task.info
    roles = info.roles
    fields = {"past": info.window.known_past(roles), "future": info.window.known_ahead(roles), "statics": roles.statics}
    named = {"target": roles.state, "input": roles.inputs, "forcing": roles.forcings, "static": roles.statics}
    if MAPS in info.paired:  # Such a model sees the past in the maps alone.
        del fields["past"]
    found = [
        Input(name, role, channels)
        for role, names in named.items()
        for name in names
        if (channels := {field: held.index(name) for field, held in fields.items() if name in held})
    ]
    taken = {each.name for each in found}
    for stream, paired in info.paired.items():
        for channel, name in enumerate(paired.roles.varying):
            found.append(Input(f"{name} (map)" if name in taken else name, "map", {stream: channel}))
    # A process model may ask for the calendar itself.
    uses_cycle = (True, True) if isinstance(task, HybridTask) else info.cycles
    found += [Input(name, "calendar", {"phases": k}) for k, name in enumerate(CYCLES) if uses_cycle[k]]
    identifies = hasattr(task, "identity") and task.get_submodule("identity").count
    return [*found, Input("site id", "site", {"site": 0})] if identifies else found


def shuffled(batch: Batch, donor: Batch, given: Input, steps: Tensor, random: np.random.Generator) -> Batch | None:
    """Return the batch with the donor's values where the (batch, time) `steps` are true, or None if it is the same.

    A static map is the same in every window, so its cells change places instead.
    """
    past, changes = batch_first(batch.past).shape[1], {}
    for field, channel in given.channels.items():
        own, lent = batch.by_name()[field], donor.by_name()[field]
        if field == "site":
            values = lent
        elif field == "phases":
            values = own.clone()
            values[..., channel] = lent[..., channel]
        elif field == "statics" and own.ndim > 3:
            values = own.clone()
            for cells in values[:, 0, channel]:
                held = cells.isfinite()
                cells[held] = cells[held][random.permutation(int(held.sum()))]
        else:
            values = own.clone()
            when = {"past": steps[:, :past], "future": steps[:, past:], MAPS: steps[:, : own.shape[1]]}
            where = when.get(field, slice(None))
            batch_first(values)[:, :, channel][where] = batch_first(lent)[:, :, channel][where]
        if not torch.allclose(values, own, rtol=0, atol=0, equal_nan=True):
            changes[field] = values
    return batch.replace(**changes) if changes else None


class Sums(NamedTuple):
    """Sums over outputs, weighted by area. `observed` and `given` weigh the values that have an error and an output."""

    observed: np.ndarray
    squared_error: np.ndarray
    excess: np.ndarray
    given: np.ndarray
    squared_change: np.ndarray


class ChosenSteps(NamedTuple):
    """The step of each window that is shuffled, and the weight with which every step counts alike."""

    steps: np.ndarray
    weights: np.ndarray


def runs_per_window(inputs: list[Input], maps: bool) -> int:
    return 1 + len(inputs) + sum(each.has_lags and not maps for each in inputs)


def importance(sample: Sample, inputs: list[Input]) -> xr.Dataset:
    """Shuffle each input whole and then, in a series, at one step of each window, and measure the effects.

    That one step lies a different time before each of the window's outputs, so it measures many lags at once.
    """
    index, window, targets = sample.store.index, sample.windows.spec, sample.task.info.roles.targets
    random = np.random.default_rng(sample.task.settings.seed)
    lagged = {each.name: _chosen_steps(each, window, len(sample.windows), random) for each in inputs if each.has_lags}
    lagged = {} if index.domain.dims else lagged
    lags = np.arange(1 - window.future, window.length)
    shape = len(targets), len(Sums._fields)
    whole = np.zeros((len(inputs), REPEATS, 1, *shape))
    by_lag = {name: np.zeros((REPEATS, len(lags), *shape)) for name in lagged}
    varies = np.zeros(len(inputs), bool)
    area = torch.tensor(index.domain.weights.ravel())
    groups = list(sample.groups(len(sample.windows), MOST_SAMPLES))
    with progress_bar() as bar:
        progress = bar.add_task("Shuffling", total=len(groups) * len(inputs))
        for group in groups:
            windows, donors = sample.windows[group], sample.donors[group]
            batch, donor = sample.read(windows), sample.read(donors)
            repeat = np.arange(len(sample.windows))[group] % REPEATS
            steps = np.arange(window.length)
            held = steps < (windows.end - windows.first)[:, None]
            lent = held & (steps < (donors.end - donors.first)[:, None])
            baseline, truth = sample.forecast(windows, batch).cpu(), batch_first(batch.truth).cpu()
            baseline[torch.from_numpy(~held[:, window.past :])] = torch.nan
            for position, each in enumerate(inputs):
                design = lagged.get(each.name)
                trials = [lent, lent & (steps == design.steps[group, None])] if design else [lent]
                changed = [shuffled(batch, donor, each, torch.from_numpy(trial), random) for trial in trials]
                outputs = (baseline if one is None else sample.forecast(windows, one).cpu() for one in changed)
                terms = [_terms(baseline, output, truth, area) for output in outputs]
                varies[position] |= changed[0] is not None
                np.add.at(whole[position, :, 0], repeat, terms[0].sum(1))
                if design:
                    places = repeat[:, None], steps[window.past :] - design.steps[group, None] - lags[0]
                    np.add.at(by_lag[each.name], places, terms[1] * design.weights[group, None, None, None])
                bar.advance(progress)

    measured = np.stack([_measures(sums, sums)[:, :, 0] for sums in whole], axis=-1)
    measured[..., ~varies] = np.nan
    unshuffled = Sums(*whole[0, :, 0].sum(0).T)
    with np.errstate(invalid="ignore"):
        rmse = np.sqrt(unshuffled.squared_error / unshuffled.observed)
    dataset = xr.Dataset(
        {"rmse": ("target", rmse, {"long_name": "RMSE of these windows with nothing shuffled"})}
        | _variables(measured, ("target", "variable"), ""),
        {
            "target": list(targets),
            "units": ("target", [sample.task.info.units(name) for name in targets]),
            "variable": [each.name for each in inputs],
            "role": ("variable", [each.role for each in inputs]),
        },
    )
    if lagged:
        profiles = np.full((len(MEASURES), 2, len(lags), len(targets), len(inputs)), np.nan)
        for position, each in enumerate(inputs):
            if each.name in lagged and varies[position]:
                profiles[..., position] = _measures(by_lag[each.name], whole[position])
        # A network that can't see ahead, as in any simulation, has no negative lags.
        if not (profiles[1, 0, lags < 0] > 0).any():
            profiles[:, :, lags < 0] = np.nan
        lag = durations("lag", lags, index.time_axis, long_name="time from the input to the output")
        variables = _variables(np.moveaxis(profiles, 2, -1), ("target", "variable", "lag"), "lag_")
        dataset = dataset.assign(variables).assign_coords(lag=lag).dropna("lag", how="all", subset=["lag_change"])
    # The calendar is listed for any hybrid, and only the shuffle tells whether this one uses it.
    return dataset.isel(variable=((dataset["role"] != "calendar") | (dataset["change"] > 0).any("target")).to_numpy())


def _chosen_steps(given: Input, window: WindowSpec, count: int, random: np.random.Generator) -> ChosenSteps:
    """Choose each window's step to shuffle. Steps near the outputs mostly matter more, so they come more often."""
    known_steps = window.length if "future" in given.channels else window.history
    distances = (window.past - np.arange(known_steps)).clip(min=0)
    chance = 1 / (distances + known_steps - window.past)
    if set(given.channels) == {"future"}:
        chance[: window.past] = 0
    chance /= chance.sum()
    steps = np.searchsorted(chance.cumsum()[:-1], (random.permutation(count) + random.random()) / count)
    expected = count * chance[steps]
    return ChosenSteps(steps, 1 / np.where(expected < 1, expected, np.bincount(steps)[steps]))


def _terms(baseline: Tensor, output: Tensor, truth: Tensor, area: Tensor) -> np.ndarray:
    """Return the (b, t, c, sums) terms of `Sums`."""
    baseline, output, truth = (each.reshape(*truth.shape[:3], -1).double() for each in (baseline, output, truth))
    error, change = baseline - truth, output - baseline
    observed, given = (error + change).isfinite(), change.isfinite()
    error, excess = error.where(observed, 0.0), (change * (2 * error + change)).where(observed, 0.0)
    terms = observed.double(), error**2, excess, given.double(), change.where(given, 0.0) ** 2
    return torch.stack([term @ area.double() for term in terms], dim=-1).numpy()


def _measures(sums: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Turn (r, l, c, sums), and the (r, 1, c, sums) of all outputs, into (measure, value and its error, l, c)."""

    def all_and_all_but_one(values: np.ndarray) -> Sums:
        kept = np.concatenate([np.ones((1, REPEATS)), 1 - np.eye(REPEATS)])
        return Sums(*np.einsum("kr,rlcs->sklc", kept, values))

    own, everything = all_and_all_but_one(sums), all_and_all_but_one(whole)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mse = everything.squared_error / everything.observed
        increase = np.sqrt((mse + own.excess / own.observed).clip(min=0)) - np.sqrt(mse)
        values = np.stack([increase, np.sqrt(own.squared_change / own.given)])
        return np.stack([values[:, 0], np.sqrt((REPEATS - 1) * values[:, 1:].var(axis=1))], axis=1)


def _variables(measured: np.ndarray, dimensions: tuple[str, ...], prefix: str) -> dict[str, xr.Variable]:
    variables = {}
    for (name, meaning), (value, error) in zip(MEASURES.items(), measured, strict=True):
        long_name = f"{meaning} at one lag" if prefix else meaning
        variables[prefix + name] = xr.Variable(dimensions, value, {"long_name": long_name})
        variables[f"{prefix}{name}_error"] = xr.Variable(dimensions, error, {"long_name": f"standard error of {name}"})
    return variables


def measure_of(importance: xr.Dataset) -> str:
    """Name the measure to rank by. Without observations there is no error to increase."""
    return "rmse_increase" if importance["rmse"].notnull() else "change"


def effective(importance: xr.Dataset) -> xr.Dataset:
    """Rank the variables, without those that the output doesn't depend on at all."""
    every = ranked(importance)
    return every.isel(variable=(every["change"] > 0).to_numpy())


def ranked(importance: xr.Dataset) -> xr.Dataset:
    """Return one target's variables that could be measured, the most important first."""
    values = importance[measure_of(importance)].to_numpy()
    return importance.isel(variable=np.argsort(-values, kind="stable")[: np.isfinite(values).sum()])


def rounded(value: float, digits: int = 3) -> str:
    """Round to significant digits, and write 1400 where Python's own format gives 1.4e+03."""
    return f"{float(f'{value:.{digits}g}'):g}"
