"""A layout tells a network the sizes of its data. It is the first argument of every network, including your own."""

from dataclasses import dataclass
from typing import Protocol


class Extent(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def periodic(self) -> bool: ...


@dataclass(frozen=True)
class MapLayout:
    """The layout of a network that takes maps as `(batch, inputs, y, x)`, and returns `(batch, outputs, y, x)`."""

    #: The number of channels that the network takes.
    inputs: int
    #: The number of channels that it returns.
    outputs: int
    #: The rows and columns of a map.
    shape: tuple[int, int]
    #: Whether the map goes round the globe, so that its last column is next to its first.
    periodic: bool = False


@dataclass(frozen=True)
class SceneLayout:
    """The base of the layouts whose network takes a series of `past` maps, and what is known of the `future`.

    `past` has the shape `(batch, history, past_features, y, x)`.
    """

    #: The number of channels of each past map.
    past_features: int
    #: The number of features that are known at each step ahead.
    future_features: int
    #: The number of outputs at each step ahead.
    outputs: int
    #: The number of past steps.
    history: int
    #: The number of steps ahead.
    horizon: int
    #: The rows and columns of a map.
    shape: tuple[int, int]
    #: Whether the map goes round the globe.
    periodic: bool = False


class MapsToSeriesLayout(SceneLayout):
    """A `SceneLayout` for predicting series from maps.

    The network takes `future` as `(future_features, horizon, batch)`, and returns `(outputs, horizon, batch)`.
    """


class MapsToMapsLayout(SceneLayout):
    """A `SceneLayout` for forecasting the maps of the whole horizon at once.

    The network takes `future` as `(batch, horizon, future_features, y, x)`, and returns `(batch, horizon, outputs, y,
    x)`.
    """


@dataclass(frozen=True)
class SeriesLayout:
    """The layout of a network that takes `past`, `future` and `statics`, and returns `(outputs, horizon, batch)`.

    `past` has the shape `(past_features, history, batch)`. It starts with the histories of the targets, and then has
    any flags of their missing values. It ends with the features that go on in `future`, whose shape is
    `(future_features, horizon, batch)`. `statics` has the shape `(static_features, 1, batch)`.
    """

    #: The number of features at each past step.
    past_features: int
    #: The number of features at each step ahead.
    future_features: int
    #: The number of features that are constant in time.
    static_features: int
    #: The number of outputs. They are the targets, once or, for quantiles, level by level.
    outputs: int
    #: The number of past steps.
    history: int
    #: The number of steps that get an output.
    horizon: int
    #: The number of targets whose histories open `past`.
    targets: int = 0
    #: Whether those histories are followed by a flag for each, which marks its missing values.
    flagged: bool = False
    #: Whether this is a simulation, in which the output at a step must not depend on any later step.
    causal: bool = False
    #: The positions of the targets that are not predicted relative to their history.
    direct: tuple[int, ...] = ()


@dataclass(frozen=True)
class DocumentLayout:
    """The layout of a network that takes token ids as `(batch, tokens)`, and returns `(batch, classes)`."""

    #: The number of different tokens.
    vocabulary: int
    #: The most tokens that a text has.
    length: int
    #: The number of classes.
    classes: int


@dataclass(frozen=True)
class TranslationLayout:
    """The layout of a network that scores a translation's token ids, given those of the source sentence.

    The network also has a method `greedy`, which writes a translation of its own.
    """

    #: The number of different tokens.
    vocabulary: int
    #: The most tokens that a sentence has.
    length: int


@dataclass(frozen=True)
class TableLayout:
    """The layout of a network that takes a table's rows as `(batch, features)`.

    The network returns `(batch, outputs)`, or `(copy, batch, outputs)` if it has several copies.
    """

    #: For each feature, the number of the predictor that it comes from. Each class and each flag of gaps counts as a
    #: predictor.
    owners: tuple[int, ...]
    #: The number of outputs.
    outputs: int

    @property
    def features(self) -> int:
        """The number of features that the network takes."""
        return len(self.owners)
