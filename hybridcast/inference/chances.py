"""The chance that a forecast passes given thresholds, from its members or its quantiles."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.thresholds import Threshold
from hybridcast.scores.distributions import MEMBER, QUANTILE
from hybridcast.tasks.model import Model

Entry = float | str
# Thresholds are given by the target's name or, if the model has only one target, without a name.
Thresholds = Mapping[str, Entry | Sequence[Entry]] | Sequence[Entry] | Entry
Events = list[tuple[str, Threshold]]


def parse_events(model: Model, thresholds: Thresholds | None) -> Events:
    """Return each target with each of its thresholds, or refuse them before anything is forecast."""
    if thresholds is None:
        return []
    if not isinstance(model, Model):
        raise UserError("thresholds are for forecasts of maps and sites. Leave them out.")
    if model.settings.data.gaps:
        raise UserError("thresholds are for forecasts, and this model fills gaps. Leave them out.")
    targets = model.info.roles.targets
    if not isinstance(thresholds, Mapping):
        if len(targets) > 1:
            raise UserError(f"The model predicts {listing(targets)}. Say which, as in thresholds.{targets[0]}=[1,2].")
        thresholds = {targets[0]: thresholds}
    events = []
    for name, entries in thresholds.items():
        if name not in targets:
            raise UserError(f"thresholds names {name}, which is not a target. {did_you_mean(name, targets)}")
        for entry in [entries] if isinstance(entries, str) else np.ravel(np.array(entries, object)):
            try:
                events.append((name, Threshold.of(entry)))
            except ValueError as error:
                raise UserError(f"thresholds: {entry} is no threshold; {error}.") from None
    for name, threshold in events:
        if threshold.is_fitted and np.isnan(_fitted_levels(model, name, threshold)).all():
            raise UserError(
                f"thresholds: {threshold.label} is a level of each site's own record, which the model doesn't know for "
                f"{name}. Give a value, or train on sites with data.thresholds.{name}=[{threshold.label}]."
            )
    return list(dict.fromkeys(events))


def _fitted_levels(model: Model, name: str, threshold: Threshold) -> np.ndarray:
    """Return the level that training found for each of the model's sites."""
    info = model.info
    if threshold.label not in info.event_levels:
        return np.full(len(info.sites), np.nan)
    return info.event_levels[threshold.label][:, info.roles.targets.index(name)]


def with_chances(forecast: xr.Dataset, model: Model, events: Events) -> xr.Dataset:
    """Add a variable for each event, such as `flow_above_20`, and the sites' own levels where they have any."""
    if events and not {MEMBER, QUANTILE} & set(forecast.dims):
        raise UserError(
            "This model gives a single forecast, which has no chance of passing a threshold. Train one with "
            "loss.kind=quantile or with model.members=20, give it forecasts that have members, or give several "
            "checkpoints."
        )
    forecast = forecast.copy()
    for name, threshold in events:
        values = _values_of(forecast, model, name)
        label = threshold.label if threshold.low else f"above_{threshold.label}"
        level: Any = np.float32(threshold.number)
        if threshold.is_fitted:
            level = _site_levels(forecast, model, name, threshold)
            forecast[f"{name}_{label}_level"] = level.assign_attrs(long_name=f"level of {name}_{label}")
        # Exceeding a level is the same as the negated values falling below the negated level.
        sign = 1 if threshold.low else -1
        if MEMBER in values.dims:
            count = (values + level).count(MEMBER)
            chance = (sign * values <= sign * level).sum(MEMBER) / count.where(count > 0)
        else:
            probabilities = values[QUANTILE].to_numpy()
            chance = xr.apply_ufunc(
                probability_below,
                sign * values.isel({QUANTILE: slice(None, None, sign)}).chunk({QUANTILE: -1}),
                sign * level,
                kwargs={"probabilities": probabilities if threshold.low else 1 - probabilities[::-1]},
                input_core_dims=[[QUANTILE], []],
                dask="parallelized",
                output_dtypes=[float],
            )
        event = threshold.describe(values.attrs.get("units", "")).replace("≥", ">=").replace("≤", "<=")
        attributes = {"long_name": f"probability that {name} is {event}", "units": "1"}
        attributes |= {key: each for key, each in values.attrs.items() if key == "grid_mapping"}
        forecast[f"{name}_{label}"] = chance.dims, chance.data.astype(np.float32), attributes
    return forecast


def _values_of(forecast: xr.Dataset, model: Model, name: str) -> xr.DataArray:
    """Return a target's forecast. Maps keep their files' layout, so a vertical level may have to be selected."""
    if name in forecast:
        return forecast[name]
    origin = json.loads(model.info.layout)["variables"][name] if model.info.layout else {}
    if origin.get("name") not in forecast:
        raise UserError(f"thresholds names {name}, which is written under another name. {did_you_mean(name, forecast)}")
    level = origin["level"]
    return forecast[origin["name"]].sel({level["name"]: level["value"]} if level else {}, method="nearest", drop=True)


def _site_levels(forecast: xr.Dataset, model: Model, name: str, threshold: Threshold) -> xr.DataArray:
    if "site" not in forecast.dims:
        raise UserError(f"thresholds: {threshold.label} is for sites. For maps, give a value.")
    known, sites = dict(zip(model.info.sites, _fitted_levels(model, name, threshold), strict=True)), forecast["site"]
    # A lone site is taken for the model's only one, whatever its name.
    ids = model.info.sites if sites.size == len(known) == 1 else sites.to_numpy()
    levels = np.array([known.get(site, np.nan) for site in ids], np.float32)
    return xr.DataArray(levels, dims="site", attrs={"units": units} if (units := model.info.units(name)) else {})


def probability_below(quantiles: np.ndarray, level: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the probability of a value at or below the `level`, from (..., quantile) values in rising order.

    The probability is linear between the quantiles. Beyond the outermost two, the tails fall off exponentially,
    starting with the slope of the last interval.
    """
    count, level = len(probabilities), np.broadcast_to(level, quantiles.shape[:-1])
    passed = (quantiles <= level[..., None]).sum(axis=-1)
    upper = passed.clip(1, count - 1)
    low, high = (np.take_along_axis(quantiles, each[..., None], axis=-1)[..., 0] for each in (upper - 1, upper))
    first, last = probabilities[0], 1 - probabilities[-1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        slope = (probabilities[upper] - probabilities[upper - 1]) / (high - low)
        between = probabilities[upper - 1] + slope * (level - low)
        below = first * np.exp(slope * (level - low) / first)
        # Where the last quantiles are equal, nothing lies beyond them.
        above = 1 - np.where(high > low, last * np.exp(-slope * (level - high) / last), 0)
    chance = np.select([passed == 0, passed == count], [below, above], between)
    return np.where(np.isnan(quantiles).any(axis=-1) | np.isnan(level), np.nan, chance)
