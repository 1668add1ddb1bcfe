"""The table of rivals, and fitting them or rebuilding them from their arrays."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.settings import AUTO, RIVAL_NAMES, Settings
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batches, batch_first
from hybridcast.data.datamodule import WindowDataModule, observed_windows
from hybridcast.data.forecasts.coverage import reached_windows
from hybridcast.data.info import DatasetInfo
from hybridcast.data.splits import windows_by_split
from hybridcast.tasks.gaps.trees import GapTrees, GuessForest
from hybridcast.tasks.hybrid.calibration import SiteCalibration
from hybridcast.tasks.rivals.base import Rival
from hybridcast.tasks.rivals.maps.pattern_scaling import PatternScaling
from hybridcast.tasks.rivals.maps.points import PointRidge
from hybridcast.tasks.rivals.maps.ridge import MapRidge
from hybridcast.tasks.rivals.maps.series import SeriesRidge, SeriesTrees
from hybridcast.tasks.rivals.postprocessing import CorrectionTrees, EmosRival
from hybridcast.tasks.rivals.ridge import SiteRidge
from hybridcast.tasks.rivals.sites import BATCH_VALUES
from hybridcast.tasks.rivals.trees import SiteTrees

if TYPE_CHECKING:
    from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# A fit on under a year of forecasts has not seen every season. It is tried only if it has this share of the windows.
MIN_FORECAST_SHARE = 0.25
MAX_COMPARED = 2000  # Two fits of a rival are compared on about this many validation windows.
# Classes may share a name if they suit different data. The first that suits is taken.
RIVALS: tuple[type[Rival], ...] = (
    GapTrees,
    GuessForest,
    EmosRival,
    CorrectionTrees,
    SiteTrees,
    SiteRidge,
    PatternScaling,
    MapRidge,
    PointRidge,
    SeriesTrees,
    SeriesRidge,
    SiteCalibration,
)


def rival_class(name: str, info: DatasetInfo) -> type[Rival] | None:
    """Return the rival of this name that suits the data, if there is one."""
    return next((kind for kind in RIVALS if kind.name == name and kind.suits(info)), None)


def load_rival(name: str, info: DatasetInfo, settings: Settings, arrays: Mapping[str, np.ndarray]) -> Rival:
    """Rebuild a rival from its stored arrays."""
    if (kind := rival_class(name, info)) is None:
        raise ValueError(f"It holds a fit of {name}, which doesn't suit its data.")
    rival = kind(info, settings)
    rival.load(arrays)
    return rival


def fit_rival(kind: type[Rival], task: "WindowTask", datamodule: WindowDataModule) -> Rival:
    """Fit a rival on the task's training windows, with the whole horizon, and on its validation windows.

    Where training has both observed and forecast weather, it is fitted on each, and validation chooses.
    """
    store, info, windows = datamodule.stores["train"], task.info, datamodule.windows["train"]
    if windows.spec != info.window:  # A rollout trains on fewer steps than it forecasts.
        windows = windows_by_split(store.index, info.segments, info.window, info.window.future, None)["train"]
        windows = observed_windows(store, windows, "data.split.train")
        windows = reached_windows(store, windows, "data.split.train", quietly=True)
    choices = {"": Batches(datamodule.as_seen(store), windows, info.sites)}
    if datamodule.later_batches and kind.name in RIVAL_NAMES:
        reached = reached_windows(datamodule.store, windows, "data.split.train", quietly=True)
        spans_a_year = np.ptp(store.index.times[reached.last_seen]) >= info.time_axis.year
        if spans_a_year or len(reached) >= MIN_FORECAST_SHARE * len(windows):
            choices[" with forecast weather"] = Batches(datamodule.as_seen(datamodule.store), reached, info.sites)
    val = Batches(datamodule.as_seen(datamodule.stores["val"]), datamodule.windows["val"], info.sites)
    rivals = []
    for weather, train in choices.items():
        log.info(f"Fitting {kind.name} on {len(train):,} windows{weather}.")
        rivals.append(rival := kind(info, task.settings))
        rival.load(rival.fit(train, val))
    if len(rivals) == 1:
        return rivals[0]
    best = min(rivals, key=partial(_squared_error, val))
    log.info(f"Validation prefers the fit with {'observed' if best is rivals[0] else 'forecast'} weather.")
    return best


def _squared_error(val: Batches, rival: Rival) -> float:
    """Sum the squares of a rival's scaled errors in evenly spread validation windows."""
    size = val.store.batch_size(BATCH_VALUES, val.windows.spec.length)
    chosen, total = np.arange(0, len(val), max(1, len(val) // MAX_COMPARED)), 0.0
    for part in in_order(len(chosen), size):
        batch = val[chosen[part]]
        errors = rival.targets(rival.predict(batch).values) - rival.targets(batch_first(batch.truth))
        total += float(errors.square().nansum())
    return total


def fit_rivals(task: "WindowTask", datamodule: WindowDataModule, names: Iterable[str]) -> bool:
    """Give the task the named rivals that suit its data and that it lacks. Return whether it has gained any.

    One that can't be fitted is left out with a notice, so that it never costs the user a trained run.
    """
    before = len(task.rivals)
    for name in names:
        if name in task.rivals or (kind := rival_class(name, task.info)) is None:
            continue
        try:
            task.rivals[name] = fit_rival(kind, task, datamodule)
        except Exception as error:
            note_unfitted(name, error)
    return len(task.rivals) > before


def note_unfitted(name: str, error: Exception) -> None:
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    log.warning(f"The baseline {name} could not be fitted, and is left out. {reason}")


def rivals_identify_sites(task: "WindowTask") -> bool:
    """Tell whether rivals that depend on a site's id make the task's own forecast, or a part of it."""
    forecasts_with_rivals = task.settings.model.kind in (*RIVAL_NAMES, AUTO)
    return forecasts_with_rivals and any(rival.identifies_sites for rival in task.rivals.values())
