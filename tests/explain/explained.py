"""Explaining a network that was never trained, which is enough wherever the answer follows from its structure."""

import numpy as np
import torch
from einops import rearrange

from hybridcast.api.forecaster import Forecaster
from hybridcast.inference.hooks import attention_layers
from tests.running import prepared, stirred


def untrained(dataset, model=None, settings=None, **data):
    task, _ = prepared(dataset, model, settings, **data)
    return Forecaster(stirred(task))


def fused_calls(network):
    """The values and the fused output of each attention layer's latest call."""
    calls = {}

    def keep(layer, arguments, output):
        x, memory = (*arguments, None)[:2]
        calls[layer] = layer.heads(x, memory, None, None)[2], output

    for layers in attention_layers(network).values():
        for layer in layers:
            layer.register_forward_hook(keep)
    return calls


def applied(layer, weights, values):
    weights = torch.tensor(np.asarray(weights))
    values = values.repeat_interleave(weights.shape[-3] // values.shape[1], dim=1)
    return layer.output(rearrange(weights @ values, "b h n d -> b n (h d)"))
