"""The U-shaped networks from a map to a map: the U-Net, and the vision transformer that lies within convolutions."""

from dataclasses import dataclass

from torch import Tensor, nn

from hybridcast.layers.convolutions import Ascent, Canvas, Descent, Pair, Pyramid, convolution_blocks
from hybridcast.layers.noise import NoiseField
from hybridcast.layers.positions import PositionTable, map_angles
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.layers.windows import TokenGrid
from hybridcast.models.layouts import MapLayout
from hybridcast.models.vision import Patching, VisionToVision

# A map is some tens of patches across. With the base of long texts, most of RoPE's pairs would hardly turn.
ROPE_BASE = 30.0


@dataclass(frozen=True)
class Levels:
    """The widths of the convolutional levels, from the finest. With `shifts`, training moves the patches about."""

    #: The widths of the convolutional levels, from the finest. `null` follows from the data, and `[]` gives the plain
    #: vision transformer.
    levels: tuple[int, ...] = ()
    #: The number of residual blocks at each level but the finest. `null` follows from the data.
    level_depth: int = 0
    #: Whether training lays each batch on the patches at a random offset. `null` does so on a short record.
    shifts: bool = False

    def __post_init__(self) -> None:
        if any(width < 2 or width % 2 for width in self.levels):
            raise ValueError(f"levels={list(self.levels)} must be positive and even")
        if self.level_depth < 0:
            raise ValueError(f"level_depth={self.level_depth} must be 0 or more")


class UShaped(nn.Module):
    """Convolutions down to a bottom that has one cell for each patch, and up again. A subclass fills the bottom."""

    def __init__(self, layout: MapLayout, width: int, patch: Pair, levels: Levels) -> None:
        super().__init__()
        pyramid = Pyramid((*levels.levels, width), patch, layout.periodic, levels.level_depth)
        self.canvas, self.shifts = Canvas(layout.shape, patch, layout.periodic, levels.shifts), levels.shifts
        self.embedding = Descent(layout.inputs, pyramid)
        self.noise = NoiseField(width)
        self.head = Ascent(layout.inputs, layout.outputs, pyramid)

    def bottom(self, patches: Tensor) -> Tensor:
        """Transform the (batch, row, column, width) map of patches."""
        raise NotImplementedError

    def forward(self, maps: Tensor) -> Tensor:
        corner = self.canvas.random_corner() if self.shifts and self.training else (0, 0)
        inputs = self.canvas.lay(maps.permute(0, 2, 3, 1), corner).contiguous()
        *levels, patches = self.embedding(inputs)
        outputs = self.head(self.bottom(self.noise(patches)), levels, inputs)
        return self.canvas.take(outputs, corner).permute(0, 3, 1, 2).contiguous()


class UNet(UShaped):
    """A U-Net (Ronneberger et al. 2015) with gated residual blocks, `depth` of them at its bottom."""

    def __init__(
        self,
        layout: MapLayout,
        levels: Levels,
        *,
        #: The number of channels at the coarsest level. `null` follows from the number of targets.
        width: int = 64,
        #: The number of residual blocks at the coarsest level.
        depth: int = 2,
        #: The cells that one cell of the coarsest level covers: a side or `[rows,columns]`. `null` follows from the
        #: grid.
        patch: int | Pair = 4,
        #: The rate of dropout in the residual blocks.
        dropout: float = 0.0,
    ) -> None:
        if not levels.levels:
            raise ValueError("it needs a level. Give levels=[32,48], say")
        if min(width, depth) < 1:
            raise ValueError(f"width={width} and depth={depth} must be positive")
        super().__init__(layout, width, Patching(patch).cells(layout.shape), levels)
        self.encoder = convolution_blocks(depth, width, layout.periodic, dropout)

    def bottom(self, patches: Tensor) -> Tensor:
        return self.encoder(patches)


class ConvolutionalVisionTransformer(UShaped):
    """A vision transformer whose embedding and head are convolutions, with a path for detail past the attention."""

    angles: Tensor | None

    def __init__(self, layout: MapLayout, config: TransformerConfig, patching: Patching, levels: Levels) -> None:
        if patching.steps > 1:
            raise ValueError("its patches span the whole history already. Give patch=[rows,columns]")
        if patching.stem:
            raise ValueError("stem and levels are both convolutions ahead of the tokens. Give one of them")
        patch = patching.cells(layout.shape)
        super().__init__(layout, config.width, patch, levels)
        grid = TokenGrid(self.canvas.patches, layout.periodic)
        patching.check_tokens(patch, grid, config)
        period = layout.shape[1] / patch[1] if layout.periodic else None
        waves = map_angles(*self.canvas.patches, config.width, period)
        # A shifted token has no place of its own to learn about.
        self.position = PositionTable(config.position or ("none" if levels.shifts else "learned"), waves)
        angles = map_angles(*self.canvas.patches, config.head_width, period, ROPE_BASE) if config.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(config, normed=False, grid=grid)

    def bottom(self, patches: Tensor) -> Tensor:
        return self.encoder(self.position(patches.flatten(1, 2)), angles=self.angles).view_as(patches)


def vision_transformer(layout: MapLayout, config: TransformerConfig, patching: Patching, levels: Levels) -> nn.Module:
    """Build `model=vit`, which without levels is the plain vision transformer."""
    if levels.levels:
        return ConvolutionalVisionTransformer(layout, config, patching, levels)
    if levels != Levels():
        raise ValueError("level_depth and shifts need levels")
    return VisionToVision(layout, config, patching)
