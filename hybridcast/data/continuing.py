"""The lead-in of a scenario: copies of the last steps of the run that it goes on from, which windows look into."""

from collections.abc import Sequence

import numpy as np

from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.trajectories import Trajectory

# A store serves any window, so this is fixed. A longer history only loses a scenario's first windows.
LEAD_IN_STEPS = 64


class LeadIns:
    """The `times` of each site's rows in a store, with any lead-in, given those of its own steps.

    `sources` has, for each trajectory with a lead-in, the position of its parent and the first step that is copied.
    """

    def __init__(self, trajectories: Sequence[Trajectory], own: Sequence[np.ndarray], time_axis: TimeAxis) -> None:
        positions = {each.label: position for position, each in enumerate(trajectories)}
        self.own, self.times = own, list(own)
        self.sources: dict[int, tuple[int, int]] = {}
        for child, trajectory in enumerate(trajectories):
            parent = positions.get(trajectory.parent) if trajectory.parent else None
            if parent is None or not (len(own[parent]) and len(own[child])):
                continue
            last, following = time_axis.ordinals(np.array([own[parent][-1], own[child][0]]))
            if following - last == time_axis.stride:
                first = max(0, len(own[parent]) - LEAD_IN_STEPS)
                self.sources[child] = parent, first
                self.times[child] = np.concatenate([own[parent][first:], own[child]])

    @property
    def originals(self) -> np.ndarray | None:
        """Return the row that each row of the store is a copy of, or −1. Without copies, there is no such array."""
        if not self.sources:
            return None
        edges = np.cumsum([0, *map(len, self.times)])
        originals = np.full(edges[-1], -1)
        for child, (parent, first) in self.sources.items():
            count = len(self.own[parent]) - first
            originals[edges[child] : edges[child] + count] = np.arange(edges[parent + 1] - count, edges[parent + 1])
        return originals
