"""Properties of resampling, on series that are drawn from seeds."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.periods import as_maps, read, station, table

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.parametrize("seed", range(6))]
ZONES = ("America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Australia/Adelaide", "Pacific/Honolulu", "UTC")


class Weather:
    """Twenty whole days of rain and temperature, across a change of the clocks."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.step = pd.Timedelta(random.choice(["30min", "1h", "3h"]))
        first = pd.Timestamp(random.choice(["2021-03-10", "2021-03-25", "2021-10-25"]))
        self.starts = pd.date_range(first, first + pd.Timedelta("20D"), freq=self.step, inclusive="left")
        self.rain = random.gamma(0.3, 2, len(self.starts)).round(1)
        self.air = random.normal(10, 5, len(self.starts)).round(1)

    def parts(self):
        """Yield the rows of three files, each of several rows."""
        cuts = 5 * np.sort(self.random.choice(np.arange(1, len(self.starts) // 5), 2, replace=False))
        return np.split(np.arange(len(self.starts)), cuts)

    def assert_daily(self, data):
        for name, expected in (("rain", self.rain.reshape(20, -1).sum(1)), ("air", self.air.reshape(20, -1).mean(1))):
            np.testing.assert_allclose(data[name].transpose("time", ...).values.reshape(20, -1)[:, 0], expected, 1e-5)
        late = pd.Timedelta("0D" if "site" in data.dims else "1D")  # On maps a step ends at its time.
        assert data.time.to_index().equals(self.starts.normalize().unique() + late)


def test_totals_are_conserved(seed):
    weather = Weather(seed)
    data = station(weather.starts, rain=(weather.rain, {"units": "mm"}))
    for step in ("6h", "1D"):
        for each in (data, as_maps(data)):
            total = read(each, step=step, stamp="start").rain.sum("time").values.flat[0]
            assert total == pytest.approx(weather.rain.sum(), rel=1e-5)


def test_what_a_total_lacks_is_counted_in_the_notice(seed, caplog):
    weather = Weather(seed)
    kept = weather.random.random(len(weather.starts)) > 0.02
    total = int(read(table(weather.starts[kept], rain=1.0), step="1D").rain.sum())
    assert f"leaves out {kept.sum() - total} values of rain" in caplog.text


def test_no_zone_changes_a_day(seed):
    weather = Weather(seed)
    local = weather.starts.tz_localize("UTC").tz_convert(ZONES[seed])
    values = {"rain (mm)": weather.rain, "air": weather.air}
    weather.assert_daily(read(table(local, **values), step="1D"))
    weather.assert_daily(read(table(local.tz_localize(None), **values), step="1D", timezone=ZONES[seed]))
    weather.assert_daily(read(table(local.tz_localize(None), tz=local.strftime("%Z"), **values), step="1D"))


def test_no_stamps_of_tables_change_a_day(seed):
    weather = Weather(seed)
    for number, rows in enumerate(weather.parts()):
        edge = ("START", "END")[(seed + number) % 2]
        times = (weather.starts + weather.step * int(edge == "END")).strftime("%Y%m%d%H%M")
        columns = {"site": "a", f"TIMESTAMP_{edge}": times, "rain (mm)": weather.rain, "air": weather.air}
        pd.DataFrame(columns).iloc[rows].to_csv(f"{number}.csv", index=False)
    weather.assert_daily(read(["0.csv", "1.csv", "2.csv"], step="1D"))
    for stamp, share in {"start": 0, "middle": 0.5, "end": 1}.items():
        path = table(weather.starts + share * weather.step, rain=weather.rain, air=weather.air)
        weather.assert_daily(read(path, step="1D", stamp=stamp))


@pytest.mark.parametrize("source", ["grid", "series"])
def test_no_stamps_within_bounds_and_no_split_change_a_day(seed, source):
    weather = Weather(seed)
    described = {
        "rain": (weather.rain, {"cell_methods": "time: sum"}),
        "air": (weather.air, {"cell_methods": "time: mean"}),
    }
    for rows, share in zip(weather.parts(), weather.random.permutation([0, 0.5, 1]), strict=True):
        data = station(weather.starts + share * weather.step, **described)
        data = as_maps(data) if source == "grid" else data.assign_coords(site="a")
        data["bounds"] = xr.Variable(("time", "nv"), np.stack([weather.starts, weather.starts + weather.step], axis=1))
        data["time"].attrs["bounds"] = "bounds"
        encoding = {"units": "days since 1900-01-01", "dtype": weather.random.choice(["float32", "float64"])}
        data.isel(time=rows).to_netcdf(f"{share}.nc", encoding={"time": encoding, "bounds": dict(encoding)})
    weather.assert_daily(read(".", source=source, step="1D"))
