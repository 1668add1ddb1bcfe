"""The windows of each split, for training to use and for `inspect` to count."""

import logging
from dataclasses import replace

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.data.splits import SHARES, Segment, rows_of
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows, WindowSpec

log = logging.getLogger(__name__)


def training_windows(index: Index, segments: tuple[Segment, ...], window: WindowSpec, reach: int) -> Windows:
    """`reach` is the number of future steps that training needs, which for maps may be fewer than the horizon."""
    rows = {split: rows_of(index, segments, split) for split in SHARES}
    seen = index.present & ~rows["val"] & ~rows["test"]
    windows = replace(window, future=reach).sliding_windows(index, rows["train"], seen)
    if not len(windows):
        raise window.too_few_steps(index, rows["train"], "data.split.train")
    return windows


def held_out_windows(
    index: Index, segments: tuple[Segment, ...], window: WindowSpec, split: str, start_hours: list[int] | None
) -> Windows:
    """The windows that `val` or `test` is scored on. Validation chooses the weights, so it sees no test value."""
    scored = rows_of(index, segments, split)
    seen = index.present if split == "test" else index.present & ~rows_of(index, segments, "test")
    windows = window.scoring_windows(index, scored, seen, start_hours)
    if not len(windows):
        if len(window.scoring_windows(index, scored, seen)):
            raise UserError(f"No {split} forecast starts at data.start_hours={start_hours}. Set it to null.")
        raise window.too_few_steps(index, scored, f"data.split.{split}")
    return windows


def with_observations(index: Index, windows: Windows, observed: np.ndarray, what: str) -> Windows:
    """The windows that are scored on at least one of the `observed` rows."""
    so_far = np.concatenate([[0], observed.cumsum()])
    kept, targets = windows[so_far[windows.end] > so_far[windows.begin]], listing(index.roles.targets)
    if not len(kept):
        raise UserError(f"{what} has no observed value of {targets}. Choose dates or sites that have some.")
    if len(blank := np.setdiff1d(index.site_of[windows.first], index.site_of[kept.first])):
        log.warning(f"{what} has no observed value of {targets} at {listing(index.sites[site] for site in blank)}.")
    return kept
