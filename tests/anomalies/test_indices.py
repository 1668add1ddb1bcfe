"""Means over boxes, as targets, inputs and forcings."""

import numpy as np
import pytest

import hybridcast
from hybridcast.core.boxes import BOXES, Box, known_box
from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.indices import smoothed
from tests.anomalies.climates import area_mean, ocean
from tests.running import read_forecast, saved, succeed

MAPS, _ = ocean(steps=96)
ACROSS_180 = {"latitude": [-35, 5], "longitude": [130, -130]}


def test_boxes_are_known_by_their_usual_spellings():
    assert [known_box(name) for name in ("Niño3.4", "NINO1+2", "globe", "sst")] == ["nino34", "nino12", "global", None]
    assert str(BOXES["nino4"]) == "5°S–5°N, 160°E–150°W"


@pytest.mark.parametrize("west, east", [(-20, 10), (340, 10), (340, 370)])
def test_a_box_crosses_the_meridian_in_either_convention(west, east):
    longitudes = np.array([-21, -20, 339, 350, 0, 10, 11, 180])
    inside = Box(-5, 5, west, east).contains(np.zeros(8), longitudes)
    assert longitudes[inside].tolist() == [-20, 350, 0, 10]


@pytest.mark.parametrize("role", ["data.targets=[box]", "data.forcings=[box]"])
@pytest.mark.parametrize("shift", [0, 180])
def test_an_index_is_weighted_by_area_and_leaves_out_the_land(role, shift):
    maps = MAPS.assign_coords(longitude=(MAPS["longitude"] + shift) % 360 - shift).sortby("longitude")
    found = hybridcast.read(maps, role, {"data.indices.box": ACROSS_180})["box"]
    expected = area_mean(MAPS["sst"].sel(latitude=[-30, -4, 4], longitude=[135, 180, 225]))
    np.testing.assert_allclose(found.max([dim for dim in found.dims if dim != "time"]), expected, rtol=1e-6)


def test_centred_smoothing_follows_a_line_to_its_ends_and_trailing_sees_no_future():
    axis, steps = TimeAxis("standard", DAY), np.delete(np.arange(30), 12)
    line = 2.0 * steps
    np.testing.assert_allclose(smoothed(line, steps * DAY, axis, 9 * DAY, centred=True), line, atol=1e-4)
    zigzag = smoothed((-1.0) ** steps, steps * DAY, axis, 9 * DAY, centred=True)
    assert np.abs(zigzag[4:8]).max() < 0.05
    trailing = smoothed(line, steps * DAY, axis, 3 * DAY, centred=False)
    assert steps[np.isnan(trailing)].tolist() == [0, 1, 13, 14]
    np.testing.assert_allclose(trailing[2:12], line[2:12] - 2)


def test_a_smoothed_input_knows_nothing_of_later_maps():
    later = MAPS.copy(deep=True)
    later["sst"][50:] += 1000
    first, second = (
        hybridcast.read(each, "data.inputs=[global]", "data.indices.global.smooth=1year")["global"]
        for each in (MAPS, later)
    )
    np.testing.assert_array_equal(first[:50], second[:50])
    assert np.isfinite(first[11:]).all()


def test_a_forcing_that_is_a_mean_of_the_target_is_announced(here):
    saved(MAPS, "sst.nc")
    line = "model=linear data=grid data.path=sst.nc data.forcings=[global] data.horizon=1 report=false"
    assert "is told a part of its answer" in " ".join(succeed(f"train {line} hydra.run.dir=run").out.split())
    succeed("predict checkpoint=run data.path=sst.nc starts=1985-01 output=next.nc")
    assert (
        "The forcing global is the mean of sst over the globe" in read_forecast("next.nc").attrs["prescribed_indices"]
    )


@pytest.mark.parametrize(
    "settings, message",
    [
        (["data.targets=[sst,nino34]"], "beside maps"),
        (["data.indices=[nino43]"], "Did you mean nino4"),
        (["data.forcings=[atl3]"], "holds no centre of a cell"),
        (["data.targets=[nino34]", "data.indices.nino34.variable=ssst"], "Did you mean sst"),
    ],
)
def test_a_faulty_index_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        hybridcast.read(MAPS, *settings)


def test_files_of_one_month_each_are_joined_across_calendars(here):
    for month in range(4):
        one = MAPS.isel(time=[month]).assign_coords(time=[0.0])
        calendar, day = ("360_day", "01") if month < 2 else ("gregorian", "15")
        one["time"].attrs = {"units": f"days since 1980-0{month + 1}-{day}", "calendar": calendar}
        saved(one, f"sst.{month}.nc")
    found = hybridcast.read("sst.*.nc", "data=grid")
    np.testing.assert_array_equal(found["time"], MAPS["time"][:4])
    np.testing.assert_array_equal(found["sst"], MAPS["sst"][:4])
