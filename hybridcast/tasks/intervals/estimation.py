"""Giving a trained hybrid the intervals of its global parameters, where that is cheap or asked for."""

import logging
import math

import numpy as np
import torch

from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.tasks.base import Task, without_tf32
from hybridcast.tasks.hybrid.parameters import Interval, Parameters
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.intervals.effects import own_effects
from hybridcast.tasks.intervals.jackknife import Fit, fit_with_blocks
from hybridcast.tasks.intervals.misfits import Misfit, SeriesMisfit, TableMisfit
from hybridcast.tasks.tables.hybrid import TableHybridTask

log = logging.getLogger(__name__)
# Intervals take about PASSES passes over the training split. However small its batch, a step of training takes about
# as long as a pass over LEAST_STEP_SIZE time steps or rows.
PASSES, LEAST_STEP_SIZE = 60, 8192
# A parameter can't be told apart from the others if its estimate has this multiple correlation with theirs, or from
# the networks if they leave less than this share of its effect.
MOST_CORRELATION, LEAST_BEYOND_NETWORKS = 0.95, 0.01
# If less than this share of a parameter's effect is its own, the parameter may lie anywhere within its bounds.
LEAST_BEYOND_ALL = 1e-4


def add_intervals(task: Task, datamodule: DataModule, steps: int) -> bool:
    """Estimate the intervals after `steps` steps of training, and tell whether the task has any to store."""
    wanted = datamodule.settings.physics.intervals
    if not wanted or not isinstance(task, HybridTask | TableHybridTask) or not task.network.global_names:
        return False
    if wanted == "auto" and _cost_in_steps(datamodule) > steps:
        log.info("The parameters' intervals would take longer than training did. physics.intervals=true gives them.")
        return False
    # cuDNN's LSTMs have no gradient in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False), without_tf32():
        task.eval()
        training, validation = (_misfit(task, datamodule, split) for split in ("train", "val"))
        effects = own_effects(training, task.network)
        # A network that has learned the training split's noise leaves errors there that are too small.
        overfit = float(validation.errors().square().mean() / training.errors().square().mean())
    if not np.isfinite(effects.errors).all() or not np.isfinite(effects.derivatives).all():
        log.warning("The parameters get no intervals, since the process model isn't finite right beside their values.")
        return False
    widening = math.sqrt(overfit) if 1 < overfit < math.inf else 1.0
    fit = fit_with_blocks(effects, training.blocks)
    fit = fit._replace(standard_error=widening * fit.standard_error, margin=widening * fit.margin)
    names = task.network.global_names
    task.network.intervals = {name: _interval(task.network, fit, position) for position, name in enumerate(names)}
    return True


def _cost_in_steps(datamodule: DataModule) -> float:
    if isinstance(datamodule, WindowDataModule):
        window = datamodule.info.window
        size = datamodule.training_steps() * (1 if window.horizon else window.length / window.future)
        batch = datamodule.batch_size * window.length
    else:
        size, batch = len(datamodule.batches("train")), datamodule.batch_size
    return PASSES * max(1, size / max(batch, LEAST_STEP_SIZE))


def _misfit(task: HybridTask | TableHybridTask, datamodule: DataModule, split: str) -> Misfit:
    if isinstance(task, HybridTask):
        assert isinstance(datamodule, WindowDataModule)
        return SeriesMisfit(task, datamodule, split)
    assert isinstance(datamodule, TableDataModule)
    return TableMisfit(task, datamodule, split)


def _interval(network: Parameters, fit: Fit, position: int) -> Interval:
    """Return an interval that covers the trained value and the best one, which training may not have reached."""
    name = network.global_names[position]
    chosen, value = network.chosen[name], network.constants()[name].item()
    shift, margin, standard_error = (float(each[position]) for each in (fit.shift, fit.margin, fit.standard_error))
    if fit.beyond_all[position] < LEAST_BEYOND_ALL:
        margin = standard_error = math.inf
    lower, upper = value + min(shift, 0) - margin, value + max(shift, 0) + margin
    rivals = _confounded_with(network, fit, position)
    return Interval(value, max(lower, chosen.lower), min(upper, chosen.upper), standard_error, rivals)


def _confounded_with(network: Parameters, fit: Fit, position: int) -> tuple[str, ...]:
    """Name the parameters that can make up for a change of this one. One that has no effect has none."""
    if fit.beyond_networks[position] < LEAST_BEYOND_NETWORKS:
        return tuple(network.predicted_names) if fit.has_effect[position] else ()
    if fit.beyond_all[position] > (1 - MOST_CORRELATION**2) * fit.beyond_networks[position]:
        return ()
    strengths = np.abs(fit.correlations[position])
    strengths[position] = 0
    return tuple(np.array(network.global_names)[strengths >= 0.9 * strengths.max()].tolist())
