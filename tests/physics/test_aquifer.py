import pytest
import torch

from hybridcast.physics.aquifer import Aquifer

DAYS = 300


def given(**fixed):
    """Made-up weather with a winter, and the default parameters."""
    random = torch.Generator().manual_seed(0)
    season = (2 * torch.pi * torch.arange(DAYS) / DAYS).cos()
    weather = {
        "precipitation": (30 * torch.rand(2, DAYS, generator=random) - 15).relu(),
        "temperature": 4 - 12 * season,
        "evaporation": 3 - 3 * season,
    }
    values = {name: each.default for name, each in Aquifer.parameters.items()} | weather | fixed
    return {name: torch.as_tensor(value).double().expand(2, DAYS).clone() for name, value in values.items()}


def test_without_evaporation_all_water_is_stored_or_recharged():
    forcings = given(evaporation=0.0)
    results = Aquifer()(forcings)
    stored = results["snow"] + results["soil"] - Aquifer.states["soil"].initial
    torch.testing.assert_close(stored, (forcings["precipitation"] - results["recharge"]).cumsum(1))
    assert results["snow"].max() > 50


@pytest.mark.parametrize(("drain_slope", "head"), [(1.0, 8.0), (0.25, 2.0)])
def test_steady_rain_on_a_full_soil_raises_the_head_by_its_gains(drain_slope, head):
    weather = {"precipitation": 11.0, "temperature": 10.0, "evaporation": 0.0}
    gains = {"fast_gain": 0.1, "medium_gain": 0.2, "slow_gain": 0.2, "soil_gain": 10.0}
    others = {"medium_time": 5.0, "slow_time": 10.0, "drain_level": 0.0, "drain_slope": drain_slope}
    assert Aquifer()(given(**weather, **gains, **others))["head"][0, -1].item() == pytest.approx(head, abs=1e-4)


@pytest.mark.parametrize("weather", [{}, {"precipitation": 0.0, "evaporation": 30.0, "beta": 0.3}])
def test_gradients_are_finite_even_in_a_dry_soil(weather):
    values = given(**weather)
    parameters = [values[name].requires_grad_() for name in Aquifer.parameters]
    gradients = torch.autograd.grad(Aquifer()(values)["head"].square().mean(), parameters)
    assert all(gradient.isfinite().all() for gradient in gradients)
