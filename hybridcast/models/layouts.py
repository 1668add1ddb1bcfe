"""What a network needs to know of its data. Sizes follow from the files: users never type them."""

from dataclasses import dataclass
from typing import Protocol


class Extent(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def periodic(self) -> bool: ...


@dataclass(frozen=True)
class MapLayout:
    """A map network takes (batch, inputs, y, x) and returns (batch, outputs, y, x)."""

    inputs: int
    outputs: int
    shape: tuple[int, int]
    periodic: bool = False


@dataclass(frozen=True)
class SceneLayout:
    """The network takes `past` maps as (batch, history, past_features, y, x), and what is known of the `future`."""

    past_features: int
    future_features: int
    outputs: int
    history: int
    horizon: int
    shape: tuple[int, int]
    periodic: bool = False


class MapsToSeriesLayout(SceneLayout):
    """The network takes `future` as (future_features, horizon, batch), and returns (outputs, horizon, batch)."""


class MapsToMapsLayout(SceneLayout):
    """The network takes `future` as (batch, horizon, future_features, y, x), and returns its outputs likewise."""


@dataclass(frozen=True)
class SeriesLayout:
    """A series network takes `past`, `future` and `statics`, and returns (outputs, horizon, batch).

    `past` is (past_features, history, batch). It starts with the histories of the `targets` and then, if `flagged`, a
    flag for each that marks its missing values. It ends with the features that go on in `future`, which is
    (future_features, horizon, batch). `statics` is (static_features, 1, batch).

    The outputs are the targets, once or, for quantiles, level by level.

    In a `causal` layout, a simulation, the output at a step must not depend on any later step.
    """

    past_features: int
    future_features: int
    static_features: int
    outputs: int
    history: int
    horizon: int
    targets: int = 0
    flagged: bool = False
    causal: bool = False
    direct: tuple[int, ...] = ()  # The targets that are not predicted relative to their history.


@dataclass(frozen=True)
class DocumentLayout:
    """The network takes (batch, at most `length`) token ids, and returns (batch, classes)."""

    vocabulary: int
    length: int
    classes: int


@dataclass(frozen=True)
class TranslationLayout:
    """The network scores a target's token ids from a source's, and has a `greedy` method that writes its own."""

    vocabulary: int
    length: int


@dataclass(frozen=True)
class TableLayout:
    """A network for a table's rows takes (batch, features), and returns (batch, outputs) or (copy, batch, outputs).

    `owners` numbers the predictor that each feature comes from. Each class and each flag of gaps counts as one.
    """

    owners: tuple[int, ...]
    outputs: int

    @property
    def features(self) -> int:
        return len(self.owners)
