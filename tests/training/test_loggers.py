"""Lightning's loggers, with the real libraries and local files, which are read back."""

import importlib.util
import sys
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import hybridcast
from tests.jobs import RUN, record
from tests.running import read_scores, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
SHORT = f"{RUN} trainer.max_steps=4 trainer.log_every_n_steps=2 hydra.run.dir=run"
CURVES = ("train/loss", "train/lr", "val/loss")
RMSE = "scores/test/model/flow/rmse"


def assert_has_the_run(points):
    """`points` returns the steps and values that a logger holds under a name."""
    curves = pd.read_csv("run/metrics.csv").set_index("step")
    for curve in CURVES:
        steps, values = zip(*points(curve), strict=True)
        assert list(steps) == list(curves[curve].dropna().index)
        assert list(values) == pytest.approx(list(curves[curve].dropna()))
    assert points(RMSE)[-1] == (6, pytest.approx(read_scores("run")["test", "model", "flow", "", 0, "rmse"]))
    assert points("validation_score")[-1] == (6, pytest.approx(record("run")["validation_score"]))


def test_tensorboard_has_each_step_once_from_two_ranks_and_a_resumption():
    succeed(f"{SHORT} logger=tensorboard trainer=ddp")
    succeed("train resume=run trainer=cpu trainer.max_steps=6")
    assert {path.parent for path in Path().rglob("events.out.*")} == {Path("run/tensorboard")}
    events = EventAccumulator("run/tensorboard").Reload()
    assert_has_the_run(lambda name: [(each.step, each.value) for each in events.Scalars(name)])
    session = HParamsPluginData.FromString(events.PluginTagToContent("hparams")["_hparams_/session_start_info"])
    assert session.session_start_info.hparams["model/width"].number_value == 8


def test_a_run_resumed_from_another_folder_goes_on_in_its_mlflow_run(here, monkeypatch):
    succeed(f"{SHORT} logger=mlflow logger.experiment_name=rivers +logger.tags.basin=elm")
    monkeypatch.chdir("run")
    succeed("train resume=. trainer.max_steps=6")
    monkeypatch.chdir(here)
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{here / 'mlflow.db'}")
    (run,) = client.search_runs([client.get_experiment_by_name("rivers").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.tags["basin"]) == ("run", "FINISHED", "elm")
    assert run.data.params["model/width"] == "8"
    assert_has_the_run(lambda name: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)))


def test_any_logger_needs_trust_to_resume_and_none_to_load():
    succeed(f"{SHORT} +logger._target_=lightning.pytorch.loggers.CSVLogger +logger.name=mine")
    logged = pd.read_csv("run/mine/version_0/metrics.csv")
    assert logged.dropna(subset="train/loss")["step"].tolist() == [2, 4]
    assert logged[RMSE].count() == 1
    assert "width: 8" in Path("run/mine/version_0/hparams.yaml").read_text()
    hybridcast.load("run")
    assert "trust_checkpoint=true" in refusal("train resume=run trainer.max_steps=6")
    assert [path.name for path in Path("run/mine").iterdir()] == ["version_0"]
    succeed("train resume=run trainer.max_steps=6 logger=csv")


@pytest.mark.parametrize("library", ["tensorboard", "mlflow"])
def test_a_missing_library_gives_the_line_to_install(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    assert importlib.util.find_spec(library) is None
    assert f"pip install 'hybridcast[{library}]'" in refusal(f"{SHORT} logger={library}")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("logger.kind=tensorbord", "Did you mean tensorboard?"),
        ("+logger._target_=collections.Counter", "no lightning.pytorch.loggers.Logger"),
        ("+logger._target_=lightning.pytorch.loggers.CSVLogger +logger.nme=a", "Did you mean name?"),
        ("logger=mlflow logger.tracking_uri=nothing://here", "MLflow can't log to nothing://here"),
        ("+trainer.logger=true", "logger=tensorboard"),
    ],
)
def test_mistakes(keys, reason):
    assert reason in refusal(f"{SHORT} {keys}")
