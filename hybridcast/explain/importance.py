"""Importance by permutation (Breiman 2001): how much the output changes and worsens when one input is shuffled.

The windows are dealt into repeats. Each has its own windows and its own shuffle, so the standard error, a jackknife
over the repeats, covers both.

Shapes: r repeats, b batch, t output steps, c targets, l lags.
"""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from hybridcast.core.terminal import progress_bar
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.forecasts.streams import EARLIER, ISSUED
from hybridcast.data.gaps.window import SURROUNDINGS, GapFilling
from hybridcast.data.store import MAPS
from hybridcast.data.windows import WindowSpec
from hybridcast.explain.tokens import durations
from hybridcast.explain.window_sample import WindowSample
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.rivals.fitting import rivals_identify_sites
from hybridcast.tasks.series import SiteIdentity
from hybridcast.tasks.window import WindowTask

CYCLES = ("time of day", "time of year")
ALL = slice(None)  # An archive's variable is shuffled with all its members.
REPEATS = 5
MAX_SAMPLES = 128
MEASURES = {
    "rmse_increase": "increase of the RMSE when the variable is shuffled",
    "change": "root-mean-square change of the output when the variable is shuffled",
}


class Input(NamedTuple):
    """A variable that a model is given. `channels` holds its position in each field of a batch that has it."""

    name: str
    role: str
    channels: Mapping[str, int | slice]

    @property
    def has_lags(self) -> bool:
        return not self.channels.keys().isdisjoint(("past", "future", MAPS))


def inputs_of(task: WindowTask) -> list[Input]:
    """List the variables, calendar cycles and site id that the task's model is given."""
    info = task.info
    roles = info.roles
    fields = {"past": info.window.known_past(roles), "future": info.window.known_ahead(roles), "statics": roles.statics}
    if isinstance(info.window, GapFilling):
        fields[SURROUNDINGS] = roles.varying
    named = {"target": roles.state, "input": roles.inputs, "forcing": roles.forcings, "static": roles.statics}
    if task.settings.data.hides_own_past:
        del fields["past"]
    inputs = [
        Input(name, role, channels)
        for role, names in named.items()
        for name in names
        if (channels := {field: held.index(name) for field, held in fields.items() if name in held})
    ]
    taken = {each.name for each in inputs}
    for stream, paired in info.paired.items():
        for channel, name in enumerate(paired.roles.varying):
            inputs.append(Input(f"{name} (map)" if name in taken else name, "map", {stream: channel}))
    for name in info.forecasts:
        if name not in roles.forcings:
            inputs.append(Input(f"{name} (forecast)", "forecast", dict.fromkeys((ISSUED + name, EARLIER + name), ALL)))
    # A process model may ask for the calendar itself.
    uses_cycle = (True, True) if isinstance(task, HybridTask) else info.cycles
    inputs += [Input(name, "calendar", {"phases": k}) for k, name in enumerate(CYCLES) if uses_cycle[k]]
    has_code = any(isinstance(module, SiteIdentity) and module.count for module in task.modules())
    if has_code or rivals_identify_sites(task):
        inputs.append(Input("site id", "site", {"site": 0}))
    return inputs


def shuffled(batch: Batch, donor: Batch, given: Input, mask: np.ndarray, random: np.random.Generator) -> Batch | None:
    """Return the batch with the donor's values where the (b, time) `mask` is true, or None if it is the same.

    A static map is the same in every window, so its cells change places instead.
    """
    steps, past = torch.from_numpy(mask), batch_first(batch.past).shape[1]
    changes = {}
    for field, channel in given.channels.items():
        original, donated = batch.by_name()[field], donor.by_name()[field]
        values = original.clone()
        if field == "site":
            values = donated
        elif field == "phases":
            values[..., channel] = donated[..., channel]
        elif field == "statics" and original.ndim > 3:
            for cells in values[:, 0, channel]:
                held = cells.isfinite()
                cells[held] = cells[held][random.permutation(int(held.sum()))]
        else:
            when = {"past": steps[:, :past], "future": steps[:, past:], MAPS: steps[:, : original.shape[1]]}
            where = when.get(field, slice(None))
            batch_first(values)[:, :, channel][where] = batch_first(donated)[:, :, channel][where]
        if not torch.allclose(values, original, rtol=0, atol=0, equal_nan=True):
            changes[field] = values
    return batch.replace(**changes) if changes else None


class Sums(NamedTuple):
    """Sums over outputs, weighted by area."""

    observed: np.ndarray  # The weight of the outputs that have an observation.
    squared_error: np.ndarray
    excess: np.ndarray  # The increase of the squared error that the shuffle causes.
    predicted: np.ndarray  # The weight of the outputs that have a value.
    squared_change: np.ndarray


def permutation_importance(sample: WindowSample, inputs: list[Input]) -> xr.Dataset:
    """Measure the importance of each input and, for series, its importance at each lag.

    An input is first shuffled at all time steps. It is then shuffled at one step of each window. That step lies a
    different time before each of the window's outputs, so one run of the model measures many lags.
    """
    index, window, targets = sample.store.index, sample.windows.spec, sample.task.info.roles.targets
    random = np.random.default_rng(sample.task.settings.seed)
    count = len(sample.windows)
    lagged = {each.name: _lag_steps(each, window, count, random) for each in inputs if each.has_lags}
    if index.domain.dims:  # Lags are measured for series only.
        lagged = {}
    lags = np.arange(1 - window.future, window.length)
    shape = len(targets), len(Sums._fields)
    whole = np.zeros((len(inputs), REPEATS, 1, *shape))
    by_lag = {name: np.zeros((REPEATS, len(lags), *shape)) for name in lagged}
    varies = np.zeros(len(inputs), bool)
    # If the model knows the site, series are shuffled within each site. Another site's series would be so unlike the
    # usual ones that every input would seem important.
    knows_sites = any(each.role == "site" for each in inputs)
    groups = sample.groups(MAX_SAMPLES)
    steps = np.arange(window.length)
    with progress_bar() as bar:
        progress = bar.add_task("Shuffling", total=len(groups) * len(inputs))
        for group in groups:
            windows, donors = sample.windows[group], (sample.local_donors if knows_sites else sample.donors)[group]
            batch, donor = sample.read(windows), sample.read(donors)
            other_site = sample.read(sample.donors[group]) if knows_sites else donor
            repeat = np.arange(count)[group] % REPEATS
            held = steps < (windows.end - windows.first)[:, None]
            donated = held & (steps < (donors.end - donors.first)[:, None])
            baseline, truth = sample.forecast(batch).cpu(), sample.task.scored_truth(batch).cpu()
            baseline[torch.from_numpy(~held[:, window.past :])] = torch.nan
            for position, each in enumerate(inputs):
                lender = other_site if each.role in ("static", "site") else donor
                changed = shuffled(batch, lender, each, donated, random)
                varies[position] |= changed is not None
                np.add.at(whole[position, :, 0], repeat, _terms(sample, changed, baseline, truth).sum(1))
                if each.name in lagged:
                    step, weight = (values[group, None] for values in lagged[each.name])
                    changed = shuffled(batch, donor, each, donated & (steps == step), random)
                    terms = _terms(sample, changed, baseline, truth) * weight[..., None, None]
                    np.add.at(by_lag[each.name], (repeat[:, None], steps[window.past :] - step - lags[0]), terms)
                bar.advance(progress)

    measured = np.stack([_measures(sums, sums)[:, :, 0] for sums in whole], axis=-1)
    measured[..., ~varies] = np.nan
    unshuffled = Sums(*whole[0, :, 0].sum(0).T)
    with np.errstate(invalid="ignore"):
        rmse = np.sqrt(unshuffled.squared_error / unshuffled.observed)
    dataset = xr.Dataset({"rmse": ("target", rmse, {"long_name": "RMSE of these windows with nothing shuffled"})})
    dataset = dataset.assign(_variables(measured, ("target", "variable"), "")).assign_coords(
        target=list(targets),
        units=("target", [sample.task.info.units(name) for name in targets]),
        variable=[each.name for each in inputs],
        role=("variable", [each.role for each in inputs]),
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


def _lag_steps(given: Input, window: WindowSpec, count: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Choose the step to shuffle in each window, and return the steps with their weights.

    Steps near the outputs are chosen more often, and get smaller weights to make up for that.
    """
    known_steps = window.length if "future" in given.channels else window.history
    distances = (window.past - np.arange(known_steps)).clip(min=0)
    chance = 1 / (distances + known_steps - window.past)
    if set(given.channels) == {"future"}:
        chance[: window.past] = 0
    chance /= chance.sum()
    steps = np.searchsorted(chance.cumsum()[:-1], (random.permutation(count) + random.random()) / count)
    expected = count * chance[steps]
    return steps, 1 / np.where(expected < 1, expected, np.bincount(steps)[steps])


def _terms(sample: WindowSample, changed: Batch | None, baseline: Tensor, truth: Tensor) -> np.ndarray:
    """Run the shuffled batch, and return the (b, t, c, sums) terms of `Sums`. `baseline` is the unshuffled output."""
    output = baseline if changed is None else sample.forecast(changed).cpu()
    area = torch.tensor(sample.store.index.domain.weights.ravel())
    baseline, output, truth = (each.reshape(*truth.shape[:3], -1).double() for each in (baseline, output, truth))
    error, change = baseline - truth, output - baseline
    observed, predicted = (error + change).isfinite(), change.isfinite()
    error, excess = error.where(observed, 0.0), (change * (2 * error + change)).where(observed, 0.0)
    terms = observed.double(), error**2, excess, predicted.double(), change.where(predicted, 0.0) ** 2
    return torch.stack([term @ area.double() for term in terms], dim=-1).numpy()


def _measures(sums: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Turn (r, l, c, sums), and the (r, 1, c, sums) of all outputs, into (measure, value and its error, l, c)."""

    def jackknife(values: np.ndarray) -> Sums:
        """Sum over all repeats, and then over all but each one in turn."""
        kept = np.concatenate([np.ones((1, REPEATS)), 1 - np.eye(REPEATS)])
        return Sums(*np.einsum("kr,rlcs->sklc", kept, values))

    part, everything = jackknife(sums), jackknife(whole)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mse = everything.squared_error / everything.observed
        increase = np.sqrt((mse + part.excess / part.observed).clip(min=0)) - np.sqrt(mse)
        values = np.stack([increase, np.sqrt(part.squared_change / part.predicted)])
        return np.stack([values[:, 0], np.sqrt((REPEATS - 1) * values[:, 1:].var(axis=1))], axis=1)


def _variables(measured: np.ndarray, dims: tuple[str, ...], prefix: str) -> dict[str, xr.Variable]:
    """Name the (measure, value and its error, *dims) results."""
    variables = {}
    for (name, meaning), (value, error) in zip(MEASURES.items(), measured, strict=True):
        variables[prefix + name] = xr.Variable(dims, value, {"long_name": meaning + (" at one lag" if prefix else "")})
        variables[f"{prefix}{name}_error"] = xr.Variable(dims, error, {"long_name": f"standard error of {name}"})
    return variables
