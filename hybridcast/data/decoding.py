"""Writing an archive from a tidy Dataset, a block at a time."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path

import dask.config
import numpy as np
import torch
import xarray as xr

from hybridcast.data.archive import BLOCK_VALUES, INDEX, VALUES, Index
from hybridcast.data.clock import Clock, to_seconds
from hybridcast.data.grid import Grid
from hybridcast.data.resampling import Intervals, default_coarsening, target_clock
from hybridcast.data.roles import Roles, available, static_values
from hybridcast.errors import UserError, did_you_mean
from hybridcast.plain import to_plain
from hybridcast.settings import Coarsening, DataSettings
from hybridcast.terminal import progress_bar

log = logging.getLogger(__name__)
ATTRIBUTES = ("units", "long_name", "standard_name")


def holds_maps(tidy: xr.Dataset) -> bool:
    return "site" not in tidy.dims


def recorded_steps(tidy: xr.Dataset) -> list[np.ndarray]:
    """For each site, the positions on the time axis at which its files have a row."""
    if holds_maps(tidy):
        return [np.arange(tidy.sizes["time"])]
    return [np.flatnonzero(row) for row in tidy["recorded"].transpose("site", "time").to_numpy()]


def native_clock(tidy: xr.Dataset, fallback: Clock | None = None) -> Clock:
    """The files' own step. A single time has none, and takes the `fallback`'s."""
    if not tidy.sizes.get("time"):
        raise UserError("data.path holds no time steps. Give files whose variables have a time axis.")
    times, calendar = to_seconds(tidy["time"].to_numpy())
    differences = np.concatenate([np.diff(times[steps]) for steps in recorded_steps(tidy)])
    if len(differences):
        return Clock.infer(times, differences, calendar)
    if fallback is None:
        raise UserError("data.path holds a single time step, which is too few to train on. Give a longer record.")
    return Clock(calendar, fallback.seconds, fallback.months)


def write_archive(tidy: xr.Dataset, roles: Roles, data: DataSettings, native: Clock, folder: Path) -> None:
    clock = target_clock(native, data)
    tidy = _apply_quality(tidy, roles, data)
    maps = holds_maps(tidy)
    fine, _ = to_seconds(tidy["time"].to_numpy())
    steps = recorded_steps(tidy)
    intervals = [Intervals.of(fine[each], native, clock, maps) for each in steps]
    methods: list[Coarsening] = ["instant"] * len(roles.varying)
    if clock != native:
        methods = _methods(tidy, roles, data, clock)
    rows = sum(len(each.times) for each in intervals)
    present = []
    folder.mkdir(parents=True, exist_ok=True)
    # HDF5 is not thread-safe, and one block at a time bounds the memory.
    with (folder / VALUES).open("wb") as file, dask.config.set(scheduler="synchronous"), progress_bar() as bar:
        task = bar.add_task("Reading the files", total=rows)
        for site, site_intervals in enumerate(intervals):
            series = (tidy if maps else tidy.isel(site=site))[list(roles.varying)].reset_coords(drop=True)
            for block in _blocks(series, steps[site], site_intervals, methods):
                file.write(block.data)
                state = np.isfinite(block[:, : len(roles.targets)]).reshape(len(block), -1)
                present.append(state.any(axis=1) | (not maps))
                bar.advance(task, len(block))
        index = Index(
            roles=roles,
            attributes={
                name: {key: str(tidy[name].attrs[key]) for key in ATTRIBUTES if key in tidy[name].attrs}
                for name in roles.names
            },
            clock=clock,
            grid=Grid.of(tidy) if maps else None,
            sites=("",) if maps else tuple(str(site) for site in tidy["site"].to_numpy()),
            simulated=bool(tidy.attrs.get("simulated")),
            statics=_statics(tidy, roles),
            times=np.concatenate([each.times for each in intervals]),
            site_of=np.repeat(np.arange(len(intervals)), [len(each.times) for each in intervals]),
            present=np.concatenate(present),
        )
    with (folder / INDEX).open("wb") as file:
        torch.save(to_plain(index), file)


def _blocks(
    series: xr.Dataset, steps: np.ndarray, intervals: Intervals, methods: list[Coarsening]
) -> Iterator[np.ndarray]:
    cells = math.prod(size for dimension, size in series.sizes.items() if dimension != "time")
    fine_steps = 1 if set(methods) == {"instant"} else int(intervals.expected.max(initial=1))
    size = max(1, BLOCK_VALUES // (cells * len(methods) * fine_steps))
    for start in range(0, len(intervals.times), size):
        block = slice(start, start + size)
        needed = intervals.needed(block, methods)
        chosen = steps[needed]
        unbroken = chosen[-1] - chosen[0] + 1 == len(chosen)
        loaded = series.isel(time=slice(chosen[0], chosen[-1] + 1) if unbroken else chosen).compute()
        fine = np.stack([variable.to_numpy() for variable in loaded.values()], axis=1, dtype=np.float32)
        fine[np.isinf(fine)] = np.nan
        yield np.ascontiguousarray(intervals.reduce(block, needed, fine, methods))


def _statics(tidy: xr.Dataset, roles: Roles) -> np.ndarray:
    shape = (1, tidy.sizes["y"], tidy.sizes["x"]) if holds_maps(tidy) else (tidy.sizes["site"],)
    statics = np.empty((shape[0], len(roles.statics), *shape[1:]), np.float32)
    for channel, name in enumerate(roles.statics):
        statics[:, channel] = static_values(tidy[name]).to_numpy()
    return np.where(np.isfinite(statics), statics, np.nan)


def _methods(tidy: xr.Dataset, roles: Roles, data: DataSettings, clock: Clock) -> list[Coarsening]:
    for name in data.coarsen.keys() - set(roles.varying):
        raise UserError(f"data.coarsen names {name}, which the run doesn't use. {did_you_mean(name, roles.varying)}")
    return [data.coarsen.get(name) or default_coarsening(tidy[name], clock) for name in roles.varying]


def _apply_quality(tidy: xr.Dataset, roles: Roles, data: DataSettings) -> xr.Dataset:
    masked = {}
    for name, rule in data.quality.items():
        if rule is None:
            continue
        if name not in roles.varying:
            if name not in available(tidy):
                log.warning(f"data.quality names {name}, which the files lack. {did_you_mean(name, roles.varying)}")
        elif rule.flag in tidy:
            flag = tidy[rule.flag]
            # Flags are float32, in which 0.8 is not quite the 0.8 of the config.
            low = np.float32(-np.inf if rule.min is None else rule.min)
            high = np.float32(np.inf if rule.max is None else rule.max)
            masked[name] = tidy[name].where((flag >= low) & (flag <= high))
        elif tidy[name].notnull().any():
            raise UserError(
                f"data.quality.{name}.flag names {rule.flag}, which the files lack. Set data.quality.{name}=null to "
                f"use every value. {did_you_mean(rule.flag, available(tidy))}"
            )
    return tidy.assign(masked)
