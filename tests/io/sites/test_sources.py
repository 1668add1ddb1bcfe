"""The named sources, on generated files in their native layouts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.recognition import recognise
from hybridcast.io.sites import camels, caravan, ett, fluxnet


def put(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def put_forcing(root, product, gauge, prcp=1.5):
    header = "Year Mnth Day Hr\tDayl(s)\tPRCP(mm/day)\tSRAD(W/m2)\tSWE(mm)\tTmax(C)\tTmin(C)\tVp(Pa)\n"
    rows = "".join(f"2000 01 0{day} 12\t30000.00\t{prcp}\t100.00\t0.00\t8.00\t-2.00\t500.00\n" for day in (1, 2, 3))
    name = f"basin_mean_forcing/{product}/01/{gauge}_lump_{product}_forcing_leap.txt"
    put(root, name, "  45.00\n 300.00\n86400000\n" + header + rows)


@pytest.fixture
def basins(tmp_path):
    for gauge in ("00000010", "00000020"):
        put_forcing(tmp_path, "nldas", gauge)
    flows = "00000010 2000 01 01  100.00 A\n00000010 2000 01 02 -999.00 M\n00000010 2000 01 03    0.00\n"
    put(tmp_path, "usgs_streamflow/01/00000010_streamflow_qc.txt", flows)
    topo = "gauge_id;gauge_lat;gauge_lon;elev_mean\n00000020;41.125;-70.5;200\n00000010;44.125;-68.5;100\n"
    put(tmp_path, "camels_attributes_v2.0/camels_topo.txt", topo)
    return tmp_path


def test_camels(basins):
    ds = camels.read([str(basins)], ["PRCP", "tmean", "discharge", "latitude", "elev_mean"])
    np.testing.assert_array_equal(ds.time, pd.date_range("2000-01-01", periods=3))
    # 100 ft³/s is 2.83168 m³/s, and on 86.4 km² a cubic metre a second is a millimetre a day.
    np.testing.assert_allclose(ds.discharge, [[2.83168, np.nan, 0], [np.nan] * 3], rtol=1e-5)
    assert (ds.tmean == 3).all()
    assert (ds.PRCP.units, ds.elev_mean.units) == ("mm day-1", "m")
    assert (ds.latitude.values.tolist(), ds.elev_mean.values.tolist()) == ([44.125, 41.125], [100, 200])


def test_camels_without_gauges_or_attributes(basins):
    ds = camels.read([str(basins / "basin_mean_forcing")], ["prcp", "discharge", "latitude"], sites=["00000020"])
    assert (list(ds), ds.latitude.item()) == (["prcp", "latitude"], 45)
    assert "discharge" not in ds.attrs["available"]


def test_camels_names_the_line_that_is_cut_short(basins):
    with next(basins.rglob("00000010_lump*")).open("a") as file:
        file.write("2000 01 04 12\t30000.00\t1.5\n")
    with pytest.raises(UserError, match="line 8 has fewer than 11 values"):
        camels.read([str(basins)], ["prcp"])


def test_camels_products_are_not_mixed(basins):
    put_forcing(basins, "maurer", "00000010", prcp=7)
    with pytest.raises(UserError, match=r"data\.product=maurer"):
        camels.read([str(basins)], ["prcp"])
    assert (camels.read([str(basins)], ["prcp"], product="maurer").prcp == 7).all()


def test_fluxnet_resolutions_are_not_mixed(tmp_path):
    put(tmp_path, "FLX_XX-Abc_FLUXNET2015_FULLSET_DD_2000-2000_1-4.csv", "TIMESTAMP,NEE_VUT_REF\n20000101,-2\n")
    put(tmp_path, "FLX_XX-Abc_FLUXNET2015_ERAI_DD_1989-2014_1-4.csv", "TIMESTAMP,TA_ERA\n19890101,3\n")
    rows = "TIMESTAMP_START,TIMESTAMP_END,NEE_VUT_REF\n200001010000,200001010030,5\n200001010030,200001010100,-9999\n"
    put(tmp_path, "FLX_XX-Abc_FLUXNET2015_FULLSET_HH_2000-2000_1-4.csv", rows)
    with pytest.raises(UserError, match=r"data\.resolution=DD"):
        fluxnet.read([str(tmp_path)], None)
    daily, half_hourly = (fluxnet.read([str(tmp_path)], None, resolution=name) for name in ("DD", "HH"))
    assert list(daily) == list(half_hourly) == ["NEE_VUT_REF"]
    assert (daily.site.item(), daily.NEE_VUT_REF.item()) == ("XX-Abc", -2)
    assert (daily.NEE_VUT_REF.units, half_hourly.NEE_VUT_REF.units) == ("g m-2 day-1", "umol m-2 s-1")
    assert half_hourly.time.dt.minute.values.tolist() == [0, 30]


def test_fluxnet_units_follow_the_step_of_a_renamed_file(tmp_path):
    put(tmp_path, "tower.csv", "TIMESTAMP,P_F\n20000101,1\n20000102,2\n")
    assert fluxnet.read([str(tmp_path)], ["p_f"]).p_f.units == "mm day-1"


def test_caravan(tmp_path):
    put(tmp_path, "timeseries/csv/north/north_01.csv", "date,streamflow\n2000-01-01,1\n2000-01-02,2\n")
    put(tmp_path, "timeseries/csv/north/north_02.csv", "date,streamflow\n2000-01-01,0.333\n")
    put(
        tmp_path, "attributes/north/attributes_other_north.csv", "gauge_id,gauge_lat,area\nnorth_02,5,6\nnorth_01,3,4\n"
    )
    basin = xr.Dataset({"streamflow": ("date", [0.25, np.nan])}, {"date": pd.date_range("2000-01-01", periods=2)})
    basin.to_netcdf(tmp_path / "timeseries/north_02.nc")
    ds = caravan.read([str(tmp_path)], ["streamflow", "area", "latitude"])
    np.testing.assert_array_equal(ds.streamflow, [[1, 2], [0.25, np.nan]])
    assert (ds.area.values.tolist(), ds.latitude.values.tolist(), ds.streamflow.units) == ([4, 6], [3, 5], "mm day-1")


def test_ett_steps_are_not_mixed(tmp_path):
    for name in ("ETTh1", "ETTm1"):
        put(tmp_path, f"{name}.csv", "date,OT\n2016-07-01 00:00:00,1.5\n")
    with pytest.raises(UserError, match=r"data.sites=\[ETTh1\]"):
        ett.read([str(tmp_path)], None)
    assert ett.read([str(tmp_path)], None, sites=["ETTh1"]).OT.long_name == "oil temperature"


def test_camels_products_are_told_apart(basins):
    put_forcing(basins, "maurer", "00000010", prcp=7)
    ds = camels.read([str(basins)], ["prcp", "tmean_nldas", "discharge"], product=["nldas", "maurer"])
    assert list(ds) == ["prcp_nldas", "prcp_maurer", "tmean_nldas", "discharge"]
    np.testing.assert_array_equal(ds.prcp_maurer, [[7] * 3, [np.nan] * 3])
    assert (ds.prcp_nldas == 1.5).all()
    with pytest.raises(UserError, match="names daymet"):
        camels.read([str(basins)], ["prcp"], product=["nldas", "daymet"])


def test_camels_as_netcdf_reads_like_the_download(basins, tmp_path_factory):
    names = ["prcp", "tmax", "tmean", "discharge", "latitude", "elev_mean"]
    download, folder = camels.read([str(basins)], names), tmp_path_factory.mktemp("netcdf")
    plain = camels.read([str(basins)], ["prcp", "tmax", "tmin", "discharge"]).drop_vars("recorded").drop_attrs()
    plain.drop_vars("discharge").rename(site="basin").to_netcdf(folder / "forcing_nldas.nc")
    plain[["discharge"]].rename(site="basin").to_netcdf(folder / "discharge.nc")
    put(folder, "attributes.csv", "basin,gauge_lat,elev_mean\n00000020,41.125,200\n00000010,44.125,100\n")
    xr.testing.assert_identical(
        camels.read([str(folder)], names).drop_attrs(deep=False), download.drop_attrs(deep=False)
    )
    assert recognise([str(folder)]) == recognise([str(basins)]) == "camels"


def test_camels_benchmark_basins(basins):
    assert camels.read([str(basins)], ["prcp"], sites="benchmark").sizes["site"] == 2
    for gauge in ("01013500", "01022500"):  # The first is larger than 2,000 km².
        put_forcing(basins, "nldas", gauge)
    assert camels.read([str(basins)], ["prcp"], sites="benchmark").site.item() == "01022500"
