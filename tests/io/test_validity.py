"""Valid ranges and flags, in maps and at stations."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.data_settings import DataSettings
from hybridcast.data.sources import Source
from hybridcast.io.maps.tidy import grid
from hybridcast.io.sites import series

MEASURED = np.arange(20, 80)
HUNDREDTHS = {"scale_factor": np.float32(0.01)}


def write(path, code, dtype, attrs, measured=MEASURED, maps=True):
    """Store the numbers as they are, with `code` in the place of the first."""
    sizes = {"time": 5, "lat": 3, "lon": 4} if maps else {"station": 1, "time": 60}
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, size)
            file.createVariable(dim, "f8", (dim,))[:] = np.arange(size)
        file["time"].units = "days since 2021-01-01"
        variable = file.createVariable("ice", dtype, tuple(sizes), fill_value=False)
        variable.set_auto_maskandscale(False)
        variable[:] = np.array([code, *measured[1:]]).astype(dtype).reshape(variable.shape)
        variable.setncatts(attrs)
    return [str(path)]


@pytest.mark.filterwarnings("ignore:.*cannot be safely cast")
@pytest.mark.parametrize("maps", [True, False])
@pytest.mark.parametrize(
    ("code", "dtype", "attrs"),
    [
        (-3000, "i2", HUNDREDTHS | {"valid_range": np.int16([-2000, 79])}),
        (-30, "i2", HUNDREDTHS | {"valid_range": np.float32([0.21, 0.79])}),  # Unpacked, as NCEP gives it.
        (-30, "i2", HUNDREDTHS | {"valid_range": np.float32([0, 10000])}),  # Packed, though it is of floats.
        (-30, "i2", HUNDREDTHS | {"valid_range": np.int16([0, 1]), "add_offset": np.float32(0)}),
        (250, "u1", HUNDREDTHS | {"valid_range": "0, 200", "add_offset": np.float32(273)}),
        (80, "i2", {"scale_factor": -0.01, "valid_max": np.int16(79)}),
        (20.9, "f4", {"valid_min": 21.0}),
        (251, "u1", HUNDREDTHS | {"flag_values": np.uint8([251, 252]), "units": "1"}),
        (-5, "i1", HUNDREDTHS | {"flag_values": np.int8([-5, -4]), "_Unsigned": "true"}),
        (-5, "i1", {"valid_range": np.int8([0, -6]), "_Unsigned": "true"}),
        (250, "u1", {"flag_values": np.uint8([250])}),
        (-8, "f4", {"flag_values": np.float32([-8]), "units": "mm"}),
    ],
)
def test_only_what_the_attributes_rule_out_is_missing(tmp_path, code, dtype, attrs, maps):
    read = grid if maps else series.read
    values = read(write(tmp_path / "a.nc", code, dtype, attrs, maps=maps), ["ice"])["ice"].values.ravel()
    assert np.isnan(values[0])
    np.testing.assert_allclose(
        values[1:], MEASURED[1:] * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0), 1e-6
    )


@pytest.mark.parametrize("classes", [[0, 1, 2], [11, 21, 41]])
def test_the_flags_of_a_map_of_classes_are_its_values(tmp_path, classes):
    path = write(tmp_path / "a.nc", classes[0], "u1", {"flag_values": np.uint8(classes)}, np.resize(classes, 60))
    assert np.unique(grid(path, None)["ice"]).tolist() == classes


def test_a_map_that_is_mostly_codes_loses_them(tmp_path):
    path = write(tmp_path / "a.nc", 254, "u1", {"valid_max": np.uint8(100)}, np.where(MEASURED < 70, 254, MEASURED))
    assert grid(path, None)["ice"].count() == 10


def test_a_range_from_before_a_conversion_is_not_applied(tmp_path, caplog):
    path = write(tmp_path / "a.nc", 20, "f4", {"valid_range": np.float32([185, 350])})
    assert grid(path, None)["ice"].notnull().all()
    assert "out of date" in caplog.text


@pytest.mark.parametrize("decoded", [True, False])
def test_an_opened_dataset_is_masked_as_its_file_is(tmp_path, decoded):
    (path,) = write(tmp_path / "a.nc", 251, "u1", HUNDREDTHS | {"valid_range": np.uint8([0, 100])})
    with xr.open_dataset(path, mask_and_scale=decoded) as dataset:
        xr.testing.assert_allclose(hybridcast.read(dataset), hybridcast.read(path))
        assert dataset["ice"].notnull().all()


@pytest.mark.parametrize("maps", [True, False])
def test_an_older_checkpoints_settings_read_the_values_that_it_was_trained_on(tmp_path, maps):
    path = write(tmp_path / "a.nc", 251, "u1", {"valid_max": np.uint8(100)}, maps=maps)
    stored = DataSettings(source="grid" if maps else "series", path=path, history=1, horizon=1)
    assert Source(stored).read(["ice"])["ice"].max() == 251
    assert hybridcast.read(path)["ice"].max() == 79
