"""Dataclasses to and from the plain containers and tensors that `torch.load(weights_only=True)` accepts."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")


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
    # Pydantic takes no config for a dataclass itself, but does for a list of them.
    adapter = TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
    return adapter.validate_python([_with_arrays(plain)])[0]


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    return value.numpy() if isinstance(value, torch.Tensor) else value
