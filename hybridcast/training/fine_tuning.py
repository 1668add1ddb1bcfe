"""Starting from a checkpoint's weights, and freezing parts of the network."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import HYBRID, DataSettings, Settings, is_own_code
from hybridcast.core.terminal import pasteable
from hybridcast.data.info import DatasetInfo
from hybridcast.data.samples import SampleInfo
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import BODY, Task
from hybridcast.tasks.choice import sample_task
from hybridcast.tasks.hybrid.plan import SITE
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# Settings that change what the weights mean, though perhaps none of their shapes.
UNSEEN_IN_SHAPES = (".kind", ".heads", ".rope")


def in_body(name: str) -> bool:
    """Return whether the weight belongs to a network's body, also where a hybrid nests that network."""
    return any(f".{part}" in f".{name}" for part in BODY)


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

    def __init__(self, settings: Settings, kind: type[Task]) -> None:
        self.path = checkpoint.locate(str(settings.init_from), "init_from")
        self.task = checkpoint.load(self.path, kind)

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

    def copy_into(self, task: Task, meaningful: Callable[[str], bool]) -> set[str]:
        """Copy the weights that fit and are `meaningful` for this data, and return the names of the others."""
        trained, untrained = self.task.network.state_dict(), task.network.state_dict()
        fitting = {
            name: weight
            for name, weight in trained.items()
            if name in untrained and untrained[name].shape == weight.shape and meaningful(name)
        }
        self.refuse_another_network(task.settings, any(map(in_body, (trained | untrained).keys() - fitting.keys())))
        task.network.load_state_dict(fitting, strict=False)
        if task.ensemble and self.task.ensemble and task.ensemble.noise.widths == self.task.ensemble.noise.widths:
            task.ensemble.noise.load_state_dict(self.task.ensemble.noise.state_dict())
        fresh = untrained.keys() - fitting.keys()
        if fresh:
            parts = sorted({name.partition(".")[0] for name in fresh})
            log.warning(f"The data differs from that of {self.path}, so these parts start afresh: {listing(parts)}.")
        return fresh


class WindowParent(Parent):
    """A trained task for maps or site series."""

    task: WindowTask

    def same_features(self, info: DatasetInfo, data: DataSettings) -> bool:
        """Return whether the new data gives the network the same inputs and outputs, in the same units."""
        parent, identified = self.task.info, self.task.settings.data.identify_sites
        return (
            parent.roles == info.roles
            and type(parent.window) is type(info.window)
            and bool(parent.window.boundary) == bool(info.window.boundary)
            and [each.roles for each in parent.paired.values()] == [each.roles for each in info.paired.values()]
            and identified == data.identify_sites
            and (not identified or parent.sites == info.sites)
            and not parent.other_units(info)
            and all(
                parent.statistics[name].transform == info.statistics[name].transform
                and parent.statistics[name].direct == info.statistics[name].direct
                for name in parent.roles.names
            )
        )

    def adapted(self, info: DatasetInfo, data: DataSettings) -> DatasetInfo:
        """Return the new data's info with the scaling that the weights were trained with, if the features match."""
        parent = self.task.info
        if parent.synthetic == info.synthetic and parent.trained_on_test_of(info):
            log.warning(f"{self.path} was trained on part of this run's test period, so the test scores will flatter.")
        if not self.same_features(info, data):
            return info
        statistics = {
            name: replace(parent.statistics[name], variance=new.variance, lower=new.lower, upper=new.upper)
            for name, new in info.statistics.items()
        }
        ratios = [info.statistics[name].std / statistics[name].std for name in info.roles.targets]
        spreads = (info.site_spreads * ratios).astype("float32")
        paired = {name: replace(each, statistics=parent.paired[name].statistics) for name, each in info.paired.items()}
        return replace(info, statistics=statistics, cycles=parent.cycles, site_spreads=spreads, paired=paired)

    def initialise(self, task: WindowTask) -> set[str]:
        """Copy all weights, or only the body's if the features differ, and return the names of the others."""
        same = self.same_features(task.info, task.settings.data)
        fresh = self.copy_into(task, lambda name: same or in_body(name))
        self.warn_of_other_places(task, fresh)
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


class SampleParent(Parent):
    """A trained task for images or texts."""

    task: SampleTask

    def adapted(self, info: SampleInfo, data: DataSettings) -> SampleInfo:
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
    if kind := sample_task(settings):
        return SampleParent(settings, kind)
    return WindowParent(settings, WindowTask)


def freeze(task: Task, parts: list[str], untrained: set[str]) -> None:
    """Freeze parts of the network, such as `embedding` or `encoder.blocks.0`, unless they hold `untrained` weights.

    A network of the user's own may load weights as it is built, so any of its parts may be frozen.
    """
    keys = network_settings(task.settings)
    is_users_network = is_own_code(keys.get("model.network.kind", keys["model.kind"]))
    modules = dict(task.network.named_modules())
    for part in parts:
        if part not in modules:
            choices = [name for name in modules if name and name.count(".") <= part.count(".")]
            raise UserError(f"freeze names {part}, which the network lacks. {did_you_mean(part, choices)}")
        if not is_users_network and any(name.startswith(f"{part}.") for name in untrained):
            raise UserError(f"freeze names {part}, which has no trained weights to keep. It needs them from init_from.")
        modules[part].requires_grad_(False)
    if parts and not any(weight.requires_grad for weight in task.parameters()):
        raise UserError(f"freeze=[{','.join(parts)}] leaves nothing to train. Leave a part out.")
