"""The pieces of `model.summaries`, each against a plain computation."""

import numpy as np
import pytest
import torch

from hybridcast.tasks.summaries.features import Standardiser, daily_cycle, span_means, spans
from hybridcast.tasks.summaries.linear import Ridge, RidgeByLead
from hybridcast.tasks.summaries.sites import SiteScale
from hybridcast.tasks.summaries.window import is_skewed
from tests import synthetic
from tests.running import prepared


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("longest", [1, 2, 5, 13, 96, 365])
def test_spans_start_with_the_last_step_and_reach_back_no_further_than_asked(longest):
    lags = spans(longest)
    assert lags[0] == (0, 1)
    assert max(stop for _, stop in lags) == longest
    assert len(set(lags)) == len(lags)


def test_span_means_are_those_of_a_plain_loop():
    series, lags = random(2, 9, 3), [(0, 1), (2, 3), (1, 5), (0, 20), (7, 8)]
    expected = torch.zeros(2, 4, len(lags), 3)
    for output, step in enumerate(range(5, 9)):
        for span, (first, stop) in enumerate(lags):
            if steps := [step - lag for lag in range(first, stop) if lag <= step]:
                expected[:, output, span] = series[:, steps].mean(dim=1)
    torch.testing.assert_close(span_means(series, 4, lags), expected)


def test_the_daily_cycle_goes_on_in_phase_and_leaves_out_each_days_level():
    shape = torch.tensor([-3.0, 0, 1, 2])
    history = torch.cat([torch.tensor([99.0]), 10 + shape, 20 + 3 * shape])[None, :, None]
    last_day, all_days = daily_cycle(history, 4, torch.arange(-1, 5))[0].T
    torch.testing.assert_close(last_day, 3 * shape[[3, 0, 1, 2, 3, 0]])
    torch.testing.assert_close(all_days, 2 * shape[[3, 0, 1, 2, 3, 0]])


def test_only_training_blurs_and_a_feature_that_drifts_is_blurred_most():
    trend = torch.linspace(0, 50, 600)[:, None].expand(-1, 3)
    values = torch.stack([7 + 4 * random(600, 3), trend, torch.ones(600, 3)], dim=2)
    standardiser = Standardiser(3)
    standardiser.fit(values)
    standardised = standardiser(values)
    torch.testing.assert_close(standardised.mean(dim=(0, 1)), torch.zeros(3), atol=1e-4, rtol=0)
    torch.testing.assert_close(standardised.std(dim=(0, 1)), torch.tensor([1.0, 1, 0]), atol=0.05, rtol=0)

    calm = standardiser.eval().blurred(standardised)
    assert torch.equal(standardiser.blurred(standardised), calm)
    torch.manual_seed(0)
    noise = standardiser.train().blurred(standardised) - calm
    steady, drifting, constant = noise.std(dim=(0, 1))
    assert drifting > 2 * steady
    assert constant == 0
    torch.testing.assert_close(noise[:, 0], noise[:, 2])


def test_a_ridge_finds_each_outputs_relation_and_shrinks_where_there_is_none():
    inputs = random(400, 3)
    outputs = torch.stack([2 * inputs[:, 0] - inputs[:, 2] + 5, random(400, seed=1)], dim=1)
    outputs[::7] = torch.nan
    ridge = Ridge(3, 2)
    ridge.fit(inputs, outputs)
    related, unrelated = ridge(probes := random(50, 3, seed=2)).T
    torch.testing.assert_close(related, 2 * probes[:, 0] - probes[:, 2] + 5, atol=0.1, rtol=0)
    assert unrelated.abs().max() < 0.3


def test_of_two_equal_inputs_a_ridge_leans_on_the_one_that_it_trusts():
    values, ridge = random(200, 1, 1), RidgeByLead(1, 2, 1)
    ridge.fit(values, values, values, distrust=torch.tensor([1.0, 9.0]))
    assert (ridge.weight[0, 0] / ridge.weight[0, 1]).item() == pytest.approx(9, rel=1e-3)


def test_each_lead_has_its_own_regression_on_the_state_and_on_its_step():
    state, steps, ridge = random(300, 1, 2), random(300, 3, 1, seed=1), RidgeByLead(3, 3, 1)
    outputs = torch.tensor([1.0, 2, 3])[:, None] * state[..., 1:] + torch.tensor([4.0, -1, 0])[:, None] * steps
    ridge.fit(state, steps, outputs, distrust=torch.ones(3))
    torch.testing.assert_close(ridge(state, steps), outputs, atol=0.1, rtol=0)


def test_a_sparse_target_is_regressed_as_well_beside_a_dense_one():
    steps, ridge = random(600, 1, 1), RidgeByLead(1, 1, 2)
    outputs = torch.cat([steps, 3 * steps], dim=2)
    outputs[torch.arange(600) % 10 > 0, :, 1] = torch.nan
    ridge.fit(steps[..., :0], steps, outputs, distrust=torch.ones(1))
    assert ridge.weight[0, 0].tolist() == pytest.approx([1, 3], rel=0.01)


def test_a_regression_that_would_take_too_long_is_left_out_with_a_notice(monkeypatch, caplog):
    monkeypatch.setattr("hybridcast.tasks.summaries.linear.MAX_WORK", 100)
    steps, ridge = random(50, 1, 1), RidgeByLead(1, 1, 1)
    ridge.fit(steps[..., :0], steps, steps, distrust=torch.ones(1))
    assert not ridge.weight.any()
    assert "too many variables" in caplog.text


def test_a_ridge_without_observations_adds_nothing():
    ridge = Ridge(3, 1)
    ridge.fit(random(50, 3), torch.full((50, 1), torch.nan))
    assert not ridge(random(4, 3)).any()


@pytest.fixture(scope="module")
def info():
    """Five sites, whose flows grow threefold from each to the next."""
    data = synthetic.sites()
    data["flow"] *= 3.0 ** np.arange(5)[:, None]
    return prepared(data, inputs=["level", "wind"], forcings=["rain"])[0].info


def test_a_known_site_has_its_scale_of_training_and_any_other_that_of_its_history(info):
    site, history, statics = torch.tensor([0, 4, -1]), 40 + 9 * random(3, 200, 1), torch.zeros(3, 1, 0)
    level, spread = (each.flatten() for each in SiteScale(info, True, 0)(site, history, statics))
    flow = info.statistics["flow"]
    np.testing.assert_allclose(level[:2] * flow.std + flow.mean, info.climatology.mean[[0, 4], 0], rtol=1e-4)
    assert spread[0] < spread[1] / 10
    np.testing.assert_allclose([level[2], spread[2]], [history[2].mean(), history[2].std()], rtol=0.01)
    unidentified, _ = SiteScale(info, False, 0)(site, history, statics)
    torch.testing.assert_close(unidentified, history.mean(dim=1, keepdim=True))


@pytest.mark.parametrize("identified", [True, False])
def test_without_a_history_an_unknown_site_has_the_scale_of_sites_with_like_statics(info, identified):
    scale, statics = SiteScale(info, identified, 1), torch.linspace(-1.5, 1.5, 5)[:, None, None]
    scale.fit(torch.arange(5), statics)
    for history in (torch.zeros(2, 8, 0), torch.full((2, 8, 1), torch.nan)):
        level, spread = scale(torch.tensor([-1, -1]), history, statics[[0, 4]])
        assert level[0] < level[1]
        assert 0 < spread[0] < spread[1]


def test_rain_is_skewed_and_a_level_far_from_zero_is_not(info):
    assert [name for name in ("level", "wind", "rain") if is_skewed(info, name)] == ["rain"]
