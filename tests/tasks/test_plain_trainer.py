"""A task carries all that decides its weights, so that Lightning's own Trainer trains it as the command does."""

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings, parse
from hybridcast.training.preparation import make_task, read_data
from tests import synthetic
from tests.running import FORECAST, MAPS, prepared, saved, train, weights

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
PLAIN = {"accelerator": "cpu", "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.mark.parametrize(
    ("line", "per_step"),
    [
        (f"{MAPS} model.members=2 ensemble.samples=2 rollout.steps=2 rollout.start=0.5", 1),
        (f"model=lstm {FORECAST} model.dropout=0.3 trainer.accumulate_grad_batches=2", 2),
    ],
)
def test_a_plain_trainer_gives_the_weights_and_curves_of_the_command(line, per_step, tmp_path):
    path = saved(synthetic.maps() if line.startswith(MAPS) else synthetic.sites(), tmp_path / "data.nc")
    train(tmp_path / "run", path, f"{line} trainer.gradient_clip_val=0.01 trainer.log_every_n_steps=1", steps=4)
    stored = torch.load(tmp_path / "run/last.ckpt", weights_only=True)["hybridcast"]["settings"]
    datamodule = read_data(parse(Settings, stored))
    task = make_task(datamodule)
    torch.rand(3)  # The weights don't depend on what else has drawn random numbers.
    logger = CSVLogger(tmp_path)
    trainer = lightning.Trainer(
        max_steps=4, accumulate_grad_batches=per_step, logger=logger, log_every_n_steps=1, **PLAIN
    )
    trainer.fit(task, datamodule)
    torch.testing.assert_close(task.state_dict(), weights(tmp_path / "run/last.ckpt"), rtol=0, atol=0, equal_nan=True)
    logged, curves = pd.read_csv(f"{logger.log_dir}/metrics.csv"), pd.read_csv(tmp_path / "run/metrics.csv")
    for name, count in {"train/loss": 4, "train/lr": 4, "val/loss": 1}.items():
        assert list(logged[name].dropna())[-count:] == pytest.approx(list(curves[name].dropna())[-count:], rel=1e-5)


@pytest.mark.parametrize(
    "limits",
    [
        "trainer.max_steps=3",
        "trainer.max_epochs=2",
        "trainer.max_steps=3 trainer.max_epochs=9 trainer.accumulate_grad_batches=2",
    ],
)
def test_a_bare_trainer_trains_to_the_limit_of_the_settings_as_the_command_does(limits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(tmp_path / "run", saved(synthetic.sites(), tmp_path / "data.nc"), f"model=lstm {FORECAST} {limits}", None)
    last = torch.load(tmp_path / "run/last.ckpt", weights_only=True)
    datamodule = read_data(parse(Settings, last["hybridcast"]["settings"]))
    task = make_task(datamodule)
    trainer = lightning.Trainer(accelerator="cpu")
    trainer.fit(task, datamodule)
    assert trainer.global_step == last["global_step"] > 1
    torch.testing.assert_close(task.state_dict(), last["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("limits", "settings"),
    [({}, {"max_time": 60}), ({}, {"max_steps": "many"}), ({"max_epochs": -1}, {"max_steps": 1})],
)
def test_a_trainer_without_an_end_is_refused(limits, settings):
    task, datamodule = prepared(synthetic.sites(), settings={"trainer": settings})
    with pytest.raises(UserError, match="Give the Trainer max_steps, max_epochs or max_time"):
        lightning.Trainer(logger=False, **limits, **PLAIN).fit(task, datamodule)


def test_ranks_share_the_loss_only_at_the_steps_that_are_logged(tmp_path, monkeypatch):
    task, datamodule = prepared(synthetic.sites())
    trainer = lightning.Trainer(max_steps=5, log_every_n_steps=2, logger=CSVLogger(tmp_path), **PLAIN)
    steps = []

    def reduce(value, *_, **__):
        if value.is_floating_point():  # Lightning itself sums the lengths of the loaders.
            steps.append(trainer.global_step + 1)
        return value

    monkeypatch.setattr(trainer.strategy, "reduce", reduce)
    trainer.fit(task, datamodule)
    assert steps == [2, 4]
