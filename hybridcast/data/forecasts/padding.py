"""Giving sites a row for every step, so that a forecast can be post-processed whatever observations are missing."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hybridcast.core.serialization import to_plain
from hybridcast.data.forecasts.leads import ticks
from hybridcast.data.store import INDEX, VALUES, ArrayStore


def write_padded(store: ArrayStore, before: int, until: int, folder: Path) -> None:
    """Write the store with empty rows in its gaps, so many `before` each site's first, and up to the time `until`."""
    index, axis = store.index, store.index.time_axis
    numbers, last = ticks(axis, index.times), int(ticks(axis, np.array([until]))[0])
    times, counts = [], np.zeros(len(index.sites), int)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / VALUES).open("wb") as file:
        for site, rows in enumerate(index.site_rows()):
            if rows.start == rows.stop:
                continue
            positions = numbers[rows] - numbers[rows.start] + before
            counts[site] = max(positions[-1], last - numbers[rows.start] + before) + 1
            own = axis.advance(index.times[rows.start, None], np.arange(counts[site]) - before)
            values = np.full((counts[site], store.as_read.shape[1]), np.nan, np.float32)
            own[positions], values[positions] = index.times[rows], store.as_read[rows]
            file.write(values.data)
            times.append(own)
    site_of = np.repeat(np.arange(len(counts)), counts)
    padded = replace(index, times=np.concatenate(times), site_of=site_of, present=np.ones(len(site_of), bool))
    torch.save(to_plain(padded), folder / INDEX)
