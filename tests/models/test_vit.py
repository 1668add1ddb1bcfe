import pytest
import torch
import torch.nn.functional as F

from hybridcast.layers.embeddings import MapStem, PatchEmbedding
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import MapLayout
from hybridcast.models.vision import Patching, VisionToVision
from tests.running import stirred


def vit(shape, periodic=False, patch=2, **config):
    torch.manual_seed(0)
    config = TransformerConfig(width=16, depth=1, heads=2, multiple_of=8, **{"position": "none"} | config)
    network = VisionToVision(MapLayout(3, 2, shape, periodic), config, Patching(patch))
    return network, torch.randn(1, 3, *shape)


def test_the_embedding_is_a_strided_convolution():
    layer, maps = PatchEmbedding(3, 8, (2, 3)), torch.randn(2, 3, 4, 9)
    oracle = F.conv2d(maps, layer.linear.weight.reshape(8, 3, 2, 3), layer.linear.bias, stride=(2, 3))
    torch.testing.assert_close(layer(maps), oracle.flatten(2).mT)


def test_it_starts_by_forecasting_no_change():
    network, maps = vit((4, 6))
    assert not network(maps).any()


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("shape", "patch"), [((7, 11), (3, 4)), ((1, 3), 4)])
def test_every_cell_is_read_and_written_where_the_patch_does_not_divide_the_grid(shape, patch, periodic):
    network, maps = vit(shape, periodic, patch)
    output = stirred(network)(maps.requires_grad_())
    assert output.shape == (1, 2, *shape)
    assert output.all()
    output[..., 0, 0].sum().backward()
    assert maps.grad.all()


@pytest.mark.parametrize("axis", [-2, -1])
@pytest.mark.parametrize("rope", [False, True])
def test_rope_alone_tells_rows_and_columns_apart(axis, rope):
    network, maps = vit((6, 8), rope=rope)
    stirred(network)
    assert torch.allclose(network(maps.roll(2, axis)), network(maps).roll(2, axis), atol=1e-4) != rope


@pytest.mark.parametrize("columns", [6, 16, 36])
def test_a_global_grid_has_no_seam_at_the_date_line(columns):
    network, maps = vit((4, columns), periodic=True)
    stirred(network)
    torch.testing.assert_close(network(maps.roll(2, -1)), network(maps).roll(2, -1), atol=1e-4, rtol=0)
    swapped = [2, 3, 0, 1, *range(4, columns)]
    assert not torch.allclose(network(maps[..., swapped]), network(maps)[..., swapped], atol=1e-3)


def test_the_last_patch_of_a_global_grid_goes_on_round_the_globe():
    layer, maps = PatchEmbedding(1, 4, (1, 4), periodic=True), torch.randn(1, 1, 1, 6)
    torch.testing.assert_close(layer(maps)[0, 1], layer.linear(maps[0, 0, 0, [4, 5, 0, 1]]))


@pytest.mark.parametrize("periodic", [False, True])
def test_a_stem_halves_the_map_while_the_patch_is_even(periodic):
    stem = MapStem(3, [4, 5], (4, 6), periodic)
    assert (stem(torch.zeros(2, 3, 8, 12)).shape, stem.patch) == ((2, 5, 2, 6), (1, 3))
