"""`data.names`: files that call the variables something other than the model does."""

from collections.abc import Callable, Collection, Mapping

import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.data.quantities import SOURCE_NAME
from hybridcast.data.roles import COARSE, available, by_level

Reader = Callable[[Collection[str] | None], xr.Dataset]
COORDINATES = {"latitude": "degrees_north", "longitude": "degrees_east"}


def of_coarse_maps(given: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `data.names` that concern the coarse maps, without their prefix."""
    return {name.removeprefix(COARSE): other for name, other in given.items() if name.startswith(COARSE)}


def renaming(read: Reader, given: Mapping[str, str]) -> Reader:
    """Wrap a reader so that it takes and returns the model's names, which `given` maps to those in the files.

    On maps, the coordinates count as variables.
    """

    def renamed(names: Collection[str] | None) -> xr.Dataset:
        if names is None or not given:
            return read(names)
        keys = by_level({key: key for key in given}, names)
        in_files = {name: given[key] + name.removeprefix(key) for name, key in keys.items() if name in names}
        dataset = read(list(dict.fromkeys(in_files.get(name, name) for name in names)))
        found = {}
        for name, other in in_files.items():
            if other not in dataset.variables:
                hint = did_you_mean(other, available(dataset))
                raise UserError(f"data.names.{name}={other}: the data lacks it. {hint}")
            units = {"units": COORDINATES[other]} if other in COORDINATES else {}
            source = dataset[other]
            found[name] = xr.Variable(source.dims, source.data, source.attrs | units | {SOURCE_NAME: other})
        # A variable of the model's that is called `latitude` is that coordinate already.
        return dataset.assign({name: each for name, each in found.items() if name not in dataset.coords})

    return renamed
