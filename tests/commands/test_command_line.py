"""Ordinary command lines that bare Hydra gets wrong."""

import re
import shlex
import shutil

import pytest
import xarray as xr
import yaml

from hybridcast.cli import COMMANDS
from tests import running, synthetic
from tests.running import FORECAST, MAPS, SIMULATION, TINY, read_scores, saved, succeed

AWKWARD = ["josé/era5.nc", "download (1).nc", "a,b [old]/x=3.nc", "it's #1: 50%/2001", "$HOME/{x}.nc"]


def paste(text):
    """Run each hybridcast command that was printed, as a shell would split it."""
    commands = re.findall(r"^\s*hybridcast (.*)$", text, re.MULTILINE)
    assert commands
    return [succeed("", *shlex.split(command)) for command in commands]


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_paths_work_and_so_does_the_printed_command(here, name):
    (here / name).parent.mkdir(exist_ok=True)
    synthetic.maps(40).to_netcdf(here / "plain.nc")
    (here / "plain.nc").rename(here / name)
    paste(running.train("my run (é)", name, MAPS, steps=0).out)
    assert xr.load_dataset(here / "my run (é)" / "forecast.nc").t2m.notnull().all()


def test_a_tilde_and_an_equals_sign_in_every_path(map_run, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    shutil.copy(map_run / "model.ckpt", "epoch=3.ckpt")
    saved(synthetic.maps(8), here / "era5.nc")
    succeed("predict checkpoint=~/epoch=3.ckpt data.path=~/era5.nc output=~/lead=3.nc")
    succeed("evaluate checkpoint=epoch=3.ckpt data.path=[~/era5.nc] output=~/2001")
    assert (here / "lead=3.nc").exists()
    assert (here / "2001" / "scores.csv").exists()


@pytest.mark.parametrize("line", [f"model=seq2seq {FORECAST}", f"model=lstm {SIMULATION}"])
def test_the_printed_command_works_for_sites_in_several_files(here, line):
    data = synthetic.sites(80)
    saved(data.isel(site=slice(2)), "a, b.nc"), saved(data.isel(site=slice(2, None)), "it's.nc")
    paste(running.train("run", "['a, b.nc',\"it's.nc\"]", line, steps=0).out)
    assert xr.load_dataset("run/forecast.nc").sizes["site"] == 5


def test_the_printed_command_works_for_simulated_data_without_a_path(here):
    outcome = succeed(f"train {TINY} model=lstm data=demo_sites data.history=4 data.horizon=1 trainer.max_steps=0")
    assert "simulated" in outcome.out
    assert "simulated" in paste(outcome.out)[0].out


@pytest.mark.parametrize("output", ["out.nc", "out.zarr", "out.csv"])
def test_a_column_with_brackets_and_a_slash_is_a_target(here, output):
    table = synthetic.sites(60).isel(site=0, drop=True)[["flow", "rain"]].to_dataframe()
    table.rename(columns={"flow": "PRCP(mm/day)", "rain": "in/out flow"}).to_csv("basin.csv")
    line = "model=lstm data=series 'data.targets=[PRCP(mm/day),in/out flow]' data.history=4"
    assert "mm/day" in running.train("run", "basin.csv", line, steps=0).out
    assert "PRCP" in succeed(f"predict checkpoint=run output={output}").out
    if output.endswith(".csv"):
        assert (here / output).read_text().splitlines()[0].endswith("PRCP(mm/day),in/out flow")
    else:
        assert xr.load_dataset(output)["in_out flow"].long_name == "in/out flow"


def test_the_multirun_flag_may_stand_between_overrides_and_sweeps_the_folds(here):
    line = f"train {TINY} model=lstm data.split.fold=0,1 -m {SIMULATION} data.split.folds=2 trainer.max_steps=0"
    succeed(f"{line} data.path={saved(synthetic.sites(40), 'data.nc')} hydra.sweep.dir=sweep")
    runs = [read_scores(path.parent)["test", "model", "flow", :, 0, "rmse"] for path in here.rglob("scores.csv")]
    assert sorted(site for run in runs for site in run.index.drop(["", "median"])) == list(synthetic.SITES)


@pytest.mark.parametrize("sites", ["[01013500,007]", "sites.txt"])
def test_site_ids_keep_their_zeros(here, sites):
    (here / "sites.txt").write_text("01013500\n007\n")
    running.train("run", saved(synthetic.sites(60), "data.nc"), f"model=lstm {FORECAST} data.sites={sites}", steps=0)
    assert set(read_scores("run").index.get_level_values("site")) == {"", "median", "007", "01013500"}


def test_an_id_that_yaml_reads_as_octal_never_gives_another_site(here):
    (here / "mine" / "experiment").mkdir(parents=True)
    (here / "mine" / "experiment" / "octal.yaml").write_text("# @package _global_\ndata:\n  sites: [01013500]\n")
    path = saved(synthetic.sites(60, ids=["01013500", str(0o1013500)]), "data.nc")
    message = running.refusal(f"train {TINY} model=lstm {FORECAST} data.path={path} --config-dir mine experiment=octal")
    assert "quot" in message.lower()


def test_a_year_in_a_split_is_the_whole_year(here):
    path = saved(synthetic.maps(48, "MS"), "data.nc")
    line = f"{MAPS} data.split.train=[2001,2002] data.split.val=2003 data.split.test=[2004,2004]"
    assert "test:  2004-01-01 to 2004-12-01" in running.train("run", path, line, steps=0).err


def test_help_lists_the_commands_and_the_presets():
    assert all(f"hybridcast {command}" in succeed("--help").out for command in COMMANDS)
    assert all(f"hybridcast {command}" in succeed(f"{command} --help").out for command in COMMANDS)
    assert all(preset in succeed("train --help").out for preset in ("seq2seq", "era5", "camels_lstm"))


def test_hydras_own_flags(here):
    shown = yaml.safe_load(succeed("train data=era5 --cfg job data.history=7").out)
    assert (shown["data"]["source"], shown["data"]["history"]) == ("era5", 7)
    assert not list(here.iterdir())


def test_a_command_leaves_nothing_behind_for_the_next(here):
    succeed("train data=era5 --cfg job")
    succeed("inspect --cfg job")
    assert not list(here.iterdir())
