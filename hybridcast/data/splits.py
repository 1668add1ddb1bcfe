"""Which rows train, validate and test."""

from dataclasses import dataclass

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.settings import SplitSettings
from hybridcast.data.store import Index

SHARES = {"train": 0.70, "val": 0.15, "test": 0.15}
# Sites are dealt in a fixed order, so that runs with different seeds are scored on the same ones.
SITE_ORDER_SEED = 0


@dataclass(frozen=True)
class Segment:
    """A site's steps from `first` to `last` belong to `split`."""

    split: str
    site: str
    first: int
    last: int


def divide(index: Index, settings: SplitSettings) -> tuple[Segment, ...]:
    periods = {
        split: index.time_axis.period(f"data.split.{split}", *dates)
        for split in SHARES
        if (dates := getattr(settings, split)) is not None
    }
    dated = {split: (index.times >= first) & (index.times <= last) for split, (first, last) in periods.items()}
    by_site = settings.by == "site" or settings.folds
    labels = _by_site(index, dated, settings) if by_site else _by_time(index, dated, settings)
    for position, split in enumerate(SHARES):
        if not (labels == position).any():
            raise UserError(_empty(index, split, settings))
    changes = np.flatnonzero((np.diff(labels) != 0) | (np.diff(index.site_of) != 0)) + 1
    return tuple(
        Segment(list(SHARES)[labels[a]], index.sites[index.site_of[a]], int(index.times[a]), int(index.times[b - 1]))
        for a, b in zip([0, *changes], [*changes, len(labels)], strict=True)
        if labels[a] >= 0
    )


def rows_of(index: Index, segments: tuple[Segment, ...], split: str) -> np.ndarray:
    """Whether each row belongs to the split."""
    chosen = np.zeros(len(index.times), bool)
    by_site = dict(zip(index.sites, index.site_rows(), strict=True))
    for segment in segments:
        if segment.split == split and segment.site in by_site:
            rows = by_site[segment.site]
            chosen[rows] |= (index.times[rows] >= segment.first) & (index.times[rows] <= segment.last)
    return chosen & index.present


def _deal(count: int, splits: list[str]) -> np.ndarray:
    """Labels for `count` things in order, in the splits' usual proportions."""
    shares = np.array([SHARES[split] for split in splits])
    edges = np.rint(count * shares.cumsum() / shares.sum()).astype(int)
    return np.repeat([list(SHARES).index(split) for split in splits], np.diff(edges, prepend=0))


def _by_time(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> np.ndarray:
    labels = np.full(len(index.times), -1)
    for split, rows in dated.items():
        if (labels[rows] >= 0).any():
            other = list(SHARES)[labels[rows].max()]
            raise UserError(f"{_key(other, settings)} and {_key(split, settings)} overlap. Give each its own dates.")
        labels[rows & index.present] = list(SHARES).index(split)
    if undated := [split for split in SHARES if split not in dated]:
        for site in index.site_rows():
            left = site.start + np.flatnonzero((labels[site] < 0) & index.present[site])
            labels[left] = _deal(len(left), undated)
    return labels


def _by_site(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> np.ndarray:
    if index.domain.dims:
        raise UserError(f"data.split.by=site needs sites, and these are {index.domain.noun}. Split them by dates.")
    order = np.random.RandomState(SITE_ORDER_SEED).permutation(len(index.sites))
    folds = settings.folds or min(len(order), round(1 / SHARES["test"]))
    test = order[settings.fold :: folds]
    rest = np.roll(order, -settings.fold)
    rest = rest[~np.isin(rest, test)]
    if len(rest) < 2 or folds > len(order):
        raise UserError(
            f"{len(order)} sites are too few for data.split.by=site with {folds} folds: each fold needs a site to "
            "test, and two others to train and validate. Use fewer data.split.folds, or data.split.by=time."
        )
    site_labels = np.zeros(len(order), int)
    site_labels[rest[: max(1, round(SHARES["val"] * len(order)))]] = 1
    site_labels[test] = 2
    labels = site_labels[index.site_of]
    for split, rows in dated.items():
        labels[(labels == list(SHARES).index(split)) & ~rows] = -1
    return labels


def _key(split: str, settings: SplitSettings) -> str:
    dates = getattr(settings, split)
    return f"data.split.{split}" + (f"=[{dates[0]},{dates[1]}]" if dates else "")


def _empty(index: Index, split: str, settings: SplitSettings) -> str:
    held = (
        f"The data has {len(index.times):,} steps, from {index.time_axis.format(index.times.min())} "
        f"to {index.time_axis.format(index.times.max())}."
    )
    if getattr(settings, split):
        return f"{_key(split, settings)} holds no steps. {held} Choose dates that it covers."
    return f"No steps are left for data.split.{split}. {held} Give it dates, shorten the others, or add data."
