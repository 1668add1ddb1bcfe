import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hybridcast.core.errors import UserError
from hybridcast.core.units import same_units
from hybridcast.io.maps import joining, pieces
from hybridcast.io.maps.tidy import grid, tidy_maps

HOUR = np.timedelta64(1, "h")


def test_names_come_back_as_they_were_asked(weather):
    tidy = tidy_maps([weather()], ["geopotential_850", "2m_temperature", "z", "nothing"])
    assert {name: array.attrs.get("family") for name, array in tidy.items()} == {
        "geopotential_850": "geopotential",
        "2m_temperature": None,
        "z_500": "z",
        "z_850": "z",
    }
    assert (
        tidy.attrs["available"] == tidy_maps([weather()], ["nothing"]).attrs["available"] == ["t2m", "z_500", "z_850"]
    )


def test_a_scalar_pressure_names_only_the_variables_that_lie_on_it(weather):
    dataset = weather().sel(level=500).assign_coords(height=((), 2.0, {"units": "m"}))
    assert list(tidy_maps([dataset])) == ["t2m", "z_500"]


def test_files_split_by_depth(weather):
    parts = [weather(depth).t2m.rename("theta").to_dataset().assign_coords(depth=depth) for depth in (5, 15)]
    assert list(tidy_maps(parts)) == ["theta_5", "theta_15"]
    assert list(tidy_maps(parts[:1])) == ["theta"]
    assert list(tidy_maps(parts[:1], ["theta_5"])) == ["theta_5"]


def test_unasked_variables_do_no_harm(weather):
    others = [weather(latitude=(1.0, 2)).rename(t2m="a", z="b"), weather()[["z"]].expand_dims(number=3)]
    assert list(tidy_maps([weather()[["t2m"]], *others], ["t2m"])) == ["t2m"]


def test_members_need_a_selection_as_a_dimension_or_as_files(weather):
    members = [weather(number).assign_coords(number=number) for number in range(3)]
    for datasets in ([xr.concat(members, "number")], members):
        with pytest.raises(UserError, match=r"data\.select\.number=0"):
            tidy_maps(datasets)
        assert_array_equal(tidy_maps(datasets, select={"number": 2}).t2m, members[2].t2m)
        with pytest.raises(UserError, match="number is 0, 1, 2"):
            tidy_maps(datasets, select={"number": 7})
        with pytest.raises(UserError, match="Did you mean number"):
            tidy_maps(datasets, select={"numbr": 0})


def test_forecast_steps_give_valid_times(weather):
    runs = xr.concat([weather(seed)[["t2m"]] for seed in (0, 1)], "step").assign_coords(step=[0 * HOUR, 3 * HOUR])
    with pytest.raises(UserError, match=r"data\.select\.step=0h"):
        tidy_maps([runs])
    for step in (3, "3h"):
        tidy = tidy_maps([runs], select={"step": step})
        assert_array_equal(tidy.time, runs.time + 3 * HOUR)
        assert_array_equal(tidy.t2m, runs.t2m[1])
    joined = tidy_maps([runs], select={"step": "all"})
    assert_array_equal(joined.t2m[1::2], runs.t2m[1])
    runs.t2m.attrs["GRIB_stepType"] = "accum"
    assert_array_equal(tidy_maps([runs]).t2m, joined.t2m)


def test_the_halves_of_expver_fill_each_other(weather):
    whole = weather()
    early = whole.time < whole.time[4]
    halves = xr.concat([whole.where(early), whole.where(~early)], "expver").assign_coords(expver=[1, 5])
    assert_array_equal(tidy_maps([halves]).t2m, whole.t2m)


def test_differently_packed_files_keep_their_values_and_may_overlap(tmp_path, weather):
    whole = weather()[["t2m"]]
    for name, steps, scale in (("a", slice(4), 0.01), ("b", slice(3, None), 0.037)):
        packing = {"dtype": "int16", "scale_factor": scale, "add_offset": 280.0, "_FillValue": -32767}
        whole.isel(time=steps).to_netcdf(tmp_path / f"{name}.nc", encoding={"t2m": packing})
    tidy = grid([str(tmp_path)], None)
    assert_array_equal(tidy.t2m[4:], xr.load_dataset(tmp_path / "b.nc").t2m[1:].astype("f4"))
    assert not tidy.t2m.encoding
    undecoded = xr.load_dataset(tmp_path / "a.nc", decode_cf=False)
    assert_allclose(tidy_maps([undecoded]).t2m, whole.t2m[:4], atol=0.006)


def test_overlaps_that_disagree_are_refused_wherever_they_do(weather):
    with pytest.raises(UserError, match="t2m has two maps at 2000-01-01T00"):
        tidy_maps([weather(0), weather(1)])
    with pytest.raises(UserError, match="two maps"):
        tidy_maps([xr.concat([weather(0), weather(1)], "time")])
    late = weather()
    late.t2m[4, 1, 1] += 0.5
    with pytest.raises(UserError, match="2000-01-02T00"):
        tidy_maps([weather(), late]).load()


def test_other_grids_units_and_calendars_are_refused(weather):
    first, second = weather().isel(time=[0, 1]), weather().isel(time=[2, 3])
    for other, message in (
        (second.assign_coords(lat=second.lat + 0.5), "grids differ"),
        (second.assign(t2m=second.t2m.assign_attrs(units="degC")), "t2m has different units: K in .*, degC in"),
        (second.convert_calendar("noleap"), "noleap"),
    ):
        with pytest.raises(UserError, match=message):
            tidy_maps([first, other])


def test_units_are_compared_by_meaning():
    assert same_units("m s**-1", "m/s") and same_units("kg kg-1", "1") and same_units("Kelvin", "K")
    assert not any(same_units(*pair) for pair in [("Pa", "hPa"), ("m", "mm"), ("1e-3", "1"), ("g/kg", "kg/kg")])


def test_time_is_the_union_and_an_invariant_is_static(weather):
    whole = weather()
    mask = whole.t2m[:1].rename("lsm").assign_coords(time=[np.datetime64("1979-01-01", "ns")]).to_dataset()
    tidy = tidy_maps([whole[["t2m"]].isel(time=[5, 0, 1]), whole[["z"]].isel(time=[1, 2]), mask])
    assert_array_equal(tidy.time, whole.time[[0, 1, 2, 5]])
    assert tidy.t2m.isnull().all(("y", "x")).values.tolist() == [False, False, True, False]
    assert tidy.lsm.dims == ("y", "x")
    assert "time" not in tidy_maps([mask.isel(time=0, drop=True)]).dims


def test_a_model_calendar_with_bounds(tmp_path, weather):
    dataset = weather().assign_coords(time=xr.date_range("2000-02-28", periods=6, calendar="360_day"))
    dataset["lat_bnds"] = (("lat", "bnds"), np.zeros((4, 2)))
    dataset.isel(time=[3, 4, 5]).to_netcdf(tmp_path / "a.nc")
    dataset.isel(time=[0, 1, 2]).to_netcdf(tmp_path / "b.nc")
    tidy = grid([str(tmp_path)], None)
    assert_array_equal(tidy.time, dataset.time)
    assert_array_equal(tidy.t2m, dataset.t2m)


def test_dates_as_numbers_or_not_at_all(weather):
    monthly = weather(steps=2).assign_coords(time=[20200101, 20200201]).rename(time="date")
    assert tidy_maps([monthly]).time.dt.month.values.tolist() == [1, 2]
    with pytest.raises(UserError, match="time holds no dates"):
        tidy_maps([weather().drop_vars("time")])


def test_cells_that_were_never_written_are_missing(weather):
    dataset = weather()
    dataset.t2m[0, 0, 0] = 9.96921e36
    assert tidy_maps([dataset]).t2m.isnull().sum() == 1


def test_stations_are_not_maps():
    sites = xr.Dataset({"q": (("time", "id"), np.ones((3, 2)))}, {"lat": ("id", [1, 2]), "lon": ("id", [3, 4])})
    with pytest.raises(UserError, match="no maps"):
        tidy_maps([sites])


@pytest.mark.parametrize("slab_bytes", [0, 2**20])
def test_long_time_chunks_are_read_once(tmp_path, weather, monkeypatch, slab_bytes):
    dataset = weather(steps=120)[["t2m"]]
    dataset.to_zarr(tmp_path / "a.zarr", encoding={"t2m": {"chunks": (50, 3, 4)}}, consolidated=False)
    monkeypatch.setattr(joining, "CHUNK_STEPS", 4)
    monkeypatch.setattr(joining, "SLAB_BYTES", slab_bytes)
    monkeypatch.setattr(joining, "TILE_BYTES", 1)
    reads, read = [], pieces.Piece.read
    monkeypatch.setattr(pieces.Piece, "read", lambda *arguments: reads.append(1) or read(*arguments))
    tidy = grid([str(tmp_path)], None, region={"latitude": [-10, 50]})
    blocks = [tidy.t2m[start : start + 12].compute(scheduler="synchronous") for start in range(0, 120, 12)]
    assert_array_equal(np.concatenate(blocks), dataset.t2m[:, 1:])
    assert len(reads) == 3 * 2 * 2
