"""Decoding a tidy Dataset into a store, a block at a time."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from hybridcast.core.categories import CLASSES
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.periods import PERIODS
from hybridcast.core.points import POINTS, Stations, places_of
from hybridcast.core.score_rows import MEDIAN
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.core.trajectories import trajectories_of
from hybridcast.data.categories import with_categories
from hybridcast.data.continuing import LeadIns
from hybridcast.data.intervals import Intervals
from hybridcast.data.legacy_resampling import LegacyResampler
from hybridcast.data.outliers import locator
from hybridcast.data.periods import step_of_series
from hybridcast.data.resampling import Resampler
from hybridcast.data.roles import MEAN_OF, UNIFORM, Roles, available, required_channels, static_values
from hybridcast.data.screening import Screen, screening_notices
from hybridcast.data.stations import StationRows
from hybridcast.data.store import BLOCK_VALUES, INDEX, VALUES, Index
from hybridcast.data.totals import as_step_totals
from hybridcast.data.ustar_filter import with_ustar_filter
from hybridcast.io.maps.restore import stored_layout
from hybridcast.io.sites.products import PRODUCT
from hybridcast.io.sites.records import SITE_NAME

log = logging.getLogger(__name__)
ATTRIBUTES = ("units", "long_name", "standard_name", MEAN_OF, UNIFORM, PRODUCT, CLASSES)
# Short series are decoded together, in blocks of about so many rows, which fit in the processor's cache.
SITE_ROWS = 2**16


def holds_maps(tidy: xr.Dataset) -> bool:
    return "site" not in tidy.dims


def recorded_steps(tidy: xr.Dataset) -> list[np.ndarray]:
    """Return, for each site or trajectory, the positions on the time axis at which its files have a row."""
    if "recorded" not in tidy.coords:
        return [np.arange(tidy.sizes["time"])]
    return [np.flatnonzero(row) for row in tidy["recorded"].transpose(..., "time").to_numpy()]


def native_time_axis(tidy: xr.Dataset, fallback: TimeAxis | None = None) -> TimeAxis:
    """Infer the files' own step. A single time has none, and takes the `fallback`'s."""
    if not tidy.sizes.get("time"):
        raise UserError("data.path holds no time steps. Give files whose variables have a time axis.")
    times, calendar = to_seconds(tidy["time"].to_numpy())
    recorded = recorded_steps(tidy)
    if not any(map(len, recorded)):
        raise UserError("data.path holds no value of the variables in question. Give a period that has some.")
    differences = np.concatenate([np.diff(times[steps]) for steps in recorded])
    if len(differences):
        of_rows = TimeAxis.infer(times, differences, calendar)
        by_variable = PERIODS in tidy.attrs and not holds_maps(tidy)
        return step_of_series(tidy, times, differences, of_rows) if by_variable else of_rows
    if fallback is None:
        raise UserError("data.path holds a single time step, which is too few to train on. Give a longer record.")
    return TimeAxis(calendar, fallback.seconds, fallback.months)


class Decoder:
    """A decoder of some of a tidy Dataset's variables, at the time step that the settings ask for.

    `notices` say what resampling moves or leaves out. With `as_sites`, maps are coarsened in time as their cells'
    series would be, and with `as_maps` the other way round.
    """

    def __init__(
        self,
        tidy: xr.Dataset,
        roles: Roles,
        data: DataSettings,
        native: TimeAxis,
        as_sites: bool = False,
        as_maps: bool = False,
    ) -> None:
        maps = holds_maps(tidy)
        tidy = with_categories(_apply_quality(tidy, roles, data), roles, data)
        self.tidy = tidy = as_step_totals(tidy, roles.varying, data.accumulation, native)
        kind = LegacyResampler if data.legacy_reading else Resampler
        resampler = kind(tidy, recorded_steps(tidy), roles, data, native, as_maps or (maps and not as_sites))
        self.plans = [resampler.plan(site) for site in range(len(resampler.recorded))]
        trajectories = trajectories_of(tidy) if maps else ()
        self.lead_ins = LeadIns(trajectories, [plan.times for plan in self.plans], resampler.time_axis)
        self.native, self.fine_times, self.notices = native, resampler.file_times, resampler.notices()
        self.screens = [Screen(name, tidy.variables[name].attrs) for name in roles.varying]
        counts = [len(times) for times in self.lead_ins.times]
        domain = places_of(tidy) if maps else Site()
        self.size = 4 * sum(counts) * len(roles.varying) * math.prod(domain.shape)
        # Until the values are read, every row counts as present and there are no statics.
        self.index = Index(
            roles=roles,
            attributes={
                name: {key: str(tidy[name].attrs[key]) for key in ATTRIBUTES if key in tidy[name].attrs}
                | resampler.attributes.get(name, {})
                for name in roles.names
            },
            time_axis=resampler.time_axis,
            domain=domain,
            sites=tuple(each.label for each in trajectories) or tuple(map(str, tidy["site"].to_numpy())),
            synthetic=bool(tidy.attrs.get("simulated")),
            statics=np.empty((len(counts), 0, *domain.shape), np.float32),
            times=np.concatenate(self.lead_ins.times),
            site_of=np.repeat(np.arange(len(counts)), counts),
            present=np.ones(sum(counts), bool),
            layout=stored_layout(tidy) if maps else "",
            site_names=tuple(map(str, tidy[SITE_NAME].to_numpy())) if SITE_NAME in tidy.coords and not maps else (),
            trajectories=trajectories,
            originals=self.lead_ins.originals,
        )
        self.tidy, self.index = with_ustar_filter(tidy, self.index, data, native)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the store's (row, channel, *space) values, in order.

        Each channel's screen is shown the files' own values, since a mean over time would hide a wrong one.
        """
        index = self.index
        arrays = [
            self.tidy.variables[name].transpose(..., "time", *index.domain.dims).data for name in index.roles.varying
        ]
        in_memory = not holds_maps(self.tidy) and all(isinstance(array, np.ndarray) for array in arrays)
        for unchanged, sites in groupby(range(len(self.plans)), lambda site: self.plans[site].keeps_its_rows):
            if unchanged and in_memory:
                yield from self._whole_sites(arrays, list(sites))
            else:
                for site in sites:
                    if site in self.lead_ins.sources:
                        yield from self._blocks_of_site(arrays, *self.lead_ins.sources[site])
                    yield from self._blocks_of_site(arrays, site)

    def _blocks_of_site(self, arrays: list[Any], site: int, first: int | None = None) -> Iterator[np.ndarray]:
        """Yield a site's steps or, as a copy that is not screened again, those from the `first` on."""
        index, plan = self.index, self.plans[site]
        series = [array[site] if array.ndim > 1 + len(index.domain.dims) else array for array in arrays]
        for block in _blocks(first or 0, len(plan.times), plan.intervals, math.prod(index.domain.shape)):
            # As a rule a site's variables share their intervals, whose rows are then found once.
            rows = {each: each.rows(block) for each in set(plan.intervals)}
            positions = {each: plan.positions[rows[each]] for each in rows}
            times = {each: self.fine_times[positions[each]] for each in rows}
            channels = []
            loaded = _read(series, [positions[each] for each in plan.intervals])
            for screen, each, values in zip(self.screens, plan.intervals, loaded, strict=True):
                if first is None:
                    screen.add(values, locator(index.sites[site], index.domain, self.native, times[each]))
                channels.append(each.reduce(block, rows[each], values))
            yield np.stack(channels, axis=1)
        for screen in self.screens:
            screen.end_site()

    def _whole_sites(self, arrays: list[np.ndarray], sites: list[int]) -> Iterator[np.ndarray]:
        """Yield neighbouring sites whose rows are their steps, many in a block, which is quicker than one by one."""
        count = max(1, SITE_ROWS // self.tidy.sizes["time"])
        for start in range(0, len(sites), count):
            chosen = sites[start : start + count]
            positions = [self.plans[site].positions for site in chosen]
            edges = np.cumsum([0, *map(len, positions)])
            site_of, steps = np.repeat(chosen, np.diff(edges)), np.concatenate(positions)
            cells = (site_of - chosen[0]) * self.tidy.sizes["time"] + steps
            channels = [_without_infinities(array[chosen[0] : chosen[-1] + 1].take(cells)) for array in arrays]
            for screen, values in zip(self.screens, channels, strict=True):
                screen.add_sites(values, edges, partial(self._locate, site_of, steps))
            yield np.stack(channels, axis=1)

    def _locate(self, site_of: np.ndarray, steps: np.ndarray, position: tuple[int, ...]) -> str:
        site = self.index.sites[site_of[position]]
        return locator(site, self.index.domain, self.native, self.fine_times)((steps[position],))


class StationDecoder(Decoder):
    """A decoder of sites whose steps become the maps of a network."""

    def __init__(self, tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis) -> None:
        self.by_site = Decoder(tidy, roles, data, native)
        vars(self).update(vars(self.by_site))
        self.rows = StationRows(self.index, Stations.of(tidy))
        self.index, self.notices = self.rows.index, [*self.notices, *self.rows.notices]
        self.size = 4 * len(self.index.times) * len(roles.varying) * tidy.sizes["site"]

    def blocks(self) -> Iterator[np.ndarray]:
        return self.rows.blocks(self.by_site.blocks())


def decoder_for(
    tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis, as_sites: bool = False
) -> Decoder:
    """Return the decoder that makes the rows which a model is trained or run on."""
    if POINTS in tidy.attrs and not holds_maps(tidy):
        return StationDecoder(tidy, roles, data, native)
    return Decoder(tidy, roles, data, native, as_sites)


def _blocks(first: int, steps: int, intervals: list[Intervals], cells: int) -> list[slice]:
    """Cut a site's steps into blocks whose values in the files fit in memory."""
    rows = sum(each.longest for each in intervals)
    size = max(1, BLOCK_VALUES // (cells * max(1, rows)))
    return [slice(start, start + size) for start in range(first, steps, size)]


def _read(arrays: list[Any], positions: list[np.ndarray]) -> list[np.ndarray]:
    """Read each (time, *space) array at its sorted positions in time, as float32 without infinities."""
    parts = []
    for array, chosen in zip(arrays, positions, strict=True):
        unbroken = len(chosen) and chosen[-1] - chosen[0] + 1 == len(chosen)
        parts.append(array[slice(chosen[0], chosen[-1] + 1) if unbroken else chosen])
    if not all(isinstance(part, np.ndarray) for part in parts):
        # HDF5 is not thread-safe, and one block at a time bounds the memory.
        parts = list(dask.compute(*parts, scheduler="synchronous"))
    return [_without_infinities(part) for part in parts]


def _without_infinities(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, values).astype(np.float32, copy=False)


def write_store(
    tidy: xr.Dataset, roles: Roles, data: DataSettings, native: TimeAxis, folder: Path, as_sites: bool = False
) -> None:
    """Decode the variables of `roles` into a store in `folder`, and warn of fill values and outliers."""
    import torch  # `inspect` uses the rest of this module, and should not wait for torch.

    from hybridcast.core.serialization import dump_domain, to_plain

    decoder = decoder_for(tidy, roles, data, native, as_sites)
    data.open_cache().require(decoder.size, "The decoded data")
    index = decoder.index
    if MEDIAN in index.sites:
        raise UserError(f"A site is called {MEDIAN}, which in scores.csv means the median over sites. Rename it.")
    statics = np.empty((len(index.sites), len(roles.statics), *index.domain.shape), np.float32)
    for channel, name in enumerate(roles.statics):
        statics[:, channel] = static_values(decoder.tidy[name]).compute(scheduler="synchronous").to_numpy()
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
        torch.save(to_plain(index) | {"domain": dump_domain(index.domain)}, header)
        for file in (values, header):  # Or a crash of the machine could leave zeros that pass for data.
            file.flush()
            os.fsync(file.fileno())
    for notice in (*decoder.notices, *screening_notices(decoder.screens + _static_screens(index, statics))):
        log.warning(notice)


def _static_screens(index: Index, statics: np.ndarray) -> list[Screen]:
    """Check the (site, static, *space) values. A site has one of each, so it is compared with the other sites'."""
    screens = [Screen(name) for name in index.roles.statics if CLASSES not in index.attributes[name]]
    for screen in screens:
        channel = index.roles.statics.index(screen.name)
        screen.add(statics[:, channel], lambda position: f"at {index.domain.place(index.sites[position[0]], position)}")
        screen.end_site()
    return screens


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
