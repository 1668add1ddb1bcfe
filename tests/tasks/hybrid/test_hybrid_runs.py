import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.io.synthetic.sites import catchments_file
from tests.running import read_scores, refusal, saved, succeed

DOCS = Path(__file__).parents[3] / "docs"
QUICK = "trainer=cpu trainer.max_steps=3 hydra.run.dir=run rivals=[] report=false"
Q10 = "train model=hybrid physics=q10 data=series data.path=data.nc data.history=4 model.network.kind=mlp"
HBV = "train model=hybrid physics=hbv data=demo_sites data.history=60 data.warmup=30 data.batch_size=4"


def tower(q10=2.6, unit="degC", offset=0.0):
    """Noise-free respiration, under temperatures that one step says nothing of the next's."""
    random = np.random.default_rng(0)
    temperature, moisture = random.uniform(0, 30, (1, 500)), random.uniform(0, 1, (1, 500))
    values = {
        "respiration": ((2 + 3 * moisture) * q10 ** ((temperature - 15) / 10), "umol m-2 s-1"),
        "tair": (temperature + offset, unit),
        "moisture": (moisture, "1"),
    }
    variables = {
        name: (("site", "time"), each, {"units": unit} if unit else {}) for name, (each, unit) in values.items()
    }
    return xr.Dataset(variables, {"site": ["a"], "time": xr.date_range("2001", periods=500)}, {"simulated": "Q10"})


def parameters(folder="run"):
    return pd.read_csv(Path(folder, "parameters.csv"), index_col="name")


def test_q10_is_found_from_kelvin_and_the_network_beats_the_process_alone(here):
    saved(tower(unit="K", offset=273.15), "data.nc")
    outcome = succeed(f"{Q10} physics.predictors=[moisture] {QUICK} trainer.max_steps=200 optimizer.lr=0.02")
    assert list(parameters().columns[:4]) == ["value", "unit", "lower", "upper"]
    assert parameters().loc["q10", "value"] == pytest.approx(2.6, abs=0.03)
    assert re.search(r"q10 +2\.[56]", outcome.out)
    assert "identifiable" not in outcome.err
    assert "bound" not in outcome.err
    nse = read_scores("run")["test"].xs(("respiration", "", 0, "nse"), level=(1, 2, 3, 4))
    assert nse["model"] > 0.99 > 0.95 > nse["process"] > 0.6
    result = hybridcast.load("run").predict(tower(unit="K", offset=273.15).drop_vars("respiration"))
    np.testing.assert_allclose(result.rb, 2 + 3 * tower().moisture.sel(time=result.time).T, rtol=0.1)
    assert (result.rb.units, result.q10.dims) == ("umol m-2 s-1", ())


def test_parameters_start_at_their_defaults_and_a_fixed_one_stays(here):
    saved(tower(), "data.nc")
    succeed(f"{Q10} {QUICK} trainer.max_steps=0 physics.parameters.rb.default=5")
    result = hybridcast.load("run").predict(tower())
    np.testing.assert_allclose(result.respiration, 5 * 2 ** ((tower().tair.sel(time=result.time).T - 15) / 10), 1e-5)
    succeed(f"{Q10} {QUICK} hydra.run.dir=fixed physics.parameters.q10.kind=fixed physics.parameters.q10.default=4")
    assert parameters("fixed").empty
    assert hybridcast.load("fixed").predict(tower()).q10 == 4


def test_a_parameter_stays_within_its_bounds_and_one_that_sits_there_is_pointed_out(here):
    saved(tower(q10=6), "data.nc")
    notices = succeed(f"{Q10} {QUICK} trainer.max_steps=60 physics.lr=0.5").err
    assert 3.97 < parameters().loc["q10", "value"] <= 4
    assert "sits at its upper bound" in notices


def test_a_penalty_pulls_a_parameter(here):
    saved(tower(), "data.nc")
    prior = "physics.penalties.prior={kind:outside,of:q10,upper:1.5,weight:100}"
    succeed(f"{Q10} {QUICK} trainer.max_steps=60 trainer.limit_val_batches=0", prior)
    assert parameters().loc["q10", "value"] == pytest.approx(1.5, abs=0.1)


def test_a_forcing_that_feeds_the_network_is_warned_of(here):
    saved(tower(), "data.nc")
    assert "may not be identifiable" in succeed(f"{Q10} {QUICK} physics.predictors=[tair:2]").err


@pytest.mark.parametrize("unit", ["", "degC"])
def test_kelvin_that_is_not_called_so_is_refused_until_its_unit_is_stated(unit, here):
    saved(tower(unit=unit, offset=273.15), "data.nc")
    assert "physics.units.temperature=" in refusal(f"{Q10} {QUICK}")
    succeed(f"{Q10} {QUICK} trainer.max_steps=0 physics.units.temperature=K")
    assert hybridcast.load("run").predict(tower(unit=unit, offset=273.15)).respiration.max() < 3 * 2**1.5


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("physics=flux_partition physics.variables.nee=respiration", "needs the forcing radiation (W m-2)"),
        ("physics.parameters.q1O.kind=global", "Did you mean q10?"),
        ("physics.parameters.q10.default=5", "q10.default=5 lies outside its bounds, 1 to 4"),
        ("physics.parameters.q10.default=1", "lies on a bound"),
        ("physics.parameters.q10.defualt=2", "Did you mean default?"),
        ("physics.predictors=[respiration]", "would show the answer"),
        ("physics.variables.temperature=moisture", "moisture is in 1, which can't be converted"),
        ("physics.penalties.p={kind:change,of:rbb}", "Did you mean rb?"),
        ("physics.components=2 physics.parameters.rb.kind=global", "components differ only in"),
        ("physics.weights.temprature.kind=site", "Did you mean temperature?"),
        ("data.horizon=3 data.warmup=4", "leaves none of data.history=4"),
        ("data.horizon=3 data.inputs=[tair]", "Move that to data.forcings"),
        ("physics=hbv", "No output of physics=hbv"),
    ],
)
def test_mistakes_are_named(words, expected, here):
    saved(tower(), "data.nc")
    assert expected in refusal(f"{Q10} {QUICK} {words}")


def test_a_hybrid_needs_a_process_model_and_sites(here):
    assert "physics=q10" in refusal("train model=hybrid data=demo_sites")
    assert "takes site series" in refusal("train model=hybrid physics=q10 data=demo")
    assert "Add model=hybrid" in refusal("train model=lstm physics=q10 data=demo_sites")


@pytest.mark.parametrize("network", ["encoder", "seq2seq", "lstm"])
def test_any_series_model_sets_parameters_from_the_past_alone(network, here):
    data = tower()
    saved(data, "data.nc")
    succeed(f"{Q10} {QUICK} data.history=12 model.network.kind={network} physics.predictors=[moisture]")
    model = hybridcast.load("run")
    later = data.assign(moisture=data.moisture.where(data.time != data.time[200], 5))
    changed = abs(model.predict(later).rb - model.predict(data).rb).max("site") > 1e-6
    assert changed.time[changed][0] == data.time[200]


def test_a_hybrid_ensemble_has_members_of_its_parameters(here):
    saved(tower(), "data.nc")
    succeed(f"{Q10} {QUICK} trainer.max_steps=6 model.members=3")
    result = hybridcast.load("run").predict(tower())
    assert result.rb.dims == ("time", "member", "site")
    assert (result.rb.std("member") > 0).all()
    assert {"model", "gaussian", "process"} <= set(read_scores("run")["test"].index.unique("forecast"))


@pytest.mark.parametrize("components", [1, 3])
def test_hbv_writes_stores_that_close_the_water_balance(components, here):
    model = f"{HBV} physics.components={components}"
    succeed(f"{model} {QUICK} physics.parameters.fc.kind=neural data.sites=[alder,cedar]")
    succeed("predict checkpoint=run output=out.nc")
    result = xr.load_dataset("out.nc").isel(site=0).dropna("time", subset=["discharge"])
    assert all(variable.units for variable in result.values())
    assert (result.fc.dims, result.k1.dims, result.k1.units) == (("time",), (), "day-1")
    rain = xr.load_dataset(catchments_file()).prcp.sel(site=result.site, time=result.time)[1:].sum()
    stored = result[["snow", "snow_water", "soil", "upper_store", "lower_store", "channel_store"]].to_dataarray()
    gone = (result.discharge + result.evapotranspiration)[1:].sum()
    assert abs(rain - gone - (stored[:, -1] - stored[:, 0]).sum()) < 1e-5 * rain


def test_the_manuals_own_process_model_runs_from_the_users_folder(here, monkeypatch):
    manual = (DOCS / "process-models.md").read_text(encoding="utf-8")
    (here / "physics").mkdir()
    (here / "bucket.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    (here / "physics/bucket.yaml").write_text(re.search(r"```yaml\n(kind:.*?)```", manual, re.S)[1])
    command = re.search(r"^hybridcast (train --config-dir.*)", manual, re.M)[1]
    monkeypatch.setattr(sys, "path", list(sys.path))
    printed = succeed(f"{command} {QUICK} rivals=[linear] report=true").out
    assert "trust_checkpoint=true" in refusal("predict checkpoint=run output=out.nc")
    succeed(printed.rpartition("hybridcast ")[2])
    result = xr.load_dataset("run/forecast.nc")
    assert set(result) == {"discharge", "store", "kept", "drainage"}
    np.testing.assert_allclose(result.discharge / result.drainage, result.store / (1 - result.drainage), rtol=1e-4)
