"""The settings of a blend's networks, and refusing what can't be blended."""

from typing import Any

from hybridcast.core.differences import with_differences
from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import HYBRID, ModelSettings, Settings
from hybridcast.data.info import DatasetInfo
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.models.layouts import MapLayout, SeriesLayout
from hybridcast.tasks.networks import COMMON_KEYS, USAGES, NetworkFactory

NO_TRAINER = (
    "model=auto trains several networks in turn, which one Trainer can't do. Use hybridcast.train, or choose a network."
)
# All networks take the same batches, so their presets may differ in no other `data.*` keys.
OWN_DATA_KEYS = {"batch_size", "identify_sites"}


def check_blend(settings: Settings) -> None:
    """Refuse, before any data is read, the settings that suit a single network only."""
    if source := SAMPLE_SOURCES.get(settings.data.source):
        raise UserError(f"model=auto is for sites and maps. For this data, use model={source.model}.")
    if settings.data.series:
        raise UserError("model=auto blends no series that are predicted from maps. Use model=vit_scalar.")
    if settings.physics.kind:
        raise UserError(f"physics={settings.physics.kind} is for hybrid models. Use model=hybrid.")
    if settings.model.members > 1:
        raise UserError(
            "model=auto makes no ensemble. For uncertainty at sites, give loss.kind=quantile. For model.members, "
            "choose a network, such as model=seq2seq or model=vit."
        )
    if not isinstance(settings.model.options.get("networks"), dict):  # Only the train command composes them.
        raise UserError(NO_TRAINER)
    single = {"init_from": settings.init_from, "freeze": settings.freeze, "task.kind": settings.task.kind}
    for key, value in single.items():
        if value:
            raise UserError(f"{key} is for a single network, and model=auto has several. Choose one, as in model=lstm.")


def network_settings(settings: Settings) -> dict[str, Settings]:
    """Return each network's whole settings, which are the run's with the differences in `model.networks`."""
    shared = settings.model_copy(update={"rivals": []})
    return {name: with_differences(shared, own) for name, own in settings.model.options["networks"].items()}


def with_suitable_networks(settings: Settings, info: DatasetInfo) -> Settings:
    """Keep the networks that take this data, and give each only those of the run's `model.*` keys that it knows."""
    layout = MapLayout if info.domain.dims else SeriesLayout
    shared = settings.model.options.keys() - {"networks"}
    unknown, suitable = set(shared), {}
    for name, own in settings.model.options["networks"].items():
        kind = own["model"]["kind"]
        if kind == HYBRID or not (factory := NetworkFactory(ModelSettings(kind=kind))).takes(layout):
            continue
        if fixed := sorted(own.get("data", {}).keys() - OWN_DATA_KEYS):
            raise UserError(f"model={name} sets data.{fixed[0]}, which all networks share. Set it in the command.")
        foreign = shared.difference(COMMON_KEYS, *(signature.keys for signature in factory.signatures))
        unknown &= foreign
        suitable[name] = own | {"model": {key: value for key, value in own["model"].items() if key not in foreign}}
    if not suitable:
        listed = listing(settings.model.options["networks"])
        raise UserError(f"None of model.networks ({listed}) can be blended on {USAGES[layout].data}. Leave it out.")
    if unknown:
        raise UserError(f"There is no key model.{min(unknown)} in {listing(suitable)}.")
    return replace_networks(settings, suitable)


def replace_networks(settings: Settings, networks: dict[str, dict[str, Any]]) -> Settings:
    """Return the settings with other `model.networks`."""
    return settings.model_copy(update={"model": settings.model.model_copy(update={"networks": networks})})
