"""The terminal's tables, read back from what is printed."""

import math
import re
from functools import partial

import pytest
import torch

from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Prediction
from tests import running, synthetic

# Each of these forecasts is the truth plus a constant, which is therefore its RMSE.
OFFSETS = {"process": 300.0, "seasonal": 400.0, "linear": 0.5, "trees": 0.25}


class Offset(WindowBaseline):
    def predict(self, batch):
        values = self.model.scored_truth(batch) + OFFSETS[self.name]
        has_spread = self.model.distribution_axis and self.name == "linear"
        return Prediction(values, Gaussian(values, torch.tensor(0.5)) if has_spread else None)


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(dataset, model=None, settings=None, columns=80, **data):
        monkeypatch.setenv("COLUMNS", str(columns))
        task, datamodule = running.prepared(dataset, model, settings, **data)
        evaluation = WindowEvaluation.of_split(running.stirred(task), datamodule, "test")
        for name in OFFSETS:
            evaluation.baselines.append(Offset(task, datamodule.store))
            evaluation.baselines[-1].name = name
        evaluation.score()
        capsys.readouterr()
        evaluation.show()
        return capsys.readouterr().out

    return show


def tables(printed, metric):
    """Return the headings and the numbers of the last row, for each table of a metric."""
    found = re.findall(rf"^ +{metric}\b.*\n(.*)\n─+\n(?:\S.*\d *\n)*?(?:all)?((?: +-?[\d.]+)+) *\n", printed, re.M)
    return [(headings.split(), [float(cell) for cell in row.split()]) for headings, row in found]


@pytest.mark.parametrize(
    ("make", "model", "settings", "data", "metrics"),
    [
        (synthetic.sites, None, None, {"horizon": 0, "forcings": ["rain"]}, ["RMSE"]),
        (synthetic.sites, None, {"loss": {"kind": "quantile"}}, {"targets": ["flow", "level"]}, ["RMSE", "CRPS"]),
        (partial(synthetic.maps, steps=200), {"members": 3}, None, {}, ["RMSE", "CRPS"]),
    ],
    ids=["simulation", "quantiles", "ensemble"],
)
def test_the_tables_give_the_verdicts_percentage(shown, make, model, settings, data, metrics):
    printed = shown(make(), model, settings, **data)
    assert re.findall(r"By (\w+) the model loses to the best baseline, trees\.", printed) == metrics
    for metric in metrics:
        found = tables(printed, metric)
        assert len(found) == (1 if data.get("horizon") == 0 else 2)
        assert all(headings[:3] == ["model", "trees", "linear"] for headings, _ in found)
        ratio = math.prod(row[0] / row[1] for _, row in found) ** (1 / len(found))
        percent = re.search(rf"Overall {metric}.*: ([\d,.]+)% above trees", printed)[1]
        assert 1 + float(percent.replace(",", "")) / 100 == pytest.approx(ratio, rel=2e-3)
    assert "Try model=trees or model=linear, or model=auto" in printed
    assert "assume that the future" not in printed


def test_a_rival_with_a_spread_is_compared_by_its_distribution(shown):
    printed = shown(synthetic.sites(), settings={"loss": {"kind": "quantile"}})
    ((_, rmse),), ((_, crps),) = tables(printed, "RMSE"), tables(printed, "CRPS")
    # A normal distribution that is one deviation off has a CRPS of 0.6024 deviations.
    assert (rmse[1:3], crps[1:3]) == ([0.25, 0.5], [0.25, 0.3012])


def test_a_narrow_terminal_loses_the_worst_baseline_and_says_so(shown):
    narrow, wide = (shown(synthetic.sites(), columns=columns) for columns in (80, 110))
    assert tables(narrow, "RMSE")[0][0][-2:] == ["model", "trees"]
    assert max(map(len, narrow.partition("High and low")[0].splitlines())) <= 80
    assert re.search(r"There is no room for [\w, ]*seasonal", narrow)
    assert "seasonal" in tables(wide, "RMSE")[0][0]
    assert "no room" not in wide


def test_a_simulation_keeps_its_kge(shown):
    assert re.search(r"RMSE +NSE +KGE", shown(synthetic.sites(), horizon=0, forcings=["rain"], columns=60))
