"""`hybridcast train`."""

import errno
import logging
import sys
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hybridcast.commands.composition import launch
from hybridcast.commands.job import Job, error_text, removed_if_empty, unwritable, write_error
from hybridcast.commands.overrides import as_typed, pasteable
from hybridcast.commands.stages import CONCLUSION, stages_of, submitted_stage
from hybridcast.commands.table_advice import leading_to_tables
from hybridcast.core.registry import Trust
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import console

log = logging.getLogger(__name__)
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
            single = Job.of(config)
            with leading_to_tables("train", list(map(as_typed, single.overrides)), single.settings.data):
                return run(single, isolated=False)
        words = map(as_typed, hydra.overrides.task)
        log.info(f"\nRun {hydra.job.num}: {pasteable(*words)}")
        try:
            return run(Job.of(config), isolated=hydra.runtime.choices["hydra/launcher"] == "basic")
        except Exception as error:  # Hydra would keep quiet about it until the sweep has ended.
            console(stderr=True).print(f"Run {hydra.job.num} failed: {error_text(error)}")
            if not any(folder.glob("*")):
                write_error(error, folder)
            raise


def run(job: Job, isolated: bool) -> float:
    """Go through the job's stages, or do only the one that this process was submitted for."""
    stages, stage = stages_of(job, isolated), submitted_stage.get()
    if stage is None:
        return stages.run()
    return stages.conclude() if stage == CONCLUSION else stages.train(stage)
