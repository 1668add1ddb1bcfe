"""Whatever the layout, the same tidy arrays; and from those, the same layout again."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.maps.restore import restore_layout
from hybridcast.io.maps.tidy import grid, tidy_maps


def scrambled(dataset, random):
    def coin():
        return random.random() < 0.5

    def pick(*choices):
        return choices[random.integers(len(choices))]

    west = pick(0, -180)
    dataset = dataset.assign_coords(lon=(dataset.lon - west) % 360 + west)
    dataset = dataset.sortby("lon") if coin() else dataset
    dataset = dataset.isel({dim: slice(None, None, pick(1, -1)) for dim in dataset.dims})
    dataset = dataset.transpose(*random.permutation(list(dataset.dims)).tolist())
    if coin():
        dataset = dataset.assign_coords(level=("level", dataset.level.values * 100.0, {"units": "Pa"}))
    dataset.lat.attrs, dataset.lon.attrs = {"units": "degrees_north"}, {"standard_name": "longitude"}
    y, x = pick(("lat", "lon"), ("latitude", "longitude"), ("Y", "X"), ("first", "second"))
    return dataset.rename(
        lat=y,
        lon=x,
        time=pick("time", "valid_time", "when"),
        level=pick("level", "plev", "aloft"),
        t2m=pick("t2m", "2m_temperature"),
        z=pick("z", "geopotential"),
    )


def write(dataset, stem, random):
    form = random.integers(4)
    if form < 2:
        dataset.to_netcdf(f"{stem}.nc", format=["NETCDF4", "NETCDF3_64BIT"][form], engine="netcdf4")
    else:
        chunks = {name: {"chunks": random.integers(2, 9, dataset[name].ndim).tolist()} for name in dataset}
        dataset.to_zarr(f"{stem}.zarr", zarr_format=int(form), consolidated=False, encoding=chunks)


def random_weather(weather, seed):
    longitude = [np.arange(0.0, 360, 45), np.arange(-20.0, 25, 7.5), np.arange(160.0, 210, 10)][seed % 3]
    return weather(seed, steps=9, longitude=longitude)


@pytest.mark.parametrize("seed", range(18))
def test_files_in_random_layouts_give_the_same_arrays(tmp_path, weather, seed):
    random = np.random.default_rng(seed)
    clean = random_weather(weather, seed)
    spans = [[slice(None)], [slice(4), slice(4, None)], [slice(3, None), slice(6)]][random.integers(3)]
    for number, span in enumerate(spans):
        part = scrambled(clean.isel(time=span), random)
        for names in [list(part)] if random.random() < 0.5 else [[name] for name in part]:
            write(part[names], tmp_path / f"{number}{names[0]}", random)
    tidy = grid([str(tmp_path)], ["t2m", "geopotential"])
    assert list(tidy) == ["t2m", "geopotential_500", "geopotential_850"]
    np.testing.assert_array_equal(tidy.t2m, clean.t2m, strict=True)
    np.testing.assert_array_equal(tidy.geopotential_850, clean.z.sel(level=850), strict=True)
    np.testing.assert_array_equal(tidy.time, clean.time)
    np.testing.assert_array_equal(tidy.latitude[:, 0], clean.lat)
    np.testing.assert_array_equal(tidy.longitude[0], clean.lon)
    assert tidy.attrs["periodic"] == (seed % 3 == 0)


@pytest.mark.parametrize("seed", range(9))
def test_restoring_undoes_tidying(tmp_path, weather, seed):
    original = scrambled(random_weather(weather, seed), np.random.default_rng(seed))
    original.to_netcdf(tmp_path / "a.nc")
    tidy = grid([str(tmp_path)], ["2m_temperature", "z"])
    restored = restore_layout(tidy.drop_vars(["y", "x", "latitude", "longitude", "area"]), tidy.isel(time=[0]))
    assert all(array.chunks for array in restored.values())
    time = next(dim for dim in original.dims if original[dim].dtype.kind == "M")
    xr.testing.assert_equal(
        restored.rename(time=time).transpose(*original.dims), original.sortby(time).transpose(*original.dims)
    )


def test_a_count_that_comes_with_each_variable_is_left_out_unless_it_is_asked_for(weather, caplog):
    files = []
    for name, stations in ("pre", 5), ("wet", 2):
        maps = weather()[["t2m"]].rename(t2m=name)
        counts = xr.ones_like(maps[name]).where(maps["time"] == maps["time"][0], stations)
        files.append(maps.assign(stn=counts, height=counts[0].drop_vars("time")))
        files[-1].encoding["source"] = f"{name}.nc"
    assert list(tidy_maps(files)) == ["pre", "height", "wet"]
    assert "stn is left out" in caplog.text
    with pytest.raises(UserError, match="stn has two maps"):
        tidy_maps(files, ["stn"]).load()
