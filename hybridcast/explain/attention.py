"""The mean attention of a model of maps or sites, on axes of space and time."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import torch
import xarray as xr
from torch import nn

from hybridcast.core.domain import Grid
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows
from hybridcast.explain.tokens import Patches, Steps, Timeline, Tokens, durations, tokens_of
from hybridcast.explain.window_sample import Sample
from hybridcast.inference.attention_hooks import Layers, Part, attention_layers, mean_weights, thinned
from hybridcast.tasks.hybrid.parameters import Group
from hybridcast.tasks.hybrid.task import HybridTask

MOST_SAMPLES = 16
POINT = "the point"
Cell = tuple[int, int]
BATCH_WEIGHTS = 2**21
# Mean weights settle long before mean errors do, so attention takes every so-many-th window.
ATTENTION_SHARE, LEAST_FOR_ATTENTION = 8, 32


def mean_attention(sample: Sample, cell: tuple[int, int] | None) -> xr.Dataset:
    """Return the attention of each of the task's networks, averaged over some of the sample's windows."""
    task, count = sample.task, len(sample.windows)
    taken = max(count // ATTENTION_SHARE, min(count, LEAST_FOR_ATTENTION))
    windows = sample.windows[np.linspace(0, count - 1, taken).round().astype(int)]
    networks: dict[tuple[str, ...], nn.Module] = {(): task.network}
    if isinstance(task, HybridTask):
        groups = cast(list[Group], list(task.network.groups))
        networks = {tuple(group.members): group.network for group in groups if not group.per_site}
    datasets = []
    for names, network in networks.items():
        tokens, layers = tokens_of(network, windows.spec), attention_layers(network)
        on_maps = {part: layers.pop(part) for part in list(layers) if isinstance(tokens.get(part.source), Patches)}
        if on_maps:
            datasets.append(map_attention(sample, windows, on_maps, tokens, cell))
        if layers:
            dataset = sequence_attention(sample, windows, layers, tokens)
            for variable in dataset.values() if names else ():
                variable.attrs["long_name"] += f" for {', '.join(names)}"
            datasets.append(dataset.rename({name: f"{names[0]}_{name}" for name in dataset if names}))
    merged = xr.merge(datasets, compat="override", join="outer")
    counted = {name: np.arange(1, merged.sizes[name] + 1, dtype=np.int32) for name in ("layer", "head") if merged}
    return merged.assign_coords({name: (name, values, {"long_name": name}) for name, values in counted.items()})


def map_attention(
    sample: Sample, windows: Windows, layers: Layers, tokens: dict[str, Tokens], cell: Cell | None
) -> xr.Dataset:
    """Return the attention to maps, in which each cell has the weight of the patch that it lies in.

    With tiles, those that hold the `cell` are blended as their outputs are, and a cell in none of them is NaN.
    """
    info = sample.task.info
    grid = info.source.domain
    assert isinstance(grid, Grid)
    tiling = Tiling.of(grid, sample.task.settings.data.tile) or Tiling(grid.shape, grid.shape, wraps=False)
    keys = {part: each for part in layers if isinstance(each := tokens[part.source], Patches)}
    tiles, seen = list(_tiles_at(tiling, cell or (0, 0))), np.zeros(grid.shape, bool)
    maps: dict[Part, np.ndarray] = {}
    for corner, within in tiles:
        share = tiling.taper()[within] / sum(tiling.taper()[place] for _, place in tiles)
        queries = {part: _queries(tokens[part.stack], tiling.shape, cell and within) for part in layers}
        run = partial(_run_tile, sample, windows, tiling, corner)
        for part, (weights,) in mean_weights(layers, run, {part: queries[part][0] for part in layers}).items():
            weights = weights if isinstance(tokens[part.stack], Steps) else weights.mean(axis=2, keepdims=True)
            weights = weights[..., keys[part].of_cells(tiling.shape)]
            blend = maps.setdefault(part, np.zeros((*weights.shape[:-2], *grid.shape), np.float32))
            blend[..., *tiling.cells(corner)] += share * weights
        seen[tiling.cells(corner)] = True

    dataset, timeline = xr.Dataset(), Timeline(windows.spec, info.time_axis, windows.spec.length)
    for part, blend in maps.items():
        in_time = {f"{part.stack}_query": tokens[part.stack], f"{part.source}_key": keys[part].frames}
        attributes = {"long_name": part.title, "units": "1", "query": queries[part][1]}
        variable = xr.Variable(("layer", "head", *in_time, "y", "x"), np.where(seen, blend, np.nan), attributes)
        for dimension, steps in in_time.items():
            if isinstance(steps, Steps):
                dataset = dataset.assign_coords(timeline.coordinates(dimension, *steps))
            else:
                variable = variable.squeeze(dimension)
        dataset[part.name] = variable
    if cell:
        dataset.attrs = {f"at_{name}": float(centres[cell]) for name, centres in grid.coordinates.items()}
    return dataset


def _queries(tokens: Tokens, shape: tuple[int, int], cell: Cell | None) -> tuple[slice, str]:
    """Return the tokens whose attention is shown, and a name for them."""
    if isinstance(tokens, Steps):
        return slice(None), "the outputs"
    numbers = tokens.of_cells(shape)[tokens.asking]
    if cell:
        return slice(numbers[cell], numbers[cell] + 1), POINT
    if tokens.cls:
        return slice(1), "the CLS token"
    first, stop = numbers.min(), numbers.max() + 1
    return slice(first, stop, thinned(stop - first).step), "all patches"


def _tiles_at(tiling: Tiling, cell: Cell) -> Iterator[tuple[np.ndarray, Cell]]:
    """Yield the corner of each tile that holds the cell, and the cell's row and column in that tile."""
    for corner in tiling.cover():
        row, column = cell[0] - corner[0], (cell[1] - corner[1]) % tiling.grid[1]
        if 0 <= row < tiling.shape[0] and column < tiling.shape[1]:
            yield corner, (row, column)


def _run_tile(sample: Sample, windows: Windows, tiling: Tiling, corner: np.ndarray) -> None:
    for group in sample.groups(len(windows), MOST_SAMPLES):
        batch = sample.read(windows[group])
        if tiling.shape != tiling.grid:
            names = "past", "future", "statics", *batch.streams
            cut = {name: batch.by_name()[name][..., *tiling.cells(corner)] for name in names}
            batch = batch.replace(corner=torch.from_numpy(corner).expand(len(batch.site), 2), **cut)
        sample.forecast(windows[group], batch)


def sequence_attention(sample: Sample, windows: Windows, layers: Layers, tokens: dict[str, Tokens]) -> xr.Dataset:
    """Return each stack's weights by query and key and, where its tokens give the outputs, by lag."""
    lengths, info = windows.end - windows.first, sample.task.info
    windows, timeline = windows[lengths == lengths.max()], Timeline(windows.spec, info.time_axis, lengths.max())
    targets = info.roles.targets if getattr(sample.task.network, "independent", False) else None

    def run() -> None:
        for group in sample.groups(len(windows), max(1, BATCH_WEIGHTS // windows.spec.length**2)):
            sample.forecast(windows[group], sample.read(windows[group]))

    datasets = []
    for part, weights in mean_weights(layers, run, {}, len(targets or [None])).items():
        queries, keys = tokens.get(part.stack), tokens.get(part.source)
        if isinstance(queries, Steps) and isinstance(keys, Steps):
            datasets.append(_in_time(part, weights, queries, keys, timeline))
        else:
            datasets.append(_numbered(part, weights))
    profiles = [dataset[[name]] for dataset in datasets for name in dataset if "lag" in dataset[name].dims]
    merged = xr.merge([dataset.drop_dims("lag", errors="ignore") for dataset in datasets], compat="override")
    merged = merged.assign(xr.merge(profiles, join="outer", fill_value=0.0, compat="override"))
    if not merged:
        return merged
    return merged.assign_coords(target=list(targets)) if targets else merged.squeeze("target")


def _variable(part: Part, values: np.ndarray, *dimensions: str) -> xr.Variable:
    attributes = {"long_name": part.title, "units": "1"}
    return xr.Variable(("target", "layer", "head", *dimensions), values, attributes)


def _numbered(part: Part, weights: np.ndarray) -> xr.Dataset:
    query, key = f"{part.name}_query", f"{part.name}_key"
    dataset = xr.Dataset({part.name: _variable(part, weights, query, key)})
    numbers = {name: np.arange(dataset.sizes[name], dtype=np.int32) for name in (query, key)}
    if not part.cross:
        numbers[query] = numbers[key][thinned(len(numbers[key]))]
    return dataset.assign_coords({name: (name, values, {"long_name": "token"}) for name, values in numbers.items()})


def _in_time(part: Part, weights: np.ndarray, queries: Steps, keys: Steps, timeline: Timeline) -> xr.Dataset:
    query, key = f"{part.stack}_query", f"{part.source}_key"
    asking = queries.last[thinned(len(queries.last))]
    weights = weights[..., timeline.kept(asking), :][..., timeline.kept(keys.last)]
    asking, seen = asking[timeline.kept(asking)], keys.last[timeline.kept(keys.last)]
    dataset = xr.Dataset(
        {part.name: _variable(part, weights, query, key)},
        timeline.coordinates(query, asking, queries.patch) | timeline.coordinates(key, seen, keys.patch),
    )
    if (outputs := asking >= timeline.window.past).any():
        lags = asking[outputs, None] - seen
        distinct = np.unique(lags)
        profile = np.zeros((*weights.shape[:3], len(distinct)), weights.dtype)
        for row, places in zip(
            np.moveaxis(weights[..., outputs, :], -2, 0), np.searchsorted(distinct, lags), strict=True
        ):
            profile[..., places] += row / outputs.sum()
        used = (distinct >= 0) | profile.any(axis=(0, 1, 2))
        dataset[f"{part.name}_by_lag"] = _variable(part, profile[..., used], "lag")
        dataset["lag"] = durations(
            "lag", distinct[used], timeline.time_axis, long_name="time from the key to the output's token"
        )
    return dataset
