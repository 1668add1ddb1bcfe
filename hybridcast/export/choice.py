"""Choosing the graph of a trained model, and refusing the models that have none."""

from typing import Any

from hybridcast.core.errors import UserError
from hybridcast.export.graph import Graph
from hybridcast.export.records import RecordGraph
from hybridcast.export.samples import ImageGraph, TableGraph
from hybridcast.export.windows import RolloutGraph, WindowGraph
from hybridcast.tasks.base import Task
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.gaps.task import GapFillingTask
from hybridcast.tasks.hybrid.forecast import HybridForecastTask
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.rivals.maps.pattern_scaling import PatternScaling
from hybridcast.tasks.rivals.postprocessing import EmosRival
from hybridcast.tasks.rivals.task import RivalTask
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.samples import ImageClassificationTask, SampleTask
from hybridcast.tasks.tables.task import TableBlendTask, TableRivalTask, TableTask
from hybridcast.tasks.window import WindowTask

INSTEAD = "Run it with hybridcast predict"
# These are `model=linear` in post-processing and in emulation.
TRACED_RIVALS = (EmosRival, PatternScaling)


def graph_of(task: Task) -> Graph:
    if reason := _obstacle(task):
        raise UserError(f"This model can't be exported. {reason}")
    if isinstance(task, ImageClassificationTask):
        return ImageGraph(task)
    if isinstance(task, TableTask):
        return TableGraph(task)
    # Inputs that are known only for the past can't be fed back, so such a model takes a single step.
    if isinstance(task, RolloutTask) and not task.info.roles.inputs:
        return RolloutGraph(task)
    if isinstance(task, HybridTask) and task.has_states:
        return RecordGraph(task)
    assert isinstance(task, WindowTask)
    return WindowGraph(task)


def _obstacle(task: Any) -> str:
    """Say what keeps a model from being exported, and what to do instead, or return nothing."""
    other = "model=mlp" if isinstance(task, TableTask) else "a network, such as model=lstm or model=vit"
    if isinstance(task, SampleTask) and not isinstance(task, ImageClassificationTask):
        return f"A model of text needs its tokenizer, which is no part of a graph of tensors. {INSTEAD}."
    if isinstance(task, GapFillingTask) or task.settings.data.gaps:
        return f"Gap-filling fits regressions to the whole record that it is given, and also uses trees. {INSTEAD}."
    if isinstance(task, BlendTask | TableBlendTask):
        return f"model=auto blends networks with trees and other parts that run in NumPy. {INSTEAD}, or train {other}."
    if isinstance(task, TableRivalTask) or (isinstance(task, RivalTask) and task.kind not in TRACED_RIVALS):
        return f"model={task.settings.model.kind} is computed outside torch's graphs. {INSTEAD}, or train {other}."
    if isinstance(task, HybridForecastTask):
        return f"A hybrid's forecast branches off from stores that run through the whole record. {INSTEAD}."
    if isinstance(task, HybridTask) and task.has_states and not all(each.is_stepwise for each in task.network.groups):
        return (
            "Its stores run through a record of any length, and its network takes windows of a fixed length. "
            f"{INSTEAD}, or train with model.network.kind=mlp."
        )
    if not isinstance(task, WindowTask | TableTask | SampleTask):
        return f"Its task is none of maps, sites, tables or images. {INSTEAD}."
    return ""
