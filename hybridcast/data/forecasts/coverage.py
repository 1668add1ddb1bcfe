"""Finding the windows that an archive of forecasts covers, and warning of the forecasts that it lacks."""

import logging

import numpy as np

from hybridcast.core.errors import UserError, at_named_sites, counted, listing
from hybridcast.core.spacing import commonest
from hybridcast.core.time_axis import DAY
from hybridcast.data.forecasts.store import NO_RUN, ForecastStore
from hybridcast.data.forecasts.streams import RECENT_DAYS
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
# Fewer windows with forecasts than this, unless they are most of their split, are too few to fit or choose weights on.
FEW_WINDOWS = 50


def describe_runs(forecasts: ForecastStore) -> str:
    """Say how many runs there are, and when they were issued."""
    issued = forecasts.runs.issued
    dates = dict.fromkeys(map(forecasts.index.time_axis.format, issued[[0, -1]]))
    return f"{counted(len(issued), 'run')}, issued {' to '.join(dates)}"


def log_archive(forecasts: ForecastStore) -> None:
    """Log what the archive holds, and warn of the forcings that it lacks."""
    counts = {name: forecasts.members[name] for name in (*forecasts.targets, *forecasts.forcings)}
    names = [name + (f" ({count} members)" if count > 1 else "") for name, count in counts.items()]
    log.info(f"Forecasts: {listing(names)}; {describe_runs(forecasts)}")
    if further := [name for name in forecasts.members if name not in counts]:
        log.info(f"Further predictors: {', '.join(further)}")
    if lacking := forecasts.unforecast:
        log.warning(
            f"data.forecasts lacks {listing(lacking)}. After a forecast's start, each is given its mean over the "
            f"history's last {RECENT_DAYS} days. If one is known ahead, list it in data.forecasts.known."
        )


def reached_windows(store: ArrayStore, windows: Windows, what: str, quietly: bool = False) -> Windows:
    """Keep the windows that a run reaches, or refuse them if there is none. `what` is the key that chose them."""
    if not (forecasts := store.forecasts):
        return windows
    kept = windows[forecasts.reaches(windows)]
    if not len(kept):
        raise UserError(
            f"No run of data.forecasts is delivered by a start in {what}, {store.index.period(windows.last_seen)}, and "
            f"reaches beyond it. The archive has {describe_runs(forecasts)}. Choose other dates, or check "
            "data.forecasts.delay and data.horizon."
        )
    if quietly:
        return kept
    if len(kept) < len(windows) and not forecasts.targets:
        left_out = len(windows) - len(kept)
        log.warning(f"No run of data.forecasts reaches {left_out:,} of the starts in {what}, which are left out.")
    note_fallbacks(forecasts, kept, what)
    return kept


def has_forecast_weather(store: ArrayStore, windows: Windows, split: str) -> bool:
    """Tell whether the archive covers enough of a split's windows. The test needs one, and the others need more."""
    if not (forecasts := store.forecasts):
        return False
    fewest = 1 if split == "test" else min(FEW_WINDOWS, len(windows) / 2)
    return bool(forecasts.targets or forecasts.reaches(windows).sum() >= fewest)


def note_fallbacks(forecasts: ForecastStore, windows: Windows, what: str) -> None:
    """Warn of the windows that fall back on a run that is older than usual, and of the leads that none reaches."""
    index, issued = forecasts.index, forecasts.runs.issued
    interval = commonest(np.diff(issued))[0] if len(issued) > 1 else DAY
    sites, starts, valid = forecasts.horizon_of(windows)
    notices: dict[str, list[str]] = {}
    for name in forecasts.members:
        runs = forecasts.newest_runs(name, sites, starts, valid)
        is_old = (runs != NO_RUN) & (forecasts.latest_issue(starts) - issued[runs] >= interval)
        if len(old := np.flatnonzero(is_old.any(axis=1))):
            last = old[starts[old, 0].argmax()]
            start, run = (
                index.time_axis.format(each) for each in (starts[last, 0], issued[runs[last, is_old[last]][0]])
            )
            notice = (
                f"{len(old):,} of {counted(len(windows), 'start')} fall back on an earlier run. That of {start}"
                f"{at_named_sites([index.sites[sites[last]]])} takes the run of {run}."
            )
            notices.setdefault(notice, []).append(name)
        if (unreached := runs == NO_RUN).any():
            instead = "They are not forecast." if name in forecasts.targets else "They are masked."
            instead = "The recent mean stands in." if name in forecasts.forcings else instead
            first = unreached.any(axis=0).argmax() + 1
            notice = f"no run has {100 * unreached.mean():.2g}% of the values, from lead {first} on. {instead}"
            notices.setdefault(notice.replace("1e+02%", "100%"), []).append(name)
    for notice, names in notices.items():
        log.warning(f"For {listing(names)} in {what}, {notice}")
