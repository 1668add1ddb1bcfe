import pytest
import torch
from einops import rearrange

from hybridcast.layers.attention import CrossAttention, SelfAttention
from hybridcast.layers.positions import sequence_angles
from hybridcast.layers.stack import Memory, Stack, TransformerConfig


@pytest.fixture
def tokens():
    torch.manual_seed(0)
    return torch.randn(3, 5, 24)


@pytest.mark.parametrize("kv_heads", [1, 2, 6])
@pytest.mark.parametrize("causal", [False, True])
def test_each_head_applies_its_reported_weights_to_its_groups_values(tokens, kv_heads, causal):
    layer = SelfAttention(24, 6, kv_heads)
    context = {"angles": sequence_angles(5, 4), "mask": torch.tensor([True, True, False, True, True]), "causal": causal}
    values = rearrange(layer.project(tokens, None)[2], "b n (g d) -> b g n d", d=4)
    mixed = layer.weights(tokens, **context) @ values[:, [head // (6 // kv_heads) for head in range(6)]]
    torch.testing.assert_close(layer(tokens, **context), layer.output(rearrange(mixed, "b h n d -> b n (h d)")))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_fully_masked_row_is_zero_with_finite_gradients(tokens, dtype):
    layer, mask = SelfAttention(24, 6).to(dtype), torch.ones(5, 5, dtype=torch.bool)
    mask[2] = False
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        output = layer(tokens.to(dtype), mask=mask)
    output.sum().backward()
    assert not output[:, 2].any()
    assert not layer.weights(tokens.to(dtype), mask=mask)[:, :, 2].any()
    assert output.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


def test_bfloat16_layers_run_without_autocast(tokens):
    layer = SelfAttention(24, 6)
    expected = layer(tokens)
    torch.testing.assert_close(layer.bfloat16()(tokens.bfloat16()).float(), expected, atol=0.03, rtol=0)


def test_padding_changes_nothing_in_an_encoder_or_a_memory(tokens):
    config = TransformerConfig(width=24, depth=2, heads=6, multiple_of=8)
    encoder, decoder, real = Stack(config), Stack(config, decoder=True), torch.arange(5)[None] < 3
    padded, short = encoder(tokens, mask=real), encoder(tokens[:, :3])
    torch.testing.assert_close(padded[:, :3], short)
    torch.testing.assert_close(decoder(tokens, memory=Memory(padded, mask=real)), decoder(tokens, memory=Memory(short)))


def test_rope_depends_on_distances_alone(tokens):
    layer = SelfAttention(24, 6)
    turned = layer(tokens, angles=sequence_angles(5, 4))
    torch.testing.assert_close(layer(tokens, angles=sequence_angles(5, 4, start=9)), turned)
    assert not torch.allclose(layer(tokens), turned, atol=1e-3)


def test_which_projections_have_biases():
    def biases(layer):
        return {name.removesuffix(".bias") for name, _ in layer.named_parameters() if name.endswith("bias")}

    assert biases(SelfAttention(8, 2)) == set()
    assert biases(SelfAttention(8, 2, bias=True)) == {"query_key_value", "output"}
    assert biases(CrossAttention(8, 2)) == {"query", "value", "output"}


@pytest.mark.parametrize(("sizes", "message"), [((10, 4), "width=10.*heads=4"), ((12, 6, 4), "heads=6.*kv_heads=4")])
def test_heads_must_divide(sizes, message):
    with pytest.raises(ValueError, match=message):
        SelfAttention(*sizes)


def test_the_classic_design_is_torchs_own_encoder_layer(tokens):
    block = Stack(TransformerConfig(width=24, depth=1, heads=6, norm="layer", feed_forward="relu", bias=True)).blocks[0]
    oracle = torch.nn.TransformerEncoderLayer(24, 6, 96, dropout=0, batch_first=True, norm_first=True)
    attention, mlp = block.attention.layer, block.feed_forward.layer
    oracle.self_attn.in_proj_weight, oracle.self_attn.in_proj_bias = attention.query_key_value.parameters()
    oracle.self_attn.out_proj, oracle.linear1, oracle.linear2 = attention.output, mlp.up, mlp.down
    torch.testing.assert_close(block(tokens), oracle(tokens))


def test_a_layer_scale_of_zero_leaves_the_tokens_alone(tokens):
    stack = Stack(TransformerConfig(width=24, depth=3, heads=6, multiple_of=8, layer_scale=0.0))
    torch.testing.assert_close(stack(tokens, normed=False), tokens)
    torch.testing.assert_close(stack(tokens), stack.norm(tokens))
