"""The task that suits the data."""

from hybridcast.data.description import Description
from hybridcast.settings import Settings
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.task import Task


def build_task(description: Description, settings: Settings) -> Task:
    return (MapTask if description.grid else SeriesTask)(description, settings)
