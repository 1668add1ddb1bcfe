"""The vision transformer that gives numbers, or the scores of classes, for a map."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.layers.series import SeriesHead
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import MapsToSeriesLayout
from hybridcast.models.vision import Patching, VisionNetwork


class VisionTransformer(VisionNetwork):
    """The CLS token and the `registers` (Darcet et al. 2024) stand before the patches, and RoPE doesn't turn them.

    The steps of the history are channels of one map. What is known of the future is added to every patch.
    """

    def __init__(
        self,
        layout: MapsToSeriesLayout,
        config: TransformerConfig,
        patching: Patching,
        *,
        readout: Literal["mean", "cls"] = "mean",
        registers: int = 0,
    ) -> None:
        super().__init__(layout, layout.history * layout.past_features, config, patching)
        if patching.steps not in (1, layout.history):
            raise ValueError("its patches span the whole history already. Give patch=[rows,columns]")
        if registers < 0:
            raise ValueError(f"registers={registers} must be 0 or more")
        self.readout, self.extra_tokens = readout, registers + (readout == "cls")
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
