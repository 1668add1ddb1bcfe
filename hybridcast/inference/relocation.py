"""Running a model of points on other points than those of its training: fewer, more, or in another order."""

import copy
import logging
from dataclasses import replace
from typing import cast

import torch
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.points import POINTS, Points, places_of
from hybridcast.data.info import DatasetInfo
from hybridcast.data.point_transfer import PointTransfer
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.choice import build_task
from hybridcast.tasks.model import Model
from hybridcast.tasks.rivals.fitting import load_rival
from hybridcast.tasks.rivals.maps.points import PointRidge
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)

# A point is beyond the model's reach if it is more than this many spacings from every point of training.
REACH = 3.0


def on_points_of(model: Model, tidy: xr.Dataset) -> Model:
    """Return the model as it runs on the Dataset's points. A model of anything else is returned as it is."""
    trained = model.info.domain
    if not isinstance(trained, Points) or not tidy.data_vars:
        return model
    given = places_of(tidy) if POINTS in tidy.attrs else None
    if not isinstance(given, Points) or given.geographic != trained.geographic:
        raise UserError(f"This model takes {trained.noun} with positions like those of {trained}. Give such files.")
    if trained.matches(given):
        return model
    _note_other_points(trained, given)
    if not isinstance(model, MultiModelEnsemble):
        return _relocated(cast(WindowTask, model), given)
    pooled = copy.copy(model)
    pooled.models = [_relocated(cast(WindowTask, each), given) for each in model.models]
    pooled.info = replace(pooled.models[0].info, segments=model.info.segments)
    return pooled


def _note_other_points(trained: Points, given: Points) -> None:
    is_new, is_absent = trained.positions_of(given) < 0, given.positions_of(trained) < 0
    is_far = ~trained.covers(given.vectors, REACH)[1]
    if is_far.all():
        raise UserError(f"The model knows {trained}, and the data has {given}, none of them near. Train on these.")
    if is_absent.any():
        log.info(f"Of the {trained.extent()} of training, the data lacks {is_absent.sum():,}.")
    if is_new.any():
        log.warning(
            f"Training never saw {is_new.sum():,} of these {given.extent()}, whose normals are therefore those of "
            f"their neighbours: {given.listed(is_new)}."
        )
    if is_far.any():
        log.warning(f"Far from all {trained.noun} of training, and not to be relied on: {given.listed(is_far)}.")


def _relocated(task: WindowTask, given: Points) -> WindowTask:
    """Rebuild the task for the `given` points, keeping its weights and transferring its values for each point."""
    trained = cast(Points, task.info.domain)
    points = replace(given, trained=trained)
    transfer = PointTransfer(trained, points)

    def moved(info: DatasetInfo) -> DatasetInfo:
        return replace(transfer(info), domain=points)

    own_infos = {name: moved(info) for name, info in task.own_infos.items()} if isinstance(task, BlendTask) else {}
    with task.trust.granted():
        relocated = cast(WindowTask, build_task(moved(task.info), task.settings, own_infos))
    state, weights = task.state_dict(), dict(task.named_parameters())
    for name in state.keys() - weights.keys():
        state[name] = torch.from_numpy(transfer(state[name].cpu().numpy()))
    relocated.load_state_dict(state)
    for name, rival in task.rivals.items():
        arrays = rival.arrays_on(points) if isinstance(rival, PointRidge) else transfer(rival.arrays)
        relocated.rivals[name] = load_rival(name, relocated.info, task.settings, arrays)
    return relocated.to(task.device).eval()
