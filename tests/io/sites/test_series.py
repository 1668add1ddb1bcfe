import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.sites import series
from hybridcast.io.sites.stations import tidy_sites
from hybridcast.io.synthetic.sites import catchments_file, simulate_catchments

DAYS = pd.date_range("2020-01-01", periods=4)
NAMES = ["flow", "rain"]


def random_frame(rng):
    """Sites of unequal length, with absent rows and missing values."""
    step = rng.choice(["30min", "6h", "D"])
    times = pd.date_range("2019-12-28", periods=30, freq=step)
    frames = []
    for site in rng.choice(["007", "01013500", "DE-Hai", "Río 2"], rng.integers(1, 4), replace=False):
        own = np.delete(times[rng.integers(0, 4) : rng.integers(20, 30)], rng.integers(5, 15))
        values = rng.normal(0, 500, (len(own), 2)).round(2)
        values[rng.integers(1, len(own) - 1), rng.integers(2)] = np.nan
        frames.append(pd.DataFrame(values, columns=NAMES).assign(site=str(site), time=own))
    return pd.concat(frames, ignore_index=True)


def write_text(frame, file, rng):
    time = frame.pop("time").dt
    spellings = [
        {"Date": "%Y-%m-%d %H:%M:%S"},
        {"TIMESTAMP": "%Y%m%d%H%M"},
        {"date": "%d.%m.%Y", "time": "%H:%M"},
        {"when": "%m/%d/%Y %I:%M %p"},
        {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "min": "%M"},
        {"YEAR": "%Y", "DOY": "%j", "HHMM": "%H%M"},
    ]
    frame = frame[rng.permutation(frame.columns)].rename(columns={"rain": rng.choice(["rain", " RAIN", "Rain [mm]"])})
    stamps = pd.DataFrame({name: time.strftime(layout) for name, layout in spellings[rng.integers(6)].items()})
    frame = pd.concat([stamps, frame][:: rng.choice([1, -1])], axis=1)
    frame = pd.concat([frame, frame.head(rng.integers(3))]).sample(frac=1, random_state=rng)
    delimiter = rng.choice([",", ";", "\t", "|", " "])
    text = frame.to_csv(
        sep=delimiter,
        index=False,
        decimal=rng.choice([".", ","]) if delimiter in ";\t" else ".",
        na_rep=rng.choice(["NA", "-9999", "-999", "NaN" if delimiter == " " else ""]),
        lineterminator="\n",
    )
    text = rng.choice(["", "\ufeff", "# a comment, with 2 parts\n", "Measurements\n\n"]) + text + rng.choice(["", "\n"])
    file.with_name(file.name + ".csv").write_bytes(text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode())


def write(frame, file, kind, rng):
    if kind == "text":
        return write_text(frame.copy(), file, rng)
    if kind == "parquet":
        return (frame.set_index("time") if rng.integers(2) else frame).to_parquet(f"{file}.parquet")
    ds = frame.set_index([name for name in ("site", "time") if name in frame]).to_xarray()
    ds = ds.transpose(*rng.permutation(list(ds.dims))).isel(time=slice(None, None, rng.choice([1, -1])))
    if "site" in frame:
        ds = ds.assign(code=("site", ds.site.values.astype(object), {"cf_role": "timeseries_id"})).drop_vars("site")
    else:
        ds = ds.expand_dims(y=[50.0], x=[8.0])
    return ds.to_netcdf(f"{file}.nc") if kind == "netcdf" else ds.to_zarr(f"{file}.zarr", zarr_format=2)


@pytest.mark.parametrize("seed", range(60))
def test_any_layout_gives_the_same_arrays(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng)
    kind = rng.choice(["text", "parquet", "netcdf", "zarr"], p=[0.7, 0.1, 0.1, 0.1])
    if rng.integers(2):
        write(frame, tmp_path / "all", kind, rng)
    else:
        for site, rows in frame.groupby("site"):
            write(rows.drop(columns="site"), tmp_path / site, kind, rng)
    expected = frame.assign(row=1).set_index(["site", "time"]).sort_index().to_xarray().sortby(["site", "time"])
    ds = series.read([str(tmp_path)], NAMES)
    assert ds.site.values.tolist() == expected.site.values.tolist()
    np.testing.assert_array_equal(ds.time, expected.time)
    for name in NAMES:
        assert ds[name].dtype == np.float32
        np.testing.assert_array_equal(ds[name], expected[name].astype(np.float32))
    if kind in ("text", "parquet"):
        np.testing.assert_array_equal(ds.recorded, expected.row.notnull())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "01013500.csv").write_text("date,Flow (cfs),rain\n2020-01-01,1,2\n2020-01-02,,\n")
    (tmp_path / "0202.csv").write_text("date,rain\n2020-01-02,3\n2020-01-04,4\n")
    (tmp_path / "README.txt").write_text("Two gauges.")
    return tmp_path


def test_a_site_may_lack_a_column(folder):
    ds = series.read([str(folder)], NAMES)
    np.testing.assert_array_equal(ds.flow, [[1, np.nan, np.nan], [np.nan] * 3])
    assert ds.recorded.values.tolist() == [[True, True, False], [False, True, True]]
    assert ds.attrs == {"available": ["Flow", "rain"], "simulated": False}


def test_statics_bind_by_id(folder):
    (folder / "about.csv").write_text("name,gauge_id,area [km2],lat\nLow,202,NA,NA\nFar,9,bad,0\nHigh,1013500,7.5,46\n")
    ds = series.read([str(folder)], ["rain", "area", "latitude"], attributes=str(folder / "about.csv"))
    assert ds.site.values.tolist() == ["01013500", "0202"]
    np.testing.assert_array_equal([ds.area, ds.latitude], [[7.5, np.nan], [46, np.nan]])
    assert ds.area.units == "km2"


def test_statics_of_other_sites_are_refused(folder):
    (folder / "about.csv").write_text("site,area\nx,1\n")
    with pytest.raises(UserError, match="none of the sites"):
        series.read([str(folder)], ["area"], attributes=str(folder / "about.csv"))


def test_only_chosen_sites_are_read(folder):
    (folder / "broken.csv").write_bytes(b"\xff\xfe")
    (folder / "ids.txt").write_text("# northern\n01013500\n")
    for sites in (["01013500"], "01013500", str(folder / "ids.txt")):
        assert series.read([str(folder)], NAMES, sites=sites).site.values.tolist() == ["01013500"]


def test_sites_are_chosen_from_a_long_table(tmp_path):
    (tmp_path / "all.csv").write_text("river,date,flow\n01,01/02/2020,1\n02,13/02/2020,bad\n")
    ds = series.read([str(tmp_path)], NAMES, sites=["01"], site_column="river")
    assert (ds.site.item(), ds.time.dt.month.item(), ds.flow.item()) == ("01", 2, 1)


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (["1013500"], "Did you mean 01013500"),
        ([268096], "quotes"),
        (130, "quotes"),
        ([], "no site"),
        ("x.txt", "x.txt"),
    ],
)
def test_wrong_sites_are_refused(folder, sites, message):
    with pytest.raises(UserError, match=message):
        series.read([str(folder)], NAMES, sites=sites)


def test_units_must_agree(folder):
    (folder / "0303.csv").write_text("date,flow (m3/s)\n2020-01-02,3\n")
    with pytest.raises(UserError, match=r"ft3 s-1 in .*01013500.csv, m3 s-1 in .*0303.csv"):
        series.read([str(folder)], NAMES)
    assert list(series.read([str(folder)], ["rain"])) == ["rain"]


def stations(**variables):
    flow = [[np.nan, 1, np.nan, 2], [3, 4, np.nan, np.nan]]
    return xr.Dataset({"flow": (("station", "time"), flow), **variables}, {"station": ["b", "a"], "time": DAYS})


def test_padding_is_not_recorded_and_tidying_twice_changes_nothing():
    ds = tidy_sites([stations(lat=("station", [50.0, 40.0]))])
    assert ds.recorded.values.tolist() == [[True, True, False, False], [False, True, True, True]]
    assert ds.latitude.values.tolist() == [40, 50]
    xr.testing.assert_identical(tidy_sites([ds]), ds)


def test_datasets_join_by_site_time_and_variable():
    whole = stations(area=("station", [1.0, 2.0]))
    parts = [
        whole[["flow"]].sel(station="b"),
        whole[["area"]],
        *(whole.flow[1:, n : n + 3].to_dataset() for n in (0, 1)),
    ]
    xr.testing.assert_equal(tidy_sites(parts), tidy_sites([whole]))


def test_a_dataset_needs_no_sites():
    ds = tidy_sites([xr.Dataset({"flow": ("date", [1, 2, 3, 4]), "area": 5}, {"date": DAYS})])
    assert (ds.site.item(), ds.flow.shape, ds.area.dims) == ("site", (1, 4), ("site",))


@pytest.mark.parametrize("layout", ["contiguous", "indexed", "incomplete", "rows"])
def test_ragged_arrays(layout):
    ids = {"name": ("station", [b"a", b"b"], {"cf_role": "timeseries_id"})}
    samples = {"flow": ("obs", [1.0, 2.0, 3.0]), "time": ("obs", DAYS[[0, 1, 1]])}
    grid = ("station", "obs")
    times = np.array([DAYS[:2], [DAYS[1], "NaT"]], "datetime64[ns]")
    variables = {
        "contiguous": samples | ids | {"count": ("station", [2, 1], {"sample_dimension": "obs"})},
        "indexed": samples | ids | {"index": ("obs", [0, 0, 1], {"instance_dimension": "station"})},
        "incomplete": ids | {"flow": (grid, [[1, 2], [3, np.nan]]), "time": (grid, times)},
        "rows": samples | {"site": ("obs", ["a", "a", "b"])},
    }
    ds = tidy_sites([xr.Dataset(variables[layout])])
    assert (list(ds), ds.site.values.tolist()) == (["flow"], ["a", "b"])
    np.testing.assert_array_equal(ds.flow, [[1, 2], [np.nan, 3]])


def test_a_dimension_left_over_needs_a_selection():
    ds = stations(soil=(("station", "time", "depth"), np.arange(16).reshape(2, 4, 2))).assign_coords(depth=[5.0, 20.0])
    with pytest.raises(UserError, match=r"data.select.depth=5"):
        tidy_sites([ds], ["soil"])
    assert tidy_sites([ds], ["soil"], select={"depth": 20}, sites=["b"]).soil.values.tolist() == [[1, 3, 5, 7]]
    assert list(tidy_sites([ds])) == ["flow"]


def test_an_axis_of_unusual_name_can_be_named_as_the_sites():
    ds = stations().assign_coords(station=[7, 3]).rename(station="nhru")
    with pytest.raises(UserError, match="site_column=nhru"):
        tidy_sites([ds])
    assert tidy_sites([ds], site_column="nhru").site.values.tolist() == ["3", "7"]


def test_model_calendars_are_kept_and_not_mixed():
    time = xr.date_range("2001-02-28", periods=4, calendar="360_day")
    ds = stations().assign_coords(time=time)
    assert tidy_sites([ds]).time.values.tolist() == time.tolist()
    with pytest.raises(UserError, match="different calendars"):
        tidy_sites([ds, stations()])


def test_the_demo_is_seeded_and_says_that_it_is_simulated():
    ds = series.read([str(catchments_file())], None)
    assert ds.attrs["simulated"] is True
    np.testing.assert_array_equal(ds.discharge, simulate_catchments().discharge)
    years = ds.recorded.sum("time") / 365.25
    assert (round(years.min().item()), round(years.max().item())) == (8, 12)
    assert 0 < (ds.discharge.isnull() & ds.recorded).mean() < 0.02
    assert (ds.discharge.mean("time") < ds.prcp.mean("time")).all()
