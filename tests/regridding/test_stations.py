"""Stations from maps: `predict` and `evaluate` with a table of points."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.inference.stations import READING_KEYS
from hybridcast.io.sites.positions import read_positions
from tests import synthetic
from tests.conventions import cf_complaints
from tests.regridding import fields
from tests.running import prepared, read_scores, refusal, saved, succeed

TABLE = "Station ID,Lat,Lon,Elevation (m)\n007,43.25,357.5,1240\n12,46,4.1,361\nsea,10,10,0\n"
POINTS = pd.DataFrame({"id": ["007", "12"], "lat": [43.25, 46], "lon": [-2.5, 4.1], "elevation": [1240, 361]})
NORTH, EAST = (xr.DataArray(POINTS[name], {"site": POINTS["id"].to_numpy(object)}) for name in ("lat", "lon"))


@pytest.fixture(scope="module")
def model(regional_run):
    return hybridcast.load(regional_run)


def observed():
    """The stations are 1 K warmer than the maps. They report every three hours, in °C."""
    warmer = fields.temperature(NORTH, EAST) + 1 - 273.15
    between = xr.full_like(warmer, 15).assign_coords(time=warmer["time"] + np.timedelta64(3, "h"))
    return xr.concat([warmer, between], "time").sortby("time").to_dataframe("t2m (degC)").reset_index()


def test_members_are_interpolated_and_written_as_series(regional_run, model, here):
    Path("stations.csv").write_text(TABLE)
    line = f"predict checkpoint={regional_run} points=stations.csv thresholds.t2m=[280]"
    assert "outside the model's grid (8 × 10 cells, latitude 40 to 47, longitude -4 to 5), and are left out: sea" in (
        succeed(line, "output=out.nc").err
    )
    assert not cf_complaints("out.nc")
    written, maps = xr.load_dataset("out.nc"), model.predict(regional_run.parent / "data.nc")
    expected = maps["t2m"].interp(latitude=NORTH, longitude=EAST)
    assert written["t2m"].dims == ("init_time", "lead_time", "member", "site")
    np.testing.assert_allclose(written["t2m"], expected, rtol=1e-6)
    succeed(line, "output=out.csv")
    table = pd.read_csv("out.csv", dtype={"site": str})
    assert list(table) == ["site", "init_time", "lead_time", "valid_time", "member", "t2m", "sp", "t2m_above_280"]
    np.testing.assert_allclose(table.query("site == '007'")["t2m"], expected.sel(site="007").values.ravel(), rtol=1e-6)
    assert "overwrite part of the input" in refusal(line, "output=stations.csv")


def test_heights_are_corrected_by_a_lapse_rate_and_the_hypsometric_equation(model):
    data = fields.weather()
    plain, corrected = (model.predict(data, points=POINTS, correct_height=each) for each in (False, True))
    cooling = corrected["t2m"] - plain["t2m"]
    np.testing.assert_allclose(cooling, np.broadcast_to([-6.5, 0], cooling.shape), atol=1e-3)  # 007 is 1,000 m higher.
    layer = plain["t2m"].sel(site="007").mean("member") - 3.25
    ratio = (corrected["sp"] / plain["sp"]).sel(site="007")
    np.testing.assert_allclose(ratio, np.exp(-9.80665 * 1000 / (287.05 * layer)).broadcast_like(ratio), rtol=1e-5)
    fine = fields.height(*fields.axes(0.5, 38, 49, -6, 7).coords.values())
    geopotential = (9.80665 * (fine + 500)).assign_attrs(units="m**2 s**-2").rename("z")
    other = model.predict(data, points=POINTS, lapse_rate=4, orography=geopotential)
    np.testing.assert_allclose((other["t2m"] - plain["t2m"])[0, 0, 0], [-2, 2], atol=1e-3)
    with pytest.raises(hybridcast.UserError, match="the DataFrame needs a column elevation"):
        model.predict(data, points=POINTS.drop(columns="elevation"), correct_height=True)


def test_without_observations_the_interpolated_maps_are_the_truth(model):
    data = fields.weather()
    scores = model.evaluate(data, points=POINTS)["rmse"].sel(variable="t2m", lead=1)
    forecast = model.predict(data, points=POINTS, starts=data["time"].values[[1, -3]])["t2m"].isel(lead_time=0)
    errors = forecast.mean("member") - fields.temperature(NORTH, EAST).sel(time=forecast["valid_time"])
    assert sorted(scores["site"].values) == ["", "007", "12", "median"]
    assert scores.sel(forecast="persistence", site="12") == pytest.approx(
        fields.WAVE.diff("time")[1:-1].pipe(rms), 1e-4
    )
    assert scores.sel(forecast="model", site="007") == pytest.approx(rms(errors.sel(site="007")), 1e-3)
    assert scores.sel(forecast="model", site="") == pytest.approx(rms(scores.sel(forecast="model", site=["007", "12"])))


def rms(values):
    return float((values**2).mean() ** 0.5)


def test_observations_are_converted_and_taken_at_the_maps_times(regional_run, here):
    Path("stations.csv").write_text(TABLE)
    observed().replace({"007": "7"}).to_csv("observed.csv", index=False)
    files = f"data.path={saved(fields.weather(), 'data.nc')} points=stations.csv observations=observed.csv"
    outcome = succeed(f"evaluate checkpoint={regional_run} {files} output=scores")
    assert "The observations lack sp" in outcome.err
    assert "sp [Pa]" not in outcome.out
    assert "own observations" in outcome.out
    bias, change = read_scores("scores")["all"].xs("bias", level="metric"), float(fields.WAVE.diff("time")[1:-1].mean())
    assert bias["persistence", "t2m", "007", 1] == pytest.approx(-1 - change, abs=1e-4)
    assert bias["station_persistence", "t2m", "", 1] == pytest.approx(-change, abs=1e-4)


def test_one_table_may_hold_both_and_unlikely_values_need_units(model):
    table = observed().merge(POINTS.rename(columns={"id": "site"})).rename(columns={"t2m (degC)": "temp"})
    data, section = fields.weather(), {"names": {"t2m": "temp"}}
    with pytest.raises(hybridcast.UserError, match=r"observations\.names\.t2m=NAME"):
        model.evaluate(data, points=table)
    with pytest.raises(hybridcast.UserError, match=r"no units and a mean of .* observations\.units\.temp"):
        model.evaluate(data, points=table, observations=section)
    with pytest.raises(hybridcast.UserError, match="t2m is in mm here"):
        model.evaluate(data, points=table, observations=section | {"units": {"temp": "mm"}})
    with pytest.raises(hybridcast.UserError, match="steps of 1 d, and the model of 6 h"):
        model.evaluate(data, points=POINTS, observations=observed()[lambda rows: rows["time"].dt.hour == 0])


def test_hourly_rain_is_summed_over_the_hours_before_a_map_and_masked_points_are_named(caplog):
    hourly = xr.DataArray(
        np.random.default_rng(0).gamma(0.5, 1, 295), {"time": xr.date_range("2000-12-31", periods=295, freq="h")}
    )
    totals = hourly.rolling(time=6).sum().reindex(time=fields.TIMES[:44]) / 1000
    land = xr.where(fields.axes(1)["longitude"] < 4, 1, np.nan) + 0 * fields.axes(1)["latitude"]
    maps = xr.Dataset({"tp": (totals * land).drop_attrs(deep=False).assign_attrs(units="m")})
    model = Forecaster(prepared(maps, legacy_reading=False)[0])
    gauge = hourly.to_dataframe("tp (mm)").reset_index().assign(site="007")
    against_maps = model.evaluate(maps, points=POINTS)
    assert "lie on masked cells, and are left out: 12." in caplog.text
    against_gauge = model.evaluate(maps, points=POINTS, observations=gauge)
    xr.testing.assert_allclose(
        against_gauge["rmse"].drop_sel(forecast="station_persistence"), against_maps["rmse"], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("text", "ids", "elevation"),
    [
        ("name;breite;länge;höhe\nKöln;50,9;7,0;53\nUlm;48,4;10,0;-999\n", ["Köln", "Ulm"], 53),
        (
            "wmo,latitude,longitude,elev_ft,timezone\n03772,50.9,7,100,UTC\n10384,48.4,10,,CET\n",
            ["03772", "10384"],
            30.48,
        ),
        ("lat,lng\n50.9,7\n48.4,10\n", ["1", "2"], np.nan),
    ],
)
def test_tables_of_points_are_read_under_their_usual_names(here, text, ids, elevation):
    Path("points.csv").write_text(text, encoding="utf-8")
    places = read_positions(["points.csv"], {key: default for key, (_, default) in READING_KEYS.items()}, True)
    assert (places.ids.tolist(), places.has_series) == (ids, False)
    np.testing.assert_allclose(
        [places.north, places.east, places.elevation], [[50.9, 48.4], [7, 10], [elevation, np.nan]], 1e-6
    )


def test_points_are_refused_where_they_mean_nothing(model):
    data = fields.weather()
    for points, expected in [
        (POINTS.assign(lat=[95, 0]), "not swapped"),
        (POINTS.assign(lat=0), "No point can be given a value"),
        (POINTS.assign(id="a"), "several positions for a"),
        (POINTS.drop(columns="lon"), "needs the columns latitude and longitude"),
    ]:
        with pytest.raises(hybridcast.UserError, match=expected):
            model.predict(data, points=points)
    with pytest.raises(hybridcast.UserError, match="this one predicts site series"):
        Forecaster(prepared(synthetic.sites(40))[0]).evaluate(points=POINTS)


def test_a_plot_leaves_out_a_variable_that_a_station_lacks(model, here):
    forecast = model.predict(fields.weather(), points=POINTS)
    forecast["t2m"].loc[{"site": "12"}] = np.nan
    forecast.to_netcdf("stations.nc")
    assert "no value of t2m at 12" in succeed("plot forecast=stations.nc output=stations.png").err
    assert "no value of t2m at 12" in refusal("plot forecast=stations.nc sites=[12] output=one.png")
