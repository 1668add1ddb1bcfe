"""The transformers that read maps, and give maps, series, numbers or the scores of classes."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hybridcast.layers.embeddings import PatchEmbedding, PatchUnembedding, SeriesHead, patch_grid
from hybridcast.layers.positions import PositionTable, map_angles, sequence_angles
from hybridcast.layers.stack import Memory, Stack, TransformerConfig
from hybridcast.layers.windows import TokenGrid
from hybridcast.models.layouts import Extent, MapLayout, MapsToMapsLayout, MapsToSeriesLayout, SceneLayout

DEFAULT_PATCH = 4
DEFAULT_TOKENS = 200
# Any map may be padded to a patch of this side.
HARMLESS_PATCH = 64


@dataclass(frozen=True)
class Patching:
    """How maps are cut into tokens. `patch` is a side, (rows, columns), or (steps, rows, columns)."""

    #: The cells that make one token: a side, `[rows,columns]` or, for `seq2seq`, `[steps,rows,columns]`. `null` follows
    #: from the grid.
    patch: int | tuple[int, int] | tuple[int, int, int] | None = None
    #: The most tokens that may attend to each other: those of a window, or without windows those of the whole map.
    max_tokens: int = 16_384
    #: The widths of 3 × 3 convolutions that come before the embedding.
    stem: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if min((*self.sides, *self.stem), default=1) < 1:
            raise ValueError(f"patch={list(self.sides)} and stem={list(self.stem)} must be positive")

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.patch, self.patch) if isinstance(self.patch, int) else self.patch or ()

    @property
    def steps(self) -> int:
        return self.sides[0] if len(self.sides) == 3 else 1

    def cells(self, shape: tuple[int, int]) -> tuple[int, int]:
        """Return a patch's rows and columns: by default 4, or the fewest that keep a large map to about 200 tokens.

        A stem halves the map only while the patch is even, so with one the side is a power of two.
        """
        if self.sides:
            patch = self.sides[-2], self.sides[-1]
            if max(patch) > max(2 * max(shape), HARMLESS_PATCH):
                raise ValueError(f"patch={list(patch)} is far larger than the {list(shape)} map. Lower model.patch")
            return patch
        side = DEFAULT_PATCH
        while math.prod(patch_grid(shape, (side, side))) > DEFAULT_TOKENS:
            side += side if self.stem else 1
        return side, side

    def check_tokens(self, patch: tuple[int, int], grid: TokenGrid, config: TransformerConfig) -> None:
        """Refuse too many tokens that all attend to each other, whose cost grows with the square of their number."""
        window = grid.window_shape(config.window)
        if (count := grid.frames * math.prod(window)) <= self.max_tokens:
            return
        cut = "each window" if window != grid.shape else "the maps" if grid.frames > 1 else "the map"
        raise ValueError(
            f"patch={list(patch)} cuts {cut} into {count} tokens, more than max_tokens={self.max_tokens}. Attend "
            "within small windows, as with model.window=8, use a larger model.patch, cut maps with data.tile=[64,64], "
            "or raise model.max_tokens"
        )


class VisionNetwork(nn.Module):
    """Patches, positions and an encoder, to which a subclass adds a head. The tokens of `frames` maps attend as one."""

    angles: Tensor | None

    def __init__(
        self, extent: Extent, channels: int, config: TransformerConfig, patching: Patching, frames: int = 1
    ) -> None:
        super().__init__()
        patch = patching.cells(extent.shape)
        rows, columns = patch_grid(extent.shape, patch)
        self.grid = TokenGrid((rows, columns), extent.periodic, frames)
        patching.check_tokens(patch, self.grid, config)
        period = extent.shape[1] / patch[1] if extent.periodic else None
        self.embedding = PatchEmbedding(channels, config.width, patch, extent.periodic, patching.stem)
        # A map's output lies where its token does. A series' must first find its place, which a faint table hides.
        deviation = 0.5 if isinstance(extent, MapsToSeriesLayout) else 0.02
        waves = map_angles(rows, columns, config.width, period)
        self.position = PositionTable(config.position or "learned", waves, deviation)
        angles = map_angles(rows, columns, config.head_width, period) if config.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(config, grid=self.grid)


class VisionToVision(VisionNetwork):
    """A vision transformer from a map to a map. The steps of the history are channels of its input."""

    def __init__(self, layout: MapLayout, config: TransformerConfig, patching: Patching) -> None:
        super().__init__(layout, layout.inputs, config, patching)
        if patching.steps > 1:
            raise ValueError("its patches span the whole history already. Give patch=[rows,columns]")
        self.head = PatchUnembedding(config.width, layout.outputs, self.embedding.patch)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = self.encoder(self.position(self.embedding(maps)), angles=self.angles)
        return self.head(tokens, maps.shape[-2:])


class VisionTransformer(VisionNetwork):
    """A vision transformer that gives numbers, or the scores of classes, for a map.

    The CLS token and the `registers` (Darcet et al. 2024) stand before the patches, and RoPE doesn't turn them.
    The steps of the history are channels of one map. What is known of the future is added to every patch.
    """

    def __init__(
        self,
        layout: MapsToSeriesLayout,
        config: TransformerConfig,
        patching: Patching,
        *,
        #: Whether the output comes from the `mean` of the patches or from a `cls` token.
        readout: Literal["mean", "cls"] = "mean",
        #: The number of spare tokens that are added to the patches.
        registers: int = 0,
    ) -> None:
        super().__init__(layout, layout.history * layout.past_features, config, patching)
        if patching.steps not in (1, layout.history):
            raise ValueError("its patches span the whole history already. Give patch=[rows,columns]")
        if registers < 0:
            raise ValueError(f"registers={registers} must be 0 or more")
        self.readout = readout
        self.extra_tokens = registers + 1 if readout == "cls" else registers
        if self.extra_tokens and self.encoder.is_windowed:
            raise ValueError("a CLS token and registers lie in no window. Set readout=mean and registers=0")
        self.extras = (
            nn.Parameter(0.02 * torch.randn(1, self.extra_tokens, config.width)) if self.extra_tokens else None
        )
        self.angles = None if self.angles is None else F.pad(self.angles, (0, 0, self.extra_tokens, 0))
        known = layout.horizon * layout.future_features
        self.future = nn.Linear(known, config.width, bias=False) if known else None
        self.head = SeriesHead(config.width, layout.outputs, layout.horizon)

    def forward(self, past: Tensor, future: Tensor | None = None) -> Tensor:
        tokens = self.position(self.embedding(past.flatten(1, 2)))
        if self.future is not None and future is not None:
            tokens = tokens + self.future(future.permute(2, 1, 0).flatten(1))[:, None]
        if self.extras is not None:
            tokens = torch.cat([self.extras.expand(len(tokens), -1, -1), tokens], dim=1)
        tokens = self.encoder(tokens, normed=False, angles=self.angles)
        summary = tokens[:, :1] if self.readout == "cls" else tokens[:, self.extra_tokens :].mean(1, keepdim=True)
        return self.head(self.encoder.normed(summary)).float().permute(2, 1, 0)


class SceneEncoder(VisionNetwork):
    """The base of the encoder-decoders that read past maps, and give the whole horizon in one pass.

    A frame is the maps of as many steps as a patch spans. Tokens go frame by frame, and within one row by row.
    RoPE tells only where a patch is, so a sinusoidal table always tells when.
    """

    def __init__(self, layout: SceneLayout, config: TransformerConfig, patching: Patching, later_frames: int) -> None:
        self.span = min(patching.steps, layout.history)
        self.frames = math.ceil(layout.history / self.span)
        super().__init__(layout, self.span * layout.past_features, config, patching, max(self.frames, later_frames))
        self.timing = PositionTable("sinusoidal", sequence_angles(self.frames + layout.horizon, config.width))
        if later_frames:
            self.decoder = Stack(config, decoder=True, grid=self.grid)
        else:  # The steps of a series are few, and each reads all the patches.
            self.decoder = Stack(replace(config, window=None), decoder=True)

    def frame_tokens(self, embedding: PatchEmbedding, frames: Tensor, first: int) -> tuple[Tensor, Tensor | None]:
        """Return the tokens of (batch, frame, channel, y, x) maps that start at the frame `first`, and their angles."""
        count = frames.shape[1]
        tokens = self.position(embedding(frames.flatten(0, 1))).unflatten(0, (-1, count))
        tokens = tokens + self.timing.table[first : first + count, None]
        return tokens.flatten(1, 2), None if self.angles is None else self.angles.repeat(count, 1)

    def encode(self, past: Tensor) -> Memory:
        """Encode (batch, history, channel, y, x) maps. The oldest one is repeated to fill the first frame."""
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
        return self.head(self.decoder(tokens, causal=True, memory=self.encode(past))).float().permute(2, 1, 0)


class MapsToMaps(SceneEncoder):
    """An encoder-decoder for maps, in whose decoder a patch sees its own frame and the earlier ones."""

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
        if self.decoder.is_windowed:
            tokens = self.decoder(tokens, angles=angles, causal=True, memory=self.encode(past))
        else:
            frame_of = torch.arange(frames.shape[1], device=past.device).repeat_interleave(len(self.position.table))
            tokens = self.decoder(tokens, angles=angles, mask=frame_of[:, None] >= frame_of, memory=self.encode(past))
        maps = self.head(rearrange(tokens, "b (f n) d -> (b f) n d", f=frames.shape[1]), past.shape[-2:])
        return rearrange(maps, "(b f) (s c) y x -> b (f s) c y x", b=len(past), s=span)[:, :steps]
