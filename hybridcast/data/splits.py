"""The rows and the windows of the training, validation and test splits."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import SplitSettings
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows, WindowSpec

log = logging.getLogger(__name__)
SHARES = {"train": 0.70, "val": 0.15, "test": 0.15}
SPLITS = tuple(SHARES)
# Sites are dealt in a fixed order, so that runs with different seeds are scored on the same ones.
SITE_ORDER_SEED = 0


@dataclass(frozen=True)
class Segment:
    """A site's steps from `first` to `last` belong to `split`."""

    split: str
    site: str
    first: int
    last: int


def assign_splits(index: Index, settings: SplitSettings) -> tuple[Segment, ...]:
    """Divide the rows among the splits, by time or by site."""
    periods = {
        split: index.time_axis.period(f"data.split.{split}", *dates)
        for split in SPLITS
        if (dates := getattr(settings, split)) is not None
    }
    dated = {split: (index.times >= first) & (index.times <= last) for split, (first, last) in periods.items()}
    by_site = settings.by == "site" or settings.folds
    labels = _by_site(index, dated, settings) if by_site else _by_time(index, dated, settings)
    for position, split in enumerate(SPLITS):
        if not (labels == position).any():
            raise UserError(_why_empty(index, split, settings))
    changes = np.flatnonzero((np.diff(labels) != 0) | (np.diff(index.site_of) != 0)) + 1
    return tuple(
        Segment(SPLITS[labels[a]], index.sites[index.site_of[a]], int(index.times[a]), int(index.times[b - 1]))
        for a, b in zip([0, *changes], [*changes, len(labels)], strict=True)
        if labels[a] >= 0
    )


def rows_of(index: Index, segments: tuple[Segment, ...], split: str) -> np.ndarray:
    """Return whether each row belongs to the split."""
    chosen = np.zeros(len(index.times), bool)
    by_site = dict(zip(index.sites, index.site_rows(), strict=True))
    for segment in segments:
        if segment.split == split and segment.site in by_site:
            rows = by_site[segment.site]
            chosen[rows] |= (index.times[rows] >= segment.first) & (index.times[rows] <= segment.last)
    return chosen & index.present


def windows_by_split(
    index: Index, segments: tuple[Segment, ...], window: WindowSpec, reach: int, start_hours: list[int] | None
) -> dict[str, Windows]:
    """Return each split's windows. Those of training have the `reach` future steps that it needs, not the horizon."""
    rows = {split: rows_of(index, segments, split) for split in SPLITS}
    seen = index.present & ~rows["val"] & ~rows["test"]
    training = replace(window, future=reach).sliding_windows(index, rows["train"], seen)
    if not len(training):
        raise window.too_few_steps(index, rows["train"], "data.split.train")
    held_out = {split: held_out_windows(index, segments, window, split, start_hours) for split in ("val", "test")}
    return {"train": training, **held_out}


def held_out_windows(
    index: Index, segments: tuple[Segment, ...], window: WindowSpec, split: str, start_hours: list[int] | None
) -> Windows:
    """Return the windows that `val` or `test` is scored on. Validation chooses weights, so it sees no test value."""
    scored = rows_of(index, segments, split)
    seen = index.present if split == "test" else index.present & ~rows_of(index, segments, "test")
    windows = window.scoring_windows(index, scored, seen, start_hours)
    if not len(windows):
        if len(window.scoring_windows(index, scored, seen)):
            raise UserError(f"No {split} forecast starts at data.start_hours={start_hours}. Set it to null.")
        raise window.too_few_steps(index, scored, f"data.split.{split}")
    return windows


def with_observations(index: Index, windows: Windows, observed: np.ndarray, what: str) -> Windows:
    """Return the windows that are scored on at least one of the `observed` rows."""
    cumulative = np.concatenate([[0], observed.cumsum()])
    kept = windows[cumulative[windows.end] > cumulative[windows.begin]]
    targets = listing(index.roles.targets)
    if not len(kept):
        raise UserError(f"{what} has no observed value of {targets}. Choose dates or sites that have some.")
    if len(blank := np.setdiff1d(index.site_of[windows.first], index.site_of[kept.first])):
        log.warning(f"{what} has no observed value of {targets} at {listing(index.sites[site] for site in blank)}.")
    return kept


def _deal(count: int, splits: list[str]) -> np.ndarray:
    """Label `count` things in order with positions in `SPLITS`, in the proportions of `SHARES`."""
    shares = np.array([SHARES[split] for split in splits])
    edges = np.rint(count * shares.cumsum() / shares.sum()).astype(int)
    return np.repeat([SPLITS.index(split) for split in splits], np.diff(edges, prepend=0))


def _by_time(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> np.ndarray:
    """Label each row with its split's position, or −1. Splits without dates share what is left of each site."""
    labels = np.full(len(index.times), -1)
    for split, rows in dated.items():
        if (labels[rows] >= 0).any():
            other = SPLITS[labels[rows].max()]
            raise UserError(
                f"{_as_override(other, settings)} and {_as_override(split, settings)} overlap. Give each its own dates."
            )
        labels[rows & index.present] = SPLITS.index(split)
    if undated := [split for split in SPLITS if split not in dated]:
        for site in index.site_rows():
            left = site.start + np.flatnonzero((labels[site] < 0) & index.present[site])
            labels[left] = _deal(len(left), undated)
    return labels


def _by_site(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> np.ndarray:
    """Label each row with the position of its site's split, or −1 if it lies outside that split's dates."""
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
    site_labels[rest[: max(1, round(SHARES["val"] * len(order)))]] = SPLITS.index("val")
    site_labels[test] = SPLITS.index("test")
    labels = site_labels[index.site_of]
    for split, rows in dated.items():
        labels[(labels == SPLITS.index(split)) & ~rows] = -1
    return labels


def _as_override(split: str, settings: SplitSettings) -> str:
    dates = getattr(settings, split)
    return f"data.split.{split}" + (f"=[{dates[0]},{dates[1]}]" if dates else "")


def _why_empty(index: Index, split: str, settings: SplitSettings) -> str:
    extent = f"The data has {len(index.times):,} steps, from {index.period()}."
    if getattr(settings, split):
        return f"{_as_override(split, settings)} holds no steps. {extent} Choose dates that it covers."
    return f"No steps are left for data.split.{split}. {extent} Give it dates, shorten the others, or add data."
