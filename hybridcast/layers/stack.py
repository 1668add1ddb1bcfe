"""Pre-norm blocks, and the stack of them that every transformer here is built around. Tokens are (batch, n, width)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hybridcast.layers.attention import Attention, CrossAttention, SelfAttention
from hybridcast.layers.noise import Modulation, with_present_noise
from hybridcast.layers.positions import PositionTable, Table, sequence_angles
from hybridcast.layers.windows import AttentionWindows, TokenGrid, WindowSize

NORM_EPSILON = 1e-5


def swiglu_width(width: int, multiplier: float | None = None, multiple_of: int = 256) -> int:
    """Scale and round up ⌊8D/3⌋, the hidden width at which SwiGLU has as many weights as an MLP of width 4D."""
    hidden = int(8 * width // 3 * (multiplier or 1))
    return multiple_of * math.ceil(hidden / multiple_of)


class SwiGLU(nn.Module):
    """down(silu(gate x) · up x), with gate and up in one matrix."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        # In compiled code, silu's gradient would take the exponential twice.
        return self.down((gate * gate.sigmoid() if torch.compiler.is_compiling() else F.silu(gate)) * up)


class ReluMLP(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.relu(self.up(x)))


@dataclass(frozen=True)
class TransformerConfig:
    """The size and design of a transformer. Checkpoints rely on these defaults for keys that they lack."""

    #: The number of channels of each token. `null` follows from the data.
    width: int = 128
    #: The number of transformer blocks.
    depth: int = 4
    #: The number of attention heads. It must divide the width.
    heads: int = 4
    #: The number of key and value heads, which groups of query heads share. `null` is one for each query head.
    kv_heads: int | None = None
    #: Whether attention uses rotary position embeddings (RoPE).
    rope: bool = True
    #: The table of positions that is added to the tokens. With `null`, maps get a learned one, and series get a
    #: sinusoidal one only without RoPE.
    position: Table | None = None
    #: The normalisation: RMSNorm or LayerNorm.
    norm: Literal["rms", "layer"] = "rms"
    #: The kind of feed-forward layer.
    feed_forward: Literal["swiglu", "relu"] = "swiglu"
    #: A factor on the width of the feed-forward layer. `null` is 1.
    multiplier: float | None = None
    #: The width of a SwiGLU layer is rounded up to a multiple of this.
    multiple_of: int = 256
    #: Whether the projections of self-attention have biases.
    bias: bool = False
    #: The rate of dropout on each branch of a block.
    dropout: float = 0.0
    #: The starting value of LayerScale, a learned factor on each branch. `null` leaves it out.
    layer_scale: float | None = None
    #: The patches of a map that attend to each other: a side, or `[rows,columns]`. `null` is the whole map. `auto` is
    #: 16 where there are more than 4,096 tokens, and otherwise the whole map.
    window: WindowSize | None = None

    def __post_init__(self) -> None:
        for name in ("width", "depth", "heads", "kv_heads", "multiplier", "multiple_of"):
            value = getattr(self, name)
            if value is not None and value <= 0:
                raise ValueError(f"{name}={value} must be positive")
        sides = self.window if isinstance(self.window, tuple) else (self.window,)
        if any(isinstance(side, int) and side < 2 for side in sides):
            raise ValueError("a window needs 2 patches or more on each side. window=null attends over the whole map")
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        if self.width % 2 or (self.rope and self.head_width % 2):
            raise ValueError(f"positions turn pairs of channels, so width={self.width} / heads must be even")

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def new_positions(self, length: int) -> tuple[PositionTable, Tensor | None]:
        """Build a sequence's table and rotary angles. By default the table adds nothing if RoPE tells the order."""
        kind = self.position or ("none" if self.rope else "sinusoidal")
        table = PositionTable(kind, sequence_angles(length, self.width))
        return table, sequence_angles(length, self.head_width) if self.rope else None

    def new_norm(self) -> nn.Module:
        return (nn.RMSNorm if self.norm == "rms" else nn.LayerNorm)(self.width, eps=NORM_EPSILON)

    def new_feed_forward(self) -> nn.Module:
        if self.feed_forward == "relu":
            return ReluMLP(self.width, int(4 * self.width * (self.multiplier or 1)))
        return SwiGLU(self.width, swiglu_width(self.width, self.multiplier, self.multiple_of))


class Branch(nn.Module):
    """One residual branch: norm, layer, dropout and, on request, LayerScale."""

    def __init__(self, layer: nn.Module, config: TransformerConfig) -> None:
        super().__init__()
        self.norm = config.new_norm()
        self.modulation = Modulation(config.width)
        self.layer = layer
        self.dropout = nn.Dropout(config.dropout)
        start = config.layer_scale
        self.scale = None if start is None else nn.Parameter(torch.full((config.width,), start))

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        change = self.dropout(self.layer(self.modulation(self.norm(x)), *args, **kwargs))
        return change if self.scale is None else change * self.scale


@dataclass(frozen=True)
class Memory:
    """What a decoder reads: the encoder's tokens, their rotary angles, and a mask that hides their padding."""

    tokens: Tensor
    angles: Tensor | None = None
    mask: Tensor | None = None


class Block(nn.Module):
    def __init__(
        self, config: TransformerConfig, decoder: bool = False, windows: AttentionWindows | None = None
    ) -> None:
        super().__init__()
        self.attention = Branch(SelfAttention(config.width, config.heads, config.kv_heads, config.bias), config)
        self.cross = Branch(CrossAttention(config.width, config.heads, config.kv_heads), config) if decoder else None
        self.feed_forward = Branch(config.new_feed_forward(), config)
        for layer in list(self.modules()):
            if isinstance(layer, Attention):
                layer.windows = windows

    def forward(
        self,
        x: Tensor,
        angles: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        memory: Memory | None = None,
    ) -> Tensor:
        x = x + self.attention(x, angles=angles, mask=mask, causal=causal)
        if self.cross is not None and memory is not None:
            x = x + self.cross(x, memory.tokens, angles=angles, memory_angles=memory.angles, mask=memory.mask)
        return x + self.feed_forward(x)


def recomputed(block: nn.Module, x: Tensor, **context: Any) -> Tensor:
    """Run a block under activation checkpointing: it keeps only its input, and runs again in the backward pass."""
    return checkpoint(with_present_noise(block, block), x, use_reentrant=False, **context)


class Stack(nn.Module):
    """Blocks and, if `normed`, a final norm: an encoder or, with cross-attention to a memory, a decoder.

    If the tokens, and any memory, lie on a `grid`, they attend within the config's windows.
    """

    def __init__(
        self, config: TransformerConfig, decoder: bool = False, normed: bool = True, grid: TokenGrid | None = None
    ) -> None:
        super().__init__()
        if grid is None and config.window not in (None, "auto"):
            raise ValueError("window is for the patches of maps. Set window=null")
        windows = [grid.windows(config.window, shifted) if grid else None for shifted in (False, True)]
        self.is_windowed = windows[0] is not None
        self.blocks = nn.ModuleList(Block(config, decoder, windows[depth % 2]) for depth in range(config.depth))
        self.norm = config.new_norm() if normed else nn.Identity()
        self.modulation = Modulation(config.width)
        self.recompute = False  # Whether training runs each block again in the backward pass, to save memory.

    def forward(self, x: Tensor, *, normed: bool = True, **context: Any) -> Tensor:
        """Pass the tokens through the blocks, each of which takes the `context`, and then through the norm."""
        x = x.to(next(self.parameters()).dtype)  # Under autocast the residual stream keeps full precision.
        for block in self.blocks:
            x = recomputed(block, x, **context) if self.recompute and torch.is_grad_enabled() else block(x, **context)
        return self.normed(x) if normed else x

    def normed(self, x: Tensor) -> Tensor:
        return self.modulation(self.norm(x))
