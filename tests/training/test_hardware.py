import pytest
import torch
from hydra import compose, initialize_config_module
from torch._dynamo.utils import counters

from hybridcast.commands.composition import resolved
from hybridcast.core.settings import Settings, parse
from hybridcast.layers.attention import SelfAttention
from hybridcast.layers.positions import sequence_angles
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.training.hardware import CompiledStacks, has_compiler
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


def output_and_gradients(layer, tokens, **context):
    layer.zero_grad()
    output = layer(tokens, **context)
    (output * tokens).sum().backward()
    return {"output": output} | {name: weight.grad for name, weight in layer.named_parameters()}


@pytest.mark.parametrize("options", [{}, {"bias": True}, {"kv_heads": 1, "bias": True}])
def test_the_attention_that_is_compiled_is_the_fused_one(monkeypatch, options):
    layer, tokens, angles = SelfAttention(18, 3, **options), torch.randn(2, 5, 18), sequence_angles(5, 6)
    fused = output_and_gradients(layer, tokens, angles=angles)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    if "kv_heads" not in options:
        monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    torch.testing.assert_close(output_and_gradients(layer, tokens, angles=angles), fused)


@pytest.mark.skipif(not has_compiler(), reason="there is no C++ compiler")
@pytest.mark.parametrize(("recomputing", "bfloat16"), [(False, True), (True, False)])
def test_a_compiled_stack_is_one_graph_with_the_same_gradients(recomputing, bfloat16):
    torch.manual_seed(0)
    stack = Stack(TransformerConfig(width=32, depth=2, heads=2, multiple_of=16))
    tokens, angles = torch.randn(4, 6, 32, requires_grad=True), sequence_angles(6, 16)
    eager = output_and_gradients(stack, tokens, angles=angles)
    stacks = CompiledStacks(stack, recomputing)
    stack.recompute = recomputing
    graphs = counters["stats"]["unique_graphs"]
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        compiled = output_and_gradients(stack, tokens, angles=angles)
    assert stacks.fault is None
    assert counters["stats"]["unique_graphs"] == graphs + 1
    for name, value in eager.items():
        assert (compiled[name] - value).norm() / value.norm() < (0.03 if bfloat16 else 1e-5), name


def test_the_large_preset_takes_global_maps_of_one_and_a_half_degrees():
    with initialize_config_module("hybridcast.conf", version_base="1.3"):
        settings = parse(Settings, resolved(compose("train", ["model=vit_large", "data=weatherbench"])))
    with torch.device("meta"):
        network = NetworkFactory(settings.model).build(MapLayout(10, 2, (121, 240), periodic=True))
        assert network(torch.zeros(1, 10, 121, 240)).shape == (1, 2, 121, 240)
    assert network.position.table.shape == (1860, 768)
