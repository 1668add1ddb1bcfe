import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.commands.criteria import Criterion
from hybridcast.evaluation.tables import regression_scores
from hybridcast.tasks import checkpoint
from hybridcast.tasks.tables.task import TableTask
from tests.running import read_scores, refusal, succeed
from tests.tables.conftest import QUICK

PREDICTORS = ["temperature", "precipitation", "litter", "clay", "ph", "slope", "land_use"]


def as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_scores_have_their_known_values():
    scores = regression_scores(np.array([2.0, 3.0, 7.0]), np.array([1.0, 3.0, 5.0]))
    known = {"rmse": (5 / 3) ** 0.5, "mae": 1, "bias": 1, "r2": 3 / 8, "correlation": 10 / 112**0.5, "ccc": 0.8}
    assert scores == pytest.approx(known | {"count": 3})


def test_predict_keeps_each_row_and_its_text_and_gives_the_scored_values(soil_run, soil_file, here):
    succeed(f"predict checkpoint={soil_run} data.path={soil_file} output=out.csv")
    given, written = as_text(soil_file), as_text("out.csv")
    pd.testing.assert_frame_equal(written.iloc[:, :11], given.iloc[:, :11])
    rows, scores = pd.read_csv("out.csv"), read_scores(soil_run)
    assert rows[["soc", "age"]].notna().all(axis=None)
    assert rows.groupby("site")["split"].nunique().max() == 1
    test, train = (rows[rows["split"] == split] for split in ("test", "train"))
    for target in ("soc", "age"):
        observed = test[f"{target}_observed"]
        for forecast, values in {"model": test[target], "mean": train[f"{target}_observed"].mean()}.items():
            rmse = ((values - observed) ** 2).mean() ** 0.5
            assert scores["test", forecast, target, "", 0, "rmse"] == pytest.approx(rmse, rel=1e-4)
    assert min(scores["test", forecast, "soc", "", 0, "r2"] for forecast in ("model", "linear", "trees")) > 0.4


def test_the_report_is_whole_and_has_no_dates(soil_run):
    page = re.sub(r'"data:image[^"]*"|<footer.*', "", (soil_run / "report.html").read_text(encoding="utf-8"))
    assert "could not be made" not in page
    assert not re.search(r"\d{4}-\d\d-\d\d", page)
    assert {"scatter_soc.png", "scatter_age.png"} <= {path.name for path in soil_run.glob("figures/*")}


def test_a_map_gives_what_a_table_of_its_cells_gives(soil_run, soil_file):
    model = hybridcast.load(soil_run)
    rows = pd.read_csv(soil_file).rename(columns=lambda name: name.partition(" ")[0])[PREDICTORS].iloc[100:112]
    expected = model.predict(rows)["soc"]
    assert expected["row"].to_numpy().tolist() == list(range(100, 112))
    codes, classes = pd.factorize(rows["land_use"])
    cells = rows.assign(land_use=codes, temperature=rows["temperature"] + 273.15, clay=[np.nan, *rows["clay"][1:]])
    layers = {name: (("lat", "lon"), cells[name].to_numpy().reshape(3, 4)) for name in PREDICTORS}
    maps = xr.Dataset(layers, {"lat": [52.0, 51.0, 50.0], "lon": [5.0, 6.0, 7.0, 8.0]}).rename(ph="pH", slope="tilt")
    maps["temperature"].attrs = {"units": "K"}
    maps["land_use"].attrs = {"flag_values": list(range(len(classes))), "flag_meanings": " ".join(classes)}
    found = model.predict(maps, options={"names": {"slope": "tilt"}})
    assert found["soc"].dims == ("lat", "lon")
    np.testing.assert_allclose(found["soc"].to_numpy().ravel(), [np.nan, *expected[1:]], rtol=1e-3)

    constants = {"slope": 3, "Land_Use": classes[1]}
    filled = maps.assign(slope=0 * maps["tilt"] + 3, land_use=maps["land_use"].copy(data=np.ones((3, 4), int)))
    given = model.predict(maps.drop_vars(["tilt", "land_use"]), options={"constants": constants})
    np.testing.assert_allclose(given["soc"], model.predict(filled)["soc"], rtol=1e-5)
    with pytest.raises(hybridcast.UserError, match="no class of training"):
        model.predict(maps, options={"constants": constants | {"Land_Use": "moon"}})


def test_beyond_trainings_range_the_network_follows_the_linear_slope_for_the_width_of_that_range(soil_run):
    task = checkpoint.load(soil_run / "model.ckpt", TableTask)
    column, rows = task.info.roles.statics.index("litter"), np.tile(task.info.applicability.samples[:1], (4, 1))
    least, greatest = task.info.quantiles[column, [0, -1]]
    rows[:, column] = greatest + (greatest - least) * np.array([-0.5, 0, 1, 50])
    linear = task.baselines(rows)["linear"][:, 0]
    added = (task.extrapolation(torch.from_numpy(rows)) * task.targets.std).numpy()[:, 0]
    assert linear[2] > linear[1]
    np.testing.assert_allclose(added, (linear[2] - linear[1]) * np.array([0, 0, 1, 1]), rtol=1e-3, atol=1e-4)
    assert np.diff(task.outputs(rows)[1:3, 0]) > 0.8 * added[2]


@pytest.mark.parametrize("metric", ["r2", "correlation", "ccc"])
def test_compare_puts_the_highest_agreement_first(soil_run, metric):
    criterion = Criterion.of({"metric": metric}, [soil_run])
    assert criterion.shortfall(0.9, soil_run) < criterion.shortfall(0.5, soil_run)


def test_the_manuals_python_runs(soil_file, here):
    shutil.copy(soil_file, here)
    manual = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    example = re.findall(r"```python\n(.*?)```", manual, re.S)[-1].replace(
        '"model=', '"rivals=[]", "report=false", "model='
    )
    exec(example, found := {})
    assert found["soil"][["predicted", "soc (kg/m2)"]].corr().iloc[0, 1] > 0.7


def test_explain_finds_the_predictor_without_an_effect(soil_run, soil_file):
    importance = hybridcast.load(soil_run).explain(soil_file)["importance"]["rmse_increase"].sel(target="soc")
    assert importance.sel(variable="temperature") > 10 * abs(importance.sel(variable="slope"))


def test_test_rows_change_nothing_that_is_fitted(soil_run, soil_file, here):
    table = pd.read_csv(soil_file)
    tested = hybridcast.load(soil_run).predict(soil_file)["split"].to_numpy() == "test"
    table.loc[tested, ["clay (%)", "soc (kg/m2)"]] += 1000
    table.loc[tested, "land_use"] = "urban"
    keys = ["model=linear", "data.targets=[soc,age]", "data.split.group=site", "rivals=[]", "report=false"]
    hybridcast.train(table, *keys, folder="changed")
    changed, first = (checkpoint.read(Path(run, "model.ckpt"))["hybridcast"] for run in ("changed", soil_run))
    assert changed["description"]["statistics"] == first["description"]["statistics"]
    for name, weights in first["rivals"]["linear"].items():
        np.testing.assert_array_equal(changed["rivals"]["linear"][name], weights)


def test_all_folds_predict_each_row_once_and_a_refit_follows(soil_file, here):
    split = "data.split.distance_km=50 data.split.folds=2 data.split.fold=all data.split.refit=true"
    model = f"model=auto {QUICK.replace('model.copies', '+model.copies')} trainer.max_steps=2 rivals=[linear]"
    succeed(f"train data=table data.path={soil_file} data.targets=soc {split} {model} report=false hydra.run.dir=cv")
    rows = pd.read_csv("cv/predictions.csv")
    assert rows["fold"].notna().equals(rows["soc_observed"].notna())
    rmse = ((rows["soc"] - rows["soc_observed"]) ** 2).mean() ** 0.5
    assert read_scores("cv")["test", "model", "soc", "", 0, "rmse"] == pytest.approx(rmse, rel=1e-4)
    refit = checkpoint.read(Path("cv/refit/model.ckpt"))
    assert refit["hybridcast"]["description"]["sizes"]["test"] == 0
    assert refit["state_dict"]["weights"][0, 1] > 0.5  # The linear fit outweighs a network that has hardly trained.


def test_series_and_inspect_lead_to_the_table(soil_file):
    message = refusal(f"train model=lstm data=series data.path={soil_file} data.targets=soc data.history=4")
    assert message.endswith(f"hybridcast train data=table data.path={soil_file} data.targets=soc")
    line = succeed(f"inspect {soil_file} data.targets=soc").out.splitlines()[-1].strip()
    assert line == f"hybridcast train model=mlp data=table data.path={soil_file} data.targets=soc data.split.group=site"


def test_a_rival_that_fails_leaves_the_run_whole(soil_file, here, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    line = f"train model=mlp data=table data.path={soil_file} data.targets=soc {QUICK} trainer.max_steps=2 report=false"
    assert "trees could not be fitted" in succeed(f"{line} hydra.run.dir=run").err
    assert read_scores("run")["test", "linear", "soc", "", 0, "rmse"] > 0
