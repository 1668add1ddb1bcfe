"""A stretch of each site's series, kept from the batches so that sites can be chosen for drawing by their scores."""

import numpy as np
import pandas as pd
from torch import Tensor

from hybridcast.core.time_axis import DAY
from hybridcast.evaluation.table import ScoredBatch
from hybridcast.report.subject import Subject

MOST_STEPS = 730
# Beyond so many values, only evenly spread sites are kept.
MOST_VALUES = 2**23


class Excerpts:
    """Of each site, the stretch in which most is observed: up to two years of days, or two weeks of shorter steps."""

    def __init__(self, subject: Subject, channels: int) -> None:
        index, time_axis = subject.index, subject.index.time_axis
        self.index, self.ticks = index, time_axis.ordinals(index.times) // time_axis.stride
        self.steps = MOST_STEPS if time_axis.duration >= DAY else min(MOST_STEPS, 14 * DAY // time_axis.duration)
        scored = np.unique(index.site_of[subject.windows.first])
        count = min(len(scored), max(3, MOST_VALUES // (self.steps * channels)))
        kept = scored[np.linspace(0, len(scored) - 1, count).round().astype(int)]
        self.sampled = count < len(scored)
        self.slots = np.full(len(index.sites), -1)
        self.slots[kept] = np.arange(count)
        self.first_rows = np.zeros(len(index.sites), int)
        site_rows = index.site_rows()
        for site in kept:
            rows = site_rows[site].start + np.flatnonzero(subject.scored[site_rows[site]])
            seen = np.r_[0, np.isfinite(subject.store.values[rows, : len(subject.drawn)]).sum(1).cumsum()]
            ends = np.searchsorted(self.ticks[rows], self.ticks[rows] + self.steps)
            self.first_rows[site] = rows[(seen[ends] - seen[:-1]).argmax()]
        self.values = np.full((count, self.steps, channels), np.nan, np.float32)

    def add(self, batch: ScoredBatch, values: Tensor, lead: int, channels: slice) -> None:
        """Keep (batch, time, channel) values at one lead or, for lead 0, at every step."""
        windows, steps = batch.windows, slice(lead - 1, lead) if lead else slice(None)
        rows, sites = batch.rows[:, steps], self.index.site_of[windows.first, None]
        places = self.ticks.take(rows, mode="clip") - self.ticks[self.first_rows[sites]]
        slots = np.broadcast_to(self.slots[sites], rows.shape)
        scored = (windows.begin[:, None] <= rows) & (rows < windows.end[:, None])
        kept = scored & (slots >= 0) & (places >= 0) & (places < self.steps)
        self.values[slots[kept], places[kept], channels] = values[:, steps].numpy()[kept]

    def ranked(self, scores: pd.Series) -> list[str]:
        """The kept sites among those scored, from the lowest score to the highest."""
        kept = {site for site, slot in zip(self.index.sites, self.slots, strict=True) if slot >= 0}
        return [site for site in scores.dropna().sort_values(kind="stable").index if site in kept]

    def of(self, site: str) -> tuple[np.ndarray, np.ndarray]:
        """The times, and the (time, channel) values."""
        position = self.index.sites.index(site)
        values = self.values[self.slots[position]]
        known = np.flatnonzero(np.isfinite(values).any(1))
        steps = np.arange(known[0], known[-1] + 1) if len(known) else np.arange(1)
        first = self.index.times[self.first_rows[position], None]
        return self.index.time_axis.advance(first, steps), values[steps]
