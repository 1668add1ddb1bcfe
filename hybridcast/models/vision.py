"""What every network that reads maps shares: patches, their positions, and the encoder."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from hybridcast.layers.patches import PatchEmbedding, patch_grid
from hybridcast.layers.positions import PositionTable, map_angles
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.models.layouts import Extent, MapsToSeriesLayout

USUAL_PATCH = 4
USUAL_TOKENS = 200
# Any map may be padded to a patch of this side.
HARMLESS_PATCH = 64


@dataclass(frozen=True)
class Patching:
    """`patch` is a side, (rows, columns), or (steps, rows, columns)."""

    patch: int | tuple[int, int] | tuple[int, int, int] | None = None
    max_tokens: int = 16_384
    stem: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if min((*self.sides, *self.stem), default=1) < 1:
            raise ValueError(f"patch={list(self.sides)} and stem={list(self.stem)} must be positive")

    @property
    def sides(self) -> tuple[int, ...]:
        return () if self.patch is None else (self.patch,) * 2 if isinstance(self.patch, int) else self.patch

    @property
    def steps(self) -> int:
        return self.sides[0] if len(self.sides) == 3 else 1

    def cells(self, shape: tuple[int, int]) -> tuple[int, int]:
        """By default 4 a side, or the fewest that keep a large map to about 200 tokens.

        A stem halves the map only while the patch is even, so with one the side is a power of two.
        """
        if self.sides:
            return self.sides[-2], self.sides[-1]
        side = USUAL_PATCH
        while math.prod(patch_grid(shape, (side, side))) > USUAL_TOKENS:
            side += side if self.stem else 1
        return side, side


class VisionNetwork(nn.Module):
    """A subclass adds a head. `frames` is the number of maps whose tokens attend to each other."""

    angles: Tensor | None

    def __init__(
        self, extent: Extent, channels: int, config: TransformerConfig, patching: Patching, frames: int = 1
    ) -> None:
        super().__init__()
        patch = patching.cells(extent.shape)
        if max(patch) > max(2 * max(extent.shape), HARMLESS_PATCH):
            raise ValueError(f"patch={list(patch)} is far larger than the {list(extent.shape)} map. Lower model.patch")
        rows, columns = patch_grid(extent.shape, patch)
        if frames * rows * columns > patching.max_tokens:
            raise ValueError(
                f"patch={list(patch)} cuts the map{'s' * (frames > 1)} into {frames * rows * columns} tokens, more "
                f"than max_tokens={patching.max_tokens}. Use a larger model.patch, cut maps with data.tile=[64,64], "
                "or raise model.max_tokens"
            )
        period = extent.shape[1] / patch[1] if extent.periodic else None
        self.embedding = PatchEmbedding(channels, config.width, patch, extent.periodic, patching.stem)
        # A map's output lies where its token does. A series' must first find its place, which a faint table hides.
        deviation = 0.5 if isinstance(extent, MapsToSeriesLayout) else 0.02
        waves = map_angles(rows, columns, config.width, period)
        self.position = PositionTable(config.position or "learned", waves, deviation)
        angles = map_angles(rows, columns, config.head_width, period) if config.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(config)
