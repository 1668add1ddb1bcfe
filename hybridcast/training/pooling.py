"""Pooling the finished folds of a cross-validation into the run's own scores, predictions and report."""

import logging
import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
import xarray as xr

from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.record import PREDICTIONS, Record, same_data
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import quietly, shown
from hybridcast.data.cache import cached_store
from hybridcast.data.coverage import log_summary
from hybridcast.data.forecasts.coverage import reached_windows
from hybridcast.data.roles import names_to_read
from hybridcast.data.sources import Source
from hybridcast.data.store import ArrayStore
from hybridcast.evaluation.folds import OutOfFoldEvaluation, joined, tested_windows
from hybridcast.inference.assembly import Assembly
from hybridcast.inference.output import write_forecast
from hybridcast.io.containers import closing_files
from hybridcast.report.evaluation import write_evaluation
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.window import WindowTask
from hybridcast.training.callbacks import METRICS
from hybridcast.training.hardware import uses_cuda, without_subnormals
from hybridcast.training.run import Result

log = logging.getLogger(__name__)


@without_subnormals()
def pool_folds(settings: Settings, folder: Path, folds: list[Path]) -> Result:
    """Score the `folds` together in the run's folder. Its validation score is the mean of theirs."""
    device = torch.device("cuda" if uses_cuda(settings.trainer.get("accelerator") or "auto") else "cpu")
    tasks = {fold: checkpoint.load(fold / checkpoint.BEST, WindowTask).to(device) for fold in folds}
    first = tasks[folds[0]]
    data = take_present_settings(first, settings)
    store = cached_store(Source(data), data)
    log_summary(store, store.index.roles.names)
    fingerprint = store.fingerprint()
    score = mean_validation_score(folds, fingerprint)
    evaluation = OutOfFoldEvaluation(tasks, store)
    with writing_predictions(evaluation, folder / PREDICTIONS):
        report = write_evaluation(evaluation, folder, settings.report, folder / METRICS)
    mark_finished(folder, score, fingerprint)
    return Result(first, evaluation.all_scores, score, evaluation, report)


def take_present_settings(first: Task, settings: Settings) -> DataSettings:
    """Give the first fold's task the whole run's split and report, and return the settings for reading its data.

    The files and the cache may have moved since that fold was trained, so the task gets their present paths too.
    """
    moved = settings.data.model_dump(include={"path", *CACHE_KEYS})
    data = first.settings.data.model_copy(update=moved | {"split": settings.data.split})
    first.settings = first.settings.model_copy(update={"data": data, "report": settings.report})
    return data


def mean_validation_score(folds: list[Path], fingerprint: str) -> float:
    """Return the mean of the folds' validation scores. Refuse a fold whose data did not have this fingerprint."""
    records = {fold: Record.read(fold) for fold in folds}
    for fold, record in records.items():
        if not same_data(fingerprint, record.data_fingerprint):
            raise UserError(
                f"The data has changed since {shown(fold)} was trained, so the folds can't be scored together. Give "
                "the files as they were with data.path, or start a new run."
            )
    return statistics.fmean(record.validation_score or 0.0 for record in records.values())


def mark_finished(folder: Path, score: float, fingerprint: str) -> None:
    """Record the run's validation score, which marks it as finished."""
    Record.read(folder).model_copy(update={"validation_score": score, "data_fingerprint": fingerprint}).write(folder)


@contextmanager
def writing_predictions(evaluation: OutOfFoldEvaluation, path: Path) -> Iterator[None]:
    """Keep the predictions that the block scores, and then write them into one file, laid out as by `predict`."""
    task, cached, cache = evaluation.task, evaluation.store, evaluation.task.settings.data.open_cache()
    windows = joined([tested_windows(fold.task, cached) for fold in evaluation.folds.values()])
    windows = reached_windows(cached, windows, "data.split.test", quietly=True)
    with cache.in_use(), cache.scratch() as scratch:
        with left_out_if_refused():
            store = ArrayStore.in_memory(cached.index, cached.values, scratch)
            store.forecasts = cached.forecasts
            evaluation.assembly = Assembly(task, store, windows, windows.spec.future)
        yield
        if assembly := evaluation.assembly:
            with left_out_if_refused():
                write_predictions(evaluation, assembly, path)


def write_predictions(evaluation: OutOfFoldEvaluation, assembly: Assembly, path: Path) -> None:
    evaluation.assemble_unscored(assembly)
    data, tidy, folds = evaluation.task.settings.data, xr.Dataset(), len(evaluation.folds)
    with closing_files(), ExitStack() as files:
        if evaluation.store.index.domain.dims:  # Maps are written in the layout of their files.
            with quietly():
                tidy = files.enter_context(Source(data).read(names_to_read(data)))
        forecast = assembly.dataset(tidy)
        forecast.attrs["comment"] = f"Out of fold: each value comes from the one of {folds} models that tested it."
        write_forecast(forecast, path)


@contextmanager
def left_out_if_refused() -> Iterator[None]:
    """Turn a refusal to write the predictions into a warning. Maps from every start may be too large for the disk."""
    try:
        yield
    except UserError as error:
        log.warning(f"{PREDICTIONS} is left out. {error}")
