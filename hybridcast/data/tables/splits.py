"""Dealing a table's rows to the splits: at random, in whole groups, or with a distance around those that are tested."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybridcast.core.categories import label_of
from hybridcast.core.domain import EARTH_RADIUS_KM, chord, unit_vectors
from hybridcast.core.errors import UserError, counted, listing
from hybridcast.core.split_settings import SplitSettings
from hybridcast.data.folds import ROUND, SPLITS, TEST, UNUSED, deal_groups
from hybridcast.io.tables.samples import SampleTable

log = logging.getLogger(__name__)
# Each place is linked with at most so many others. A link that this misses only adds rows to the buffer.
NEIGHBOURS = 16
# A cluster is halved while it is this many distances long, and has over this share of a fold's rows.
BLOCK_DISTANCES, BLOCK_SHARE = 20, 0.1


class Division(NamedTuple):
    """Each row's label, which is a position in `SPLITS` or `UNUSED`, and the number of the group that it stays with."""

    labels: np.ndarray
    groups: np.ndarray

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.labels == SPLITS.index(split))


def describe_division(split: SplitSettings) -> str:
    rules = [f"Rows of the same {split.group} stay in one split."] if split.group else []
    if split.distance_km:
        rules.append(f"No row of training or validation lies within {split.distance_km:g} km of one that is tested.")
    return " ".join(rules) or "Rows are split at random."


def divide(table: SampleTable, usable: np.ndarray, split: SplitSettings) -> Division:
    """Divide the `usable` rows. The result depends on neither the seed nor the predictors."""
    rows, folds = np.flatnonzero(usable), split.folds or ROUND
    if split.distance_km:
        rows, points = _located(table, rows)
    groups = named_groups(table, split.group, rows) if split.group else np.arange(len(rows))
    if split.distance_km:
        reach = EARTH_RADIUS_KM * chord(split.distance_km)
        groups = spatial_blocks(points, groups, reach, folds)
    labels = deal_groups(np.bincount(groups), folds, split.tested_fold)[groups]
    if split.distance_km and TEST in labels:
        labels[buffer := _near_the_test(points, labels, reach)] = UNUSED
        if buffer.any():
            log.info(f"{counted(int(buffer.sum()), 'row')} within {split.distance_km:g} km of the test are left out.")
    if groups.max() + 1 < (split.folds or 0) or any(label not in labels for label in range(len(SPLITS))):
        raise _too_few(len(rows), int(groups.max()) + 1, split)
    division = Division(np.full(len(usable), UNUSED), np.full(len(usable), UNUSED))
    division.labels[rows], division.groups[rows] = labels, groups
    return division


def _too_few(rows: int, groups: int, split: SplitSettings) -> UserError:
    remedies = {
        "fewer data.split.folds": split.folds,
        "a shorter data.split.distance_km": split.distance_km,
        "a data.split.group with more values": split.group,
    }
    grouped = f" in {counted(groups, 'group')}" if split.groups_sites else ""
    return UserError(
        f"The table has {counted(rows, 'row')} with a target{grouped}, which leaves a split empty. "
        f"Give {' or '.join([*(remedy for remedy, applies in remedies.items() if applies), 'more rows'])}."
    )


def named_groups(table: SampleTable, name: str, rows: np.ndarray) -> np.ndarray:
    """Number the groups of these rows that share a label in the named column."""
    positions, cells = pd.factorize(table.text(table.require("data.split.group", name)).iloc[rows])
    labels = np.array([label_of(cell) for cell in cells])
    if lacking := int((labels == "")[positions].sum()):
        log.warning(
            f"{name} is missing in {counted(lacking, 'row')}, which stay together as one group. If it is written only "
            "in each group's first row, as in merged cells, the scores are not to be trusted: fill it in for every row."
        )
    return np.unique(labels, return_inverse=True)[1][positions]


def _located(table: SampleTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the rows that have a position, and their (row, 3) places in km from the Earth's centre."""
    angles = []
    for name, limit in {"latitude": 90, "longitude": 360}.items():
        if (header := table.find(name)) is None:
            raise UserError(
                f"data.split.distance_km needs columns called latitude and longitude, or lat and lon, in degrees. The "
                f"table has {listing(table.headers)}."
            )
        degrees = table.column(header, is_category=False).values[rows].astype(float)
        if np.isnan(degrees).all() or np.nanmax(np.abs(degrees)) > limit:
            raise UserError(
                f"data.split.distance_km needs each row's {name} in degrees, and {header} is empty or goes beyond "
                f"±{limit}. Convert the coordinates, or keep rows together with data.split.group."
            )
        angles.append(degrees)
    points = EARTH_RADIUS_KM * unit_vectors(*angles)
    if not (known := np.isfinite(points).all(axis=1)).all():
        log.warning(f"The position is missing in {counted(int((~known).sum()), 'row')}, which the splits leave out.")
    return rows[known], points[known]


def spatial_blocks(points: np.ndarray, groups: np.ndarray, reach: float, folds: int) -> np.ndarray:
    """Number the clusters in which chains of neighbours join the groups, and cut those that are too large.

    In a dense survey every row has a neighbour, so that the chains would join them all.
    """
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    places, first, place_of = np.unique(points, axis=0, return_index=True, return_inverse=True)
    distances, others = KDTree(places).query(places, NEIGHBOURS + 1, distance_upper_bound=reach)
    near, count = np.isfinite(distances), groups.max() + 1
    starts = np.r_[groups, groups[first][near.nonzero()[0]]]
    ends = np.r_[groups[first][place_of.ravel()], groups[first][others[near]]]
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    blocks = csgraph.connected_components(links, directed=False)[1]

    sizes, fold_size = np.bincount(groups), len(groups) / folds
    centres = np.stack([np.bincount(groups, axis) for axis in points.T], axis=1) / sizes[:, None]
    large = np.flatnonzero(np.bincount(blocks, sizes) > BLOCK_SHARE * fold_size)
    waiting = [np.flatnonzero(blocks == block) for block in large]
    while waiting:
        members = waiting.pop()
        extents, share = np.ptp(centres[members], axis=0), sizes[members].sum() / fold_size
        # A cluster that is no wider than the distance stays whole, since its buffer would take the rest of it.
        if extents.max() > reach * (BLOCK_DISTANCES if share <= 1 else 1) and share > BLOCK_SHARE:
            along = centres[members, extents.argmax()]
            beyond = along > np.average(along, weights=sizes[members])
            blocks[members[beyond]] = blocks.max() + 1
            waiting += [members[beyond], members[~beyond]]
    return blocks[groups]


def _near_the_test(points: np.ndarray, labels: np.ndarray, reach: float) -> np.ndarray:
    from scipy.spatial import KDTree

    distances, _ = KDTree(points[labels == TEST]).query(points, distance_upper_bound=reach)
    return np.isfinite(distances) & (labels != TEST)
