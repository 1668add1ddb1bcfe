import pytest
import torch

from hybridcast.physics.carbon import Q10, FluxPartition
from hybridcast.physics.hbv import HBV, extraterrestrial_radiation
from hybridcast.physics.process import arguments
from hybridcast.physics.time_loop import integrate

STORES = [*HBV.states, "channel_store"]


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(*shape, dtype=torch.float64)


def hbv_inputs(seed, steps=400, **fixed):
    """Random weather, and parameters that jump anywhere within their bounds from day to day."""
    torch.manual_seed(seed)
    shape = 3, steps
    year = (torch.arange(steps) / 365 % 1).double().expand(shape)
    values = {name: uniform(each.lower, each.upper, *shape) for name, each in HBV.parameters.items()} | {
        "precipitation": uniform(-30, 25, *shape).relu(),
        "temperature": uniform(-5, 15, *shape) - 12 * (2 * torch.pi * year).cos(),
        "latitude": uniform(-90, 90, 3, 1).expand(shape),
        "time_of_year": year,
    }
    return values | {name: torch.full(shape, value, dtype=torch.float64) for name, value in fixed.items()}


@pytest.mark.parametrize("seed", range(3))
def test_hbv_neither_makes_nor_loses_water(seed):
    given = hbv_inputs(seed)
    results = HBV()(given)
    gained = sum(results[name] for name in STORES) - sum(state.initial for state in HBV.states.values())
    net = (given["precipitation"] - results["evapotranspiration"] - results["discharge"]).cumsum(1)
    torch.testing.assert_close(gained, net, atol=1e-8, rtol=0)
    assert all(values.min() > -1e-9 for values in results.values())
    assert all(values.max() > 0.1 for values in results.values())


@pytest.mark.parametrize(
    "weather",
    [
        {"precipitation": 0.0, "temperature": 60.0},
        {"precipitation": 2000.0, "temperature": 20.0},
        {"precipitation": 50.0, "temperature": -80.0},
        {"precipitation": 0.0, "latitude": 90.0, "beta": 0.5, "fc": 30.0, "pet_factor": 3.0},
    ],
)
def test_hbv_has_finite_gradients_with_empty_stores_and_in_extreme_weather(weather):
    given = {name: value.float() for name, value in hbv_inputs(0, **weather).items()}
    parameters = [given[name].requires_grad_() for name in HBV.parameters]
    gradients = torch.autograd.grad(HBV()(given)["discharge"].square().mean(), parameters)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_the_adjoint_gives_the_gradient_of_a_plain_loop():
    model, given = HBV(), hbv_inputs(1, steps=60)
    initial = {name: torch.full((3,), state.initial).double() for name, state in HBV.states.items()}
    wanted = arguments(model.step, given | model.before(**arguments(model.before, given)) | initial)
    series = {name: value.clone().requires_grad_() for name, value in wanted.items() if name not in initial}
    states, steps = initial, []
    for day in range(60):
        steps.append(model.step(**{name: value[:, day] for name, value in series.items()}, **states))
        states = {name: steps[-1][name] for name in initial}
    plain = {name: torch.stack([step[name] for step in steps], dim=1) for name in steps[0]}
    fast, weights = integrate(model.step, series, initial), uniform(-1, 1, 3, 60)
    torch.testing.assert_close(fast, plain)
    gradients = [
        torch.autograd.grad((weights * (each["runoff"] + each["snow"])).sum(), list(series.values()))
        for each in (fast, plain)
    ]
    torch.testing.assert_close(*gradients)
    assert all(gradient.any() for gradient in gradients[0])


def test_radiation_agrees_with_example_8_of_fao_56():
    third_of_september = torch.tensor(245 / 365)
    assert extraterrestrial_radiation(torch.tensor(-20.0), third_of_september) == pytest.approx(32.2, abs=0.05)


def constant(**values):
    return {name: torch.full((1, 1), value) for name, value in values.items()}


def test_respiration_rises_by_q10_over_ten_degrees():
    assert Q10()(constant(temperature=35.0, rb=3.0, q10=1.5))["respiration"].item() == pytest.approx(6.75)


def test_net_exchange_is_respiration_less_efficiency_times_radiation():
    given = constant(temperature=15.0, radiation=250.0, rb=4.0, q10=2.0, lue_max=1.0, half_saturation=250.0)
    results = {name: value.item() for name, value in FluxPartition()(given).items()}
    assert results == pytest.approx({"lue": 0.5, "gpp": 0.5 * 21.6, "respiration": 4.0, "nee": 4.0 - 10.8})
