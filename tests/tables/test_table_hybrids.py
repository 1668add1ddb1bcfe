import numpy as np
import pytest

import hybridcast
from hybridcast.io.synthetic.soils import simulate_soils
from hybridcast.physics import Forcing, Parameter
from hybridcast.physics.function import process_of
from tests.running import read_scores, refusal, succeed


def test_a_hybrid_recovers_the_q10_and_its_outputs_obey_the_equations(here):
    small = "data.rows=600 trainer.max_steps=120 +model.network.copies=1 rivals=[] report=false"
    succeed(f"train experiment=soil_q10 data.q10=1.5 {small} hydra.run.dir=run")
    model, scores = hybridcast.load("run"), read_scores("run")
    q10 = model.parameters.loc["q10", "value"]
    assert q10 == pytest.approx(1.5, abs=0.1)
    assert scores["test", "model", "soc", "", 0, "rmse"] < 0.7 * scores["test", "process", "soc", "", 0, "rmse"]

    rows = simulate_soils(1.5, 20, seed=1)
    rows.loc[3, "temperature (degC)"] = np.nan
    found = model.predict(rows)
    rate = found["base_rate"].to_numpy() * q10 ** ((rows["temperature (degC)"] - 15) / 10)
    np.testing.assert_allclose(found["soc"], rows["litter (kg/m2/year)"] / rate, rtol=1e-4)
    assert np.flatnonzero(found["soc"].isnull()).tolist() == [3]


def test_a_function_declares_a_process_model():
    def decay(stock, heat=Forcing("degC"), rate=Parameter(0.5, 0, 1)):  # noqa: B008
        return {"loss": rate * stock * heat, "left": stock}

    process = process_of(decay)
    assert (list(process.forcings), list(process.parameters)) == (["stock", "heat"], ["rate"])
    assert (process.forcings["heat"].unit, list(process.outputs)) == ("degC", ["loss", "left"])
    with pytest.raises(ValueError, match=r"write the default of rate as Parameter"):
        process_of(lambda stock, rate=0.5: {"loss": rate * stock})
    with pytest.raises(ValueError, match=r"Use torch's functions"):
        process_of(lambda rate=process.parameters["rate"]: {"loss": np.exp(rate)})


def test_members_of_the_network_are_refused_and_not_ignored():
    message = refusal("train data=demo_table model=hybrid physics=soil_carbon ++model.network.members=3")
    assert "An ensemble is of the whole hybrid model" in message


def test_a_process_model_with_states_is_refused():
    assert "needs series in time" in refusal("train model=hybrid physics=hbv data=demo_table")
