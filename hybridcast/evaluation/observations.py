"""The stations' own observations, on the time steps and in the units of a model of maps."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.data_settings import Coarsening, DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import parse
from hybridcast.core.station_settings import Files
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.cell_methods import default_method, known_method
from hybridcast.data.decoding import Decoder, native_time_axis
from hybridcast.data.forecasts.leads import lattice_of
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import Roles, available
from hybridcast.data.screening import screening_notices
from hybridcast.data.sources import Source
from hybridcast.data.store import Index
from hybridcast.inference.matching import in_trained_units
from hybridcast.io.sites.attributes import matched_sites

log = logging.getLogger(__name__)
# A reading is matched to a map's instant if it lies within this many seconds, and within a quarter of a step. Many
# stations report at ten minutes to the hour.
PUNCTUAL = 900
# Observations without units are refused if their mean differs from the maps' mean by more than this many standard
# deviations, since they must then be in another unit.
MAX_OFFSET = 3.0


class Observations:
    """The series in some files, for the stations with these `ids`. `index` and `data` are those of the maps."""

    def __init__(self, files: Files, ids: np.ndarray, info: DatasetInfo, index: Index, data: DataSettings) -> None:
        self.info, self.index, self.lattice, self.ids = info, index, lattice_of(index, data), ids
        keys = {"source": "series", "history": 1, "horizon": 1, "legacy_reading": False, "cache": data.cache}
        self.settings = parse(DataSettings, keys | files.model_dump(), "data.")
        targets = info.roles.targets
        flags = [rule.flag for rule in self.settings.quality.values() if rule]
        tidy = Source(self.settings).read([*targets, *flags])
        self.names = [name for name in targets if name in tidy and "time" in tidy[name].dims]
        if not self.names:
            raise UserError(
                f"data.path has no series of {listing(targets)}. Say which it is, as in data.names.{targets[0]}=NAME. "
                f"{did_you_mean(targets[0], available(tidy))}"
            )
        if lacking := [name for name in targets if name not in self.names]:
            log.warning(f"The observations lack {listing(lacking)}, which is not scored.")
        self.tidy, self.stations = self._at_stations(tidy)

    def _at_stations(self, tidy: xr.Dataset) -> tuple[xr.Dataset, np.ndarray]:
        """Keep the series that belong to one of the stations, and return each one's position among the `ids`."""
        sites = pd.Series(tidy["site"].to_numpy(), dtype="string")
        stations = pd.Index(self.ids).get_indexer(matched_sites(sites, list(self.ids)).fillna(""))
        if len(sites) == len(self.ids) == 1 and stations[0] < 0:
            log.warning(f"The observations of {sites[0]} are taken for those of {self.ids[0]}, the one point.")
            stations[0] = 0
        if (stations < 0).all():
            raise UserError(
                f"data.path has the sites {listing(sites)}, and the points are {listing(self.ids)}. Match their ids."
            )
        return tidy.isel(site=np.flatnonzero(stations >= 0)), stations[stations >= 0]

    def at(self, name: str, times: np.ndarray, of_maps: np.ndarray) -> np.ndarray:
        """Return a target's (station, time) values at the maps' times. `of_maps` are what the maps have there."""
        tidy, axis = self.tidy.drop_vars([each for each in self.names if each != name]), self.index.time_axis
        native = native_time_axis(tidy, fallback=axis)
        method = self._method(name, native)
        if native.calendar != axis.calendar:
            raise UserError(f"data.path has the {native.calendar} calendar, and the maps the {axis.calendar} one.")
        is_reading = method == "instant" and (native.duration < DAY or name in self.settings.coarsen)
        if native.duration > axis.duration and not is_reading:
            raise UserError(
                f"{name} has steps of {native.span()}, and the model of {axis.span()}. Give observations at its step "
                f"or finer. If they are readings at their very times, add data.coarsen.{name}=instant."
            )
        if method == "instant" and not is_reading:
            log.warning(f"The maps of {name} are instants, and are scored against the observations of their days.")
        coarsens = not is_reading and native.duration < axis.duration
        coarsen = {name: method} if coarsens else {}
        has_units = bool(tidy[name].attrs.get("units"))
        tidy = in_trained_units(tidy, self.info, (name,), native, coarsen)
        settings = self.settings.resampling_of(lambda each: each in (name, "*"))
        settings |= {"step": axis.setting if coarsens else None, "coarsen": coarsen}
        series = self._decoded(tidy, name, self.settings.model_copy(update=settings), native)
        values = np.full((len(self.ids), len(times)), np.nan, np.float32)
        ends = bool(self.lattice.lead) and method != "instant" and not coarsens
        for station, (own_times, own) in zip(self.stations, series, strict=True):
            if is_reading:
                rows = _nearest(own_times, times, min(PUNCTUAL, axis.duration // 4))
            else:
                rows = _same_steps(own_times, times - ends * _to_its_day(axis), axis)
            values[station, rows >= 0] = own[rows[rows >= 0]]
        if not has_units and self.info.units(name):
            self._check_size(name, values, of_maps)
        return values

    def _method(self, name: str, native: TimeAxis) -> Coarsening:
        """Tell whether a target is an instant, a mean or a total in the maps. The observations are made the same."""
        attributes, axis = self.info.attributes[name], self.index.time_axis
        is_sampled = axis.duration < DAY or known_method(name, attributes, axis) == "instant"
        return self.settings.coarsen.get(name) or default_method(name, attributes, native, is_sampled)

    def _decoded(
        self, tidy: xr.Dataset, name: str, settings: DataSettings, native: TimeAxis
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each site's times with a value, and those values."""
        decoder = Decoder(tidy, Roles((name,)), settings, native, as_maps=bool(self.lattice.lead and settings.step))
        values = np.concatenate([np.empty((0, 1), np.float32), *decoder.blocks()])[:, 0]
        for notice in (*decoder.notices, *screening_notices(decoder.screens)):
            log.warning(f"In the observations: {notice}".replace("data.", "observations."))
        known = [rows.start + np.flatnonzero(np.isfinite(values[rows])) for rows in decoder.index.site_rows()]
        return [(decoder.index.times[rows], values[rows]) for rows in known]

    def _check_size(self, name: str, values: np.ndarray, of_maps: np.ndarray) -> None:
        """Check observations that have no units: refuse them if they are far from the maps, and otherwise warn."""
        both, units = np.isfinite(values + of_maps), self.info.units(name)
        if not both.any():
            return
        observed, mapped = (float(each[both].mean(dtype=float)) for each in (values, of_maps))
        deviation = max(float(of_maps[both].std(dtype=float)), 0.01 * abs(mapped))
        if abs(observed - mapped) > MAX_OFFSET * deviation:
            raise UserError(
                f"{name} has no units and a mean of {observed:.4g}, where the maps have {mapped:.4g} {units}. State "
                f"them with data.units.{self.settings.names.get(name, name)}=UNIT."
            )
        log.warning(f"The observations of {name} have no units, and are taken to be in {units}.")


def _to_its_day(axis: TimeAxis) -> int:
    """Return the seconds from the end of a step back to the noon of its first day, or 0 for steps under a day."""
    return axis.seconds - DAY // 2 if axis.seconds >= DAY else 0


def _same_steps(own: np.ndarray, wanted: np.ndarray, axis: TimeAxis) -> np.ndarray:
    """Return the position among sorted times of each wanted step, or −1. Days and months are known by their dates."""
    unit = DAY if axis.seconds >= DAY else 1
    return (
        _nearest(axis.ordinals(own) // unit, axis.ordinals(wanted) // unit, 0) if len(own) else np.full(len(wanted), -1)
    )


def _nearest(own: np.ndarray, wanted: np.ndarray, tolerance: int) -> np.ndarray:
    """Return the position of the nearest of the `own` times to each `wanted` one, or −1 beyond the tolerance."""
    distinct, first = np.unique(own, return_index=True)
    found = pd.Index(distinct).get_indexer(pd.Index(wanted), method="nearest", tolerance=tolerance)
    return np.append(first, -1)[found]
