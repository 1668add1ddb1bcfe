"""A hybrid model saves its states, and goes on from them. All data is made up."""

from itertools import pairwise
from pathlib import Path

import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from tests.running import refusal, saved, succeed
from tests.tasks.hybrid.basins import HBV, basins, model

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-2"
Q10 = "physics=q10 physics.variables.respiration=discharge physics.units.respiration=umol/m2/s physics.predictors=[pet]"
ENDS = [0, 150, 151, 200]


def steps(first, end):
    return basins().isel(time=slice(first, end))


def assert_same(pieces, whole, dimension):
    joined = xr.concat(pieces, dimension, data_vars="minimal", coords="minimal", compat="override")
    xr.testing.assert_allclose(joined, whole, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "line", [HBV, f"{HBV} model.network.kind=lstm model.members=2", f"{Q10} model.network.kind=lstm model.members=2"]
)
def test_a_simulation_in_pieces_is_the_unbroken_one(line, here):
    hybrid = model(line)
    pieces = [
        hybrid.predict(steps(first, end), states="states.nc" if first else None, save_states="states.nc")
        for first, end in pairwise(ENDS)
    ]
    assert_same(pieces, hybrid.predict(steps(0, ENDS[-1])), "time")
    assert xr.load_dataset("states.nc").sizes["row"] <= 2 * 60


@pytest.mark.parametrize("line", ["", "model.network.kind=lstm model.members=2"])
def test_forecasts_from_saved_states_are_those_from_the_whole_record(line, here):
    """Each piece ends with three days of weather ahead, which the next one replaces by what was observed."""
    hybrid, pieces = model(f"{HBV} data.horizon=3 {line}".strip()), []
    for first, end in pairwise(ENDS):
        data = steps(first, end + 3)
        data["discharge"] = data.discharge.where(data.time < data.time[-3])
        pieces.append(hybrid.predict(data, states="states.nc" if first else None, save_states="states.nc"))
    starts = basins().time[[end - 1 for end in ENDS[1:]]].to_numpy()
    assert_same(pieces, hybrid.predict(basins(), starts=starts[[0, -1]]).sel(init_time=starts), "init_time")


def test_overlapping_data_revises_the_last_steps_and_an_older_change_is_pointed_out(here, caplog):
    hybrid = model(HBV)
    hybrid.predict(steps(0, 150), save_states="states.nc")
    revised = steps(0, 160).copy(deep=True)
    revised["prcp"][:, 145] += 30
    resumed = hybrid.predict(revised.isel(time=slice(100, None), site=[1]), states="states.nc")
    assert_same([resumed], hybrid.predict(revised).isel(time=slice(-10, None), site=[1]), "time")
    assert "differs from what" not in caplog.text
    revised["prcp"][:, 130] += 30
    hybrid.predict(revised, states="states.nc")
    assert "differs from what the saved stores have seen" in caplog.text


def test_states_of_another_model_or_site_and_gaps_are_refused(here):
    hybrid = model(HBV)
    hybrid.predict(steps(0, 150), save_states="states.nc")
    before = Path("states.nc").read_bytes()
    for other, data, expected in [
        (model(f"{HBV} model.network.kind=lstm model.members=2"), steps(150, 160), "states of another model"),
        (hybrid, steps(150, 160).assign_coords(site=["larch", "yew"]), "and none of yew"),
        (hybrid, steps(151, 160), "gap between 2015-03-30 and 2015-04-01"),
        (hybrid, steps(140, 150), "nothing is left to predict"),
    ]:
        with pytest.raises(UserError, match=expected):
            other.predict(data, states="states.nc", save_states="states.nc")
    assert Path("states.nc").read_bytes() == before
    with pytest.raises(UserError, match="save_states needs 32 steps"):
        hybrid.predict(steps(0, 31), save_states="short.nc")
    with pytest.raises(UserError, match="for a single hybrid model"):
        hybridcast.load(FIXTURES / "lstm").predict(FIXTURES / "lstm/data.nc", save_states="lstm.nc")


def test_the_command_keeps_states_among_its_data_and_overwrites_nothing_else(here):
    folder = FIXTURES / "hybrid_forecast"
    data, predict = xr.load_dataset(folder / "data.nc"), f"predict checkpoint={folder} starts=2001-01-10"
    saved(data.isel(time=slice(-4)), "old.nc")
    Path("new").mkdir()
    saved(data.sel(time=slice("2001-01-09", None)), "new/data.nc")
    succeed(f"{predict} starts=2001-01-08 data.path=old.nc output=old.csv save_states=new/states.nc")
    succeed(f"{predict} data.path=new output=out.nc states=new/states.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc"), xr.load_dataset(folder / "forecast.nc"), atol=1e-3)
    for words, expected in [
        ("output=x.nc save_states=out.nc", "won't overwrite it"),
        ("output=new/states.nc", "won't overwrite it"),
        ("output=x.nc save_states=x.nc", "a file of its own"),
        ("output=x.nc states=out.nc", "holds no saved states"),
        ("output=x.nc states=none.nc", "is no file"),
    ]:
        assert expected in refusal(f"{predict} data.path=old.nc {words}")
