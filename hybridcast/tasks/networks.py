"""The table of networks, and building one from its settings."""

import dataclasses
from typing import Any

from torch import nn

from hybridcast.errors import UserError
from hybridcast.kinds import checked, keywords, resolve
from hybridcast.models.layouts import MapLayout, SeriesLayout
from hybridcast.settings import ModelSettings

NETWORKS = {
    "vit": "hybridcast.models.vit:VisionToVision",
    "encoder": "hybridcast.models.encoder:Encoder",
    "seq2seq": "hybridcast.models.seq2seq:Seq2Seq",
    "lstm": "hybridcast.models.lstm:LSTM",
    "mlp": "hybridcast.models.mlp:MLP",
}
SUITS = {
    MapLayout: ("maps", "model=vit", "data=demo, era5 or grid"),
    SeriesLayout: ("site series", "model=encoder, seq2seq or lstm", "data=demo_sites, camels or series"),
}


class Blueprint:
    """A network's class and checked arguments.

    The class takes the layout first. Its other arguments are the `model.*` keys; one that is a dataclass, such as a
    `Design`, stands for each of its fields.
    """

    def __init__(self, settings: ModelSettings, key: str = "model") -> None:
        self.kind, self.key = settings.kind, key
        self.network = resolve(f"{key}.kind", settings.kind, NETWORKS)
        (_, (self.layout_type, _)), *rest = keywords(self.network).items()
        groups = {name: hint for name, (hint, _) in rest if isinstance(hint, type) and dataclasses.is_dataclass(hint)}
        own = {name: keyword for name, keyword in rest if name not in groups}
        fields = {name: keyword for group in groups.values() for name, keyword in keywords(group).items()}
        values = checked(f"{key}.", settings.options, fields | own, siblings=["members"])
        self.arguments = {name: values[name] for name in own} | {
            name: self._construct(group, **{field: values[field] for field in keywords(group)})
            for name, group in groups.items()
        }

    def require(self, layout_type: type) -> None:
        if self.layout_type in SUITS and self.layout_type is not layout_type:
            (takes, _, its_data), (given, its_models, _) = SUITS[self.layout_type], SUITS[layout_type]
            raise UserError(
                f"model={self.kind} takes {takes}, and this data is {given}. "
                f"Use {its_models} with this data, or {its_data} with this model."
            )

    def build(self, layout: MapLayout | SeriesLayout) -> nn.Module:
        self.require(type(layout))
        return self._construct(self.network, layout, **self.arguments)

    def _construct(self, kind: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return kind(*args, **kwargs)
        except ValueError as error:
            raise UserError(f"{self.key}={self.kind}: {error}.") from error
