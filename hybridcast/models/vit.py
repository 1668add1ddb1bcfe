"""The vision-to-vision transformer."""

import math

from torch import Tensor, nn

from hybridcast.layers.patches import PatchEmbedding, PatchUnembedding, patch_grid
from hybridcast.layers.positions import PositionTable, map_angles
from hybridcast.layers.stack import Design, Stack
from hybridcast.models.layouts import MapLayout

USUAL_PATCH = 4
USUAL_TOKENS = 200


def choose_patch(shape: tuple[int, int]) -> tuple[int, int]:
    """Patches of 4 cells, or the smallest that keep a large map to about 200 tokens."""
    side = USUAL_PATCH
    while math.prod(patch_grid(shape, (side, side))) > USUAL_TOKENS:
        side += 1
    return side, side


class VisionToVision(nn.Module):
    """Patches, positions, blocks, norm and un-embedding. The head starts at zero, which forecasts no change."""

    angles: Tensor | None

    def __init__(
        self, layout: MapLayout, design: Design, *, patch: int | tuple[int, int] | None = None, max_tokens: int = 16_384
    ) -> None:
        super().__init__()
        patch = choose_patch(layout.shape) if patch is None else (patch, patch) if isinstance(patch, int) else patch
        if min(patch) < 1:
            raise ValueError(f"patch={list(patch)} must be positive")
        rows, columns = patch_grid(layout.shape, patch)
        if rows * columns > max_tokens:
            raise ValueError(
                f"patch={list(patch)} cuts the map into {rows * columns} tokens, more than max_tokens={max_tokens}. "
                "Use a larger model.patch or data.tile=[64,64], or raise model.max_tokens"
            )
        period = layout.shape[1] / patch[1] if layout.periodic else None
        self.embedding = PatchEmbedding(layout.inputs, design.width, patch, layout.periodic)
        self.position = PositionTable(design.position, map_angles(rows, columns, design.width, period))
        angles = map_angles(rows, columns, design.head_width, period) if design.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(design)
        self.head = PatchUnembedding(design.width, layout.outputs, patch)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = self.encoder(self.position(self.embedding(maps)), angles=self.angles)
        return self.head(tokens, maps.shape[-2:])
