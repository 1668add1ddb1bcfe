"""From a run's settings to its task and its datamodule."""

import logging
from dataclasses import replace

import lightning
import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import HYBRID, LossSettings, Settings
from hybridcast.data.sample_datamodule import SampleDataModule
from hybridcast.data.sample_sources import SampleSource
from hybridcast.data.tokenizer import require_extra
from hybridcast.io.collection import split
from hybridcast.tasks.networks import SUITS, NetworkFactory
from hybridcast.tasks.sample_info import SampleInfo
from hybridcast.tasks.samples import TASKS, SampleTask
from hybridcast.training.fine_tuning import Parent, freeze

log = logging.getLogger(__name__)


def check_settings(settings: Settings) -> None:
    source, layout_type = settings.data.source, TASKS[settings.data.source].layout_type
    if settings.model.kind == HYBRID or settings.physics.kind:
        raise UserError(f"A process model takes site series. With data={source}, use {SUITS[layout_type][1]}.")
    NetworkFactory(settings.model).require(layout_type)
    if settings.model.members > 1 or settings.loss != LossSettings():
        raise UserError(f"data={source} trains one model on the cross-entropy. Leave model.members and loss.* out.")
    if source != "images":
        require_extra()


def prepare(settings: Settings) -> tuple[SampleTask, SampleDataModule]:
    check_settings(settings)
    kind, source = TASKS[settings.data.source], SampleSource(settings.data)
    parent = Parent(settings, kind) if settings.init_from else None
    known = parent and parent.task.info
    splits = split(source.for_training(known.bands.shape if known and known.bands else None), source.classifies)
    if source.classifies and len(classes := set(splits["train"].labels)) < 2:
        raise UserError(f"Training has only the class {listing(classes)}. Its groups must hold two or more.")
    info = SampleInfo.of(splits, source)
    log.info(f"Samples: {listing(f'{size:,} {name}' for name, size in info.sizes.items())}")
    if known:  # Weights mean something only with the scaling and the tokens that they were trained with.
        info = replace(info, bands=known.bands, tokenizer=known.tokenizer)
        if parent and np.isin(info.held_out, known.trained).any():
            log.warning(f"{parent.path} was trained on part of this run's test split, so the test scores will flatter.")
    lightning.seed_everything(settings.seed, verbose=False)
    task = kind(info, settings.model_copy(update={"data": source.data}))
    if info.tokenizer is not None:
        task.tokenizer.warn_of_cuts(splits["train"].names)
    fresh = set(task.network.state_dict())
    if parent and known:
        fresh = parent.copy_into(task, lambda name: known.classes == info.classes or not name.startswith("head."))
    freeze(task, settings.freeze, fresh)
    splits = {name: info.known(part) for name, part in splits.items()}
    return task, SampleDataModule(splits, task.without_network().examples, settings)
