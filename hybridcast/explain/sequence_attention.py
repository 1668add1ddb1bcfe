"""Attention between the tokens of a sequence, on axes of time."""

import numpy as np
import xarray as xr

from hybridcast.data.windows import Windows
from hybridcast.explain.sample import Sample
from hybridcast.explain.time_axis import Timeline, durations
from hybridcast.explain.tokens import Steps, Tokens
from hybridcast.inference.attention_hooks import Layers, Part, mean_weights, thinned

BATCH_WEIGHTS = 2**21


def sequence_attention(sample: Sample, windows: Windows, layers: Layers, tokens: dict[str, Tokens]) -> xr.Dataset:
    """For each stack its weights by query and key and, where its tokens give the outputs, by lag."""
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
