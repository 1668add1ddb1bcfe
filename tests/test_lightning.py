"""The datamodule and the task under a user's own Lightning Trainer."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
import xarray as xr
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner

import hybridcast
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.series import SeriesTask
from tests import running, synthetic
from tests.jobs import CALM
from tests.test_checkpoint import OWN_NETWORK

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
ROOT = Path(__file__).parents[1]
SITES = f"model=lstm {running.FORECAST} model.dropout=0.3"


def made(line=SITES, data=None):
    config = hybridcast.compose(*f"{running.TINY} {line}".split())
    datamodule = hybridcast.make_datamodule(config, synthetic.sites() if data is None else data)
    return hybridcast.make_task(datamodule), datamodule


def trainer(**arguments):
    quiet = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(**quiet | arguments)


def assert_same_weights(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


def documented_script():
    section = (ROOT / "docs" / "python.md").read_text("utf-8").partition("## Your own Trainer")[2]
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]


def with_settings(script, words, limits):
    script = re.sub(r"compose\(.*?\)", f"compose(*{words})", script, flags=re.DOTALL)
    return re.sub(r"max_steps=\d+", limits, script)


def assert_trains_as_the_command(script, data):
    """Run the script on the data, and the command with the script's own words and steps on a file of it."""
    exec(script, {"rivers": data})
    words = re.findall(r"[\"'](.*?)[\"']", re.search(r"compose\((.*?)\)", script, re.DOTALL)[1])
    line = f"train trainer.{re.search(r'max_steps=[0-9]+', script)[0]} trainer.precision=32-true report=false"
    running.succeed(line, *words, f"data.path={running.saved(data, 'data.nc')}", "hydra.run.dir=run")
    assert (
        hybridcast.Task.load_from_checkpoint("run").settings.model
        == hybridcast.Task.load_from_checkpoint("rivers.ckpt").settings.model
    )
    assert_same_weights(running.weights("rivers.ckpt"), running.weights("run/last.ckpt"))


def test_the_documented_script_gives_the_weights_of_the_command(here):
    assert_trains_as_the_command(documented_script(), synthetic.sites())
    assert hybridcast.Task.load_from_checkpoint("rivers.ckpt").settings.model.options["dropout"] > 0


def respiration():
    data = synthetic.sites().isel(site=[0, 1])
    return xr.Dataset({"respiration": data["flow"].drop_attrs(), "tair": data["rain"].assign_attrs(units="degC")})


@pytest.mark.parametrize(
    ("line", "data"),
    [
        (f"{running.MAPS} model.dropout=0.2 rollout.steps=3 rollout.start=0.3", synthetic.maps),
        (f"model=encoder {running.FORECAST} model.dropout=0.2 model.members=2 ensemble.samples=2", synthetic.sites),
        (
            "model=hybrid physics=q10 data=series data.targets=[respiration] data.history=4 model.network.kind=mlp "
            "physics.predictors=[tair]",
            respiration,
        ),
    ],
    ids=["rollouts", "ensemble", "hybrid"],
)
def test_the_documented_script_gives_the_commands_weights_for_other_models(line, data, here):
    line = line if "hybrid" in line else f"model.width=16 model.depth=1 {line}"
    assert_trains_as_the_command(with_settings(documented_script(), line.split(), "max_steps=6"), data())


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, isolated_environment):
    """A trainer that has saved with Lightning's default ModelCheckpoint, and its task and datamodule."""
    task, datamodule = made()
    fitter = trainer(max_steps=4, default_root_dir=tmp_path_factory.mktemp("fitted"))
    fitter.fit(task, datamodule)
    return fitter, task, datamodule


def test_lightnings_checkpoint_loads_every_way(fitted, here):
    fitter, task, _ = fitted
    path, data = fitter.checkpoint_callback.best_model_path, synthetic.sites()
    for kind in (hybridcast.Task, SeriesTask):
        loaded = kind.load_from_checkpoint(path, map_location="cpu", weights_only=True)
        assert_same_weights(loaded.state_dict(), task.state_dict())
        assert all(module.training for module in loaded.modules())
    with pytest.raises(hybridcast.UserError, match="its class is SeriesTask, and not MapTask"):
        MapTask.load_from_checkpoint(path)
    running.succeed(
        "predict starts=all output=out.nc", f"checkpoint={path}", f"data.path={running.saved(data, 'x.nc')}"
    )
    xr.testing.assert_equal(hybridcast.load(path).predict(data, starts="all"), running.read_forecast("out.nc"))
    fitter.save_checkpoint("weights.ckpt", weights_only=True)
    assert hybridcast.load("weights.ckpt").evaluate(data).attrs["split"] == "all"


@pytest.mark.parametrize("command", ["evaluate", "predict output=out.nc", "explain"])
def test_a_checkpoint_of_a_dataset_says_that_it_has_no_files(fitted, command, here):
    path = fitted[0].checkpoint_callback.best_model_path
    assert "names no files" in running.refusal(command, f"checkpoint={path}")


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/fixtures/format-1/*/*.ckpt")), ids=lambda path: path.parent.name
)
def test_a_released_checkpoint_loads_as_a_task(path):
    assert_same_weights(dict(hybridcast.Task.load_from_checkpoint(path).state_dict()), running.weights(path))


def test_code_runs_if_the_config_names_it_and_not_if_only_a_checkpoint_does(here, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_for_lightning.py").write_text(OWN_NETWORK)
    data = {"source": "series", "targets": "flow", "forcings": "rain", "history": 4, "horizon": 0}
    config = {"data": data, "model": {"kind": "own_for_lightning.Linear"}}
    datamodule, fitter = hybridcast.make_datamodule(config, synthetic.sites()), trainer(max_steps=1)
    fitter.fit(hybridcast.make_task(datamodule), datamodule)
    fitter.save_checkpoint("own.ckpt")
    del sys.modules["own_for_lightning"]
    Path("imported").unlink()
    with pytest.raises(hybridcast.UserError, match="trust_checkpoint"):
        hybridcast.Task.load_from_checkpoint("own.ckpt", weights_only=False)
    with pytest.raises(hybridcast.UserError, match="trust_checkpoint"):
        hybridcast.compose("data=series", "init_from=own.ckpt")
    assert not Path("imported").exists()
    assert (
        hybridcast.compose("data=series", "init_from=own.ckpt", "trust_checkpoint=true")["model"]["kind"]
        == config["model"]["kind"]
    )
    assert type(hybridcast.Task.load_from_checkpoint("own.ckpt", trust_checkpoint=True).network).__name__ == "Linear"


def test_validate_test_and_predict(fitted):
    fitter, _, datamodule = fitted
    path = fitter.checkpoint_callback.best_model_path
    task, other = hybridcast.Task.load_from_checkpoint(path), trainer(enable_checkpointing=False)
    (validation,) = other.validate(task, datamodule, verbose=False)
    assert validation == {"val/loss": pytest.approx(float(fitter.callback_metrics["val/loss"]))}
    (test,) = other.test(made()[0], datamodule, ckpt_path=path, verbose=False)
    assert test == {
        "test/loss": pytest.approx(task.eval().loss(running.whole_batch(datamodule, "test")).item(), rel=0.05)
    }
    forecasts = torch.cat(other.predict(task, datamodule))
    assert forecasts.shape == (len(datamodule.windows["test"]), 3, 1)
    last = hybridcast.load(path).predict(synthetic.sites(), starts="2001-07-16")["flow"].sel(site="hazel")
    assert forecasts[-1].ravel().tolist() == pytest.approx(last.values.ravel().tolist(), rel=1e-5)


def test_a_model_of_tiles_is_tested_and_predicts_on_whole_maps():
    task, datamodule = made(f"{running.MAPS} model.heads=2 data.tile=[3,4]", synthetic.maps(60))
    runner = trainer(enable_checkpointing=False)
    assert runner.test(task, datamodule, verbose=False)[0]["test/loss"] > 0
    assert torch.cat(runner.predict(task, datamodule)).shape == (
        len(datamodule.windows["test"]),
        3,
        2,
        *task.info.domain.shape,
    )


def test_a_precision_that_would_round_the_data_is_refused(here):
    with pytest.raises(hybridcast.UserError, match="precision=bf16-mixed"):
        trainer(max_steps=1, precision="bf16-true").fit(*made())


def test_images_and_a_dataframe_of_texts_take_the_same_path(here):
    for line, data in {running.IMAGES: synthetic.pictures(here / "x"), running.DOCUMENTS: synthetic.reports()}.items():
        task, datamodule = made(line, data)
        fitter = trainer(max_steps=2)
        fitter.fit(task, datamodule)
        probabilities = torch.cat(fitter.predict(task, datamodule))
        assert probabilities.shape == (task.info.sizes["test"], len(task.info.classes))
        assert list(hybridcast.load(fitter.checkpoint_callback.best_model_path).predict(data)["class"]) == list(
            task.info.classes
        )


@pytest.mark.parametrize("per_step", [1, 2])
def test_fit_goes_on_exactly_from_any_checkpoint(per_step, here):
    """An epoch has four batches. Checkpoints are saved after a step, after a validation and at an epoch's end."""
    limits = {"max_steps": 7, "limit_train_batches": 4, "limit_val_batches": 1, "accumulate_grad_batches": per_step}
    savers = [
        ModelCheckpoint("steps", "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint("validations", "{step}", save_top_k=-1, save_on_train_epoch_end=False),
        ModelCheckpoint("epochs", "{step}", save_top_k=-1, save_on_train_epoch_end=True, monitor="val/loss"),
    ]
    unbroken, datamodule = made(f"{SITES} data.batch_size=32 model.copies=2")
    trainer(callbacks=savers, val_check_interval=3, **limits).fit(unbroken, datamodule)
    for path in ("steps/step=3.ckpt", "steps/step=4.ckpt", "validations/step=3.ckpt", "epochs/step=4.ckpt", None):
        task = hybridcast.make_task(datamodule)
        trainer(enable_checkpointing=False, **limits).fit(task, datamodule, ckpt_path=path)
        assert_same_weights(task.state_dict(), unbroken.state_dict())


def test_a_task_and_data_that_dont_belong_together_are_pointed_out(fitted, caplog, here):
    fitter, task, _ = fitted
    _, datamodule = made(f"{SITES} data.forcings=[]")
    with pytest.raises(hybridcast.UserError, match="differs from the datamodule's in its variables"):
        trainer().validate(task, datamodule)
    path = fitter.checkpoint_callback.best_model_path
    trainer().validate(*made(), ckpt_path=path, verbose=False)
    assert "another scaling" not in caplog.text
    trainer().validate(*made(data=synthetic.sites(seed=1)), ckpt_path=path, verbose=False)
    assert "another scaling of flow" in caplog.text


def test_the_same_data_is_cached_once_and_changed_data_anew():
    data = synthetic.sites()
    first, second = made(data=data)[1], made(data=data.copy(deep=True))[1]
    data["flow"][0, 50] += 1
    assert first.store.folder == second.store.folder != made(data=data)[1].store.folder
    assert made(f"{SITES} data.site_column=site", data.to_dataframe())[1].info.sites == first.info.sites


def test_mistakes_are_named():
    with pytest.raises(hybridcast.UserError, match=r"data=demo brings data of its own.*data=grid"):
        hybridcast.make_datamodule(hybridcast.compose("model=vit"), synthetic.maps())
    with pytest.raises(hybridcast.UserError, match="The config is a Dataset"):
        hybridcast.make_datamodule(synthetic.maps(), hybridcast.compose("model=vit"))


def test_two_ranks_train_the_model_of_one_process(here):
    """Lightning starts the second rank by running the script again."""
    shutil.copy(ROOT / "tests" / "troubled.py", here)
    words = f"model=lstm {running.FORECAST} {CALM} model.width=16 model.copies=2 data.batch_size=32".split()
    script = with_settings(documented_script(), words, "max_steps=6, accelerator='cpu', devices=devices")
    exec(script, {"rivers": synthetic.sites(), "devices": 1})
    alone = running.weights("rivers.ckpt")
    Path("rivers.ckpt").unlink()
    synthetic.sites().to_netcdf("rivers.nc")
    Path("script.py").write_text(f"import xarray\nrivers = xarray.load_dataset('rivers.nc')\ndevices = 2\n{script}")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(running.weights("rivers.ckpt"), alone, rtol=0, atol=1e-4)


def test_init_from_brings_the_architecture_and_the_weights(fitted):
    fitter, parent, _ = fitted
    config = hybridcast.compose("data=series", {"init_from": fitter.checkpoint_callback.best_model_path})
    task = hybridcast.make_task(hybridcast.make_datamodule(config, synthetic.sites()))
    assert_same_weights(task.state_dict(), parent.state_dict())


def test_a_trainer_whose_other_processes_trained_saves_the_weights(here):
    """This is the state in which ddp_spawn and ddp_fork leave the process that called `fit`."""
    task, fitter = made()[0], trainer()
    fitter.strategy.connect(task)
    fitter.save_checkpoint("spawned.ckpt")
    assert_same_weights(hybridcast.Task.load_from_checkpoint("spawned.ckpt").state_dict(), task.state_dict())


def test_lightnings_tuner_tries_its_own_rates_and_sets_the_peak(here):
    task, datamodule = made()
    fitter, used = trainer(max_steps=2, limit_val_batches=0, enable_checkpointing=False), []
    task.on_before_optimizer_step = lambda optimizer: used.append(optimizer.param_groups[0]["lr"])
    finder = Tuner(fitter).lr_find(task, datamodule=datamodule, min_lr=1e-7, max_lr=1e-3, num_training=15)
    assert used == pytest.approx(finder.results["lr"])
    fitter.fit(task, datamodule)
    assert used[-2] == task.settings.optimizer.lr == finder.suggestion()


def test_a_checkpoint_cannot_bring_a_preset_or_an_interpolation_into_the_config(here):
    Path("beside.yaml").write_text("# @package _global_\ndefaults: [/data/series]\ntrust_checkpoint: true\n")
    contents = torch.load(ROOT / "tests/fixtures/format-1/lstm/model.ckpt", weights_only=True)
    texts = ["${seed}", r"\${seed}", r"\\${seed}"]
    source = os.path.relpath(Path("beside").resolve(), (ROOT / "conf/data").resolve())
    contents["hybridcast"]["settings"]["data"] |= {"source": source, "statics": texts}
    torch.save(contents, "edited.ckpt")
    config = hybridcast.compose("init_from=edited.ckpt")
    assert config["trust_checkpoint"] is False
    assert config["data"]["statics"] == texts
