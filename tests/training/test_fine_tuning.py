import re
import shlex
from pathlib import Path

import pytest
import torch
import xarray as xr
import yaml

import hybridcast
from hybridcast.inference.applicability import INDEX, MASK
from hybridcast.tasks import checkpoint
from tests import synthetic
from tests.conftest import finished_run
from tests.jobs import TROUBLED
from tests.running import FORECAST, MAPS, ROLES, SIMULATION, TINY, read_scores, refusal, saved, succeed, train, weights

UNTRAINED = "train trainer=cpu trainer.precision=32-true trainer.max_steps=0 report=false rivals=[]"


def scaled(data, factor):
    with xr.set_options(keep_attrs=True):
        return data * factor


def changed_parts(before, after):
    before, after = weights(before / "model.ckpt"), weights(after / "model.ckpt")
    learnt = after.keys() - {"fitted_spread", "restraint.extremes", "normals.coefficients", "location"}
    changed = [name for name in learnt if name not in before or not torch.equal(before[name], after[name])]
    return {re.sub(r"^network\.(\d+\.)?", "", name).partition(".")[0] for name in changed}


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory, isolated_environment):
    line = f"model=lstm {SIMULATION} model.summaries=false optimizer.lr=0.02"
    return finished_run(tmp_path_factory.mktemp("plain"), synthetic.sites(), line, 80)


@pytest.mark.parametrize(
    ("run", "data", "line"),
    [
        ("map_run", scaled(synthetic.maps(60, start="2002-01-01", seed=1), 1.01), f"{MAPS} data.targets=[t2m,msl]"),
        ("plain_run", scaled(synthetic.sites(80, seed=1, ids=["elm", "oak"]), 2), f"model=lstm {SIMULATION}"),
    ],
    ids=["maps", "sites"],
)
def test_it_starts_from_the_parents_forecast_whatever_the_new_statistics_and_order(run, data, line, request, here):
    parent = request.getfixturevalue(run)
    outcome = train("run", saved(data, "data.nc"), f"{line} init_from={parent}", steps=0)
    assert "flatter" not in outcome.err
    before, after = (hybridcast.load(each).predict(data, starts="all") for each in (parent, "run"))
    # The new sites are marked by the parent's area of applicability. Two sites are too few for the child to have one.
    xr.testing.assert_equal(before.drop_vars([INDEX, MASK], errors="ignore"), after)


def test_with_summaries_it_starts_from_the_parents_forecast_at_the_sites_that_both_have(forecast_run, here):
    data = synthetic.sites().isel(site=[3, 1, 2])
    train("run", saved(data, "data.nc"), f"model=seq2seq {FORECAST} init_from={forecast_run}", steps=0)
    parent, child = (hybridcast.load(each).predict(data, starts="all") for each in (forecast_run, "run"))
    xr.testing.assert_allclose(child, parent, atol=0.05)


def test_with_summaries_other_sites_start_as_unknown_ones_and_keep_every_other_weight(forecast_run, here):
    data = synthetic.sites(80, seed=1, ids=["elm", "birch"])
    data["flow"] = data["flow"].copy(data=data["flow"].values ** 3)  # It is skewed, which the parent's flow was not.
    line = f"model=seq2seq {FORECAST} init_from={forecast_run} freeze=[embedding,encoder]"
    assert "afresh" not in train("run", saved(data, "data.nc"), line).err
    assert changed_parts(forecast_run, here / "run") == {"embedding", "decoder", "head"}
    parent, child = (hybridcast.Task.load_from_checkpoint(each) for each in (forecast_run, "run"))
    assert len(child.network) == len(parent.network) > 1
    for old, new in zip(parent.network, child.network, strict=True):
        assert not any(weight.requires_grad for weight in [*new.embedding.parameters(), *new.encoder.parameters()])
        rate, codes, state = old.embedding.statics.weight.tensor_split([1, 6], dim=1)
        known = {"elm": 0 * rate, "birch": codes[:, parent.info.sites.index("birch")]}
        assert torch.equal(
            new.embedding.statics.weight, torch.column_stack([rate, *map(known.get, child.info.sites), state])
        )


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        ("data.horizon=5", "the summaries are measured afresh"),
        ("data.inputs=[wind]", "Those of wind start at zero"),
        ("model=seq2seq model.summaries=false", "start afresh: embedding, head"),
        ("model=seq2seq model.normalize=true", "start afresh: embedding, head"),
        ("model.members=2 ensemble.start=0", "The architecture"),
    ],
)
def test_a_parent_with_summaries_and_copies_serves_another_job(forecast_run, here, words, notice):
    line = f"{UNTRAINED} init_from={forecast_run} data.path={forecast_run.parent / 'data.nc'} {words}"
    assert notice in succeed(f"{line} trainer.max_steps=2 freeze=[encoder] hydra.run.dir=run").err
    assert "encoder" not in changed_parts(forecast_run, here / "run")


@pytest.mark.parametrize("preset", ["model=lstm", ""])
def test_a_parent_without_summaries_gives_the_settings_of_a_run_without_them(plain_run, here, preset):
    words = [*preset.split(), "data=series", f"init_from={plain_run}"]
    config = hybridcast.compose(*words)
    assert config == hybridcast.compose(*words, "++model.summaries=false")
    assert (config["loss"]["kind"], config["optimizer"]["averaging"], config["model"]["copies"]) == ("mse", 0, 1)


def test_the_sizes_that_followed_the_parents_data_stay_on_other_data(here):
    line = f"{UNTRAINED} model=lstm {SIMULATION} data.path={saved(synthetic.sites(60), 'data.nc')}"
    succeed(f"{line} model.width=12 model.copies=3 data.identify_sites=false hydra.run.dir=parent")
    config = hybridcast.compose("model=lstm", "data=camels", "init_from=parent")
    assert (config["model"]["width"], config["model"]["copies"], config["data"]["identify_sites"]) == (12, 3, False)
    data = hybridcast.compose("model=lstm", *ROLES.split(), "data.horizon=0", "init_from=parent")["data"]
    assert data["history"] == 16


@pytest.mark.parametrize(("run", "summaries", "share"), [("plain_run", False, 0.5), ("simulation_run", True, 1)])
def test_it_beats_starting_afresh(run, summaries, share, request, here):
    """With summaries a fresh model starts as a regression, which is most of the way for these linear stores."""
    path = saved(synthetic.sites(60, seed=1, ids=["elm", "oak"]), "data.nc")
    train("tuned", path, f"model=lstm {SIMULATION} init_from={request.getfixturevalue(run) / 'last.ckpt'}")
    train("fresh", path, f"model=lstm {SIMULATION} model.summaries={summaries}")
    tuned, fresh = (read_scores(run)["test", "model", "flow", "", 0, "rmse"] for run in ("tuned", "fresh"))
    assert tuned < share * fresh


@pytest.mark.parametrize(("run", "line"), [("map_run", MAPS), ("simulation_run", f"model=lstm {SIMULATION}")])
def test_frozen_parts_keep_their_weights(run, line, request, here):
    parent = request.getfixturevalue(run)
    train("run", parent.parent / "data.nc", f"{line} init_from={parent} freeze=[embedding,encoder]")
    changed = changed_parts(parent, here / "run")
    assert "head" in changed
    assert not changed & {"embedding", "encoder"}


def test_other_variables_on_another_grid_keep_the_body(map_run, here):
    path = saved(synthetic.maps(60).isel(latitude=slice(3)).rename(msl="sp", t2m="skt"), "data.nc")
    outcome = train("run", path, f"{MAPS} init_from={map_run} freeze=[encoder]")
    assert "start afresh: embedding, head." in outcome.err
    assert "trained on part of this run's test period" in outcome.err
    assert changed_parts(map_run, here / "run") == {"embedding", "head"}
    assert "no trained weights" in refusal(f"train {TINY} {MAPS} data.path={path} init_from={map_run} freeze=[head]")


@pytest.mark.parametrize(
    "other", ["model.width=32 model.patch=[2,2]", "model.depth=2", "model.heads=1", "model.kv_heads=1"]
)
def test_another_network_is_refused_with_settings_that_mend_it(map_run, here, other):
    line = f"{MAPS} init_from={map_run} {other}"
    message = refusal(f"train {TINY} {line} data.path={map_run.parent / 'data.nc'}")
    remedy = shlex.split(message.partition("trained with: ")[2])
    train("run", map_run.parent / "data.nc", f"{line} {shlex.join(remedy)}", steps=0)
    assert not changed_parts(map_run, here / "run")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model=encoder", "model=lstm"),
        ("model=lstm freeze=[encodr]", "Did you mean encoder?"),
        ("model=lstm freeze=[embedding,encoder,head]", "nothing to train"),
    ],
)
def test_mistakes(simulation_run, here, line, expected):
    path = simulation_run.parent / "data.nc"
    assert expected in refusal(f"train {TINY} {SIMULATION} {line} init_from={simulation_run} data.path={path}")


def test_a_hybrid_keeps_its_parameters_and_refuses_another_set(here):
    data = synthetic.sites(40).rename(wind="temperature", flow="respiration")
    data.temperature.attrs["units"], data.respiration.attrs["units"] = "degC", "umol m-2 s-1"
    line = "model=hybrid physics=q10 data=series data.targets=[respiration] data.forcings=[temperature,rain]"
    line = f"train trainer=cpu report=false {line} data.history=4 model.network.width=16"
    line += f" data.path={saved(data, 'data.nc')}"
    succeed(f"{line} trainer.max_steps=3 hydra.run.dir=parent")
    line += " trainer.max_steps=0 init_from=parent"
    succeed(f"{line} hydra.run.dir=child")
    assert (here / "child" / "parameters.csv").read_text() == (here / "parent" / "parameters.csv").read_text()
    succeed(f"{UNTRAINED} init_from=parent data=series data.path=data.nc hydra.run.dir=untyped")
    assert (here / "untyped" / "parameters.csv").read_text() == (here / "parent" / "parameters.csv").read_text()
    assert "model.network.width=16" in refusal(f"{line} model.network.width=32")
    assert "physics.parameters.q10.kind=global" in refusal(f"{line} physics.parameters.q10.kind=fixed")


def architecture(run):
    config = yaml.safe_load(Path(run, "config.yaml").read_text())
    return config["model"], config["physics"], [config["data"][key] for key in ("history", "horizon", "forcings")]


@pytest.mark.parametrize(
    ("run", "data"), [("map_run", "grid"), ("forecast_run", "series"), ("simulation_run", "series")]
)
def test_the_architecture_comes_from_the_checkpoint(run, data, request, here):
    parent = request.getfixturevalue(run)
    succeed(f"{UNTRAINED} init_from={parent} data={data} data.path={parent.parent / 'data.nc'} hydra.run.dir=run")
    assert architecture("run") == architecture(parent)
    assert not changed_parts(parent, here / "run")


def test_without_a_data_preset_the_files_are_read_as_the_parents_were(simulation_run, here):
    succeed(f"{UNTRAINED} init_from={simulation_run} data.path={simulation_run.parent / 'data.nc'}")
    (run,) = Path("runs").iterdir()
    assert run.name.endswith("_lstm_series")
    assert not changed_parts(simulation_run, run)
    assert "data.path" in refusal(f"{UNTRAINED} init_from={simulation_run}")


def test_words_and_the_experiment_win_over_the_checkpoint(simulation_run, here):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/long.yaml").write_text("# @package _global_\ndata: {history: 96}\nmodel: {dropout: 0.3}\n")
    line = f"{UNTRAINED} init_from={simulation_run} data=series data.path={simulation_run.parent / 'data.nc'}"
    succeed(f"{line} --config-dir mine experiment=long model.dropout=0.4 data.warmup=90")
    (run,) = Path("runs").iterdir()
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert run.name.endswith("_lstm_series")
    assert (config["model"]["width"], config["model"]["dropout"], config["data"]["history"]) == (16, 0.4, 96)
    assert config["optimizer"]["kind"] == "adamw"


def test_a_command_whose_network_fits_takes_the_embedding_and_keeps_its_horizon(map_run, here):
    outcome = train("run", map_run.parent / "data.nc", f"init_from={map_run} data=grid model.heads=2", steps=0)
    assert architecture("run")[2] == [2, 4, []]
    assert not changed_parts(map_run, Path("run"))
    assert "To match that run: data.horizon=3\n" in outcome.err


def test_a_network_of_ones_own_is_inherited_only_with_trust(project):
    succeed(f"{TROUBLED} trainer.max_steps=1 hydra.run.dir=parent")
    line = f"{UNTRAINED} init_from=parent data=series data.path=sites.nc hydra.run.dir=run"
    assert "trust_checkpoint=true" in refusal(line)
    succeed(f"{line} trust_checkpoint=true")
    assert architecture("run") == architecture("parent")


def test_a_sweep_says_once_what_a_run_inherits(simulation_run, here, monkeypatch):
    monkeypatch.setattr("hybridcast.commands.job.in_processes", lambda run, count: run())
    line = f"{UNTRAINED} init_from={simulation_run} data=series data.path={simulation_run.parent / 'data.nc'}"
    said = succeed(f"{line} -m seed=0").err
    assert said.count("The architecture is that of") == 1
    assert f" init_from={simulation_run} data=series " in said


def test_python_says_once_what_a_run_inherits(simulation_run, here, capsys):
    words = [*UNTRAINED.split()[1:], "data=series", f"init_from={simulation_run}"]
    hybridcast.train(simulation_run.parent / "data.nc", *words)
    assert capsys.readouterr().err.count("The architecture is that of") == 1
    hybridcast.compose(*words)
    assert capsys.readouterr().err.count("The architecture is that of") == 1


def test_the_parent_is_loaded_once(map_run, here, monkeypatch):
    load, loaded = checkpoint.load, []
    monkeypatch.setattr(checkpoint, "load", lambda path, kind: loaded.append(path) or load(path, kind))
    train("run", map_run.parent / "data.nc", f"{MAPS} init_from={map_run}", steps=0)
    assert loaded.count(map_run / "model.ckpt") == 1
