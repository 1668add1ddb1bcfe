"""Whole runs on simulated data."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from tests import running, synthetic
from tests.conventions import cf_complaints
from tests.running import FORECAST, MAPS, ROLES, SIMULATION, read_scores, saved, succeed, train, weights


def test_a_run_leaves_its_files_and_beats_its_baselines(map_run, forecast_run, simulation_run):
    for run, name in [(map_run, "msl"), (map_run, "t2m"), (forecast_run, "flow"), (simulation_run, "flow")]:
        assert {"config.yaml", "model.ckpt", "last.ckpt", "scores.csv"} <= {path.name for path in run.iterdir()}
        rmse = read_scores(run)["test", :, name, "", 0, "rmse"]
        assert rmse["model"] < rmse.drop("model").min(), (run, name)


def test_training_ends_with_the_test_scores_by_lead_and_says_when_they_lose(here):
    outcome = train("run", saved(synthetic.maps(), "data.nc"), f"{MAPS} model.levels=[]", steps=0)
    scores = read_scores("run")["test"]
    row = next(line for line in outcome.out.partition("t2m [K]")[2].splitlines() if line.startswith("12 h"))
    errors = scores[:, :, "", 0, "rmse"].drop("model").groupby(level=0).prod()
    columns = [(name, "rmse") for name in ("model", *errors.sort_values().index)] + [("model", "acc")]
    expected = [scores[name, "t2m", "", 2, metric] for name, metric in columns]
    assert [float(cell) for cell in row.split()[2 : 2 + len(columns)]] == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert re.search(r"(worse|and) than [\w, ]*climatology", outcome.out)


@pytest.mark.parametrize(
    ("make", "line"), [(synthetic.maps, MAPS), (synthetic.sites, f"model=encoder {FORECAST} data.transform.flow=log")]
)
def test_nothing_that_is_learnt_depends_on_the_test_period(here, make, line):
    data = make(60)
    changed = data.copy(deep=True)
    for name in (name for name in data if "time" in data[name].dims):
        changed[name][{"time": slice(51, None)}] += 1000
    for name, each in [("a", data), ("b", changed)]:
        train(name, saved(each, f"{name}.nc"), line)
    first, second = (torch.load(f"{name}/model.ckpt", weights_only=True) for name in "ab")
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
    first, second = (each["hybridcast"]["description"] for each in (first, second))
    assert first["statistics"] == second["statistics"]
    torch.testing.assert_close(first["climatology"], second["climatology"], rtol=0, atol=0, equal_nan=True)
    pd.testing.assert_series_equal(read_scores("a")["val"], read_scores("b")["val"])
    assert not read_scores("a")["test"].equals(read_scores("b")["test"])


@pytest.mark.parametrize(
    ("run", "make", "hidden", "used"),
    [("map_run", synthetic.maps, ["msl", "t2m"], None), ("forecast_run", synthetic.sites, ["flow"], "rain")],
)
def test_a_forecast_ignores_all_after_its_start_but_the_forcings(run, make, hidden, used, request):
    model, data = hybridcast.load(request.getfixturevalue(run)), make(30)
    start = data.time.values[20]

    def forecast(names, first):
        changed = {name: data[name].where(data.time < data.time[first], data[name] * 1.5) for name in names}
        return model.predict(data.assign(changed), starts=start)

    assert forecast(hidden, 21).equals(forecast([], 21))
    assert not forecast(hidden, 20).equals(forecast([], 21))
    assert used is None or not forecast([used], 21).equals(forecast([], 21))


def test_a_simulation_ignores_later_forcing_and_every_observation(simulation_run):
    model, data = hybridcast.load(simulation_run), synthetic.sites(60)
    expected, day = model.predict(data).flow, data.time[37]
    changed = model.predict(data.assign(flow=data.flow + 9, rain=data.rain.where(data.time <= day, 50.0))).flow
    xr.testing.assert_equal(changed.sel(time=slice(day)), expected.sel(time=slice(day)))
    assert (changed != expected).sel(time=data.time[38]).all()
    xr.testing.assert_allclose(model.predict(data.isel(time=slice(38))).flow, expected.sel(time=slice(day)), atol=1e-5)


def test_a_global_grid_has_no_seam(here):
    """With nothing that tells the longitude, turning the globe by whole patches turns the forecast with it."""
    line = f"{MAPS} model.patch=2 model.climatology=false data.calendar=false optimizer.lr=0.03"
    data = synthetic.maps(60)
    train("run", saved(data, "data.nc"), line, steps=10)
    model = hybridcast.load("run")
    forecast = model.predict(data).t2m
    assert abs(forecast - data.t2m[-1]).max() > 1
    turned = model.predict(data.roll(longitude=2)).t2m
    xr.testing.assert_allclose(turned, forecast.roll(longitude=2), rtol=0, atol=1e-3)


def test_levels_forcings_statics_and_land_go_through_a_run(here):
    data = synthetic.maps(60)
    level = xr.DataArray([850, 500], dims="level", attrs={"units": "hPa", "standard_name": "air_pressure"})
    level = level.assign_coords(level=level)
    data["z"] = (data.msl / 10 + 9 * (1000 - level)).drop_attrs(deep=False).assign_attrs(units="m2 s-2")
    data["lsm"] = (data.msl[0] > 101_300).drop_vars("time").astype("f4").drop_attrs(deep=False)
    data["t2m"] = data.t2m.where(data.lsm == 0)
    roles = "data.targets=[z_500,t2m,z_850] data.forcings=[msl] data.statics=[lsm] optimizer.lr=0.03"
    outcome = train("run", saved(data, "data.nc"), f"{MAPS} {roles}")
    assert {"z_500", "z_850", "t2m"} == set(read_scores("run").index.get_level_values("variable"))
    assert "starts=" in outcome.out, "the printed command has the forcings that it needs"
    assert "msl for 2001-01-16T00:00 to 2001-01-16T12:00" in running.refusal("predict checkpoint=run output=out.nc")

    ahead = data.assign({name: data[name].where(data.time <= data.time[56]) for name in ("z", "t2m")})
    succeed(f"predict checkpoint=run output=out.nc data.path={saved(ahead, 'ahead.nc')}")
    forecast = xr.load_dataset("out.nc")
    assert not cf_complaints("out.nc")
    assert set(forecast) == {"z", "t2m"}
    assert forecast.init_time == data.time[56]
    assert forecast.z.dims == ("init_time", "lead_time", "level", "latitude", "longitude")
    np.testing.assert_allclose(
        forecast.z.mean(["init_time", "lead_time", "latitude", "longitude"]), [11480, 14630], 0.02
    )
    np.testing.assert_array_equal(forecast.t2m[0, -1].isnull(), data.lsm == 1)
    model = hybridcast.load("run")
    for name in ("msl", "lsm"):
        other = ahead.assign({name: ahead[name].roll(longitude=1)})
        assert not model.predict(other).z.equals(model.predict(ahead).z)


def test_a_past_only_input_serves_a_single_step_of_maps(here):
    data = synthetic.maps(40)
    train("run", saved(data, "data.nc"), f"{MAPS} data.inputs=[msl] data.horizon=1")
    model = hybridcast.load("run")
    assert list(model.predict(data)) == ["t2m"]
    assert not model.predict(data.assign(msl=data.msl + 500)).equals(model.predict(data))
    with pytest.raises(hybridcast.UserError, match="known only for the past"):
        model.predict(data, horizon=2)


@pytest.mark.parametrize(
    ("freq", "calendar", "start", "valid"),
    [
        ("1D", "360_day", "2001-01-01", ["2001-02-29", "2001-02-30", "2001-03-01"]),
        ("1D", "noleap", "2004-01-01", ["2004-02-28", "2004-03-01", "2004-03-02"]),
        ("48h", "standard", "2004-01-01", ["2004-04-26", "2004-04-28", "2004-04-30"]),
        ("MS", "standard", "2001-01-01", ["2005-11-01", "2005-12-01", "2006-01-01"]),
    ],
)
def test_valid_times_follow_the_calendar(here, freq, calendar, start, valid):
    train("run", saved(synthetic.maps(58, freq, start, calendar), "data.nc"), MAPS, steps=0)
    succeed("predict checkpoint=run output=out.nc")
    assert list(xr.load_dataset("out.nc").valid_time[0].dt.strftime("%Y-%m-%d").values) == valid


def test_a_split_by_site_scores_only_sites_that_training_never_saw(here):
    outcome = train("run", saved(synthetic.sites(60), "data.nc"), f"model=lstm {SIMULATION} data.split.by=site")
    scores = read_scores("run")
    val, test = ({*scores[split].index.get_level_values("site")} - {"", "median"} for split in ("val", "test"))
    assert len(val) == len(test) == len(val - test) == 1
    assert "at 3 of the sites" in outcome.err
    succeed("evaluate checkpoint=run output=again")
    pd.testing.assert_series_equal(read_scores("again")["test"], scores["test"])


def test_transformed_targets_with_their_own_losses_come_back_in_their_units(here):
    line = f"model=lstm {SIMULATION} data.targets=[flow,level] data.transform.flow=log data.transform.rain=sqrt"
    line += " loss.kind=nse loss.kinds.level=huber optimizer.lr=0.03"
    path = saved(synthetic.sites(), "data.nc")
    train("both", path, line, steps=60)
    train("one", path, f"{line} loss.weights.level=0 model.summaries=false", steps=60)  # They would regress it.
    both, one = (read_scores(run)["test", "model", :, "", 0, "nse"] for run in ("both", "one"))
    assert min(both["flow"], both["level"], one["flow"]) > 0.6
    assert one["level"] < 0.3
    assert hybridcast.load("both").predict(path).flow.min() >= 0


def test_the_encoder_gives_one_value_a_sequence(here):
    data = synthetic.sites()
    data["total"] = data.rain.rolling(time=6).sum()
    line = f"model=encoder {ROLES} data.targets=[total] data.history=6 data.horizon=0 model.readout=mean model.patch=1"
    path = saved(data, "data.nc")
    assert "data.warmup=5" in running.refusal(f"train {running.TINY} {line} data.path={path}")
    train("run", path, f"{line} data.warmup=5 optimizer.lr=0.02 model.dropout=0", steps=60)
    assert read_scores("run")["test", "model", "total", "", 0, "nse"] > 0.8
    np.testing.assert_array_equal(hybridcast.load("run").predict(data).time, data.time[5:])


def test_early_stopping_ends_the_run_and_the_best_weights_are_scored(here):
    """Wind is noise, which the network can only learn by heart."""
    line = f"model=lstm {SIMULATION} data.targets=[wind] optimizer.lr=0.05 model.dropout=0"
    train(
        "run",
        saved(synthetic.sites(40), "data.nc"),
        f"{line} early_stopping.patience=2 trainer.val_check_interval=5",
        500,
    )
    losses = pd.read_csv("run/metrics.csv")["val/loss"].dropna().to_numpy()
    assert len(losses) == losses.argmin() + 3 < 50
    assert any(
        not torch.equal(weight, weights("run/last.ckpt")[name]) for name, weight in weights("run/model.ckpt").items()
    )
    succeed("evaluate checkpoint=run/model.ckpt output=best")
    pd.testing.assert_series_equal(read_scores("best")["test"], read_scores("run")["test"])


def test_a_seed_repeats_a_run_and_another_does_not(here):
    path = saved(synthetic.sites(60), "data.nc")
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        train(name, path, f"model=lstm {SIMULATION} seed={seed}", steps=3)
    assert read_scores("a").equals(read_scores("b"))
    assert not read_scores("a").equals(read_scores("c"))
