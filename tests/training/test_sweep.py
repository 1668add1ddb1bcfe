import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml

from hybridcast.commands.job import Job
from hybridcast.commands.slurm import resources
from hybridcast.core.registry import Trust
from hybridcast.core.settings import Settings, parse
from tests.jobs import RUN, TROUBLED, assert_same_run, furnish, record, saved_step, started, status_of, wait_until
from tests.running import attempt, contents, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
SWEEP = f"{RUN} trainer.max_steps=12 -m optimizer.lr=1e-6,0.02 seed=0,1 data.cache=cache hydra.sweep.dir=sweep"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, isolated_environment):
    folder = furnish(tmp_path_factory.mktemp("swept"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        succeed(SWEEP)
    return folder / "sweep"


def test_each_run_has_a_folder_and_equals_a_run_by_itself(sweep):
    assert sorted(path.name for path in sweep.iterdir()) == ["0", "1", "2", "3"]
    assert len(list(sweep.parent.rglob("values.f32"))) == 1
    succeed(f"{RUN} trainer.max_steps=12 optimizer.lr=0.02 seed=1 hydra.run.dir=alone")
    assert_same_run(sweep / "3", "alone")


def test_compare_ranks_averages_over_seeds_and_shows_what_differs(sweep):
    out = succeed(f"compare {sweep} {sweep}/0 output=ranking.csv").out
    table = pd.read_csv("ranking.csv")
    scores = pd.Series([record(sweep / str(number))["validation_score"] for number in range(4)])
    assert list(table.columns) == ["rank", "score", "std", "optimizer.lr", "seeds", "runs"]
    assert list(table["optimizer.lr"]) == [0.02, 1e-6]
    assert list(table["score"]) == pytest.approx([scores[2:].mean(), scores[:2].mean()])
    assert table["std"][0] == pytest.approx(scores[2:].std())
    assert f"{scores[2:].mean():.4f} ± {scores[2:].std():.4f}" in out


def test_compare_keeps_unlike_runs_apart_and_says_when_scores_answer_other_questions(sweep):
    succeed(f"{RUN} trainer.max_steps=12 optimizer.lr=0.02 data.cache=cache hydra.run.dir=edited")
    config = yaml.safe_load(Path("edited/config.yaml").read_text())
    config["data"]["horizon"] = 9  # As if a preset had been edited.
    Path("edited/config.yaml").write_text(yaml.safe_dump(config))
    outcome = succeed(f"compare {sweep} edited output=ranking.csv")
    assert sorted(pd.read_csv("ranking.csv")["data.horizon"]) == [3, 3, 9]
    assert "differ in data.horizon" in outcome.err


@pytest.mark.parametrize(
    ("words", "hint"),
    [("absent", "no folder absent"), (".", "no finished run"), (". outptu=a.csv", "output"), (". output=a.txt", "CSV")],
)
def test_compare_refuses(words, hint):
    assert hint in refusal(f"compare {words}")


def test_a_sweep_leaves_an_earlier_one_alone(sweep):
    before = contents(sweep)
    assert "already holds a run" in refusal(f"{SWEEP} hydra.sweep.dir={sweep}")
    assert contents(sweep) == before


def test_failed_runs_neither_stop_nor_spoil_the_others():
    outcome = attempt(f"{TROUBLED} -m trainer.max_steps=5 seed=-1,0 +model.trouble=raise,die,none hydra.sweep.dir=s")
    assert outcome.status == 1
    summary = outcome.err.rpartition("Error: 5 of 6 runs failed.")[2]
    assert "seed=-1: it should be greater" in summary
    assert "run 3 seed=0 +model.trouble=raise: ZeroDivisionError: a bug in the network" in summary
    assert "run 4 seed=0 +model.trouble=die: The training process was killed by SIGKILL" in summary
    assert "troubled.py" in Path("s/3/error.txt").read_text()
    assert [str(path.parent) for path in Path("s").rglob("scores.csv")] == ["s/5"]
    assert succeed("compare s").out.count(" failed: ") == 5


def test_sigterm_saves_the_present_run_and_ends_the_sweep_whose_runs_can_be_resumed():
    Path("hold").touch()
    with started(f"{TROUBLED} -m trainer.max_steps=60 seed=0,1 hydra.sweep.dir=sweep") as process:
        wait_until(Path("holding").exists, "training to start")
        os.kill(process.pid, signal.SIGTERM)
        assert status_of(process) == 143
    assert 3 <= saved_step("sweep/0") < 60
    assert not Path("sweep/1").exists()
    assert "such as" in refusal("train resume=sweep")
    Path("hold").unlink()
    succeed("train -m resume=sweep/0 trust_checkpoint=true")
    assert saved_step("sweep/0") == 60


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("", "needs SLURM's sbatch"),
        ("trainer.devices=1,2", "one job array"),
        ("trainer.num_nodes=1,2", "one job array"),
        ("hydra.launcher.nodes=1,2", "hydra.launcher.nodes"),
        ("hydra.launcher.tasks_per_node=2", "set trainer.devices=2"),
        ("trainer=ddp", "Add trainer.devices"),
        ("+optimizer.rate=1", "no key optimizer.rate"),
    ],
)
def test_the_slurm_launcher_refuses_on_the_login_node_and_never_trains_there(keys, reason, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert reason in refusal(f"{RUN} hydra/launcher=slurm {keys}")
    assert not list(Path("runs").glob("*"))


@pytest.mark.parametrize(
    ("trainer", "launcher", "asked"),
    [
        ({"devices": 1}, {}, (1, 1, None)),
        ({"devices": 4, "num_nodes": 2, "accelerator": "gpu"}, {}, (2, 4, 4)),
        ({"devices": 4, "accelerator": "gpu"}, {"gres": "gpu:a100:4"}, (1, 4, None)),
        ({"devices": "auto"}, {"nodes": 3, "gpus_per_node": 2}, (3, 2, 2)),
    ],
)
def test_nodes_tasks_and_gpus_are_stated_once(trainer, launcher, asked):
    data = {"source": "demo", "history": 1, "horizon": 1}
    settings = parse(Settings, {"data": data, "model": {"kind": "vit"}, "trainer": trainer})
    unset = {"nodes": 0, "tasks_per_node": 0, "gpus_per_node": None, "gres": None, "gpus_per_task": None}
    job = Job(settings, Path(), [], "sweep", 0, Trust())
    found = resources(unset | {"additional_parameters": {}} | launcher, [job])
    assert (found["nodes"], found["tasks_per_node"], found["gpus_per_node"]) == asked
