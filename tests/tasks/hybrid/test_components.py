"""Parallel components, and forcings that are a weighted mean of several variables. All data is made up."""

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.tasks import checkpoint
from hybridcast.tasks.hybrid.simulation import simulate, variables_of
from hybridcast.training.preparation import make_datamodule, make_task
from tests.running import refusal, saved, stirred, succeed, whole_batch

QUICK = "trainer=cpu hydra.run.dir=run rivals=[] report=false"
MIXED = (
    "train model=hybrid physics=q10 data=series data.path=data.nc data.history=4 physics.parameters.rb.kind=global "
    f"physics.variables.temperature=[air,soil] physics.weights.temperature.kind=global {QUICK}"
)


def two_thermometers():
    """Respiration follows a temperature that is a quarter the air's, and three quarters the soil's, in kelvin."""
    air, soil = np.random.default_rng(0).uniform(0, 30, (2, 2, 200))
    values = {
        "respiration": (3 * 2 ** ((air / 4 + 3 * soil / 4 - 15) / 10), "umol m-2 s-1"),
        "air": (air, "degC"),
        "soil": (soil + 273.15, "K"),
    }
    variables = {name: (("site", "time"), each, {"units": unit}) for name, (each, unit) in values.items()}
    variables["depth"] = "site", [1.0, 2.0]
    return xr.Dataset(variables, {"site": ["a", "b"], "time": xr.date_range("2001", periods=200)})


def test_a_forcings_weights_are_found_and_one_variable_stands_in_for_the_other(here):
    data = two_thermometers()
    saved(data, "data.nc")
    succeed(f"{MIXED} trainer.max_steps=80 trainer.limit_val_batches=0")
    has_soil = data.time != data.time[50]
    result = hybridcast.load("run").predict(data.assign(soil=data.soil.where(has_soil)))
    share = (result.weight_of_air / (result.weight_of_air + result.weight_of_soil)).item()
    assert share == pytest.approx(0.25, abs=0.02)
    expected = (share * data.air + (1 - share) * (data.soil - 273.15)).where(has_soil, data.air)
    np.testing.assert_allclose(result.temperature, expected.sel(time=result.time).T, atol=1e-3)
    assert result.temperature.units == "degC"
    assert result.respiration.notnull().all()


def test_a_forcing_or_a_predictor_stands_for_that_of_each_product(here):
    data = two_thermometers().sel(site="a", drop=True)
    for folder, column, name in [("mast", "air", "tair"), ("grid", "soil", "tair"), ("flux", *["respiration"] * 2)]:
        (here / "data" / folder).mkdir(parents=True)
        (data[column] % 273.15).rename(name).to_dataframe().to_csv(here / "data" / folder / "a.csv")
    succeed(
        "train model=hybrid physics=q10 data=series data.path=data data.product=[mast,grid] data.history=4 "
        "data.targets=[respiration] data.forcings=[tair] model.network.kind=mlp physics.predictors=[tair:2] "
        f"physics.weights.temperature.kind=neural trainer.max_steps=1 {QUICK}"
    )
    physics = checkpoint.stored_settings(here / "run/model.ckpt").physics
    assert physics.variables["temperature"] == ["tair_mast", "tair_grid"]
    assert physics.parameters["weight_of_tair_grid"].predictors == ["tair_mast:2", "tair_grid:2"]


def test_a_weight_may_not_be_negative(here):
    saved(two_thermometers(), "data.nc")
    assert "can't be negative" in refusal(f"{MIXED} physics.weights.temperature.lower=-1")


def test_components_start_apart_and_the_model_is_their_mean(here):
    parameters = {"rb": {"kind": "neural", "predictors": ["soil:2", "statics"]}, "q10": {"kind": "site"}}
    config = {
        "data": {"source": "series", "history": 6, "horizon": 0, "statics": ["depth"]},
        "model": {"kind": "hybrid", "network": {"kind": "mlp"}},
        "physics": {"kind": "q10", "components": 3, "variables": {"temperature": ["air"]}, "parameters": parameters},
        "trainer": {"max_steps": 1},
    }
    datamodule = make_datamodule(config, saved(two_thermometers(), "data.nc"))
    task = make_task(datamodule)
    assert task.settings.physics.parameters["rb"].predictors == ["soil:2", "depth"]
    batch = whole_batch(datamodule)

    def components():
        return task.network(variables_of(batch, task.info), task.identity(batch.site))

    assert components()["q10"][:, 0, 0].sort().values.tolist() == pytest.approx([1.466, 2.0, 2.728], abs=1e-3)
    prediction, values = stirred(task).predict(batch), components()
    alone, _ = simulate(task.bindings, batch, [{name: each[k] for name, each in values.items()} for k in range(3)])
    for name, found in {"respiration": prediction.values[..., 0], "rb": prediction.diagnostics["rb"][0]}.items():
        torch.testing.assert_close(found, torch.stack([each[name] for each in alone]).mean(0))
