"""A sample's explanation as figures, as files, and in a few lines."""

import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from hybridcast.core.terminal import console
from hybridcast.explain.attention_figures import MOST_PANELS, colour_scale, colours, panel_grid
from hybridcast.explain.files import write_figure, write_files, write_netcdf
from hybridcast.explain.samples import SampleExplanation
from hybridcast.report.style import COLOURS, HALF, new_figure, short

MOST_WORDS, MOST_BARS, MOST_SHOWN = 24, 20, 5


def words_figure(weights: xr.DataArray) -> Figure:
    title = weights.attrs["long_name"].capitalize()
    title += f", of the first {MOST_WORDS} words" * (max(weights.shape[2:]) > MOST_WORDS)
    weights = weights[:MOST_PANELS, :MOST_PANELS, :MOST_WORDS, :MOST_WORDS]
    figure, panels = panel_grid(weights, 1.15, title)
    query, key = ([short(word, 14) for word in weights[f"{name}_word"].to_numpy()] for name in weights.dims[2:])
    scale, size = colours(weights), min(8.5, 440 / weights.sizes["head"] / max(len(key), len(query)))
    for axes, values in panels:
        mesh = axes.pcolormesh(range(len(key)), range(len(query)), np.ma.masked_equal(values, 0), **scale)
        axes.set_xticks(range(len(key)), key, rotation=90, size=size)
        axes.set_yticks(range(len(query)), query, size=size)
        axes.label_outer()
    axes.invert_yaxis()
    figure.supxlabel("the word that is looked at\n", size=9.5)
    figure.supylabel("the word that is written" if "output_query" in weights.dims else "the word that looks", size=9.5)
    colour_scale(figure, mesh, weights)
    return figure


def patches_figure(weights: xr.DataArray, image: np.ndarray) -> Figure:
    weights = weights[:MOST_PANELS, :MOST_PANELS]
    title = f"{weights.attrs['long_name'].capitalize()}, over the image"
    figure, panels = panel_grid(weights, image.shape[1] / image.shape[2], title)
    scale, (rows, columns) = colours(weights), weights.shape[2:]
    for axes, values in panels:
        mesh = axes.pcolormesh(values, **scale)
        axes.imshow(image.mean(axis=0), cmap="gray", alpha=0.4, extent=(0, columns, rows, 0), zorder=2)
        axes.set(xticks=[], yticks=[])
    colour_scale(figure, mesh, weights)
    return figure


def ranked(importance: xr.DataArray) -> xr.DataArray:
    return importance[np.argsort(-importance.to_numpy(), kind="stable")]


def importance_figure(importance: xr.DataArray) -> Figure:
    top = ranked(importance)[:MOST_BARS]
    figure = new_figure(1.45 * HALF, 1.5 + 0.24 * len(top))
    axes = figure.subplots()
    axes.barh(range(len(top)), top, 0.7, color=COLOURS["model"])
    axes.set_yticks(range(len(top)), [short(part, 22) for part in top["part"].to_numpy()])
    axes.invert_yaxis()
    axes.set(title="What the answer rests on", xlabel=textwrap.fill(importance.attrs["long_name"], 60))
    return figure


def write_explanation(explanation: SampleExplanation, folder: Path) -> list[str]:
    figures: dict[str, Callable[[], Figure]] = {"importance": partial(importance_figure, explanation.importance)}
    for name, weights in explanation.attention.items():
        image = explanation.image
        draw = partial(words_figure, weights) if image is None else partial(patches_figure, weights, image)
        figures[f"attention_{name}"] = draw
    note = f"{short(explanation.name, 50)} → {short(explanation.answer, 50)}"
    writers: dict[str, Callable[[Path], None]] = {
        f"{name}.nc": partial(write_netcdf, dataset) for name, dataset in explanation.datasets().items()
    }
    writers |= {f"{name}.png": partial(write_figure, draw, note) for name, draw in figures.items()}
    return write_files(writers, folder)


def print_explanation(explanation: SampleExplanation) -> None:
    screen, top = console(), ranked(explanation.importance)[:MOST_SHOWN]
    screen.print(f"Explained: {explanation.name}\nThe model's answer: {explanation.answer}")
    screen.print(f"\nThe {top.attrs['long_name']}:", style="bold")
    for part, fall in zip(top["part"].to_numpy(), top.to_numpy(), strict=True):
        screen.print(f"  {fall:z6.2f}  {part}")
    own = ", and at=TEXT a text of your own" * (explanation.image is None)
    screen.print(f"\nat=N chooses another sample, counted from 0{own}. Attention alone is no attribution.")
