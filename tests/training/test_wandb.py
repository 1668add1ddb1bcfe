"""The real client, offline or against a server on loopback that turns it away."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from tests import offline_wandb
from tests.jobs import RUN, TROUBLED, record
from tests.running import attempt, read_scores, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
LOGGED = f"{RUN} logger=wandb trainer.max_steps=20 hydra.run.dir=run"


@pytest.fixture
def requests(monkeypatch, here):
    """The paths that the client asked for. It is online, and has no key."""
    paths = []

    class Unauthorised(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Unauthorised) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NETRC", str(here / "netrc"))
        for name in {"WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"} & set(os.environ):
            monkeypatch.delenv(name)
        yield paths
        server.shutdown()


def test_the_config_curves_scores_figures_and_checkpoint_arrive():
    succeed(f"{LOGGED} report=true logger.project=rivers logger.artifacts=true")
    (run,), curves = offline_wandb.read("run"), pd.read_csv("run/metrics.csv")
    assert (run.id, run.project, run.name, run.status) == (record("run")["id"], "rivers", "run", 0)
    assert run.config["model"]["width"] == 8
    for curve in ("train/loss", "train/lr", "val/loss"):
        assert [row[curve] for row in run.history if curve in row] == pytest.approx(list(curves[curve].dropna()))
    rmse = read_scores("run")["test", "model", "flow", "", 0, "rmse"]
    assert run.summary["scores/test/model/flow/rmse"] == pytest.approx(rmse)
    assert run.summary["validation_score"] == record("run")["validation_score"]
    drawn = {f"figures/{path.stem}" for path in Path("run/figures").glob("*.png")}
    assert drawn and {key.partition(".")[0] for key in run.history[-1] if key.startswith("figures/")} == drawn
    assert len(list(Path("run/wandb").glob("offline-run-*/files/media/images/figures/*.png"))) == len(drawn)
    (model,) = [each for each in run.artifacts if each.type == "model"]
    assert [(each.path, each.size) for each in model.manifest.contents] == [
        ("model.ckpt", Path("run/model.ckpt").stat().st_size)
    ]


def test_three_jobs_of_which_one_crashes_are_three_closed_runs_of_one_group():
    line = f"{TROUBLED} logger=wandb trainer.max_steps=10 -m +model.trouble=none,raise,also_none hydra.sweep.dir=sweep"
    assert attempt(line).status == 1
    runs = [run for number in range(3) for run in offline_wandb.read(f"sweep/{number}")]
    assert [(run.name, run.group, run.status) for run in runs] == [(f"sweep/{n}", "sweep", n % 2) for n in range(3)]
    assert len({run.id for run in runs}) == 3
    assert [run.steps("val/loss") for run in runs] == [[10], [], [10]]
    assert not [each for run in runs for each in run.artifacts if each.type == "model"]


def test_ranks_and_resumptions_share_one_run_to_which_each_offline_log_appends():
    succeed(f"{LOGGED} trainer=ddp")
    succeed("train resume=run trainer=cpu trainer.max_steps=30")
    first, second = offline_wandb.read("run")
    assert first.id == second.id
    assert (first.steps("train/loss"), second.steps("train/loss")) == ([10, 20], [30])
    logs = sorted(Path("run").glob("wandb/offline-run-*/*.wandb"))
    runs = [next(each.run for each in offline_wandb.records(log) if each.HasField("run")) for log in logs]
    assert [run.resume for run in runs] == [True, True]


def test_without_a_key_it_logs_offline_at_a_terminal_too_and_says_how_to_sync(requests, monkeypatch):
    monkeypatch.setattr("wandb.errors.term.can_use_terminput", lambda: True)
    outcome = succeed(LOGGED)
    (folder,) = Path("run/wandb").glob("offline-run-*")
    assert "no key" in outcome.err
    assert f"wandb sync {folder}\n" in outcome.err
    assert offline_wandb.read("run")[0].status == 0
    assert not requests


def test_a_server_that_turns_it_away_costs_no_run(requests, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert "could not start online" in succeed(LOGGED).err
    assert requests
    assert offline_wandb.read("run")[-1].steps("val/loss") == [1, 20]


def test_bad_keys_are_refused():
    assert "Did you mean project?" in refusal(f"{LOGGED} +logger.projct=a")
    assert "wandb refuses" in refusal(f"{LOGGED} logger.project=a/b")
