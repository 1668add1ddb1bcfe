"""Callbacks and strategies from the config."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import hybridcast
from tests.jobs import RUN, saved_step
from tests.running import refusal, succeed, weights

SHORT = f"{RUN} trainer.max_steps=4 trainer.log_every_n_steps=2 hydra.run.dir=run"
LIGHTNING = "lightning.pytorch.callbacks"
MINE = """
from pathlib import Path

import lightning
import numpy as np
import torch


class Counter(lightning.Callback):
    def __init__(self, by):
        Path("built").touch()
        self.by, self.count = by, np.float64(0)

    def on_train_batch_end(self, trainer, task, *_):
        self.count += self.by
        task.log("count", float(self.count))

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Hoarder(lightning.Callback):
    def state_dict(self):
        return {"folder": Path.cwd()}

    def on_save_checkpoint(self, trainer, task, contents):
        contents["hoard"] = lambda: 0


class Writer(lightning.Callback):
    def on_fit_end(self, trainer, task):
        torch.save({"state_dict": task.state_dict()}, Path(trainer.log_dir, "final.pt"))


class Marking(lightning.pytorch.strategies.DDPStrategy):
    def setup(self, trainer):
        super().setup(trainer)
        Path(f"rank{self.global_rank}").touch()
"""


@pytest.fixture(autouse=True)
def own_code(project):
    Path("my_callbacks.py").write_text(MINE)
    yield
    sys.modules.pop("my_callbacks", None)


def column(name):
    return pd.read_csv("run/metrics.csv").set_index("step")[name].dropna().to_dict()


def test_a_learning_rate_monitor_logs_to_metrics_csv_and_changes_no_weight():
    succeed(f"{SHORT} +trainer.callbacks=[{{_target_:{LIGHTNING}.LearningRateMonitor}}]")
    assert column("lr-Muon/pg1").keys() >= {1, 3}
    succeed(f"{SHORT} hydra.run.dir=plain")
    torch.testing.assert_close(weights("run/model.ckpt"), weights("plain/model.ckpt"), rtol=0, atol=0)


def test_a_callback_may_monitor_the_loss_between_the_steps_that_are_logged():
    keeper = f"{{_target_:{LIGHTNING}.ModelCheckpoint,monitor:train/loss,every_n_train_steps:1,save_top_k:-1}}"
    succeed(f"{SHORT} +trainer.callbacks=[{keeper}]")
    states = torch.load("run/checkpoints/epoch=0-step=4.ckpt")["callbacks"]
    (losses,) = (state["best_k_models"] for name, state in states.items() if name.startswith("ModelCheckpoint"))
    assert len({float(loss) for loss in losses.values()}) == 4


def test_named_callbacks_from_yaml_keep_their_state_and_need_trust_only_to_resume():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/counted.yaml").write_text(
        "# @package _global_\ntrainer:\n  callbacks:\n    counter: {_target_: my_callbacks.Counter, by: 1}\n"
        "    hoarder: {_target_: my_callbacks.Hoarder}\n    absent: {_target_: nowhere.Nothing}\n"
    )
    changes = "trainer.callbacks.counter.by=10 trainer.callbacks.absent=null"
    notices = succeed(f"{SHORT} --config-dir mine experiment=counted {changes}").err
    assert notices.count("state of Hoarder is left out") == notices.count("state of hoard is left out") == 1
    Path("built").unlink()
    for name in ("model.ckpt", "last.ckpt"):
        hybridcast.load(f"run/{name}")
    assert "trust_checkpoint=true" in refusal("train resume=run trainer.max_steps=6")
    assert not Path("built").exists()
    succeed("train resume=run trainer.max_steps=6 trust_checkpoint=true")
    assert column("count") == {2: 20, 4: 40, 6: 60}


def test_lightnings_checkpoints_load_and_its_early_stopping_stops():
    keeper = f"{{_target_:{LIGHTNING}.ModelCheckpoint,monitor:val/loss,save_top_k:-1,save_last:true}}"
    stopper = f"{{_target_:{LIGHTNING}.EarlyStopping,monitor:val/loss,patience:1,min_delta:100}}"
    succeed(f"{SHORT} trainer.max_steps=9 trainer.val_check_interval=2 +trainer.callbacks=[{keeper},{stopper}]")
    assert saved_step("run") == 4
    kept = sorted(Path("run/checkpoints").iterdir())
    assert [path.name for path in kept] == ["epoch=0-step=2.ckpt", "epoch=0-step=4.ckpt", "last.ckpt"]
    hybridcast.load(kept[0])
    succeed("train resume=run trust_checkpoint=true")


@pytest.mark.parametrize(
    "averaging", ["EMAWeightAveraging,decay:0.5", "StochasticWeightAveraging,swa_lrs:0.1,annealing_epochs:1"]
)
def test_the_model_of_a_run_that_averages_its_weights_is_the_average(averaging):
    callbacks = f"+trainer.callbacks=[{{_target_:{LIGHTNING}.{averaging}}},{{_target_:my_callbacks.Writer}}]"
    succeed(f"{SHORT} trainer.max_steps=null trainer.max_epochs=4 trainer.limit_train_batches=1 {callbacks}")
    torch.testing.assert_close(weights("run/model.ckpt"), weights("run/final.pt"), rtol=0, atol=0)
    assert (column("train/lr")[4] == pytest.approx(0.1)) == ("swa_lrs" in averaging)


def test_a_resumed_run_takes_a_new_callback():
    succeed(SHORT)
    counter = "+trainer.callbacks.counter._target_=my_callbacks.Counter +trainer.callbacks.counter.by=1"
    succeed(f"train resume=run trainer.max_steps=6 {counter}")
    assert column("count") == {6: 2}


def test_a_strategy_of_ones_own_runs_on_each_rank():
    succeed(f"{SHORT} trainer.devices=2 trainer.strategy={{_target_:my_callbacks.Marking,static_graph:true}}")
    assert sorted(path.name for path in Path().glob("rank*")) == ["rank0", "rank1"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (f"+trainer.callbacks=[{LIGHTNING}.Timer]", "Write it as {_target_:module.name}"),
        ("+trainer.callbacks._target_=collections.Counter", "no lightning.Callback"),
        ("+trainer.callbacks=[{_target_:my_callbacks.Counter}]", "missing 1 required positional argument: 'by'"),
        (f"+trainer.callbacks=[{{_target_:{LIGHTNING}.ModelCheckpoint,dirpath:run}}]", "could overwrite"),
        (f"+trainer.callbacks=[{{_target_:{LIGHTNING}.EarlyStopping,monitor:val_loss}}]", "val/loss"),
        (
            "+trainer.strategy._target_=lightning.pytorch.strategies.FSDPStrategy",
            "FSDPStrategy, which is not supported",
        ),
    ],
)
def test_mistakes(keys, reason):
    assert reason in refusal(f"{SHORT} {keys}")
