"""The name of each feature that a task gives its network, and of each output that it takes from it.

The order of the features belongs to the checkpoint's format. These lists must name them in the order in which the
tasks concatenate them.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import singledispatch
from typing import NamedTuple

from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import MAPS
from hybridcast.tasks.maps import HorizonTask, MapTask, SameTimeTask
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.series import MapsToSeriesTask, SeriesTask
from hybridcast.tasks.summaries.window import Logarithms, Summaries
from hybridcast.tasks.window import WindowTask

LOCATION_ANGLES = 4  # A map task's `location` holds this many maps of angles, and then each target's mean map.


class Feature(NamedTuple):
    """The meaning of a channel. `variable` is empty for the calendar, the location and a site's code."""

    variable: str
    meaning: tuple[Hashable, ...] = ()


Features = list[Feature]


class NetworkFeatures(NamedTuple):
    """The features of a network's arguments and outputs. A network from a map to a map has only the first two."""

    past: Features
    outputs: Features
    future: Sequence[Feature] = ()
    statics: Sequence[Feature] = ()


def named(variables: Iterable[str], *meaning: Hashable) -> Features:
    return [Feature(name, meaning) for name in variables]


def others(kind: str, labels: Iterable[Hashable]) -> Features:
    """Name features that belong to no variable."""
    return [Feature("", (kind, label)) for label in labels]


def marked(features: Iterable[Feature], *marks: Hashable) -> Features:
    """Add `marks` to features, to distinguish them from others of the same variables, such as another step's."""
    return [Feature(each.variable, (*each.meaning, *marks)) for each in features]


def by_step(features: Sequence[Feature], steps: Iterable[Hashable]) -> Features:
    """Repeat the features for each of the `steps`, which count from the present so that a window may change."""
    return [each for step in steps for each in marked(features, step)]


def _gaps(info: DatasetInfo, names: Iterable[str]) -> Features:
    return named((name for name in names if info.statistics[name].gappy), "missing")


def _scaled(info: DatasetInfo, names: Sequence[str]) -> Features:
    """Name the result of `Scaler.features`."""
    numbers = named(name for name in names if not info.statistics[name].classes)
    classes = [Feature(name, ("class", label)) for name in names for label in info.statistics[name].classes]
    return numbers + classes + _gaps(info, names)


def _calendar(info: DatasetInfo, waves: Sequence[str] = ("sine", "cosine")) -> Features:
    cycles = [cycle for cycle, is_used in zip(("day", "year"), info.cycles, strict=True) if is_used]
    return [each for wave in waves for each in others(wave, cycles)]


def _location(task: MapTask) -> Features:
    features = others("angle", range(LOCATION_ANGLES)) + named(task.info.roles.targets, "mean map")
    return features if len(task.location) else []


@singledispatch
def network_features(task: WindowTask) -> NetworkFeatures | None:
    """Name a task's features, or return None if they have no names, as a hybrid's and post-processing's don't."""
    return None


@network_features.register
def _(task: RolloutTask) -> NetworkFeatures:
    info, roles, history = task.info, task.info.roles, task.info.window.past
    steps = range(1 - history, 1)
    features = named(roles.state, "state") + by_step(named(roles.state, "change"), range(0, 1 - history, -1))
    if task.normals:
        features += named(roles.targets, "normal") + named(roles.targets, "normal change")
    features += by_step(_gaps(info, roles.state), steps) + by_step(_scaled(info, roles.inputs), steps)
    features += marked(_scaled(info, roles.statics), "static") + _location(task)
    features += by_step(_scaled(info, roles.forcings), [*steps, 1]) + _calendar(info)
    if info.window.boundary:
        features += named(roles.state, "boundary") + others("boundary", ["mask"])
    return NetworkFeatures(features, named(roles.targets))


@network_features.register
def _(task: HorizonTask) -> NetworkFeatures:
    info, roles = task.info, task.info.roles
    future = named(roles.state) + named(roles.state, "change") + _scaled(info, roles.forcings) + _calendar(info)
    past = future + _gaps(info, roles.state) + _scaled(info, roles.inputs)
    past += marked(_scaled(info, roles.statics), "static") + _location(task)
    return NetworkFeatures(past, named(roles.targets), future)


@network_features.register
def _(task: SameTimeTask) -> NetworkFeatures:
    info, roles = task.info, task.info.roles
    features = by_step(_scaled(info, roles.drivers), range(1 - info.window.length, 1))
    features += marked(_scaled(info, roles.statics), "static") + _location(task) + _calendar(info)
    if task.normals:
        features += named(roles.targets, "normal")
    return NetworkFeatures(features, named(roles.targets))


class SeriesFeatures:
    """The names of the parts of a series task's `ScaledWindow`, and of its outputs."""

    def __init__(self, task: SeriesTask) -> None:
        info, roles = task.info, task.info.roles
        known_ahead = info.window.known_ahead(roles)
        self.history = named(roles.targets[: task.past_targets])
        self.gaps = marked(self.history, "missing") if task.masks_gaps else []
        self.inputs = _scaled(info, [name for name in roles.inputs if name not in known_ahead])
        self.forcings, self.calendar = _scaled(info, known_ahead), _calendar(info)
        # The weights of a site that was not trained on are random, and must go to no other run.
        sites = zip(info.sites[: task.identity.count], task.identity.trained.tolist(), strict=False)
        codes = others("site", (site if is_trained else object() for site, is_trained in sites))
        self.statics = marked(_scaled(info, roles.statics), "static") + codes
        self.outputs = by_step(named(roles.targets), task.quantiles or [0.5])


def _with_logarithms(features: Features, logarithms: Logarithms) -> Features:
    return features + marked([features[channel] for channel in logarithms.channels], "log")


def summary_features(task: SeriesTask, summaries: Summaries) -> tuple[Features, Features, Features]:
    """Name the `recent`, `state` and `steps` features of a `Summary`."""
    window = SeriesFeatures(task)
    forcings = _with_logarithms(window.forcings, summaries.forcing_logs)
    steps = by_step(forcings, summaries.step_spans) + window.calendar + _calendar(task.info, ("sine 2", "cosine 2"))
    if summaries.whole.causal:
        return [], [], steps
    observed = _with_logarithms(window.history, summaries.target_logs) + window.gaps
    observed += _with_logarithms(window.inputs, summaries.input_logs)
    spans = summaries.state_spans
    state = by_step(marked(observed, "observed"), spans) + by_step(marked(forcings, "known"), spans) + window.calendar
    steps += others("lead", ("share", "reciprocal")) + marked(forcings, "total")
    steps += by_step(window.history, (wave.meaning for wave in window.calendar))
    if summaries.period:
        steps += by_step(window.history, ("last daily cycle", "mean daily cycle"))
    return marked(observed, "recent"), marked(state, "state"), steps


@network_features.register
def _(task: SeriesTask) -> NetworkFeatures:
    window = SeriesFeatures(task)
    if task.summaries is None:
        future = window.forcings + window.calendar
        past = window.history + window.gaps + window.inputs + future
        return NetworkFeatures(past, window.outputs, future, window.statics)
    recent, state, steps = summary_features(task, task.summaries)
    outputs = by_step(window.outputs, ("own", "kept", "trusted"))
    return NetworkFeatures(recent + steps, outputs, steps, window.statics + state)


@network_features.register
def _(task: MapsToSeriesTask) -> NetworkFeatures:
    window, maps = SeriesFeatures(task), task.info.paired[MAPS]
    past = marked(_scaled(maps, maps.roles.targets), "map")
    future = window.forcings + window.calendar + window.statics
    if task.autoregression is not None:
        future += by_step(window.history + window.gaps + window.forcings, range(1 - task.info.window.past, 1))
    return NetworkFeatures(past, window.outputs, future)
