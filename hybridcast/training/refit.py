"""The final refit, which trains a scored run's model once more on all the data."""

import logging
import statistics
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from hybridcast.core.record import Record
from hybridcast.core.settings import AUTO, RIVAL_NAMES, Settings
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.splits import refit_segments
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.evaluation.sharing import Unshared
from hybridcast.report.evaluation import evaluation_class
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import MONITOR, Task
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.tables.task import TableBlendTask
from hybridcast.training.callbacks import METRICS
from hybridcast.training.loggers import Tracker
from hybridcast.training.parameters import record_parameters
from hybridcast.training.run import Scoring

log = logging.getLogger(__name__)
# These models choose their penalties, trees or weights on validation, which must therefore stay out of training.
NEED_VALIDATION = (AUTO, *RIVAL_NAMES)


def needs_validation(settings: Settings) -> bool:
    return settings.model.kind in NEED_VALIDATION or bool(settings.data.gaps)


def refit_settings(settings: Settings, scored: list[Path]) -> Settings:
    """Return the settings of a scored run, with the number of steps that validation found best in the `scored` runs.

    A refit has no validation data that could stop it before it overfits.
    """
    if needs_validation(settings):
        return settings
    update = {"rivals": [], "early_stopping": settings.early_stopping.model_copy(update={"patience": None})}
    if steps := [step for folder in scored if (step := best_step(folder / METRICS))]:
        limits = {"max_steps": round(statistics.median(steps)), "max_epochs": None, "max_time": None}
        update["trainer"] = settings.trainer | limits
        if forecasts := settings.data.forecasts:  # Forecast weather starts at the same step as before, if at all.
            whole = statistics.median(pd.read_csv(folder / METRICS)["step"].max() for folder in scored)
            share = min(1.0, forecasts.observed_share * float(whole) / statistics.median(steps))
            forecasts = forecasts.model_copy(update={"observed_share": share})
            update["data"] = settings.data.model_copy(update={"forecasts": forecasts})
    return settings.model_copy(update=update)


def best_step(path: Path) -> int | None:
    """Return the step of the lowest validation loss in the last stage of a metrics.csv, if it has any."""
    if not path.is_file():
        return None
    rows = pd.read_csv(path).reindex(columns=["step", "stage", MONITOR]).dropna(subset=MONITOR).fillna({"stage": 1})
    rows = rows[rows["stage"] == rows["stage"].max()]
    return int(rows.loc[rows[MONITOR].idxmin(), "step"]) if len(rows) else None


def take_spread(task: MapTask, scored: list[Path]) -> None:
    """Give a refit, which has no validation, the mean of the spread and inflation that the `scored` runs fitted."""
    states = [checkpoint.read(folder / checkpoint.BEST)["state_dict"] for folder in scored]
    names = states[0].keys() & {"fitted_spread", "inflation.factors", "kept_share"}
    task.load_state_dict({name: torch.stack([each[name] for each in states]).mean(0) for name in names}, strict=False)


@dataclass(frozen=True)
class Refitting(Scoring):
    """Training on all the data, with nothing left to score. It takes the validation score of the `scored` runs."""

    scored: list[Path]

    def read(self, settings: Settings) -> DataModule:
        datamodule = super().read(settings)
        keeps_validation = needs_validation(settings)
        if isinstance(datamodule, TableDataModule):
            datamodule.take_in_held_out(keeps_validation)
        else:
            assert isinstance(datamodule, WindowDataModule)
            index, segments = datamodule.store.index, datamodule.info.segments
            datamodule.use_segments(refit_segments(index, segments, settings.data.split, keeps_validation))
        if keeps_validation:
            log.info(f"Training takes in the test split. model={settings.model.kind} still needs validation apart.")
        else:
            log.info("Training takes in validation and the test split, so the validation loss is no longer a check.")
        return datamodule

    def conclude(
        self, best: Task, held_out: Task, datamodule: DataModule, tracker: Tracker, step: int, sharing: Unshared
    ) -> None:
        if isinstance(best, MapTask) and (best.settings.ensemble.inflate or best.info.emulates):
            take_spread(best, self.scored)
            checkpoint.save(best, tracker.folder / checkpoint.BEST)
        if isinstance(best, TableBlendTask) and isinstance(datamodule, TableDataModule):
            best.fit_baselines(datamodule)
            checkpoint.save(best, tracker.folder / checkpoint.BEST)
        if best.settings.data.gaps and evaluation_class(best).fit_baselines(best, datamodule):
            checkpoint.save(best, tracker.folder / checkpoint.BEST)
        record_parameters(best, datamodule, tracker.folder, step)
        scores = [Record.read(folder).validation_score or 0.0 for folder in self.scored]
        tracker.record.validation_score = statistics.fmean(scores)
        tracker.record.write(tracker.folder)
