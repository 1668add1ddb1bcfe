"""The page of the morning run, on made-up rivers whose record ends yesterday."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.inference.chances import probability_below
from tests import running, synthetic
from tests.manual import ROOT, commands_of, run_small

PAGE = ROOT / "docs" / "morning-run.md"
TODAY, DAY = pd.Timestamp.now("UTC").tz_localize(None).normalize(), pd.Timedelta("1D")
SITES = synthetic.sites(506, start=TODAY - 500 * DAY)[["flow", "rain"]]
RUNS = SITES.rain.rolling(time=6).construct("lead").shift(time=-5).rename(time="issue_time")
RUNS = RUNS.assign_coords(lead=pd.to_timedelta(range(6), unit="D")).to_dataset()


def observed(days_ago):
    return SITES.sel(time=slice(TODAY - days_ago * DAY))


def runs(*days_ago):
    return RUNS.sel(issue_time=[TODAY - days * DAY for days in days_ago])


@pytest.fixture(scope="module")
def river(tmp_path_factory):
    """The page's folder, after its training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("river"))
        observed(1).rename(time="date").to_dataframe().to_csv("observed.csv")
        RUNS.sel(issue_time=slice(TODAY - 10 * DAY)).to_netcdf("hindcasts.nc")
        Path("forecasts").mkdir()
        for day in TODAY - DAY, TODAY:
            run = SITES.rain.sel(time=slice(day, day + 5 * DAY)).rename(time="date")
            run.to_dataframe().to_csv(f"forecasts/rain_{day:%Y-%m-%d}.csv")
        run_small(commands_of(PAGE)[0])
    return folder


@pytest.fixture(scope="module")
def model(river):
    return hybridcast.load(river / "runs/river")


@pytest.mark.skipif(shutil.which("sh") is None, reason="the page's script needs a POSIX shell")
def test_the_page_runs(river, monkeypatch, capsys):
    """The shell runs the script with a command that notes its words. Those then run here, where torch is loaded."""
    monkeypatch.chdir(river)
    page = PAGE.read_text(encoding="utf-8")
    Path("morning.sh").write_text(re.search(r"```sh\n(#!.*?)```", page, re.S)[1])
    Path("hybridcast").write_text('#!/bin/sh\necho "$@" >> commands.txt\n')
    Path("hybridcast").chmod(0o755)
    cron = re.search(r"^30 6 \* \* \* (.*)", page, re.M)[1].replace("/home/ada/river", str(river))
    subprocess.run(cron.split(), check=True, cwd="/", env={"PATH": f"{river}:{os.defpath}"})
    predicted, _ = (running.succeed(command) for command in Path("commands.txt").read_text().splitlines())
    assert "are late, by up to 1 d" in " ".join(predicted.err.split())
    (file,) = Path("out").glob("*.csv")
    table = pd.read_csv(file, parse_dates=["valid_time"])
    assert list(table) == re.findall(r"`(\S+)`", re.search(r"Its columns are (.*?)\. The", page, re.S)[1])
    assert list(table.valid_time.unique()) == list(pd.date_range(TODAY + DAY, periods=5))
    assert table.notna().all().all()
    assert file.with_suffix(".png").stat().st_size > 10_000
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert f"{TODAY:%Y-%m-%d}" in capsys.readouterr().out


def test_late_observations_are_bridged_by_the_forecasts_of_their_days(model):
    late = model.predict(observed(2), forecasts=runs(1, 0))
    # The made-up runs are perfect, so they give the rain that fell.
    until_today = observed(0).assign(flow=observed(2).flow)
    own = model.predict(until_today, starts=TODAY - 2 * DAY, horizon=2, options={"forecasts": None})
    until_today.flow[:, -2:] = own.flow.sel(quantile=0.5)[0].T.values
    xr.testing.assert_allclose(late, model.predict(until_today, forecasts=runs(0)), rtol=1e-4)
    assert late.init_time.values == [TODAY]
    assert (late.last_observation, late.newest_run) == (f"{TODAY - 2 * DAY:%Y-%m-%d}", f"{TODAY:%Y-%m-%d}")


def test_old_observations_take_the_run_of_their_time_and_no_later_one(model, caplog):
    spoiled = xr.concat([runs(20), runs(19, 0) + 100], "issue_time")
    forecast = model.predict(observed(20), forecasts=spoiled)
    xr.testing.assert_equal(forecast, model.predict(observed(20), forecasts=runs(20)))
    assert "too old for the newest run" in caplog.text


def test_a_late_run_is_used_with_a_notice(model, caplog):
    assert model.predict(observed(0), forecasts=runs(2)).flow.notnull().all()
    assert f"takes the run of {TODAY - 2 * DAY:%Y-%m-%d}" in caplog.text


@pytest.mark.parametrize(
    ("ages", "message"), [((20, 0), "observations are too old"), ((0, 9), "forecasts are too old")]
)
def test_files_that_are_too_old_are_named(model, ages, message):
    with pytest.raises(UserError, match=message):
        model.predict(observed(ages[0]), forecasts=runs(ages[1]))


def test_post_processing_takes_a_new_file_for_its_archive_and_goes_back_to_a_late_run(here):
    def both(days_ago, runs_ago):
        issued = RUNS.sel(issue_time=slice(TODAY - runs_ago * DAY))
        return observed(days_ago)[["rain"]].assign(rain_fc=issued.rain + np.cos(np.arange(6)))

    both(100, 100).to_netcdf("then.nc")
    running.train("run", "then.nc", "model=mlp data=series data.forecasts=then.nc data.targets=rain data.horizon=3", 1)
    forecast = hybridcast.load("run").predict(running.saved(both(0, 9), "now.nc"))
    assert forecast.init_time.values == [TODAY - 9 * DAY]
    assert forecast.rain.notnull().all()


def test_max_age_holds_by_the_clock(river, here):
    runs(3).to_netcdf("old.nc")
    line = f"predict checkpoint={river}/runs/river data.path={river}/observed.csv data.forecasts=old.nc output=a.nc"
    assert re.match("The newest run.*more than max_age=60h", running.refusal(f"{line} max_age=60h"))
    assert not Path("a.nc").exists()
    running.succeed(f"{line} max_age=5d thresholds.flow=[below_2]")
    assert running.read_forecast("a.nc").flow_below_2.dims == ("init_time", "lead_time", "site")


def test_the_chance_of_passing_a_quantile_is_its_level(model):
    given = {"data": observed(0), "forecasts": runs(0)}
    level = float(model.predict(**given).flow.sel(quantile=0.75)[0, 0, 0])
    forecast = model.predict(**given, thresholds=[level, f"below_{level}"]).isel(init_time=0, lead_time=0, site=0)
    assert [float(forecast[f"flow_{side}_{level:g}"]) for side in ("above", "below")] == pytest.approx([0.25, 0.75])
    with pytest.raises(UserError, match=r"data\.thresholds\.flow=\[2years\]"):
        model.predict(**given, thresholds="2years")


def test_chances_from_quantiles_follow_a_normal_distribution_and_a_mass_at_zero():
    levels, values = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]), np.linspace(-4, 4, 33)
    normal = np.tile([NormalDist().inv_cdf(level) for level in levels], (33, 1))
    expected = [NormalDist().cdf(value) for value in values]
    np.testing.assert_allclose(probability_below(normal, values, levels), expected, atol=0.02)
    rain = np.tile([0, 0, 0, 0, 2, 5, 9.0], (3, 1))
    assert probability_below(rain, np.array([-1, 0, 1]), levels).tolist() == [0, 0.5, 0.625]
    assert probability_below(0 * rain, np.array([-1, 0, 1]), levels).tolist() == [0, 1, 1]


def test_the_chance_is_the_share_of_members_and_a_single_forecast_has_none(map_run, here):
    shutil.copytree(map_run, "twin")
    maps = synthetic.maps(8)
    with pytest.raises(UserError, match=r"single forecast.*loss\.kind=quantile"):
        hybridcast.load(map_run).predict(maps, thresholds={"msl": 1})
    level = round(float(maps.msl.median()))
    forecast = hybridcast.load([map_run, "twin"]).predict(maps, thresholds={"msl": level})
    share = (forecast.msl >= level).mean("member")
    assert 0 < share.mean() < 1
    np.testing.assert_array_equal(forecast[f"msl_above_{level}"], share)
