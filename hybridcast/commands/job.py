"""One start of a run, new or resumed: its settings, the lock on its folder, its processes and its end."""

import logging
import os
import shutil
import subprocess
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hybridcast.commands.blend import drop_budgets, with_networks
from hybridcast.commands.composition import COMMAND, config_flags, fresh, resolved
from hybridcast.commands.inheritance import DEFAULT_DATA, DEFAULT_MODEL, with_parents_architecture
from hybridcast.commands.overrides import as_typed, in_sections, key_of, pasteable, set_value, value_at
from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.data_settings import TABLE_SOURCES
from hybridcast.core.errors import UserError
from hybridcast.core.leases import leasing
from hybridcast.core.record import (
    CONFIG,
    ERROR,
    FOLDS,
    NETWORKS,
    RECORD,
    REFIT,
    Record,
    is_run,
    read_config,
    this_attempt,
    whole_run,
    write_config,
)
from hybridcast.core.registry import Trust
from hybridcast.core.settings import AUTO, LIMITS, Settings, parse
from hybridcast.core.signals import TIME_LIMIT, Stopped, stoppable
from hybridcast.core.terminal import shown
from hybridcast.core.writing import write_text
from hybridcast.training.processes import Crash, in_processes
from hybridcast.training.ranks import find_ranks, note_idle_tasks, restarts, slurm_job

log = logging.getLogger(__name__)
LOCK = ".lock"
RESULTS = ("model.ckpt", "last.ckpt", "scores.csv")
OTHER_OUTPUTS = (CONFIG, "metrics.csv", "parameters.csv", "report.html")
# A job that was just killed may hold the lock a moment longer.
LOCK_SECONDS = 3
HARDWARE = [f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "strategy")]
BUDGET = [f"trainer.{key}" for key in LIMITS]
CHANGED_TOGETHER = {"trainer": HARDWARE} | dict.fromkeys(BUDGET, BUDGET)
# A resumed run may change these keys, except for the FIXED ones, which decide the samples that each step sees.
CHANGEABLE = (
    *("trainer", "logger", "early_stopping", "compile", "checkpoint_minutes", "rivals", "report", "trust_checkpoint"),
    *(f"data.{key}" for key in CACHE_KEYS),
    *("data.path", "data.workers", "data.split.refit", "physics.intervals"),
)
FIXED = ("trainer.accumulate_grad_batches", "trainer.limit_train_batches", "trainer.overfit_batches")


@dataclass(frozen=True)
class Job:
    """A run that is about to start. In a sweep, it has the sweep's name and its own number."""

    settings: Settings
    folder: Path
    overrides: list[str]
    sweep: str | None
    number: int | None
    trust: Trust
    flags: tuple[str, ...] = ()  # The flags by which Hydra found the config.

    @classmethod
    def of(cls, config: DictConfig) -> "Job":
        """Return the job that Hydra has composed, or the earlier one that it resumes."""
        hydra, composed = HydraConfig.get(), resolved(config)
        folder, overrides = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
        sweep = Path(hydra.sweep.dir).absolute().name if hydra.mode == RunMode.MULTIRUN else None
        number = hydra.job.num if sweep else None
        named = bool(sweep) or "hydra.run.dir" in map(key_of, hydra.overrides.hydra)
        trust, flags = Trust.of_command(composed), tuple(config_flags())
        if composed.get("resume"):
            earlier: Path | None = folder_to_resume(composed["resume"], folder if named and not sweep else None)
        else:  # A folder's default name holds the time, which differs after a requeue.
            earlier = folder_before_requeue([folder] if named else sorted(folder.parent.glob("*")), overrides)
        if earlier:
            return cls(resumed_settings(earlier, composed, overrides), earlier, overrides, sweep, number, trust, flags)
        values = with_parents_architecture(composed, overrides, hydra) if composed.get("init_from") else composed
        if value_at(values, "model.kind") == AUTO and value_at(values, "data.source") not in TABLE_SOURCES:
            values = with_networks(values, overrides, hydra.job.config_name)
        elif not any(key_of(word).startswith("model.networks") for word in overrides):
            values["model"].pop("networks", None)  # An experiment's blend gives way to the model that is typed.
        settings = parse(Settings, values)
        name = folder.name
        for key, default in (("model.kind", DEFAULT_MODEL), ("data.source", DEFAULT_DATA)):
            if value_at(values, key) != value_at(composed, key):
                # Hydra has named the folder after the default presets. A user's own kind may have a colon.
                name = name.replace(default, value_at(values, key).replace(":", "."), 1)
        if not named and name != folder.name:
            folder = Path(fresh(str(folder.with_name(name))))
        return cls(settings, folder, overrides, sweep, number, trust, flags)

    def attempt(self, work: Callable[[Settings, Path], float], isolated: bool) -> float:
        """Do the `work` on every rank. If `isolated`, even a single rank gets a process of its own."""
        ranks = find_ranks(self.settings.trainer)
        note_idle_tasks(ranks)
        run = partial(self.trust.call, work, self.settings, self.folder)
        with stoppable(), leasing(), removed_if_empty(self.folder):
            try:
                self.refuse_to_overwrite(ranks.leads)
                if not ranks.leads:
                    return run()
                with self.locked_folder(ranks.total):
                    if isolated or (ranks.total > 1 and ranks.started_by is None):
                        return in_processes(run, ranks.per_node)
                    return run()
            except Stopped as stop:
                if not ranks.leads:  # A failing task would have srun kill the leader before it has finished.
                    raise SystemExit(0) from None
                self.after_stop(stop)
                raise

    def refuse_to_overwrite(self, leads: bool) -> None:
        if self.settings.resume:
            return
        if holds_results(self.folder):
            key = "hydra.sweep.dir" if self.sweep else "hydra.run.dir"
            raise UserError(
                f"{shown(self.folder)} already holds a run, which a new one would overwrite. Choose another {key}, "
                f"or go on with that run: {pasteable('hybridcast', 'train', f'resume={shown(self.folder)}')}"
            )
        existing = [self.folder / name for name in OTHER_OUTPUTS if (self.folder / name).exists()]
        if existing and leads and not (self.folder / RECORD).exists():
            raise UserError(f"A run would overwrite {shown(existing[0])}. Choose another hydra.run.dir.")

    @contextmanager
    def locked_folder(self, ranks: int) -> Iterator[None]:
        """Lock the folder and write the record at once, so that a run can be resumed however early it is killed."""
        folder = self.folder
        lock = FileLock(folder / LOCK, timeout=LOCK_SECONDS)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is training in {shown(folder)}. Stop it, or let it finish.") from None
        except OSError as error:
            raise unwritable(folder, error) from error
        try:
            for draft in folder.glob(".*.partial"):
                shutil.rmtree(draft, ignore_errors=True)
            self.write_record(ranks)
            yield
        except Exception as error:
            if self.sweep:
                write_error(error, folder)
            elif not self.settings.resume and not Record.read(folder).data_fingerprint:  # A refused run leaves nothing.
                for name in (CONFIG, RECORD):
                    (folder / name).unlink(missing_ok=True)
            raise
        finally:
            with suppress(OSError):
                (folder / LOCK).unlink()
            lock.release()

    def write_record(self, ranks: int) -> None:
        if self.settings.resume:
            record = Record.read(self.folder)
        else:
            record = Record(seed=self.settings.seed, overrides=self.overrides, sweep=self.sweep)
        record.arguments = self.arguments(record)
        command = os.environ.get(COMMAND) or pasteable("hybridcast", "train", *self.overrides)
        record.attempts.append(this_attempt(command, ranks, slurm_job()))
        record.write(self.folder)
        if not self.settings.resume:
            write_config(self.settings, self.folder)
        (self.folder / ERROR).unlink(missing_ok=True)

    def arguments(self, record: Record) -> list[str]:
        """Return the words that would start this run anew. Changes made on resuming replace the original words."""
        if not self.settings.resume:
            return [*self.flags, *map(as_typed, self.overrides)]
        changes = [as_typed(word) for word in self.overrides if word not in record.overrides]
        changes = [word for word in changes if in_sections(key_of(word), CHANGEABLE)]
        replaced = {each for key in map(key_of, changes) for each in (key, *CHANGED_TOGETHER.get(key, ()))}
        return [*(word for word in record.arguments or record.overrides if key_of(word) not in replaced), *changes]

    def after_stop(self, stop: Stopped) -> None:
        """Say how to resume the run, and requeue it if SLURM's time limit stopped it."""
        words = ["hybridcast", "train", f"resume={shown(whole_run(self.folder))}"]
        if self.trust.used or self.trust.stored:
            words.append("trust_checkpoint=true")
        log.info(f"Stopped by {stop.signal.name}. To go on from the last checkpoint:\n  {pasteable(*words)}")
        if stop.signal in TIME_LIMIT and (job := slurm_job()):
            requeue(job, HydraConfig.get().launcher.get("max_num_timeout"))


def folder_to_resume(resume: object, run_dir: Path | None) -> Path:
    """Return the run's folder that `resume` names. A `run_dir` that the user gave must be the same."""
    path = Path(str(resume)).expanduser().absolute()
    folder = whole_run(path.parent if path.is_file() else path)
    if not is_run(folder):
        sweep = next(folder.glob(f"*/{RECORD}"), None)
        hint = f"Of a sweep, name one run, such as {sweep.parent}." if sweep else "To start a new run, leave it out."
        raise UserError(f"resume={resume} is not a run's folder: it lacks {RECORD} or {CONFIG}. {hint}")
    if run_dir and run_dir.resolve() != folder.resolve():
        raise UserError(f"A resumed run goes on in its own folder, {folder}. Leave out hydra.run.dir.")
    return folder


def resumed_settings(folder: Path, composed: dict[str, Any], overrides: list[str]) -> Settings:
    """Return a run's stored settings, with the overrides. These must be changeable, or repeat its first command."""
    record, stored = Record.read(folder), read_config(folder)
    if record.attempts:  # A run that died early has not yet stored its paths as absolute ones.
        anchor_paths(stored, Path(record.attempts[0].directory))
    config = deepcopy(stored)
    for word in overrides:
        key = key_of(word)
        if key == "resume" or word in record.overrides:
            continue
        if key not in FIXED and in_sections(key, CHANGEABLE):
            for changed in CHANGED_TOGETHER.get(key, [key]):
                set_value(config, changed, value_at(composed, changed))
            drop_budgets(config, key)
        elif value_at(composed, key) != value_at(stored, key):
            raise UserError(
                f"{word} would make another run of the one in {folder}. Leave it out, or start a new run from that "
                f"one's weights with {pasteable(f'init_from={folder}')}."
            )
    return parse(Settings, config | {"resume": str(folder)})


def anchor_paths(config: dict[str, Any], directory: Path) -> None:
    def anchored(path: str) -> str:
        return path if "://" in path or path.startswith(("/", "~")) else str(directory / path)

    data = config["data"]
    for section in filter(None, (data, data.get("forecasts"), data.get("series"))):
        section["path"] = [anchored(path) for path in section.get("path") or []]
    if config.get("init_from"):
        config["init_from"] = anchored(config["init_from"])


def folder_before_requeue(folders: list[Path], overrides: list[str]) -> Path | None:
    """Return the one of `folders` in which this SLURM job ran the same command before it was requeued."""
    if not restarts():
        return None
    for folder in folders:
        record = Record.read(folder) if (folder / CONFIG).is_file() else Record()
        if record.overrides == overrides and any(attempt.slurm_job == slurm_job() for attempt in record.attempts):
            return folder
    return None


@contextmanager
def removed_if_empty(folder: Path) -> Iterator[None]:
    """Remove the folder after the block if it is empty, as that of a refused run is."""
    try:
        yield
    finally:
        with suppress(OSError):
            folder.rmdir()


def holds_results(folder: Path) -> bool:
    """Tell whether the folder has a checkpoint or scores, or whether a network, a fold or a refit in it has."""
    parts = [each.parent for name in (f"{NETWORKS}/*", f"{FOLDS}/*", REFIT) for each in folder.glob(f"{name}/{RECORD}")]
    return any((folder / name).exists() for name in RESULTS) or any(map(holds_results, parts))


def unwritable(folder: Path | str, error: OSError) -> UserError:
    return UserError(
        f"Could not write in {folder}: {error.strerror}. Free some space, or choose a folder that you can write to "
        "with hydra.run.dir or, for a sweep, hydra.sweep.dir."
    )


def requeue(job: str, limit: int | None) -> None:
    if limit is not None and restarts() >= limit:
        raise UserError(f"The time limit came again after hydra.launcher.max_num_timeout={limit} requeues.")
    log.info(f"The time limit is near: requeueing SLURM job {job}, which will go on by itself.")
    done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"SLURM would not requeue job {job}: {done.stderr.strip()}. Resume it as shown above.")


def error_text(error: BaseException) -> str:
    """Return the message of a user's mistake, and the traceback of any other error."""
    return str(error) if isinstance(error, UserError | Crash) else "".join(traceback.format_exception(error))


def write_error(error: Exception, folder: Path) -> None:
    with suppress(UserError):  # The error may be that nothing can be written.
        write_text(error_text(error).strip() + "\n", folder / ERROR)
