"""Each real file through `inspect` and the `train` that it prints, against a plain pandas or xarray read."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.cache import cached_store
from hybridcast.data.sources import Source
from tests import running
from tests.commands.inspection.reading import figures, train_as_printed

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def opened(name, **where):
    def read(path):
        options = {"indexpath": ""} if path.suffix == ".grib" else {}
        array = xr.open_dataset(path, **options)[name].sel(where)
        return array.mean("expver") if "expver" in array.dims else array

    return read


def table(name, **options):
    return lambda path: pd.read_csv(path, na_values=[-9999, -999, "Eqp", "Ice"], **options)[name]


def zipped(path):
    with zipfile.ZipFile(path) as archive:
        return xr.open_dataset(archive.extract(next(name for name in archive.namelist() if "instant" in name))).sst


def joined(pattern, read):
    return lambda path: np.concatenate(
        [np.ravel(read(file)) for file in sorted(path.rglob(pattern), key=lambda f: f.name)]
    )


def era5(path):
    return xr.concat([xr.open_dataset(file).msl for file in path.glob("*.nc")], "valid_time").sortby("valid_time")


def camels_rain(file):
    return pd.read_csv(file, sep=r"\s+", skiprows=3).filter(regex="(?i)prcp")


# The path, one of its variables and a plain read of that; and whether there are enough steps to train.
CASES = [
    ("grids/cds_new_irregular_time.nc", "u10", opened("u10"), True),
    ("grids/cds_new_model_level.nc", "q", opened("q"), False),
    ("grids/cds_new_zip_named_nc.nc", "sst", zipped, True),
    ("grids/cds_old_expver_dim.nc", "v100", opened("v100"), True),
    ("grids/cds_old_packed_levels.nc", "q_850", opened("q", level=850), True),
    ("grids/era5-2mt-2019-03-uk.grib", "t2m", opened("t2m"), True),
    ("grids/era5_64x32_lon_lat_scalar_time.nc", "geopotential", opened("geopotential"), False),
    ("grids/era5_levels_members.grib", "t_850", opened("t", isobaricInhPa=850), False),
    ("grids/ersst_monthly_landmask.nc", "sst", opened("sst"), True),
    ("grids/ncep_r1_hgt.1960.nc", "hgt_1000", opened("hgt", level=1000), True),
    ("grids/weatherbench_constants_5.625deg.nc", "lsm", opened("lsm"), False),
    ("stations/AMF_*", "TA", table("TA", skiprows=2), True),
    (
        "stations/Tippecanoe*",
        "51588_00060_00003",
        table("51588_00060_00003", sep="\t", skiprows=[*range(29), 30]),
        True,
    ),
    ("stations/ahccd*", "pr", lambda path: opened("pr")(path).sortby("location"), True),
    ("stations/example_huc_eta.nc", "et", opened("et"), True),
    ("stations/open-meteo*", "temperature_2m_mean", table("temperature_2m_mean (°F)", skiprows=3), True),
    ("stations/produkt_*", "SDK", table("SDK", sep=";", skipinitialspace=True), True),
    ("era5", "msl", era5, True),
    ("era5_global", "vo_850", lambda path: opened("vo", pressure_level=850)(next(path.glob("*vo850*"))), True),
    ("camels_us", "prcp", joined("*_forcing_leap.txt", camels_rain), True),
    ("caravan", "streamflow", joined("*.nc", opened("streamflow")), True),
    ("fluxnet", "TA_F", joined("*.csv", table("TA_F")), True),
    ("ett", "OT", joined("*.csv", table("OT")), True),
]
# Scoring every start of the long records would take most of these tests' time.
FEWER_STARTS = {
    "era5": ["data.split.train=[1980,2023]", "data.split.val=2024-01", "data.split.test=2024-02"],
    "era5_global": ["data.start_hours=[0]"],
    "grids/era5-2mt-2019-03-uk.grib": ["data.start_hours=[0]"],
    "stations/ahccd*": ["data.history=8", "data.split.val=2012", "data.split.test=2013"],
    "stations/Tippecanoe*": ["data.history=8", "data.split.val=2018", "data.split.test=2019"],
    "ett": ["data.start_hours=[0]"],
}


def as_the_model_sees(plain, data):
    """Maps run south to north. The two files with uneven times are trained on at the step that was chosen for them."""
    if not isinstance(plain, xr.DataArray) or plain.ndim < 3:
        return np.ravel(plain)
    time, y, _ = plain.dims
    if data.step:
        monthly = plain.astype(float).resample({time: "MS"})
        plain = plain[plain[time].dt.hour % 6 == 0] if data.step == "6h" else monthly.mean()
    return np.ravel(plain.sortby(y))


def test_every_file_has_a_case(real_data):
    listed = {file for pattern, *_ in CASES for file in real_data.glob(pattern)}
    assert listed >= {*real_data.glob("grids/*"), *real_data.glob("stations/*")}


@pytest.mark.parametrize(("pattern", "name", "read", "trains"), CASES, ids=[case[0] for case in CASES])
def test_inspect_then_train(real_data, here, pattern, name, read, trains):
    (path,) = real_data.glob(pattern)
    if path.suffix == ".grib":
        pytest.importorskip("cfgrib")
    report, plain = running.succeed("inspect", f"data.path={path}", *FEWER_STARTS.get(pattern, ())).out, read(path)
    values = np.asarray(plain, np.float64)
    expected = [np.nanmin(values), np.nanmean(values), np.nanmax(values)]
    np.testing.assert_allclose(figures(report, name)[:3], expected, rtol=6e-4)
    assert ("hybridcast train" in report) == trains
    if not trains:
        assert "too short" in report or "no time axis" in report
        return
    train_as_printed(report, here / "run")
    data = DataSettings(**yaml.safe_load((here / "run" / "config.yaml").read_text())["data"])
    archive = cached_store(Source(data), data)
    cached = archive.values[:, archive.index.roles.varying.index(name)].ravel()
    seen = as_the_model_sees(plain, data).astype(np.float32)
    np.testing.assert_array_equal(cached[~np.isnan(cached)], seen[~np.isnan(seen)])
