"""A section of the page, and the parts that it is made of."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from matplotlib.figure import Figure

S = TypeVar("S")


class Heading(NamedTuple):
    title: str
    subtitle: str
    caveats: Sequence[str]


class Toned(NamedTuple):
    """Text in the colour of an outcome: better, worse or unclear."""

    text: str
    tone: str


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""  # headline, warning or aside; else a paragraph.


@dataclass(frozen=True)
class Card:
    """One large number."""

    label: str
    number: Toned
    remark: str


@dataclass(frozen=True)
class Table:
    """The columns at the positions `words` hold words, and the others numbers. A `folded` one opens on a click."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Toned]]
    words: tuple[int, ...] = (0,)
    folded: bool = False


@dataclass(frozen=True)
class Keys:
    """A group of settings."""

    group: str
    values: dict[str, str]


@dataclass(frozen=True)
class Plate:
    """A figure, which `draw` makes at the width that it is given. A `wide` one is drawn again for narrow screens."""

    name: str
    caption: str
    draw: Callable[[float], Figure]
    wide: bool = False


Part = Text | Card | Table | Keys | Plate


class Section(Generic[S]):
    """An aggregator that gives the parts of one section about its subject. Its memory must stay bounded."""

    title: ClassVar[str]

    def __init__(self, subject: S) -> None:
        self.subject = subject

    @classmethod
    def suits(cls, subject: S) -> bool:
        return True

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        pass

    def compute(self) -> Iterator[Part]:
        """Yield the parts. The evaluation has its scores and its verdict by then."""
        raise NotImplementedError


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}" if value else "0"
    return text.replace("-", "−")


def fixed(value: float, form: str = ".3f") -> str:
    return "–" if math.isnan(value) else format(value, form).replace("-", "−")
