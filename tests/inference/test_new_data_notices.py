"""Data that a model can run on, but that is not what the user may think it is."""

import shutil

import numpy as np
import pytest

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.core.record import Record
from hybridcast.data import store
from tests import synthetic
from tests.running import DOCUMENTS, IMAGES, SIMULATION, prepared, refusal, saved, stirred, succeed, train


def untrained(data, model=None, **keys):
    return Forecaster(stirred(prepared(data, model, **keys)[0]))


def warnings(caplog):
    return " ".join(record.message for record in caplog.records if record.levelname == "WARNING")


@pytest.mark.parametrize("model", [{}, {"members": 2}])
def test_a_model_of_one_site_takes_it_under_any_name(model):
    data = synthetic.sites(80, ids=["elm"])
    forecaster = untrained(data, model, identify_sites=True)
    renamed = forecaster.predict(data.assign_coords(site=["copy"]))
    np.testing.assert_array_equal(renamed["flow"], forecaster.predict(data)["flow"])
    assert list(renamed["site"]) == ["copy"]


@pytest.mark.parametrize("identifies", [True, False])
def test_an_unknown_site_is_named_if_the_id_matters(identifies, caplog):
    untrained(synthetic.sites(80), identify_sites=identifies).predict(synthetic.sites(20, ids=["birch", "elm"]))
    assert ("not trained on elm." in warnings(caplog)) == identifies


@pytest.mark.parametrize("dead", [["birch"], list(synthetic.SITES)])
def test_a_dead_gauge_is_named_with_its_age(dead, forecast_run, caplog):
    data = synthetic.sites()
    data["flow"][:, -3:] = np.nan
    data["flow"].loc[dead, "2001-05-25":] = np.nan
    hybridcast.load(forecast_run).predict(data)
    assert "stale" in warnings(caplog)
    assert "at birch is 5" in warnings(caplog)
    assert "2001-05-24" in warnings(caplog)


def test_a_dead_input_beside_a_living_target_is_named(caplog):
    data = synthetic.sites(100)
    forecaster = untrained(data, inputs=["wind"])
    data["wind"][2, -53:] = np.nan
    forecaster.predict(data)
    assert "stale: wind at birch is 53 d" in warnings(caplog)


@pytest.mark.parametrize("first", [0, 190])
def test_unlabelled_values_in_other_units_are_named(first, simulation_run, caplog):
    data = synthetic.sites().drop_attrs()
    data["rain"][2, first:] += 273.15
    hybridcast.load(simulation_run).predict(data)
    assert "far outside the training range: rain at birch" in warnings(caplog)


def test_maps_in_other_units_are_named(map_run, caplog):
    data = synthetic.maps(4)
    hybridcast.load(map_run).predict(data.assign(t2m=(data["t2m"] - 273.15).drop_attrs()))
    assert "far outside the training range: t2m" in warnings(caplog)


def test_fresh_data_with_a_record_flood_gets_no_notice(forecast_run, map_run, caplog):
    data = synthetic.sites(seed=5)
    data["flow"][:, -3:] = np.nan
    data["flow"][2, -5] = 3 * data["flow"].max()
    hybridcast.load(forecast_run).predict(data)
    hybridcast.load(map_run).predict(synthetic.maps(4, seed=5))
    assert not [word for word in ("stale", "training range", "unknown") if word in warnings(caplog)]


@pytest.mark.parametrize("sampled_bytes", [2**28, 1000])
def test_data_that_was_edited_after_training_gets_a_notice(sampled_bytes, here, monkeypatch):
    monkeypatch.setattr(store, "FINGERPRINT_BYTES", sampled_bytes)
    data = synthetic.sites(120)
    train("run", saved(data, "data.nc"), f"model=lstm {SIMULATION}", steps=1)
    saved(data, "data.nc")
    for keys in ("", "data.sites=[birch]"):
        assert "has changed" not in succeed(f"evaluate checkpoint=run output=out {keys}").err
    data["flow"][0, 118] += 1
    saved(data, "data.nc")
    assert "has changed" in succeed("evaluate checkpoint=run output=out").err
    assert "has changed" in refusal("train resume=run trainer.max_steps=2")


def test_a_copied_checkpoint_says_that_it_cannot_tell_of_edits(simulation_run, here):
    shutil.copy(simulation_run / "model.ckpt", here)
    assert "No run.json" in succeed("evaluate checkpoint=model.ckpt").err
    assert "No run.json" not in succeed(f"evaluate checkpoint={simulation_run}").err


def test_a_run_that_recorded_only_a_sample_of_large_data_resumes(here, monkeypatch):
    monkeypatch.setattr(store, "FINGERPRINT_BYTES", 1000)
    train("run", saved(synthetic.sites(120), "data.nc"), f"model=lstm {SIMULATION}", steps=1)
    record = Record.read(here / "run")
    record.data_fingerprint = record.data_fingerprint[:32]
    record.write(here / "run")
    assert "has changed" not in succeed("evaluate checkpoint=run").err
    succeed("train resume=run trainer.max_steps=2")


def test_labels_that_were_edited_after_training_get_a_notice(here):
    table = synthetic.reports()
    table.to_csv("data.csv", index=False)
    train("run", "data.csv", f"{DOCUMENTS} data.group=episode", steps=0)
    assert "has changed" not in succeed("evaluate checkpoint=run output=out").err
    table.assign(kind="Hail").to_csv("data.csv", index=False)
    assert "has changed" in succeed("evaluate checkpoint=run output=out").err


def test_unchanged_images_and_a_lone_checkpoint_get_none(here):
    train("run", synthetic.pictures(here / "data"), IMAGES, steps=0)
    for checkpoint in ("run", shutil.copy("run/model.ckpt", here)):
        assert "has changed" not in succeed(f"evaluate checkpoint={checkpoint} output=out").err


@pytest.mark.parametrize("sign", [1, -1])
def test_a_flux_that_is_counted_the_other_way_is_named(sign, caplog):
    data = synthetic.sites(80)
    data["pet"] = data["wind"].copy(data=sign * np.resize(np.linspace(0.4, 4, 10), data["wind"].shape))
    forecaster = untrained(data, inputs=["pet", "wind"])
    forecaster.predict(data)
    assert "reversed" not in warnings(caplog)
    forecaster.predict(data.assign(pet=data["pet"].where(data["site"] != "birch", -data["pet"])))
    assert f"pet at birch runs from {'-4 to -0.4' if sign > 0 else '0.4 to 4'} here" in warnings(caplog)


def test_the_area_of_training_is_named_for_other_files(here):
    table = synthetic.sites(80, ids=["elm"]).isel(site=0, drop=True)[["flow", "rain"]].to_pandas()
    for name in ("elm.csv", "oak.csv"):
        table.rename(columns={"flow": "flow (m3/s)"}).to_csv(name)
    train(
        "run",
        "elm.csv",
        "model=lstm data=series data.targets=[flow] data.history=4 data.horizon=1 data.area=43.2",
        steps=1,
    )
    assert (
        "read with data.area=43.2. For another site"
        in succeed("predict checkpoint=run data.path=oak.csv output=oak.nc").err
    )
    for number, words in enumerate(("data.path=elm.csv", "data.path=oak.csv data.area=7")):
        assert "another site" not in succeed(f"predict checkpoint=run {words} output={number}.nc").err
