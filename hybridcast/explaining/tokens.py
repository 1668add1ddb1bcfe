"""What a token stands for, in each kind of network. A network that is not known here has its tokens numbered."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from torch import nn

from hybridcast.layers.patches import patch_grid
from hybridcast.models.encoder import Encoder
from hybridcast.models.seq2seq import Seq2Seq
from hybridcast.models.vit import VisionToVision


class Steps(NamedTuple):
    """Each token is made of the `patch` steps up to its `last`, which counts from the window's first."""

    last: np.ndarray
    patch: int


class Patches(NamedTuple):
    """Tokens go row by row over a map that is padded to whole patches."""

    patch: tuple[int, int]

    def of_cells(self, shape: tuple[int, int]) -> np.ndarray:
        """The (y, x) number of the token that each cell lies in."""
        rows, columns = np.indices(shape)
        return rows // self.patch[0] * patch_grid(shape, self.patch)[1] + columns // self.patch[1]


Tokens = Steps | Patches


@singledispatch
def tokens_of(network: nn.Module) -> dict[str, Tokens]:
    """By the name of the stack that they go through."""
    return {}


def _steps(network: Encoder | Seq2Seq, chosen: slice) -> Steps:
    past = network.embedding.past_tokens
    last = network.layout.history - 1 + network.stride * np.arange(1 - past, network.future_tokens + 1)
    return Steps(last[chosen], network.framing.patch)


@tokens_of.register
def _(network: Encoder) -> dict[str, Tokens]:
    return {"encoder": _steps(network, slice(None if network.reads_future else network.embedding.past_tokens))}


@tokens_of.register
def _(network: Seq2Seq) -> dict[str, Tokens]:
    past = network.embedding.past_tokens
    return {"encoder": _steps(network, slice(max(past, 1))), "decoder": _steps(network, slice(past, None))}


@tokens_of.register
def _(network: VisionToVision) -> dict[str, Tokens]:
    return {"encoder": Patches(network.embedding.patch)}
