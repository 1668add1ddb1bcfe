"""Totals of a shorter time than the files' step, as ERA5's are. The data is made up."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from tests import synthetic
from tests.running import SIMULATION, prepared, saved, succeed, train


def era5(freq, steps=120):
    """An hour's millimetre of rain at each time."""
    data = synthetic.maps(steps, freq)
    return data.assign(tp=xr.full_like(data.msl, 1e-3).drop_attrs(deep=False).assign_attrs(units="m"))


def rain(data, **keys):
    return prepared(data, targets=["t2m"], forcings=["tp"], **keys)[1].store.values[:, 1, 0, 0]


@pytest.mark.parametrize(("freq", "period", "key"), [("1D", "one hour", "1h"), ("MS", "a mean day", "1D")])
def test_totals_that_may_be_of_a_shorter_time_get_a_notice_and_keep_their_values(caplog, freq, period, key):
    np.testing.assert_array_equal(rain(era5(freq)), np.float32(1e-3))
    assert caplog.text.count(f"tp is the total of {period}") == 1
    assert f"data.accumulation.tp={key}" in caplog.text


@pytest.mark.parametrize(
    ("freq", "period", "step", "millimetres"),
    [
        ("1D", "1h", None, [24, 24]),
        ("1D", "1D", None, [1, 1]),
        ("6h", "1h", "12h", [12, 12]),
        ("MS", "1D", None, [28, 31]),
    ],
)
def test_the_key_gives_the_totals_of_whole_steps(caplog, freq, period, step, millimetres):
    np.testing.assert_allclose(1000 * rain(era5(freq), accumulation={"tp": period}, step=step)[1:3], millimetres, 1e-6)
    assert "In ERA5" not in caplog.text


def test_a_gauges_daily_totals_get_no_notice(caplog):
    data = synthetic.sites()
    prepared(data.assign(snowfall=data.rain.assign_attrs(units="mm")), forcings=["snowfall"])
    assert "In ERA5" not in caplog.text


@pytest.mark.parametrize(
    ("accumulation", "message"),
    [({"rian": "1h"}, "Did you mean rain"), ({"rain": "1h"}, "is a rate"), ({"rain": "soon"}, "not a time step")],
)
def test_mistakes_in_the_key_are_named(accumulation, message):
    with pytest.raises(hybridcast.UserError, match=message):
        prepared(synthetic.sites(), forcings=["rain"], accumulation=accumulation)


def test_daily_means_of_hourly_totals_drive_a_model_of_sites(simulation_run, here):
    data = synthetic.sites(40, ids=list("abcdef"))
    maps = synthetic.on_a_grid(data, (2, 3))
    saved(maps.assign(tp=(maps.rain / 24_000).assign_attrs(units="m"))[["tp", "rate"]], "maps.nc")
    command = f"predict checkpoint={simulation_run} data.path=maps.nc data.names.rain=tp"
    assert succeed(f"{command} output=unsettled.nc").err.count("the total of one hour") == 1
    assert "In ERA5" not in succeed(f"{command} data.accumulation.tp=1h output=flow.nc").err
    flow = xr.load_dataset("flow.nc").flow.stack(site=["latitude", "longitude"])
    np.testing.assert_allclose(flow, hybridcast.load(simulation_run).predict(data).flow, rtol=1e-4)


def test_a_rate_becomes_the_totals_that_training_summed(here):
    rates = synthetic.sites(200, "12h", ids=list("abcdef"))
    totals = rates.assign(rain=(rates.rain / 2).assign_attrs(units="mm"))
    keys = "data.step=1D data.coarsen.rain=sum optimizer.lr=0.05 data.identify_sites=false"  # Cells have no ids.
    train("run", saved(totals, "data.nc"), f"model=lstm {SIMULATION} {keys}")
    model = hybridcast.load("run")
    flow = model.predict(synthetic.on_a_grid(rates, (2, 3))).flow.stack(site=["latitude", "longitude"])
    np.testing.assert_allclose(flow, model.predict(totals).flow, rtol=1e-4)
