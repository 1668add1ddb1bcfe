"""Maps to series, and maps to maps in one pass, from the command line."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import MAPS, prepared, read_scores, refusal, saved, stirred, succeed, train

POINTS = "data.series.points.north=[40,95] data.series.points.south=[-36,-45] data.targets=[t2m]"
SCENE = "data=grid model.patch=1 model.heads=2 data.history=1 data.batch_size=16 model.dropout=0 optimizer.lr=0.02"


def index_table(data, path):
    """The pressure difference between two cells, as a table."""
    difference = data.msl[:, 1, 2] - data.msl[:, 3, 2]
    difference.to_series().rename("index").to_csv(path)
    return difference


def test_an_index_is_read_off_the_map_of_its_own_time(here):
    data = synthetic.maps(steps=500)
    difference = index_table(data, "index.csv")
    line = f"model=vit_scalar {SCENE} data.series=index.csv data.targets=[index] data.inputs=[msl] data.horizon=0"
    train("run", saved(data, "data.nc"), line, 150)
    assert read_scores("run")["test", "model", "index", "", 0, "nse"] > 0.5
    (here / "index.csv").unlink()
    result = hybridcast.load("run").predict(data[["msl"]].isel(time=slice(-20, None), latitude=slice(None, None, -1)))
    assert result["index"].dims == ("time", "site")
    assert np.corrcoef(result["index"][:, 0], difference[-20:])[0, 1] > 0.6


@pytest.mark.parametrize("model", ["vit_scalar model.readout=cls model.registers=2", "seq2seq model.patch=[2,1,1]"])
def test_points_are_forecast_from_maps_alone(model, here):
    data = synthetic.maps()
    train("run", saved(data, "data.nc"), f"{SCENE} model={model} {POINTS} data.history=2 data.horizon=3")
    succeed("predict checkpoint=run data.path=data.nc output=f.nc starts=all")
    succeed("evaluate checkpoint=run data.path=data.nc output=all")
    assert not cf_complaints("f.nc")
    forecast = xr.load_dataset("f.nc").t2m.sel(site="south").isel(lead_time=1, init_time=slice(None, -3))
    cell = data.t2m.sel(latitude=-36, longitude=315)
    truth, scores = cell.sel(time=forecast.valid_time), read_scores("all")["all"]
    for name, values in {"model": forecast, "persistence": cell.sel(time=forecast.init_time)}.items():
        rmse = np.sqrt(np.mean((values.values - truth.values) ** 2))
        assert scores[name, "t2m", "south", 2, "rmse"] == pytest.approx(rmse, rel=1e-4)
    succeed("evaluate checkpoint=run output=again")
    pd.testing.assert_series_equal(read_scores("again")["test"], read_scores("run")["test"])
    assert hybridcast.load("run").predict(data).init_time == data.time[-1]


@pytest.mark.parametrize("kind", ["vit_scalar", "seq2seq"])
def test_a_series_forecast_ignores_later_maps_and_statistics_ignore_test_maps(kind):
    data, keys = synthetic.maps(), {"series": {"points": {"a": [0, 0]}}, "targets": ["t2m"]}
    changed = data.where(data.time <= data.time[110], data + 1000)
    (task, _), (other, _) = (prepared(each, {"kind": kind}, **keys) for each in (data, changed))
    assert task.info.source.statistics == other.info.source.statistics
    model = hybridcast.Forecaster(stirred(task))
    before, after = (model.predict(each, starts=data.time.values[110:112]).t2m for each in (data, changed))
    np.testing.assert_allclose(after[0], before[0], rtol=1e-6)
    assert (after[1] != before[1]).all()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model=vit_scalar", "data.series"),
        (f"model=vit {POINTS}", "model=vit_scalar"),
        ("model=vit_scalar data.series.points.a=[0,0]", "needs data.targets"),
        (f"model=vit_scalar {POINTS} data.inputs=[msl]", "takes t2m from the maps"),
        ("model=vit_scalar data.series=daily.csv data.targets=[index]", "data.step=1d"),
        ("model=vit_scalar data.series=later.csv data.targets=[index]", "share no time"),
        ("model=seq2seq model.normalize=true", "means nothing for maps"),
        ("model=vit model.patch=[2,2,2]", "span the whole history"),
    ],
)
def test_mistakes_are_named(line, expected, here):
    data = synthetic.maps()
    index_table(data.isel(time=slice(None, None, 4)), "daily.csv")
    index_table(synthetic.maps(start="2010"), "later.csv")
    assert expected in refusal(f"train data=grid data.path={saved(data, 'data.nc')} {line}")


def test_maps_are_forecast_in_one_pass_with_the_future_forcing(here):
    """`t2m` is the forcing's own value, which nothing in the past tells."""
    data = synthetic.maps(steps=200)
    noise = np.random.default_rng(1).standard_normal(data.t2m.shape)
    data = data.assign(sun=data.t2m.copy(data=noise), t2m=data.t2m.copy(data=280 + 5 * noise))
    line = f"{MAPS} model=seq2seq model.dropout=0 data.targets=[t2m] data.forcings=[sun] data.inputs=[msl]"
    train("run", saved(data, "data.nc"), f"{line} optimizer.lr=0.02", 80)
    scores = read_scores("run")["test"]
    assert all(scores["model", "t2m", "", lead, "rmse"] < 2.5 for lead in (1, 2, 3))
    assert "1 to 3" in refusal("predict checkpoint=run data.path=data.nc output=f.nc horizon=4")


@pytest.mark.parametrize("tile", [None, 4])
def test_a_decoded_patch_sees_its_whole_map_and_no_later_one(tile):
    data = synthetic.maps(steps=60)
    task, _ = prepared(data, {"kind": "seq2seq"}, targets=["t2m"], forcings=["msl"], tile=tile)
    model, changed = hybridcast.Forecaster(stirred(task)), data.copy(deep=True)
    changed.msl[12, 0, 3] += 5000  # The last patch but few of the second lead.
    before, after = (model.predict(each, starts=data.time.values[10]).t2m[0] for each in (data, changed))
    np.testing.assert_allclose(after[0], before[0], rtol=1e-6)
    assert (after[1:] != before[1:]).mean() > (0.95 if tile is None else 0.2)


def test_features_are_the_chosen_blocks_outputs(map_run, forecast_run, simulation_run, here):
    data = synthetic.maps(steps=6)
    path = saved(data, "data.nc")
    succeed(f"predict checkpoint={map_run} data.path={path} output=f.nc starts=all features=[0]")
    written = xr.load_dataset("f.nc").features
    assert dict(written.sizes) == {"init_time": 5, "block": 1, "token": 40, "channel": 16}
    model, heard = hybridcast.load(map_run), []
    model._task.network.encoder.blocks[0].register_forward_hook(lambda *call: heard.append(call[2]))
    model.predict(data)
    np.testing.assert_allclose(written[-1], heard[0], atol=1e-4)
    sites = hybridcast.load(forecast_run).predict(synthetic.sites(), starts="2001-02-01", features=[0]).features
    assert sites.dims == ("init_time", "site", "block", "token", "channel")
    assert "blocks are 0 to 0" in refusal(f"predict checkpoint={map_run} data.path={path} output=g.nc features=[1]")
    assert "not one" in refusal(f"predict checkpoint={simulation_run} output=g.nc features=[0]")


def test_a_simulation_has_features_for_each_step():
    data = synthetic.sites(steps=60)
    task, _ = prepared(data, {"kind": "encoder", "stem": [4]}, forcings=["rain"], horizon=0)
    model, changed = hybridcast.Forecaster(stirred(task)), data.copy(deep=True)
    changed.rain[0, 30] += 9
    before, after = (model.predict(each, features=[0]).features for each in (data, changed))
    differs = (abs(after - before) > 1e-5).any(["block", "token", "channel"])
    assert differs.time[differs.sel(site="007")][0] == data.time[30]
    assert not differs[:, 1:].any()
