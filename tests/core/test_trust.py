"""Code that only a stored file names runs under trust_checkpoint, and never without it."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import hybridcast
from tests import synthetic
from tests.running import SIMULATION, TINY, refusal, saved, succeed, train

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
MINE = """
from pathlib import Path

import xarray as xr

Path("imported").touch()


def read(paths, names):
    return xr.load_dataset(paths[0])


ckpt = read
"""


@pytest.fixture(autouse=True)
def own_code(here, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(MINE)
    yield
    forget()


def forget():
    sys.modules.pop("mine", None)
    Path("imported").unlink(missing_ok=True)


def edit(path, change, target=None):
    contents = torch.load(path, weights_only=True)
    change(contents["hybridcast"]["settings"])
    torch.save(contents, target or path)


def own_source(settings):
    kept = "path", "targets", "forcings", "statics", "history", "identify_sites"
    settings["data"] = {key: settings["data"][key] for key in kept}
    settings["data"].update(source="mine.read", horizon=0)


def edit_config(change):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    change(config)
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


def assert_untrusted(line):
    assert "trust_checkpoint=true" in refusal(line)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("model", "change"),
    [
        ("lstm", lambda settings: settings["model"].update(kind="mine.Linear")),
        ("lstm", lambda settings: settings["model"].update(kind="mine:Linear")),
        ("lstm", lambda settings: settings.update(model={"kind": "mine.Linear"}, trust_checkpoint=True)),
        ("hybrid", lambda settings: settings["physics"].update(kind="mine.Process")),
        ("hybrid", lambda settings: settings["physics"].update(penalties={"a": {"kind": "mine.penalty"}})),
        ("hybrid", lambda settings: settings["model"].update(network={"kind": "mine.Linear"})),
        ("documents", lambda settings: settings["model"].update(kind="mine.Linear")),
    ],
)
def test_a_model_that_a_checkpoint_names_is_not_imported(model, change):
    edit(FIXTURES / model / "model.ckpt", change, "edited.ckpt")
    for line in ("predict output=a.nc", "evaluate", "explain"):
        assert_untrusted(f"{line} checkpoint=edited.ckpt")
    assert_untrusted(f"train model=lstm {SIMULATION} init_from=edited.ckpt")
    with pytest.raises(hybridcast.UserError, match="trust_checkpoint"):
        hybridcast.load("edited.ckpt")


def test_a_stored_source_runs_for_the_model_or_the_call_that_allows_it_and_no_other(simulation_run):
    edit(simulation_run / "model.ckpt", own_source, "edited.ckpt")
    for line in ("predict output=a.nc", "evaluate", "explain"):
        assert_untrusted(f"{line} checkpoint=edited.ckpt")
    trusted, untrusted = hybridcast.load("edited.ckpt", trust_checkpoint=True), hybridcast.load("edited.ckpt")
    expected = trusted.evaluate()
    assert untrusted.evaluate(options={"source": "mine.read"}).equals(expected)
    succeed("predict output=a.nc checkpoint=edited.ckpt data.source=mine.read")
    forget()
    for call in (untrusted.evaluate, untrusted.explain, lambda: untrusted.predict(simulation_run.parent / "data.nc")):
        with pytest.raises(hybridcast.UserError, match="trust_checkpoint"):
            call()
    assert_untrusted("evaluate checkpoint=edited.ckpt")


def test_the_name_of_a_file_in_the_command_vouches_for_no_code(simulation_run):
    shutil.copytree(simulation_run, "run")
    edit_config(lambda config: config["model"].update(kind="mine.ckpt"))
    shutil.copytree("run", "mine.ckpt")
    assert_untrusted("train resume=mine.ckpt")


def test_the_source_of_a_series_beside_maps_needs_trust():
    maps = synthetic.maps(60)
    series = maps.t2m.mean(["latitude", "longitude"]).rename("index").expand_dims(site=["a"]).to_dataset()
    line = "model=vit_scalar data=grid model.patch=1 data.history=1 data.horizon=1 data.targets=[index]"
    line += f" +data.series.path={saved(series, 'series.nc')} +data.series.source=mine.read"
    outcome = train("run", saved(maps, "maps.nc"), line, steps=1)
    forget()
    assert_untrusted("evaluate checkpoint=run")
    assert_untrusted("train resume=run")
    succeed("compare run")
    assert not Path("imported").exists()
    _, *printed = shlex.split(outcome.out.splitlines()[-1])
    assert "trust_checkpoint=true" in printed
    succeed("", *printed)


def test_a_run_cannot_trust_its_own_parent(simulation_run):
    shutil.copytree(simulation_run, "run")
    edit("run/model.ckpt", lambda settings: settings["model"].update(kind="mine.Linear"), "parent.ckpt")
    edit_config(lambda config: config.update(init_from=str(Path("parent.ckpt").absolute()), trust_checkpoint=True))
    assert_untrusted("train resume=run")


def test_the_best_checkpoint_of_a_resumed_run_is_not_trusted_for_its_folder(simulation_run):
    shutil.copytree(simulation_run, "run")
    edit("run/model.ckpt", lambda settings: settings["model"].update(kind="mine.Linear"))
    assert_untrusted("train resume=run")


def test_python_returns_a_model_that_trusts_what_the_call_named(simulation_run):
    data = simulation_run.parent / "data.nc"
    shutil.copytree(simulation_run, "run")
    edit("run/model.ckpt", own_source)
    with pytest.raises(hybridcast.UserError, match="trust_checkpoint"):
        hybridcast.train(data, "resume=run", folder="run").evaluate()
    assert not Path("imported").exists()
    Path("data").mkdir()
    Path("data/own.yaml").write_text("{source: mine.read, path: null, targets: flow, history: 4, horizon: 1}")
    line = f"--config-dir . model=lstm data=own {TINY} trainer.max_steps=1"
    assert hybridcast.train(data, *line.split(), folder="own").evaluate().rmse.notnull().any()


def test_stored_settings_are_never_interpolated(simulation_run):
    shutil.copytree(simulation_run, "run")
    edit_config(lambda config: config["logger"].update(name="${fresh:interpolated}"))
    succeed("train resume=run")
    succeed("compare run")
    assert not Path("interpolated").exists()
