"""`data.names`: files that call the variables something other than the model does."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.data.quantities import SOURCE_NAME
from hybridcast.data.roles import COARSE, available, by_level

Reader = Callable[[Collection[str] | None], xr.Dataset]
COORDINATES = {"latitude": "degrees_north", "longitude": "degrees_east"}


def of_coarse_maps(given: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix(COARSE): other for name, other in given.items() if name.startswith(COARSE)}


def renaming(read: Reader, given: Mapping[str, str]) -> Reader:
    """`given` goes from the model's names to those in the files. On maps, the coordinates count as variables."""

    def renamed(names: Collection[str] | None) -> xr.Dataset:
        if names is None or not given:
            return read(names)
        theirs = {
            name: given[key] + name.removeprefix(key) for name, key in by_level({k: k for k in given}, names).items()
        }
        dataset = read(list(dict.fromkeys(theirs.get(name, name) for name in names)))
        found: dict[str, Any] = {}
        for name, other in theirs.items():
            if other in dataset.variables and name in names:
                units = {"units": COORDINATES[other]} if other in COORDINATES else {}
                found[name] = xr.Variable(
                    dataset[other].dims, dataset[other].data, dataset[other].attrs | units | {SOURCE_NAME: other}
                )
            elif name in names:
                raise UserError(
                    f"data.names.{name}={other}: the data lacks it. {did_you_mean(other, available(dataset))}"
                )
        # A variable of the model's that is called `latitude` is that coordinate already.
        return dataset.assign({name: each for name, each in found.items() if name not in dataset.coords})

    return renamed
