"""The regions and the indices that a run is scored on, beside all of its places together."""

import logging
from typing import NamedTuple

import numpy as np

from hybridcast.core.boxes import ZONES
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Places
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.data.indices import averaged_variable, box_weights, note_partial_cover
from hybridcast.data.site_groups import POSITION, site_positions
from hybridcast.data.store import Index

log = logging.getLogger(__name__)


class ScoredIndex(NamedTuple):
    """The mean of the target at the position `channel`, with these (*space) weights."""

    channel: int
    weights: np.ndarray


def scored_regions(index: Index, data: DataSettings) -> dict[str, np.ndarray]:
    """Mark the places of each of `data.regions`: the (*space) cells of maps, or else the (site,) sites.

    Without that key, maps that reach into several of the three zones of latitude have those as their regions.
    """
    domain, boxes = index.domain, {name: each.extent for name, each in data.regions.items()}
    if not domain.dims:
        positions = _positions(index, data) if boxes else ()
        regions = {name: box.contains(*positions) for name, box in boxes.items()}
        if empty := [name for name, sites in regions.items() if not sites.any()]:
            log.warning(f"No site lies in {listing(empty)} of data.regions, so that has no scores.")
        return regions
    if boxes or not isinstance(domain, Places) or not domain.geographic:
        return {name: box_weights(domain, box, f"data.regions.{name}") > 0 for name, box in boxes.items()}
    zones = {name: box.contains(domain.north, domain.east) for name, box in ZONES.items()}
    zones = {name: cells for name, cells in zones.items() if cells.any()}
    return zones if len(zones) > 1 else {}


def _positions(index: Index, data: DataSettings) -> np.ndarray:
    """Return the (2, site) latitudes and longitudes."""
    if data.series and data.series.points:
        return np.transpose([data.series.points[site] for site in index.sites])
    if set(POSITION) <= set(index.roles.statics):
        return index.statics[:, [index.roles.statics.index(name) for name in POSITION]].T
    positions = site_positions(index, data).reindex(list(index.sites))
    if lacking := positions.index[positions.isna().any(axis=1)].tolist():
        raise UserError(
            f"data.regions needs each site's latitude and longitude, and there are none for {listing(lacking)}. Give "
            "them in data.attributes."
        )
    return positions.to_numpy().T


def scored_indices(index: Index, data: DataSettings) -> dict[str, ScoredIndex]:
    """Return those of `data.indices` that have no role, which are scored as means of the forecast maps."""
    targets, scored = index.roles.targets, {}
    for name, settings in data.indices.items():
        if name in index.roles.names or name in data.inputs:
            continue
        if not index.domain.dims:
            raise UserError(
                f"data.indices.{name} has no use here. List it in data.targets, or predict maps to score it."
            )
        if (variable := averaged_variable(name, settings, targets)) not in targets:
            hint = did_you_mean(variable, targets)
            raise UserError(f"data.indices.{name} has no role, and can't be scored: {variable} is no target. {hint}")
        if settings.smooth:
            raise UserError(f"data.indices.{name} is only scored, and so is not smoothed. Leave its smooth out.")
        weights = box_weights(index.domain, settings.extent, name)
        note_partial_cover(index.domain, settings.extent, name)
        scored[name] = ScoredIndex(targets.index(variable), weights)
    return scored
