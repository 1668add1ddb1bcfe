"""What changes on large maps, which these tests bring about by lowering the limits."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import hybridcast
from hybridcast.data import datamodule as datamodules
from hybridcast.data import rounding
from hybridcast.tasks import checkpoint, compression, rollout
from hybridcast.tasks.base import Task
from tests import synthetic
from tests.running import prepared, saved, stirred, succeed, weights, whole_batch

LEVELLED = {"levels": [8], "patch": 2, "depth": 2, "climatology": True, "window": 2}


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(rounding, "LARGE_CELLS", 40)


def test_rounding_follows_each_variables_deviation():
    values, deviations = np.float32([101_325.3, 0.01234, 7.77, np.nan]), np.float32([300, 0.05, 0, 1])
    found = rounding.rounded(values.reshape(4, 1, 1), deviations.reshape(4, 1, 1))
    np.testing.assert_array_equal(found.ravel(), np.float32([101_328, 6 / 512, 7.77, np.nan]))


def test_the_stored_form_of_packed_maps(monkeypatch):
    """Checkpoints hold this form, so it must never change."""
    monkeypatch.setattr(rounding, "LARGE_CELLS", 3)
    maps = torch.tensor([[100.0, 99.5, 101.0], [100.5, 100.0, torch.nan], [100.5, 100.0, 0.0]]).view(3, 1, 1, 3)
    planes = [[144, 1, 6], [1, 0, 0], [0] * 3, [0] * 3], [[2, 0, 149], [0, 0, 1], [0] * 3, [0] * 3], [[0] * 3] * 4
    entries = {
        "planes": torch.tensor(planes, dtype=torch.uint8)[:, None],
        "follows": torch.tensor([[False], [True], [True]]),
        "missing": torch.tensor([0b00000100, 0], dtype=torch.uint8),
        "steps": [0.5],
        "shape": [3, 1, 1, 3],
    }
    torch.testing.assert_close(compression.packed(maps), {"packed_maps": entries})
    torch.testing.assert_close(compression.unpacked({"packed_maps": entries}), maps, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("odd", [torch.inf, 1e-30, 0.1])
def test_maps_that_are_not_rounded_are_stored_as_they_are(large, odd):
    maps = torch.full((1, 5, 8), 3.0)
    maps[0, 0, 0] = odd
    assert compression.packed(maps) is maps


def test_a_large_climatology_is_within_a_thirtieth_of_a_deviation(monkeypatch):
    maps = synthetic.maps()
    exact = prepared(maps)[0].info.climatology.table
    monkeypatch.setattr(rounding, "LARGE_CELLS", 40)
    task, datamodule = prepared(maps)
    errors = np.abs(task.info.climatology.table - exact) / datamodule.store.values.std(axis=0)
    assert 0.002 < np.nanmax(errors) < 0.04  # The deviations that set the steps are those of a sample.


def test_a_large_checkpoint_is_compressed_lacks_what_can_be_derived_and_forecasts_the_same(large, tmp_path):
    task, datamodule = prepared(synthetic.maps(), LEVELLED)
    checkpoint.save(stirred(task), path := tmp_path / "model.ckpt")
    assert not weights(path).keys() & {"normals.coefficients", "location"}
    with zipfile.ZipFile(path) as archive:
        assert {part.compress_type for part in archive.infolist()} == {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    assert "packed_maps" in torch.load(path)["hybridcast"]["description"]["climatology"]["table"]
    batch = whole_batch(datamodule, "val")
    assert torch.equal(checkpoint.load(path, Task).predict(batch).values, task.predict(batch).values)


def test_normals_that_came_from_elsewhere_stay_in_a_large_checkpoint(large, tmp_path):
    parent, _ = prepared(synthetic.maps(), LEVELLED)
    checkpoint.save(parent, tmp_path / "parent.ckpt")
    task, _ = prepared(synthetic.maps(seed=1), LEVELLED, {"init_from": str(tmp_path / "parent.ckpt")})
    for _ in range(2):
        checkpoint.save(task, tmp_path / "model.ckpt")
        task = checkpoint.load(tmp_path / "model.ckpt", Task)
    assert torch.equal(task.normals.coefficients, parent.normals.coefficients)
    assert torch.equal(task.location, parent.location)


@pytest.mark.parametrize("model", [LEVELLED, {}])
def test_the_largest_maps_come_one_at_a_time(monkeypatch, model):
    monkeypatch.setattr(datamodules, "MAX_BATCH_CELLS", 50)
    _, datamodule = prepared(synthetic.maps(), model)
    assert (datamodule.batch_size, datamodule.validation_size) == (1, 1)


@pytest.mark.parametrize(("first_limit", "size"), [(200, 5), (2**20, 32)], ids=["reduced", "from before the limit"])
def test_a_resumed_run_on_the_largest_maps_keeps_its_batch_size(here, monkeypatch, first_limit, size):
    saved(synthetic.maps(), "maps.nc")
    monkeypatch.setattr(datamodules, "MAX_BATCH_CELLS", first_limit)
    model = "model=vit model.levels=[] model.width=8 model.depth=1 model.heads=2 rivals=[] report=false"
    succeed(f"train {model} data=grid data.path=maps.nc trainer.max_steps=1 hydra.run.dir=run")
    monkeypatch.setattr(datamodules, "MAX_BATCH_CELLS", 200)
    succeed("train resume=run trainer.max_steps=2")
    assert checkpoint.stored_settings(Path("run/last.ckpt")).data.batch_size == size


def test_a_recomputed_rollout_has_the_same_gradients_with_noise_and_shifts(monkeypatch):
    stages = {"ensemble": {"start": 0, "samples": 2}, "rollout": {"steps": 3, "start": 0}}
    task, datamodule = prepared(synthetic.maps(), LEVELLED | {"members": 2, "shifts": True}, stages)
    batch, passes, gradients = datamodule.batches("train")[np.arange(2)], [], []
    stirred(task).train().network.register_forward_pre_hook(lambda *_: passes.append(rollout.MAX_KEPT_CELLS))
    for limit in (1000, 100):
        monkeypatch.setattr(rollout, "MAX_KEPT_CELLS", limit)
        torch.manual_seed(0)
        gradients.append(
            torch.autograd.grad(task.loss(batch), [*task.network.parameters(), task.ensemble.noise.weight])
        )
    assert (passes.count(1000), passes.count(100)) == (6, 10)
    torch.testing.assert_close(*gradients)


def test_a_checkpoint_from_before_windows_is_fine_tuned_without_them():
    parent = Path(__file__).parents[1] / "fixtures/format-1/vit/model.ckpt"
    assert hybridcast.compose("model=vit", "data=grid", f"init_from={parent}")["model"]["window"] is None
