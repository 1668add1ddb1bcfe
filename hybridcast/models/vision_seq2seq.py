"""The encoder-decoders that read past maps, and give a series or maps over the whole horizon in one pass.

A frame is the maps of as many steps as a patch spans. Tokens go frame by frame, and within one row by row.
"""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hybridcast.layers.patches import PatchEmbedding, PatchUnembedding
from hybridcast.layers.positions import PositionTable, sequence_angles
from hybridcast.layers.series import SeriesHead
from hybridcast.layers.stack import Memory, Stack, TransformerConfig
from hybridcast.models.layouts import MapsToMapsLayout, MapsToSeriesLayout, SceneLayout
from hybridcast.models.vision import Patching, VisionNetwork


class SceneEncoder(VisionNetwork):
    """RoPE tells where a patch is and no more, so a sinusoidal table always tells when."""

    def __init__(self, layout: SceneLayout, config: TransformerConfig, patching: Patching, later_frames: int) -> None:
        self.span = min(patching.steps, layout.history)
        self.frames = math.ceil(layout.history / self.span)
        super().__init__(layout, self.span * layout.past_features, config, patching, max(self.frames, later_frames))
        self.timing = PositionTable("sinusoidal", sequence_angles(self.frames + layout.horizon, config.width))
        self.decoder = Stack(config, decoder=True)

    def frame_tokens(self, embedding: PatchEmbedding, frames: Tensor, first: int) -> tuple[Tensor, Tensor | None]:
        """The tokens of (batch, frame, channel, y, x) maps that start at the frame `first`, and their angles."""
        count = frames.shape[1]
        tokens = self.position(embedding(frames.flatten(0, 1))).unflatten(0, (-1, count))
        tokens = tokens + self.timing.table[first : first + count, None]
        return tokens.flatten(1, 2), None if self.angles is None else self.angles.repeat(count, 1)

    def remember(self, past: Tensor) -> Memory:
        """The last frame ends where the past does; the first is filled up with its oldest map."""
        past = torch.cat([past[:, :1].expand(-1, -past.shape[1] % self.span, -1, -1, -1), past], dim=1)
        frames = rearrange(past, "b (f s) c y x -> b f (s c) y x", s=self.span)
        tokens, angles = self.frame_tokens(self.embedding, frames, first=0)
        return Memory(self.encoder(tokens, angles=angles), angles)


class MapsToSeries(SceneEncoder):
    def __init__(self, layout: MapsToSeriesLayout, config: TransformerConfig, patching: Patching) -> None:
        super().__init__(layout, config, patching, later_frames=0)
        # One more feature, always 0, so that a future of which nothing is known still has tokens.
        self.future = nn.Linear(layout.future_features + 1, config.width)
        self.head = SeriesHead(config.width, layout.outputs, 1)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        tokens = self.future(F.pad(future.permute(2, 1, 0), (0, 1))) + self.timing.table[self.frames :]
        return self.head(self.decoder(tokens, causal=True, memory=self.remember(past))).float().permute(2, 1, 0)


class MapsToMaps(SceneEncoder):
    """In the decoder a patch sees the whole of its own frame and the earlier ones, and no later one."""

    def __init__(self, layout: MapsToMapsLayout, config: TransformerConfig, patching: Patching) -> None:
        self.later_span = span = min(patching.steps, layout.horizon)
        super().__init__(layout, config, patching, later_frames=math.ceil(layout.horizon / span))
        patch = self.embedding.patch
        self.future = PatchEmbedding(span * layout.future_features, config.width, patch, layout.periodic, patching.stem)
        self.head = PatchUnembedding(config.width, span * layout.outputs, patch)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        steps, span = future.shape[1], self.later_span
        future = torch.cat([future, future[:, -1:].expand(-1, -steps % span, -1, -1, -1)], dim=1)
        frames = rearrange(future, "b (f s) c y x -> b f (s c) y x", s=span)
        tokens, angles = self.frame_tokens(self.future, frames, first=self.frames)
        frame_of = torch.arange(frames.shape[1], device=past.device).repeat_interleave(len(self.position.table))
        tokens = self.decoder(tokens, angles=angles, mask=frame_of[:, None] >= frame_of, memory=self.remember(past))
        maps = self.head(rearrange(tokens, "b (f n) d -> (b f) n d", f=frames.shape[1]), past.shape[-2:])
        return rearrange(maps, "(b f) (s c) y x -> b (f s) c y x", b=len(past), s=span)[:, :steps]
