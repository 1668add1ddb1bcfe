"""Where an exported model's values lie, and their way from the order of the files to the model's own and back."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.domain import Grid, wrap_longitude
from hybridcast.core.points import Points, Stations
from hybridcast.data.info import DatasetInfo
from hybridcast.io.maps.geometry import TOLERANCE


class Space:
    """The last dimensions of an input or output. This base is that of a site, which has none."""

    def __init__(self, info: DatasetInfo) -> None:
        self.info = info
        self.sizes: dict[str, int] = {}

    @staticmethod
    def of(info: DatasetInfo) -> "Space":
        return (GridSpace if isinstance(info.domain, Grid) else PointSpace if info.domain.dims else Space)(info)

    def to_model(self, values: Tensor) -> Tensor:
        """Lay out values from the files as the model takes them."""
        return values

    def to_files(self, values: Tensor) -> Tensor:
        """Lay out the model's values as the files have them."""
        return values

    def describe(self) -> dict[str, Any]:
        return {"sites": list(self.info.sites)}


class PointSpace(Space):
    """The points of a mesh or of a network of stations, which the model takes as a map of one row."""

    def __init__(self, info: DatasetInfo) -> None:
        assert isinstance(info.domain, Points)
        self.points, self.sizes = info.domain, {"point": info.domain.count}

    def to_model(self, values: Tensor) -> Tensor:
        return values.unsqueeze(-2)

    def to_files(self, values: Tensor) -> Tensor:
        return values.squeeze(-2)

    def describe(self) -> dict[str, Any]:
        ids = {"ids": list(self.points.ids)} if isinstance(self.points, Stations) else {}
        return {"points": ids | {name: _listed(each[0]) for name, each in self.points.coordinates.items()}}


class GridSpace(Space):
    """A grid whose rows and columns come in the order of training's files, in which `predict` writes them too.

    The earliest checkpoints don't know that order, and keep the model's own, in which coordinates rise.
    """

    def __init__(self, info: DatasetInfo) -> None:
        assert isinstance(info.domain, Grid)
        self.info, self.grid, self.layout = info, info.domain, json.loads(info.layout or "{}")
        self.sizes = dict(zip(self.grid.dims, self.grid.shape, strict=True))
        # Each has, for a row or column of the files, its position in the model's grid.
        self.orders = [np.array(self._axis(dim).get("order", range(size))) for dim, size in self.sizes.items()]

    def _axis(self, dim: str) -> dict[str, Any]:
        return self.layout.get("axes", {}).get(dim, {})

    def to_model(self, values: Tensor) -> Tensor:
        return _reordered(values, [np.argsort(order) for order in self.orders])

    def to_files(self, values: Tensor) -> Tensor:
        return _reordered(values, self.orders)

    def describe(self) -> dict[str, Any]:
        cells, described = np.ix_(*self.orders), {}
        for dim, order, (name, centres) in zip(self.sizes, self.orders, self.grid.coordinates.items(), strict=True):
            values = np.array(self.layout.get(dim, centres[:, 0] if dim == "y" else centres[0]))[order]
            described[dim] = {"dimension": self._axis(dim).get("dim", name), "values": _listed(values)}
        for kind, sheet in self.layout.get("sheets", {}).items():
            values = self.grid.coordinates[kind][cells]
            values = wrap_longitude(values, sheet["least"] - TOLERANCE) if kind == "longitude" else values
            described[kind] = {"variable": sheet["name"], "values": _listed(values)}
        return {"grid": described}


def _reordered(maps: Tensor, orders: list[np.ndarray]) -> Tensor:
    for dim, order in zip((-2, -1), orders, strict=True):
        if (np.diff(order) != 1).any():
            maps = maps.index_select(maps.ndim + dim, torch.tensor(order.tolist()))
    return maps


def _listed(values: np.ndarray) -> list[Any]:
    """Return coordinates as JSON takes them, which has no NaN."""
    return np.where(np.isnan(values), np.array(None), values.astype(float).round(6)).tolist()
