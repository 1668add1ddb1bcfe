"""Starting from a checkpoint's weights, and freezing parts of the network."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import HYBRID, Settings, is_own_code
from hybridcast.core.terminal import pasteable
from hybridcast.data.info import DatasetInfo
from hybridcast.data.samples import SampleInfo
from hybridcast.layers.embeddings import SeriesEmbedding
from hybridcast.models.series import copies_of, first_copy, name_in_copy
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import BODY, Task
from hybridcast.tasks.choice import sample_task
from hybridcast.tasks.hybrid.dates import DateOffsets
from hybridcast.tasks.hybrid.plan import SITE
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.summaries.window import is_skewed
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# Settings that change what the weights mean, though perhaps none of their shapes.
UNSEEN_IN_SHAPES = (".kind", ".heads", ".rope")


def in_body(name: str) -> bool:
    """Return whether the weight belongs to a network's body, also where a hybrid nests that network."""
    is_optional = name.startswith("assimilation.")  # Only a hybrid that forecasts has these weights.
    return not is_optional and any(f".{part}" in f".{name}" for part in BODY)


def network_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that shape the network, by their config keys."""
    keys = {f"model.{key}": value for key, value in settings.model.model_dump().items()}
    if settings.model.kind == HYBRID:
        keys |= {f"model.network.{key}": value for key, value in keys.pop("model.network").items()}
        keys |= {f"physics.parameters.{name}.kind": each.kind for name, each in settings.physics.parameters.items()}
    if settings.physics.kind:
        keys["physics.kind"] = settings.physics.kind
    return keys


def as_override(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


class Parent:
    """The trained task that `init_from` names."""

    def __init__(self, path: Path, task: Task) -> None:
        self.path, self.task = path, task

    def refuse_another_network(self, settings: Settings, shapes_differ: bool) -> None:
        old, new = network_settings(self.task.settings), network_settings(settings)
        differing = [key for key in old if key in new and old[key] != new[key]]
        if kinds := [key for key in differing if key in ("model.kind", "physics.kind")]:
            words = [f"{key if is_own_code(old[key]) else key.removesuffix('.kind')}={old[key]}" for key in kinds]
        elif shapes_differ or any(key.endswith(UNSEEN_IN_SHAPES) for key in differing):
            words = [f"{key}={as_override(old[key])}" for key in differing]
        else:
            return
        advice = f": {pasteable(*words)}" if words else ", which are in its run's config.yaml."
        raise UserError(f"init_from={self.path} holds another network. Give the settings it was trained with{advice}")

    def weights_for(self, task: Task) -> dict[str, Tensor]:
        """Return the trained network's weights, as the new task's network would take them."""
        return self.task.network.state_dict()

    def copy_into(self, task: Task, meaningful: Callable[[str], bool]) -> set[str]:
        """Copy the weights that fit and are `meaningful` for this data, and return the names of the others."""
        trained, untrained = self.weights_for(task), task.network.state_dict()
        fitting = {
            name: weight
            for name, weight in trained.items()
            if name in untrained and untrained[name].shape == weight.shape and meaningful(name)
        }
        self.refuse_another_network(task.settings, any(map(in_body, (trained | untrained).keys() - fitting.keys())))
        task.network.load_state_dict(fitting, strict=False)
        if task.ensemble and self.task.ensemble and task.ensemble.noise.shapes == self.task.ensemble.noise.shapes:
            task.ensemble.noise.load_state_dict(self.task.ensemble.noise.state_dict())
        fresh = untrained.keys() - fitting.keys()
        if fresh:
            parts = sorted({name_in_copy(task.network, name).partition(".")[0] for name in fresh})
            log.warning(f"The data differs from that of {self.path}, so these parts start afresh: {listing(parts)}.")
        return fresh


class WindowParent(Parent):
    """A trained task for maps or site series."""

    task: WindowTask

    def weights_for(self, task: Task) -> dict[str, Tensor]:
        weights, modules = super().weights_for(task), dict(task.network.named_modules())
        for name, trained in self.task.network.named_modules():
            if isinstance(trained, DateOffsets) and isinstance(untrained := modules.get(name), DateOffsets):
                weights[f"{name}.table"] = trained.table_for(untrained)
        return weights

    def same_sites(self, info: DatasetInfo, data: DataSettings) -> bool:
        """Tell whether the new data's sites have the codes that the weights were trained with, if any."""
        identified = bool(self.task.settings.data.identify_sites)
        return identified == bool(data.identify_sites) and (not identified or self.task.info.sites == info.sites)

    def same_roles(self, info: DatasetInfo, settings: Settings) -> bool:
        """Tell whether the variables enter the weights alike. A hybrid's parameters serve with a horizon or without."""
        parent = self.task.info
        if type(parent.window) is type(info.window):
            return parent.roles == info.roles
        return settings.model.kind == HYBRID and set(parent.roles.names) == set(info.roles.names)

    def same_features(self, info: DatasetInfo, settings: Settings) -> bool:
        """Return whether the new data gives the network the same inputs and outputs, in the same units."""
        parent = self.task.info
        return (
            self.same_roles(info, settings)
            and list(parent.forecasts) == list(info.forecasts)
            and self.task.settings.model.summaries == settings.model.summaries
            and self.task.settings.model.has_normals == settings.model.has_normals
            and bool(parent.window.boundary) == bool(info.window.boundary)
            and [each.roles for each in parent.paired.values()] == [each.roles for each in info.paired.values()]
            and self.same_sites(info, settings.data)
            and not parent.other_units(info)
            and parent.source.anomalies.variables.keys() == info.source.anomalies.variables.keys()
            and all(
                parent.statistics[name].transform == info.statistics[name].transform
                and bool(parent.statistics[name].classes) == bool(info.statistics[name].classes)
                and (parent.statistics[name].direct == info.statistics[name].direct or settings.model.kind == HYBRID)
                for name in parent.roles.names
            )
        )

    def adapted(self, info: DatasetInfo, settings: Settings) -> DatasetInfo:
        """Return the new data's info with the scaling that the weights were trained with, if the features match."""
        parent = self.task.info
        if parent.synthetic == info.synthetic and parent.trained_on_test_of(info):
            log.warning(f"{self.path} was trained on part of this run's test period, so the test scores will flatter.")
        if not self.same_features(info, settings):
            return info
        for name in info.roles.statics:
            if new := sorted(info.statistics[name].classes.keys() - parent.statistics[name].classes.keys()):
                log.warning(f"{name} keeps the classes of {self.path}, so these count as unknown: {listing(new)}.")
        statistics = {
            name: replace(
                parent.statistics[name], variance=new.variance, lower=new.lower, upper=new.upper, direct=new.direct
            )
            for name, new in info.statistics.items()
        }
        ratios = [info.statistics[name].std / statistics[name].std for name in info.roles.targets]
        spreads = (info.site_spreads * ratios).astype("float32")
        paired = {name: replace(each, statistics=parent.paired[name].statistics) for name, each in info.paired.items()}
        return replace(info, statistics=statistics, cycles=parent.cycles, site_spreads=spreads, paired=paired)

    def initialise(self, task: WindowTask) -> set[str]:
        """Copy all weights, or only the body's if the features differ, and return the names of the others."""
        same = self.same_features(task.info, task.settings)
        fresh = self.copy_into(task, lambda name: same or in_body(name))
        self.warn_of_other_places(task, fresh)
        if same and task.settings.model.has_normals and self.task.info.domain.matches(task.info.domain):
            # The weights predict departures from these normals, which a short new record couldn't replace.
            state = self.task.state_dict()
            task.load_state_dict({name: state[name] for name in ("normals.coefficients", "location")}, strict=False)
        return fresh

    def warn_of_other_places(self, task: WindowTask, fresh: set[str]) -> None:
        """Give notice of copied weights that were learned for each place, if this run has other places."""
        old, new = self.task.info, task.info
        learned_on, domain = old.source.domain, new.source.domain
        has_table = "position.table" in task.network.state_dict().keys() - fresh
        if has_table and learned_on.dims == domain.dims and not learned_on.matches(domain):
            log.warning(
                f"The position table of {self.path} was learned on another grid ({learned_on}). It is kept as a start, "
                "and must be trained to suit this one."
            )
        parameters = task.settings.physics.parameters.values()
        by_site = any(SITE in (each.predictors or ()) for each in parameters)
        if by_site and not fresh and old.sites != new.sites:
            log.warning(
                f"The parameters of {self.path} were learned for other sites. This run's sites start from theirs, in "
                "order, and must be trained."
            )


class SummariesParent(WindowParent):
    """A trained task with summaries. Those tell sites apart by default, so its weights must serve other sites too."""

    task: SeriesTask

    def same_sites(self, info: DatasetInfo, data: DataSettings) -> bool:
        return True

    def adapted(self, info: DatasetInfo, settings: Settings) -> DatasetInfo:
        """Keep the choice of skewed variables too, since it decides which features there are."""
        info = super().adapted(info, settings)
        if not self.same_features(info, settings):
            return info
        skewed = {name: is_skewed(self.task.info, name) for name in info.roles.varying}
        statistics = {name: replace(each, skewed=skewed.get(name)) for name, each in info.statistics.items()}
        return replace(info, statistics=statistics)

    def weights_for(self, task: Task) -> dict[str, Tensor]:
        weights = super().weights_for(task)
        for name, layer in self.task.network.named_modules():
            if isinstance(task, SeriesTask) and isinstance(layer, SeriesEmbedding) and layer.statics is not None:
                weights[f"{name}.statics.weight"] = self.task.with_sites_of(task, layer.statics.weight.detach())
        return weights

    def initialise(self, task: WindowTask) -> set[str]:
        """Keep what the summaries have measured too, unless other features or another window give them other shapes."""
        fresh = super().initialise(task)
        if self.same_features(task.info, task.settings):
            fitted, unfitted = (each.get_submodule("summaries").state_dict() for each in (self.task, task))
            if all(fitted[name].shape == value.shape for name, value in unfitted.items()):
                task.get_submodule("summaries").load_state_dict(fitted)
            else:
                log.warning(f"The window differs from that of {self.path}, so the summaries are measured afresh.")
        return fresh


class SampleParent(Parent):
    """A trained task for images or texts."""

    task: SampleTask

    def adapted(self, info: SampleInfo, settings: Settings) -> SampleInfo:
        """Keep the scaling and the tokens that the weights were trained with."""
        parent = self.task.info
        if np.isin(info.held_out, parent.trained).any():
            log.warning(f"{self.path} was trained on part of this run's test split, so the test scores will flatter.")
        return replace(info, bands=parent.bands, tokenizer=parent.tokenizer)

    def initialise(self, task: SampleTask) -> set[str]:
        same_classes = self.task.info.classes == task.info.classes
        return self.copy_into(task, lambda name: same_classes or not name.startswith(("head.", "shortcut.")))


def load_parent(settings: Settings) -> Any:
    """Load the Parent that `init_from` names, or return None if it names none."""
    if not settings.init_from:
        return None
    path = checkpoint.locate(settings.init_from, "init_from")
    if kind := sample_task(settings):
        return SampleParent(path, checkpoint.load(path, kind))
    task = checkpoint.load(path, WindowTask)
    has_summaries = isinstance(task, SeriesTask) and task.summaries is not None
    return SummariesParent(path, task) if has_summaries else WindowParent(path, task)


def freeze(task: Task, parts: list[str], untrained: set[str]) -> None:
    """Freeze parts of the network, such as `embedding` or `encoder.blocks.0`, unless they hold `untrained` weights.

    A network of the user's own may load weights as it is built, so any of its parts may be frozen.
    """
    keys = network_settings(task.settings)
    is_users_network = is_own_code(keys.get("model.network.kind", keys["model.kind"]))
    modules = dict(first_copy(task.network).named_modules())
    untrained = {name_in_copy(task.network, name) for name in untrained}
    for part in parts:
        if part not in modules:
            choices = [name for name in modules if name and name.count(".") <= part.count(".")]
            raise UserError(f"freeze names {part}, which the network lacks. {did_you_mean(part, choices)}")
        if not is_users_network and any(name.startswith(f"{part}.") for name in untrained):
            raise UserError(f"freeze names {part}, which has no trained weights to keep. It needs them from init_from.")
        for network in copies_of(task.network):
            network.get_submodule(part).requires_grad_(False)
    if parts and not any(weight.requires_grad for weight in task.parameters()):
        raise UserError(f"freeze=[{','.join(parts)}] leaves nothing to train. Leave a part out.")
