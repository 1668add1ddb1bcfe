"""One start of a run: claiming its folder, starting its processes, and ending well however it ends."""

import logging
import os
import shutil
import subprocess
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hybridcast.commands.composition import COMMAND, fresh, resolved
from hybridcast.commands.inheritance import DEFAULT_MODEL, with_parents_architecture
from hybridcast.commands.overrides import key_of, pasteable
from hybridcast.commands.resume import before_requeue, resumed, run_folder, value_at
from hybridcast.core.errors import UserError
from hybridcast.core.record import CONFIG, ERROR, RECORD, Record, this_attempt, write_config
from hybridcast.core.registry import Trust
from hybridcast.core.settings import Settings, parse
from hybridcast.core.signals import TIME_LIMIT, Stopped, stoppable
from hybridcast.core.terminal import shown
from hybridcast.core.writing import write_text
from hybridcast.training.processes import Crash, in_processes
from hybridcast.training.ranks import Ranks, find_ranks, note_idle_tasks, restarts, slurm_job

log = logging.getLogger(__name__)
LOCK = ".lock"
RESULTS = ("model.ckpt", "last.ckpt", "scores.csv")
OTHER_OUTPUTS = (CONFIG, "metrics.csv", "parameters.csv", "report.html")
# A job that was just killed may hold the lock a moment longer.
LOCK_SECONDS = 3


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: Path
    overrides: list[str]
    sweep: str | None
    number: int | None  # Its place in the sweep.
    trust: Trust

    @classmethod
    def of(cls, config: DictConfig) -> "Job":
        """The job that Hydra has composed, or the earlier one that it goes on with."""
        hydra, composed = HydraConfig.get(), resolved(config)
        folder, overrides = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
        sweep = Path(hydra.sweep.dir).absolute().name if hydra.mode == RunMode.MULTIRUN else None
        named = bool(sweep) or "hydra.run.dir" in map(key_of, hydra.overrides.hydra)
        number, trust = hydra.job.num if sweep else None, Trust.of_command(composed)
        if composed.get("resume"):
            earlier = run_folder(composed["resume"])
            if named and not sweep and earlier.resolve() != folder.resolve():
                raise UserError(f"A resumed run goes on in its own folder, {earlier}. Leave out hydra.run.dir.")
        # The usual name tells the time, which is another after a requeue.
        elif found := before_requeue([folder] if named else sorted(folder.parent.glob("*")), overrides):
            earlier = found
        else:
            values = with_parents_architecture(composed, overrides, hydra) if composed.get("init_from") else composed
            settings = parse(Settings, values)
            if not named and value_at(composed, "model.kind") != settings.model.kind:
                # Hydra has named the folder after the default model. A kind of one's own may have a colon.
                name = folder.name.replace(DEFAULT_MODEL, settings.model.kind.replace(":", "."), 1)
                folder = Path(fresh(str(folder.with_name(name))))
            return cls(settings, folder, overrides, sweep, number, trust)
        return cls(resumed(earlier, composed, overrides), earlier, overrides, sweep, number, trust)

    def attempt(self, work: Callable[[Settings, Path], float], apart: bool) -> float:
        """With `apart`, even a single rank gets a process of its own."""
        ranks = find_ranks(self.settings.trainer)
        note_idle_tasks(ranks)
        run = partial(self.trust.call, work, self.settings, self.folder)
        with stoppable():
            try:
                self.refuse_to_overwrite(ranks.leads)
                if not ranks.leads:
                    return run()
                with self.claimed(ranks):
                    if apart or (ranks.total > 1 and ranks.started_by is None):
                        return in_processes(run, ranks.per_node)
                    return run()
            except Stopped as stop:
                if not ranks.leads:  # A failing task would have srun kill the leader before it has finished.
                    raise SystemExit(0) from None
                self.after(stop)
                raise
            finally:
                with suppress(OSError):  # A run that was refused leaves no empty folder.
                    self.folder.rmdir()

    def refuse_to_overwrite(self, leads: bool) -> None:
        if self.settings.resume:
            return
        if holds_results(self.folder):
            key = "hydra.sweep.dir" if self.sweep else "hydra.run.dir"
            raise UserError(
                f"{shown(self.folder)} already holds a run, which a new one would overwrite. Choose another {key}, "
                f"or go on with that run: {pasteable('hybridcast', 'train', f'resume={shown(self.folder)}')}"
            )
        for name in OTHER_OUTPUTS if leads and not (self.folder / RECORD).exists() else ():
            if (self.folder / name).exists():
                raise UserError(f"A run would overwrite {shown(self.folder / name)}. Choose another hydra.run.dir.")

    @contextmanager
    def claimed(self, ranks: Ranks) -> Iterator[None]:
        """The folder says what it holds from the start, so that a run can be resumed however early it is killed."""
        folder, lock = self.folder, FileLock(self.folder / LOCK, timeout=LOCK_SECONDS)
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

    def write_record(self, ranks: Ranks) -> None:
        if self.settings.resume:
            record = Record.read(self.folder)
        else:
            record = Record(seed=self.settings.seed, overrides=self.overrides, sweep=self.sweep)
        command = os.environ.get(COMMAND) or pasteable("hybridcast", "train", *self.overrides)
        record.attempts.append(this_attempt(command, ranks.total, slurm_job()))
        record.write(self.folder)
        if not self.settings.resume:
            write_config(self.settings, self.folder)
        (self.folder / ERROR).unlink(missing_ok=True)

    def after(self, stop: Stopped) -> None:
        words = ["hybridcast", "train", f"resume={shown(self.folder)}"]
        if self.trust.used or self.trust.stored:
            words.append("trust_checkpoint=true")
        log.info(f"Stopped by {stop.signal.name}. To go on from the last checkpoint:\n  {pasteable(*words)}")
        if stop.signal in TIME_LIMIT and (job := slurm_job()):
            requeue(job, HydraConfig.get().launcher.get("max_num_timeout"))


def holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in RESULTS)


def unwritable(folder: Path | str, error: OSError) -> UserError:
    return UserError(
        f"Could not write in {folder}: {error.strerror}. Free some space, or choose a folder that you can write to "
        "with hydra.run.dir or, for a sweep, hydra.sweep.dir."
    )


def requeue(job: str, most: int | None) -> None:
    if most is not None and restarts() >= most:
        raise UserError(f"The time limit came again after hydra.launcher.max_num_timeout={most} requeues.")
    log.info(f"The time limit is near: requeueing SLURM job {job}, which will go on by itself.")
    done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"SLURM would not requeue job {job}: {done.stderr.strip()}. Resume it as shown above.")


def error_text(error: BaseException) -> str:
    """A user's mistake as its message, and anything else as its traceback."""
    return str(error) if isinstance(error, UserError | Crash) else "".join(traceback.format_exception(error))


def write_error(error: Exception, folder: Path) -> None:
    with suppress(UserError):  # The error may be that nothing can be written.
        write_text(error_text(error).strip() + "\n", folder / ERROR)
