"""Leaving out the fluxes that a tower measured in air too calm to carry them to its sensor."""

import logging
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.terminal import quietly
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.data.gaps import weather
from hybridcast.data.moving_point import Nights, estimate_threshold
from hybridcast.data.roles import USTAR_VARIABLES, available
from hybridcast.data.store import Index

log = logging.getLogger(__name__)
USTAR, TEMPERATURE, RADIATION = USTAR_VARIABLES
NIGHT_WATTS = 10.0
LONGEST_STEP = 3600


def with_ustar_filter(tidy: xr.Dataset, index: Index, data: DataSettings, native: TimeAxis) -> tuple[xr.Dataset, Index]:
    """Mask the targets where u* is missing or below its site's threshold, and note the thresholds in the index.

    As in FLUXNET2015, this holds by day too, and for the step after a calm one, which flushes out what was stored.
    """
    targets, chosen = index.roles.targets, data.ustar_threshold
    if chosen is None or "site" not in tidy.dims or not any(tidy[name].notnull().any() for name in targets):
        return tidy, index
    if USTAR not in tidy:
        _note_absence(tidy, data, targets)
        return tidy, index
    if native.duration > LONGEST_STEP:
        raise UserError(
            f"data.ustar_threshold is for steps of an hour or less, and the files' are {native.span()}. Set it to null."
        )
    times, _ = to_seconds(tidy["time"].to_numpy())
    ustar = _by_site(tidy, USTAR)
    measured = [site for site, values in zip(index.sites, ustar, strict=True) if np.isfinite(values).any()]
    if isinstance(chosen, float):
        thresholds = dict.fromkeys(measured, chosen)
    else:
        thresholds = {site: chosen[site] for site in measured if isinstance(chosen, dict) and site in chosen}
    if wanting := [site for site in measured if site not in thresholds]:
        thresholds |= _estimates(tidy, index, data, times, wanting)
    if unmeasured := [site for site in index.sites if site not in measured]:
        log.warning(f"{USTAR} has no value at {listing(unmeasured)}, so calm periods are not left out there.")
    limits = np.array([thresholds.get(site, np.nan) for site in index.sites], np.float32)[:, None]
    follows = np.diff(times, prepend=times[0]) == native.duration
    after_calm = np.roll(ustar < limits, 1, axis=1) & follows
    kept = xr.DataArray(np.isnan(limits) | ((ustar >= limits) & ~after_calm), dims=("site", "time"))
    filtered = tidy.assign({name: tidy[name].where(kept) for name in targets})
    lost = 1 - float(filtered[targets[0]].count() / tidy[targets[0]].count().clip(min=1))
    return filtered, replace(index, ustar_thresholds=thresholds, ustar_loss=lost)


def with_found_thresholds(data: DataSettings, index: Index) -> DataSettings:
    """Write the thresholds that were estimated into the settings, so that a checkpoint filters new files alike."""
    if isinstance(data.ustar_threshold, float) or not index.ustar_thresholds:
        return data
    return data.model_copy(update={"ustar_threshold": index.ustar_thresholds})


def _by_site(tidy: xr.Dataset, name: str) -> np.ndarray:
    if "time" not in tidy[name].dims:
        raise UserError(f"data.ustar_threshold needs {name} at each step, and here it is a static. Give its series.")
    return tidy[name].transpose("site", "time").to_numpy()


def _note_absence(tidy: xr.Dataset, data: DataSettings, targets: tuple[str, ...]) -> None:
    remedy = f"If it has another name, add data.names.{USTAR}=NAME."
    if isinstance(data.ustar_threshold, float):
        raise UserError(
            f"data.ustar_threshold needs the friction velocity, {USTAR}, which the files lack. {remedy} Otherwise set "
            f"data.ustar_threshold=null. The files have {listing(available(tidy))}."
        )
    log.warning(
        f"The files have no friction velocity, {USTAR}, so {listing(targets)} is taken to be filtered for calm periods "
        f"already, as FLUXNET2015's is. {remedy}"
    )


def _estimates(
    tidy: xr.Dataset, index: Index, data: DataSettings, times: np.ndarray, sites: list[str]
) -> dict[str, float]:
    """Estimate these sites' thresholds from the first target, and warn of those for which that fails."""
    names = {
        name: name if name in tidy else weather.find_driver(kind, index.roles.drivers, index.attributes) or ""
        for name, kind in ((TEMPERATURE, weather.TEMPERATURE), (RADIATION, weather.RADIATION))
    }
    if lacking := [name for name, found in names.items() if not found]:
        raise UserError(
            f"To estimate data.ustar_threshold, the files need the air temperature {TEMPERATURE} and the shortwave "
            f"radiation {RADIATION} in W m-2. Add data.names.{lacking[0]}=NAME, or give the threshold in m/s."
        )
    flux, ustar = _by_site(tidy, index.roles.targets[0]), _by_site(tidy, USTAR)
    temperature, radiation = (_by_site(tidy, name) for name in names.values())
    usable = np.isfinite(flux + ustar + temperature) & (radiation < NIGHT_WATTS) & _training_steps(index, data, times)
    season = tidy["time"].dt.month.to_numpy() % 12 // 3
    thresholds = {}
    for row, site in enumerate(index.sites):
        nights = Nights(flux[row], ustar[row], temperature[row], season).take(usable[row])
        if site in sites and (threshold := estimate_threshold(nights)) is not None:
            thresholds[site] = round(threshold, 3)
    if failed := [site for site in sites if site not in thresholds]:
        log.warning(
            f"No u* threshold is found at {listing(failed)}, where the nights are too few or their flux never levels "
            f"off. So calm periods are not left out there. Give one, as in data.ustar_threshold.{failed[0]}=0.2"
        )
    return thresholds


def _training_steps(index: Index, data: DataSettings, times: np.ndarray) -> np.ndarray:
    """Mark the (site, time) steps from which thresholds may be estimated.

    Folds must agree on which values count as measured, and a site that is held out needs a threshold too. So those have
    all the dates that data.split.train allows. Artificial gaps are cut only after the filter, which then has all steps.
    """
    from hybridcast.data.splits import assign_splits  # It imports the sources, which import the decoder.

    split, chosen = data.split, np.zeros((len(index.sites), len(times)), bool)
    if data.gaps:
        return ~chosen
    if split.folds or split.by_site:
        periods = [index.time_axis.period("data.split.train", *dates) for dates in split.periods("train")]
        for first, last in periods or [(times[0], times[-1])]:
            chosen |= (times >= first) & (times <= last)
        return chosen
    try:
        with quietly():
            segments = assign_splits(index, data)
    except UserError:  # These are new files for a trained model, or else training will give the error itself.
        return ~chosen
    for segment in segments:
        if segment.split == "train":
            first, stop = np.searchsorted(times, [segment.first, segment.last + index.time_axis.duration])
            chosen[index.sites.index(segment.site), first:stop] = True
    return chosen
