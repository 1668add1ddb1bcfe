import numpy as np
import pytest
import torch

from hybridcast import UserError
from hybridcast.data.batches import Batches
from hybridcast.data.windows import open_windows
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.sections.drift import Drift
from hybridcast.tasks.inflation import area_means
from tests import synthetic
from tests.running import prepared, stirred

LEVELLED = {"levels": None, "climatology": True}


def rollout(data, steps, rollout, bias=None, **keys):
    """The task, and a long forecast after its initial state. Its network is random, or adds a `bias` at each step."""
    task, datamodule = prepared(data, LEVELLED, {"rollout": rollout}, **keys)
    if bias is None:
        stirred(task.network)
    else:
        task.network.head.shortcut.weight.data.zero_()
        task.network.head.linear.bias.data.fill_(bias)
    windows = open_windows(datamodule.store.index, task.window_for(steps))
    batch = Batches(datamodule.store, windows, task.info.sites)[np.arange(1)]
    return task, torch.cat([batch.past[0, -1:, : len(task.info.roles.targets)], task.eval().predict(batch).values[0]])


def test_relaxation_takes_back_a_drift_and_leaves_the_trained_leads_alone():
    data = synthetic.maps(freq="1D")
    _, free = rollout(data, 200, {"steps": 3}, bias=0.02)
    _, relaxed = rollout(data, 200, {"steps": 3, "relaxation": 10}, bias=0.02)
    assert torch.equal(free[:4], relaxed[:4])
    assert free[-1, 1].mean() > 280 + 3 * 7
    assert abs(relaxed[-1, 1].mean() - 280) < 3


def test_a_wild_network_stays_within_the_range_of_training():
    data = synthetic.maps()
    _, maps = rollout(data, 60, {"relaxation": 40}, bias=1.0)
    assert maps[-1, 1].min() == pytest.approx(float(data.t2m[:84].max()), abs=1e-3)


def test_a_forced_model_may_leave_the_climate_of_training():
    data = synthetic.maps()
    _, maps = rollout(data, 60, {"relaxation": 40}, bias=1.0, targets=["t2m"], forcings=["msl"])
    assert maps[-1].max() > float(data.t2m.max())


def test_a_conserved_mean_stays_as_it_starts_and_others_are_free():
    data = synthetic.maps()
    data["msl"][:, 1, 2] = np.nan
    task, maps = rollout(data, 30, {"conserve": {"msl": "mean"}})
    means = area_means(maps.double(), task.area)
    assert (means[:, 0] - means[0, 0]).abs().max() < 0.1
    assert (means[:, 1] - means[0, 1]).abs().max() > 1
    assert (maps[-1, 0] - maps[0, 0]).nan_to_num().abs().max() > 100


def test_a_conserved_total_keeps_its_zeros_and_its_units():
    data = synthetic.maps()
    data = data.assign(water=(data.t2m - 280).clip(min=0))[["water"]]
    keys = {"transform": {"water": "sqrt"}, "bounds": {"water": [0, None]}}
    task, maps = rollout(data, 10, {"conserve": {"water": "total"}}, bias=-0.5, **keys)
    means = area_means(maps.double(), task.area)
    torch.testing.assert_close(means, means[:1].expand_as(means), rtol=1e-4, atol=0)
    assert maps.min() == 0


@pytest.mark.parametrize(
    ("rules", "keys", "words"),
    [
        ({"mls": "mean"}, {}, "msl"),
        ({"t2m": "total"}, {}, "never negative"),
        ({"msl": "mean"}, {"rim": 1}, "data.rim"),
    ],
)
def test_what_cannot_be_conserved_is_refused(rules, keys, words):
    data = synthetic.maps()
    with pytest.raises(UserError, match=words):
        prepared(data.assign(t2m=data.t2m - 280), LEVELLED, {"rollout": {"conserve": rules}}, **keys)


def test_the_report_measures_the_drift_of_one_long_forecast():
    task, datamodule = prepared(synthetic.maps())
    task.network.head.linear.bias.data.fill_(0.1)
    evaluation = WindowEvaluation.of_split(task, datamodule, "test")
    section = Drift(evaluation, None)
    section.setup()
    steps = int(section.scored_rows.sum())
    step = 0.1 * float(task.change_scale[0]) * task.info.statistics["msl"].std
    assert np.diff(section.forecast[1, :, 0]) == pytest.approx(np.full(steps - 1, step), abs=0.1)
    truth = synthetic.maps().msl[-steps:]
    assert section.row(0)[-1] == f"{float(truth.min()):,.0f} to {float(truth.max()):,.0f} Pa"
