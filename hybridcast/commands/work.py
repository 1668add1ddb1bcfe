"""What each rank of a job does, and what the leader then prints: training a run or a fold, refitting, or pooling.

Each function returns the validation score, or NaN on a rank that doesn't lead. They import torch late, so that a
mistyped key is answered at once.
"""

import logging
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from hybridcast.commands.overrides import pasteable, path_word
from hybridcast.core.errors import TRAINING_ADVICE, explaining_memory
from hybridcast.core.record import PREDICTIONS, ROW_PREDICTIONS, Record
from hybridcast.core.registry import present_trust
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import console, show_notices, shown
from hybridcast.core.writing import SCORES
from hybridcast.evaluation.notices import gathering_notices
from hybridcast.training.ranks import find_ranks

if TYPE_CHECKING:
    from hybridcast.tasks.base import Task
    from hybridcast.training.run import Result

MAX_PATHS = 3


def start_rank(settings: Settings) -> bool:
    """Show the notices of the leader alone, and return whether this rank is the leader."""
    show_notices()
    if not (leads := find_ranks(settings.trainer).leads):
        logging.getLogger("hybridcast").setLevel(logging.ERROR)
    return leads


@explaining_memory(TRAINING_ADVICE)
def train_run(settings: Settings, folder: Path) -> float:
    from hybridcast.evaluation.parameters import print_parameters
    from hybridcast.training.run import Scoring, train

    start_rank(settings)
    with gathering_notices():
        result = train(settings, folder, Scoring())
    if result is None:
        return math.nan
    result.evaluation.show()
    print_parameters(result.task)
    point_to_report(result)
    folder = shown(folder)
    console().print(
        f"\nThe run is in {folder}{os.sep}. Next, predict with it:\n  {predict_command(result.task, folder)}"
    )
    return result.validation_score


@explaining_memory(TRAINING_ADVICE)
def train_fold(settings: Settings, folder: Path) -> float:
    from hybridcast.training.run import Scoring, train

    start_rank(settings)
    result = train(settings, folder, Scoring())
    return math.nan if result is None else result.validation_score


@explaining_memory(TRAINING_ADVICE)
def train_refit(scored: list[Path], settings: Settings, folder: Path) -> float:
    from hybridcast.tasks import checkpoint
    from hybridcast.tasks.base import Task
    from hybridcast.training.refit import Refitting
    from hybridcast.training.run import train

    leads = start_rank(settings)
    train(settings, folder, Refitting(scored))
    if not leads:
        return math.nan
    command = predict_command(checkpoint.load(folder / checkpoint.BEST, Task), shown(folder))
    console().print(f"\nThe refit is in {shown(folder)}{os.sep}. It has no scores of its own. To predict:\n  {command}")
    return Record.read(folder).validation_score or 0.0


@explaining_memory(TRAINING_ADVICE)
def pool(folds: list[Path], settings: Settings, folder: Path) -> float:
    from hybridcast.data.screening import recorded_warnings
    from hybridcast.training.pooling import pool_folds
    from hybridcast.training.table_pooling import pool_table_folds

    if not start_rank(settings):
        return math.nan
    with recorded_warnings(), gathering_notices():  # Most notices come once for each fold.
        result = (pool_table_folds if settings.data.is_table else pool_folds)(settings, folder, folds)
    result.evaluation.show()
    point_to_report(result)
    files = " and ".join(name for name in (SCORES, PREDICTIONS, ROW_PREDICTIONS) if (folder / name).exists())
    console().print(f"\nThe run is in {shown(folder)}{os.sep}, with the out-of-fold {files}.")
    if not settings.data.split.refit:
        again = pasteable("hybridcast", "train", f"resume={shown(folder)}", "data.split.refit=true")
        console().print(f"For one model to predict with, train on all the data:\n  {again}")
    return result.validation_score


def point_to_report(result: "Result") -> None:
    if result.report:
        console().print(f"\nOpen {shown(result.report)} in a browser for the figures.")


def predict_command(task: "Task", folder: Path) -> str:
    """Return a predict command that works for this run."""
    from hybridcast.data.samples import SampleInfo

    info, paths = task.info, task.settings.data.path
    words = ["hybridcast", "predict", f"checkpoint={folder / 'model.ckpt'}"]
    if 0 < len(paths) <= MAX_PATHS:  # Without data.path, predict reads the files of training.
        words.append(f"data.path={paths[0]}" if len(paths) == 1 else path_word(paths))
    samples = isinstance(info, SampleInfo) or task.settings.data.is_table
    if not samples and (info.roles.forcings or info.window.boundary) and info.window.horizon:
        # Beyond the end of these files there are no forcings to forecast from.
        test = info.segments_of("test")
        first, last = min(each.first for each in test), max(each.last for each in test)
        words.append(f"starts=[{info.time_axis.format(first)},{info.time_axis.format(last)}]")
    if present_trust().needed_for_loading:
        words.append("trust_checkpoint=true")
    name = "filled.nc" if task.settings.data.gaps else "forecast.nc"
    return pasteable(*words, f"output={folder / ('predictions.csv' if samples else name)}")
