"""Attention as heat maps: a row of panels for each layer, and a column for each head."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hybridcast.core.domain import Domain, Grid
from hybridcast.explain.attention import POINT
from hybridcast.explain.figures import lag_axis, time_ticks, titled_figure
from hybridcast.report.cartography import draw_map, height_to_width, place, rectilinear, thinned, thinning
from hybridcast.report.style import FULL, SEQUENTIAL, short

MAX_PANELS = 8  # At most this many layers, and this many heads, are drawn.
MAX_WORDS = 24
SCALE = "mean weight (√ scale)"
Panel = tuple[Axes, np.ndarray, dict[str, Any]]


def attention_figure(weights: xr.DataArray, domain: Domain, cell: tuple[int, int] | None) -> Figure:
    """Draw (layer, head, ...) weights as maps, as profiles by lag, or as matrices of queries and keys."""
    title = weights.attrs["long_name"]
    if "target" in weights.dims:
        weights, title = weights.mean("target"), f"{title}, mean over the targets"
    if max(weights.sizes["layer"], weights.sizes["head"]) > MAX_PANELS:
        title += f", up to layer and head {MAX_PANELS}"
    weights, title = weights[:MAX_PANELS, :MAX_PANELS], title[0].upper() + title[1:]
    if "y" in weights.dims and isinstance(domain, Grid):
        return _maps(weights, title, domain, cell if weights.attrs["query"] == POINT else None)
    return _by_lag(weights, title) if "lag" in weights.dims else _matrices(weights, title)


def _panel_grid(weights: xr.DataArray, aspect: float, title: str) -> tuple[Figure, list[Panel]]:
    """Return a figure, and each layer and head's axes, weights and colour scale. `aspect` is height over width."""
    layers, heads = weights.shape[:2]
    side = min((FULL - 1.8) / heads, 3.2 / max(aspect, 0.6))
    figure = titled_figure(max(side * heads + 1.8, 6.0), layers * (side * aspect + 0.25) + 1.0, title)
    grid = figure.subplots(layers, heads, sharex=True, sharey=True, squeeze=False)
    for (layer, head), axes in np.ndenumerate(grid):
        axes.set_title(f"layer {layer + 1}, head {head + 1}" if heads < 6 else f"L{layer + 1} H{head + 1}", size=9)
        axes.grid(False)
    colours = _add_colour_bar(figure, weights)
    return figure, [(axes, weights[place].to_numpy(), colours) for place, axes in np.ndenumerate(grid)]


def _add_colour_bar(figure: Figure, weights: xr.DataArray) -> dict[str, Any]:
    """Add a colour bar, and return its scale.

    The scale clips the largest weights. Under a causal mask the first token can attend only to itself, and its weight
    of 1 would take up the whole scale.
    """
    values = weights.to_numpy()
    least, most = np.quantile(values[values > 0], [0, 0.999], method="higher")
    scale = ScalarMappable(PowerNorm(0.5, least if least < 0.99 * most else 0, most), SEQUENTIAL)
    beyond = "max" if weights.max() > most else "neither"
    figure.colorbar(scale, ax=figure.axes, label=SCALE, extend=beyond, aspect=30, ticks=MaxNLocator(5))
    return {"cmap": scale.cmap, "norm": scale.norm}


def _edges(weights: xr.DataArray, dimension: str) -> np.ndarray:
    """Return the edges of the tokens in time. Each is drawn over the time that it adds to the one before it."""
    last = weights[dimension].to_numpy()
    first = weights.coords.get(f"{dimension}_first", weights[dimension]).to_numpy()
    half = weights[dimension].attrs.get("step", 1) / 2
    return np.concatenate([first[:1] - half, last + half])


def _matrices(weights: xr.DataArray, title: str) -> Figure:
    query, key = map(str, weights.dims[2:])
    if (weights == 0).any():
        title += " (grey: masked)"
    figure, panels = _panel_grid(weights, 1.0 if weights.sizes[query] > weights.sizes[key] / 2 else 0.55, title)
    for axes, values, colours in panels:
        axes.pcolormesh(_edges(weights, key), _edges(weights, query), np.ma.masked_equal(values, 0), **colours)
    labels = []
    for axis, dimension, role in ((axes.xaxis, key, "key"), (axes.yaxis, query, "query")):
        coordinate = weights[dimension]
        if "units" in coordinate.attrs:
            axis.set_major_locator(time_ticks(coordinate, 5 if weights.sizes["head"] < 3 else 3))
            kind = " or ".join(np.unique(np.where(coordinate > 0, "lead", "lag")))
            labels.append(f"{role}'s {kind} [{coordinate.attrs['units']} from {coordinate.attrs['origin']}]")
        else:
            labels.append(f"{role} token")
    figure.supxlabel(f"{labels[0]}\n", size=9.5)  # The last line is for the figure's footnote.
    figure.supylabel(labels[1].replace(" [", "\n[") if figure.get_figheight() < 5 else labels[1], ma="center", size=9.5)
    return figure


def _by_lag(weights: xr.DataArray, title: str) -> Figure:
    weights = weights.isel(lag=(weights > 0).any(["layer", "head"]).to_numpy())
    names = [f"layer {layer + 1}, head {head + 1}" for layer, head in np.ndindex(weights.shape[:2])]
    figure = titled_figure(FULL, max(1.2 + 0.26 * len(names), 2.8), f"{title}, by lag")
    axes, lags = figure.subplots(), weights["lag"].to_numpy()
    half = np.diff(lags).min() / 2 if len(lags) > 1 else 0.5
    hidden = np.ma.masked_equal(weights.to_numpy().reshape(len(names), -1), 0)
    edges = np.append(lags - half, lags[-1] + half), np.arange(len(names) + 1) - 0.5
    axes.pcolormesh(*edges, hidden, **_add_colour_bar(figure, weights))
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(False)
    lag_axis(axes, weights["lag"])
    return figure


def _maps(weights: xr.DataArray, title: str, grid: Grid, cell: tuple[int, int] | None) -> Figure:
    title += f" from {place(grid, *cell)} (the cross)" if cell else f" from {weights.attrs['query']}"
    for dimension in map(str, weights.dims[2:-2]):
        if dimension.endswith("_key") and weights.sizes[dimension] > 1:
            weights, title = weights.sum(dimension, skipna=False), f"{title}, summed over time"
        else:
            weights = weights.mean(dimension, skipna=False)
    if weights.isnull().any():
        title += "; grey is outside its tiles"
    cells = thinning(grid)
    if cell:
        row, column = cell
        if grid.periodic and rectilinear(grid):  # The map is turned so that its seam lies far from the point.
            turn, column = grid.shape[1] // 2 - column, grid.shape[1] // 2
            weights = weights.roll(x=turn)
            grid = replace(grid, east=np.unwrap(np.roll(grid.east, turn, axis=1), period=360))
        on_axes = grid.east[row, column], grid.north[row, column]
        mark = on_axes if rectilinear(grid) else (column / cells[1].step, row / cells[0].step)
    figure, panels = _panel_grid(weights, min(height_to_width(grid), 2.0), title)
    for axes, values, colours in panels:
        draw_map(axes, thinned(grid), values[cells], **colours)
        if cell:
            axes.plot(*mark, "X", color="white", markeredgecolor="black", markeredgewidth=0.7, markersize=7)
        axes.tick_params(labelsize=7.5 if weights.sizes["head"] < 6 else 5.5)
        axes.label_outer()
    return figure


def words_figure(weights: xr.DataArray) -> Figure:
    """Draw the (layer, head, query, key) attention between the words of a text."""
    title = weights.attrs["long_name"].capitalize()
    if max(weights.shape[2:]) > MAX_WORDS:
        title += f", of the first {MAX_WORDS} words"
    weights = weights[:MAX_PANELS, :MAX_PANELS, :MAX_WORDS, :MAX_WORDS]
    figure, panels = _panel_grid(weights, 1.15, title)
    query, key = ([short(word, 14) for word in weights[f"{name}_word"].to_numpy()] for name in weights.dims[2:])
    size = min(8.5, 440 / weights.sizes["head"] / max(len(key), len(query)))
    for axes, values, colours in panels:
        axes.pcolormesh(range(len(key)), range(len(query)), np.ma.masked_equal(values, 0), **colours)
        axes.set_xticks(range(len(key)), key, rotation=90, size=size)
        axes.set_yticks(range(len(query)), query, size=size)
        axes.label_outer()
    axes.invert_yaxis()
    figure.supxlabel("the word that is looked at\n", size=9.5)
    figure.supylabel("the word that is written" if "output_query" in weights.dims else "the word that looks", size=9.5)
    return figure


def patches_figure(weights: xr.DataArray, image: np.ndarray) -> Figure:
    """Draw the (layer, head, y, x) attention to patches over the (band, y, x) image."""
    weights = weights[:MAX_PANELS, :MAX_PANELS]
    title = f"{weights.attrs['long_name'].capitalize()}, over the image"
    figure, panels = _panel_grid(weights, image.shape[1] / image.shape[2], title)
    rows, columns = weights.shape[2:]
    for axes, values, colours in panels:
        axes.pcolormesh(values, **colours)
        axes.imshow(image.mean(axis=0), cmap="gray", alpha=0.4, extent=(0, columns, rows, 0), zorder=2)
        axes.set(xticks=[], yticks=[])
    return figure
