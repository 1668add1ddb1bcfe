"""Reading the files to learn each variable's range, and where it has values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.commands.overrides import set_value
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Site
from hybridcast.core.errors import Undecided, listing
from hybridcast.core.points import places_of
from hybridcast.core.settings import parse
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.core.trajectories import TRAJECTORY, trajectories_of
from hybridcast.data.decoding import holds_maps, native_time_axis
from hybridcast.data.outliers import Locator, locator
from hybridcast.data.periods import count_records
from hybridcast.data.reading import LONE_STEP
from hybridcast.data.roles import assign_roles, names_to_read
from hybridcast.data.screening import Screen
from hybridcast.data.sources import Source
from hybridcast.data.store import BLOCK_VALUES
from hybridcast.io.missing import ALL, key_for, with_codes

# Where maps have more values than this, only a few stretches of time are read.
MAX_VALUES = 2**26
STRETCHES = 4
MAX_READINGS = 8


@dataclass
class Variable:
    screen: Screen
    valid: np.ndarray | None = None  # Whether it has a value at each (site, time). A static has None.
    changes: bool = False  # Whether its value changes in time, anywhere.


@dataclass
class Survey:
    """What the files hold. `choices` are the `data.*` keys that were needed to read them, and `notes` say why."""

    data: DataSettings
    tidy: xr.Dataset
    variables: dict[str, Variable]
    steps_read: int
    choices: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def with_choices(data: DataSettings, choices: Mapping[str, Any]) -> DataSettings:
    """Return the settings with some keys changed. A key may name an entry, as in `select.number`."""
    values = data.model_dump()
    for key, value in choices.items():
        set_value(values, key, value)
    return parse(DataSettings, values, "data.")


def survey_files(given: DataSettings) -> Survey:
    """Read the files. If they need a choice or have undeclared fill values, add the keys for that and read again."""
    choices: dict[str, Any] = {}
    notes: list[str] = []
    for _ in range(MAX_READINGS):
        data = with_choices(given, choices)
        try:
            survey = _read(data, check_roles=bool(given.targets))
        except Undecided as doubt:
            if doubt.choice.items() <= choices.items() or (given.targets and "targets" in doubt.choice):
                raise
            choices |= doubt.choice
            notes.append(f"{doubt} What follows takes the first choice.")
            continue
        if "missing_values" in choices or not (fills := _likely_fills(survey)):
            break
        choices["missing_values"] = _masking(fills, survey)
        notes += _notes_on_fills(fills)
    else:
        survey = _read(with_choices(given, choices), check_roles=False)
    survey.choices, survey.notes = choices, notes
    return survey


def _likely_fills(survey: Survey) -> dict[float, list[str]]:
    """Return the suspect values that `data.missing_values` can mask without harm, with the variables that have them."""
    if "missing_values" not in survey.data.options:
        return {}
    fills = defaultdict(list)
    for name, variable in survey.variables.items():
        for value in filter(None, variable.screen.range.suspects()):
            if key_for(name) != ALL or _is_never_true(value, survey):
                fills[value].append(name)
    return dict(sorted(fills.items()))


def _notes_on_fills(fills: dict[float, list[str]]) -> Iterator[str]:
    by_names = defaultdict(list)
    for value, names in fills.items():
        by_names[listing(names)].append(f"{value:g}")
    for variables, values in by_names.items():
        look, them = ("looks like a fill value", "it") if len(values) == 1 else ("look like fill values", "them")
        yield (
            f"{listing(values)} {look} in {variables}, far from all the other values there. What follows counts "
            f"{them} as missing, with data.missing_values."
        )


def _is_never_true(value: float, survey: Survey) -> bool:
    ranges = [variable.screen.range for variable in survey.variables.values()]
    return all(value in each.suspects() or not each.low <= np.float32(value) <= each.high for each in ranges)


def _masking(fills: dict[float, list[str]], survey: Survey) -> Any:
    """Add the fills to `data.missing_values`: for all variables, or by name where a fill may be a true value."""
    setting = survey.data.options["missing_values"]
    for value, names in fills.items():
        for key in [ALL] if _is_never_true(value, survey) else map(key_for, names):
            setting = with_codes(setting, [value], key)
    return setting


def _read(data: DataSettings, check_roles: bool) -> Survey:
    tidy = Source(data).read(names_to_read(data))
    if check_roles:
        assign_roles(tidy, data)
    if holds_maps(tidy):
        return Survey(data, tidy, *_scan_maps(tidy))
    return Survey(data, tidy, _scan_series(tidy), tidy.sizes["time"])


def native_times(tidy: xr.Dataset) -> tuple[TimeAxis, np.ndarray]:
    """Return the files' own time axis, and their times in seconds."""
    return native_time_axis(tidy, fallback=LONE_STEP), to_seconds(tidy["time"].to_numpy())[0]


def _scan_static(name: str, values: np.ndarray, locate: Locator) -> Variable:
    screen = Screen(name)
    screen.add(values, locate)
    screen.end_site()
    return Variable(screen)


def _scan_series(tidy: xr.Dataset) -> dict[str, Variable]:
    sites, recorded = tidy["site"].to_numpy(), tidy["recorded"].to_numpy()
    time_axis, times = native_times(tidy)
    variables = {}
    for name in map(str, tidy):
        values = tidy[name].to_numpy()
        if values.ndim == 1:
            variables[name] = _scan_static(name, values, lambda position: f"at {sites[position[0]]}")
            continue
        screen = Screen(name, tidy[name].attrs)
        for site, series, steps in zip(sites, values, recorded, strict=True):
            screen.add(series[steps], locator(site, Site(), time_axis, times[steps]))
            screen.end_site()
        changes = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
        variables[name] = Variable(screen, ~np.isnan(values), bool(changes.any()))
    return variables


def _scan_maps(tidy: xr.Dataset) -> tuple[dict[str, Variable], int]:
    """Return the variables and the number of times that were read. The other times are taken to have values."""
    steps = tidy.sizes.get("time", 0)
    timed = [str(name) for name in tidy if "time" in tidy[name].dims]
    grid, labels = places_of(tidy), [each.label for each in trajectories_of(tidy)]
    recorded = tidy["recorded"].to_numpy() if "recorded" in tidy.coords else np.ones((1, steps), bool)
    variables = {
        str(name): Variable(Screen(str(name), array.attrs), recorded.copy())
        if name in timed
        else _scan_static(str(name), array.to_numpy(), locator("", grid))
        for name, array in tidy.items()
    }
    if not timed or not steps:
        return variables, 0
    blocks = _blocks(tidy)
    time_axis, times = native_times(tidy)
    first: dict[str, np.ndarray] = {}
    with progress_bar() as bar:
        for record, block, name in bar.track(list(product(range(len(labels)), blocks, timed)), description="Reading"):
            variable, held = variables[name], block.start + np.flatnonzero(recorded[record, block])
            if not len(held):
                continue
            unread = tidy[name].variable.isel({TRAJECTORY: record, "time": held}, missing_dims="ignore")
            maps = unread.compute(scheduler="synchronous").to_numpy()
            assert variable.valid is not None
            variable.screen.add(maps, locator(labels[record], grid, time_axis, times[held]))
            variable.valid[record, held] = valid = ~np.isnan(maps).all(axis=(1, 2))
            if valid.any() and not variable.changes:
                reference = first.setdefault(name, maps[valid.argmax()].copy())
                variable.changes = bool((np.abs(maps - reference) > 0).any())
    for name in timed:
        variables[name].screen.end_site()
    return variables, sum(block.stop - block.start for block in blocks)


def _step_size(tidy: xr.Dataset) -> int:
    return tidy["area"].size * count_records(tidy) * sum("time" in variable.dims for variable in tidy.values())


def stretches_to_read(tidy: xr.Dataset) -> list[slice]:
    """Return the times of the maps that are read: all, or some stretches of them."""
    steps = tidy.sizes["time"]
    if steps <= (most := max(2, MAX_VALUES // _step_size(tidy))):
        return [slice(0, steps)]
    length = math.ceil(most / STRETCHES)
    starts = np.linspace(0, steps - length, most // length).astype(int).tolist()
    return [slice(start, start + length) for start in starts]


def _blocks(tidy: xr.Dataset) -> list[slice]:
    """Return the times to read, in blocks that fit in memory."""
    size = max(1, BLOCK_VALUES // _step_size(tidy))
    stretches = stretches_to_read(tidy)
    return [slice(at, min(at + size, each.stop)) for each in stretches for at in range(each.start, each.stop, size)]
