"""One run, from settings to a folder with checkpoints and scores."""

from dataclasses import dataclass
from pathlib import Path

import lightning
import pandas as pd
import torch

from hybridcast import checkpoint
from hybridcast.data.cache import cached_archive
from hybridcast.data.datamodule import DataModule
from hybridcast.data.description import Description
from hybridcast.data.notices import announce
from hybridcast.data.sources import Source
from hybridcast.errors import UserError
from hybridcast.hybrid.findings import write_parameters
from hybridcast.report.review import Review
from hybridcast.scores.gaussian import fit_spread
from hybridcast.scores.scoring import score
from hybridcast.scores.table import SCORES, validation_score
from hybridcast.scores.verdict import Verdict
from hybridcast.settings import Settings
from hybridcast.spreadsheet import write_csv
from hybridcast.tasks.choice import build_task, check_network, checked_model
from hybridcast.tasks.task import Task
from hybridcast.training.curves import METRICS
from hybridcast.training.fine_tuning import Parent, freeze
from hybridcast.training.hardware import without_subnormals
from hybridcast.training.ranks import find_ranks
from hybridcast.training.record import Record, write_config
from hybridcast.training.signals import stoppable
from hybridcast.training.tracking import Tracker
from hybridcast.training.trainer import build_trainer, check_keys


@dataclass(frozen=True)
class Result:
    task: Task
    scores: pd.DataFrame
    verdict: Verdict
    report: Path | None


def prepare(settings: Settings) -> tuple[Task, DataModule]:
    # What can be refused without the data is refused before it is read.
    check_keys(settings.trainer)
    settings = checked_model(settings)
    parent = Parent(settings.init_from, settings.trust_checkpoint) if settings.init_from else None
    source = Source(parent.reordered(settings.data) if parent else settings.data)
    settings = settings.model_copy(update={"data": source.located()})
    archive = cached_archive(source, settings.data, lambda shape: check_network(settings, shape))
    announce(archive, archive.index.roles.names)
    description = Description.of(archive, settings.data)
    lightning.seed_everything(settings.seed, verbose=False)
    task = build_task(parent.adapted(description, settings.data) if parent else description, settings)
    task.check(archive, training=True)
    freeze(task, settings.freeze, parent.initialise(task) if parent else set(task.network.state_dict()))
    return task, DataModule(archive, task.description, settings.data, task.reach, settings.seed)


@without_subnormals()
def train(settings: Settings, folder: Path) -> Result | None:
    """Every rank calls this. The leader alone writes files, scores each window once, and has a result."""
    ranks, record = find_ranks(settings.trainer), Record.read(folder)
    last = folder / checkpoint.LAST if settings.resume and (folder / checkpoint.LAST).exists() else None
    if settings.resume and not last and (folder / SCORES).exists():
        raise UserError(f"The run in {folder} has finished and has no {checkpoint.LAST}. Use init_from={folder}.")
    task, datamodule = prepare(settings.model_copy(update={"resume": None}))
    fingerprint = datamodule.fingerprint()
    if last and fingerprint != record.data_fingerprint:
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
        result = scored(task, datamodule, folder, trainer)
        record.validation_score = validation_score(result.scores)
        record.write(folder)
        tracker.results(result.scores, record.validation_score)
    return result


def fit(trainer: lightning.Trainer, task: Task, datamodule: DataModule, last: Path | None) -> None:
    with stoppable(deferring=True):
        trainer.fit(task, datamodule=datamodule, ckpt_path=last)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def scored(task: Task, datamodule: DataModule, folder: Path, trainer: lightning.Trainer) -> Result:
    if not (folder / checkpoint.BEST).exists():  # A limit of 0 steps scores the weights as they start.
        checkpoint.save(task, folder / checkpoint.BEST)
    best = checkpoint.load(folder / checkpoint.BEST, trust=True).to(trainer.strategy.root_device)
    if best.draws:
        fit_spread(best, datamodule.archive, datamodule.windows["val"])
        checkpoint.save(best, folder / checkpoint.BEST)
    review, archive, windows = Review(task.settings.report), datamodule.archive, datamodule.windows
    scores = pd.concat(
        [score(best, archive, windows["val"], "val"), review.score(best, archive, windows["test"], "test")]
    )
    write_csv([scores], folder / SCORES)
    write_parameters(best, folder)
    return Result(best, scores, review.verdict, review.write(folder, folder / METRICS))
