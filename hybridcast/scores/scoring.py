"""Scoring a model and its baselines on some windows."""

import logging

import numpy as np
import pandas as pd
import torch

from hybridcast.data.archive import Archive
from hybridcast.data.batches import batch_first
from hybridcast.data.windows import Windows
from hybridcast.errors import UserError
from hybridcast.scores.baselines import SeasonalRepeat, persistence, season_length
from hybridcast.scores.table import ScoreTable
from hybridcast.tasks.inference import forecasts, on_device
from hybridcast.tasks.task import Task

log = logging.getLogger(__name__)


def score(task: Task, archive: Archive, windows: Windows, split: str) -> pd.DataFrame:
    description, index = task.description, archive.index
    table = ScoreTable(description, index, windows.frame.future)
    season = season_length(index)
    seasonal = SeasonalRepeat(archive, season) if season else None
    stood_in = False
    for chosen, batch, forecast in forecasts(task, archive, windows, f"Scoring {split}"):
        times = index.clock.advance(index.times[chosen.first, None], np.arange(chosen.frame.past, chosen.frame.length))
        usual, unseen = description.climatology.at(batch.site.numpy(), index.clock.phases(times))
        stood_in |= unseen
        climatology = torch.from_numpy(usual)
        truth = batch_first(batch.truth).masked_fill(climatology.isnan(), torch.nan)
        if not (forecast.isfinite() | truth.isnan()).all():
            raise UserError(
                "The model's forecast is not finite. Check the data for fill values or other units; if it is sound, "
                "train again with a lower optimizer.lr."
            )
        with torch.no_grad():
            own = task.baselines(on_device(batch, task))
        candidates = {"model": forecast} | {name: values.cpu() for name, values in own.items()}
        if not windows.frame.simulates:
            candidates["persistence"] = persistence(batch, climatology)
            if seasonal:
                candidates["seasonal"] = seasonal(chosen, climatology)
        table.add(candidates | {"climatology": climatology}, truth, index.site_of[chosen.first])
    if stood_in:
        log.warning(f"Training never saw some seasons or sites of `{split}`: the training mean is their climatology.")
    return table.rows(split)
