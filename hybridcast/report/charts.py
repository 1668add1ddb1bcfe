"""Axes and legends that several sections draw."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, MultipleLocator

from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.report.style import FULL, MUTED, colour, new_figure

HEIGHT = 3.2
MOST_TICKS = 8
HOURS = (3, 6, 12, 24, 48, 120, 240)
# The spacings of a time axis's ticks, in seconds and then in months.
SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, 12 * 3600, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY)
MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000)


def chart(width: float, title: str, height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure = new_figure(width, height)
    axes = figure.subplots()
    axes.set_title(title)
    return figure, axes


def legend(figure: Figure, axes: Axes) -> None:
    """Under the figure, where it covers nothing."""
    handles, labels = axes.get_legend_handles_labels()
    fits = sum(len(label) + 7 for label in labels) < 14 * figure.get_figwidth()
    columns = len(labels) if fits else 3 if max(map(len, labels)) < 14 else 2
    figure.legend(handles, labels, loc="outside lower center", ncols=max(1, columns))


def line(forecast: str) -> dict[str, Any]:
    """The model stands out from its baselines."""
    own = forecast == "model"
    return {"color": colour(forecast), "label": forecast, "linewidth": 2.2 if own else 1.3, "zorder": 3 if own else 2}


def lead_axis(axis: Axis, time_axis: TimeAxis, horizon: int) -> np.ndarray:
    """Labels the axis, and returns the place on it of each lead from 0."""
    step, unit = time_axis.span().split()
    places = int(step) * np.arange(horizon + 1)
    if horizon <= MOST_TICKS:
        axis.set_major_locator(FixedLocator(places[1:].tolist()))
    elif unit == "h" and places[-1] <= MOST_TICKS * HOURS[-1]:
        axis.set_major_locator(MultipleLocator(next(hours for hours in HOURS if places[-1] <= MOST_TICKS * hours)))
    else:
        axis.set_major_locator(MaxNLocator(MOST_TICKS, steps=[1, 2, 5]))
    axis.set_label_text(f"lead time [{unit}{'s' * (unit == 'month')}]")
    return places


def by_lead(axes: Axes, table: pd.DataFrame, time_axis: TimeAxis, horizon: int) -> None:
    """A line for each forecast of a table by lead."""
    places, table = lead_axis(axes.xaxis, time_axis, horizon), table[table.index > 0]
    for name in table:
        axes.plot(places[table.index], table[name], marker="o" if horizon <= 16 else "", markersize=3.5, **line(name))


def guide(axes: Axes, level: float, label: str | None = None) -> None:
    axes.axhline(level, color=MUTED, linewidth=1, linestyle="--", label=label)


def label_time_axis(axes: Axes, time_axis: TimeAxis, first: int, last: int, width: float) -> None:
    """Dates on an axis of seconds, in any calendar."""
    last, most = max(last, first + time_axis.duration), MOST_TICKS if width == FULL else 4
    choices = [TimeAxis(time_axis.calendar, seconds=n) for n in SECONDS] + [
        TimeAxis(time_axis.calendar, months=n) for n in MONTHS
    ]
    # Days have longer labels than months.
    every = next((each for each in choices if last - first <= each.duration * (most - (not each.months))), choices[-1])
    start, end = every.ordinals(np.array([first, last]))
    ticks = every.from_ordinals(np.arange(start - start % every.stride, end + 1, every.stride))
    letters = 4 if every.months >= 12 else 7 if every.months else 16
    axes.set_xticks(ticks, [every.format(tick)[:letters].replace("T", "\n") for tick in ticks])
    axes.set_xlim(first, last)


def series(axes: Axes, times: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """A line with gaps, in which a value without neighbours is a dot."""
    known = np.pad(np.isfinite(values), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    axes.plot(times, values, marker="." if alone.any() else "", markersize=3, markevery=alone.tolist(), **style)
