"""Results worked by hand for width 4, two heads, identity projections and no biases."""

import math

import pytest
import torch

from hybridcast.layers.attention import CrossAttention, SelfAttention
from hybridcast.layers.embeddings import PatchEmbedding, PatchUnembedding
from hybridcast.layers.positions import PositionTable, rotate, sequence_angles
from hybridcast.layers.stack import Block, SwiGLU, TransformerConfig, swiglu_width

X = torch.tensor([[[1.0, 0, 1, 0], [0, 1, 1, 0]]])
EYE = torch.eye(4)
CONFIG = TransformerConfig(width=4, heads=2)


def check(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float32), atol=1e-4, rtol=0)


def identity(layer):
    for name, weight in layer.named_parameters():
        weight.data = torch.zeros_like(weight) if name.endswith("bias") else EYE.repeat(len(weight) // 4, 1)
    return layer


def attention():
    return identity(SelfAttention(4, 2))


def swiglu():
    layer = identity(SwiGLU(4, 4))
    layer.gate_up.weight.data[:4] *= 2
    return layer


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        (None, [0.6698, 0.3302, 1, 0]),
        (torch.tensor([[[math.pi / 2], [math.pi]], [[0], [0]]]), [0.8044, 0.1956, 1, 0]),
        (sequence_angles(2, 2), [0.7862, 0.2138, 1, 0]),
    ],
    ids=["plain", "first head turned", "rope"],
)
def test_self_attention(angles, expected):
    check(attention()(X, angles=angles)[0, 0], expected)


def test_causal_attention():
    check(attention()(X, causal=True)[0], [[1, 0, 1, 0], [0.3302, 0.6698, 1, 0]])


def test_the_softmax_runs_over_keys():
    tokens = torch.tensor([[[1.0, 0, 1, 0], [2, 1, 0, 3]]])
    check(attention()(tokens)[0], [[1.6698, 0.6698, 0.6698, 0.9907], [1.8930, 0.8930, 0.0017, 2.9948]])


def test_norm_and_feed_forward():
    hidden = X + attention()(X)
    check(CONFIG.new_norm()(hidden)[0, 0], [1.2716, 0.2515, 1.5231, 0])
    check(swiglu()(hidden)[0, 0], [5.3853, 0.1438, 7.8561, 0])


def test_a_whole_block():
    block = Block(CONFIG)
    block.attention.layer, block.feed_forward.layer = attention(), swiglu()
    check(block(X)[0, 0], [5.3956, 0.3107, 6.6513, 0])


def test_rope():
    check(rotate(torch.tensor([1.0, 2, 3, 4]), sequence_angles(2, 4)[1]), [-1.1426, 1.9221, 2.9599, 4.0298])


def test_cross_attention():
    memory = torch.tensor([[[2.0, 0, 1, -1], [0, 2, 1, -1]]])
    check(identity(CrossAttention(4, 2))(X[:, :1], memory)[0, 0], [1.6089, 0.3911, 1, -1])


@pytest.mark.parametrize(("kernel", "expected"), [([1.0, 1], [[0, 0], [0, 0]]), ([1.0, -1], [[2, 4], [6, 8]])])
def test_patches_and_back(kernel, expected):
    embedding, head = PatchEmbedding(1, 2, (1, 1)), PatchUnembedding(2, 1, (1, 1))
    embedding.linear.load_state_dict({"weight": torch.tensor([[1.0], [-1]]), "bias": torch.zeros(2)})
    head.linear.load_state_dict({"weight": torch.tensor([kernel]), "bias": torch.zeros(1)})
    tokens = embedding(torch.tensor([[[[1.0, 2], [3, 4]]]]))
    check(tokens[0], [[1, -1], [2, -2], [3, -3], [4, -4]])
    check(tokens.mean(1)[0], [2.5, -2.5])
    check(head(tokens, (2, 2))[0, 0], expected)


def test_sinusoidal_positions_alternate_sine_and_cosine():
    table = PositionTable("sinusoidal", sequence_angles(2, 4))(torch.zeros(1, 2, 4))
    check(table[0], [[0, 1, 0, 1], [math.sin(1), math.cos(1), math.sin(0.01), math.cos(0.01)]])


@pytest.mark.parametrize(
    ("arguments", "width"), [((4096,), 11008), ((4096, 1.3, 1024), 14336), ((128,), 512), ((64, None, 32), 192)]
)
def test_swiglu_width(arguments, width):
    assert swiglu_width(*arguments) == width
