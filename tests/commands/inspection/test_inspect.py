import numpy as np
import pytest

from hybridcast.core.cache import Cache
from hybridcast.data.store import VALUES
from tests import running, synthetic
from tests.commands.inspection.reading import figures, train_as_printed


def inspected(dataset, *words, name="my data (1).nc"):
    dataset.to_netcdf(name)
    return running.succeed("inspect", f"data.path={name}", *words).out


def test_maps_with_faults_are_described_and_the_command_mends_them(here):
    maps = synthetic.maps(steps=64).drop_isel(time=range(20, 24))
    maps["t2m"][:, 0] = -9999
    maps["msl"][7] = np.nan
    maps["height"] = maps.msl[0].drop_vars("time").broadcast_like(maps.msl)
    maps["zero"] = maps.t2m * 0
    report = inspected(maps, "data.cache=cache")
    for expected in (
        "This data is simulated",
        "5 × 8 cells",
        "2001-01-01T00:00 to 2001-01-16T18:00",
        "6 h; 60 steps",
        "1 gap in time, between 2001-01-05T18:00 and 2001-01-07T00:00",
        "-9999 looks like a fill value in t2m",
        "Whole maps are missing: msl (at 1 time)",
        "Constant in time, so fit for data.statics: height",
        "Constant at 0: zero",
        "Cache:  19.2 kB",
    ):
        assert expected in report
    real = maps.t2m[:, 1:]
    np.testing.assert_allclose(figures(report, "t2m"), [real.min(), real.mean(), real.max(), 20], rtol=5e-4)
    assert [path.name for path in here.iterdir()] == ["my data (1).nc"]
    train_as_printed(report, here / "run")
    assert next(here.glob(f"cache/*/*/{VALUES}")).stat().st_size == 19_200


def test_sites_keep_the_users_keys_and_get_a_window_that_fits(here):
    sites = synthetic.sites(steps=60)
    sites["wind"][1] = np.nan
    report = inspected(sites, "data.targets=[flow]", "data.forcings=[wind]", "model=lstm")
    assert "Sites:  5 (007, 01013500," in report
    assert "Absent at some sites: wind (01013500)" in report
    assert "The files also hold level, rain, rate" in report
    assert "model=lstm" in report
    assert "data.history=24" in report.splitlines()[-1]
    train_as_printed(report, here / "run")


def test_members_get_a_selection_and_a_large_grid_gets_tiles(here, monkeypatch):
    monkeypatch.setattr("hybridcast.commands.inspection.plan.MAX_CELLS", 39)
    report = inspected(synthetic.maps(steps=40).expand_dims(number=[3, 4]))
    assert report.endswith("data.select.number=3 'data.tile=[64,64]'\n")
    train_as_printed(report, here / "run")


def test_a_boundary_is_checked_against_the_whole_grid(here):
    assert "hybridcast train" in inspected(synthetic.maps(steps=40), "data.rim=1")
    assert "leaves no cell to forecast" in inspected(synthetic.maps(steps=40), "data.rim=3")


@pytest.mark.parametrize("key", ["data.inputs=[msl]", "data.horizon=0"])
def test_a_horizon_that_maps_cannot_have_becomes_one_step(here, key):
    report = inspected(synthetic.maps(steps=40), key)
    assert report.endswith("data.horizon=1\n")
    train_as_printed(report, here / "run")


def test_of_large_data_a_sample_is_read_and_said_to_be_one(here, monkeypatch):
    monkeypatch.setattr("hybridcast.commands.inspection.survey.MAX_VALUES", 20 * 2 * 5 * 8)
    assert "from 20 of the 120 times" in inspected(synthetic.maps())


def test_too_little_disk_is_said(here, monkeypatch):
    monkeypatch.setattr(Cache, "free", 1000)
    assert "too little room" in inspected(synthetic.maps())


@pytest.mark.parametrize(("make", "name"), [(synthetic.maps, "msl"), (synthetic.sites, "flow")])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_file_too_short_to_train_on_is_still_described(here, make, name, steps):
    report = inspected(make(steps=steps))
    assert figures(report, name)[2] == pytest.approx(make(steps=steps)[name].max().item(), rel=5e-4)
    assert f"too short, with {steps} time step" in report
    assert "hybridcast train" not in report


@pytest.mark.parametrize("command", ["inspect", "train data=grid", "train model=lstm data=series"])
@pytest.mark.parametrize(
    ("path", "expected"), [("cut.nc", "is truncated"), ("page.nc", "is a web page"), ("empty", "is an empty folder")]
)
def test_what_is_no_data_is_named_in_one_line(here, command, path, expected):
    (here / "cut.nc").write_bytes(running.saved(synthetic.maps(), here / "whole.nc").read_bytes()[:20_000])
    (here / "page.nc").write_text("<!DOCTYPE html><html><body>403 Forbidden</body></html>")
    (here / "empty").mkdir()
    outcome = running.attempt(f"{command} data.path={path}")
    (line,) = outcome.err.splitlines()
    assert outcome.status == 1
    assert f"{path} {expected}" in line
