"""Refusing the settings that don't go with `data.gaps`, and the sizes that follow from the data."""

import logging

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import AUTO, HYBRID, RIVAL_NAMES, Settings
from hybridcast.core.split_settings import SplitSettings
from hybridcast.data.info import DatasetInfo
from hybridcast.models.layouts import SeriesLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.summaries.sizing import with_sizes

log = logging.getLogger(__name__)
WIDTH, COPIES, BATCH_SIZE = 48, 2, 32
# A run takes this many steps for the square root of the number of measured steps in training.
STEPS_PER_ROOT, MIN_STEPS, MAX_STEPS = 7, 300, 4000


def check_gap_filling(settings: Settings) -> None:
    """Refuse, before any data is read, what gap-filling can't do. Say so if it has no use for a split's keys."""
    model, split = settings.model, settings.data.split
    if model.kind in (AUTO, *RIVAL_NAMES):
        raise UserError(
            f"With data.gaps, a network is blended with trees in any case, so there is no model={model.kind}. "
            "Give model=encoder. Plain trees are scored beside it."
        )
    if model.kind == HYBRID or not NetworkFactory(model).takes(SeriesLayout):
        raise UserError(f"data.gaps needs a network for series, and model={model.kind} is none. Give model=encoder.")
    if model.members > 1 or settings.loss.kind == "quantile":
        key = "model.members" if model.members > 1 else "loss.kind=quantile"
        raise UserError(f"With data.gaps, every fill has its quantiles, which validation calibrates. Leave {key} out.")
    if any(settings.data.anomalies.values()):
        raise UserError("With data.gaps, the measured values around a gap give its level. Leave data.anomalies out.")
    if split.folds:
        raise UserError(
            "data.gaps is scored on artificial gaps throughout each site's record, and has no folds. Leave "
            "data.split.folds out. To try other sites, give them to evaluate as data.path."
        )
    plain = SplitSettings(refit=split.refit)
    if unused := [f"data.split.{key}" for key, value in split if value != getattr(plain, key)]:
        log.warning(f"data.gaps holds out artificial gaps throughout the record, and ignores {listing(unused)}.")


def sized_for_gaps(settings: Settings, info: DatasetInfo, observations: int) -> Settings:
    """Fill in the keys that are null, for a training split with `observations` measured steps."""
    multiple = 2 * (settings.model.options.get("heads") or 1)
    model = {"gated": False, "width": -(-WIDTH // multiple) * multiple, "copies": COPIES, "patch": 1}
    data = {"batch_size": BATCH_SIZE, "identify_sites": info.validates_on_training_sites}
    steps = int(np.clip(round(STEPS_PER_ROOT * observations**0.5, -1), MIN_STEPS, MAX_STEPS))
    return with_sizes(settings, model, data, steps)
