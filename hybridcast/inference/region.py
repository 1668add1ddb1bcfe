"""Scoring a model of maps on a part of its grid."""

from typing import Any

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.grid import Grid
from hybridcast.core.settings import DataSettings
from hybridcast.inference.reading import reader
from hybridcast.tasks.model import Model


def scored_region(task: Model, data: Any, settings: DataSettings) -> tuple[DataSettings, np.ndarray | None]:
    """Return how to read the model's whole grid, and which of its (y, x) cells `data.region` holds.

    The cells are None where the region is that of training, or cuts the model's own grid out of a larger one.
    """
    grid, trained = task.info.domain, task.settings.data.options.get("region")
    if not isinstance(grid, Grid) or settings.options.get("region") == trained:
        return settings, None
    maps = reader(data, settings, maps=True)(task.info.roles.targets)
    if "area" not in maps.coords or grid.matches(part := Grid.of(maps)):
        return settings, None
    if (block := grid.find(part)) is None:
        raise UserError(f"data.region gives {part}, which is no part of the model's grid of {grid}.")
    cells = np.zeros(grid.shape, bool)
    cells[np.ix_(*block)] = True
    return settings.model_copy(update={"region": trained}), cells
