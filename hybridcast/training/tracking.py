"""Choosing a run's tracker, and the one for Weights & Biases, which also gets figures and never waits for a login."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
from lightning.pytorch.loggers import WandbLogger
from pydantic import Field

from hybridcast.core.errors import UserError
from hybridcast.core.registry import TARGET, resolve
from hybridcast.core.settings import Names, Section, parse
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import pasteable, shown
from hybridcast.tasks import checkpoint
from hybridcast.training.loggers import LOGGERS, TRACKERS, Tracker, pooled

log = logging.getLogger(__name__)
# Compute nodes often have no way out, which shows only as silence.
CONNECT_SECONDS = 30
# How long uploads may take at a run's end, and after a signal, when SLURM leaves two minutes to save and requeue.
FINISH_SECONDS, STOP_SECONDS = 600, 20


class WandbSettings(Section):
    """The `logger.*` keys of logger=wandb. Runs of version 0.1.0 store them with logger=csv too."""

    kind: str = "csv"
    project: str = "hybridcast"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: Names = Field(default_factory=list)
    offline: bool = False
    artifacts: bool = False


class NoTracker(Tracker):
    """`logger=csv`. The run's folder has everything in any case."""

    @classmethod
    def check(cls, options: dict[str, Any]) -> None:
        parse(WandbSettings, options, "logger.")

    def start(self) -> None:
        pass

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        pass


class StepLogger(WandbLogger):
    """Logs the step as a value, because wandb's own step may never go back, as a resumed run's does."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.experiment.log({**metrics, "step": step})


class WandbTracker(NoTracker):
    """Every attempt at a run has the same id."""

    run: Any = None

    def start(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.run = start_run(parse(WandbSettings, self.options, "logger."), self)
        self.run.define_metric("train/*", step_metric="step")
        self.run.define_metric("val/*", step_metric="step")
        self.logger = StepLogger(experiment=self.run)

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        import wandb

        self.run.summary.update(self.summary(scores))
        figures = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(self.folder.glob("figures/*.png"))}
        self.run.log({"scores": wandb.Table(dataframe=pooled(scores).astype({"lead": float})), **figures})
        if parse(WandbSettings, self.options).artifacts:
            self.run.log_artifact(self.folder / checkpoint.BEST, name=f"model-{self.run.id}", type="model")

    def finish(self, error: BaseException | None) -> None:
        status, seconds = (1 if error else 0), FINISH_SECONDS
        if isinstance(error, Stopped):
            status, seconds = 128 + error.signal, STOP_SECONDS
        if not close(self.run, status, seconds) and self.run:
            sync = pasteable("wandb", "sync", str(shown(Path(self.run.settings.sync_dir))))
            log.warning(f"wandb has not finished uploading after {seconds} seconds. To upload the rest: {sync}")
        if parts := sorted(str(shown(path)) for path in self.folder.glob("wandb/offline-run-*")):
            sync = pasteable("wandb", "sync", *parts)
            log.info(f"To upload the offline log, from a machine that is logged in:\n  {sync}")


def tracker_type(options: dict[str, Any]) -> type[Tracker]:
    """Return the tracker for a `logger` section, once it has checked the section."""
    naming = TARGET if options.get(TARGET) else "kind"
    table = LOGGERS | {"csv": f"{__name__}:NoTracker", "wandb": f"{__name__}:WandbTracker"}
    named = resolve(f"logger.{naming}", str(options.get(naming, "csv")), table)
    parents = getattr(named, "__mro__", ())
    tracker = named if Tracker in parents else next((TRACKERS[each] for each in parents if each in TRACKERS), Tracker)
    tracker.check(options)
    return tracker


@contextmanager
def tracking(tracker: Tracker, trainer: lightning.Trainer) -> Iterator[None]:
    """Make the tracker's logger the trainer's first, and close it however the block ends."""
    try:
        tracker.start()
        if tracker.logger is not None:
            trainer.loggers = [tracker.logger, *trainer.loggers]
        yield
    except BaseException as error:
        tracker.finish(error)
        raise
    tracker.finish(None)


def close(run: Any, status: int, seconds: float) -> bool:
    """Finish the run, if any, and end wandb's service. Wait at most `seconds`, and return whether that was enough."""
    import wandb

    def finish() -> None:
        try:
            if run:
                run.finish(status)
        finally:
            wandb.teardown()  # Its service would outlive a forked process, which runs no exit handlers.

    thread = threading.Thread(target=finish, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()


def start_run(options: WandbSettings, tracker: Tracker) -> Any:
    """Start the wandb run: online where that works without asking anyone, and else offline."""
    import wandb

    given: dict[str, Any] = options.model_dump(include={"project", "entity", "tags"}) | {
        "id": tracker.record.id,
        "name": options.name or tracker.run_name,
        "group": options.group or tracker.record.sweep,
        "dir": tracker.folder,
        "config": tracker.config,
        "allow_val_change": True,
        "resume": "allow",  # Offline it is noted in the log, so that `wandb sync` appends each attempt to the last.
        # By `finish_timeout` the service gives up too, which Python waits for as it exits.
        "settings": wandb.Settings(
            silent=True, console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS + STOP_SECONDS
        ),
    }
    mode: Any = "offline" if options.offline else wandb.setup().settings.mode
    if mode == "online":
        try:
            if wandb.login(prompt=False, verify=False):
                run = wandb.init(**given)
                log.info(f"wandb shows this run at {run.url}")
                return run
            log.warning("wandb has no key here (`wandb login` stores one), so it logs offline.")
        except wandb.Error as error:
            log.warning(f"wandb logs offline, because it could not start online: {str(error).splitlines()[0]}")
            close(None, 1, STOP_SECONDS)
        mode = "offline"
    try:
        return wandb.init(**given, mode=mode)
    except (wandb.Error, ValueError) as error:
        raise UserError(f"wandb refuses the logger.* settings: {error}") from error
