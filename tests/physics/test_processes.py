import pytest
import torch

from hybridcast.physics.carbon import Q10, FluxPartition
from hybridcast.physics.hbv import HBV, CorrectedHBV, extraterrestrial_radiation
from hybridcast.physics.process import arguments
from hybridcast.physics.time_loop import integrate, integrate_plainly
from hybridcast.physics.traced_step import traced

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


def test_the_corrected_hbv_is_hbv_under_scaled_precipitation():
    given, factor = hbv_inputs(0), uniform(0.3, 2.5, 3, 400)
    results = CorrectedHBV()(given | {"precipitation_factor": factor})
    corrected = results.pop("corrected_precipitation")
    torch.testing.assert_close(corrected, factor * given["precipitation"])
    torch.testing.assert_close(results, HBV()(given | {"precipitation": corrected}))


@pytest.mark.parametrize("steps", [5, 40])
def test_routing_is_the_same_with_constants_as_with_series_of_them(steps):
    runoff, constants = uniform(0, 9, 3, steps), uniform(1, 4, 2, 3, 1).requires_grad_()
    layouts = constants.expand(-1, -1, steps), constants.repeat(1, 1, steps)
    routed = [HBV().after(runoff, *each)["discharge"] for each in layouts]
    torch.testing.assert_close(*routed)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), constants) for each in routed))


@pytest.mark.parametrize(
    ("equation", "is_traced"),
    [
        (lambda rain, store: 2 / (1 + store) - (-rain).exp() + (1 + rain).log() * 2**-store, True),
        (lambda rain, store: torch.maximum(rain.sqrt(), store.tanh()) + (store - rain).abs().clamp(max=0.3), True),
        (lambda rain, store: torch.nn.functional.relu(rain - store).clamp_min(0.1).clamp(store / 2, rain + 1), True),
        (lambda rain, store: rain, True),
        (lambda rain, store: torch.where(rain > 0.5, rain, store), False),
        (lambda rain, store: torch.add(rain, store, alpha=0.5), False),
        (lambda rain, store: rain + store * torch.tensor([0.1, 0.2, 0.3]), False),
        (lambda rain, store: rain if len(store) else store, False),
    ],
)
def test_a_step_is_traced_only_if_numpy_can_do_the_same(equation, is_traced):
    def step(rain, store, before):
        return {"store": equation(rain, store), "before": store + 0 * before}

    torch.manual_seed(0)
    series, initial = {"rain": uniform(0, 1, 3, 7)}, {"store": uniform(0, 1, 3), "before": uniform(0, 1, 3)}
    replay = traced(step, series, initial)
    assert (replay is not None) == is_traced
    if replay:
        ends = torch.stack(list(integrate_plainly(step, series, initial).values()))
        torch.testing.assert_close(replay.trajectory(series)[..., 1:], ends[..., :-1])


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
