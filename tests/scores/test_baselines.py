"""A baseline is a model, and one file in tasks/baselines."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from hybridcast import Forecaster
from hybridcast.evaluation import windows
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.report.style import colour
from hybridcast.tasks import baselines
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes
from hybridcast.tasks.baselines.persistence import Persistence
from hybridcast.tasks.baselines.seasonal import Seasonal
from tests import synthetic
from tests.running import (
    FORECAST,
    RELEASED_FORECASTS,
    prepared,
    read_scores,
    refusal,
    saved,
    succeed,
    train,
    whole_batch,
)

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
    (file := folder / "zero.py").write_text(ZERO)
    monkeypatch.setattr(baselines, "__path__", [*baselines.__path__, str(folder)])
    yield file
    sys.modules.pop(f"{baselines.__name__}.zero", None)
    vars(baselines).pop("zero", None)


def among(names, wanted):
    """Keep the `wanted` names in their order, so that a further baseline changes no test."""
    return [name for name in names if name in wanted]


def test_a_new_file_is_scored_in_its_place_and_shown_everywhere(new_file, forecast_run, here):
    outcome = succeed(f"evaluate checkpoint={forecast_run} output=scored report=true")
    order = pd.read_csv("scored/scores.csv")["forecast"].unique()
    assert among(order, {*RELEASED_FORECASTS, "zero"}) == ["model", "persistence", "zero", "climatology"]
    scores = read_scores("scored")["test", "zero"]  # Flows are positive, so every error has the same sign.
    np.testing.assert_allclose(scores.xs("bias", level="metric"), -scores.xs("mae", level="metric"))
    table, _, verdict = outcome.out.partition("By RMSE")
    assert "zero" in table
    assert "below zero" in " ".join(verdict.split())
    assert "“zero” expects nothing at all" in (here / "scored/report.html").read_text(encoding="utf-8")
    assert colour("zero") == "#123456"


def test_a_new_baseline_is_left_out_where_it_does_not_suit(new_file, map_run, here):
    succeed(f"evaluate checkpoint={map_run} output=scored")
    order = pd.read_csv("scored/scores.csv")["forecast"].unique()
    assert among(order, {*RELEASED_FORECASTS, "zero"}) == ["model", "persistence", "climatology"]


def test_a_new_baselines_name_is_reserved(new_file, forecast_run, here):
    assert "of that name already" in refusal(f"evaluate checkpoint={forecast_run} baselines.zero=other.nc")


def test_a_second_baseline_of_one_name_is_refused(new_file):
    new_file.write_text(ZERO.replace('"zero"', '"persistence"'))
    with pytest.raises(ValueError, match="second baseline called persistence"):
        baseline_classes(WindowBaseline)


def test_a_fourth_baseline_leaves_the_table_within_80_columns(new_file, here, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    new_file.write_text(ZERO.replace('"zero"', '"nothing_at_all"'))
    monkeypatch.setattr(
        windows,
        "baseline_classes",
        lambda base: {
            name: each
            for name, each in baseline_classes(base).items()
            if name in {*RELEASED_FORECASTS, "nothing_at_all"}
        },
    )
    line = f"model=lstm {FORECAST} model.summaries=false"  # Its error is then above 1, as the baselines' are.
    printed = train("run", saved(synthetic.sites(730), "data.nc"), line, steps=0).out
    assert re.search(r"^ +model( +(persistence|seasonal|climatology)){3} +nothing_at_all +model *$", printed, re.M)
    assert re.search(r"^3 d( +-?\d\.\d{3}){6}$", printed, re.M)


@pytest.fixture(scope="module")
def two_years():
    data = synthetic.sites(steps=730, ids=("a", "b"))
    return data, *prepared(data)


def test_no_baseline_reads_the_truth(two_years):
    _, task, datamodule = two_years
    batch = whole_batch(datamodule, "test")
    suited = [each for each in baseline_classes(WindowBaseline).values() if each.suits(task, datamodule.store)]
    assert among([each.name for each in suited], RELEASED_FORECASTS) == ["persistence", "seasonal", "climatology"]
    for each in suited:
        baseline = each(task, datamodule.store)
        changed = baseline.predict(batch.replace(truth=batch.truth + 50))
        torch.testing.assert_close(changed.values, baseline.predict(batch).values, equal_nan=True)


def test_a_baseline_forecasts_and_is_scored_like_a_trained_model(two_years):
    data, task, datamodule = two_years
    forecaster = Forecaster(Persistence(task, datamodule.store))
    forecast = forecaster.predict(data)["flow"]
    assert forecast.sizes["lead_time"] == 3
    assert (forecast == data["flow"].isel(time=-1, drop=True).astype("float32")).all()
    rmse = forecaster.evaluate(data)["rmse"]
    np.testing.assert_allclose(rmse.sel(forecast="model"), rmse.sel(forecast="persistence"))


@pytest.mark.parametrize("kind", [Persistence, Seasonal])
def test_a_baseline_forecasts_from_the_data_that_it_is_given(two_years, kind):
    data, task, datamodule = two_years
    forecaster = Forecaster(kind(task, datamodule.store))
    raised = data.assign(flow=(data["flow"] + 1).assign_attrs(data["flow"].attrs))
    np.testing.assert_allclose(forecaster.predict(raised)["flow"], forecaster.predict(data)["flow"] + 1, rtol=1e-5)


def test_any_models_make_an_ensemble(two_years):
    _, task, datamodule = two_years
    batch = whole_batch(datamodule, "test")
    models = {each.name: each(task, datamodule.store) for each in (Persistence, Seasonal)}
    members = torch.stack([model.predict(batch).values for model in models.values()])
    prediction = MultiModelEnsemble(models).predict(batch)
    torch.testing.assert_close(prediction.realizations, members)
    torch.testing.assert_close(prediction.values, members.mean(0))
