"""New data gives the same forecast however it is laid out, and is refused where it means something else."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from tests import synthetic


def signed_longitudes(data):
    return data.assign_coords(longitude=data.longitude.copy(data=(data.longitude + 180) % 360 - 180))


LAYOUTS = {
    "transposed": lambda data: data.transpose("longitude", "time", "latitude"),
    "flipped": lambda data: data.isel(latitude=slice(None, None, -1)),
    "from -180": lambda data: signed_longitudes(data).sortby("longitude"),
    "unsorted longitudes": signed_longitudes,
    "reordered": lambda data: data[["t2m", "msl"]],
    "backwards in time": lambda data: data.isel(time=slice(None, None, -1)),
    "more variables": lambda data: data.assign(aaa=data.msl * 2),
    "units spelt out": lambda data: data.assign(t2m=data.t2m.assign_attrs(units="kelvin")),
    "lazy": lambda data: data.chunk(time=2),
    "only the history": lambda data: data.isel(time=slice(-2, None)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_maps_in_another_layout_give_the_same_forecast_on_their_own_coordinates(map_run, layout):
    model, data = hybridcast.load(map_run), synthetic.maps(6)
    other = LAYOUTS[layout](data)
    expected, forecast = model.predict(data), model.predict(other)
    for axis in ("latitude", "longitude"):
        np.testing.assert_array_equal(forecast[axis], other[axis])
    forecast = forecast.assign_coords(longitude=forecast.longitude % 360).reindex_like(expected)
    xr.testing.assert_equal(forecast, expected)


def test_era5s_other_names_give_the_same_forecast(map_run):
    model, data = hybridcast.load(map_run), synthetic.maps(6)
    names = {"t2m": "2m_temperature", "latitude": "lat", "longitude": "lon"}
    forecast = model.predict(data.rename(names).rename(time="valid_time"))
    xr.testing.assert_equal(forecast, model.predict(data).rename(names))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data.assign(msl=data.msl.assign_attrs(units="gpm")), "msl is in gpm.* trained on Pa"),
        (lambda data: data.isel(latitude=slice(4)), "grid differs.*5 × 8 cells.*4 × 8 cells"),
        (lambda data: data.isel(longitude=slice(1, 5)), "grid differs.*0 to 315.*45 to 180"),
        (lambda data: data.isel(time=slice(None, None, 2)), "step differs.*6 h.*12 h"),
        (lambda data: synthetic.maps(12, "3h"), "step differs.*6 h.*3 h.*data.step=6h"),
        (lambda data: data.rename(t2m="t2"), "needs t2m.*Did you mean t2"),
        (lambda data: data.isel(time=[-1]), "needs the 2 steps"),
        (lambda data: data.isel(time=[0, 1, 2, 5]), "without a gap"),
        (lambda data: data.isel(time=0, drop=True), "time"),
        (lambda data: data.assign(t2m=data.t2m * np.nan), "t2m"),
    ],
)
def test_other_maps_are_refused_by_their_difference(map_run, change, expected):
    with pytest.raises(hybridcast.UserError, match=expected):
        hybridcast.load(map_run).predict(change(synthetic.maps(6)))


def test_the_remedies_for_a_finer_step_and_a_larger_grid_work(map_run):
    model, fine = hybridcast.load(map_run), synthetic.maps(12, "3h")
    expected = model.predict(fine.isel(time=slice(None, None, 2)))
    xr.testing.assert_equal(model.predict(fine, options={"step": "6h"}), expected)
    larger = fine.reindex(latitude=[80.0, *fine.latitude.values], fill_value=0.0)
    cut = model.predict(larger, options={"step": "6h", "region": {"latitude": [-72, 72]}})
    xr.testing.assert_equal(cut, expected)


@pytest.mark.parametrize("run", ["forecast_run", "simulation_run"])
def test_a_sites_values_follow_its_name_whatever_sites_are_beside_it(run, request):
    model, data = hybridcast.load(request.getfixturevalue(run)), synthetic.sites(60)
    expected = model.predict(data, starts="2001-02-10")
    other = data[["rate", "rain", "flow"]].isel(site=[4, 0, 2]).transpose("time", "site")
    other = other.where((other.site != "007") | (other.time >= other.time[9])).assign(rate=other.rate)
    forecast = model.predict(other, starts="2001-02-10")
    xr.testing.assert_allclose(forecast, expected.sel(site=forecast.site), atol=1e-5)
    assert set(forecast.site.values) == {"hazel", "007", "birch"}
    alone = model.predict(data.sel(site="birch"), starts="2001-02-10")
    xr.testing.assert_allclose(alone, expected.sel(site=["birch"]), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data.assign(rain=data.rain.assign_attrs(units="m")), "rain is in m here"),
        (lambda data: data.drop_vars("rate"), "needs rate"),
        (lambda data: data.drop_vars("rain"), "needs rain"),
        (lambda data: data.assign(rain=data.rain * np.nan), "rain"),
        (lambda data: synthetic.sites(30, "1h"), "step differs.*1 d.*1 h"),
        (lambda data: synthetic.sites(30, "MS"), "step differs.*1 d.*1 month"),
    ],
)
def test_other_series_are_refused_by_their_difference(simulation_run, change, expected):
    with pytest.raises(hybridcast.UserError, match=expected):
        hybridcast.load(simulation_run).predict(change(synthetic.sites(30)))
