"""The config names the user's optimiser, scheduler, loss and task."""

import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import hybridcast
from hybridcast import tasks
from hybridcast.core.registry import Trust
from hybridcast.core.settings import LossSettings
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.choice import TASKS
from hybridcast.tasks.losses import Loss
from hybridcast.tasks.rivals.task import RivalTask
from hybridcast.tasks.window import WindowTask
from tests import synthetic
from tests.running import FORECAST, TINY, attempt, refusal, saved, succeed, weights

CODE = """
import torch
from hybridcast.tasks import SeriesTask


class Descent(torch.optim.SGD):
    pass


class Halving(torch.optim.lr_scheduler.ExponentialLR):
    def __init__(self, optimizer):
        super().__init__(optimizer, gamma=0.5)


def power(forecast, target, exponent=1):
    return (forecast - target).abs() ** exponent


def relative(forecast, target):
    return ((forecast - target) / target).abs()


def mean(forecast, target):
    return (forecast - target).abs().mean()


class Shifted(SeriesTask):
    def __init__(self, info, settings, shift=0.0):
        super().__init__(info, settings)
        self.shift = shift

    def loss(self, batch):
        return super().loss(batch) + self.shift


class Habitual(SeriesTask):
    def __init__(self, info, settings, rate=0.5):
        super().__init__(info, settings)
        self.save_hyperparameters()

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx=batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


class Quiet(SeriesTask):
    def training_step(self, batch, batch_idx):
        return self.loss(batch)


class Unvalidated(SeriesTask):
    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), batch_size=1)
"""
TRAIN = f"train {TINY} model=lstm {FORECAST} data.path=data.nc trainer.max_steps=4 trainer.log_every_n_steps=1"
SCHEDULERS = "torch.optim.lr_scheduler"
PREDICT = "predict checkpoint=run starts=[2001-03-01,2001-03-02] output=forecast.nc"


@pytest.fixture(autouse=True)
def own_code(here, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("custom.py").write_text(CODE)
    saved(synthetic.sites(), "data.nc")
    yield
    sys.modules.pop("custom", None)


def curve(line, name="train/loss", folder="run"):
    succeed(f"{TRAIN} {line} hydra.run.dir={folder}")
    return list(pd.read_csv(f"{folder}/metrics.csv")[name].dropna())


@pytest.mark.parametrize("key", ["optimizer.kind", "+optimizer._target_", "optimizer._target_"])
def test_an_optimiser_gets_its_arguments_and_the_schedule(key):
    line = f"{key}=torch.optim.SGD +optimizer.momentum=0.9 optimizer.lr=0.1 optimizer.warmup=0.5 optimizer.decay=0"
    assert hybridcast.compose(*line.split())["optimizer"]["weight_decay"] == 0
    assert curve(f"{line} optimizer.weight_decay=0.1", "train/lr") == pytest.approx([0.05, 0.1, 0.1, 0.1])
    state = torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]
    assert [(each["momentum"], each["weight_decay"]) for each in state["param_groups"]][-2:] == [(0.9, 0.1), (0.9, 0)]
    assert set(state["state"][0]) == {"momentum_buffer"}


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        (f"scheduler.kind={SCHEDULERS}.MultiStepLR +scheduler.milestones=[1,3] +scheduler.gamma=0.5", [8, 4, 4, 2]),
        (
            f"+scheduler._target_={SCHEDULERS}.ReduceLROnPlateau +scheduler.patience=0 +scheduler.factor=0.5 "
            "+scheduler.threshold=0.99 trainer.val_check_interval=1",
            [8, 8, 4, 2],
        ),
    ],
    ids=["by steps", "on a plateau"],
)
def test_a_scheduler_sets_the_rates_and_resumes_exactly(keys, rates, monkeypatch):
    line = f"{keys} optimizer.lr=0.008"
    assert curve(line, "train/lr", "whole") == pytest.approx([rate / 1000 for rate in rates])
    step = WindowTask.training_step

    def stopping(task, *arguments):
        if task.global_step == 1:
            signal.raise_signal(signal.SIGTERM)
        return step(task, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(WindowTask, "training_step", stopping)
        assert "trust_checkpoint=true" in attempt(f"{TRAIN} {line} hydra.run.dir=run").err
    assert "Resuming at step 2 " in succeed("train resume=run trust_checkpoint=true").err
    torch.testing.assert_close(weights("run/last.ckpt"), weights("whole/last.ckpt"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        ("loss.kind=custom.power +loss.exponent=2", "loss.kind=mse"),
        ("loss.kinds.flow=custom.power", "loss.kind=mae"),
        ("+loss._target_=torch.nn.HuberLoss", "loss.kind=huber"),
    ],
)
def test_a_loss_trains_as_its_built_in_equal(own, built_in):
    assert curve(own) == pytest.approx(curve(built_in, folder="other"), rel=1e-5)


def test_what_a_loss_makes_of_a_missing_value_is_left_out():
    with Trust(stored=True).granted():
        loss = Loss(LossSettings(kind="custom.relative"), ["flow"], [0.0], torch.ones(1, 1))
    forecast = torch.tensor([[[3.0], [5.0]]], requires_grad=True)
    value = loss(forecast, torch.tensor([[[2.0], [torch.nan]]]), torch.tensor([0]))
    value.backward()
    assert value.item() == 0.5
    assert forecast.grad.flatten().tolist() == [0.5, 0]


def test_a_checkpoint_loads_without_its_optimiser_scheduler_and_loss():
    keys = "optimizer.kind=custom.Descent scheduler.kind=custom.Halving loss.kind=custom.power"
    assert "trust_checkpoint" not in succeed(f"{TRAIN} {keys} hydra.run.dir=run").out
    assert "add trust_checkpoint=true" in refusal("train resume=run trainer.max_steps=5")
    Path("custom.py").unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)
    del sys.modules["custom"]
    succeed(PREDICT)
    succeed("evaluate checkpoint=run/last.ckpt")


@pytest.mark.parametrize("key", ["task.kind", "+task._target_"])
def test_a_task_trains_with_its_arguments_and_needs_trust_to_load(key):
    shifted = curve(f"{key}=custom.Shifted +task.shift=10 model.summaries=true")
    assert shifted == pytest.approx([loss + 10 for loss in curve("", folder="other")], rel=1e-5)
    assert "task.kind=custom.Shifted, which would import" in refusal(PREDICT)
    succeed(f"{PREDICT} trust_checkpoint=true")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("optimizer.kind=sgd", "optimizer.kind=sgd: it should be muon, adamw, or code"),
        ("+optimizer.momentum=0.9", "There is no key optimizer.momentum"),
        ("optimizer.kind=torch.optim.SGD +optimizer.momentun=0.9", "Did you mean momentum?"),
        ("optimizer.kind=torch.optim.SGD +optimizer.momentum=-1", "Invalid momentum value"),
        ("optimizer.kind=builtins.list", "gives no torch.optim.Optimizer"),
        ("+scheduler.gamma=0.5", "There is no key scheduler.gamma"),
        (f"scheduler.kind={SCHEDULERS}.StepLR", "step_size"),
        ("scheduler.kind=builtins.str", "gives no LRScheduler"),
        ("loss.kind=custom.absent", "loss.kind=custom.absent can't be imported"),
        ("loss.kind=custom.power +loss.exponnet=2", "exponnet"),
    ],
)
def test_wrong_arguments_are_refused_before_the_data_is_read(keys, message):
    assert message in refusal(f"{TRAIN} {keys} data.path=absent.nc")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("loss.kind=custom.mean", "a loss for each value"),
        ("task.kind=lightning.LightningModule", "must be a subclass of the task that suits this model and data"),
        ("task.kind=custom.Shifted +task.shfit=1", "There is no key task.shfit"),
        (f"scheduler.kind={SCHEDULERS}.OneCycleLR +scheduler.max_lr=0.1 +scheduler.total_steps=2", "can't go on"),
        (f"scheduler.kind={SCHEDULERS}.ReduceLROnPlateau model.members=2", "an ensemble's two stages"),
    ],
)
def test_code_that_does_not_fit_the_run_is_refused(keys, message):
    assert message in refusal(f"{TRAIN} {keys}")


def test_the_package_exports_each_task_that_can_be_subclassed():
    assert {getattr(tasks, name) for name in tasks.__all__} == {hybridcast.Task, *TASKS} - {BlendTask, RivalTask}


def test_a_task_may_save_its_hyperparameters_and_build_its_own_optimiser():
    assert curve("task.kind=custom.Habitual +task.rate=0.01", "train/lr") == [0.01] * 4
    assert torch.load("run/last.ckpt", weights_only=True)["hyper_parameters"] == {"rate": 0.01}


def test_a_task_need_log_only_the_validation_loss():
    assert curve("task.kind=custom.Quiet") == curve("model.summaries=false", folder="plain")
    assert "logs no val/loss" in refusal(f"{TRAIN} task.kind=custom.Unvalidated")
