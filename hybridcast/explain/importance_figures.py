"""Importance as bars, and by lag as lines."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hybridcast.explain.ranking import effective, measure_of, ranked, rounded
from hybridcast.report.style import (
    BLUE,
    COLOURS,
    FULL,
    GREEN,
    HALF,
    INK,
    MUTED,
    ORANGE,
    PURPLE,
    VERMILION,
    labelled,
    new_figure,
    short,
)

MOST_TARGETS, MOST_BARS, MOST_LINES = 8, 15, 5
LINE_COLOURS = [BLUE, VERMILION, GREEN, PURPLE, ORANGE, MUTED, INK]
QUANTITIES = {"rmse_increase": "increase of the RMSE", "change": "RMS change of the output"}
# Steps. A longer axis of lags is logarithmic beyond the first few.
LINEAR_LAGS = 60


def _panels(importance: xr.Dataset, height: float, title: str) -> tuple[Figure, Iterator[tuple[Axes, xr.Dataset]]]:
    """One for each target."""
    count = min(importance.sizes["target"], MOST_TARGETS)
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    figure = new_figure(FULL if columns > 1 else 1.45 * HALF, rows * height + 0.4)
    cut = f", for the first {count} of {importance.sizes['target']} targets" * (count < importance.sizes["target"])
    figure.suptitle(title + cut, x=0.01, ha="left")
    return figure, ((figure.add_subplot(rows, columns, k + 1), importance.isel(target=k)) for k in range(count))


def importance_figure(importance: xr.Dataset) -> Figure:
    bars = min(int(importance["change"].notnull().any("target").sum()), MOST_BARS)
    figure, panels = _panels(importance, 1.2 + 0.24 * bars, "Importance by permutation, ± one standard error")
    for axes, one in panels:
        measure, every, units = measure_of(one), ranked(one), one["units"].item()
        top = every.isel(variable=slice(MOST_BARS))
        values, errors = top[measure].to_numpy(), top[f"{measure}_error"].fillna(0.0).to_numpy()
        places = np.arange(len(values))
        axes.barh(places, values, 0.7, xerr=errors, color=COLOURS["model"], ecolor=INK, error_kw={"linewidth": 0.9})
        for place, value, error in zip(places, values, errors, strict=True):
            end = max(value + error, 0), place
            axes.annotate(rounded(value), end, (4, 0), textcoords="offset points", va="center", size=8, color=MUTED)
        axes.set_yticks(places, [short(name, 22) for name in top["variable"].to_numpy()])
        axes.set_ylim(max(len(values), 1) - 0.5, -0.5)
        low, high = np.min(values - errors, initial=0), np.max(values + errors, initial=0)
        axes.set_xlim(1.1 * low, high + 0.16 * (high - low) or 1)
        axes.locator_params("x", nbins=5)
        axes.grid(False, axis="y")
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.set_xlabel(labelled(QUANTITIES[measure], units, 50))
        notes = [f"RMSE {rounded(float(one['rmse']))} unshuffled"] * (measure != "change")
        notes += [f"top {MOST_BARS} of {every.sizes['variable']}"] * (every.sizes["variable"] > MOST_BARS)
        axes.set_title(f"{short(one['target'].item())}\n{', '.join(notes)}".strip())
    return figure


def lag_figure(importance: xr.Dataset) -> Figure:
    figure, panels = _panels(importance, 2.9, "Effect of shuffling one time step, ± one standard error")
    names = importance["variable"][importance["lag_change"].notnull().any(["target", "lag"])].to_numpy().tolist()
    few = len(names) <= len(LINE_COLOURS)
    for axes, one in panels:
        lagged = effective(one).dropna("variable", how="all", subset=["lag_change"]).isel(variable=slice(MOST_LINES))
        lags = lagged["lag"].to_numpy()
        for rank, name in enumerate(lagged["variable"].to_numpy()):
            # A variable keeps its colour from panel to panel, while there are enough colours.
            own, colour = lagged.sel(variable=name), LINE_COLOURS[names.index(name) if few else rank]
            value, error = own["lag_change"].to_numpy(), own["lag_change_error"].to_numpy()
            axes.fill_between(lags, value - error, value + error, color=colour, alpha=0.2, linewidth=0)
            axes.plot(lags, value, ".-", color=colour, markersize=3, linewidth=1.1, label=f" {short(name)}")
        lag_axis(axes, lagged["lag"])
        axes.set_ymargin(0.15)
        axes.set_ylim(bottom=0)
        axes.set(title=short(one["target"].item()), ylabel=labelled(QUANTITIES["change"], one["units"].item(), 26))
        if axes.lines:
            axes.legend()
    return figure


def lag_axis(axes: Axes, lag: xr.DataArray) -> None:
    lags = lag.to_numpy()
    step = np.diff(lags).min() if len(lags) > 1 else 1.0
    if lags.max() > LINEAR_LAGS * step:
        axes.set_xscale("symlog", linthresh=5 * step, linscale=0.8)
        marks = np.array([0, *(digit * 10.0**power for power in range(-1, 6) for digit in (1, 2, 5))])
        marks = np.concatenate([-marks[marks >= 5 * step][::3], marks[(marks == 0) | (marks >= step)]])
        axes.set_xticks(marks[(marks >= lags.min()) & (marks <= lags.max())])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(time_ticks(lag))
    axes.set_xlim(lags.min() - step / 2, lags.max() + step / 2)
    axes.set_xlabel(f"lag before the output [{lag.attrs['units']}]")


def time_ticks(durations: xr.DataArray, most: int = 8) -> MaxNLocator:
    steps = [1, 1.2, 2, 2.4, 3, 4.8, 6, 9.6, 10] if durations.attrs["units"] in ("hours", "months") else [1, 2, 5, 10]
    return MaxNLocator(most, steps=steps, integer=bool((durations % 1 == 0).all()), min_n_ticks=1)
