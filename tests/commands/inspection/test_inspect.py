import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.commands.inspection.targets import is_measurement
from hybridcast.core.cache import Cache
from hybridcast.data.store import VALUES
from tests import running, synthetic
from tests.commands.inspection.reading import figures, train_as_printed


def inspected(dataset, *words, name="my data (1).nc"):
    dataset.to_netcdf(name)
    return running.succeed("inspect", f"data.path={name}", *words).out


def test_maps_with_faults_are_described_and_the_command_mends_them(here):
    maps = synthetic.maps(steps=64).drop_isel(time=range(20, 24))
    maps["t2m"][:, 0] = -9999
    maps["msl"][7] = np.nan
    maps["height"] = maps.msl[0].drop_vars("time").broadcast_like(maps.msl)
    maps["zero"] = maps.t2m * 0
    report = inspected(maps, "data.cache=cache")
    for expected in (
        "This data is simulated",
        "5 × 8 cells",
        "2001-01-01T00:00 to 2001-01-16T18:00",
        "6 h; 60 steps",
        "1 gap in time, between 2001-01-05T18:00 and 2001-01-07T00:00",
        "-9999 looks like a fill value in t2m",
        "Whole maps are missing: msl (at 1 time)",
        "Constant in time, so fit for data.statics: height",
        "Constant at 0: zero",
        "Cache:  19.2 kB",
    ):
        assert expected in report
    real = maps.t2m[:, 1:]
    np.testing.assert_allclose(figures(report, "t2m"), [real.min(), real.mean(), real.max(), 20], rtol=5e-4)
    assert [path.name for path in here.iterdir()] == ["my data (1).nc"]
    train_as_printed(report, here / "run")
    assert next(here.glob(f"cache/*/*/{VALUES}")).stat().st_size == 19_200


def test_sites_keep_the_users_keys_and_get_a_window_that_fits(here):
    sites = synthetic.sites(steps=60)
    sites["wind"][1] = np.nan
    report = inspected(sites, "data.targets=[flow]", "data.forcings=[wind]", "model=lstm")
    assert "Sites:  5 (007, 01013500," in report
    assert "Absent at some sites: wind (01013500)" in report
    assert "The files also hold level, rain, rate" in report
    assert "model=lstm" in report
    assert "data.history=24" in report.splitlines()[-1]
    train_as_printed(report, here / "run")


def test_a_further_dimension_gets_a_selection_and_a_large_grid_gets_tiles(here, monkeypatch):
    monkeypatch.setattr("hybridcast.commands.inspection.plan.MAX_CELLS", 39)
    report = inspected(synthetic.maps(steps=40).expand_dims(kind=[3, 4]))
    assert report.endswith("data.select.kind=3 'data.tile=[64,64]'\n")
    train_as_printed(report, here / "run")


def test_a_boundary_is_checked_against_the_whole_grid(here):
    assert "hybridcast train" in inspected(synthetic.maps(steps=40), "data.rim=1")
    assert "leaves no cell to forecast" in inspected(synthetic.maps(steps=40), "data.rim=3")


@pytest.mark.parametrize("key", ["data.inputs=[msl]", "data.horizon=0"])
def test_a_horizon_that_maps_cannot_have_becomes_one_step(here, key):
    report = inspected(synthetic.maps(steps=40), key)
    assert report.endswith("data.horizon=1\n")
    train_as_printed(report, here / "run")


def test_of_large_data_a_sample_is_read_and_said_to_be_one(here, monkeypatch):
    monkeypatch.setattr("hybridcast.commands.inspection.survey.MAX_VALUES", 20 * 2 * 5 * 8)
    assert "from 20 of the 120 times" in inspected(synthetic.maps())


def test_too_little_disk_is_said(here, monkeypatch):
    monkeypatch.setattr(Cache, "free", 1000)
    assert "too little room" in inspected(synthetic.maps())


@pytest.mark.parametrize(("make", "name"), [(synthetic.maps, "msl"), (synthetic.sites, "flow")])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_file_too_short_to_train_on_is_still_described(here, make, name, steps):
    report = inspected(make(steps=steps))
    assert figures(report, name)[2] == pytest.approx(make(steps=steps)[name].max().item(), rel=5e-4)
    assert f"too short, with {steps} time step" in report
    assert "hybridcast train" not in report


@pytest.mark.parametrize("command", ["inspect", "train data=grid", "train model=lstm data=series"])
@pytest.mark.parametrize(
    ("path", "expected"), [("cut.nc", "is truncated"), ("page.nc", "is a web page"), ("empty", "is an empty folder")]
)
def test_what_is_no_data_is_named_in_one_line(here, command, path, expected):
    (here / "cut.nc").write_bytes(running.saved(synthetic.maps(), here / "whole.nc").read_bytes()[:20_000])
    (here / "page.nc").write_text("<!DOCTYPE html><html><body>403 Forbidden</body></html>")
    (here / "empty").mkdir()
    outcome = running.attempt(f"{command} data.path={path}")
    (line,) = outcome.err.splitlines()
    assert outcome.status == 1
    assert f"{path} {expected}" in line


def inspected_table(table, *words):
    table.to_csv("station.csv", index=False)
    return running.succeed("inspect", "data.path=station.csv", *words)


def test_the_steps_and_figures_are_those_after_the_step(here):
    hours = pd.date_range("2021-01-01", periods=24 * 30 + 5, freq="h")
    table = pd.DataFrame({"time": hours, "rain (mm)": 0.5, "temperature": hours.hour + hours.day})
    report = inspected_table(table, "data.step=1D").out
    assert "Step:   1 d; 31 steps, from the files' steps of 1 h" in report
    assert figures(report, "rain") == [12, 12, 12, 3.2]
    assert figures(report, "temperature")[:3] == [12.5, 27, 41.5]
    assert report.count("leaves out 5 values of rain") == 1


@pytest.mark.parametrize("most", [10**6, 96 * 5 * 8])
def test_maps_are_described_after_the_step_too(here, monkeypatch, most):
    monkeypatch.setattr("hybridcast.commands.inspection.survey.MAX_VALUES", most)
    rain = (synthetic.maps(steps=201).t2m * 0 + 2).assign_attrs(units="mm", cell_methods="time: sum")
    report = inspected(rain.to_dataset(name="rain"), "data.step=1D")
    assert figures(report, "rain")[:3] == [8, 8, 8]
    assert "Step:   1 d" in report


def test_a_code_is_masked_where_it_is_one_and_stays_where_it_is_true(here):
    days = np.arange(60)
    depth = np.where(days % 10, days / 2, 997 + days % 3)
    table = pd.DataFrame({"date": pd.date_range("2021", periods=60), "snow depth": depth, "pressure": 980 + days})
    report = inspected_table(table, "data.missing_values.pressure=980").out
    assert figures(report, "snow depth") == [0.5, 15, 29.5, 10]
    assert figures(report, "pressure")[3] == 1.7
    train_as_printed(report, here / "run")


def test_the_suggested_targets_are_measurements(here):
    others = ["battery_voltage", "BattV_Min", "logger_temp", "n_obs", "water_year", "DayOfYear", "rssi", "flow_qc"]
    measured = [f"probe_{number}" for number in range(8)] + ["leaf_area_index", "discharge"]
    table = pd.DataFrame(np.random.default_rng(0).random((60, 18)), columns=others + measured)
    report = inspected_table(table.assign(date=pd.date_range("2021", periods=60))).out
    assert f"data.targets=[{','.join(measured[:7])},discharge]" in report
    assert is_measurement("leaf_area_index", {})


def test_each_notice_is_said_once(here):
    rows = [f"{day:%F},{-9999 if day.day == 9 else day.day},{day.day % 2}" for day in pd.date_range("2021", periods=60)]
    (here / "flow.csv").write_text("\n".join(["date,flow,qc", *rows, "Total,600,"]))
    outcome = running.succeed("inspect data.path=flow.csv")
    assert (outcome.out + outcome.err).count("line 62") == 1


@pytest.mark.parametrize(("west", "extent"), [(10, "longitude 10 to 19"), (175, "longitude 175 to -176")])
def test_a_slanted_grid_has_its_whole_extent(here, west, extent):
    row, column = np.mgrid[:3, :4]
    positions = {"lat": (("y", "x"), 50.0 + row), "lon": (("y", "x"), west + column + 3.0 * row)}
    maps = xr.Dataset({"height": (("y", "x"), row)}, positions | {"y": [0, 1e5, 2e5], "x": 1e5 * np.arange(4)})
    report = inspected(maps)
    assert f"latitude 50 to 52, {extent}" in report
    assert "y 0 to 200000, x 0 to 300000" in report
