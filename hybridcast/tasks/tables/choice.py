"""Choosing the task for a table, refusing settings that suit none, and the sizes that follow from the rows."""

import logging
from typing import Any

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import AUTO, HYBRID, LIMITS, PROCESS_BY_SITE, RIVAL_NAMES, ModelSettings, Settings
from hybridcast.data.tables.columns import with_table_roles
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.data.tables.source import table_source
from hybridcast.models.layouts import TableLayout
from hybridcast.tasks.hybrid.parameters import network_factory
from hybridcast.tasks.losses import check_losses, with_chosen_loss
from hybridcast.tasks.optimizers import check_optimizer
from hybridcast.tasks.tables.hybrid import TableHybridTask, check_timeless, completed_for_table
from hybridcast.tasks.tables.task import TableBlendTask, TableNetworkTask, TableRivalTask, TableTask

log = logging.getLogger(__name__)
BY_KIND: dict[str, type[TableTask]] = {HYBRID: TableHybridTask, AUTO: TableBlendTask}
BY_KIND |= dict.fromkeys(RIVAL_NAMES, TableRivalTask)
# USUAL_ROWS training rows get USUAL_STEPS steps, and the steps grow with the cube root of the rows.
USUAL_ROWS, USUAL_STEPS, LEAST_STEPS = 400, 400, 200
# A perceptron's sizes, by the least number of rows. Averaging several copies steadies the fit of a small table.
SIZES = {0: {"width": 48, "copies": 8}, 5_000: {"width": 96, "copies": 4}, 50_000: {"width": 128, "copies": 2}}


def table_task(settings: Settings) -> type[TableTask]:
    return BY_KIND.get(settings.model.kind, TableNetworkTask)


def check_table_model(settings: Settings) -> None:
    """Refuse, before the table is read, the settings that no model of a table can follow."""
    model, data = settings.model, f"data={settings.data.source}"
    unavailable = {
        "model.members": model.members > 1,
        "model.summaries": model.summaries,
        "model.networks": model.options.get("networks") not in (None, ["mlp"]),
        "loss.kind=quantile": settings.loss.kind == "quantile",
        "init_from": settings.init_from,
        "data.names": settings.data.names,
    }
    if given := [key for key, is_given in unavailable.items() if is_given]:
        raise UserError(f"{listing(given)} can't be used to train on {data}. Leave it out.")
    check_losses(settings)
    if model.kind == HYBRID:
        network_factory(model, TableLayout)
        check_timeless(settings.physics)
    elif settings.physics.kind:
        raise UserError(f"physics={settings.physics.kind} is for hybrid models. Add model=hybrid.")
    elif issubclass(kind := table_task(settings), TableNetworkTask):
        kind.factory(model).require(TableLayout)
    elif ignored := [f"model.{key}" for key in model.options] + [f"trainer.{key}" for key in _limits(settings)]:
        log.warning(f"model={model.kind} takes no steps, and chooses its own settings. It ignores {listing(ignored)}.")


def _limits(settings: Settings) -> list[str]:
    return [key for key in LIMITS if settings.trainer.get(key) is not None]


def _sized(model: ModelSettings, rows: int) -> ModelSettings:
    sizes = SIZES[max(least for least in SIZES if rows >= least)]
    return model.model_copy(update={key: size for key, size in sizes.items() if model.options.get(key) is None})


def sized_for_rows(settings: Settings, rows: int) -> Settings:
    """Fill in the steps and the perceptron's sizes that are null, for this number of training `rows`."""
    model, update = settings.model, dict[str, Any]()
    if model.kind in RIVAL_NAMES:
        return settings
    if not _limits(settings):
        steps = max(LEAST_STEPS, int(np.round(USUAL_STEPS * (rows / USUAL_ROWS) ** (1 / 3), -1)))
        update["trainer"] = settings.trainer | {"max_steps": steps}
    if model.kind in ("mlp", AUTO):
        update["model"] = _sized(model, rows)
    elif model.kind == HYBRID and (network := ModelSettings(**model.options["network"])).kind == "mlp":
        sized = {"dropout": 0.0} | _sized(network, rows).model_dump(exclude={"members", "summaries"})
        update["model"] = model.model_copy(update={"network": sized})
    return settings.model_copy(update=update)


def read_table_data(settings: Settings) -> TableDataModule:
    """Read and split a table, and write into the settings all that follows from it."""
    check_optimizer(settings.optimizer, settings.scheduler)
    check_table_model(settings)
    source = table_source(settings.data)
    table, rivals = source.read(), [name for name in settings.rivals if name != PROCESS_BY_SITE]
    settings = with_chosen_loss(settings, post_processes=False).model_copy(
        update={"data": source.data, "rivals": rivals}
    )
    if settings.model.kind == HYBRID:
        settings = completed_for_table(settings, table)
    else:
        settings = settings.model_copy(update={"data": with_table_roles(table, source)})
    datamodule = TableDataModule(settings, table)
    datamodule.settings = sized_for_rows(settings, datamodule.info.sizes["train"])
    return datamodule
