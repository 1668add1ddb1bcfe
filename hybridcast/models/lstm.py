"""The LSTM, hydrology's baseline (Kratzert et al. 2019)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hybridcast.layers.noise import Modulation
from hybridcast.layers.series import SeriesHead
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import Framing, SeriesNetwork

# A forget gate that starts open lets the state carry a season's snow and soil water from the first step of training.
FORGET_BIAS = 3.0


class FullPrecisionLSTM(nn.LSTM):
    """Runs outside autocast, under which cuDNN takes float16 even for bfloat16, and most gradients underflow."""

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        """Return the last layer's (batch, n, width) states for (batch, n, width) tokens."""
        with torch.autocast(tokens.device.type, enabled=False):
            states, _ = super().forward(tokens.to(next(self.parameters()).dtype))
        return states


class LSTM(SeriesNetwork):
    """`copies` are separate networks whose outputs are averaged. In training, each takes its own part of the batch."""

    def __init__(
        self,
        layout: SeriesLayout,
        framing: Framing,
        *,
        width: int = 64,
        depth: int = 1,
        dropout: float = 0.0,
        copies: int = 1,
    ) -> None:
        super().__init__(layout, framing)
        if min(width, depth, copies) < 1:
            raise ValueError(f"width={width}, depth={depth} and copies={copies} must be positive")
        between = dropout * (depth > 1)
        self.embedding = nn.ModuleList(self.new_embedding(width) for _ in range(copies))
        self.encoder = nn.ModuleList(
            FullPrecisionLSTM(width, width, depth, batch_first=True, dropout=between) for _ in range(copies)
        )
        self.dropout = nn.Dropout(dropout)
        self.before, self.after = Modulation(width), Modulation(width)
        self.head = nn.ModuleList(SeriesHead(width, self.outputs, self.stride) for _ in range(copies))
        with torch.no_grad():
            for name, bias in self.encoder.named_parameters():
                if "bias_hh" in name:
                    bias[width : 2 * width] = FORGET_BIAS

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        copies = range(len(self.head))
        if self.training and len(series) >= len(copies):
            return self.dealt(copies, series, statics)
        return torch.stack([self.dealt([copy], series, statics) for copy in copies]).mean(0)

    def dealt(self, copies: Sequence[int], series: Tensor, statics: Tensor) -> Tensor:
        """Each of the `copies` takes a part of the batch. The parts join between layers, where noise enters."""

        def each(layers: nn.ModuleList, *inputs: Tensor) -> Tensor:
            parts = zip(copies, *(x.tensor_split(len(copies)) for x in inputs), strict=True)
            return torch.cat([layers[copy](*part) for copy, *part in parts])

        states = each(self.encoder, self.before(each(self.embedding, series, statics)))
        past = math.ceil(self.layout.history / self.stride)
        return each(self.head, self.after(self.dropout(states[:, past:])))
