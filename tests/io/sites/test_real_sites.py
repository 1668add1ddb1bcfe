"""Real files, against a plain pandas or xarray read."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.io.sites import camels, caravan, ett, fluxnet, series


def assert_same(ds, site, times, frame):
    own = ds.sel(site=site)
    own = own.isel(time=own.recorded.values)
    np.testing.assert_array_equal(own.time, times)
    for name in frame:
        np.testing.assert_allclose(own[name], frame[name].astype(np.float32), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("pattern", "options", "time", "layout"),
    [
        ("AMF_*", {"skiprows": 2, "na_values": [-9999]}, "TIMESTAMP_START", "%Y%m%d%H%M"),
        ("produkt_*", {"sep": ";", "skipinitialspace": True, "na_values": [-999]}, "MESS_DATUM", "%Y%m%d"),
        ("Tippecanoe*", {"sep": "\t", "skiprows": [*range(29), 30], "na_values": ["Eqp", "Ice"]}, "datetime", None),
        ("open-meteo*", {"skiprows": 3}, "time", None),
    ],
)
def test_station_tables(real_data, pattern, options, time, layout):
    (file,) = (real_data / "stations").glob(pattern)
    frame = pd.read_csv(file, **options)
    times = pd.to_datetime(frame.pop(time).astype(str), format=layout)
    frame = frame.select_dtypes("number").drop(columns=["TIMESTAMP_END", "STATIONS_ID", "site_no"], errors="ignore")
    ds = series.read([str(file)], list(frame))
    assert_same(ds, ds.site.item(), times, frame)
    assert sum(variable.ndim == 2 for variable in series.read([str(file)], None).values()) == frame.shape[1]


@pytest.mark.parametrize(
    ("file", "ids", "name"), [("ahccd_1950-2013.nc", "location", "pr"), ("example_huc_eta.nc", "station_name", "et")]
)
def test_station_netcdf(real_data, file, ids, name):
    ds = series.read([str(real_data / "stations" / file)], None)
    with xr.open_dataset(real_data / "stations" / file) as plain:
        ds = ds.sel(site=[site.decode() if isinstance(site, bytes) else site for site in plain[ids].values])
        np.testing.assert_array_equal(ds.time, plain.time)
        np.testing.assert_array_equal(ds[name], plain[name].astype(np.float32))
        np.testing.assert_array_equal(ds.latitude, plain.lat.astype(np.float32))


def test_camels(real_data):
    root, site = real_data / "camels_us", "01013500"
    ds = camels.read([str(root)], None, sites=[site, "12010000"])
    (file,) = root.rglob(f"{site}_lump*")
    forcing = pd.read_csv(file, sep=r"\s+", skiprows=3).rename(columns=lambda name: name.partition("(")[0].lower())
    flow = pd.read_csv(next(root.rglob(f"{site}_stream*")), sep=r"\s+", header=None, na_values=[-999])
    forcing["discharge"] = flow[4] * 28316846.592 * 86400 / (int(file.read_text().split()[2]) * 1e6)
    times = pd.to_datetime(forcing.rename(columns={"mnth": "month"})[["year", "month", "day"]])
    assert_same(ds, site, times, forcing.iloc[:, 4:])
    for table in set(root.rglob("camels_*.txt")) - set(root.rglob("camels_name.txt")):
        statics = pd.read_csv(table, sep=";", dtype={"gauge_id": str}).set_index("gauge_id").select_dtypes("number")
        for name, values in statics.rename(columns={"gauge_lat": "latitude", "gauge_lon": "longitude"}).items():
            np.testing.assert_allclose(ds[name], values[ds.site.values], rtol=1e-6)


def test_caravan(real_data):
    ds = caravan.read([str(real_data / "caravan")], None)
    for file in (real_data / "caravan").rglob("*.nc"):
        with xr.open_dataset(file) as plain:
            assert_same(ds, file.stem, plain.date, plain)
    assert all("units" in variable.attrs for variable in ds.values())


def test_fluxnet(real_data):
    frame = pd.read_csv(next((real_data / "fluxnet").glob("*DE-Hai*")), na_values=[-9999])
    ds = fluxnet.read([str(real_data / "fluxnet")], None, sites=["DE-Hai", "AT-Neu"])
    assert_same(ds, "DE-Hai", pd.to_datetime(frame.pop("TIMESTAMP").astype(str)), frame)


def test_ett(real_data):
    frame = pd.read_csv(real_data / "ett" / "ETTh1.csv")
    assert_same(ett.read([str(real_data / "ett")], None), "ETTh1", pd.to_datetime(frame.pop("date")), frame)
