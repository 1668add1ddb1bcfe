"""The mean attention of a model of maps or sites, on axes of space and time."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import torch
import xarray as xr
from torch import nn

from hybridcast.core.domain import Grid
from hybridcast.core.points import grid_behind
from hybridcast.data.tiles import Tiling
from hybridcast.explain.tokens import Patches, Steps, Timeline, Tokens, durations, tokens_of
from hybridcast.explain.window_sample import WindowSample
from hybridcast.inference.hooks import AttentionGroup, attention_layers, mean_weights, thinned_queries
from hybridcast.layers.attention import Attention
from hybridcast.models.series import first_copy
from hybridcast.tasks.hybrid.parameters import Group
from hybridcast.tasks.hybrid.task import HybridTask

MAX_SAMPLES = 16
POINT = "the point"
Cell = tuple[int, int]
Layers = dict[AttentionGroup, list[Attention]]
BATCH_WEIGHTS = 2**21
# Mean attention needs a smaller sample than importance does, so it uses one in eight of the windows, but at least 32.
ATTENTION_SHARE, MIN_FOR_ATTENTION = 8, 32


def mean_attention(sample: WindowSample, cell: Cell | None) -> xr.Dataset:
    """Return the attention of each of the task's networks, averaged over some of the sample's windows."""
    task, count = sample.task, len(sample.windows)
    taken = max(count // ATTENTION_SHARE, min(count, MIN_FOR_ATTENTION))
    sample = sample[np.linspace(0, count - 1, taken).round().astype(int)]
    networks: dict[tuple[str, ...], nn.Module] = {(): task.network}
    if isinstance(task, HybridTask):  # Its networks are named for the parameters that they give.
        parameter_groups = cast(list[Group], list(task.network.groups))
        networks = {tuple(each.members): each.network for each in parameter_groups if not each.per_site}
    datasets = []
    for names, copies in networks.items():
        network = first_copy(copies)  # The heads of two copies have nothing in common, so their mean would say little.
        tokens, layers = tokens_of(network, sample.windows.spec, task.summarised_steps), attention_layers(network)
        on_maps = {each: layers.pop(each) for each in list(layers) if isinstance(tokens.get(each.source), Patches)}
        if on_maps:
            datasets.append(map_attention(sample, on_maps, tokens, cell))
        if layers:
            dataset = sequence_attention(sample, layers, tokens)
            if names:
                for variable in dataset.values():
                    variable.attrs["long_name"] += f" for {', '.join(names)}"
                dataset = dataset.rename({name: f"{names[0]}_{name}" for name in dataset})
            datasets.append(dataset)
    merged = xr.merge(datasets, compat="override", join="outer")
    counted = {name: np.arange(1, merged.sizes[name] + 1, dtype=np.int32) for name in ("layer", "head") if merged}
    return merged.assign_coords({name: (name, values, {"long_name": name}) for name, values in counted.items()})


def map_attention(sample: WindowSample, layers: Layers, tokens: dict[str, Tokens], cell: Cell | None) -> xr.Dataset:
    """Return the attention to maps, in which each cell has the weight of the patch that it lies in.

    With tiles, those that hold the `cell` are blended as their outputs are, and a cell in none of them is NaN.
    """
    info, window = sample.task.info, sample.windows.spec
    grid = grid_behind(info.source.domain)
    assert isinstance(grid, Grid)
    tiling = Tiling.of(grid, sample.task.settings.data.tile) or Tiling(grid.shape, grid.shape, wraps=False)
    keys = {group: each for group in layers if isinstance(each := tokens[group.source], Patches)}
    tiles = list(_tiles_at(tiling, cell or (0, 0)))
    seen = np.zeros(grid.shape, bool)
    maps: dict[AttentionGroup, np.ndarray] = {}
    for corner, within in tiles:
        share = tiling.taper()[within] / sum(tiling.taper()[place] for _, place in tiles)
        queries = {group: _queries(tokens[group.stack], tiling.shape, within if cell else None) for group in layers}
        run = partial(_run_tile, sample, tiling, corner)
        for group, (weights,) in mean_weights(layers, run, {group: queries[group][0] for group in layers}).items():
            weights = weights if isinstance(tokens[group.stack], Steps) else weights.mean(axis=2, keepdims=True)
            weights = weights[..., keys[group].of_cells(tiling.shape)]
            blend = maps.setdefault(group, np.zeros((*weights.shape[:-2], *grid.shape), np.float32))
            blend[..., *tiling.cells(corner)] += share * weights
        seen[tiling.cells(corner)] = True

    dataset, timeline = xr.Dataset(), Timeline(window, info.time_axis, window.length)
    for group, blend in maps.items():
        in_time = {f"{group.stack}_query": tokens[group.stack], f"{group.source}_key": keys[group].frames}
        attributes = {"long_name": group.title, "units": "1", "query": queries[group][1]}
        variable = xr.Variable(("layer", "head", *in_time, "y", "x"), np.where(seen, blend, np.nan), attributes)
        for dimension, steps in in_time.items():
            if isinstance(steps, Steps):
                dataset = dataset.assign_coords(timeline.coordinates(dimension, *steps))
            else:
                variable = variable.squeeze(dimension)
        dataset[group.name] = variable
    if cell:
        dataset.attrs = {f"at_{name}": float(centres[cell]) for name, centres in grid.coordinates.items()}
    return dataset


def _queries(tokens: Tokens, shape: tuple[int, int], cell: Cell | None) -> tuple[slice, str]:
    """Return the tokens whose attention is shown, and a name for them."""
    if isinstance(tokens, Steps):
        return slice(None), "the outputs"
    numbers = tokens.of_cells(shape)[tokens.query_frame]
    if cell:
        return slice(numbers[cell], numbers[cell] + 1), POINT
    if tokens.cls:
        return slice(1), "the CLS token"
    first, stop = numbers.min(), numbers.max() + 1
    return slice(first, stop, thinned_queries(stop - first).step), "all patches"


def _tiles_at(tiling: Tiling, cell: Cell) -> Iterator[tuple[np.ndarray, Cell]]:
    """Yield the corner of each tile that holds the cell, and the cell's row and column in that tile."""
    for corner in tiling.cover():
        row, column = cell[0] - corner[0], (cell[1] - corner[1]) % tiling.grid[1]
        if 0 <= row < tiling.shape[0] and column < tiling.shape[1]:
            yield corner, (row, column)


def _run_tile(sample: WindowSample, tiling: Tiling, corner: np.ndarray) -> None:
    """Run the model on the tile at this corner of each window."""
    for chosen in sample.groups(MAX_SAMPLES):
        batch = sample.read(sample.windows[chosen])
        if tiling.shape != tiling.grid:
            names = "past", "future", "statics", *batch.streams
            cut = {name: batch.by_name()[name][..., *tiling.cells(corner)] for name in names}
            batch = batch.replace(corner=torch.from_numpy(corner).expand(len(batch.site), 2), **cut)
        sample.forecast(batch)


def sequence_attention(sample: WindowSample, layers: Layers, tokens: dict[str, Tokens]) -> xr.Dataset:
    """Return each stack's weights by query and key and, where its tokens give the outputs, by lag."""
    info, window = sample.task.info, sample.windows.spec
    lengths = sample.windows.end - sample.windows.first
    sample = sample[lengths == lengths.max()]
    targets = info.roles.targets if getattr(first_copy(sample.task.network), "independent", False) else None

    def run() -> None:
        for chosen in sample.groups(max(1, BATCH_WEIGHTS // window.length**2)):
            sample.forecast(sample.read(sample.windows[chosen]))

    datasets = []
    for group, weights in mean_weights(layers, run, {}, len(targets) if targets else 1).items():
        queries, keys = tokens.get(group.stack), tokens.get(group.source)
        if isinstance(queries, Steps) and isinstance(keys, Steps):
            datasets.append(_timed(group, weights, queries, keys, Timeline(window, info.time_axis, lengths.max())))
        else:
            datasets.append(_numbered(group, weights))
    profiles = [dataset[[name]] for dataset in datasets for name in dataset if "lag" in dataset[name].dims]
    merged = xr.merge([dataset.drop_dims("lag", errors="ignore") for dataset in datasets], compat="override")
    merged = merged.assign(xr.merge(profiles, join="outer", fill_value=0.0, compat="override"))
    if not merged:
        return merged
    return merged.assign_coords(target=list(targets)) if targets else merged.squeeze("target")


def _variable(group: AttentionGroup, values: np.ndarray, *dims: str) -> xr.Variable:
    return xr.Variable(("target", "layer", "head", *dims), values, {"long_name": group.title, "units": "1"})


def _numbered(group: AttentionGroup, weights: np.ndarray) -> xr.Dataset:
    """Label the weights with the tokens' numbers, for a network whose tokens have no known time."""
    query, key = f"{group.name}_query", f"{group.name}_key"
    dataset = xr.Dataset({group.name: _variable(group, weights, query, key)})
    numbers = {name: np.arange(dataset.sizes[name], dtype=np.int32) for name in (query, key)}
    if not group.cross:
        numbers[query] = numbers[key][thinned_queries(len(numbers[key]))]
    return dataset.assign_coords({name: (name, values, {"long_name": "token"}) for name, values in numbers.items()})


def _timed(group: AttentionGroup, weights: np.ndarray, queries: Steps, keys: Steps, timeline: Timeline) -> xr.Dataset:
    """Label the weights with the tokens' times, and average those of the outputs' tokens by lag."""
    query, key = f"{group.stack}_query", f"{group.source}_key"
    query_steps = queries.last[thinned_queries(len(queries.last))]
    weights = weights[..., timeline.kept(query_steps), :][..., timeline.kept(keys.last)]
    query_steps, key_steps = query_steps[timeline.kept(query_steps)], keys.last[timeline.kept(keys.last)]
    coords = timeline.coordinates(query, query_steps, queries.patch) | timeline.coordinates(key, key_steps, keys.patch)
    dataset = xr.Dataset({group.name: _variable(group, weights, query, key)}, coords)
    if (outputs := query_steps >= timeline.window.past).any():
        lags = query_steps[outputs, None] - key_steps
        distinct = np.unique(lags)
        profile = np.zeros((*weights.shape[:3], len(distinct)), weights.dtype)
        for output, places in zip(np.flatnonzero(outputs), np.searchsorted(distinct, lags), strict=True):
            profile[..., places] += weights[..., output, :] / outputs.sum()
        used = (distinct >= 0) | profile.any(axis=(0, 1, 2))
        dataset[f"{group.name}_by_lag"] = _variable(group, profile[..., used], "lag")
        meaning = "time from the key to the output's token"
        dataset["lag"] = durations("lag", distinct[used], timeline.time_axis, long_name=meaning)
    return dataset
