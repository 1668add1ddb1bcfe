"""`inspect` on made-up archives of forecasts."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from hybridcast.io.forecasts.recognition import holds_forecasts
from tests import running, synthetic
from tests.commands.inspection.reading import train_as_printed
from tests.io.forecasts.archives import long_table, made_up
from tests.manual import ROOT, commands_of


@pytest.fixture
def ensemble(here):
    """Three members at three leads around each day's observation, with two runs missing."""
    random, days = np.random.default_rng(0), pd.date_range("2021-01-01", periods=200)
    truth = pd.Series(10 + random.normal(size=200).cumsum(), days).round(1)
    table = pd.concat([pd.DataFrame({"valid_date": days, "lead_days": lead, "obs": truth}) for lead in (1, 2, 3)])
    table = table.assign(**{f"t2m_m{n}": table.obs + random.normal(1, 1, 600).round(2) for n in range(3)})
    issued = table.valid_date - pd.to_timedelta(table.lead_days, unit="D")
    table[~issued.isin(days[50:52])].to_csv("ensemble.csv", index=False)
    return table


def test_an_archive_is_described_and_the_manuals_command_trains_on_it(ensemble):
    inspection, training = commands_of(ROOT / "docs" / "forecast-files.md")
    report = running.succeed(inspection).out
    assert "Leads:   3 (1d, 2d, 3d)\nMembers: 3 (0, 1, 2)\nGaps:    1 gap, of 2 runs in all" in report
    assert shlex.split(report.splitlines()[-1])[1:] == shlex.split(training)
    train_as_printed(report, "run")


def test_what_a_file_leaves_open_is_guessed_aloud(ensemble):
    table = ensemble[ensemble.lead_days == 2].drop(columns="lead_days")
    table.set_axis(["date", "observation", "gfs", "icon", "xyz"], axis=1).to_csv("models_48h.csv", index=False)
    report = running.succeed("inspect models_48h.csv").out
    assert "guesses data.forecasts.lead=48h" in report
    assert "dated_by=valid 'data.forecasts.names={observation:[gfs,icon,xyz]}'" in report.splitlines()[-1]


def test_an_archive_alone_asks_for_observations_and_with_them_drives_the_flow(here):
    sites = synthetic.sites(400)
    sites.to_netcdf("sites.nc")
    runs = sites.rain.rolling(time=3).construct("lead").shift(time=-2).rename(time="init")
    runs.assign_coords(lead=pd.to_timedelta([0, 1, 2], unit="D")).rename("rain_fc").to_netcdf("runs.nc")
    assert "inspect data.path=OBSERVATIONS data.forecasts=runs.nc" in running.succeed("inspect runs.nc").out
    command = running.succeed("inspect data.path=sites.nc data.forecasts=runs.nc").out.splitlines()[-1]
    assert re.search(r"data.targets=\[flow.*data.forcings=\[rain\]' data.horizon=2$", command)


def test_maps_and_their_forecasts_in_one_file(here):
    maps = synthetic.maps(80)[["msl"]]
    runs = maps.msl.rolling(time=3).construct("step").shift(time=-2).rename(time="init")
    maps.assign(msl_fc=runs.assign_coords(step=pd.to_timedelta([0, 6, 12], unit="h"))).to_netcdf("maps.nc")
    command = running.succeed("inspect maps.nc").out.splitlines()[-1]
    assert command.endswith("data=grid data.path=maps.nc data.forecasts=maps.nc 'data.targets=[msl]' data.horizon=2")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("date,tmax,tmax_forecast", True),
        ("issue_date,q_day1,q_day2", True),
        ("date,precip_1h,precip_24h", False),
        ("date,lead,zinc", False),
        ("date,run,flow", False),
        ("date,swc1,swc2,swc3,swc4,swc5", False),
    ],
)
def test_a_table_is_recognised_by_its_names(here, header, expected):
    rows = [f"2021-01-{day:02}" + f",{day}" * header.count(",") for day in range(1, 20)]
    (here / "a.csv").write_text("\n".join([header, *rows]))
    assert holds_forecasts(["a.csv"], {}) == expected


def test_the_two_ends_of_a_period_are_no_issue_and_valid_time(here):
    rows = [f"{basin},{model},0.8,1995-10-01,2010-09-30" for basin in range(5) for model in ("lstm", "hbv")]
    (here / "scores.csv").write_text("\n".join(["basin,model,nse,test_start,test_end", *rows]))
    assert not holds_forecasts(["scores.csv"], {})


def test_runs_that_never_overlap_are_a_plain_series(here):
    archive = made_up()
    long_table(archive).drop(columns=["obs", "hours"]).to_csv("long.csv", index=False)
    archive[["t2m"]].isel(issue_time=slice(None, None, 3), member=0).to_netcdf("tiled.nc")
    one_run = archive[["t2m"]].isel(issue_time=0, member=0)
    one_run.assign_coords(valid_time=one_run.issue_time + one_run.lead).to_netcdf("run.nc")
    assert [holds_forecasts([file], {}) for file in ("long.csv", "tiled.nc", "run.nc")] == [True, False, False]
