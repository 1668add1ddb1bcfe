"""The axes of a network's weights that run along its features, and copying weights along them by name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import cast

import torch
from torch import Tensor, nn

from hybridcast.layers.embeddings import PatchEmbedding, PatchUnembedding, SeriesEmbedding, SeriesHead
from hybridcast.layers.points import LATENT_CHANNELS, PointHead
from hybridcast.models.series import SeriesNetwork, copies_of
from hybridcast.models.unet import UShaped
from hybridcast.models.vision import MapsToMaps, MapsToSeries, VisionToVision, VisionTransformer
from hybridcast.training.transfer.features import Feature, Features, NetworkFeatures, by_step, marked, others

OUTPUT, INPUT = 0, 1  # The axes of a linear map's or a convolution's weight.
# The features along some axes of a weight.
Axes = dict[int, Sequence[Feature]]
Labelled = Iterator[tuple[Tensor, Axes]]


def named_axes(network: nn.Module, features: NetworkFeatures | None) -> dict[str, Axes]:
    """Return the axes by the weights' names. There are none for a network whose layers or features aren't known."""
    if features is None:
        return {}
    names = {id(weight): name for name, weight in network.named_parameters()}
    weights_of = _on_points if hasattr(network, "point_head") else _weights
    labelled = [each for copy in copies_of(network) for each in weights_of(copy, features)]
    if any(weight.shape[axis] != len(along) for weight, axes in labelled for axis, along in axes.items()):
        return {}  # A user's subclass of a task has features of its own.
    return {names[id(weight)]: axes for weight, axes in labelled}


def positions_among(old: Sequence[Feature], new: Sequence[Feature]) -> Tensor:
    """Return the position of each new feature among the old ones, or −1."""
    positions = {feature: position for position, feature in enumerate(old)}
    return torch.tensor([positions.get(each, -1) for each in new], dtype=torch.long)


def carried(trained: Tensor, old: Axes, untrained: Tensor, new: Axes) -> Tensor | None:
    """Rearrange a weight for the `new` features, with zeros for those it lacks. Return None if the shape differs."""
    for axis, along in new.items():
        padded = torch.cat([trained, torch.zeros_like(trained.narrow(axis, 0, 1))], dim=axis)
        trained = padded.index_select(axis, positions_among(old[axis], along) % padded.shape[axis])
    return trained if trained.shape == untrained.shape else None


def translated(axes: Axes, names: Mapping[str, str]) -> Axes:
    """Give features the new `names` of their variables. Those of other variables then match no feature."""

    def renamed(feature: Feature) -> Feature:
        if feature.variable and feature.variable not in names:
            return Feature(feature.variable, ("not shared", *feature.meaning))
        return Feature(names.get(feature.variable, ""), feature.meaning)

    return {axis: list(map(renamed, along)) for axis, along in axes.items()}


def _spread(features: Sequence[Feature], count: int) -> Features:
    """Repeat each feature `count` times in a row, once for each cell or step of a patch."""
    return [each for feature in features for each in by_step([feature], range(count))]


def _giving(linear: nn.Linear, outputs: Features) -> Labelled:
    for weight in linear.parameters():
        yield weight, {OUTPUT: outputs}


def _patches_in(embedding: PatchEmbedding, features: Features) -> Labelled:
    if embedding.stem.layers:
        yield embedding.stem.layers[0].get_parameter("weight"), {INPUT: features}
    else:
        yield embedding.linear.weight, {INPUT: _spread(features, math.prod(embedding.patch))}


def _patches_out(head: PatchUnembedding, outputs: Features) -> Labelled:
    return _giving(head.linear, _spread(outputs, math.prod(head.patch)))


def _steps_out(head: SeriesHead, outputs: Features) -> Labelled:
    return _giving(head.linear, by_step(outputs, range(head.steps)))


def _on_points(network: nn.Module, features: NetworkFeatures) -> Labelled:
    """Label a map network on a latent grid, and the head that takes its outputs back to the points."""
    head = cast(PointHead, network.point_head)
    latent = features.outputs + others("latent", range(LATENT_CHANNELS))
    yield from _weights(network, NetworkFeatures(features.past + others("nearness", [0]), latent))
    seen = features.past + marked(latent, "latent")
    seen += others("surroundings", range(head.hidden.in_features - len(seen)))
    yield head.message.weight, {INPUT: features.past}
    yield head.hidden.weight, {INPUT: seen}
    yield head.shortcut.weight, {OUTPUT: features.outputs, INPUT: seen}
    yield from _giving(head.linear, features.outputs)


@singledispatch
def _weights(network: nn.Module, features: NetworkFeatures) -> Labelled:
    """Yield each weight that has an axis of features, with those axes."""
    yield from ()


@_weights.register
def _(network: UShaped, features: NetworkFeatures) -> Labelled:
    yield network.embedding.linear.weight, {INPUT: features.past}
    yield network.head.shortcut.weight, {OUTPUT: features.outputs, INPUT: features.past}
    yield from _giving(network.head.linear, features.outputs)


@_weights.register
def _(network: VisionToVision, features: NetworkFeatures) -> Labelled:
    yield from _patches_in(network.embedding, features.past)
    yield from _patches_out(network.head, features.outputs)


@_weights.register
def _(network: VisionTransformer, features: NetworkFeatures) -> Labelled:
    stem = network.embedding.stem
    channels = stem.layers[0].get_parameter("weight").shape[INPUT] if stem.layers else stem.channels
    yield from _patches_in(network.embedding, by_step(features.past, range(1 - channels // len(features.past), 1)))
    if network.future is not None:
        yield network.future.weight, {INPUT: by_step(features.future, range(network.head.steps))}
    yield from _steps_out(network.head, features.outputs)


@_weights.register
def _(network: MapsToSeries, features: NetworkFeatures) -> Labelled:
    yield from _patches_in(network.embedding, by_step(features.past, range(network.span)))
    yield network.future.weight, {INPUT: [*features.future, *others("padding", [0])]}
    yield from _steps_out(network.head, features.outputs)


@_weights.register
def _(network: MapsToMaps, features: NetworkFeatures) -> Labelled:
    yield from _patches_in(network.embedding, by_step(features.past, range(network.span)))
    yield from _patches_in(network.future, by_step(features.future, range(network.later_span)))
    yield from _patches_out(network.head, by_step(features.outputs, range(network.later_span)))


@_weights.register
def _(network: SeriesNetwork, features: NetworkFeatures) -> Labelled:
    layout, past, outputs = network.layout, features.past, features.outputs
    if network.framing.independent and layout.targets:  # All targets share their weights.
        kinds = ("value", "missing") if layout.flagged else ("value",)
        past = others("own target", kinds) + past[len(kinds) * layout.targets :]
        outputs = others("own target", (each.meaning for each in outputs[:: layout.targets]))
    past = past + by_step(marked(past, "average"), network.framing.averages)
    past += [] if layout.causal else others("ahead", [0])
    for layer in network.modules():
        if isinstance(layer, SeriesEmbedding):
            if layer.stem.layers:
                yield layer.stem.layers[0].get_parameter("weight"), {INPUT: past}
            else:
                yield layer.linear.weight, {INPUT: _spread(past, layer.patch)}
            if layer.statics is not None:
                yield layer.statics.weight, {INPUT: features.statics}
        elif isinstance(layer, SeriesHead) and layer is not network.shortcut:
            yield from _steps_out(layer, outputs)
