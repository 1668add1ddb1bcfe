"""How every figure looks: its colours, labels, axes and legend. Draw and save figures within `styled()`."""

import io
import math
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, MultipleLocator, NullFormatter
from PIL import Image

from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.core.writing import atomically
from hybridcast.data.sources import data_name
from hybridcast.evaluation.verdict import in_words
from hybridcast.tasks.baselines.base import Baseline, baseline_classes
from hybridcast.tasks.model import Model

# Widths in inches: of the page, and of half of it, which is also a telephone's screen.
FULL, HALF = 9.4, 4.6
INK, MUTED, FAINT = "#1c2530", "#5b6673", "#e3e7ec"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8a939e"
COLOURS = {"observed": INK, "model": BLUE}
MISSING = "#c9ced4"
SEQUENTIAL, SKILL = (colormaps[name].with_extremes(bad=MISSING) for name in ("viridis", "PuOr"))
BACKDROP = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.8}  # It lies behind words on a drawing.
DASHES = ("solid", "dashed", "dotted", "dashdot")
MAX_TICKS = 8
EXACT_COLOURS = 64
# The spacings of ticks: in hours on an axis of leads, and in seconds and then in months on an axis of dates.
HOURS = (3, 6, 12, 24, 48, 120, 240)
SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, 12 * 3600, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY)
MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000)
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
    # Words stay words, which can be searched and edited.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
}


@contextmanager
def styled() -> Iterator[None]:
    """Give figures one look whatever the user's matplotlibrc says, and leave the user's own figures alone."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=160, layout="constrained")


class Caption(NamedTuple):
    """The text above a figure: a title, and `facts` that name the model, the data and the time.

    With this text, the figure can be understood without the report around it.
    """

    title: str
    facts: tuple[str, ...]

    def lines(self, width: float) -> tuple[list[str], list[str]]:
        """Return the lines of the title and of the facts. A fact is split only if it is too long for a line."""
        letters, lines = round(14.5 * (width - 0.3)), [""]
        for fact in filter(None, self.facts):
            if lines[-1] and len(lines[-1]) + len(fact) + 3 <= letters:
                lines[-1] += f" · {fact}"
            else:
                lines += textwrap.wrap(fact, letters)
        return textwrap.wrap(self.title, round(9.5 * (width - 0.3))), lines[1:]

    def height(self, width: float) -> float:
        title, facts = self.lines(width)
        return 0.14 + 0.21 * len(title) + 0.17 * len(facts)

    def figure(self, width: float, height: float) -> Figure:
        """Return a figure of this whole height, with the caption at its top."""
        figure, (title, facts) = new_figure(width, height), self.lines(width)
        figure.set_layout_engine(
            "constrained", rect=(0.05 / width, 0, 1 - 0.15 / width, 1 - self.height(width) / height)
        )
        left, top = 0.15 / width, 1 - 0.1 / height
        figure.suptitle("\n".join(title), x=left, y=top, ha="left", va="top", size=11.5, weight="bold")
        figure.text(left, top - 0.22 * len(title) / height, "\n".join(facts), va="top", size=9, color=MUTED)
        return figure


def in_palette(figure: Figure) -> Image.Image:
    """Render a figure in 256 colours, which suffice for lines and bands and take far fewer bytes.

    The commonest colours are kept exactly, or two pale bands of a map might become one.
    """
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    picture = Image.fromarray(pixels).convert("RGB")
    rough = picture.quantize(256 - EXACT_COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    codes = pixels.view("<u4")[..., 0] & 0xFFFFFF
    found, counts = np.unique(codes[::2, ::2], return_counts=True)
    exact = found[counts.argsort()[::-1][:EXACT_COLOURS]].astype("<u4")
    numbers = np.full(2**24, EXACT_COLOURS, np.uint8)
    numbers[exact] = range(len(exact))
    kept = numbers[codes]
    result = Image.fromarray(np.where(kept < EXACT_COLOURS, kept, np.asarray(rough) + np.uint8(len(exact))))
    result.putpalette([*exact.view(np.uint8).reshape(-1, 4)[:, :3].ravel().tolist(), *(rough.getpalette() or [])][:768])
    return result


def png(figure: Figure, software: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": software})
    return buffer.getvalue()


def save(image: bytes, path: Path) -> None:
    with atomically(path) as draft:
        draft.write_bytes(image)


def file_stem(name: str) -> str:
    """Turn a name into part of a file's name that suits any system. Two names may come out alike."""
    return re.sub(r"[^\w-]+", "_", name)[:60].strip("_") or "_"


def colour(forecast: str) -> str:
    """Return the colour of the observations, the model or a baseline. Baselines from files share one."""
    return COLOURS.get(forecast) or baseline_classes(Baseline).get(forecast, Baseline).colour


def model_and_data(model: Model) -> str:
    name = f"Model {in_words(list(dict.fromkeys(task.settings.model.kind for task in model.tasks)))}"
    count = f" ({len(model.tasks)} checkpoints)" if len(model.tasks) > 1 else ""
    return f"{name}{count}, trained on {data_name(model.settings.data)}"


def short(name: str, most: int = 28) -> str:
    """Keep both ends of a long name, since names often differ in their last letters alone."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def date(time_axis: TimeAxis, time: int) -> str:
    return time_axis.format(time).replace("T", " ")


def labelled(quantity: str, units: str, letters: int = 34) -> str:
    """Return an axis label on lines of at most this many letters. A pure number has no units."""
    text = quantity if units in ("", "1") else f"{quantity} [{short(units).replace(' ', chr(0xA0))}]"
    return textwrap.fill(text, letters)


def logarithmic(axis: Axis) -> None:
    """Give a logarithmic axis plain ticks in place of mathtext. Call it after plotting."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    axis.set_major_locator(MaxNLocator(5) if decades < 0.8 else LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def chart(width: float, title: str, height: float = 3.2) -> tuple[Figure, Axes]:
    figure = new_figure(width, height)
    axes = figure.subplots()
    axes.set_title(title)
    return figure, axes


def with_legend(figure: Figure) -> Figure:
    """Put one legend for all the axes under the figure, where it covers nothing."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    handles, labels = list(entries.values()), list(entries)
    columns = 3 if all(len(label) < 14 for label in labels) else 2
    if sum(len(label) + 7 for label in labels) < 14 * figure.get_figwidth():
        columns = max(1, len(labels))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    return figure


def lines(forecasts: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Style the lines of the model and then of its baselines from the best, so that the first two stand out.

    Baselines that share a colour differ in their dashes.
    """
    styles, taken = {}, Counter[str]()
    for rank, name in enumerate(forecasts):
        width, dashes = {0: 2.2, 1: 1.7}.get(rank, 1.0), DASHES[taken[colour(name)] % len(DASHES)]
        taken[colour(name)] += 1
        layer = 2 + 1 / (1 + rank)
        styles[name] = {"color": colour(name), "linestyle": dashes, "linewidth": width, "zorder": layer, "label": name}
    return styles


def lead_axis(axis: Axis, time_axis: TimeAxis, horizon: int) -> np.ndarray:
    """Label an axis of leads, and return the place on it of each lead from 0."""
    step, unit = time_axis.span().split()
    places = int(step) * np.arange(horizon + 1)
    if horizon <= MAX_TICKS:
        axis.set_major_locator(FixedLocator(places[1:].tolist()))
    elif unit == "h" and places[-1] <= MAX_TICKS * HOURS[-1]:
        axis.set_major_locator(MultipleLocator(next(hours for hours in HOURS if places[-1] <= MAX_TICKS * hours)))
    else:
        axis.set_major_locator(MaxNLocator(MAX_TICKS, steps=[1, 2, 5]))
    axis.set_label_text("lead time [months]" if time_axis.months else f"lead time [{unit}]")
    return places


def label_time_axis(axes: Axes, time_axis: TimeAxis, first: int, last: int, width: float) -> None:
    """Put dates of any calendar on an axis of seconds."""
    last = max(last, first + time_axis.duration)
    most = MAX_TICKS if width >= FULL else 4
    # Days have longer labels than months, so they get one tick fewer.
    choices = [(TimeAxis(time_axis.calendar, seconds=seconds), most - 1) for seconds in SECONDS]
    choices += [(TimeAxis(time_axis.calendar, months=months), most) for months in MONTHS]
    every = next((step for step, count in choices if last - first <= step.duration * count), choices[-1][0])
    start, end = every.ordinals(np.array([first, last]))
    ticks = every.from_ordinals(np.arange(start - start % every.stride, end + 1, every.stride))
    letters = len("2001" if every.months >= 12 else "2001-01") if every.months else None
    axes.set_xticks(ticks, [every.format(tick)[:letters].replace("T", "\n") for tick in ticks])
    axes.set_xlim(first, last)


def series(axes: Axes, times: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """Draw a line with gaps, in which a value without neighbours is a dot."""
    known = np.pad(np.isfinite(values), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    axes.plot(times, values, marker="." if alone.any() else "", markersize=3, markevery=alone.tolist(), **style)
