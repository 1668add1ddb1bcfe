"""What a model is given, and giving it another window's values of one such thing instead."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.store import MAPS
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.window import WindowTask

CYCLES = ("time of day", "time of year")


class Input(NamedTuple):
    """`channels` says where it lies in each field or stream of a batch that has it."""

    name: str
    role: str
    channels: dict[str, int]

    @property
    def has_lags(self) -> bool:
        return not self.channels.keys().isdisjoint(("past", "future", MAPS))


def inputs_of(task: WindowTask) -> list[Input]:
    info = task.info
    roles = info.roles
    fields = {"past": info.window.known_past(roles), "future": info.window.known_ahead(roles), "statics": roles.statics}
    named = {"target": roles.state, "input": roles.inputs, "forcing": roles.forcings, "static": roles.statics}
    if MAPS in info.paired:  # Such a model sees the past in the maps alone.
        del fields["past"]
    found = [
        Input(name, role, channels)
        for role, names in named.items()
        for name in names
        if (channels := {field: held.index(name) for field, held in fields.items() if name in held})
    ]
    taken = {each.name for each in found}
    for stream, paired in info.paired.items():
        for channel, name in enumerate(paired.roles.varying):
            found.append(Input(f"{name} (map)" if name in taken else name, "map", {stream: channel}))
    # A process model may ask for the calendar itself.
    told = (True, True) if isinstance(task, HybridTask) else info.cycles
    found += [Input(name, "calendar", {"phases": k}) for k, name in enumerate(CYCLES) if told[k]]
    identifies = hasattr(task, "identity") and task.get_submodule("identity").count
    return [*found, Input("site id", "site", {"site": 0})] if identifies else found


def shuffled(batch: Batch, donor: Batch, given: Input, steps: Tensor, random: np.random.Generator) -> Batch | None:
    """The batch with the donor's values at the true ones of the (batch, time) `steps`; None if nothing would change.

    A static map is the same in every window, so its cells change places instead.
    """
    past, changes = batch_first(batch.past).shape[1], {}
    for field, channel in given.channels.items():
        own, lent = batch.by_name()[field], donor.by_name()[field]
        if field == "site":
            values = lent
        elif field == "phases":
            values = own.clone()
            values[..., channel] = lent[..., channel]
        elif field == "statics" and own.ndim > 3:
            values = own.clone()
            for cells in values[:, 0, channel]:
                held = cells.isfinite()
                cells[held] = cells[held][random.permutation(int(held.sum()))]
        else:
            values = own.clone()
            when = {"past": steps[:, :past], "future": steps[:, past:], MAPS: steps[:, : own.shape[1]]}
            where = when.get(field, slice(None))
            batch_first(values)[:, :, channel][where] = batch_first(lent)[:, :, channel][where]
        if not torch.allclose(values, own, rtol=0, atol=0, equal_nan=True):
            changes[field] = values
    return batch.replace(**changes) if changes else None
