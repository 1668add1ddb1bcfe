"""What a notebook asks of the Python interface: DataFrames, dicts, cells that are run again, and closed files."""

import gc
import os
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.record import Record, read_config
from hybridcast.training import run as training
from tests import running, synthetic
from tests.jobs import Q10

TINY = [*running.TINY.split(), "trainer.max_steps=2"]
FLOW = [*TINY, "model=lstm", "data.targets=[flow]", "data.forcings=[rain]", "data.history=4", "data.horizon=2"]


def long_table(steps=60):
    return synthetic.sites(steps)[["rain", "flow", "rate"]].to_dataframe().reset_index().astype({"site": str})


def one_site(steps=60):
    table = long_table(steps)
    return table[table["site"] == table["site"][0]].drop(columns="site")


@pytest.mark.parametrize(
    ("make", "index"),
    [(long_table, []), (long_table, ["time"]), (long_table, ["site", "time"]), (one_site, []), (one_site, ["time"])],
)
def test_a_dataframe_is_forecast_as_its_file_is(make, index, simulation_run, here):
    model, table = hybridcast.load(simulation_run), make()
    table.to_csv("site.csv", index=False)
    frame = table.set_index(index) if index else table
    before = frame.copy()
    xr.testing.assert_allclose(model.predict(frame), model.predict("site.csv"))
    pd.testing.assert_frame_equal(frame, before)
    xr.testing.assert_allclose(model.predict(table.set_index("time", drop=False)), model.predict("site.csv"))


def test_a_dataframe_is_trained_on_scored_and_explained_as_its_file_is(here):
    frame = long_table().set_index(["site", "time"])
    frame.to_csv("rivers.csv")
    model = hybridcast.train(frame, *FLOW, folder="frame")
    other = hybridcast.train("rivers.csv", "data=series", *FLOW, folder="file")
    xr.testing.assert_allclose(model.evaluate(), other.evaluate())
    xr.testing.assert_allclose(model.evaluate(frame), other.evaluate("rivers.csv"))
    given, filed = model.explain(frame, windows=5), other.explain("rivers.csv", windows=5)
    xr.testing.assert_allclose(given["importance"].to_dataset(), filed["importance"].to_dataset())


def test_a_dataframe_of_texts_is_classified(here):
    reports = synthetic.reports()
    model = hybridcast.train(reports, *TINY, *running.DOCUMENTS.split(), folder="run")
    reports.to_csv("reports.csv", index=False)
    xr.testing.assert_allclose(model.predict(reports)["probability"], model.predict("reports.csv")["probability"])


def test_a_faulty_dataframe_is_refused_in_its_own_terms(simulation_run):
    model, table = hybridcast.load(simulation_run), long_table().astype({"rain": object})
    with pytest.raises(hybridcast.UserError, match="several levels"):
        model.predict(table.pivot(index="time", columns="site"))
    with pytest.raises(hybridcast.UserError, match="several columns named rain"):
        model.predict(table.rename(columns={"flow": "rain"}))
    with pytest.raises(hybridcast.UserError, match=r"set data\.time_column"):
        model.predict(table.assign(date=table["time"]))
    table.loc[4, "rain"] = "heavy"
    with pytest.raises(hybridcast.UserError, match="the DataFrame, row 5: 'heavy'"):
        model.predict(table)


def test_the_values_of_dicts_arrive_unchanged(here):
    target, cache = "flow, daily [m3/s]", here / "my cache, (new) [1]"
    frame = one_site().rename(columns={"flow": target})
    nested = {"data": {"targets": [target], "cache": cache, "warmup": None, "split": {"by": "time"}}}
    model = hybridcast.train(
        frame, *FLOW, nested, {"optimizer.lr": 1e-5, "data.missing_values": ["n/a", -9]}, folder="r"
    )
    config = read_config(model.folder)
    assert config["data"]["targets"] == [target]
    assert config["data"]["cache"] == str(cache)
    assert config["data"]["missing_values"] == ["n/a", -9]
    assert (config["data"]["warmup"], config["data"]["split"]["by"], config["optimizer"]["lr"]) == (None, "time", 1e-5)


def test_dicts_add_the_arguments_of_code_and_lists_hold_words():
    callbacks = [{"_target_": "lightning.pytorch.callbacks.LearningRateMonitor"}]
    settings = {"trainer": {"callbacks": callbacks}, "optimizer": {"kind": "torch.optim.AdamW", "eps": 1e-6}}
    config = hybridcast.compose(["model=lstm", "data=series", "model.summaries=false"], settings)
    assert (config["model"]["kind"], config["trainer"]["callbacks"]) == ("lstm", callbacks)
    assert (config["optimizer"]["eps"], config["optimizer"]["weight_decay"]) == (1e-6, 0.1)
    with pytest.raises(hybridcast.UserError, match=r"no key optimizer\.lrr"):
        hybridcast.compose({"optimizer.lrr": 0.1})


@pytest.mark.parametrize("make", [synthetic.sites, long_table])
def test_the_same_call_returns_its_run_and_another_trains_beside_it(make, here, capsys):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    first = hybridcast.train(make(60), *FLOW, folder="run")
    before = running.contents("run")
    assert hybridcast.train(make(60), *FLOW, folder="run").folder == first.folder == here / "run"
    assert "The same call made the run in run" in capsys.readouterr().err
    assert hybridcast.train(make(60), *FLOW, "seed=1", folder="run").folder == here / "run_2"
    assert "This run goes in" in capsys.readouterr().err
    assert hybridcast.train(make(61), *FLOW, folder="run").folder == here / "run_3"
    assert hybridcast.train(make(60), *FLOW, {"seed": 1}, folder="run").folder == here / "run_2"
    assert running.contents("run") == before
    assert Path("run/notes.txt").read_text() == "mine"


def test_changed_files_train_anew(here):
    folders = []
    for steps in (60, None, 61):
        if steps:
            long_table(steps).to_csv("rivers.csv", index=False)
        folders.append(hybridcast.train("rivers.csv", "data=series", *FLOW).folder)
    assert folders == [here / "runs/python", here / "runs/python", here / "runs/python_2"]


def test_a_call_with_the_users_own_code_trains_anew(here, monkeypatch):
    Path("own_rivers.py").write_text("from hybridcast.io.sites.series import read")
    monkeypatch.syspath_prepend(here)
    settings = [*FLOW, "data.source=own_rivers.read"]
    assert [hybridcast.train(long_table(), *settings, folder="run").folder.name for _ in range(2)] == ["run", "run_2"]


def test_the_same_call_finishes_an_interrupted_run(here, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "write_evaluation", interrupt)
        hybridcast.train(long_table(), *FLOW, folder="run")
    record = Record.read(hybridcast.train(long_table(), *FLOW, folder="run").folder)
    assert len(record.attempts) == 2
    assert np.isfinite(record.validation_score)


def test_a_hybrids_parameters_come_with_units(simulation_run, here, capsys):
    running.succeed(f"{Q10} trainer.max_steps=2 hydra.run.dir=run")
    parameters = hybridcast.load("run").parameters
    assert "are in explain()['parameters']: rb." in capsys.readouterr().err
    assert {"value", "unit"} <= set(parameters.columns)
    written = pd.read_csv("run/parameters.csv", index_col="name", dtype={"unit": str})
    assert len(written)
    pd.testing.assert_frame_equal(parameters, written, check_dtype=False)
    assert not hasattr(hybridcast.load(simulation_run), "parameters")


@pytest.fixture
def open_files(here):
    """Return a function that lists the open files of the working folder. The garbage collector closes none."""
    descriptors = Path("/proc/self/fd")
    if not descriptors.is_dir():
        pytest.skip("this system doesn't list a process's open files")
    gc.disable()
    yield lambda: [file for each in descriptors.iterdir() if Path(file := os.path.realpath(each)).is_relative_to(here)]
    gc.enable()


def test_no_input_stays_open(open_files, simulation_run, monkeypatch):
    # Whatever is opened stays referenced, as it does in the traceback that a notebook keeps.
    kept, open_dataset = [], xr.open_dataset
    monkeypatch.setattr(
        xr, "open_dataset", lambda *given, **more: kept.append(open_dataset(*given, **more)) or kept[-1]
    )
    running.saved(synthetic.maps(60), "maps.nc")
    running.saved(synthetic.maps(60).groupby("time.month").mean(), "climate.nc")
    with netCDF4.Dataset("maps.nc"):
        assert len(open_files()) == 1
    model = hybridcast.train("maps.nc", *TINY, *running.MAPS.split(), folder="run")
    assert not open_files()
    running.saved(synthetic.on_a_grid(synthetic.sites(60), (1, len(synthetic.SITES))), "cells.nc")
    calls = [
        lambda: model.predict("maps.nc"),
        lambda: model.evaluate(climatology="climate.nc"),
        lambda: model.evaluate("maps.nc"),
        lambda: model.explain(windows=1),
        lambda: hybridcast.load(simulation_run).predict("cells.nc"),
        lambda: running.succeed("predict checkpoint=run output=forecast.nc"),
        lambda: running.refusal("predict checkpoint=run data.path=cells.nc output=forecast.nc"),
    ]
    for number, call in enumerate(calls):
        call()
        assert not open_files(), number
    assert kept


def test_a_preset_that_brings_its_own_data_needs_none(here):
    hybridcast.train(None, "data=demo_sites", "model=linear", "data.sites=[alder]", "rivals=[]", "report=false")
    assert running.read_scores("runs/python")["test", "model", "discharge", "", 1, "nse"] > 0.5
