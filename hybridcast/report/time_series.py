"""Hydrographs and plumes: forecasts and observations against the date. `plot` and the report both draw them."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hybridcast.core.time_axis import TimeAxis
from hybridcast.report import style
from hybridcast.report.quantities import Quantity
from hybridcast.scores.distributions import DistributionAxis

MAX_MEMBERS = 50
# A curve with no more values than this has a dot for each.
FEW = 40
COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE)


class Curve(NamedTuple):
    """A line in a chart, in the files' units. `band` holds an interval's two bounds and its nominal coverage."""

    label: str
    times: np.ndarray
    values: np.ndarray
    band: tuple[np.ndarray, np.ndarray, float] | None = None
    strands: tuple[str, np.ndarray] | None = None  # What its thin lines are called, and their (line, time) values.

    @classmethod
    def of(cls, label: str, times: np.ndarray, realizations: np.ndarray, axis: DistributionAxis | None) -> "Curve":
        """Return the centre and the interval of (member or quantile, time) values, or else the one forecast."""
        if axis is None:
            return cls(label, times, realizations[0])
        distribution = axis.distribution(torch.tensor(realizations))
        lower, upper = distribution.interval
        return cls(label, times, distribution.centre.numpy(), (lower.numpy(), upper.numpy(), distribution.nominal))

    @classmethod
    def plume(cls, times: np.ndarray, realizations: np.ndarray, axis: DistributionAxis | None) -> "Curve":
        """Return one forecast with each of its members or quantiles."""
        if axis is None:
            return cls.of("forecast", times, realizations, axis)
        curve = cls.of(axis.centre_name, times, realizations, axis)
        return curve._replace(strands=(f"{axis.dimension}s", realizations[:MAX_MEMBERS]))


class Chart(NamedTuple):
    """One variable at one place. A plume has a `start`. With `marks_peak`, the largest observation is named."""

    title: str
    quantity: Quantity
    observed: Curve | None
    forecasts: Sequence[Curve]
    start: int | None = None
    marks_peak: bool = False


def draw_charts(caption: style.Caption, charts: Sequence[Chart], time_axis: TimeAxis, width: float) -> Figure:
    """Draw charts one below the other. Several plumes, which are short, stand in two columns."""
    columns = 2 if width >= style.FULL and len(charts) > 1 and charts[0].start is not None else 1
    rows = -(-len(charts) // columns)
    height = 0.55 * width if len(charts) == 1 else 1.8 * rows * (1.4 if columns > 1 else 1)
    figure = caption.figure(width, caption.height(width) + min(height, 3.6 * rows) + 0.45)
    for position, chart in enumerate(charts, start=1):
        _draw_chart(figure.add_subplot(rows, columns, position), chart, time_axis, width / columns)
    return style.with_legend(figure)


def _draw_chart(axes: Axes, chart: Chart, time_axis: TimeAxis, width: float) -> None:
    shown, curves = chart.quantity.shown, list(chart.forecasts)
    if observed := chart.observed:
        curves.append(observed)
        _draw_line(axes, observed, shown(observed.values), color=style.INK, linewidth=1.1)
    for rank, (curve, colour) in enumerate(zip(chart.forecasts, COLOURS, strict=False)):
        thickness = 2 if chart.start is not None else 1
        _draw_line(axes, curve, shown(curve.values), color=colour, linewidth=thickness, zorder=1.9 if rank else 3)
        if curve.band:
            lower, upper, nominal = curve.band
            label = f"{nominal:.0%} interval"
            axes.fill_between(curve.times, shown(lower), shown(upper), color=colour, alpha=0.22, lw=0, label=label)
        if curve.strands:
            label, values = curve.strands
            axes.plot(curve.times, shown(values).T, color=colour, linewidth=0.5, alpha=0.5)[0].set_label(label)
    times = np.concatenate([curve.times for curve in curves])
    first, last = times.min(), times.max()
    if chart.start is not None:
        axes.axvline(chart.start, color=style.MUTED, linewidth=0.8, linestyle="--", label="start")
        first, last = min(first, chart.start) - time_axis.duration // 2, last + time_axis.duration // 2
    if chart.marks_peak and observed and np.isfinite(observed.values).any():
        peak = np.nanargmax(observed.values)
        time, value = observed.times[peak], float(shown(observed.values[peak]))
        on_left = time - first < last - time
        words = f"{chart.quantity.amount(value)}, {style.date(time_axis, time)}"
        axes.plot(time, value, "o", markerfacecolor="none", color=style.INK, markersize=6, clip_on=False)
        side: dict[str, Any] = {
            "xytext": (7 if on_left else -7, 0),
            "ha": "left" if on_left else "right",
            "va": "center",
        }
        axes.annotate(words, (time, value), textcoords="offset points", size=8, bbox=style.BACKDROP, **side)
        axes.margins(y=0.08)
    style.label_time_axis(axes, time_axis, first, last, width)
    axes.set_title(textwrap.fill(chart.title, round(12 * (width - 0.8)), max_lines=2, placeholder="…"), size=9.5, y=1)
    axes.set_ylabel(chart.quantity.label(letters=17))


def _draw_line(axes: Axes, curve: Curve, values: np.ndarray, **line: Any) -> None:
    if len(values) <= FEW:
        axes.plot(curve.times, values, marker="o", markersize=3, label=curve.label, **line)
    else:
        style.series(axes, curve.times, values, label=curve.label, **line)
