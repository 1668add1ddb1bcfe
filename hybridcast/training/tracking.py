"""A run's config, curves, scores and figures in Weights & Biases."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.record import Record
from hybridcast.core.settings import Settings
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import pasteable, shown
from hybridcast.evaluation.table import MEDIAN
from hybridcast.tasks import checkpoint

log = logging.getLogger(__name__)
# Compute nodes often have no way out, which shows only as silence.
CONNECT_SECONDS = 30
# How long uploads may take at a run's end, and after a signal, when SLURM leaves two minutes to save and requeue.
FINISH_SECONDS, STOP_SECONDS = 600, 20


class Tracker:
    """Does nothing unless it is open with logger=wandb. The run's folder has everything in any case."""

    run: Any = None

    @contextmanager
    def open(self, settings: Settings, folder: Path, record: Record) -> Iterator[None]:
        """One wandb run, closed however the block ends. Every attempt at a run has the same id."""
        if settings.logger.kind != "wandb":
            yield
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.folder, self.artifacts, status = folder, settings.logger.artifacts, 1
        seconds = FINISH_SECONDS
        try:
            self.run = started(settings, folder, record)
            # wandb's own step may never go back, as a resumed run's does.
            for curve in ("train/*", "val/*"):
                self.run.define_metric(curve, step_metric="step")
            yield
            status = 0
        except Stopped as stop:
            status, seconds = 128 + stop.signal, STOP_SECONDS
            raise
        finally:
            if not close(self.run, status, seconds) and self.run:
                sync = pasteable("wandb", "sync", str(shown(Path(self.run.settings.sync_dir))))
                log.warning(f"wandb has not finished uploading after {seconds} seconds. To upload the rest: {sync}")
            if parts := sorted(str(shown(path)) for path in folder.glob("wandb/offline-run-*")):
                sync = pasteable("wandb", "sync", *parts)
                log.info(f"To upload the offline log, from a machine that is logged in:\n  {sync}")

    def curves(self, row: dict[str, float]) -> None:
        if self.run:
            self.run.log(row)

    def results(self, scores: pd.DataFrame, validation_score: float) -> None:
        if not self.run:
            return
        import wandb

        pooled = scores[scores["site"].isin(["", MEDIAN])]
        summary = {
            "/".join(filter(None, ["scores", row.split, row.forecast, row.variable, row.site, row.metric])): row.value
            for row in pooled[pooled["lead"].isna()].itertuples()
        }
        self.run.summary.update(summary | {"validation_score": validation_score})
        figures = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(self.folder.glob("figures/*.png"))}
        self.run.log({"scores": wandb.Table(dataframe=pooled.astype({"lead": float})), **figures})
        if self.artifacts:
            self.run.log_artifact(self.folder / checkpoint.BEST, name=f"model-{self.run.id}", type="model")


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


def started(settings: Settings, folder: Path, record: Record) -> Any:
    """Online where that works without asking anyone, and else offline."""
    import wandb

    options = settings.logger
    given: dict[str, Any] = options.model_dump(include={"project", "entity", "tags"}) | {
        "id": record.id,
        "name": options.name or "/".join(filter(None, [record.sweep, folder.name])),
        "group": options.group or record.sweep,
        "dir": folder,
        "config": settings.model_dump(mode="json") | {"data_fingerprint": record.data_fingerprint},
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
