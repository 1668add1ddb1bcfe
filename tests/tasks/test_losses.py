import pytest
import scores.continuous
import torch
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.settings import LossSettings
from hybridcast.tasks.losses import NSE_FLOOR, Loss

KINDS = ["mse", "mae", "huber", "nse", "nse_huber", "nse_window", "kge"]
# Two samples of two steps, from sites whose deviations are 0.9 and 1.9. The errors are 0.5, −3, missing and 2.
SITE, SPREADS = torch.tensor([0, 1]), torch.tensor([[0.9, 0.9], [1.9, 1.9]])
TRUTH = torch.tensor([[1.0, 5], [torch.nan, 2]])[..., None]
FORECAST = torch.tensor([[1.5, 2], [70, 4]])[..., None]


def loss(targets=("a",), zero=0.0, **settings):
    return Loss(LossSettings(**settings), targets, [zero] * len(targets), SPREADS)


@pytest.mark.parametrize(
    ("kind", "total"),
    [("mse", 0.25 + 9 + 4), ("mae", 0.5 + 3 + 2), ("huber", 0.125 + 2.5 + 1.5), ("nse", 9.25 / 1**2 + 4 / 2**2)],
)
def test_a_loss_is_the_mean_over_what_was_observed(kind, total):
    assert loss(kind=kind)(FORECAST, TRUTH, SITE).item() == pytest.approx(total / 3)


def test_nse_huber_is_the_huber_loss_of_errors_in_each_sites_own_scale():
    spreads = SPREADS[:, 0] + NSE_FLOOR * SPREADS[:, 0].median()
    small, large, other = 0.5 / spreads[0], 3 / spreads[0], 2 / spreads[1]
    expected = (small**2 / 2 + (large - 0.5) + (other - 0.5)) / 3
    assert loss(kind="nse_huber")(FORECAST, TRUTH, SITE).item() == pytest.approx(expected.item())
    shrunk = Loss(LossSettings(kind="nse_huber"), ("a",), [0.0], SPREADS / 1000)
    assert shrunk(FORECAST / 1000, TRUTH / 1000, SITE).item() == pytest.approx(expected.item(), rel=1e-5)


def test_nse_window_gives_a_sample_with_one_value_the_weight_of_one_with_two():
    first, second = (SPREADS[:, 0] + NSE_FLOOR * SPREADS[:, 0].median()).tolist()
    expected = ((0.25 + 9) / 2 / first**2 + 4 / second**2) / 2
    assert loss(kind="nse_window")(FORECAST, TRUTH, SITE).item() == pytest.approx(expected)


def test_kge_is_that_of_the_physical_values():
    forecast, truth = (xr.DataArray(values.flatten().numpy() + 7) for values in (FORECAST, TRUTH))
    expected = 1 - scores.continuous.kge(forecast, truth).item()
    assert loss(kind="kge", zero=-7.0)(FORECAST, TRUTH, SITE).item() == pytest.approx(expected, rel=1e-5)


def test_each_target_has_its_own_kind_and_weight():
    criterion = loss(("a", "b"), kinds={"b": "mae"}, weights={"a": 3})
    value = criterion(torch.cat([FORECAST, 2 * FORECAST], 2), torch.cat([TRUTH, 2 * TRUTH], 2), SITE)
    assert value.item() == pytest.approx(0.75 * 13.25 / 3 + 0.25 * 11 / 3)


def test_cells_are_weighted():
    value = loss()(FORECAST, TRUTH, SITE, torch.tensor([3.0, 1]))
    assert value.item() == pytest.approx((3 * 0.25 + 9 + 4) / 5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("truth", [TRUTH, TRUTH * torch.nan, torch.zeros_like(TRUTH)], ids=["holes", "none", "flat"])
@pytest.mark.parametrize("forecast", [FORECAST, torch.zeros_like(FORECAST)], ids=["varied", "untrained"])
def test_gradients_are_finite_and_nothing_is_learnt_from_a_missing_value(kind, truth, forecast):
    forecast = forecast.clone().requires_grad_()
    value = loss(kind=kind)(forecast, truth, SITE)
    value.backward()
    assert value.isfinite()
    assert forecast.grad.isfinite().all()
    assert not forecast.grad[truth.isnan()].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": {"flw": 2}}, "Did you mean flow"),
        ({"kinds": {"x": "mae"}}, "names x"),
        ({"weights": {"flow": 0}}, "all 0"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(UserError, match=message):
        loss(("flow",), **settings)
