import numpy as np
import pytest
import torch

from hybridcast.api.forecaster import Forecaster
from hybridcast.core.errors import UserError
from tests import synthetic
from tests.running import prepared, stirred, whole_batch


def assert_it_can_learn(task, batch):
    loss = stirred(task).train().loss(batch)
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in task.parameters())
    assert any(weight.grad.any() for weight in task.parameters())


@pytest.mark.parametrize("kind", ["encoder", "seq2seq", "lstm"])
@pytest.mark.parametrize("horizon", [0, 3])
def test_holes_in_any_role_of_a_series_are_named_and_harmless(kind, horizon, caplog):
    data = synthetic.sites(steps=100)
    data["wind"][0, 5:30] = data["rain"][1, 20] = data["rate"][2] = data["flow"][3, :40] = np.nan
    roles = {"targets": ["flow", "level"], "inputs": ["wind"], "forcings": ["rain"], "statics": ["rate"]}
    model, transform = {"kind": kind, "normalize": True}, {"flow": "sqrt", "rain": "log"}
    task, datamodule = prepared(data, model, **roles, horizon=horizon, transform=transform)
    for named in ("wind (5% at 007)", "rain (0.2% at 01013500)", "rate (20% at birch)", "flow (8% at cedar)"):
        assert named in caplog.text
    batch = whole_batch(datamodule)
    batch.truth[1] = torch.nan
    assert_it_can_learn(task, batch)


def test_holes_in_any_role_of_a_map_are_harmless_and_land_stays_missing():
    data = synthetic.maps()
    data["sun"], data["height"] = data.msl * 2, data.msl.isel(time=0, drop=True).copy()
    data["t2m"][:, 0, :3] = data["msl"][10:14, 2] = data["sun"][7, 1] = data["height"][4] = np.nan
    roles = {"targets": ["msl", "t2m"], "forcings": ["sun"], "statics": ["height"]}
    task, datamodule = prepared(data, settings={"rollout": {"steps": 3, "start": 0}}, **roles)
    assert_it_can_learn(task, whole_batch(datamodule))
    forecast = Forecaster(task).predict(data, starts=["2001-01-04"])
    assert forecast.msl.notnull().all()
    assert (forecast.t2m.isnull() == data.t2m.isnull().all("time")).all()


def test_a_constant_field_gets_a_notice_and_a_finite_loss(caplog):
    data = synthetic.maps()
    task, datamodule = prepared(data.assign(zero=data.t2m * 0, flat=data.t2m * 0 + 280.1))
    assert "Constant throughout the training split, so nothing is learnt from: " in caplog.text
    assert all(name in caplog.text.partition("learnt from")[2] for name in ("zero", "flat"))
    assert_it_can_learn(task, whole_batch(datamodule))


def test_the_loss_is_the_same_for_values_near_1e_5():
    losses = []
    for scale in (1.0, 1e-6):
        task, datamodule = prepared((synthetic.maps()[["t2m"]] - 280) * scale)
        losses.append(stirred(task).loss(whole_batch(datamodule)).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_the_loss_of_maps_weighs_cells_by_area_and_counts_in_typical_changes():
    data = synthetic.maps()[["t2m"]]
    task, datamodule = prepared(data, horizon=1)
    squares = data.t2m.isel(time=slice(84)).astype(float).diff("time") ** 2
    area = np.cos(np.radians(data.latitude))
    expected = squares.isel(time=slice(1, None)).weighted(area).mean() / squares.mean()
    assert task.loss(whole_batch(datamodule)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_maps_train_on_single_steps_and_then_on_rollouts():
    task, datamodule = prepared(synthetic.maps(), settings={"rollout": {"steps": 3, "start": 0.5}})
    calls = []
    task.network.register_forward_hook(lambda *_: calls.append(task.progress))
    for task.progress in (0.49, 0.5):
        task.train().loss(whole_batch(datamodule))
    assert calls == [0.49, 0.5, 0.5, 0.5]


def test_a_site_held_out_of_training_is_told_apart_no_more_than_a_new_one():
    data = synthetic.sites()
    task, _ = prepared(data, forcings=["rain"], horizon=0, identify_sites=True, split={"by": "site"})
    forecaster = Forecaster(stirred(task))
    named, renamed = (forecaster.predict(each) for each in (data, data.assign_coords(site=list("abcde"))))
    known = data.site.values[(named.flow.values != renamed.flow.values).any(axis=0)]
    assert set(known) == {segment.site for segment in task.info.segments if segment.split == "train"}


@pytest.mark.parametrize(
    ("data", "model", "keys", "message"),
    [
        (
            synthetic.maps,
            {},
            {"targets": ["t2m"], "inputs": ["msl"]},
            r"data.inputs \(msl\) are known only for the past",
        ),
        (synthetic.maps, {}, {"horizon": 0}, "data.diagnostics"),
        (synthetic.maps, {"max_tokens": 9}, {}, "40 tokens, more than max_tokens=9"),
        (synthetic.maps, {"kv_heads": 3}, {}, "heads=2 must be a multiple of kv_heads=3"),
        (synthetic.sites, {}, {"horizon": 0}, "from data.forcings, and there are none"),
        (synthetic.sites, {}, {"forcings": ["flow"]}, "shown its answer"),
        (synthetic.sites, {}, {"inputs": ["flow"], "horizon": 0}, "shown its answer"),
        (synthetic.sites, {}, {"statics": ["rain"]}, "rain, which varies in time"),
        (synthetic.sites, {}, {"forcings": ["rate"]}, "rate, which has no time axis"),
        (synthetic.sites, {"kind": "encoder", "readout": "mean"}, {"forcings": ["rain"], "horizon": 0}, "warmup=7"),
    ],
)
def test_settings_that_contradict_the_data(data, model, keys, message):
    with pytest.raises(UserError, match=message):
        prepared(data(), model, **keys)


def test_a_network_that_always_adds_stays_within_the_datas_range_of_its_start():
    data = synthetic.maps()
    task, _ = prepared(data)
    torch.nn.init.constant_(task.network.head.linear.bias, 1.0)
    rise = Forecaster(task).predict(data, horizon=200)["t2m"][0, -1] - data["t2m"][-1]
    np.testing.assert_allclose(rise, np.ptp(data["t2m"][:84].to_numpy()), rtol=1e-4)


@pytest.mark.parametrize(("steps", "expected"), [(2, [1, 2, 2, 5]), (1, [1, 1, 1, 1])])
def test_rollouts_lengthen_towards_the_end_of_training(steps, expected):
    rollout = {"steps": steps, "longest": 12, "start": 0.5}
    task, datamodule = prepared(synthetic.maps(), settings={"rollout": rollout}, horizon=5)
    calls, counts = [], []
    task.network.register_forward_hook(lambda *_: calls.append(1))
    for task.progress in (0.4, 0.5, 0.89, 0.91):
        task.loss(whole_batch(datamodule))
        counts.append(len(calls) - sum(counts))
    assert counts == expected
    assert task.forward_passes_per_step() == pytest.approx(np.dot([0.5, 0.2, 0.2, 0.1], expected))
