"""New files, read under the names of training."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import xarray as xr

from hybridcast.data.description import Description
from hybridcast.data.downscaling import check_spacing, coarse_maps, joined, with_coarse
from hybridcast.data.grid import Grid
from hybridcast.data.paths import is_url
from hybridcast.data.quantities import SOURCE_NAME
from hybridcast.data.roles import COARSE, available, by_level, names_to_read
from hybridcast.data.sources import Source, looks_like_maps, tidy
from hybridcast.errors import UserError, did_you_mean
from hybridcast.inspection.recognition import recognise
from hybridcast.settings import DataSettings

Reader = Callable[[Collection[str] | None], xr.Dataset]
COORDINATES = {"latitude": "degrees_north", "longitude": "degrees_east"}


def are_maps(data: xr.Dataset | list[str]) -> bool:
    if isinstance(data, xr.Dataset):
        return looks_like_maps(data) and {data.sizes.get("y"), data.sizes.get("x")} != {1}
    try:
        return not any(map(is_url, data)) and recognise(data) == "grid"
    except UserError:  # The reader will say what is wrong.
        return False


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


def reader(data: Any, settings: DataSettings, maps: bool) -> Reader:
    """Of a Dataset, or else of the settings' files."""
    if isinstance(data, xr.Dataset):
        return renaming(lambda names: tidy(data, names, maps, settings.options), settings.names)
    return renaming(Source(settings).read_own, settings.names)


def read(data: Any, settings: DataSettings, description: Description, needs_targets: bool) -> xr.Dataset:
    """A downscaling model takes coarse maps alone, and then brings the fine grid and its statics itself."""
    own, names = reader(data, settings, description.grid is not None), names_to_read(settings)
    if settings.coarse is None or description.grid is None:
        return own(names)
    coarse_names = {
        name.removeprefix(COARSE): other for name, other in settings.names.items() if name.startswith(COARSE)
    }
    fine = xr.Dataset()
    with suppress(*() if needs_targets else (UserError,)):  # The region may hold no coarse cell.
        fine = own([*description.roles.targets, *description.roles.statics])
    if "area" in fine.coords and description.grid.matches(Grid.of(fine)):
        made = with_coarse(own, renaming(Source(settings).read_coarse, coarse_names), names, settings.coarse)
    elif needs_targets:
        raise UserError(
            f"Scoring needs the fine maps, of {description.grid}, in data.path, and any coarse ones in data.coarse.path."
        )
    else:  # Interpolation needs the cells just beyond the region.
        whole = {"region": None} if "region" in settings.options else {}
        alone = settings.model_copy(update=whole | {"names": settings.names | coarse_names})
        made = joined(description.fine_grid(), coarse_maps(reader(data, alone, maps=True), names))
    check_spacing(made.attrs["layout"], description.layout)
    return made
