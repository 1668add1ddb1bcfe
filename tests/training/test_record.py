import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from hybridcast.commands.composition import fresh
from tests import synthetic
from tests.jobs import RUN, assert_same_run, record
from tests.running import refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
SHORT = f"{RUN} trainer.max_steps=4"


def git(*words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_run_records_how_it_came_about():
    git("init")
    git("add", "troubled.py")
    git("commit", "--message=Start")
    succeed(f"{SHORT} seed=7", "hydra.run.dir=my run")
    (start,) = record("my run")["attempts"]
    assert record("my run")["seed"] == 7
    assert start["command"].startswith("hybridcast train model=lstm")
    assert start["command"].endswith("seed=7 'hydra.run.dir=my run'")
    assert start["git"]["directory"] == git("rev-parse", "HEAD")
    assert start["packages"]["torch"] == version("torch")
    Path("troubled.py").write_text("")
    succeed("train", "resume=my run")
    assert record("my run")["attempts"][1]["git"]["directory"] == f"{git('rev-parse', 'HEAD')}-dirty"


def test_the_same_seed_and_data_give_the_same_run():
    shutil.copy("sites.nc", "copy.nc")
    changed = synthetic.sites()
    changed["flow"][2, -1] += 1
    changed.to_netcdf("changed.nc")
    runs = {"first": "", "again": "data.path=copy.nc", "seed": "seed=1", "data": "data.path=changed.nc"}
    for name, keys in runs.items():
        succeed(f"{SHORT} {keys} hydra.run.dir={name}")
    assert_same_run("first", "again")
    assert record("seed")["validation_score"] != record("first")["validation_score"]
    first, *others = (record(name)["data_fingerprint"] for name in runs)
    assert [each == first for each in others] == [True, True, False]


def test_runs_that_start_in_the_same_second_get_a_folder_each():
    assert [fresh("runs/noon") for _ in range(3)] == ["runs/noon", "runs/noon_2", "runs/noon_3"]


@pytest.mark.parametrize("keys", ["data.path=absent.nc", "+data.horizn=2", "-m seed=0,1 +optimizer.rate=1"])
def test_a_refused_command_leaves_no_run(keys):
    refusal(f"{SHORT} {keys}")
    assert not list(Path("runs").glob("*"))
