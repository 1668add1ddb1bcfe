"""A baseline is one file in tasks/baselines."""

import sys

import numpy as np
import pandas as pd
import pytest

from hybridcast.report.style import colour
from hybridcast.tasks import baselines
from tests.running import read_scores, refusal, succeed

ZERO = """
import torch

from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Prediction


class Zero(WindowBaseline):
    name = "zero"
    description = "expects nothing at all"
    order = 70
    colour = "#123456"

    @classmethod
    def suits(cls, model, store):
        return not store.index.domain.dims

    def predict(self, batch):
        return Prediction(torch.zeros(*batch.coordinates.valid_times.shape, len(self.info.roles.targets)))
"""


@pytest.fixture
def new_file(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("baselines")
    (folder / "zero.py").write_text(ZERO)
    monkeypatch.setattr(baselines, "__path__", [*baselines.__path__, str(folder)])
    yield
    sys.modules.pop(f"{baselines.__name__}.zero", None)
    vars(baselines).pop("zero", None)


def test_a_new_file_is_scored_in_its_place_and_shown_everywhere(new_file, forecast_run, here):
    outcome = succeed(f"evaluate checkpoint={forecast_run} output=scored report=true")
    order = pd.read_csv("scored/scores.csv")["forecast"].unique()
    assert list(order) == ["model", "persistence", "zero", "climatology"]
    scores = read_scores("scored")["test", "zero"]  # Flows are positive, so every error has the same sign.
    np.testing.assert_allclose(scores.xs("bias", level="metric"), -scores.xs("mae", level="metric"))
    table, _, verdict = outcome.out.partition("Overall RMSE")
    assert "zero" in table
    assert "below zero" in " ".join(verdict.split())
    assert "“zero” expects nothing at all" in (here / "scored/report.html").read_text(encoding="utf-8")
    assert colour("zero") == "#123456"


def test_a_new_baseline_is_left_out_where_it_does_not_suit(new_file, map_run, here):
    succeed(f"evaluate checkpoint={map_run} output=scored")
    assert list(pd.read_csv("scored/scores.csv")["forecast"].unique()) == ["model", "persistence", "climatology"]


def test_a_new_baselines_name_is_reserved(new_file, forecast_run, here):
    assert "of that name already" in refusal(f"evaluate checkpoint={forecast_run} baselines.zero=other.nc")
