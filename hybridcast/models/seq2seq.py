"""The encoder-decoder transformer for series."""

from torch import Tensor

from hybridcast.layers.positions import PositionTable, sequence_angles
from hybridcast.layers.series import SeriesHead
from hybridcast.layers.stack import Memory, Stack, TransformerConfig
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import Framing, SeriesNetwork


class Seq2Seq(SeriesNetwork):
    """The encoder reads the past. A causal decoder reads the future's forcings, and gives the horizon in one pass."""

    angles: Tensor | None

    def __init__(self, layout: SeriesLayout, config: TransformerConfig, framing: Framing) -> None:
        super().__init__(layout, framing)
        self.embedding = self.new_embedding(config.width)
        tokens = self.embedding.past_tokens + self.future_tokens
        self.position = PositionTable(config.sequence_table, sequence_angles(tokens, config.width))
        angles = sequence_angles(tokens, config.head_width) if config.rope else None
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(config)
        self.decoder = Stack(config, decoder=True)
        self.head = SeriesHead(config.width, self.outputs, self.stride)

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        tokens = self.position(self.embedding(series, statics))
        # A simulation with no warm-up has no past; its first step is all that every later one may know.
        past, future = slice(max(self.embedding.past_tokens, 1)), slice(self.embedding.past_tokens, None)
        past_angles, future_angles = (None, None) if self.angles is None else (self.angles[past], self.angles[future])
        memory = Memory(self.encoder(tokens[:, past], angles=past_angles), past_angles)
        return self.head(self.decoder(tokens[:, future], angles=future_angles, causal=True, memory=memory))
