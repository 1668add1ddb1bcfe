import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.inference import upscaling
from hybridcast.inference.applicability import INDEX, MASK
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import SIMULATION, refusal, saved, succeed, train

FIXTURES = synthetic.__file__.replace("synthetic.py", "fixtures/format-1")


def records(steps=40, freq="1D"):
    return synthetic.sites(steps, freq, ids=[f"s{n}" for n in range(6)], seed=3)


def unknown(data):
    """The same series, at sites that training never saw."""
    return data.assign_coords(site=[f"new {site}" for site in data["site"].values])


def assert_same(maps, sites):
    cells = maps.stack(site=["latitude", "longitude"])
    sites = sites.reset_coords({INDEX, MASK} & set(sites.coords))  # At sites, these two are coordinates.
    assert set(maps.data_vars) == set(sites.data_vars)
    for name, expected in sites.items():
        np.testing.assert_allclose(cells[name].transpose(*expected.dims), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["lstm", "seq2seq", "quantiles", "hybrid"])
def test_each_cell_gets_what_its_series_gets_as_a_site(kind, monkeypatch):
    monkeypatch.setattr(upscaling, "MAX_CELLS", 4)
    model, data = hybridcast.load(f"{FIXTURES}/{kind}"), records()
    data["temperature"] = (4 * data["wind"]).assign_attrs(units="degC")
    data["rain"][2, 20] = data["flow"][:, -2:] = data["level"][:, -2:] = np.nan
    assert_same(model.predict(synthetic.on_a_grid(data, (2, 3))), model.predict(data))


def test_hours_become_days_as_they_do_in_a_table():
    model, data, step = hybridcast.load(f"{FIXTURES}/lstm"), records(80, "6h"), {"step": "1D"}
    assert_same(model.predict(synthetic.on_a_grid(data, (3, 2)), options=step), model.predict(data, options=step))


def test_names_and_units_are_mapped_and_masked_cells_skipped(simulation_run, here):
    data = records()
    maps = synthetic.on_a_grid(data, (2, 3))[["rain", "rate"]].rename(rain="pr")
    maps["pr"] = (maps["pr"] / 1000).assign_attrs(units="m day-1")
    maps["pr"][:, 0, 1] = maps["rate"][1, 2] = np.nan
    command = f"predict checkpoint={simulation_run} data.path={saved(maps, 'maps.nc')}"
    assert "data.names.rain=MAP" in refusal(f"{command} output=flow.nc")
    assert "must end in .nc" in refusal(f"{command} data.names.rain=pr output=flow.csv")
    assert "4 of the 6 cells" in succeed(f"{command} data.names.rain=pr output=flow.nc").err
    assert not cf_complaints("flow.nc")
    flow = xr.load_dataset("flow.nc")["flow"]
    assert flow.isnull().all("time").to_numpy().tolist() == [[False, True, False], [False, False, True]]
    data.sel(site="s3").to_dataframe()[["rain", "rate"]].rename(columns={"rain": "P"}).to_csv("cell.csv")
    succeed(f"predict checkpoint={simulation_run} data.path=cell.csv data.names.rain=P output=cell_flow.csv")
    np.testing.assert_allclose(flow.sel(latitude=49, longitude=3), pd.read_csv("cell_flow.csv")["flow"], rtol=1e-4)
    maps["pr"].attrs["units"] = "K"
    saved(maps, "maps.nc")
    assert "rain is in K" in refusal(f"{command} data.names.rain=pr output=flow.nc")


def test_a_cells_latitude_may_be_a_static(here):
    latitudes = ("site", [50.0, 50, 50, 49, 49, 49], {"units": "degrees_north"})
    data = records(100).assign(north=latitudes)
    train("run", saved(data, "data.nc"), f"model=lstm {SIMULATION} data.statics=[north] optimizer.lr=0.05")
    model, maps = hybridcast.load("run"), synthetic.on_a_grid(data[["rain"]], (2, 3))
    assert_same(model.predict(maps, options={"names": {"north": "latitude"}}), model.predict(unknown(data)))


@pytest.mark.parametrize("trained", ["mm day-1", "mm"])
@pytest.mark.parametrize(("name", "units", "factor"), [("tp", "m", 1 / 24_000), ("pr", "kg m-2 s-1", 1 / 86_400)])
def test_hourly_rain_becomes_the_days_rain_of_training(here, trained, name, units, factor):
    data = records(100)
    data["rain"].attrs["units"] = trained
    train("run", saved(data, "data.nc"), f"model=lstm {SIMULATION} optimizer.lr=0.05")
    model, hours = hybridcast.load("run"), xr.date_range("2001", periods=2400, freq="h")
    hourly = data[["rain", "rate"]].reindex(time=hours, method="ffill").rename(rain=name)
    if name == "tp":  # ERA5 stamps each total at the end of its hour.
        hourly["time"] = hours.shift(1)
    maps = synthetic.on_a_grid(hourly.assign({name: (hourly[name] * factor).assign_attrs(units=units)}), (2, 3))
    assert_same(model.predict(maps, options={"names": {"rain": name}, "step": "1D"}), model.predict(unknown(data)))
    with pytest.raises(hybridcast.UserError, match="Only predict takes maps"):
        model.evaluate(maps)
