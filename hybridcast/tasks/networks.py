"""The table of networks, and building one from its settings."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from pydantic import PositiveInt
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from hybridcast.core.errors import UserError, did_you_mean, is_out_of_memory, listing, total_memory
from hybridcast.core.registry import checked, keywords, resolve
from hybridcast.core.settings import LEVELLED, ModelSettings, is_own_code
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models import layouts
from hybridcast.models.series import Copies

# A kind has a class for each layout of data that it takes.
NETWORKS = {
    "vit": ["hybridcast.models.unet:vision_transformer"],
    "unet": ["hybridcast.models.unet:UNet"],
    "vit_scalar": ["hybridcast.models.vision:VisionTransformer"],
    "encoder": ["hybridcast.models.series:Encoder", "hybridcast.models.text:DocumentClassifier"],
    "seq2seq": [
        "hybridcast.models.series:Seq2Seq",
        "hybridcast.models.vision:MapsToSeries",
        "hybridcast.models.vision:MapsToMaps",
        "hybridcast.models.text:Translator",
    ],
    "lstm": ["hybridcast.models.series:LSTM"],
    "mlp": ["hybridcast.models.series:MLP", "hybridcast.models.tables:TableMLP"],
}
# Training holds each weight four times over: itself, its gradient and the optimiser's two moments.
COPIES_IN_TRAINING = 4
# About a thousand transformer blocks have this many.
MAX_WEIGHT_TENSORS = 10_000
# Any network may be given these `model.*` keys.
COMMON_KEYS = ("members", "summaries", "copies")
# `model=vit` has these keys whatever its `model.kind`. They are ignored while they are null.
LEVEL_KEYS = ("levels", "level_depth", "shifts", "climatology")
SIZE_KEYS = ("width", "depth", "patch", "stem", "levels", "multiplier", "multiple_of", "registers", "copies")


class Usage(NamedTuple):
    """The words by which messages describe a layout: its data, the models that take it, and presets that give it."""

    data: str
    models: str
    presets: str


USAGES: dict[type, Usage] = {
    layouts.MapLayout: Usage("maps", "model=vit, unet or seq2seq", "data=demo, era5, grid or points"),
    layouts.MapsToMapsLayout: Usage("maps", "model=vit or seq2seq", "data=demo, era5 or grid"),
    layouts.MapsToSeriesLayout: Usage(
        "maps with a series or a class to predict", "model=vit_scalar", "data=images, or maps with data.series,"
    ),
    layouts.SeriesLayout: Usage("site series", "model=encoder, seq2seq or lstm", "data=demo_sites, camels or series"),
    layouts.TableLayout: Usage("a table without time", "model=mlp, linear, trees, auto or hybrid", "data=table"),
    layouts.DocumentLayout: Usage("documents", "model=encoder", "data=documents"),
    layouts.TranslationLayout: Usage("sentence pairs", "model=seq2seq", "data=translation"),
}


class Signature:
    """The arguments of a network's class: a layout, then the `model.*` keys. A dataclass gives one key per field."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self.layout_type, _ = next(iter(keywords(network).values()))
        arguments = keywords(network, skip=1)
        self.groups: dict[str, Any] = {name: hint for name, (hint, _) in arguments.items() if is_dataclass(hint)}
        self.plain = {name: keyword for name, keyword in arguments.items() if name not in self.groups}
        self.keys = {name: key for group in self.groups.values() for name, key in keywords(group).items()} | self.plain


class NetworkFactory:
    """A kind of network and its checked keys. A key that is null takes the default of the class that suits the data."""

    def __init__(self, settings: ModelSettings, key: str = "model") -> None:
        self.kind, self.key = settings.kind, key
        given = {name: value for name, value in settings.options.items() if value is not None or name not in LEVEL_KEYS}
        if self.kind in LEVELLED:  # The task reads this key, and the network doesn't.
            checked(f"{key}.", {"climatology": given.pop("climatology", False)}, {"climatology": (bool, False)})
        self.options = {name: value for name, value in given.items() if value is not None}
        if self.kind in NETWORKS:
            classes = [pkgutil.resolve_name(name) for name in NETWORKS[self.kind]]
        else:  # The table serves only to suggest a kind for one that is misspelt.
            classes = [resolve(f"{key}.kind", self.kind, dict.fromkeys(NETWORKS, ""))]
        self.signatures = [Signature(network) for network in classes]
        is_transformer = any(TransformerConfig in signature.groups.values() for signature in self.signatures)
        if not is_transformer and given.get("window") in (None, "auto"):  # A preset has this key whatever its kind.
            given.pop("window", None)
            self.options.pop("window", None)
        accepted = [*COMMON_KEYS, *(name for signature in self.signatures for name in signature.keys)]
        if unknown := [name for name in given if name not in accepted]:
            raise UserError(f"There is no key {key}.{unknown[0]}. {did_you_mean(unknown[0], accepted)}")
        faults = []
        for signature in self.signatures:
            try:
                self._arguments(signature)
            except UserError as fault:
                faults.append(fault)
        if len(faults) == len(self.signatures):  # No data could make these keys right, so say so before reading any.
            raise faults[0]

    def takes(self, layout_type: type) -> bool:
        """Tell whether the network takes this layout. A user's class that declares no known layout takes any."""
        return any(each.layout_type is layout_type or each.layout_type not in USAGES for each in self.signatures)

    def require(self, layout_type: type) -> None:
        """Refuse a layout that the network doesn't take."""
        if not self.takes(layout_type):
            taken, given = USAGES[self.signatures[0].layout_type], USAGES[layout_type]
            raise UserError(
                f"model={self.kind} takes {taken.data}, and this data is {given.data}. "
                f"Use {given.models} with this data, or {taken.presets} with this model."
            )

    def build(self, layout: Any) -> nn.Module:
        self.require(type(layout))
        signature = next((each for each in self.signatures if each.layout_type is type(layout)), self.signatures[0])
        with nullcontext() if is_own_code(self.kind) else self._within_memory():
            copies, arguments = self._copies(signature, layout), self._arguments(signature)
            networks = [self._construct(signature.network, layout, **arguments) for _ in range(copies)]
        return Copies(networks) if copies > 1 else networks[0]

    def _copies(self, signature: Signature, layout: Any) -> int:
        """Return the number of copies to make of a series network, unless it takes that key itself."""
        if "copies" in signature.keys:
            return 1
        given = {"copies": self.options.get("copies", 1)}
        copies = checked(f"{self.key}.", given, {"copies": (PositiveInt, 1)})["copies"]
        if copies > 1 and not isinstance(layout, layouts.SeriesLayout):
            raise UserError(f"{self.key}.copies is for the series of sites. Set {self.key}.copies=1.")
        return copies

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        """Refuse a network as soon as its weights exceed the memory, before the values of the last one are drawn."""
        sizes = listing(f"{self.key}.{name}={self.options[name]}" for name in SIZE_KEYS if self.options.get(name))
        refusal = UserError(f"{self.key}={self.kind} is too large to train on this machine. Lower one of {sizes}.")
        free_bytes, tensors = total_memory() / COPIES_IN_TRAINING, 0

        def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
            nonlocal free_bytes, tensors
            free_bytes, tensors = free_bytes - weight.nbytes, tensors + 1
            if free_bytes < 0 or tensors > MAX_WEIGHT_TENSORS:
                raise refusal

        try:
            with register_module_parameter_registration_hook(count):
                yield
        except (MemoryError, OverflowError, RuntimeError, TypeError) as error:
            if is_out_of_memory(error) or "overflow" in repr(error).lower():
                raise refusal from error
            raise

    def _arguments(self, signature: Signature) -> dict[str, Any]:
        """Return a class's checked arguments. A key of another class of the same kind must have its default value."""
        for name in self.options.keys() - signature.keys.keys() - {"copies"}:
            value = tuple(self.options[name]) if isinstance(self.options[name], list) else self.options[name]
            if all(value != other.keys[name][1] for other in self.signatures if name in other.keys):
                data = USAGES[signature.layout_type].data
                raise UserError(f"{self.key}.{name} means nothing for {data}. Set {self.key}.{name}=null.")
        given = {name: value for name, value in self.options.items() if name in signature.keys}
        values = checked(f"{self.key}.", given, signature.keys)
        return {name: values[name] for name in signature.plain} | {
            name: self._construct(group, **{field: values[field] for field in keywords(group)})
            for name, group in signature.groups.items()
        }

    def _construct(self, kind: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return kind(*args, **kwargs)
        except ValueError as error:
            raise UserError(f"{self.key}={self.kind}: {error}.") from error
