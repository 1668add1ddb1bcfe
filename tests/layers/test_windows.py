"""Attention within windows: who sees whom, and that the fast path is attention under that mask."""

import numpy as np
import pytest
import torch

from hybridcast.layers.attention import CrossAttention, SelfAttention
from hybridcast.layers.positions import map_angles
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.layers.windows import TokenGrid, window_numbers
from hybridcast.models.layouts import MapLayout, MapsToMapsLayout, MapsToSeriesLayout
from hybridcast.models.unet import Levels, vision_transformer
from hybridcast.models.vision import MapsToMaps, MapsToSeries, Patching, VisionTransformer
from tests.running import stirred


def config(window, depth=2):
    return TransformerConfig(width=16, depth=depth, heads=2, multiple_of=8, window=window)


@pytest.mark.parametrize(
    ("length", "shifted", "periodic", "expected"),
    [
        (8, False, True, "00001111"),
        (8, True, False, "00111122"),
        (8, True, True, "00111100"),
        (10, False, False, "0000111222"),
        (3, True, False, "000"),
    ],
)
def test_windows_are_even_and_shift_by_half(length, shifted, periodic, expected):
    assert "".join(map(str, window_numbers(length, 4, shifted, periodic))) == expected


@pytest.mark.parametrize("periodic", [False, True])
def test_a_corner_reaches_across_the_seam_of_a_globe_but_never_across_a_pole(periodic):
    stack = stirred(Stack(config(4), grid=TokenGrid((12, 16), periodic)))
    tokens = torch.randn(1, 12 * 16, 16, generator=torch.Generator().manual_seed(0))
    changed = tokens.clone()
    changed[0, 0] += 1
    expected = np.zeros((12, 16), bool)
    expected[:6, :6], expected[:6, -2:] = True, periodic
    assert ((stack(changed) != stack(tokens)).any(-1).view(12, 16).numpy() == expected).all()


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("cross", "causal"), [(False, False), (False, True), (True, False)])
def test_windows_give_what_whole_maps_give_under_their_mask(periodic, cross, causal):
    torch.manual_seed(0)
    layer, windows = (
        (CrossAttention if cross else SelfAttention)(16, 4, 2),
        TokenGrid((5, 7), periodic).windows(3, True),
    )
    tokens, memory = torch.randn(2, 2 * 35, 16), torch.randn(2, 3 * 35, 16) if cross else None
    angles = {"angles": map_angles(5, 7, 4).repeat(2, 1), "memory_angles": map_angles(5, 7, 4).repeat(3, 1)}
    rows, columns = window_numbers(5, 3, True, False), window_numbers(7, 3, True, periodic)
    together = np.kron(rows[:, None] == rows, columns[:, None] == columns)
    mask = torch.tensor(np.kron(np.tri(2) if causal else np.ones((2, 3 if cross else 2)), together) > 0)
    outputs, weights = (call(tokens, memory, mask=mask, **angles) for call in (layer, layer.weights))
    layer.windows = windows
    torch.testing.assert_close(layer(tokens, memory, causal=causal, **angles), outputs)
    chosen = slice(30, None, 3)
    torch.testing.assert_close(
        layer.weights(tokens, memory, causal=causal, queries=chosen, **angles), weights[:, :, chosen]
    )


def test_auto_gives_windows_to_large_maps_alone():
    assert TokenGrid((64, 64)).windows("auto", shifted=False) is None
    assert TokenGrid((46, 90), periodic=True).windows("auto", shifted=False).is_filled.shape == (18, 16 * 15)
    assert TokenGrid((40, 40), frames=3).window_shape("auto") == (16, 16)


def test_windows_change_no_weights_and_lift_the_limit_on_tokens():
    layout, patching = MapLayout(3, 2, (9, 12), periodic=True), Patching(1, max_tokens=16)
    windowed = vision_transformer(layout, config(4), patching, Levels())
    whole = vision_transformer(layout, config(None), Patching(1), Levels())
    whole.load_state_dict(windowed.state_dict())
    with pytest.raises(ValueError, match=r"108 tokens, more than max_tokens=16.*model.window"):
        vision_transformer(layout, config(None), patching, Levels())


def test_a_windowed_network_exports_for_any_batch():
    network = stirred(vision_transformer(MapLayout(3, 2, (9, 14), True), config(3), Patching(2), Levels((4,))))
    maps = torch.randn(3, 3, 9, 14, generator=torch.Generator().manual_seed(0))
    program = torch.export.export(network, (maps[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(maps), network(maps))


def test_a_windowed_decoder_sees_no_later_map():
    torch.manual_seed(0)
    network = stirred(MapsToMaps(MapsToMapsLayout(2, 1, 1, 2, 3, (5, 7)), config(3), Patching(1)))
    past, future = torch.randn(2, 2, 2, 5, 7), torch.randn(2, 3, 1, 5, 7)
    changed = future.clone()
    changed[:, 1] += 1
    assert (network(past, changed) != network(past, future)).any((0, 2, 3, 4)).tolist() == [False, True, True]


def test_a_series_reads_every_window():
    torch.manual_seed(0)
    network = stirred(MapsToSeries(MapsToSeriesLayout(2, 1, 1, 2, 3, (5, 7)), config(3), Patching(1)))
    past = torch.randn(1, 2, 2, 5, 7, requires_grad=True)
    network(past, torch.zeros(1, 3, 1)).sum().backward()
    assert past.grad.all()


def test_windows_are_refused_where_tokens_are_not_all_patches():
    with pytest.raises(ValueError, match="window is for the patches of maps"):
        Stack(config(4))
    with pytest.raises(ValueError, match="readout=mean"):
        VisionTransformer(MapsToSeriesLayout(2, 0, 1, 1, 1, (5, 7)), config(3), Patching(1), readout="cls")
    with pytest.raises(ValueError, match="window=null"):
        config((4, 0))
