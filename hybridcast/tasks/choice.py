"""The task that suits the model and the data."""

from functools import cache

from hybridcast.data.description import Description
from hybridcast.data.roles import available
from hybridcast.data.sources import GRID, READERS, Source
from hybridcast.errors import UserError
from hybridcast.hybrid.parameters import network_blueprint
from hybridcast.hybrid.plan import completed
from hybridcast.models.layouts import MapLayout
from hybridcast.settings import HYBRID, Settings
from hybridcast.tasks.hybrid import MAPS_REFUSED, HybridTask
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import Blueprint
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.task import Task


def check_uncertainty(settings: Settings) -> None:
    members = settings.model.members
    if settings.loss.kind == "quantile":
        if settings.model.kind == HYBRID or Blueprint(settings.model).takes(MapLayout):
            raise UserError("loss.kind=quantile is for the series models. Here, model.members=N gives an ensemble.")
        if members > 1:
            raise UserError(f"model.members={members} and loss.kind=quantile both give uncertainty. Choose one.")
    if members > 1 and settings.ensemble.start and settings.early_stopping.patience:
        raise UserError(
            "early_stopping.patience could end an ensemble's training before the noise starts. Train without "
            "model.members first, and then with it, init_from=THAT_RUN and ensemble.start=0."
        )


def checked_model(settings: Settings) -> Settings:
    """Refuse what can be refused before the data is read, and spell out what a hybrid needs of it."""
    check_uncertainty(settings)
    if settings.model.kind != HYBRID:
        if settings.physics.kind:
            raise UserError(f"physics={settings.physics.kind} is for hybrid models. Add model=hybrid.")
        Blueprint(settings.model)
        return settings
    if READERS.get(settings.data.source) == GRID:
        raise UserError(MAPS_REFUSED)
    network_blueprint(settings.model)
    return completed(settings, cache(lambda: available(Source(settings.data).read(settings.data.targets or None))))


def build_task(description: Description, settings: Settings) -> Task:
    kind = HybridTask if settings.model.kind == HYBRID else MapTask if description.grid else SeriesTask
    return kind(description, settings)
