"""The same made-up forecasts in NetCDF, zarr and GRIB, at sites and on maps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.data.cache import cached_store
from hybridcast.data.sources import Source
from hybridcast.io.forecasts.points import at_sites
from tests.io.forecasts.archives import ISSUES, LEADS, assert_same, forecasts, long_table, made_up, observed, settings
from tests.running import saved

ARCHIVE = made_up()
T2M = ARCHIVE[["t2m"]]
HOURS = ("lead", [24, 48, 72], {"units": "hours"})


def by_valid_time(archive):
    runs = [each.assign_coords(issue_time=each.issue_time + each.lead.values[0]) for _, each in archive.groupby("lead")]
    return xr.concat(runs, "lead", join="outer").rename(issue_time="valid_time")


def with_standard_names(archive):
    archive = archive.assign_coords(lead=HOURS).rename(issue_time="S", lead="L", member="M")
    for dim, name in {"S": "forecast_reference_time", "L": "forecast_period", "M": "realization"}.items():
        archive[dim].attrs["standard_name"] = name
    return archive


SHAPES = {
    "plain": lambda archive: archive,
    "cfgrib": lambda archive: archive.rename(issue_time="time", lead="step", member="number", site="station"),
    "transposed": lambda archive: archive.rename(issue_time="init").transpose("member", "lead", "site", "init"),
    "standard names": with_standard_names,
    "unit in the name": lambda archive: archive.assign_coords(lead=[1, 2, 3]).rename(lead="lead_days"),
    "by valid time": by_valid_time,
    "unlabelled members": lambda archive: archive.drop_vars("member").rename(member="ens").expand_dims(height=[2]),
    "records": lambda _: long_table(ARCHIVE).drop(columns=["obs", "hours"]).to_xarray().drop_vars("index"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_netcdf_at_sites(tmp_path, shape):
    archive = forecasts(saved(SHAPES[shape](T2M), tmp_path / "a.nc"))
    assert_same(archive.t2m.dropna("issue_time", how="all"), T2M.t2m)


def test_zarr(tmp_path):
    T2M.assign_coords(lead=HOURS, site=T2M.site.astype(object)).to_zarr(tmp_path / "a.zarr", zarr_format=2)
    assert_same(forecasts(tmp_path / "a.zarr").t2m, T2M.t2m)


@pytest.mark.parametrize("dated_by_name", [False, True])
def test_a_file_for_each_run_and_a_missing_one(tmp_path, dated_by_name):
    kept = T2M.isel(issue_time=[0, 1, 3])
    for issue in kept.issue_time.to_index():
        run = kept.sel(issue_time=issue, drop=dated_by_name)
        saved(run.assign_coords(lead=issue + LEADS).rename(lead="time"), tmp_path / f"run_{issue:%Y-%m-%d}.nc")
    assert_same(forecasts(tmp_path).t2m, kept.t2m)


def test_a_control_run_in_its_own_file_is_a_further_member(tmp_path):
    saved(T2M.isel(member=slice(1, None)), tmp_path / "perturbed.nc")
    saved(T2M.isel(member=0, drop=True), tmp_path / "control.nc")
    archive = forecasts(tmp_path)
    assert archive.member.values[0] == "control"
    assert_same(archive.t2m, T2M.t2m)


@pytest.mark.parametrize("at_each_lead", [False, True])
def test_a_file_with_the_observations_serves_as_both(tmp_path, at_each_lead):
    repeated = ARCHIVE.obs.sel(time=ARCHIVE.issue_time + ARCHIVE.lead).drop_vars("time")
    both = (T2M.assign(obs=repeated) if at_each_lead else ARCHIVE).rename(obs="air", t2m="air_fc")
    path = saved(both, tmp_path / "a.nc")
    assert_same(observed(path, path, ["air"]).air, ARCHIVE.obs)
    archive = forecasts(path, path, ["air"])
    assert list(archive) == ["air"]
    assert_same(archive.air, T2M.t2m)
    with pytest.raises(UserError, match=r"is an archive of forecasts.*data\.forecasts="):
        observed(path, None, ["air_fc"])


def test_observations_that_are_dated_by_the_issue_move_to_their_valid_time(tmp_path):
    tomorrow = ARCHIVE.obs.isel(time=slice(14)).assign_coords(time=ISSUES)
    path = saved(xr.Dataset({"obs": tomorrow, "fc": tomorrow + 1}), tmp_path / "a.nc")
    keys = {"lead": "1d", "dated_by": "issue"}
    assert_same(observed(path, path, ["obs"], **keys).obs, ARCHIVE.obs.isel(time=slice(14)))
    np.testing.assert_allclose(forecasts(path, path, ["obs"], **keys).obs[..., 0], tomorrow + 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda archive: archive.rename(issue_time="time"), r"whether time is.*dated_by"),
        (lambda archive: archive.assign_coords(lead=[1, 2, 3]), r"unit of lead \(1, 2, 3\).*lead_unit=d"),
        (lambda archive: archive.expand_dims(depth=[5, 10]), r"data\.forecasts\.select\.depth=5"),
    ],
)
def test_a_doubt_names_its_key(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        forecasts(saved(change(T2M), tmp_path / "a.nc"))


def test_rain_that_runs_on_is_told_by_its_values_or_by_the_key(tmp_path):
    rain = (T2M.t2m - 10).clip(0).assign_attrs(units="mm")
    totals = rain.copy(data=rain.cumsum("lead").values)
    path = saved(xr.Dataset({"precip": totals, "rain": rain, "x": totals}), tmp_path / "a.nc")
    archive = forecasts(path)
    np.testing.assert_allclose(archive.precip, rain, atol=1e-5)
    assert_same(archive.rain, rain)
    assert_same(archive.x, totals)
    stated = forecasts(path, accumulation={"x": "running", "precip": "step"})
    np.testing.assert_allclose(stated.x, rain, atol=1e-5)
    assert_same(stated.precip, totals)


@pytest.fixture(scope="module")
def maps():
    """Each cell is a multiple of one site's forecasts. North is first, as in most files."""
    factor = xr.DataArray(np.arange(1.0, 13).reshape(3, 4), {"latitude": [52, 51, 50], "longitude": [5, 6, 7, 8]})
    return T2M.t2m.isel(site=0, issue_time=slice(3), drop=True) * factor


def test_maps_on_levels_in_a_region_and_at_sites(tmp_path, maps):
    levels = maps.expand_dims(level=[500, 850]).rename(issue_time="time", lead="prediction_timedelta")
    path = saved(levels.transpose("longitude", ...).to_dataset(name="temperature"), tmp_path / "a.nc")
    archive = forecasts(path, targets=["t_850"], data={"region": {"longitude": [6, 8]}})
    assert list(archive) == ["t_850", "temperature_500"]
    expected = maps.sortby("latitude").sel(longitude=slice(6, 8)).rename(latitude="y", longitude="x")
    assert_same(archive.t_850, expected)
    points = at_sites(archive, ["a", "b"], np.array([51.9, 50.2]), np.array([6.1, 7.8]))
    np.testing.assert_allclose(points.t_850[1], maps.sel(latitude=50, longitude=8), rtol=1e-6)


def test_a_run_at_sites_takes_the_maps_at_their_positions(tmp_path, maps):
    stations = ARCHIVE[["obs"]].assign_coords(lat=("site", [51.9, 50.2]), lon=("site", [6.1, 7.8]))
    files = saved(maps.to_dataset(name="t2m"), tmp_path / "maps.nc"), saved(stations, tmp_path / "sites.nc")
    data = settings(*files, ["obs"])
    values = cached_store(Source(data), data).forecasts.values
    assert np.nanmax(values[1]) == pytest.approx(float(maps.sel(latitude=50, longitude=8).max()))
    data = settings(files[0], saved(ARCHIVE[["obs"]], tmp_path / "nowhere.nc"), ["obs"])
    with pytest.raises(UserError, match="latitude and longitude"):
        cached_store(Source(data), data)


def test_grib_with_a_file_for_each_run_and_totals_from_the_start(tmp_path, maps):
    eccodes = pytest.importorskip("eccodes")
    maps = maps.isel(issue_time=slice(2), member=slice(2))
    grid = {"Ni": 4, "Nj": 3, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    for point, (north, east) in {"First": (52, 5), "Last": (50, 8)}.items():
        grid |= {f"latitudeOf{point}GridPointInDegrees": north, f"longitudeOf{point}GridPointInDegrees": east}

    def message(values, **keys):
        handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
        for key, setting in (grid | keys | {"dataTime": 0, "bitsPerValue": 24}).items():
            eccodes.codes_set(handle, key, setting)
        eccodes.codes_set_values(handle, values.values.ravel())
        return eccodes.codes_get_message(handle)

    for issue in maps.issue_time.to_index():
        messages = []
        for (lead, member), _ in np.ndenumerate(np.empty((3, 2))):
            run, hours = maps.sel(issue_time=issue).isel(member=member), 24 * (lead + 1)
            keys = {"number": member, "dataDate": int(f"{issue:%Y%m%d}")}
            instant = {"productDefinitionTemplateNumber": 1, "shortName": "2t", "step": hours}
            total = {"productDefinitionTemplateNumber": 11, "shortName": "tp", "stepRange": f"0-{hours}"}
            messages += [message(run[lead], **instant, **keys), message(run[: lead + 1].sum("lead"), **total, **keys)]
        (tmp_path / f"ens_{issue:%d}.grib2").write_bytes(b"".join(messages))
    archive, expected = forecasts(tmp_path), maps.sortby("latitude")
    assert pd.DatetimeIndex(archive.issue_time).equals(ISSUES[:2])
    for name in "t2m", "tp":
        assert archive[name].dims == ("issue_time", "lead", "member", "y", "x")
        np.testing.assert_allclose(archive[name], expected, atol=1e-3)
    assert archive.tp.attrs["stamp"] == "end"
