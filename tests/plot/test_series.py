import numpy as np
import pytest

import hybridcast
from hybridcast.core.time_axis import to_seconds
from tests import running, synthetic
from tests.plot.reading import facts, lines, titles

DATA = synthetic.sites()


def test_a_run_has_hydrographs_of_its_test_period_with_the_largest_value_named(plot, forecast_run):
    figure = plot(f"checkpoint={forecast_run}")
    assert titles(figure) == list(synthetic.SITES[:4])
    assert "forecasts from 2001-06-20 to 2001-07-16" in facts(figure)
    assert "trained on this period" not in facts(figure)
    drawn, observed = lines(figure.axes[0]), DATA["flow"].sel(site="007", time=slice("2001-06-21", None))
    predicted = hybridcast.load(forecast_run).predict(DATA, starts=("2001-06-20", "2001-07-16"))["flow"].sel(site="007")
    np.testing.assert_array_equal(drawn["simulated truth"].get_ydata(), observed)
    np.testing.assert_allclose(drawn["model, 3 d ahead"].get_ydata(), predicted[:, 2], rtol=1e-4)
    np.testing.assert_array_equal(drawn["model, 3 d ahead"].get_xdata(), to_seconds(observed["time"].values[2:])[0])
    peak = f"{observed.max():.3g} mm day⁻¹, {str(observed.idxmax().values)[:10]}"
    assert figure.axes[0].texts[0].get_text() == peak


@pytest.mark.parametrize("suffix", ["csv", "zarr"])
def test_one_start_is_a_plume_after_its_past_at_a_named_site(plot, forecast_run, suffix):
    running.succeed(f"predict checkpoint={forecast_run} starts=[2001-06-01,2001-06-09] output=f.{suffix}")
    DATA.assign_coords(station_name=("site", ["Aa", "Fish $River$", "", "", ""])).to_netcdf("named.nc")
    (axes,) = plot(f"forecast=f.{suffix} data.path=named.nc sites=01013500 starts=2001-06-05").axes
    assert axes.get_title("left") == "01013500 Fish $River$"
    assert axes.get_ylabel() == "flow [mm\xa0day⁻¹]"
    predicted = hybridcast.load(forecast_run).predict(DATA, starts="2001-06-05")["flow"].sel(site="01013500")
    np.testing.assert_allclose(lines(axes)["forecast"].get_ydata(), predicted[0], rtol=1e-4)
    observed = DATA["flow"].sel(site="01013500", time=slice("2001-06-02", "2001-06-08"))
    truth = next(line for label, line in lines(axes).items() if label in ("observed", "simulated truth"))
    np.testing.assert_array_equal(truth.get_ydata(), observed)


def test_a_simulation_is_drawn_in_another_unit_and_as_anomalies(plot, simulation_run):
    line = f"checkpoint={simulation_run} sites=birch starts=2001-03"
    plain, inches, anomaly = (
        lines(plot(f"{line} {more}").axes[0]) for more in ("", "units.flow=inch/day", "anomaly=true")
    )
    np.testing.assert_allclose(25.4 * inches["model"].get_ydata(), plain["model"].get_ydata(), rtol=1e-6)
    normal = plain["model"].get_ydata() - anomaly["model"].get_ydata()
    np.testing.assert_allclose(
        plain["simulated truth"].get_ydata() - anomaly["simulated truth"].get_ydata(), normal, 1e-4
    )
    assert normal.mean() == pytest.approx(DATA["flow"].sel(site="birch", time="2001-03").mean(), rel=0.25)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sites=brich", "Did you mean birch?"),
        ("at=[50,0]", "Choose among them with sites"),
        ("contours=true", "contours is for maps"),
        ("leads=4d", "out of the model's reach"),
    ],
)
def test_a_mistake_is_named(line, message, forecast_run, here):
    assert message in running.refusal(f"plot checkpoint={forecast_run} {line}")


def test_names_come_from_a_long_table_or_from_one_of_attributes(plot, simulation_run, here):
    table = DATA[["flow"]].isel(site=[0, 2]).to_dataframe().reset_index()
    table.assign(**{"Station name": table["site"].map({"007": "Bond, Upper", "birch": ""})}).to_csv("long.csv")
    table.to_csv("plain.csv")
    (here / "sites.csv").write_text("site,gauge_name\n7,Bond\nbirch,Birch Creek\n")
    running.succeed(f"predict checkpoint={simulation_run} output=f.nc")
    line = "forecast=f.nc sites=[007,birch]"
    assert titles(plot(f"{line} data.path=long.csv")) == ["007 Bond, Upper", "birch"]
    assert titles(plot(f"{line} data.path=plain.csv data.attributes=sites.csv")) == ["007 Bond", "birch Birch Creek"]
