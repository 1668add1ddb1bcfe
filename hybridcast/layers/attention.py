"""Self- and cross-attention with grouped queries.

Shapes: b batch, n query tokens, m key tokens, h query heads, g key/value heads, d channels a head.
A mask is boolean, broadcasts to (b, h, n, m), and is true where the query may look at the key.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hybridcast.layers.positions import evens_first, rotate, rotate_halves
from hybridcast.layers.windows import AttentionWindows

# Up to so many keys, a CPU is faster with two matmuls and a compiled softmax than with its fused kernel.
FEW_KEYS = 96


class Attention(nn.Module):
    """Attention from (b, n, width) tokens to themselves, or to a (b, m, width) `memory`.

    With `windows` the tokens are frames of a map. The windows then take the place of a mask, and `causal` hides only
    later frames.
    """

    def __init__(self, width: int, heads: int, kv_heads: int | None, output_bias: bool) -> None:
        super().__init__()
        kv_heads = kv_heads or heads
        if width % heads:
            raise ValueError(f"width={width} must be a multiple of heads={heads}")
        if heads % kv_heads:
            raise ValueError(f"heads={heads} must be a multiple of kv_heads={kv_heads}")
        self.head_width = width // heads
        self.kv_width = kv_heads * self.head_width
        self.output = nn.Linear(width, width, bias=output_bias)
        self.windows: AttentionWindows | None = None

    def project(self, x: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, each with its heads side by side in the last dimension."""
        raise NotImplementedError

    def by_head(self, x: Tensor) -> Tensor:
        return rearrange(x, "b n (h d) -> b h n d", d=self.head_width)

    def heads(
        self, x: Tensor, memory: Tensor | None, angles: Tensor | None, memory_angles: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rotated (b, h, n, d) queries and (b, g, m, d) keys, and the (b, g, m, d) values."""
        q, k, v = map(self.by_head, self.project(x, memory))
        key_angles = angles if memory is None else memory_angles
        if angles is not None and key_angles is not None:
            q, k = rotate(q, angles), rotate(k, key_angles)
        return q, k, v

    def forward(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        *,
        angles: Tensor | None = None,
        memory_angles: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        q, k, v = self.heads(x, memory, angles, memory_angles)
        if self.windows is not None:
            q, k, v = map(self.windows.split, (q, k, v))
            mask, causal = self.windows.mask_of_slots(k, causal), False
        if mask is not None:  # The fused kernel takes a mask or `is_causal`, but not both.
            mask = mask & causal_mask(q, k) if causal else torch.atleast_2d(mask)
            causal = False
        on_cpu, grouped = x.device.type == "cpu", k.shape[1] < q.shape[1]
        plain = mask is None and not causal and not grouped and k.shape[2] <= FEW_KEYS
        if plain and on_cpu and torch.compiler.is_compiling():
            # If this called softmax, the compiler would put the fused kernel back.
            logits = ((q * self.head_width**-0.5).type_as(v) @ k.type_as(v).mT).float()
            powers = (logits - logits.detach().amax(dim=-1, keepdim=True)).exp()
            mixed = (powers / powers.sum(dim=-1, keepdim=True)).type_as(v) @ v
        else:
            # The CPU's fused kernel is faster in float32.
            dtype = torch.float32 if on_cpu and v.dtype == torch.bfloat16 else v.dtype
            with torch.autocast("cpu", enabled=False):
                mixed = F.scaled_dot_product_attention(
                    q.to(dtype), k.to(dtype), v.to(dtype), mask, is_causal=causal, enable_gqa=grouped
                ).type_as(v)
        if self.windows is not None:
            mixed = self.windows.join(mixed)
        return self.output(rearrange(mixed, "b h n d -> b n (h d)"))

    def weights(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        *,
        angles: Tensor | None = None,
        memory_angles: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        queries: slice = slice(None),
    ) -> Tensor:
        """Return the (b, h, n, m) weights that `forward` applies for the same arguments. A fully masked row is zero.

        `queries` chooses some of the n rows, where all of them would not fit in memory.
        """
        q, k, _ = self.heads(x, memory, angles, memory_angles)
        k = k.repeat_interleave(q.shape[1] // k.shape[1], dim=1)
        logits = q[:, :, queries] @ k.mT / self.head_width**0.5
        if self.windows is not None:
            asking, keys = (torch.arange(each.shape[2], device=x.device) for each in (q, k))
            logits = logits.masked_fill(~self.windows.mask_of_tokens(asking[queries], keys, causal), -torch.inf)
        elif causal:
            logits = logits.masked_fill(~causal_mask(q, k)[queries], -torch.inf)
        if mask is not None:
            logits = logits.masked_fill(~mask.expand(*q.shape[:3], k.shape[2])[:, :, queries], -torch.inf)
        return logits.softmax(dim=-1).nan_to_num(0.0)


def causal_mask(q: Tensor, k: Tensor) -> Tensor:
    return torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()


class SelfAttention(Attention):
    def __init__(self, width: int, heads: int, kv_heads: int | None = None, bias: bool = False) -> None:
        super().__init__(width, heads, kv_heads, output_bias=bias)
        self.widths = [width, self.kv_width, self.kv_width]
        self.query_key_value = nn.Linear(width, sum(self.widths), bias=bias)

    def project(self, x: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        return self.query_key_value(x).split(self.widths, dim=-1)

    def heads(
        self, x: Tensor, memory: Tensor | None, angles: Tensor | None, memory_angles: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if angles is None or not torch.compiler.is_compiling():
            return super().heads(x, memory, angles, memory_angles)
        # Compiled code is slow over every other channel. Reordering queries and keys alike keeps their products.
        weights = (
            torch.cat([evens_first(each[: -self.kv_width], self.head_width), each[-self.kv_width :]])
            for each in self.query_key_value.parameters()
        )
        q, k, v = map(self.by_head, F.linear(x, *weights).split(self.widths, dim=-1))
        return rotate_halves(q, angles), rotate_halves(k, angles), v


class CrossAttention(Attention):
    def __init__(self, width: int, heads: int, kv_heads: int | None = None) -> None:
        super().__init__(width, heads, kv_heads, output_bias=True)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, self.kv_width, bias=False)
        self.value = nn.Linear(width, self.kv_width)

    def project(self, x: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(x), self.key(memory), self.value(memory)
