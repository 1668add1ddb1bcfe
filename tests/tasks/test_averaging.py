"""`optimizer.averaging`, by itself and under a plain Trainer."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from torch import nn

import hybridcast
from hybridcast.tasks.averaging import WeightAverage
from tests import synthetic
from tests.running import prepared, weights

pytestmark = pytest.mark.usefixtures("here")


def test_the_mean_remembers_its_share_of_the_steps_and_counts_each_step_once():
    layer, average, expected = nn.Linear(1, 1, bias=False), WeightAverage(0.5), 0.0
    for step in range(1, 9):
        nn.init.constant_(layer.weight, step**2)
        average.update(layer, step)
        average.update(layer, step)
        expected += (step**2 - expected) / max(1, step / 2)
    average.apply(layer)
    average.apply(layer)
    assert layer.weight.item() == pytest.approx(expected)
    average.restore(layer)
    assert layer.weight.item() == 64


class History(lightning.Callback):
    """Follows the trained weights with an average of its own."""

    def __init__(self):
        self.average = WeightAverage(0.5)

    def on_train_batch_end(self, trainer, task, *_):
        self.average.update(task, trainer.global_step)
        self.last = {name: weight.detach().clone() for name, weight in task.named_parameters()}


def fitted(averaging, *callbacks, ckpt_path=None, **keys):
    task, datamodule = prepared(synthetic.sites(60), settings={"optimizer": {"averaging": averaging, "lr": 0.05}})
    keys = {"max_steps": 9, "val_check_interval": 3, "check_val_every_n_epoch": None} | keys
    keys["enable_checkpointing"] = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, callbacks=list(callbacks), **keys
    )
    trainer.fit(task, datamodule, ckpt_path=ckpt_path)
    return task, trainer, datamodule


def assert_equal(one, other):
    torch.testing.assert_close(dict(one), dict(other), rtol=0, atol=0)


@pytest.mark.parametrize("per_step", [1, 2])
def test_training_is_undisturbed_and_ends_with_the_average(per_step):
    plain, averaged = History(), History()
    fitted(0.0, plain, accumulate_grad_batches=per_step)
    task, *_ = fitted(0.5, averaged, accumulate_grad_batches=per_step)
    assert_equal(averaged.last, plain.last)
    assert_equal(task.named_parameters(), plain.average.means)
    assert not torch.equal(task.network.head[0].linear.weight, plain.last["network.head.0.linear.weight"])


def test_a_checkpoint_holds_the_weights_that_were_validated():
    keep = ModelCheckpoint("kept", monitor="val/loss")
    _, trainer, datamodule = fitted(0.5, keep)
    (scores,) = trainer.validate(hybridcast.Task.load_from_checkpoint(keep.best_model_path), datamodule, verbose=False)
    assert scores["val/loss"] == pytest.approx(keep.best_model_score.item())


@pytest.mark.parametrize("step", [4, 6], ids=["between validations", "at one"])
def test_a_checkpoint_goes_on_exactly(step):
    unbroken, *_ = fitted(0.5, ModelCheckpoint("kept", "{step}", every_n_train_steps=2, save_top_k=-1))
    resumed, trainer, _ = fitted(0.5, ckpt_path=f"kept/step={step}.ckpt")
    trainer.save_checkpoint("end.ckpt")
    assert_equal(resumed.state_dict(), unbroken.state_dict())
    assert_equal(weights("end.ckpt"), unbroken.state_dict())


def test_a_callback_that_averages_takes_its_place():
    assert_equal(*(fitted(share, EMAWeightAveraging(decay=0.9))[0].state_dict() for share in (0.0, 0.5)))
