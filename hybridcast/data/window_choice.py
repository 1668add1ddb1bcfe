"""The window that follows from the data, where `data.history` or `data.horizon` is null."""

import logging
import math

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY
from hybridcast.data.splits import assign_splits, windows_by_split
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Simulation

log = logging.getLogger(__name__)
SHORT_HISTORY = 96
SHORT = Simulation(SHORT_HISTORY // 2, SHORT_HISTORY // 2)
# Snow, soil and groundwater remember the weather of several seasons.
WARMUP_DAYS, SCORED_STEPS = 270, 64
# The long warm-up must leave each split this share of the steps that the short one would score.
KEPT_SHARE = 0.8


def with_horizon(data: DataSettings, store: ArrayStore) -> DataSettings:
    """Fill in a null horizon with the reach of the store's archive of forecasts."""
    if data.horizon is not None or not store.forecasts:
        return data
    horizon = store.forecasts.reach
    log.info(f"The archive reaches {store.index.time_axis.span(horizon)} ahead, so data.horizon={horizon}.")
    return data.model_copy(update={"horizon": horizon})


def with_window(data: DataSettings, index: Index) -> DataSettings:
    """Fill in a null history. Daily data gets a warm-up of nine months, if the record can spare it.

    All folds get the same window, so that their scores compare and their predictions can be pooled.
    """
    if data.history is not None or index.domain.dims or data.gaps:
        return data
    long = Simulation(math.ceil(WARMUP_DAYS * DAY / index.time_axis.duration), SCORED_STEPS)
    if SHORT.past < long.past <= WARMUP_DAYS:
        splits = [data.split.model_copy(update={"fold": fold}) for fold in range(data.split.folds or 1)]
        if all(_can_spare(long, data.model_copy(update={"split": split}), index) for split in splits):
            return data.model_copy(update={"history": long.length, "warmup": long.past})
    return data.model_copy(update={"history": SHORT_HISTORY})


def _can_spare(long: Simulation, data: DataSettings, index: Index) -> bool:
    """Tell whether each split keeps enough of its scored steps with the `long` window."""
    try:
        segments = assign_splits(index, data)
        kept, possible = (windows_by_split(index, segments, each, each.future, None) for each in (long, SHORT))
    except UserError:  # A split is empty or holds no window, which is reported when it is used.
        return False
    rows = len(index.times)
    shares = (kept[split].scored_rows(rows).sum() / possible[split].scored_rows(rows).sum() for split in kept)
    return min(shares) >= KEPT_SHARE
