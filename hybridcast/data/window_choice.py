"""The window of a simulation at sites, which follows from the data where `data.history` is null."""

import math
from contextlib import suppress

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY
from hybridcast.data.splits import assign_splits, windows_by_split
from hybridcast.data.store import Index
from hybridcast.data.windows import Simulation

SHORT_HISTORY = 96
# Snow, soil and groundwater remember the weather of several seasons.
WARMUP_DAYS, SCORED_STEPS = 270, 64
# The long warm-up must leave each split this share of the steps that the short one would score.
KEPT_SHARE = 0.8


def with_window(data: DataSettings, index: Index) -> DataSettings:
    """Fill in a null history. Daily data gets a warm-up of nine months, if the record can spare it."""
    if data.history is not None or index.domain.dims:
        return data
    short = Simulation(SHORT_HISTORY // 2, SHORT_HISTORY // 2)
    long = Simulation(math.ceil(WARMUP_DAYS * DAY / index.time_axis.duration), SCORED_STEPS)
    if short.past < long.past <= WARMUP_DAYS:
        segments = assign_splits(index, data)

        def scored_steps(window: Simulation) -> list[int]:
            splits = windows_by_split(index, segments, window, window.future, None)
            return [windows.scored_rows(len(index.times)).sum() for windows in splits.values()]

        with suppress(UserError):  # A split holds no window.
            pairs = zip(scored_steps(long), scored_steps(short), strict=True)
            if all(kept >= KEPT_SHARE * possible for kept, possible in pairs):
                return data.model_copy(update={"history": long.length, "warmup": long.past})
    return data.model_copy(update={"history": SHORT_HISTORY})
