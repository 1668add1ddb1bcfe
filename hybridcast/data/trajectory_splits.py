"""Splits that hold trajectories out: by their labels, or by dealing their members, scenarios or models."""

import logging

import numpy as np

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.split_settings import SplitSettings
from hybridcast.core.trajectories import FACETS, MEMBER, MODEL, RUN
from hybridcast.data.folds import SPLITS
from hybridcast.data.store import ArrayStore, Index

log = logging.getLogger(__name__)


def with_labels(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> dict[str, np.ndarray]:
    """Narrow each split's rows to the trajectories that it names.

    Labels may overlap, as `ssp585` and `ssp585/r2i1p1f1` do. A row then goes to the test, or else to validation.
    """
    rows = dict(dated)
    for split in SPLITS:
        if patterns := settings.labels(split):
            named = np.logical_or.reduce([_matching(index, split, pattern) for pattern in patterns])
            rows[split] = named[index.site_of] & rows.get(split, True)
    for earlier, later in (("train", "val"), ("train", "test"), ("val", "test")):
        has_labels = settings.labels(earlier) or settings.labels(later)
        if has_labels and earlier in rows and later in rows and not settings.by_site:
            rows[earlier] = rows[earlier] & ~rows[later]
    return {split: rows[split] for split in SPLITS if split in rows}


def _matching(index: Index, split: str, pattern: str) -> np.ndarray:
    """Mark the trajectories that a split's label names."""
    if not index.has_trajectories:
        raise UserError(
            f"data.split.{split}: {pattern} is no date, and the data has no trajectories that it could be a label of. "
            "Write 2020, 2020-06 or 2020-06-30T18:00."
        )
    marks = np.array([each.matches(pattern) for each in index.trajectories])
    if not marks.any():
        values = [each.facets[name] for name in FACETS for each in index.trajectories if name in each.facets]
        hint = did_you_mean(pattern, dict.fromkeys([*index.sites, *values]))
        raise UserError(f"data.split.{split} names {pattern}, which is no date and no trajectory's label. {hint}")
    return marks


def trajectory_groups(index: Index, settings: SplitSettings) -> np.ndarray:
    """Return the number of each trajectory's group under `data.split.by`."""
    if settings.groups_sites:
        raise UserError("data.split.group and distance_km are for sites. For maps, give data.split.by=member, say.")
    if settings.by not in FACETS:
        return np.arange(len(index.sites))
    # The first member of one model has nothing to do with that of another.
    names = (MODEL, MEMBER, RUN) if settings.by == MEMBER else (settings.by,)
    keys = [" ".join(each.facets.get(name, "") for name in names) for each in index.trajectories]
    return np.unique(keys, return_inverse=True)[1]


def one_trajectory_only(what: str, index: Index) -> UserError:
    """Return the error for a key that works with only one trajectory, if the maps have several."""
    return UserError(
        f"{what} goes with one trajectory of maps, and these are {listing(index.sites)}. Choose one with "
        f"data.select.trajectory={index.sites[0]}."
    )


def note_repeated_maps(store: ArrayStore, training: np.ndarray, held_out: list[np.ndarray]) -> None:
    """Warn of held-out trajectories that start with maps of training, as scenarios do that each repeat the history."""
    index, targets = store.index, len(store.index.roles.targets)
    for first in np.concatenate([index.stretches(rows)[0] for rows in held_out]) if index.has_trajectories else ():
        for row in np.flatnonzero(training & (index.times == index.times[first])):
            held, trained = store.values[first, :targets], store.values[row, :targets]
            if np.array_equal(held, trained, equal_nan=True) and len(np.unique(held)) > 1:
                label, other = (index.sites[index.site_of[each]] for each in (first, row))
                log.warning(
                    f"{label} is held out, but at {index.time_axis.format(index.times[first])} it has the maps of "
                    f"{other}, which is trained on. If they share a period, hold out only the rest, as in "
                    f"data.split.test=[{label},FIRST,LAST]."
                )
                break
