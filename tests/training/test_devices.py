"""Training and forecasting on a pretend GPU."""

from pathlib import Path

import lightning.fabric.accelerators
import pytest
import torch
import xarray as xr

import hybridcast
from tests import synthetic
from tests.jobs import CALM, RUN
from tests.pretend_device import PretendDevice
from tests.running import FORECAST, IMAGES, MAPS, SIMULATION, read_scores, saved, succeed, train

STORED = sorted(Path(__file__).parents[1].glob("fixtures/format-*/*"))
ON_APPLE = "trainer.accelerator=mps"
MEMBERS = "model.members=2 ensemble.samples=2"
# A network whose members, with no noise to tell them apart, can differ by their dropout alone.
DROPPING = """
from torch import nn
from hybridcast.layers.noise import Modulation

masks = []


class Dropping(nn.Module):
    def __init__(self, layout, width, depth):
        super().__init__()
        self.head, self.noise = nn.Linear(layout.future_features, layout.outputs), Modulation(2)

    def forward(self, past, future, statics):
        kept = nn.functional.dropout(future.new_ones(future.shape), 0.5, self.training)
        if self.training:
            masks.append(kept.tolist())
        return self.head((future * kept).permute(2, 1, 0)).permute(2, 1, 0)
"""


def pretend(kind, module, monkeypatch):
    gpu = PretendDevice(kind)
    monkeypatch.setattr(module, "manual_seed", gpu.generator.manual_seed)
    monkeypatch.setattr(module, "get_rng_state", lambda *_: gpu.generator.get_state())
    monkeypatch.setattr(module, "set_rng_state", lambda state, *_: gpu.generator.set_state(state))
    return gpu


@pytest.fixture
def apple(monkeypatch):
    monkeypatch.setattr(lightning.fabric.accelerators.MPSAccelerator, "is_available", staticmethod(lambda: True))
    return pretend("mps", torch.mps, monkeypatch)


@pytest.fixture
def nvidia(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    return pretend("cuda", torch.cuda, monkeypatch)


def test_the_pretend_device_refuses_what_cuda_refuses():
    with PretendDevice("cuda"):
        there, here = torch.ones(3).to("cuda"), torch.ones(3)
        assert (there[torch.tensor([0, 2])] * here.sum()).device.type == "cuda"
        assert (there.cpu() + here).numpy().tolist() == [2, 2, 2]
        for mistake in (lambda: there + here, lambda: here[there.long()], lambda: torch.cat([here, there.exp()])):
            with pytest.raises(RuntimeError, match="one device"):
                mistake()
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()


@pytest.mark.parametrize(
    ("data", "line"),
    [
        pytest.param(synthetic.maps, f"{MAPS} {MEMBERS} data.tile=[4,6] model.stem=[4]", id="tiled ensemble"),
        pytest.param(synthetic.maps, f"{MAPS} model=seq2seq data.rim=0 model.patch=2", id="maps to maps"),
        pytest.param(synthetic.maps, f"{MAPS} data.rim=1 rollout.start=0", id="rim"),
        pytest.param(synthetic.sites, f"model=lstm {SIMULATION} loss.kind=nse {CALM}", id="lstm"),
        pytest.param(synthetic.sites, f"model=seq2seq {FORECAST} loss.kind=quantile {CALM}", id="quantiles"),
    ],
)
def test_a_run_on_a_gpu_scores_as_on_the_cpu(project, apple, data, line):
    path, line = saved(data(40 if data is synthetic.maps else 200), "data.nc"), f"{line} model.dropout=0"
    train("cpu", path, line, steps=2)
    with apple:
        assert "on the MPS" in train("gpu", path, f"{line} {ON_APPLE}", steps=2).err
    assert apple.calls["linear"]
    scores = read_scores("cpu").xs("rmse", level="metric")
    assert read_scores("gpu").xs("rmse", level="metric").to_numpy() == pytest.approx(scores.to_numpy(), rel=1e-3)


def test_a_hybrid_and_a_classifier_train_on_a_gpu(here, apple):
    with apple:
        hybrid = f"train experiment=q10_recovery {ON_APPLE} trainer.max_steps=2 report=false rivals=[]"
        assert "on the MPS" in succeed(hybrid, "hydra.run.dir=hybrid").err
        assert "on the MPS" in train("images", synthetic.pictures(here / "pictures"), f"{IMAGES} {ON_APPLE}", 2).err


@pytest.mark.parametrize("folder", STORED, ids=lambda path: "/".join(path.parts[-2:]))
def test_every_kind_of_model_forecasts_on_a_gpu_without_tf32(folder, nvidia):
    (data,) = folder.glob("data*")
    operations, seen = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn), set()

    def note_precision(module, inputs):
        if isinstance(module, torch.nn.Linear | torch.nn.LSTM | torch.nn.Conv2d):
            seen.update(operation.fp32_precision for operation in operations)

    with nvidia:
        model = hybridcast.load(folder)
        with torch.nn.modules.module.register_module_forward_pre_hook(note_precision):
            forecast = model.predict(data, **({"starts": "2001-01-10"} if data.suffix == ".nc" else {}))
    has_network = bool(list(model._task.parameters()))  # The baselines that are fitted as models have none.
    assert bool(nvidia.calls["linear"]) == has_network
    xr.testing.assert_allclose(forecast, xr.load_dataset(folder / "forecast.nc"), rtol=1e-5, atol=1e-4)
    assert seen == ({"ieee"} if has_network else set())
    assert [operation.fp32_precision for operation in operations] == ["tf32", "tf32"]


def test_an_lstm_runs_outside_autocast_without_kernels_for_bfloat16(project, monkeypatch):
    """Such a CPU would fail. On CUDA, autocast would run it in float16 whatever the precision."""
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False, raising=False)
    lstm, seen = torch._VF.lstm, set()

    def watched(tokens, *arguments):
        seen.add((torch.is_autocast_enabled("cpu"), tokens.dtype))
        return lstm(tokens, *arguments)

    monkeypatch.setattr(torch._VF, "lstm", watched, raising=False)
    succeed(f"{RUN} trainer.precision=bf16-mixed trainer.max_steps=2")
    assert seen == {(False, torch.float32)}


def test_members_share_their_dropout_on_an_apple_gpu(here, apple, monkeypatch):
    Path("dropping.py").write_text(DROPPING)
    Path("model").mkdir()
    Path("model/dropping.yaml").write_text("# @package _global_\nmodel: {kind: dropping.Dropping, width: 1, depth: 1}")
    monkeypatch.syspath_prepend(here)
    line = f"model=dropping {SIMULATION} {MEMBERS} ensemble.start=0 {ON_APPLE} --config-dir ."
    with apple:
        train("run", saved(synthetic.sites(), "data.nc"), line, steps=2)
    *_, first, second, third, fourth = __import__("dropping").masks
    assert first == second != third == fourth


def test_an_apple_gpu_is_not_compiled_for_unasked(map_run, here, apple, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    line = f"{MAPS} compile=auto trainer.val_check_interval=1 early_stopping.patience=1 early_stopping.min_delta=99"
    assert ", compiled" in train("cpu", map_run.parent / "data.nc", line, steps=5000).err
    with apple:
        assert ", uncompiled" in train("gpu", map_run.parent / "data.nc", f"{line} {ON_APPLE}", steps=5000).err
