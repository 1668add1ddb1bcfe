"""The statistics and the climatology of the training split, computed in float64 and a block at a time."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from hybridcast.core.categories import CLASSES, decoded
from hybridcast.core.data_settings import DataSettings, TransformName
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.time_axis import DAY
from hybridcast.core.units import rescaling, same_units
from hybridcast.data.categories import fit_classes, labels_of, note_unknown_classes
from hybridcast.data.downscaling import counterparts
from hybridcast.data.folds import NOT_IN_TRAINING
from hybridcast.data.roles import Bounds, Roles, accumulates, by_level, is_discharge, is_rain, physical_bounds
from hybridcast.data.rounding import is_large, rounded
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import ArrayStore

log = logging.getLogger(__name__)
# The logarithm bends at this share of the variable's mean, whatever its units.
KNEE = 0.1
# Packing in 16 bits may shift a value by this share of its range, so that a dry day's rain is slightly negative.
PACKING_ERROR = 1e-4
# Half-monthly means, each weighted towards its centre over a month, and interpolated: a smoothing of about 30 days.
SEASONS = 24
MAX_HOURS = 48
# The table is stored in every checkpoint. On a large grid it gets coarser, to stay within 64 MB uncompressed.
MAX_VALUES = 2**24
DEVIATION_MAPS = 24


class Moments:
    """The count, mean and variance, by the numerically stable pairwise update of Chan, Golub and LeVeque."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self.count = self.missing = 0
        self.mean = squares = 0.0
        self.low, self.high = np.inf, -np.inf
        for block in blocks:
            values = block[~np.isnan(block)].astype(np.float64)
            self.missing += block.size - values.size
            if values.size:
                shift, total = values.mean() - self.mean, self.count + values.size
                squares += values.var() * values.size + shift**2 * self.count * values.size / total
                self.mean, self.count = float(self.mean + shift * values.size / total), total
                self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.variance = float(squares / self.count) if self.high > self.low else 0.0


def fit_statistics(store: ArrayStore, training: np.ndarray, data: DataSettings) -> dict[str, Statistics]:
    """Compute each variable's statistics over the `training` rows."""
    index, roles = store.index, store.index.roles
    data = _per_variable(data, roles)
    blocks = store.blocks(np.flatnonzero(training))
    pairs = store.blocks(np.flatnonzero(training[1:] & training[:-1] & index.continues[1:]))
    coarse = counterparts(roles.targets, roles.inputs) if data.coarse else {}
    statistics = {}
    for channel, name in enumerate(roles.varying):
        values, attributes = store.values[:, channel], index.attributes[name]
        summary, raw = measure(name, values, blocks, data.transform.get(name))
        if name in roles.targets:
            # A flow that is summed over a step is as persistent as it was before.
            direct_by_default = is_rain(name, attributes) or accumulates(name, attributes | {"cell_methods": ""})
            direct = name in roles.diagnostics or data.horizon == 0 or data.direct.get(name, direct_by_default)
            change = Moments([])
            if name in coarse:
                _check_units(name, attributes, index.attributes[coarse[name]])
                other = store.values[:, roles.varying.index(coarse[name])]
                change = Moments(_scaled(values[rows], summary) - _scaled(other[rows], summary) for rows in blocks)
            elif not direct:
                change = Moments(_scaled(values[rows + 1], summary) - _scaled(values[rows], summary) for rows in pairs)
            lower, upper = _bounds(name, attributes, raw, data)
            rms_change = (change.variance + change.mean**2) ** 0.5 or 1.0
            summary = replace(summary, change=rms_change, direct=direct, lower=lower, upper=upper)
        statistics[name] = summary
    sites = np.unique(index.site_of[training])
    for channel, name in enumerate(roles.statics):
        values, transform = index.statics[:, channel], data.transform.get(name)
        if CLASSES not in index.attributes[name]:
            statistics[name], _ = measure(name, values, [sites], transform)
        else:
            labels = labels_of(name, index)
            statistics[name] = _of_category(name, labels[sites], data)
            note_unknown_classes(name, labels, statistics[name].classes, index.sites)
    _note_constants(statistics)
    return statistics


def fit_column_statistics(
    columns: Mapping[str, np.ndarray], attributes: Mapping[str, dict[str, str]], roles: Roles, data: DataSettings
) -> dict[str, Statistics]:
    """Compute the statistics of a table's `columns`, which hold its training rows."""
    data, statistics = _per_variable(data, roles), {}
    for name, values in columns.items():
        if CLASSES in attributes[name]:
            statistics[name] = _of_category(name, decoded(values, attributes[name]), data)
            continue
        statistics[name], raw = measure(name, values, [np.arange(len(values))], data.transform.get(name))
        if name in roles.targets:
            lower, upper = _bounds(name, attributes[name], raw, data)
            statistics[name] = replace(statistics[name], lower=lower, upper=upper)
    _note_constants(statistics)
    return statistics


def _of_category(name: str, labels: np.ndarray, data: DataSettings) -> Statistics:
    if data.transform.get(name):
        raise UserError(f"data.transform names {name}, which is a category. Leave it out.")
    return Statistics.of_classes(fit_classes(name, labels), bool((labels == "").any()))


def _note_constants(statistics: Mapping[str, Statistics]) -> None:
    if constant := [name for name, each in statistics.items() if not each.variance]:
        log.warning(f"Constant throughout the training split, so nothing is learnt from: {listing(constant)}.")


def _per_variable(data: DataSettings, roles: Roles) -> DataSettings:
    """Return the settings with `transform`, `bounds` and `direct` given by level, and refuse unknown names in them."""
    allowed = {"transform": roles.names, "bounds": roles.targets, "direct": roles.targets}
    expanded = {key: by_level(getattr(data, key), names) for key, names in allowed.items()}
    for key, names in allowed.items():
        for name, value in expanded[key].items():
            if name not in names and value is not None:
                which = "the run doesn't use" if key == "transform" else "is not a target"
                raise UserError(f"data.{key} names {name}, which {which}. {did_you_mean(name, names)}")
    return data.model_copy(update=expanded)


def _check_units(name: str, fine: dict[str, str], coarse: dict[str, str]) -> None:
    if fine.get("units") and coarse.get("units") and not same_units(fine["units"], coarse["units"]):
        raise UserError(f"{name} is in {fine['units']} when fine and in {coarse['units']} when coarse. Convert one.")


def _bounds(name: str, attributes: dict[str, str], raw: Moments, data: DataSettings) -> Bounds:
    """Return the bounds in `data.bounds`, or else the quantity's physical ones if the training data keeps to them."""
    lower, upper = (data.bounds[name] or (None, None)) if name in data.bounds else physical_bounds(name, attributes)
    if data.gaps and lower is None and name not in data.bounds and _is_amount(name, attributes, raw):
        lower = 0.0
    slack = PACKING_ERROR * (raw.high - raw.low)
    if (lower is not None and raw.low < lower - slack) or (upper is not None and raw.high > upper + slack):
        if name not in data.bounds:
            return None, None
        log.warning(f"{name} goes from {raw.low:g} to {raw.high:g} in training, which is beyond data.bounds.{name}.")
    return lower, upper


def _is_amount(name: str, attributes: dict[str, str], raw: Moments) -> bool:
    """Tell a flow, a concentration, or anything else whose least value is just 0."""
    units = attributes.get("units")
    return raw.low == 0 or is_discharge(name, attributes) or bool(units and rescaling(units, "kg m-3"))


def measure(
    name: str, values: np.ndarray, blocks: list[np.ndarray], transform: TransformName | None
) -> tuple[Statistics, Moments]:
    """Return the statistics of the `values` in these blocks of rows, and their moments before the transform."""
    raw = moments = Moments(values[rows] for rows in blocks)
    if not raw.count:
        raise UserError(f"{name} {NOT_IN_TRAINING}")
    nonnegative = bool(raw.low >= -PACKING_ERROR * (raw.high - raw.low))
    summary = Statistics(variance=raw.variance, gappy=raw.missing > 0, nonnegative=nonnegative)
    if transform:
        summary = replace(summary, transform=transform, knee=KNEE * raw.mean or 1.0)
        minimum = summary.build_transform().minimum
        if raw.low < minimum - PACKING_ERROR * (raw.high - raw.low):
            raise UserError(
                f"data.transform.{name}={transform} needs values of {minimum:g} or more, and {name} has {raw.low:g}."
            )
        moments = Moments(_scaled(values[rows], summary) for rows in blocks)
    std = moments.variance**0.5 or abs(moments.mean) or 1.0
    return replace(summary, mean=moments.mean, std=std, span=float(moments.high - moments.low) / std or None), raw


def _scaled(values: np.ndarray, statistics: Statistics) -> np.ndarray:
    transformed = statistics.build_transform().forward(torch.from_numpy(values).double())
    return (transformed.numpy() - statistics.mean) / statistics.std


def site_spreads(store: ArrayStore, training: np.ndarray, statistics: dict[str, Statistics]) -> np.ndarray:
    """Return the (site, target) standard deviations of the scaled targets, or 1 where there is no training value."""
    index = store.index
    spreads = np.ones((len(index.model_sites), len(index.roles.targets)), np.float32)
    if not index.domain.dims:
        for site, rows in enumerate(index.model_site_rows()):
            for channel, name in enumerate(index.roles.targets):
                moments = Moments([_scaled(store.values[rows, channel][training[rows]], statistics[name])])
                spreads[site, channel] = moments.variance**0.5 if moments.count else 1
    return spreads


def _seasons(year_phase: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the season centres before and after each phase, and their weights."""
    position = np.round(year_phase * count, 6)
    before = np.floor(position).astype(int)
    return [(before % count, 1 - (position - before)), ((before + 1) % count, position - before)]


def _hours(day_phase: np.ndarray, count: int) -> np.ndarray:
    return np.floor(day_phase * count + 1e-6).astype(int) % count


def _deviations_in_time(store: ArrayStore, training: np.ndarray) -> np.ndarray:
    """Estimate the targets' (target, *space) standard deviations from some of the training split's maps."""
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(training))[:DEVIATION_MAPS])
    deviations = []
    for channel in range(len(store.index.roles.targets)):
        maps = torch.from_numpy(store.values[rows, channel])
        deviations.append(maps.sub_(maps.nanmean(0)).square_().nanmean(0).sqrt())
    return torch.stack(deviations).numpy()


@dataclass(frozen=True, eq=False)
class Climatology:
    """Mean values by season and hour. NaN marks what training never saw, and the last `mean` is for unknown sites."""

    table: np.ndarray  # (site, season, hour, target, *space)
    mean: np.ndarray  # (site + 1, target, *space)

    @classmethod
    def fit(cls, store: ArrayStore, training: np.ndarray) -> "Climatology":
        index, targets = store.index, len(store.index.roles.targets)
        time_axis, sites, field = index.time_axis, len(index.model_sites), (targets, *index.domain.shape)
        seasons = max(1, 12 // time_axis.months) if time_axis.months else SEASONS
        hours = min(max(1, DAY // time_axis.duration), MAX_HOURS)
        finest = seasons, hours
        while sites * seasons * hours * math.prod(field) > MAX_VALUES and seasons * hours > 1:
            if 3 * hours > seasons and hours > 1:
                hours //= 2
            else:
                seasons //= 2
        if (seasons, hours) != finest:
            log.warning(f"To fit in the checkpoint, the climatology has {seasons} seasons and {hours} times of day.")
        sums = torch.zeros(sites * seasons * hours, math.prod(field), dtype=torch.float64)
        weights = torch.zeros_like(sums)
        for rows in store.blocks(np.flatnonzero(training)):
            values = torch.from_numpy(store.values[rows, :targets]).flatten(1).double()
            seen, values = (~values.isnan()).double(), values.nan_to_num(0.0)
            day, year = time_axis.phases(index.times[rows]).T
            for season, weight in _seasons(year, seasons):
                bins = torch.from_numpy((index.model_site_of[rows] * seasons + season) * hours + _hours(day, hours))
                sums.index_add_(0, bins, values * torch.from_numpy(weight)[:, None])
                weights.index_add_(0, bins, seen * torch.from_numpy(weight)[:, None])
        site_sums, site_weights = (each.reshape(sites, -1, *field).sum(1) for each in (sums, weights))
        pooled = site_sums.sum(0, keepdim=True) / site_weights.sum(0, keepdim=True)
        mean = torch.cat([torch.where(site_weights > 0, site_sums / site_weights, pooled), pooled])
        table, means = sums.div_(weights).float().reshape(sites, seasons, hours, *field).numpy(), mean.float().numpy()
        if is_large(index.domain.shape):
            deviations = _deviations_in_time(store, training)
            table, means = rounded(table, deviations), rounded(means, deviations)
        return cls(table, means)

    def at(self, sites: np.ndarray, phases: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the (batch, time, target, *space) values, and the share of them that is only the training mean.

        `sites` (batch,) are positions among the training sites, or −1, and `phases` are (batch, time, 2).
        """
        _, seasons, hours = self.table.shape[:3]
        site, hour = sites[:, None], _hours(phases[..., 0], hours)
        (before, _), (after, weight) = _seasons(phases[..., 1].astype(np.float64), seasons)
        earlier, later = self.table[site, before, hour], self.table[site, after, hour]
        weight = np.expand_dims(weight.astype(np.float32), tuple(range(2, earlier.ndim)))
        values = earlier + (later - earlier) * weight
        values[sites < 0] = earlier[sites < 0] = later[sites < 0] = np.nan
        if not np.isnan(values).any():
            return values, 0.0
        values = np.where(np.isnan(values), np.fmax(earlier, later), values)
        mean = self.mean[site]
        filled = np.where(np.isnan(values), mean, values)
        return filled, float((np.isnan(values) & ~np.isnan(mean)).sum() / max(1, np.isfinite(filled).sum()))
