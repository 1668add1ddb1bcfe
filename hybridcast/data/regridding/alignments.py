"""The grid that a reading ends on: one that the settings and the files choose, or one that is given."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.categories import CLASSES
from hybridcast.core.data_settings import EVERY, DataSettings
from hybridcast.core.domain import Places
from hybridcast.core.errors import UserError, did_you_mean, prefixed
from hybridcast.core.grid_settings import as_written, cell_sizes, factor_of, grid_file
from hybridcast.data.regridding.routes import COARSER, COVER_IT, Route, Routes, Variable
from hybridcast.data.roles import KEYS, SOURCE_NAME
from hybridcast.io.categories import ENCODED
from hybridcast.io.containers import open_container
from hybridcast.io.maps.alignment import Alignment, Pieces, Region, Regridded, Request
from hybridcast.io.maps.destination import Destination
from hybridcast.io.maps.geometry import FileGrid, crop
from hybridcast.io.maps.inventory import look_up, spellings_of
from hybridcast.io.maps.pieces import Field, Piece
from hybridcast.io.maps.tidy import GridCache
from hybridcast.io.reader import Reader

log = logging.getLogger(__name__)
# The attribute of a tidy Dataset, and of a forecast, that says what was regridded.
REGRIDDED = "regridded"


class Regridding(Alignment, ABC):
    """An alignment that regrids what lies on another grid, by the methods of `data.regrid` or the usual ones.

    A target's cells may be up to `coarsest` times as wide as the grid's.
    """

    def __init__(self, data: DataSettings, coarsest: float) -> None:
        self.data, self.coarsest = data, coarsest
        self.key = ""  # The key that names the files, if it is not `data.path`.
        self.routes: Routes | None = None

    def applied_to(self, read: Reader) -> Reader:
        """Wrap a function that returns a tidy Dataset, so that it regrids in this way, and says so in an attribute."""

        def regridded(names: Collection[str] | None) -> xr.Dataset:
            with self.in_use():
                tidy = read(names)
            notices = self.routes.notices if self.routes else []
            return tidy.assign_attrs({REGRIDDED: " ".join(notices)}) if notices else tidy

        return regridded

    @abstractmethod
    def destination(self, request: Request) -> tuple[Destination, Routes] | None:
        """Return the grid to end on and the ways onto it, or None if the files are to be read as they are."""

    def aligned(self, request: Request) -> tuple[Pieces, dict[str, Any]]:
        self._note_unknown_names(request)
        if (found := self.destination(request)) is None:
            return super().aligned(request)
        destination, self.routes = found
        pieces = {
            name: _regridded(parts, self.variable(name, parts[0].field), self.routes, request.region)
            for name, parts in request.pieces.items()
        }
        for name, parts in pieces.items():
            sources = {piece.grid.source for piece in parts if isinstance(piece.grid, Regridded)}
            own = self.spellings(name, parts[0].field)[0]
            if self.data.quality.get(own) and not all(self.routes.route(each).only_cuts for each in sources):
                raise UserError(
                    f"{own} would be regridded before data.quality.{own} is applied, which mixes bad values with good "
                    "ones. Mask it in its files, or use its own grid."
                )
        self.routes.announce(self.key)
        return pieces, destination.layout

    def spellings(self, name: str, field: Field) -> list[str]:
        """List the names by which a setting may mean a map in the files, starting with the run's own."""
        in_files = spellings_of(name, field)
        renamed = [own + name.removeprefix(other) for own, other in self.data.names.items() if other in in_files[:2]]
        return [*renamed, *(own for own, other in self.data.names.items() if other in in_files), *in_files]

    def is_target(self, name: str, field: Field) -> bool:
        data, spellings = self.data, set(self.spellings(name, field))
        if data.targets or data.diagnostics:
            return not spellings.isdisjoint([*data.targets, *data.diagnostics])
        return spellings.isdisjoint(each for key in KEYS for each in getattr(data, key)) and field.variable.ndim > 2

    def variable(self, name: str, field: Field) -> Variable:
        spellings = self.spellings(name, field)
        attributes = {key: str(value) for key, value in field.variable.attrs.items()} | {SOURCE_NAME: name}
        if ENCODED in attributes or not set(spellings).isdisjoint([*self.data.categories, *self.data.legends]):
            attributes.setdefault(CLASSES, "[]")
        return Variable(spellings, attributes, self.coarsest if self.is_target(name, field) else np.inf)

    def _note_unknown_names(self, request: Request) -> None:
        known = {each for name, (field, *_) in request.inventory.items() for each in self.spellings(name, field)}
        for name in self.data.regrid.keys() - {EVERY, *known} if not (self.data.forecasts or self.key) else ():
            log.warning(f"data.regrid names {name}, which the files lack. {did_you_mean(name, request.inventory)}")


class ChosenGrid(Regridding):
    """Regridding to `data.grid` or, if the variables lie on several grids, to that of the coarsest target."""

    def __init__(self, data: DataSettings) -> None:
        super().__init__(data, COARSER)
        self._stated: tuple[Destination, Routes] | None = None

    def destination(self, request: Request) -> tuple[Destination, Routes] | None:
        if self.data.grid is not None:
            with prefixed(f"data.grid={as_written(self.data.grid)}"):
                self._stated = self._stated or self._stated_grid(request)  # All of a run's records share it.
            return self._stated
        grids = {name: _distinct(parts, request.region) for name, parts in request.pieces.items()}
        first = next(iter(grids.values()))[0]
        # A record whose grid changes may not be one record, so the reader's refusal stands.
        if any(len(own) > 1 for own in grids.values()) or all(first.can_join(own[0]) for own in grids.values()):
            return None
        name, destination = self._coarsest_target(request)
        advice = "Give the cells that they share as data.region, or name another variable's grid as data.grid."
        return destination, Routes(destination.grid, f"the grid of {name}", self.data.regrid, advice)

    def aligned(self, request: Request) -> tuple[Pieces, dict[str, Any]]:
        try:
            return super().aligned(request)
        except UserError:
            if self.data.grid is not None or any(getattr(self.data, key) for key in KEYS) or self.routes is None:
                raise
            # No variable was asked for, so the reader offers those that share a grid.
            return Alignment.aligned(self, request)

    def _coarsest_target(self, request: Request) -> tuple[str, Destination]:
        """Choose among the targets the one with the widest cells, of those whose grids all the variables cover."""
        firsts = {name: parts[0] for name, parts in request.pieces.items()}
        targets = {name: piece for name, piece in firsts.items() if self.is_target(name, piece.field)} or firsts
        by_grid = {piece.grid: name for name, piece in reversed(targets.items())}
        grids = {name: crop(grid, request.region) for grid, name in reversed(by_grid.items())}

        def rank(name: str) -> tuple[bool, float]:
            routes = [Route(source, grids[name]) for source in dict.fromkeys(piece.grid for piece in firsts.values())]
            is_covered = all(route.is_possible and not route.lacking(True).any() for route in routes)
            return is_covered, float(f"{np.nanmedian(grids[name].cells.widths):.1e}")

        name = max(grids, key=rank) if len(grids) > 1 else next(iter(grids))
        return name, Destination.of_field(targets[name].field, grids[name])

    def _stated_grid(self, request: Request) -> tuple[Destination, Routes]:
        setting = self.data.grid
        needed: np.ndarray | bool = True
        advice = "Give the cells that they share as data.region."
        sizes, factor = cell_sizes(setting), factor_of(setting)
        if sizes or factor:
            base = self._coarsest_target(request)[1]
            destination = base.with_cells_of(sizes) if sizes else base.in_blocks(factor or 1)
            destination = destination.cropped(_in_degrees(request.region) if sizes else request.region)
            needed = Route(base.grid, destination.grid).covered  # A regular grid reaches beyond a curved one.
        else:
            destination = self._named_grid(str(setting), request).cropped(request.region)
        return destination, Routes(destination.grid, "data.grid", self.data.regrid, advice, needed)

    def _named_grid(self, setting: str, request: Request) -> Destination:
        if file := grid_file(setting):
            return Destination.of_dataset(open_container(file)[0])
        if found := look_up(dict(request.inventory), [self.data.names.get(setting, setting)]):
            (field, *_), _ = next(iter(found.values()))
            return Destination.of_field(field, GridCache({})(field))
        raise UserError(
            "it is no size in degrees, factor such as 2x, file or variable. " + did_you_mean(setting, request.inventory)
        )


class GivenGrid(Regridding):
    """Regridding to the grid of a model or a store, which has this `stored_layout` and which messages call `title`.

    `masks` mark the (y, x) cells at which each target has values. No others need be covered, and none gets a value.
    `attributes` say what each variable is, where the files don't.
    """

    def __init__(
        self,
        data: DataSettings,
        grid: Places,
        layout: str,
        title: str,
        coarsest: float = np.inf,
        masks: Mapping[str, np.ndarray] | None = None,
        attributes: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        super().__init__(data, coarsest)
        self.given, self.title = Destination.stored(grid, layout), title
        self.masks, self.attributes = masks or {}, attributes or {}
        needed = np.any(list(masks.values()), axis=0) if masks else True
        self.whole = Routes(self.given.grid, title, data.regrid, COVER_IT, needed)

    @classmethod
    def for_files(cls, key: str, data: DataSettings, grid: Places, layout: str, title: str) -> "GivenGrid":
        """Regrid the files that a key names beside a run's own, of whose settings only the methods apply."""
        regridding = cls(data.model_copy(update={"names": {}, "quality": {}}), grid, layout, title)
        regridding.key = key
        return regridding

    def destination(self, request: Request) -> tuple[Destination, Routes] | None:
        pieces = [piece for parts in request.pieces.values() for piece in parts]
        destination, routes = self.given, self.whole
        parts = {grid: _cropped(grid, request.region) for grid in {piece.grid for piece in pieces}}
        if all(map(routes.target.matches, parts.values())):
            return None
        at_home = {grid for grid, part in parts.items() if routes.target.can_join(part)}
        if home := next((piece for piece in pieces if piece.grid in at_home), None):  # The files keep their layout.
            return Destination.of_field(home.field, parts[home.grid]), routes
        region = request.region if self.data.grid is None else _in_degrees(request.region)
        part = _cropped(destination.grid, region)
        if not region or (part is not destination.grid and part.shape == destination.grid.shape):
            return destination, routes
        if all(routes.route(grid).only_cuts for grid in parts):  # The region then says which cells are meant.
            return None
        destination = destination.cropped(region)
        needed = np.broadcast_to(routes.needed, routes.target.shape)[np.ix_(*routes.target.find(part) or ())]
        return destination, Routes(part, self.title, routes.methods, routes.advice, needed)

    def variable(self, name: str, field: Field) -> Variable:
        variable = super().variable(name, field)
        own = next((each for each in self.spellings(name, field) if each in self.attributes), variable.name)
        attributes = {**self.attributes.get(own, {}), **variable.attributes}
        kept = self.masks.get(own, True) if self.routes is self.whole else True
        return replace(variable, attributes=attributes, kept=kept)


def _regridded(pieces: list[Piece], variable: Variable, routes: Routes, region: Region) -> list[Piece]:
    """Give a variable's pieces grids that read them onto the routes' target."""
    grids = {}
    for whole in dict.fromkeys(piece.grid for piece in pieces):
        part = _cropped(whole, region)
        grids[whole] = part if routes.target.can_join(part) else routes.grid_for(variable, whole)
    return [replace(piece, grid=grids[piece.grid]) for piece in pieces]


def _in_degrees(region: Region) -> Region:
    """Leave out a region's y and x, which are those of the files, and mean nothing on a grid that replaces theirs."""
    return {key: bounds for key, bounds in region.items() if key in ("latitude", "longitude")}


def _cropped(grid: FileGrid, region: Region) -> FileGrid:
    """Crop a grid that the region may not be meant for, and leave it whole if it doesn't apply."""
    with suppress(UserError):
        return crop(grid, region)
    return grid


def _distinct(pieces: list[Piece], region: Region) -> list[FileGrid]:
    """List the different grids that some pieces have in the region."""
    grids: list[FileGrid] = []
    for whole in dict.fromkeys(piece.grid for piece in pieces):
        grid = _cropped(whole, region)
        if not any(grid.can_join(other) for other in grids):
            grids.append(grid)
    return grids
