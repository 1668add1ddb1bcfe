"""`hybridcast train`."""

import errno
import logging
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hybridcast.commands.composition import launch
from hybridcast.commands.job import Job, error_text, removed_if_empty, unwritable, write_error
from hybridcast.commands.overrides import as_typed, pasteable, quoted
from hybridcast.core.errors import TRAINING_ADVICE, explaining_memory
from hybridcast.core.registry import Trust, present_trust
from hybridcast.core.settings import Settings
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import console, show_notices, shown
from hybridcast.evaluation.notices import gathering_notices
from hybridcast.training.ranks import find_ranks

if TYPE_CHECKING:
    from hybridcast.tasks.base import Task

log = logging.getLogger(__name__)
MAX_PATHS = 3
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR, errno.EEXIST)


def main(words: list[str]) -> Trust:
    try:
        return launch("train", words, job)
    except Stopped as stop:
        sys.exit(128 + stop.signal)
    except OSError as error:
        if error.errno not in UNWRITABLE:
            raise
        raise unwritable(error.filename or "the run's folder", error) from error


def job(config: DictConfig) -> float:
    """Train one run, and return its validation score for a sweeper to minimise."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    with removed_if_empty(folder):  # Hydra has made it, even for a run that is resumed in another.
        if hydra.mode != RunMode.MULTIRUN:
            return Job.of(config).attempt(run_rank, isolated=False)
        words = map(as_typed, hydra.overrides.task)
        log.info(f"\nRun {hydra.job.num}: {pasteable(*words)}")
        try:
            return Job.of(config).attempt(run_rank, isolated=hydra.runtime.choices["hydra/launcher"] == "basic")
        except Exception as error:  # Hydra would keep quiet about it until the sweep has ended.
            console(stderr=True).print(f"Run {hydra.job.num} failed: {error_text(error)}")
            if not any(folder.glob("*")):
                write_error(error, folder)
            raise


@explaining_memory(TRAINING_ADVICE)
def run_rank(settings: Settings, folder: Path) -> float:
    """Train as one of the ranks. The leader prints the results and returns the validation score."""
    from hybridcast.tasks.hybrid.parameters import print_parameters
    from hybridcast.training.run import train

    show_notices()
    if not find_ranks(settings.trainer).leads:
        logging.getLogger("hybridcast").setLevel(logging.ERROR)
    with gathering_notices():
        result = train(settings, folder)
    if result is None:
        return math.nan
    result.evaluation.show()
    print_parameters(result.task)
    if result.report:
        console().print(f"\nOpen {shown(result.report)} in a browser for the figures.")
    folder = shown(folder)
    console().print(
        f"\nThe run is in {folder}{os.sep}. Next, predict with it:\n  {predict_command(result.task, folder)}"
    )
    return result.validation_score


def predict_command(task: "Task", folder: Path) -> str:
    """Return a predict command that works for this run."""
    from hybridcast.data.samples import SampleInfo

    info, paths = task.info, task.settings.data.path
    words = ["hybridcast", "predict", f"checkpoint={folder / 'model.ckpt'}"]
    if 0 < len(paths) <= MAX_PATHS:  # Without data.path, predict reads the files of training.
        words.append(f"data.path={paths[0]}" if len(paths) == 1 else f"data.path=[{','.join(map(quoted, paths))}]")
    samples = isinstance(info, SampleInfo)
    if not samples and (info.roles.forcings or info.window.boundary) and info.window.horizon:
        # Beyond the end of these files there are no forcings to forecast from.
        test = info.segments_of("test")
        first, last = min(each.first for each in test), max(each.last for each in test)
        words.append(f"starts=[{info.time_axis.format(first)},{info.time_axis.format(last)}]")
    if present_trust().needed_for_loading:
        words.append("trust_checkpoint=true")
    return pasteable(*words, f"output={folder / ('predictions.csv' if samples else 'forecast.nc')}")
