"""The settings of a blend's networks, and refusing what can't be blended."""

import re
from collections.abc import Callable
from typing import Any

from torch import nn

from hybridcast.core.blend_keys import OWN_VARIABLES, RECIPE_DATA
from hybridcast.core.differences import differences, with_differences
from hybridcast.core.errors import UserError, listing, prefixed
from hybridcast.core.settings import HYBRID, ModelSettings, Settings
from hybridcast.core.terminal import quietly
from hybridcast.data.info import DatasetInfo
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.data.store import MAPS
from hybridcast.models.layouts import MapLayout, MapsToSeriesLayout, SeriesLayout
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes
from hybridcast.tasks.networks import COMMON_KEYS, USAGES, NetworkFactory

NO_TRAINER = (
    "model=auto trains several networks in turn, which one Trainer can't do. Use hybridcast.train, or choose a network."
)
# Each may differ between networks. A hybrid also fills in the targets, where the run leaves them to the files.
OWN_DATA_KEYS = {*RECIPE_DATA, *OWN_VARIABLES, "targets"}
OWN_MAP_KEYS = {"batch_size", "identify_sites"}
# The number is limited, because the weights are solved for every subset of the parts.
MAX_NETWORKS = 12


def check_blend(settings: Settings) -> None:
    """Refuse, before any data is read, the settings that suit a single network only."""
    if source := SAMPLE_SOURCES.get(settings.data.source):
        raise UserError(f"model=auto is for sites and maps. For this data, use model={source.model}.")
    if settings.model.members > 1:
        raise UserError(
            "model=auto makes no ensemble. For uncertainty at sites, give loss.kind=quantile. For model.members, "
            "choose a network, such as model=seq2seq or model=vit."
        )
    if not isinstance(settings.model.options.get("networks"), dict):  # Only the train command composes them.
        raise UserError(NO_TRAINER)
    _refuse_single(settings)
    networks = network_settings(settings)
    if len(networks) > MAX_NETWORKS:
        raise UserError(f"model.networks has {len(networks)} entries, and a blend takes {MAX_NETWORKS} at most.")
    if settings.physics.kind and all(each.model.kind != HYBRID for each in networks.values()):
        raise UserError(
            f"physics={settings.physics.kind} is for hybrid models. Use model=hybrid, or add hybrid to model.networks."
        )
    for name, own in networks.items():
        with prefixed(f"model.networks.{name}"):
            _check_network(name, own, settings)


def _refuse_single(settings: Settings) -> None:
    single = {"init_from": settings.init_from, "freeze": settings.freeze, "task.kind": settings.task.kind}
    for key, value in single.items():
        if value:
            raise UserError(f"{key} is for a single network, and model=auto has several. Choose one, as in model=lstm.")


def _check_network(name: str, own: Settings, blend: Settings) -> None:
    """Refuse a name that can't serve for a folder, a module and a forecast, and settings that can't be blended."""
    taken = {"model", *baseline_classes(WindowBaseline), *dir(nn.ModuleDict())}
    if not re.fullmatch(r"\w[\w-]*", name) or name in taken:
        raise UserError("that name is taken, or has other signs than letters, digits, _ and -. Choose another.")
    _refuse_single(own)
    if own.model.members > 1:
        raise UserError(f"model.members={own.model.members} makes an ensemble, which can't be blended. Set it to 1.")
    levels = [each.loss.quantiles if each.loss.kind == "quantile" else None for each in (own, blend)]
    if levels[0] != levels[1]:
        raise UserError("loss.kind=quantile and loss.quantiles hold for all networks or none. Set them for the run.")


def check_served(own: DatasetInfo, whole: DatasetInfo) -> None:
    """Refuse a network whose batches can't be cut from the blend's."""
    if own.roles.targets != whole.roles.targets:
        raise UserError(f"it predicts {listing(own.roles.targets)}, and all networks share data.targets. Name them.")
    for role in OWN_VARIABLES:
        held = whole.roles.drivers if whole.window.causal and role != "statics" else getattr(whole.roles, role)
        if lacking := [name for name in getattr(own.roles, role) if name not in held]:
            raise UserError(f"it needs {listing(lacking)}, which the run lacks. Add that to the run's data.{role}.")
    for name, anomaly in own.anomalies.variables.items():
        if anomaly.statistics.transform != whole.file_statistics[name].transform:
            raise UserError(f"with data.anomalies, all networks share data.transform.{name}. Set it for the run.")
    if own.window.past > whole.window.past:
        raise UserError(f"it has {own.window}, which sees further back than the run's {whole.window}. Raise those.")


def network_settings(settings: Settings) -> dict[str, Settings]:
    """Return each network's whole settings, which are the run's with the differences in `model.networks`."""
    shared = settings.model_copy(update={"rivals": []})
    networks = {name: with_differences(shared, own) for name, own in settings.model.options["networks"].items()}
    return {name: _with_own_categories(own, settings) for name, own in networks.items()}


def _with_own_categories(own: Settings, blend: Settings) -> Settings:
    """Leave out of `data.categories` those of the blend's statics that a network does without."""
    kept = [name for name in own.data.categories if name in own.data.statics or name not in blend.data.statics]
    return own.model_copy(update={"data": own.data.model_copy(update={"categories": kept})})


def with_statics_of_hybrids(settings: Settings, completed: Callable[[Settings], Settings]) -> Settings:
    """Add to the run the statics that its hybrids need by default, such as latitude. Other networks omit them."""
    networks, statics = network_settings(settings), list(settings.data.statics)
    for name, own in networks.items():
        if own.model.kind == HYBRID:
            with quietly(), prefixed(f"model.networks.{name}"):
                statics += [each for each in completed(own).data.statics if each not in (*own.data.statics, *statics)]
    if statics == settings.data.statics:
        return settings
    settings = settings.model_copy(update={"data": settings.data.model_copy(update={"statics": statics})})
    return replace_networks(settings, {name: differences(own, settings) for name, own in networks.items()})


def with_suitable_networks(settings: Settings, info: DatasetInfo) -> Settings:
    """Keep the networks that take this data, and give each only those of the run's `model.*` keys that it knows."""
    layout = MapsToSeriesLayout if MAPS in info.paired else MapLayout if info.domain.dims else SeriesLayout
    shared = settings.model.options.keys() - {"networks"}
    unknown, suitable = {key for key in shared if settings.model.options[key] is not None}, {}
    for name, own in settings.model.options["networks"].items():
        if (known := _model_keys(own["model"]["kind"], layout)) is None:
            continue
        if fixed := sorted(own.get("data", {}).keys() - (OWN_MAP_KEYS if info.source.domain.dims else OWN_DATA_KEYS)):
            raise UserError(
                f"model.networks.{name} sets data.{fixed[0]}, which all networks share. Set it for the run."
            )
        foreign = shared - known
        unknown &= foreign
        suitable[name] = own | {"model": {key: value for key, value in own["model"].items() if key not in foreign}}
    if not suitable:
        listed = listing(settings.model.options["networks"])
        raise UserError(f"None of model.networks ({listed}) can be blended on {USAGES[layout].data}. Leave it out.")
    if unknown:
        raise UserError(f"There is no key model.{min(unknown)} in {listing(suitable)}.")
    return replace_networks(settings, suitable)


def _model_keys(kind: str, layout: type) -> set[str] | None:
    """Return the `model.*` keys that a kind of network knows, or None if it doesn't take data of this layout."""
    if kind == HYBRID:
        return {"network"} if layout is SeriesLayout else None
    factory = NetworkFactory(ModelSettings(kind=kind))
    return set(COMMON_KEYS).union(*(each.keys for each in factory.signatures)) if factory.takes(layout) else None


def replace_networks(settings: Settings, networks: dict[str, dict[str, Any]]) -> Settings:
    """Return the settings with other `model.networks`."""
    return settings.model_copy(update={"model": settings.model.model_copy(update={"networks": networks})})
