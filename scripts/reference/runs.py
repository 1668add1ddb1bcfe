"""The presets, and the configs that they compose to. Those hold the defaults that a user really gets."""

import pkgutil
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hybridcast
from hybridcast.commands.composition import LATER_PRESETS
from hybridcast.models import layouts
from hybridcast.tasks.networks import NETWORKS, Signature
from scripts.reference.contents import ROOT

CONF = ROOT / "conf"
# For each layout that a network may take: a few words for its data, and the settings that give such data.
DATA_OF_LAYOUT = {
    layouts.MapLayout: ("maps", "data=grid"),
    layouts.MapsToMapsLayout: ("maps", "data=grid"),
    layouts.MapsToSeriesLayout: ("series from maps", "data=grid data.series=series.csv"),
    layouts.SeriesLayout: ("series", "data=series"),
    layouts.TableLayout: ("tables", "data=table"),
    layouts.DocumentLayout: ("documents", "data=documents"),
    layouts.TranslationLayout: ("sentences", "data=translation"),
}

Config = dict[str, Any]


class NetworkRun(NamedTuple):
    """A preset of `model` on one kind of data, which is its usual one or another."""

    label: str
    is_usual: bool
    signature: Signature
    config: Config


def preset_files(group: str) -> dict[str, Path]:
    return {file.stem: file for file in sorted((CONF / group).glob("*.yaml"), key=lambda file: file.stem)}


def model_presets() -> list[str]:
    return sorted([*preset_files("model"), *LATER_PRESETS])


@cache
def composed(line: str) -> Config:
    return hybridcast.compose(*line.split())


def data_runs() -> dict[str, Config]:
    """Compose each preset of `data`. The model is one with summaries, as most models of sites are."""
    return {f"`data={name}`": composed(f"data={name} model=lstm") for name in preset_files("data")}


@cache
def network_runs() -> list[NetworkRun]:
    """Compose each preset of `model` that is a network, with each kind of data that it takes."""
    runs = []
    for preset in model_presets():
        kind = preset if preset in NETWORKS else composed(f"model={preset} data=series")["model"]["kind"]
        for position, name in enumerate(NETWORKS.get(kind, ())):
            signature = Signature(pkgutil.resolve_name(name))
            words, data = DATA_OF_LAYOUT[signature.layout_type]
            label = f"`{preset}` on {words}" if position else f"`{preset}`"
            runs.append(NetworkRun(label, not position, signature, composed(f"model={preset} {data}")))
    return runs
