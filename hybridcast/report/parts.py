"""The parts that a section of the page is made of."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure


class Heading(NamedTuple):
    title: str
    subtitle: str
    caveats: Sequence[str]


class Toned(NamedTuple):
    """Text in the colour of an outcome: better, worse or unclear."""

    text: str
    tone: str


class Text(NamedTuple):
    text: str
    style: str = ""  # A paragraph may be a headline, a warning or an aside.


class Card(NamedTuple):
    """One large number."""

    label: str
    number: Toned
    remark: str


class Table(NamedTuple):
    """A table whose columns hold numbers, but for those at the positions `words`. A `folded` one opens on a click."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Toned]]
    words: tuple[int, ...] = (0,)
    folded: bool = False


class Keys(NamedTuple):
    """A group of settings."""

    group: str
    values: dict[str, str]


class Plate(NamedTuple):
    """A figure, which `draw` makes at the width that it is given. A `wide` one is drawn again for narrow screens."""

    name: str
    caption: str
    draw: Callable[[float], Figure]
    wide: bool = False


Part = Text | Card | Table | Keys | Plate


def number(value: float, digits: int = 4) -> str:
    """Format a value with this many significant digits, or with all of its digits before the point."""
    if value == 0:
        return "0"
    return fixed(value, ",.0f" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"#.{digits}g")


def fixed(value: float, form: str = ".3f") -> str:
    return "–" if math.isnan(value) else format(value, form).replace("-", "−")
