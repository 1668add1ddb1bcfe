"""What every series network shares: the public layout, and the ways of presenting a window to the layers."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from hybridcast.layers.series import SeriesEmbedding, SeriesHead, trailing_means
from hybridcast.models.layouts import SeriesLayout

# In units of the training split's standard deviation. It keeps a flat window from blowing up its noise.
LEAST_SPREAD = 1e-3
# Any window may be padded to a patch or an average of this many steps.
HARMLESS_STEPS = 10_000


@dataclass(frozen=True)
class Framing:
    """`normalize`, `relative`, `independent` and `shortcut` act on the targets' history, which only a forecast has.

    A simulation has a token at every step, whatever the stride: a longer one would show a step its successors.
    """

    patch: int = 1
    stride: int | None = None
    averages: tuple[int, ...] = ()
    stem: tuple[int, ...] = ()
    normalize: bool = False
    relative: bool = True
    independent: bool = False
    shortcut: bool = False

    def __post_init__(self) -> None:
        if self.patch < 1 or not 1 <= (self.patch if self.stride is None else self.stride) <= self.patch:
            raise ValueError(f"patch={self.patch} must be positive, and stride={self.stride} from 1 to the patch")
        if min((*self.averages, *self.stem), default=1) < 1:
            raise ValueError(f"averages={list(self.averages)} and stem={list(self.stem)} must be positive")


class SeriesNetwork(nn.Module):
    """A subclass implements `run` on one (batch, history + horizon, features) sequence."""

    def __init__(self, layout: SeriesLayout, framing: Framing) -> None:
        super().__init__()
        window = layout.history + layout.horizon
        if max(framing.patch, *framing.averages, 1) > max(window, HARMLESS_STEPS):
            raise ValueError(
                f"patch={framing.patch} or averages={list(framing.averages)} is far longer than the window of "
                f"{window} steps. Lower it"
            )
        self.layout, self.framing = layout, framing
        self.independent = framing.independent and layout.targets > 1
        self.outputs = layout.outputs // layout.targets if self.independent else layout.outputs
        self.stride = 1 if layout.causal else framing.stride or framing.patch
        self.future_tokens = math.ceil(layout.horizon / self.stride)
        # Norms take a token's amplitude away, which a linear path from the history to the horizon keeps.
        linear = framing.shortcut and layout.targets
        self.shortcut = SeriesHead(layout.history, 1, layout.horizon) if linear else None

    def new_embedding(self, width: int) -> SeriesEmbedding:
        layout = self.layout
        others = (layout.targets - 1) * (1 + layout.flagged) * self.independent
        features = (layout.past_features - others) * (1 + len(self.framing.averages)) + (not layout.causal)
        patch, stem = self.framing.patch, self.framing.stem
        return SeriesEmbedding(features, layout.static_features, width, patch, self.stride, layout.history, stem)

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        """(batch, at least the horizon, outputs)."""
        raise NotImplementedError

    def forward(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        past, future, statics = (part.permute(2, 1, 0) for part in (past, future, statics))
        targets = self.layout.targets
        if not targets:
            return self.on_sequence(past, future, statics).permute(2, 1, 0)
        own = past[..., :targets]
        level = own[:, -1:] if self.framing.relative else own.mean(1, keepdim=True) * self.framing.normalize
        spread = torch.ones_like(level)
        if self.framing.normalize:
            spread = (own.var(1, correction=0, keepdim=True) + LEAST_SPREAD**2).sqrt()
            past = torch.cat([(own - level) / spread, past[..., targets:]], dim=-1)
        outputs = (self.each_alone if self.independent else self.on_sequence)(past, future, statics)
        by_target = outputs.unflatten(2, (-1, targets))
        if self.shortcut is not None:
            ahead = self.shortcut(((own - level) / spread).mT)
            by_target = by_target + rearrange(ahead, "b (c t) 1 -> b t 1 c", c=targets)
        if self.layout.direct:
            direct = torch.tensor(self.layout.direct, device=level.device)
            level, spread = level.index_fill(2, direct, 0.0), spread.index_fill(2, direct, 1.0)
        return (by_target * spread[:, :, None] + level[:, :, None]).flatten(2).permute(2, 1, 0)

    def each_alone(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        """Channel independence: each target is a sample of its own, which sees none of the others."""
        targets = self.layout.targets
        private = targets * (1 + self.layout.flagged)
        own = rearrange(past[..., :private], "b t (k c) -> (b c) t k", c=targets)
        shared, future, statics = (
            repeat(part, "b t f -> (b c) t f", c=targets) for part in (past[..., private:], future, statics)
        )
        outputs = self.on_sequence(torch.cat([own, shared], dim=-1), future, statics)
        return rearrange(outputs, "(b c) t k -> b t (k c)", c=targets)

    def on_sequence(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        series = torch.cat([past, F.pad(future, (past.shape[-1] - future.shape[-1], 0))], dim=1)
        series = trailing_means(series, self.framing.averages)
        if not self.layout.causal:  # A flag tells the future's blanks from values that happen to be zero.
            ahead = F.pad(past.new_ones(len(past), future.shape[1], 1), (0, 0, past.shape[1], 0))
            series = torch.cat([series, ahead], dim=-1)
        return self.run(series, statics)[:, : future.shape[1]].float()
