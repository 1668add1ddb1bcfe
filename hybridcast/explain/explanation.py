"""Explaining a trained model on some of its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import cast

import numpy as np
import xarray as xr
from torch import nn

from hybridcast.core.domain import Domain
from hybridcast.core.errors import UserError
from hybridcast.core.grid import Grid, find_cell
from hybridcast.core.settings import DataSettings
from hybridcast.data.store import ArrayStore
from hybridcast.explain.importance import REPEATS, importance, runs_per_window
from hybridcast.explain.map_attention import map_attention
from hybridcast.explain.parameters import parameters
from hybridcast.explain.sample import Sample, affordable, candidates
from hybridcast.explain.sequence_attention import sequence_attention
from hybridcast.explain.shuffling import inputs_of
from hybridcast.explain.tokens import Patches, tokens_of
from hybridcast.inference.assembly import file_attributes
from hybridcast.inference.attention_hooks import attention_layers
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.io.maps.restore import restore_layout
from hybridcast.tasks.hybrid.parameters import Group
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.window import WindowTask

TITLE = "Explanation"
# Mean weights settle long before mean errors do, so attention takes every so-many-th window.
ATTENTION_SHARE, LEAST_FOR_ATTENTION = 8, 32


def refuse_several(checkpoints: int) -> None:
    if checkpoints > 1:
        raise UserError(
            f"explain takes one checkpoint, and checkpoint= names {checkpoints}. Each has its own layers, heads and "
            "parameters, which can't be averaged. Explain them one at a time."
        )


@dataclass(frozen=True)
class Request:
    """What the user asked for, checked before any data is read."""

    cell: tuple[int, int] | None
    windows: int | None
    start_hours: list[int] | None

    @classmethod
    def of(cls, task: WindowTask, at: Sequence[float] | None, windows: int | None, data: DataSettings) -> "Request":
        refuse_several(len(task.parts) if isinstance(task, MultiModelEnsemble) else 1)
        domain = task.info.source.domain
        if not isinstance(domain, Grid) and at is not None:
            raise UserError(f"at chooses a point on a map, and this model takes {domain.noun}. Leave it out.")
        if windows is not None and not (isinstance(windows, Integral) and windows > 0):
            raise UserError(f"windows={windows} must be a whole number, 1 or more.")
        # A series that comes from maps lies at no point of them.
        cell = find_cell(domain, at) if isinstance(domain, Grid) and (task.info.domain.dims or at is not None) else None
        return cls(cell, windows, data.start_hours)


@dataclass(frozen=True)
class Explanation:
    """Attention on maps is still on the model's own (y, x), which `tidy` knows the files' layout of."""

    importance: xr.Dataset
    attention: xr.Dataset
    parameters: xr.Dataset
    attributes: dict[str, str | int]
    domain: Domain
    cell: tuple[int, int] | None
    tidy: xr.Dataset

    def datasets(self) -> dict[str, xr.Dataset]:
        """Those that this model has."""
        attention = restore_layout(self.attention, self.tidy) if "y" in self.attention.dims else self.attention
        named = {"importance": self.importance, "attention": attention, "parameters": self.parameters}
        return {name: dataset.assign_attrs(self.attributes) for name, dataset in named.items() if dataset}


def explain(
    task: WindowTask, store: ArrayStore, tidy: xr.Dataset, rows: np.ndarray, what: str, request: Request
) -> Explanation:
    """`rows` are the steps whose outputs are explained, and `what` is the key that chose them."""
    index, inputs = store.index, inputs_of(task.eval())
    among = candidates(task, store, rows, request.start_hours, what)
    count = request.windows or affordable(task, store, among, runs_per_window(inputs, bool(index.domain.dims)))
    sample = Sample.of(task, store, among, count)
    times = index.times[among.begin].min(), index.times[among.end - 1].max()
    leads = range(1, among.spec.horizon + 1)
    attributes = {
        "period": " to ".join(map(index.time_axis.format, times)),
        "leads": " to ".join(map(index.time_axis.span, sorted({*leads[:1], *leads[-1:]}))),
        "windows": count,
        "available_windows": len(among),
        "repeats": REPEATS,
    }
    return Explanation(
        importance(sample, inputs),
        _attention(sample, request.cell),
        parameters(task, store, rows) if isinstance(task, HybridTask) else xr.Dataset(),
        file_attributes(task, index.synthetic, TITLE) | attributes,  # type: ignore[arg-type]
        task.info.source.domain,
        request.cell,
        tidy,
    )


def _attention(sample: Sample, cell: tuple[int, int] | None) -> xr.Dataset:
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
