"""Describing a model's variables, and what reading does to the files before an exported graph would take them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hybridcast.core.categories import code_of
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import listing
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import COARSE, MEAN_OF, SOURCE_NAME, UNIFORM
from hybridcast.data.tables.samples import TableInfo
from hybridcast.export.places import GridSpace

MISSING = "Give NaN for a missing value. It is treated as predict treats it."
INTERPOLATED = (
    "The coarse map, interpolated bilinearly to the cells of the grid. Beyond the outermost coarse centres the values "
    "at the edge hold, unless the grid goes round the globe. Missing neighbours are left out of the weighted mean."
)
TOTALS = (
    "Give {} as the total of each step of {}. If the files' total runs on, as in WRF and ERA5-Land, take its growth in "
    "the step. If it covers another period, scale it to the step."
)
BLOCKS = (
    "To make training's coarse maps from fine ones, average the cells that share a number in y and in x, weighted by "
    "area. A block's centre is the plain mean of its cells' coordinates."
)


def describe_channels(names: Iterable[str], info: DatasetInfo | TableInfo) -> dict[str, Any]:
    """Return the details of an input or output whose channels are these variables."""
    layout = json.loads(getattr(info, "layout", "") or "{}").get("variables", {})
    return {"channels": [_channel(name, info, layout.get(name, {})) for name in names]}


def _channel(name: str, info: DatasetInfo | TableInfo, origin: dict[str, Any]) -> dict[str, Any]:
    attributes = info.attributes[name]
    described: dict[str, Any] = {"name": name, "units": attributes.get("units", "")}
    described["variable"] = origin.get("name") or attributes.get(SOURCE_NAME, name.removeprefix(COARSE))
    if level := origin.get("level"):
        described["level"] = {level["name"]: level["value"]}
    described |= {key: attributes[key] for key in ("long_name", "cell_methods") if key in attributes}
    if classes := info.statistics[name].classes:
        described["classes"] = {label: code_of(label) for label in classes}
        described["note"] = "Give the number that classes has for the label, or NaN for any other label."
    elif name.startswith(COARSE):
        described["note"] = INTERPOLATED
    elif MEAN_OF in attributes:
        described["note"] = "This is the area-weighted mean of the variable over its box in data.indices."
    elif UNIFORM in attributes:
        described["note"] = "The value is the same in every cell."
    return described


def describe_preparation(info: DatasetInfo, data: DataSettings) -> dict[str, Any]:
    """Say what hybridcast does as it reads the files, which the caller of an exported model must do instead."""
    steps = {
        "step": f"Bring the files to steps of {info.time_axis.span()}, as each channel's cell_methods says.",
        "grid": "Regrid the maps to the grid.",
        "quality": "Give NaN for the values that these rules of quality reject.",
        "ustar_threshold": "Give NaN for the fluxes of nights whose friction velocity is below this.",
        "indices": "Take the means over these boxes, with any smoothing.",
        "series": "Take the series from their own files, or from the cells nearest to any points.",
        "stamp": "Give a value at the step that its period covers. A day stamped at its end is the day before.",
        "timezone": "Convert the times from this zone to UTC.",
        "missing_values": "Give NaN for these values.",
        "names": "Take each of these variables from the one that the files call so.",
    }
    stored = data.model_dump(mode="json", exclude_none=True)
    stored["indices"] = {name: each.model_dump(mode="json", exclude_none=True) for name, each in data.box_means.items()}
    # An exported file is handed on, so it must not tell of this machine's folders.
    if data.series:
        stored["series"]["path"] = [Path(each).name for each in data.series.path]
    if isinstance(data.grid, str):
        stored["grid"] = Path(data.grid).name
    described = {f"data.{key}": {"do": text, "setting": stored[key]} for key, text in steps.items() if stored.get(key)}
    described |= _totals(info, data)
    if info.filling:
        described["data.product"] = {
            "do": "Give every forcing product. predict estimates a missing one from the others, and this file doesn't."
        }
    if data.forecasts and not info.forecasts:
        described["data.forecasts"] = {
            "do": "Give the newest weather forecast as forcings, with each member of an ensemble as a sample."
        }
    if data.coarse:
        described["data.coarse"] = {"do": INTERPOLATED, **_coarse_cells(info, data.coarse.factor)}
    return {"preparation": described} if described else {}


def _totals(info: DatasetInfo, data: DataSettings) -> dict[str, Any]:
    """Ask for the totals of steps. Reading finds some running totals by itself, and a checkpoint doesn't say which."""
    stated = {name: period for name, period in data.accumulation.items() if period}
    summed = [
        name
        for each in (info, *info.paired.values())
        for name in each.roles.varying
        if each.attributes[name].get("cell_methods") == "time: sum"
    ]
    if not (names := dict.fromkeys([*stated, *summed])):
        return {}
    return {"data.accumulation": {"do": TOTALS.format(listing(names), info.time_axis.span()), "setting": stated}}


def _coarse_cells(info: DatasetInfo, factor: int | None) -> dict[str, Any]:
    space = GridSpace(info)
    described: dict[str, Any] = {"spacing": dict(zip(space.sizes, space.layout["coarse"], strict=True))}
    if factor:
        blocks = {dim: (order // factor).tolist() for dim, order in zip(space.sizes, space.orders, strict=True)}
        area = space.grid.area[np.ix_(*space.orders)] / space.grid.area.max()
        area = area[:, :1] if np.allclose(area, area[:, :1]) else area
        described["blocks"] = {"do": BLOCKS, **blocks, "area": area.astype(float).round(8).tolist()}
    return described
