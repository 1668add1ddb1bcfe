"""Masking the maps of datasets lazily: by their variables' valid ranges and flags, and by land masks."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.io.conventions import read_values
from hybridcast.io.lazy import block_of, derived
from hybridcast.io.maps.axes import axis_role
from hybridcast.io.maps.valid_times import TIME
from hybridcast.io.validity import Validity

# The masks of ROMS and CROCO, of NEMO, and of MITgcm. They are 0 on land, where these models write a 0 for everything.
OCEAN_MODEL = re.compile(r"(wetdry_)?mask_rho|tmask|maskC|hFacC")
ANY_MASK = re.compile(r".*mask.*|hFac[CWS]", re.IGNORECASE)
# The standard names of what exists only at sea, to which any other land mask applies too.
AT_SEA = re.compile(r"(.*_)?sea_(water|ice|surface)_.*|ocean_.*")
LAND_VALUES = {"sea_binary_mask": 0, "land_binary_mask": 1}


def measured_maps(dataset: xr.Dataset) -> Iterator[tuple[Hashable, xr.Variable]]:
    """Yield the variables that may be maps, as opposed to positions and times."""
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        describes_others = axis_role(name, variable) in ("latitude", "longitude") or TIME.fullmatch(str(name).lower())
        if variable.ndim > 1 and variable.dtype.kind in "iuf" and not describes_others:
            yield name, variable


def with_variables(dataset: xr.Dataset, variables: dict[Hashable, xr.Variable]) -> xr.Dataset:
    return dataset.assign(variables) if variables else dataset


def within_valid_ranges(datasets: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Apply valid ranges and flags. Files with the same limits and packing share one interpretation of the limits."""
    shared: dict[tuple[Hashable, str], Validity] = {}
    masked = []
    for dataset in datasets:
        source, valid = str(dataset.encoding["source"]), {}
        for name, variable in measured_maps(dataset):
            if Validity.is_stated(variable):
                validity = shared.setdefault((name, Validity.statement(variable)), Validity(variable, name, source))
                valid[name] = validity.applied_to(variable, source)
        masked.append(with_variables(dataset, valid))
    return masked


@dataclass(frozen=True, eq=False)
class LandMask:
    """A map of `dataset` that has the value `land` on land."""

    dataset: xr.Dataset
    name: Hashable
    land: float

    @classmethod
    def all_in(cls, dataset: xr.Dataset) -> Iterator["LandMask"]:
        for name, variable in dataset.variables.items():
            if variable.ndim > 1 and (land := _land_value(str(name), variable)) is not None:
                yield cls(dataset, name, land)

    @property
    def variable(self) -> xr.Variable:
        return self.dataset.variables[self.name]

    def covers(self, variable: xr.Variable, dataset: xr.Dataset) -> bool:
        """Tell whether this mask applies to a variable. Only the mask of an ocean model applies to other files too."""
        plane = list(self.variable.sizes.items())[-2:]
        if any(variable.sizes.get(dim) != size for dim, size in plane):
            return False
        own_file = dataset is self.dataset
        if not OCEAN_MODEL.fullmatch(str(self.name)):
            return own_file and bool(AT_SEA.fullmatch(str(variable.attrs.get("standard_name", ""))))
        return own_file or not str(self.name).startswith("wetdry")

    def applied_to(self, variable: xr.Variable, name: Hashable, source: str) -> xr.Variable:
        partners = {dim: self._partner(dim, variable) for dim in self.variable.dims}

        def read(positions: list[np.ndarray]) -> np.ndarray:
            values = read_values(block_of(variable, positions), variable.dims, name, source)
            wanted = dict(zip(variable.dims, positions, strict=True))
            # Where a variable has no levels, it is of the surface.
            block = block_of(self.variable, [wanted.get(other, np.zeros(1, int)) for other in partners.values()])
            mask = read_values(block, block.dims, self.name, str(self.dataset.encoding["source"]))
            dims = [other or f"unshared {dim}" for dim, other in partners.items()]
            on_land = xr.Variable(dims, mask == self.land).squeeze([dim for dim in dims if dim not in wanted])
            return np.where(on_land.set_dims(variable.dims).values, np.float32(np.nan), values)

        return derived(variable, read)

    def _partner(self, dim: Hashable, variable: xr.Variable) -> Hashable | None:
        """Find the variable's dimension that runs along one of the mask's. NEMO names its levels anew in each file."""
        size = self.variable.sizes[dim]
        if variable.sizes.get(dim) == size:
            return dim
        others = (each for each in variable.dims if each not in self.variable.dims and "time" not in str(each).lower())
        return next((each for each in others if variable.sizes[each] == size > 1), None)


def _land_value(name: str, variable: xr.Variable) -> float | None:
    """Return the value that marks land, if the variable is a land mask."""
    if OCEAN_MODEL.fullmatch(name):
        return 0
    if (stated := LAND_VALUES.get(str(variable.attrs.get("standard_name")))) is not None:
        return stated
    meanings = str(variable.attrs.get("flag_meanings", "")).lower().split()
    flags = np.ravel(variable.attrs.get("flag_values", ()))
    if ANY_MASK.fullmatch(name) and "land" in meanings and len(flags) == len(meanings) and flags.dtype.kind in "iuf":
        return float(flags[meanings.index("land")])
    return None


def without_land(datasets: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Mask the land in what a land mask covers. Maps of the grid itself, such as its depth, stay whole."""
    masks = {id(dataset): list(LandMask.all_in(dataset)) for dataset in datasets}
    # A file without a mask takes that of the model's grid file. The first of each kind will do.
    shared = {(mask.name, mask.variable.shape): mask for own in reversed(masks.values()) for mask in own}
    if not shared:
        return list(datasets)
    at_sea = []
    for dataset in datasets:
        source, masked = str(dataset.encoding["source"]), {}
        for name, variable in measured_maps(dataset):
            if variable.ndim < 3 or ANY_MASK.fullmatch(str(name)):
                continue
            own = [mask for mask in masks[id(dataset)] if mask.covers(variable, dataset)]
            for mask in own or [mask for mask in shared.values() if mask.covers(variable, dataset)][:1]:
                masked[name] = variable = mask.applied_to(variable, name, source)
        at_sea.append(with_variables(dataset, masked))
    return at_sea
