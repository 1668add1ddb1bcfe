import torch
from hydra import compose, initialize_config_module

from hybridcast.commands.composition import resolved
from hybridcast.layers.attention import SelfAttention
from hybridcast.layers.positions import sequence_angles
from hybridcast.models.layouts import MapLayout
from hybridcast.settings import Settings, parse
from hybridcast.tasks.networks import Blueprint
from tests.running import MAPS, train, weights


def test_recomputing_changes_no_weight_of_an_ensemble_with_dropout(map_run, here):
    line = f"{MAPS} model.members=2 model.dropout=0.2 ensemble.start=0 rollout.start=0"
    train("kept", map_run.parent / "data.nc", line)
    assert "recomputing" in train("again", map_run.parent / "data.nc", f"{line} recompute=true").err
    torch.testing.assert_close(weights("again/model.ckpt"), weights("kept/model.ckpt"), equal_nan=True)


def test_without_a_compiler_a_run_says_so_and_trains(map_run, here, monkeypatch):
    monkeypatch.setenv("PATH", str(here))
    monkeypatch.delenv("CXX", raising=False)
    assert "for want of a C++ compiler" in train("run", map_run.parent / "data.nc", f"{MAPS} compile=true").err
    assert (here / "run/scores.csv").exists()


def test_the_attention_that_is_compiled_is_the_fused_one(monkeypatch):
    layer, tokens, angles = SelfAttention(12, 3), torch.randn(2, 5, 12), sequence_angles(5, 4)
    fused = layer(tokens, angles=angles)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    torch.testing.assert_close(layer(tokens, angles=angles), fused)


def test_the_large_preset_takes_global_maps_of_one_and_a_half_degrees():
    with initialize_config_module("hybridcast.conf", version_base="1.3"):
        settings = parse(Settings, resolved(compose("train", ["model=vit_large", "data=weatherbench"])))
    with torch.device("meta"):
        network = Blueprint(settings.model).build(MapLayout(10, 2, (121, 240), periodic=True))
        assert network(torch.zeros(1, 10, 121, 240)).shape == (1, 2, 121, 240)
    assert network.position.table.shape == (1860, 768)
