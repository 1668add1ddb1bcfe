"""Training gives the release's numbers, and the release's run folders go on as they did.

If one of these fails, mend the code. The stored files stand for what users hold, and are never made again.
"""

import shutil

import pandas as pd
import pytest
import torch

from tests.release.cases import DROPOUT, RELEASE, STOPPED, STOPPED_AT, TRAINED, training, uses
from tests.release.outputs import TOLERANCE, assert_as_released
from tests.running import contents, succeed, weights

USES = [(name, use) for name in STOPPED for use in uses(name)]


def skip_if_dropout_differs(command):
    if DROPOUT in command and not torch.backends.mkl.is_available():
        pytest.skip("the stored runs drew their dropout with MKL, which this build of torch lacks")


@pytest.mark.parametrize("name", TRAINED)
def test_training_gives_the_released_curves_and_scores(name, project):
    skip_if_dropout_differs(TRAINED[name])
    succeed(training(TRAINED[name]))
    assert_as_released(project / "out", RELEASE / "trained" / name)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_resumes_as_in_the_release(name, project):
    skip_if_dropout_differs(STOPPED[name])
    released = RELEASE / "runs" / name
    shutil.copytree(released / "stopped", "run")
    assert f"Resuming at step {STOPPED_AT} " in succeed("train resume=run").err
    assert_as_released(project / "run", released / "resume")
    expected = weights(released / "finished" / "model.ckpt")
    torch.testing.assert_close(weights("run/model.ckpt"), expected, rtol=TOLERANCE, atol=TOLERANCE)

    shutil.copytree(released / "finished", "released")
    succeed("compare run released output=ranking.csv")
    ranking = pd.read_csv("ranking.csv")
    assert set("; ".join(ranking["runs"]).split("; ")) == {"run", "released"}
    assert ranking["score"].max() == pytest.approx(ranking["score"].min(), rel=TOLERANCE)


@pytest.mark.parametrize(("name", "use"), USES)
def test_a_finished_run_serves_as_in_the_release(name, use, project):
    released, command = RELEASE / "runs" / name, uses(name)[use]
    skip_if_dropout_differs(command)
    shutil.copytree(released / "finished", "run")
    before = contents("run")
    succeed(command)
    assert_as_released(project / "out", released / use)
    assert contents("run") == before
