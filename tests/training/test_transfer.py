"""Fine-tuning with other variables, and on other grids."""

import logging

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.tasks import checkpoint
from tests import synthetic
from tests.running import prepared, stirred, whole_batch

LEVELLED = {"levels": [8], "patch": 2, "climatology": True, "level_depth": 0, "shifts": False}
SUMMARISED = {"summaries": True, "copies": 2, "patch": 2, "gated": True}


def with_more(maps):
    """Add variables of every role. `wind` has gaps, and so a flag of its own."""
    random = np.random.default_rng(1)
    noise = {name: maps["msl"].copy(data=random.normal(3, 2, maps["msl"].shape)) for name in ("q", "sun", "wind", "z")}
    return maps.assign(
        noise | {"wind": noise["wind"].where(noise["wind"] < 6), "z": noise["z"].isel(time=0, drop=True)}
    )


def parent_and_child(here, data, model, before, after, new_data=None, **settings):
    """Save a parent whose every weight has a value, and start a child from it. Return both with their datamodules."""
    parent, old = prepared(data, model, **before)
    checkpoint.save(stirred(parent), here / "model.ckpt")
    settings["init_from"] = str(here / "model.ckpt")
    child, new = prepared(data if new_data is None else new_data, model, settings, **after)
    return parent, old, child.eval(), new


def forecast(task, datamodule, name):
    return task.predict(whole_batch(datamodule, "test")).values[:, :, task.info.roles.targets.index(name)]


@pytest.mark.parametrize(
    ("model", "window"),
    [
        (LEVELLED, {"rim": 1}),
        ({"stem": [4], "patch": 2}, {}),
        ({"patch": 2}, {"horizon": 0}),
        ({"kind": "seq2seq", "patch": [2, 2, 2]}, {}),
    ],
    ids=["levelled", "stem", "same time", "seq2seq"],
)
def test_maps_keep_their_forecast_when_variables_are_added_and_reordered(here, model, window, caplog):
    before = {"targets": ["msl", "t2m"], "forcings": ["sun"]} | window
    after = {"targets": ["q", "t2m", "msl"], "forcings": ["wind", "sun"], "statics": ["z"]} | window
    with caplog.at_level(logging.INFO):
        parent, old, child, new = parent_and_child(here, with_more(synthetic.maps(40)), model, before, after)
    for name in ("msl", "t2m"):
        expected = forecast(parent, old, name)
        torch.testing.assert_close(forecast(child, new, name), expected, rtol=1e-5, atol=0, equal_nan=True)
    assert "The weights of msl, t2m, sun are kept. Those of q, wind, z start at zero." in caplog.text


def test_a_network_of_stations_keeps_its_forecast_when_a_target_is_added(here):
    model = LEVELLED | {"kind": "vit"}
    before = {"source": "points", "as_points": True, "history": 2, "targets": ["tmax"]}
    after = before | {"targets": ["wind", "tmax"]}
    parent, old, child, new = parent_and_child(here, synthetic.stations(), model, before, after)
    expected = forecast(parent, old, "tmax")
    torch.testing.assert_close(forecast(child, new, "tmax"), expected, rtol=0, atol=0.01, equal_nan=True)


@pytest.mark.parametrize(
    "model",
    [
        {"kind": "encoder", "patch": 2, "averages": [4], "shortcut": True},
        {"kind": "seq2seq", "stem": [6], "independent": True},
        {"kind": "lstm", "copies": 2},
    ],
    ids=lambda model: model["kind"],
)
def test_series_keep_their_forecast_when_variables_are_added_and_reordered(here, model):
    before = {"targets": ["flow"], "forcings": ["rain"], "identify_sites": True}
    after = {"targets": ["level", "flow"], "forcings": ["wind", "rain"], "statics": ["rate"], "identify_sites": True}
    parent, old, child, new = parent_and_child(here, synthetic.sites(60), model, before, after)
    torch.testing.assert_close(forecast(child, new, "flow"), forecast(parent, old, "flow"), rtol=1e-4, atol=1e-4)


def test_series_from_maps_keep_their_forecast_when_a_map_is_added(here):
    shared = {"targets": ["t2m"], "series": {"points": {"here": [36, 90]}}}
    roles = shared | {"inputs": ["t2m"]}, shared | {"inputs": ["msl", "t2m"]}
    parent, old, child, new = parent_and_child(here, synthetic.maps(40), {"kind": "vit_scalar", "patch": 2}, *roles)
    torch.testing.assert_close(forecast(child, new, "t2m"), forecast(parent, old, "t2m"))


def test_a_dropped_forcing_counts_as_its_mean(here):
    data = with_more(synthetic.maps(40))
    roles = {"targets": ["t2m"], "forcings": ["q", "sun"]}, {"targets": ["t2m"], "forcings": ["sun"]}
    parent, old, child, new = parent_and_child(here, data, LEVELLED, *roles)
    batch = whole_batch(old, "test")
    batch.past[:, :, 1] = batch.future[:, :, 0] = parent.info.statistics["q"].mean
    torch.testing.assert_close(forecast(child, new, "t2m"), parent.predict(batch).values[:, :, 0], rtol=1e-5, atol=0)


def test_with_summaries_the_network_gets_the_old_features_as_it_did(here):
    """The regression beside the network is solved anew, so the network's own outputs are compared."""
    before, after = {"forcings": ["rain"]}, {"targets": ["level", "flow"], "forcings": ["wind", "rain"]}
    data = synthetic.sites(120)
    parent, old, child, new = parent_and_child(here, data, {"kind": "lstm"} | SUMMARISED, before, after)
    outputs = []
    for task, datamodule in ((parent, old), (child, new)):
        with task.network.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
            forecast(task, datamodule, "flow")
    torch.testing.assert_close(outputs[1][1::2], outputs[0], rtol=1e-3, atol=1e-3)


def test_a_variable_with_another_transform_is_not_kept_and_cannot_be_frozen(here):
    before = {"forcings": ["rain", "wind"]}
    after = before | {"transform": {"rain": "sqrt"}}
    parent, _, child, _ = parent_and_child(here, synthetic.sites(60), {}, before, after)
    old, new = (task.network.embedding[0].linear.weight for task in (parent, child))
    assert not new[:, 1].any()
    assert torch.equal(new[:, [0, 2]], old[:, [0, 2]])
    with pytest.raises(UserError, match="none for a new variable"):
        parent_and_child(here, synthetic.sites(60), {}, before, after, freeze=["embedding"])


def seasonal(latitude, longitude, start, steps):
    """Weekly maps with a cycle of four months, whose amplitude grows to the east."""
    time = xr.date_range(start, periods=steps, freq="7D")
    phase = xr.DataArray(2 * np.pi * (time.day_of_year.to_numpy() - 1) / 365.2425, {"time": time})
    north, east = (
        xr.DataArray(each, {name: each}) for name, each in (("latitude", latitude), ("longitude", longitude))
    )
    return (280 + north / 10 + (1 + east / 10) * np.sin(3 * phase)).transpose("time", ...).to_dataset(name="t2m")


def test_on_a_part_of_the_grid_each_token_and_cell_keeps_its_own_position_and_normals(here, caplog):
    whole = seasonal(np.arange(40.0, 48), np.arange(0.0, 12), "2000-01-01", 300)
    part = seasonal(np.arange(42.0, 48), np.arange(4.0, 12), "2010-01-01", 80)
    with caplog.at_level(logging.INFO):
        parent, _, child, _ = parent_and_child(here, whole, LEVELLED, {}, {}, part)
    table = parent.network.position.table.unflatten(0, (4, 6))
    torch.testing.assert_close(child.network.position.table, table[1:, 2:].flatten(0, 1))
    # One year alone would have given one harmonic, and none of this cycle.
    torch.testing.assert_close(child.normals.coefficients[:, 1:], parent.normals.coefficients[:, 1:, :, 2:, 4:])
    assert "interpolated to this one by latitude and longitude. Its normals of t2m are interpolated" in caplog.text


def test_at_a_finer_resolution_and_elsewhere_the_position_table_is_adapted(here, caplog):
    coarse = seasonal(np.arange(40.0, 48), np.arange(0.0, 12), "2000-01-01", 80)
    fine = seasonal(np.arange(39.75, 47.5, 0.5), np.arange(-0.25, 11.5, 0.5), "2010-01-01", 80)
    parent, _, child, _ = parent_and_child(here, coarse, LEVELLED, {}, {}, fine)
    old, new = (task.network.position.table.detach() for task in (parent, child))
    pooled = new.unflatten(0, (4, 2, 6, 2)).mean((1, 3)).flatten(0, 1)
    assert np.corrcoef(pooled.flatten(), old.flatten())[0, 1] > 0.95

    elsewhere = seasonal(np.arange(0.0, 8), np.arange(50.0, 66), "2010-01-01", 80)
    with caplog.at_level(logging.INFO):
        parent, _, child, _ = parent_and_child(here, coarse, LEVELLED, {}, {}, elsewhere)
    old, new = (task.network.position.table.unflatten(0, (4, -1)) for task in (parent, child))
    torch.testing.assert_close(new[:, [0, -1]], old[:, [0, -1]])
    assert "stretched over this one. The normals are this run's own." in caplog.text
