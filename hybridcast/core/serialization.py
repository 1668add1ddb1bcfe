"""Dataclasses to and from the plain containers and tensors that `torch.load(weights_only=True)` accepts."""

import dataclasses
from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch
from pydantic import ConfigDict, TypeAdapter

from hybridcast.core.domain import Domain, Grid, Places, Site
from hybridcast.core.points import Points, Stations

T = TypeVar("T")
PLACES = ("north", "east", "area", "geographic", "periodic")
POINTS: dict[str, type[Places]] = {"points": Points, "stations": Stations}


def to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return torch.tensor(np.ascontiguousarray(value))
    return value.item() if isinstance(value, np.generic) else value


def from_plain(kind: type[T], plain: Any) -> T:
    return _adapter(cast(Hashable, kind)).validate_python([_with_arrays(plain)])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    # Pydantic takes no config for a dataclass itself, but does for a list of them.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def dump_domain(domain: Domain) -> dict[str, Any] | None:
    """Return the stored form of a domain, whose keys belong to the checkpoint's format. A site has none."""
    if not isinstance(domain, Places):
        return None
    stored = {key: getattr(domain, key) for key in PLACES}
    if isinstance(domain, Points):
        stored["kind"] = next(name for name, kind in POINTS.items() if type(domain) is kind)
    return to_plain(stored | ({"ids": domain.ids} if isinstance(domain, Stations) else {}))


def load_domain(stored: dict[str, Any] | None) -> Domain:
    if not stored:
        return Site()
    kind = POINTS[stored["kind"]] if "kind" in stored else Grid
    return from_plain(kind, {key: value for key, value in stored.items() if key != "kind"})


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    return value.numpy() if isinstance(value, torch.Tensor) else value
