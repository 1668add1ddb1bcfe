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
from hybridcast.models.series import copies_of, first_copy, name_in_copy
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import BODY, Task
from hybridcast.tasks.choice import sample_task
from hybridcast.tasks.hybrid.dates import DateOffsets
from hybridcast.tasks.hybrid.plan import SITE
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.summaries.window import is_skewed
from hybridcast.tasks.window import WindowTask
from hybridcast.training.transfer.axes import carried, named_axes, positions_among, translated
from hybridcast.training.transfer.features import network_features, summary_features
from hybridcast.training.transfer.grids import POSITIONS, GridChange, Tokens, carry_normals
from hybridcast.training.transfer.variables import describe_variables, shared_variables, with_scaling_of

log = logging.getLogger(__name__)
# Keys with these endings change what the weights mean, even if they change no weight's shape.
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

    def copy_into(self, task: Task, trained: dict[str, Tensor], meaningful: Callable[[str], bool]) -> set[str]:
        """Copy the `trained` weights that fit and are `meaningful` for this data. Return the other weights' names."""
        untrained = task.network.state_dict()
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
        """Return the trained weights, with each table of offsets by date rearranged for the task's dates."""
        weights, modules = self.task.network.state_dict(), dict(task.network.named_modules())
        for name, trained in self.task.network.named_modules():
            if isinstance(trained, DateOffsets) and isinstance(untrained := modules.get(name), DateOffsets):
                weights[f"{name}.table"] = trained.table_for(untrained)
        return weights

    def same_sites(self, info: DatasetInfo, data: DataSettings) -> bool:
        """Tell whether the new data's sites have the codes that the weights were trained with, if any."""
        identified = bool(self.task.settings.data.identify_sites)
        return identified == bool(data.identify_sites) and (not identified or self.task.info.sites == info.sites)

    def same_roles(self, info: DatasetInfo, settings: Settings) -> bool:
        """Tell whether the variables have the same roles. A hybrid may also gain or lose a horizon."""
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

    def is_comparable(self, info: DatasetInfo, settings: Settings) -> bool:
        """Tell whether a variable's weights would mean the same in the new run, whatever its other variables."""
        parent, model = self.task, self.task.settings.model
        return (
            type(parent.info.window) is type(info.window)
            and parent.info.paired.keys() == info.paired.keys()
            and (model.summaries, model.has_normals) == (settings.model.summaries, settings.model.has_normals)
            and not info.forecasts
        )

    def shared(self, info: DatasetInfo, settings: Settings) -> dict[str, str]:
        """Return the new name of each variable whose weights are kept.

        If the network's features have no names, as in a hybrid or the user's own network, either all variables are
        kept or none.
        """
        if self.same_features(info, settings):
            return {name: name for each in (info.source, info) for name in each.roles.names}
        has_names = named_axes(self.task.network, network_features(self.task))
        return shared_variables(self.task.info, info) if has_names and self.is_comparable(info, settings) else {}

    def adapted(self, info: DatasetInfo, settings: Settings) -> DatasetInfo:
        """Return the new data's info, in which the shared variables have the scaling that they were trained with."""
        parent = self.task.info
        if parent.synthetic == info.synthetic and parent.trained_on_test_of(info):
            log.warning(f"{self.path} was trained on part of this run's test period, so the test scores will flatter.")
        shared = self.shared(info, settings)
        adapted = with_scaling_of(parent, info, shared) if shared else info
        for name in info.roles.statics:
            if new := sorted(info.statistics[name].classes.keys() - adapted.statistics[name].classes.keys()):
                log.warning(f"{name} keeps the classes of {self.path}, so these count as unknown: {listing(new)}.")
        return adapted

    def initialise(self, task: WindowTask) -> set[str]:
        """Copy the weights of the shared variables and of the body. Return the names of those that must be trained."""
        shared, same = self.shared(task.info, task.settings), self.same_features(task.info, task.settings)
        old, new = (named_axes(each.network, network_features(each)) for each in (self.task, task))
        by_name = bool(shared and old and new)
        weights, untrained, extended = self.weights_for(task), task.network.state_dict(), set()
        for name in old.keys() & new.keys() if by_name else ():
            axes = translated(old[name], shared)
            if (weight := carried(weights.pop(name), axes, untrained[name], new[name])) is not None:
                weights[name] = weight
            if any(each.variable for axis in axes for each in set(new[name][axis]) - set(axes[axis])):
                extended.add(name)
        notes = self.adapt_to_grid(task, weights, shared)
        fresh = self.copy_into(task, weights, lambda name: same or by_name or in_body(name))
        kept = describe_variables(self.task.info, task.info, shared) if shared else "Only the network's body is kept."
        log.info(f"Fine-tuning {self.path}. {kept} {notes}".strip())
        self.warn_of_other_sites(task, fresh)
        return fresh | extended

    def adapt_to_grid(self, task: WindowTask, weights: dict[str, Tensor], shared: dict[str, str]) -> str:
        """Adapt the position table among the `weights`, give the task the normals that apply, and say what was done."""
        parent = self.task
        change = GridChange(parent.info.source.domain, task.info.source.domain)
        normals = []
        if isinstance(parent, MapTask) and isinstance(task, MapTask):
            normals = carry_normals(parent, task, shared, change)
        if change.is_same:
            return ""
        notes = [f"It was trained on another grid ({change.old})."]
        old, new = Tokens.of(parent), Tokens.of(task)
        if shared and old and new and POSITIONS in weights.keys() & task.network.state_dict().keys():
            weights[POSITIONS], how = change.positions(weights[POSITIONS], old, new)
            notes.append(f"Its position table is {how}.")
        if task.settings.model.has_normals:
            kept = f"Its normals of {listing(normals)} are interpolated to this one."
            notes.append(kept if normals else "The normals are this run's own.")
        return " ".join(notes)

    def warn_of_other_sites(self, task: WindowTask, fresh: set[str]) -> None:
        """Warn if a hybrid's parameters were learned for each site, and were copied to a run with other sites."""
        by_site = any(SITE in (each.predictors or ()) for each in task.settings.physics.parameters.values())
        if by_site and not fresh and self.task.info.sites != task.info.sites:
            log.warning(
                f"The parameters of {self.path} were learned for other sites. This run's sites start from theirs, in "
                "order, and must be trained."
            )


class SummariesParent(WindowParent):
    """A trained task with summaries, whose fitted statistics don't depend on the sites."""

    task: SeriesTask

    def same_sites(self, info: DatasetInfo, data: DataSettings) -> bool:
        return True

    def adapted(self, info: DatasetInfo, settings: Settings) -> DatasetInfo:
        """Keep the choice of skewed variables too, since it decides which features there are."""
        parent, shared = self.task.info, self.shared(info, settings)
        info = super().adapted(info, settings)
        skewed = {new: is_skewed(parent, old) for old, new in shared.items() if old in parent.roles.varying}
        statistics = {name: replace(each, skewed=skewed.get(name)) for name, each in info.statistics.items()}
        return replace(info, statistics=statistics)

    def initialise(self, task: WindowTask) -> set[str]:
        """Copy the summaries' fitted statistics too. If the features differ, copy only the shared ones' scaling."""
        untrained, shared = super().initialise(task), self.shared(task.info, task.settings)
        if not shared or not isinstance(task, SeriesTask) or task.summaries is None or self.task.summaries is None:
            return untrained
        fitted, unfitted = self.task.summaries.state_dict(), task.summaries.state_dict()
        same_shapes = all(fitted[name].shape == value.shape for name, value in unfitted.items())
        if same_shapes and self.same_features(task.info, task.settings):
            task.summaries.load_state_dict(fitted)
            return untrained
        _, *old = summary_features(self.task, self.task.summaries)
        _, *new = summary_features(task, task.summaries)
        for name, before, after in zip(("state", "steps"), old, new, strict=True):
            positions = positions_among(translated({0: before}, shared)[0], after)
            getattr(task.summaries, name).inherit(getattr(self.task.summaries, name), positions)
        log.warning(f"The features differ from those of {self.path}, so the summaries are measured afresh.")
        return untrained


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
        weights = self.task.network.state_dict()
        return self.copy_into(task, weights, lambda name: same_classes or not name.startswith(("head.", "shortcut.")))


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
            raise UserError(
                f"freeze names {part}, which has no trained weights to keep, or none for a new variable. It needs them "
                "from init_from."
            )
        for network in copies_of(task.network):
            network.get_submodule(part).requires_grad_(False)
    if parts and not any(weight.requires_grad for weight in task.parameters()):
        raise UserError(f"freeze=[{','.join(parts)}] leaves nothing to train. Leave a part out.")
