"""The LSTM, hydrology's baseline (Kratzert et al. 2019)."""

import torch
from torch import Tensor, nn

from hybridcast.layers.noise import Modulation
from hybridcast.layers.series import SeriesHead
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import Framing, SeriesNetwork

# A forget gate that starts open lets the state carry a season's snow and soil water from the first step of training.
FORGET_BIAS = 3.0


class LSTM(SeriesNetwork):
    def __init__(
        self, layout: SeriesLayout, framing: Framing, *, width: int = 64, depth: int = 1, dropout: float = 0.0
    ) -> None:
        super().__init__(layout, framing)
        if min(width, depth) < 1:
            raise ValueError(f"width={width} and depth={depth} must be positive")
        self.embedding = self.new_embedding(width)
        self.encoder = nn.LSTM(width, width, depth, batch_first=True, dropout=dropout * (depth > 1))
        self.dropout = nn.Dropout(dropout)
        self.before, self.after = Modulation(width), Modulation(width)
        self.head = SeriesHead(width, self.outputs, self.stride)
        with torch.no_grad():
            for layer in range(depth):
                getattr(self.encoder, f"bias_hh_l{layer}")[width : 2 * width] = FORGET_BIAS

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        states, _ = self.encoder(self.before(self.embedding(series, statics)))
        return self.head(self.after(self.dropout(states[:, self.embedding.past_tokens :])))
