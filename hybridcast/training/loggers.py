"""Trackers, which send a run's settings, curves and final scores to a Lightning logger from the leading rank."""

import importlib.util
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
from filelock import FileLock
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from pydantic import Field

from hybridcast.core.errors import UserError, require_extra
from hybridcast.core.record import Record
from hybridcast.core.registry import TARGET, instantiate, resolve
from hybridcast.core.sections import Names
from hybridcast.core.settings import Section, Settings, parse
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import pasteable, shown
from hybridcast.evaluation.table import MEDIAN
from hybridcast.tasks import checkpoint

log = logging.getLogger(__name__)
LOGGERS = {
    "csv": f"{__name__}:NoTracker",
    "wandb": f"{__name__}:WandbTracker",
    "tensorboard": "lightning.pytorch.loggers:TensorBoardLogger",
    "mlflow": "lightning.pytorch.loggers:MLFlowLogger",
}
# wandb's time to connect is limited, because on a compute node without internet access it would wait in silence.
CONNECT_SECONDS = 30
# How long uploads may take at a run's end, and after a signal, when SLURM leaves two minutes to save and requeue.
FINISH_SECONDS, STOP_SECONDS = 600, 20


class NetworkLogger(DummyLogger):
    """Passes a network's curves to the blend's logger, as in `val/loss/lstm`, without ever closing that logger."""

    def __init__(self, logger: Logger, network: str) -> None:
        super().__init__()
        self.logger, self.network = logger, network

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.logger.log_metrics({f"{name}/{self.network}": value for name, value in metrics.items()}, step)


class Tracker:
    """Logs one attempt at a run to any Lightning logger. Subclasses log all of a run's attempts to one entry."""

    def __init__(self, options: dict[str, Any], folder: Path, record: Record) -> None:
        self.options, self.folder, self.record = options, folder, record
        self.run_name = f"{record.sweep}/{folder.name}" if record.sweep else folder.name
        self.logger: Any = None
        self.check()

    def check(self) -> None:
        """Refuse, before any data is read, a `logger` section that can't work."""

    @contextmanager
    def running(self, settings: Settings) -> Iterator[None]:
        """Start the logger, and close it however the block ends."""
        self.config = settings.model_dump(mode="json") | {"data_fingerprint": self.record.data_fingerprint}
        try:
            self.start()
            yield
        except BaseException as error:
            self.finish(error)
            raise
        self.finish(None)

    def attach(self, trainer: lightning.Trainer, network: str | None = None) -> None:
        """Make the logger the trainer's first. The curves of a blend's `network` get its name."""
        if self.logger is not None:
            trainer.loggers = [NetworkLogger(self.logger, network) if network else self.logger, *trainer.loggers]

    def start(self) -> None:
        self.build_logger(save_dir=str(self.folder))
        self.logger.log_hyperparams(self.config)

    def build_logger(self, **defaults: Any) -> None:
        section = {key: value for key, value in self.options.items() if value is not None}
        if TARGET in section:
            section.pop("kind", None)
        logger = instantiate("logger", section, LOGGERS, **defaults)
        if not isinstance(logger, Logger):
            raise UserError(f"logger names a {type(logger).__name__}, which is no lightning.pytorch.loggers.Logger.")
        self.logger = logger

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        if self.logger is not None:
            self.logger.log_metrics(self.summary(scores), step)

    def summary(self, scores: pd.DataFrame) -> dict[str, Any]:
        """Return the scores over all leads and sites by name, as in `scores/test/model/flow/rmse`."""
        rows = over_all_sites(scores)
        named = {
            "/".join(filter(None, ["scores", row.split, row.forecast, row.variable, row.site, row.metric])): row.value
            for row in rows[rows["lead"].isna()].itertuples()
        }
        return named | {"validation_score": self.record.validation_score}

    def finish(self, error: BaseException | None) -> None:
        if self.logger is not None:
            self.logger.finalize("failed" if error else "success")


class TensorBoardTracker(Tracker):
    """Writes every attempt to one folder: the run's tensorboard/, or a folder for the run under `logger.save_dir`."""

    def check(self) -> None:
        if not importlib.util.find_spec("tensorboardX"):
            require_extra("logger=tensorboard", "tensorboard", "tensorboard")

    def start(self) -> None:
        name = "tensorboard" if self.options.get("save_dir") is None else f"{self.run_name}_{self.record.id}"
        self.build_logger(save_dir=str(self.folder), name="", version=name, default_hp_metric=False)
        self.logger.log_hyperparams(self.config)
        log.info(f"To watch the curves: {pasteable('tensorboard', f'--logdir={shown(Path(self.logger.log_dir))}')}")

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        # TensorBoard's table of settings shows only the metrics that are given with them.
        self.logger.log_hyperparams(self.config, self.summary(scores), step)


class MLflowTracker(Tracker):
    """Logs every attempt to the MLflow run that is tagged with the record's id."""

    def check(self) -> None:
        require_extra("logger=mlflow", "mlflow", "mlflow")

    def start(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        uri = self.options.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI")
        try:
            if uri:
                self.join_run(mlflow.MlflowClient(uri), uri)
                return
            require_extra("logger=mlflow", "mlflow", "sqlalchemy", "alembic")
            directory = Path(self.record.attempts[0].directory) if self.record.attempts else Path.cwd()
            uri = f"sqlite:///{directory / 'mlflow.db'}"
            with FileLock(directory / ".mlflow.lock"):  # A sweep's runs would all create the tables at once.
                self.join_run(mlflow.MlflowClient(uri), uri)
        except (mlflow.MlflowException, OSError) as error:
            raise UserError(f"MLflow can't log to {uri}: {str(error).splitlines()[0]}") from error

    def join_run(self, client: Any, uri: str) -> None:
        experiments = [each.experiment_id for each in client.search_experiments()]
        earlier = client.search_runs(experiments, f"tags.hybridcast_id = '{self.record.id}'")
        run_id = earlier[0].info.run_id if earlier else None
        self.build_logger(tracking_uri=uri, experiment_name="hybridcast", run_name=self.run_name, run_id=run_id)
        client.set_tag(self.logger.run_id, "hybridcast_id", self.record.id)
        client.update_run(self.logger.run_id, status="RUNNING")
        if not client.get_run(self.logger.run_id).data.params:  # MLflow never lets a parameter change.
            self.logger.log_hyperparams(self.config)


class WandbSettings(Section):
    """The `logger.*` keys of logger=wandb. Runs of version 0.1.0 store them with logger=csv too."""

    kind: str = "csv"
    #: The Weights & Biases project.
    project: str = "hybridcast"
    #: The user or team that owns the project. `null` is your default.
    entity: str | None = None
    #: The name of the run. `null` is the name of its folder.
    name: str | None = None
    #: The group of the run. `null` is the name of the sweep's folder.
    group: str | None = None
    #: The tags of the run.
    tags: Names = Field(default_factory=list)
    #: Whether to log into the run's folder only. That also happens without an API key, or with `WANDB_MODE=offline`.
    offline: bool = False
    #: Whether to upload `model.ckpt`.
    artifacts: bool = False


class NoTracker(Tracker):
    """The tracker of `logger=csv`. It starts no logger, because the run's folder always has the curves and scores."""

    def check(self) -> None:
        parse(WandbSettings, self.options, "logger.")

    def start(self) -> None:
        pass


class WandbStepLogger(WandbLogger):
    """Logs the step as a value, because a resumed run may repeat steps, and wandb's own step can't decrease."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.experiment.log({**metrics, "step": step})


class WandbTracker(Tracker):
    """Logs every attempt, and the figures, to the Weights & Biases run that has the record's id."""

    run: Any = None

    def check(self) -> None:
        self.settings = parse(WandbSettings, self.options, "logger.")

    def start(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.run = self.start_run()
        self.run.define_metric("train/*", step_metric="step")
        self.run.define_metric("val/*", step_metric="step")
        self.logger = WandbStepLogger(experiment=self.run)

    def start_run(self) -> Any:
        """Start the wandb run online if that works without a login prompt, and otherwise offline."""
        import wandb

        arguments: dict[str, Any] = self.settings.model_dump(include={"project", "entity", "tags"}) | {
            "id": self.record.id,
            "name": self.settings.name or self.run_name,
            "group": self.settings.group or self.record.sweep,
            "dir": self.folder,
            "config": self.config,
            "allow_val_change": True,
            "resume": "allow",  # An offline log notes this, so that `wandb sync` appends each attempt to the last.
            # Python waits for wandb's service as it exits, so the service must give up too.
            "settings": wandb.Settings(
                silent=True, console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS + STOP_SECONDS
            ),
        }
        mode: Any = "offline" if self.settings.offline else wandb.setup().settings.mode
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    run = wandb.init(**arguments)
                    log.info(f"wandb shows this run at {run.url}")
                    return run
                log.warning("wandb has no key here (`wandb login` stores one), so it logs offline.")
            except wandb.Error as error:
                log.warning(f"wandb logs offline, because it could not start online: {str(error).splitlines()[0]}")
                self.close(1, STOP_SECONDS)
            mode = "offline"
        try:
            return wandb.init(**arguments, mode=mode)
        except (wandb.Error, ValueError) as error:
            raise UserError(f"wandb refuses the logger.* settings: {error}") from error

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        import wandb

        self.run.summary.update(self.summary(scores))
        figures = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(self.folder.glob("figures/*.png"))}
        self.run.log({"scores": wandb.Table(dataframe=over_all_sites(scores).astype({"lead": float})), **figures})
        if self.settings.artifacts:
            self.run.log_artifact(self.folder / checkpoint.BEST, name=f"model-{self.run.id}", type="model")

    def finish(self, error: BaseException | None) -> None:
        status, seconds = (1 if error else 0), FINISH_SECONDS
        if isinstance(error, Stopped):
            status, seconds = 128 + error.signal, STOP_SECONDS
        if not self.close(status, seconds) and self.run:
            sync = pasteable("wandb", "sync", str(shown(Path(self.run.settings.sync_dir))))
            log.warning(f"wandb has not finished uploading after {seconds} seconds. To upload the rest: {sync}")
        if parts := sorted(str(shown(path)) for path in self.folder.glob("wandb/offline-run-*")):
            sync = pasteable("wandb", "sync", *parts)
            log.info(f"To upload the offline log, from a machine that is logged in:\n  {sync}")

    def close(self, status: int, seconds: float) -> bool:
        """Finish the run, if any, and end wandb's service. Return whether that was done within `seconds`."""
        import wandb

        def finish(run: Any) -> None:
            try:
                if run:
                    run.finish(status)
            finally:
                wandb.teardown()  # Its service would outlive a forked process, which runs no exit handlers.

        thread = threading.Thread(target=finish, args=[self.run], daemon=True)
        thread.start()
        thread.join(seconds)
        return not thread.is_alive()


def tracker_class(options: dict[str, Any]) -> type[Tracker]:
    """Choose the tracker for a `logger` section, which names either a tracker or a Lightning logger."""
    key = TARGET if options.get(TARGET) else "kind"
    named = resolve(f"logger.{key}", str(options.get(key, "csv")), LOGGERS)
    for base, tracker in (Tracker, named), (TensorBoardLogger, TensorBoardTracker), (MLFlowLogger, MLflowTracker):
        if isinstance(named, type) and issubclass(named, base):
            return tracker
    return Tracker


def over_all_sites(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of scores.csv that belong to no single site."""
    return scores[scores["site"].isin(["", MEDIAN])]
