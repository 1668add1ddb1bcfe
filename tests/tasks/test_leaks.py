"""No output depends on what could not have been known. The data goes in by the public door, as a Dataset."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast import Forecaster
from hybridcast.data.batches import Batches, batch_first
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.windows import WindowSpec
from hybridcast.tasks.choice import build_task
from tests import synthetic
from tests.running import prepared, stirred

OPTIONS = [
    {},
    {"patch": 3},
    {"patch": 4, "stride": 2, "averages": [2, 30]},
    {"normalize": True},
    {"relative": True},
    {"independent": True},
    {"shortcut": True},
    {"patch": 5, "normalize": True, "relative": True, "independent": True},
    {"summaries": True, "copies": 2},
    {"summaries": True, "patch": 3, "stride": 2, "averages": [2], "stem": [4]},
]
MODELS = [{"kind": kind} | options for kind in ("encoder", "seq2seq", "lstm") for options in OPTIONS]
READOUTS = [{"kind": "encoder", "patch": 3, "normalize": True, "readout": name} for name in ("flat", "mean", "last")]
ROLES = {"targets": ["flow", "level"], "inputs": ["wind"], "forcings": ["rain"], "statics": ["rate"]}
NOW = 31


def name(model):
    return " ".join(f"{key}={value}" for key, value in model.items())


@pytest.fixture(scope="module")
def data():
    """A hole that ends just after NOW tempts any filling to reach forward."""
    data = synthetic.sites(steps=70, ids=("a", "b"))
    data["level"][0, NOW - 1 : NOW + 1] = data["wind"][1, NOW] = data["rain"][1, NOW - 1] = np.nan
    return data


def changed_after(data, step, names):
    """The first site's later values go missing, and the second's grow."""
    later = data.time > data.time[step]
    shift = xr.DataArray([np.nan, 50], dims="site") if "site" in data.dims else 50
    return data.assign({name: data[name].where(~later, data[name] + shift) for name in names})


def implementations(base):
    return [kind for child in base.__subclasses__() for kind in (child, *implementations(child))]


# A window that fills gaps sees both sides, in a store of its own. tests/gaps/test_gap_data.py has its leak tests.
every_window = pytest.mark.parametrize("kind", [each for each in implementations(WindowSpec) if each is not GapFilling])


@pytest.fixture(scope="module")
def numbered():
    """A task and a store in which no two values are equal, so that each shows where it was read."""
    data = synthetic.sites(steps=70, ids=("a", "b"))
    for position, variable in enumerate(["flow", "level", "wind", "rain"], 1):
        numbers = 1000 * position + np.arange(data[variable].size, dtype="f4")
        data[variable] = data[variable].copy(data=numbers.reshape(data[variable].shape))
    task, datamodule = prepared(data, **ROLES)
    return task, datamodule.store


def test_the_kinds_of_window_are_found():
    assert {kind.__name__ for kind in implementations(WindowSpec)} >= {"Forecast", "Simulation"}


@every_window
@pytest.mark.parametrize("layout", ["sliding_windows", "scoring_windows"])
def test_a_batch_hides_what_is_scored_and_the_inputs_after_the_history(numbered, kind, layout):
    _, store = numbered
    index, window = store.index, kind(past=5, future=4)
    windows = getattr(window, layout)(index, index.present, index.present)
    batches = Batches(store, windows, index.sites)
    assert len(windows) > 20
    for position, first in enumerate(windows.first):
        tensors = {
            field: values.flatten()
            for field, values in batches[np.array([position])].by_name().items()
            if isinstance(values, torch.Tensor)
        }
        truth = tensors.pop("truth")
        assert truth.isfinite().any()
        unknown = store.values[first + window.history :, index.roles.varying.index("wind")]
        assert not np.isin(torch.cat(list(tensors.values())), [*truth, *unknown]).any()


@every_window
@pytest.mark.parametrize("network", ["encoder", "seq2seq", "lstm"])
@pytest.mark.parametrize("summaries", [False, True])
def test_a_model_ignores_the_truth_and_in_a_causal_window_the_later_steps(data, kind, network, summaries):
    task, datamodule = prepared(data, {"kind": network, "summaries": summaries}, **ROLES)
    index, window = datamodule.store.index, kind(past=5, future=4)
    task = stirred(build_task(replace(task.info, window=window), task.settings))
    windows = window.sliding_windows(index, index.present, index.present)
    batch = Batches(datamodule.store, windows, index.sites)[np.arange(6)]
    before = task.predict(batch).values
    assert torch.equal(task.predict(batch.replace(truth=batch.truth + 50)).values, before)
    future = batch.future.clone()
    batch_first(future)[:, -1] += 50
    changed = (task.predict(batch.replace(future=future)).values != before).any(dim=2)
    assert changed[:, -1].all()
    assert not (window.causal and changed[:, :-1].any())


@pytest.mark.parametrize("model", MODELS + READOUTS, ids=name)
def test_a_forecast_ignores_all_after_its_start_but_the_forcings(data, model):
    forecaster = Forecaster(stirred(prepared(data, model, **ROLES, transform={"flow": "log"})[0]))
    starts = [str(data.time.values[step])[:10] for step in (NOW, NOW + 1)]
    before = forecaster.predict(data, starts=starts)
    changed = changed_after(changed_after(data, NOW, ["flow", "level", "wind"]), NOW + 3, ["rain"])
    after = forecaster.predict(changed, starts=starts)
    assert before.to_dataarray().notnull().all()
    xr.testing.assert_allclose(after.isel(init_time=0), before.isel(init_time=0), rtol=1e-5)
    assert (after.level != before.level).isel(init_time=1).any("lead_time").all()


@pytest.mark.parametrize(
    ("model", "warmup"),
    [(model, 4) for model in MODELS]
    + [(model, 10) for model in READOUTS]
    + [({"kind": kind, "patch": 3}, 0) for kind in ("encoder", "seq2seq", "lstm")]
    + [({"kind": kind, "summaries": True}, 0) for kind in ("encoder", "seq2seq", "lstm")],
    ids=lambda value: name(value) if isinstance(value, dict) else f"warmup={value}",
)
def test_a_simulation_ignores_later_forcing_and_all_observations(data, model, warmup):
    task, _ = prepared(data, model, **ROLES, history=11, horizon=0, warmup=warmup)
    # Windows are laid out by the calendar. NOW must not end one, or nothing later would be in it.
    next_day = data.time.values[NOW + 1].astype("datetime64[D]").astype(int)
    assert task.training_horizon == 1 or next_day % task.training_horizon
    forecaster, first_changed = Forecaster(stirred(task)), data.time[NOW + 1]
    before = forecaster.predict(data)
    after = forecaster.predict(changed_after(changed_after(data, NOW, ["rain", "wind"]), 0, ["flow", "level"]))
    assert before.to_dataarray().notnull().all()
    xr.testing.assert_equal(*(each.sel(time=slice(data.time[NOW])) for each in (before, after)))
    assert (after.level != before.level).sel(time=first_changed).all()


@pytest.mark.parametrize("horizon", [3, 0])
def test_summaries_and_sizes_owe_nothing_to_validation_or_the_test(horizon):
    data = synthetic.sites(steps=100, freq="6h")
    model, keys = {"summaries": True, "width": None}, {"horizon": horizon, "identify_sites": None, **ROLES}
    task, _ = prepared(data, model, **keys)
    last = np.datetime64(max(each.last for each in task.info.segments_of("train")), "s")
    changed = data.assign(
        {name: data[name].where(data.time <= last, -50) for name in ("flow", "level", "wind", "rain")}
    )
    other, _ = prepared(changed, model, **keys)
    assert task.summaries.fitted
    assert (other.settings.model, other.settings.trainer) == (task.settings.model, task.settings.trainer)
    torch.testing.assert_close(dict(other.named_buffers()), dict(task.named_buffers()), rtol=0, atol=0, equal_nan=True)


def test_a_rollout_of_maps_ignores_later_states_and_uses_each_forcing_in_turn():
    data = synthetic.maps(steps=60)
    forecaster = Forecaster(stirred(prepared(data, targets=["t2m"], forcings=["msl"])[0]))
    starts = [str(data.time.values[NOW])[:16]]
    before = forecaster.predict(data, starts=starts)
    after = forecaster.predict(changed_after(changed_after(data, NOW, ["t2m"]), NOW + 2, ["msl"]), starts=starts)
    assert (after.t2m != before.t2m).any(["init_time", "latitude", "longitude"]).values.tolist() == [False, False, True]
