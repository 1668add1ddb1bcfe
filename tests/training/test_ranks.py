import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from hybridcast.core.errors import UserError
from hybridcast.training.processes import Crash, rank_environments
from hybridcast.training.ranks import Ranks, find_ranks
from tests import synthetic
from tests.jobs import (
    CALM,
    CPU,
    Q10,
    RUN,
    TROUBLED,
    assert_alike,
    assert_same_run,
    record,
    saved_step,
    started,
    status_of,
    wait_until,
)
from tests.running import MAPS, attempt, read_scores, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
STEP = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "5"}
STEP |= {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(f"{RUN} {CALM} rivals=[linear,trees]", id="lstm"),
        pytest.param(f"train {MAPS} data.path=maps.nc model.width=16 model.depth=1 {CPU} report=false", id="vit"),
        pytest.param(Q10, id="hybrid"),
    ],
)
def test_two_ranks_and_accumulation_train_the_model_of_one_process(line):
    synthetic.maps().to_netcdf("maps.nc")
    line += " trainer.max_steps=14 trainer.log_every_n_steps=1"
    succeed(f"{line} data.batch_size=8 hydra.run.dir=one")
    succeed(f"{line} data.batch_size=4 trainer.accumulate_grad_batches=2 trainer=ddp hydra.run.dir=two")
    assert record("two")["attempts"][0]["ranks"] == 2
    assert_alike("two", "one")


def test_two_nodes_train_the_model_of_one_process(monkeypatch):
    """Each command has the variables that torchrun gives the only rank of a node."""
    line = f"{RUN} {CALM} model=seq2seq model.copies=2 trainer.max_steps=6"
    succeed(f"{line} hydra.run.dir=one")
    with ExitStack() as stack:
        nodes = []
        for node, variables in enumerate(rank_environments(2)):
            for name, value in (variables | {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "NODE_RANK": node}).items():
                monkeypatch.setenv(name, str(value))
            nodes.append(stack.enter_context(started(f"{line} trainer=ddp hydra.run.dir=two")))
        assert [status_of(node) for node in nodes] == [0, 0]
    assert Path("log.txt").read_text().count("2 ranks on 2 node(s)") == 1
    assert_alike("two", "one")


def test_accumulation_keeps_the_order_of_a_larger_batch_across_epochs():
    line = f"{RUN} {CALM} trainer.max_epochs=2"
    succeed(f"{line} data.batch_size=120 hydra.run.dir=large")
    succeed(f"{line} data.batch_size=30 trainer.accumulate_grad_batches=4 hydra.run.dir=small")
    assert_alike("small", "large")


def test_seven_samples_are_each_scored_once_on_one_rank_or_two():
    synthetic.sites(ids=["only"]).to_netcdf("one.nc")
    split = "data.split.train=[2001-01,2001-05] data.split.val=2001-06 data.split.test=[2001-07-01,2001-07-07]"
    line = f"{RUN} data.path=one.nc data.statics=[] data.horizon=1 {split} trainer.max_steps=1"
    assert "7 windows" in succeed(f"{line} hydra.run.dir=one").err
    succeed(f"{line} trainer.devices=2 hydra.run.dir=two")
    flow = synthetic.sites(ids=["only"])["flow"].sel(time=slice("2001-06-30", "2001-07-07")).to_numpy()[0]
    expected = ((flow[1:] - flow[:-1]) ** 2).mean() ** 0.5
    for folder in ("one", "two"):
        assert read_scores(folder)["test", "persistence", "flow", "", 1, "rmse"] == pytest.approx(expected, rel=1e-5)


def test_a_sweep_of_two_values_on_two_ranks_is_two_runs_with_one_cache():
    succeed(f"{RUN} -m seed=0,1 trainer=ddp trainer.max_time=0.5 data.cache=cache hydra.sweep.dir=sweep")
    assert sorted(str(path.parent) for path in Path().rglob("run.json")) == ["sweep/0", "sweep/1"]
    assert [[each["ranks"] for each in record(f"sweep/{number}")["attempts"]] for number in (0, 1)] == [[2], [2]]
    assert len(list(Path("cache").rglob("values.f32"))) == 1


def test_ranks_that_are_interrupted_save_and_go_on_as_unbroken_ones():
    line = f"{TROUBLED} trainer=ddp trainer.max_steps=60"
    succeed(f"{line} hydra.run.dir=unbroken")
    Path("hold").touch()
    with started(f"{line} hydra.run.dir=run") as process:
        wait_until(Path("holding").exists, "training to start")
        os.killpg(process.pid, signal.SIGINT)
        assert status_of(process) == 130
    assert 3 <= saved_step("run") < 60
    Path("hold").unlink()
    succeed("train resume=run trust_checkpoint=true")
    assert_same_run("run", "unbroken")


def test_a_rank_that_fails_ends_the_run_with_its_own_error():
    assert "killed by SIGKILL" in refusal(f"{TROUBLED} trainer=ddp +model.trouble=die")
    with pytest.raises(Crash, match="a bug in the network"):
        attempt(f"{TROUBLED} trainer=ddp +model.trouble=raise")


def test_slurms_tasks_become_ranks_unless_the_trainer_disagrees(monkeypatch):
    for name, value in STEP.items():
        monkeypatch.setenv(name, value)
    assert find_ranks({"devices": "auto"}) == find_ranks({"devices": 4, "num_nodes": 2}) == Ranks(2, 4, 5, "slurm")
    assert "set trainer.devices=4 trainer.num_nodes=2" in refusal(f"{RUN} data.path=absent.nc")
    assert "whole sweep" in refusal(f"{RUN} trainer=ddp -m seed=0,1")
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "5,3")
    with pytest.raises(UserError, match="unevenly"):
        find_ranks({"devices": "auto"})


def test_a_lone_process_in_an_allocation_is_told_of_the_idle_tasks(monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_PROCID"):
        monkeypatch.setenv(name, STEP[name])
    assert "SLURM set aside 8 tasks" in succeed(f"{RUN} trainer.max_steps=1 hydra.run.dir=run").err
    assert saved_step("run") == 1


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ("trainer.num_nodes=2", "hydra/launcher=slurm"),
        ("trainer.devices=0", "whole number"),
        ("trainer.strategy=ddp_spawn", "not supported"),
        ("trainer.accumulate_grad_batches=0", "whole number"),
    ],
)
def test_what_cannot_work_is_refused(keys, hint):
    assert hint in refusal(f"{RUN} {keys}")
