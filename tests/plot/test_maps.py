import numpy as np
import pytest
import xarray as xr
from PIL import Image

from hybridcast.plot.figures import check_output
from tests import running, synthetic
from tests.plot.reading import as_drawn, bars, facts, lines, panels, titles

DATA = synthetic.maps()


def test_a_run_is_drawn_from_a_chosen_date_beside_its_truth_in_everyday_units(plot, map_run, map_forecast):
    figure = plot(f"checkpoint={map_run} variables=t2m starts=2001-01-28T06:00 leads=[12h,3]")
    drawn, predicted = panels(figure), running.read_forecast(map_forecast)["t2m"][1]
    truth, forecast = as_drawn(DATA["t2m"].sel(time="2001-01-29T00")), as_drawn(predicted[2])
    assert titles(figure)[:3] == ["Simulated truth", "Forecast, 12 h ahead", "Error, 12 h ahead"]
    np.testing.assert_allclose(drawn["Simulated truth", "2001-01-29 00:00"], truth - 273.15, atol=1e-3)
    np.testing.assert_allclose(drawn["Forecast, 18 h ahead", "2001-01-29 00:00"], forecast - 273.15, atol=1e-3)
    (_, words), error = list(drawn.items())[-1]
    np.testing.assert_allclose(error, forecast - truth, atol=1e-3)
    row, column = np.unravel_index(np.abs(error).argmax(), error.shape)
    assert figure.axes[5].lines[0].get_xydata().tolist() == [[-180 + 45 * column, -72 + 36 * row]]
    weights = np.diff(np.sin(np.radians([-90, -54, -18, 18, 54, 90])))
    assert f"RMSE {np.average((error**2).mean(1), weights=weights) ** 0.5:.3g} °C" in words
    assert bars(figure) == ["t2m [°C]", "model − truth [°C]"]
    assert figure.get_suptitle() == "Air temperature (t2m)"
    assert facts(figure) == "Model vit, trained on data.nc · forecast from 2001-01-28 06:00 · simulated data"


def test_by_default_the_last_forecast_that_can_be_verified_is_drawn(plot, map_run, map_forecast):
    of_run = plot(f"checkpoint={map_run}")
    of_file = plot(f"forecast={map_forecast} data.path={map_run.parent / 'data.nc'}")
    for figure in (of_run, of_file):
        assert "trained on data.nc" in facts(figure)
        assert "forecast from 2001-01-30 00:00" in facts(figure)
        assert "lines: msl every 4 hPa" in facts(figure)
    assert list(panels(of_run)) == list(panels(of_file))
    np.testing.assert_allclose(list(panels(of_run).values()), list(panels(of_file).values()), atol=1e-2)


def test_a_file_alone_has_no_truth_and_a_rollout_goes_beyond_its_horizon(plot, map_run, map_forecast):
    alone = plot(f"forecast={map_forecast} units.msl=kPa contours=false")
    assert titles(alone) == [f"Forecast, {hours} h ahead" for hours in (6, 12, 18)]
    assert (bars(alone), "lines" in facts(alone)) == (["msl [kPa]"], False)
    further = plot(f"checkpoint={map_run} starts=2001-01-05 leads=2d")
    assert ("Simulated truth", "2001-01-07 00:00") in panels(further)
    assert "the model was trained on this period" in facts(further)


def test_the_truth_may_have_another_name_unit_step_and_layout(plot, map_forecast):
    other = (DATA["msl"] / 100).assign_attrs(units="hPa").rename("slp").resample(time="3h").ffill()
    other.sortby("latitude").roll(longitude=3, roll_coords=True).to_netcdf("other.nc")
    region = "data.region.latitude=[0,80] data.region.longitude=[-50,100]"
    figure = plot(f"forecast={map_forecast} data.path=other.nc data.names.msl=slp starts=2001-01-29 leads=1 {region}")
    expected = DATA["msl"].sel(time="2001-01-29T06", latitude=[0, 36, 72], longitude=[315, 0, 45, 90]) / 100
    np.testing.assert_allclose(panels(figure)["Simulated truth", "2001-01-29 06:00"], expected, rtol=1e-6)


def test_a_file_that_is_cut_down_to_one_start_and_lead_still_meets_its_truth(plot, map_run, map_forecast):
    running.read_forecast(map_forecast).isel(init_time=1, lead_time=1).drop_encoding().to_netcdf("one.nc")
    figure = plot(f"forecast=one.nc data.path={map_run.parent / 'data.nc'}")
    expected = as_drawn(DATA["msl"].sel(time="2001-01-28T18")) / 100
    np.testing.assert_allclose(panels(figure)["Simulated truth", "2001-01-28 18:00"], expected, rtol=1e-6)


def test_anomalies_are_from_the_climatology_and_contours_are_of_the_whole_field(plot, map_run, map_forecast):
    offsets = xr.DataArray(np.arange(40.0).reshape(5, 8), dims=("latitude", "longitude"))
    steady = (0 * DATA["t2m"] + 270 + offsets).assign_attrs(units="K")
    DATA.assign(t2m=steady).to_netcdf("steady.nc")
    line = "variables=t2m anomaly=true contours=msl starts=2001-01-29 leads=1"
    figure = plot(f"forecast={map_forecast} data.path=steady.nc {line}")
    truth, forecast, _ = panels(figure).values()
    predicted = running.read_forecast(map_forecast)["t2m"][4, 0]
    np.testing.assert_allclose(truth, 0, atol=1e-3)
    np.testing.assert_allclose(forecast, as_drawn(predicted) - as_drawn(steady[0]), atol=1e-3)
    assert bars(figure)[0] == "t2m anomaly [°C]"
    assert 950 < figure.axes[0].collections[-1].levels.mean() < 1050
    assert "the climatology of 2001-01-01 to 2001-01-30" in facts(figure)

    region = "data.region.latitude=[0,80]"
    whole, part = (plot(f"checkpoint={map_run} {line} {more}") for more in ("", region))
    assert "the training period's climatology" in facts(whole)
    assert abs(next(iter(panels(whole).values())).mean()) < 5
    np.testing.assert_allclose(list(panels(part).values()), np.array(list(panels(whole).values()))[:, 2:], atol=1e-4)


@pytest.fixture
def ensemble(map_forecast, here):
    """Three members on two levels, under WeatherBench 2's names."""
    one = running.read_forecast(map_forecast)["t2m"].drop_vars("valid_time")
    shifts = xr.DataArray([[0, 1], [2, 3], [7, 8]], {"number": [1, 2, 3], "level": [500, 850]})
    forecast = (one + shifts).assign_attrs(one.attrs).rename(init_time="time", lead_time="prediction_timedelta")
    forecast.drop_encoding().to_dataset(name="t").to_netcdf("ensemble.nc")
    return one - 273.15


def test_an_ensemble_has_its_mean_its_spread_and_the_chosen_members(plot, ensemble):
    figure = plot("forecast=ensemble.nc variables=t_850 members=3 leads=6h")
    mean, width, member = panels(figure).values()
    assert titles(figure) == [f"{name}, 6 h ahead" for name in ("Mean", "Spread", "Member 3")]
    np.testing.assert_allclose([mean - 4, member - 8], [as_drawn(ensemble[-1, 0])] * 2, atol=1e-3)
    np.testing.assert_allclose(width, 7, atol=1e-3)


def test_a_cell_has_a_plume_or_a_hydrograph(plot, ensemble):
    at_cell = ensemble.sel(latitude=36, longitude=315)
    (axes,) = plot("forecast=ensemble.nc at=[40,-50] starts=2001-01-29").axes
    assert axes.get_title("left") == "36°N 45°W"
    np.testing.assert_allclose(lines(axes)["mean"].get_ydata(), at_cell[4] + 3, atol=1e-3)
    (axes,) = plot("forecast=ensemble.nc at=[40,-50] starts=all leads=12h").axes
    np.testing.assert_allclose(lines(axes)["model, 12 h ahead"].get_ydata(), at_cell[:, 1] + 3, atol=1e-3)


def test_monthly_maps_without_leads_in_a_model_calendar(plot):
    synthetic.maps(14, "MS", calendar="360_day").to_netcdf("monthly.nc")
    figure = plot("forecast=monthly.nc data.path=monthly.nc starts=[2001-02,2001-03]")
    assert [key for key in panels(figure) if key[0] == "Prediction"] == [
        ("Prediction", f"2001-0{n}-01") for n in (2, 3)
    ]
    assert not figure.axes[5].collections[0].get_array().any()


def test_each_format_is_written_and_replaces_only_its_own(map_forecast, here):
    for name, start in {"a.png": b"\x89PNG", "a.pdf": b"%PDF", "a.svg": b"<?xml", "a.gif": b"GIF8"}.items():
        running.succeed(f"plot forecast={map_forecast} leads=1 output={name}")
        check_output(here / name)
        assert (here / name).read_bytes().startswith(start)
        (here / name).write_bytes(b"my own")
        assert "won't overwrite" in running.refusal(f"plot forecast={map_forecast} output={name}")
        assert (here / name).read_bytes() == b"my own"


def test_an_animation_has_a_frame_for_each_lead_on_one_scale(map_forecast, here):
    running.succeed(f"plot forecast={map_forecast} output=leads.gif")
    with Image.open("leads.gif") as film:
        assert film.n_frames == 3
        first = np.array(film.convert("RGB"), float)
        film.seek(2)
        change = np.abs(np.array(film.convert("RGB")) - first).mean((1, 2))
    # The colour bar and its labels are the last rows.
    assert change[-80:].max() < 1 < change.max()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "either a run"),
        ("checkpoint={run} forecast={file}", "either a run"),
        ("forecast={run}", "Give it as checkpoint="),
        ("forecast=absent.nc", "forecast=absent.nc does not exist"),
        ("forecast={file} output=a.jpg", "must end in .png"),
        ("forecast={file} variables=t2", "Did you mean t2m?"),
        ("forecast={file} contours=z", "contours names z"),
        ("forecast={file} units.msl=K", "units.msl=K"),
        ("forecast={file} leads=24", "a plain number counts steps"),
        ("forecast={file} leads=5h", "no whole number"),
        ("forecast={file} starts=1999", "start at 2001-01-28 00:00 to 2001-01-30 18:00"),
        ("forecast={file} starts=all leads=all", "36 rows of maps"),
        ("forecast={file} members=0", "no ensemble"),
        ("forecast={file} sites=a", "at=[latitude,longitude]"),
        ("forecast={file} at=[0,0] output=a.gif", "only maps are animated"),
        ("forecast={file} anomaly=true", "needs a climatology"),
        ("forecast={file} data.step=1D", "Give its files as data.path"),
        ("forecast={file} data.path=sites.nc", "data.names.msl=NAME"),
        ("forecast={file} data.path=part.nc", "Give maps that cover all of it"),
        ("checkpoint={run} leads=0", "leads: 0 h"),
    ],
)
def test_a_mistake_is_named(line, message, map_run, map_forecast, here):
    synthetic.sites(9).to_netcdf("sites.nc")
    DATA.isel(latitude=slice(3)).to_netcdf("part.nc")
    assert message in running.refusal(f"plot {line.format(run=map_run, file=map_forecast)}")
    assert not (here / "plots").exists()
