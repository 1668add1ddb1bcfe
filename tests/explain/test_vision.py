"""The networks that give a series from maps, and the encoder-decoder on maps."""

import numpy as np
import pytest
import torch

from hybridcast.api.trained_model import explain_inputs, open_inputs
from hybridcast.explain.explanation import write_explanation
from hybridcast.inference.hooks import attention_layers
from tests import synthetic
from tests.explain.explained import applied, fused_calls, untrained

POINT = {"series": {"points": {"here": [36, 90]}}, "targets": ["t2m"], "history": 3}
# One cell of each patch of 3 × 4, in the tokens' order.
PATCHES = {"latitude": [-72, 36], "longitude": [0, 180]}


def test_a_series_from_maps_has_each_maps_importance_by_lag_and_each_leads_attention(tmp_path):
    forecaster = untrained(synthetic.maps(), {"kind": "seq2seq", "patch": [2, 3, 4]}, **POINT)
    importance = forecaster.explain(windows=20)["importance"].dataset.sel(target="t2m")
    maps = importance.isel(variable=importance["role"] == "map")
    assert maps["variable"].values.tolist() == ["msl", "t2m"]
    assert maps["lag"].values.tolist() == [6, 12, 18, 24, 30]
    assert (maps["lag_change"] > 0).all()

    calls = fused_calls(forecaster._task.network)
    with open_inputs(forecaster, None, {}) as inputs:
        explanation = explain_inputs(inputs, None, 1)
    cross = explanation.datasets["attention"]["decoder_cross"]
    assert cross.dims == ("layer", "head", "decoder_query", "encoder_key", "latitude", "longitude")
    assert cross["decoder_query"].values.tolist() == [6, 12, 18]
    assert cross["encoder_key"].values.tolist() == [-12, 0]
    (layer,) = attention_layers(forecaster._task.network)["decoder", True]
    values, output = calls[layer]
    torch.testing.assert_close(applied(layer, cross.sel(PATCHES).values.reshape(2, 3, 8), values), output)
    assert "attention_decoder_cross.png" in write_explanation(explanation, tmp_path)


@pytest.mark.parametrize(
    ("readout", "at", "rows"), [("cls", None, [0]), ("mean", None, [2, 3, 4, 5]), ("cls", [72, 0], [5])]
)
def test_a_number_from_a_map_has_the_attention_of_the_tokens_that_give_it(readout, at, rows):
    model = {"kind": "vit_scalar", "patch": [3, 4], "readout": readout, "registers": 2}
    forecaster = untrained(synthetic.maps(), model, **POINT, horizon=0, warmup=2)
    (layer,) = attention_layers(forecaster._task.network)["encoder", False]
    calls = []
    layer.register_forward_pre_hook(
        lambda _, x, keywords: calls.append(layer.weights(*x, **keywords)), with_kwargs=True
    )
    weights = forecaster.explain(at=at, windows=1)["attention"]["encoder_self"].sel(PATCHES)
    np.testing.assert_allclose(weights.values.reshape(2, 4), calls[-1][0, :, rows, -4:].mean(1), rtol=1e-5)


def test_with_windows_a_point_attends_to_its_own_window_in_each_layer():
    forecaster = untrained(synthetic.maps(), {"kind": "vit", "patch": 1, "depth": 2, "window": [5, 4]})
    attention = forecaster.explain(at=[72, 0], windows=1)["attention"]["encoder_self"]
    np.testing.assert_allclose(attention.sum(["latitude", "longitude"]), 1, rtol=1e-5)
    seen = (attention > 0).all(["head", "latitude"])
    assert [each["longitude"][each].values.tolist() for each in seen] == [[0, 45, 90, 135], [0, 45, 270, 315]]


def test_the_encoder_decoder_on_maps_is_explained_for_a_point_at_its_first_lead():
    forecaster = untrained(synthetic.maps(), {"kind": "seq2seq", "patch": [3, 4]})
    network = forecaster._task.network
    calls = fused_calls(network)
    attention = forecaster.explain(at=[72, 0], windows=1)["attention"]
    assert attention.attrs["leads"] == "6 h to 18 h"
    for (part, (layer,)), query in zip(attention_layers(network).items(), (6, 2, 2), strict=True):
        values, output = calls[layer]
        weights = attention[part.name].sel(PATCHES).values.reshape(2, 1, -1)
        torch.testing.assert_close(applied(layer, weights, values), output[:, query : query + 1])
