"""Training and scoring one run, which fills its folder with checkpoints, scores and a report."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from hybridcast.core.errors import UserError
from hybridcast.core.record import Record, same_data, write_config
from hybridcast.core.settings import AUTO, RIVAL_NAMES, Settings
from hybridcast.core.terminal import quietly
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.evaluation.base import Evaluation
from hybridcast.evaluation.sharing import LeaderGone, SharedAmongRanks, Unshared
from hybridcast.evaluation.table import validation_score
from hybridcast.report.evaluation import evaluation_class, write_evaluation
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.rivals.task import WithoutNetwork
from hybridcast.training.blending import Blending
from hybridcast.training.callbacks import METRICS
from hybridcast.training.checkpoints import resume_point
from hybridcast.training.hardware import without_subnormals
from hybridcast.training.loggers import Tracker, tracker_class
from hybridcast.training.parameters import record_parameters
from hybridcast.training.preparation import make_task, read_data
from hybridcast.training.ranks import find_ranks
from hybridcast.training.trainer import build_trainer, check_keys, fit, leave_ranks


@dataclass(frozen=True)
class Result:
    """A finished run's best task, its scores on both held-out splits, and its evaluation on the test split."""

    task: Task
    scores: pd.DataFrame
    validation_score: float
    evaluation: Evaluation
    report: Path | None


class Scoring:
    """The two steps in which an ordinary run differs from a refit: reading the data, and scoring the best weights.

    `Refitting` overrides both steps.
    """

    def read(self, settings: Settings) -> DataModule:
        return read_data(settings.model_copy(update={"resume": None}))

    def conclude(
        self, best: Task, held_out: Task, datamodule: DataModule, tracker: Tracker, step: int, sharing: Unshared
    ) -> Result | None:
        """Evaluate, record the validation score, which marks the run as finished, and log the scores."""
        record_parameters(best, datamodule, tracker.folder, step)
        result = evaluate(best, held_out, datamodule, tracker.folder, sharing)
        tracker.record.validation_score = result.validation_score
        tracker.record.write(tracker.folder)
        tracker.log_scores(result.scores, step)
        return result


@without_subnormals()
def train(settings: Settings, folder: Path, purpose: Scoring) -> Result | None:
    """Train on every rank. The leading rank alone writes files, adds up the scores and returns a result."""
    if settings.model.kind == AUTO and not settings.data.is_table:
        return train_blend(settings, folder, purpose)
    if settings.model.kind in RIVAL_NAMES:
        return train_rival(settings, folder, purpose)
    ranks, record = find_ranks(settings.trainer), Record.read(folder)
    last = resume_point(folder) if settings.resume else None
    if last and settings.data.step:
        data = settings.data.model_copy(update={"coarsen": checkpoint.stored_info(last).coarsening(settings.data)})
        settings = settings.model_copy(update={"data": data})
    check_keys(settings)
    tracker = tracker_class(settings.logger)(settings.logger, folder, record)
    datamodule = purpose.read(settings)
    if isinstance(datamodule, WindowDataModule):
        settle_batch_size(datamodule, last)
    task = make_task(datamodule)
    datamodule.parent = None  # Its weights have been copied, so their memory can be freed.
    record_data(record, datamodule, folder, resumes=last is not None)
    trainer = build_trainer(task, datamodule, folder, ranks)
    if not ranks.leads:
        fit(trainer, task, datamodule, last)
        help_to_score(datamodule, folder, trainer.strategy.root_device)
        leave_ranks()
        return None
    write_config(task.settings, folder)
    record.write(folder)
    with tracker.running(task.settings):
        tracker.attach(trainer)
        fit(trainer, task, datamodule, last)
        sharing = SharedAmongRanks() if ranks.total > 1 else Unshared()
        if not (folder / checkpoint.BEST).exists():  # A limit of 0 steps scores the weights as they start.
            checkpoint.save(task, folder / checkpoint.BEST)
        best = checkpoint.load(folder / checkpoint.BEST, Task).to(trainer.strategy.root_device)
        result = purpose.conclude(best, best, datamodule, tracker, trainer.global_step, sharing)
        sharing.dismiss()
        leave_ranks()
        return result


def settle_batch_size(datamodule: WindowDataModule, last: Path | None) -> None:
    """If the batch size was reduced for very large maps, store it in the settings, so that a resumed run keeps it.

    A `last` checkpoint without a batch size is from release 0.1.0, which used the usual size on any map.
    """
    settings, size, usual = datamodule.settings, datamodule.batch_size, datamodule.usual_batch_size
    if settings.data.batch_size or size == usual:
        return
    if last:
        size = checkpoint.stored_settings(last).data.batch_size or usual
    data = settings.data.model_copy(update={"batch_size": size})
    datamodule.use_settings(settings.model_copy(update={"data": data}))


def help_to_score(datamodule: DataModule, folder: Path, device: torch.device) -> None:
    """On a rank that doesn't lead, predict a share of each split that the leader scores."""
    sharing, best = SharedAmongRanks(), None
    with suppress(LeaderGone), quietly():
        while split := sharing.next_split():
            if best is None:  # The checkpoint is final only once the leader has fitted the baselines.
                best = checkpoint.load(folder / checkpoint.BEST, Task).to(device)
            evaluation_class(best).of_split(best, datamodule, split).contribute(sharing)


def train_rival(settings: Settings, folder: Path, purpose: Scoring) -> Result | None:
    """Fit and score `model=linear` or `model=trees`. A resumed run whose fit was saved is only scored again."""
    if not find_ranks(settings.trainer).leads:
        return None
    record, path = Record.read(folder), folder / checkpoint.BEST
    tracker = tracker_class(settings.logger)(settings.logger, folder, record)
    datamodule = purpose.read(settings)
    task = make_task(datamodule)
    assert isinstance(task, WithoutNetwork)
    record_data(record, datamodule, folder, resumes=path.exists())
    write_config(task.settings, folder)
    record.write(folder)
    with tracker.running(task.settings):
        if not path.exists():
            task.fit(datamodule)
            checkpoint.save(task, path)
        best = checkpoint.load(path, Task)
        return purpose.conclude(best, best, datamodule, tracker, 0, Unshared())


def train_blend(settings: Settings, folder: Path, purpose: Scoring) -> Result | None:
    """Train the networks of `model=auto`, blend them with the rivals, and score the blend."""
    started, ranks, record = time.monotonic(), find_ranks(settings.trainer), Record.read(folder)
    tracker = tracker_class(settings.logger)(settings.logger, folder, record)
    datamodule = purpose.read(settings)
    assert isinstance(datamodule, WindowDataModule)
    blending = Blending(datamodule, folder, bool(settings.resume), started)
    record_data(record, datamodule, folder, resumes=any(run.last for run in blending.runs.values()))
    if not ranks.leads:
        blending.train_networks(ranks, tracker)
        return None
    write_config(blending.settings, folder)
    record.validation_score = None  # A finished run that is resumed is unfinished again.
    record.write(folder)
    with tracker.running(blending.settings):
        *_, trainer = blending.train_networks(ranks, tracker)
        best, held_out = blending.blend(trainer.strategy.root_device)
        return purpose.conclude(best, held_out, datamodule, tracker, trainer.global_step, Unshared())


def record_data(record: Record, datamodule: DataModule, folder: Path, resumes: bool) -> None:
    """Note the data's fingerprint in the record. A run that `resumes` from a checkpoint must have the same data."""
    fingerprint = datamodule.fingerprint()
    if resumes and not same_data(fingerprint, record.data_fingerprint):
        raise UserError(
            f"The data has changed since the run in {folder} began. Give the files as they were with data.path, or "
            f"start a new run from its weights with init_from={folder}."
        )
    record.data_fingerprint = fingerprint


def evaluate(best: Task, held_out: Task, datamodule: DataModule, folder: Path, sharing: Unshared) -> Result:
    """Score `held_out` on validation and `best` on the test split, and write the scores and the report.

    The two tasks differ only for a blend, whose blending weights were fitted on validation.
    """
    kind = evaluation_class(best)
    if kind.fit_baselines(best, datamodule):
        checkpoint.save(best, folder / checkpoint.BEST)
    on_validation, test = kind.of_split(held_out, datamodule, "val"), kind.of_split(best, datamodule, "test")
    sharing.offer(on_validation)
    sharing.offer(test)
    validation = on_validation.score()
    report = write_evaluation(test, folder, best.settings.report, folder / METRICS, validation)
    return Result(best, pd.concat([validation, test.all_scores]), validation_score(validation), test, report)
