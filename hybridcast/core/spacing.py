"""The spacing of a series' times, which may have gaps, jitter, changes of the clock or of the logger's interval."""

import numpy as np

from hybridcast.core.time_axis import DAY, TimeAxis

HOUR = 3600
MINUTES = (1, 2, 3, 5, 6, 10, 12, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720)
USUAL_STEPS = 60 * np.array(MINUTES)
# A series has a step if this share of its neighbouring values lie that far apart. Otherwise it is irregular samples.
REGULAR_SHARE = 1 / 3
# This many equal spacings in a row show that the interval has changed, and not that values are missing.
RUN = 12


def commonest(values: np.ndarray) -> tuple[int, float]:
    """Return the commonest of some whole numbers, and its share of them."""
    if 2 * (count := np.count_nonzero(values == values[len(values) // 2])) > len(values):  # This needs no sorting.
        return int(values[len(values) // 2]), count / len(values)
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]), counts.max() / len(values)


def usual_step(times: np.ndarray, calendar: str) -> TimeAxis | None:
    """Return the step of sorted, distinct times, or None if they keep to none."""
    differences = np.diff(times)
    if not len(differences):
        return None
    step, share = commonest(differences)
    if step >= 27 * DAY:
        monthly = TimeAxis(calendar, months=1)
        if (inferred := TimeAxis.infer(times, differences, calendar)).months:
            return inferred
        if share < 1 and np.mean(np.diff(monthly.ordinals(times)) == 1) > 0.9:
            return monthly
    if share < 0.75:
        step, share = commonest(_without_jitter(differences))
    return TimeAxis(calendar, seconds=step) if share >= REGULAR_SHARE else None


def _without_jitter(differences: np.ndarray) -> np.ndarray:
    """Round differences to whole days, or to a usual step that they are within a tenth of."""
    nearest = USUAL_STEPS[np.searchsorted((USUAL_STEPS[1:] + USUAL_STEPS[:-1]) / 2, differences)]
    short = np.where(10 * np.abs(differences - nearest) <= nearest, nearest, differences)
    return np.where(differences >= 20 * HOUR, (differences + DAY // 2) // DAY * DAY, short)


def usual_offset(times: np.ndarray, seconds: int) -> int:
    """Return how far most times lie beyond a multiple of the step, or 0 if they don't agree."""
    offset, share = commonest(times % seconds)
    return offset if share >= 0.5 else 0


def on_the_clock(times: np.ndarray, seconds: int) -> np.ndarray:
    """Move the times that come just before a step to its start, where the clock of a series wavers.

    Daily times move if they lie around midnight, or take turns at 22:00 and 23:00 or the like. Those are a place's
    midnights, written in UTC.
    """
    offsets = times % seconds
    if not len(times) or offsets.min() == offsets.max():
        return times
    if seconds != DAY:
        early = (usual_offset(times, seconds) - times) % seconds
        return np.where(10 * early <= seconds, times + early, times)
    before, after = offsets >= 20 * HOUR, offsets <= 3 * HOUR
    summer_time = np.ptp(offsets) == HOUR and not (offsets % (HOUR // 2)).any()
    if not (before | after).all() or not (after.any() or summer_time):
        return times
    moved = np.where(before, times - offsets + DAY, times)
    return moved if len(np.unique(moved // DAY)) >= len(np.unique(times // DAY)) else times


def period_lengths(times: np.ndarray, step: TimeAxis, longest: int, stamped_at_end: bool) -> np.ndarray:
    """Return the seconds that each value stands for: `step`, or another lasting spacing of up to `longest`."""
    lengths, differences = np.full(len(times), step.duration), np.diff(times)
    if step.months or len(differences) < RUN:
        return lengths
    edges = np.flatnonzero(np.diff(differences, prepend=-1, append=-1))
    lasting = np.repeat(np.diff(edges) >= RUN, np.diff(edges))
    other = (3 * differences <= 2 * step.seconds) | (2 * differences >= 3 * step.seconds)
    lasting &= differences <= longest
    spacings = np.where(other, differences, step.seconds)
    before, after = lengths[1:], lengths[:-1]
    # Where two intervals meet, the one on the side of the value's period decides.
    for side in (after, before) if stamped_at_end else (before, after):
        side[lasting] = spacings[lasting]
    return lengths
