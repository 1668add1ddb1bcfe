"""The LightningModules, one for each kind of job. To change how one trains, name a subclass of it as `task.kind`."""

from hybridcast.tasks.base import Task
from hybridcast.tasks.emulation import EmulationTask
from hybridcast.tasks.gaps.task import GapFillingTask
from hybridcast.tasks.hybrid.forecast import HybridForecastTask
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.maps import HorizonTask, SameTimeTask
from hybridcast.tasks.points import PointRolloutTask, PointSameTimeTask
from hybridcast.tasks.postprocessing.maps import MapPostProcessingTask, SequencePostProcessingTask
from hybridcast.tasks.postprocessing.sites import SitePostProcessingTask
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.samples import DocumentClassificationTask, ImageClassificationTask, TranslationTask
from hybridcast.tasks.series import MapsToSeriesTask, SeriesTask

__all__ = [
    "DocumentClassificationTask",
    "EmulationTask",
    "GapFillingTask",
    "HorizonTask",
    "HybridForecastTask",
    "HybridTask",
    "ImageClassificationTask",
    "MapPostProcessingTask",
    "MapsToSeriesTask",
    "PointRolloutTask",
    "PointSameTimeTask",
    "RolloutTask",
    "SameTimeTask",
    "SequencePostProcessingTask",
    "SeriesTask",
    "SitePostProcessingTask",
    "Task",
    "TranslationTask",
]
