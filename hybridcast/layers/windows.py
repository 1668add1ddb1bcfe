"""Windows on a map of tokens, within which attention stays, so that its cost is linear in the map's size.

Alternate blocks shift their windows by half, which lets information pass between them (Liu et al. 2021).
Tokens go frame by frame, and within a frame row by row. A window holds the same patches of every frame.

Shapes: b batch, h heads, d channels a head, f frames, n tokens a frame, w windows, s slots a window and frame.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

WindowSize = Literal["auto"] | int | tuple[int, int]
# `auto` gives windows of this side to more than so many tokens. Checkpoints rely on both numbers.
AUTO_SIDE, AUTO_TOKENS = 16, 4096


def window_numbers(length: int, side: int, shifted: bool, periodic: bool) -> np.ndarray:
    """Number the window of each token along one axis. Windows are as even as can be, and at most `side` long.

    Shifting leaves half a window at each end. Round the globe, those two are one window.
    """
    count = math.ceil(length / side)
    shift = length // 2 if shifted and count > 1 else 0
    numbers = (np.arange(length) * count + shift) // length
    return numbers % count if periodic else numbers


class AttentionWindows(nn.Module):
    """A division of a map's tokens into windows. It has no weights."""

    window_of: Tensor  # (n,): the window that each token lies in.
    slot_of: Tensor  # (n,): each token's place among all the w · s slots.
    tokens: Tensor  # (w · s,): the token in each slot. An empty slot repeats the first token.
    is_filled: Tensor  # (w, s)

    def __init__(self, window_of: np.ndarray) -> None:
        super().__init__()
        sizes = np.bincount(window_of)
        is_filled = np.arange(sizes.max()) < sizes[:, None]
        tokens, slot_of = np.zeros(is_filled.size, np.int64), np.empty_like(window_of)
        tokens[is_filled.ravel()] = by_window = np.argsort(window_of, kind="stable")
        slot_of[by_window] = np.flatnonzero(is_filled)
        self.has_empty_slots = not is_filled.all()
        buffers = {"window_of": window_of, "slot_of": slot_of, "tokens": tokens, "is_filled": is_filled}
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def split(self, x: Tensor) -> Tensor:
        """Turn (b, h, f · n, d) tokens into (b · w, h, f · s, d), so that each window attends as a sample does."""
        slots = rearrange(x, "b h (f n) d -> b f n h d", n=len(self.slot_of)).index_select(2, self.tokens)
        return rearrange(slots, "b f (w s) h d -> (b w) h (f s) d", w=len(self.is_filled))

    def join(self, x: Tensor) -> Tensor:
        """Undo `split`."""
        windows, size = self.is_filled.shape
        slots = rearrange(x, "(b w) h (f s) d -> b f (w s) h d", w=windows, s=size)
        return rearrange(slots.index_select(2, self.slot_of), "b f n h d -> b h (f n) d")

    def mask_of_slots(self, keys: Tensor, causal: bool) -> Tensor | None:
        """Hide the empty slots among `split` keys and, if `causal`, a query's later frames. None hides nothing."""
        if not (self.has_empty_slots or causal):
            return None
        windows, size = self.is_filled.shape
        mask = self.is_filled.repeat(keys.shape[0] // windows, keys.shape[2] // size)[:, None, None]
        frame = torch.arange(keys.shape[2], device=keys.device) // size
        return mask & (frame[:, None] >= frame) if causal else mask

    def mask_of_tokens(self, queries: Tensor, keys: Tensor, causal: bool) -> Tensor:
        """Return the (query, key) mask with which whole maps would attend as these windows do, for numbered tokens."""
        count = len(self.window_of)
        mask = self.window_of[queries % count, None] == self.window_of[keys % count]
        return mask & (queries[:, None] // count >= keys // count) if causal else mask


@dataclass(frozen=True)
class TokenGrid:
    """The rows and columns of patches that a stack's tokens stand for, in each of at most so many `frames`."""

    shape: tuple[int, int]
    periodic: bool = False
    frames: int = 1

    def window_shape(self, window: WindowSize | None) -> tuple[int, int]:
        """Return the most rows and columns of a window. Without a `window`, that is the whole grid."""
        if window == "auto":
            window = AUTO_SIDE if self.frames * math.prod(self.shape) > AUTO_TOKENS else None
        rows, columns = (window, window) if isinstance(window, int) else window or self.shape
        return min(rows, self.shape[0]), min(columns, self.shape[1])

    def windows(self, window: WindowSize | None, shifted: bool) -> AttentionWindows | None:
        """Divide the grid, or return None if one window would cover it. No window passes a pole or a region's edge."""
        sides = self.window_shape(window)
        if sides == self.shape:
            return None
        rows = window_numbers(self.shape[0], sides[0], shifted, periodic=False)
        columns = window_numbers(self.shape[1], sides[1], shifted, self.periodic)
        return AttentionWindows((rows[:, None] * (columns.max() + 1) + columns).ravel())
