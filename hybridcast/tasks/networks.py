"""The table of networks, and building one from its settings."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from hybridcast.core.errors import UserError, did_you_mean, is_out_of_memory, listing, total_memory
from hybridcast.core.registry import checked, keywords, resolve
from hybridcast.core.settings import ModelSettings, is_own_code
from hybridcast.models.layouts import (
    DocumentLayout,
    MapLayout,
    MapsToMapsLayout,
    MapsToSeriesLayout,
    SeriesLayout,
    TranslationLayout,
)

# A kind has a class for each layout of data that it takes.
NETWORKS = {
    "vit": ["hybridcast.models.vision:VisionToVision"],
    "vit_scalar": ["hybridcast.models.vision:VisionTransformer"],
    "encoder": ["hybridcast.models.series:Encoder", "hybridcast.models.text:DocumentClassifier"],
    "seq2seq": [
        "hybridcast.models.series:Seq2Seq",
        "hybridcast.models.vision:MapsToSeries",
        "hybridcast.models.vision:MapsToMaps",
        "hybridcast.models.text:Translator",
    ],
    "lstm": ["hybridcast.models.series:LSTM"],
    "mlp": ["hybridcast.models.series:MLP"],
}
# Training holds each weight four times over: itself, its gradient and the optimiser's two moments.
COPIES_IN_TRAINING = 4
# It is that of about a thousand transformer blocks.
MOST_WEIGHT_TENSORS = 10_000
SIZE_KEYS = ("width", "depth", "patch", "stem", "multiplier", "multiple_of", "registers", "copies")
MAPS = "maps", "model=vit or seq2seq", "data=demo, era5 or grid"
SUITS: dict[type, tuple[str, str, str]] = {
    MapLayout: MAPS,
    MapsToMapsLayout: MAPS,
    MapsToSeriesLayout: (
        "maps with a series or a class to predict",
        "model=vit_scalar",
        "data=images, or maps with data.series,",
    ),
    SeriesLayout: ("site series", "model=encoder, seq2seq or lstm", "data=demo_sites, camels or series"),
    DocumentLayout: ("documents", "model=encoder", "data=documents"),
    TranslationLayout: ("sentence pairs", "model=seq2seq", "data=translation"),
}


class Signature:
    """A network's class takes the layout first, and then the `model.*` keys. A dataclass stands for its fields."""

    def __init__(self, network: Any) -> None:
        self.network = network
        (_, (self.layout_type, _)), *rest = keywords(network).items()
        self.groups: dict[str, Any] = {name: hint for name, (hint, _) in rest if dataclasses.is_dataclass(hint)}
        self.own = {name: keyword for name, keyword in rest if name not in self.groups}
        self.keys = {name: each for group in self.groups.values() for name, each in keywords(group).items()} | self.own


class NetworkFactory:
    """A kind of network and its keys. One that is null takes the default of the class that suits the data."""

    def __init__(self, settings: ModelSettings, key: str = "model") -> None:
        self.kind, self.key = settings.kind, key
        self.options = {name: value for name, value in settings.options.items() if value is not None}
        tables = [{self.kind: name} for name in NETWORKS.get(self.kind, [])] or [dict.fromkeys(NETWORKS, "")]
        self.signatures = [Signature(resolve(f"{key}.kind", self.kind, table)) for table in tables]
        accepted = ["members", *(name for signature in self.signatures for name in signature.keys)]
        for name in settings.options.keys() - set(accepted):
            raise UserError(f"There is no key {key}.{name}. {did_you_mean(name, accepted)}")
        faults = []
        for signature in self.signatures:
            try:
                self._arguments(signature)
            except UserError as fault:
                faults.append(fault)
        if len(faults) == len(self.signatures):  # No data could make these keys right, so say so before reading any.
            raise faults[0]

    def takes(self, layout_type: type) -> bool:
        """The user's own class, if its first argument has none of these types, is given any layout."""
        return any(each.layout_type is layout_type or each.layout_type not in SUITS for each in self.signatures)

    def require(self, layout_type: type) -> None:
        if not self.takes(layout_type):
            (takes, _, its_data), (given, its_models, _) = SUITS[self.signatures[0].layout_type], SUITS[layout_type]
            raise UserError(
                f"model={self.kind} takes {takes}, and this data is {given}. "
                f"Use {its_models} with this data, or {its_data} with this model."
            )

    def build(self, layout: Any) -> nn.Module:
        self.require(type(layout))
        signature = next((each for each in self.signatures if each.layout_type is type(layout)), self.signatures[0])
        with nullcontext() if is_own_code(self.kind) else self._within_memory():
            return self._construct(signature.network, layout, **self._arguments(signature))

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        """Stop building at the first weight that is too many, before its values are drawn."""
        sizes = listing(f"{self.key}.{name}={self.options[name]}" for name in SIZE_KEYS if self.options.get(name))
        refusal = UserError(f"{self.key}={self.kind} is too large to train on this machine. Lower one of {sizes}.")
        room, tensors = total_memory() / COPIES_IN_TRAINING, 0

        def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
            nonlocal room, tensors
            room, tensors = room - weight.nbytes, tensors + 1
            if room < 0 or tensors > MOST_WEIGHT_TENSORS:
                raise refusal

        try:
            with register_module_parameter_registration_hook(count):
                yield
        except (MemoryError, OverflowError, RuntimeError, TypeError) as error:
            if is_out_of_memory(error) or "overflow" in repr(error).lower():
                raise refusal from error
            raise

    def _arguments(self, signature: Signature) -> dict[str, Any]:
        """A key that only another class of the kind has may stand in the preset, so long as it has its default."""
        for name in self.options.keys() - signature.keys.keys():
            value = tuple(self.options[name]) if isinstance(self.options[name], list) else self.options[name]
            if all(value != other.keys[name][1] for other in self.signatures if name in other.keys):
                data = SUITS[signature.layout_type][0]
                raise UserError(f"{self.key}.{name} means nothing for {data}. Set {self.key}.{name}=null.")
        given = {name: value for name, value in self.options.items() if name in signature.keys}
        values = checked(f"{self.key}.", given, signature.keys)
        return {name: values[name] for name in signature.own} | {
            name: self._construct(group, **{field: values[field] for field in keywords(group)})
            for name, group in signature.groups.items()
        }

    def _construct(self, kind: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return kind(*args, **kwargs)
        except ValueError as error:
            raise UserError(f"{self.key}={self.kind}: {error}.") from error
