"""The encoder-only transformer for series."""

import math
from typing import Literal

from torch import Tensor, nn

from hybridcast.layers.positions import PositionTable, sequence_angles
from hybridcast.layers.series import SeriesHead
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import Framing, SeriesNetwork


class Encoder(SeriesNetwork):
    """`readout` says where outputs come from.

    With `steps`, each step's own token gives its output. The others sum up the whole sequence, as its tokens side by
    side (`flat`), their `mean`, or the `last`, and give the horizon from that: in a simulation, one value a sequence.
    """

    angles: Tensor | None

    def __init__(
        self,
        layout: SeriesLayout,
        config: TransformerConfig,
        framing: Framing,
        *,
        readout: Literal["steps", "flat", "mean", "last"] = "steps",
    ) -> None:
        super().__init__(layout, framing)
        self.readout, per_step = readout, readout == "steps"
        if layout.causal and not per_step and layout.horizon > 1:
            raise ValueError(
                f"readout={readout} gives one value a sequence, for its last step. "
                f"Set data.warmup={layout.history + layout.horizon - 1}, or model.readout=steps"
            )
        self.causal = layout.causal and per_step
        self.reads_future = per_step or layout.future_features > 0
        self.embedding = self.new_embedding(config.width)
        tokens = math.ceil(layout.history / self.stride) + self.future_tokens * self.reads_future
        self.position = PositionTable(config.sequence_table, sequence_angles(tokens, config.width))
        angles = sequence_angles(tokens, config.head_width) if config.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = Stack(config)
        summary = config.width * (tokens if readout == "flat" else 1)
        self.head = SeriesHead(summary, self.outputs, self.stride if per_step else layout.horizon)

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        tokens = self.embedding(series if self.reads_future else series[:, : self.layout.history], statics)
        tokens = self.encoder(self.dropout(self.position(tokens)), angles=self.angles, causal=self.causal)
        match self.readout:
            case "steps":
                return self.head(tokens[:, self.embedding.past_tokens :])
            case "flat":
                return self.head(tokens.flatten(1)[:, None])
            case "mean":
                return self.head(tokens.mean(dim=1, keepdim=True))
            case "last":
                return self.head(tokens[:, -1:])
