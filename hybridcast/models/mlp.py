"""A small multilayer perceptron, which sees each token alone."""

from torch import Tensor, nn

from hybridcast.layers.noise import Modulation
from hybridcast.layers.series import SeriesHead
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import Framing, SeriesNetwork


class MLP(SeriesNetwork):
    """`depth` counts the hidden layers."""

    def __init__(
        self, layout: SeriesLayout, framing: Framing, *, width: int = 32, depth: int = 2, dropout: float = 0.0
    ) -> None:
        super().__init__(layout, framing)
        if min(width, depth) < 1:
            raise ValueError(f"width={width} and depth={depth} must be positive")
        self.embedding = self.new_embedding(width)
        hidden = [layer for _ in range(depth - 1) for layer in (nn.SiLU(), nn.Linear(width, width))]
        self.encoder = nn.Sequential(*hidden, nn.SiLU(), nn.Dropout(dropout))
        self.before, self.after = Modulation(width), Modulation(width)
        self.head = SeriesHead(width, self.outputs, self.stride)

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        tokens = self.embedding(series, statics)[:, self.embedding.past_tokens :]
        return self.head(self.after(self.encoder(self.before(tokens))))
