"""Figures of importance, and of a hybrid's parameters."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hybridcast.explain.tables import effective, measure_of, ranked, rounded
from hybridcast.report import style
from hybridcast.report.style import FULL, HALF, INK, MUTED, labelled, new_figure, short

MAX_TARGETS, MAX_BARS, MAX_LINES = 8, 15, 5
LINE_COLOURS = [style.BLUE, style.VERMILION, style.GREEN, style.PURPLE, style.ORANGE, MUTED, INK]
QUANTITIES = {"rmse_increase": "increase of the RMSE", "change": "RMS change of the output"}
# An axis with more lags than this is logarithmic beyond the first few.
LINEAR_LAGS = 60
MAX_SITES, MAX_PANELS = 6, 8
# Each kind of parameter has a label, a marker and a colour.
KINDS = {
    "global": ("global", "D", style.VERMILION),
    "fixed": ("fixed", "s", MUTED),
    "site": ("one for each site", "o", style.BLUE),
    "neural": ("each site's mean over time", "o", style.GREEN),
}


def titled_figure(width: float, height: float, title: str) -> Figure:
    figure = new_figure(width, height)
    figure.suptitle(title, x=0.01, ha="left")
    return figure


def _panels(importance: xr.Dataset, height: float, title: str) -> tuple[Figure, Iterator[tuple[Axes, xr.Dataset]]]:
    """Return a figure, and its panel for each target with that target's importance."""
    count = min(importance.sizes["target"], MAX_TARGETS)
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    if count < importance.sizes["target"]:
        title += f", for the first {count} of {importance.sizes['target']} targets"
    figure = titled_figure(FULL if columns > 1 else 1.45 * HALF, rows * height + 0.4, title)
    return figure, ((figure.add_subplot(rows, columns, k + 1), importance.isel(target=k)) for k in range(count))


def _draw_bars(axes: Axes, names: np.ndarray, values: np.ndarray, errors: np.ndarray) -> None:
    places = np.arange(len(values))
    axes.barh(places, values, 0.7, xerr=errors, color=style.BLUE, ecolor=INK, error_kw={"linewidth": 0.9})
    for place, value, error in zip(places, values, errors, strict=True):
        end = max(value + error, 0), place
        axes.annotate(rounded(value), end, (4, 0), textcoords="offset points", va="center", size=8, color=MUTED)
    axes.set_yticks(places, [short(name, 22) for name in names])
    axes.set_ylim(max(len(values), 1) - 0.5, -0.5)
    low, high = np.nanmin(values - errors, initial=0), np.nanmax(values + errors, initial=0)
    axes.set_xlim(1.1 * low, high + 0.16 * (high - low) or 1)
    axes.locator_params("x", nbins=5)
    axes.grid(False, axis="y")
    axes.axvline(0, color=MUTED, linewidth=0.8)


def answer_figure(importance: xr.DataArray) -> Figure:
    """Draw the words or bands that a classifier's or translator's answer rests on."""
    figure = new_figure(1.45 * HALF, 1.5 + 0.24 * len(importance))
    axes = figure.subplots()
    _draw_bars(axes, importance["part"].to_numpy(), importance.to_numpy(), np.zeros(len(importance)))
    axes.set(title="What the answer rests on", xlabel=textwrap.fill(importance.attrs["long_name"], 60))
    return figure


def importance_figure(importance: xr.Dataset) -> Figure:
    """Draw a bar for each variable's importance, in a panel for each target."""
    bars = min(int(importance["change"].notnull().any("target").sum()), MAX_BARS)
    figure, panels = _panels(importance, 1.2 + 0.24 * bars, "Importance by permutation, ± one standard error")
    for axes, one in panels:
        measure, every, units = measure_of(one), ranked(one), one["units"].item()
        top = every.isel(variable=slice(MAX_BARS))
        values, errors = top[measure].to_numpy(), top[f"{measure}_error"].fillna(0.0).to_numpy()
        _draw_bars(axes, top["variable"].to_numpy(), values, errors)
        axes.set_xlabel(labelled(QUANTITIES[measure], units, 50))
        notes = [] if measure == "change" else [f"RMSE {rounded(float(one['rmse']))} unshuffled"]
        if every.sizes["variable"] > MAX_BARS:
            notes.append(f"top {MAX_BARS} of {every.sizes['variable']}")
        axes.set_title(f"{short(one['target'].item())}\n{', '.join(notes)}".strip())
    return figure


def lag_figure(importance: xr.Dataset) -> Figure:
    """Draw the most important variables' effect against the lag, in a panel for each target."""
    figure, panels = _panels(importance, 2.9, "Effect of shuffling one time step, ± one standard error")
    names = importance["variable"][importance["lag_change"].notnull().any(["target", "lag"])].to_numpy().tolist()
    few = len(names) <= len(LINE_COLOURS)
    for axes, one in panels:
        lagged = effective(one).dropna("variable", how="all", subset=["lag_change"]).isel(variable=slice(MAX_LINES))
        lags = lagged["lag"].to_numpy()
        for rank, name in enumerate(lagged["variable"].to_numpy()):
            # A variable keeps its colour from panel to panel, while there are enough colours.
            curve, colour = lagged.sel(variable=name), LINE_COLOURS[names.index(name) if few else rank]
            value, error = curve["lag_change"].to_numpy(), curve["lag_change_error"].to_numpy()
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
    """Label the x axis with the lags, logarithmically if they are many."""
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
    """Return a locator whose ticks divide a day or a year evenly, if the durations are hours or months."""
    steps = [1, 1.2, 2, 2.4, 3, 4.8, 6, 9.6, 10] if durations.attrs["units"] in ("hours", "months") else [1, 2, 5, 10]
    return MaxNLocator(most, steps=steps, integer=bool((durations % 1 == 0).all()), min_n_ticks=1)


def bounds_figure(parameters: xr.Dataset) -> Figure:
    """Draw each of a hybrid's parameters between its bounds."""
    figure = titled_figure(FULL, 1.2 + 0.32 * len(parameters), "Parameters, each between its bounds")
    axes = figure.subplots()
    legend, names, ranges = {}, [], []
    for row, (name, parameter) in enumerate(parameters.items()):
        lower, upper = parameter.attrs["lower"], parameter.attrs["upper"]
        values = np.atleast_1d(parameter.mean("time") if "time" in parameter.dims else parameter)
        label, marker, colour = KINDS[parameter.attrs["kind"]]
        heights = row + (np.linspace(-0.2, 0.2, len(values)) if len(values) > 1 else 0)
        axes.hlines(row, 0, 1, color=style.FAINT, linewidth=12, zorder=1)
        shares = (values - lower) / (upper - lower or 1)
        size = 5 if len(values) < 50 else 2
        (legend[label],) = axes.plot(shares, heights, marker, color=colour, markersize=size, alpha=0.8, mew=0)
        for end, bound, side in ((-0.01, lower, "right"), (1.01, upper, "left")):
            axes.text(end, row, f"{bound:g}", ha=side, va="center", size=8, color=MUTED)
        names.append(labelled(short(str(name)), parameter.attrs["units"], 60))
        ranges.append(" to ".join(dict.fromkeys(rounded(value) for value in (values.min(), values.max()))))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-0.09, 1.09), ylim=(len(names) - 0.5, -0.5), xticks=[])
    right_axis = axes.secondary_yaxis("right")
    right_axis.set_yticks(range(len(names)), ranges)
    for each in (axes, right_axis):
        each.spines[:].set_visible(False)
        each.tick_params(length=0, labelcolor=INK)
    axes.grid(False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend))
    return figure


def time_figure(parameters: xr.Dataset) -> Figure:
    """Draw a panel for each parameter that varies in time, with a line for each of a few sites."""
    varying = [parameter for parameter in parameters.values() if "time" in parameter.dims][:MAX_PANELS]
    sites = parameters["site"].to_numpy()
    shown = sites[np.unique(np.linspace(0, len(sites) - 1, MAX_SITES).round().astype(int))]
    cut = f", at {len(shown)} of {len(sites)} sites" if len(shown) < len(sites) else ""
    figure = titled_figure(FULL, 1.0 + 2.0 * len(varying), f"Parameters that vary in time{cut}")
    panels = figure.subplots(len(varying), sharex=True, squeeze=False)[:, 0]
    time = parameters["time"]
    standard = time.dtype.kind == "M"
    times = (time if standard else time.dt.decimal_year).to_numpy()
    # A line is broken where the record is.
    gaps = np.flatnonzero(np.diff(times) > 1.5 * np.median(np.diff(times))) + 1 if len(times) > 1 else np.zeros(0, int)
    for axes, parameter in zip(panels, varying, strict=True):
        for site, colour in zip(shown, LINE_COLOURS, strict=False):
            values = np.insert(parameter.sel(site=site).to_numpy(), gaps, np.nan)
            axes.plot(np.insert(times, gaps, times[gaps]), values, color=colour, linewidth=0.7)
        axes.set_title(short(parameter.attrs["long_name"], 90))
        axes.set_ylabel(labelled(short(str(parameter.name)), parameter.attrs["units"], 22))
    if standard:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    else:
        axes.set_xlabel("year")
    if len(shown) > 1:
        labels = [f" {short(site, 16)}" for site in shown]
        for line in figure.legend(axes.lines, labels, loc="outside lower center", ncols=6).get_lines():
            line.set_linewidth(2)
    return figure
