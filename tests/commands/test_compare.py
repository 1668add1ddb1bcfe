"""What `compare` and the table of scores say of unusual runs."""

import shutil

import pandas as pd
import pytest

from hybridcast.core.record import Record
from tests import synthetic
from tests.running import FORECAST, IMAGES, MAPS, read_scores, refusal, saved, succeed, train


def test_a_run_on_a_constant_target_is_ranked_by_its_rmse(here):
    data = synthetic.sites()
    data["flow"][:] = 2.0
    train("runs/new", saved(data, "data.nc"), f"model=lstm {FORECAST}", 1)
    shutil.copytree("runs/new", "older/run")  # Its record has no score.
    Record.read(here / "older/run").model_copy(update={"validation_score": None}).write(here / "older/run")
    for folder in ("runs", "older"):
        out = succeed(f"compare {folder} output={folder}.csv").out
        assert "not finished" not in out
        assert "the climatology has no error" in out
        rmse = read_scores("runs/new")["val", "model", "flow", "", 0, "rmse"]
        assert abs(pd.read_csv(f"{folder}.csv")["score"].item() - rmse) <= 1e-5 * rmse


def test_classifiers_are_ranked_by_their_error_rate(here):
    train("run", synthetic.pictures(here / "data"), IMAGES, 1)
    out = succeed("compare run").out
    assert "Validation error rate as a share of the commonest baseline's" in out
    assert "RMSE" not in out


def test_the_table_of_a_map_run_without_leads_has_no_empty_column(here):
    line = f"{MAPS} data.history=1 data.horizon=0 data.targets=[t2m] data.inputs=[msl]"
    out = train("run", saved(synthetic.maps(), "data.nc"), line, 1).out
    assert "ACC" in out
    assert "KGE" not in out


def test_runs_are_ranked_by_a_metric_of_a_variable_at_a_lead(map_run, here):
    out = succeed(f"compare {map_run} metric=mae variable=t2m lead=2 output=ranking.csv").out
    assert "Validation mae of t2m at lead 2" in out
    expected = read_scores(map_run)["val", "model", "t2m", "", 2, "mae"]
    assert pd.read_csv("ranking.csv")["score"].item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ("metric=rsme", "Did you mean rmse?"),
        ("metric=rmse", "Add variable=msl"),
        ("variable=t2n", "Did you mean t2m?"),
        ("metric=acc lead=6h", "steps from 1 to 3"),
        ("split=train", "val or test"),
    ],
)
def test_a_score_that_the_runs_lack_is_refused(map_run, keys, hint):
    assert hint in refusal(f"compare {map_run} {keys}")
