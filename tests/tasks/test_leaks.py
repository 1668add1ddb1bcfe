"""No output depends on what could not have been known. The data goes in by the public door, as a Dataset."""

import numpy as np
import pytest
import xarray as xr

from hybridcast import Forecaster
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
    + [({"kind": kind, "patch": 3}, 0) for kind in ("encoder", "seq2seq", "lstm")],
    ids=lambda value: name(value) if isinstance(value, dict) else f"warmup={value}",
)
def test_a_simulation_ignores_later_forcing_and_all_observations(data, model, warmup):
    task, _ = prepared(data, model, **ROLES, history=11, horizon=0, warmup=warmup)
    # Windows are laid out by the calendar. NOW must not end one, or nothing later would be in it.
    assert task.reach == 1 or (data.time.values[NOW + 1].astype("datetime64[D]").astype(int)) % task.reach
    forecaster, first_changed = Forecaster(stirred(task)), data.time[NOW + 1]
    before = forecaster.predict(data)
    after = forecaster.predict(changed_after(changed_after(data, NOW, ["rain", "wind"]), 0, ["flow", "level"]))
    assert before.to_dataarray().notnull().all()
    xr.testing.assert_equal(*(each.sel(time=slice(data.time[NOW])) for each in (before, after)))
    assert (after.level != before.level).sel(time=first_changed).all()


def test_a_rollout_of_maps_ignores_later_states_and_uses_each_forcing_in_turn():
    data = synthetic.maps(steps=60)
    forecaster = Forecaster(stirred(prepared(data, targets=["t2m"], forcings=["msl"])[0]))
    starts = [str(data.time.values[NOW])[:16]]
    before = forecaster.predict(data, starts=starts)
    after = forecaster.predict(changed_after(changed_after(data, NOW, ["t2m"]), NOW + 2, ["msl"]), starts=starts)
    assert (after.t2m != before.t2m).any(["init_time", "latitude", "longitude"]).values.tolist() == [False, False, True]
