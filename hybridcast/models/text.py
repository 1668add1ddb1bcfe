"""The encoder and the encoder-decoder, on (batch, n) token ids that are padded at the end."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.layers.stack import Memory, Stack, TransformerConfig
from hybridcast.models.layouts import DocumentLayout, TranslationLayout

PAD, UNKNOWN, START, END = range(4)
# Pairs of tokens share this many rows for each token of the vocabulary, by a multiplicative hash.
PAIR_ROWS = 6
HASH_FACTOR, HASH_MODULUS = 2_654_435_761, 2**31 - 1
# A row learns only from the few texts that hold it. This factor lets it keep up at the transformer's learning rate.
BAG_GAIN = 8.0


def mean_of_real(tokens: Tensor, ids: Tensor) -> Tensor:
    """Average (batch, n, width) tokens over the positions that aren't padding."""
    real = (ids != PAD)[..., None]
    return (tokens * real).sum(1) / real.sum(1).clamp_min(1)


class TokenNetwork(nn.Module):
    angles: Tensor | None

    def __init__(self, layout: DocumentLayout | TranslationLayout, config: TransformerConfig) -> None:
        super().__init__()
        self.length, self.scale = layout.length, config.width**0.5
        self.embedding = nn.Embedding(layout.vocabulary, config.width)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        self.position, angles = config.new_positions(layout.length)
        self.register_buffer("angles", angles, persistent=False)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = Stack(config)

    def embed(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the (batch, n, width) tokens and their rotary angles."""
        tokens = self.dropout(self.position(self.embedding(ids) * self.scale))
        return tokens, None if self.angles is None else self.angles[: ids.shape[1]]

    def read(self, ids: Tensor) -> Memory:
        tokens, angles = self.embed(ids)
        real = (ids != PAD)[:, None, None]
        return Memory(self.encoder(tokens, angles=angles, mask=real), angles, real)


class BagOfTokens(nn.Module):
    """A linear map from the tokens, and the pairs of neighbours, that a text holds (Joulin et al. 2017)."""

    def __init__(self, layout: DocumentLayout) -> None:
        super().__init__()
        self.vocabulary = layout.vocabulary
        self.weight = nn.Parameter(torch.zeros((1 + PAIR_ROWS) * layout.vocabulary, layout.classes))

    def forward(self, ids: Tensor) -> Tensor:
        """Return the (batch, classes) logits of (batch, n) ids. Each row counts once, and each bag has unit length."""
        first, second = ids[:, :-1], ids[:, 1:]
        hashes = (first * self.vocabulary + second) % HASH_MODULUS * HASH_FACTOR % HASH_MODULUS
        pairs = self.vocabulary + hashes % (PAIR_ROWS * self.vocabulary)
        rows = torch.cat([ids, pairs.masked_fill(second == PAD, PAD)], dim=1).sort().values
        # Padding sorts first, so it repeats the PAD that is put before it.
        distinct = rows != F.pad(rows[:, :-1], (1, 0), value=PAD)
        bag = F.normalize(distinct.float(), dim=1)
        return BAG_GAIN * (bag[..., None] * F.embedding(rows, self.weight)).sum(1)


class DocumentClassifier(TokenNetwork):
    """An encoder and a head. A `shortcut` adds a linear classifier, which needs fewer texts to learn from."""

    def __init__(
        self,
        layout: DocumentLayout,
        config: TransformerConfig,
        *,
        #: Whether to add a linear classifier, which needs fewer texts to learn from.
        shortcut: bool = False,
    ) -> None:
        super().__init__(layout, config)
        width = config.width
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, layout.classes)
        )
        self.shortcut = BagOfTokens(layout) if shortcut else None

    def forward(self, ids: Tensor) -> Tensor:
        linear = 0.0 if self.shortcut is None else self.shortcut(ids)
        if self.training:  # Whole tokens drop out too, so that no class rests on one word.
            ids = ids.masked_fill((ids > END) & (torch.rand(ids.shape, device=ids.device) < self.dropout.p), UNKNOWN)
        return self.head(mean_of_real(self.read(ids).tokens, ids)).float() + linear


class Translator(TokenNetwork):
    """An encoder-decoder in which both languages and the output share one table of tokens (Press and Wolf 2017)."""

    def __init__(self, layout: TranslationLayout, config: TransformerConfig) -> None:
        super().__init__(layout, config)
        self.decoder = Stack(config, decoder=True)

    def decode(self, prefix: Tensor, memory: Memory) -> Tensor:
        tokens, angles = self.embed(prefix)
        return self.decoder(tokens, angles=angles, causal=True, memory=memory)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Return (batch, n, vocabulary) scores for each token of `target`, from those before it (teacher forcing)."""
        prefix = F.pad(target[:, :-1], (1, 0), value=START)
        return F.linear(self.decode(prefix, self.read(source)), self.embedding.weight).float()

    def greedy(self, source: Tensor) -> Tensor:
        """Write the likeliest token each time, up to END or to three times the source's length and five more."""
        memory = self.read(source)
        assert memory.mask is not None
        limits = (3 * (source != PAD).sum(1) + 5).clamp_max(self.length)
        written = source.new_full((len(source), 1 + int(limits.max())), PAD)
        written[:, 0] = START
        rows = torch.arange(len(source), device=source.device)
        for step in range(1, written.shape[1]):
            unfinished = Memory(memory.tokens[rows], memory.angles, memory.mask[rows])
            scores = F.linear(self.decode(written[rows, :step], unfinished)[:, -1], self.embedding.weight)
            written[rows, step] = END + scores[:, END:].argmax(dim=1)
            rows = rows[(written[rows, step] != END) & (step < limits[rows])]
            if not len(rows):
                break
        return written[:, 1 : step + 1]
