"""The place and time that a token stands for, in each kind of network.

A network that is not known here has its tokens numbered. Steps count from a window's first.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from torch import nn

from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.windows import WindowSpec
from hybridcast.layers.embeddings import patch_grid
from hybridcast.models.series import Encoder, Seq2Seq
from hybridcast.models.unet import ConvolutionalVisionTransformer
from hybridcast.models.vision import MapsToMaps, MapsToSeries, SceneEncoder, VisionToVision, VisionTransformer


class Steps(NamedTuple):
    """Tokens of a series, each of which is made of the `patch` steps up to its `last`."""

    last: np.ndarray
    patch: int


class Patches(NamedTuple):
    """The tokens of maps. The first `extras` belong to no patch, and the rest go frame by frame and row by row.

    If `frames` is None, each token holds the whole history of its patch. Attention is shown for queries in the frame
    `query_frame`.
    """

    patch: tuple[int, int]
    frames: Steps | None = None
    query_frame: int = 0
    extras: int = 0
    cls: bool = False
    counts: tuple[int, int] | None = None  # The rows and columns of patches, where there are more than the map needs.

    def of_cells(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the (frame, y, x) number of the token that each cell lies in."""
        frame, row, column = np.indices((len(self.frames.last) if self.frames else 1, *shape))
        rows, columns = self.counts or patch_grid(shape, self.patch)
        return self.extras + (frame * rows + row // self.patch[0]) * columns + column // self.patch[1]


Tokens = Steps | Patches


def tokens_of(network: nn.Module, window: WindowSpec, first: int = 0) -> dict[str, Tokens]:
    """Describe the network's tokens, by the name of their stack. A series network reads from the step `first` on."""
    match network:
        case Encoder():
            return {"encoder": _steps(network, first, slice(None if network.reads_future else network.past_tokens))}
        case Seq2Seq():
            past, future = slice(max(network.past_tokens, 1)), slice(network.past_tokens, None)
            return {"encoder": _steps(network, first, past), "decoder": _steps(network, first, future)}
        case ConvolutionalVisionTransformer():
            return {"encoder": Patches(network.canvas.patch, counts=network.canvas.patches)}
        case VisionToVision():
            return {"encoder": Patches(network.embedding.patch)}
        case VisionTransformer():
            reads_cls = network.readout == "cls"
            return {"encoder": Patches(network.embedding.patch, extras=network.extra_tokens, cls=reads_cls)}
        case MapsToSeries():
            outputs = Steps(np.arange(window.past, window.length), 1)
            return {"encoder": _past_frames(network, window), "decoder": outputs}
        case MapsToMaps():
            span = network.later_span
            later = Steps(np.arange(window.past, window.length, span) + span - 1, span)
            return {"encoder": _past_frames(network, window), "decoder": Patches(network.embedding.patch, later)}
    return {}


def _steps(network: Encoder | Seq2Seq, first: int, chosen: slice) -> Steps:
    past = network.past_tokens
    last = first + network.layout.history - 1 + network.stride * np.arange(1 - past, network.future_tokens + 1)
    return Steps(last[chosen], network.framing.patch)


def _past_frames(network: SceneEncoder, window: WindowSpec) -> Patches:
    last = window.history - 1 - network.span * np.arange(network.frames)[::-1]
    return Patches(network.embedding.patch, Steps(last, network.span), query_frame=-1)


def durations(dimension: str, steps: np.ndarray, time_axis: TimeAxis, **attributes: str) -> xr.Variable:
    """Turn steps into plain numbers in the unit that suits the step, since a timedelta can't hold months."""
    if time_axis.months % 12:
        unit, step = "months", float(time_axis.months)
    elif time_axis.months:
        unit, step = "years", time_axis.months / 12
    elif not time_axis.seconds % DAY:
        unit, step = "days", time_axis.seconds / DAY
    elif not time_axis.seconds % 900:
        unit, step = "hours", time_axis.seconds / 3600
    elif not time_axis.seconds % 60:
        unit, step = "minutes", time_axis.seconds / 60
    else:
        unit, step = "seconds", float(time_axis.seconds)
    return xr.Variable(dimension, steps * step, {**attributes, "units": unit, "step": step}, {"_FillValue": None})


@dataclass(frozen=True)
class Timeline:
    """The time axis of windows of `length` steps, which is the whole window except in a short simulation."""

    window: WindowSpec
    time_axis: TimeAxis
    length: int

    def kept(self, last: np.ndarray) -> np.ndarray:
        """Mark the tokens to show.

        A forecast's last token is shown even if it reaches beyond the window. In a simulation, such tokens are padding.
        """
        return (last < self.length) | (self.window.horizon > 0)

    def coordinates(self, dimension: str, last: np.ndarray, patch: int) -> dict[str, xr.Variable]:
        """Return the times of the tokens' last and first steps, counted from the end of the history."""
        origin = min(self.length, self.window.history)
        ends = {dimension: (last, "last"), f"{dimension}_first": (last - patch + 1, "first")}
        return {
            name: durations(
                dimension,
                steps.clip(0, self.length - 1) + 1 - origin,
                self.time_axis,
                long_name=f"token's {end} step",
                origin=self.window.origin,
            )
            for name, (steps, end) in ends.items()
        }
