"""A hybrid's parameters: within their bounds, and over time."""

import numpy as np
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from hybridcast.explain.importance_figures import LINE_COLOURS
from hybridcast.explain.ranking import rounded
from hybridcast.report.style import COLOURS, FAINT, FULL, GREEN, INK, MUTED, VERMILION, labelled, new_figure, short

MOST_SITES, MOST_PANELS = 6, 8
KINDS = {
    "global": ("global", "D", VERMILION),
    "fixed": ("fixed", "s", MUTED),
    "site": ("one for each site", "o", COLOURS["model"]),
    "neural": ("each site's mean over time", "o", GREEN),
}


def bounds_figure(parameters: xr.Dataset) -> Figure:
    figure = new_figure(FULL, 1.2 + 0.32 * len(parameters))
    figure.suptitle("Parameters, each between its bounds", x=0.01, ha="left")
    axes, legend, names, ranges = figure.subplots(), {}, [], []
    for row, (name, parameter) in enumerate(parameters.items()):
        lower, upper = parameter.attrs["lower"], parameter.attrs["upper"]
        values = np.atleast_1d(parameter.mean("time") if "time" in parameter.dims else parameter)
        label, marker, colour = KINDS[parameter.attrs["kind"]]
        heights = row + (np.linspace(-0.2, 0.2, len(values)) if len(values) > 1 else 0)
        axes.hlines(row, 0, 1, color=FAINT, linewidth=12, zorder=1)
        shares = (values - lower) / (upper - lower or 1)
        size = 5 if len(values) < 50 else 2
        (legend[label],) = axes.plot(shares, heights, marker, color=colour, markersize=size, alpha=0.8, mew=0)
        for end, bound, side in ((-0.01, lower, "right"), (1.01, upper, "left")):
            axes.text(end, row, f"{bound:g}", ha=side, va="center", size=8, color=MUTED)
        names.append(labelled(short(str(name)), parameter.attrs["units"], 60))
        ranges.append(" to ".join(dict.fromkeys(rounded(value) for value in (values.min(), values.max()))))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-0.09, 1.09), ylim=(len(names) - 0.5, -0.5), xticks=[])
    found = axes.secondary_yaxis("right")
    found.set_yticks(range(len(names)), ranges)
    for each in (axes, found):
        each.spines[:].set_visible(False)
        each.tick_params(length=0, labelcolor=INK)
    axes.grid(False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend))
    return figure


def time_figure(parameters: xr.Dataset) -> Figure:
    """A panel for each parameter, and a line for each of a few sites."""
    varying = [parameter for parameter in parameters.values() if "time" in parameter.dims][:MOST_PANELS]
    sites = parameters["site"].to_numpy()
    shown = sites[np.unique(np.linspace(0, len(sites) - 1, MOST_SITES).round().astype(int))]
    figure = new_figure(FULL, 1.0 + 2.0 * len(varying))
    cut = f", at {len(shown)} of {len(sites)} sites" * (len(shown) < len(sites))
    figure.suptitle(f"Parameters that vary in time{cut}", x=0.01, ha="left")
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
        legend = figure.legend(
            axes.lines, [f" {short(site, 16)}" for site in shown], loc="outside lower center", ncols=6
        )
        for line in legend.get_lines():
            line.set_linewidth(2)
    return figure
