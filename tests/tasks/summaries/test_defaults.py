"""When a run gets `model.summaries`, and the sizes that then follow from its data."""

from pathlib import Path

import pytest
import yaml

import hybridcast
from hybridcast.core.settings import Settings, parse
from hybridcast.tasks.summaries.sizing import sized
from tests import synthetic
from tests.jobs import assert_same_run
from tests.release.interface import flattened
from tests.running import FORECAST, ROLES, SIMULATION, prepared, refusal, saved, succeed

TRANSFORMER = {
    **{"model.depth": 2, "model.dropout": 0.1, "model.patch": 4},
    **{"model.heads": 4, "model.multiplier": None, "model.multiple_of": 32},
}
RELEASED = {
    "encoder": TRANSFORMER,
    "seq2seq": TRANSFORMER,
    "lstm": {"model.depth": 1, "model.dropout": 0.2, "model.patch": 1},
}
COMMON = {
    **{"model.width": 64, "model.copies": 1, "data.identify_sites": False, "data.batch_size": None},
    **{"loss.kind": "mse", "optimizer.weight_decay": 0.1, "optimizer.averaging": 0, "trainer.max_steps": 1000},
}


@pytest.mark.parametrize("model", RELEASED)
def test_they_are_on_at_sites_and_without_them_the_defaults_are_the_releases(model):
    words, expected = [f"model={model}", "data=series"], COMMON | RELEASED[model]
    assert hybridcast.compose(*words)["model"]["summaries"]
    plain = flattened(hybridcast.compose(*words, "model.summaries=false"))
    assert {key: plain[key] for key in expected} == expected


@pytest.mark.parametrize(
    "line",
    [
        "data=grid",
        "data=documents",
        "data=series model.kind=mine.Network",
        "data=series task.kind=mine.Task",
        "data=series +task._target_=mine.Task",
        "data=series model.normalize=true",
        "data=series model.relative=false",
        "data=series model.independent=true",
        "data=series model.shortcut=true",
        "data=series model.readout=last",
    ],
)
def test_they_are_off_for_other_data_for_own_code_and_for_a_key_of_the_whole_window(line):
    assert not hybridcast.compose("model=encoder", *line.split())["model"]["summaries"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("model=seq2seq data=grid", "Set model.summaries=false."),
        ("model=vit data=grid", "Set model.summaries=false."),
        ("model=seq2seq data=grid data.series.points.a=[0,90] data.targets=[t2m]", "Set model.summaries=false."),
        ("model=encoder data=documents", "Set model.summaries=false."),
        ("model=hybrid physics=q10 data=series", "Set model.summaries=false."),
        ("model=lstm data=series model.normalize=true", "model.normalize=null"),
        ("model=lstm data=series model.relative=true", "model.relative=null"),
        ("model=seq2seq data=series model.independent=true", "model.independent=null"),
        ("model=seq2seq data=series model.shortcut=true", "model.shortcut=null"),
        ("model=encoder data=series model.readout=flat", "model.readout=null"),
    ],
)
def test_asking_for_them_where_they_can_not_work_is_refused_before_any_file_is_read(here, line, advice):
    assert advice in refusal(f"train {line} ++model.summaries=true data.path=absent")


@pytest.mark.parametrize("model", ["encoder", "seq2seq"])
def test_there_are_heads_enough_for_the_kv_heads_that_are_given(model):
    assert hybridcast.compose(f"model={model}", "data=series", "model.kv_heads=2")["model"]["heads"] % 2 == 0


def test_a_hybrids_network_refuses_them(here):
    line = "train model=hybrid physics=q10 data=series data.path=absent +model.network.summaries=true"
    assert "Leave model.network.summaries out" in refusal(line)


@pytest.fixture(scope="module")
def info():
    return prepared(synthetic.sites())[0].info


def filled(info, observations, line=""):
    config = hybridcast.compose("model=seq2seq", *FORECAST.split(), *line.split())
    return sized(parse(Settings, config), info, observations)


def test_more_data_gets_a_wider_network_and_more_steps(info):
    small, large = filled(info, 300), filled(info, 10**7)
    assert small.model.width < large.model.width
    assert 0 < small.trainer["max_steps"] < large.trainer["max_steps"]
    for each in (small, large):
        assert each.data.batch_size % each.model.copies == 0


def test_what_the_user_gives_stays_and_the_rest_suits_it(info):
    settings = filled(info, 300, "model.heads=5 model.stride=2 data.batch_size=7 trainer.max_epochs=2")
    assert settings.model.width % 10 == 0
    assert settings.model.patch >= 2
    assert (settings.data.batch_size, settings.model.copies, settings.trainer["max_steps"]) == (7, 1, None)
    settings = filled(info, 300, "model.width=24 model.copies=3 model.patch=5 data.identify_sites=false")
    assert (settings.model.width, settings.model.copies, settings.model.patch) == (24, 3, 5)
    assert settings.data.identify_sites is False


def test_sites_are_identified_only_where_there_are_several_and_validation_has_them_too(info):
    ungauged = prepared(synthetic.sites(), split={"by": "site"})[0].info
    lone = prepared(synthetic.sites(ids=["elm"]))[0].info
    assert [filled(each, 300).data.identify_sites for each in (info, ungauged, lone)] == [True, False, False]


@pytest.mark.parametrize(("count", "horizon", "gated"), [(5, 0, False), (50, 0, True), (50, 3, False)])
def test_a_simulation_of_many_sites_is_gated(count, horizon, gated):
    info = prepared(
        synthetic.sites(60, ids=[f"s{number}" for number in range(count)]), horizon=horizon, forcings=["rain"]
    )[0].info
    assert filled(info, 300).model.options["gated"] is gated


def test_a_simulation_of_much_data_gets_larger_batches():
    info = prepared(synthetic.sites(), horizon=0, history=128, forcings=["rain"])[0].info
    per_copy = [each.data.batch_size // each.model.copies for each in (filled(info, n) for n in (300, 10**4, 10**7))]
    assert per_copy[0] == per_copy[1] < per_copy[2]


@pytest.mark.parametrize(
    ("steps", "frequency", "words", "window"),
    [
        (4000, "1D", "", (270, 64)),
        (800, "7D", "", (48, 48)),
        (600, "1D", "", (48, 48)),
        (4000, "1h", "", (48, 48)),
        (4000, "1D", "data.warmup=10", (10, 86)),
        (4000, "1D", "data.history=20", (10, 10)),
        (4000, "1D", "model.summaries=false", (48, 48)),
    ],
)
def test_a_simulation_warms_up_for_nine_months_if_the_record_can_spare_them(steps, frequency, words, window):
    config = hybridcast.compose("model=lstm", *ROLES.split(), "data.horizon=0", *words.split())
    chosen = hybridcast.make_datamodule(config, synthetic.sites(steps, frequency)).info.window
    assert (chosen.past, chosen.future) == window


def test_all_folds_get_the_same_window():
    """Alone, a fold that trains on one long stretch could spare nine months, and one that trains on two could not."""
    line, data = f"model=lstm {ROLES} data.horizon=0 data.split.by=time data.split.folds=4", synthetic.sites(2400)
    configs = [hybridcast.compose(*line.split(), f"data.split.fold={fold}") for fold in range(4)]
    assert {hybridcast.make_datamodule(config, data).info.window.past for config in configs} == {48}


def test_inspect_shows_the_window_of_the_commands_that_it_prints(here):
    line = f"inspect {ROLES} data.horizon=0 data.path={saved(synthetic.sites(4000), 'data.nc')}"
    assert "data.history=334 with data.warmup=270" in succeed(line).out
    assert "data.history=20 with data.warmup=10" in succeed(f"{line} data.history=20").out


def test_beside_a_network_with_a_window_of_its_own_the_others_take_the_blends(here):
    path = saved(synthetic.sites(1200), "data.nc")
    own = "model.networks.long.recipe=lstm model.networks.long.data.history=120 model.networks.lstm.seed=1"
    line = f"model=auto {ROLES} data.horizon=0 data.path={path} {own} model.width=8 trainer.max_steps=1"
    succeed(f"train {line} trainer=cpu report=false rivals=[] hydra.run.dir=run")
    assert yaml.safe_load(Path("run/networks/lstm/config.yaml").read_text())["data"]["history"] == 120


@pytest.mark.parametrize("word", ["trainer.max_epochs=2", "trainer.limit_train_batches=0.1"])
def test_a_run_that_is_measured_in_epochs_keeps_small_batches(word):
    config = hybridcast.compose("model=lstm", *FORECAST.split(), word)
    assert hybridcast.make_datamodule(config, synthetic.sites()).batch_size == 32


def test_a_runs_config_holds_the_sizes_and_gives_the_same_run_again(here):
    line = f"model=seq2seq {SIMULATION} data.path={saved(synthetic.sites(60), 'data.nc')} trainer.max_steps=3"
    succeed(f"train {line} trainer=cpu report=false rivals=[] hydra.run.dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    sizes = [config["model"][key] for key in ("width", "copies", "patch")]
    assert all([*sizes, config["data"]["batch_size"], config["data"]["identify_sites"]])
    succeed("train --config-dir run --config-name config hydra.run.dir=again")
    assert_same_run("run", "again")
