"""One run, from settings to a folder with checkpoints and scores."""

from dataclasses import dataclass
from pathlib import Path

import lightning
import pandas as pd
import yaml

from hybridcast import checkpoint
from hybridcast.atomic import atomically
from hybridcast.data.cache import cached_archive
from hybridcast.data.datamodule import DataModule
from hybridcast.data.description import Description
from hybridcast.data.notices import announce
from hybridcast.data.sources import Source
from hybridcast.errors import UserError
from hybridcast.hybrid.findings import write_parameters
from hybridcast.scores.gaussian import fit_spread
from hybridcast.scores.scoring import score
from hybridcast.scores.table import SCORES
from hybridcast.settings import Settings
from hybridcast.spreadsheet import write_csv
from hybridcast.tasks.choice import build_task, checked_model
from hybridcast.tasks.maps import check_network
from hybridcast.tasks.task import Task
from hybridcast.training.fine_tuning import Parent, freeze
from hybridcast.training.hardware import without_subnormals
from hybridcast.training.trainer import build_trainer, check_keys

CONFIG = "config.yaml"


@dataclass(frozen=True)
class Result:
    task: Task
    scores: pd.DataFrame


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
def train(settings: Settings, folder: Path) -> Result:
    if any((folder / name).exists() for name in (checkpoint.BEST, checkpoint.LAST, SCORES)):
        raise UserError(f"{folder} already holds a run, which a new one would overwrite. Choose another hydra.run.dir.")
    task, datamodule = prepare(settings)
    trainer = build_trainer(task, datamodule, folder)
    with atomically(folder / CONFIG) as draft:
        config = task.settings.model_dump(mode="json")
        draft.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")
    trainer.fit(task, datamodule=datamodule)
    if not (folder / checkpoint.BEST).exists():  # A limit of 0 steps scores the weights as they start.
        checkpoint.save(task, folder / checkpoint.BEST)
    best = checkpoint.load(folder / checkpoint.BEST, trust=True).to(trainer.strategy.root_device)
    if best.draws:
        fit_spread(best, datamodule.archive, datamodule.windows["val"])
        checkpoint.save(best, folder / checkpoint.BEST)
    scores = pd.concat([score(best, datamodule.archive, datamodule.windows[split], split) for split in ("val", "test")])
    write_csv([scores], folder / SCORES)
    write_parameters(best, folder)
    return Result(best, scores)
