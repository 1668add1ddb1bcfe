"""A command replaces its own earlier output, and no other file."""

import shutil
import subprocess
import sys

import pytest

from tests import synthetic
from tests.running import SIMULATION, TINY, contents, refusal, saved, succeed, train

# This writes as predict does, without the seconds that importing torch takes.
STALLED_WRITER = """
import pathlib, time
from hybridcast.core.writing import atomically
with atomically(pathlib.Path("out.nc")) as draft:
    draft.write_bytes(b"half a forecast")
    print("writing", flush=True)
    time.sleep(600)
"""


def assert_refused(folder, line):
    before = contents(folder)
    assert "overwrite" in refusal(line)
    assert contents(folder) == before


def test_the_files_of_training_are_kept_when_other_data_is_read(here):
    (here / "in").mkdir()
    table = synthetic.sites(80).to_dataframe(["site", "time"])
    table[["flow"]].to_csv("in/flow.csv")
    table[["rain", "rate"]].to_csv("in/weather.csv")
    train("run", "in", f"model=lstm {SIMULATION}", steps=0)
    saved(synthetic.sites(30), "new.nc")
    assert_refused(here, "predict checkpoint=run data.path=new.nc output=in/flow.csv")


@pytest.mark.parametrize(
    "name", ["maps.nc", "maps.zarr", "notes.nc", "gauge.csv", "float32.csv", "copy.csv", "notes.csv"]
)
def test_a_file_that_is_no_forecast_is_kept(name, simulation_run, here):
    table = synthetic.sites(30).to_dataframe(["site", "time"])
    table[["flow"]].round(2).to_csv("gauge.csv")
    table[["flow"]].astype("float32").to_csv("float32.csv")
    table[["flow", "rain"]].to_csv("copy.csv")
    saved(synthetic.maps(3), "maps.nc")
    synthetic.maps(3).to_zarr("maps.zarr", zarr_format=2)
    for notes in ("notes.nc", "notes.csv"):
        (here / notes).write_text("my notes")
    assert_refused(here, f"predict checkpoint={simulation_run} output={name}")


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv"])
def test_an_earlier_forecast_of_any_model_is_replaced(suffix, simulation_run, forecast_run, here):
    for run in (simulation_run, forecast_run, simulation_run):
        before = contents(here)
        succeed(f"predict checkpoint={run} starts=2001-03 output=out{suffix}")
        assert contents(here) != before


def test_a_table_in_the_runs_folder_is_replaced_and_the_runs_own_are_not(simulation_run, here):
    shutil.copytree(simulation_run, "run")
    for _ in range(2):
        assert "read as data" not in succeed("predict checkpoint=run starts=2001-03 output=run/out.csv").err
    assert_refused(here, "predict checkpoint=run output=run/scores.csv")


def test_a_simulation_that_the_user_has_added_to_is_kept(simulation_run, here):
    line = f"predict checkpoint={simulation_run} starts=2001-03 output=out.csv"
    succeed(line)
    with (here / "out.csv").open("a") as file:
        file.write("birch,2001-04-01,1.5\n")
    assert_refused(here, line)


@pytest.mark.parametrize("name", ["scores.csv", "report.html"])
def test_evaluate_keeps_a_file_that_only_has_the_name_of_its_own(name, simulation_run, here):
    (here / name).write_text("pupil,mark\n1,2\n")
    assert_refused(here, f"evaluate checkpoint={simulation_run} report=true output=.")


@pytest.mark.parametrize("name", ["metrics.csv", "report.html", "parameters.csv"])
def test_train_keeps_a_file_that_only_has_the_name_of_its_own(name, simulation_run, here):
    (here / name).write_text("pupil,mark\n1,2\n")
    path = simulation_run.parent / "data.nc"
    assert_refused(here, f"train {TINY} model=lstm {SIMULATION} trainer.max_steps=1 data.path={path} hydra.run.dir=.")


def test_compare_replaces_a_ranking_and_no_other_table(simulation_run, here):
    shutil.copytree(simulation_run, "run")
    for _ in range(2):
        succeed("compare run output=ranking.csv")
    assert_refused(here, "compare run output=run/scores.csv")


def test_the_draft_of_a_killed_predict_is_removed_and_a_living_one_is_not(simulation_run, here):
    with subprocess.Popen([sys.executable, "-c", STALLED_WRITER], stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline()
            (draft,) = here.iterdir()
            succeed(f"predict checkpoint={simulation_run} output=out.nc")
            assert set(here.iterdir()) == {draft, here / "out.nc"}
        finally:
            writer.kill()
    assert draft.exists()
    succeed(f"predict checkpoint={simulation_run} output=out.nc")
    assert set(here.iterdir()) == {here / "out.nc"}
