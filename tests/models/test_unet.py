import pytest
import torch

from hybridcast.layers.convolutions import Canvas, Convolution, Pyramid, TransposedConvolution
from hybridcast.layers.noise import SIZE, Noise
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import MapLayout
from hybridcast.models.unet import Levels, UNet, vision_transformer
from hybridcast.models.vision import Patching, VisionToVision
from tests.running import stirred

CONFIG = TransformerConfig(width=16, depth=1, heads=2, multiple_of=8)
both_kinds = pytest.mark.parametrize("kind", ["vit", "unet"])


def network(kind, shape, periodic=False, patch=4, shifts=True):
    torch.manual_seed(0)
    layout, levels = MapLayout(3, 2, shape, periodic), Levels((6, 8), 1, shifts)
    if kind == "unet":
        return UNet(layout, levels, width=16, depth=1, patch=patch), torch.randn(2, 3, *shape)
    return vision_transformer(layout, CONFIG, Patching(patch), levels), torch.randn(2, 3, *shape)


@both_kinds
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("shape", "patch"), [((7, 11), (3, 4)), ((1, 3), 4), ((8, 12), 1), ((9, 18), (8, 6))])
def test_every_cell_is_read_and_written_whatever_the_patch(kind, shape, patch, periodic):
    model, maps = network(kind, shape, periodic, patch)
    assert not model(maps).any()
    stirred(model).train()
    model.head.shortcut.weight.data.zero_()
    output = model(maps.requires_grad_())
    assert output.shape == (2, 2, *shape)
    assert output.all()
    output.square().sum().backward()
    assert maps.grad.all()


@both_kinds
def test_a_global_grid_has_no_seam_at_the_date_line(kind):
    model, maps = network(kind, (5, 24), periodic=True)
    stirred(model)
    torch.testing.assert_close(model(maps.roll(4, -1)), model(maps).roll(4, -1), atol=1e-3, rtol=1e-4)


def test_attention_reaches_across_a_map_that_convolutions_do_not():
    for kind, reaches in [("vit", True), ("unet", False)]:
        model, maps = network(kind, (4, 80))
        stirred(model)(maps.requires_grad_())[..., 0].sum().backward()
        assert bool(maps.grad[..., -1].any()) == reaches


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("stride", [(2, 2), (1, 3)])
def test_the_way_up_is_the_transpose_of_the_way_down(stride, periodic):
    down, up = Convolution(3, 5, stride, periodic), TransposedConvolution(5, 3, stride, periodic)
    up.weight, down.bias, up.bias = down.weight, None, None
    fine = torch.randn(1, 4, 12, 3, requires_grad=True)
    coarse = torch.randn_like(down(fine))
    torch.testing.assert_close(up(coarse), torch.autograd.grad(down(fine), fine, coarse)[0])


def test_each_step_down_halves_the_map_where_it_can():
    assert Pyramid((4, 4, 4, 4), (8, 6), False, 0).strides == [(2, 2), (2, 1), (2, 3)]


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(4, 6), (5, 7)])
def test_a_map_comes_back_from_every_corner_of_its_canvas(shape, periodic):
    torch.manual_seed(0)
    canvas, maps = Canvas(shape, (2, 3), periodic, shifts=True), torch.randn(1, *shape, 2)
    corners = {canvas.random_corner() for _ in range(80)}
    assert corners == {(row, column) for row in range(2) for column in range(3)}
    for corner in corners:
        laid = canvas.lay(maps, corner)
        assert torch.equal(laid[0, *corner], maps[0, 0, 0])
        assert torch.equal(canvas.take(laid, corner), maps)


@pytest.mark.parametrize("shifts", [False, True])
def test_patches_move_in_training_alone(shifts):
    model, maps = network("vit", (8, 8), shifts=shifts)
    still = stirred(model)(maps)
    assert torch.equal(model(maps), still)
    assert all(torch.allclose(model.train()(maps), still) for _ in range(4)) != shifts


@both_kinds
def test_a_sample_has_the_same_noise_fields_in_any_batch(kind):
    model, maps = network(kind, (6, 8))
    noise, vectors = Noise(stirred(model)), torch.randn(1, 2, SIZE)
    noise.weight.data.zero_()
    quiet = model(maps)
    with noise.playing(vectors):
        together = model(maps)
    with noise.playing(vectors[:, 1:]):
        torch.testing.assert_close(model(maps[1:]), together[1:], atol=1e-4, rtol=1e-4)
    assert (together != quiet).all()
    assert torch.equal(model(maps), quiet)


def test_without_levels_it_is_the_plain_vision_transformer():
    layout = MapLayout(3, 2, (4, 4))
    assert type(vision_transformer(layout, CONFIG, Patching(2), Levels())) is VisionToVision
    with pytest.raises(ValueError, match="need levels"):
        vision_transformer(layout, CONFIG, Patching(2), Levels(shifts=True))
