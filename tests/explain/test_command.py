import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.explain.explanation import SOFTWARE
from hybridcast.io.paths import find_files
from tests import synthetic
from tests.conventions import cf_complaints
from tests.explain.conftest import DELAY
from tests.running import contents, refusal, saved, succeed, train

ODD = "=$\\frac{$"
QUICK = "trainer.max_steps=10 rivals=[] physics.intervals=false"
HYBRID = (
    "model=hybrid physics=q10 data=series data.targets=[respiration] data.forcings=[temperature,wind] "
    "data.statics=[rate] data.history=8 data.warmup=2 model.network.width=8 model.network.depth=1 "
    "model.network.heads=2 physics.predictors=[wind] physics.parameters.q10.kind=site trainer=cpu"
)


@pytest.fixture
def no_drawing(monkeypatch):
    """Figures take most of the time, and other tests draw them."""
    monkeypatch.setattr(
        "hybridcast.explain.explanation.write_figure", lambda draw, note, path: path.write_text(SOFTWARE)
    )


def test_the_command_names_the_input_and_the_lag_and_each_file_that_it_wrote(delayed_run, here):
    before = contents(delayed_run.parent)
    out = succeed(f"explain checkpoint={delayed_run} windows=200").out
    (folder,) = (here / "explanations").iterdir()
    first = out.partition("─\n")[2].splitlines()[0].split()
    assert (first[0], first[-2:]) == ("wind", [str(6 * DELAY), "hours"])
    assert "simulated data" in out
    assert "Attention alone is no attribution" in out
    written = out.rpartition(": ")[2].strip().split(", ")
    assert sorted(written) == sorted(file.name for file in folder.iterdir())
    assert {"attention_encoder_self.png", "attention_decoder_cross.png", "importance_by_lag.png"} < set(written)
    assert pd.read_csv(folder / "importance.csv")["variable"][0] == "wind"
    by_lag = pd.read_csv(folder / "importance_by_lag.csv")
    assert by_lag.loc[by_lag["change"].idxmax(), ["variable", "lag", "lag_units"]].tolist() == ["wind", 30, "hours"]
    with xr.open_dataset(folder / "attention.nc", decode_timedelta=False) as attention:
        assert attention["decoder_query"].values.tolist() == [6, 12, 18]
        assert attention["encoder_key"].values.tolist() == list(range(-54, 1, 6))
        assert attention["decoder_cross"].dims == ("layer", "head", "decoder_query", "encoder_key")
    assert contents(delayed_run.parent) == before


def test_maps_are_explained_at_a_point_and_names_stay_text(here):
    train(
        here / "run",
        saved(synthetic.maps().rename(msl=f"a{ODD}"), here / "data.nc"),
        "model=vit data=grid model.heads=2",
        2,
    )
    out = succeed("explain checkpoint=run data.path=data.nc output=out at=[40,-50] windows=5").out
    assert "36°N 45°W" in out
    assert f"a{ODD}" in out
    assert (here / "out" / "attention_encoder_self.png").read_bytes().startswith(b"\x89PNG")
    assert cf_complaints(here / "out" / "attention.nc") == []
    assert "at=[95,0] lies outside" in refusal("explain checkpoint=run at=[95,0]")
    assert "two numbers: [latitude,longitude]" in refusal("explain checkpoint=run at=Berlin")


def test_a_hybrids_parameters_are_those_that_predict_gives(here):
    dataset = synthetic.sites(120, calendar="360_day", ids=("007", ODD, "birch"))
    dataset["temperature"] = (dataset["rain"] / 2).assign_attrs(units="degC")
    dataset["respiration"] = (dataset["wind"] * 2 ** (dataset["temperature"] / 10)).assign_attrs(units="umol m-2 s-1")
    succeed(f"train {HYBRID} {QUICK} data.path={saved(dataset, here / 'data.nc')} hydra.run.dir=run")
    out = succeed("explain checkpoint=run data.path=data.nc output=out windows=10").out
    predicted = hybridcast.load("run").predict(dataset)
    with xr.open_dataset("out/parameters.nc") as parameters, xr.open_dataset("out/attention.nc") as attention:
        for name in ("rb", "q10"):
            xr.testing.assert_allclose(parameters[name], predicted[name].transpose())
            assert parameters[name].attrs["units"] == predicted[name].attrs["units"]
        assert list(attention) == ["rb_encoder_self", "rb_encoder_self_by_lag"]
    rows = pd.read_csv("out/parameters.csv", dtype={"site": str}).set_index(["name", "site"])
    rb = predicted["rb"].sel(site="007")
    np.testing.assert_allclose(
        rows.loc[("rb", "007"), ["value", "least", "most"]].tolist(), [rb.mean(), rb.min(), rb.max()], 1e-5
    )
    assert rows.loc[("q10", f"'{ODD}"), "value"] == pytest.approx(float(predicted["q10"].sel(site=ODD)))
    assert predicted["rb"].attrs["units"] in out
    assert "parameters_in_time.png" in out
    assert cf_complaints(here / "out" / "parameters.nc") == []


def test_a_model_without_attention_is_told_so(simulation_run, here, no_drawing):
    assert "This model has no attention." in succeed(f"explain checkpoint={simulation_run} output=out windows=5").out
    assert not list(here.glob("out/attention*"))


def test_a_single_window_has_nothing_to_be_shuffled_with(simulation_run, here):
    path = saved(synthetic.sites().isel(site=[0], time=slice(16)), here / "short.nc")
    out = succeed(f"explain checkpoint={simulation_run} data.path={path} output=out windows=2").out
    assert "no shuffle can tell their importance: rain, rate, site id." in out
    assert pd.read_csv("out/importance.csv").empty


def test_mistakes_are_refused_before_anything_is_written(delayed_run, simulation_run, here):
    line = f"explain checkpoint={delayed_run}"
    assert "one at a time" in refusal(f"explain checkpoint=[{delayed_run},{simulation_run}]")
    assert "site series" in refusal(f"{line} at=[50,10]")
    assert "windows=0" in refusal(f"{line} windows=0")
    assert f"output={delayed_run}/explanation" in refusal(f"{line} output={delayed_run}")
    assert "is a file" in refusal(f"{line} output={delayed_run.parent}/data.nc")
    assert "checkpoint is needed" in refusal("explain")
    assert not list(here.iterdir())
    with pytest.raises(hybridcast.UserError, match="one at a time"):
        hybridcast.load([delayed_run / "model.ckpt", shutil.copy(delayed_run / "model.ckpt", here)]).explain()


@pytest.mark.parametrize("name", ["attention.nc", "importance.csv", "importance.png"])
def test_a_file_that_explain_did_not_write_is_never_replaced(delayed_run, here, name):
    shutil.copy(delayed_run.parent / "data.nc", here / name)
    before = contents(here)
    assert f"holds {name}" in refusal(f"explain checkpoint={delayed_run} output=. windows=1")
    assert contents(here) == before


def test_an_explanation_among_the_data_is_not_read_as_data_and_may_be_replaced(
    delayed_run, simulation_run, here, no_drawing
):
    shutil.copy(delayed_run.parent / "data.nc", here)
    line = "explain output=out windows=2"
    assert "read as data" not in succeed(f"{line} checkpoint={delayed_run} data.path=.").err
    assert find_files(["."], [".nc", ".csv"]) == [str(here / "data.nc")]
    succeed(f"{line} checkpoint={delayed_run} data.path=.")
    assert "earlier explanation: attention.nc" in succeed(f"{line} checkpoint={simulation_run}").err


@pytest.mark.parametrize("windows", [0, -1, 2.5])
@pytest.mark.parametrize("kind", ["images", "lstm"])
def test_any_model_refuses_a_sample_size_that_is_no_count(kind, windows):
    folder = Path(__file__).parents[1] / "fixtures" / "format-1" / kind
    with pytest.raises(UserError, match="must be a whole number, 1 or more"):
        hybridcast.load(folder).explain(next(folder.glob("data*")), windows=windows)
