"""Decoding a tidy Dataset into a store, a block at a time."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid, Site
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.settings import Coarsening, DataSettings
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.data.resampling import Intervals, as_step_totals, check_totals, default_coarsening, target_time_axis
from hybridcast.data.roles import Roles, available, by_level, required_channels, static_values
from hybridcast.data.screening import Screen, locator, screening_notices
from hybridcast.data.store import BLOCK_VALUES, INDEX, MEDIAN, VALUES, Index
from hybridcast.io.maps.restore import stored_layout
from hybridcast.io.sites.records import SITE_NAME

log = logging.getLogger(__name__)
ATTRIBUTES = ("units", "long_name", "standard_name")


def holds_maps(tidy: xr.Dataset) -> bool:
    return "site" not in tidy.dims


def recorded_steps(tidy: xr.Dataset) -> list[np.ndarray]:
    """Return, for each site, the positions on the time axis at which its files have a row."""
    if holds_maps(tidy):
        return [np.arange(tidy.sizes["time"])]
    return [np.flatnonzero(row) for row in tidy["recorded"].transpose("site", "time").to_numpy()]


def native_time_axis(tidy: xr.Dataset, fallback: TimeAxis | None = None) -> TimeAxis:
    """Infer the files' own step. A single time has none, and takes the `fallback`'s."""
    if not tidy.sizes.get("time"):
        raise UserError("data.path holds no time steps. Give files whose variables have a time axis.")
    times, calendar = to_seconds(tidy["time"].to_numpy())
    if not any(len(steps) for steps in recorded_steps(tidy)):
        raise UserError("data.path holds no value of the variables in question. Give a period that has some.")
    differences = np.concatenate([np.diff(times[steps]) for steps in recorded_steps(tidy)])
    if len(differences):
        return TimeAxis.infer(times, differences, calendar)
    if fallback is None:
        raise UserError("data.path holds a single time step, which is too few to train on. Give a longer record.")
    return TimeAxis(calendar, fallback.seconds, fallback.months)


class Decoder:
    """A decoder of some of a tidy Dataset's variables, at the time step that the settings ask for.

    With `as_sites`, maps are coarsened in time as their cells' series would be.
    """

    def __init__(
        self, tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis, as_sites: bool = False
    ) -> None:
        data = data.model_copy(update={"coarsen": by_level(data.coarsen, roles.varying)})
        time_axis = target_time_axis(native, data)
        maps = holds_maps(tidy)
        tidy = _apply_quality(tidy, roles, data)
        self.tidy = tidy = as_step_totals(tidy, roles.varying, data.accumulation, native)
        fine, _ = to_seconds(tidy["time"].to_numpy())
        self.native, self.fine_times = native, fine
        self.screens = [Screen(name) for name in roles.varying]
        self.steps = recorded_steps(tidy)
        if data.step and time_axis == native and not time_axis.months:
            self.steps = [_regular_steps(each, fine[each] % time_axis.seconds) for each in self.steps]
        self.intervals = [Intervals.of(fine[each], native, time_axis, maps and not as_sites) for each in self.steps]
        self.methods: list[Coarsening] = ["instant"] * len(roles.varying)
        if time_axis != native:
            self.methods = _coarsening_methods(tidy, roles, data, native, time_axis, maps and not as_sites)
        for name, method in zip(roles.varying, self.methods, strict=True):
            if method == "sum" and name not in data.coarsen:
                check_totals(tidy[name], fine, native)
        counts = [len(each.times) for each in self.intervals]
        domain = Grid.of(tidy) if maps else Site()
        self.size = 4 * sum(counts) * len(roles.varying) * math.prod(domain.shape)
        # Until the values are read, every row counts as present and there are no statics.
        self.index = Index(
            roles=roles,
            attributes={
                name: {key: str(tidy[name].attrs[key]) for key in ATTRIBUTES if key in tidy[name].attrs}
                for name in roles.names
            },
            time_axis=time_axis,
            domain=domain,
            sites=("",) if maps else tuple(str(site) for site in tidy["site"].to_numpy()),
            synthetic=bool(tidy.attrs.get("simulated")),
            statics=np.empty((len(counts), 0, *domain.shape), np.float32),
            times=np.concatenate([each.times for each in self.intervals]),
            site_of=np.repeat(np.arange(len(counts)), counts),
            present=np.ones(sum(counts), bool),
            layout=stored_layout(tidy) if maps else "",
            site_names=tuple(map(str, tidy[SITE_NAME].to_numpy())) if SITE_NAME in tidy.coords and not maps else (),
        )

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the store's (row, channel, *space) values, in order.

        Each channel's screen is shown the files' own values, since a mean over time would hide a wrong one.
        """
        varying = self.tidy[list(self.index.roles.varying)].reset_coords(drop=True)
        for site, intervals in enumerate(self.intervals):
            series = varying.isel(site=site, drop=True, missing_dims="ignore")
            for block, needed, fine in _blocks(series, self.steps[site], intervals, self.methods):
                times = self.fine_times[self.steps[site][needed]]
                locate = locator(self.index.sites[site], self.index.domain, self.native, times)
                for channel, screen in enumerate(self.screens):
                    screen.add(fine[:, channel], locate)
                yield np.ascontiguousarray(intervals.reduce(block, needed, fine, self.methods))
            for screen in self.screens:
                screen.end_site()


def write_store(
    tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis, folder: Path, as_sites: bool = False
) -> None:
    """Decode the variables of `roles` into a store in `folder`, and warn of fill values and outliers."""
    import torch  # `inspect` uses the rest of this module, and should not wait for torch.

    from hybridcast.core.serialization import to_plain

    decoder = Decoder(tidy, roles, data, native, as_sites)
    data.open_cache().require(decoder.size, "The decoded data")
    index = decoder.index
    if MEDIAN in index.sites:
        raise UserError(f"A site is called {MEDIAN}, which in scores.csv means the median over sites. Rename it.")
    statics = np.empty((len(index.sites), len(roles.statics), *index.domain.shape), np.float32)
    for channel, name in enumerate(roles.statics):
        statics[:, channel] = static_values(tidy[name]).compute(scheduler="synchronous").to_numpy()
    statics[~np.isfinite(statics)] = np.nan
    required = required_channels(roles, data)
    present, digest = [], hashlib.sha256()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / VALUES).open("wb") as values, (folder / INDEX).open("wb") as header, progress_bar() as bar:
        task = bar.add_task("Reading the files", total=len(index.times))
        for block in decoder.blocks():
            values.write(block.data)
            digest.update(block.data)
            state = np.isfinite(block[:, required]).reshape(len(block), -1)
            present.append(state.any(axis=1) | index.domain.keeps_empty_steps)
            bar.advance(task, len(block))
        index = replace(index, statics=statics, present=np.concatenate(present), checksum=digest.hexdigest()[:32])
        torch.save(to_plain(index), header)
        for file in (values, header):  # Or a crash of the machine could leave zeros that pass for data.
            file.flush()
            os.fsync(file.fileno())
    for notice in screening_notices(decoder.screens + _static_screens(index, statics)):
        log.warning(notice)


def _static_screens(index: Index, statics: np.ndarray) -> list[Screen]:
    """Check the (site, static, *space) values. A site has one of each, so it is compared with the other sites'."""
    screens = [Screen(name) for name in index.roles.statics]
    for channel, screen in enumerate(screens):
        screen.add(statics[:, channel], lambda position: f"at {index.domain.place(index.sites[position[0]], position)}")
        screen.end_site()
    return screens


def _regular_steps(steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Drop the odd times between the regular ones, each of which would otherwise count as a gap."""
    values, counts = np.unique(offsets, return_counts=True)
    return steps[offsets == values[counts.argmax()]] if len(steps) else steps


def _blocks(
    series: xr.Dataset, steps: np.ndarray, intervals: Intervals, methods: list[Coarsening]
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each block of intervals, the positions among `steps` that it needs, and their values."""
    cells = math.prod(size for dimension, size in series.sizes.items() if dimension != "time")
    fine_steps = 1 if set(methods) == {"instant"} else int(intervals.expected.max(initial=1))
    size = max(1, BLOCK_VALUES // (cells * len(methods) * fine_steps))
    for start in range(0, len(intervals.times), size):
        block = slice(start, start + size)
        needed = intervals.needed(block, methods)
        chosen = steps[needed]
        unbroken = chosen[-1] - chosen[0] + 1 == len(chosen)
        part = series.isel(time=slice(chosen[0], chosen[-1] + 1) if unbroken else chosen)
        # HDF5 is not thread-safe, and one block at a time bounds the memory.
        loaded = part.compute(scheduler="synchronous")
        fine = np.stack([variable.to_numpy() for variable in loaded.values()], axis=1, dtype=np.float32)
        fine[np.isinf(fine)] = np.nan
        yield block, needed, fine


def _coarsening_methods(
    tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis, time_axis: TimeAxis, maps: bool
) -> list[Coarsening]:
    if unknown := data.coarsen.keys() - set(roles.varying):
        name = min(unknown)
        raise UserError(f"data.coarsen names {name}, which the run doesn't use. {did_you_mean(name, roles.varying)}")
    if time_axis.months and native.seconds > DAY:  # Weeks don't fill a month, so their sum would be no monthly total.
        return [data.coarsen.get(name, "mean") for name in roles.varying]
    return [data.coarsen.get(name) or default_coarsening(tidy[name], time_axis, maps) for name in roles.varying]


def _apply_quality(tidy: xr.Dataset, roles: Roles, data: DataSettings) -> xr.Dataset:
    """Mask the values whose flags lie outside the limits in `data.quality`."""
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
