"""Process models with gaps in their forcings, with coupled samples, and with gradients that aren't finite."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.physics import Forcing, Output, Process, State
from tests import synthetic
from tests.running import refusal, saved

HYBRID = Path(__file__).parents[2] / "fixtures" / "format-1" / "hybrid"


def test_outputs_are_missing_where_a_forcing_is_and_unchanged_elsewhere():
    model, data = hybridcast.load(HYBRID), xr.load_dataset(HYBRID / "data.nc")
    whole = model.predict(data).respiration
    gap = whole.time.isin(whole.time[2:5]) & (whole.site == whole.site[0])
    data["temperature"] = data.temperature.where(~gap.reindex(time=data.time, fill_value=False))
    assert whole.notnull().all()
    xr.testing.assert_allclose(model.predict(data).respiration, whole.where(~gap))


def test_the_scores_are_those_of_the_steps_that_predict_writes(caplog):
    model, data = hybridcast.load(HYBRID), xr.load_dataset(HYBRID / "data.nc")
    data["temperature"] = data.temperature.where(~data.time.isin(data.time[-9:-3]))
    errors = model.predict(data).respiration - data.respiration
    scores = model.evaluate(data).sel(forecast="model", site="", lead=0)
    assert scores.rmse.item() == pytest.approx(np.sqrt((errors**2).mean()).item(), rel=1e-5)
    assert "lack a forcing, and are not scored" in caplog.text


def test_importance_ignores_the_observations_at_steps_that_lack_a_forcing():
    model, data = hybridcast.load(HYBRID), xr.load_dataset(HYBRID / "data.nc")
    forced = ~data.time.isin(data.time[-9:-3])
    data["temperature"] = data.temperature.where(forced)
    other = data.assign(respiration=data.respiration.where(forced, 2 * data.respiration))
    xr.testing.assert_equal(model.explain(data)["importance"].dataset, model.explain(other)["importance"].dataset)


class Stores(Process):
    forcings = {"rain": Forcing("mm")}
    states = {"store": State("mm", initial=1)}
    outputs = {"flow": Output("mm")}

    def __init__(self, exchange):
        self.exchange, self.calls = exchange, 0

    def step(self, rain, store):
        self.calls += 1
        return {"flow": 0.5 * store, "store": 0.25 * store + 0.25 * self.exchange(store) + rain}


@pytest.mark.parametrize(
    "exchange",
    [lambda store: store.roll(1, 0), lambda store: store.mean(), lambda store: store * torch.tensor([0.0, 1.0, 2.0])],
    ids=["downstream", "mean", "by sample"],
)
def test_a_step_that_couples_samples_has_the_values_and_gradients_of_a_plain_loop(exchange):
    process, rain = Stores(exchange), torch.arange(15.0).reshape(3, 5).requires_grad_()
    weights, store, flows = torch.arange(15.0).reshape(3, 5) ** 2, torch.ones(3), []
    for each in rain.unbind(1):
        flow, store = process.step(each, store).values()
        flows.append(flow)
    expected = torch.stack(flows, dim=1)
    with torch.inference_mode():
        torch.testing.assert_close(process({"rain": rain.detach().clone()})["flow"], expected)
    gradients = [torch.autograd.grad(flow, rain, weights) for flow in (process({"rain": rain})["flow"], expected)]
    torch.testing.assert_close(*gradients)


def test_a_step_that_works_value_by_value_is_tried_once_and_keeps_the_adjoint(caplog):
    process, rain = Stores(torch.tanh), torch.arange(15.0).reshape(3, 5).requires_grad_()
    process({"rain": rain})
    process.calls = 0
    process({"rain": rain})
    assert process.calls == 1 + 2  # The trace, and then all steps at once for the Jacobians and for the results.
    assert not caplog.records


ROOTED = """
from hybridcast.physics import Forcing, Output, Parameter, Process, State


class Rooted(Process):
    forcings = {"rain": Forcing("mm day-1")}
    parameters = {"kept": Parameter(0.5, 0, 1), "drainage": Parameter(0.2, 0, 1)}
    states = {"store": State("mm", initial=1)}
    outputs = {"flow": Output("mm day-1")}

    def step(self, rain, store, kept, drainage):
        return {"flow": FLOW, "store": kept * rain}
"""


@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        ("drainage * store.sqrt()", "flow has no finite gradient by store."),
        ("store + (drainage * rain).sqrt()", "flow has no finite gradient by drainage."),
    ],
)
def test_the_root_of_zero_is_named(here, monkeypatch, flow, expected):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("rooted.py").write_text(ROOTED.replace("FLOW", flow))
    data = synthetic.sites(60)[["rain", "flow"]].drop_attrs()
    data["rain"] = data.rain.where(np.arange(60) % 3 > 0, 0)
    line = f"train model=hybrid physics.kind=rooted.Rooted data=series data.path={saved(data, 'data.nc')}"
    try:
        message = refusal(f"{line} data.targets=[flow] data.history=8 trainer=cpu trainer.max_steps=3 report=false")
    finally:
        sys.modules.pop("rooted", None)
    assert expected in message
    assert "learning rate" not in message
