"""Sending a run's settings, curves and final scores to one of Lightning's loggers. Only the leading rank does."""

import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger

from hybridcast.core.errors import UserError
from hybridcast.core.record import Record
from hybridcast.core.registry import instantiate
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import pasteable, shown
from hybridcast.evaluation.table import MEDIAN

log = logging.getLogger(__name__)
LOGGERS = {
    "tensorboard": "lightning.pytorch.loggers:TensorBoardLogger",
    "mlflow": "lightning.pytorch.loggers:MLFlowLogger",
}


class Tracker:
    """One attempt at a run in any Lightning logger. A subclass lets all the attempts share one record there."""

    def __init__(self, settings: Settings, folder: Path, record: Record) -> None:
        self.settings, self.folder, self.record = settings, folder, record
        self.options = {key: value for key, value in settings.logger.items() if value is not None}
        if "_target_" in self.options:
            self.options.pop("kind", None)
        self.logger: Any = None

    @classmethod
    def check(cls, options: dict[str, Any]) -> None:
        """Refuse, before any data is read, a `logger` section that can't work."""

    @property
    def config(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json") | {"data_fingerprint": self.record.data_fingerprint}

    @property
    def run_name(self) -> str:
        return "/".join(filter(None, [self.record.sweep, self.folder.name]))

    def start(self) -> None:
        """Build the logger, and give it the settings."""
        self.build(save_dir=str(self.folder))
        self.logger.log_hyperparams(self.config)

    def build(self, **defaults: Any) -> None:
        logger = instantiate("logger", self.options, LOGGERS, **defaults)
        if not isinstance(logger, Logger):
            raise UserError(f"logger names a {type(logger).__name__}, which is no lightning.pytorch.loggers.Logger.")
        self.logger = logger

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        self.logger.log_metrics(self.summary(scores), step)

    def summary(self, scores: pd.DataFrame) -> dict[str, Any]:
        """Return the scores over all leads and sites by name, as in `scores/test/model/flow/rmse`."""
        rows = pooled(scores)
        named = {
            "/".join(filter(None, ["scores", row.split, row.forecast, row.variable, row.site, row.metric])): row.value
            for row in rows[rows["lead"].isna()].itertuples()
        }
        return named | {"validation_score": self.record.validation_score}

    def finish(self, error: BaseException | None) -> None:
        """Close the logger, however the attempt ended."""
        if self.logger is not None:
            self.logger.finalize("failed" if error else "success")


class TensorBoardTracker(Tracker):
    """Every attempt writes to one folder: the run's tensorboard/, or its own under `logger.save_dir`."""

    @classmethod
    def check(cls, options: dict[str, Any]) -> None:
        if not importlib.util.find_spec("tensorboardX"):
            require_extra("tensorboard", "tensorboard")

    def start(self) -> None:
        name = f"{self.run_name}_{self.record.id}" if "save_dir" in self.options else "tensorboard"
        self.build(save_dir=str(self.folder), name="", version=name, default_hp_metric=False)
        self.logger.log_hyperparams(self.config)
        log.info(f"To watch the curves: {pasteable('tensorboard', f'--logdir={shown(Path(self.logger.log_dir))}')}")

    def log_scores(self, scores: pd.DataFrame, step: int) -> None:
        # TensorBoard's table of settings shows only the metrics that are given with them.
        self.logger.log_hyperparams(self.config, self.summary(scores), step)


class MLflowTracker(Tracker):
    """Every attempt goes on in the MLflow run that is tagged with the record's id."""

    @classmethod
    def check(cls, options: dict[str, Any]) -> None:
        require_extra("mlflow", "mlflow")

    def start(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        uri = self.options.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI")
        try:
            if uri:
                self.join_run(mlflow.MlflowClient(uri), uri)
                return
            require_extra("mlflow", "sqlalchemy", "alembic")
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
        self.build(tracking_uri=uri, experiment_name="hybridcast", run_name=self.run_name, run_id=run_id)
        run_id = self.logger.run_id
        client.set_tag(run_id, "hybridcast_id", self.record.id)
        client.update_run(run_id, status="RUNNING")
        if not client.get_run(run_id).data.params:  # MLflow never lets a parameter change.
            self.logger.log_hyperparams(self.config)


TRACKERS: dict[type, type[Tracker]] = {TensorBoardLogger: TensorBoardTracker, MLFlowLogger: MLflowTracker}


def pooled(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of scores.csv that belong to no single site."""
    return scores[scores["site"].isin(["", MEDIAN])]


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(f"logger={extra} needs the extra: pip install 'hybridcast[{extra}]'")
