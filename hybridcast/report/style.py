"""How every figure looks. Draw and save within `styled()`:

with styled():
    figure = new_figure(HALF, 3.0)
    figure.subplots().imshow(weights, cmap=SEQUENTIAL)
    save(png(figure), path)
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from hybridcast.core.writing import atomically
from hybridcast.tasks.baselines.base import Baseline, baseline_classes

# Widths in inches: of the page, and of half of it, which is also a telephone's screen.
FULL, HALF = 9.4, 4.6
DPI = 160
INK, MUTED, FAINT = "#1c2530", "#5b6673", "#e3e7ec"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8a939e"
COLOURS = {"observed": INK, "model": BLUE}
SEQUENTIAL, ERROR, SKILL = (colormaps[name].with_extremes(bad="#c9ced4") for name in ("viridis", "RdBu_r", "PuOr"))
SETTINGS = {
    "text.parse_math": False,  # A variable may have dollar signs in its name.
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "figure.titlesize": 10.5,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "lines.linewidth": 1.5,
}


@contextmanager
def styled() -> Iterator[None]:
    """The same look whatever the user's matplotlibrc says, and no change to their own figures."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained")


def png(figure: Figure, software: str = "hybridcast") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": software})
    return buffer.getvalue()


def save(image: bytes, path: Path) -> None:
    with atomically(path) as draft:
        draft.write_bytes(image)


def file_stem(name: str) -> str:
    """A name as part of a file's name, on any system. Two names may come out alike."""
    return re.sub(r"[^\w-]+", "_", name)[:60].strip("_") or "_"


def colour(forecast: str) -> str:
    """Return the colour of the observations, the model or a baseline. Outside files share one."""
    return COLOURS.get(forecast) or baseline_classes(Baseline).get(forecast, Baseline).colour


def short(name: str, most: int = 28) -> str:
    """Both ends of a long name, since names often differ in their last letters alone."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def labelled(quantity: str, units: str, letters: int = 34) -> str:
    """An axis label, on lines of at most so many letters. A pure number has no units."""
    text = quantity if units in ("", "1") else f"{quantity} [{short(units).replace(' ', chr(0xA0))}]"
    return textwrap.fill(text, letters)


def logarithmic(axis: Axis) -> None:
    """Plain ticks for an axis with a logarithmic scale, whose usual ones are mathtext. Call it after plotting."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    axis.set_major_locator(MaxNLocator(5) if decades < 0.8 else LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
