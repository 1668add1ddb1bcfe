"""One run, from settings to a folder with checkpoints and scores."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.record import Record, same_data, write_config
from hybridcast.core.settings import Settings
from hybridcast.core.spreadsheet import SCORES, write_csv
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.sample_datamodule import SampleDataModule
from hybridcast.evaluation import sample_metrics
from hybridcast.evaluation.scoring import fit_baselines, score
from hybridcast.evaluation.table import validation_score
from hybridcast.report.evaluation import Evaluation
from hybridcast.report.sample_evaluation import SampleEvaluation
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.findings import write_parameters
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.window import WindowTask
from hybridcast.training.curves import METRICS
from hybridcast.training.hardware import without_subnormals
from hybridcast.training.last_checkpoint import resume_point
from hybridcast.training.preparation import make_task, read_data
from hybridcast.training.ranks import find_ranks
from hybridcast.training.tracking import Tracker
from hybridcast.training.trainer import build_trainer, check_keys, fit


@dataclass(frozen=True)
class Result:
    task: Task
    scores: pd.DataFrame
    validation_score: float
    evaluation: Evaluation | SampleEvaluation
    report: Path | None


@without_subnormals()
def train(settings: Settings, folder: Path) -> Result | None:
    """Every rank calls this. The leader alone writes files, scores each window once, and has a result."""
    ranks, record = find_ranks(settings.trainer), Record.read(folder)
    last = resume_point(folder) if settings.resume else None
    check_keys(settings.trainer)
    datamodule = read_data(settings.model_copy(update={"resume": None}))
    task = make_task(datamodule)
    fingerprint = datamodule.fingerprint()
    if last and not same_data(fingerprint, record.data_fingerprint):
        raise UserError(
            f"The data has changed since the run in {folder} began. Give the files as they were with data.path, or "
            f"start a new run from its weights with init_from={folder}."
        )
    record.data_fingerprint, tracker = fingerprint, Tracker()
    trainer = build_trainer(task, datamodule, folder, ranks, tracker)
    if not ranks.leads:
        fit(trainer, task, datamodule, last)
        return None
    write_config(task.settings, folder)
    record.write(folder)
    with tracker.open(task.settings, folder, record):
        fit(trainer, task, datamodule, last)
        if not (folder / checkpoint.BEST).exists():  # A limit of 0 steps scores the weights as they start.
            checkpoint.save(task, folder / checkpoint.BEST)
        best = checkpoint.load(folder / checkpoint.BEST, Task).to(trainer.strategy.root_device)
        result = SCORING[type(datamodule)](best, datamodule, folder)
        record.validation_score = result.validation_score
        record.write(folder)
        tracker.results(result.scores, record.validation_score)
    return result


def scored(best: WindowTask, datamodule: WindowDataModule, folder: Path) -> Result:
    if fit_baselines(best, datamodule.store, datamodule.windows):
        checkpoint.save(best, folder / checkpoint.BEST)
    evaluation, store, windows = Evaluation(best.settings.report), datamodule.store, datamodule.windows
    scores = pd.concat(
        [score(best, store, windows["val"], "val"), evaluation.score(best, store, windows["test"], "test")]
    )
    write_csv([scores], folder / SCORES)
    write_parameters(best, folder)
    return Result(best, scores, validation_score(scores), evaluation, evaluation.write(folder, folder / METRICS))


def scored_samples(best: SampleTask, datamodule: SampleDataModule, folder: Path) -> Result:
    evaluation = SampleEvaluation(best.settings.report)
    scores = pd.concat(
        [
            sample_metrics.SampleMetrics(best, datamodule.splits["val"], "val").rows(),
            evaluation.score(best, datamodule.splits["test"], "test"),
        ]
    )
    write_csv([scores], folder / SCORES)
    return Result(
        best, scores, sample_metrics.validation_score(scores), evaluation, evaluation.write(folder, folder / METRICS)
    )


SCORING: dict[type, Callable[..., Result]] = {WindowDataModule: scored, SampleDataModule: scored_samples}
