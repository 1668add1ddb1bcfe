"""The networks for series: two transformers, an LSTM and an MLP, and the framing of a window that they share."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from hybridcast.layers.embeddings import GatedSeriesEmbedding, SeriesEmbedding, SeriesHead, trailing_means
from hybridcast.layers.noise import Modulation
from hybridcast.layers.stack import Memory, Stack, TransformerConfig
from hybridcast.models.layouts import SeriesLayout

# A window's least spread, in standard deviations of the training split. It keeps a flat window's noise from growing.
MIN_SPREAD = 1e-3
# Any window may be padded to a patch or an average of this many steps.
HARMLESS_STEPS = 10_000
# A forget gate that starts open lets the state carry a season's snow and soil water from the first step of training.
FORGET_BIAS = 3.0


@dataclass(frozen=True)
class Framing:
    """How a window is presented to a network's layers.

    `normalize`, `relative`, `independent` and `shortcut` act on the targets' history, which only a forecast has.
    A simulation has a token at every step, whatever the stride: a longer one would show a step its successors.
    """

    #: The number of time steps that one token sees. `null` follows from the horizon.
    patch: int = 1
    #: The number of time steps between tokens. `null` is the same as `model.patch`.
    stride: int | None = None
    #: The lengths, in steps, of trailing means that are added to the inputs, such as `[10,30,90]`.
    averages: tuple[int, ...] = ()
    #: The widths of causal convolutions that come before the embedding.
    stem: tuple[int, ...] = ()
    #: Whether each window's targets are scaled by their own mean and standard deviation. It switches summaries off.
    normalize: bool = False
    #: Whether to predict the change from the last observed value. `null` does so. Any other value switches summaries
    #: off.
    relative: bool = True
    #: Whether each target is forecast without seeing the others. It switches summaries off.
    independent: bool = False
    #: Whether to add a linear map from each target's history to its forecast. It switches summaries off.
    shortcut: bool = False
    #: Whether the statics also scale each token, so that the same rain can mean more at one site than at another.
    #: `null` does so in a simulation of 50 or more sites.
    gated: bool = False

    def __post_init__(self) -> None:
        if self.patch < 1 or not 1 <= (self.patch if self.stride is None else self.stride) <= self.patch:
            raise ValueError(f"patch={self.patch} must be positive, and stride={self.stride} from 1 to the patch")
        if min((*self.averages, *self.stem), default=1) < 1:
            raise ValueError(f"averages={list(self.averages)} and stem={list(self.stem)} must be positive")


class SeriesNetwork(nn.Module):
    """A network that joins a window's past and future into one sequence, on which a subclass implements `run`."""

    def __init__(self, layout: SeriesLayout, framing: Framing) -> None:
        super().__init__()
        window = layout.history + layout.horizon
        if max(framing.patch, *framing.averages, 1) > max(window, HARMLESS_STEPS):
            raise ValueError(
                f"patch={framing.patch} or averages={list(framing.averages)} is far longer than the window of "
                f"{window} steps. Lower it"
            )
        self.layout, self.framing = layout, framing
        self.independent = framing.independent and layout.targets > 1
        self.outputs = layout.outputs // layout.targets if self.independent else layout.outputs
        self.stride = 1 if layout.causal else framing.stride or framing.patch
        self.past_tokens = math.ceil(layout.history / self.stride)
        self.future_tokens = math.ceil(layout.horizon / self.stride)
        # Norms take a token's amplitude away, which a linear path from the history to the horizon keeps.
        linear = framing.shortcut and layout.targets
        self.shortcut = SeriesHead(layout.history, 1, layout.horizon) if linear else None

    def new_embedding(self, width: int) -> SeriesEmbedding:
        layout, framing = self.layout, self.framing
        features = layout.past_features
        if self.independent:  # A target sees neither the other targets nor their flags.
            features -= (layout.targets - 1) * (2 if layout.flagged else 1)
        features = features * (1 + len(framing.averages)) + (0 if layout.causal else 1)
        embedding = GatedSeriesEmbedding if framing.gated else SeriesEmbedding
        return embedding(
            features, layout.static_features, width, framing.patch, self.stride, layout.history, framing.stem
        )

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        """Map (batch, history + horizon, features) and (batch, 1, statics) to (batch, horizon or more, outputs)."""
        raise NotImplementedError

    def forward(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        past, future, statics = (part.permute(2, 1, 0) for part in (past, future, statics))
        targets = self.layout.targets
        if not targets:
            return self._jointly(past, future, statics).permute(2, 1, 0)
        history = past[..., :targets]
        level, spread = torch.zeros_like(history[:, -1:]), torch.ones_like(history[:, -1:])
        if self.framing.relative:
            level = history[:, -1:]
        elif self.framing.normalize:
            level = history.mean(1, keepdim=True)
        if self.framing.normalize:
            spread = (history.var(1, correction=0, keepdim=True) + MIN_SPREAD**2).sqrt()
            past = torch.cat([(history - level) / spread, past[..., targets:]], dim=-1)
        outputs = (self._independently if self.independent else self._jointly)(past, future, statics)
        by_target = outputs.unflatten(2, (-1, targets))
        if self.shortcut is not None:
            ahead = self.shortcut(((history - level) / spread).mT)
            by_target = by_target + rearrange(ahead, "b (c t) 1 -> b t 1 c", c=targets)
        if self.layout.direct:
            direct = torch.tensor(self.layout.direct, device=level.device)
            level, spread = level.index_fill(2, direct, 0.0), spread.index_fill(2, direct, 1.0)
        return (by_target * spread[:, :, None] + level[:, :, None]).flatten(2).permute(2, 1, 0)

    def _independently(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        """Forecast each target as a sample of its own, which sees none of the others (channel independence)."""
        targets = self.layout.targets
        private = 2 * targets if self.layout.flagged else targets
        history = rearrange(past[..., :private], "b t (k c) -> (b c) t k", c=targets)
        shared, future, statics = (
            repeat(part, "b t f -> (b c) t f", c=targets) for part in (past[..., private:], future, statics)
        )
        outputs = self._jointly(torch.cat([history, shared], dim=-1), future, statics)
        return rearrange(outputs, "(b c) t k -> b t (k c)", c=targets)

    def _jointly(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        """Return the (batch, horizon, outputs) for the (batch, time, features) past and future."""
        series = torch.cat([past, F.pad(future, (past.shape[-1] - future.shape[-1], 0))], dim=1)
        series = trailing_means(series, self.framing.averages)
        if not self.layout.causal:  # A flag tells the future's blanks from values that happen to be zero.
            ahead = F.pad(past.new_ones(len(past), future.shape[1], 1), (0, 0, past.shape[1], 0))
            series = torch.cat([series, ahead], dim=-1)
        return self.run(series, statics)[:, : future.shape[1]].float()


class Copies(nn.ModuleList):
    """Several series networks whose outputs are averaged. Each trains on its own part of the batch.

    Under an ensemble's noise all take the whole batch, since it is their mean whose spread must come out right.
    """

    @property
    def has_noise(self) -> bool:
        place = next((module for module in self.modules() if isinstance(module, Modulation)), None)
        return place is not None and place.value is not None

    def forward(self, past: Tensor, future: Tensor, statics: Tensor) -> Tensor:
        if not self.training or past.shape[2] < len(self) or self.has_noise:
            return torch.stack([network(past, future, statics) for network in self]).mean(0)
        parts = zip(self, *(each.tensor_split(len(self), dim=2) for each in (past, future, statics)), strict=True)
        return torch.cat([network(*part) for network, *part in parts], dim=2)


def copies_of(network: nn.Module) -> list[nn.Module]:
    """Return a network's copies, or the network itself if it has none."""
    return list(network) if isinstance(network, Copies) else [network]


def first_copy(network: nn.Module) -> nn.Module:
    """Return the network whose attention and features stand for those of all its copies."""
    return copies_of(network)[0]


def name_in_copy(network: nn.Module, name: str) -> str:
    """Return the name of one of a network's weights, without the number of the copy that holds it."""
    return name.partition(".")[2] if isinstance(network, Copies) else name


class Encoder(SeriesNetwork):
    """The encoder-only transformer, whose `readout` says where outputs come from.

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
        #: Where the outputs come from. With `steps`, which `null` stands for, each step's own token gives its output.
        #: The others read the whole sequence: all tokens side by side (`flat`), their `mean`, or the `last`.
        readout: Literal["steps", "flat", "mean", "last"] = "steps",
    ) -> None:
        super().__init__(layout, framing)
        self.readout = readout
        per_step = readout == "steps"
        if layout.causal and not per_step and layout.horizon > 1:
            raise ValueError(
                f"readout={readout} gives one value a sequence, for its last step. "
                f"Set data.warmup={layout.history + layout.horizon - 1}, or model.readout=steps"
            )
        self.causal = layout.causal and per_step
        self.reads_future = per_step or layout.future_features > 0
        self.embedding = self.new_embedding(config.width)
        tokens = self.past_tokens + (self.future_tokens if self.reads_future else 0)
        self.position, angles = config.new_positions(tokens)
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
                return self.head(tokens[:, self.past_tokens :])
            case "flat":
                return self.head(tokens.flatten(1)[:, None])
            case "mean":
                return self.head(tokens.mean(dim=1, keepdim=True))
            case "last":
                return self.head(tokens[:, -1:])


class Seq2Seq(SeriesNetwork):
    """An encoder of the past, and a causal decoder that reads the forcings ahead and gives the horizon in one pass."""

    angles: Tensor | None

    def __init__(self, layout: SeriesLayout, config: TransformerConfig, framing: Framing) -> None:
        super().__init__(layout, framing)
        self.embedding = self.new_embedding(config.width)
        self.position, angles = config.new_positions(self.past_tokens + self.future_tokens)
        self.register_buffer("angles", angles, persistent=False)
        self.encoder = Stack(config)
        self.decoder = Stack(config, decoder=True)
        self.head = SeriesHead(config.width, self.outputs, self.stride)

    def run(self, series: Tensor, statics: Tensor) -> Tensor:
        tokens = self.position(self.embedding(series, statics))
        # A simulation with no warm-up has no past; its first step is all that every later one may know.
        past, future = slice(max(self.past_tokens, 1)), slice(self.past_tokens, None)
        past_angles, future_angles = (None, None) if self.angles is None else (self.angles[past], self.angles[future])
        memory = Memory(self.encoder(tokens[:, past], angles=past_angles), past_angles)
        return self.head(self.decoder(tokens[:, future], angles=future_angles, causal=True, memory=memory))


class LSTMStates(nn.LSTM):
    """An LSTM that follows autocast only on a CPU for which oneDNN has kernels in bfloat16.

    On other CPUs it would fail. On a GPU, cuDNN would take float16 even for bfloat16, and gradients would underflow.
    """

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        """Return the last layer's (batch, n, width) states for (batch, n, width) tokens."""
        device = tokens.device.type
        has_kernels = (
            device == "cpu" and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
        with nullcontext() if has_kernels else torch.autocast(device, enabled=False):
            states, _ = super().forward(tokens.to(next(self.parameters()).dtype))
        return states


class LSTM(SeriesNetwork):
    """Hydrology's baseline (Kratzert et al. 2019), as the mean of `copies` that each train on a part of the batch."""

    def __init__(
        self,
        layout: SeriesLayout,
        framing: Framing,
        *,
        #: The size of the hidden state. `null` follows from the data.
        width: int = 64,
        #: The number of LSTM layers.
        depth: int = 1,
        #: The rate of dropout.
        dropout: float = 0.0,
        copies: int = 1,
    ) -> None:
        super().__init__(layout, framing)
        if min(width, depth, copies) < 1:
            raise ValueError(f"width={width}, depth={depth} and copies={copies} must be positive")
        between = dropout if depth > 1 else 0.0
        self.embedding = nn.ModuleList(self.new_embedding(width) for _ in range(copies))
        self.encoder = nn.ModuleList(
            LSTMStates(width, width, depth, batch_first=True, dropout=between) for _ in range(copies)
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
            return self._run_copies(copies, series, statics)
        return torch.stack([self._run_copies([copy], series, statics) for copy in copies]).mean(0)

    def _run_copies(self, copies: Sequence[int], series: Tensor, statics: Tensor) -> Tensor:
        """Run each of the `copies` on a part of the batch. The parts join between layers, where noise enters."""

        def each(layers: nn.ModuleList, *inputs: Tensor) -> Tensor:
            parts = zip(copies, *(x.tensor_split(len(copies)) for x in inputs), strict=True)
            return torch.cat([layers[copy](*part) for copy, *part in parts])

        states = each(self.encoder, self.before(each(self.embedding, series, statics)))
        return each(self.head, self.after(self.dropout(states[:, self.past_tokens :])))


class MLP(SeriesNetwork):
    """A perceptron with `depth` hidden layers, which sees each token alone."""

    def __init__(
        self,
        layout: SeriesLayout,
        framing: Framing,
        *,
        #: The width of the hidden layers. `null` follows from the data.
        width: int = 32,
        #: The number of hidden layers.
        depth: int = 2,
        #: The rate of dropout.
        dropout: float = 0.0,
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
        tokens = self.embedding(series, statics)[:, self.past_tokens :]
        return self.head(self.after(self.encoder(self.before(tokens))))
