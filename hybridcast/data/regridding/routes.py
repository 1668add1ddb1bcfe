"""Bringing variables onto one grid: the regridder from each other grid, its checks, and the notices that it gives."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import cast

import numpy as np

from hybridcast.core.data_settings import EVERY, DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, listing
from hybridcast.core.regridding.regridder import Method, Regridder, to_cells
from hybridcast.data.regridding.methods import follows_the_grid, usual_method
from hybridcast.data.roles import by_level
from hybridcast.data.store import Index
from hybridcast.io.maps.alignment import Regridded
from hybridcast.io.maps.destination import Destination
from hybridcast.io.maps.geometry import FileGrid

log = logging.getLogger(__name__)
NONE = "none"
RUN_GRID, COVER_IT = "the run's grid", "Give maps that cover all of it."
# Cells that are over so many times as wide as others lack much of their detail.
COARSER = 1.5
HOW: dict[Method, str] = {
    "bilinear": "bilinearly",
    "conservative": "conservatively",
    "nearest": "by the nearest cell",
    "commonest": "by the commonest class",
    "sum": "by sums",
}


@dataclass(frozen=True)
class Variable:
    """A variable to be regridded, with the `spellings` by which settings may mean it. The first is the run's name.

    Unless a method is stated, its cells may be up to `coarsest` times as wide as the new ones. Only the new cells that
    are `kept` get a value.
    """

    spellings: Sequence[str]
    attributes: Mapping[str, str]
    coarsest: float = np.inf
    kept: np.ndarray | bool = True

    @property
    def name(self) -> str:
        return self.spellings[0]

    def stated_method(self, methods: Mapping[str, str], usual: Method) -> str | None:
        """Return its method in `data.regrid`. A method given for all variables never averages classes or directions."""
        own, common = by_level(methods, self.spellings), methods.get(EVERY)
        is_averaged = usual in ("commonest", "nearest") and common in ("bilinear", "conservative", "sum")
        return next((own[name] for name in self.spellings if name in own), usual if is_averaged else common)


class Route:
    """The regridding from one source grid to the target grid. It caches the weights of each method."""

    def __init__(self, source: FileGrid, target: FileGrid) -> None:
        self.source, self.target = source, target
        self.regridder = cache(self._regridder)

    def _regridder(self, method: Method) -> Regridder:
        return to_cells(self.source.cells, self.target.cells, method)

    @property
    def is_possible(self) -> bool:
        """Whether the two grids can be laid over each other."""
        source, target = self.source, self.target
        if source.geographic or target.geographic:
            return source.geographic and target.geographic
        return source.projection is not None and source.projection == target.projection

    @cached_property
    def only_cuts(self) -> bool:
        """Whether the target's cells are a block of the source's."""
        if (block := self.source.find(self.target)) is None:
            return False
        return all((np.diff(each) % size == 1).all() for each, size in zip(block, self.source.shape, strict=True))

    @cached_property
    def covered(self) -> np.ndarray:
        """Mark the target's (y, x) cells whose centres lie within the source's cells."""
        return self.regridder("bilinear").reached

    @cached_property
    def coarser(self) -> float:
        """How many times as wide the source's cells are as the target's, where the two meet."""
        widths = self.regridder("bilinear")(self.source.cells.widths.reshape(self.source.shape))
        return float(np.nanmedian(widths.ravel() / self.target.cells.widths))

    def lacking(self, needed: np.ndarray | bool) -> np.ndarray:
        """Mark the target's cells that are `needed` and that the source doesn't cover."""
        return needed & np.isfinite(self.target.north + self.target.east) & ~self.covered


class Routes:
    """The regridding from any source grid to one target grid, which messages call `title`.

    `methods` is `data.regrid`. A source must cover the `needed` (y, x) cells, and `advice` ends the error if it
    doesn't.
    """

    def __init__(
        self, target: FileGrid, title: str, methods: Mapping[str, str], advice: str, needed: np.ndarray | bool = True
    ) -> None:
        self.target, self.title, self.methods, self.advice, self.needed = target, title, methods, advice, needed
        self.notices: list[str] = []  # Those that have been given.
        self._routes: list[Route] = []
        self._done: dict[Route, dict[str, str]] = defaultdict(dict)

    @classmethod
    def onto_store(cls, index: Index, data: DataSettings) -> "Routes | None":
        """Return the routes to a store's grid, or None if the store has no grid."""
        if not isinstance(index.domain, Grid):
            return None
        return cls(Destination.stored(index.domain, index.layout).grid, RUN_GRID, data.regrid, COVER_IT)

    def route(self, source: FileGrid) -> Route:
        for route in self._routes:
            if route.source is source or (
                route.source.geographic == source.geographic and route.source.can_join(source)
            ):
                return route
        self._routes.append(Route(source, self.target))
        return self._routes[-1]

    def grid_for(self, variable: Variable, source: FileGrid) -> FileGrid:
        """Return the grid that reads a variable from the source onto the target, or refuse if that would mislead."""
        if self.target.can_join(source):
            return source
        route = self.route(source)
        method = self._method(variable, route)
        self._done[route][variable.name] = method
        kept = np.array(True) if route.only_cuts else route.covered & variable.kept
        return Regridded.onto(self.target, source=source, regridder=route.regridder(method), kept=kept)

    def _method(self, variable: Variable, route: Route) -> Method:
        name, source, target = variable.name, route.source, self.target
        differs = f"The grid differs: {self.title} has {target}, and that of {name} has {source}."
        if not route.is_possible:
            raise UserError(
                f"{differs} To be regridded, both need latitudes and longitudes, a grid mapping that gives them, or y "
                "and x in one projection."
            )
        if route.only_cuts:
            return "nearest"
        if (lacking := route.lacking(self.needed)).any() or not route.covered.any():
            lacking = lacking if lacking.any() else ~route.covered
            place = target.place("", tuple(np.argwhere(lacking)[0]))
            raise UserError(
                f"{differs} That doesn't cover {lacking.sum():,} of the cells, as at {place}. {self.advice}"
            )
        method = usual_method(name, variable.attributes, 1 / route.coarser)
        if (stated := variable.stated_method(self.methods, method)) == NONE:
            raise UserError(f"{differs} To have it regridded, leave out data.regrid=none.")
        if stated:
            return cast(Method, stated)
        anyway = f"To regrid it all the same, add data.regrid.{name}={method}."
        if route.coarser > variable.coarsest * 1.02:
            raise UserError(
                f"{differs} Those cells are {route.coarser:.2g} times as wide, so this target would lack the detail "
                f"that it seems to have. {anyway}"
            )
        is_turned = source.regular != target.regular or not (source.regular or source.projection == target.projection)
        if is_turned and follows_the_grid(name, variable.attributes):
            raise UserError(f"{differs} It points along its own grid, and vectors are not rotated. Rotate it. {anyway}")
        return method

    def announce(self, key: str = "") -> None:
        """Say what has been regridded or cut in the files that a key names, unless that has been said."""
        for route, methods in self._done.items():
            if route.only_cuts:
                notice = f"For {listing(methods)}, {self.title} is cut out of {route.source}."
            else:
                groups = {how: [name for name in methods if methods[name] == method] for method, how in HOW.items()}
                done = "; ".join(f"{listing(names)} {how}" for how, names in groups.items() if names)
                notice = f"Regridded from {route.source} to {self.target}: {done}."
                if route.coarser > COARSER:
                    notice += f" The old cells are {route.coarser:.2g} times as wide, and no detail is gained."
            notice = f"{key}: {notice}" if key else notice
            if notice not in self.notices:
                self.notices.append(notice)
                log.log(logging.INFO if route.only_cuts else logging.WARNING, notice)
